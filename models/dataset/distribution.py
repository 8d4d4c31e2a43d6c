"""How a column's values are spread: a histogram, or its commonest values."""

from collections import Counter
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.common.types import Array

MAX_BINS = 16
LONGEST_VALUE = 80


def _is_none(value: object) -> bool:
    return value is None


class Bin(BaseModel):
    """Some of a column's values. Dates are seconds since 1970, and booleans are 0 and 1."""

    kind: Literal["range", "value", "other", "missing"]
    value: float | str | None = Field(None, exclude_if=_is_none)
    low: float | None = Field(None, exclude_if=_is_none, description="Of a range, unless it is open below.")
    high: float | None = Field(None, exclude_if=_is_none, description="Of a range, unless it is open above.")


class CountedBin(Bin):
    rows: int


def numbers_distribution(ordered: Array, distinct: int) -> list[CountedBin]:
    """Equal ranges of sorted numbers or, where they take few values, each of those."""
    if distinct <= MAX_BINS:
        values, counts = np.unique(ordered, return_counts=True)
        pairs = zip(values.tolist(), counts.tolist(), strict=True)
        return [CountedBin(kind="value", value=value, rows=rows) for value, rows in pairs]
    steps = np.linspace(0, 1, MAX_BINS + 1)
    # A weighted mean of the ends cannot overflow, as their difference can. Rounding may disturb its order.
    edges = np.sort(ordered[0] * (1 - steps) + ordered[-1] * steps)
    counts = np.diff([0, *np.searchsorted(ordered, edges[1:-1], "right"), len(ordered)])
    return [
        CountedBin(kind="range", low=low, high=high, rows=rows)
        for (low, high), rows in zip(pairwise(edges.tolist()), counts.tolist(), strict=True)
    ]


def strings_distribution(counts: Counter[str]) -> list[CountedBin]:
    """The commonest values, and then all others together."""
    commonest = counts.most_common(MAX_BINS)
    bins = [CountedBin(kind="value", value=value[:LONGEST_VALUE], rows=rows) for value, rows in commonest]
    if others := counts.total() - sum(rows for _, rows in commonest):
        bins.append(CountedBin(kind="other", rows=others))
    return bins
