"""The warnings that a careful colleague would give about a split and its results."""

import numpy as np
import pandas as pd

from modelkiln.models.artifact.manifest import Metrics, Scores
from modelkiln.models.common.errors import listing
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.baseline import skill_of
from modelkiln.training.core.fingerprints import fingerprints
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples, Split

MIN_ROWS_OF_A_CLASS = 10
MIN_REPEATED_SHARE = 0.02
SCREENED_COLUMNS = 4
MIN_MISSED_ROWS = 3
LEAST_EXCESS_LOSS = 0.005


def warn_of_rare_classes(split: Split, monitor: Monitor) -> None:
    if not split.classes:
        return
    counts = dict(zip(split.all_classes, np.bincount(split.all_y), strict=True))
    if rare := [label for label in split.classes if counts[label] < MIN_ROWS_OF_A_CLASS]:
        monitor.warn(
            "rare_class",
            f"These classes have under {MIN_ROWS_OF_A_CLASS} rows, too few to learn or to measure: "
            f"{listing(rare)}. Add rows, or merge them with others.",
        )
    if unseen := [label for label in split.all_classes if label not in split.classes]:
        message = (
            f"{sum(counts[label] for label in unseen)} test rows are of classes that the training rows lack: "
            f"{listing(unseen)}. They count as errors."
        )
        monitor.warn("unseen_class", message)


def _count_repeats(train: Examples, test: Examples) -> int:
    def middle_columns(examples: Examples) -> Array:
        flat = (values.reshape(len(values), -1) for values in examples.inputs.values())
        return fingerprints(values[:, values.shape[1] // 2 :][:, :SCREENED_COLUMNS] for values in flat)

    # A few columns rule out most rows, at a fraction of the cost of reading all.
    suspects = pd.Series(middle_columns(train)).isin(middle_columns(test)).to_numpy()
    if not suspects.any():
        return 0
    known = fingerprints((train.take(suspects) if suspects.mean() < 0.1 else train).inputs.values())
    return int(pd.Series(fingerprints(test.inputs.values())).isin(known).sum())


def warn_of_repeated_rows(split: Split, monitor: Monitor) -> None:
    if split.test is None:
        return
    repeated = _count_repeats(split.train, split.test)
    if repeated < MIN_REPEATED_SHARE * len(split.test):
        return
    columns = (
        column for values in split.train.inputs.values() for column in values.reshape(len(values), -1).T
    )
    possible_rows = 1
    for column in columns:
        possible_rows *= len(pd.unique(column))
        if possible_rows > 100 * len(split.train):  # with fewer, rows repeat by chance alone
            monitor.warn(
                "repeated_rows",
                f"{repeated} of the {len(split.test)} test rows also stand among the training rows, so the "
                "test metrics flatter the model. Remove the duplicates, unless real traffic repeats too.",
            )
            return


def warn_of_weak_figures(metrics: Metrics, monitor: Monitor) -> None:
    """Say where the test figures are no better than those of one answer for all rows."""
    test, baseline, skill = metrics.test, metrics.baseline, skill_of(metrics)
    if not test or not baseline:
        return
    classifies = "per_class" in test
    if skill and not skill.beats_baseline:
        metric, guess = ("roc_auc", "the commonest class") if classifies else ("rmse", "the mean")
        monitor.warn(
            "no_better_than_baseline",
            f"The model is not clearly better than the baseline, which always answers {guess}: "
            f"`{metric}` is {test[metric]:.4g} against {baseline[metric]:.4g}. Try other columns or another "
            "algorithm.",
        )
    elif classifies and (missed := _never_predicted(test)):
        monitor.warn(
            "class_never_predicted",
            f"No test row was labelled {listing(missed)}, as another class was always likelier. To find such "
            "rows, go by `probabilities`, or train with `costs`.",
        )
    if classifies and test["log_loss"] > (1 + LEAST_EXCESS_LOSS) * baseline["log_loss"]:
        monitor.warn(
            "poor_probabilities",
            "The probabilities are worse than the classes' plain shares: `log_loss` is "
            f"{test['log_loss']:.4g} against {baseline['log_loss']:.4g}. Do not read them as chances. Those "
            "of `auto` are calibrated.",
        )


def _never_predicted(test: Scores) -> list[str]:
    figures = test["per_class"].items()
    return [label for label, each in figures if each["precision"] is None and each["rows"] >= MIN_MISSED_ROWS]
