"""Support vector machines, solved by LIBSVM."""

import warnings
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES
from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.kernel import svm_primal
from modelkiln.training.algorithms.kernel.ard import with_kernel
from modelkiln.training.algorithms.kernel.margins import (
    MAX_DESCRIBED_CLASSES,
    describe,
    nothing_learned,
    scaled_epsilon,
    scores_by_vote,
)
from modelkiln.training.algorithms.shared.calibration import (
    FOLDS,
    calibrated,
    fit_inverse_temperature,
    probabilities,
)
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.affine import affine, softmax_head
from modelkiln.training.graph.kernels import Kernel, overflowed
from modelkiln.training.graph.one_vs_one import as_table, vote, vote_by_table

MAX_ITERATIONS = 10_000_000  # LIBSVM's own bound, which scikit-learn lifts
LEAST_ITERATIONS, LEAST_SECONDS = 200, 1  # however late it is, as a machine with less is of no use
SLOWEST_KERNEL_VALUE = 2e-8  # seconds, and as much again for every 20 features
MAX_PRIMAL_CLASSES = 20  # it takes each pair of classes in turn
TIE_BREAK = 1e-9


def train(params: Svm, data: TrainingSet) -> Fit:
    return with_kernel(params, data, exactly=_solve, approximately=svm_primal.solve)


def _solve(params: Svm, data: TrainingSet, kernel: Kernel) -> Fit:
    arguments = {**kernel.arguments(), "C": params.C}
    solve = partial(_classify if data.classes else _regress, params, data, kernel, arguments)
    if kernel.kernel != "linear" or len(data.classes) > MAX_PRIMAL_CLASSES:
        return solve()
    # LIBSVM's unfinished plane is a poor one, while Newton's method comes near the same optimum in few steps.
    with data.monitor.one_of(2):
        fit = solve()
    unfinished = data.monitor.was_cut_short and not fit.details["converged"]
    return svm_primal.solve(params, data, kernel) if unfinished else fit


def _fit(machine: Any, x: Array, y: Array, data: TrainingSet, most: int = MAX_ITERATIONS) -> Any:
    """LIBSVM can be neither interrupted nor resumed. So it gets as many iterations as surely fit in the time
    that is left, and if those were too few and proved quick, it starts again with more."""
    monitor = data.monitor
    # At worst an iteration computes two rows of the kernel, for each pair of classes.
    seconds_each = 2 * max(len(data.classes) - 1, 1) * len(x) * SLOWEST_KERNEL_VALUE * (1 + x.shape[1] / 20)
    iterations = max(max(monitor.seconds_left, LEAST_SECONDS) / seconds_each, LEAST_ITERATIONS)
    while True:
        before = monitor.seconds_left
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")  # the task is settled
                machine.set_params(max_iter=int(min(iterations, most))).fit(x, y)
        except ValueError as error:
            if "not finite" not in str(error):
                raise
            raise overflowed() from None
        if not machine.fit_status_ or iterations >= most:
            return machine
        left = monitor.seconds_left
        if left <= 2 * (spent := max(before - left, 1e-6)):
            monitor.warn_of_time()
            return machine
        iterations *= 0.8 * left / spent


def _scores(machine: SVC, x: Array) -> Array:
    """Those of `machine.decision_function`, which would hold every duel of every row at once."""
    duelling = copy(machine).set_params(decision_function_shape="ovo")
    return scores_by_vote(duelling.decision_function, x, len(machine.classes_))


def _classify(params: Svm, data: TrainingSet, kernel: Kernel, arguments: dict[str, Any]) -> Fit:
    classes = len(data.classes)
    class_weight = dict(enumerate(data.class_weights(params.class_weight))) if params.class_weight else None
    machine, inverse_temperature = SVC(**arguments, class_weight=class_weight, break_ties=True), 1.0

    def fit_and_score(x: Array, y: Array, others: Array) -> Array:
        with data.monitor.one_of(FOLDS):  # a temperature needs no exact solution
            trial = _fit(clone(machine), x, y, data, MAX_ITERATIONS // 10)
        return _scores(trial, others)

    _fit(machine, data.x, data.y, data)
    if not data.labels_only:
        inverse_temperature = fit_inverse_temperature(fit_and_score, data)
    if classes > 2:  # symmetric rows tie a duel exactly, and rounding must not decide that vote
        machine.intercept_ = machine._intercept_ = machine.intercept_ + TIE_BREAK

    def reference(x: Array) -> Batch:
        scores = _scores(machine, x)
        return {PROBABILITIES: probabilities(scores, inverse_temperature), SCORES: scores}

    def build(dtype: npt.DTypeLike, graph: Graph, x: Value) -> dict[str, Value]:
        return softmax_head(graph, _build_scores(machine, kernel, dtype, graph, x), inverse_temperature)

    described = kernel.kernel == "linear" and classes <= MAX_DESCRIBED_CLASSES
    planes = (machine.coef_, machine.intercept_) if described else None
    return Fit(
        reference=reference,
        builders=[partial(build, dtype) for dtype in kernel.precisions],
        portable=calibrated(machine, data, inverse_temperature),
        details=describe(data, len(machine.support_), planes, converged=not machine.fit_status_),
        allowed_flips=0 if classes == 2 else 0.002,
    )


def _build_scores(machine: SVC, kernel: Kernel, dtype: npt.DTypeLike, graph: Graph, x: Value) -> Value:
    """A support vector takes part only in its own class's duels, so it has a weight for each other class."""
    op, classes, vectors = graph.op, len(machine.classes_), machine.support_vectors_
    weights, biases = machine.dual_coef_.T, machine.intercept_
    if classes == 2:
        # LIBSVM sorts the vectors by class, so partial sums would grow large and lose digits, then cancel.
        mixed = np.random.default_rng(0).permutation(len(vectors))
        return kernel.expansion(graph, x, vectors[mixed], weights[mixed, 0], biases, dtype)
    if kernel.kernel == "linear" and len(biases) * vectors.shape[1] <= vectors.size + weights.size:
        return vote(graph, affine(graph, x, machine.coef_.T, biases), classes)  # the planes are smaller
    gram = graph.cast(kernel.gram(graph, x, vectors, dtype), np.float64)
    grams = op.Split(gram, graph.indexes(machine.n_support_), axis=1, _outputs=classes)
    sums = []
    for own, own_weights in enumerate(np.split(weights, machine.n_support_.cumsum()[:-1])):
        by_rival = graph.constant(np.insert(own_weights, own, 0, axis=1), dtype)
        sums.append(op.MatMul(grams[own], graph.cast(by_rival, np.float64)))
    # At [i, j] stands what the vectors of class i add to its duel with j.
    halves = graph.reshape_rows(graph.side_by_side(sums), classes, classes)
    duels = op.Sum(halves, op.Transpose(halves, perm=[0, 2, 1]), graph.constant(as_table(biases, classes)))
    return vote_by_table(graph, duels, classes)


def _regress(params: Svm, data: TrainingSet, kernel: Kernel, arguments: dict[str, Any]) -> Fit:
    epsilon = scaled_epsilon(params, data)
    # The wrapper would fit a copy of the machine, so it is fitted around a stand-in and given the machine.
    scaled = TransformedTargetRegressor(DummyRegressor(), transformer=StandardScaler()).fit(data.x, data.y)
    target = scaled.transformer_.transform(data.y[:, None])[:, 0]
    scaled.regressor = scaled.regressor_ = machine = SVR(**arguments, epsilon=epsilon)
    _fit(machine, data.x, target, data)
    centre, spread = scaled.transformer_.mean_[0], scaled.transformer_.scale_[0]
    if not len(machine.support_):
        raise nothing_learned()
    weights, bias = machine.dual_coef_.T * spread, machine.intercept_ * spread + centre
    planes = (machine.coef_ * spread, bias) if kernel.kernel == "linear" else None
    return Fit(
        reference=lambda x: {PREDICTION: scaled.predict(x)},
        builders=[
            lambda graph, x: {
                PREDICTION: kernel.expansion(
                    graph, x, machine.support_vectors_, weights[:, 0], bias, np.float64
                )
            }
        ],
        portable=scaled,
        details=describe(data, len(weights), planes, converged=not machine.fit_status_)
        | {"epsilon": epsilon * spread},
    )
