"""From a job's dataset to its panel of series, and the layout by which later rows are read."""

import re
from collections import Counter
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from modelkiln.models.artifact.series import Fill, Known, Part, SeriesLayout, Step, TimeColumns
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.catalog.series import Forecast
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.inputs.labels import has_value
from modelkiln.models.data.inputs.tables import conform
from modelkiln.models.data.values.totals import total_rows
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.forecasting.assembly import (
    REGULAR,
    assemble,
    distances,
    in_order,
    longest_gap,
    two_values,
)
from modelkiln.models.forecasting.panel import Panel
from modelkiln.models.forecasting.rows import LARGEST, SeriesRows, by_name, series_rows, the_series
from modelkiln.models.forecasting.steps import (
    DAY,
    advance,
    calendar_dates,
    describe_step,
    steps_between,
    write_times,
)
from modelkiln.models.jobs.columns import left_out
from modelkiln.models.jobs.plan import Plan
from modelkiln.training.forecasting.frequency import YEARS, calendar_of, find_season, find_step, seasons_of

MIN_VALUES = 3
MAX_CATEGORIES = 100  # large sets of categories make trees slow in ONNX Runtime
MIN_WINDOW, MAX_WINDOW, WINDOW_CYCLES, MIN_WINDOW_CYCLES = 96, 1000, 10, 4
USUAL_HORIZON = 12
MAX_TRIED_COLUMNS = 20
PART_NAMES: dict[Part, str] = {
    "hour": r"(?i)(hours?|hr|he?|time|stunde|heure|hora|ora|uur)"
    r"[ _]?(of[ _]?day|end(ing)?|beginning|start|id|utc|local|\(.*\))?",
    "month": r"(?i)month|mnth|mon|mo|monat|mois|mes|mese|maand",
    "quarter": r"(?i)quarter|qtr|q|quartal|trimestre",
}
DAY_NAMES = r"(?i)day([ _]?of[ _]?month)?|dy|dd|tag|jour|d[ií]a|giorno|dag"
COMPACT_YEARS = range(1900, 2200)


class Prepared(NamedTuple):
    signature: Signature
    """That of a row of `history`."""
    table: Batch
    """The dataset's rows, laid out as the signature says."""
    layout: SeriesLayout
    panel: Panel


def prepare(data: Dataset, plan: Plan, params: Forecast, warnings: list[Notice]) -> Prepared:
    assert plan.target is not None
    assert plan.order_by is not None
    if len(totals := total_rows(data)):
        data = data.take(np.setdiff1d(np.arange(data.rows), totals))
    compact = _compact_unit(data.column(plan.order_by))
    columns = TimeColumns(series=plan.group_by, time=plan.order_by, compact=compact)
    columns = columns.model_copy(update={"part": _find_part(data, columns, plan.target)})
    columns = columns.model_copy(update={"day": _find_day(data, columns, plan.target)})
    if columns.part:
        message = f"The time was read from {listing(columns.time_names)} together."
        warnings.append(Notice(code="time_joined", message=message, column=columns.part[0]))
    known = [_describe_known(data.column(name)) for name in plan.features if name not in columns.names]
    signature = _signature(data, [*columns.names, plan.target, *(column.name for column in known)], plan)
    unused = (column.name for column in data.columns if column.name not in signature.table.column_names)
    warnings += [
        left_out(name, "if its values are known ahead, list it in `params.known`") for name in unused
    ]

    table = conform(data, signature)
    rows = series_rows(by_name(signature, table), columns, plan.target, known, warnings)
    rows, _, owners = in_order(_without_empty_series(rows, plan.target, warnings))
    dated = bool(columns.part or compact) or data.column(columns.time).type == "datetime"
    try:
        step = _step_of(rows, owners, dated=dated)
        if step.slots:
            rows = without_strays(rows, step, columns.time, warnings)
            rows, _, owners = in_order(_without_empty_series(rows, plan.target, warnings))
        steps = distances(rows, owners, step)
    except Invalid as error:
        if error.code == "duplicate_times" and (hint := _tell_apart(data, columns, plan.target)):
            raise Invalid(f"{error.detail} {hint}", code=error.code) from error
        raise
    fill = params.fill or _usual_fill(rows.values, steps)
    if fill == "interpolate":
        _check_density(rows, owners, steps, step)
    else:
        rows = _ending_together(rows, owners, step, known)

    series = data.column(columns.series) if columns.series else None
    seasons = [params.season] if params.season else seasons_of(step)
    layout = SeriesLayout(
        columns=columns,
        numbered=bool(series and series.type == "number" and not np.nansum(series.values % 1)),
        known=known,
        step=step,
        fill=fill,
        seasons=seasons or [1],
        calendar=calendar_of(step, np.ptp(rows.times)),
        window=1,
        horizon=1,
    )
    panel = assemble(rows, layout, warnings)
    if not seasons and step.unit == "number":
        seasons = find_season(np.split(panel.values, panel.starts[1:])[:1000])
    return Prepared(signature, table, _sized(layout, seasons, panel, params, warnings), panel)


def _signature(data: Dataset, names: list[str], plan: Plan) -> Signature:
    types = {name: data.column(name).type for name in names}
    inputs = [Input(name=name, type="category" if name == plan.group_by else types[name]) for name in names]
    return Signature(inputs=inputs, reading=data.reading)


def _compact_unit(time: Column) -> Literal["month", "day"] | None:
    """What numbers such as 202401 or 20240131 stand for, if nothing else can be meant."""
    numbers = np.unique(time.values[has_value(time)])
    if time.type != "number" or not len(numbers):
        return None
    years, rest = np.divmod(numbers, 10_000)
    if (
        np.isin(years, COMPACT_YEARS).all()
        and not np.isnan(calendar_dates(years, *np.divmod(rest, 100))).any()
    ):
        return "day"
    years, periods = np.divmod(numbers, 100)
    if not (np.isin(years, COMPACT_YEARS).all() and np.isin(periods, range(1, 13)).all()):
        return None
    # Weeks and quarters are written so too, but no year of theirs ends with the twelfth.
    turns_the_year = (periods[years < years.max()] == 12).any()
    return "month" if turns_the_year or re.search(r"(?i)month|yyyymm", time.name) else None


def _find_day(data: Dataset, columns: TimeColumns, target: str) -> str | None:
    """The column that completes a year and a month which repeat."""
    if not columns.part or columns.part[1] != "month" or not (repeats := _count_repeats(data, columns)):
        return None
    for column in data.columns:
        if column.name not in (*columns.names, target) and re.fullmatch(DAY_NAMES, column.name):
            days = pd.to_numeric(pd.Series(column.values[has_value(column)]), errors="coerce")
            # Up to 7, they may be days of the week.
            if days.max() > 7 and _count_repeats(data, columns, column.name) < repeats:
                return column.name
    return None


def _find_part(data: Dataset, columns: TimeColumns, target: str) -> tuple[str, Part] | None:
    """The column that completes a time which repeats: a date's hour, or a year's month or quarter."""
    time = data.column(columns.time)
    if time.name in data.reading.times:
        raise Invalid(f"`order_by`: {quote(time.name)} holds times of day. Name the column of the dates.")
    times = time.values[has_value(time)]
    if not (repeats := _count_repeats(data, columns)):
        return None
    parts: list[Part] = []
    if columns.compact == "day" or (time.type == "datetime" and not (times % DAY).any()):
        parts = ["clock", "hour"]
    elif time.type == "number" and np.isin(times, YEARS).all():
        parts = ["month", "quarter"]
    for part in parts:
        for column in data.columns:
            is_candidate = column.name not in (*columns.names, target) and _holds(column, part, data)
            joined = columns.model_copy(update={"part": (column.name, part)})
            if is_candidate and (_count_repeats(data, joined) < repeats or _find_day(data, joined, target)):
                return joined.part
    return None


def _count_repeats(data: Dataset, columns: TimeColumns, *others: str) -> int:
    """How many rows have the series and the time of an earlier one, and its values in the other columns."""
    keys = pd.DataFrame({name: data.column(name).values for name in (*columns.names, *others)})
    return int(keys[has_value(data.column(columns.time))].duplicated().sum())


def _tell_apart(data: Dataset, columns: TimeColumns, target: str) -> str | None:
    """Advice that names the column with the fewest values by which rows of one time differ, if any does."""
    repeats, taken = _count_repeats(data, columns), (*columns.names, target)
    sizes = {
        column.name: len(pd.unique(column.values)) for column in data.columns if column.name not in taken
    }
    for name in sorted(sizes, key=sizes.__getitem__)[:MAX_TRIED_COLUMNS]:
        # A column of measurements tells any rows apart, but has more values than one time has rows.
        is_key = sizes[name] <= 2 * data.rows / (data.rows - repeats)
        if repeats and is_key and not _count_repeats(data, columns, name):
            cure = f"set `group_by` to {quote(name)}"
            if columns.series:
                cure = f"join it and {quote(columns.series)} into one column for `group_by`"
            return (
                f"The rows differ in {quote(name)}. If that names series, {cure}. If it is part of the time, "
                "write the whole time in one column."
            )
    return None


def _holds(column: Column, part: Part, data: Dataset) -> bool:
    if part == "clock":
        return column.name in data.reading.times
    if not re.fullmatch(PART_NAMES[part], column.name):
        return False
    if column.type == "category" and part == "hour":  # as 00 to 23 are
        return all(map(str.isdecimal, set(column.values[has_value(column)].tolist())))
    return column.type in ("number", "category")


def _describe_known(column: Column) -> Known:
    values = column.values[has_value(column)]
    if column.type == "category":
        counts = Counter(values.tolist())
        categories = sorted(counts, key=lambda category: (-counts[category], category))[:MAX_CATEGORIES]
        return Known(name=column.name, categories=categories, typical=0, deviation=1)
    values = values.clip(-LARGEST, LARGEST)
    return Known(name=column.name, typical=values.mean(), deviation=values.std() or 1)


def _without_empty_series(rows: SeriesRows, target: str, warnings: list[Notice]) -> SeriesRows:
    valued = pd.Series(~np.isnan(rows.values)).groupby(rows.series).transform("sum").to_numpy()
    if valued.max(initial=0) < MIN_VALUES:
        raise Invalid(
            f"No series has {MIN_VALUES} values of {quote(target)}, the fewest that can be forecast. Add "
            "rows, or check that `group_by` names the series.",
            code="too_few_rows",
        )
    if empty := sorted(set(rows.series[valued == 0].tolist())):
        message = (
            f"These series were left out, as their {quote(target)} is always blank: {listing(empty, 5)}."
        )
        warnings.append(Notice(code="blank_target", message=message, column=target))
    return rows.take(valued > 0)


def _step_of(rows: SeriesRows, owners: Array, *, dated: bool) -> Step:
    follows = owners[1:] == owners[:-1]
    if not np.diff(rows.times)[follows].any():
        raise two_values(rows, int(follows.argmax()), Step(unit="second" if dated else "number", size=DAY))
    # 202412 and 202501 are neighbours, which counting would put 89 steps apart.
    years, periods = np.divmod(rows.times, 10_000 if rows.times.min() > 1e7 else 100)
    if not dated and np.isin(years, COMPACT_YEARS).all() and periods.min() >= 1 and periods.max() <= 1231:
        raise Invalid(
            f"`order_by` holds numbers such as {rows.times[0]:.0f}, which look like dates. Write them as "
            "2026-04-03, 2026-04 or 2026-W14.",
            code="irregular_times",
        )
    step = find_step(rows.times, owners, dated=dated)
    if (step.unit, step.size) == ("month", 13):
        raise Invalid(
            "`order_by` holds dates that are 13 months apart. If they are years such as 2009-10, write each "
            "as one year.",
            code="irregular_times",
        )
    return step


def without_strays(rows: SeriesRows, step: Step, column: str, warnings: list[Notice]) -> SeriesRows:
    """The rows at the times of the week that are in use, which one Saturday among working days is not."""
    _, usual = steps_between(step, rows.times, rows.times)
    if not usual.all():
        strays = write_times(step, np.unique(rows.times[~usual])).tolist()
        message = (
            f"The rows for {listing(strays, 5)} were left out, as hardly any other week has that time. To "
            "forecast it too, give it a row in every week."
        )
        warnings.append(Notice(code="stray_times", message=message, column=column))
    return rows.take(usual)


def _usual_fill(values: Array, steps: Array) -> Fill:
    """`zero` for small counts that are never 0 and often absent, as in a list of sales."""
    values = values[~np.isnan(values)]
    are_counts = values.min() == 1 and np.median(values) <= 5 and not (values % 1).any()
    return "zero" if are_counts and np.mean(steps[steps > 0] > 1) > 0.1 else "interpolate"


def _check_density(rows: SeriesRows, owners: Array, steps: Array, step: Step) -> None:
    """Refuse series that would be more gaps than values. A few rows may be far apart by chance."""
    counts, next_door = np.bincount(owners, steps > 0), np.bincount(owners, steps == 1)
    sparse = ((counts >= 12) & (next_door < counts / 4)) | ((counts >= 5) & (next_door == 0))
    if sparse.any() or next_door.sum() < counts.sum() / 2:
        worst = np.where(sparse.any(), sparse, 1) * (counts - next_door)
        raise Invalid(
            f"{the_series(rows.series[owners == worst.argmax()][0])} has irregular times: few of its rows "
            f"are one step of {describe_step(step)} apart. {REGULAR} If no row means 0, set `params.fill` to "
            "zero.",
            code="irregular_times",
        )
    if steps.sum() > 4 * len(rows):
        raise longest_gap(rows, owners, step)


def _ending_together(rows: SeriesRows, owners: Array, step: Step, known: list[Known]) -> SeriesRows:
    """The rows, with a 0 at the table's last time for each series whose rows end before that."""
    ends = rows.take(np.r_[np.flatnonzero(np.diff(owners)), len(rows) - 1])
    latest = rows.times[~np.isnan(rows.values)].max()
    behind, _ = steps_between(step, ends.times, np.full(len(ends), latest))
    typical = np.tile([column.typical for column in known], (len(ends), 1))
    zeros = replace(ends, times=advance(step, ends.times, behind), values=np.zeros(len(ends)), known=typical)
    return rows.followed_by(zeros.take(behind > 0))


def _sized(
    layout: SeriesLayout, seasons: list[int], panel: Panel, params: Forecast, warnings: list[Notice]
) -> SeriesLayout:
    """The layout with the seasons that the series are long enough for, its window and its horizon."""
    longest = int(panel.lengths.max())
    shown = [season for season in seasons[:1] if season < longest]
    shown += [season for season in seasons[1:] if 2 * season < longest]
    if params.season and not shown:
        raise Invalid(
            f"`params.season` is {params.season}, and the longest series has only {longest:,} steps."
        )
    horizon = params.horizon or (shown[0] if shown and 4 <= shown[0] <= 48 else min(USUAL_HORIZON, longest))
    layout = layout.model_copy(update={"seasons": shown or [1], "horizon": horizon})
    season = layout.seasons[-1]
    wanted = max(min(WINDOW_CYCLES * season, MAX_WINDOW), MIN_WINDOW_CYCLES * season, MIN_WINDOW)
    # Whole seasons, with room for a `history` that is longer than any series so far.
    cycles = -(-min(wanted, max(longest + layout.lookback, 3 * layout.lookback)) // season)
    if longest < 2 * horizon:
        message = (
            f"The longest series has {longest:,} steps, too few to test a horizon of {horizon:,}. The later "
            "steps of its forecasts, and their intervals, are extrapolated."
        )
        warnings.append(Notice(code="short_series", message=message))
    return layout.model_copy(update={"window": cycles * season})
