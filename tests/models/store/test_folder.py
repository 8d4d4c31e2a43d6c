"""A store in a folder: who can read it, what a delete leaves in it, and what works when its disk is full."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import insert, update

from modelkiln.models.common.outage import Outage
from modelkiln.models.dataset.table import DatasetSummary
from modelkiln.models.store import tables
from modelkiln.models.store.backup import back_up, restore
from support.service import LINE
from support.stores import open_store, unpack_released_store

NOBODY = 65534


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def holding(folder, text):
    return [file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def released(tmp_path):
    return unpack_released_store(tmp_path)


def test_an_existing_store_its_backup_and_a_restored_one_are_private(released, tmp_path):
    assert len(open_to_others(released, *released.iterdir())) == 4
    with open_store(released) as store, open_store(restored := tmp_path / "new/store") as copy:
        back_up(store, archive := tmp_path / "backup.zip")
        restore(copy, archive)
    assert open_to_others(released, *released.iterdir(), archive) == []
    assert open_to_others(restored, *restored.iterdir(), *restored.glob("blobs/*")) == []
    with zipfile.ZipFile(archive) as packed:
        assert {member.external_attr >> 16 & 0o777 for member in packed.infolist()} == {0o600}


@pytest.mark.parametrize("sign", ["a file of another's", "the sticky bit"])
def test_a_folder_that_others_use_stays_open_while_the_store_in_it_is_private(tmp_path, sign):
    tmp_path.chmod(mode := 0o1777 if sign == "the sticky bit" else 0o755)
    theirs = [] if sign == "the sticky bit" else ["notes.txt"]
    for name in theirs:
        (tmp_path / name).touch()
    with open_store(tmp_path) as store:
        store.keys.create("admin")
    assert tmp_path.stat().st_mode & 0o7777 == mode
    assert open_to_others(*tmp_path.iterdir()) == theirs


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_volume_that_belongs_to_root_holds_a_private_store(caplog):
    with tempfile.TemporaryDirectory() as name:
        (volume := Path(name)).chmod(0o777)
        with open_store(volume / "first"):  # as root, to import all that opening a store needs
            shutil.rmtree(volume / "first")
        os.seteuid(NOBODY)
        try:
            with open_store(volume) as store:
                store.keys.create("admin")
        finally:
            os.seteuid(0)
        assert open_to_others(*volume.iterdir()) == []
        assert not [record for record in caplog.records if record.name == "modelkiln"]
        with open_store(volume):  # root must not shut the service's user out
            assert volume.stat().st_mode & 0o777 == 0o777


def test_a_store_in_wal_mode_leaves_it_and_loses_what_had_been_deleted(released):
    with closing(sqlite3.connect(released / "modelkiln.sqlite", isolation_level=None)) as earlier:
        assert earlier.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        earlier.executescript(
            f"PRAGMA secure_delete = OFF; CREATE TABLE gone AS SELECT '{'secret' * 50_000}'; DROP TABLE gone"
        )
    assert holding(released, "secret")
    with open_store(released) as store:
        assert store.registry.model("kinds").versions == [1, 2]
        assert holding(released, "secret") == []
    with closing(sqlite3.connect(released / "modelkiln.sqlite")) as later:
        assert later.execute("PRAGMA journal_mode").fetchall() != [("wal",)]


def test_a_running_service_has_private_databases_and_none_in_wal_mode(api):
    api.train(**LINE)
    # A journal may go at any moment. SQLite gives it the rights of its database.
    lasting = [path for path in api.data_dir.iterdir() if not path.name.endswith("-journal")]
    assert open_to_others(api.data_dir, *lasting) == []
    for name in "modelkiln.sqlite", "queue.sqlite":
        with closing(sqlite3.connect(api.data_dir / name, timeout=60)) as database:
            assert database.execute("PRAGMA journal_mode").fetchall() == [("delete",)]


def test_nothing_of_a_deleted_dataset_stays_in_any_file(released, tmp_path):
    chance, kept = random.Random(0), {}
    with open_store(released) as store:
        like = store.datasets.page(1, None).items[0].model_dump(include=set(DatasetSummary.model_fields))
        for number in range(60):
            secret = f"<secret {number}>"
            (file := tmp_path / str(number)).write_text(secret)
            summary = DatasetSummary(**like | {"label": secret * chance.choice([1, 5, 30, 2000])})
            kept[secret] = store.datasets.add(file, summary, None).id
            while kept and chance.random() < 0.4:
                gone = chance.choice(list(kept))
                assert holding(released, gone)
                store.datasets.delete(kept.pop(gone))
                assert holding(released, gone) == []


def test_a_delete_erases_the_copies_that_rows_left_when_they_moved(released):
    chance, audit = random.Random(0), tables.audit
    with open_store(released) as store:
        with store.database.write() as connection:
            for number in range(600):
                entry = {"time": tables.now(), "actor": "", "action": "upload", "subject": ""}
                connection.execute(insert(audit).values(entry))
                text = "<secret>" * chance.choice([3, 20, 60, 200])
                connection.execute(
                    update(audit).filter_by(position=chance.randint(0, number)).values(job=text)
                )
        with store.database.write(from_reserve=True) as connection:
            connection.execute(update(audit).values(job=None))
        assert holding(released, "<secret>") == []


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        pytest.skip("a file system cannot be mounted here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "filling").open("ab", buffering=0) as filling:  # noqa: PT012
        while True:
            filling.write(bytes(65536))


def test_deleting_and_revoking_work_on_a_disk_that_keeps_filling(small_disk):
    folder = unpack_released_store(small_disk)
    with open_store(folder) as store, store.database.write() as connection:
        connection.execute(
            update(tables.versions).values(promotion={"promoted": True, "reason": "x" * 10**5})
        )
    for change in (
        lambda store: store.keys.revoke(store.keys.all()[0].id),
        lambda store: store.changes.remove_alias("kinds", "first"),
        lambda store: store.changes.delete_version("kinds", 1),
        lambda store: store.changes.delete("kinds"),
        lambda store: store.datasets.delete(store.datasets.page(1, None).items[0].id),
    ):
        fill(small_disk)
        with open_store(folder) as store:
            with pytest.raises(Outage, match="disk is full"):
                store.keys.create("admin")
            change(store)
    with open_store(folder) as store:
        assert [bool(key.revoked_at) for key in store.keys.all()] == [True]
        assert "kinds" not in {model for model, _ in store.registry.all_versions()}
        assert len(store.datasets.page(9, None).items) == 1


# A commit that is refused keeps its claim to be next, so this one is known to wait once it has printed.
WAITING_WRITER = """
import contextlib, sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
database.execute("BEGIN IMMEDIATE")
database.execute("UPDATE registry_revision SET number = 1000")
with contextlib.suppress(sqlite3.OperationalError):
    database.execute("COMMIT")
print("waiting" if database.in_transaction else "committed", flush=True)
database.execute("PRAGMA busy_timeout = 240000")
database.execute("COMMIT")
"""


def test_overlapping_reads_of_one_process_do_not_keep_another_from_writing(tmp_path):
    command = [sys.executable, "-c", WAITING_WRITER, tmp_path / "modelkiln.sqlite"]
    with open_store(tmp_path) as store, ThreadPoolExecutor(1) as pool:
        with store.database.read() as connection:
            connection.execute(tables.registry_revision.select()).all()
            writer = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            assert writer.stdout.readline() == "waiting\n"
            later_read = pool.submit(store.registry.revision)
            wait([later_read], timeout=0.5)  # its chance to get ahead of the writer
        with writer:
            assert later_read.result() == 1000
