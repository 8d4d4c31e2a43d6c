"""The groups and the time order that every split of a table keeps."""

import numpy as np
import pandas as pd

from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.columns import MAX_ROWS_OF_A_GROUP
from modelkiln.models.jobs.plan import Plan
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.splits import Splitter
from modelkiln.training.preparation.targets import has_value

MIN_DATED_SHARE = 0.8
MIN_AGREEMENT = 0.99  # with the sorted order, as a rank correlation: a few rows may have been entered late
RANKED_ROWS = 20_000
MIN_COPIED_SHARE = 0.5


def make_splitter(data: Dataset, group_by: str | None, order_by: str | None, monitor: Monitor) -> Splitter:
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


def find_copies(rows: Rows) -> Array | None:
    """The position of each row's first copy, if most rows are duplicated, as in an export that ran twice.

    A row that occurs very often is an ordinary case, which new rows will repeat too, so it is left alone.
    """
    if pd.Series(rows.partial_fingerprints()).duplicated(keep=False).mean() < MIN_COPIED_SHARE:
        return None
    _, first, group, sizes = np.unique(
        rows.fingerprints(), return_index=True, return_inverse=True, return_counts=True
    )
    copied = ((sizes > 1) & (sizes <= MAX_ROWS_OF_A_GROUP))[group]
    if copied.mean() < MIN_COPIED_SHARE or rows.repeat_by_chance():
        return None
    return np.where(copied, first[group], np.arange(len(rows)))


def find_date_order(data: Dataset, rows: Array, y: Array, plan: Plan) -> str | None:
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
