"""Kernel ridge regression."""

import warnings

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn import kernel_ridge
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.catalog.kernels import KernelRidge
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.kernel.ard import with_kernel
from modelkiln.training.algorithms.kernel.nystrom import Basis
from modelkiln.training.algorithms.shared.sampling import some_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.kernels import Kernel

RIDGES = 10.0 ** np.arange(-6, 4.5, 0.5)
TRIAL_ROWS, TRIAL_LANDMARKS, FOLDS = 5000, 1000, 3
LEAST_RIDGE = 1e-12  # of the Gram matrix's trace: any less is lost in its rounding


def train(params: KernelRidge, data: TrainingSet) -> Fit:
    return with_kernel(params, data, exactly=_solve, approximately=_approximate)


def _ridge(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> float:
    rows = some_rows(len(data.x), TRIAL_ROWS, data.seed)
    x, y, ties = data.x[rows], data.y[rows], data.splitter.take(rows)
    vectors = x[some_rows(len(x), TRIAL_LANDMARKS, data.seed)]
    size = float(np.abs(np.diag(gram := kernel.matrix(vectors, vectors))).mean()) or 1
    least = LEAST_RIDGE * size * len(data.x)
    if params.ridge is not None:
        return max(params.ridge, least)
    if kernel.kernel == "sigmoid":  # the ridge has to outweigh its negative eigenvalues
        least = max(least, -2 * np.linalg.eigvalsh(gram)[0] * len(data.x) / len(vectors))
    ridges = np.maximum(RIDGES * 10 ** np.round(np.log10(size)), least)
    features = Basis.whitened(kernel, vectors).features(x)
    # A row that is left out alone is given away by the rest of its group, or by its neighbours in time.
    if ties.units is not None and (parts := ties.folds(np.zeros(len(y), int), FOLDS, data.seed)):
        errors = np.sum([_held_out(features, y, ridges, *part) for part in parts], axis=0)
    else:
        errors = _leave_one_out(features, y - y.mean(), ridges)
    return float(ridges[errors.argmin()])


def _held_out(features: Array, y: Array, ridges: Array, kept: Array, held: Array) -> Array:
    """The squared error on the held rows for each ridge."""
    fitted, mean = features[kept], y[kept].mean()
    values, axes = np.linalg.eigh(fitted.T @ fitted)
    weights = axes @ (((y[kept] - mean) @ fitted @ axes)[:, None] / (values.clip(0)[:, None] + ridges))
    return np.asarray(np.square((y[held] - mean)[:, None] - features[held] @ weights).sum(axis=0))


def _leave_one_out(features: Array, target: Array, ridges: Array) -> Array:
    """The squared error for each ridge, from one decomposition: a residual ÷ (1 − its row's leverage)."""
    values, axes = np.linalg.eigh(features.T @ features)
    turned, shrinkage = features @ axes, 1 / (values.clip(0)[:, None] + ridges)
    residuals = target[:, None] - turned @ (shrinkage * (target @ turned)[:, None])
    return np.asarray(np.square(residuals / (1 - np.square(turned) @ shrinkage).clip(1e-12)).sum(axis=0))


def _solve(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> Fit:
    ridge = _ridge(params, data, kernel)
    machine = kernel_ridge.KernelRidge(ridge, **kernel.arguments())
    scaled = TransformedTargetRegressor(machine, transformer=StandardScaler(), check_inverse=False)
    with warnings.catch_warnings():  # the sigmoid kernel is not positive definite; least squares takes over
        warnings.simplefilter("ignore", LinAlgWarning)
        warnings.filterwarnings("ignore", "Singular matrix")
        scaled.fit(data.x, data.y)
    weights = scaled.regressor_.dual_coef_ * scaled.transformer_.scale_

    def build(graph: Graph, x: Value) -> dict[str, Value]:
        return {
            PREDICTION: kernel.expansion(graph, x, data.x, weights, scaled.transformer_.mean_, np.float64)
        }

    return Fit(lambda x: {PREDICTION: scaled.predict(x)}, [build], portable=scaled, details={"ridge": ridge})


def _approximate(params: KernelRidge, data: TrainingSet, kernel: Kernel) -> Fit:
    """The normal equations are summed piece by piece, so the features are never held."""
    ridge, basis = _ridge(params, data, kernel), Basis.approximate(params, data, kernel)
    width, mean = basis.mix.shape[1], float(data.y.mean())
    gram, pull = ridge * np.eye(width), np.zeros(width)
    for rows, features in basis.pieces(data.x, data.monitor):
        gram += features.T @ features
        pull += (data.y[rows] - mean) @ features
    return basis.regression(np.linalg.solve(gram, pull), mean, {"ridge": ridge} | basis.details)
