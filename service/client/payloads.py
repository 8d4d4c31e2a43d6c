"""Paths, rows, arrays and data frames as request bodies. numpy is imported only for a caller's array."""

import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import date, time
from pathlib import Path
from typing import IO, Any, Protocol


class ArrayLike(Protocol):
    """A numpy array, a tensor, or a series or data frame of pandas or polars."""

    def __array__(self) -> Any: ...


File = str | os.PathLike[str] | bytes
"""A path, or a file's content."""
Data = File | Sequence[Any] | Mapping[str, Any] | ArrayLike
Part = tuple[str, tuple[str, IO[bytes] | bytes]]

JSON, NPY = "application/json", "application/x-npy"


def is_file(data: object) -> bool:
    return isinstance(data, str | bytes | os.PathLike)


def dumps(value: object) -> bytes:
    try:
        return json.dumps(value, allow_nan=False, default=_json_default).encode()
    except ValueError:
        return json.dumps(_without_nan(json.loads(json.dumps(value, default=_json_default)))).encode()


def as_text(fields: Mapping[str, object]) -> dict[str, str]:
    """The fields for a form or a query, where lists and objects are JSON text."""
    given = {name: value for name, value in fields.items() if value is not None}
    return {name: value if isinstance(value, str) else dumps(value).decode() for name, value in given.items()}


def file_part(field: str, data: Any, stack: ExitStack) -> Part:
    """Any data as a file of a form. The service tells a format by content, so its name is the field's."""
    if not is_file(data):
        rows = as_rows(data.to_numpy() if hasattr(data, "iloc") and data.ndim == 1 else data)
        if isinstance(rows, list) and rows and not isinstance(rows[0], dict):
            rows = _table(rows)
        data = dumps(rows) if isinstance(rows, list | dict) else npy(rows)
    elif not isinstance(data, bytes):
        path = Path(data).expanduser()
        # A pipe has no size to declare, and cannot be read again for a second try.
        data = stack.enter_context(path.open("rb")) if path.is_file() else path.read_bytes()
    return field, (field, data)


def as_rows(data: Any) -> Any:
    """A numpy array where the data is a block of numbers; otherwise a list of rows, or one object."""
    if isinstance(data, Mapping):
        return dict(data)
    if hasattr(data, "columns"):
        return _records(data)
    if hasattr(data, "iloc") and len(data) and all(isinstance(name, str) for name in data.index):
        return dict(data.items())  # a row of a frame, whose order need not be the model's
    if not hasattr(data, "__array__"):
        return list(data)
    import numpy as np

    array = np.asanyarray(data)
    if array.dtype.names:
        return [dict(zip(array.dtype.names, row, strict=True)) for row in array]
    if np.ma.is_masked(array):
        return array.tolist()
    return np.asarray(array) if array.dtype.kind in "biuf" else list(array)


def category_types(data: Any) -> dict[str, str]:
    """A frame's categorical columns, which would pass for numbers if their categories are."""
    types = zip(data.columns, data.dtypes, strict=True) if hasattr(data, "columns") else ()
    return {str(name): "category" for name, dtype in types if str(dtype) == "category"}


def npy(array: Any) -> bytes:
    import numpy as np

    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _records(frame: Any) -> list[dict[str, Any]]:
    names = list(map(str, frame.columns))
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"The data frame has several columns named {twice[0]!r}. Rename or drop one.")
    rows = frame.iter_rows() if hasattr(frame, "iter_rows") else frame.itertuples(index=False, name=None)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _table(rows: list[Any]) -> Any:
    """Rows without names: images as an array, and others under the names of a file without a header."""
    rows = json.loads(json.dumps(rows, default=_json_default))
    if isinstance(rows[0], list) and rows[0] and isinstance(rows[0][0], list):
        import numpy as np

        return np.array(rows)
    rows = [row if isinstance(row, list) else [row] for row in rows]
    widths = set(map(len, rows))
    if len(widths) > 1:
        raise ValueError(f"The rows have from {min(widths)} to {max(widths)} values. Give each the same.")
    return [{f"column_{number}": cell for number, cell in enumerate(row, 1)} for row in rows]


def _json_default(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if kind == "Decimal":
        return float(value)
    if kind == "UUID":
        return str(value)
    if hasattr(value, "dtype") and getattr(value.dtype, "kind", None) == "M":
        value = value.astype("datetime64[us]")  # finer ones would turn into integers
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A {kind} cannot be sent. Use numbers, strings, booleans, dates or None.")


def _without_nan(value: Any) -> Any:
    """Turn NaN into null, and Infinity into text, which the server refuses by its row and column."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
