"""Statistics of rows that may have weights. A row of weight 3 counts as three rows."""

import numpy as np

from modelkiln.models.common.types import Array

Weights = Array | None
"""A number above 0 for each row; None if all rows count alike."""


def take_weights(weights: Weights, rows: slice | Array) -> Weights:
    return None if weights is None else weights[rows]


def mean(values: Array, weights: Weights) -> Array:
    """The mean over the rows."""
    if weights is None:
        return np.asarray(values.mean(axis=0))
    return np.asarray(np.tensordot(weights / weights.sum(), values, axes=1))


def deviation(values: Array, weights: Weights) -> Array:
    """The standard deviation over the rows."""
    if weights is None:
        return np.asarray(values.std(axis=0))
    return np.asarray(np.sqrt(mean((values - mean(values, weights)) ** 2, weights)))


def effective_rows(weights: Array) -> float:
    """How many rows of equal weight would make a mean as certain as these do (Kish, 1965)."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def median(values: Array, weights: Weights) -> float:
    if weights is None:
        return float(np.median(values))
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def draw_rows(rows: int, count: int, weights: Weights) -> Array:
    """The ascending positions of a sample that stands for all the rows. A heavy row may be in it often."""
    if weights is None:
        return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    reached = np.cumsum(weights)
    return np.asarray(np.searchsorted(reached, (np.arange(count) + 0.5) / count * reached[-1]))
