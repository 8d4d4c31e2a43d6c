"""One cell, read as a column's type. Files and JSON rows both end here, so they cannot disagree."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import cached_property

import numpy as np

from modelkiln.models.artifact.read_options import Mark, Notation
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array, ColumnType
from modelkiln.models.data.values.dates import (
    ParsedDate,
    from_day_count,
    parse_compact_date,
    parse_date,
    parse_time,
    seconds_of,
)
from modelkiln.models.data.values.durations import parse_duration
from modelkiln.models.data.values.numbers import EXACT_INTEGERS, parse_numeral, without_bound
from modelkiln.models.data.values.totals import is_total_label

NO_VALUE = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "(null)", "none", "nil", "missing", "\\n"}
    | {"?", "-", "--", "---", "–", "—", ".", "..", "0000-00-00", "0000-00-00 00:00:00"}
    | {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
    | {"#n/a n/a", "#spill!", "#calc!", "#wert!", "#zahl!", "#bezug!", "1.#qnan", "-1.#ind", "n.a", "k.a."}
)
"""How a missing number, date or boolean is spelled, in lower case."""

# Spreadsheets write booleans in their own language.
TRUTH_PAIRS = [
    ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("nein", "ja"), ("non", "oui"),
    ("falsch", "wahr"), ("faux", "vrai"),
]  # fmt: skip
TRUTH = {word: bool(side) for pair in TRUTH_PAIRS for side, word in enumerate(pair)}

# Smaller numbers are more likely a spreadsheet's day count, and larger ones milliseconds.
_PLAUSIBLE_SECONDS = (1e8, 1e11)
_WHOLE_AS_FLOAT = re.compile(r"(-?\d+)\.0")
_LOOK_ALIKES = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")


class BadCell(ValueError):
    """Why a value cannot be read. Whoever catches it knows the row and the column."""


class AmbiguousCell(BadCell):
    """A value that has two readings, and that a read option would decide."""


def as_text(value: object) -> str:
    """A cell as text, with no `.0` after a whole number."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e16):
        return "" if math.isnan(value) else repr(float(value))
    if isinstance(value, int | float):
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return value.date().isoformat()
    return "" if value is None else str(value)


def canonical(text: str) -> str:
    """One spelling for texts that look the same: macOS splits accents off, and web pages have odd spaces."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_LOOK_ALIKES)).strip()


def blank_out(values: Array, missing: Sequence[float]) -> Array:
    """The numbers, with NaN in place of those that stand for no value."""
    return np.where(np.isin(values, missing), np.nan, values) if missing else values


@dataclass
class CellReader:
    """Reads one cell as a column's type, by that column's conventions."""

    type: ColumnType
    missing: Sequence[str] = ()
    decimal: Mark | None = None
    """What settles 1,234 and 1.234."""
    day_first: bool | None = None
    time_of_day: bool = False
    categories: Sequence[str] = ()
    """The spellings that a number, a boolean or a text that looks the same may stand for."""
    plain_points: bool = False
    """Whether 1.234 is a fraction, whatever `decimal` says of 1,234."""
    notation: Notation = field(default_factory=Notation)
    unused: bool = False
    """Whether the model ignores the column, so that every value is missing."""

    def read(self, value: object) -> float | str:
        """A string for categories and text, or else a float. Raises BadCell."""
        if self.unused:
            return "" if self.type in STRING_TYPES else math.nan
        if isinstance(value, str) and self.type in STRING_TYPES:
            text = value.strip()
            if text in self._missing:
                return ""
            if self.notation.composed:
                return canonical(text)
            return self._look_alikes.get(canonical(text)) or self._resaved(text)
        if isinstance(value, list | dict):
            kind = "a list" if isinstance(value, list) else "an object"
            raise BadCell(f"Expected a single value, but got {kind}.")
        if isinstance(value, int) and value.bit_length() > 1023:
            raise BadCell("The number is too large. Send one below 1e308.")
        text = as_text(value)
        if self.type in STRING_TYPES:
            text = self._category(value, text)
            return "" if text in self._missing else text
        if text in self._missing or text.lower() in NO_VALUE:
            return math.nan
        try:
            if self.type == "boolean":
                return self._boolean(text)
            if self.type == "datetime":
                seconds = self._datetime(value, text)
                return math.nan if seconds in self._missing_dates else seconds
            return self._number(value, text)
        except BadCell:
            if is_total_label(text):  # it names the row, and is no value of the column
                return math.nan
            raise

    @cached_property
    def _missing(self) -> frozenset[str]:
        return frozenset(text.strip() for text in self.missing)

    @cached_property
    def missing_numbers(self) -> list[float]:
        """The entries of `missing` that are numbers, so that -200 also matches -200.0.

        -99.999 may be copied from the file or be a JSON number, so it is read both ways.
        """
        numbers: list[float] = []
        for text in self._missing:
            if numeral := parse_numeral(text):
                numbers += {numeral.value(self.decimal), numeral.value("." if "." in text else self.decimal)}
        return numbers

    @cached_property
    def _missing_dates(self) -> list[float | None]:
        """The entries of `missing` that are dates, so that 1900-01-01 also matches 01/01/1900."""
        moments = (parse_date(text, self.notation.latest_year) for text in self._missing)
        return [moment.day_first for moment in moments if moment and not moment.ambiguous]

    @cached_property
    def _look_alikes(self) -> dict[str, str]:
        """The categories by their canonical form. Of several that look the same, the canonical one wins."""
        ordered = sorted(self.categories, key=lambda text: (text == canonical(text), text))
        return {canonical(text): text for text in ordered}

    @cached_property
    def _spellings(self) -> dict[tuple[bool, float], list[str]]:
        """The categories by whether they spell a boolean, and their value."""
        spellings: dict[tuple[bool, float], list[str]] = {}
        for category in self.categories:
            if category.lower() in TRUTH:
                spellings.setdefault((True, TRUTH[category.lower()]), []).append(category)
            elif numeral := parse_numeral(category):
                spellings.setdefault((False, numeral.value(self.decimal)), []).append(category)
        return spellings

    def _resaved(self, text: str) -> str:
        """The category that a text was, before pandas wrote 3 as 3.0 or a spreadsheet true as TRUE."""
        if self.categories and text.lower() in TRUTH_PAIRS[0]:
            return self._category(TRUTH[text.lower()], text)
        whole = _WHOLE_AS_FLOAT.fullmatch(text)
        return self._look_alikes.get(whole[1], text) if whole else text

    def _category(self, value: object, text: str) -> str:
        if not text or not isinstance(value, int | float):
            return text
        if abs(value) >= EXACT_INTEGERS:
            if isinstance(value, float):
                raise BadCell(f"{text} is too large to be exact, as a category must be. Send it as a string.")
            return text
        spellings = self._spellings.get((isinstance(value, bool), value), [])
        return spellings[0] if len(spellings) == 1 else text

    def _boolean(self, text: str) -> float:
        if text.lower() in TRUTH:
            return float(TRUTH[text.lower()])
        numeral = parse_numeral(text)
        if numeral is None or numeral.value(".") not in (0, 1):
            raise BadCell(f"{quote(text)} is neither true nor false. Use true or false, yes or no, 1 or 0.")
        return numeral.value(".")

    def _number(self, value: object, text: str) -> float:
        if isinstance(value, int | float) and not isinstance(value, bool):
            number = float(value)
        elif (numeral := parse_numeral(without_bound(text) if self.notation.bounds else text)) is None:
            seconds = parse_duration(value, self.notation.duration) if self.notation.duration else None
            if seconds is not None:
                return seconds
            if self.notation.truths and text.lower() in TRUTH:
                return float(TRUTH[text.lower()])
            shown = text if isinstance(value, bool) else quote(text)
            raise BadCell(
                f"{shown} is not a number. Correct it, leave it empty, or list it in `missing` if it "
                "stands for no value."
            )
        else:
            mark = "." if self.plain_points and "." in text else self.decimal
            if mark is None and numeral.ambiguous:
                raise AmbiguousCell(
                    f"{quote(text)} may be {as_text(numeral.point)} or {as_text(numeral.comma)}. "
                    'Set `decimal` to the decimal mark, "." or ",", or write the number plainly.'
                )
            number = numeral.value(mark)
        if number in self.missing_numbers:
            return math.nan
        if math.isinf(number):
            raise BadCell(
                f"{quote(text)} is infinite, which no model can use. Correct it, leave it empty, or list it "
                "in `missing`."
            )
        return number

    def _datetime(self, value: object, text: str) -> float:
        if isinstance(value, date) or (self.time_of_day and isinstance(value, time)):
            return seconds_of(value)
        if self.time_of_day and (seconds := parse_time(text)) is not None:
            return seconds
        moment = parse_compact_date(text) or parse_date(text, self.notation.latest_year)
        if moment is None:
            return self._timestamp(text)
        if moment.year_first is not None and self._year_comes_first(moment, text):
            return moment.year_first
        if moment.ambiguous and self.day_first is None and not moment.dotted:
            raise AmbiguousCell(
                f"{quote(text)} may have the day or the month first. Set `day_first` to true or false, or "
                "write dates as 2026-04-03."
            )
        day_first = moment.day_first is not None if self.day_first is None else self.day_first
        seconds = moment.day_first if day_first else moment.month_first
        if seconds is None:
            raise BadCell(
                f"{quote(text)} is not a date with the {'day' if day_first else 'month'} first, as this "
                "column's are. Set `day_first`, or write dates as 2026-04-03."
            )
        return seconds

    def _year_comes_first(self, moment: ParsedDate, text: str) -> bool:
        if self.notation.year_first is not None:
            return self.notation.year_first
        if moment.day_first is None and moment.month_first is None:
            return True
        if moment.dashed:
            raise AmbiguousCell(
                f"{quote(text)} may have the year first or last. Set `year_first` to true or false, or write "
                "dates as 2026-04-03."
            )
        return False

    def _timestamp(self, text: str) -> float:
        numeral = parse_numeral(text)
        if numeral and not self.time_of_day and (seconds := from_day_count(numeral.value("."))) is not None:
            return seconds
        if numeral and _PLAUSIBLE_SECONDS[0] <= abs(numeral.value(".")) < _PLAUSIBLE_SECONDS[1]:
            return numeral.value(".")
        example = "time. Write it as 18:30:00"
        if not self.time_of_day:
            example = "date. Write it as 2026-04-03 or 2026-04-03T18:30:00"
        raise BadCell(f"{quote(text)} is not a {example}, or leave it empty.")
