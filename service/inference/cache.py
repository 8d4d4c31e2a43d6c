"""The versions in memory, and the references that lead to them."""

import asyncio
import contextlib
import secrets
import time
import weakref
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from modelkiln.models.common.errors import KilnError, NotFound, Unavailable
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import Batch
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.options import RequestOptions
from modelkiln.models.inference.scorer import OutputSet, Scorer
from modelkiln.models.inference.scorer_kinds import load_scorer
from modelkiln.models.live.trials import AliasTrials, Trials
from modelkiln.models.monitoring.drift_window import Slice
from modelkiln.models.store import Store
from modelkiln.service.inference.batching import Batcher, Threads
from modelkiln.service.inference.calls import Work
from modelkiln.service.inference.joining import JoinedCalls, Rows, joined_rows
from modelkiln.service.inference.metrics import Metrics
from modelkiln.service.inference.offloaded import Reply
from modelkiln.service.inference.recorder import Recorder

# A session holds its weights and a packed copy of them, and a graph's nodes cost more than their bytes.
SESSION_BYTES, COPIES = 512 * 1024, 2
MAX_BATCHERS = 64  # callers choose the names of their `id` columns


class LoadedVersion:
    """A version in memory, with its batchers."""

    def __init__(self, scorer: Scorer, file: Path, threads: Threads, metrics: Metrics) -> None:
        self.file = file
        """A copy of its ONNX file, so that helper processes do not depend on the store either."""
        weakref.finalize(self, file.unlink, missing_ok=True)
        self.scorer, self._threads, self._metrics = scorer, threads, metrics
        self.name, self.last_used = scorer.version.model, time.perf_counter()
        self.reference = Reference(self.name, scorer.version.number)
        self.size = SESSION_BYTES + COPIES * scorer.version.files.onnx_bytes
        self.bulk_counts: list[Slice] = []
        """The counts for drift of the rows that helper processes ran."""
        self.joined_rows = joined_rows(scorer)
        """For each route, the most rows of a call that is decoded together with others."""
        self._batchers: dict[Hashable, Batcher[Any, Any]] = {}

    def batcher(self, output_set: OutputSet) -> Batcher[DecodedRequest, Batch]:
        """The batcher of decoded requests for those outputs."""
        return self._batchers.get(output_set) or self._add_batcher(
            output_set, output_set, partial(self.scorer.run, output_set=output_set)
        )

    def joiner(self, call: Work, options: RequestOptions, recorder: Recorder) -> Batcher[Rows, Reply]:
        """The batcher of the plain calls that differ from this one in nothing but their rows."""
        terms = call.route, options.__dict__.get("id"), call.restricted, call.monitored
        if terms in self._batchers:
            return self._batchers[terms]
        output_set = self.scorer.output_set(call.route, DecodedRequest({}))
        joined = JoinedCalls(self.scorer, output_set, options, call.restricted, call.monitored, recorder)
        return self._add_batcher(terms, output_set, joined.answer)

    def _add_batcher(self, key: Hashable, output_set: OutputSet, run: Any) -> Batcher[Any, Any]:
        if len(self._batchers) >= MAX_BATCHERS:  # one that is dropped still answers those who wait for it
            self._batchers.clear()
        observe = self._metrics.batch_rows[self.name, output_set.route].observe
        self._batchers[key] = Batcher(run, output_set.cost, self._threads, observe)
        return self._batchers[key]


def _by_text(trials: dict[Reference, AliasTrials]) -> dict[str, AliasTrials]:
    """The trials under each way in which a request may write their alias."""
    spelled = {f"{model}@{alias}": each for (model, alias), each in trials.items()}
    return spelled | {model: each for (model, alias), each in trials.items() if alias == LIVE}


class ModelCache:
    """Loads versions when they are first asked for, and drops the least recently used."""

    def __init__(self, store: Store, settings: Settings, metrics: Metrics) -> None:
        self._store, self._settings, self._metrics = store, settings, metrics
        self._threads = Threads(*(ThreadPoolExecutor(thread_count(settings)) for _ in Threads._fields))
        self._loading = ThreadPoolExecutor(2)
        self._versions: dict[Reference, LoadedVersion] = {}
        self._in_flight: dict[str | Reference, asyncio.Future[LoadedVersion]] = {}
        self._following, self._saving = asyncio.Lock(), asyncio.Lock()
        self._revision, self._changes = store.registry.revision(), 0
        self.ready: dict[str, LoadedVersion] = {}
        """The loaded versions by reference, as a request writes it."""
        self.trials = _by_text(store.registry.trials())
        """Those of every alias that has any, likewise."""
        metrics.loaded_models.set_function(lambda: len(self._versions))
        metrics.loaded_bytes.set_function(self._size)

    async def get(self, reference: str) -> LoadedVersion:
        return self.ready.get(reference) or await self._single_flight(reference, self._find)

    def trials_of(self, reference: str, loaded: LoadedVersion) -> Trials | None:
        """An alias's trials, unless they were meant for another version than the one that it has led to."""
        found = self.trials.get(reference)
        return found.trials if found and found.version == loaded.reference.version else None

    async def _single_flight(
        self, key: Any, make: Callable[[Any], Awaitable[LoadedVersion]]
    ) -> LoadedVersion:
        """Share one load among concurrent callers. It goes on if one of them is cancelled."""
        if key not in self._in_flight:
            self._in_flight[key] = asyncio.ensure_future(make(key))
            self._in_flight[key].add_done_callback(lambda _: self._in_flight.pop(key))
        return await asyncio.shield(self._in_flight[key])

    async def _find(self, reference: str) -> LoadedVersion:
        while True:
            changes = self._changes
            loaded = await self._current(reference)
            if changes == self._changes:  # else `catch_up` has passed, and this may be out of date
                self._remember(reference, loaded)
                return loaded

    async def _current(self, text: str) -> LoadedVersion:
        reference = Reference.parse(text)
        if reference in self._versions:  # by its number
            return self._versions[reference]
        exact = Reference(reference.model, await asyncio.to_thread(self._store.registry.resolve, reference))
        return self._versions.get(exact) or await self._single_flight(exact, self._load)

    def _remember(self, reference: str, loaded: LoadedVersion) -> None:
        if loaded in self._versions.values():
            self.ready[reference] = loaded
        else:
            self.ready.pop(reference, None)

    async def _load(self, exact: Reference) -> LoadedVersion:
        changes = self._changes
        loaded = await asyncio.get_running_loop().run_in_executor(self._loading, self._open, exact)
        while changes != self._changes:  # `catch_up` has passed, and could not drop what was not yet here
            changes = self._changes
            await asyncio.to_thread(self._store.registry.resolve, exact)
        self._metrics.count_load(exact, loaded.scorer.manifest.operations)
        while self._versions and self._size() + loaded.size > self._settings.cache_bytes:
            self._drop(min(self._versions, key=lambda key: self._versions[key].last_used))
        self._versions[exact] = loaded
        return loaded

    def _open(self, exact: Reference) -> LoadedVersion:
        version, file = self._store.registry.version(exact), self._store.scratch.root / secrets.token_hex(8)
        try:
            self._store.blobs.download(version.files.onnx_blob, file)
            scorer = load_scorer(version, file.read_bytes(), self._settings)
            scorer.warm_up()
        except BaseException as error:
            file.unlink(missing_ok=True)
            if isinstance(error, Unavailable):  # a file that went with its version is not damaged
                self._store.registry.resolve(exact)
            raise
        return LoadedVersion(scorer, file, self._threads, self._metrics)

    def loaded(self) -> list[LoadedVersion]:
        return list(self._versions.values())

    def unload(self, model: str) -> None:
        for exact in [exact for exact in self._versions if exact.model == model]:
            self._drop(exact)

    def _size(self) -> int:
        return sum(loaded.size for loaded in self._versions.values())

    def _drop(self, exact: Reference) -> None:
        """Forget a version. Requests in progress keep their own hold on it."""
        dropped = self._versions.pop(exact)
        for reference in [text for text, loaded in self.ready.items() if loaded is dropped]:
            del self.ready[reference]

    async def catch_up(self) -> None:
        """Follow the registry. A reference leads to its old version until the new one is warm."""
        async with self._following:
            revision = await asyncio.to_thread(self._store.registry.revision)
            if revision == self._revision:
                return
            self._changes += 1
            references, versions = list(self.ready), list(self._versions)
            numbers = await asyncio.to_thread(self._numbers, [*map(Reference.parse, references), *versions])
            for exact in versions:  # first, since loading a new version below may be slow, or fail
                if numbers[exact] is None and exact in self._versions:
                    self._drop(exact)
            for text in references:
                loaded = self.ready.get(text)
                if loaded and loaded.scorer.version.number != numbers[Reference.parse(text)]:
                    try:
                        self._remember(text, await self._current(text))
                    except KilnError:  # the next request is told why
                        self.ready.pop(text, None)
            await self._follow_trials()
            self._revision = revision

    async def _follow_trials(self) -> None:
        """Take up the registry's trials. Those of an alias in use begin once their versions are warm."""
        trials = _by_text(await asyncio.to_thread(self._store.registry.trials))
        for text in self.ready.keys() & trials.keys():
            for number in trials[text].trials.versions().values():
                with contextlib.suppress(KilnError):  # the first call for it is told why
                    await self.get(f"{Reference.parse(text).model}:{number}")
        self.trials = trials

    def _numbers(self, references: list[Reference]) -> dict[Reference, int | None]:
        """The version that each reference leads to now, or None."""
        numbers: dict[Reference, int | None] = dict.fromkeys(references)
        for reference in numbers:
            with contextlib.suppress(NotFound):
                numbers[reference] = self._store.registry.resolve(reference)
        return numbers

    async def save_drift_counts(self) -> None:
        """Add the counts of this process's rows to the store, where those of all servers meet."""
        async with self._saving:
            for loaded in self.loaded():
                recent = loaded.scorer.recent
                if recent and (recent.rows or loaded.bulk_counts):
                    counts, loaded.bulk_counts = loaded.bulk_counts, []
                    counts += await asyncio.to_thread(recent.take)
                    await asyncio.to_thread(self._store.traffic.add, loaded.scorer.version, counts)
