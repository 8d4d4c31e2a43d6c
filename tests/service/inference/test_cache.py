"""A change to the registry that meets a load."""

import asyncio
import threading

import pytest

from modelkiln.models.common.errors import NotFound
from modelkiln.models.common.settings import Settings
from modelkiln.service.inference.cache import ModelCache
from modelkiln.service.inference.metrics import Metrics
from support.stores import open_store, unpack_released_store


@pytest.mark.parametrize("reference", ["kinds", "kinds:2"])
@pytest.mark.parametrize("moment", ["before the download", "after the download"])
def test_a_model_that_is_deleted_while_it_loads_is_gone(tmp_path, monkeypatch, reference, moment):
    loading, deleted = threading.Event(), threading.Event()

    async def race(store, cache):
        asking = asyncio.ensure_future(cache.get(reference))
        await asyncio.to_thread(loading.wait)
        store.changes.delete("kinds")
        await cache.catch_up()
        deleted.set()
        for answer in asking, cache.get(reference):
            with pytest.raises(NotFound):
                await answer
        assert cache.loaded() == []

    with open_store(folder := unpack_released_store(tmp_path)) as store:
        download = store.blobs.download

        def held_download(key, file):
            if moment == "after the download":
                download(key, file)
            loading.set()
            deleted.wait(60)
            if moment == "before the download":
                download(key, file)

        monkeypatch.setattr(store.blobs, "download", held_download)
        asyncio.run(race(store, ModelCache(store, Settings(data_dir=folder), Metrics())))
