"""A table's columns as variables with a few states each, and the way back from a state to a value.

Each variable's last state is the gap, whether or not a training row had one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.common.types import Array
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.features.encoders import DAY
from modelkiln.training.features.identifiers import near_unique
from modelkiln.training.graph import Graph, Value

MAX_POINT_MASSES, MAX_INTERVALS = 48, 16  # of one state
DECIMAL_UNITS, DATE_UNITS = (1, 0.1, 0.01, 0.001, 0.0001), (DAY, 3600, 60)
MOST = 0.75  # ages are drawn in whole years, though a few were given as halves


class Pieces(NamedTuple):
    """How the numbers of one state are spread: evenly within each piece. A point mass has no width."""

    lows: Array
    highs: Array
    rows: Array
    resolutions: Array
    """What each one's samples are multiples of; 0 if they are not rounded."""


@dataclass
class Binned:
    """A column of numbers, cut into states."""

    column: Array
    is_date: bool
    cuts: Array
    """A number's state is how many of these it exceeds."""
    starts: Array
    """The position among the distinct values at which each state but the first begins."""
    distinct: int

    @cached_property
    def pieces(self) -> list[Pieces]:
        """For each state, the gap too. They cost far more than the cuts, and only a sampler needs them."""
        present = self.column[~np.isnan(self.column)]
        nothing = Pieces(np.zeros(1), np.zeros(1), np.ones(1), np.zeros(1))
        if not len(present):
            return [nothing, nothing]
        values, counts = np.unique(present, return_counts=True)
        ordered = np.repeat(values, counts)
        # The outermost rows stand out most, so a piece ends at their mean, and not at the last of them.
        ends = ordered[:MIN_ROWS].mean(), ordered[-MIN_ROWS:].mean()
        # Where nearly every row has its own number, rounded samples would meet real ones.
        units = DATE_UNITS if self.is_date else DECIMAL_UNITS if near_unique(present) is None else ()
        bounds = pairwise([0, *self.starts, len(values)])
        return [*(_pieces(values[a:b], counts[a:b], ends, units) for a, b in bounds), nothing]


def bin_numbers(column: Array, bins: int, *, is_date: bool) -> Binned:
    """Cut a column into about `bins` states of equally many rows. A very common value has its own."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    starts = _state_starts(values, counts, bins) if len(values) else np.empty(0, int)
    return Binned(column, is_date, values[starts - 1] / 2 + values[starts] / 2, starts, len(values))


def _state_starts(values: Array, counts: Array, bins: int) -> Array:
    """The position among the distinct values at which each state but the first begins."""
    before, total = counts.cumsum() - counts, counts.sum()
    # Zero often means "none", and so is unlike the small values beside it.
    alone = (counts >= MIN_ROWS) & ((counts >= total / bins / 2) | (values == 0) | (len(values) <= bins))
    starts = {*np.flatnonzero(alone), *np.flatnonzero(alone) + 1}
    # Bin the other rows among themselves, so that a value which most rows hold does not use up the bins.
    others = np.where(alone, 0, counts)
    count = max(bins - int(alone.sum()), bins // 2)
    quantile = (others.cumsum() - others / 2) * count // (others.sum() + 1)
    starts |= {*np.flatnonzero(np.diff(quantile)) + 1}
    kept = [0]
    for start in sorted(starts - {len(values)}):
        if min(before[start] - before[kept[-1]], total - before[start]) >= MIN_ROWS:
            kept.append(start)
    return np.array(kept[1:], int)


def _pieces(values: Array, counts: Array, ends: tuple[float, float], units: tuple[float, ...]) -> Pieces:
    """A point mass for each value that several rows share, and intervals of several rows for the others."""
    commonest = np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]
    shared = commonest[counts[commonest] >= MIN_ROWS]
    others = np.repeat(np.delete(values, shared), np.delete(counts, shared))
    count = min(len(others) // MIN_ROWS, MAX_INTERVALS) or (0 if len(shared) else 1)
    edges = np.quantile(others, np.linspace(0, 1, count + 1)).clip(*ends) if count else np.empty(0)
    rows = np.r_[counts[shared], np.full(count, len(others) / max(count, 1))]
    resolutions = np.repeat([0.0, _resolution(others, units)], [len(shared), count])
    return Pieces(np.r_[values[shared], edges[:-1]], np.r_[values[shared], edges[1:]], rows, resolutions)


def _resolution(values: Array, units: tuple[float, ...]) -> float:
    """The coarsest of the units that most of these values are multiples of, or else 0."""
    for unit in units if len(values) else ():
        multiples = values / unit
        if np.mean(np.isclose(multiples, multiples.round(), rtol=1e-12, atol=0)) >= MOST:
            return unit
    return 0


class Columns:
    """A training set's columns as variables: its numbers or pixels, and then its categories."""

    def __init__(self, data: TrainingSet, bins: int) -> None:
        signature, features = data.signature, data.features
        self._width, self._groups, self.has_flags = data.x.shape[1], features.one_hot, not signature.image
        pixels = [f"pixel_{place + 1}" for place in range(self._width if signature.image else 0)]
        self.names = pixels or [column.name for column in (*signature.numbers, *signature.strings)]
        self._count = len(self.names) - len(self._groups)
        dates = {column.name for column in signature.numbers if column.type == "datetime"}
        self.numbers = [
            bin_numbers(column, bins, is_date=name in dates)
            for name, column in zip(self.names, self._with_gaps(data.x).T, strict=False)
        ]
        self.sizes = [len(each.cuts) + 2 for each in self.numbers]
        """How many states each variable has."""
        self.sizes += [group.stop - group.start + 1 for group in self._groups]

    def _with_gaps(self, x: Array) -> Array:
        values = x[:, : self._count]
        return (
            np.where(x[:, self._count : 2 * self._count] > 0.5, np.nan, values) if self.has_flags else values
        )

    def states(self, x: Array) -> Array:
        """Each row's states, (n, variables)."""
        found = [
            np.where(np.isnan(column), len(binned.cuts) + 1, np.searchsorted(binned.cuts, column))
            for binned, column in zip(self.numbers, self._with_gaps(x).T, strict=True)
        ]
        for group in self._groups:
            found.append(
                np.where(x[:, group].any(axis=1), x[:, group].argmax(axis=1), group.stop - group.start)
            )
        return np.array(found).T

    def build_states(self, graph: Graph, x: Value) -> Value:
        """`states` in ONNX operators."""
        op, count, parts = graph.op, self._count, []
        if count:
            values = graph.reshape_rows(graph.columns(x, list(range(count))), count, 1)
            cuts = graph.constant(padded([each.cuts for each in self.numbers], np.inf))
            states = count_true(graph, op.Greater(values, cuts))
            if self.has_flags:
                missing = op.Greater(graph.columns(x, list(range(count, 2 * count))), graph.constant(0.5))
                states = op.Where(missing, graph.indexes(np.array(self.sizes[:count]) - 1), states)
            parts.append(states)
        for group in self._groups:  # the gap wins where no category is on
            flags = graph.columns(x, list(range(self._width))[group])
            parts.append(op.ArgMax(op.Pad(flags, graph.indexes([0, 0, 0, 1]), graph.constant(0.5)), axis=1))
        return graph.side_by_side(parts)


def padded(rows: list[Array], fill: float) -> Array:
    """Rows of any lengths as a matrix, with at least one column."""
    width = max(1, *map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=fill) for row in rows], float)


def count_true(graph: Graph, flags: Value) -> Value:
    """How many flags along the last axis are set."""
    assert flags.shape is not None
    return graph.op.ReduceSum(graph.cast(flags, np.int64), graph.indexes([len(flags.shape) - 1]), keepdims=0)
