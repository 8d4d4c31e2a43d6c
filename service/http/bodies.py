"""Receives a request's body within a limit: a small one into memory, a large one into a file."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.types import Receive

from modelkiln.models.common.errors import Invalid, TooLarge, Unreadable, UnsupportedMedia, quote
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.common.types import JSON
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.service.http.codings import decompressed, is_packed

MULTIPART = "multipart/form-data"
CURL_DEFAULT = "application/x-www-form-urlencoded"
SMALL_BYTES = 64 * 1024
"""A body up to this size may be parsed into Python objects on the event loop."""
MEDIUM_BYTES = MIB
"""A body or an answer up to this size never touches the disk."""

Headers = dict[bytes, bytes]


def media_type(headers: Headers) -> str:
    media = headers.get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")
    return JSON if media.endswith("+json") else media


def is_monitored(headers: Headers) -> bool:
    """Whether a call counts for drift and may be recorded, which `Modelkiln-Monitor: off` prevents."""
    if b"modelkiln-monitor" not in headers:
        return True
    value = headers[b"modelkiln-monitor"].strip().lower().decode("latin-1")
    if value not in ("on", "off"):
        raise Invalid(f"Modelkiln-Monitor is {quote(value)}. Send off or on.", code="invalid_request")
    return value == "on"


def unsupported(media: str, cure: str) -> UnsupportedMedia:
    sent = f"is {quote(media)}" if media else "is missing"
    hint = ", which is what `curl -d` sends" if media == CURL_DEFAULT else ""
    return UnsupportedMedia(f"The Content-Type {sent}{hint}. {cure}")


def check_size(size: int, limits: Limits, setting: str) -> None:
    limit = getattr(limits, setting)
    if size > limit:
        raise TooLarge(f"The body is over the limit of {limit:,} bytes (the `{setting}` setting). Send less.")


def cut_off() -> Unreadable:
    return Unreadable("The body was cut off before its end. Send it again.", code="cut_off")


def declared_length(headers: Headers) -> int | None:
    """The Content-Length. The HTTP parser keeps trailing spaces, and more leading zeros than `int` takes."""
    digits = headers.get(b"content-length")
    return None if digits is None else int(digits.rstrip().lstrip(b"0") or b"0")


def chunks(receive: Receive, headers: Headers, limits: Limits, setting: str) -> AsyncIterator[bytes]:
    """The body as it arrives, with its Content-Encoding undone.

    The limit that is named holds for the declared length, for the bytes sent and for what they unpack to.
    """
    body = as_sent(receive, headers, limits, setting)
    return unpacked(body, limits, setting) if is_packed(headers) else body


def as_sent(receive: Receive, headers: Headers, limits: Limits, setting: str) -> AsyncIterator[bytes]:
    """The body as it arrives, within the limit that is named."""
    check_size(declared_length(headers) or 0, limits, setting)
    return _within_limit(_received(receive), limits, setting)


def unpacked(body: AsyncIterator[bytes], limits: Limits, setting: str) -> AsyncIterator[bytes]:
    """The content of a packed body, within the limit that is named."""
    return _within_limit(decompressed(body), limits, setting)


async def _received(receive: Receive) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise cut_off()
        more = message.get("more_body", False)
        yield message["body"]


async def _within_limit(body: AsyncIterator[bytes], limits: Limits, setting: str) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in body:
        size += len(chunk)
        check_size(size, limits, setting)
        yield chunk


async def joined(start: bytes, rest: AsyncIterator[bytes] | None = None) -> AsyncIterator[bytes]:
    """A body of which the start, or all, has been read already."""
    yield start
    if rest:
        async for chunk in rest:
            yield chunk


async def read_short(receive: Receive) -> bytes:
    """Read a plain body whose declared length was checked. The HTTP parser holds it to that length."""
    parts = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise cut_off()
        parts.append(message["body"])
        if not message.get("more_body"):
            return b"".join(parts)


async def read_small(request: Request, limits: Limits) -> bytes | None:
    """The body, or None as soon as it is past `SMALL_BYTES`."""
    body = b""
    async for chunk in chunks(request.receive, dict(request.headers.raw), limits, "max_body_bytes"):
        body += chunk
        if len(body) > SMALL_BYTES:
            return None
    return body


async def read_small_json(request: Request, limits: Limits) -> Any:
    media = media_type(dict(request.headers.raw))
    if media != JSON:
        raise unsupported(media, f"Send the header 'Content-Type: {JSON}', as `curl --json` does.")
    body = await read_small(request, limits)
    if body is None:
        raise TooLarge(f"This route takes a body of at most {SMALL_BYTES:,} bytes.")
    return parse_json(body, limits)


async def spool(body: AsyncIterator[bytes], path: Path) -> Path:
    """Write a body to a file."""
    with path.open("ab") as file:
        async for chunk in body:
            file.write(chunk)
    return path
