"""uvicorn's request and response, with a shortcut for a short answer. Any other goes uvicorn's own way."""

from functools import lru_cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import (
    HEADER_RE,
    HEADER_VALUE_RE,
    STATUS_LINE,
    RequestResponseCycle,
)

FRAMING = {b"connection", b"content-length", b"transfer-encoding"}
SHORT_BYTES = 64 * 1024


class Exchange(RequestResponseCycle):
    """One request and its answer, whose head is cached: making it costs as much as decoding a row."""

    _head = b""
    """The head, held back to go out in one write with the body."""

    def write_answer(self, body: bytes, headers: list[tuple[bytes, bytes]]) -> bool:
        """Write a whole answer with the status 200. False, and nothing is sent, where that needs `send`."""
        head, _ = _short_head(200, *self.default_headers, *headers, (b"content-length", b"%d" % len(body)))
        if not head or not self.keep_alive or self.disconnected or self.flow.write_paused:
            return False
        self.response_started, self.waiting_for_100_continue = True, False
        self._end_with(head + body)
        return True

    def _end_with(self, data: bytes) -> None:
        self.transport.write(data)
        self.response_complete = True
        self.message_event.set()
        self.on_response()

    async def send(self, message: Any) -> None:
        usual = self.keep_alive and not (self.disconnected or self.flow.write_paused or self.access_log)
        if head := self._head:
            self._head, body = b"", message.get("body", b"")
            if usual and len(body) == self.expected_content_length and not message.get("more_body"):
                self._end_with(head + body)
                return
            if not self.disconnected:
                self.transport.write(head)
        elif usual and not self.response_started and self.scope["method"] == "POST":
            self._head, self.expected_content_length = _short_head(
                message["status"], *self.default_headers, *message.get("headers", ())
            )
            if self._head:
                self.response_started, self.waiting_for_100_continue = True, False
                self.chunked_encoding = False
                return
        await super().send(message)


@lru_cache(maxsize=256)
def _short_head(status: int, *headers: tuple[bytes, bytes]) -> tuple[bytes, int]:
    """The head and the body's length; or nothing, unless the headers are valid and declare a short body."""
    framing = [(name.lower(), value) for name, value in headers if name.lower() in FRAMING]
    if (
        [name for name, _ in framing] != [b"content-length"]
        or (length := int(framing[0][1])) > SHORT_BYTES
        or any(HEADER_RE.search(name) or HEADER_VALUE_RE.search(value) for name, value in headers)
    ):
        return b"", 0
    lines = (b"%s: %s\r\n" % (name.lower(), value) for name, value in headers)
    return b"".join([STATUS_LINE[status], *lines, b"\r\n"]), length
