"""Deciding each column's type from all its cells."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any, TypeVar

import numpy as np

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.types import ColumnType
from modelkiln.models.data.raw.table import RawColumn
from modelkiln.models.data.values import dates
from modelkiln.models.data.values.cells import NO_VALUE, TRUTH, TRUTH_PAIRS, as_text
from modelkiln.models.data.values.dates import ParsedDate, parse_date, parse_time, seconds_of
from modelkiln.models.data.values.durations import ShortForm, parse_duration, short_form
from modelkiln.models.data.values.numbers import (
    BOUND_SIGNS,
    EXACT_INTEGERS,
    Numeral,
    marks_shown,
    parse_numeral,
    without_bound,
)
from modelkiln.models.data.values.totals import MOST_TOTALS, is_total_label
from modelkiln.models.data.values.years import year_comes_first

Parsed = TypeVar("Parsed")
_STRAY_SHARE = 0.05
"""The most of a column that may be words, for it still to be numbers or dates."""
_FEW_DISTINCT = 20
_PROBE_CELLS = 200
_LABEL_REACH = 2000
DATE_NAME = re.compile(r"(?i)(?<![a-z])date|date\b|datum|fecha|timestamp|day\b")
_LETTER = re.compile(r"[^\x00-@]")
_DIGITS = re.compile(r"[+-]?\d+", re.ASCII)
_DAY_COUNT = re.compile(r"\d{5}(?:[.,]\d+)?", re.ASCII)
_TEN_YEARS = 10 * 365 * 86400
_DOTTED = re.compile(r"\d+(?:\.\d+){2,}", re.ASCII)
_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4}", re.ASCII)
_NOT_MEASURED = re.compile(
    r"(?i)n[./]? ?[dnq]\.?|bdl|b?<? ?(?:lo[dq]|[mr]?dl|rl)|no[nt][- ]?detect(?:ed)?|trace"
)
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")


@dataclass
class ColumnFormat:
    """A column's type, and how its cells are written."""

    type: ColumnType
    marks: set[Mark] = field(default_factory=set)
    grouped: bool = False
    """Whether some number holds a point or comma that may separate thousands."""
    doubtful_points: bool = False
    """Whether 1.234 may well be a thousand and more: a price in euros, or 1.230 beside 987."""
    units: set[str] = field(default_factory=set)
    orders: set[bool] = field(default_factory=set)
    short_years: list[float] = field(default_factory=list)
    """The dates whose year has two digits, as `strptime` would place them."""
    year_first: bool | None = None
    day_counts: list[str] = field(default_factory=list)
    """The numbers among dates, which a spreadsheet wrote as days since 1900."""
    duration: ShortForm | None = None
    bounds: list[str] = field(default_factory=list)
    """The numbers written as `<0.5`."""
    dotted: list[str] = field(default_factory=list)
    """Numbers such as 1.234.567 that may be codes, since nothing else in the column shows a decimal comma."""
    total_labels: list[str] = field(default_factory=list)
    """Words such as `Total` in place of a number, a date or a boolean."""
    time_of_day: bool = False
    spellings: tuple[str, str] | None = None
    strays: list[str] = field(default_factory=list)
    """The words in a column of numbers or dates."""
    partly_numbers: bool = False
    long_codes: bool = False

    def joined(self, other: "ColumnFormat") -> "ColumnFormat":
        """What two stretches of a column show of its notation, which is all that `Conventions` asks."""
        return ColumnFormat(
            self.type,
            marks=self.marks | other.marks,
            doubtful_points=self.doubtful_points or other.doubtful_points,
            orders=self.orders | other.orders,
            year_first=other.year_first if self.year_first is None else self.year_first,
        )


def infer_format(column: RawColumn, missing: Sequence[str], wanted: ColumnType | None = None) -> ColumnFormat:
    """Find a column's type and notation. With `wanted`, only the notation is found."""
    wanted = wanted or column.type or ("datetime" if _holds_compact_dates(column, missing) else None)
    if column.cells is None or wanted in STRING_TYPES:
        return ColumnFormat(wanted or "number")
    cells = _Cells(column, missing)
    if wanted == "number":
        numerals = list(map(_numeral, cells.present))
        found = cells.as_numbers(numerals)
        if any(parse_duration(cell) is not None for cell in cells.unparsed(numerals)):
            found.duration = short_form(cells.present)
    elif wanted == "datetime":
        found = cells.dates() or cells.times() or cells.as_dates(list(map(_moment, cells.present)))
    elif wanted == "boolean":
        found = cells.booleans() or ColumnFormat("boolean")
    elif not cells.present:
        # `None` and `NA` together are two categories, not an empty column.
        return ColumnFormat("category" if len(set(cells.texts) - {""}) > 1 else "number")
    else:
        typed = cells.booleans() or cells.dates() or cells.numbers() or cells.times() or cells.durations()
        found = typed or cells.words()
    if found.type not in STRING_TYPES:
        found.total_labels = cells.total_labels
    return found


def _holds_compact_dates(column: RawColumn, missing: Sequence[str]) -> bool:
    """Whether a column is named as dates, and every value is one such as 20260423."""
    if not DATE_NAME.search(column.name):
        return False
    texts = {as_text(cell) for cell in column.distinct()[0]}.difference(missing)
    present = [text for text in texts if text.lower() not in NO_VALUE]
    return bool(present) and all("19" < text < "21" and dates.parse_compact_date(text) for text in present)


class _Cells:
    """A column's distinct cells that are not missing, with a method to try each type on them."""

    def __init__(self, column: RawColumn, missing: Sequence[str]) -> None:
        cells = column.cells or []
        self.quoted = column.quoted and all(cell is None or isinstance(cell, str) for cell in cells)
        listed = {text.strip() for text in missing}
        self.texts = column.texts
        kept = [i for i, text in enumerate(self.texts) if text not in listed and text.lower() not in NO_VALUE]
        counts = np.bincount(column.values, minlength=len(cells))
        # Cells come in the order in which they first appear, so labels are near the ends.
        ends = kept if len(kept) <= 2 * _LABEL_REACH else kept[:_LABEL_REACH] + kept[-_LABEL_REACH:]
        labelled = {at for at in ends if _LETTER.search(self.texts[at]) and is_total_label(self.texts[at])}
        if len(labelled) == len(kept) or counts[list(labelled)].sum() > max(1, MOST_TOTALS * counts.sum()):
            labelled = set()
        self.total_labels = [self.texts[at] for at in sorted(labelled)]
        kept = [at for at in kept if at not in labelled] if labelled else kept
        self.present = [self.texts[at] if isinstance(cells[at], str) else cells[at] for at in kept]
        self.counts = counts[kept]
        self.rows = int(self.counts.sum())

    def booleans(self) -> ColumnFormat | None:
        if len(self.present) > _FEW_DISTINCT:
            return None
        texts = [as_text(self.present[at]) for at in np.argsort(-self.counts, kind="stable")]
        words = {text.lower() for text in texts} - {"0", "1"}
        if not words or not words <= TRUTH.keys():
            return None
        if words <= set(TRUTH_PAIRS[0]) and not self.quoted:
            return ColumnFormat("boolean")
        # F, N and T together are more likely codes, and so is a column of F alone.
        initials = {word[0] for word in words}
        if any(len(word) == 1 for word in words) and initials not in ({"f", "t"}, {"n", "y"}):
            return None
        sides = [[text for text in texts if TRUTH.get(text.lower()) is side] for side in (False, True)]
        return ColumnFormat("boolean", spellings=(sides[0][0], sides[1][0])) if all(sides) else None

    def numbers(self) -> ColumnFormat | None:
        numerals = self._parse_all(_numeral)
        if numerals is None:
            return None
        texts = [as_text(cell) for cell, numeral in zip(self.present, numerals, strict=True) if numeral]
        strays, stray_rows = self._strays(numerals)
        found = self.as_numbers(numerals)
        if found.bounds:
            texts = list(set(texts).difference(found.bounds))
        whole = all(map(_DIGITS.fullmatch, texts))
        repeated = 2 * len(texts) <= self.rows - stray_rows
        quoted_codes = self.quoted and len(texts) <= _FEW_DISTINCT and (repeated or len(texts) <= 2)
        if whole and (quoted_codes or any(len(text) > 1 and text[0] == "0" for text in texts)):
            return ColumnFormat("category")
        long = [text for text in texts if whole and len(text) > 15 and abs(float(text)) >= EXACT_INTEGERS]
        if long and (repeated or len(set(map(float, long))) < len(set(long))):
            return ColumnFormat("category", long_codes=True)
        # 192.168.100.101 is an address, and 1.2 beside 1.2.1 and 1.2.2 a section.
        dotted_strays = sum(map(bool, map(_DOTTED.fullmatch, strays)))
        if all(map(_ADDRESS.fullmatch, texts)) or dotted_strays > (0 if found.dotted else 1):
            return ColumnFormat("category")
        # 1, 2, 3 and `4+` are categories; a word among measurements is a slip.
        measured = len(texts) > 10 or (len(texts) > 2 and not (whole and repeated))
        censored = all(map(_NOT_MEASURED.fullmatch, strays)) and all(b[-1] != "+" for b in found.bounds)
        if (strays or found.bounds) and not (measured or (censored and len(texts) > 4)):
            return None
        # A word or two may stand for no value in any number of rows, but among codes `other` is a code.
        stand_ins = len(strays) <= 3 and len(texts) > 10 and not (whole and repeated)
        stand_ins &= not any(character.isdigit() for text in strays for character in text)
        failed = [at for at, numeral in enumerate(numerals) if numeral is None]
        words = [at for at in failed if not _NOT_MEASURED.fullmatch(as_text(self.present[at]))]
        if not (stand_ins or self._few(int(self.counts[words].sum()))):
            found = self.words()
            found.partly_numbers = 5 * stray_rows <= self.rows or len(strays) <= _FEW_DISTINCT
        found.strays = strays if found.type == "number" or found.partly_numbers else []
        return found

    def as_numbers(self, numerals: list[Numeral | None]) -> ColumnFormat:
        found = ColumnFormat(
            "number", marks_shown(numerals), units={n.unit for n in numerals if n and n.unit}
        )
        written = [(c, n) for c, n in zip(self.present, numerals, strict=True) if n and isinstance(c, str)]
        found.bounds = [text for text, _ in written if text[0] in BOUND_SIGNS or text[-1] == "+"]
        if found.marks == {","} and not found.units and not any("," in text for text, _ in written):
            found.dotted = [text for text, _ in written]
        ambiguous = [text for text, numeral in written if numeral.ambiguous]
        # Were 1,230 a fraction, whatever kept its last zero would have written 987 as 987,000.
        if not found.marks and any(len(t) < 4 and t.isdigit() and t.strip("0") for t, _ in written):
            found.marks = {"." for text in ambiguous if text.endswith("0") and "," in text}
            found.doubtful_points = any(text.endswith("0") for text in ambiguous)
        found.doubtful_points |= bool(found.units - {"%", "$", "US$", "£"})
        found.grouped = bool(ambiguous) or any(text.count(".") + text.count(",") > 1 for text, _ in written)
        return found

    def dates(self) -> ColumnFormat | None:
        """Dates, of which any number may have lost their format and show as a spreadsheet's day counts."""
        moments = self._parse_all(_moment_or_day_count)
        if moments is None or all(moment.day_count for moment in moments if moment):
            return None
        if None in moments and any(isinstance(cell, time) for cell in self.present) and self.durations():
            return None
        # 18.03.05 is a date only if no cell like 18.30.05 makes the column one of times.
        if None in moments and (times := self.times()) and not times.strays:
            return times
        counted = [at for at, moment in enumerate(moments) if moment and moment.day_count]
        if counted:
            parsed = [m for m in moments if m]
            written = [m.day_first or m.month_first or m.year_first or 0 for m in parsed if not m.day_count]
            # A date that slipped into a column of salaries lies decades from their "dates".
            days = np.median([m.day_first or 0 for m in parsed if m.day_count])
            if not min(written) - _TEN_YEARS <= days <= max(written) + _TEN_YEARS:
                return None
        found = self.as_dates(moments)
        found.day_counts = [as_text(self.present[at]) for at in counted]
        return self._with_few_strays(found, moments)

    def as_dates(self, moments: list[ParsedDate | None]) -> ColumnFormat:
        """The format of a column of dates. Those that need the year at the other end become None."""
        found = ColumnFormat("datetime", year_first=year_comes_first(list(filter(None, moments))))
        for at, moment in enumerate(moments):
            if moment and moment.short_year:
                seconds = moment.month_first if moment.day_first is None else moment.day_first
                if found.year_first and moment.year_first is not None:
                    seconds, moments[at] = moment.year_first, ParsedDate(0, 0)
                if seconds is None:
                    moments[at] = None
                else:
                    found.short_years.append(seconds)
        found.orders = dates.orders_shown(moments) or dates.orders_of_months(moments)
        return found

    def times(self) -> ColumnFormat | None:
        times = self._parse_all(_time)
        if times is None or any(parse_duration(cell) is not None for cell in self.unparsed(times)):
            return None
        return self._with_few_strays(ColumnFormat("datetime", time_of_day=True), times)

    def durations(self) -> ColumnFormat | None:
        if (durations := self._parse_all(parse_duration)) is None:
            return None
        # `15 min`, `30 min` and `1 h` serve as well as seconds, and a label stays what it was.
        if len(durations) <= 10 and all(isinstance(c, str) and c[-1].islower() for c in self.present):
            return None
        return self._with_few_strays(ColumnFormat("number", duration=short_form(self.present)), durations)

    def words(self) -> ColumnFormat:
        """Free text if the cells mostly have several words and seldom repeat; else a category."""
        texts = [as_text(cell) for cell in self.present[:: max(1, len(self.present) // 1000)]]
        words = np.mean([len(text.split()) + len(_UNSPACED_SCRIPT.findall(text)) // 3 for text in texts])
        varied = 2 * len(self.present) > self.rows and len(self.present) >= 8
        is_text = (varied and words >= 2.5) or (len(self.present) > 50 and words >= 5)
        return ColumnFormat("text" if is_text else "category")

    def _parse_all(self, parse: Callable[[Any], Parsed | None]) -> list[Parsed | None] | None:
        """Parse every cell, or return None if a sample shows that most would fail."""
        probe = self.present[:: max(1, len(self.present) // _PROBE_CELLS)]
        if not probe or 2 * sum(parse(cell) is not None for cell in probe) < len(probe):
            return None
        return list(map(parse, self.present))

    def unparsed(self, parsed: Sequence[object]) -> list[object]:
        return [cell for cell, value in zip(self.present, parsed, strict=True) if value is None]

    def _strays(self, parsed: Sequence[object]) -> tuple[list[str], int]:
        """The cells that did not parse, and how many rows hold them."""
        failed = [at for at, value in enumerate(parsed) if value is None]
        return [as_text(self.present[at]) for at in failed], int(self.counts[failed].sum())

    def _with_few_strays(self, found: ColumnFormat, parsed: Sequence[object]) -> ColumnFormat | None:
        found.strays, stray_rows = self._strays(parsed)
        few = len(parsed) - len(found.strays) > 2 and self._few(stray_rows)
        return found if few or not stray_rows else None

    def _few(self, stray_rows: int) -> bool:
        return stray_rows <= max(1, _STRAY_SHARE * self.rows)


def _numeral(cell: object) -> Numeral | None:
    if isinstance(cell, str):
        return parse_numeral(cell) or parse_numeral(without_bound(cell))
    return Numeral(cell, cell) if isinstance(cell, int | float) and not isinstance(cell, bool) else None


def _moment(cell: object) -> ParsedDate | None:
    if isinstance(cell, date):
        return ParsedDate(seconds_of(cell), seconds_of(cell))
    return parse_date(cell) if isinstance(cell, str) else None


def _moment_or_day_count(cell: object) -> ParsedDate | None:
    if isinstance(cell, str) and not _DAY_COUNT.fullmatch(cell):
        return parse_date(cell)
    numeral = _numeral(cell)
    seconds = dates.from_day_count(numeral.value(".")) if numeral else None
    return _moment(cell) if seconds is None else ParsedDate(seconds, seconds, day_count=True)


def _time(cell: object) -> float | None:
    return parse_time(cell) if isinstance(cell, str) else 0.0 if isinstance(cell, time) else None
