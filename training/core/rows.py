"""A job's rows, and their split into training rows and test rows."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.artifact.signature import STRINGS, Signature
from modelkiln.models.common.types import Array, Batch, row_chunks, take_rows
from modelkiln.models.evaluation.fingerprints import fingerprints
from modelkiln.models.jobs.task import Target, Task
from modelkiln.training.core.splits import Parts, Splitter, hold_out

PARTIAL_COLUMNS = 4


@dataclass
class Rows:
    """Some rows: their inputs, their target, and the rule by which they may be split."""

    inputs: Batch
    target: Target
    splitter: Splitter = field(default_factory=Splitter)
    unlabelled: "Rows | None" = None
    """Further rows, whose target is blank."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: slice | Array) -> "Rows":
        return Rows(take_rows(self.inputs, rows), self.target.take(rows), self.splitter.take(rows))

    def evenly_spaced(self, most: int) -> "Rows":
        """Every k-th row, for the smallest k that leaves at most so many."""
        return self.take(slice(None, None, math.ceil(len(self) / most)))

    def sample(self, most: int, seed: int) -> "Rows":
        """About `most` of the rows, with each class's share kept."""
        if len(self) <= most:
            return self
        rows, _ = hold_out(self.target.strata, 1 - most / len(self), seed)
        return replace(self.take(rows), unlabelled=self.unlabelled and self.unlabelled.evenly_spaced(most))

    def folds(self, count: int, seed: int) -> list[Parts]:
        return self.splitter.folds(self.target.strata, count, seed)

    def partition(self, kept: Array, held: Array, *, in_place: bool = False) -> tuple["Rows", "Rows"]:
        """The kept rows and the held-out ones. Unlabelled rows are kept, unless their group or time is held.

        With `in_place`, the kept rows are written over these, which spares the memory of a copy.
        """
        test = self.take(held)
        if in_place:
            inputs = {name: _compact(values, kept) for name, values in self.inputs.items()}
            train = Rows(inputs, self.target.take(kept), self.splitter.take(kept))
        else:
            train = self.take(kept)
        if self.unlabelled:
            train.unlabelled = self.unlabelled.take(self.unlabelled.splitter.apart_from(test.splitter))
        return train, test

    def fingerprints(self) -> Array:
        return fingerprints(self.inputs.values())

    def partial_fingerprints(self) -> Array:
        """A hash of a few columns, which tells most rows apart at a fraction of the cost of reading all."""
        flat = (values.reshape(len(values), -1) for values in self.inputs.values())
        return fingerprints(values[:, values.shape[1] // 2 :][:, :PARTIAL_COLUMNS] for values in flat)

    def repeat_by_chance(self) -> bool:
        """Whether the columns allow so few different rows that equal ones are no sign of copying."""
        possible_rows = 1
        for values in self.inputs.values():
            for column in values.reshape(len(values), -1).T:
                possible_rows *= len(pd.unique(column))
                if possible_rows > 100 * len(self):
                    return False
        return True


def _compact(values: Array, rows: Array) -> Array:
    """Move these rows to the front. `rows` ascend, so none is overwritten before it has moved."""
    kept = values[: len(rows)]
    for chunk in row_chunks(len(rows), values[0].size):
        kept[chunk] = values[rows[chunk]]
    return kept


@dataclass
class Split:
    """A job's training rows and test rows. Their task has the classes of the training rows alone."""

    signature: Signature
    train: Rows
    test: Rows | None
    full_target: Target
    """That of the training rows and then the test rows, with the classes of both."""
    unlabelled: Rows | None
    """All the rows that have no target."""
    order_by: str | None
    """The column by which the test rows are the latest, if they are."""

    @classmethod
    def of(
        cls,
        signature: Signature,
        train: Rows,
        test: Rows | None,
        unlabelled: Rows | None,
        order_by: str | None,
    ) -> "Split":
        """From rows whose task may have classes that the training rows lack."""
        full_target = train.target
        if test:
            full_target = train.target.followed_by(test.target)
            present = train.target.present_classes
            train = replace(train, target=train.target.with_only(present))
            test = replace(test, target=test.target.with_only(present))
        return cls(signature, train, test, full_target, unlabelled, order_by)

    @property
    def task(self) -> Task:
        return self.train.target.task

    def all_rows(self) -> Rows:
        """The training rows and then the test rows, with the classes of both."""
        assert self.test is not None
        train, test, test_splitter = self.train, self.test, self.test.splitter
        if train.splitter.units is not None and test_splitter.units is None:
            # A test dataset's rows are groups of one.
            test_splitter = Splitter(train.splitter.units.max() + 1 + np.arange(len(test)))
        inputs = join_batches([train.inputs, test.inputs])
        return Rows(inputs, self.full_target, train.splitter.followed_by(test_splitter), self.unlabelled)

    def for_all_classes(self, values: Array, fill: float) -> Array:
        """Widen the last axis from the training rows' classes to all of them."""
        classes = self.full_target.task.classes
        widened = np.full((*values.shape[:-1], len(classes)), float(fill))
        widened[..., [classes.index(label) for label in self.task.classes]] = values
        return widened

    def with_signature(self, signature: Signature) -> "Split":
        """The same rows, for a signature that has fewer of the string columns."""
        names = [column.name for column in self.signature.strings]
        kept = [names.index(column.name) for column in signature.strings]

        def narrowed(rows: Rows) -> Rows:
            inputs = {name: values for name, values in rows.inputs.items() if name != STRINGS}
            if kept:
                inputs[STRINGS] = rows.inputs[STRINGS][:, kept]
            return replace(rows, inputs=inputs, unlabelled=rows.unlabelled and narrowed(rows.unlabelled))

        test, unlabelled = self.test and narrowed(self.test), self.unlabelled and narrowed(self.unlabelled)
        return replace(
            self, signature=signature, train=narrowed(self.train), test=test, unlabelled=unlabelled
        )
