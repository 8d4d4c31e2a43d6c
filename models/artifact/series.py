"""What a forecasting model takes: the columns of its table, the step of its times, and its graph's windows.

One row of the graph is one series, up to the origin of its forecast. All inputs are float64:
    past       (n, window)                       its values, NaN before it began
    observed   (n, window)                       1 for a true value, and 0 for one that is filled in or absent
    floor      (n, 1)                            0 if it never was negative, or else -inf
    calendar   (n, horizon, fields)              of each time ahead
    known      (n, lookback + horizon, columns)  the columns known ahead, before the origin and after it
"""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from modelkiln.models.common.types import Record

PAST, OBSERVED, FLOOR, CALENDAR, KNOWN = "past", "observed", "floor", "calendar", "known"
MASE_SCALE = "mase_scale"
ENDS_KEY = "modelkiln.series"
"""The entry of the ONNX file's metadata that holds the end of each training series."""
MIN_LOOKBACK = 8

CalendarField = Literal["hour", "weekday", "day", "month", "day_of_year"]
Fill = Literal["interpolate", "zero"]
Part = Literal["hour", "clock", "month", "quarter"]


class Step(Record):
    """The distance between a series' times."""

    unit: Literal["second", "month", "year", "number"]
    """With the first two, times are seconds since 1970. With the others they are the column's own numbers."""
    size: PositiveFloat
    offset: float = 0
    """The seconds from midnight, or from the start of a shorter step, at which the times stand."""
    slots: list[int] | None = Field(None, min_length=1)
    """The steps of a week that are in use, counted from Monday, if some are not: 0 to 4 for working days."""
    month_end: bool = False

    @property
    def is_dated(self) -> bool:
        return self.unit in ("second", "month")


class Known(Record):
    """A column whose values are known ahead."""

    name: str
    categories: list[str] | None = None
    """The graph gets a category's position in this list."""
    typical: float
    """What stands in for a blank: the mean, or the commonest category's position."""
    deviation: PositiveFloat


class TimeColumns(Record):
    """The columns that say which series a row belongs to, and when."""

    series: str | None
    time: str
    part: tuple[str, Part] | None = None
    """A column that completes `time`, as an hour does a date or a month a year, and what it holds."""
    day: str | None = None
    """The column of the day, where `time` is the year and `part` the month."""
    compact: Literal["month", "day"] | None = None
    """What the numbers in `time` stand for, if they are such as 202401 or 20240131."""

    @property
    def time_names(self) -> list[str]:
        return [name for name in (self.time, self.part and self.part[0], self.day) if name]

    @property
    def names(self) -> list[str]:
        return [self.series, *self.time_names] if self.series else self.time_names


class SeriesLayout(Record):
    columns: TimeColumns
    numbered: bool
    """Whether the series are named by whole numbers, which answers give back as numbers."""
    known: list[Known]
    step: Step
    fill: Fill
    """What a time without a row gets."""
    seasons: list[PositiveInt] = Field(min_length=1, max_length=2)
    """In steps, the shorter first. `[1]` where there is none."""
    calendar: list[CalendarField]
    window: PositiveInt
    horizon: PositiveInt

    @property
    def lookback(self) -> int:
        """The steps that count as the recent past: whole seasons."""
        season = self.seasons[-1]
        return -(-MIN_LOOKBACK // season) * season

    @property
    def naive_season(self) -> int:
        """The season that the baseline repeats: for hours, the last day or, to see further, the last week."""
        return self.seasons[0] if self.horizon <= self.seasons[0] else self.seasons[-1]

    def breaking_change(self, old: "SeriesLayout") -> str | None:
        """Why a request written for `old` would not suit this, if it would not."""
        if (self.step.unit, self.step.size) != (old.step.unit, old.step.size):
            return "its times have another step"
        if self.horizon < old.horizon:
            return f"its horizon is {self.horizon}, not {old.horizon}"
        return None
