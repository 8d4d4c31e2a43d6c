"""Split-conformal intervals and sets (Papadopoulos and others, 2002; Sadinle, Lei and Wasserman, 2019).

A test row's miss is its absolute error, or minus the probability given to its true class. A new row that is
exchangeable with the n test rows misses by at most the k-th smallest, with a chance of k / (n + 1) or more.
"""

import math
from fractions import Fraction
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import Costs, choose_classes
from modelkiln.models.common.types import Array, Record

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
    """The deviation of the squared misses, as a share of their mean."""

    @model_validator(mode="after")
    def _check_misses(self) -> Self:
        if max(len(self.misses), self.strangers) > self.rows or self.misses != sorted(self.misses):
            raise ValueError("`misses` must ascend, and be no more than `rows`")
        return self

    @classmethod
    def of(cls, answers: Array, y: Array) -> Self | None:
        """Calibrate on a regression's predictions, or a classifier's probabilities, for the test rows."""
        if answers.ndim == 1:
            misses = np.abs(answers - y)
        else:  # a class that the model never saw has the index after its last
            misses = -np.pad(answers, [(0, 0), (0, 1)])[np.arange(len(y)), y]
        rows, kept = len(y), min(len(y), MAX_KEPT)
        ranks = -(-np.arange(1, kept + 1) * rows // kept)
        shortened = [float(f"{miss:.7g}") for miss in np.sort(misses)[ranks - 1].tolist()]
        if not math.isfinite(shortened[-1]):
            return None
        strangers = np.count_nonzero(y == answers.shape[1]) if answers.ndim > 1 else 0
        squares = (misses / (np.abs(misses).max() or 1)) ** 2
        spread = round(squares.std() / (squares.mean() or 1), 3)
        return cls(rows=rows, misses=shortened, strangers=strangers, spread=spread)

    def limit(self, coverage: float) -> float:
        """The largest miss to allow for that coverage."""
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
        return miss + SLACK * abs(miss)

    def _max_coverage(self) -> float:
        unit = 10 ** (len(str(self.rows)) + 1)
        return float((self.rows - self.strangers) * unit // (self.rows + 1) / unit)


def intervals(predictions: Array, limit: float) -> Array:
    return np.add.outer(predictions, [-limit, limit])


def members(probabilities: Array, limit: float, costs: Costs = None) -> Array:
    """Whether each class is in each row's set. The predicted one always is, so that no set is empty."""
    predicted = np.take_along_axis(probabilities, choose_classes(probabilities, costs)[:, None], axis=1)
    return np.asarray(probabilities >= np.minimum(-limit, predicted))
