"""A caller's values as one input of an imported graph, changed by nothing but rounding to its float type."""

import math
from typing import Any

import numpy as np

from modelkiln.models.artifact.imported_interface import Tensor
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Invalid, invalid_rows, quote
from modelkiln.models.common.types import Array

EXACT_INTEGERS = 2**53
_NUMBERS = frozenset({int, float, bool, type(None)})
_STRINGS = frozenset({str, type(None)})


def from_lists(rows: list[Any], tensor: Tensor) -> Array:
    try:
        return cast_input(np.array(rows, object), tensor)
    except ValueError:  # more axes than NumPy has
        raise _wrong_shape("nests too deeply", tensor) from None


def cast_input(values: Array, tensor: Tensor) -> Array:
    """Give an array, whose first axis counts the rows, the tensor's type and shape."""
    if values.size == 0:
        raise Invalid(f"The input {quote(tensor.name)} has no values. Send at least one row.", code="no_rows")
    cast = _cast(values, tensor)
    shape, wanted = values.shape[1:], tensor.row_shape
    if shape == wanted or (
        len(shape) == len(wanted)
        and all(size in (None, got) for got, size in zip(shape, wanted, strict=True))
    ):
        return cast
    sizes = [size for size in wanted if size]
    if len(sizes) == len(wanted) and len(shape) < 2 and math.prod(shape) == math.prod(sizes):
        return cast.reshape(-1, *sizes)  # a row's values in one flat list
    raise _wrong_shape(f"has rows of shape {list(shape)}" if shape else "has single values as rows", tensor)


def _wrong_shape(found: str, tensor: Tensor) -> Invalid:
    return Invalid(
        f"The input {quote(tensor.name)} {found}, but the model takes a list of rows, each of shape "
        f"{tensor.shown_shape}.",
        code="wrong_shape",
    )


def _cast(values: Array, tensor: Tensor) -> Array:
    dtype = np.dtype(tensor.dtype)
    if values.dtype.kind not in "biuf" or dtype.hasobject:
        values = _from_objects(values.astype(object), tensor)
    if dtype.hasobject:
        return values
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            cast = np.ascontiguousarray(values, dtype)
        _refuse_cells(np.isinf(cast), values, tensor, f"is too large for {dtype}.")
        return cast
    low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    if values.dtype.kind == "f":
        values, low, high = values.astype(float), max(low, 1 - EXACT_INTEGERS), min(high, EXACT_INTEGERS - 1)
        _refuse_cells(
            values != np.round(values), values, tensor, f"is not a whole number, which {dtype} needs."
        )
    elif values.dtype.kind == "b":
        values = values.astype(np.uint8)
    _refuse_cells((values < low) | (values > high), values, tensor, f"is not between {low} and {high}.")
    return np.ascontiguousarray(values, dtype)


def _from_objects(values: Array, tensor: Tensor) -> Array:
    cells, strings = values.ravel().tolist(), tensor.dtype == "object"
    kinds, allowed = set(map(type, cells)), _STRINGS if strings else _NUMBERS
    if list in kinds:
        raise _wrong_shape("has lists that differ in length", tensor)
    if not kinds <= allowed:
        wrong = np.array([type(cell) not in allowed for cell in cells]).reshape(values.shape)
        _refuse_cells(wrong, values, tensor, f"is not a {'string' if strings else 'number'}.")
    if strings:
        return np.array([cell or "" for cell in cells], object).reshape(values.shape)
    exact = kinds <= {int, bool} and np.dtype(tensor.dtype).kind != "f"
    return values if exact else values.astype(float)


def _refuse_cells(wrong: Array, values: Array, tensor: Tensor, why: str) -> None:
    if wrong.any():
        faults = []
        for place in np.flatnonzero(wrong)[:MAX_FAULTS].tolist():
            value = values.item(place)
            shown = "A missing value" if value != value else quote(value)
            row = place // (values.size // len(values))
            faults.append(Fault(row=row, column=tensor.name, message=f"{shown} {why}"))
        raise invalid_rows(faults)
