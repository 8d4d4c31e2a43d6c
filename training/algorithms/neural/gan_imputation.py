"""Hot-deck imputation: fills missing numbers with real ones, for a generator to learn from.

Preprocessing fills them with their column's mean, and a generator would draw that spike as if it were data.
"""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from modelkiln.models.common.types import Array

MAX_DONORS = 1000
JITTER = 0.01  # of a deviation: enough that rows which tie do not all get the same donor


def impute_from_neighbours(x: Array, missing: Array, y: Array, seed: int) -> Array:
    """Return a copy with each gap filled from the nearest row that has a value, of its class if possible.

    The numbers are the first features, and `missing` is (rows, numbers).
    """
    random, filled = np.random.default_rng(seed), x.copy()
    spread = np.ones(x.shape[1])
    spread[: missing.shape[1]] = x[:, : missing.shape[1]].std(axis=0)
    scaled = (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)
    for column in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        gaps, saved = missing[:, column], scaled[:, column].copy()
        scaled[:, column] = JITTER * random.normal(size=len(x))
        for label in np.unique(y[gaps]):
            alike = ~gaps & (y == label)
            donors = random.permutation(np.flatnonzero(alike if alike.any() else ~gaps))[:MAX_DONORS]
            recipients = np.flatnonzero(gaps & (y == label))
            nearest = pairwise_distances_argmin(scaled[recipients], scaled[donors])
            filled[recipients, column] = x[donors[nearest], column]
        scaled[:, column] = saved
    return filled
