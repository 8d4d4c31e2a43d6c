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

# Of a column's norm. Rounding leaves up to about 1e-13; NIST's hardest set has real signal at 1e-9.
RANK_TOLERANCE = 1e-12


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
        weights = _ridge(reduced[:, :width], reduced[:, width], params.ridge)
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


def _ridge(x: Array, y: Array, penalty: float) -> Array:
    """Return the w that minimises |x w − y|² + penalty |w|², by adding a row for each weight."""
    rows, width = x.shape
    if rows < width:  # w lies in the span of the rows, which makes the problem small
        basis, triangle = linalg.qr(x.T, mode="economic")
        return np.asarray(basis @ _ridge(triangle.T, y, penalty))
    wanted, triangle = linalg.qr_multiply(np.r_[x, np.sqrt(penalty) * np.eye(width)], np.pad(y, (0, width)))
    return np.asarray(linalg.solve_triangular(triangle, wanted))


def least_norm(x: Array, y: Array) -> tuple[Array, int]:
    """Return the shortest w that minimises |x w − y|, and the rank of x.

    The rank is decided on columns of equal norm, since otherwise a column in small units counts as noise.
    Pivoted QR finds it. An SVD iterates, and can fail on the many equal singular values of rare categories.
    """
    norms = np.linalg.norm(x, axis=0)
    norms[norms == 0] = 1
    wanted, pivoted, pivots = linalg.qr_multiply(x / norms, y, pivoting=True)
    rank = int((np.abs(pivoted.diagonal()) > RANK_TOLERANCE).sum())
    if rank == x.shape[1]:
        return linalg.solve_triangular(x[:rank], y[:rank]), rank
    # The minimisers are the solutions of `equations` w = wanted, and the shortest lies in their row space.
    equations = pivoted[:rank, np.argsort(pivots)] * norms
    order = np.argsort(-norms)  # Householder QR is stable on badly scaled rows if the largest come first
    basis, triangle = linalg.qr(equations.T[order], mode="economic")
    weights = np.empty(x.shape[1])
    weights[order] = basis @ linalg.solve_triangular(triangle, wanted[:rank], trans="T")
    return weights, rank
