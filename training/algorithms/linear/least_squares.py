"""Least squares by QR."""

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.linear_model import LinearRegression

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.catalog.linear import LeastSquares
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import mean
from modelkiln.training.algorithms.shared.details import coefficients
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.graph.affine import affine

# Of the largest singular value. Rounding leaves about 1e-15; NIST's hardest set has real signal at 1e-10.
RANK_TOLERANCE = 1e-13


def train(params: LeastSquares, data: TrainingSet) -> Fit:
    x, y = data.x, data.y
    width = x.shape[1]
    means = np.append(mean(x, data.weights), data.target.mean) if params.intercept else np.zeros(width + 1)
    system = np.empty((len(x), width + 1), order="F")
    system[:, :width], system[:, width] = x, y
    constant = np.ptp(system, axis=0) == 0
    system -= means
    if params.intercept:
        system[:, constant] = 0  # centring would leave rounding noise, which the next step would magnify
    if data.weights is not None:
        system *= np.sqrt(data.weights)[:, None]
    # Every least-squares problem on these rows is the same problem on R.
    reduced = linalg.qr(system, mode="raw", overwrite_a=True, check_finite=False)[1]
    weights, rank = least_norm(reduced[:, :width], reduced[:, width])
    if params.ridge:
        left, singular, right = linalg.svd(reduced[:, :width], full_matrices=False)
        weights = right.T @ (singular / (singular**2 + params.ridge) * (left.T @ reduced[:, width]))
    # Without an intercept, one column's categories stand in for it.
    elif rank < width - max(data.features.redundant - (0 if params.intercept else 1), 0):
        data.monitor.warn(
            "dependent_columns",
            f"The features are linearly dependent (rank {rank} of {width}), so many coefficients fit equally "
            "well; those of least norm were chosen. Drop the redundant columns, or set `params.ridge`.",
        )
    return linear_regression(data, weights, means[width] - means[:width] @ weights, rank=rank)


def linear_regression(data: TrainingSet, weights: Array, bias: float, **details: Any) -> Fit:
    """Return the `Fit` that predicts x @ weights + bias."""
    estimator = with_weights(LinearRegression(), weights, bias)
    return Fit(
        reference=lambda x: {PREDICTION: estimator.predict(x)},
        builders=[lambda graph, x: {PREDICTION: affine(graph, x, weights, bias)}],
        portable=estimator,
        details=coefficients(data, weights[None], np.array([bias]), []) | details,
    )


def least_norm(x: Array, y: Array) -> tuple[Array, int]:
    """Return the shortest w that minimises |x w − y|, and the rank of x.

    The rank is decided on columns of equal norm, since otherwise a column in small units counts as noise.
    """
    norms = np.linalg.norm(x, axis=0)
    norms[norms == 0] = 1
    left, singular, right = linalg.svd(x / norms, full_matrices=False)
    rank = int((singular > RANK_TOLERANCE * singular[0]).sum())
    if rank == x.shape[1]:
        return linalg.solve_triangular(x[:rank], y[:rank]), rank
    # The minimisers are the solutions of (right · norms) w = wanted, and the shortest lies in its row space.
    wanted = (left[:, :rank].T @ y) / singular[:rank]
    order = np.argsort(-norms)  # Householder QR is stable on badly scaled rows if the largest come first
    basis, triangle = linalg.qr((right[:rank] * norms).T[order], mode="economic")
    weights = np.empty(x.shape[1])
    weights[order] = basis @ linalg.solve_triangular(triangle, wanted, trans="T")
    return weights, rank
