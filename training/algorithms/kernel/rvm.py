"""Relevance vector machines (Tipping 2001). Many classes are fitted one-vs-rest."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import eye_array
from scipy.special import log_expit, softmax
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.catalog.kernels import Rvm
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import mean
from modelkiln.training.algorithms.kernel.dispatch import fit_with_kernel
from modelkiln.training.algorithms.kernel.likelihoods import Bernoulli, Gaussian
from modelkiln.training.algorithms.kernel.nystrom import CHUNK_ROWS, Basis, landmarks
from modelkiln.training.algorithms.kernel.sparse_bayes import Solution, maximise
from modelkiln.training.algorithms.shared.calibration import classifier_outputs
from modelkiln.training.algorithms.shared.solving import threads_for, warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import softmax_head
from modelkiln.training.graph.kernels import Kernel


def train(params: Rvm, data: TrainingSet) -> Fit:
    with threads_for(len(data.x) ** 2):
        return fit_with_kernel(params, data, exactly=partial(_solve, exact=True), approximately=_solve)


def _solve(params: Rvm, data: TrainingSet, kernel: Kernel, *, exact: bool = False) -> Fit:
    x, y, classes = data.x, data.y, len(data.classes)
    centre, spread = float(data.target.mean), float(data.target.deviation)
    candidates = np.unique(x if exact else landmarks(params, data), axis=0)
    design = np.ones((len(candidates) + 1, len(x)))  # the last function is the bias
    for start in range(0, len(x), CHUNK_ROWS):
        design[:-1, start : start + CHUNK_ROWS] = kernel.matrix(candidates, x[start : start + CHUNK_ROWS])
    # A wide kernel's functions are all nearly constant, and no single one would seem worth adding.
    means = mean(design[:-1].T, data.weights)
    design[:-1] -= means[:, None]
    lengths = np.sqrt(np.einsum("ij,ij,j->i", design, design, data.target.row_weights))
    lengths[:-1][lengths[:-1] <= 1e-9 * np.abs(means)] = np.inf  # nothing but rounding is left
    design /= lengths[:, None]
    details: dict[str, Any] = {} if exact else {"landmarks": len(candidates)}
    solutions: list[Solution] = []
    if data.task.name == "classification":
        first = 1 if classes == 2 else 0
        for positive in range(first, classes):
            data.monitor.progress(len(solutions) / classes)
            with data.monitor.one_of(classes - positive):
                labels = Bernoulli(design, y == positive, data.weights)
                solutions.append(maximise(labels, params.max_iterations, data.monitor))
    else:
        likelihood = Gaussian(design, (y - centre) / (spread or 1), data.weights)
        solutions.append(maximise(likelihood, params.max_iterations, data.monitor))
        details["noise"] = float(spread / np.sqrt(likelihood.precision))
    weights = np.zeros((len(design), len(solutions)))
    for column, solution in zip(weights.T, solutions, strict=True):
        column[solution.active] = solution.weights / lengths[solution.active]
    weights[-1] -= means @ weights[:-1]
    relevant = np.flatnonzero(weights[:-1].any(axis=1))
    converged = all(solution.converged for solution in solutions)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`, or lower `params.gamma`.")
    details |= {"n_relevance_vectors": len(relevant), "converged": converged}
    kept = relevant if len(relevant) else [0]  # a model of the bias alone gets a vector of no weight
    basis = Basis(kernel, candidates[kept], eye_array(len(kept), format="csr"))
    if data.task.name == "classification":
        return _classifier(basis, weights[kept], weights[-1], classes, details)
    return basis.regression(weights[kept, 0] * spread, weights[-1, 0] * spread + centre, details)


def _classifier(basis: Basis, weights: Array, biases: Array, classes: int, details: dict[str, Any]) -> Fit:
    """Combine one-vs-rest machines, with their probabilities scaled to add up to one."""
    machine = with_weights(SGDClassifier(loss="log_loss"), weights.T, biases, classes)

    def reference(x: Array) -> Batch:
        scores = machine.decision_function(basis.features(x))
        if classes == 2:
            return classifier_outputs(scores, 1)
        return {PROBABILITIES: softmax(log_expit(scores), axis=1), SCORES: scores}

    def build(graph: Graph, x: Value) -> Tensors:
        if classes == 2:
            return softmax_head(graph, basis.build(graph, x, weights[:, 0], biases))
        op, scores = graph.op, basis.build(graph, x, weights, biases)
        rest = op.Log(op.Add(op.Exp(op.Neg(op.Abs(scores))), graph.constant(1)))
        logs = op.Sub(op.Min(scores, graph.constant(0)), rest)  # the sigmoid's logarithm, with no overflow
        return {PROBABILITIES: op.Softmax(logs, axis=1), SCORES: scores}

    return Fit(reference, [build], portable=make_pipeline(basis.portable(), machine), details=details)
