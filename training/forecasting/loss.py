"""The loss by which the global models are fitted and the mix is chosen."""

from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.models.monitoring.metrics import MetricName

BEND = 0.3
"""In MASE's scale. Past it the loss grows like the absolute error, so that forecasts lie near the median."""
MOSTLY_ZEROS = 0.4
"""Such a series' median is often 0, which is no use for planning. It gets the mean, by squared errors."""
MAX_WEIGHT = 20


class Loss(NamedTuple):
    """Huber's loss, with a weight and a bend for each row."""

    weights: Array
    bends: Array

    @classmethod
    def of(cls, metric: MetricName, units: Array, scales: Array, zeros: Array) -> "Loss":
        """For errors that are measured in `units`, in windows with these MASE scales and shares of zeros."""
        if metric == "rmse":
            weights, bends = (units / units.max()) ** 2, np.full(len(units), np.inf)
        else:
            weights = (units / scales) ** 2 * (scales / scales.max() if metric == "mae" else 1)
            bends = np.where(zeros > MOSTLY_ZEROS, np.inf, BEND * scales / units)
        if metric == "mase":
            weights = weights.clip(max=MAX_WEIGHT * np.median(weights))
        return cls(weights / weights.mean(), bends)

    def take(self, rows: Array) -> "Loss":
        return Loss(self.weights[rows], self.bends[rows])

    def mean(self, errors: Array) -> Array:
        """The mean loss, over the last axis."""
        sizes = np.abs(errors)
        within = np.minimum(sizes, self.bends)
        return np.asarray(within * (sizes - within / 2) @ self.weights / len(self.weights))

    def derivatives(self, errors: Array) -> tuple[Array, Array]:
        """The gradient, and the curvature of iteratively reweighted least squares."""
        curvature = self.weights / np.maximum(np.abs(errors) / self.bends, 1)
        return curvature * errors, curvature
