"""Tells equal rows apart from others. Versions store these numbers, so the method must not change."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from modelkiln.models.common.types import Array, row_chunks


def fingerprints(parts: Iterable[Array]) -> Array:
    """64 bits for each row of these arrays side by side."""
    hashes, rng = [], np.random.default_rng(0)
    for values in parts:
        values = values.reshape(len(values), -1)
        factors = rng.integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1
        cells = (pd.util.hash_array(values[rows].ravel()) for rows in row_chunks(*values.shape))
        hashes.append(np.concatenate([piece.reshape(-1, len(factors)) @ factors for piece in cells]))
    return np.asarray(np.sum(hashes, axis=0))
