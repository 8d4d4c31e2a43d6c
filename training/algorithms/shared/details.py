"""Writes fitted parameters in the user's own columns and units, for a model's `details`."""

from datetime import datetime, timedelta
from typing import Any

from modelkiln.models.artifact.signature import Input
from modelkiln.models.common.types import Array
from modelkiln.training.core.contract import TrainingSet

MAX_LISTED = 200_000  # values; more would swell every copy of the manifest


def coefficients(data: TrainingSet, weights: Array, biases: Array, names: list[str]) -> dict[str, Any]:
    """Describe linear functions, (k, features): one as it is, several under their names."""
    unscaled = data.features.in_own_units(weights, biases)
    slopes = by_name(unscaled.names, unscaled.slopes)
    return {
        "coefficients": slopes and one_or_named(slopes, names),
        "intercept": one_or_named(unscaled.intercepts.tolist(), names),
    }


def by_name(names: list[str], matrix: Array) -> list[dict[str, float]] | None:
    """Return an object for each row; None for pixels, or if there are too many values."""
    if not names or matrix.size > MAX_LISTED:
        return None
    return [dict(zip(names, row, strict=True)) for row in matrix.tolist()]


def one_or_named(values: list[Any], names: list[str]) -> Any:
    return values[0] if len(values) == 1 else dict(zip(names, values, strict=True))


def as_inputs(data: TrainingSet, points: Array) -> list[Any] | None:
    """Write points of the feature space as rows, with each column's commonest category, or as images."""
    if points.size > MAX_LISTED or not data.features.restorable:
        return None

    def cells(column: Input, values: Array) -> list[Any]:
        if column.type == "datetime":
            return [_iso(value, with_date=data.signature.is_date(column)) for value in values.tolist()]
        return [None if value == "" else value for value in values.tolist()]

    rows = data.signature.kind.to_rows(data.features.restore(points, snap=False), cells)
    return rows if isinstance(rows, list) else list(rows.tolist())


def _iso(seconds: float, *, with_date: bool) -> str | None:
    try:
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(seconds))
    except OverflowError:
        return None
    return f"{moment.isoformat()}Z" if with_date else moment.time().isoformat()
