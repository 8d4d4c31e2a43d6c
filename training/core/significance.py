"""The margin of error of a metric, which tells a real difference between models from chance."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from modelkiln.models.common.types import Array
from modelkiln.training.core.rows import Rows

BLOCKS = 20
MAX_ROWS = 20_000


def margin_of_error(statistic: Callable[[Array], float], rows: Rows, confidence: float) -> float:
    """The one-sided margin of error of a statistic of these rows, at that confidence.

    It is found by the jackknife, which suits any metric: `statistic(positions)` is computed without each
    block in turn. Rows of one group or time err alike, so they share a block.
    """
    order, units = np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS], rows.splitter.units
    if units is not None:
        order = order[np.argsort(units[order], kind="stable")]
    count = min(BLOCKS, len(order))
    if count < 2:
        return math.inf
    blocks = np.arange(len(order)) * count // len(order)
    values = np.array([statistic(order[blocks != block]) for block in range(count)])
    if not np.isfinite(values).all():
        return math.inf
    return float(stdtrit(count - 1, confidence) * values.std() * math.sqrt(count - 1))
