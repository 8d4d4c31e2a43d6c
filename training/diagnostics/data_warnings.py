"""Warnings about a supervised job's rows: leaks, rare classes, repeated rows, and data that ends early."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.errors import listing, quote
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Classification
from modelkiln.training.core.job_spec import LiveVersion
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.features.scaling import ColumnStats

MIN_ROWS_OF_A_CLASS = 10
MIN_REPEATED_SHARE = 0.02
MIN_LEAK_ROWS, MAX_LEAK_ROWS, MAX_SUMMED_COLUMNS = 30, 2000, 300
MAX_LEAK_TARGETS = 20
LEAK_CURE = "If that is not known when predictions are made, list it in `ignore`."


def warn_of_split(split: Split, live: LiveVersion | None, monitor: Monitor) -> None:
    """Give the warnings that can be given before any fit."""
    if not split.task.supervised:
        return
    _warn_of_leaks(split, monitor)
    if isinstance(split.task, Classification):
        _warn_of_rare_classes(split, monitor)
    if split.test:
        _warn_of_repeated_rows(split.train, split.test, monitor)
    live_until = live.manifest.learned_until if live else {}
    if (
        split.test
        and split.order_by in live_until
        and split.test.splitter.latest < live_until[split.order_by]
    ):
        message = (
            f"By {quote(split.order_by)}, the data ends before the latest row that the live version learned "
            "from. Was it cut off? If so, train on all of it."
        )
        monitor.warn("ends_before_live", message, split.order_by)


def _warn_of_rare_classes(split: Split, monitor: Monitor) -> None:
    learned = split.task.classes
    counts = dict(zip(split.full_target.task.classes, np.bincount(split.full_target.y), strict=True))
    if rare := [label for label in learned if counts[label] < MIN_ROWS_OF_A_CLASS]:
        monitor.warn(
            "rare_class",
            f"These classes have under {MIN_ROWS_OF_A_CLASS} rows, too few to learn or to measure: "
            f"{listing(rare)}. Add rows, or merge them with others.",
        )
    if unseen := [label for label in counts if label not in learned]:
        message = (
            f"{sum(counts[label] for label in unseen)} test rows are of classes that the training rows lack: "
            f"{listing(unseen)}. They count as errors."
        )
        monitor.warn("unseen_class", message)


def _warn_of_repeated_rows(train: Rows, test: Rows, monitor: Monitor) -> None:
    may_repeat = pd.Series(train.partial_fingerprints()).isin(test.partial_fingerprints()).to_numpy()
    if not may_repeat.any():
        return
    known = (train.take(may_repeat) if may_repeat.mean() < 0.1 else train).fingerprints()
    repeated = int(pd.Series(test.fingerprints()).isin(known).sum())
    if repeated >= MIN_REPEATED_SHARE * len(test) and not train.repeat_by_chance():
        monitor.warn(
            "repeated_rows",
            f"{repeated} of the {len(test)} test rows also stand among the training rows, so the "
            "test metrics flatter the model. Remove the duplicates, unless real traffic repeats too.",
        )


def _warn_of_leaks(split: Split, monitor: Monitor) -> None:
    """Warn of each column that alone gives the target, or else of columns that add up to it."""
    signature = split.signature
    if len(split.train) < MIN_LEAK_ROWS or len(signature.inputs) < 2:
        return
    rows = split.train.evenly_spaced(MAX_LEAK_ROWS)
    names = [f"target {quote(name)}" for name in split.task.targets] or ["target"]
    for name, target in list(zip(names, rows.target.columns(), strict=True))[:MAX_LEAK_TARGETS]:
        _warn_of_leaked_target(replace(rows, target=target), name, signature, monitor)


def _warn_of_leaked_target(rows: Rows, target: str, signature: Signature, monitor: Monitor) -> None:
    y, classifies = rows.target.y, isinstance(rows.target.task, Classification)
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
        monitor.warn("target_leak", f"{quote(name)} alone gives the {target} away. {LEAK_CURE}", name)
    if leaks or classifies:
        return
    used = [i for i, column in enumerate(signature.numbers) if not column.unused]
    if names := [signature.numbers[used[i]].name for i in _summed_columns(numbers[:, used], y)]:
        monitor.warn(
            "target_leak", f"The {target} is a sum or difference of {listing(names)}. {LEAK_CURE}", names[0]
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
    if present.sum() < min(0.9 * len(y), len(y) if classifies else MIN_LEAK_ROWS) or not np.ptp(y[present]):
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
