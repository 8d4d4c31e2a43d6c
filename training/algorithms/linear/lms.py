"""Least mean squares (Widrow and Hoff 1960): w += rate · (y − w·x) · x."""

import numpy as np
from sklearn.linear_model import SGDRegressor
from sklearn.utils.extmath import randomized_svd

from modelkiln.models.catalog.linear import Lms
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights, deviation, mean, median, take_weights
from modelkiln.training.algorithms.linear.least_squares import linear_regression
from modelkiln.training.algorithms.shared.solving import warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import ColumnStats

HUBER_DEVIATIONS = 1.345  # 95% as efficient as least squares on normal errors (Huber 1964)
NORMAL_MEDIAN = 0.6745  # of |N(0, 1)|
DIVERGED_LOSS = 1e4  # times the loss at the start


def train(params: Lms, data: TrainingSet) -> Fit:
    x = np.column_stack([data.x, np.ones(len(data.x))])
    counts = None if data.weights is None else data.weights / data.weights.mean()
    centre, spread = float(data.target.mean), float(data.target.deviation) or 1
    if params.loss == "huber":  # outliers must not set the scale that `tolerance` is measured on
        centre = median(data.y, counts)
        spread = _robust_deviation(data.y - centre, counts) or 1
    y = (data.y - centre) / spread
    step_rows = {"batch": len(x), "minibatch": min(params.batch_size, len(x)), "stochastic": 1}[params.mode]
    rate = params.learning_rate or _stable_rate(x, counts, step_rows)
    epochs = params.epochs or (10_000 if params.mode == "batch" else 500)
    rng = np.random.default_rng(data.seed)
    weights, errors, converged = np.zeros(x.shape[1]), y, False
    for epoch in range(1, epochs + 1):
        limit = HUBER_DEVIATIONS * _robust_deviation(errors, counts) if params.loss == "huber" else np.inf
        before, loss_before = weights, _huber_loss(errors, limit, counts)
        with np.errstate(all="ignore"):
            weights = _epoch(x, y, counts, weights, step_rows, rate, limit, rng)
            errors = y - x @ weights
            loss = _huber_loss(errors, limit, counts)
        if not loss <= DIVERGED_LOSS * _huber_loss(y, limit, counts):
            raise diverged(rate)
        data.monitor.record(epoch=epoch, loss=loss * spread**2)
        data.monitor.progress(epoch / epochs)
        if loss > loss_before and not params.learning_rate:
            rate /= 2  # the steps' noise now outweighs their progress
        converged = bool(np.linalg.norm(weights - before) <= params.tolerance)
        if converged or data.monitor.out_of_time():
            break
    if params.learning_rate and not converged and loss > 2 * _huber_loss(y, limit, counts):
        raise diverged(rate)
    converged = converged and _errors_are_uncorrelated(data.x, errors.clip(-limit, limit), counts)
    if not converged:
        warn_not_converged(
            data, "Raise `params.epochs`, and leave out `params.learning_rate` and `preprocess.scale`."
        )
    weights = weights * spread
    return linear_regression(data, weights[:-1], weights[-1] + centre, converged=converged, epochs=epoch)


def _robust_deviation(errors: Array, counts: Weights) -> float:
    return float(median(np.abs(errors), counts) / NORMAL_MEDIAN or deviation(errors, counts))


def _stable_rate(x: Array, counts: Weights, step_rows: int) -> float:
    """Return 1 ÷ the curvature that a step meets: the top eigenvalue, or for one row the longest row²."""
    if counts is not None:
        x = x * np.sqrt(counts)[:, None]
    top = randomized_svd(x, 1, random_state=0)[1][0] ** 2 / len(x)
    longest = np.einsum("ij,ij->i", x, x).max()
    return float(1 / (top if step_rows == len(x) else top + (longest - top) / step_rows))


def _huber_loss(errors: Array, limit: float, counts: Weights) -> float:
    clipped = errors.clip(-limit, limit)
    return float(mean(clipped * (errors - clipped / 2), counts))


def _epoch(
    x: Array,
    y: Array,
    counts: Weights,
    weights: Array,
    step_rows: int,
    rate: float,
    limit: float,
    rng: np.random.Generator,
) -> Array:
    if step_rows == 1:  # the same rule, a row at a time in compiled code
        rule = SGDRegressor(
            loss="huber",
            epsilon=min(limit, 1e12),
            penalty=None,
            fit_intercept=False,
            learning_rate="constant",
            eta0=rate,
            max_iter=1,
            tol=None,
            random_state=rng.integers(2**31),
        )
        try:
            return np.asarray(rule.fit(x, y, coef_init=weights.copy(), sample_weight=counts).coef_)
        except ValueError:  # its report of an overflow
            raise diverged(rate) from None
    if step_rows < len(x):
        order = rng.permutation(len(x))
        x, y, counts = x[order], y[order], take_weights(counts, order)
    for start in range(0, len(x), step_rows):
        rows = slice(start, start + step_rows)
        errors = (y[rows] - x[rows] @ weights).clip(-limit, limit)
        if counts is not None:
            errors *= counts[rows]
        weights = weights + rate / step_rows * (errors @ x[rows])
    return weights


def _errors_are_uncorrelated(x: Array, errors: Array, counts: Weights) -> bool:
    """Check that no column explains the errors: on unscaled ones the steps shrink long before that."""
    stats = ColumnStats.of(x)
    covariances = ((errors - mean(errors, counts)) * (1 if counts is None else counts)) @ x / len(x)
    return bool((np.abs(covariances) < 0.02 * stats.deviation)[stats.varies].all())
