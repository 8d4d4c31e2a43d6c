"""Warnings about a supervised job's rows: leaks, rare classes, repeated rows, and data that ends early."""

import numpy as np
import pandas as pd

from modelkiln.models.common.errors import listing, quote
from modelkiln.models.jobs.task import Classification
from modelkiln.training.core.job_spec import LiveVersion
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.diagnostics.leakage import warn_of_leaks

MIN_ROWS_OF_A_CLASS = 10
MIN_REPEATED_SHARE = 0.02


def warn_of_split(split: Split, live: LiveVersion | None, monitor: Monitor) -> None:
    """Give the warnings that can be given before any fit."""
    if not split.task.supervised:
        return
    warn_of_leaks(split, monitor)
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


def _count_repeats(train: Rows, test: Rows) -> int:
    """How many test rows are also training rows."""
    may_repeat = pd.Series(train.partial_fingerprints()).isin(test.partial_fingerprints()).to_numpy()
    if not may_repeat.any():
        return 0
    known = (train.take(may_repeat) if may_repeat.mean() < 0.1 else train).fingerprints()
    return int(pd.Series(test.fingerprints()).isin(known).sum())


def _warn_of_repeated_rows(train: Rows, test: Rows, monitor: Monitor) -> None:
    repeated = _count_repeats(train, test)
    if repeated >= MIN_REPEATED_SHARE * len(test) and not train.repeat_by_chance():
        monitor.warn(
            "repeated_rows",
            f"{repeated} of the {len(test)} test rows also stand among the training rows, so the "
            "test metrics flatter the model. Remove the duplicates, unless real traffic repeats too.",
        )
