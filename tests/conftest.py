import gc

import pytest
from hypothesis import HealthCheck, settings

import modelkiln.models  # noqa: F401  (turns ONNX Runtime's telemetry off before a test imports it)

pytest.register_assert_rewrite("support")
from support.backends import Postgres, Seaweed  # noqa: E402
from support.service import Service  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LONG_FILES = ("tests/test_conformance.py", "tests/training/worker/", "tests/service/console/")


def pytest_collection_modifyitems(items):
    """Start with the files that take longest, so that none of them runs alone at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONG_FILES))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all the libraries that were imported


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    with Seaweed() as server:
        yield server


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """One service for all the tests that neither stop it nor change its settings."""
    with Service(tmp_path_factory.mktemp("api")) as service:
        yield service
    assert "Traceback" not in service.log.read_text()
