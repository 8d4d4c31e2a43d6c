"""Files that hold a line of JSON and then npy arrays, for passing work between processes without a pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from modelkiln.models.common.types import Array, Batch


def save_arrays(path: Path, notes: dict[str, Any], arrays: Batch) -> None:
    """Write plain values, and arrays of numbers or strings."""
    strings, numbered = dict[str, list[str] | None](), []
    for name, values in arrays.items():
        strings[name], values = number_strings(values) if values.dtype.hasobject else (None, values)
        numbered.append(values)
    header = json.dumps({"strings": strings, "notes": notes}, default=lambda value: value.tolist())
    with path.open("wb") as file:
        file.write(header.encode() + b"\n")
        for values in numbered:
            np.save(file, values, allow_pickle=False)


def load_arrays(path: Path) -> tuple[dict[str, Any], Batch]:
    with path.open("rb") as file:
        header, arrays = json.loads(file.readline()), Batch()
        for name, strings in header["strings"].items():
            values = np.load(file, allow_pickle=False)
            arrays[name] = values if strings is None else np.array(strings, object)[values]
    return header["notes"], arrays


def number_strings(values: Array) -> tuple[list[str], Array]:
    """The distinct strings of an array, and the array with each one's position in its place."""
    cells = values.ravel().tolist()
    positions = {text: position for position, text in enumerate(dict.fromkeys(cells))}
    numbered = np.fromiter(map(positions.__getitem__, cells), "<i4", len(cells))
    return list(positions), numbered.reshape(values.shape)
