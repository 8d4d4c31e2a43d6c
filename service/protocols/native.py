"""The inference routes as plain ASGI, since a framework's route costs more than a small model's answer.

Where a request is decoded depends on how long that takes. Sizes are those after the Content-Encoding:
    on the event loop      JSON up to 64 KiB; lists of numbers and npy up to 1 MiB
    in a helper process    other bodies up to 1 MiB that decode to 8 MiB; the model still runs here
    in a bulk helper       anything larger, or with a large answer, from decoding to encoding

A model on the GPU always runs here, since this process holds its only session.
"""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from typing import Any
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Batch, count_rows
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.raw.source import InMemory, Source
from modelkiln.models.monitoring.drift_window import latest
from modelkiln.models.store.records.keys import Key
from modelkiln.service.access.authentication import is_restricted
from modelkiln.service.context import Context
from modelkiln.service.http import bodies
from modelkiln.service.http.bodies import CSV, JSON, MULTIPART, NPY, PNG
from modelkiln.service.http.forms import Parts, field_values, read_form, read_form_in_memory
from modelkiln.service.http.problems import problem_of
from modelkiln.service.http.refusals import refusal
from modelkiln.service.http.tracing import Trace
from modelkiln.service.inference import offloaded
from modelkiln.service.inference.answers import Result
from modelkiln.service.inference.cache import Served
from modelkiln.service.inference.decoding import DecodedRequest
from modelkiln.service.inference.encoding import negotiate, written
from modelkiln.service.inference.metrics import UNKNOWN_MODEL
from modelkiln.service.inference.offloaded import MEDIUM_BYTES, Asked, NeedsRoom, Reply, Sent
from modelkiln.service.inference.parsing import fields_with_array, question_and_inputs
from modelkiln.service.inference.schemas import CONTRACTS, Route
from modelkiln.service.inference.screening import screen_request, screen_result
from modelkiln.service.processes.pools import ProcessPool

SMALL_BYTES = 64 * 1024
EXPANSION = 8  # a byte of a plain body decodes to one float64 at most
LARGE_ANSWER_VALUES = 2_000_000
ARRAY_BYTES = 1024  # below this, building Python objects is quicker than checking a shape
INLINE_ARRAY_VALUES, INLINE_CELLS = 100_000, 5_000
ANSWER_CHUNK = 256 * 1024
FILE_SUBTYPES = ("vnd.", "octet-stream", "zip", "gzip", "x-ndjson", "jsonl", "csv")
FILE_TYPES = ("text/", "image/", *(f"application/{subtype}" for subtype in FILE_SUBTYPES))
SEND_JSON = "Send the header 'Content-Type: application/json', as `curl --json` does"


async def serve_call(call: "Call", scope: Scope, receive: Receive, send: Send) -> None:
    started, context = perf_counter(), call.context
    try:
        try:
            context.admission.enter()
            call.key = context.gate.identify(call.headers)  # every scope includes `predict`
            body, headers = await call.reply()
        except Exception as error:
            return await refuse(call, error, started, scope, receive, send)
        context.metrics.count_success(call.model, call.route, perf_counter() - started)
        if context.settings.log_inference:
            send = Trace(scope, started).by(call.key).sending(send)
        size = len(body) if isinstance(body, bytes) else body.stat().st_size
        headers = [*headers, (b"content-length", b"%d" % size)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if isinstance(body, bytes):
            await send({"type": "http.response.body", "body": body})
        else:
            await _send_file(body, send)
    finally:
        call.close()


async def refuse(
    call: "Call", error: Exception, started: float, scope: Scope, receive: Receive, send: Send
) -> None:
    send = Trace(scope, started).by(call.key).sending(send)
    response = refusal(problem_of(error), scope["path"])
    call.context.metrics.count_failure(call.model, call.route, response.status_code)
    await response(scope, receive, send)


async def _send_file(path: Path, send: Send) -> None:
    with path.open("rb") as file:
        while chunk := file.read(ANSWER_CHUNK):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


@lru_cache(maxsize=64)
def _query(route: Route, is_json: bool, text: bytes) -> dict[str, Any]:
    contract = CONTRACTS[route]
    schema = contract.request if is_json or not contract.files else contract.files
    return field_values(schema, parse_qsl(text.decode(errors="replace")))


def as_source(body: bytes | Path) -> Source:
    return InMemory(body) if isinstance(body, bytes) else body


class NotAtOnce(Exception):
    """The request needs more than the event loop can give it without waiting."""


class Call:
    """One request, from its headers to its answer's bytes."""

    model = UNKNOWN_MODEL
    key: Key | None = None
    _held = 0
    _cleanup: contextlib.ExitStack | None = None

    def __init__(self, context: Context, route: Route, scope: Scope, receive: Receive) -> None:
        self.context, self.route, self._receive = context, route, receive
        self.headers, self._query_text = dict(scope["headers"]), scope["query_string"]

    def close(self) -> None:
        self.context.admission.leave(self._held)
        if self._cleanup:
            self._cleanup.close()

    def work_at_once(self, body: bytes) -> tuple[Served, DecodedRequest]:
        """What `reply` would run for a short body."""
        limits, media = self.context.settings, self.headers.get(b"content-type")
        if self._query_text or media != b"application/json" or self.route == "sample":
            raise NotAtOnce
        fields = len(body) > ARRAY_BYTES and fields_with_array(body, limits)
        request, inputs = question_and_inputs(self.route, fields or parse_json(body, limits), {})
        served = self._loaded(request.model)
        reader = served.scorer.reader
        if not reader.takes_block(inputs) if fields else reader.is_slow(inputs, large=False):
            raise NotAtOnce
        return self._use(served), reader.rows(request, inputs)

    def _loaded(self, reference: str) -> Served:
        if served := self.context.cache.ready.get(reference):
            return served
        raise NotAtOnce

    async def reply(self) -> Reply:
        route, headers = self.route, self.headers
        limits, cache = self.context.settings, self.context.cache
        media = JSON if headers.get(b"content-type") == b"application/json" else self._media()
        query = _query(route, media == JSON, self._query_text) if self._query_text else {}
        if media != JSON:
            return await self._reply_to_files(media, query)
        body = await self._body()
        if isinstance(body, Path):
            return await self._offload(Sent(route, JSON, [body], query, None))
        request = None
        if len(body) > ARRAY_BYTES and (fields := fields_with_array(body, limits)):
            request, block = question_and_inputs(route, fields, query)
            served = self._use(cache.ready.get(request.model) or await cache.get(request.model))
            if served.scorer.reader.takes_block(block):
                return await self._score(served, served.scorer.reader.rows(request, block))
        if len(body) > SMALL_BYTES:
            return await self._offload(Sent(route, JSON, [InMemory(body)], query, request))
        body = body or b"{}"
        request, inputs = question_and_inputs(route, parse_json(body, limits), query)
        served = self._use(cache.ready.get(request.model) or await cache.get(request.model))
        reader = served.scorer.reader
        if route == "sample" and reader.noise_values(request) <= INLINE_ARRAY_VALUES:
            return await self._score(served, reader.noise(request))
        if route == "sample" or reader.is_slow(inputs, large=False):
            return await self._offload(Sent(route, JSON, [InMemory(body)], query, request))
        return await self._score(served, reader.rows(request, inputs))

    def _media(self) -> str:
        media = bodies.media_type(self.headers)
        if media == JSON:
            return media
        if self.route == "sample":
            bodiless = not bodies.declared_length(self.headers) and self._query_text
            if bodiless and b"transfer-encoding" not in self.headers:
                return JSON
            raise bodies.unsupported(media, f"{SEND_JSON}.")
        if media in (NPY, MULTIPART) or (media.startswith(FILE_TYPES) and b"model=" in self._query_text):
            return media
        raise bodies.unsupported(
            media, f"{SEND_JSON}. With ?model=, a file may come as {CSV}, {NPY}, image/* or {MULTIPART}."
        )

    async def _reply_to_files(self, media: str, query: dict[str, Any]) -> Reply:
        schema, limits = CONTRACTS[self.route].files, self.context.settings
        assert schema is not None
        if media == MULTIPART:
            form = await self._form()
            question = schema.parse(query | field_values(schema, form.fields))
            if not form.files:
                raise Invalid(
                    "The form has no `file`. With curl, add -F file=@rows.csv.", code="invalid_request"
                )
            return await self._offload(Sent(self.route, media, form.files["file"], query, question))
        question = schema.parse(query)
        served = await self._served(question.model)
        body = await self._body()
        if media == NPY and isinstance(body, bytes):
            values = load_npy(body, limits)
            if not served.scorer.reader.is_slow(values, len(body) > SMALL_BYTES):
                return await self._score(served, served.scorer.reader.rows(question, values))
        return await self._offload(Sent(self.route, media, [as_source(body)], query, question))

    async def _served(self, reference: str) -> Served:
        return self._use(await self.context.cache.get(reference))

    def _use(self, served: Served) -> Served:
        self.model, served.used = served.name, perf_counter()
        served.scorer.require(self.route)
        return served

    async def _offload(self, sent: Sent) -> Reply:
        """Decodes in a helper process. A request that outgrows its room starts over as a larger one."""
        size = sent.size()
        if sent.question:
            served = await self._served(sent.question.model)
            sent = sent._replace(question=None) if sent.media == JSON else sent
        else:
            reference = await self._lane(size).run(offloaded.named_model, sent, self.context.settings)
            served = await self._served(reference)
        while True:
            sent = sent._replace(room=EXPANSION * max(size, MEDIUM_BYTES))
            try:
                if size > MEDIUM_BYTES and not served.scorer.on_gpu:
                    return await self._answer_in_bulk(served, sent)
                manifest, limits = served.scorer.manifest, self.context.settings
                work, decoded_size = await self._lane(size).run(offloaded.decode, sent, manifest, limits)
            except NeedsRoom as needs:
                size = needs.size
                self._hold(size)
            else:
                self._hold(decoded_size)
                return await self._score(served, work)

    def _lane(self, size: int) -> ProcessPool:
        return self.context.bulk_lane if size > MEDIUM_BYTES else self.context.quick_lane

    async def _answer_in_bulk(self, served: Served, request: Sent | DecodedRequest) -> Reply:
        context = self.context
        asked = Asked(self.route, self.accepted(), is_restricted(self.key))
        model = served.scorer.version, served.file
        reply, rows, slices = await context.bulk_lane.run(
            offloaded.answer, request, asked, *model, context.settings, self._new_path()
        )
        served.counted = latest(served.counted + slices)
        context.metrics.batch_rows[self.model, self.route].observe(rows)
        return reply

    async def _score(self, served: Served, work: DecodedRequest) -> Reply:
        batcher, rows, media = served.batcher(self.route, work), count_rows(work.batch), self.accepted()
        values = rows * batcher.row_values
        if values > LARGE_ANSWER_VALUES and not served.scorer.on_gpu:
            batcher.check_rows(rows)
            self._hold(4 * values)
            return await self._answer_in_bulk(served, work)
        self.screen(served, work)
        outputs = await batcher.run(work, rows)
        result = self.result(served, work, outputs)
        if served.scorer.manifest.imported:  # its rows may be of any size
            values = sum(output.size for output in outputs.values())
        if media != PNG and (
            values <= INLINE_CELLS or (values <= INLINE_ARRAY_VALUES and not result.has_cells(media == CSV))
        ):
            return written(result, media)
        return await self._lane(values).run(offloaded.write, result, media, self._new_path())

    def screen(self, served: Served, work: DecodedRequest) -> None:
        if is_restricted(self.key):
            screen_request(served.scorer, work)

    def result(self, served: Served, work: DecodedRequest, outputs: Batch) -> Result:
        result = served.scorer.result(self.route, work, outputs)
        return screen_result(served.scorer, result) if is_restricted(self.key) else result

    def accepted(self) -> str:
        return negotiate(self.headers.get(b"accept", b""))

    def _body(self) -> Awaitable[bytes | Path]:
        size = bodies.declared_length(self.headers)
        is_short = size is not None and size <= SMALL_BYTES and size <= self.context.settings.max_body_bytes
        if is_short and b"content-encoding" not in self.headers:
            return bodies.read_short(self._receive)
        return self._long_body()

    async def _long_body(self) -> bytes | Path:
        body = await self._bytes_or_stream()
        return body if isinstance(body, bytes) else await bodies.spool(body, self._new_path())

    async def _form(self) -> Parts[InMemory] | Parts[Path]:
        body = await self._bytes_or_stream()
        if isinstance(body, bytes):
            return await read_form_in_memory(body, self.headers, "file")
        folder = self._on_close().enter_context(self.context.store.scratch.folder())
        return await read_form(body, self.headers, folder, "file")

    async def _bytes_or_stream(self) -> bytes | AsyncIterator[bytes]:
        """The whole body, unless it is too large to keep in memory."""
        start, chunks = bytearray(), self._chunks()
        async for chunk in chunks:
            start += chunk
            if len(start) > MEDIUM_BYTES:
                return bodies.joined(bytes(start), chunks)
        return bytes(start)

    async def _chunks(self) -> AsyncIterator[bytes]:
        """The body's bytes count as they arrive, so that a length that is only declared takes no room."""
        chunks = bodies.chunks(self._receive, self.headers, self.context.settings, "max_body_bytes")
        size, declared = 0, bodies.declared_length(self.headers) or 0
        if declared > SMALL_BYTES:
            self.context.admission.check_room(declared, self._held)
        async for chunk in chunks:
            size += len(chunk)
            self._hold(size)
            yield chunk

    def _hold(self, size: int) -> None:
        """Counts the request as that many bytes.

        Small ones are bounded by their number alone, so that large ones cannot shut them out. None counts
        for more than the largest body does, so that one cannot shut out all others, nor they it.
        """
        size = min(size, self.context.settings.max_body_bytes)
        if size > max(self._held, SMALL_BYTES):
            self.context.admission.reserve(size - self._held, self._held)
            self._held = size

    def _new_path(self) -> Path:
        """A place for a file that goes with the request. Nothing is written yet: the disk may be full."""
        path = self.context.store.scratch.root / secrets.token_hex(8)
        self._on_close().callback(path.unlink, missing_ok=True)
        return path

    def _on_close(self) -> contextlib.ExitStack:
        if self._cleanup is None:
            self._cleanup = contextlib.ExitStack()
        return self._cleanup
