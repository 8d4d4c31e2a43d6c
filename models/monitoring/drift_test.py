"""Compares the counts of recent traffic with those of the training rows."""

import math
from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel, Field, computed_field

from modelkiln.models.artifact.drift_profile import FIRST_MARK, MISSING, UNSEEN, Profile, monitored_columns
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.types import Array
from modelkiln.models.monitoring.drift_window import Slice

FALSE_ALARMS = 0.02
MIN_ROWS, MIN_SCORE = 30, 0.05
LONG_SPAN_SECONDS = 15 * 365.2425 * 86_400
"""Dates whose middle 80% span this much, as birth dates do, hardly change by the passing of time."""


class ColumnDrift(BaseModel):
    name: str
    score: float = Field(description="The largest change in a share of the rows, from 0 to 1.")
    drifted: bool
    missing: int = Field(description="The rows that have no value here.")
    unseen: int = Field(description="The rows with a category that the model did not learn.")


class Drift(BaseModel):
    rows: int = Field(description="How many of the latest rows were compared.")
    drifted: bool
    columns: list[ColumnDrift]
    last_seen: datetime | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def enough_rows(self) -> bool:
        """Whether there are rows enough to tell. Until then `drifted` is false, and means nothing."""
        return self.rows >= MIN_ROWS

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """The verdict as a sentence."""
        if not self.enough_rows:
            return f"Cannot tell yet: drift needs {MIN_ROWS} scored rows, and this version has {self.rows}."
        return f"The last {self.rows:,} rows {'have drifted' if self.drifted else 'show no drift'}."


def detect_drift(signature: Signature, profile: Profile, window: list[Slice]) -> Drift:
    """Test each column's events in the window against the training rows, by a likelihood ratio."""
    trained, rows = profile.counts(), sum(each.rows for each in window)
    counts = sum((each.counts.astype(int) for each in window), np.zeros_like(trained))
    # The rows that each event is counted among, and whether a rise or a fall in its share is a change.
    among, trained_among = np.full(counts.shape, rows), np.full(counts.shape, profile.rows)
    rises, falls = np.ones((2, *counts.shape), bool)
    falls[:, UNSEEN] = False  # fewer than expected are no drift: the training rows themselves have none
    for i, (column, own) in enumerate(zip(monitored_columns(signature), profile.columns, strict=True)):
        if column.unused:
            rises[i] = falls[i] = False
        elif signature.is_date(column) and own.cuts:
            if own.cuts[-2] - own.cuts[1] < LONG_SPAN_SECONDS:
                falls[i, FIRST_MARK:] = False  # as time moves on, fewer rows lie before each cut
                continue
            # Only the rows up to the last decile are compared, since time adds to those after it.
            last = FIRST_MARK + len(own.cuts) - 2
            among[i, FIRST_MARK:last], trained_among[i, FIRST_MARK:last] = counts[i, last], trained[i, last]
            falls[i, last:] = False
    shifts = counts / among.clip(1) - trained / trained_among.clip(1)
    changes = np.abs(shifts) * (np.where(shifts > 0, rises, falls) & (among > 0))
    # Chance reaches a log-likelihood ratio of t with a probability of about 2 exp(-t) at most (Chernoff's
    # bound), and every event of every column has its part of the false alarms (Bonferroni).
    events = sum(len(column.counts) for column in profile.columns)
    log_ratio = _log_likelihood(counts, among) + _log_likelihood(trained, trained_among)
    log_ratio -= _log_likelihood(counts + trained, among + trained_among)
    drifted = (log_ratio > math.log(2 * events / FALSE_ALARMS)) & (changes >= MIN_SCORE) & (among >= MIN_ROWS)
    columns = {
        column.name: ColumnDrift(
            name=column.name,
            score=round(changes[i].max(), 4),
            drifted=drifted[i].any(),
            missing=counts[i, MISSING],
            unseen=0 if column.unused else counts[i, UNSEEN],
        )
        for i, column in enumerate(monitored_columns(signature))
    }
    return Drift(
        rows=rows,
        drifted=drifted.any(),
        columns=[columns[column.name] for column in signature.inputs] or list(columns.values()),
        last_seen=datetime.fromtimestamp(window[-1].time, UTC) if window else None,
    )


def _log_likelihood(counts: Array, rows: Array) -> Array:
    """The log-likelihood of counts among these rows, at their own rate."""
    both = np.stack([counts, rows - counts])
    return np.asarray((both * np.log(both.clip(1) / rows.clip(1))).sum(axis=0))
