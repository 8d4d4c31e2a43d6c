"""The store by itself, on SQLite and a folder, and on PostgreSQL and a bucket."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from modelkiln.models import store as stores
from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.store import Store, tables
from modelkiln.models.store.database import LATEST_MIGRATION
from support.backends import PASSWORD
from support.service import command, free_port
from support.stores import open_store


@pytest.fixture(params=["laptop", "cluster"])
def place(request):
    if request.param == "laptop":
        return {}
    return request.getfixturevalue("postgres").settings() | request.getfixturevalue("seaweed").settings()


@pytest.fixture
def store(place, tmp_path):
    with closing(Store(Settings(data_dir=tmp_path / "store", **place))) as opened:
        yield opened


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.read() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == LATEST_MIGRATION


def test_a_store_from_a_later_release_is_refused(store, place, tmp_path):
    with store.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer modelkiln"):
        Store(Settings(data_dir=tmp_path / "store", **place))


@pytest.mark.parametrize("their_version", ["0001", "0003", "f3a9c1d07b42"])
def test_another_programs_migrations_are_not_taken_for_ours(postgres, tmp_path, their_version):
    place = postgres.settings()
    with psycopg.connect(place["database_url"], autocommit=True) as theirs:
        theirs.execute(f"CREATE TABLE alembic_version AS SELECT '{their_version}' AS version_num")
        for keys in 1, 2:
            with open_store(tmp_path, **place) as store:
                store.keys.create("admin")
                assert len(store.keys.all()) == keys
        assert theirs.execute("TABLE alembic_version").fetchall() == [(their_version,)]


def test_another_programs_table_under_one_of_our_names_is_named(postgres, tmp_path):
    place = postgres.settings()
    with psycopg.connect(place["database_url"]) as theirs:
        theirs.execute("CREATE TABLE jobs (id int)")
    with pytest.raises(Unavailable, match=r"Another program.*: jobs\."):
        open_store(tmp_path, **place)


def test_a_user_without_rights_is_told_so(postgres, tmp_path):
    url = postgres.settings()["database_url"]
    with psycopg.connect(url) as owner:
        owner.execute(f"CREATE USER guest PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(Unavailable, match="denies access: permission denied for schema public"):
        open_store(tmp_path, database_url=url.replace("kiln:", "guest:"))


def test_processes_that_start_at_once_migrate_once(place, tmp_path):
    folders = [tmp_path / str(number if place else 0) for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        ended = list(
            pool.map(lambda at: command("keys", "create", "--scope", "train", data_dir=at, **place), folders)
        )
    assert [each.returncode for each in ended] == [0] * 3, ended
    with closing(Store(Settings(data_dir=folders[0], **place))) as store, store.database.read() as connection:
        assert (len(store.keys.all()), len(connection.execute(select(tables.store_mark)).all())) == (3, 1)


@pytest.mark.parametrize("size", [0, 11 * MIB + 1])
def test_a_blob_comes_back_whole_until_it_is_deleted(store, tmp_path, size):
    content = (bytes(range(251)) * (size // 250))[:size]
    (file := tmp_path / "file").write_bytes(content)
    key = store.blobs.put(file)
    store.blobs.download(key, copy := tmp_path / "copy")
    assert store.blobs.read(key) == copy.read_bytes() == content
    store.blobs.delete(key)
    with pytest.raises(Unavailable, match="missing"):
        store.blobs.read(key)


def test_a_sweep_spares_the_files_of_another_database(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "ORPHAN_AGE", timedelta(hours=-1))
    (file := tmp_path / "file").write_text("A model.")
    with (
        closing(Store(Settings(data_dir=tmp_path))) as own,
        closing(Store(Settings(data_dir=tmp_path, **postgres.settings()))) as stranger,
    ):
        key = own.blobs.put(file)
        stranger.sweep()
        assert own.blobs.read(key) == b"A model."
        own.sweep()
    assert not list((tmp_path / "blobs").iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"database_url": f"mysql://kiln:{PASSWORD}@127.0.0.1/kiln"}, "must look like postgresql://"),
        (
            {"database_url": f"postgresql://kiln:x@{PASSWORD}@127.0.0.1:port/kiln"},
            "must look like postgresql://",
        ),
        (
            {"database_url": f"postgresql://kiln:{PASSWORD}@127.0.0.1:{free_port()}/kiln"},
            "Connection refused",
        ),
        ({"s3_url": "s3://kiln"}, "MODELKILN_S3_ACCESS_KEY_ID"),
    ],
    ids=["another database", "a wrong port", "no database", "no keys"],
)
def test_a_wrong_setting_stops_the_start_with_its_cause_and_no_secret(tmp_path, settings, words):
    ended = command("serve", "--no-worker", data_dir=tmp_path, port=free_port(), **settings)
    assert ended.returncode == 1
    assert words in ended.stderr
    assert PASSWORD not in ended.stderr
    assert "Traceback" not in ended.stderr


def test_a_bucket_that_does_not_exist_stops_the_start(seaweed, tmp_path):
    settings = seaweed.settings() | {"s3_url": "s3://mistyped"}
    ended = command("serve", "--no-worker", data_dir=tmp_path, port=free_port(), **settings)
    assert (ended.returncode, "store of files cannot be used" in ended.stderr) == (1, True)
