import shutil
import zipfile
from contextlib import closing

import pytest

from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.backup import back_up, restore
from support.service import ENDLESS, LINE, Service, command, fitting, ok, reach
from support.stores import open_store, unpack_released_store

LISTS = ("/datasets", "/models", "/models/line/versions", "/audit")


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A service that was backed up in the middle of a job."""
    with Service(folder := tmp_path_factory.mktemp("origin")) as service:
        key = command("keys", "create", "--scope", "admin", data_dir=service.data_dir).stdout.strip()
        service.http.headers["Authorization"] = f"Bearer {key}"
        service.upload(b"x,y\n0,0\n1,3\n2,6\n", name="steep")
        service.train(model="line", **LINE)
        service.train(model="line", dataset="steep", algorithm="least_squares", target="y")
        service.job = ok(service.submit(wait=0, **ENDLESS), 202)
        fitting(service, service.job)
        service.archive, service.lists = folder / "backup.zip", [service.get(path) for path in LISTS]
        assert command("backup", service.archive, data_dir=service.data_dir).returncode == 0
        ok(service.http.post(f"/jobs/{service.job['id']}/cancel"))
        yield service


def test_a_running_store_moves_to_postgresql_and_a_bucket(origin, postgres, seaweed, tmp_path):
    place = postgres.settings() | seaweed.settings()
    assert command("restore", origin.archive, data_dir=tmp_path / "elsewhere", **place).returncode == 0
    with Service(tmp_path, **place) as moved:
        assert moved.http.get("/models").status_code == 401
        moved.http.headers["Authorization"] = origin.http.headers["Authorization"]
        assert [moved.get(path) for path in LISTS] == origin.lists
        assert moved.predict("line", [[1]]) == pytest.approx([3])
        ok(moved.http.post("/models/line/rollback"))
        assert moved.predict("line", [[1]]) == pytest.approx([2])
        fitting(moved, origin.job)
        ok(moved.http.post(f"/jobs/{origin.job['id']}/cancel"))
        job = ok(moved.submit(wait=0, model="line", dataset="steep", algorithm="lms", target="y"), 202)
        assert reach(moved, job, "succeeded")["version"] == 3
        assert command("backup", tmp_path / "back.zip", data_dir=moved.data_dir, **place).returncode == 0
    assert command("restore", tmp_path / "back.zip", data_dir=tmp_path / "home").returncode == 0
    with closing(Store(Settings(data_dir=tmp_path / "home"))) as home:
        assert home.blobs.read(home.registry.live("line").files.onnx_blob)
        assert home.registry.model("line").versions == [1, 2, 3]


def test_an_archive_of_the_first_release_is_restored(tmp_path):
    released = unpack_released_store(tmp_path)
    (released / "queue.sqlite").unlink()  # what is left is what such an archive holds
    archive = shutil.make_archive(tmp_path / "backup", "zip", released)
    with open_store(tmp_path / "restored") as store:
        assert restore(store, archive) == []
        assert store.registry.model("kinds").aliases == {"first": 1, "live": 2}
        assert store.blobs.read(store.registry.live("kinds").files.onnx_blob)


def test_restore_refuses_a_store_in_use_and_a_damaged_archive(origin, tmp_path):
    assert origin.archive.stat().st_mode & 0o077 == 0
    ended = command("restore", origin.archive, data_dir=origin.data_dir)
    assert (ended.returncode, "not empty" in ended.stderr) == (1, True)
    with zipfile.ZipFile(origin.archive) as whole, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in whole.namelist():
            bad.writestr(name, whole.read(name) + b"?" * (name == whole.namelist()[-2]))
    ended = command("restore", tmp_path / "bad.zip", data_dir=tmp_path / "store")
    assert (ended.returncode, "damaged" in ended.stderr) == (1, True)
    assert not list((tmp_path / "store/blobs").iterdir())


def test_a_model_deleted_during_a_backup_is_left_out_and_a_damaged_file_is_named(
    origin, tmp_path, monkeypatch
):
    with (
        closing(Store(Settings(data_dir=tmp_path / "a"))) as store,
        closing(Store(Settings(data_dir=tmp_path / "b"))) as copy,
    ):
        restore(store, origin.archive)
        (store_dir := tmp_path / "a/blobs").joinpath(lost := store.datasets.get("steep").blob).write_text("?")
        download, deletions = store.blobs.download, ["line"]

        def deleting_first(key, file):
            if deletions:
                store.changes.delete(deletions.pop())
            download(key, file)

        monkeypatch.setattr(store.blobs, "download", deleting_first)
        assert back_up(store, store_dir.with_name("out.zip")) == [
            f"The stored file {lost} is corrupt: its hash differs."
        ]
        assert restore(copy, store_dir.with_name("out.zip")) == [lost]
        assert copy.registry.models(10, None).items == []
        assert copy.blobs.read(copy.jobs.claim(*copy.jobs.due()).dataset_blob)


def test_a_store_without_its_files_does_not_replace_a_good_archive(origin, tmp_path):
    archive = shutil.copy(origin.archive, tmp_path)
    assert command("restore", archive, data_dir=tmp_path / "store").returncode == 0
    shutil.rmtree(tmp_path / "store/blobs")
    ended = command("backup", archive, data_dir=tmp_path / "store")
    assert (ended.returncode, "None of the store's" in ended.stderr) == (1, True)
    assert (tmp_path / "backup.zip").read_bytes() == origin.archive.read_bytes()
