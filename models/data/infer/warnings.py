"""Warnings about columns that may not have been read as the user meant."""

import json
import re
from datetime import date

import numpy as np

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Notice, listing, quote
from modelkiln.models.common.types import Array
from modelkiln.models.data.infer.column_types import DATE_NAME, ColumnFormat
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.table import RawColumn
from modelkiln.models.data.values.cells import NO_VALUE, CellReader, as_text, canonical
from modelkiln.models.data.values.dates import seconds_of
from modelkiln.models.data.values.years import years_of
from modelkiln.models.dataset.table import Column

_NINES = [10.0**digits - step for digits in range(2, 11) for step in (1, 0.1, 0.01)]
_CUSTOMARY = (-1, -9, -100, -200, -888, -1000, -32768, 32767, 65535)
_PLACEHOLDERS = {*_NINES, *(-nines for nines in _NINES), *map(float, _CUSTOMARY)}
_NULL_DAYS = "0001-01-01 1753-01-01 1899-12-30 1899-12-31 1900-01-01 1970-01-01 9999-12-31"
_NO_DATES = {seconds_of(date.fromisoformat(day)): day for day in _NULL_DAYS.split()}
_YEAR = 365 * 86400
_MOST_CATEGORIES = 1000
_DATES_AS_NUMBERS = (20_000, 60_000), (19_000_101, 21_001_231)  # a spreadsheet's count of days, and 20260423
_NEARLY_VALUE = re.compile(
    r"[-+<>~]?\d[\d.,]*(?: [^\d.,]{1,8}|[a-z°/²³]{1,4}|°[CF])"  # with a unit
    r"|(?=.*\b(?:19|20)\d\d\b)\d\d?\W.{3,30}|\d{4}-\d\d-\d\d.*|\d+:\d\d(?::\d\d)?"  # a date or a duration
)
# UTF-8 that was taken for Windows-1252, or another alphabet that was taken for that or for Turkish.
_GARBLED = re.compile(r"[ÂÃ][\x80-\xbfŒœŠšŸŽžƒˆ˜–—‘-„†-•…‰‹›€™]|â€|ï»¿|[À-ÿĞğİŞş]{5}")


def column_warnings(
    column: Column,
    raw: RawColumn,
    found: ColumnFormat,
    reader: CellReader,
    options: ReadOptions,
    row_numbers: Array | None,
) -> list[Notice]:
    """`row_numbers` are those of the column's rows, if it has only some of the file's."""
    messages = {}
    name = quote(column.name)
    if found.partly_numbers:
        messages["mixed_column"] = (
            f"{name} is mostly numbers, but is read as {column.type} because of {listing(found.strays, 5)}. "
            "If those stand for no value, list them in `missing`."
        )
    elif found.strays:
        holds = raw.holds(found.strays[:1])
        rows = np.flatnonzero(holds) if row_numbers is None else row_numbers[holds]
        kind = "number" if column.type == "number" else "time" if found.time_of_day else "date"
        messages["unreadable_values"] = (
            f"{name} holds {kind}s, apart from {listing(found.strays, 5)} (first in row {rows[0]}), read as "
            "missing. Correct them, list them in `missing`, or make the column a category with `types`."
        )
    if found.long_codes:
        messages["long_numbers"] = (
            f"{name} has more digits than a number can keep, so it is a category. `types` can change that."
        )
    if column.type == "category" and found.dotted:
        messages["dotted_codes"] = (
            f"{name} holds {listing(found.dotted, 3)}, read as codes. If the points separate thousands, make "
            "it a number with `types`."
        )
    if found.bounds:
        messages["bounded_numbers"] = (
            f"{name} holds {listing(found.bounds, 3)}. Each is read as its limit, so `<0.5` is 0.5. If they "
            "stand for no value, list them in `missing`."
        )
    if found.day_counts:
        messages["day_counts"] = (
            f"{name} holds dates, and numbers such as {found.day_counts[0]}, read as a spreadsheet's days "
            "since 1900. If they stand for no value, list them in `missing`."
        )
    if found.duration:
        example = "27 hours and 30 minutes" if found.duration == "h:mm" else "27 minutes and 30 seconds"
        messages["durations"] = f"{name} holds durations, read as seconds. Text such as 27:30 is {example}."
    if found.short_years:
        first, last = years_of([np.fmin.reduce(column.values), np.fmax.reduce(column.values)])
        doubtful = first < 1969 or last > date.today().year + 1
        end = "first" if reader.notation.year_first else "last"
        if (doubtful and not options.latest_year) or (reader.notation.year_first and not options.year_first):
            messages["two_digit_years"] = (
                f"{name} has years of two digits, read as {end} in the date and as {first} to {last}. If "
                "that is wrong, set `latest_year` or `year_first`."
            )
    if "%" in found.units:
        messages["percentages"] = (
            f'{name} holds percentages: 12% is read as 0.12, so send it as 0.12 or "12%".'
        )
    if len(found.units) > 1:
        messages["mixed_units"] = f"{name} mixes {listing(sorted(found.units))}, and nothing was converted."
    texts = raw.texts[:_MOST_CATEGORIES]
    if garbled := next(filter(_GARBLED.search, [column.name, *texts]), None):
        messages["garbled_text"] = (
            f"{quote(garbled)} looks like text in the wrong encoding. Name the file's `encoding`, or save "
            "all of it as UTF-8."
        )
    if column.type == "category":
        messages |= _category_warnings(name, raw.texts, options.missing)
    elif column.type in ("number", "datetime"):
        messages |= _number_warnings(column, is_whole=row_numbers is None)
    return [Notice(code=code, message=message, column=column.name) for code, message in messages.items()]


def table_warnings(columns: list[Column]) -> list[Notice]:
    if len(columns) == 1 and re.search(r"\S[,;|\t]\S", columns[0].name):
        message = (
            f"There is one column, {quote(columns[0].name)}. If each row is wrapped in quotes or stands in "
            "one cell, split it into columns and save the file again."
        )
        return [Notice(code="one_column", message=message)]
    return []


def kept_total_warnings(
    raws: list[RawColumn], labelled: dict[str, list[int]], totals: set[int]
) -> list[Notice]:
    """Warnings of words such as `Total` among values, in rows that turned out to sum up nothing."""
    warnings = []
    for raw in raws:
        if rows := [row for row in labelled.get(raw.name, ()) if row not in totals]:
            message = (
                f"{quote(raw.name)} holds {quote(raw.texts[raw.values[rows[0]]])} in row {rows[0]}, read as "
                "missing. The row sums no others, and was kept. If it is a total, remove it."
            )
            warnings.append(Notice(code="unreadable_values", message=message, column=raw.name))
    return warnings


def _category_warnings(name: str, texts: list[str], missing: list[str]) -> dict[str, str]:
    messages = {}
    if kept := sorted({text for text in texts if text and text.lower() in NO_VALUE} - set(missing)):
        messages["missing_or_category"] = (
            f"{name} holds {listing(kept)}, kept as a category. If that stands for no value, list it in "
            "`missing`."
        )
    if alike := _similar_pair(texts):
        messages["similar_categories"] = (
            f"{name} holds {listing(alike)}, kept as different categories. If they are one, merge them."
        )
    texts = texts[:_MOST_CATEGORIES]
    nearly = list(filter(_NEARLY_VALUE.fullmatch, texts))
    if len(nearly) > max(10, 0.9 * len(texts)):
        messages["values_as_categories"] = (
            f"{name} holds {listing(nearly, 3)}, read as categories. If they are numbers, remove the units; "
            "if they are dates, write them as 2026-04-03."
        )
    return messages


def _number_warnings(column: Column, *, is_whole: bool) -> dict[str, str]:
    messages, name, values = {}, quote(column.name), column.values
    ends = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if placeholders := _placeholders(values, ends, dates=column.type == "datetime"):
        count = f"{np.count_nonzero(np.isin(values, placeholders)):,}" if is_whole else "some"
        texts = list(map(_NO_DATES.__getitem__ if column.type == "datetime" else as_text, placeholders))
        messages["placeholder"] = (
            f"{name} holds {' or '.join(texts)} in {count} of its rows, far from its other values. If that "
            f"stands for no value, set `missing` to {json.dumps(texts)}."
        )
    in_range = any(low < ends[0] and ends[1] < high for low, high in _DATES_AS_NUMBERS)
    if column.type == "number" and in_range and DATE_NAME.search(column.name):
        messages["dates_as_numbers"] = (
            f"{name} holds numbers such as {as_text(ends[0])}. If they are dates, make it a datetime with "
            "`types`, so that weekdays and seasons count."
        )
    return messages


def _similar_pair(texts: list[str]) -> list[str]:
    """Two categories that differ only by case, width, spacing or a full stop. In short codes, case counts."""
    seen: dict[str, str] = {}
    for text in texts if len(texts) <= _MOST_CATEGORIES else ():
        first = seen.setdefault(folded(text).rstrip("."), text)
        if len(text) > 2 and canonical(first) != canonical(text):
            return [first, text]
    return []


def _placeholders(values: Array, extremes: tuple[float, float], *, dates: bool) -> list[float]:
    """Customary stand-ins for a missing value, at the ends of the column and apart from the rest."""
    ends = sorted(set(extremes).intersection(_NO_DATES if dates else _PLACEHOLDERS))
    rest = values[~np.isin(values, ends) & ~np.isnan(values)] if ends else values[:0]
    if len(rest) < 3 or rest.min() == rest.max():
        return []
    low, high = float(rest.min()), float(rest.max())

    def stands_apart(end: float) -> bool:
        count, gap = np.count_nonzero(values == end), max(low - end, end - high)
        if dates:
            return gap > 10 * _YEAR
        if end == -1:  # also a class, a sentiment or the low end of scaled data
            return bool(low >= 0 and high > 5 and count > 1)
        return bool(end < 0 <= low or gap > (0.25 if count > 2 and abs(end) >= 999 else 1) * (high - low))

    return list(filter(stands_apart, ends))
