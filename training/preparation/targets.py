"""The target columns and the weight column, as the numbers that a trainer takes."""

from dataclasses import replace

import pandas as pd

from modelkiln.models.common.errors import quote
from modelkiln.models.data.inputs.labels import as_labels
from modelkiln.models.dataset.table import Column
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows

MIN_MEAN_WEIGHT = 0.1  # smaller weights are shares of a whole, and no counts


def encode_classes(train: Rows, test: Rows | None, column: Column) -> None:
    """Replace the rows' labels by their indexes among the sorted classes, and give the task those classes."""
    labels = train.target.followed_by(test.target) if test else train.target
    codes, distinct = pd.factorize(labels.y, sort=True)
    task = replace(labels.task, classes=as_labels(distinct.tolist(), column))
    train.target = replace(train.target, task=task, y=codes[: len(train)])
    if test:
        test.target = replace(test.target, task=task, y=codes[len(train) :])


def scale_weights(train: Rows, test: Rows | None, spec: JobSpec, monitor: Monitor) -> None:
    """Give the weights a mean of 1, where their sum says nothing of how strong a penalty should be.

    `auto` chooses its penalties itself, from ranges that suit the number of rows.
    """
    if train.target.weights is None:
        return
    mean, automatic = train.target.weights.mean(), spec.recipe.is_automatic
    if mean >= MIN_MEAN_WEIGHT and not automatic:
        return
    if not automatic:
        message = (
            f"The weights in {quote(spec.plan.weight)} have a mean of {mean:.3g}. They were taken for shares "
            "and scaled to a mean of 1, since a penalty would otherwise outweigh all the rows."
        )
        monitor.warn("weights_scaled", message, spec.plan.weight)
    for rows in train, test:
        if rows and rows.target.weights is not None:
            rows.target = replace(rows.target, weights=rows.target.weights / mean)
