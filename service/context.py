"""What the routes of one serving process share."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from modelkiln.models.common.outage import Outage, outage_of
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.listing import listed_encoders
from modelkiln.models.store import Store
from modelkiln.models.store.records.keys import POLL_SECONDS
from modelkiln.service.access.authentication import Authenticator
from modelkiln.service.inference.cache import ModelCache
from modelkiln.service.inference.metrics import Metrics, Snapshot
from modelkiln.service.inference.pipeline import Pipeline
from modelkiln.service.processes.dataset_upload import import_decoders
from modelkiln.service.processes.pools import ProcessPool
from modelkiln.service.processes.siblings import Siblings
from modelkiln.service.report import Reports

SAVE_DRIFT_SECONDS, SAVE_ANSWERS_SECONDS, EXPIRY_SECONDS = 2, 0.5, 60

log = logging.getLogger("modelkiln")


async def _repeat(
    action: Callable[[], Awaitable[None]], seconds: float, warning: str, trigger: asyncio.Event | None = None
) -> None:
    """Run an action for ever, and log the first of each run of failures.

    With a `trigger`, it runs when that is set, and by the clock only while it fails.
    """
    failing = False
    while True:
        if trigger and not failing:
            await trigger.wait()
            trigger.clear()
        else:
            await asyncio.sleep(seconds)
        try:
            await action()
            failing = False
        except Exception as error:
            if not failing:
                outage = outage_of(error)
                log.warning(warning, extra={"cause": outage.cause if outage else type(error).__name__})
            failing = True


@contextlib.contextmanager
def _watching(store: Store, *changed: asyncio.Event) -> Iterator[None]:
    """Set the events whenever the registry or the keys may have changed.

    A thread of its own looks, so that the event loop sleeps while nothing happens.
    """
    loop, stopping = asyncio.get_running_loop(), threading.Event()

    def watch() -> None:
        known = None
        while not stopping.wait(POLL_SECONDS):
            state = store.serving_state()
            if (state is None or state != known) and not stopping.is_set():
                for event in changed:
                    loop.call_soon_threadsafe(event.set)
            known = state

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


class Context:
    """The store, the models and the helper processes of one serving process."""

    def __init__(self, settings: Settings, sockets: Path | None) -> None:
        self.settings, self.store, self.metrics = settings, Store(settings), Metrics()
        self.encoders = listed_encoders(settings)
        self.cache = ModelCache(self.store, settings, self.metrics)
        self.authenticator = Authenticator(self.store.keys, settings)
        self.pipeline = Pipeline(settings, self.store, self.cache, self.metrics)
        self.siblings = Siblings(
            sockets,
            {
                "metrics": self._snapshot,
                "catch up": self.cache.catch_up,
                "traffic": self.cache.save_drift_counts,
                "answers": self.pipeline.save_answers,
            },
        )
        self.stopping = asyncio.Event()
        self.importing = asyncio.Lock()  # one at a time, since each may take `import_memory_bytes`
        trains = settings.worker and settings.processes == 1
        self.upload_pool = ProcessPool(2, niceness=4, preload=import_decoders if trains else None)
        self.reports = Reports(self.store)

    async def _snapshot(self) -> Snapshot:
        """This process's metrics, without the versions that were deleted, here or through another server."""
        counted = self.metrics.versions()
        with contextlib.suppress(Outage):  # the metrics matter most when the database is away
            self.metrics.keep_only(counted, await asyncio.to_thread(self.store.registry.all_versions))
        return await asyncio.to_thread(self.metrics.snapshot)

    async def _expire_answers(self) -> None:
        await asyncio.to_thread(self.store.answers.expire, timedelta(days=self.settings.answer_days))

    async def publish_changes(self) -> None:
        """Wait until every process of this server answers by the registry as it now stands."""
        await self.siblings.ask_all("catch up")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background tasks, and close everything afterwards."""
        registry_changed, keys_changed = asyncio.Event(), asyncio.Event()
        periodic = [
            _repeat(
                self.cache.catch_up,
                POLL_SECONDS,
                "The registry cannot be read; what is loaded stays in use.",
                registry_changed,
            ),
            _repeat(
                self.authenticator.refresh,
                POLL_SECONDS,
                "The keys cannot be read; those that are known stay in use.",
                keys_changed,
            ),
            _repeat(
                self.cache.save_drift_counts,
                SAVE_DRIFT_SECONDS,
                "Recent traffic cannot be counted for drift.",
            ),
            _repeat(
                self.pipeline.recorder.save,
                SAVE_ANSWERS_SECONDS,
                "Answers cannot be stored; they wait in memory.",
            ),
            _repeat(self._expire_answers, EXPIRY_SECONDS, "Old answers cannot be deleted."),
        ]
        tasks = [asyncio.create_task(each) for each in periodic]
        self.upload_pool.warm()
        try:
            with _watching(self.store, registry_changed, keys_changed):
                async with self.siblings.listening():
                    yield
        finally:
            for task in tasks:
                task.cancel()
            with contextlib.suppress(Outage):
                await self.pipeline.save_answers()
                await self.cache.save_drift_counts()
            self.pipeline.close()
            self.upload_pool.close(wait=True)
            self.reports.lane.close(wait=True)
            self.store.close()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Shared = Annotated[Context, Depends(_context)]
