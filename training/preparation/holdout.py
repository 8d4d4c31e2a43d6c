"""From a job's datasets to its training rows and its test rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.labels import check_class_names
from modelkiln.models.common.types import Array
from modelkiln.models.data.inputs.labels import has_value
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.columns import MAX_ROWS_OF_A_GROUP
from modelkiln.models.jobs.plan import MIN_ROWS_FOR_A_TEST, Plan
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.core.splits import Parts, Splitter
from modelkiln.training.preparation.base import new_to_base
from modelkiln.training.preparation.inputs import choose_signature
from modelkiln.training.preparation.reading import read_labelled, read_test_dataset, warn_of_blank_targets
from modelkiln.training.preparation.sampling import load_sample
from modelkiln.training.preparation.targets import encode_classes, scale_weights

MIN_DATED_SHARE = 0.8
MIN_AGREEMENT = 0.99  # with the sorted order, as a rank correlation: a few rows may have been entered late
RANKED_ROWS = 20_000
MIN_COPIED_SHARE = 0.5


def split_dataset(spec: JobSpec, monitor: Monitor) -> Split:
    """Read a job's rows, and set the test rows apart.

    Those are a test dataset, a zip's test folder, the latest rows, whole groups or a random draw.
    """
    plan = spec.plan
    label = None if plan.task == "regression" else plan.target
    data, sample_weights = load_sample(spec.dataset.path, plan.sample_share, spec.recipe.seed, label)
    signature = choose_signature(data, spec, monitor)
    targets = [data.column(name) for name in plan.target_names]
    rows, labelled, blank = read_labelled(data, signature, targets, plan, monitor, "the dataset")
    test = read_test_dataset(spec, signature, targets, monitor)
    if targets and plan.task != "regression":
        encode_classes(rows, test, targets[0])
    if (plan.weight or plan.targets) and not rows.target.is_learnable:
        lacking = "a `weight` of 0" if plan.weight else "a blank target"
        raise Invalid(f"Without the rows that have {lacking}, a single class or row is left to learn from.")
    scale_weights(rows, test, spec, monitor)
    if sample_weights is not None and spec.recipe.entry().weighs_rows:
        # A rare class would otherwise seem likelier than it is, to the fit and to the test.
        rows.target = replace(rows.target, weights=rows.target.row_weights * sample_weights[labelled])
    check_class_names(spec.recipe.costs or (), rows.target.task.classes, "costs")
    if len(blank) and not spec.recipe.entry().feature_spec.unlabelled_rows:
        cure = " To learn from them too, set `params.self_training`." if plan.task == "classification" else ""
        warn_of_blank_targets(blank, f"{data.rows} rows", targets, monitor, cure)

    order_by = plan.order_by
    if plan.test_size and not (order_by or plan.group_by or spec.recipe.shuffle):
        order_by = _find_date_order(data, labelled, rows.target.y, plan)
    group_by = plan.group_by or (None if order_by else plan.identifier)
    splitter = _make_splitter(data, group_by, order_by, monitor)
    if plan.test_size and not (group_by or order_by or data.test_folder or spec.recipe.shuffle):
        splitter = _keeping_copies_together(rows, labelled, data.rows, plan.sample_share, monitor)
    rows.splitter = splitter.take(labelled)
    if rows.unlabelled:
        rows.unlabelled.splitter = splitter.take(blank)
    _say_how_split(plan, group_by, order_by, monitor)

    parts = _folder_parts(data, labelled, spec, monitor) or _held_out_parts(rows, spec, monitor)
    if not parts:
        return Split.of(signature, rows, new_to_base(test, spec, monitor), rows.unlabelled, None)
    train, test = rows.partition(*parts, in_place=True)
    if not train.target.is_learnable:
        raise Invalid(
            "Once the test rows are set apart by `group_by`, `order_by` or their folder, a single class or "
            "row is left to learn from. Set `test_size`, or split by another column."
        )
    return Split.of(signature, train, new_to_base(test, spec, monitor), rows.unlabelled, order_by)


def _keeping_copies_together(
    rows: Rows, positions: Array, total: int, share: float, monitor: Monitor
) -> Splitter:
    """A splitter that groups equal rows if most are duplicated, as in an export that ran twice.

    It is for all `total` rows of the dataset, among which `rows` have these positions. If those are a sample
    of this `share`, only so many of the copies are among them.
    """
    least = share * MIN_COPIED_SHARE
    _, alike = np.unique(rows.partial_fingerprints(), return_counts=True)
    if alike[alike > 1].sum() < least * len(rows):
        return Splitter()
    _, first, group, sizes = np.unique(
        rows.fingerprints(), return_index=True, return_inverse=True, return_counts=True
    )
    # A row that occurs very often is an ordinary case, which new rows will repeat too.
    copied = ((sizes > 1) & (sizes <= MAX_ROWS_OF_A_GROUP))[group]
    if copied.mean() < least or rows.repeat_by_chance():
        return Splitter()
    message = (
        "Most rows occur more than once. Their copies were kept together in every split, so that the figures "
        "hold for new rows. Remove the duplicates or, if real traffic repeats too, set `shuffle`."
    )
    monitor.warn("repeated_rows", message)
    groups = np.arange(total)
    groups[positions[copied]] = positions[first[group[copied]]]
    return Splitter(groups)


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


def _folder_parts(data: Dataset, rows: Array, spec: JobSpec, monitor: Monitor) -> Parts | None:
    """The pictures outside and inside a zip's test folder, unless the request asks for another split."""
    if not data.test_folder:
        return None
    held, folder = np.isin(rows, data.test_folder.rows), quote(data.test_folder.name)
    if held.all() or not held.any():
        return None
    if spec.test_dataset or spec.recipe.test_size is not None or spec.recipe.shuffle:
        message = f"The request sets the split, so the pictures in the folder {folder} count like any others."
        monitor.warn("split_by_folder", message)
        return None
    message = (
        f"The {held.sum():,} pictures in the folder {folder} are the test set. To draw the test rows from "
        "all the pictures, set `shuffle`."
    )
    monitor.warn("split_by_folder", message)
    return np.flatnonzero(~held), np.flatnonzero(held)


def _held_out_parts(rows: Rows, spec: JobSpec, monitor: Monitor) -> Parts | None:
    """The rows to train on and the `test_size` to hold out, if any can be."""
    plan, flattered = spec.plan, "The training metrics flatter the model."
    if not plan.test_size:
        too_few = len(rows) < MIN_ROWS_FOR_A_TEST and spec.recipe.test_size is None
        if too_few and rows.target.task.supervised and not spec.test_dataset:
            monitor.warn("no_test_rows", f"With only {len(rows)} rows, none was kept for a test. {flattered}")
        return None
    kept, held = rows.splitter.hold_out(rows.target.strata, plan.test_size, spec.recipe.seed)
    if not len(held):
        message = "No row was kept for a test, since that would have taken a class out of training."
        monitor.warn("no_test_rows", f"{message} {flattered}")
        return None
    return kept, held


def _make_splitter(data: Dataset, group_by: str | None, order_by: str | None, monitor: Monitor) -> Splitter:
    """The splitter for these columns. With both, groups stay whole and are ordered by their first rows."""
    groups = None
    if group_by:  # a row without a group is one of its own
        column = data.column(group_by)
        groups = np.where(has_value(column), pd.factorize(column.values)[0], data.rows + np.arange(data.rows))
    if not order_by:
        return Splitter(groups)
    times = pd.Series(data.column(order_by).values)
    if undated := times.isna().sum():
        message = f"{undated} rows have no {quote(order_by)}. They count as the earliest, and train."
        monitor.warn("blank_order", message, order_by)
    if groups is not None:
        times = times.groupby(groups).transform("min")
    return Splitter(times.fillna(-np.inf).to_numpy(), ordered=True)


def _find_date_order(data: Dataset, rows: Array, y: Array, plan: Plan) -> str | None:
    """The first date column that rises or falls along the `rows`, and whose end can be held out."""
    dates = [c for c in data.columns if c.type == "datetime" and c.name not in data.reading.times]
    return next((c.name for c in dates if _is_sorted(c, rows) and _can_split(c.values[rows], y, plan)), None)


def _is_sorted(column: Column, rows: Array) -> bool:
    values = column.values[rows[:: len(rows) // RANKED_ROWS + 1]]
    dated = values[~np.isnan(values)]
    if len(dated) < max(MIN_DATED_SHARE * len(values), 2) or not np.ptp(dated):
        return False
    ranks = pd.Series(dated).rank().to_numpy()
    rising = np.sort(ranks)
    return any(np.corrcoef(ranks, order)[0, 1] >= MIN_AGREEMENT for order in (rising, rising[::-1]))


def _can_split(times: Array, y: Array, plan: Plan) -> bool:
    """Whether the latest rows make a test set, and leave something to learn before them."""
    splitter = Splitter(np.nan_to_num(times, nan=-np.inf), ordered=True)
    earlier, latest = splitter.hold_out(y, plan.test_size, seed=0)
    enough = len(latest) >= plan.test_size * len(y) / 4 and len(earlier) >= (1 - plan.test_size) * len(y) / 4
    return bool(enough and np.ptp(y[earlier]))
