"""The lines of a chart of forecasts, which a job stores for its report and an answer draws as a picture."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from modelkiln.models.artifact.series import SeriesLayout
from modelkiln.models.common.types import Array

LINES = "lines"
BAND = 0.9
"""The coverage of a report's bands."""
SHOWN_SERIES = 6
Kind = Literal["actual", "backtest", "forecast"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Line(NamedTuple):
    series: int
    """Its position among those that are shown."""
    kind: Kind
    times: Array
    values: Array
    band: Array | None = None
    """The lows and the highs, (2, times)."""

    @classmethod
    def with_band(
        cls, series: int, kind: Kind, times: Array, values: Array, widths: Array, floor: Array
    ) -> "Line":
        return cls(
            series, kind, times, values, np.array([np.maximum(values - widths, floor), values + widths])
        )

    def until(self, time: float) -> "Line":
        kept = self.times <= time
        band = None if self.band is None else self.band[:, kept]
        return self._replace(times=self.times[kept], values=self.values[kept], band=band)


def shown_steps(layout: SeriesLayout, horizons: int) -> int:
    """How much of a series' past a chart shows: so many horizons, and enough to see its season."""
    return max(horizons * layout.horizon, 4 * layout.seasons[0], 30)


def pack_lines(lines: list[Line]) -> Array:
    """One matrix, with a row for each point."""
    parts = []
    for number, line in enumerate(lines):
        band = np.full((2, len(line.times)), np.nan) if line.band is None else line.band
        labels = np.tile([number, line.series, KINDS.index(line.kind)], (len(line.times), 1))
        parts.append(np.c_[labels, line.times, line.values, band.T])
    return np.concatenate(parts)


def unpack_lines(points: Array) -> list[Line]:
    lines = []
    for part in np.split(points, np.flatnonzero(np.diff(points[:, 0])) + 1):
        _, series, kinds, times, values, *band = part.T
        banded = None if np.isnan(band).all() else np.array(band)
        lines.append(Line(int(series[0]), KINDS[int(kinds[0])], times, values, banded))
    return lines
