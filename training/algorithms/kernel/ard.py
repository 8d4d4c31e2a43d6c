"""Automatic relevance determination: learns a length scale for each feature.

It maximises the marginal likelihood of a Gaussian process (Rasmussen and Williams 2006, section 5.4.1), with
classes regressed as 0 or 1. scikit-learn's process keeps a gradient of rows × rows × features numbers, and
this needs rows × rows.
"""

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize
from sklearn.metrics.pairwise import rbf_kernel

from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.solving import POOLS, sample_rows
from modelkiln.training.core.contract import TrainingSet

MAX_ROWS, MAX_ITERATIONS = 600, 60
START_NOISE = 0.1  # from 1, the search often settles on calling everything noise
PRIOR_SPREAD = 3  # of a scale's logarithm: it only holds the scales that the rows say nothing about


def starting_scales(x: Array) -> Array:
    """Return length scales that, for standardised columns, give the default RBF kernel."""
    deviations = x.std(axis=0)
    return np.asarray(np.where(deviations > 0, deviations, 1) * np.sqrt(x.shape[1] / 2))


def log_marginal_likelihood(log_params: Array, x: Array, targets: Array) -> tuple[float, Array]:
    """Return the value and its gradient, for targets of shape (rows, outputs).

    The parameters are the logarithms of the length scales, the signal's variance and the noise's.
    """
    x, (signal, noise) = x / np.exp(log_params[:-2]), np.exp(log_params[-2:])
    rows, outputs = targets.shape
    gram = signal * rbf_kernel(x, gamma=0.5)
    root = cholesky(gram + noise * np.eye(rows), lower=True)
    weights = cho_solve((root, True), targets)
    inverse = dpotri(root, lower=True)[0]
    by_gram = weights @ weights.T - outputs * (inverse + np.tril(inverse, -1).T)
    weighted = by_gram * gram
    by_scale = weighted.sum(axis=0) @ np.square(x) - np.einsum("ij,ij->j", x, weighted @ x)
    value = -(targets * weights).sum() / 2 - outputs * np.log(np.diag(root) * np.sqrt(2 * np.pi)).sum()
    return float(value), np.r_[by_scale, weighted.sum() / 2, noise * np.trace(by_gram) / 2]


def learn_length_scales(data: TrainingSet) -> Array:
    rows, start = sample_rows(len(data.x), MAX_ROWS, data.seed, data.weights), starting_scales(data.x)
    if data.signature.kind.is_image:  # a pixel that hardly varies is not thereby more telling
        start[:] = np.sqrt(data.x.var(axis=0).sum() / 2) or 1
    x, targets = (data.x[rows] - data.x[rows].mean(axis=0)) / start, data.y[rows, None]
    if data.task.name == "classification":
        first = 1 if len(data.classes) == 2 else 0
        targets = targets == np.arange(first, len(data.classes))
    targets = targets - targets.mean(axis=0)
    if not targets.any():
        return start
    targets /= np.sqrt(np.square(targets).mean())

    def loss(log_params: Array) -> tuple[float, Array]:
        value, gradient = log_marginal_likelihood(log_params, x, targets)
        z = np.r_[log_params[:-2], 0, 0] / PRIOR_SPREAD
        return (z @ z / 2 - value) / targets.size, (z / PRIOR_SPREAD - gradient) / targets.size

    def stop_if_late(_: Array) -> None:
        if data.monitor.out_of_time():
            raise StopIteration

    with POOLS.limit(limits=1):  # the matrices are small, and two libraries' threads would take turns
        best = minimize(
            loss,
            np.r_[np.zeros(len(start) + 1), np.log(START_NOISE)],
            jac=True,
            method="L-BFGS-B",
            bounds=[(-7, 7)] * len(start) + [(np.log(0.01), np.log(10)), (np.log(1e-3), np.log(2))],
            options={"maxiter": MAX_ITERATIONS, "ftol": 1e-5},
            callback=stop_if_late,
        )
    return np.asarray(start * np.exp(best.x[:-2]))
