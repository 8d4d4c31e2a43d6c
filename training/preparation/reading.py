"""A job's datasets as rows: their inputs, their targets and their weights."""

from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.signature import NUMBERS, Signature
from modelkiln.models.common.errors import Invalid, listing, quote
from modelkiln.models.common.types import Array
from modelkiln.models.data.inputs.labels import conform_target, has_value, read_weights
from modelkiln.models.data.values.totals import total_rows, totals_notice
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.preparation.inputs import read_rows
from modelkiln.training.preparation.sampling import load_sample

MAX_INPUT, MAX_TARGET = 1e300, 1e100  # sums of the one and squares of the other stay finite


def read_labelled(
    data: Dataset, signature: Signature, targets: list[Column], plan: Plan, monitor: Monitor, source: str
) -> tuple[Rows, Array, Array]:
    """The rows to learn from; their places in the dataset; and the places of those without a target.

    Rows of totals, and those of weight 0, are in none of these. `source` names the dataset in errors.
    """
    usable = np.ones(data.rows, bool)
    if len(totals := total_rows(data)):
        usable[totals] = False
        notice = totals_notice(totals)
        if notice not in plan.warnings:
            monitor.warnings.append(notice)
    filled = np.all([usable, *map(has_value, targets)], axis=0)
    labelled, blank = np.flatnonzero(filled), np.flatnonzero(usable & ~filled)
    if not len(labelled):
        wanted = (
            f"all the targets {listing(plan.targets)}" if plan.targets else f"the target {quote(plan.target)}"
        )
        raise Invalid(f"No row of {source} has a value in {wanted}.")
    weights = None
    if any(column.name == plan.weight for column in data.columns):
        weights = read_weights(data.column(str(plan.weight)), labelled, source)
        labelled = labelled[weights[labelled] > 0]
    columns = [target.values for target in targets] or [np.zeros(data.rows)]
    y = np.column_stack(columns) if plan.targets else columns[0]
    rows = Rows(read_rows(data, signature), Target(make_task(plan.task, targets=plan.targets), y, weights))
    if len(labelled) < data.rows:
        rows = replace(rows.take(labelled), unlabelled=rows.take(blank) if len(blank) else None)
    _check_magnitudes(rows, signature, plan)
    return rows, labelled, blank


def read_test_dataset(
    spec: JobSpec, signature: Signature, targets: list[Column], monitor: Monitor
) -> Rows | None:
    if not spec.test_dataset:
        return None
    plan, conformed = spec.plan, []
    data = load_sample(spec.test_dataset.path, plan.test_sample_share, spec.recipe.seed).data
    for target in targets:
        labels = data.column(target.name)
        if labels.values.dtype == object:  # the word "Total" is no label
            labels = replace(labels, values=labels.values.copy())
            labels.values[total_rows(data)] = ""
        labels, notices = conform_target(labels, target, classes=plan.task != "regression")
        conformed.append(labels)
        monitor.warnings += notices
    test, _, blank = read_labelled(data, signature, conformed, plan, monitor, "`test_dataset`")
    if len(blank):
        warn_of_blank_targets(blank, f"{data.rows} test rows", conformed, monitor)
    if plan.weight and test.target.weights is None:
        message = f"`test_dataset` has no column {quote(plan.weight)}, so its rows count alike."
        monitor.warn("unweighted_test", message, plan.weight)
    return test


def warn_of_blank_targets(
    blank: Array, rows: str, targets: list[Column], monitor: Monitor, cure: str = ""
) -> None:
    names = [target.name for target in targets if not has_value(target)[blank].all()]
    message = f"{len(blank)} of {rows} were dropped: their {' or '.join(map(quote, names[:5]))} is blank."
    monitor.warn("blank_target", message + cure, names[0])


def _check_magnitudes(rows: Rows, signature: Signature, plan: Plan) -> None:
    y, targets = rows.target.y.reshape(len(rows), -1), plan.target_names if plan.task == "regression" else []
    checks = [(y, targets, MAX_TARGET)] if targets else []
    if signature.numbers:
        checks.append((rows.inputs[NUMBERS], [column.name for column in signature.numbers], MAX_INPUT))
    for values, names, limit in checks:
        if max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None)) > limit:
            row, place = np.argwhere(np.abs(values) > limit)[0]
            raise Invalid(
                f"{quote(names[place])} holds {values[row, place]:g}, which is too large to compute with. "
                "If it marks a missing value, list it in `missing`; if not, use larger units."
            )
    for name, values in zip(targets, y.T, strict=False):
        if 0 < np.abs(values).max() < 1 / MAX_TARGET:
            raise Invalid(f"The values of {quote(name)} are too small to compute with. Use smaller units.")
