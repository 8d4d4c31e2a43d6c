"""Dates and times as people write them, as seconds since 1970. A time without a zone is taken as UTC."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

_MONTH_NAMES = (  # without their accents
    "january february march april may june july august september october november december",
    "januar februar marz april mai juni juli august september oktober november dezember",
    "janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTHS = {
    name[:end]: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for end in (3, 4, None)
} | {"mrz": 3, "mrt": 3, "jui": 0}  # `jui` may be juin or juillet
# Where a name stands for several zones, the North American or British one.
_ZONES = {
    "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "jst": 9,
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
_ZONE_NAME = re.compile(rf"\b(?:{'|'.join(_ZONES)})\b")
# A zone's name after its offset, as JavaScript and Go write it, and words that join the parts.
_FILLER = re.compile(r"(?<=[ t][+-]\d{4}) (?:\(.*\)|[a-z]{3,5})$| uhr$| (?:of|de)(?= )|[\u0300-\u036f]")
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:[.,]\d+)?))?|(?= ?[ap]))"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)? ?(?P<zone>[+-]\d\d(?::?\d\d)?)?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<month>[a-z]{3,10})\.?"
_PERIOD_YEAR = r"(?P<year>(?:19|20)\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [
    re.compile(rf"{_WEEKDAY}{form}(?:(?:[t:]|,? | at ){_CLOCK})?", re.ASCII)
    for form in (
        rf"(?P<day>\d\d?)(?P<separator>[-/.]) ?(?P<month>\d\d?)(?P=separator) ?{_YEAR}",
        r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[日.]?",
        rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
        rf"{_NAME},?[-/ ](?P<year>\d{{4}})",
        rf"{_NAME}{_PERIOD_YEAR}",
        rf"{_NAME} ?'(?P<year>\d\d)",
        rf"{_PERIOD_YEAR}[-/ ]{_NAME}",
        # Excel's form for a month. Only in English, since Set-01 and Gen-10 are more likely codes.
        rf"(?P<month>{'|'.join(name[:3] for name in _MONTH_NAMES[0].split())})-(?P<year>\d\d)",
        rf"{_PERIOD_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d)[-/]{_PERIOD_YEAR}",
        rf"(?P<month>\d)/{_PERIOD_YEAR}",
    )
] + [re.compile(rf"{_WEEKDAY}{_NAME} {_DAY} {_CLOCK} (?P<year>\d{{4}})", re.ASCII)]  # as C's `ctime`
_PERIODS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"{_PERIOD_YEAR}[-/:. ]?(?P<kind>q|qtr|t|h|s|m|w|kw) ?(?P<number>\d\d?)",
        rf"{_PERIOD_YEAR}[-/ ](?P<number>\d)(?P<kind>q)",
        rf"(?P<kind>q|qtr|quarter|t|h|kw) ?(?P<number>\d\d?),?[-/. ]{_PERIOD_YEAR}",
        rf"(?P<number>\d)(?:st|nd|rd|th|\.)? ?(?P<kind>q|qtr|quarter|quartal|t|h)[-/ ]?{_PERIOD_YEAR}",
        r"(?P<kind>q)(?P<number>\d)(?:[-/ ]| ?')(?P<year>\d\d)",
        r"(?P<number>\d)(?P<kind>q) ?'?(?P<year>\d\d)",
    )
]
_PERIOD_MONTHS = {"m": 1, "q": 3, "t": 3, "h": 6, "s": 6}  # t and s as in trimestre and semestre
_TIME = re.compile(_CLOCK, re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d|$)|\d{8}T\d{4}", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_LONGEST = 80
_FEWEST_MONTHS = 6
POSIX_LATEST_YEAR = 2068
"""The latest year that two digits mean to `strptime`."""
_DAY_COUNTS = (10_000, 80_000)  # 1927 to 2119; smaller numbers are more likely years
_DAY_COUNT_OF_EPOCH = 25_569


class ParsedDate(NamedTuple):
    """What a text means in each day order; None where that order gives no date."""

    day_first: float | None
    month_first: float | None
    dotted: bool = False
    """Written as 03.04.2026, which is day first wherever it is usual."""
    short_year: bool = False
    year_first: float | None = None
    """What it means as 26-04-03 with the year first."""
    dashed: bool = False
    day_count: bool = False

    @property
    def ambiguous(self) -> bool:
        return None not in (self.day_first, self.month_first) and self.day_first != self.month_first


def seconds_of(value: date | time) -> float:
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment - (_EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=UTC))).total_seconds()


def parse_date(text: str, latest_year: int = POSIX_LATEST_YEAR) -> ParsedDate | None:
    if len(text) > _LONGEST:
        return None
    if _ISO.match(text):
        try:
            seconds = seconds_of(datetime.fromisoformat(text))
            return ParsedDate(seconds, seconds)
        except ValueError:
            pass
    text = _FILLER.sub("", " ".join(unicodedata.normalize("NFD", text).lower().split()))
    text = _ZONE_NAME.sub(lambda name: f"{_ZONES[name[0]]:+03}", text)
    found = first_match(_FORMS, text)
    if found is None or found["month"].startswith("q"):  # 3rd quarter 2024
        return _period(text, latest_year)
    clock = _clock(found) if found["hour"] else 0.0
    if clock is None:
        return None
    parts = found.groupdict()
    year, day = _year(parts["year"], latest_year), int(parts.get("day") or 1)
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.get(parts["month"], 0)
    separator, short_year, year_first = parts.get("separator"), len(parts["year"]) == 2, None
    if separator and short_year and len(parts["day"] + parts["month"]) == 4:
        year_first = _seconds(_year(parts["day"], latest_year), month, int(parts["year"]), clock)
    elif separator == "." and short_year:
        return None  # 1.2.10 is more likely a version or a section
    written = _seconds(year, month, day, clock)
    swapped = _seconds(year, day, month, clock) if separator else written
    if written is None and swapped is None and year_first is None:
        return None
    return ParsedDate(written, swapped, separator == ".", short_year, year_first, separator == "-")


def month_number(name: str) -> int:
    """From 1 to 12 for a month's name, and otherwise 0."""
    return _MONTHS.get(_FILLER.sub("", unicodedata.normalize("NFD", name).lower()).rstrip("."), 0)


def parse_compact_date(text: str) -> ParsedDate | None:
    """A date written as 20260423."""
    return parse_date(f"{text[:4]}-{text[4:6]}-{text[6:]}") if len(text) == 8 and text.isdigit() else None


def parse_time(text: str) -> float | None:
    """A time of day, as seconds since midnight."""
    found = _TIME.fullmatch(" ".join(text.lower().split())) if len(text) <= _LONGEST else None
    # 18.30 is a number, and 18.30.00 a time.
    if found is None or not (":" in text or found["second"] or found["half"]):
        return None
    return _clock(found)


def orders_shown(moments: Iterable[ParsedDate | None]) -> set[bool]:
    """The values of `day_first` that some of the dates cannot be read without."""
    return {
        moment.month_first is None
        for moment in moments
        if moment is not None and (moment.day_first is None) != (moment.month_first is None)
    }


def orders_of_months(moments: Iterable[ParsedDate | None]) -> set[bool]:
    """The value of `day_first` by which all ambiguous dates are firsts of months, if there is one.

    The other reading, a few days of January in each of several years, is no calendar that anyone keeps.
    """
    doubtful = {(m.day_first or 0, m.month_first or 0) for m in moments if m and m.ambiguous}
    if len(doubtful) < _FEWEST_MONTHS:
        return set()
    orders = set()
    for day_first, readings in zip((True, False), zip(*doubtful, strict=True), strict=True):
        days = [_EPOCH + timedelta(seconds=seconds) for seconds in readings]
        if {day.day for day in days} == {1} and len({day.year for day in days}) > 1:
            orders.add(day_first)
    return orders


def from_day_count(days: float) -> float | None:
    """The date that a spreadsheet shows as a number, such as 46135, once the cell has lost its format."""
    return round((days - _DAY_COUNT_OF_EPOCH) * 86400, 0) if _DAY_COUNTS[0] <= days < _DAY_COUNTS[1] else None


def first_match(forms: Iterable[re.Pattern[str]], text: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(text) for form in forms)), None)


def _period(text: str, latest_year: int) -> ParsedDate | None:
    """The start of a half year, a quarter, a month or an ISO week."""
    if (found := first_match(_PERIODS, text)) is None:
        return None
    year, number = _year(found["year"], latest_year), int(found["number"])
    try:
        if found["kind"].endswith("w"):
            start = date.fromisocalendar(year, number, 1)
        else:
            start = date(year, (number - 1) * _PERIOD_MONTHS[found["kind"][0]] + 1, 1)
    except ValueError:
        return None
    return ParsedDate(seconds_of(start), seconds_of(start), short_year=len(found["year"]) == 2)


def _year(digits: str, latest_year: int) -> int:
    return int(digits) if len(digits) > 2 else latest_year - (latest_year - int(digits)) % 100


def _seconds(year: int, month: int, day: int, clock: float) -> float | None:
    try:
        return (datetime(year, month, day) - _EPOCH).total_seconds() + clock
    except ValueError:
        return None


def _clock(found: re.Match[str]) -> float | None:
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    second = float((found["second"] or "0").replace(",", "."))
    if found["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    seconds = hour * 3600 + minute * 60 + second
    if seconds > 24 * 3600:
        return None
    zone = (found["zone"] or "+00").replace(":", "")
    offset = int(zone[1:3]) * 3600 + int(zone[3:] or 0) * 60
    return seconds - offset if zone[0] == "+" else seconds + offset
