"""Sorts rows into a panel, checks that their times are regular, and fills the gaps."""

from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.series import Fill, SeriesLayout, Step
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.forecasting.panel import Panel, spread
from modelkiln.models.forecasting.rows import SeriesRows, the_series
from modelkiln.models.forecasting.steps import advance, describe_step, steps_between, write_time

MAX_FILLED_STEPS = 20_000_000
# A request may have so many steps filled, and more for each of its rows. A list of sales is mostly gaps.
FREE_FILLED_STEPS = 20_000
FILLED_STEPS_PER_ROW: dict[Fill, int] = {"interpolate": 20, "zero": 1000}
REGULAR = "Correct the time, or sum or average the rows by hour, day or month first."


def in_order(rows: SeriesRows) -> tuple[SeriesRows, Array, Array]:
    """The rows by series and then by time; the series' names; and each row's index into those."""
    cells = rows.series.tolist()
    names = sorted(set(cells))
    indexes = {name: index for index, name in enumerate(names)}
    owners = np.fromiter(map(indexes.__getitem__, cells), np.int64, len(cells))
    order = np.lexsort((rows.times, owners))
    return rows.take(order), np.array(names, object), owners[order]


def distances(rows: SeriesRows, owners: Array, step: Step) -> Array:
    """For rows `in_order`, the steps since the row before; 0 for a series' first. Others are refused."""
    steps, whole = steps_between(step, rows.times[:-1], rows.times[1:])
    follows = owners[1:] == owners[:-1]
    if (twice := follows & whole & (steps == 0)).any():
        raise two_values(rows, int(twice.argmax()), step)
    if (stray := follows & ~whole).any():
        row = int(stray.argmax())
        earlier, later = (write_time(step, time) for time in rows.times[row : row + 2])
        raise Invalid(
            f"{the_series(rows.series[row])} has irregular times: from {earlier} to {later} is no whole "
            f"number of steps of {describe_step(step)}. {REGULAR}",
            code="irregular_times",
        )
    return np.asarray(np.r_[0, steps * follows])


def two_values(rows: SeriesRows, row: int, step: Step) -> Invalid:
    return Invalid(
        f"{the_series(rows.series[row])} has two values for {write_time(step, rows.times[row])}. Sum or "
        "average them into one row or, if they belong to different series, train with the column that tells "
        "those apart as `group_by`.",
        code="duplicate_times",
    )


def values_of_a_step(layout: SeriesLayout) -> int:
    """How many numbers' memory one step takes, with its copies and indexes, while a panel is assembled."""
    return 8 + 2 * len(layout.known)


def assemble(
    rows: SeriesRows,
    layout: SeriesLayout,
    warnings: list[Notice],
    most: int | None = None,
    max_filled: int = MAX_FILLED_STEPS,
    limits: Limits | None = None,
) -> Panel:
    """The panel of these rows, with at most so many steps of each series. Each ends at its last value.

    It is refused if `limits` have no room for it, or if its gaps have more than `max_filled` steps. A gap
    that reaches into the panel counts whole, as that of a mistyped year does.
    """
    rows, names, owners = in_order(rows)
    places = np.cumsum(distances(rows, owners, layout.step))
    valued = ~np.isnan(rows.values)
    if len(lacking := np.setdiff1d(owners, owners[valued])):
        message = f"{the_series(names[lacking[0]])} has no value. Give it one, or leave its rows out."
        raise Invalid(message, code="no_rows")
    never_negative = np.bincount(owners, rows.values < 0) == 0
    every = np.arange(len(names))
    last = np.flatnonzero(valued)[np.searchsorted(owners[valued], every, "right") - 1]
    back = places[last][owners] - places  # from the series' last value
    first = np.flatnonzero(valued)[np.searchsorted(owners[valued], every)]
    if most:  # go back no further than to the last value at or before the first step that is kept
        earlier = np.flatnonzero(valued & (back >= most - 1))
        np.maximum.at(first, owners[earlier], earlier)
    lengths, needed = back[first] + 1, np.arange(len(rows)) >= first[owners]
    if lengths.sum(dtype=float) > np.count_nonzero(needed) + max_filled:
        raise longest_gap(rows.take(needed), owners[needed], layout.step)
    lengths = lengths.clip(max=most)  # so a gap that began earlier is still a gap, and no new series
    if limits:
        check_decoded_size(8 * values_of_a_step(layout) * int(lengths.sum()), limits)

    kept = (back >= 0) & (back < lengths[owners])
    cells, total = (np.cumsum(lengths) - 1)[owners[kept]] - back[kept], int(lengths.sum())
    values = np.full(total, 0 if layout.fill == "zero" else np.nan, float)
    known = np.tile([column.typical for column in layout.known], (total, 1))
    values[cells], known[cells] = rows.values[kept], rows.known[kept]
    panel = Panel(names, lengths, rows.times[last], never_negative, values, ~np.isnan(values), known)
    from_rows = np.zeros(total, bool)
    from_rows[cells] = valued[kept]
    if not from_rows.all():
        warnings.append(_filled(panel, ~from_rows, layout))
    for series in np.flatnonzero(~np.logical_and.reduceat(panel.observed, panel.starts)):
        _interpolate(values[panel.starts[series] :][: lengths[series]], layout.seasons[0])
    return panel


def longest_gap(rows: SeriesRows, owners: Array, step: Step) -> Invalid:
    """The error for rows `in_order` that leave most of their steps empty."""
    row = int(distances(rows, owners, step).argmax())
    earlier, later = (write_time(step, time) for time in rows.times[row - 1 : row + 1])
    return Invalid(
        f"{the_series(rows.series[row])} has no row between {earlier} and {later}, and too many steps of "
        f"{describe_step(step)} would have to be filled. Correct the time, or leave out the earlier rows.",
        code="irregular_times",
    )


def _filled(panel: Panel, filled: Array, layout: SeriesLayout) -> Notice:
    cell, count = filled.argmax(), np.count_nonzero(filled)
    first = np.searchsorted(panel.starts, [cell], "right") - 1
    time = advance(layout.step, panel.last_times[first], cell + 1 - (panel.starts + panel.lengths)[first])[0]
    place = f" in the series {quote(panel.names[first[0]])}" if layout.columns.series else ""
    how = "Each was filled from its neighbours. If no row means 0, train with `params.fill` zero."
    if layout.fill == "zero":
        how = (
            "A time without a row was filled with 0. If it is unknown, train with `params.fill` interpolate."
        )
    message = f"{count:,} missing times had no value, the first {write_time(layout.step, time)}{place}."
    return Notice(code="gaps_filled", message=f"{message} {how}", column=layout.columns.time)


def _interpolate(values: Array, season: int) -> None:
    """Fill one series' gaps in place, by the season's usual changes, bent to meet the values around them."""
    changes, phases, gaps = np.diff(values), np.arange(len(values) - 1) % season, np.isnan(values)
    seen = ~np.isnan(changes)
    usual = np.bincount(phases[seen], changes[seen], season) / np.bincount(phases[seen], None, season).clip(1)
    path = np.r_[0, np.cumsum(usual[phases])]
    rest = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), (values - path)[~gaps])
    values[gaps] = (path[gaps] + rest).clip(np.nanmin(values), np.nanmax(values))


def continued(
    ends: Panel,
    rows: SeriesRows,
    layout: SeriesLayout,
    limits: Limits,
    warnings: list[Notice],
    most: int | None = None,
) -> Panel:
    """The series of a request's rows, each after what `ends` holds from before its first row.

    Rows that stop short of a stored end stand alone. Otherwise a caller could read that end step by step.
    """
    valued, names, owners = in_order(rows.take(~np.isnan(rows.values)))
    every, stored = np.arange(len(names)), ends.find(names)
    first, last = (valued.times[np.searchsorted(owners, every + after) - after] for after in (0, 1))
    gap, _ = steps_between(layout.step, ends.last_times[stored], first)
    lead, _ = steps_between(layout.step, ends.last_times[stored], last)
    joins = (stored >= 0) & (lead >= 0) & (gap <= layout.window)
    if len(alone := names[(stored >= 0) & ~joins]):
        which = f" of {listing(alone.tolist(), 5)}" if layout.columns.series else ""
        message = (
            f"The rows{which} end before the stored ones do, or begin long after, so nothing stored was "
            "used. Send a series up to its latest row, with as much of its past as you have."
        )
        warnings.append(Notice(code="stored_end_unused", message=message))

    before = ends.take(stored[joins], layout.window)
    series, positions = spread(before.lengths)
    since_end = positions - before.lengths[series] + 1
    times = advance(layout.step, before.last_times[series], since_end)
    earlier = SeriesRows(before.names[series], times, before.values, before.known)
    # A blank row before a series' first value would clash with the stored one for its time.
    starts = dict(zip(names.tolist(), first.tolist(), strict=True))
    rows = rows.take(rows.times >= np.array([starts.get(name, -np.inf) for name in rows.series.tolist()]))
    # A series may also begin up to a window after its stored end.
    allowed = (
        FREE_FILLED_STEPS + FILLED_STEPS_PER_ROW[layout.fill] * len(valued) + layout.window * len(before)
    )
    used = since_end < gap[joins][series]
    rows = earlier.take(used).followed_by(rows)
    panel = assemble(rows, layout, warnings, most, min(allowed, MAX_FILLED_STEPS), limits)
    _mark_as_filled(panel, earlier.take(used & ~before.observed), layout.step)
    return replace(panel, never_negative=panel.never_negative & ((stored < 0) | ends.never_negative[stored]))


def _mark_as_filled(panel: Panel, rows: SeriesRows, step: Step) -> None:
    """Note in place that these rows' values are not true ones. Training filled them, from more neighbours."""
    series = panel.find(rows.series)
    back, _ = steps_between(step, rows.times, panel.last_times[series])
    cells = (panel.starts + panel.lengths - 1)[series] - back.astype(int)
    panel.observed[cells[back < panel.lengths[series]]] = False
