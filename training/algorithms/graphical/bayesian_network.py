"""A Bayesian network over a table's columns. It draws rows and, given a target, classifies."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from modelkiln.models.catalog.graphical import BayesianNetwork
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.evaluation.fingerprints import fingerprints
from modelkiln.models.jobs.task import Target
from modelkiln.training.algorithms.graphical.sampling import Sampler
from modelkiln.training.algorithms.graphical.states import Columns
from modelkiln.training.algorithms.graphical.structure import Family, learn_families, probabilities
from modelkiln.training.algorithms.shared import calibration
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.affine import affine, softmax_head

MAX_COLUMNS, MANY_VALUES = 1024, 100
# The graph is learned from a sample, as large as this many counts of a row's pairs of columns allow.
COUNTED_PAIRS, MIN_STRUCTURE_ROWS, MAX_STRUCTURE_ROWS = 500_000_000, 2000, 50_000


def train(params: BayesianNetwork, data: TrainingSet) -> Fit:
    if (width := data.signature.kind.row_size) > MAX_COLUMNS:
        raise Invalid(
            f"`bayesian_network` takes at most {MAX_COLUMNS:,} columns or pixels, and these rows have "
            f"{width:,}. Name fewer `features`, or give a smaller `image_shape`.",
            code="too_many_features",
        )
    network = Network(params, data)
    names, families = network.columns.names, network.families
    if data.classes:
        names = [*names, data.signature.reading.target or "label"]
    sampler = Sampler(network.columns, families, network.states, network.sizes)
    portable: dict[str, Any] = {
        "parents": {names[each.child]: [names[parent] for parent in each.parents] for each in families},
        "tables": {names[each.child]: table for each, table in zip(families, network.tables, strict=True)},
        "cuts": {name: binned.cuts for name, binned in zip(names, network.columns.numbers, strict=False)},
    }
    details = {"edges": _edges(families, names), "bins": params.bins_for(len(data.x))}
    generator = Fit(sampler.draw, [sampler.build], portable, details, noise=sampler.noise, clips=False)
    if not data.classes:
        return generator

    def fit_and_score(x: Array, target: Target, others: Array) -> Array:
        fold = replace(data, x=x, target=target, monitor=data.monitor.aside())
        return Posterior(Network(params, fold)).scores(others)

    # Whatever relations the graph lacks, it counts the same evidence twice, and so is too sure.
    inverse_temperature = calibration.fit_inverse_temperature(fit_and_score, data)
    posterior = Posterior(network)
    return Fit(
        reference=lambda x: calibration.classifier_outputs(posterior.scores(x), inverse_temperature),
        builders=[lambda graph, x: softmax_head(graph, posterior.build(graph, x), inverse_temperature)],
        portable=portable | {"priors": posterior.priors, "inverse_temperature": inverse_temperature},
        details=details,
        sampler=generator,
    )


class Network:
    """A fitted network. Its variables are the columns and then, if there is one, the class."""

    def __init__(self, params: BayesianNetwork, data: TrainingSet) -> None:
        self.columns = columns = Columns(data, params.bins_for(len(data.x)))
        self.states, self.sizes, label = columns.states(data.x), columns.sizes, None
        if data.classes:
            label = len(self.sizes)
            self.states, self.sizes = np.c_[self.states, data.y], [*self.sizes, len(data.classes)]
        count = np.clip(2 * COUNTED_PAIRS // len(self.sizes) ** 2, MIN_STRUCTURE_ROWS, MAX_STRUCTURE_ROWS)
        rows = sample_rows(len(data.x), count, data.seed)
        if any(binned.distinct > MANY_VALUES for binned in columns.numbers):
            # Such rows are seldom equal by chance, and a copy would pass for proof of every relation.
            rows = rows[np.unique(fingerprints([data.x[rows], data.y[rows]]), return_index=True)[1]]
        sample = np.asfortranarray(self.states[rows])
        self.families = learn_families(sample, self.sizes, params.max_parents, label, data.monitor)
        self.tables = [probabilities(family, self.states, self.sizes) for family in self.families]


def _edges(families: list[Family], names: list[str]) -> list[list[str]]:
    """Each parent with its child, the most informative first."""
    edges = [
        (gain, [names[parent], names[family.child]])
        for family in families
        for parent, gain in zip(family.parents, family.gains, strict=True)
    ]
    return [edge for _, edge in sorted(edges, key=lambda each: -each[0])]


class Posterior:
    """The classes' scores: their priors, times the tables of the columns whose parent is the class."""

    def __init__(self, network: Network) -> None:
        self._columns, label, classes = network.columns, len(network.sizes) - 1, network.sizes[-1]
        counts = np.bincount(network.states[:, label], minlength=classes) + 0.5  # a fold may lack a class
        self.priors = counts / counts.sum()
        # Each factor is (cases, classes), in logarithms. The priors are one with a single case.
        factors, strides = [np.log(self.priors)[None]], [np.zeros(label)]
        for family, table in zip(network.families, network.tables, strict=True):
            if label in family.parents:
                # A state that no training row had says nothing about the class.
                factors.append(np.log(np.where(table > 0, table, 1)).reshape(classes, -1).T)
                strides.append(np.zeros(label))
                for axis, variable in enumerate([*family.parents[1:], family.child], 1):
                    strides[-1][variable] = math.prod(table.shape[axis + 1 :])
        self._strides, self._factors = np.array(strides).T, np.vstack(factors)
        self._starts = np.cumsum([0, *map(len, factors[:-1])])

    def scores(self, x: Array) -> Array:
        cases = (self._columns.states(x) @ self._strides + self._starts).astype(int)
        joint = np.zeros((len(x), len(self.priors)))
        for of_one_factor in cases.T:
            joint += self._factors[of_one_factor]
        return joint @ [-1, 1] if len(self.priors) == 2 else joint

    def build(self, graph: Graph, x: Value) -> Value:
        """`scores` in ONNX operators."""
        states = graph.cast(self._columns.build_states(graph, x), np.float64)
        cases = graph.cast(affine(graph, states, self._strides, self._starts), np.int64)
        terms = graph.op.Gather(graph.constant(self._factors), cases)
        joint = graph.op.ReduceSum(terms, graph.indexes([1]), keepdims=0)
        return affine(graph, joint, np.array([-1, 1]), 0) if len(self.priors) == 2 else joint
