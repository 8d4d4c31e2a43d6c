"""From a job's datasets to its training rows and its test rows."""

from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.signature import NUMBERS, Signature
from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array, Label
from modelkiln.models.data.values.totals import total_rows, totals_notice
from modelkiln.models.dataset.storage import load_dataset
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.plan import MIN_ROWS_FOR_A_TEST, Plan
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples, Split
from modelkiln.training.core.splits import Parts
from modelkiln.training.core.targets import conform_target, encode_classes, has_value
from modelkiln.training.preparation.inputs import choose_signature, read_rows
from modelkiln.training.preparation.ordering import find_date_order, ties_of

LARGEST_INPUT, LARGEST_TARGET = 1e300, 1e100  # sums of the one and squares of the other stay finite


def split_dataset(order: JobSpec, monitor: Monitor) -> Split:
    """The test rows are a test dataset, a zip's test folder, the latest rows, whole groups or any rows."""
    plan, data = order.plan, load_dataset(order.dataset.path)
    signature = choose_signature(data, order, monitor)
    target = data.column(plan.target) if plan.target else None
    examples, rows, blank_rows = _read(data, signature, target, plan, monitor)
    test = _read_test_dataset(order, signature, target, monitor)
    classes = _encode_targets(examples, test, target) if target and plan.task != "regression" else []
    _check_costs(order.recipe.costs or {}, classes)
    if target and len(blank_rows) and not order.recipe.entry().feature_spec.unlabelled_rows:
        cure = " To learn from them too, set `params.self_training`." if plan.task == "classification" else ""
        _warn_of_blank_targets(len(blank_rows), f"{data.rows} rows", target.name, monitor, cure)

    order_by = plan.order_by
    if plan.test_size and not (order_by or plan.group_by or order.recipe.shuffle):
        order_by = find_date_order(data, rows, examples.y, plan)
    group_by = plan.group_by or (None if order_by else plan.identifier)
    ties = ties_of(data, group_by, order_by, monitor)
    examples.ties = ties.take(rows)
    if examples.unlabelled:
        examples.unlabelled.ties = ties.take(blank_rows)
    _say_how_split(plan, group_by, order_by, monitor)

    parts = _folder_parts(data, rows, order, monitor) or _random_or_tied_parts(
        examples, classes, order, monitor
    )
    if not parts:
        return Split.of(signature, classes, examples, test, examples.unlabelled, None)
    train, test = examples.parted(*parts, consume=True)
    split = Split.of(signature, classes, train, test, examples.unlabelled, order_by)
    if len(train) < 2 or len(split.classes) == 1:
        raise Invalid(
            "Once the test rows are set apart by `group_by`, `order_by` or their folder, a single class or "
            "row is left to learn from. Set `test_size`, or split by another column."
        )
    return split


def _read(
    data: Dataset, signature: Signature, target: Column | None, plan: Plan, monitor: Monitor
) -> tuple[Examples, Array, Array]:
    """The rows to learn from; their places in the dataset; and the places of those without a target."""
    usable = np.ones(data.rows, bool)
    if len(totals := total_rows(data)):
        usable[totals] = False
        if (notice := totals_notice(totals)) not in plan.warnings:
            monitor.warnings.append(notice)
    labelled = has_value(target) if target else usable
    rows, blank_rows = np.flatnonzero(usable & labelled), np.flatnonzero(usable & ~labelled)
    if not len(rows):
        raise Invalid(f"`test_dataset` has no value in the target {quote(plan.target)}.")
    examples = Examples(read_rows(data, signature), target.values if target else np.zeros(data.rows))
    if len(rows) < data.rows:
        examples = replace(
            examples.take(rows), unlabelled=examples.take(blank_rows) if len(blank_rows) else None
        )
    _check_magnitudes(examples, signature, plan)
    return examples, rows, blank_rows


def _read_test_dataset(
    order: JobSpec, signature: Signature, target: Column | None, monitor: Monitor
) -> Examples | None:
    if not order.test_dataset:
        return None
    data = load_dataset(order.test_dataset.path)
    answers = None
    if target:
        labels = data.column(target.name)
        if labels.values.dtype == object:  # the word "Total" is no label
            labels = replace(labels, values=labels.values.copy())
            labels.values[total_rows(data)] = ""
        answers, notices = conform_target(labels, target, classes=order.plan.task != "regression")
        monitor.warnings += notices
    test, _, blank_rows = _read(data, signature, answers, order.plan, monitor)
    if target and len(blank_rows):
        _warn_of_blank_targets(len(blank_rows), f"{data.rows} test rows", target.name, monitor)
    return test


def _encode_targets(examples: Examples, test: Examples | None, target: Column) -> list[Label]:
    """Replace the targets by their indexes among the classes, and return the classes."""
    codes, classes = encode_classes(np.r_[examples.y, test.y] if test else examples.y, target)
    if test:
        test.y = codes[len(examples) :]
    examples.y = codes[: len(examples)]
    return classes


def _check_costs(costs: dict[str, float], classes: list[Label]) -> None:
    names = [label_text(label) for label in classes]
    for name in costs:
        if name not in names:
            cure = did_you_mean(name, names) or f" The classes are {listing(names)}."
            raise Invalid(f"`costs`: there is no class {quote(name)}.{cure}")


def _say_how_split(plan: Plan, group_by: str | None, order_by: str | None, monitor: Monitor) -> None:
    if order_by and not plan.order_by:
        message = (
            f"The rows are in the order of {quote(order_by)}, so the model was tested on the latest ones. To "
            "draw the test rows at random, set `shuffle`."
        )
        monitor.warn("split_by_time", message, order_by)
    if group_by and not plan.group_by:
        message = (
            f"Rows with the same {quote(group_by)} were kept together in every split, so that the figures "
            "hold for new ones. To split by another column, name it in `group_by`."
        )
        monitor.warn("split_by_group", message, group_by)


def _folder_parts(data: Dataset, rows: Array, order: JobSpec, monitor: Monitor) -> Parts | None:
    """The pictures outside and inside a zip's test folder, unless the request asks for another split."""
    if not data.test_folder:
        return None
    held, folder = np.isin(rows, data.test_folder.rows), quote(data.test_folder.name)
    if held.all() or not held.any():
        return None
    if order.test_dataset or order.recipe.test_size is not None or order.recipe.shuffle:
        message = f"The request sets the split, so the pictures in the folder {folder} count like any others."
        monitor.warn("split_by_folder", message)
        return None
    message = (
        f"The {held.sum():,} pictures in the folder {folder} are the test set. To draw the test rows from "
        "all the pictures, set `shuffle`."
    )
    monitor.warn("split_by_folder", message)
    return np.flatnonzero(~held), np.flatnonzero(held)


def _random_or_tied_parts(
    examples: Examples, classes: list[Label], order: JobSpec, monitor: Monitor
) -> Parts | None:
    plan, flattered = order.plan, "The training metrics flatter the model."
    if not plan.test_size:
        too_few = len(examples) < MIN_ROWS_FOR_A_TEST and order.recipe.test_size is None
        if too_few and plan.metric and not order.test_dataset:
            monitor.warn(
                "no_test_rows", f"With only {len(examples)} rows, none was kept for a test. {flattered}"
            )
        return None
    kept, held = examples.ties.hold_out(examples.strata(classes), plan.test_size, order.recipe.seed)
    if not len(held):
        message = "No row was kept for a test, since that would have taken a class out of training."
        monitor.warn("no_test_rows", f"{message} {flattered}")
        return None
    return kept, held


def _warn_of_blank_targets(blank: int, rows: str, target: str, monitor: Monitor, cure: str = "") -> None:
    monitor.warn(
        "blank_target", f"{blank} of {rows} were dropped: their {quote(target)} is blank.{cure}", target
    )


def _check_magnitudes(examples: Examples, signature: Signature, plan: Plan) -> None:
    checks = [(examples.y[:, None], [plan.target], LARGEST_TARGET)] if plan.task == "regression" else []
    if signature.numbers:
        checks.append(
            (examples.inputs[NUMBERS], [column.name for column in signature.numbers], LARGEST_INPUT)
        )
    for values, names, limit in checks:
        if max(np.fmax.reduce(values, axis=None), -np.fmin.reduce(values, axis=None)) > limit:
            row, place = np.argwhere(np.abs(values) > limit)[0]
            raise Invalid(
                f"{quote(names[place])} holds {values[row, place]:g}, which is too large to compute with. "
                "If it marks a missing value, list it in `missing`; if not, use larger units."
            )
    if plan.task == "regression" and 0 < np.abs(examples.y).max() < 1 / LARGEST_TARGET:
        raise Invalid(f"The values of {quote(plan.target)} are too small to compute with. Use smaller units.")
