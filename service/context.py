"""What the routes of one serving process share."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.outage import Outage, outage_of
from modelkiln.models.store.records.keys import POLL_SECONDS
from modelkiln.service.access.authentication import Gate
from modelkiln.service.inference.admission import Admission
from modelkiln.service.inference.cache import ModelCache
from modelkiln.service.inference.drift_counts import SAVE_SECONDS, TrafficKeeper
from modelkiln.service.inference.metrics import Metrics, Snapshot
from modelkiln.service.processes.dataset_upload import import_decoders
from modelkiln.service.processes.pools import ProcessPool
from modelkiln.service.processes.siblings import Siblings
from modelkiln.service.report import Reports

log = logging.getLogger("modelkiln")


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float, complaint: str) -> None:
    failing = False
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
            failing = False
        except Exception as error:
            if not failing:
                about = {"cause": outage.cause if (outage := outage_of(error)) else type(error).__name__}
                log.warning(complaint, extra=about)
            failing = True


class Context:
    def __init__(self, settings: Settings, sockets: Path | None) -> None:
        self.settings, self.store, self.metrics = settings, Store(settings), Metrics()
        self.cache = ModelCache(self.store, settings, self.metrics)
        self.gate = Gate(self.store.keys, settings)
        self.admission = Admission(settings, self.metrics)
        self.traffic = TrafficKeeper(self.store.traffic, self.cache)
        answers = {"metrics": self._snapshot, "catch up": self.cache.catch_up, "traffic": self.traffic.save}
        self.siblings = Siblings(sockets, answers)
        self.stopping = asyncio.Event()
        self.importing = asyncio.Lock()  # one at a time, since each may take `import_memory_bytes`
        cores = max(1, thread_count(settings) // settings.processes)
        self.quick_lane = ProcessPool(min(cores, 4), niceness=0)
        self.bulk_lane = ProcessPool(min(cores, 2), niceness=4)
        trains = settings.worker and settings.processes == 1
        self.upload_lane = ProcessPool(2, niceness=4, warming=import_decoders if trains else None)
        self.reports = Reports(self.store)

    async def _snapshot(self) -> Snapshot:
        """This process's metrics, without the models that were deleted, here or through another server."""
        counted = self.metrics.models()
        with contextlib.suppress(Outage):  # the metrics matter most when the database is away
            for model in counted - await asyncio.to_thread(self.store.registry.names):
                self.metrics.forget(model)
        return await asyncio.to_thread(self.metrics.snapshot)

    async def publish_changes(self) -> None:
        """Returns once every process of this server answers by the registry as it now stands."""
        await self.siblings.ask_all("catch up")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = [
            (self.cache.catch_up, POLL_SECONDS, "The registry cannot be read; what is loaded stays in use."),
            (self.gate.refresh, POLL_SECONDS, "The keys cannot be read; those that are known stay in use."),
            (self.traffic.save, SAVE_SECONDS, "Recent traffic cannot be counted for drift."),
        ]
        tasks = [asyncio.create_task(_repeat(*chore)) for chore in chores]
        self.upload_lane.warm()
        try:
            async with self.siblings.listening():
                yield
        finally:
            for task in tasks:
                task.cancel()
            with contextlib.suppress(Outage):
                await self.traffic.save()
            for lane in self.quick_lane, self.bulk_lane, self.upload_lane, self.reports.lane:
                lane.close(wait=True)
            self.store.close()


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Shared = Annotated[Context, Depends(_context)]
