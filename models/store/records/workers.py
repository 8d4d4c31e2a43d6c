"""The workers and their states. A heartbeat is a count, not a time, so that no two clocks have to agree."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.outage import Outage
from modelkiln.models.store.database import Database
from modelkiln.models.store.tables import workers


class WorkerState(NamedTuple):
    beats: int
    cuda: bool
    gone: bool
    fault: str | None

    @property
    def working(self) -> bool:
        return not self.gone and not self.fault


def read_states(connection: Connection) -> dict[str, WorkerState]:
    rows = connection.execute(select(workers))
    return {row.id: WorkerState(row.beats, row.cuda, row.gone, row.fault) for row in rows}


def start_fault(states: Collection[WorkerState]) -> str | None:
    """Why a worker cannot start, if no other is working."""
    if any(state.working for state in states):
        return None
    return next((state.fault for state in states if state.fault), None)


class Workers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, worker: str, *, cuda: bool, fault: str | None = None) -> None:
        state = {"cuda": cuda, "gone": False, "fault": fault}
        counting = update(workers).where(workers.c.id == worker).values(beats=workers.c.beats + 1, **state)
        with self._database.write() as connection:
            if not connection.execute(counting).rowcount:
                connection.execute(insert(workers).values(id=worker, beats=0, **state))

    def all(self) -> dict[str, WorkerState]:
        with self._database.read() as connection:
            return read_states(connection)

    def check(self) -> None:
        """Raise if no worker is working and one has failed to start."""
        if fault := start_fault(self.all().values()):
            raise Unavailable(f"No training worker can start. {fault}", code="worker_cannot_start")

    def forget_faults(self) -> None:
        """Forget why workers could not start, when a new one is about to try."""
        with contextlib.suppress(Outage), self._database.write() as connection:  # the disk may be full
            connection.execute(delete(workers).where(workers.c.fault.is_not(None)))

    def mark_gone(self, worker: str, beats: int | None = None) -> None:
        """Note that a worker has stopped. With `beats`, only if it has had no heartbeat since that one."""
        which = workers.c.id == worker
        if beats is not None:
            which &= workers.c.beats == beats
        with self._database.write() as connection:
            connection.execute(update(workers).where(which).values(gone=True))

    def forget(self, worker: str, beats: int) -> None:
        """Delete a worker's row, unless it has had a heartbeat since that one."""
        with self._database.write() as connection:
            connection.execute(delete(workers).where(workers.c.id == worker, workers.c.beats == beats))
