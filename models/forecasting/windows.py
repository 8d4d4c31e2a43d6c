"""Cuts a panel into the graph's inputs, and into the true values that follow them."""

from dataclasses import dataclass

import numpy as np

from modelkiln.models.artifact.series import CALENDAR, FLOOR, KNOWN, OBSERVED, PAST, SeriesLayout
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.forecasting.panel import Panel
from modelkiln.models.forecasting.steps import advance, calendar
from modelkiln.models.jobs.task import Target, make_task

CHUNK_VALUES = 250_000


@dataclass(frozen=True)
class Windows:
    """Some origins of forecasts in a panel."""

    panel: Panel
    layout: SeriesLayout
    series: Array
    """Each window's index in the panel."""
    origins: Array
    """How many of its series' steps come before each forecast."""

    @classmethod
    def at_ends(cls, panel: Panel, layout: SeriesLayout) -> "Windows":
        return cls(panel, layout, np.arange(len(panel)), panel.lengths)

    def __len__(self) -> int:
        return len(self.series)

    def take(self, rows: slice | Array) -> "Windows":
        return Windows(self.panel, self.layout, self.series[rows], self.origins[rows])

    def chunks(self) -> list["Windows"]:
        """The same windows, so few at a time that their inputs take little memory."""
        layout = self.layout
        width = layout.window + (layout.lookback + layout.horizon) * (1 + len(layout.known))
        size = max(CHUNK_VALUES // width, 1)
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

    def _cells(self, start: int, stop: int) -> tuple[Array, Array]:
        """The panel's cells for the steps from each origin, and whether those lie within the series."""
        positions = self.origins[:, None] + np.arange(start, stop)
        inside = (positions >= 0) & (positions < self.panel.lengths[self.series, None])
        return self.panel.starts[self.series, None] + positions * inside, inside

    def times(self, start: int, stop: int) -> Array:
        """The times of the steps from each origin. Step 0 is the first that is forecast."""
        last = (self.origins - self.panel.lengths[self.series] + 1)[:, None]
        return advance(
            self.layout.step, self.panel.last_times[self.series, None], last + np.arange(start, stop)
        )

    def actual(self, start: int, stop: int) -> Array:
        """The true values of those steps, with NaN where there is none."""
        cells, inside = self._cells(start, stop)
        return np.where(inside & self.panel.observed[cells], self.panel.values[cells], np.nan)

    def inputs(self) -> Batch:
        panel, layout = self.panel, self.layout
        cells, inside = self._cells(-layout.window, 0)
        inputs = {
            PAST: np.where(inside, panel.values[cells], np.nan),
            OBSERVED: (inside & panel.observed[cells]).astype(float),
            FLOOR: np.where(panel.never_negative[self.series, None], 0, -np.inf),
        }
        if layout.calendar:
            inputs[CALENDAR] = calendar(layout.step, self.times(0, layout.horizon), layout.calendar)
        if layout.known:
            cells, inside = self._cells(-layout.lookback, layout.horizon)
            typical = [column.typical for column in layout.known]
            inputs[KNOWN] = np.where(inside[..., None], panel.known[cells], typical)
        return inputs


def mase_scale(past: Array, season: int) -> Array:
    """Each window's mean absolute change over a season or, if it is shorter than that, over a step."""
    scale = np.zeros(len(past))
    for lag in 1, season:
        changes = np.abs(past[:, lag:] - past[:, :-lag])
        counts = (~np.isnan(changes)).sum(axis=1)
        found = np.nansum(changes, axis=1) / counts.clip(1)
        scale = np.where(found > 1e-9 * scale, found, scale)  # a season may repeat exactly
    return scale


def seasonal_naive(past: Array, season: int, horizon: int) -> Array:
    """The last season again or, for a series that is shorter than that, its last value."""
    last = past[:, -season:]
    return np.where(np.isnan(last[:, :1]), past[:, -1:], last[:, np.arange(horizon) % season])


def truth_of(actual: Array, scales: Array) -> tuple[Target, Array]:
    """The true values, (windows, horizon), as a target with a row for each that is known; and which are."""
    known = ~np.isnan(actual)
    row_scales = np.broadcast_to(scales[:, None], actual.shape)[known]
    return Target(make_task("forecasting"), actual[known], scales=row_scales), known
