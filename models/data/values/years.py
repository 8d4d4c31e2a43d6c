"""Years of two digits: at which end of a date they stand, and in which century."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.models.data.values.dates import POSIX_LATEST_YEAR, ParsedDate

_PAST = re.compile(r"(?i)birth|born|(?<![a-z])dob|bday|geb(?:urt|oor|\b)|naiss|nacim|nasc")
_FUTURE = re.compile(r"(?i)expir|matur|due|until|deadline|ablauf|fällig|échéance|venc|scadenza")
_MUCH_SHORTER = 5
_LONGEST_GAP = 10
"""Between years that belong together."""


def years_of(seconds: Sequence[float] | Array) -> Array:
    years = np.asarray(seconds).astype("datetime64[s]").astype("datetime64[Y]")
    return np.asarray(years.astype(int) + 1970)


def year_comes_first(moments: Sequence[ParsedDate]) -> bool | None:
    """Whether dates such as 26-04-03 begin with the year; None if they do not show it.

    Days taken for years scatter the dates over three decades, so the right reading is the more compact.
    """
    if not (short := [moment for moment in moments if moment.short_year]):
        return None
    firsts = [moment.year_first for moment in short if moment.year_first is not None]
    readings = ([moment.day_first for moment in short], [moment.month_first for moment in short])
    lasts = max(([each for each in reading if each is not None] for reading in readings), key=len)
    if len(firsts) != len(lasts) or not firsts:
        return len(firsts) > len(lasts)
    first_is_compact = bool(np.ptp(firsts) < np.ptp(lasts))
    compact, scattered = (firsts, lasts) if first_is_compact else (lasts, firsts)
    ahead = years_of(scattered).max() > date.today().year + 1
    # The first of each month over some years also reads as some days of 2001.
    much_shorter = _MUCH_SHORTER * np.ptp(compact) < np.ptp(scattered) and set(years_of(compact)) != {2001}
    if np.ptp(compact) < np.ptp(scattered) and (ahead or much_shorter):
        return first_is_compact
    return None if short[0].dashed else False


def latest_year(name: str, short_years: Array) -> int:
    """The latest year that two digits mean in a column, given the years that `strptime` makes of them."""
    now = date.today().year
    ahead, behind = short_years[short_years > now], short_years[short_years <= now]
    if not len(ahead) or _FUTURE.search(name):
        return century_around(short_years)
    # Years that run on from the present are terms to come, unless they also run into the last century's.
    gap = ahead.min() - (behind.max() if len(behind) else now - _LONGEST_GAP // 2)
    runs_on = gap <= _LONGEST_GAP and gap < behind.min(initial=now) + 100 - ahead.max()
    if runs_on and not _PAST.search(name):
        return century_around(short_years)
    return century_around(np.r_[ahead - 100, behind])


def century_around(years: Array) -> int:
    """The last of the hundred years that have these in their middle, so that later rows land near them."""
    years = years[(years > 1900) & (years < 2100)]  # others are mostly stand-ins for no date
    return int(max(years.max(), (years.min() + years.max()) // 2 + 50)) if len(years) else POSIX_LATEST_YEAR
