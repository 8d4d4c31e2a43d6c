"""Each column's distribution in the training rows and in recent traffic, from the counts kept for drift."""

from itertools import pairwise

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.artifact.drift_profile import (
    FIRST_MARK,
    MISSING,
    ColumnProfile,
    Profile,
    monitored_columns,
)
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.types import Array, ColumnType
from modelkiln.models.dataset.distribution import Bin
from modelkiln.models.monitoring.drift_window import Slice


class ComparedBin(Bin):
    training: float = Field(description="Its share of the training rows.")
    recent: float = Field(description="Its share of the latest rows.")


class ComparedColumn(BaseModel):
    name: str
    type: ColumnType = Field(description="The bins of a text are ranges of its length.")
    bins: list[ComparedBin]


class DriftBins(BaseModel):
    rows: int = Field(description="How many of the latest rows were counted.")
    columns: list[ComparedColumn]


def compare_bins(signature: Signature, profile: Profile, window: list[Slice]) -> DriftBins:
    trained, rows = profile.counts(), sum(each.rows for each in window)
    recent = sum((each.counts.astype(int) for each in window), np.zeros_like(trained))
    columns = []
    for i, (column, own) in enumerate(zip(monitored_columns(signature), profile.columns, strict=True)):
        before = _rows_in_bins(own, trained[i], profile.rows) / profile.rows
        after = _rows_in_bins(own, recent[i], rows) / max(rows, 1)
        bins = [
            ComparedBin(**dict(each), training=round(share, 4), recent=round(recent_share, 4))
            for each, share, recent_share in zip(_bins(own), before.tolist(), after.tolist(), strict=True)
        ]
        columns.append(ComparedColumn(name=column.name, type=column.type, bins=bins))
    return DriftBins(rows=rows, columns=columns)


def _bins(column: ColumnProfile) -> list[Bin]:
    """The ranges between and beyond the cuts, or the commonest categories and the others; then the gaps."""
    if column.cuts:
        bins = [Bin(kind="range", low=low, high=high) for low, high in pairwise([None, *column.cuts, None])]
    else:
        bins = [*(Bin(kind="value", value=category) for category in column.categories), Bin(kind="other")]
    return [*bins, Bin(kind="missing")]


def _rows_in_bins(column: ColumnProfile, events: Array, rows: int) -> Array:
    """From the counts of a column's events to those of its `_bins`."""
    marked = events[FIRST_MARK : len(column.counts)]
    if column.cuts:  # each cut counts all the rows up to it
        marked = np.diff(marked, prepend=0)
    return np.array([*marked, rows - events[MISSING] - marked.sum(), events[MISSING]])
