"""Runs together the requests that have already arrived, and never waits for more."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, NamedTuple, TypeVar

from modelkiln.models.common.errors import KilnError
from modelkiln.models.inference.scorer import Cost

# How long a run may hold the event loop. A hop to a thread costs about 0.2 ms.
INLINE_SECONDS = 0.004
THREAD_SECONDS = 0.05
MAX_JOINED_ROWS = 256  # beyond which joining the rows costs more than the runs that it saves

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Threads(NamedTuple):
    """Two thread pools, so that a slow model's small requests never queue behind large ones."""

    batches: Executor
    large: Executor


class Batcher(Generic[Item, Outcome]):
    """Batches the requests that one function answers, such as those for one version and one set of outputs.

    The function takes a list of them, and gives an outcome or an error for each.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Sequence[Outcome | Exception]],
        cost: Cost,
        threads: Threads,
        observe: Callable[[float], None],
    ) -> None:
        self._run, self._threads, self._observe = run, threads, observe
        self._loop = asyncio.get_running_loop()
        self._inline = cost.rows_within(INLINE_SECONDS) > 0
        self._batch_rows = max(
            cost.least_rows, cost.rows_within(INLINE_SECONDS if self._inline else THREAD_SECONDS)
        )
        self._waiting: deque[tuple[Item, int, asyncio.Future[Outcome]]] = deque()
        self._scheduled = False
        """Whether a callback is due that will see to the waiting requests."""
        self._quiet = self._inline
        """Whether requests have been coming one at a time, so that the next runs at once."""

    def submit(self, item: Item, rows: int) -> asyncio.Future[Outcome]:
        """The future outcome of a request with that many rows. It is done already if it ran at once."""
        future: asyncio.Future[Outcome] = self._loop.create_future()
        entry = item, rows, future
        if rows > self._batch_rows:
            running = self._loop.run_in_executor(self._threads.large, self._run_together, [item])
            running.add_done_callback(lambda done: self._deliver([entry], done.result()))
        elif self._scheduled:
            self._waiting.append(entry)
        elif self._quiet:
            self._scheduled = True  # the requests read in this turn of the loop come before the callback
            self._loop.call_soon(self._end_turn)
            self._deliver([entry], self._run_together([item]))
        else:
            self._waiting.append(entry)
            self._schedule()
        return future

    def _schedule(self) -> None:
        self._scheduled = bool(self._waiting)
        if self._scheduled:
            self._loop.call_soon(self._run_waiting)

    def _end_turn(self) -> None:
        self._scheduled = bool(self._waiting)
        if self._scheduled:
            self._run_waiting()
            self._quiet = False

    def _run_waiting(self) -> None:
        waiting, batch = self._waiting, []
        room = max(waiting[0][1], min(self._batch_rows, MAX_JOINED_ROWS))
        self._quiet = self._inline and len(waiting) == 1
        while waiting and waiting[0][1] <= room:
            room -= waiting[0][1]
            batch.append(waiting.popleft())
        items = [item for item, _, _ in batch]

        def finish(outcomes: Sequence[Outcome | Exception]) -> None:
            self._deliver(batch, outcomes)
            self._schedule()

        if self._inline:
            finish(self._run_together(items))
        else:
            running = self._loop.run_in_executor(self._threads.batches, self._run_together, items)
            running.add_done_callback(lambda done: finish(done.result()))

    def _run_together(self, items: list[Item]) -> Sequence[Outcome | Exception]:
        try:
            return self._run(items)
        except Exception as error:  # each runs again by itself, so that a bad request fails alone
            return [error] if len(items) == 1 else [self._run_together([item])[0] for item in items]

    def _deliver(
        self, batch: list[tuple[Item, int, asyncio.Future[Outcome]]], outcomes: Sequence[Outcome | Exception]
    ) -> None:
        rows_run = 0
        for (_, rows, future), outcome in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(_without_frames(outcome) if isinstance(outcome, KilnError) else outcome)
            else:
                future.set_result(outcome)
                rows_run += rows
        if rows_run:
            self._observe(rows_run)


def _without_frames(refusal: KilnError) -> KilnError:
    """A refusal that is in no cycle with the frames that made it.

    They hold the version, whose memory and file would outlast its deletion until the next full collection.
    """
    refusal.__traceback__ = refusal.__context__ = refusal.__cause__ = None
    return refusal
