"""Learns which variables depend on which, and how.

The Chow-Liu tree (1968) puts the variables in order. Each then takes, one at a time, the earlier ones that
best predict its state in rows that are left out. With a class, this is tree-augmented naive Bayes (Friedman,
Geiger and Goldszmidt, 1997), in which a variable may have further parents.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor

CANDIDATES = 6
PRIOR_ROWS = 4.0 ** np.arange(-3, 6)
MIN_GAIN = 2  # in log-likelihood, over all the rows: the best of a few unrelated parents gains less
MAX_TABLE_CELLS, MAX_NETWORK_CELLS = 1_000_000, 5_000_000
# Once time is up, the rows are thinned to about this many counts of a row's pairs of columns.
LATE_COUNTED_PAIRS, MIN_LATE_ROWS = 25_000_000, 500


class Family(NamedTuple):
    """A variable and its parents.

    Given the first k parents, its distribution is that of the rows which match, as if `prior_rows[k − 1]`
    further rows followed its distribution given the first k − 1. So a rare case leans on a commoner one.
    """

    child: int
    parents: tuple[int, ...] = ()
    prior_rows: tuple[float, ...] = ()
    gains: tuple[float, ...] = ()
    """How much each parent raised the log-likelihood of rows that were left out."""


def count_rows_by(states: Array, sizes: list[int], variables: list[int]) -> Array:
    """How many rows have each combination of these variables' states, with an axis for each."""
    shape = [sizes[variable] for variable in variables]
    cells = np.ravel_multi_index(tuple(states[:, variables].T), shape)
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


def probabilities(family: Family, states: Array, sizes: list[int]) -> Array:
    """The child's distribution for each combination of its parents' states: (*parents, child)."""
    counts = count_rows_by(states, sizes, [family.child])
    table = counts / counts.sum()
    for used, prior_rows in enumerate(family.prior_rows, 1):
        counts = count_rows_by(states, sizes, [*family.parents[:used], family.child])
        table = (counts + prior_rows * table[..., None, :]) / (
            counts.sum(axis=-1, keepdims=True) + prior_rows
        )
    return np.asarray(table)


def learn_families(
    states: Array, sizes: list[int], max_parents: int, label: int | None, monitor: Monitor
) -> list[Family]:
    """A family for each variable but the class, parents before their children.

    `label` is the class's variable, which is the last. It does not count towards `max_parents`.
    """
    columns = states[:, :label]
    groups = [columns] if label is None else [columns[states[:, label] == y] for y in range(sizes[label])]
    information: Array = np.zeros((columns.shape[1],) * 2)
    late_step = len(states) // max(2 * LATE_COUNTED_PAIRS // len(sizes) ** 2, MIN_LATE_ROWS)
    for group in filter(len, groups):
        information += _information(group, sizes[:label], late_step, monitor)
    order = _tree_order(information)
    search = _ParentSearch(states, sizes, max_parents)
    families = []
    for place, child in enumerate(order):
        monitor.progress(place / len(order))
        ranked = sorted(order[:place], key=lambda other: -information[child, other])
        candidates = ranked[: 1 if len(ranked) > 1 and monitor.out_of_time() else CANDIDATES]
        family = search.best(child, candidates)
        if label is not None:
            # The class comes first, so that it is the last thing that a rare case gives up.
            with_class = search.best(child, candidates, first=label)
            family = with_class if sum(with_class.gains) > sum(family.gains) else family
        families.append(family)
    return families


def _information(states: Array, sizes: list[int], late_step: int, monitor: Monitor) -> Array:
    """The mutual information of each pair times the rows, less what chance gives (Miller, 1955).

    Once time is up, the remaining pairs are counted in every `late_step`-th row.
    """
    counter = _PairCounter(states, sizes)
    late_counter = _PairCounter(states[::late_step], sizes) if late_step > 1 else None
    information = np.zeros((len(sizes), len(sizes)))
    for i in range(1, len(sizes)):
        if late_counter and monitor.out_of_time():
            counter = late_counter
        information[i, :i] = information[:i, i] = counter.information(i) * (len(states) / counter.rows)
    return information


class _PairCounter:
    """Counts the states of pairs of variables in some rows."""

    def __init__(self, states: Array, sizes: list[int]) -> None:
        self.rows, self._states, self._sizes = len(states), states, sizes
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._numbered = states + self._starts  # every state of every variable has a number of its own
        self._alone = self._entropies(np.bincount(self._numbered.ravel(), minlength=sum(sizes)), self._starts)

    def information(self, i: int) -> Array:
        """The mutual information of a variable with each one before it, times the rows."""
        size = self._sizes[i]
        cells = self._numbered[:, :i] * size + self._states[:, [i]]
        counts = np.bincount(cells.ravel("K"), minlength=self._starts[i] * size)
        return np.asarray(self._alone[:i] + self._alone[i] - self._entropies(counts, self._starts[:i] * size))

    def _entropies(self, counts: Array, starts: Array) -> Array:
        terms = 0.5 * (counts > 0) - xlogy(counts, counts / self.rows)
        return np.asarray(np.add.reduceat(terms, starts) - 0.5)


def _tree_order(information: Array) -> list[int]:
    """The order in which Prim's algorithm adds the variables to the tree of the most information."""
    order, nearest = [int(information.sum(axis=1).argmax())], np.full(len(information), -np.inf)
    while len(order) < len(information):
        nearest = np.maximum(nearest, information[order[-1]])
        nearest[order] = -np.inf
        order.append(int(nearest.argmax()))
    return order


class _ParentSearch:
    """Chooses parents by the likelihood of each row under the counts of all the others."""

    def __init__(self, states: Array, sizes: list[int], max_parents: int) -> None:
        self._states, self._sizes, self._max_parents = states, sizes, max_parents
        self._max_cells = min(MAX_TABLE_CELLS, MAX_NETWORK_CELLS // len(sizes))

    def best(self, child: int, candidates: list[int], first: int | None = None) -> Family:
        """Add the best of the candidates as long as that helps. `first` is a parent in any case."""
        family, own = Family(child), self._states[:, child]
        chances = (np.bincount(own)[own] - 0.5) / len(own)
        if first is not None:
            family, chances = self._with_parent(family, chances, first)
        for _ in range(self._max_parents):
            cells = math.prod(self._sizes[variable] for variable in (child, *family.parents))
            trials = [
                self._with_parent(family, chances, candidate)
                for candidate in candidates
                if candidate not in family.parents and cells * self._sizes[candidate] <= self._max_cells
            ]
            helpful = [trial for trial in trials if trial[0].gains[-1] > MIN_GAIN]
            if not helpful:
                break
            family, chances = max(helpful, key=lambda trial: trial[0].gains[-1])
        return family

    def _with_parent(self, family: Family, chances: Array, parent: int) -> tuple[Family, Array]:
        """The family with one more parent, and the new chance of each row's own state."""
        parents = [*family.parents, parent]
        cases = np.ravel_multi_index(
            tuple(self._states[:, parents].T), [self._sizes[each] for each in parents]
        )
        cells = cases * self._sizes[family.child] + self._states[:, family.child]
        # Rows in one cell have the same chances, so one of them stands for all.
        _, first, of_row, alike = np.unique(cells, return_index=True, return_inverse=True, return_counts=True)
        others, before = np.bincount(cases)[cases[first]] - 1, chances[first]
        after = (alike - 1 + PRIOR_ROWS[:, None] * before) / (others + PRIOR_ROWS[:, None])
        gains = np.log(after / before) @ alike
        best = int(gains.argmax())
        prior_rows, gain = float(PRIOR_ROWS[best]), float(gains[best])
        grown = Family(family.child, tuple(parents), (*family.prior_rows, prior_rows), (*family.gains, gain))
        return grown, after[best, of_row]
