"""Whether one model's figure differs from another's by more than luck."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from modelkiln.models.common.types import Array
from modelkiln.training.core.splits import Splitter

BLOCKS = 20
MOST_ROWS = 20_000


def margin_of_luck(
    statistic: Callable[[Array], float], rows: int, ties: Splitter, confidence: float
) -> float:
    """How far above its true value luck may put a statistic of all the rows, with that confidence.

    By the jackknife, which suits any metric: `statistic(rows)` is computed without each block in turn.
    Rows of one group or time err alike, so they share a block.
    """
    order = np.random.default_rng(0).permutation(rows)[:MOST_ROWS]
    if ties.units is not None:
        order = order[np.argsort(ties.units[order], kind="stable")]
    count = min(BLOCKS, len(order))
    if count < 2:
        return math.inf
    blocks = np.arange(len(order)) * count // len(order)
    values = np.array([statistic(order[blocks != block]) for block in range(count)])
    if not np.isfinite(values).all():
        return math.inf
    return float(stdtrit(count - 1, confidence) * values.std() * math.sqrt(count - 1))
