"""Turns a graph's arrays into the cells of an answer: the values that users send and see."""

import math
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import orjson

from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.labels import spell
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.values.cells import TRUTH

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
OTHER_TRUTHS = TRUTH.keys() - {"true", "false"}

Columns = list[tuple[str, list[Any]]]


def cells_as_sent(signature: Signature, table: Batch, booleans: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """A request's columns as they were read, but with its own words for true and false, such as `Yes`."""
    columns = signature.table.to_columns(table, partial(to_cells, signature))
    for name, written in booleans.items():
        pairs = zip(written, columns[name], strict=True)
        columns[name] = [cell if str(cell).lower() in OTHER_TRUTHS else read for cell, read in pairs]
    return columns


def to_cells(signature: Signature, column: Input, values: Array) -> list[Any]:
    """A graph's numbers or strings as the values that a user would send."""
    if values.dtype.hasobject:
        return [text or None for text in values.tolist()]
    if column.type == "datetime":
        return [_iso_format(seconds, not signature.is_date(column)) for seconds in values.tolist()]
    if column.type == "boolean":
        return [None if math.isnan(value) else value > 0.5 for value in values.tolist()]
    gaps = np.isnan(values)
    present = values[~gaps]
    if not ((np.abs(present) < 2**53).all() and (present == present.round()).all()):
        return list(values.tolist())
    whole = np.where(gaps, 0, values).astype(np.int64)
    return list(
        (np.where(gaps, values.astype(object), whole.astype(object)) if gaps.any() else whole).tolist()
    )


def _iso_format(seconds: float, time_of_day: bool) -> str | None:
    try:
        moment = EPOCH + timedelta(seconds=round(seconds))
    except (OverflowError, ValueError):
        return None
    return moment.time().isoformat() if time_of_day else moment.isoformat().replace("+00:00", "Z")


def writable(values: Array) -> Any:
    """The array in a form that orjson writes: it takes arrays of numbers, but not of strings."""
    return values.tolist() if values.dtype.hasobject else values


def to_columns(title: str, values: Array, labels: list[Any] | None = None) -> Columns:
    """A vector as one column; a matrix as one for each label, or numbered from 1."""
    if values.dtype == np.float32:  # by way of its shortest digits, which are those that JSON gets
        digits = orjson.dumps(np.ascontiguousarray(values).ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
        values = np.array(orjson.loads(digits), float).reshape(values.shape)
    if values.ndim == 1:
        return [(title, values.tolist())]
    width = math.prod(values.shape[1:])
    suffixes = labels if labels and len(labels) == width else range(1, width + 1)
    columns = values.reshape(len(values), width).T.tolist()
    return [(f"{title}_{spell(suffix)}", cells) for suffix, cells in zip(suffixes, columns, strict=True)]
