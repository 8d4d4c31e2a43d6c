"""The way of every inference request, whatever its protocol: resolve, decode, run, encode, record.

Where a request is decoded depends on how long that takes. Sizes are those after the Content-Encoding:
    on the event loop      JSON up to 64 KiB; lists of numbers and npy up to 1 MiB
    in a helper process    other bodies up to 1 MiB that decode to 8 MiB; the model still runs here
    in a bulk helper       anything larger, or with a large answer, from decoding to encoding

A model on the GPU always runs here, since this process holds its only session.
"""

from abc import ABC, abstractmethod
from time import perf_counter

from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import CSV, PNG, count_rows
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.encoding import encode_answer
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.monitoring.drift_window import latest
from modelkiln.models.store.folder import Scratch
from modelkiln.service.http.bodies import MEDIUM_BYTES
from modelkiln.service.inference import offloaded
from modelkiln.service.inference.admission import Admission, Ticket
from modelkiln.service.inference.batching import Batcher
from modelkiln.service.inference.cache import LoadedVersion, ModelCache
from modelkiln.service.inference.metrics import UNKNOWN_MODEL, Metrics
from modelkiln.service.inference.offloaded import NeedsHelper, NeedsRoom, RawRequest, Reply
from modelkiln.service.inference.redaction import redact_result, restrict_request
from modelkiln.service.processes.pools import ProcessPool

EXPANSION = 8  # a byte of a plain body decodes to one float64 at most
LARGE_ANSWER_VALUES = 2_000_000
# The most values that the event loop may handle: as arrays, and as a Python object each.
INLINE_ARRAY_VALUES, INLINE_CELLS = 100_000, 5_000


class Call(ABC):
    """One request as its transport presents it. The pipeline calls these methods in their order."""

    route: Route
    media: str
    """The media type that the caller wants for the answer."""
    restricted = False
    """Whether the caller may see no cell of the training data."""
    # The pipeline sets these.
    model = UNKNOWN_MODEL
    ticket: Ticket
    started: float

    @abstractmethod
    def authenticate(self) -> None:
        """Refuse a caller who may not run models, and set `restricted`."""

    @abstractmethod
    async def reference(self) -> str:
        """The model that is asked for, such as `name@staging`."""

    @abstractmethod
    async def read(self, scorer: Scorer) -> RawRequest:
        """The whole request, once its model is known."""

    @abstractmethod
    def error_reply(self, error: Exception) -> tuple[int, Reply]:
        """An error's status and answer, in the protocol's shape."""

    @abstractmethod
    async def respond(self, status: int, reply: Reply) -> None:
        """Send the answer."""


class Pipeline:
    """Answers the inference requests of one serving process."""

    def __init__(self, settings: Settings, scratch: Scratch, cache: ModelCache, metrics: Metrics) -> None:
        self.settings, self._cache, self._metrics = settings, cache, metrics
        self._admission = Admission(settings, scratch, metrics)
        cores = max(1, thread_count(settings) // settings.processes)
        self._quick_pool = ProcessPool(min(cores, 4), niceness=0)
        self._bulk_pool = ProcessPool(min(cores, 2), niceness=4)

    async def serve(self, call: Call) -> None:
        """Admit a call, and answer it or refuse it."""
        call.started, call.ticket = perf_counter(), Ticket(self._admission)
        try:
            try:
                call.ticket.admit()
                call.authenticate()
                status, reply = 200, await self._infer(call)
            except Exception as error:
                status, reply = call.error_reply(error)
            self._record(call, status)
            await call.respond(status, reply)
        finally:
            call.ticket.release()

    async def _infer(self, call: Call) -> Reply:
        loaded = await self._resolve(call, await call.reference())
        raw = await call.read(loaded.scorer)
        request = await self._decode(call, loaded, raw)
        if request is None:
            return await self._answer_in_bulk(call, loaded, raw)
        output_set, rows = loaded.scorer.output_set(call.route, request), count_rows(request.batch)
        output_set.check_rows(rows)
        values = rows * output_set.row_values
        if values > LARGE_ANSWER_VALUES and not loaded.scorer.on_gpu:
            call.ticket.reserve(4 * values)
            return await self._answer_in_bulk(call, loaded, request)
        result = await self._run(call, loaded.scorer, loaded.batcher(output_set), request, rows)
        return await self._encode(call, result, values if output_set.exact_size else result.size())

    async def _resolve(self, call: Call, reference: str) -> LoadedVersion:
        """The version that answers. It is chosen once, so an alias that moves cannot split a call."""
        loaded = self._cache.ready.get(reference) or await self._cache.get(reference)
        call.model, loaded.last_used = loaded.name, call.started
        return loaded

    async def _decode(self, call: Call, loaded: LoadedVersion, raw: RawRequest) -> DecodedRequest | None:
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
        self, call: Call, scorer: Scorer, batcher: Batcher, request: DecodedRequest, rows: int
    ) -> Result:
        """Run the model, in one batch with the other requests that have arrived."""
        if call.restricted:
            restrict_request(scorer, request)
        result = scorer.result(batcher.output_set, request, await batcher.run(request, rows))
        return redact_result(scorer, result) if call.restricted else result

    async def _encode(self, call: Call, result: Result, values: int) -> Reply:
        """Encode a small answer on the event loop, and any other in a helper process."""
        if call.media != PNG and (
            values <= INLINE_CELLS
            or (values <= INLINE_ARRAY_VALUES and not result.has_cells(call.media == CSV))
        ):
            return encode_answer(result, call.media)
        return await self.pool_for(values).run(offloaded.encode, result, call.media, call.ticket.new_path())

    def _record(self, call: Call, status: int) -> None:
        self._metrics.count_request(call.model, call.route, status, perf_counter() - call.started)

    async def _answer_in_bulk(
        self, call: Call, loaded: LoadedVersion, request: RawRequest | DecodedRequest
    ) -> Reply:
        """Decode, run and encode in a helper process, so that this one never holds the arrays."""
        task = offloaded.BulkTask(request, call.route, call.media, call.restricted)
        reply, rows, counts = await self._bulk_pool.run(
            offloaded.answer, task, loaded.scorer.version, loaded.file, self.settings, call.ticket.new_path()
        )
        loaded.bulk_counts = latest(loaded.bulk_counts + counts)
        self._metrics.batch_rows[call.model, call.route].observe(rows)
        return reply

    def pool_for(self, size: int) -> ProcessPool:
        """The helper processes for work of that size. Small work never queues behind large work."""
        return self._bulk_pool if size > MEDIUM_BYTES else self._quick_pool

    def close(self) -> None:
        self._quick_pool.close(wait=True)
        self._bulk_pool.close(wait=True)
