"""Finds the step and the seasons of some series from their times."""

import numpy as np

from modelkiln.models.artifact.series import CalendarField, Step
from modelkiln.models.common.types import Array
from modelkiln.models.forecasting.steps import (
    DAY,
    HOUR,
    JITTER,
    MINUTE,
    WEEK,
    first_day,
    month_and_day,
    steps_between,
    steps_since_monday,
)

YEAR = 365.25 * DAY
YEARS = range(1000, 3000)
MAX_SEASON = 2016  # a week of five-minute steps
MIN_AUTOCORRELATION = 0.2
MIN_REGULAR_SHARE = 0.8
MAX_STRAY_SHARE = 0.1  # of the weeks in which a usual time of the week has rows


def find_step(times: Array, owners: Array, *, dated: bool) -> Step:
    """The commonest distance between the rows of a series. Rows are in order, and some differ in time."""
    moves = (owners[1:] == owners[:-1]) & (times[1:] > times[:-1])
    earlier, later = times[:-1][moves], times[1:][moves]
    if not dated:
        size = float(f"{_commonest((later - earlier).astype(np.float32)):.6g}")
        return Step(unit="year" if np.isin(times, YEARS).all() else "number", size=size)
    seconds = _rounded(later - earlier)
    size = _commonest(seconds)
    if size < 27 * DAY and not (seconds % DAY).any():
        size = DAY * _common_step(seconds / DAY)
    period = min(size, DAY)
    fixed = Step(unit="second", size=size, offset=(times.max() + period / 2) % period - period / 2)
    if size < 27 * DAY:
        return fixed.model_copy(update={"slots": _slots_in_use(fixed, times, owners)})
    months, days = month_and_day(times, fixed.offset)
    days_left = first_day(months + 1) - first_day(months) - 1 - days
    same_day, month_end = not np.diff(days)[moves].any(), not days_left.any()
    if not (same_day or month_end) and steps_between(fixed, earlier, later)[1].all():
        return fixed  # such as every four weeks
    month_end = month_end or (days_left.max() <= 3 and not same_day)
    count = _common_step(np.rint((later - earlier) / (YEAR / 12)).clip(1))
    return Step(unit="month", size=count, offset=fixed.offset, month_end=month_end)


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _common_step(counts: Array) -> float:
    """The commonest of these whole distances or, if many are no multiple of it, their common divisor.

    Among the days on which something rare was sold, any distance may be the commonest by chance.
    """
    commonest = _commonest(counts)
    fits = np.mean(counts % commonest == 0) >= MIN_REGULAR_SHARE
    return commonest if fits else float(np.gcd.reduce(counts.astype(np.int64)))


def _rounded(seconds: Array) -> Array:
    """Distances without their jitter: 59 minutes and 58 seconds are an hour."""
    rounded = seconds.round(3).clip(0.001)
    for unit in 1, MINUTE, 5 * MINUTE, HOUR, DAY:
        count = np.rint(seconds / unit)
        rounded = np.where((count > 0) & (np.abs(seconds / unit - count) <= JITTER), count * unit, rounded)
    return rounded


def _slots_in_use(step: Step, times: Array, owners: Array) -> list[int] | None:
    """The steps of the week that have rows, if the others lack them every week and not by chance."""
    if step.size < MINUTE or DAY % step.size:
        return None
    per_week, steps = round(WEEK / step.size), steps_since_monday(step, times)
    slots = _habitual_slots(np.unique(steps), per_week)
    if len(slots) == per_week:
        return None
    weeks = np.diff(steps)[owners[1:] == owners[:-1]].sum() / per_week
    absent = max(1 - len(times) / (weeks * len(slots)), 0.01)
    working_days = step.size == DAY and slots == [0, 1, 2, 3, 4] and np.ptp(steps) > 4
    return slots if working_days or (np.ptp(steps) > 1.5 * per_week and absent**weeks < 0.001) else None


def _habitual_slots(steps: Array, per_week: int) -> list[int]:
    """The steps of the week among these distinct ones, but for those that are rare and never a week apart."""
    slots, weeks = np.unique(steps % per_week, return_counts=True)
    recurs = np.isin(slots, steps[np.isin(steps + per_week, steps)] % per_week)
    usual = np.median(weeks.repeat(weeks))
    return [int(slot) for slot in slots[recurs | (weeks > MAX_STRAY_SHARE * usual)]]


def seasons_of(step: Step) -> list[int]:
    """The seasons that the calendar suggests, in steps and the shorter first. There may be none."""
    if step.unit == "month":
        periods = [12 / step.size]
    elif step.unit != "second":
        periods = []
    elif step.slots:
        per_day = np.bincount(np.array(step.slots) // round(DAY / step.size))
        open_days = per_day[per_day > 0]
        periods = [len(step.slots)] if np.ptp(open_days) else [int(open_days[0]), len(step.slots)]
    elif step.size >= WEEK:
        periods = [52 * WEEK / step.size]
    else:
        spans = (DAY, WEEK) if DAY / step.size <= MAX_SEASON else (MINUTE, HOUR)
        periods = [span / step.size for span in spans]
    return sorted({int(period) for period in periods if 1 < period <= MAX_SEASON and period % 1 == 0})


def find_season(series: list[Array]) -> list[int]:
    """The season of series without dates: the first high peak of their autocorrelation, if it has one."""
    most = min(max(map(len, series)) // 3, MAX_SEASON)
    if most < 3:
        return []
    total, weight = np.zeros(most + 2), 0
    for values in series:
        time = np.linspace(-1, 1, len(values))
        rest = values - np.polyval(np.polyfit(time, values, 2), time) if len(values) > 6 else 0 * values
        if rest.std() > 1e-9 * np.abs(values).max():
            power = np.abs(np.fft.rfft(rest / rest.std(), 2 * (len(rest) + most))) ** 2
            total, weight = total + np.fft.irfft(power)[: most + 2], weight + len(rest)
    correlation = total / max(weight, 1)
    lags = np.arange(2, most + 1)
    heights = correlation[lags]
    is_peak = (heights > correlation[lags - 1]) & (heights >= correlation[lags + 1])
    is_peak &= heights > max(MIN_AUTOCORRELATION, 3.5 / np.sqrt(max(weight, 1)))
    is_high = heights >= 0.85 * heights[is_peak].max(initial=0)
    return [int(lag) for lag in lags[is_peak & is_high][:1]]


def calendar_of(step: Step, span: float) -> list[CalendarField]:
    """The fields of the calendar that vary with this step, and come round twice in so many seconds."""
    seconds = step.size * YEAR / 12 if step.unit == "month" else step.size
    useful: dict[CalendarField, bool] = {
        "hour": seconds < DAY and span >= 2 * DAY,
        "weekday": seconds < WEEK and span >= 2 * WEEK,
        "day": DAY <= seconds <= WEEK and span >= YEAR / 2,
        "month": step.unit == "month" and step.size < 12 and span >= 2 * YEAR,
        "day_of_year": step.unit == "second" and span >= 1.5 * YEAR,
    }
    return [field for field, is_useful in useful.items() if is_useful and step.is_dated]
