"""Split-conformal intervals and sets (Papadopoulos and others, 2002; Sadinle, Lei and Wasserman, 2019).

A test row's miss is its absolute error, divided by the row's `error_scale` if the graph has that output; or
minus the probability given to its true class. A new row that is exchangeable with the n test rows misses by
at most the k-th smallest, with a chance of k / (n + 1) or more.
"""

import math
from fractions import Fraction
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import Costs, choose_classes
from modelkiln.models.common.types import Array, Record
from modelkiln.models.common.weights import Weights, deviation, effective_rows, mean

MAX_KEPT = 1000
# A row alone and in a batch can differ in their last digits, and rows tied with the limit must pass it.
SLACK = 1e-4


class Calibration(Record):
    """The test rows' misses (their nonconformity scores), from which intervals and sets are made."""

    rows: PositiveInt
    misses: list[float] = Field(min_length=1, max_length=MAX_KEPT)
    """Ascending. Number i of m, counted from 1, has the rank ⌈i × rows / m⌉."""
    strangers: NonNegativeInt = 0
    """The rows of a class that training lacked, which no set can hold."""
    spread: NonNegativeFloat = 0
    """The deviation of the squared errors, as a share of their mean."""
    never_negative: bool = Field(False, exclude_if=lambda never_negative: not never_negative)
    """Whether intervals end at zero, as the target was never below it."""
    further: list["Calibration"] = Field(default_factory=list, exclude_if=lambda further: not further)
    """With several targets, this is the calibration of the first, and these are those of the others."""

    @model_validator(mode="after")
    def _check_misses(self) -> Self:
        if max(len(self.misses), self.strangers) > self.rows or self.misses != sorted(self.misses):
            raise ValueError("`misses` must ascend, and be no more than `rows`")
        return self

    @classmethod
    def of(
        cls, answers: Array, y: Array, weights: Weights = None, scales: Array | None = None
    ) -> Self | None:
        """Calibrate on a regression's predictions, or a classifier's probabilities, for the test rows.

        Weighted rows give weighted quantiles, and count as their effective number.
        """
        scales = np.ones(y.shape) if scales is None else scales
        if y.ndim > 1:
            first, *further = (
                cls.of(answers[:, i], y[:, i], weights, scales[:, i]) for i in range(y.shape[1])
            )
            return first.model_copy(update={"further": further}) if first and all(further) else None
        if answers.ndim == 1:
            misses = np.abs(answers - y)
        else:  # a class that the model never saw has the index after its last
            misses = -np.pad(answers, [(0, 0), (0, 1)])[np.arange(len(y)), y]
        rows = len(y) if weights is None else round(effective_rows(weights))
        kept = min(rows, MAX_KEPT)
        ranks = -(-np.arange(1, kept + 1) * rows // kept)
        shortened = [float(f"{miss:.7g}") for miss in _at_ranks(misses / scales, weights, ranks).tolist()]
        if not math.isfinite(shortened[-1]):
            return None
        strangers = (
            math.ceil(round(rows * float(mean(y == answers.shape[1], weights)), 6)) if answers.ndim > 1 else 0
        )
        squares = (misses / (np.abs(misses).max() or 1)) ** 2
        spread = round(float(deviation(squares, weights) / (mean(squares, weights) or 1)), 3)
        return cls(rows=rows, misses=shortened, strangers=strangers, spread=spread)

    def ending_at_zero(self, never_negative: Array) -> Self:
        """The same, with no interval below zero for each target whose flag is set."""
        first, *others = ({"never_negative": flag} for flag in never_negative.ravel().tolist())
        further = [each.model_copy(update=flag) for each, flag in zip(self.further, others, strict=True)]
        return self.model_copy(update=first | {"further": further})

    def intervals(self, predictions: Array, half_widths: float | Array) -> Array:
        """[low, high] for each prediction."""
        floors = [0 if each.never_negative else -np.inf for each in (self, *self.further)]
        ends = predictions - half_widths, predictions + half_widths
        return np.stack([np.maximum(end, floors) for end in ends], axis=-1)

    def limit(self, coverage: float) -> float | Array:
        """The largest miss to allow for that coverage; with several targets, for each."""
        share = Fraction(str(coverage))  # as floats, 0.07 × 100 is above 7
        rank = math.ceil(share * (self.rows + 1))
        if rank > self.rows:
            raise Invalid(
                f"A `coverage` of {coverage} needs {math.ceil(share / (1 - share)):,} test rows, and this "
                f"version had {self.rows:,}. Ask for at most {self._max_coverage()}, or train with more "
                "rows or a larger `test_size`.",
                code="too_few_test_rows",
            )
        if rank > self.rows - self.strangers:
            raise Invalid(
                f"{self.strangers:,} of the {self.rows:,} test rows have a class that training lacked, and "
                f"no set can hold it. Ask for a `coverage` of at most {self._max_coverage()}, or train on "
                "all the classes.",
                code="unreachable_coverage",
            )
        miss = self.misses[(rank - 1) * len(self.misses) // self.rows]
        limit = miss + SLACK * abs(miss)
        return np.array([limit, *(each.limit(coverage) for each in self.further)]) if self.further else limit

    def _max_coverage(self) -> float:
        unit = 10 ** (len(str(self.rows)) + 1)
        return float((self.rows - self.strangers) * unit // (self.rows + 1) / unit)


def _at_ranks(misses: Array, weights: Weights, ranks: Array) -> Array:
    """The misses of these ascending ranks, of which the last stands for the largest miss."""
    order = np.argsort(misses)
    if weights is None:
        return np.asarray(misses[order[ranks - 1]])
    reached = np.cumsum(weights[order])
    return np.asarray(misses[order[np.searchsorted(reached, ranks / ranks[-1] * reached[-1])]])


def members(probabilities: Array, limit: float | Array, costs: Costs = None) -> Array:
    """Whether each class is in each row's set. The predicted one always is, so that no set is empty."""
    predicted = np.take_along_axis(probabilities, choose_classes(probabilities, costs)[:, None], axis=1)
    return np.asarray(probabilities >= np.minimum(-limit, predicted))
