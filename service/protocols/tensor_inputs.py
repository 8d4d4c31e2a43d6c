"""Named tensors and data frames as the work that the same rows would be under /predict."""

import base64
import re
from functools import lru_cache
from typing import Any

import numpy as np

from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.inputs.tables import by_position
from modelkiln.models.imported.rows import differing_rows
from modelkiln.service.inference.decoding import DecodedRequest, Reader
from modelkiln.service.inference.schemas import CONTRACTS, Route

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN', re.DOTALL)


def parse_json_with_nan(text: bytes, limits: Limits) -> Any:
    """MLflow's client and Triton's both write a missing number as NaN, which JSON does not have."""
    if b"NaN" in text:
        text = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", text)
    return parse_json(text, limits)


@lru_cache
def question(route: Route, **options: bool) -> Any:
    """What /predict or /project would have been asked. The model is named by the path."""
    schema = CONTRACTS[route].files
    assert schema is not None
    return schema.parse({"model": "", **options})


def from_tensors(reader: Reader, asked: Any, tensors: Batch) -> DecodedRequest:
    """An imported graph's own inputs; a tensor for each column; or one of any name that holds whole rows."""
    signature = reader.manifest.signature
    if not tensors:
        raise Invalid("`inputs` is empty. Send at least one.", code="no_rows")
    tensors = {name: _cells(name, values, signature.kind.is_image) for name, values in tensors.items()}
    if reader.tensor_names == tensors.keys():
        return reader.tensors(asked, tensors)
    (name, first), *others = tensors.items()
    names = reader.names
    if not others and (name not in names or len(names) == 1):
        return from_rows(reader, asked, first)
    columns = {name: _column(values) for name, values in tensors.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise differing_rows(columns)
    picked = [columns[name] for name in names if name in columns]
    if names and len(picked) == len(names) and all(each.dtype.kind == "f" for each in picked):
        return reader.rows(asked, np.column_stack(picked))
    rows = map(list, zip(*(values.tolist() for values in columns.values()), strict=True))
    return from_frame(reader, asked, list(columns), list(rows))


def from_frame(reader: Reader, asked: Any, columns: list[Any], rows: list[list[Any]]) -> DecodedRequest:
    """By the columns' names, unless the frame or the model has none."""
    signature, titles = reader.manifest.signature, list(map(str, columns))
    known = set(signature.kind.column_names)
    if len(reader.tensor_names) == len(titles):
        known.update(reader.tensor_names)
    numbered = titles == list(map(str, range(len(titles))))
    if known.isdisjoint(titles) and (numbered or signature.unnamed or not known):
        work = reader.rows(asked, rows)
        work.warnings = by_position(titles)
        return work
    return reader.rows(asked, [dict(zip(titles, row, strict=True)) for row in rows])


def from_rows(reader: Reader, asked: Any, rows: list[Any] | Array) -> DecodedRequest:
    """For a model of one column, a row may be a bare value."""
    if isinstance(rows, np.ndarray) and rows.dtype.hasobject:
        rows = np.atleast_1d(rows).tolist()
    return reader.rows(asked, reader.as_rows(rows))


def _column(values: Array) -> Array:
    return values.reshape(-1) if values.shape[1:] in ((), (1,)) else values


def _cells(name: str, values: Array, pictures: bool) -> Array:
    """Bytes are text, or for a model of images picture files, which JSON holds in base64."""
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
