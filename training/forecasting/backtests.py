"""Rolling backtests: every method forecasts values that it has not seen, and the mix is chosen by them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, Scores
from modelkiln.models.artifact.series import FLOOR, PAST, SeriesLayout
from modelkiln.models.common.types import Array
from modelkiln.models.forecasting.panel import Panel, spread
from modelkiln.models.forecasting.windows import Windows, mase_scale, truth_of
from modelkiln.models.monitoring.metrics import MetricName
from modelkiln.training.forecasting.features import VIEWS, analyse
from modelkiln.training.forecasting.learners import Learners
from modelkiln.training.forecasting.local import MIN_CYCLES
from modelkiln.training.forecasting.loss import Loss
from modelkiln.training.forecasting.model import forecast_by_each

FOLDS = 3
WANTED_WINDOWS, WANTED_FORECASTS = 12, 200
"""In a fold. Where the series are too few for that, each is forecast from several origins."""
MAX_FORECASTS = 200_000  # in a fold
GREEDY_ROUNDS, MAX_MIXED_ROWS, MIN_WEIGHT = 20, 60_000, 0.02
TRUSTED_WINDOWS = 20
"""With this many, the best mix on the backtests gets half of the say."""


def plan_folds(panel: Panel, layout: SeriesLayout, seed: int) -> list[tuple[Windows, Windows]]:
    """For each fold from the latest: where each series is cut off for learning, and the windows to forecast.

    A fold is a horizon long, or several for few series, but shorter where that would use up a series.
    """
    horizon, lengths, folds = layout.horizon, panel.lengths, []
    wanted = max(WANTED_WINDOWS, WANTED_FORECASTS / horizon)
    span = (lengths // 8).clip(1, horizon * math.ceil(wanted / len(panel)))
    span = np.where(span > horizon, span - span % horizon, span)
    latest = lengths - np.maximum(span, np.minimum(horizon, lengths // 3))
    for fold in range(FOLDS):
        cuts = latest - fold * span
        series, repeats = spread(np.maximum(span // horizon, 1) * (cuts >= 2))
        windows = Windows(panel, layout, series, cuts[series] + horizon * repeats)
        drawn = np.random.default_rng(seed).permutation(len(windows))[: MAX_FORECASTS // horizon]
        windows = windows.take(np.sort(drawn))
        # A gap at an origin was filled from the values after it, so the origin moves back before the gap.
        observed = np.flatnonzero(panel.observed)
        starts = panel.starts[windows.series]
        origins = observed[np.searchsorted(observed, starts + windows.origins) - 1] - starts + 1
        windows = Windows(panel, layout, windows.series, origins)
        windows = windows.take(np.flatnonzero(~np.isnan(windows.actual(0, horizon)).all(axis=1)))
        np.minimum.at(cuts, windows.series, windows.origins)
        if len(windows):
            folds.append((Windows(panel, layout, np.arange(len(panel)), cuts), windows))
    return folds


@dataclass
class Backtest:
    """One fold's windows, with what came true and what each method forecast: all (windows, horizon)."""

    windows: Windows
    actual: Array
    forecasts: dict[str, Array]
    scales: Array
    """MASE's, (windows,). The rest are (windows, 1), apart from `growth`, and are those of `Analysis`."""
    floor: Array
    zeros: Array
    deviation: Array
    change: Array
    growth: Array

    @classmethod
    def run(cls, windows: Windows, learners: Learners) -> "Backtest":
        layout, forecasts, facts = windows.layout, [], []
        for chunk in windows.chunks():
            inputs = chunk.inputs()
            found, past = analyse(inputs, layout, list(learners)), inputs[PAST]
            forecasts.append(forecast_by_each(found, learners))
            spreads = found.deviation * found.size, found.change * found.size, found.growth
            facts.append((mase_scale(past, layout.seasons[0]), inputs[FLOOR], found.zeros, *spreads))
        joined = {name: np.concatenate([each[name] for each in forecasts]) for name in forecasts[0]}
        return cls(
            windows, windows.actual(0, layout.horizon), joined, *map(np.concatenate, zip(*facts, strict=True))
        )

    def with_learners(self, views: list[str]) -> "Backtest":
        """The same with the local methods' forecasts, and those of these learners alone."""
        kept = {name: each for name, each in self.forecasts.items() if name in views or name not in VIEWS}
        return replace(self, forecasts=kept)

    @property
    def baseline(self) -> Array:
        return self.forecasts["seasonal_naive"]

    @property
    def is_like_the_end(self) -> Array:
        """Whether each window says which methods suit the end of its series.

        One that is too short to show the season does not, unless it shows what known columns do.
        """
        windows, shortest = self.windows, MIN_CYCLES * self.windows.layout.seasons[0]
        alike = (windows.origins > shortest) == (windows.panel.lengths[windows.series] > shortest)
        return np.asarray(alike | bool(windows.layout.known))

    def mixed(self, mix: dict[str, float]) -> Array:
        return np.asarray(
            np.maximum(sum(weight * self.forecasts[name] for name, weight in mix.items()), self.floor)
        )


def score(backtests: list[Backtest], forecasts: list[Array]) -> Scores:
    """The metrics of a forecast for each of the backtests, over all of them."""
    actual, scales = (
        np.concatenate([getattr(each, name) for each in backtests]) for name in ("actual", "scales")
    )
    target, known = truth_of(actual, scales)
    return target.evaluate({PREDICTION: np.concatenate(forecasts)[known]})


def choose_mix(backtests: list[Backtest], metric: MetricName) -> dict[str, float]:
    """The methods' weights, by greedy selection (Caruana and others, 2004).

    On few windows that would follow luck, so it is blended with weights that follow each method's own loss.
    """
    errors, facts, windows = [], [], 0
    for each in backtests:
        usable = ~np.isnan(each.actual) & ((each.scales > 0) & each.is_like_the_end)[:, None]
        rows = np.nonzero(usable)[0]
        misses = [(forecast - each.actual)[usable] for forecast in each.forecasts.values()]
        errors.append(np.array(misses) / each.scales[rows])
        facts.append([each.scales[rows], each.zeros[rows, 0]])
        windows += int(usable.any(axis=1).sum())
    if windows < 2:
        return {"smoothing": 0.5, "theta": 0.5}
    total = sum(part.shape[1] for part in errors)
    sample = np.random.default_rng(0).permutation(total)[:MAX_MIXED_ROWS]
    by_method, (scales, zeros) = np.hstack(errors)[:, sample], np.hstack(facts)[:, sample]
    loss = Loss.of(metric, scales, scales, zeros)

    counts = np.zeros(len(by_method))
    for done in range(GREEDY_ROUNDS):
        counts[loss.mean((counts @ by_method + by_method) / (done + 1)).argmin()] += 1
    alone = loss.mean(by_method) + 1e-18
    is_local = [name not in VIEWS for name in backtests[0].forecasts]
    if backtests[0].windows.layout.known and not all(is_local):
        # The local methods are blind to those columns, and so many that they would outvote the rest.
        alone[is_local] = np.inf
    by_loss = (alone.min() / alone) ** 6
    trust = windows / (windows + TRUSTED_WINDOWS)
    weights = trust * counts / GREEDY_ROUNDS + (1 - trust) * by_loss / by_loss.sum()
    weights = np.where(weights < MIN_WEIGHT, 0, weights)
    shares = zip(backtests[0].forecasts, (weights / weights.sum()).tolist(), strict=True)
    return {name: share for name, share in sorted(shares, key=lambda item: -item[1]) if share}


def cross_fitted(backtests: list[Backtest], metric: MetricName) -> list[Array]:
    """Each backtest's forecasts by the mix that the others choose, so that the choice flatters no figure."""
    others = ([other for other in backtests if other is not each] for each in backtests)
    return [each.mixed(choose_mix(rest, metric)) for each, rest in zip(backtests, others, strict=True)]
