"""The rows of a job, split into those to learn from and those kept for the test."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.artifact.signature import STRINGS, Signature
from modelkiln.models.common.types import Array, Batch, Label, row_chunks, take_rows
from modelkiln.training.core.splits import Splitter, hold_out


@dataclass
class Examples:
    inputs: Batch
    y: Array
    """Indexes of classes, or a regression's target; zeros where there is no target."""
    ties: Splitter = field(default_factory=Splitter)
    unlabelled: "Examples | None" = None
    """Further rows, whose target is blank."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "Examples":
        return Examples(take_rows(self.inputs, rows), self.y[rows], self.ties.take(rows))

    def strata(self, classes: list[Label]) -> Array:
        return self.y if classes else np.zeros(len(self), int)

    def sample(self, most: int, classes: list[Label], seed: int) -> "Examples":
        """About `most` of the rows, with each class's share kept."""
        if len(self) <= most:
            return self
        rows, _ = hold_out(self.strata(classes), 1 - most / len(self), seed)
        others = self.unlabelled
        return replace(
            self.take(rows),
            unlabelled=others and others.take(slice(None, None, math.ceil(len(others) / most))),
        )

    def parted(self, kept: Array, held: Array, *, consume: bool = False) -> tuple["Examples", "Examples"]:
        """The unlabelled rows go with those kept, unless their group or time is held out.

        With `consume`, the kept rows are written over these, which spares the memory of a copy.
        """
        test = self.take(held)
        if consume:
            inputs = {name: _moved_up(values, kept) for name, values in self.inputs.items()}
            train = Examples(inputs, self.y[kept], self.ties.take(kept))
        else:
            train = self.take(kept)
        if others := self.unlabelled:
            train.unlabelled = others.take(others.ties.apart_from(test.ties))
        return train, test


def _moved_up(values: Array, rows: Array) -> Array:
    """`rows` ascend, so none is overwritten before it has moved."""
    kept = values[: len(rows)]
    for piece in row_chunks(len(rows), values[0].size):
        kept[piece] = values[rows[piece]]
    return kept


@dataclass
class Split:
    signature: Signature
    classes: list[Label]
    """Those of the training rows."""
    train: Examples
    test: Examples | None
    """A class that only the test rows have has the index `len(classes)`."""
    all_classes: list[Label]
    all_y: Array
    """Of the training rows and then the test rows, with indexes into `all_classes`."""
    unlabelled: Examples | None
    """All the rows that have no target."""
    order_by: str | None
    """The column by which the test rows are the latest, if they are."""

    @classmethod
    def of(
        cls,
        signature: Signature,
        classes: list[Label],
        train: Examples,
        test: Examples | None,
        unlabelled: Examples | None,
        order_by: str | None,
    ) -> "Split":
        """From rows whose targets index `classes`, some of which the training rows may lack."""
        all_y, learned = np.r_[train.y, test.y] if test else train.y, classes
        if test and classes and len(present := np.unique(train.y)) < len(classes):
            codes = np.full(len(classes), len(present))
            codes[present] = np.arange(len(present))
            train.y, test.y, learned = codes[train.y], codes[test.y], [classes[i] for i in present]
        return cls(signature, learned, train, test, classes, all_y, unlabelled, order_by)

    def all_rows(self) -> Examples:
        """The training rows and then the test rows, with indexes into `all_classes`."""
        assert self.test is not None
        train, test, ties = self.train, self.test, self.test.ties
        if train.ties.units is not None and ties.units is None:  # a test dataset's rows are groups of one
            ties = Splitter(train.ties.units.max() + 1 + np.arange(len(test)))
        return Examples(
            join_batches([train.inputs, test.inputs]),
            self.all_y,
            train.ties.followed_by(ties),
            self.unlabelled,
        )

    def for_all_classes(self, values: Array, otherwise: float) -> Array:
        """Widens the last axis from `classes` to `all_classes`."""
        widened = np.full((*values.shape[:-1], len(self.all_classes)), float(otherwise))
        widened[..., [self.all_classes.index(label) for label in self.classes]] = values
        return widened

    def taking(self, signature: Signature) -> "Split":
        """For a signature that has fewer of the string columns."""
        names = [column.name for column in self.signature.strings]
        kept = [names.index(column.name) for column in signature.strings]

        def narrowed(examples: Examples) -> Examples:
            inputs = {name: values for name, values in examples.inputs.items() if name != STRINGS}
            if kept:
                inputs[STRINGS] = examples.inputs[STRINGS][:, kept]
            others = examples.unlabelled
            return replace(examples, inputs=inputs, unlabelled=others and narrowed(others))

        test, others = self.test and narrowed(self.test), self.unlabelled and narrowed(self.unlabelled)
        return replace(self, signature=signature, train=narrowed(self.train), test=test, unlabelled=others)
