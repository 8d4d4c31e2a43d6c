"""How well a table's samples keep each of its columns, and each pair of them."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from modelkiln.models.common.types import Array

BINS, MAX_CATEGORIES = 10, 20
POINT_MASS = 0.05  # a number that this share of the rows hold is a bin of its own
MAX_PAIRED_COLUMNS = 50


def table_similarity(real: dict[str, Array], samples: dict[str, Array]) -> dict[str, Any]:
    """Compare the histograms of the columns, and of their pairs. Both tables are columns by name.

    A similarity is the share of the rows on which two histograms overlap: 1 − their total variation distance.
    """
    binned = {name: _bins(real[name], samples[name]) for name in real}
    columns = [_overlap(*map(_histogram, both)) for both in binned.values()]
    pairs, unrelated = {}, []
    for first, second in combinations(list(binned)[:: len(binned) // (MAX_PAIRED_COLUMNS + 1) + 1], 2):
        of_real, of_samples = map(_histogram, binned[first], binned[second])
        pairs[first, second] = _overlap(of_real, of_samples)
        unrelated.append(_overlap(of_real, np.outer(of_real.sum(axis=1), of_real.sum(axis=0))))
    return {
        "column_similarity": float(np.mean(columns)),
        "pair_similarity": float(np.mean(list(pairs.values()))) if pairs else None,
        "pair_similarity_unrelated": float(np.mean(unrelated)) if pairs else None,
        "worst_pair": list(min(pairs, key=pairs.__getitem__)) if pairs else None,
    }


def _bins(real: Array, samples: Array) -> list[pd.Categorical]:
    """Each row's bin, in both tables. The real rows decide the bins, and gaps have one of their own."""
    shares = pd.Series(real).value_counts() / len(real)
    if real.dtype == object:
        own, edges = shares.index[:MAX_CATEGORIES], np.empty(0)
    else:
        own = shares.index[shares >= max(POINT_MASS, 2 / len(real))]
        others = real[~np.isnan(real) & ~np.isin(real, own)]
        count = round(BINS * len(others) / len(real))
        edges = np.quantile(others, np.arange(1, count) / count) if count else np.empty(0)

    def binned(values: Array) -> pd.Categorical:
        ranges = np.searchsorted(edges, values) if len(edges) else 0
        found = own.get_indexer(pd.Index(values))
        codes = np.where(found >= 0, found, len(own) + ranges)
        gap = len(own) + len(edges) + 1
        is_gap = values == "" if values.dtype == object else np.isnan(values)
        return pd.Categorical.from_codes(np.where(is_gap, gap, codes), pd.RangeIndex(gap + 1))

    return [binned(real), binned(samples)]


def _histogram(*columns: pd.Categorical) -> Array:
    """The share of the rows in each combination of these columns' bins."""
    shape = tuple(len(column.categories) for column in columns)
    cells = np.ravel_multi_index([column.codes for column in columns], shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape) / len(cells)


def _overlap(first: Array, second: Array) -> float:
    return float(np.minimum(first, second).sum())
