"""Launches DBOS, with its tables beside our records on PostgreSQL, or in a SQLite file of their own."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any, ClassVar

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from dbos import error as dbos_errors
from filelock import FileLock
from sqlalchemy import Connection, PoolProxiedConnection, QueuePool, event
from sqlalchemy.exc import DBAPIError

from modelkiln.models.common.errors import Invalid, Unavailable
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
from modelkiln.training.worker.attempt import ChildDied
from modelkiln.training.worker.queue import WORKFLOW_VERSION, queue_names

LAUNCH_LOCK = WRITE_LOCK + 1
POLL_SECONDS = 0.2


class QueueConnections(QueuePool):
    """DBOS's pool of connections, through which an idle worker pauses it.

    DBOS has no setting for this, and its threads would go on with a dozen queries a second. While the pool is
    paused they wait for a connection, as they would for a slow database.
    """

    _open = threading.Event()
    _open.set()
    _paused_by: ClassVar[int | None] = None
    _holders: ClassVar[dict[object, int]] = {}
    """The thread that holds each connection. It is not made to wait for a second one: it may hold a lock."""

    @classmethod
    def pause(cls) -> None:
        """Make every thread wait but the caller's."""
        cls._paused_by = threading.get_ident()
        cls._open.clear()

    @classmethod
    def resume(cls) -> None:
        cls._open.set()

    def connect(self) -> PoolProxiedConnection:
        if threading.get_ident() not in (self._paused_by, *self._holders.copy().values()):
            self._open.wait()
        return super().connect()


@event.listens_for(QueueConnections, "checkout")
def _note_holder(_connection: Any, record: object, _proxy: Any) -> None:
    QueueConnections._holders[record] = threading.get_ident()


@event.listens_for(QueueConnections, "checkin")
def _forget_holder(_connection: Any, record: object) -> None:
    QueueConnections._holders.pop(record, None)


def launch_dbos(database: Database, settings: Settings, worker_id: str, *, cuda: bool) -> None:
    """Start taking workflows from the queues, and resume those that this worker left unfinished."""
    logging.getLogger("dbos").addFilter(_worth_logging)
    config: DBOSConfig = {
        "name": "modelkiln",
        "use_listen_notify": False,
        "application_version": WORKFLOW_VERSION,
        "executor_id": worker_id,
        "serializer": DBOSPortableJSONSerializer(),
        "enable_otlp": False,
        "log_level": "WARNING",
    }
    DBOS(config=config | _database_config(settings))
    DBOS.listen_queues(queue_names(cuda=cuda))
    with _launch_lock(database, settings):
        try:
            DBOS.launch()
        except DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            place = "the schema `dbos`" if settings.database_url else "queue.sqlite in the data folder"
            detail = f"Its queue cannot be opened: {reason}. It has to be able to create and use {place}."
            raise Unavailable(detail) from None


def _worth_logging(record: logging.LogRecord) -> bool:
    """Drop DBOS's tracebacks for what the worker reports itself, and for the workflow of a cancelled job."""
    error = record.exc_info and record.exc_info[1]
    if isinstance(error, ChildDied | dbos_errors.DBOSNonExistentWorkflowError):
        return False
    return not record.getMessage().startswith("DBOS failed to launch")


def _database_config(settings: Settings) -> DBOSConfig:
    """Return the entries of DBOS's configuration that say how to reach the queue."""
    if url := postgresql_url(settings):
        if not url.database:
            raise Invalid("MODELKILN_DATABASE_URL has no database name. Add it, as in host:5432/modelkiln.")
        # DBOS's own engine prepares statements and sets options for a whole session. Behind a pooler, both
        # would reach other clients.
        engine = postgresql_engine(url, poolclass=QueueConnections)
        event.listen(engine, "begin", _limit_idling)
        return {"system_database_engine": engine}
    # DBOS leaves the file with SQLite's default rollback journal, which the WAL-reset bug does not touch.
    file = settings.data_dir / QUEUE_FILE
    create_private_file(file)
    return {
        "system_database_url": sqlite_url(file).render_as_string(),
        "sys_db_pool_size": 5,
        "db_engine_kwargs": {"poolclass": QueueConnections},
    }


def _limit_idling(connection: Connection) -> None:
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        connection.exec_driver_sql(LIMIT_IDLING)


@contextlib.contextmanager
def _launch_lock(database: Database, settings: Settings) -> Iterator[None]:
    """Let one worker at a time launch DBOS, since the first creates the queue's tables.

    DBOS has a lock for this, but it belongs to a session, and a pooler shares sessions between clients.
    """
    if not settings.database_url:
        with FileLock(settings.data_dir / "locks" / "queue"):
            yield
        return
    # A statement that waited for the lock would keep a snapshot, and DBOS's CREATE INDEX CONCURRENTLY would
    # wait for that in turn. The timeout takes the lock from a worker that was paused.
    try_lock = (
        f"SELECT pg_try_advisory_xact_lock({LAUNCH_LOCK}) "
        "FROM set_config('idle_in_transaction_session_timeout', '5min', true)"
    )
    while True:
        with database.transaction("SET TRANSACTION ISOLATION LEVEL READ COMMITTED") as connection:
            if connection.exec_driver_sql(try_lock).scalar():
                yield
                return
        time.sleep(POLL_SECONDS)
