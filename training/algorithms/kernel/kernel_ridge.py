"""Kernel ridge regression."""

import warnings

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn import kernel_ridge

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.catalog.kernels import KernelRidge
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Target
from modelkiln.training.algorithms.kernel.dispatch import fit_with_kernel
from modelkiln.training.algorithms.kernel.nystrom import Basis
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import on_standardised_target
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import Kernel

RIDGES = 10.0 ** np.arange(-6, 4.5, 0.5)
SEARCH_ROWS, SEARCH_LANDMARKS, FOLDS = 5000, 1000, 3
MIN_RIDGE = 1e-12  # of the Gram matrix's trace: any less is lost in its rounding


def train(params: KernelRidge, data: TrainingSet) -> Fit:
    return fit_with_kernel(params, data, exactly=_solve, approximately=_approximate)


def _choose_ridge(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> float:
    """Return the given ridge, or else the one of least cross-validated error on a sample."""
    rows = sample_rows(len(data.x), SEARCH_ROWS, data.seed)
    x, target, splitter = data.x[rows], data.target.take(rows), data.splitter.take(rows)
    vectors = x[sample_rows(len(x), SEARCH_LANDMARKS, data.seed)]
    gram = kernel.matrix(vectors, vectors)
    size = float(np.abs(np.diag(gram)).mean()) or 1
    total = data.target.row_weights.sum()
    floor = MIN_RIDGE * size * total
    if params.ridge is not None:
        return max(params.ridge, floor)
    if kernel.kernel == "sigmoid":  # the ridge has to outweigh its negative eigenvalues
        floor = max(floor, -2 * np.linalg.eigvalsh(gram)[0] * total / len(vectors))
    ridges = np.maximum(RIDGES * 10 ** np.round(np.log10(size * total / len(data.x))), floor)
    # Scaling each row by the root of its weight makes it a problem without weights.
    features = Basis.whitened(kernel, vectors).features(x) * np.sqrt(target.row_weights)[:, None]
    # A row that is left out alone is given away by the rest of its group, or by its neighbours in time.
    folds = [] if splitter.units is None else splitter.folds(target.strata, FOLDS, data.seed)
    if folds:
        errors = np.sum([_held_out_errors(features, target, ridges, *fold) for fold in folds], axis=0)
    else:
        errors = _leave_one_out_errors(
            features, (target.y - target.mean) * np.sqrt(target.row_weights), ridges
        )
    return float(ridges[errors.argmin()])


def _held_out_errors(features: Array, target: Target, ridges: Array, kept: Array, held: Array) -> Array:
    """The squared error on the held rows for each ridge."""
    fitted, y = features[kept], (target.y - target.take(kept).mean) * np.sqrt(target.row_weights)
    values, axes = np.linalg.eigh(fitted.T @ fitted)
    weights = axes @ ((y[kept] @ fitted @ axes)[:, None] / (values.clip(0)[:, None] + ridges))
    return np.asarray(np.square(y[held, None] - features[held] @ weights).sum(axis=0))


def _leave_one_out_errors(features: Array, target: Array, ridges: Array) -> Array:
    """The squared error for each ridge, from one decomposition: a residual ÷ (1 − its row's leverage)."""
    values, axes = np.linalg.eigh(features.T @ features)
    rotated, shrinkage = features @ axes, 1 / (values.clip(0)[:, None] + ridges)
    residuals = target[:, None] - rotated @ (shrinkage * (target @ rotated)[:, None])
    return np.asarray(np.square(residuals / (1 - np.square(rotated) @ shrinkage).clip(1e-12)).sum(axis=0))


def _solve(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> Fit:
    ridge = _choose_ridge(params, data, kernel)
    regressor = kernel_ridge.KernelRidge(ridge, **kernel.arguments())
    scaled, y = on_standardised_target(regressor, data.target)
    with warnings.catch_warnings():  # the sigmoid kernel is not positive definite; least squares takes over
        warnings.simplefilter("ignore", LinAlgWarning)
        warnings.filterwarnings("ignore", "Singular matrix")
        regressor.fit(data.x, y, sample_weight=data.weights)
    weights, bias = regressor.dual_coef_ * scaled.transformer_.scale_, scaled.transformer_.mean_

    def build(graph: Graph, x: Value) -> Tensors:
        return {PREDICTION: kernel.expansion(graph, x, data.x, weights, bias, np.float64)}

    return Fit(lambda x: {PREDICTION: scaled.predict(x)}, [build], portable=scaled, details={"ridge": ridge})


def _approximate(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> Fit:
    """Solve the normal equations, summed chunk by chunk so that the features are never held."""
    ridge, basis = _choose_ridge(params, data, kernel), Basis.approximate(params, data, kernel)
    width, mean = basis.normalisation.shape[1], float(data.target.mean)
    gram, moments, roots = ridge * np.eye(width), np.zeros(width), np.sqrt(data.target.row_weights)
    for rows, features in basis.chunks(data.x, data.monitor):
        features = features * roots[rows, None]
        gram += features.T @ features
        moments += ((data.y[rows] - mean) * roots[rows]) @ features
    return basis.regression(np.linalg.solve(gram, moments), mean, {"ridge": ridge} | basis.details)
