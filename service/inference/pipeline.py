"""The way of every inference request, whatever its protocol: resolve, decode, run, encode, record.

Requests that have arrived together share the model's run. Small calls that differ only in their rows, which
is most traffic, are joined before they are decoded, and so share every step from there on.

Where a request is decoded depends on how long that takes. Sizes are those after the Content-Encoding:
    on the event loop      JSON up to 64 KiB; lists of numbers and npy up to 1 MiB
    in a helper process    other bodies up to 1 MiB that decode to 8 MiB; the model still runs here
    in a bulk helper       anything larger, or with a large answer, from decoding to encoding

A forecast is as large as the steps that it assembles, its windows and its answer, however few rows it sends.

A request with `explain` is run and encoded in an explaining helper, which yields to all other work. Any
other always runs here if its model is on the GPU, since this process holds the only session.

A canary answers through the same steps in place of the alias's version, and a shadow takes them again after
the answer has gone.
"""

from collections.abc import Awaitable
from time import perf_counter

from modelkiln.models.common.errors import Busy, Invalid, NotFound
from modelkiln.models.common.names import Reference
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import CSV, JSON, PNG, count_rows
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.encoding import encode_answer
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import OutputSet
from modelkiln.models.live.trials import Canary, Trials
from modelkiln.models.monitoring.drift_window import latest
from modelkiln.models.store import Store
from modelkiln.service.http.bodies import MEDIUM_BYTES
from modelkiln.service.inference import offloaded
from modelkiln.service.inference.admission import Admission, Ticket
from modelkiln.service.inference.cache import LoadedVersion, ModelCache
from modelkiln.service.inference.calls import Call, Work
from modelkiln.service.inference.metrics import Metrics
from modelkiln.service.inference.offloaded import (
    NO_REPLY,
    ForCanary,
    NeedsExplainer,
    NeedsHelper,
    NeedsRoom,
    RawRequest,
    Reply,
)
from modelkiln.service.inference.recorder import Recorder
from modelkiln.service.inference.redaction import redact_result, restrict_request
from modelkiln.service.inference.shadows import Shadows
from modelkiln.service.processes.pools import ProcessPool

EXPANSION = 8  # a byte of a plain body decodes to one float64 at most
LARGE_ANSWER_VALUES = 2_000_000
# The most values that the event loop may handle: as arrays, and as a Python object each.
INLINE_ARRAY_VALUES, INLINE_CELLS = 100_000, 5_000
QUICK_EXPLAIN_ROWS, QUICK_EXPLAIN_BYTES, MAX_SLOW_EXPLAINS = 16, 8192, 16


class Pipeline:
    """Answers the inference requests of one serving process."""

    def __init__(self, settings: Settings, store: Store, cache: ModelCache, metrics: Metrics) -> None:
        self.settings, self._cache, self._metrics = settings, cache, metrics
        self._admission = admission = Admission(settings, store.scratch)
        metrics.queued_requests.set_function(lambda: admission.requests)
        metrics.queued_bytes.set_function(lambda: admission.bytes)
        self.recorder = Recorder(store.answers, settings.max_unsaved_bytes, metrics)
        self._shadows = Shadows(self._run_shadow, Admission(settings, store.scratch), metrics)
        cores = max(1, thread_count(settings) // settings.processes)
        self._quick_pool = ProcessPool(min(cores, 4), niceness=0)
        self._bulk_pool = ProcessPool(min(cores, 2), niceness=4)
        self._quick_explainers, self._slow_explainers = (
            ProcessPool(min(max(cores // 2, 1), 4), niceness=niceness, cache_bytes=settings.cache_bytes)
            for niceness in (10, 15)
        )

    async def serve(self, call: Call) -> None:
        """Admit a call, and answer it or refuse it."""
        call.started, call.ticket = perf_counter(), Ticket(self._admission)
        try:
            try:
                call.ticket.admit()
                call.check_headers()
                status, reply = 200, await self._infer(call)
            except Exception as error:
                status, reply = call.error_reply(error)
            self._metrics.count_request(call.version, call.route, status, perf_counter() - call.started)
            await call.respond(status, reply)
            if call.recorded_rows and call.shadow:
                self._shadows.start(call)
        finally:
            call.ticket.release()

    async def _infer(self, call: Call) -> Reply:
        """Resolve a call and answer it. An alias is resolved once, so one that moves cannot split a call."""
        cache, reference = self._cache, await call.reference()
        loaded = cache.ready.get(reference) or await cache.get(reference)
        trials = cache.trials_of(reference, loaded) if cache.trials else None
        call.version, loaded.last_used = loaded.reference, call.started
        call.raw = await call.read(loaded.scorer)
        if trials:
            return await self._answer_on_trial(call, loaded, trials)
        return await self._answer(call, loaded, None)

    async def _answer_on_trial(self, call: Call, loaded: LoadedVersion, trials: Trials) -> Reply:
        try:
            reply = await self._answer(call, loaded, trials.canary)
        except ForCanary:
            assert trials.canary is not None
            reply = await self._answer_by_canary(call, loaded, Reference(loaded.name, trials.canary.version))
        if trials.shadow and trials.shadow != call.version.version:
            call.shadow = Reference(loaded.name, trials.shadow)
        return reply

    async def _answer_by_canary(self, call: Call, loaded: LoadedVersion, canary: Reference) -> Reply:
        """A call that asks for what the canary lacks, such as intervals, stays with the alias's version."""
        call.version = canary
        try:
            tried = await self._load(call, canary)
            tried.scorer.require(call.route)
            return await self._answer(call, tried, None)
        except NotFound:  # the trial has just ended, and its version was deleted
            pass
        except Invalid as error:
            if error.code not in ("unsupported_operation", "too_few_test_rows"):
                raise
        call.version = loaded.reference
        return await self._answer(call, loaded, None)

    async def _run_shadow(self, work: Work) -> None:
        await self._answer(work, await self._load(work, work.version), None)

    async def _load(self, work: Work, version: Reference) -> LoadedVersion:
        loaded = await self._cache.get(f"{version.model}:{version.version}")
        loaded.last_used = work.started
        return loaded

    def _answer(self, call: Work, loaded: LoadedVersion, canary: Canary | None) -> Awaitable[Reply]:
        """Decode, run, encode and record with one version, unless the call is drawn for the `canary`."""
        if call.raw.plain and call.media == JSON and not canary:
            options, rows = call.raw.plain
            if 0 < len(rows) <= loaded.joined_rows[call.route]:
                if call.monitored and options.__dict__.get("id"):
                    call.recorded_rows = len(rows)
                return loaded.joiner(call, options, self.recorder).submit(rows, len(rows))
        return self._answer_unjoined(call, loaded, canary)

    async def _answer_unjoined(self, call: Work, loaded: LoadedVersion, canary: Canary | None) -> Reply:
        """The same for a call that shares only the model's run with others."""
        scorer, request = loaded.scorer, await self._decode(call, loaded, call.raw)
        if request is None:
            return await self._answer_in_bulk(call, loaded, call.raw, canary)
        offloaded.settle(request, call.monitored, canary, call.media is not None)
        output_set, rows = scorer.output_set(call.route, request), count_rows(request.batch)
        output_set.check_rows(rows)
        values = scorer.values(output_set, request)
        if request.reasons or (values > LARGE_ANSWER_VALUES and not scorer.on_gpu):
            call.ticket.reserve(4 * values)
            return await self._answer_in_bulk(call, loaded, request, None)
        result = await self._run(call, loaded, output_set, request, rows)
        reply = await self._encode(call, result, values if output_set.exact_size else result.size())
        if request.ids and request.monitored:
            self.recorder.add(scorer, request.ids, result.tensors, request.digest)
            call.recorded_rows = len(request.ids)
        return reply

    async def _decode(self, call: Work, loaded: LoadedVersion, raw: RawRequest) -> DecodedRequest | None:
        """Decode on the event loop or in a helper process. None for a request that is for a bulk helper."""
        try:
            return raw.decode(loaded.scorer.reader, inline=True)
        except NeedsHelper:
            size = raw.size()
        manifest = loaded.scorer.manifest
        while True:
            raw.room = EXPANSION * max(size, MEDIUM_BYTES)
            if size > MEDIUM_BYTES and not loaded.scorer.on_gpu:
                return None
            try:
                request, size = await self.pool_for(size).run(offloaded.decode, raw, manifest, self.settings)
            except NeedsRoom as needs:  # it starts over as a larger request
                size = needs.size
                call.ticket.reserve(size)
            else:
                call.ticket.reserve(size)
                return request

    async def _run(
        self, call: Work, loaded: LoadedVersion, output_set: OutputSet, request: DecodedRequest, rows: int
    ) -> Result:
        """Run the model, in one batch with the other requests that have arrived."""
        scorer = loaded.scorer
        if call.restricted:
            restrict_request(scorer, request)
        result = scorer.result(output_set, request, await loaded.batcher(output_set).submit(request, rows))
        return redact_result(scorer, result) if call.restricted else result

    async def _encode(self, call: Work, result: Result, values: int) -> Reply:
        """Encode a small answer on the event loop, and any other in a helper process."""
        if call.media is None:
            return NO_REPLY
        if call.media != PNG and (
            values <= INLINE_CELLS
            or (values <= INLINE_ARRAY_VALUES and not result.has_cells(call.media == CSV))
        ):
            return encode_answer(result, call.media)
        return await self.pool_for(values).run(offloaded.encode, result, call.media, call.ticket.new_path())

    async def _answer_in_bulk(
        self, call: Work, loaded: LoadedVersion, request: RawRequest | DecodedRequest, canary: Canary | None
    ) -> Reply:
        """Decode, run and encode in a helper process, so that this one never holds the arrays."""
        explains = isinstance(request, DecodedRequest) and request.reasons > 0
        task = offloaded.BulkTask(
            request, call.route, call.media, call.restricted, call.monitored, canary, explains
        )
        context = loaded.scorer.version, loaded.file, self.settings, call.ticket.new_path()
        try:
            pool = self._explainers_for(request) if explains else self._bulk_pool
            answer = await pool.run(offloaded.answer, task, *context)
        except NeedsExplainer:
            task = task._replace(explains=True, canary=None)  # it has been through the draw
            answer = await self._explainers_for(request).run(offloaded.answer, task, *context)
        loaded.bulk_counts = latest(loaded.bulk_counts + answer.drift_counts)
        self._metrics.batch_rows[loaded.name, call.route].observe(answer.rows)
        if answer.recorded:
            self.recorder.add_blocks(loaded.scorer, answer.recorded, answer.digest)
            call.recorded_rows = sum(block.rows for block in answer.recorded)
        return answer.reply

    def _explainers_for(self, request: RawRequest | DecodedRequest) -> ProcessPool:
        """The processes for a request's reasons. So few may wait that plain requests are still admitted."""
        few_rows = isinstance(request, DecodedRequest) and count_rows(request.batch) <= QUICK_EXPLAIN_ROWS
        pool, most = self._quick_explainers, self.settings.max_queued_requests // 4
        if not few_rows or request.size() > QUICK_EXPLAIN_BYTES:
            pool, most = self._slow_explainers, min(most, MAX_SLOW_EXPLAINS)
        if pool.calls >= max(most, 1):
            raise Busy("The server has too many requests with `explain` in progress. Try again in a moment.")
        return pool

    async def save_answers(self) -> None:
        """Store the answers to every call that has been answered, the shadows' too."""
        await self._shadows.finish()
        await self.recorder.save()

    def pool_for(self, size: int) -> ProcessPool:
        """The helper processes for work of that size. Small work never queues behind large work."""
        return self._bulk_pool if size > MEDIUM_BYTES else self._quick_pool

    def close(self) -> None:
        for pool in self._quick_pool, self._bulk_pool, self._quick_explainers, self._slow_explainers:
            pool.close(wait=True)
