"""Support vector machines, solved by LIBSVM."""

import warnings
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.base import clone
from sklearn.svm import SVC, SVR

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.models.jobs.task import Target
from modelkiln.training.algorithms.kernel import svm_common, svm_primal
from modelkiln.training.algorithms.kernel.dispatch import fit_with_kernel
from modelkiln.training.algorithms.shared import calibration
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import on_standardised_target
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine, softmax_head
from modelkiln.training.graph.kernels import Kernel, overflowed
from modelkiln.training.graph.one_vs_one import as_table, vote, vote_by_table

MAX_ITERATIONS = 10_000_000  # LIBSVM's own bound, which scikit-learn lifts
MIN_ITERATIONS, MIN_SECONDS = 200, 1  # however late it is, as a machine with less is of no use
SLOWEST_KERNEL_VALUE = 2e-8  # seconds, and as much again for every 20 features
MAX_PRIMAL_CLASSES = 20  # it takes each pair of classes in turn
TIE_BREAK = 1e-9


def train(params: Svm, data: TrainingSet) -> Fit:
    return fit_with_kernel(params, data, exactly=_solve, approximately=svm_primal.solve)


def _solve(params: Svm, data: TrainingSet, kernel: Kernel) -> Fit:
    solve = _classify if data.task.name == "classification" else _regress
    if kernel.kernel != "linear" or len(data.classes) > MAX_PRIMAL_CLASSES:
        return solve(params, data, kernel)
    # LIBSVM's unfinished plane is a poor one, while Newton's method comes near the same optimum in few steps.
    with data.monitor.one_of(2):
        fit = solve(params, data, kernel)
    unfinished = data.monitor.was_cut_short and not fit.details["converged"]
    return svm_primal.solve(params, data, kernel) if unfinished else fit


def _fit_in_time(
    machine: Any, x: Array, y: Array, weights: Weights, data: TrainingSet, limit: int = MAX_ITERATIONS
) -> Any:
    """Fit LIBSVM, which can be neither interrupted nor resumed, within the time limit.

    It gets as many iterations as surely fit, and if those were too few and proved quick, it starts again.
    """
    monitor = data.monitor
    # At worst an iteration computes two rows of the kernel, for each pair of classes.
    seconds_each = 2 * max(len(data.classes) - 1, 1) * len(x) * SLOWEST_KERNEL_VALUE * (1 + x.shape[1] / 20)
    iterations = max(max(monitor.seconds_left, MIN_SECONDS) / seconds_each, MIN_ITERATIONS)
    while True:
        before = monitor.seconds_left
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The number of unique classes")  # the task is settled
                machine.set_params(max_iter=int(min(iterations, limit))).fit(x, y, sample_weight=weights)
        except ValueError as error:
            if "not finite" not in str(error):
                raise
            raise overflowed() from None
        if not machine.fit_status_ or iterations >= limit:
            return machine
        left = monitor.seconds_left
        spent = max(before - left, 1e-6)
        if left <= 2 * spent:
            monitor.warn_of_time()
            return machine
        iterations *= 0.8 * left / spent


def _scores(machine: SVC, x: Array) -> Array:
    """Compute `machine.decision_function` without holding every pair's decision for all rows at once."""
    pairwise = copy(machine).set_params(decision_function_shape="ovo")
    return svm_common.one_vs_one_scores(pairwise.decision_function, x, len(machine.classes_))


def _classify(params: Svm, data: TrainingSet, kernel: Kernel) -> Fit:
    classes = len(data.classes)
    class_weight = dict(enumerate(data.class_weights(params.class_weight))) if params.class_weight else None
    machine = SVC(**kernel.arguments(), C=params.C, class_weight=class_weight, break_ties=True)

    def fit_and_score(x: Array, target: Target, others: Array) -> Array:
        with data.monitor.one_of(calibration.FOLDS):  # a temperature needs no exact solution
            on_fold = _fit_in_time(clone(machine), x, target.y, target.weights, data, MAX_ITERATIONS // 10)
        return _scores(on_fold, others)

    _fit_in_time(machine, data.x, data.y, data.weights, data)
    inverse_temperature = calibration.fit_inverse_temperature(fit_and_score, data)
    if classes > 2:  # symmetric rows tie a pair exactly, and rounding must not decide that vote
        # LIBSVM reads the private copy, and nothing public sets it.
        machine.intercept_ = machine._intercept_ = machine.intercept_ + TIE_BREAK

    def build(dtype: npt.DTypeLike, graph: Graph, x: Value) -> Tensors:
        return softmax_head(graph, _build_scores(machine, kernel, dtype, graph, x), inverse_temperature)

    described = kernel.kernel == "linear" and classes <= svm_common.MAX_DESCRIBED_CLASSES
    planes = (machine.coef_, machine.intercept_) if described else None
    return Fit(
        reference=lambda x: calibration.classifier_outputs(_scores(machine, x), inverse_temperature),
        builders=[partial(build, dtype) for dtype in kernel.precisions],
        portable=calibration.calibrated(machine, data, inverse_temperature),
        details=svm_common.details(data, len(machine.support_), planes, converged=not machine.fit_status_),
        allowed_flips=0 if classes == 2 else 0.002,
    )


def _build_scores(machine: SVC, kernel: Kernel, dtype: npt.DTypeLike, graph: Graph, x: Value) -> Value:
    """Compute `_scores` in the graph. A support vector has a weight against each class but its own."""
    op, classes, vectors = graph.op, len(machine.classes_), machine.support_vectors_
    weights, biases = machine.dual_coef_.T, machine.intercept_
    if classes == 2:
        # LIBSVM sorts the vectors by class, so partial sums would grow large and lose digits, then cancel.
        mixed = np.random.default_rng(0).permutation(len(vectors))
        return kernel.expansion(graph, x, vectors[mixed], weights[mixed, 0], biases, dtype)
    if kernel.kernel == "linear" and len(biases) * vectors.shape[1] <= vectors.size + weights.size:
        return vote(graph, affine(graph, x, machine.coef_.T, biases), classes)  # the planes are smaller
    gram = graph.cast(kernel.gram(graph, x, vectors, dtype), np.float64)
    grams: Any = op.Split(gram, graph.indexes(machine.n_support_), axis=1, _outputs=classes)
    sums = []
    for label, coefficients in enumerate(np.split(weights, machine.n_support_.cumsum()[:-1])):
        by_other_class = graph.constant(np.insert(coefficients, label, 0, axis=1), dtype)
        sums.append(op.MatMul(grams[label], graph.cast(by_other_class, np.float64)))
    # At [i, j] stands what the vectors of class i add to its decision against j.
    halves = graph.reshape_rows(graph.side_by_side(sums), classes, classes)
    transposed, offsets = op.Transpose(halves, perm=[0, 2, 1]), graph.constant(as_table(biases, classes))
    return vote_by_table(graph, op.Sum(halves, transposed, offsets), classes)


def _regress(params: Svm, data: TrainingSet, kernel: Kernel) -> Fit:
    epsilon = svm_common.scaled_epsilon(params, data)
    machine = SVR(**kernel.arguments(), C=params.C, epsilon=epsilon)
    scaled, y = on_standardised_target(machine, data.target)
    _fit_in_time(machine, data.x, y, data.weights, data)
    centre, spread = scaled.transformer_.mean_[0], scaled.transformer_.scale_[0]
    if not len(machine.support_):
        raise svm_common.nothing_learned()
    weights, bias = machine.dual_coef_.T * spread, machine.intercept_ * spread + centre
    planes = (machine.coef_ * spread, bias) if kernel.kernel == "linear" else None
    details = svm_common.details(data, len(weights), planes, converged=not machine.fit_status_)
    details["epsilon"] = epsilon * spread

    def build(graph: Graph, x: Value) -> Tensors:
        vectors = machine.support_vectors_
        return {PREDICTION: kernel.expansion(graph, x, vectors, weights[:, 0], bias, np.float64)}

    return Fit(lambda x: {PREDICTION: scaled.predict(x)}, [build], portable=scaled, details=details)
