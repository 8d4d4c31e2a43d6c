"""Decodes named tensors and data frames as /predict would decode the same rows."""

import base64
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from modelkiln.models.common.errors import Invalid, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch, count_rows
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.inputs.tables import by_position
from modelkiln.models.imported.rows import differing_rows
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.options import Route
from modelkiln.service.inference.schemas import CONTRACTS

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)


def parse_json_with_nan(text: bytes, limits: Limits) -> Any:
    """Parse JSON, reading NaN as null. MLflow's client and Triton's both write a missing number so."""
    if b"NaN" in text:
        text = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", text)
    return parse_json(text, limits)


def default_options(route: Route, id_column: object = None) -> Any:
    """The default options of /predict or /project. They name no model, since the path does."""
    if not isinstance(id_column, str | None):
        raise Invalid("The parameter `id` is the name of an input, as a string.", code="invalid_request")
    return _options(route, id_column)


@lru_cache
def _options(route: Route, id_column: str | None) -> Any:
    schema = CONTRACTS[route].files
    assert schema is not None
    return schema.parse({"model": ""} if id_column is None else {"model": "", "id": id_column})


def _without_id(options: Any, names: Collection[str]) -> Any:
    """The options for decoding the rows themselves, once the ids are known to be among these `names`."""
    if options.id not in names:
        raise Invalid(
            f"`id` names {quote(options.id)}, but the inputs are {listing(names)}.", code="missing_columns"
        )
    return _options("predict", None)


def _is_input(reader: Reader, name: str) -> bool:
    return name in reader.names or name in reader.tensor_names


def _with_ids(reader: Reader, request: DecodedRequest, name: str, cells: list[Any]) -> DecodedRequest:
    if len(cells) != count_rows(request.batch):
        raise Invalid(
            f"{quote(name)} has {len(cells)} ids for {count_rows(request.batch)} rows. Send one each."
        )
    request.ids = reader.ids(name, cells)
    return request


def from_tensors(reader: Reader, options: Any, tensors: Batch) -> DecodedRequest:
    """Decode an imported graph's own inputs, a tensor for each column, or one that holds whole rows."""
    signature, id_name = reader.manifest.signature, options.__dict__.get("id")
    if id_name:
        rest = {name: each for name, each in tensors.items() if name != id_name or _is_input(reader, name)}
        request = from_tensors(reader, _without_id(options, tensors), rest)
        return _with_ids(reader, request, id_name, _cells(id_name, tensors[id_name], False).ravel().tolist())
    if not tensors:
        raise Invalid("`inputs` is empty. Send at least one.", code="no_rows")
    tensors = {name: _cells(name, values, signature.kind.is_image) for name, values in tensors.items()}
    if reader.tensor_names == tensors.keys():
        return reader.tensors(options, tensors)
    (name, first), *others = tensors.items()
    names = reader.names
    if not others and (name not in names or len(names) == 1):
        return from_rows(reader, options, first)
    columns = {name: _column(values) for name, values in tensors.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise differing_rows(columns)
    picked = [columns[name] for name in names if name in columns]
    if names and len(picked) == len(names) and all(each.dtype.kind == "f" for each in picked):
        return reader.rows(options, np.column_stack(picked))
    rows = map(list, zip(*(values.tolist() for values in columns.values()), strict=True))
    return from_frame(reader, options, list(columns), list(rows))


def from_frame(reader: Reader, options: Any, columns: list[Any], rows: list[list[Any]]) -> DecodedRequest:
    """Decode a data frame by its columns' names, or by position if it or the model has none."""
    signature, titles = reader.manifest.signature, list(map(str, columns))
    if id_name := options.__dict__.get("id"):
        plain, at = _without_id(options, titles), titles.index(id_name)
        ids = [row[at] for row in rows]
        if not _is_input(reader, id_name):
            del titles[at]
            rows = [row[:at] + row[at + 1 :] for row in rows]
        return _with_ids(reader, from_frame(reader, plain, titles, rows), id_name, ids)
    known = set(signature.kind.column_names)
    if len(reader.tensor_names) == len(titles):
        known.update(reader.tensor_names)
    numbered = titles == list(map(str, range(len(titles))))
    if known.isdisjoint(titles) and (numbered or signature.unnamed or not known):
        decoded = reader.rows(options, rows)
        decoded.warnings = by_position(titles)
        return decoded
    return reader.rows(options, [dict(zip(titles, row, strict=True)) for row in rows])


def from_rows(reader: Reader, options: Any, rows: list[Any] | Array) -> DecodedRequest:
    """Decode rows. For a model of one column, a row may be a bare value."""
    if isinstance(rows, np.ndarray) and rows.dtype.hasobject:
        rows = np.atleast_1d(rows).tolist()
    return reader.rows(options, reader.as_rows(rows))


def _column(values: Array) -> Array:
    return values.reshape(-1) if values.shape[1:] in ((), (1,)) else values


def _cells(name: str, values: Array, pictures: bool) -> Array:
    """Read a tensor's bytes as text or, for a model of images, as picture files (base64 in JSON)."""
    if not (values.dtype.hasobject and values.size and isinstance(values.flat[0], bytes | str)):
        return values
    cells = values.ravel().tolist()
    if pictures:
        encoded = (base64.b64encode(cell).decode() if isinstance(cell, bytes) else cell for cell in cells)
        return np.array([{"b64": cell} for cell in encoded])
    if not isinstance(cells[0], bytes):
        return values
    try:
        return np.array([cell.decode() for cell in cells], object).reshape(values.shape)
    except UnicodeDecodeError:
        raise Invalid(f"The input {quote(name)} holds bytes that are not UTF-8 text.") from None
