"""Whether a difference in a metric is more than luck."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.common.types import Array
from modelkiln.models.monitoring.metrics import Metric

JACKKNIFE_BLOCKS = 20
JACKKNIFE_ROWS = 20_000
CONFIDENCE = 0.99
"""How sure it has to be that a model is worse, before it is called so."""
ROUNDING = 1e-9  # of the metric: a smaller gain is the same model, summed in another order
TIE = 0.04  # of the error; half as much of its square root


def _t_within(t: float, degrees: int) -> float:
    """The chance that Student's t lies between -t and t, as a finite series. A server may have no SciPy."""
    angle, is_odd = math.atan(t / math.sqrt(degrees)), degrees % 2 == 1
    series, term = 0.0, math.cos(angle) if is_odd else 1.0
    for power in range(degrees % 2, degrees - 1, 2):
        series += term
        term *= (power + 1) / (power + 2) * math.cos(angle) ** 2
    return 2 / math.pi * (angle + math.sin(angle) * series) if is_odd else math.sin(angle) * series


@cache
def _t_quantile(probability: float, degrees: int) -> float:
    """The quantile of Student's t, for a probability of a half or more, by bisection."""
    low, high = 0.0, 1e12
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, degrees) < 2 * probability - 1 else (low, middle)
    return high


class SamplingError(NamedTuple):
    """How much a statistic would vary between samples of as many rows."""

    standard_error: float
    degrees_of_freedom: int

    def margin(self, confidence: float) -> float:
        """The one-sided margin of error, by Student's t."""
        return _t_quantile(confidence, self.degrees_of_freedom) * self.standard_error

    def p_value(self, statistic: float) -> float:
        """How often luck alone would put the statistic this far from 0, on either side."""
        if not self.standard_error:
            return 0.0 if statistic else 1.0
        return max(1 - _t_within(abs(statistic) / self.standard_error, self.degrees_of_freedom), 0.0)


UNKNOWN = SamplingError(math.inf, 1)


def jackknife(
    statistic: Callable[[Array], float],
    rows: int,
    units: Array | None = None,
    most_rows: int = JACKKNIFE_ROWS,
) -> SamplingError:
    """The sampling error of a statistic of so many rows. For a paired test, the statistic is a difference.

    The jackknife suits any metric: `statistic(positions)` is computed without each block in turn. Rows of one
    of the `units`, such as a group or a time, err alike, so they share a block.
    """
    order = np.random.default_rng(0).permutation(rows)[:most_rows]
    if units is not None:
        order = order[np.argsort(units[order], kind="stable")]
    count = min(JACKKNIFE_BLOCKS, len(order))
    if count < 2:
        return UNKNOWN
    blocks = np.arange(len(order)) * count // len(order)
    values = np.array([statistic(order[blocks != block]) for block in range(count)])
    if not np.isfinite(values).all():
        return UNKNOWN
    sampled = len(order) / rows if units is None else 1  # only independent rows are sure to narrow it
    return SamplingError(float(values.std() * math.sqrt((count - 1) * sampled)), count - 1)


def tie_tolerance(metric: Metric, scores: Scores, baseline: Scores | None) -> float:
    """The largest loss from `scores` that counts as a tie. Which rows a model learned from is luck too."""
    value = scores[metric.name] or 0
    error = value if metric.sign < 0 else 1 - value
    if metric.task == "classification":
        return float(TIE * error + 0.002)
    if metric.sign > 0:
        return float(TIE * error + 1e-12)
    # Two exact fits differ by their rounding, which is measured against the target's spread.
    spread = (baseline or scores)[metric.name] or 0
    return float(TIE / 2 * error + 1e-6 * spread)
