"""Finds columns that give the target away. They make a model look perfect, but are unknown in use."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.common.errors import listing, quote
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Classification
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Split
from modelkiln.training.features.scaling import ColumnStats

MIN_ROWS, MAX_ROWS, MAX_SUMMED_COLUMNS = 30, 2000, 300
CURE = "If that is not known when predictions are made, list it in `ignore`."


def warn_of_leaks(split: Split, monitor: Monitor) -> None:
    """Warn of each column that alone gives the target, or else of columns that add up to it."""
    signature = split.signature
    if len(split.train) < MIN_ROWS or len(signature.inputs) < 2:
        return
    rows = split.train.evenly_spaced(MAX_ROWS)
    y, classifies = rows.target.y, isinstance(split.task, Classification)
    # Any column gets the rows of the commonest value right.
    uncommon = int(len(y) - np.unique(y, return_counts=True)[1].max())
    if not uncommon:
        return
    numbers = rows.inputs.get(NUMBERS, np.empty((len(rows), 0)))
    columns = [*numbers.T, *(rows.inputs[STRINGS].T if signature.strings else ())]
    leaks = [
        column.name
        for column, values in zip(signature.numbers + signature.strings, columns, strict=True)
        if not column.unused and uncommon >= 5 and _determines(values, y, uncommon, classifies=classifies)
    ]
    for name in leaks[:10]:
        monitor.warn("target_leak", f"{quote(name)} alone gives the target away. {CURE}", name)
    if leaks or classifies:
        return
    used = [i for i, column in enumerate(signature.numbers) if not column.unused]
    if names := [signature.numbers[used[i]].name for i in _summed_columns(numbers[:, used], y)]:
        monitor.warn(
            "target_leak", f"The target is a sum or difference of {listing(names)}. {CURE}", names[0]
        )


def _determines(values: Array, y: Array, uncommon: int, *, classifies: bool) -> bool:
    """Whether the target follows from this column's values."""
    is_numeric = values.dtype != object
    if is_numeric and classifies:  # as a date of death does, which one class has and the other lacks
        gaps = np.isnan(values)
        if 0 < gaps.sum() < len(gaps) and not np.ptp(y[gaps]) and not np.ptp(y[~gaps]):
            return True
    groups, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) <= len(y) / 5:  # values that repeat, each with a single target
        last = np.empty(len(distinct), y.dtype)
        last[groups] = y
        return bool((last[groups] != y).sum() <= (0.01 * uncommon if classifies else 0))
    if not is_numeric:
        return False
    # A copy of a numeric target gives it away on the rows that it fills, however many it does not.
    present = ~np.isnan(values)
    if present.sum() < min(0.9 * len(y), len(y) if classifies else MIN_ROWS) or not np.ptp(y[present]):
        return False
    values, y = values[present], y[present]
    if classifies:  # sorted by the column, each class is one run
        return bool(np.count_nonzero(np.diff(y[np.argsort(values)])) == len(np.unique(y)) - 1)
    # Any rising or falling function counts.
    return bool(abs(np.corrcoef(rankdata(values), rankdata(y))[0, 1]) > 0.9995)


def _summed_columns(numbers: Array, y: Array) -> list[int]:
    """The columns whose sum or difference is the target, if there are such."""
    if not 2 <= numbers.shape[1] <= min(MAX_SUMMED_COLUMNS, len(y) / 2):
        return []
    x = np.nan_to_num(numbers)  # a blank term adds nothing to a total
    stats = ColumnStats.of(x)
    effects = np.linalg.lstsq(
        (x - stats.mean) / np.where(stats.varies, stats.deviation, np.inf), y - y.mean(), rcond=1e-10
    )[0]
    signs = np.where(np.abs(effects) > 1e-3 * y.std(), np.sign(effects), 0)
    remainder = ColumnStats.of((y - x @ signs)[:, None]).deviation
    return np.flatnonzero(signs).tolist() if remainder < 1e-3 * y.std() else []
