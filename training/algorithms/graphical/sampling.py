"""Draws rows from a Bayesian network: each variable's state given its parents', and then a value for it."""

import numpy as np
from scipy.special import ndtri

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.graphical.states import Columns, count_true, padded
from modelkiln.training.algorithms.graphical.structure import Family, count_rows_by, probabilities
from modelkiln.training.graph import Graph, Tensors, Value


def _thresholds(weights: Array) -> Array:
    """Cut the standard normal into these proportions: its choice is how many of the cuts a number exceeds."""
    running = weights.cumsum(axis=-1)
    return np.asarray(ndtri(running[..., :-1] / running[..., -1:]), np.float32)


class Sampler:
    """Turns noise into rows. It takes one number for a column's state, and two for a number within that."""

    def __init__(self, columns: Columns, families: list[Family], states: Array, sizes: list[int]) -> None:
        self._columns, self._families, self._sizes = columns, families, sizes
        self._variables, self._numbers = len(columns.sizes), len(columns.numbers)
        self.noise = self._variables + 2 * self._numbers
        self._tables = []
        for family in families:
            # Smoothing would invent combinations that never occur, so it is kept for the rare cases.
            counts = count_rows_by(states, sizes, [*family.parents, family.child])
            common = counts.sum(axis=-1, keepdims=True) >= MIN_ROWS
            table = _thresholds(np.where(common, counts, probabilities(family, states, sizes)))
            self._tables.append(table.reshape(-1, table.shape[-1]))
        if self._numbers:
            pieces = [each for column in columns.numbers for each in column.pieces]
            self._first_states = np.cumsum([0, *sizes[: self._numbers - 1]])
            self._cuts = padded([_thresholds(each.rows) for each in pieces], np.inf).astype(np.float32)
            self._first_pieces = np.cumsum([0, *(len(each.rows) for each in pieces[:-1])])
            self._lows = np.concatenate([each.lows for each in pieces])
            self._widths = np.concatenate([each.highs - each.lows for each in pieces])
            resolutions = np.concatenate([each.resolutions for each in pieces])
            self._rounded = resolutions > 0
            # As a fraction, since 3 ÷ 10 is the nearest float to 0.3, and 3 × 0.1 is not.
            self._units = resolutions.clip(1)
            self._per_one = np.round(1 / np.where(self._rounded, resolutions, 1)).clip(1)
        # Each feature after the numbers is on where one variable is in one state: a gap, or a category.
        gaps = [(i, sizes[i] - 1) for i in range(self._numbers if columns.has_flags else 0)]
        categories = [
            (i, state) for i in range(self._numbers, self._variables) for state in range(sizes[i] - 1)
        ]
        self._flags = np.array(gaps + categories, int).reshape(-1, 2).T

    def draw(self, noise: Array, label: Array | None = None) -> Batch:
        states = np.zeros((len(noise), self._variables + 1), int)
        states[:, -1] = 0 if label is None else label
        for family, table in zip(self._families, self._tables, strict=True):
            cases = np.zeros(len(noise), int)
            for parent in family.parents:
                cases = cases * self._sizes[parent] + states[:, parent]
            states[:, family.child] = (noise[:, [family.child]] > table[cases]).sum(axis=1)
        flags = 1.0 * (states[:, self._flags[0]] == self._flags[1])
        if not self._numbers:
            return {SAMPLE: flags}
        picks, places = np.hsplit(noise[:, self._variables :], 2)
        numbered = states[:, : self._numbers] + self._first_states
        pieces = self._first_pieces[numbered] + (picks[..., None] > self._cuts[numbered]).sum(axis=2)
        # A normal number's fractional part is uniform to eight digits, and needs no rounded function.
        values = self._lows[pieces] + self._widths[pieces] * (places.astype(float) % 1)
        per_one, units = self._per_one[pieces], self._units[pieces]
        rounded = np.round(values * per_one / units) * units / per_one
        return {SAMPLE: np.c_[np.where(self._rounded[pieces], rounded, values), flags]}

    def build(self, graph: Graph, noise: Value, label: Value | None = None) -> Tensors:
        """`draw` in ONNX operators."""
        op, drawn = graph.op, {} if label is None else {self._variables: label}
        for family, table in zip(self._families, self._tables, strict=True):
            cases = drawn[family.parents[0]] if family.parents else graph.indexes([0])
            for parent in family.parents[1:]:
                cases = op.Add(op.Mul(cases, graph.indexes(self._sizes[parent])), drawn[parent])
            cuts = op.Gather(graph.constant(table, np.float32), cases)
            drawn[family.child] = count_true(graph, op.Greater(graph.columns(noise, [family.child]), cuts))
        states = graph.side_by_side([graph.reshape_rows(drawn[i], 1) for i in range(self._variables)])
        parts = [self._build_numbers(graph, states, noise)] if self._numbers else []
        if self._flags.size:
            flags = op.Equal(graph.columns(states, self._flags[0].tolist()), graph.indexes(self._flags[1]))
            parts.append(graph.cast(flags, np.float64))
        return {SAMPLE: graph.side_by_side(parts)}

    def _build_numbers(self, graph: Graph, states: Value, noise: Value) -> Value:
        op, count = graph.op, self._numbers
        picks, places = (
            graph.columns(noise, list(range(start, start + count)))
            for start in (self._variables, self._variables + count)
        )
        numbered = op.Add(graph.columns(states, list(range(count))), graph.indexes(self._first_states))
        cuts = op.Gather(graph.constant(self._cuts, np.float32), numbered)
        within = count_true(graph, op.Greater(graph.reshape_rows(picks, count, 1), cuts))
        pieces = op.Add(op.Gather(graph.indexes(self._first_pieces), numbered), within)
        tables = self._lows, self._widths, self._per_one, self._units
        lows, widths, per_one, units = (op.Gather(graph.constant(table), pieces) for table in tables)
        fractions = op.Sub(graph.cast(places, np.float64), graph.cast(op.Floor(places), np.float64))
        values = op.Add(lows, op.Mul(widths, fractions))
        rounded = op.Div(op.Mul(op.Round(op.Div(op.Mul(values, per_one), units)), units), per_one)
        return op.Where(op.Gather(graph.constant(self._rounded, bool), pieces), rounded, values)
