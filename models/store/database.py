"""Connections, transactions and pages, on SQLite or PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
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
    Row,
    Select,
    create_engine,
    event,
    exc,
    inspect,
    make_url,
    text,
)

from modelkiln.models.errors import Invalid, Unavailable
from modelkiln.models.settings import Settings
from modelkiln.models.store.outage import Outage

LATEST_MIGRATION = max(file.name[:4] for file in Path(__file__).parent.glob("migrations/versions/0*.py"))
WRITE_LOCK = 0x6B696C6E  # "kiln"
# libpq's own defaults would wait for minutes on a host that has vanished.
POSTGRESQL_PATIENCE = {
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
}
# One writer at a time, as on SQLite. The timeout takes the lock from a process that was paused.
BEGIN_WRITING = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '30s'; "
    f"SELECT pg_advisory_xact_lock({WRITE_LOCK})",
}
BEGIN_READING = {"sqlite": "BEGIN", "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"}

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")


def sqlite_url(file: Path) -> URL:
    return URL.create("sqlite", database=str(file.resolve()))


def postgresql_url(settings: Settings) -> URL | None:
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
    return url.set(drivername="postgresql+psycopg", query=POSTGRESQL_PATIENCE | dict(url.query))


class Database:
    def __init__(self, url: URL, locks: Path) -> None:
        self._kind = url.get_backend_name()
        local = self._kind == "sqlite"
        self.engine = create_engine(
            url,
            connect_args={"timeout": 30} if local else {},
            pool_pre_ping=not local,
            json_serializer=lambda value: to_json(value, inf_nan_mode="null").decode(),
            json_deserializer=orjson.loads,
            hide_parameters=True,
        )
        if local:
            event.listen(self.engine, "connect", _configure_sqlite)
        try:
            with FileLock(locks / "migration"):  # SQLite does not wait for its turn to switch to WAL
                self._migrate()
        except BaseException:
            self.engine.dispose()
            raise

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment."""
        return self._transaction(BEGIN_READING[self._kind])

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that holds the write lock from its start, so that what it reads stays true."""
        return self._transaction(BEGIN_WRITING[self._kind])

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Outage("The database cannot be used just now.", cause) from None

    def _migrate(self) -> None:
        with self.read() as connection:
            stamped = inspect(connection).has_table("alembic_version")
            current = connection.scalar(text("SELECT version_num FROM alembic_version")) if stamped else ""
        if current > LATEST_MIGRATION:
            raise Unavailable("This store was written by a newer modelkiln. Upgrade to open it.")
        if current < LATEST_MIGRATION:  # importing Alembic would add a third to every start
            from modelkiln.models.store.migrations import upgrade

            with self.write() as connection:  # Alembic looks again, now that no other process can
                upgrade(connection)


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # the driver would begin a transaction only at its first write
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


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
