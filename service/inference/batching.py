"""Runs together the requests that have already arrived, and never waits for more."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from modelkiln.models.common.types import Batch
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.scorer import OutputSet, Scorer

# How long a run may hold the event loop. A hop to a thread costs about 0.2 ms.
INLINE_SECONDS = 0.004
THREAD_SECONDS = 0.05
MAX_JOINED_ROWS = 256  # beyond which joining the rows costs more than the runs that it saves


class Threads(NamedTuple):
    """Two thread pools, so that a slow model's small requests never queue behind large ones."""

    batches: Executor
    large: Executor


class Batcher:
    """Joins the requests for one version and one set of outputs."""

    def __init__(
        self, scorer: Scorer, output_set: OutputSet, threads: Threads, observe: Callable[[float], None]
    ) -> None:
        self._scorer, self.output_set, self._threads, self._observe = scorer, output_set, threads, observe
        self._loop = asyncio.get_running_loop()
        cost = output_set.cost
        self._inline = cost.rows_within(INLINE_SECONDS) > 0
        self._batch_rows = max(
            cost.least_rows, cost.rows_within(INLINE_SECONDS if self._inline else THREAD_SECONDS)
        )
        self._waiting: deque[tuple[DecodedRequest, int, asyncio.Future[Batch]]] = deque()
        self._scheduled = False
        """Whether a callback is due that will see to the waiting requests."""
        self._quiet = self._inline
        """Whether requests have been coming one at a time, so that the next runs at once."""

    async def run(self, request: DecodedRequest, rows: int) -> Batch:
        """The request's own rows of the outputs."""
        if rows > self._batch_rows:
            self._observe(rows)
            return await self._loop.run_in_executor(self._threads.large, self._run_alone, request)
        if not self._scheduled:
            self._scheduled = True  # the requests read in this turn of the loop come before the callback
            if self._quiet:
                self._loop.call_soon(self._end_turn)
                self._observe(rows)
                return self._run_alone(request)
            self._loop.call_soon(self._run_waiting)
        future: asyncio.Future[Batch] = self._loop.create_future()
        self._waiting.append((request, rows, future))
        return await future

    def _end_turn(self) -> None:
        self._scheduled = bool(self._waiting)
        if self._scheduled:
            self._run_waiting()
            self._quiet = False

    def _run_alone(self, request: DecodedRequest) -> Batch:
        return self._scorer.run([request], self.output_set)[0]

    def _run_waiting(self) -> None:
        requests, futures, total = [], [], 0
        most = max(self._waiting[0][1], min(self._batch_rows, MAX_JOINED_ROWS))
        self._quiet = self._inline and len(self._waiting) == 1
        while self._waiting and total + self._waiting[0][1] <= most:
            request, rows, future = self._waiting.popleft()
            requests.append(request)
            futures.append(future)
            total += rows
        self._observe(total)
        if self._inline:
            self._deliver(futures, self._run_together(requests))
        else:
            running = self._loop.run_in_executor(self._threads.batches, self._run_together, requests)
            running.add_done_callback(lambda done: self._deliver(futures, done.result()))

    def _run_together(self, requests: list[DecodedRequest]) -> Sequence[Batch | Exception]:
        try:
            return self._scorer.run(requests, self.output_set)
        except Exception as error:  # each runs again by itself, so that a bad request fails alone
            return [error] if len(requests) == 1 else [self._run_together([each])[0] for each in requests]

    def _deliver(self, futures: list[asyncio.Future[Batch]], outcomes: Sequence[Batch | Exception]) -> None:
        for future, outcome in zip(futures, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)
        self._scheduled = bool(self._waiting)
        if self._scheduled:
            self._loop.call_soon(self._run_waiting)
