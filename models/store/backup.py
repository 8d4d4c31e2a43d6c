"""A whole store as one zip: its records as a SQLite file, and its blobs.

A SQLite file brings its schema's version along, so a later release restores it by the usual migrations.
"""

import contextlib
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, func, insert, select, update

from modelkiln.models.common.errors import Conflict, Unavailable, Unreadable
from modelkiln.models.jobs.job import UNFINISHED
from modelkiln.models.store import Store, named_blobs, tables
from modelkiln.models.store.blobs import DAMAGED, sha256_of
from modelkiln.models.store.database import Database, sqlite_url
from modelkiln.models.store.folder import PRIVATE_FILE, SQLITE_FILE

NOT_COPIED = tables.workers, tables.store_mark, tables.registry_revision  # they belong to one installation
KEPT = [table for table in tables.metadata.sorted_tables if table not in NOT_COPIED]


@contextlib.contextmanager
def _records_in(folder: Path) -> Iterator[Database]:
    database = Database(sqlite_url(folder / SQLITE_FILE), folder)
    try:
        yield database
    finally:
        database.engine.dispose()


def _copy(source: Connection, target: Connection, renamed: dict[str, str]) -> None:
    for table in KEPT:
        # Rows are numbered afresh, in their order, so that PostgreSQL's sequences move along.
        columns = [column for column in table.c if column.name != "position"]
        query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=100)
        for part in source.execute(query).mappings().partitions():
            values = [
                {
                    name: renamed.get(value, value) if name.endswith("blob") else value
                    for name, value in row.items()
                }
                for row in part
            ]
            target.execute(insert(table), values)


def back_up(store: Store, path: Path) -> list[str]:
    """Write a backup. Return a message for each file that is damaged in the store, and so was left out."""
    with (
        store.scratch.folder() as folder,
        tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as beside,
    ):
        partial = Path(beside, "backup")
        partial.touch(PRIVATE_FILE)
        with zipfile.ZipFile(partial, "w") as archive:
            # A file may be deleted between the snapshot and its turn. A later snapshot no longer names it.
            tried: dict[str, str | None] = {}
            while True:
                named = _snapshot(store, folder)
                fresh = {key: _archive_blob(store, key, archive, folder) for key in named - tried.keys()}
                tried |= fresh
                if not any(fresh.values()):
                    break
            if named and all(tried[key] for key in named):
                raise Unavailable(
                    f"None of the store's {len(named):,} files can be read, so {path} is left as it was. Use "
                    "the service's own --data-dir and MODELKILN_S3_URL."
                )
            _add(archive, folder / SQLITE_FILE, SQLITE_FILE, zipfile.ZIP_DEFLATED)
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    return sorted(cause for key in named if (cause := tried[key]))


def _snapshot(store: Store, folder: Path) -> set[str]:
    """Copy the records to a SQLite file in the folder, and return the blobs that they name."""
    (folder / SQLITE_FILE).unlink(missing_ok=True)
    if store.database.engine.name == "sqlite":  # commits wait while it is read, so it takes the quick way
        with store.database.transaction("") as source:
            source.exec_driver_sql("VACUUM INTO ?", (str(folder / SQLITE_FILE),))
    else:
        with _records_in(folder) as records, store.database.read() as source, records.write() as target:
            _copy(source, target, {})
    with _records_in(folder) as records, records.read() as copied:
        return named_blobs(copied)


def _archive_blob(store: Store, key: str, archive: zipfile.ZipFile, folder: Path) -> str | None:
    """Add a blob to the archive, or return what is wrong with it."""
    try:
        store.blobs.download(key, folder / "blob")
    except Unavailable as error:
        if error.code != DAMAGED:
            raise
        return error.detail
    _add(archive, folder / "blob", f"blobs/{key}", zipfile.ZIP_STORED)
    return None


def _add(archive: zipfile.ZipFile, file: Path, name: str, compression: int) -> None:
    """Add a file to the archive, so that it stays private when it is unpacked by hand."""
    member = zipfile.ZipInfo.from_file(file, name, strict_timestamps=False)
    member.compress_type, member.external_attr = compression, (stat.S_IFREG | PRIVATE_FILE) << 16
    with file.open("rb") as content, archive.open(member, "w") as packed:
        shutil.copyfileobj(content, packed)


def restore(store: Store, path: Path) -> list[str]:
    """Fill an empty store from a backup, and return the keys of the files that it lacks.

    The records go in last, so a restore that failed can be run again.
    """
    with store.database.read() as connection:
        _require_empty(connection)
    renamed: dict[str, str] = {}
    try:
        with zipfile.ZipFile(path) as archive, store.scratch.folder() as folder:
            _extract(archive, SQLITE_FILE, folder / SQLITE_FILE)
            with _records_in(folder) as records, records.read() as source:
                members, named = set(archive.namelist()), named_blobs(source)
                for key in named:
                    if f"blobs/{key}" in members:
                        renamed[key] = store.blobs.put(_extract(archive, f"blobs/{key}", folder / "blob"))
                        if sha256_of(renamed[key]) != sha256_of(key):
                            raise zipfile.BadZipFile
                with store.database.write() as target:
                    _require_empty(target)
                    _copy(source, target, renamed)
                    jobs, revision = tables.jobs, tables.registry_revision
                    target.execute(update(jobs).where(jobs.c.status.in_(UNFINISHED)).values(status="queued"))
                    target.execute(update(revision).values(number=revision.c.number + 1))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError):
        store.blobs.delete(*renamed.values())
        raise Unreadable(f"{path} is damaged, or was not written by `modelkiln backup`.") from None
    return sorted(named - renamed.keys())


def _extract(archive: zipfile.ZipFile, member: str, file: Path) -> Path:
    file.unlink(missing_ok=True)  # it may be a blob by now, under another name
    with archive.open(member) as packed, file.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)
    return file


def _require_empty(connection: Connection) -> None:
    if any(connection.scalar(select(func.count()).select_from(table)) for table in KEPT):
        raise Conflict("The store is not empty. Restore into a new --data-dir or a new database.")
