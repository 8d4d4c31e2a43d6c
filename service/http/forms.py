"""Multipart forms, streamed to disk or held in memory, and their text fields as the values of a schema."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args, get_origin

import orjson
from pydantic import BaseModel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from modelkiln.models.common.errors import Invalid, TooLarge, Unreadable, listing, quote
from modelkiln.models.data.raw.source import InMemory
from modelkiln.service.http.bodies import MULTIPART, Headers, cut_off, joined

MAX_FILES = MAX_FIELDS = 10_000
MAX_TEXT_BYTES = 2**20
"""Of all text fields together, which are held in memory and parsed on the event loop."""
BLOCK_BYTES = 2**20

Stored = TypeVar("Stored")


@dataclass
class Parts(Generic[Stored]):
    """A form's text fields and files."""

    fields: list[tuple[str, str]] = field(default_factory=list)
    files: dict[str, list[Stored]] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)
    """What the sender called each field's last file."""
    complete: bool = False

    def single_file(self, name: str) -> Stored | None:
        paths = self.files.get(name, [])
        if len(paths) > 1:
            raise Invalid(f"`{name}` was sent {len(paths)} times. Send one file; pictures go in a zip.")
        return paths[0] if paths else None


Form = Parts[Path]


async def read_form(body: AsyncIterator[bytes], headers: Headers, folder: Path, *file_fields: str) -> Form:
    """Read a form, with its files in the folder under made-up names."""

    def store(part: File) -> Path:
        if part.in_memory:
            part.flush_to_disk()
        assert part.actual_file_name is not None
        return folder / os.fsdecode(part.actual_file_name)

    config = {"UPLOAD_DIR": str(folder), "UPLOAD_DELETE_TMP": False}
    return await _read_parts(body, headers, config, store, file_fields)


async def read_form_in_memory(body: bytes, headers: Headers, *file_fields: str) -> Parts[InMemory]:
    def store(part: File) -> InMemory:
        part.file_object.seek(0)
        return InMemory(part.file_object.read())

    return await _read_parts(joined(body), headers, {"MAX_MEMORY_FILE_SIZE": len(body)}, store, file_fields)


async def _read_parts(
    body: AsyncIterator[bytes],
    headers: Headers,
    config: dict[str, Any],
    store: Callable[[File], Stored],
    file_fields: tuple[str, ...],
) -> Parts[Stored]:
    form: Parts[Stored] = Parts()
    fields = files = text_bytes = 0

    def on_field(part: Field) -> None:
        nonlocal fields, text_bytes
        fields, text_bytes = fields + 1, text_bytes + len(part.field_name or b"") + len(part.value or b"")
        if fields > MAX_FIELDS or text_bytes > MAX_TEXT_BYTES:
            raise _too_much_text()
        name, value = (part.field_name or b"").decode(), (part.value or b"").decode()
        if name in file_fields and value:
            raise Invalid(
                f"`{name}` holds text, not a file. With curl, put @ before the path: -F {name}=@a.csv."
            )
        if name not in file_fields:
            form.fields.append((name, value))

    def on_file(part: File) -> None:
        nonlocal files
        name = (part.field_name or b"").decode()
        if name not in file_fields:
            part.close()
            raise Invalid(f"A file was sent as {quote(name)}. Send it as {listing(file_fields)}.")
        with contextlib.closing(part):
            stored = store(part)
        if part.file_name or part.size:  # a browser sends a nameless, empty file for an input left blank
            form.files.setdefault(name, []).append(stored)
            form.file_names[name] = (part.file_name or b"").decode(errors="replace")
        if (files := files + 1) > MAX_FILES:
            raise TooLarge(f"The form has more than {MAX_FILES:,} files. Send them in a zip.")

    def on_end() -> None:
        form.complete = True

    try:
        boundary = parse_options_header(headers[b"content-type"])[1].get(b"boundary")
        config = config | {"MAX_FIELD_SIZE": MAX_TEXT_BYTES}  # `on_field` sees a field only once it is whole
        parser = FormParser(MULTIPART, on_field, on_file, on_end, boundary, config=config)
        async for block in _in_blocks(body):
            await asyncio.to_thread(parser.write, block)
    except (FormParserError, UnicodeError) as error:
        if str(error).startswith("Field exceeded"):  # the parser has one type for all its errors
            raise _too_much_text() from None
        raise Unreadable(
            f"The multipart form cannot be read ({str(error)[:200]}). Let the client write it and its "
            "Content-Type, as `curl -F` does, with its fields in UTF-8."
        ) from None
    if not form.complete:
        raise cut_off()
    return form


def _too_much_text() -> TooLarge:
    return TooLarge(
        f"A form may have {MAX_FIELDS:,} text fields, of {MAX_TEXT_BYTES:,} bytes in all. Send data as a "
        "file, with -F file=@a.csv, or send the request as JSON."
    )


async def _in_blocks(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Join the body's chunks, since handing one to a thread costs more than parsing it."""
    chunks, size = [], 0
    async for chunk in body:
        chunks.append(chunk)
        size += len(chunk)
        if size >= BLOCK_BYTES:
            yield b"".join(chunks)
            chunks, size = [], 0
    yield b"".join(chunks)


def field_values(schema: type[BaseModel], fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Text fields as a schema's values. Lists and objects come as JSON, or a list as repeated fields."""
    values: dict[str, Any] = {}
    for name, text in fields:
        if not text:  # a page's form sends the fields that were left blank
            continue
        known = schema.model_fields.get(name)
        kind = _container(known.annotation) if known else None
        if known and kind is list:
            is_list = _is_list(text) and ('"' in text or not _takes_text(known.annotation))
            values.setdefault(name, []).extend(_json(name, text) if is_list else [text])
        elif name in values:
            raise Invalid(f"The field {quote(name)} was sent twice. Send it once.", code="invalid_request")
        else:
            values[name] = _json(name, text) if kind else text
    return values


def _is_list(text: str) -> bool:
    return text.strip().startswith("[") and text.strip().endswith("]")


def _takes_text(annotation: Any) -> bool:
    """Whether a field takes one name in place of a list. A column may be named `[kg]`."""
    return get_origin(annotation) is not list and str in get_args(annotation)


def _container(annotation: Any) -> type | None:
    """`list` or `dict` for a field that holds one, and otherwise None."""
    origin = get_origin(annotation) or annotation
    if origin is list:
        return list
    if origin is dict or (isinstance(origin, type) and issubclass(origin, BaseModel)):
        return dict
    return next(filter(None, map(_container, get_args(annotation))), None)


def _json(name: str, text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise Invalid(
            f"`{name}` must be JSON text, and {quote(text)} is not: {error.msg}. In a shell, keep its double "
            "quotes by putting single ones around it.",
            code="invalid_request",
        ) from None
