"""From windows to the local methods' forecasts, and to the features from which the global models learn.

All of it runs on NumPy's arrays in training, and is traced into the graph.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.series import CALENDAR, KNOWN, OBSERVED, PAST, SeriesLayout
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.forecasting.windows import seasonal_naive
from modelkiln.training.forecasting import local
from modelkiln.training.forecasting.local import TINY, average

VIEWS = REGRESSION, CORRECTION, LEVEL, PLAIN = "regression", "correction_trees", "level_trees", "plain_trees"
RESOLUTION = 1000 * np.pi
"""Trees get features in whole parts of a unit, or the 1e-16 by which the graph's arithmetic differs would
send a 0 down another branch. No simple fraction of this number ends in a half."""
MIN_UNIT, MIN_LEVEL = 1e-6, 0.1
MAX_LAGS, MAX_LAG = 48, 20


class View(NamedTuple):
    """What one global model sees. It learns (value − `centre`) / `unit`, which is alike for all series."""

    centre: Array
    unit: Array
    features: Array | None
    """(n, horizon, features). For trees, the columns known ahead come first."""
    lags: Array | None = None
    """(n, lags), which every step ahead shares."""


class Analysis(NamedTuple):
    """What some windows show. Values are in units of `size`."""

    size: Array
    """The mean absolute value, (n, 1)."""
    forecasts: dict[str, Array]
    """Each local method's, (n, horizon)."""
    views: dict[str, View]
    deviation: Array
    """Of the smoothers' one-step errors, (n, 1)."""
    change: Array
    """The recent absolute change over a season, (n, 1)."""
    growth: Array
    """How simple smoothing's error grows with the horizon, (n, horizon)."""
    zeros: Array
    """The share of the values that are 0, (n, 1)."""


def views_for(layout: SeriesLayout) -> list[str]:
    """Two models correct the local methods. The others are for levels that a weekday or a column sets."""
    if layout.known:
        return list(VIEWS)
    return [REGRESSION, CORRECTION, LEVEL] if "weekday" in layout.calendar else [REGRESSION, CORRECTION]


def analyse(inputs: Batch, layout: SeriesLayout, views: list[str]) -> Analysis:
    windows = _ScaledWindows(inputs, layout)
    makers: dict[str, Callable[[], View]] = {
        REGRESSION: windows.regression_view,
        CORRECTION: lambda: windows.tree_view(windows.centre, windows.unit),
        LEVEL: lambda: windows.tree_view(0 * windows.centre, windows.level),
        PLAIN: windows.plain_view,
    }
    alpha = windows.smoothed.alpha
    growth = np.sqrt(1 + alpha * alpha * np.arange(layout.horizon))
    made = {name: makers[name]() for name in views}
    return Analysis(
        windows.size, windows.forecasts, made, windows.deviation, windows.change, growth, windows.zeros
    )


class _ScaledWindows:
    """Windows that are divided by their size, with the local methods run on them."""

    def __init__(self, inputs: Batch, layout: SeriesLayout) -> None:
        self._inputs, self._layout = inputs, layout
        horizon, short, long = layout.horizon, layout.seasons[0], layout.seasons[-1]
        absent = np.isnan(inputs[PAST])
        values, present = np.where(absent, 0.0, inputs[PAST]), np.where(absent, 0.0, 1.0)
        size = average(np.abs(values), present)
        self.size = size = np.where(size > 0, size, 1.0)
        y = values / size
        self._y, self._present, self._count = y, present, present.sum(1, keepdims=True)

        # Values that were filled in lie on a smooth path, so only the true ones show the size of the errors.
        observed, steps = inputs[OBSERVED], local.SMOOTHED_STEPS
        true_count = np.maximum(observed.sum(1, keepdims=True), 1)
        true_share = np.maximum(average(observed[:, -steps:], present[:, -steps:]), 1 / steps)

        self.forecasts, deviations = {}, []
        for season, suffix in {long: "_long_season", short: ""}.items():
            seasonality = local.seasonality(y, present, season, horizon)
            self._adjusted = seasonality.remove(y)
            self.smoothed = local.smooth(self._adjusted, present, horizon)
            self.forecasts[f"smoothing{suffix}"] = seasonality.restore(self.smoothed.smoothing)
            self.forecasts[f"theta{suffix}"] = seasonality.restore(self.smoothed.theta)
            # A pattern that was learned from few cycles fits those better than it will the next.
            learned = (season - 1.0) * (self._count > local.MIN_CYCLES * season)
            optimism = np.sqrt((true_count + learned) / np.maximum(true_count - learned, 1))
            deviations.append(self.smoothed.deviation * optimism / np.sqrt(true_share))
        drift = local.seasonal_drift(y, present, long, horizon)
        self.forecasts |= {
            "seasonal_naive": seasonal_naive(inputs[PAST], layout.naive_season, horizon) / size,
            "seasonal_drift": seasonal_naive(inputs[PAST], long, horizon) / size + drift,
            "seasonal_mean": local.seasonal_mean(y, present, long, horizon),
        }
        self.centre = (self.forecasts["smoothing"] + self.forecasts["theta"]) / 2

        # A series of a few values fits any smoother, which says little of its errors.
        doubt = 0.3 / (true_count * true_count * true_count) + MIN_UNIT
        self.deviation = np.minimum(deviations[0], deviations[-1]) + doubt
        changes, compared = np.abs(y[:, short:] - y[:, :-short]), observed[:, short:] * observed[:, :-short]
        recency = 0.5 ** (np.arange(changes.shape[1])[::-1] / (2 * layout.lookback))
        self.unit = np.maximum(average(changes, compared), self.deviation / 2)
        self.change = np.maximum(average(changes, compared * recency), self.deviation / 2)
        self.level = np.maximum(self._recent(np.abs(y), layout.lookback), MIN_LEVEL)
        self.zeros = average(np.abs(y) < TINY, present)

    def _recent(self, values: Array, steps: int) -> Array:
        return average(values[:, -steps:], self._present[:, -steps:])

    def _known_numbers(self) -> list[Array]:
        """The known columns that are numbers or have two categories, each (n, lookback + horizon)."""
        return [
            self._inputs[KNOWN][:, :, position] / column.deviation
            for position, column in enumerate(self._layout.known)
            if not column.categories or len(column.categories) == 2
        ]

    def _known_changes(self) -> list[Array]:
        """Each known number's change: from its recent mean, from a season back and from a step back."""
        layout, lookback, changes = self._layout, self._layout.lookback, list[Array]()
        for whole in self._known_numbers():
            before, ahead = whole[:, :lookback], whole[:, lookback:]
            mean = before.sum(1, keepdims=True) / lookback
            season_back = local.seasons_back(before, layout.seasons[-1], layout.horizon)
            changes += [ahead - mean, ahead - season_back, ahead - whole[:, lookback - 1 : -1]]
        return changes

    def _known_means(self) -> list[Array]:
        """Each known number's moving means up to each step ahead, since an effect such as rain's lingers."""
        lookback, spans = self._layout.lookback, (3, max(self._layout.seasons[0], 5))
        sums = [whole.cumsum(axis=1) for whole in self._known_numbers()]
        return [
            (each[:, lookback:] - each[:, lookback - span : -span]) / span for each in sums for span in spans
        ]

    def regression_view(self) -> View:
        season, level = self._layout.seasons[0], self.smoothed.level
        counts = min(3 * max(season, 6), MAX_LAGS), min(2 * season, MAX_LAGS)
        lags = [
            (values[:, -count:] - level) * self._present[:, -count:]
            for values, count in zip((self._adjusted, self._y), counts, strict=True)
        ]
        disagreement = self.forecasts["smoothing"] - self.forecasts["theta"]
        lags += [disagreement[:, :1], disagreement[:, -1:], self.smoothed.slope * season, self.unit]
        scaled = np.minimum(np.maximum(np.concatenate(lags, axis=1) / self.unit, -MAX_LAG), MAX_LAG)
        known = [change[:, :, None] for change in self._known_changes()]
        return View(self.centre, self.unit, np.concatenate(known, axis=2) if known else None, scaled)

    def _seasonal_lags(self, season: int) -> list[Array]:
        """Each step's value in the last two cycles, or the local forecast where the series had not begun."""
        lags = []
        for cycles in 1, 2:
            lag, seen = (
                local.seasons_back(each, season, self._layout.horizon, cycles)
                for each in (self._y, self._present)
            )
            lags.append(np.where(seen > 0, lag, self.centre))
        return lags

    def tree_view(self, centre: Array, unit: Array) -> View:
        layout, y, smoothed = self._layout, self._y, self.smoothed
        values = [*self.forecasts.values(), y[:, -1:], smoothed.level]
        spans = 3, max(layout.seasons[0], 5), 2 * layout.lookback, layout.window
        values += [self._recent(y, steps) for steps in spans]
        values += [lag for season in layout.seasons for lag in self._seasonal_lags(season)]
        traits = [np.arange(layout.horizon), self._count, self.zeros, smoothed.alpha, self.unit / self.level]
        traits += [each / self.unit for each in (smoothed.slope, self.deviation, self.change)]
        scaled = [
            (self._stacked(values) - centre[:, None]) / unit[:, None],
            self._stacked(traits + self._known_changes() + self._known_means()),
        ]
        return View(centre, unit, self._for_trees(np.concatenate(scaled, axis=1)))

    def plain_view(self) -> View:
        """Few features, in units of the whole window, so that it errs elsewhere than the other trees do.

        Only this view has the window's size, by which it can tie a known value to an absolute level.
        """
        recent, season = self._recent(self._y, self._layout.lookback), self._layout.seasons[-1]
        features = self._stacked([np.log(self.size), recent, *self._seasonal_lags(season)])
        return View(0 * self.centre, 1 + 0 * self.size, self._for_trees(features))

    def _stacked(self, features: list[Array]) -> Array:
        """(n, features, horizon)."""
        blank = 0 * self.centre
        return np.concatenate([(blank + feature)[:, None] for feature in features], axis=1)

    def _for_trees(self, stacked: Array) -> Array:
        """The known columns and the calendar as they are, and then these features, rounded."""
        layout, inputs = self._layout, self._inputs
        exact = [inputs[KNOWN][:, layout.lookback :]] if layout.known else []
        exact += [inputs[CALENDAR]] if layout.calendar else []
        return np.concatenate([*exact, np.rint(stacked * RESOLUTION).transpose(0, 2, 1)], axis=2)
