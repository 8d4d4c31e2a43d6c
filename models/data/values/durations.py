"""Lengths of time, as seconds."""

import re
from collections.abc import Iterable
from datetime import date, time, timedelta
from typing import Literal

from modelkiln.models.data.values.dates import first_match, seconds_of

ShortForm = Literal["h:mm", "m:ss"]
_AMOUNT = r"\d{1,9}(?:[.,]\d+)?"
_DAYS = r"(?:(?P<d>-?\d{1,9}) ?(?:days?|d),? \+?)?"  # as Python and pandas write them
_FORMS = [
    re.compile(form, re.ASCII | re.IGNORECASE)
    for form in (
        r"(?P<minus>-)?(?P<h>\d{1,6}):(?P<m>[0-5]\d)(?P<short>)",
        r"(?P<minus>-)?(?P<m>\d{1,6}):(?P<s>[0-5]\d[.,]\d+)",
        rf"{_DAYS}(?P<minus>-)?(?P<h>\d{{1,6}}):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:[.,]\d+)?)",
        r"(?P<d>-?\d{1,9}) days?",
        # ISO 8601, which ods uses, and 1h 30m. `5m` alone may be metres or millions.
        rf"(?P<minus>-)?P(?=\d+DT|T\d)(?:(?P<d>\d{{1,9}})D)?T"
        rf"(?:(?P<h>{_AMOUNT})H)?(?:(?P<m>{_AMOUNT})M)?(?:(?P<s>{_AMOUNT})S)?",
        rf"(?=\d+ ?(?:h|min|[dm] ?\d))(?:(?P<d>\d{{1,9}}) ?d ?)?(?:(?P<h>\d{{1,9}}) ?h(?:rs?|ours?)? ?)?"
        rf"(?:(?P<m>\d{{1,9}}) ?m(?:ins?|inutes?)? ?)?(?:(?P<s>{_AMOUNT}) ?s(?:ecs?)?)?",
    )
]
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(cell: object, short_form: ShortForm = "h:mm") -> float | None:
    if isinstance(cell, date) and cell.year == 1900:
        # A spreadsheet's 27:00 comes as a date if its format has no brackets. Its calendar has a 29 February.
        return seconds_of(cell) - seconds_of(date(1899, 12, 31 if cell.month < 3 else 30))
    if isinstance(cell, timedelta | time):
        return cell.total_seconds() if isinstance(cell, timedelta) else seconds_of(cell)
    if not isinstance(cell, str) or len(cell) > 60:
        return None
    if (found := first_match(_FORMS, cell.strip())) is None:
        return None
    parts = found.groupdict()
    seconds = sum(float((parts.get(unit) or "0").replace(",", ".")) * each for unit, each in _SECONDS.items())
    if "short" in parts and short_form == "m:ss":
        seconds /= 60
    return -seconds if parts.get("minus") else seconds


def short_form(cells: Iterable[object]) -> ShortForm:
    """What 27:30 means: h:mm, unless others gain a third part from one hour on, as race times do."""
    texts = [cell for cell in cells if isinstance(cell, str) and ":" in cell]
    shorts = [parse_duration(text, "m:ss") or 0 for text in texts if text.count(":") == 1]
    longs = [parse_duration(text) or 0 for text in texts if text.count(":") == 2]
    fractions = any(text.count(":") == 1 and text[-3:-2] != ":" for text in texts)
    return "m:ss" if fractions or (shorts and longs and max(shorts) < 3600 <= min(longs)) else "h:mm"
