"""Helper processes, for the parsing and encoding that would hold the interpreter's lock for too long."""

import asyncio
import contextlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

import psutil

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.settings import MIB
from modelkiln.models.common.watchdog import become_background_child

# A process may keep the memory of a large input, so it is replaced once it holds this much.
RECYCLE_BYTES = 320 * MIB

Result = TypeVar("Result")


def _with_memory(function: Callable[..., Result], *arguments: object) -> tuple[Result, int]:
    return function(*arguments), psutil.Process().memory_info().rss


class ProcessPool:
    """Processes for one kind of work, started when it first comes, so that it never queues behind another."""

    def __init__(
        self,
        processes: int,
        *,
        niceness: int,
        preload: Callable[[], None] | None = None,
        cache_bytes: int = 0,
    ) -> None:
        """`cache_bytes` is the memory that a process may keep on purpose, from one call to the next."""
        self._recycle_bytes = RECYCLE_BYTES + cache_bytes
        self._processes, self._niceness, self._preload = processes, niceness, preload
        self._pool: ProcessPoolExecutor | None = None
        self._warming: Future[None] | None = None
        self.calls = 0
        """Those that are running or waiting."""

    async def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Call a function in one of the processes."""
        self.calls += 1
        try:
            # The first failure may come of other work, or of a process that was killed while it stood idle.
            for _ in range(2):
                with contextlib.suppress(BrokenProcessPool):
                    return await self._attempt(function, *arguments)
        finally:
            self.calls -= 1
        raise Unavailable(
            "The process that decoded this request died, probably for want of memory. Send less at once, or "
            "give the server more memory."
        )

    def warm(self) -> None:
        """Start a process and preload it, which spares the next work a second's wait."""
        if self._preload:
            self._warming = self._open().submit(self._preload)

    def _open(self) -> ProcessPoolExecutor:
        self._pool = self._pool or ProcessPoolExecutor(
            self._processes, multiprocessing.get_context("spawn"), become_background_child, (self._niceness,)
        )
        return self._pool

    async def _attempt(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._warming and not self._warming.done():  # or a second process would start, and be no sooner
            with contextlib.suppress(Exception):  # the call meets the same fault
                await asyncio.shield(asyncio.wrap_future(self._warming))
        pool = self._open()
        try:
            result, size = await asyncio.wrap_future(pool.submit(_with_memory, function, *arguments))
        except BrokenProcessPool:
            if pool is self._pool:
                self.close()
            raise
        if size > self._recycle_bytes and self.calls == 1:  # else more work waits to use that memory again
            self.close()
            self.warm()
        return result

    def close(self, *, wait: bool = False) -> None:
        """End the processes once their work is done. Later work starts new ones."""
        if self._pool:
            self._pool.shutdown(wait=wait)
            self._pool = None
