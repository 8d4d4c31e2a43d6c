"""The rows of a long table, each with its series, its time, its value and the columns known ahead."""

import re
from dataclasses import dataclass, fields, replace

import numpy as np

from modelkiln.models.artifact.series import Known, SeriesLayout, TimeColumns
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.errors import Fault, Notice, invalid_rows, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.values.cells import canonical
from modelkiln.models.data.values.dates import month_number
from modelkiln.models.forecasting.steps import DAY, HOUR, calendar_dates, write_times

LARGEST = 1e100  # its square stays finite
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass(frozen=True)
class SeriesRows:
    """Some rows, in any order."""

    series: Array
    """Each row's series, by name. A model of one series calls it ""."""
    times: Array
    values: Array
    known: Array
    """(rows, columns), with categories as their positions."""

    def __len__(self) -> int:
        return len(self.times)

    def names(self) -> set[str]:
        """Its series."""
        return set(self.series.tolist())

    def size(self) -> int:
        """Its bytes. Each series' name counts once, since its rows share it."""
        return sum(getattr(self, field.name).nbytes for field in fields(self)) + sum(map(len, self.names()))

    def of(self, names: set[str]) -> "SeriesRows":
        """The rows of those series."""
        return self.take(np.fromiter(map(names.__contains__, self.series.tolist()), bool, len(self)))

    def take(self, rows: slice | Array) -> "SeriesRows":
        return SeriesRows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def followed_by(self, other: "SeriesRows") -> "SeriesRows":
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return SeriesRows(*map(np.concatenate, pairs))


def the_series(name: str) -> str:
    """The subject of a message about a series."""
    return f"The series {quote(name)}" if name else "The series"


def series_labels(layout: SeriesLayout, names: Array) -> list[str | int | None]:
    """The series as answers name them: by their text or their number, or by None where there is one."""
    cells: list[str] = names.tolist()
    labels: dict[str, str | int | None] = {name: name or None for name in set(cells)}
    if layout.numbered:
        labels |= {name: int(name) for name in labels if _WHOLE_NUMBER.fullmatch(name)}
    return [labels[name] for name in cells]


def forecast_ids(layout: SeriesLayout, names: Array, times: Array) -> list[str]:
    """The ids by which outcomes find forecasts, such as `north/2026-04-03`. Jitter is rounded off."""
    step = layout.step
    if step.is_dated:
        period = DAY if step.unit == "month" else min(step.size, DAY)
        times = np.rint((times - step.offset) / period) * period + step.offset
    prefixes = {name: f"{canonical(name)}/" if name else "" for name in set(names.tolist())}
    pairs = zip(names.tolist(), write_times(step, times).tolist(), strict=True)
    return [f"{prefixes[name]}{time}" for name, time in pairs]


def by_name(signature: Signature, table: Batch) -> Batch:
    """The columns of rows that are laid out as the signature says."""
    parts = (NUMBERS, signature.numbers), (STRINGS, signature.strings)
    return {column.name: table[part][:, i] for part, columns in parts for i, column in enumerate(columns)}


def series_rows(
    table: Batch, columns: TimeColumns, target: str, known: list[Known], warnings: list[Notice]
) -> SeriesRows:
    """The rows of these columns by name. The target may be absent, and so may the columns known ahead."""
    times = _times(table, columns)
    series = table[columns.series] if columns.series else np.full(len(times), "", object)
    values = table.get(target, np.full(len(times), np.nan))
    dated = ~np.isnan(times)
    if columns.series:
        _refuse(dated & (series == ""), columns.series, "The series is blank. Name it in every row.")
    message = "The number is too large. If it marks a missing value, list it in `missing`."
    _refuse(np.abs(values) > LARGEST, target, message)
    if undated := np.count_nonzero(~dated & ~np.isnan(values)):
        message = f"{undated:,} rows were left out: their {listing(columns.time_names)} is blank."
        warnings.append(Notice(code="blank_order", message=message, column=columns.time))
    rows = SeriesRows(series, times, values, np.zeros((len(times), 0))).take(dated)
    if not known:
        return rows
    absent = np.full(len(times), np.nan)
    encoded = [_encode(table.get(column.name, absent)[dated], column, warnings) for column in known]
    return replace(rows, known=np.column_stack(encoded))


def _refuse(wrong: Array, column: str, message: str) -> None:
    if wrong.any():
        raise invalid_rows([Fault(row=int(wrong.argmax()), column=column, message=message)])


def _times(table: Batch, columns: TimeColumns) -> Array:
    times = table[columns.time]
    if columns.compact:
        years, rest = np.divmod(times if columns.compact == "day" else 100 * times + 1, 10_000)
        example = "20260403" if columns.compact == "day" else "202604"
        dates = calendar_dates(years, *np.divmod(rest, 100))
        _refuse(np.isnan(dates) & ~np.isnan(times), columns.time, f"It is no date such as {example}.")
        times = dates
    if not columns.part:
        return times
    name, part = columns.part
    if part == "clock":
        return np.asarray(times + table[name] % DAY)
    values = _part_numbers(table[name], part)
    if part == "hour":
        _refuse((values < 0) | (values > 24), name, "An hour runs from 0 to 24.")
        return np.asarray(times + HOUR * values)
    months, dated = 3 if part == "quarter" else 1, ~np.isnan(times + values)
    _refuse(dated & ~np.isin(values, range(1, 12 // months + 1)), name, f"It names no {part} of a year.")
    _refuse(dated & ~np.isin(times, range(1, 10_000)), columns.time, "It is no year.")
    days = _part_numbers(table[columns.day], "day") if columns.day else np.ones(len(times))
    dates = calendar_dates(times, months * (values - 1) + 1, days)
    if columns.day:
        _refuse(np.isnan(dates) & dated & ~np.isnan(days), columns.day, "Its month has no such day.")
    return dates


def _part_numbers(values: Array, part: str) -> Array:
    if not values.dtype.hasobject:
        return values
    distinct, positions = np.unique(values, return_inverse=True)
    return np.asarray(np.array([_part_number(text, part) for text in distinct.tolist()], float)[positions])


def _part_number(text: str, part: str) -> float:
    """The number of an hour, a day, a month or a quarter written as `03`, `Mar` or `Q3`; or else -1."""
    digits = text.upper().removeprefix("Q")
    if digits.isdecimal():
        return float(digits)
    if not text:
        return np.nan
    return (part == "month" and month_number(text)) or -1


def _encode(values: Array, column: Known, warnings: list[Notice]) -> Array:
    """A column as the graph's numbers, with its typical value in place of any that it cannot use."""
    name, stand_in = quote(column.name), "its commonest value" if column.categories else "its mean"
    blank = values == "" if values.dtype.hasobject else np.isnan(values)
    if blank.any():
        message = f"{name} is blank in {blank.sum():,} rows, which got {stand_in} in training."
        warnings.append(Notice(code="blank_known", message=message, column=column.name))
    if not values.dtype.hasobject:
        return np.where(blank, column.typical, values.clip(-LARGEST, LARGEST))
    codes = {category: code for code, category in enumerate(column.categories or ())}
    if unseen := set(values[~blank].tolist()) - codes.keys():
        message = (
            f"{name} has values that count as {stand_in}, being new or rare: {listing(sorted(unseen), 5)}."
        )
        warnings.append(Notice(code="unseen_category", message=message, column=column.name))
    return np.array([codes.get(value, column.typical) for value in values.tolist()], float)
