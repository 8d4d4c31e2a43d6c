"""uvicorn's HTTP protocol, with bounds on a client's time and memory, and less work for a usual request."""

import asyncio
import math
import re
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from modelkiln.service.http.bodies import declared_length
from modelkiln.service.server.uvicorn_cycle import Exchange

CHECKS_PER_TIMEOUT = 3
# 90 s by default. A load balancer reuses a connection for 60, and answers 502 if we close it first.
IDLE_CHECKS = 3 * CHECKS_PER_TIMEOUT
LEAST_BYTES_PER_SECOND = 1024
MAX_HEAD_BYTES, MAX_HEADERS = 256 * 1024, 1000
# The parser cannot be stopped within what it is fed, and makes kilobytes of objects of a 20-byte request.
FEED_BYTES = 8 * 1024
PLAIN_TARGET = re.compile(rb"(/[\w/.:@-]*)(?:\?([^#]*))?")


class Flow(FlowControl):
    """Flow control that can hold reading paused. uvicorn's resumes it whenever a request asks for a body."""

    held = False

    def resume_reading(self) -> None:
        if self.read_paused and not self.held:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """One client's connection. One slow timer watches it, so that a request pays for none."""

    flow: Flow

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = Flow(transport)
        self._period = self.timeout_keep_alive / CHECKS_PER_TIMEOUT
        self._received = self._unsent = self._stalls = self._idle_checks = 0
        self._head_bytes = 0
        """The bytes of the head, the chunk's extensions or the trailers that are being read."""
        self._body_bytes = 0
        self._seen = self.cycle
        self._watch = self.loop.call_later(self._period, self._check)
        self._fast_path = self.app_state.get("fast_path")
        self._unstarted: Exchange | None = None
        self._unparsed = b""
        """What has arrived behind the pipelined requests that wait."""
        self._ahead: RequestResponseCycle | None = None
        """The request that they wait for."""

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        if self._ahead:  # uvicorn tells only the last request that it has read
            self._ahead.disconnected = True
            self._ahead.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        size = len(data)
        self._received += size
        if size > FEED_BYTES or self.pipeline:
            self._parse_in_chunks(self._unparsed + data)
        else:
            self._parse(data)
        if self._unstarted:
            self._start(self._unstarted)

    def _parse_in_chunks(self, data: bytes) -> None:
        """Parses until requests have to wait their turn. No more is read while any does."""
        rest = memoryview(data)
        while rest and not self.pipeline and not self.transport.is_closing():
            size = max(FEED_BYTES, self._body_to_come())  # a body is one object, however long it is
            self._parse(rest[:size])
            rest = rest[size:]
        self._unparsed = bytes(rest)

    def _body_to_come(self) -> int:
        """The bytes that are still missing from a body whose length was declared."""
        if not (self.cycle and self.cycle.more_body):
            return 0
        return (declared_length(dict(self.cycle.scope["headers"])) or 0) - self._body_bytes

    def _parse(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserError:
                self._refuse("The request is not valid HTTP/1.1.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    self._refuse("This server is no proxy.")
                    return
                data = self._start_over() + data[upgrade.args[0] :]
        # The parser would buffer a header of any length, and any number of them.
        if self._head_bytes and (self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS):
            self._refuse("The request's headers or trailers are too large.")

    def _refuse(self, reason: str) -> None:
        self._unstarted = None
        self.send_400_response(reason)

    def _start_over(self) -> bytes:
        """The head without its offer to upgrade, after which the parser would take no body.

        Java's client and `curl --http2` offer h2c with every request, and carry on if it is ignored.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's has
        lines = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"".join([b"%s %s HTTP/%s\r\n" % (method, self.url, version), *lines, b"\r\n"])

    def on_headers_complete(self) -> None:
        parser = self.parser
        if parser.should_upgrade():
            return
        # The parser reports trailers as headers. They go to a list that the request's scope does not hold.
        self.headers, self._head_bytes, self._body_bytes = [], 0, 0
        if not (
            (target := PLAIN_TARGET.fullmatch(self.url))
            and (self.cycle is None or self.cycle.response_complete)
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and self.deadline == math.inf
            and not self.root_path
        ):
            if self.cycle and not self.cycle.response_complete and not self.pipeline:
                self._ahead = self.cycle
            super().on_headers_complete()
            self.flow.held = bool(self.pipeline)
            return
        scope: Any = self.scope
        scope["raw_path"], scope["query_string"] = target.groups(b"")
        scope["method"], scope["path"] = parser.get_method().decode(), target[1].decode()
        self.cycle = self._unstarted = Exchange(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            self.access_log,
            self.server_state.default_headers,
            asyncio.Event(),
            self.expect_100_continue,
            True,
            self.on_response_complete,
        )

    def _start(self, exchange: Exchange) -> None:
        self._unstarted = None
        whole = not (exchange.more_body or self.flow.write_paused)
        if not (whole and self._fast_path and self._fast_path.take(exchange)):
            self._start_asgi_task(exchange, self.app)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        self._body_bytes += len(body)
        cycle = self.cycle
        if not cycle.response_complete:
            cycle.body += body
            if len(cycle.body) > HIGH_WATER_LIMIT:
                self.flow.pause_reading()
            cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_bytes = 0
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        """Without uvicorn's timer for an idle connection, since `_check` sees to those too."""
        if self.transport.is_closing():
            return
        if self.pipeline:
            self._ahead, app = self.pipeline.pop()
            self._start_asgi_task(self._ahead, app)
            self._parse_in_chunks(self._unparsed)
            self.flow.held = bool(self.pipeline)
        self.flow.resume_reading()

    def shutdown(self) -> None:
        self.app_state["stopping"].set()  # the application itself hears only once its requests have ended
        super().shutdown()

    def _check(self) -> None:
        idle = self._is_idle()
        self._idle_checks = self._idle_checks + 1 if idle else 0
        self._stalls = self._stalls + 1 if not idle and self._waits_for_client() else 0
        self._seen, self._received, self._unsent = self.cycle, 0, self.transport.get_write_buffer_size()
        if self._stalls > CHECKS_PER_TIMEOUT or self._idle_checks > IDLE_CHECKS:
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(self._period, self._check)

    def _is_idle(self) -> bool:
        """Whether no request is under way, and none has come since the last check."""
        cycle = self.cycle
        if cycle is not self._seen or self._head_bytes or self.transport.get_write_buffer_size():
            return False
        return cycle is None or (cycle.response_complete and not cycle.more_body)

    def _waits_for_client(self) -> bool:
        """Whether it has been the client's turn since the last check, and the client has hardly moved."""
        cycle = self.cycle
        if unsent := self.transport.get_write_buffer_size():
            return unsent == self._unsent
        if cycle is not self._seen:
            return False
        if cycle is None or cycle.response_complete:
            return True
        slow = self._received < LEAST_BYTES_PER_SECOND * self._period
        return cycle.more_body and slow and not self.flow.read_paused
