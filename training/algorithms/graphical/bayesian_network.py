"""A Bayesian network over a table's columns. It draws rows and, given a target, classifies."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.catalog.graphical import BayesianNetwork
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.graphical.sampling import Sampler
from modelkiln.training.algorithms.graphical.states import Columns
from modelkiln.training.algorithms.graphical.structure import Family, learn_families, probabilities
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine, softmax_head

MAX_COLUMNS = 1024
# The graph is learned from a sample, as large as this many counts of a row's pairs of columns allow.
COUNTED_PAIRS, MIN_STRUCTURE_ROWS, MAX_STRUCTURE_ROWS = 500_000_000, 2000, 50_000


def train(params: BayesianNetwork, data: TrainingSet) -> Fit:
    if (width := data.signature.kind.row_size) > MAX_COLUMNS:
        raise Invalid(
            f"`bayesian_network` takes at most {MAX_COLUMNS:,} columns or pixels, and these rows have "
            f"{width:,}. Name fewer `features`, or give a smaller `image_shape`.",
            code="too_many_features",
        )
    bins = params.bins_for(len(data.x))
    columns = Columns(data, bins)
    states, sizes, names, label = columns.states(data.x), columns.sizes, columns.names, None
    if data.classes:
        label, target = len(sizes), data.signature.reading.target or "label"
        states, sizes, names = np.c_[states, data.y], [*sizes, len(data.classes)], [*names, target]
    rows = np.clip(2 * COUNTED_PAIRS // width**2, MIN_STRUCTURE_ROWS, MAX_STRUCTURE_ROWS)
    sample = np.asfortranarray(states[sample_rows(len(states), rows, data.seed)])
    families = learn_families(sample, sizes, params.max_parents, label, data.monitor)

    tables = [probabilities(family, states, sizes) for family in families]
    sampler = Sampler(columns, families, states, sizes)
    generator = Fit(
        reference=sampler.draw,
        builders=[sampler.build],
        portable={
            "parents": {names[each.child]: [names[parent] for parent in each.parents] for each in families},
            "tables": {names[each.child]: table for each, table in zip(families, tables, strict=True)},
            "cuts": {name: binned.cuts for name, binned in zip(names, columns.numbers, strict=False)},
            "priors": data.target.class_shares if data.classes else None,
        },
        details={"edges": _edges(families, names), "bins": bins},
        noise=sampler.noise,
        clips=False,
    )
    if not data.classes:
        return generator
    posterior = Posterior(columns, families, tables, np.bincount(data.y, minlength=len(data.classes)))
    return replace(generator, reference=posterior.run, builders=[posterior.build], noise=0, sampler=generator)


def _edges(families: list[Family], names: list[str]) -> list[list[str]]:
    """Each parent with its child, the most informative first."""
    edges = [
        (gain, [names[parent], names[family.child]])
        for family in families
        for parent, gain in zip(family.parents, family.gains, strict=True)
    ]
    return [edge for _, edge in sorted(edges, key=lambda each: -each[0])]


class Posterior:
    """The classes' probabilities: their priors, times the tables of the columns whose parent is the class."""

    def __init__(self, columns: Columns, families: list[Family], tables: list[Array], counts: Array) -> None:
        self._columns, label = columns, len(columns.sizes)
        # Each factor is (cases, classes). The priors are one with a single case.
        factors, strides = [np.log((counts + 0.5) / (counts + 0.5).sum())[None]], [np.zeros(label)]
        for family, table in zip(families, tables, strict=True):
            if label in family.parents:
                # A state that no training row had says nothing about the class.
                factors.append(np.log(np.where(table > 0, table, 1)).reshape(len(counts), -1).T)
                strides.append(np.zeros(label))
                for axis, variable in enumerate([*family.parents[1:], family.child], 1):
                    strides[-1][variable] = math.prod(table.shape[axis + 1 :])
        self._strides, self._factors = np.array(strides).T, np.vstack(factors)
        self._starts = np.cumsum([0, *map(len, factors[:-1])])
        self._is_binary = len(counts) == 2

    def run(self, x: Array) -> Batch:
        cases = (self._columns.states(x) @ self._strides + self._starts).astype(int)
        joint = np.zeros((len(x), self._factors.shape[1]))
        for of_one_factor in cases.T:
            joint += self._factors[of_one_factor]
        return {PROBABILITIES: softmax(joint, axis=1), SCORES: joint @ [-1, 1] if self._is_binary else joint}

    def build(self, graph: Graph, x: Value) -> Tensors:
        """`run` in ONNX operators."""
        states = graph.cast(self._columns.build_states(graph, x), np.float64)
        cases = graph.cast(affine(graph, states, self._strides, self._starts), np.int64)
        terms = graph.op.Gather(graph.constant(self._factors), cases)
        joint = graph.op.ReduceSum(terms, graph.indexes([1]), keepdims=0)
        return softmax_head(graph, affine(graph, joint, np.array([-1, 1]), 0) if self._is_binary else joint)
