"""uvicorn's request and response, with one write for a short answer. Any other goes uvicorn's own way."""

from functools import lru_cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import (
    HEADER_RE,
    HEADER_VALUE_RE,
    STATUS_LINE,
    RequestResponseCycle,
)

from modelkiln.service.http.bodies import SMALL_BYTES

FRAMING = {b"connection", b"content-length", b"transfer-encoding"}


class Exchange(RequestResponseCycle):
    """One request and its answer, whose head is cached: making it costs as much as decoding a row."""

    _start: Any = None
    """The message that starts the answer, held back to go out with the body."""

    def write_answer(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> bool:
        """Write a whole, short answer. False, and nothing is sent, where that needs uvicorn's `send`."""
        head, length = _short_head(status, *self.default_headers, *headers)
        if length != len(body) or not self.keep_alive or self.disconnected or self.flow.write_paused:
            return False
        self.transport.write(head + body)
        self.response_started = self.response_complete = True
        self.waiting_for_100_continue = False
        self.message_event.set()
        self.on_response()
        return True

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start" and self.scope["method"] == "POST":
            self._start = message
            return
        start, self._start = self._start, None
        if start:
            is_whole, body = not message.get("more_body"), message.get("body", b"")
            if is_whole and self.write_answer(start["status"], start.get("headers", []), body):
                return
            await super().send(start)
        await super().send(message)


@lru_cache(maxsize=256)
def _short_head(status: int, *headers: tuple[bytes, bytes]) -> tuple[bytes, int | None]:
    """The head and the body's length; or nothing, unless the headers are valid and declare a short body."""
    framing = [(name.lower(), value) for name, value in headers if name.lower() in FRAMING]
    if [name for name, _ in framing] != [b"content-length"] or int(framing[0][1]) > SMALL_BYTES:
        return b"", None
    if any(HEADER_RE.search(name) or HEADER_VALUE_RE.search(value) for name, value in headers):
        return b"", None
    lines = (b"%s: %s\r\n" % (name.lower(), value) for name, value in headers)
    return b"".join([STATUS_LINE[status], *lines, b"\r\n"]), int(framing[0][1])
