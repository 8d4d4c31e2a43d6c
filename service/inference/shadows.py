"""Has a shadow score the calls that have been answered, without holding up any caller."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from modelkiln.models.common.errors import Busy
from modelkiln.service.http.problems import problem_of
from modelkiln.service.inference.admission import Admission, Ticket
from modelkiln.service.inference.calls import Call, Work
from modelkiln.service.inference.metrics import Metrics

FINISH_SECONDS = 10


class Shadows:
    """The shadows' runs in one process. They have bounds of their own, past which they are dropped."""

    def __init__(
        self, run: Callable[[Work], Awaitable[None]], admission: Admission, metrics: Metrics
    ) -> None:
        self._run, self._admission, self._metrics = run, admission, metrics
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Lock()

    def start(self, call: Call) -> None:
        assert call.shadow is not None
        work, rows = Work(), call.recorded_rows
        work.version, work.raw, work.started = call.shadow, call.raw, call.started
        work.route = call.route
        work.ticket = Ticket(self._admission)
        try:
            work.ticket.admit()
            work.ticket.reserve(work.raw.size())
        except Busy:
            work.ticket.release()
            self._metrics.dropped_answers[work.version] += rows
            return
        work.ticket.take_files(call.ticket)
        task = asyncio.ensure_future(self._score(work, rows))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _score(self, work: Work, rows: int) -> None:
        # Single rows share a batch. Others need a thread or a helper process, where callers would queue.
        is_heavy = rows > 1 or work.raw.room > 0
        try:
            async with self._one_at_a_time if is_heavy else contextlib.nullcontext():
                await self._run(work)
        except Exception as error:
            problem_of(error)  # which logs one that was not expected
            self._metrics.dropped_answers[work.version] += rows
        finally:
            work.ticket.release()

    async def finish(self) -> None:
        """Wait, though not for long, for the runs that have begun."""
        if self._tasks:
            await asyncio.wait(self._tasks.copy(), timeout=FINISH_SECONDS)
