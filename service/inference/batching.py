"""Runs together the requests that have already arrived, and never waits for more."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from modelkiln.models.common.types import Batch
from modelkiln.service.inference.decoding import DecodedRequest
from modelkiln.service.inference.scorer import Scorer, too_many_rows

# How long a run may hold the event loop. A hop to a thread costs about 0.2 ms.
INLINE_SECONDS = 0.004
THREAD_SECONDS = 0.05
MAX_JOINED_ROWS = 256  # beyond which joining the rows costs more than the runs that it saves

Deliver = Callable[[Batch | Exception], None]
"""It must not raise, or the rest of its batch would get no answer."""


def _settle(future: asyncio.Future[Batch], share: Batch | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(share, Exception):
        future.set_exception(share)
    else:
        future.set_result(share)


class Threads(NamedTuple):
    """Two pools, so that a slow model's small requests never queue behind large ones."""

    batches: Executor
    large: Executor


class Batcher:
    """For one version and one choice of outputs."""

    def __init__(
        self, scorer: Scorer, outputs: list[str], threads: Threads, observe: Callable[[float], None]
    ) -> None:
        self._scorer, self._outputs, self._threads, self._observe = scorer, outputs, threads, observe
        self._loop = asyncio.get_running_loop()
        self._most_rows = scorer.most_rows(outputs)
        self._inline = scorer.cost.rows_within(INLINE_SECONDS) > 0
        self._batch_rows = max(1, scorer.cost.rows_within(INLINE_SECONDS if self._inline else THREAD_SECONDS))
        self._waiting: deque[tuple[DecodedRequest, int, Deliver]] = deque()
        self._due, self._quiet = False, self._inline
        self.row_values = sum(scorer.row_values[name] for name in outputs)

    def joins(self, rows: int) -> bool:
        """Whether a request is small enough to run among others."""
        return rows <= self._batch_rows and rows <= self._most_rows

    def submit(self, work: DecodedRequest, rows: int, deliver: Deliver) -> None:
        """For a request that `joins`. While they come one at a time, each is delivered at once."""
        if self._due:
            self._waiting.append((work, rows, deliver))
            return
        self._due = True  # the requests that are read in the same turn of the loop come before the callback
        if self._quiet:
            self._loop.call_soon(self._end_turn)
            self._observe(rows)
            deliver(self._attempt([work])[0])
        else:
            self._loop.call_soon(self._run_waiting)
            self._waiting.append((work, rows, deliver))

    def _end_turn(self) -> None:
        self._due = bool(self._waiting)
        if self._due:
            self._run_waiting()
            self._quiet = False

    def check_rows(self, rows: int) -> None:
        if rows > self._most_rows:
            raise too_many_rows(self._most_rows)

    def run(self, work: DecodedRequest, rows: int) -> asyncio.Future[Batch]:
        self.check_rows(rows)
        if rows > self._batch_rows:
            self._observe(rows)
            return self._loop.run_in_executor(self._threads.large, self._alone, work)
        self.submit(work, rows, partial(_settle, future := self._loop.create_future()))
        return future

    def _alone(self, work: DecodedRequest) -> Batch:
        return self._scorer.score([work], self._outputs)[0]

    def _run_waiting(self) -> None:
        works, takers, total = [], [], 0
        most = max(self._waiting[0][1], min(self._batch_rows, MAX_JOINED_ROWS))
        self._quiet = self._inline and len(self._waiting) == 1
        while self._waiting and total + self._waiting[0][1] <= most:
            work, rows, deliver = self._waiting.popleft()
            works.append(work)
            takers.append(deliver)
            total += rows
        self._observe(total)
        if self._inline:
            self._deliver(takers, self._attempt(works))
        else:
            running = self._loop.run_in_executor(self._threads.batches, self._attempt, works)
            running.add_done_callback(lambda done: self._deliver(takers, done.result()))

    def _attempt(self, works: list[DecodedRequest]) -> Sequence[Batch | Exception]:
        try:
            return self._scorer.score(works, self._outputs)
        except Exception as error:  # each runs again by itself, so that a bad request fails alone
            return [error] if len(works) == 1 else [self._attempt([work])[0] for work in works]

    def _deliver(self, takers: list[Deliver], shares: Sequence[Batch | Exception]) -> None:
        for deliver, share in zip(takers, shares, strict=True):
            deliver(share)
        self._due = bool(self._waiting)
        if self._due:
            self._loop.call_soon(self._run_waiting)
