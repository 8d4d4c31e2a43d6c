"""Passes the counts of this process's traffic on to the store, where all servers' meet."""

import asyncio

from modelkiln.models.monitoring.drift_window import Slice
from modelkiln.models.store.records.traffic import Traffic
from modelkiln.service.inference.cache import ModelCache, Served

SAVE_SECONDS = 2


class TrafficKeeper:
    def __init__(self, traffic: Traffic, cache: ModelCache) -> None:
        self._traffic, self._cache, self._saving = traffic, cache, asyncio.Lock()

    async def save(self) -> None:
        async with self._saving:
            for served in self._cache.loaded():
                if served.scorer.recent and (served.scorer.recent.rows or served.counted):
                    counted, served.counted = served.counted, []
                    await asyncio.to_thread(self._save, served, counted)

    def _save(self, served: Served, counted: list[Slice]) -> None:
        assert served.scorer.recent is not None
        self._traffic.add(served.scorer.version, counted + served.scorer.recent.take())
