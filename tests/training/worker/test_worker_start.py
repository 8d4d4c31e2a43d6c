"""A worker that can never start."""

import contextlib

import psycopg
import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from support.backends import PASSWORD
from support.service import LINE, Service, command, eventually, refused, with_hooks


def test_a_worker_without_the_right_to_its_schema_says_so_once_and_starts_when_given_it(postgres, tmp_path):
    url = postgres.settings()["database_url"]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE limited LOGIN PASSWORD '{PASSWORD}'")
        admin.execute("GRANT ALL ON SCHEMA public TO limited")
        with Service(tmp_path, database_url=url.replace("//kiln:", "//limited:")) as service:
            first = refused(service.submit(**LINE), 503, "permission denied", "schema `dbos`")
            assert first["code"] == "worker_cannot_start"
            assert service.http.get("/health/ready").status_code == 200
            jobs = service.get("/jobs")["items"]
            refused(service.submit(wait=0, **LINE), 503, "permission denied")
            assert service.get("/jobs")["items"] == jobs

            def beats():
                return admin.execute("SELECT beats FROM workers").fetchone()[0]

            before = beats()
            eventually(lambda: beats() >= before + 1)  # it has failed once more
            (line,) = (line for line in service.lines() if line["level"] != "info")
            assert "permission denied" in line["cause"]

            admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO limited")
            eventually(lambda: any(line["message"] == "The worker is ready." for line in service.lines()))
            assert service.train(**LINE)["version"] == 1
    assert PASSWORD not in service.log.read_text()


def test_a_worker_of_its_own_exits_and_leaves_the_cause_for_the_servers(postgres, tmp_path):
    url, _, name = postgres.settings()["database_url"].rpartition("/")
    nameless = {"database_url": url, "data_dir": tmp_path / "worker"}
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} RENAME TO kiln")  # libpq then takes the user's name
    ended = command("worker", **nameless)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert "no database name" in line
    with Service(tmp_path, "--no-worker", database_url=url) as service:
        refused(service.submit(**LINE), 503, "no database name", "MODELKILN_DATABASE_URL")


def test_a_restart_forgets_why_the_last_worker_could_not_start(tmp_path):
    service = Service(tmp_path)
    with contextlib.closing(Store(Settings(data_dir=service.data_dir))) as store:
        store.workers.beat("earlier", cuda=False, fault="It has been mended since.")
    with service:
        assert service.train(**LINE)["version"] == 1


def test_a_worker_without_its_libraries_names_the_one_that_is_missing(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise ModuleNotFoundError('No module named lightgbm')")
    monkeypatch.setenv("PYTHONPATH", with_hooks(tmp_path)["PYTHONPATH"])
    ended = command("worker", data_dir=tmp_path / "store")
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert "cannot be imported: No module named lightgbm" in line


def test_a_job_whose_own_libraries_are_missing_fails_with_the_cause(tmp_path):
    module = "modelkiln.training.worker.score_process"
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    service = Service(tmp_path)
    service.settings |= with_hooks(tmp_path)
    with service:
        request = {"files": {"file": b"x\n1\n"}, "data": {"model": service.train(**LINE)["model"]}}
        refused(service.http.post("/score?wait=240", **request), 503, "cannot be imported", module)


@pytest.mark.parametrize(
    ("code", "cause"),
    [("raise ImportError('dbos is broken')", "dbos is broken"), ("import os; os._exit(7)", "the status 7")],
)
def test_a_worker_that_dies_at_import_says_so_once_and_training_is_refused(tmp_path, code, cause):
    (tmp_path / "dbos.py").write_text(code)
    service = Service(tmp_path)
    service.settings |= with_hooks(tmp_path)
    with service:
        assert refused(service.submit(**LINE), 503, cause)["code"] == "worker_cannot_start"
        (line,) = (line for line in service.lines() if line["level"] == "error")
        assert cause in line["cause"]
