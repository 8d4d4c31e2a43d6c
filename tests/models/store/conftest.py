import pytest

from modelkiln.models.store.backup import back_up, restore
from support.stores import open_store, unpack_released_store


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """The released store in each database."""
    with open_store(unpack_released_store(tmp_path)) as released:
        if request.param == "sqlite":
            yield released
            return
        back_up(released, tmp_path / "released.zip")
    with open_store(tmp_path / "moved", **request.getfixturevalue("postgres").settings()) as moved:
        restore(moved, tmp_path / "released.zip")
        yield moved
