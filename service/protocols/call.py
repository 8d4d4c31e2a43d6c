"""What the protocols share: a call's key, body and answer over ASGI."""

import io
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from modelkiln.models.data.raw.source import InMemory, Source
from modelkiln.models.inference.encoding import negotiate
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.store.records.keys import Key
from modelkiln.service.access.authentication import Authenticator, is_restricted
from modelkiln.service.http import bodies
from modelkiln.service.http.bodies import MEDIUM_BYTES, SMALL_BYTES, Headers
from modelkiln.service.http.codings import is_packed
from modelkiln.service.http.problems import error_response, problem_of
from modelkiln.service.http.tracing import Trace
from modelkiln.service.inference.calls import Call
from modelkiln.service.inference.offloaded import NeedsHelper, RawRequest, Reply
from modelkiln.service.inference.pipeline import Pipeline
from modelkiln.service.inference.schemas import CONTRACTS

ANSWER_CHUNK_BYTES = 256 * 1024


def as_source(body: bytes | Path) -> Source:
    return InMemory(body) if isinstance(body, bytes) else body


class BodyRequest(RawRequest):
    """A request that is one body, in memory or in a file."""

    def __init__(self, route: Route, body: bytes | Path) -> None:
        self.route, self.body = route, body

    def size(self) -> int:
        return len(self.body) if isinstance(self.body, bytes) else self.body.stat().st_size

    def content(self, inline: bool) -> bytes:
        if isinstance(self.body, bytes):
            return self.body
        if inline:
            raise NeedsHelper
        return self.body.read_bytes()


class HttpCall(Call):
    """A call over plain ASGI, since a framework's route costs more than a small model's answer."""

    # The fast path sets these two, which do the work of `receive` and `send` in one step each.
    short_body: bytes | None = None
    """The whole body, if it has arrived, is small and has no Content-Encoding."""
    write_answer: Callable[[int, list[tuple[bytes, bytes]], bytes], bool] | None = None
    """Writes a whole answer, or returns False."""

    key: Key | None = None
    _trace: Trace | None = None

    def __init__(
        self,
        pipeline: Pipeline,
        keys: Authenticator,
        route: Route,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self.pipeline, self.route, self.scope = pipeline, route, scope
        self._keys, self._receive, self._send = keys, receive, send
        self.headers: Headers = dict(scope["headers"])
        self.media = negotiate(self.headers.get(b"accept", b""))

    def check_headers(self) -> None:
        self.key = self._keys.authenticate(self.headers)  # every scope includes `predict`
        self.restricted = is_restricted(self.key)
        self.monitored = bodies.is_monitored(self.headers)

    def error_reply(self, error: Exception) -> tuple[int, Reply]:
        self._trace = Trace(self.scope, self.started).by(self.key)  # first, since a problem may be logged
        response = error_response(problem_of(error), self.scope["path"])
        headers = [header for header in response.raw_headers if header[0] != b"content-length"]
        return response.status_code, (bytes(response.body), headers)

    async def respond(self, status: int, reply: Reply) -> None:
        body, headers = reply
        size = len(body) if isinstance(body, bytes) else body.stat().st_size
        headers, send = [*headers, (b"content-length", b"%d" % size)], self._send
        if self._trace or self.pipeline.settings.log_inference:
            send = (self._trace or Trace(self.scope, self.started).by(self.key)).sending(send)
        elif self.write_answer and isinstance(body, bytes) and self.write_answer(status, headers, body):
            return
        await send({"type": "http.response.start", "status": status, "headers": headers})
        if isinstance(body, bytes):
            await send({"type": "http.response.body", "body": body})
            return
        with body.open("rb") as file:
            while chunk := file.read(ANSWER_CHUNK_BYTES):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    def is_short(self, size: int | None) -> bool:
        """Whether a body of that size can be taken as it is, with no room to reserve for it."""
        if size is None or size > SMALL_BYTES or size > self.pipeline.settings.max_body_bytes:
            return False
        return b"content-encoding" not in self.headers

    async def read_body(self) -> bytes | Path:
        """The body, in a file if it is too large to keep in memory."""
        if self.is_short(bodies.declared_length(self.headers)):
            return await bodies.read_short(self._receive)
        body = await self.read_bytes_or_stream()
        return body if isinstance(body, bytes) else await bodies.spool(body, self.ticket.new_path())

    async def read_bytes_or_stream(self) -> bytes | AsyncIterator[bytes]:
        """The body, as a stream if it is too large to keep in memory."""
        start, chunks = io.BytesIO(), self._chunks()
        async for chunk in chunks:
            start.write(chunk)
            if start.tell() > MEDIUM_BYTES:
                return bodies.joined(start.getvalue(), chunks)
        return start.getvalue()  # which, unlike a bytearray's, is no copy

    async def _chunks(self) -> AsyncIterator[bytes]:
        """The body's chunks, with their Content-Encoding undone.

        A body that stalls holds only the room of the bytes that it has sent. So a declared length takes none,
        and a packed body is unpacked only once it has arrived whole.
        """
        limits, packed = self.pipeline.settings, is_packed(self.headers)
        chunks = self._admitted(bodies.as_sent(self._receive, self.headers, limits, "max_body_bytes"))
        if (declared := bodies.declared_length(self.headers) or 0) > SMALL_BYTES:
            self.ticket.check_room(declared)
        if packed:
            whole = io.BytesIO()
            async for chunk in chunks:
                whole.write(chunk)
            chunks = self._admitted(
                bodies.unpacked(bodies.joined(whole.getvalue()), limits, "max_body_bytes")
            )
        async for chunk in chunks:
            yield chunk

    async def _admitted(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Pass chunks on, once there is room for them."""
        size = 0
        async for chunk in chunks:
            size += len(chunk)
            self.ticket.reserve(size)
            yield chunk


def main_route(operations: Sequence[str]) -> Route:
    """The first route that a model has, for the protocols that have only one call."""
    return next(route for route in CONTRACTS if route in operations)


class PathCall(HttpCall):
    """A call in a protocol whose path names the model, and whose model decides the route."""

    path_reference: str
    request_type: Callable[[Route, bytes | Path, Headers, str | None], RawRequest]
    """It takes the route, the body, the headers and the query's `id`."""

    async def reference(self) -> str:
        self._body = self.short_body or await self.read_body()
        return self.path_reference

    async def read(self, scorer: Scorer) -> RawRequest:
        if self.route not in scorer.manifest.operations:
            if (
                scorer.manifest.series
            ):  # its answers are no rows of the request's, so it has its own route alone
                scorer.require(self.route)
            self.route = main_route(scorer.manifest.operations)
        query = self.scope["query_string"]
        id_column = dict(parse_qsl(query.decode(errors="replace"))).get("id") if query else None
        return self.request_type(self.route, self._body, self.headers, id_column)
