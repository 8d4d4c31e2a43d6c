"""Connections, transactions and pages, on SQLite or PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import orjson
from filelock import FileLock
from pydantic import BaseModel, Field
from pydantic_core import to_json
from sqlalchemy import (
    URL,
    Column,
    Connection,
    Engine,
    PoolProxiedConnection,
    Row,
    Select,
    create_engine,
    event,
    exc,
    inspect,
    make_url,
    text,
)

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.outage import DISK_IS_FULL, Outage, denied
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.models.store import tables
from modelkiln.models.store.folder import Reserve

LATEST_MIGRATION = max(file.name[:4] for file in Path(__file__).parent.glob("migrations/versions/0*.py"))
WRITE_LOCK = 0x6B696C6E  # "kiln"
# libpq's own defaults would wait for minutes on a host that has vanished.
POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
}
# This takes its locks from a process that was paused.
LIMIT_IDLING = "SET LOCAL idle_in_transaction_session_timeout = '10s'"
# One writer at a time, as on SQLite.
BEGIN_WRITING = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": f"{LIMIT_IDLING}; SET LOCAL lock_timeout = '30s'; "
    f"SELECT pg_advisory_xact_lock({WRITE_LOCK})",
}
BEGIN_READING = {"sqlite": "BEGIN", "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"}

DATABASE_UNAVAILABLE = "The database cannot be used just now."
SQLITE_TIMEOUT_SECONDS = 30
MAX_VACUUM_BYTES = 32 * MIB
INSUFFICIENT_PRIVILEGE, DISK_FULL = "42501", "53100"  # PostgreSQL's SQLSTATE codes

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")


def sqlite_url(file: Path) -> URL:
    return URL.create("sqlite", database=str(file.resolve()))


def postgresql_url(settings: Settings) -> URL | None:
    """The checked URL with our timeouts, or None for SQLite."""
    if not settings.database_url:
        return None
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):  # their messages repeat the URL
        url = None
    # An @ left in the host is the rest of a password, which the driver's errors would show.
    if not url or url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
        raise Invalid(
            "MODELKILN_DATABASE_URL must look like postgresql://user:password@host:5432/database, with any "
            "@, : or / of the password percent-encoded. Leave it unset for SQLite."
        )
    return url.set(drivername="postgresql+psycopg", query=POSTGRESQL_TIMEOUTS | dict(url.query))


def postgresql_engine(url: URL, **options: Any) -> Engine:
    # A prepared statement lives in a session, and a pooler such as PgBouncer shares sessions between clients.
    return create_engine(url, connect_args={"prepare_threshold": None}, pool_pre_ping=True, **options)


def _sqlite_engine(url: URL, **options: Any) -> Engine:
    engine = create_engine(url, connect_args={"timeout": SQLITE_TIMEOUT_SECONDS}, **options)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # the driver would begin a transaction only at its first write
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")
    if connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
        connection.execute("VACUUM")  # an earlier release's file may have deleted rows in its free pages
    # Not WAL: before SQLite 3.51.3 it can lose commits when connections write and checkpoint at once
    # (sqlite.org/wal.html#walresetbug), its log keeps deleted rows, and it needs disk space even to read.
    connection.execute("PRAGMA journal_mode = TRUNCATE")


class Database:
    """An engine on a migrated schema, and its read and write transactions."""

    def __init__(self, url: URL, locks: Path, reserve: Reserve | None = None) -> None:
        self._kind, self._reserve = url.get_backend_name(), reserve
        self._reading = threading.RLock()
        self._polling: PoolProxiedConnection | None = None
        make_engine = _sqlite_engine if self._kind == "sqlite" else postgresql_engine
        self.engine = make_engine(
            url,
            json_serializer=lambda value: to_json(value, inf_nan_mode="null").decode(),
            json_deserializer=orjson.loads,
            hide_parameters=True,
        )
        try:
            with FileLock(locks / "migration"):  # SQLite does not wait for its turn to leave WAL mode
                self._migrate()
        except BaseException:
            self.engine.dispose()
            raise

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one moment. Keep it short: on SQLite, all others wait for it to end."""
        lock = self._one_reader() if self._kind == "sqlite" else nullcontext()
        with lock, self.transaction(BEGIN_READING[self._kind]) as connection:
            yield connection

    def poll(self, query: str) -> tuple[Any, ...] | None:
        """The one row of a query that is repeated several times a second, or None if it fails.

        It goes straight to the driver, on a connection that is kept, for a seventh of the cost of `read`.
        """
        with suppress(Outage), self._one_reader():
            try:
                self._polling = self._polling or self.engine.raw_connection()
                cursor = self._polling.cursor()
                cursor.execute(query)
                (row,) = cursor.fetchall()
                self._polling.commit()
                return tuple(row)
            except (self.engine.dialect.loaded_dbapi.Error, exc.SQLAlchemyError):
                self._stop_polling()
        return None

    def _stop_polling(self) -> None:
        if self._polling:
            self._polling.invalidate()
            self._polling = None

    def close(self) -> None:
        with self._reading:
            self._stop_polling()
        self.engine.dispose()

    @contextmanager
    def _one_reader(self) -> Iterator[None]:
        """Let one thread at a time read a SQLite file.

        A process's connections share one lock on the file, and a reader that finds it held joins in without
        yielding to a writer. Reads that kept overlapping would thus stop every other process's commits.
        """
        if not self._reading.acquire(timeout=SQLITE_TIMEOUT_SECONDS):
            raise Outage(DATABASE_UNAVAILABLE, "database is locked")
        try:
            yield
        finally:
            self._reading.release()

    @contextmanager
    def write(self, *, from_reserve: bool = False) -> Iterator[Connection]:
        """A transaction that holds the write lock from its start, so that what it reads stays true.

        `from_reserve` is for what has to work on a full disk: deleting, cancelling and revoking. What
        it deletes is erased from a SQLite file.
        """
        try:
            with self.transaction(BEGIN_WRITING[self._kind]) as connection:
                if self._reserve and from_reserve:
                    self._reserve.release()
                elif self._reserve:
                    self._reserve.fill()
                yield connection
            if self._reserve and from_reserve:
                self._vacuum()
        finally:
            if self._reserve and from_reserve:  # take the space back before something else fills it
                with suppress(Outage), self.write():
                    pass

    def _vacuum(self) -> None:
        """Build a SQLite file anew, unless that would keep the others waiting long.

        `secure_delete` erases a row, but not the copy that stays behind when a row moves between pages.
        """
        if Path(str(self.engine.url.database)).stat().st_size <= MAX_VACUUM_BYTES:
            with suppress(Outage), self.transaction("VACUUM"):  # the delete itself has committed
                pass

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Connection]:
        """A transaction that starts with the statement `begin`, with the database's faults as our errors."""
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise _translate(error) from None

    def _migrate(self) -> None:
        with self.read() as connection:
            _, current = _schema_version(connection)
        if current > LATEST_MIGRATION:
            raise Unavailable("This store was written by a newer modelkiln. Upgrade to open it.")
        if current < LATEST_MIGRATION:  # importing Alembic would add a third to every start
            from modelkiln.models.store.migrations import upgrade

            with self.write() as connection:  # Alembic looks again, now that no other process can
                version_table, _ = _schema_version(connection)
                upgrade(connection, version_table)


def _translate(error: Exception) -> Exception:
    """Turn a driver's error into a refusal, which waiting will not cure, or an outage. Others stay."""
    original = getattr(error, "orig", error)
    cause = str(original).partition("\n")[0]
    code = getattr(original, "sqlstate", None) or getattr(original, "sqlite_errorname", None)
    if code in (INSUFFICIENT_PRIVILEGE, "SQLITE_READONLY", "SQLITE_READONLY_DIRECTORY"):
        return denied(f"The database denies access: {cause}. Let modelkiln's user create and change tables.")
    if code in (DISK_FULL, "SQLITE_FULL"):
        return Outage(DISK_IS_FULL, cause)
    if isinstance(error, exc.OperationalError | exc.InterfaceError | exc.InternalError | exc.TimeoutError):
        return Outage(DATABASE_UNAVAILABLE, cause)
    return error


def _schema_version(connection: Connection) -> tuple[str, str]:
    """Return the table in which Alembic notes our last migration, and that migration, or "" for none.

    It is Alembic's usual table, unless another program in the same database had that first.
    """
    present = set(inspect(connection).get_table_names())
    version_tables = [name for name in ("modelkiln_version", "alembic_version") if name in present]
    if version_tables and tables.registry_revision.name in present:  # which the first migration makes
        return version_tables[0], connection.scalar(
            text(f"SELECT version_num FROM {version_tables[0]}")
        ) or ""
    if taken := sorted(present & tables.metadata.tables.keys()):
        raise Unavailable(
            f"Another program has tables in this database whose names modelkiln needs: {', '.join(taken)}. "
            "Give modelkiln a database of its own."
        )
    return "modelkiln_version" if version_tables else "alembic_version", ""


def newest_first(
    connection: Connection, query: Select[Any], key: Column[int], limit: int, cursor: str | None
) -> tuple[list[Row[Any]], str | None]:
    """A page of rows and the cursor of the next, which rows added meanwhile do not disturb."""
    if cursor:
        if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
            raise Invalid("`cursor` must be the `next` of an earlier page.", code="invalid_request")
        query = query.where(key < int(cursor))
    rows = list(connection.execute(query.order_by(key.desc()).limit(limit + 1)))
    return rows[:limit], str(getattr(rows[limit - 1], key.name)) if len(rows) > limit else None
