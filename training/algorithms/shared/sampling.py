"""A random part of the rows, for work that would cost too much on all."""

import numpy as np

from modelkiln.models.common.types import Array


def some_rows(rows: int, most: int, seed: int) -> Array:
    """Positions in ascending order; all of them if there are no more than `most`."""
    return np.sort(np.random.default_rng(seed).choice(rows, min(rows, most), replace=False))
