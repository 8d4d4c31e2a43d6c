"""What a version remembers of its training columns, and how rows are counted against that.

Each column has a few events, which a row meets or not: its value is missing, is an unseen category, is at
most one of the cuts, or is one of the commonest categories. Text is measured by its length, and an image by
its brightness and its contrast.
"""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.types import Array, Batch, Record

MISSING, UNSEEN, FIRST_MARK, MAX_MARKS = 0, 1, 2, 12
EVENTS = FIRST_MARK + MAX_MARKS
IMAGE_MEASURES = [Input(name=name, type="number") for name in ("brightness", "contrast")]


class ColumnProfile(Record):
    cuts: list[float] = Field(default_factory=list)
    categories: list[str] = Field(default_factory=list)
    counts: list[NonNegativeInt] = Field(max_length=EVENTS)
    """Of the events, in their order."""


class Profile(Record):
    rows: PositiveInt
    columns: list[ColumnProfile]
    """In the order of `monitored_columns`."""

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for column in self.columns:
            events = FIRST_MARK + len(column.cuts) + len(column.categories)
            if len(column.counts) != events or max(column.counts) > self.rows:
                raise ValueError("each event needs one count, of no more than `rows`")
        return self

    def counts(self) -> Array:
        return np.array([column.counts + [0] * (EVENTS - len(column.counts)) for column in self.columns])


def monitored_columns(signature: Signature) -> list[Input]:
    """The columns whose drift is tracked: a table's own, or the measures of an image."""
    return IMAGE_MEASURES if signature.kind.is_image else signature.numbers + signature.strings


def to_measures(batch: Batch) -> Batch:
    """Replace images with their brightness and contrast. A table stays as it is."""
    if IMAGES not in batch:
        return batch
    images = batch[IMAGES]
    pixels, measures = images.reshape(len(images), -1), np.empty((2, len(images)))
    with np.errstate(over="ignore", invalid="ignore"):
        measures[0], measures[1] = pixels.sum(axis=1), np.vecdot(pixels, pixels)
        measures /= pixels.shape[1]
        for row in np.flatnonzero(np.isnan(measures[0])):  # an image with holes is measured by the rest
            known = pixels[row, ~np.isnan(pixels[row])]
            measures[:, row] = np.divide([known.sum(), known @ known], len(known))
        measures[1] -= measures[0] ** 2
    return {NUMBERS: measures.T}


def lengths(texts: Array) -> Array:
    """Each text's length, or NaN for a missing one."""
    return np.array([len(text) or np.nan for text in texts.tolist()])


class EventCounter:
    """Counts the events of a profile in rows that have been through `to_measures`."""

    def __init__(self, signature: Signature, profile: Profile) -> None:
        self._cuts = np.array([c.cuts + [np.nan] * (MAX_MARKS - len(c.cuts)) for c in profile.columns])
        self._numbers = len(monitored_columns(signature)) - len(signature.strings)
        self._events = [
            None
            if column.type == "text"
            else dict.fromkeys(column.categories or (), EVENTS)  # known, but too rare for an event
            | {category: FIRST_MARK + i for i, category in enumerate(own.categories)}
            | {"": MISSING}
            for column, own in zip(signature.strings, profile.columns[self._numbers :], strict=True)
        ]

    def count(self, batch: Batch) -> Array:
        """How many rows meet each event, as (columns, EVENTS)."""
        counts = np.zeros((len(self._cuts), EVENTS), int)
        if self._numbers:
            self._count_numbers(batch[NUMBERS], slice(self._numbers), counts)
        for position, events in enumerate(self._events):
            values, at = batch[STRINGS][:, position], self._numbers + position
            if events is None:
                self._count_numbers(lengths(values)[:, None], slice(at, at + 1), counts)
            else:
                met = [events.get(value, UNSEEN) for value in values.tolist()]
                counts[at] = np.bincount(met, minlength=EVENTS)[:EVENTS]
        return counts

    def _count_numbers(self, values: Array, columns: slice, counts: Array) -> None:
        counts[columns, MISSING] = np.isnan(values).sum(axis=0)
        counts[columns, FIRST_MARK:] = (values[:, :, None] <= self._cuts[columns]).sum(axis=0)
