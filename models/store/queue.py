"""Where DBOS keeps its queue: beside our records on PostgreSQL, or in a SQLite file of its own."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from filelock import FileLock
from sqlalchemy import Connection, event

from modelkiln.models.common.settings import Settings
from modelkiln.models.store.database import (
    LIMIT_IDLING,
    WRITE_LOCK,
    Database,
    postgresql_engine,
    postgresql_url,
    sqlite_url,
)
from modelkiln.models.store.folder import QUEUE_FILE, create_private_file

LAUNCH_LOCK = WRITE_LOCK + 1
POLL_SECONDS = 0.2


def queue_config(settings: Settings) -> dict[str, Any]:
    """Return the entries of DBOS's configuration that say how to reach the queue."""
    if url := postgresql_url(settings):
        # DBOS's own engine prepares statements and sets options for a whole session. Behind a pooler, both
        # would reach other clients.
        engine = postgresql_engine(url)
        event.listen(engine, "begin", _limit_idling)
        return {"system_database_engine": engine}
    # DBOS leaves the file with SQLite's default rollback journal, which the WAL-reset bug does not touch.
    create_private_file(file := settings.data_dir / QUEUE_FILE)
    return {"system_database_url": sqlite_url(file).render_as_string(), "sys_db_pool_size": 5}


def _limit_idling(connection: Connection) -> None:
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        connection.exec_driver_sql(LIMIT_IDLING)


@contextlib.contextmanager
def turn_to_launch(database: Database, settings: Settings) -> Iterator[None]:
    """Let one worker at a time launch DBOS, since the first creates the queue's tables.

    DBOS has a lock for this, but it belongs to a session, and a pooler shares sessions between clients.
    """
    if not settings.database_url:
        with FileLock(settings.data_dir / "locks" / "queue"):
            yield
        return
    # A statement that waited for the lock would keep a snapshot, and DBOS's CREATE INDEX CONCURRENTLY would
    # wait for that in turn. The timeout takes the lock from a worker that was paused.
    trying = (
        f"SELECT pg_try_advisory_xact_lock({LAUNCH_LOCK}) "
        "FROM set_config('idle_in_transaction_session_timeout', '5min', true)"
    )
    while True:
        with database.transaction("SET TRANSACTION ISOLATION LEVEL READ COMMITTED") as connection:
            if connection.exec_driver_sql(trying).scalar():
                yield
                return
        time.sleep(POLL_SECONDS)
