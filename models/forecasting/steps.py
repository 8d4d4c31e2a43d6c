"""Counting in a series' steps, and writing its times."""

import numpy as np

from modelkiln.models.artifact.series import CalendarField, Step
from modelkiln.models.common.types import Array

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
MONDAY = 4 * DAY  # 1970 began on a Thursday
JITTER = 0.05
"""The share of a step by which a time may be off. A day is 4% longer when the clocks change."""
DAYS_OFF = 6
"""How far a month's day may move, as the last working day does."""
_WORDS = (WEEK, "week"), (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (1, "second")


def month_and_day(times: Array, offset: float = 0) -> tuple[Array, Array]:
    """The months since 1970, and the days since each one's first."""
    days = np.rint((times - offset) / DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return months, days - first_day(months)


def first_day(months: Array) -> Array:
    """The days from 1970 to the start of each month."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def calendar_dates(years: Array, months: Array, days: Array) -> Array:
    """Each date as seconds since 1970, or NaN where the calendar has none such."""
    valid = np.isin(years, range(1, 10_000)) & np.isin(months, range(1, 13)) & np.isin(days, range(1, 32))
    since_1970 = np.where(valid, 12 * (years - 1970) + months - 1, 0).astype(np.int64)
    dates = first_day(since_1970) + days - 1
    return np.where(valid & (dates < first_day(since_1970 + 1)), dates * float(DAY), np.nan)


def steps_since_monday(step: Step, times: Array) -> Array:
    """The steps since the first Monday of 1970, unused slots included."""
    return np.asarray(np.rint((times - step.offset - MONDAY) / step.size).astype(np.int64))


def _slot_numbers(step: Step, steps: Array) -> Array:
    """`steps_since_monday`, counting the used slots alone."""
    assert step.slots
    weeks, slots = np.divmod(steps, round(WEEK / step.size))
    return np.asarray(weeks * len(step.slots) + np.searchsorted(step.slots, slots))


def steps_between(step: Step, earlier: Array, later: Array) -> tuple[Array, Array]:
    """The steps from each time to the other, and whether they are a whole number."""
    if step.unit == "month":
        (first, first_days), (second, second_days) = (month_and_day(t, step.offset) for t in (earlier, later))
        steps, rest = np.divmod(second - first, int(step.size))
        return steps, (rest == 0) & (np.abs(second_days - first_days) <= DAYS_OFF)
    exact = ((later - earlier) / step.size).clip(-1e15, 1e15)
    steps = np.rint(exact).astype(np.int64)
    whole = np.abs(exact - steps) <= JITTER
    if not step.slots:
        return steps, whole
    start = steps_since_monday(step, earlier)
    for each in start, start + steps:
        whole &= np.isin(each % round(WEEK / step.size), step.slots)
    return _slot_numbers(step, start + steps) - _slot_numbers(step, start), whole


def advance(step: Step, times: Array, steps: Array) -> Array:
    """The times that come so many steps after these, or before them."""
    if step.unit == "month":
        months, days = month_and_day(times, step.offset)
        months = months + steps * int(step.size)
        last = first_day(months + 1) - 1
        days = last if step.month_end else np.minimum(first_day(months) + days, last)
        return np.asarray(days * DAY + step.offset)
    if step.slots:
        start = steps_since_monday(step, times)
        weeks, slots = np.divmod(_slot_numbers(step, start) + steps, len(step.slots))
        steps = weeks * round(WEEK / step.size) + np.array(step.slots)[slots] - start
    return np.asarray(times + steps * step.size)


def calendar(step: Step, times: Array, fields: list[CalendarField]) -> Array:
    """The fields of each time, on a new last axis."""
    seconds = times - step.offset if step.unit == "month" or step.size >= DAY else times
    days = seconds // DAY
    months, day = month_and_day(days * DAY)
    values = {
        "hour": seconds % DAY / HOUR,
        "weekday": (seconds - MONDAY) % WEEK // DAY,
        "day": day + 1,
        "month": months % 12 + 1,
        "day_of_year": days - first_day(months - months % 12) + 1,
    }
    return np.stack([values[field] for field in fields], axis=-1, dtype=float)


def write_times(step: Step, times: Array) -> Array:
    """The times as answers hold them: dates, with the time of day if they have one, or numbers."""
    distinct, positions = np.unique(times, return_inverse=True)
    if not step.is_dated:
        numbers = (float(f"{time:.15g}") for time in distinct.tolist())
        written = [
            int(number) if number.is_integer() and abs(number) < 2**53 else number for number in numbers
        ]
        return np.asarray(np.array(written, object)[positions])
    moments = np.rint(distinct * 1000).astype(np.int64).astype("datetime64[ms]")
    texts = np.datetime_as_string(moments, timezone="UTC").tolist()
    whole_days = step.unit == "month" or step.size >= DAY
    texts = [text.removesuffix("T00:00:00.000Z") if whole_days else text for text in texts]
    return np.asarray(np.array([text.replace(".000Z", "Z") for text in texts], object)[positions])


def write_time(step: Step, time: float) -> str:
    return str(write_times(step, np.array([time]))[0])


def describe_step(step: Step) -> str:
    """The step in words, such as `1 working day` or `3 months`."""
    if step.unit == "number":
        return f"{step.size:g}"
    count, noun = step.size, str(step.unit)
    if step.unit == "month" and count % 12 == 0:
        count, noun = count / 12, "year"
    if step.unit == "second":
        count, noun = next(
            ((count / size, word) for size, word in _WORDS if count % size == 0), (count, noun)
        )
    return f"{count:g} {'working ' if step.slots else ''}{noun}{'' if count == 1 else 's'}"
