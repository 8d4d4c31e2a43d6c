"""What the clustering trainers share."""

import contextlib
from datetime import timedelta
from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.linear import MAX_LISTED
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.export.input_summary import EPOCH


def count_different(x: Array, enough: int) -> int:
    """How many different rows there are, up to `enough`."""
    seen = set()
    for row in x:
        seen.add((row + 0.0).tobytes())  # the sum turns −0 into 0
        if len(seen) == enough:
            break
    return len(seen)


def check_different(x: Array, count: int, field: str) -> None:
    if (different := count_different(x, count)) < count:
        raise Invalid(f"`params.{field}` is {count}, and only {different} of the training rows differ.")


def as_inputs(data: TrainingSet, points: Array) -> list[Any] | None:
    """Points in the user's columns and units, with each column's commonest category; or as images."""
    if points.size > MAX_LISTED:
        return None
    signature, parts = data.signature, data.features.restore(points, snap=False)
    if signature.image:
        return list(parts[IMAGES].reshape(-1, *signature.image.shown_shape).tolist())
    columns = {
        column.name: [_cell(column, value, data) for value in parts[part][:, i].tolist()]
        for part, group in ((NUMBERS, signature.numbers), (STRINGS, signature.strings))
        for i, column in enumerate(group)
    }
    return [{c.name: columns[c.name][i] for c in signature.inputs} for i in np.arange(len(points))]


def _cell(column: Input, value: Any, data: TrainingSet) -> Any:
    if column.type != "datetime":
        return None if value == "" else value
    with contextlib.suppress(OverflowError):
        moment = (EPOCH + timedelta(seconds=round(value))).isoformat().replace("+00:00", "Z")
        return moment[11:-1] if column.name in data.signature.reading.times else moment
