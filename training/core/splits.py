"""Stratified, grouped and time-ordered splits. All cope with a class of a single row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modelkiln.models.common.types import Array

Parts = tuple[Array, Array]
"""The rows to fit on, and the rows held out."""

MIN_HISTORY = 1 / 6  # the share of ordered rows that even the first fold is fitted on


def _shuffled_by_stratum(strata: Array, seed: int) -> Array:
    """The rows in the order of their strata, shuffled within each."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def hold_out(strata: Array, share: float, seed: int) -> Parts:
    """The rows to keep and the rows to hold out. Every stratum keeps at least one."""
    counts = np.bincount(strata)
    # Rounding the running total spreads the remainders, so that many small strata still yield the share.
    quotas = np.minimum(np.diff(np.round(np.cumsum(counts) * share), prepend=0), counts - 1)
    places = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.zeros(len(strata), bool)
    held[_shuffled_by_stratum(strata, seed)] = places < np.repeat(quotas, counts)
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(strata: Array, count: int, seed: int) -> Iterator[Parts]:
    """Rows to fit on and rows to validate on. A stratum's only row is always fitted on, never validated."""
    fold = np.empty(len(strata), int)
    fold[_shuffled_by_stratum(strata, seed)] = np.arange(len(strata)) % count
    fold[np.bincount(strata)[strata] == 1] = -1
    for held in np.unique(fold[fold >= 0]):
        yield np.flatnonzero(fold != held), np.flatnonzero(fold == held)


@dataclass
class Splitter:
    """Splits rows as `group_by` and `order_by` ask: at random, by whole groups, or by time."""

    units: Array | None = None
    """A number for each row. Rows with the same one stay together."""
    ordered: bool = False
    """Whether the rows held out must have higher numbers than those fitted on."""

    @property
    def latest(self) -> float:
        """The highest of the units; -inf if there are none."""
        return -np.inf if self.units is None else float(self.units.max())

    def take(self, rows: slice | Array) -> "Splitter":
        return self if self.units is None else Splitter(self.units[rows], self.ordered)

    def followed_by(self, other: "Splitter") -> "Splitter":
        return self if self.units is None else Splitter(np.r_[self.units, other.units], self.ordered)

    def apart_from(self, held: "Splitter") -> slice | Array:
        """Those of these rows that may be fitted on while `held` is held out."""
        if self.units is None or held.units is None:
            return slice(None)
        return np.asarray(self.units < held.units.min() if self.ordered else ~np.isin(self.units, held.units))

    def hold_out(self, strata: Array, share: float, seed: int) -> Parts:
        """The rows to keep and the rows to hold out, as near to the share as whole units allow."""
        if self.units is None:
            return hold_out(strata, share, seed)
        _, units, sizes = np.unique(self.units, return_inverse=True, return_counts=True)
        if self.ordered:
            held = units >= _cuts(sizes, np.array([1 - share]))[0]
        else:
            held = _held_groups(_rarest_strata(units, strata), sizes, share, seed)[units]
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, strata: Array, count: int, seed: int) -> list[Parts]:
        """At most `count` folds. Ordered rows are validated block by block, each on all that came before."""
        if self.units is None or (self.ordered and self.units.min() == self.units.max()):
            return list(folds(strata, count, seed))  # rows of a single time have no order
        _, units, sizes = np.unique(self.units, return_inverse=True, return_counts=True)
        if self.ordered:
            shares = np.linspace(max(1 / (count + 1), MIN_HISTORY), 1, count, endpoint=False)
            blocks = np.searchsorted(_cuts(sizes, shares), units, "right")
            parts = [(blocks < block, blocks == block) for block in range(blocks.max(), 0, -1)]
        else:
            held = (np.isin(units, groups) for _, groups in folds(_rarest_strata(units, strata), count, seed))
            parts = [(~rows, rows) for rows in held]
        return [(np.flatnonzero(kept), np.flatnonzero(held)) for kept, held in parts]


def _cuts(sizes: Array, shares: Array) -> Array:
    """The first unit past each share of the rows. Two units or more leave one on either side."""
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    return np.unique(np.searchsorted(middles, shares).clip(1, max(len(sizes) - 1, 1)))


def _rarest_strata(units: Array, strata: Array) -> Array:
    """The stratum of each group: its rarest class, since that is the one which a split could lose."""
    ranks = np.argsort(np.argsort(-np.bincount(strata), kind="stable"))
    rarest = np.zeros(units.max() + 1, int)
    np.maximum.at(rarest, units, ranks[strata])
    return np.asarray(np.unique(rarest, return_inverse=True)[1])


def _held_groups(strata: Array, sizes: Array, share: float, seed: int) -> Array:
    """Whether each group is held out, so that each stratum gives about that share of its rows."""
    held, owed = np.zeros(len(sizes), bool), 0.0
    by_stratum = np.split(_shuffled_by_stratum(strata, seed), np.cumsum(np.bincount(strata))[:-1])
    for groups in by_stratum:
        owed += share * sizes[groups].sum()
        for group in groups[1:]:  # the first keeps its class in training
            if sizes[group] < 2 * owed:
                held[group], owed = True, owed - sizes[group]
    spare = np.concatenate([np.zeros(0, int), *(groups for groups in by_stratum if len(groups) > 1)])
    if len(spare) and not held.any():
        held[spare[sizes[spare].argmin()]] = True
    return held
