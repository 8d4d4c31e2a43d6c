"""modelkiln's own protocol: /predict, /project and /sample, with a body of JSON or of files."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import CSV, JSON, NPY
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.raw.source import InMemory, Source
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.options import RequestOptions, Route
from modelkiln.models.inference.scorer import Scorer
from modelkiln.service.http import bodies
from modelkiln.service.http.bodies import MULTIPART, SMALL_BYTES
from modelkiln.service.http.forms import Parts, field_values, read_form, read_form_in_memory
from modelkiln.service.inference.offloaded import NeedsHelper, RawRequest
from modelkiln.service.inference.parsing import (
    ARRAY_BYTES,
    fields_with_array,
    model_field,
    plain_options,
    validate_fields,
)
from modelkiln.service.inference.pipeline import INLINE_ARRAY_VALUES
from modelkiln.service.inference.schemas import CONTRACTS
from modelkiln.service.protocols.call import BodyRequest, HttpCall, as_source

FILE_SUBTYPES = ("vnd.", "octet-stream", "zip", "gzip", "x-ndjson", "jsonl", "csv")
FILE_TYPES = ("text/", "image/", *(f"application/{subtype}" for subtype in FILE_SUBTYPES))
JOINED_BYTES = 8 * 1024  # a larger call gains little from being decoded with others
SEND_JSON = "Send the header 'Content-Type: application/json', as `curl --json` does"


async def receive_parts(call: HttpCall, *file_fields: str) -> Parts[Any]:
    """A call's form. The files of a small one stay in memory, so that it needs no room on the disk."""
    body = await call.read_bytes_or_stream()
    if isinstance(body, bytes):
        return await read_form_in_memory(body, call.headers, *file_fields)
    return await read_form(body, call.headers, call.ticket.new_folder(), *file_fields)


def size_of(file: Source) -> int:
    return len(file.data) if isinstance(file, InMemory) else file.stat().st_size


class JsonRequest(BodyRequest):
    """A JSON body, whose fields the query may complete."""

    _parsed: tuple[Any, Any] | None = None
    """The options and the inputs, from `reference` until `decode` takes them."""

    def __init__(self, route: Route, body: bytes | Path, query: dict[str, Any]) -> None:
        self.route, self.body, self._query = route, body, query

    def reference(self, limits: Limits, inline: bool) -> str:
        """The model that it names. In a helper process, no rows are built where that can be avoided."""
        if not inline and (name := model_field(self.content(inline))):
            return name
        self._parsed = self._parse(limits, inline, as_array=True)
        reference: str = self._parsed[0].model
        return reference

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        options, inputs = self._parsed or self._parse(reader.limits, inline, as_array=True)
        self._parsed = None  # a helper process is sent the body alone
        if self.route == "sample":
            if inline and reader.noise_values(options) > INLINE_ARRAY_VALUES:
                raise NeedsHelper
            return reader.noise(options)
        if isinstance(inputs, np.ndarray) and not reader.takes_block(inputs):
            options, inputs = self._parse(reader.limits, inline, as_array=False)
        if inline and reader.is_slow(inputs, large=False):
            raise NeedsHelper
        return reader.rows(options, inputs)

    def _parse(self, limits: Limits, inline: bool, as_array: bool) -> tuple[Any, Any]:
        body = self.content(inline)
        fields = fields_with_array(body, limits) if as_array and len(body) > ARRAY_BYTES else None
        if fields is None:
            if inline and len(body) > SMALL_BYTES:
                raise NeedsHelper
            fields = parse_json(body or b"{}", limits)
        options = None if self._query else plain_options(self.route, fields)
        if options is None:
            options = validate_fields(self.route, fields, self._query)
            return options, getattr(options, "inputs", None)
        inputs = fields["inputs"]
        if len(body) <= JOINED_BYTES and type(inputs) is not np.ndarray:
            self.plain = options, [inputs] if type(inputs) is dict else inputs
        return options, inputs


class FileRequest(RawRequest):
    """Files in any format that can be trained on, or a body that is declared to be one npy array."""

    def __init__(self, files: Sequence[Source], options: RequestOptions, is_npy: bool = False) -> None:
        self._files, self._options, self._is_npy = files, options, is_npy

    def size(self) -> int:
        return sum(map(size_of, self._files))

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        if inline and not (self._is_npy and isinstance(self._files[0], InMemory)):
            raise NeedsHelper
        if not self._is_npy:
            return reader.files(self._options, self._files)
        values = load_npy(self._files[0].read_bytes(), reader.limits)
        if inline and reader.is_slow(values, large=self.size() > SMALL_BYTES):
            raise NeedsHelper
        return reader.rows(self._options, values)


@lru_cache(maxsize=64)
def _parse_query(route: Route, is_json: bool, text: bytes) -> dict[str, Any]:
    contract = CONTRACTS[route]
    schema = contract.request if is_json or not contract.files else contract.files
    return field_values(schema, parse_qsl(text.decode(errors="replace")))


@lru_cache(maxsize=64)
def _file_options(route: Route, query_text: bytes) -> RequestOptions:
    """The options for a body that is a file, which are all in the query."""
    schema = CONTRACTS[route].files
    assert schema is not None
    return schema.parse(_parse_query(route, False, query_text))


class NativeCall(HttpCall):
    """A call whose body, form or query names the model."""

    _request: RawRequest | None = None
    """None for a body that is a file, which is read only once its model has been found."""

    async def reference(self) -> str:
        media, query_text = self._media_type(), self.scope["query_string"]
        query = _parse_query(self.route, media == JSON, query_text) if query_text else {}
        if media != JSON:
            return await self._reference_of_files(media, query)
        limits = self.pipeline.settings
        self._request = request = JsonRequest(self.route, self.short_body or await self.read_body(), query)
        try:
            return request.reference(limits, inline=True)
        except NeedsHelper:
            pool = self.pipeline.pool_for(request.size())
        return await pool.run(request.reference, limits, False)

    async def read(self, scorer: Scorer) -> RawRequest:
        scorer.require(self.route)
        if self._request:
            return self._request
        return FileRequest([as_source(await self.read_body())], self._options, self._media_type() == NPY)

    def _media_type(self) -> str:
        """The body's type. One that the route does not take is refused."""
        if self.headers.get(b"content-type") == b"application/json":  # spares most requests the parsing
            return JSON
        media, query_text = bodies.media_type(self.headers), self.scope["query_string"]
        if media == JSON:
            return media
        if self.route == "sample":
            has_body = bodies.declared_length(self.headers) or b"transfer-encoding" in self.headers
            if query_text and not has_body:
                return JSON
            raise bodies.unsupported(media, f"{SEND_JSON}.")
        if media in (NPY, MULTIPART) or (media.startswith(FILE_TYPES) and b"model=" in query_text):
            return media
        raise bodies.unsupported(
            media, f"{SEND_JSON}. With ?model=, a file may come as {CSV}, {NPY}, image/* or {MULTIPART}."
        )

    async def _reference_of_files(self, media: str, query: dict[str, Any]) -> str:
        if media != MULTIPART:
            self._options = _file_options(self.route, self.scope["query_string"])
            return self._options.model
        schema = CONTRACTS[self.route].files
        assert schema is not None
        form = await receive_parts(self, "file")
        options = schema.parse(query | field_values(schema, form.fields))
        if not form.files:
            raise Invalid("The form has no `file`. With curl, add -F file=@rows.csv.", code="invalid_request")
        self._request = FileRequest(form.files["file"], options)
        return options.model
