"""A support vector machine for many rows: a linear one on Nyström features."""

from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.kernel import svm_common
from modelkiln.training.algorithms.kernel.hinge import SMOOTHING, RowGroup, minimise
from modelkiln.training.algorithms.kernel.nystrom import Basis
from modelkiln.training.algorithms.shared import calibration
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import softmax_head
from modelkiln.training.graph.kernels import Kernel, overflowed
from modelkiln.training.graph.one_vs_one import vote

ROW_SHARES = (1 / 32, 1 / 8, 1 / 2, 1)
"""Each share of the rows starts from the solution of the one before, and so needs few steps."""
BIAS_FEATURE = 10  # a large one makes the penalty on the bias negligible
MAX_FEATURE = 1e15


class Design:
    """The rows' centred features and a constant, sorted by class and shuffled within it."""

    def __init__(self, basis: Basis, data: TrainingSet) -> None:
        shuffled = np.random.default_rng(data.seed).permutation(len(data.x))
        self.order = shuffled[np.argsort(data.target.strata[shuffled], kind="stable")]
        self.weights = data.target.row_weights[self.order]
        self.centre = basis.features(data.x[shuffled[:1000]]).mean(axis=0)
        self.matrix = np.full((len(shuffled), len(self.centre) + 1), BIAS_FEATURE, np.float32)
        positions = np.argsort(self.order)
        for rows, features in basis.chunks(data.x, data.monitor):
            if np.abs(features).max() > MAX_FEATURE:
                raise overflowed()
            self.matrix[positions[rows], :-1] = features - self.centre

    def planes(self, solutions: Array) -> tuple[Array, Array]:
        """Return normals, (machines, features), and biases, for the features as they were."""
        return solutions[:, :-1], solutions[:, -1] * BIAS_FEATURE - solutions[:, :-1] @ self.centre


def solve(params: Svm, data: TrainingSet, kernel: Kernel) -> Fit:
    basis = Basis.approximate(params, data, kernel)
    fit = _classify if data.task.name == "classification" else _regress
    return fit(params, data, basis, Design(basis, data))


def _solve_on_growing_shares(groups: list[RowGroup], data: TrainingSet) -> tuple[Array, Array, bool]:
    """Return the solution for the first half of each group, that for all rows, and whether it converged."""
    solutions = [np.zeros(groups[0].features.shape[1])]
    for share in ROW_SHARES:
        heads = [rows.head(share) for rows in groups]
        weights, converged = minimise(heads, solutions[-1], data.monitor)
        solutions.append(weights)
        # One step on more rows would spoil the solution for fewer, which is the best so far.
        if share < 1 and data.monitor.out_of_time():
            return weights, weights, False
    return solutions[-2], solutions[-1], converged


def _regress(params: Svm, data: TrainingSet, basis: Basis, design: Design) -> Fit:
    centre, spread = float(data.target.mean), float(data.target.deviation) or 1
    epsilon = svm_common.scaled_epsilon(params, data)
    target = (data.y[design.order] - centre) / spread
    if np.ptp(target) <= 2 * epsilon:
        raise svm_common.nothing_learned()
    tube = max(epsilon - SMOOTHING / 2, 0)  # the rounded corner straddles the sharp one
    rows = RowGroup(design.matrix, target - tube, target + tube, params.C * design.weights)
    _, solution, converged = _solve_on_growing_shares([rows], data)
    normals, biases = design.planes(solution[None] * spread)
    planes = (normals, biases + centre) if params.kernel == "linear" else None
    support_vectors = int(np.count_nonzero(rows.slopes(rows.scores(solution))))
    details = svm_common.details(data, support_vectors, planes, converged=converged) | basis.details
    return basis.regression(normals[0], biases[0] + centre, details | {"epsilon": epsilon * spread})


def _classify(params: Svm, data: TrainingSet, basis: Basis, design: Design) -> Fit:
    count, costs = len(data.classes), params.C * data.class_weights(params.class_weight)
    spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *np.bincount(data.y, minlength=count)]))]
    pairs, edge = list(combinations(range(count), 2)), 1 + SMOOTHING / 2
    sign = 1 if count == 2 else -1  # as in LIBSVM, where among many classes a positive value is the first's
    supports, results = np.zeros(len(data.x), bool), list[tuple[Array, Array, bool]]()
    for first, second in pairs:  # a positive score is the second's
        data.monitor.progress(len(results) / len(pairs))
        sides = {first: (-np.inf, -edge), second: (edge, np.inf)}
        groups = [
            RowGroup(design.matrix[spans[i]], *bounds, costs[i] * design.weights[spans[i]])
            for i, bounds in sides.items()
        ]
        with data.monitor.one_of(len(pairs) - len(results)):
            results.append(_solve_on_growing_shares(groups, data))
        for i, rows in zip(sides, groups, strict=True):
            supports[spans[i]] |= rows.slopes(rows.scores(results[-1][1])) != 0
    halves, solutions, converged = map(np.array, zip(*results, strict=True))
    unseen = np.concatenate([design.order[span][(span.stop - span.start + 1) // 2 :] for span in spans])
    unseen, inverse_temperature = unseen[sample_rows(len(unseen), calibration.MAX_ROWS, data.seed)], 1.0

    def scores_of(x: Array, solutions: Array) -> Array:
        normals, biases = design.planes(sign * solutions)
        return svm_common.one_vs_one_scores(lambda rows: basis.features(rows) @ normals.T + biases, x, count)

    if len(unseen) and not data.labels_only:
        scores = scores_of(data.x[unseen], halves)
        inverse_temperature = calibration.best_inverse_temperature(scores, data.target.take(unseen))
    machine = _stock_classifier(*design.planes(solutions), count)
    normals, biases = design.planes(sign * solutions)

    def build(dtype: npt.DTypeLike, graph: Graph, x: Value) -> Tensors:
        scores = vote(graph, basis.build(graph, x, normals.T, biases, dtype), count)
        return softmax_head(graph, scores, inverse_temperature)

    planes = (normals, biases) if params.kernel == "linear" else None
    return Fit(
        reference=lambda x: calibration.classifier_outputs(scores_of(x, solutions), inverse_temperature),
        builders=[partial(build, dtype) for dtype in basis.kernel.precisions],
        portable=make_pipeline(basis.portable(), calibration.calibrated(machine, data, inverse_temperature)),
        details=svm_common.details(data, int(supports.sum()), planes, converged=bool(converged.all()))
        | basis.details,
        allowed_flips=0 if count == 2 else 0.002,
    )


def _stock_classifier(normals: Array, biases: Array, classes: int) -> Any:
    pairs = [with_weights(LinearSVC(), w[None], b[None], 2) for w, b in zip(normals, biases, strict=True)]
    if classes == 2:
        return pairs[0]
    machine = OneVsOneClassifier(LinearSVC())
    machine.estimators_, machine.classes_, machine.pairwise_indices_ = pairs, np.arange(classes), None
    return machine
