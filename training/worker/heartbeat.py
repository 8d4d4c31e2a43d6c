"""A worker's own heartbeat, and its watch over the others'."""

import logging
import time

from modelkiln.models.common.outage import Outage
from modelkiln.models.store.records.workers import Workers

BEATS_PER_TIMEOUT = 15
TIMEOUTS_TO_COME_BACK = 10
"""For so long a worker that has gone is remembered, and jobs that need its GPU wait for it."""

log = logging.getLogger("modelkiln")


class Heartbeat:
    """Tells the store that this worker is alive, and notices the others that have fallen silent."""

    def __init__(self, workers: Workers, own_id: str, timeout: float) -> None:
        self._workers, self._own_id, self._timeout = workers, own_id, timeout
        self._first_seen: dict[tuple[str, int], float] = {}
        self.interval = timeout / BEATS_PER_TIMEOUT
        self.cuda = False
        self.fault: str | None = None
        """Why this worker cannot start."""

    def beat(self) -> None:
        """Count a beat, and mark as gone the workers whose count has stood still for the whole timeout."""
        started = time.monotonic()
        try:
            self._workers.beat(self._own_id, cuda=self.cuda, fault=self.fault)
            states = self._workers.all()
        except Outage:
            self._first_seen.clear()  # the others could not be heard either
            raise
        counts = [(worker, state.beats) for worker, state in states.items()]
        self._first_seen = {count: self._first_seen.get(count, time.monotonic()) for count in counts}
        for (worker, beats), since in self._first_seen.items():
            silence = started - since
            if silence > TIMEOUTS_TO_COME_BACK * self._timeout:
                self._workers.forget(worker, beats)
            elif silence > self._timeout and states[worker].working:
                log.warning("A worker has stopped answering.", extra={"worker": worker})
                self._workers.mark_gone(worker, beats)
