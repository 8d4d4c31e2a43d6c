"""A fair sample of a stored table that a fit cannot hold whole."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.models.data.inputs.labels import has_value
from modelkiln.models.dataset.storage import concatenate, load_dataset, load_in_chunks
from modelkiln.models.dataset.table import Column, Dataset

CHUNK_ROWS = 50_000
RARE_CLASS_ROWS = 100
"""A class gets about so many rows of the sample, or all of its own if it has fewer."""
RARE_CLASSES_SHARE = 0.05
"""The most by which that may enlarge the sample."""


class Sample(NamedTuple):
    data: Dataset
    weights: Weights = None
    """Those under which the classes have their shares of the whole table. None if they have them anyway."""


def load_sample(path: Path, share: float, seed: int, label: str | None = None) -> Sample:
    """About that share of a dataset's rows, in their order; with a share of 1, the dataset.

    Each row has the same chance, wherever it stands, except that the rare classes of `label` get more.
    """
    if share == 1:
        return Sample(load_dataset(path))
    chances = _chances_by_class(path, share, label) if label else {}
    rng, drew_last = np.random.default_rng(seed), False

    def drawn_rows(chunk: Dataset) -> Dataset:
        nonlocal drew_last
        chance = (
            _chances_of_rows(chunk.column(label), chances, share) if label else np.full(chunk.rows, share)
        )
        drawn = rng.random(chunk.rows) < chance
        drawn[chunk.marked_totals] = False
        drew_last = drawn[-1] and chance[-1] < 1
        return chunk.take(np.flatnonzero(drawn))

    sample = concatenate(map(drawn_rows, load_in_chunks(path, CHUNK_ROWS)))
    # The table's last row may be one of sums, which only all the other rows would give away.
    sample = sample.take(slice(-1)) if drew_last else sample
    if label and max(chances.values(), default=share) > share:
        return Sample(sample, share / _chances_of_rows(sample.column(label), chances, share))
    return Sample(sample)


def _chances_by_class(path: Path, share: float, label: str) -> dict[object, float]:
    counts: Counter[object] = Counter()
    for chunk in load_in_chunks(path, CHUNK_ROWS):
        column = chunk.column(label)
        counts.update(pd.Series(column.values[has_value(column)]).value_counts().to_dict())
    least = max(min(RARE_CLASS_ROWS, RARE_CLASSES_SHARE * share * counts.total() / max(len(counts), 1)), 10)
    return {value: min(max(share, least / count), 1) for value, count in counts.items()}


def _chances_of_rows(column: Column, chances: dict[object, float], otherwise: float) -> Array:
    codes, values = pd.factorize(column.values, use_na_sentinel=False)
    return np.asarray(np.array([chances.get(value, otherwise) for value in values.tolist()])[codes])
