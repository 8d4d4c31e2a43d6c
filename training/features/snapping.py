"""Makes the numbers that a generator draws like real ones."""

import numpy as np

from modelkiln.models.artifact.signature import Input
from modelkiln.models.common.types import Array
from modelkiln.training.features.identifiers import near_unique
from modelkiln.training.features.scaling import ColumnStats
from modelkiln.training.graph import Graph, Value

MIN_FREE_SHARE = 0.1
LARGEST_WHOLE = 2.0**52


class Snapping:
    """Keeps each column within its range, and whole if it was.

    Where nearly every row has its own number, such as an account's or a salary, no sample gets one of those.
    """

    def __init__(self, columns: list[Input], values: Array, stats: ColumnStats) -> None:
        self._whole = ((values == values.round()) | np.isnan(values)).all(axis=0)
        self._low, self._high = stats.low.copy(), stats.high.copy()
        skips = [np.zeros(1, np.int64)] * len(columns)
        for i, column in enumerate(columns):
            numbers = near_unique(values[:, i]) if column.type == "number" else None
            if numbers is None:
                continue
            # Samples pile up on the bounds, so these must be no row's own.
            self._low[i], self._high[i] = numbers[:2].mean(), numbers[-2:].mean()
            if self._whole[i] and np.abs(numbers).max() < LARGEST_WHOLE:
                skips[i] = _skips(numbers.astype(np.int64))
                self._low[i], self._high[i] = numbers[0], _last_free(int(numbers[-1]), skips[i])
        self._moduli = np.array([len(each) for each in skips])
        self._starts, self._skips = self._moduli.cumsum() - self._moduli, np.concatenate(skips)
        self._skipping = self._moduli > 1

    def apply(self, values: Array) -> Array:
        values = np.where(self._whole, values.round(), values).clip(self._low, self._high)
        remainders = np.where(self._skipping, values, 0).astype(np.int64) % self._moduli
        return np.asarray(values + self._skips[self._starts + remainders])

    def build(self, graph: Graph, values: Value) -> Value:
        """`apply` in ONNX operators."""
        op = graph.op
        values = op.Where(graph.constant(self._whole, bool), op.Round(values), values)
        values = op.Min(op.Max(values, graph.constant(self._low)), graph.constant(self._high))
        if not self._skipping.any():
            return values
        whole = op.Where(graph.constant(self._skipping, bool), values, graph.constant(0))
        remainders = op.Mod(graph.cast(whole, np.int64), graph.indexes(self._moduli))
        places = op.Add(remainders, graph.indexes(self._starts))
        return op.Add(
            values, graph.cast(op.Gather(graph.constant(self._skips, np.int32), places), np.float64)
        )


def _skips(numbers: Array) -> Array:
    """For each remainder of a division, how far it is up to the next one that none of these numbers leaves.

    The divisor is the smallest power of two that leaves a tenth of the remainders free. Most remainders are
    then taken, so the table does not tell which numbers occurred, as a list of them would.
    """
    modulus = 2
    while np.count_nonzero(np.bincount(numbers % modulus)) > (1 - MIN_FREE_SHARE) * modulus:
        modulus *= 2
    remainders = np.arange(modulus)
    free = np.setdiff1d(remainders, numbers % modulus)
    return np.asarray(np.r_[free, free[0] + modulus][np.searchsorted(free, remainders)] - remainders)


def _last_free(number: int, skips: Array) -> int:
    """The greatest number up to this one that is not skipped."""
    while skips[number % len(skips)]:
        number -= 1
    return number
