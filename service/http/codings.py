"""Undoes a body's Content-Encoding while it arrives."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator

from modelkiln.models.common.errors import Unreadable, UnsupportedMedia, quote

GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
# One step reads and writes at most this much, and then other requests get their turn.
STEP_INPUT_BYTES, STEP_OUTPUT_BYTES = 16 * 1024, 256 * 1024


def is_packed(headers: dict[bytes, bytes]) -> bool:
    """Whether the Content-Encoding names a compression. One that cannot be undone is refused."""
    content_encoding = headers.get(b"content-encoding", b"")
    coding = content_encoding.strip().lower()
    if coding in (b"", b"identity"):
        return False
    if coding in (b"gzip", b"x-gzip", b"deflate"):
        return True
    sent = quote(content_encoding.decode("latin-1"))
    raise UnsupportedMedia(f"The Content-Encoding is {sent}. Use gzip, deflate or none.")


async def decompressed(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The content of every member of a gzip or deflate body, in chunks of a bounded size."""
    members = _Members()
    async for chunk in body:
        for start in range(0, len(chunk), STEP_INPUT_BYTES):
            for output in members.feed(chunk[start : start + STEP_INPUT_BYTES]):
                yield output
                await asyncio.sleep(0)
    if members.unfinished:
        raise _damaged()


class _Members:
    """Decompresses member after member. zlib stops after one, but gzip may have several (RFC 1952, 2.2)."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(GZIP_OR_ZLIB)
        self.unfinished = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:
                data = data.lstrip(b"\0")  # padding, which gunzip skips too
                if not data:
                    return
                self._member = zlib.decompressobj(GZIP_OR_ZLIB)
            try:
                output = self._member.decompress(data, STEP_OUTPUT_BYTES)
            except zlib.error:
                raise _damaged() from None
            self.unfinished = not self._member.eof
            yield output
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not data and len(output) < STEP_OUTPUT_BYTES:
                return


def _damaged() -> Unreadable:
    return Unreadable("The body is not packed as its Content-Encoding says, or was cut off.")
