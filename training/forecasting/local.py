"""The local methods, which forecast a series from its own window alone.

Every function takes windows, (n, steps), that end at the forecast's origin and have zeros before a series
began. All of it is traced into the graph, so it keeps to the operations that `graph/tracing.py` knows.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array

TINY = 1e-9  # beside values that are scaled to about 1
SMOOTHED_STEPS = 96
SEASON_DECAY = 0.8
"""How much a cycle counts for the seasonal pattern, against the one after it."""
MIN_CYCLES = 1.6
"""With fewer, a pattern cannot be told from noise."""
LEVEL_ONLY = tuple((alpha, 0.0, 0.0) for alpha in (0.03, 0.08, 0.15, 0.25, 0.4, 0.55, 0.75, 1.0))
WITH_TREND = tuple(
    (alpha, alpha * share, damping)
    for alpha, (share, damping) in product((0.08, 0.25, 0.55, 0.95), [(0.03, 1.0), (0.1, 0.96), (0.35, 0.88)])
)
"""The smoothing parameters (α, β, φ) that are tried, in the error-correction form."""


def average(values: Array, weights: Array, axis: int = 1) -> Array:
    """The weighted mean, which is 0 where there is no weight. It keeps the axis."""
    total: Array = (values * weights).sum(axis, keepdims=True)
    mean: Array = total / np.maximum(weights.sum(axis, keepdims=True), TINY)
    return mean


def _fit_line(y: Array, weights: Array) -> tuple[Array, Array]:
    """The least-squares line over the window, and its slope."""
    time = np.arange(y.shape[1], dtype=float)
    centred = time - average(time, weights)
    slope = average(centred * y, weights) / np.maximum(average(centred * centred, weights), TINY)
    return average(y, weights) + slope * centred, slope


def _moving_average(y: Array, present: Array, season: int) -> Array:
    """The mean of the season around each step. Near a series' ends it is that of its first or last season."""
    steps, half = y.shape[1], season // 2
    sums = np.concatenate([y[:, :1] * 0, y.cumsum(1)], axis=1)
    means = (sums[:, season:] - sums[:, :-season]) / season  # of the season that starts at each step
    whole = present[:, : steps - season + 1]
    first = average(means, whole * (whole.cumsum(1) < 1.5))
    means = np.where(whole > 0, means, first)
    starts = (np.clip(np.arange(steps) - back, 0, steps - season) for back in (half, season - 1 - half))
    earlier, later = (means[:, start] for start in starts)  # an even season has two that are as central
    centred: Array = (earlier + later) / 2
    return centred


def _seasonal_pattern(y: Array, present: Array, season: int) -> tuple[Array, Array]:
    """The additive effect of each step of a season, and what neither it nor the trend explains.

    This is the classical decomposition. The pattern is shrunk by the share of it that noise would give
    (James and Stein, 1961), so a series without seasons gets next to none.
    """
    cycles, steps = y.shape[1] // season, present.sum(1, keepdims=True)
    slope = average(y[:, season:] - y[:, :-season], present[:, :-season]) / season
    level = (y - slope * np.arange(y.shape[1])) * present
    detrended = (level - _moving_average(level, present, season)) * present
    by_cycle = detrended.reshape(-1, cycles, season)
    weights = present.reshape(-1, cycles, season) * SEASON_DECAY ** np.arange(cycles)[::-1, None]
    pattern = average(by_cycle, weights)
    remainder = (by_cycle - pattern).reshape(-1, cycles * season) * present
    shares = weights / np.maximum(weights.sum(1, keepdims=True), TINY)
    leverage = (shares * shares).sum(1).sum(1, keepdims=True) / season
    noise = (remainder * remainder).sum(1, keepdims=True) / np.maximum(steps - season, 1)
    pattern = pattern.reshape(-1, season)
    pattern = pattern - pattern.sum(1, keepdims=True) / season
    strength = (pattern * pattern).sum(1, keepdims=True) / season
    kept = np.maximum(1 - noise * leverage / (strength + TINY**2), 0)
    return pattern * kept * (steps > MIN_CYCLES * season), remainder


class Seasonality(NamedTuple):
    """A value is its seasonally adjusted value × `factor` + `shift`, over the window and the horizon."""

    factor: Array
    shift: Array

    def remove(self, y: Array) -> Array:
        steps = y.shape[1]
        adjusted: Array = (y - self.shift[:, :steps]) / self.factor[:, :steps]
        return adjusted

    def restore(self, forecast: Array) -> Array:
        horizon = forecast.shape[1]
        restored: Array = forecast * self.factor[:, -horizon:] + self.shift[:, -horizon:]
        return restored


def seasonality(y: Array, present: Array, season: int, horizon: int) -> Seasonality:
    """A multiplicative pattern for a positive series that it fits better, and otherwise an additive one."""
    if season == 1:
        steps = y.shape[1] + horizon
        return Seasonality(np.ones((1, steps)), np.zeros((1, steps)))
    additive, remainder = _seasonal_pattern(y, present, season)
    logarithmic, log_remainder = _seasonal_pattern(np.log(np.maximum(y, TINY)) * present, present, season)
    additive_error = np.abs(remainder).sum(1, keepdims=True)
    multiplicative_error = np.abs(y * log_remainder).sum(1, keepdims=True)
    positive = np.where(present > 0, y, 1.0).min(1, keepdims=True) > TINY
    multiplies = np.where(positive, multiplicative_error < 1.02 * additive_error, 0.0)
    phases = np.arange(y.shape[1] + horizon) % season
    factor = np.exp(logarithmic * multiplies)
    factor = factor * season / factor.sum(1, keepdims=True)
    return Seasonality(factor[:, phases], (additive * (1 - multiplies))[:, phases])


@cache
def smoothing_filters(grid: tuple[tuple[float, float, float], ...], steps: int) -> tuple[Array, Array, Array]:
    """The matrices from a window to each smoother's one-step errors, its last level and its last trend.

    With fixed parameters exponential smoothing is linear, so the graph needs no loop. The first state is the
    one with the least squared error, which is linear in the window too.
    """
    errors, levels, trends = [], [], []
    for alpha, beta, damping in grid:
        basis = np.eye(steps + 2)  # the window's values, and then the first level and trend
        level, trend, misses = basis[-2], basis[-1], []
        for value in basis[:steps]:
            misses.append(value - level - damping * trend)
            level, trend = level + damping * trend + alpha * misses[-1], damping * trend + beta * misses[-1]
        of_values, of_state = np.split(np.transpose(misses), [steps])
        from_window = np.c_[np.eye(steps), -of_values @ np.linalg.pinv(of_state)]
        errors.append(from_window @ np.transpose(misses))
        levels.append(from_window @ level)
        trends.append(from_window @ trend)
    return np.hstack(errors), np.transpose(levels), np.transpose(trends)


def _smooth(y: Array, present: Array, grid: tuple[tuple[float, float, float], ...]) -> list[Array]:
    """Each smoother's mean squared error, last level and last trend, (n, smoothers)."""
    steps = y.shape[1]
    to_errors, to_level, to_trend = smoothing_filters(grid, steps)
    errors = (y @ to_errors).reshape(-1, len(grid), steps)
    shares = present / present.sum(1, keepdims=True)
    variance = ((errors * errors) @ shares[:, :, None]).reshape(-1, len(grid))
    return [variance + TINY**2, y @ to_level, y @ to_trend]


def _akaike_weights(criterion: Array) -> Array:
    weights: Array = np.exp(0.5 * (criterion.min(1, keepdims=True) - criterion))
    shares: Array = weights / weights.sum(1, keepdims=True)
    return shares


class Smoothed(NamedTuple):
    """The forecasts for seasonally adjusted series, (n, horizon), and what the fits showed, (n, 1)."""

    smoothing: Array
    theta: Array
    level: Array
    slope: Array
    alpha: Array
    deviation: Array
    """Of the one-step errors."""


def smooth(y: Array, present: Array, horizon: int) -> Smoothed:
    """Exponential smoothing (Hyndman and others, 2002) and Theta (Assimakopoulos and Nikolopoulos, 2000).

    The smoothers of a grid are averaged by their Akaike weights, in place of a search for the best.
    """
    y, present = y[:, -SMOOTHED_STEPS:], present[:, -SMOOTHED_STEPS:]
    ahead, count = np.arange(1.0, horizon + 1), present.sum(1, keepdims=True)
    # A series that began later is extended back: by its first values, or along its line.
    start = present * (present.cumsum(1) < 3.5)
    line, slope = _fit_line(y, present)
    flat, sloping = average(y, start), line + average(y - line, start)
    flat_variance, flat_level, _ = _smooth(np.where(present > 0, y, flat), present, LEVEL_ONLY)
    variance, level, trend = _smooth(np.where(present > 0, y, sloping), present, WITH_TREND)

    variances = np.concatenate([flat_variance, variance], axis=1)
    parameters = np.repeat([0.0, 2.0], [len(LEVEL_ONLY), len(WITH_TREND)])
    # AICc, whose correction keeps a very short series from getting a trend.
    criterion = count * np.log(variances) + 2 * parameters * (1 + 6 / np.maximum(count - 3, 0.1))
    weights = _akaike_weights(criterion)
    damped_steps = np.cumsum([damping**ahead for _, _, damping in WITH_TREND], axis=1)
    smoothing = average(np.concatenate([flat_level, level], axis=1), weights)
    smoothing = smoothing + (weights[:, len(LEVEL_ONLY) :] * trend) @ damped_steps

    # Theta is simple smoothing with half of the line's slope as its drift (Hyndman and Billah, 2003).
    flat_weights = _akaike_weights(criterion[:, : len(LEVEL_ONLY)])
    alphas = np.array([alpha for alpha, _, _ in LEVEL_ONLY])
    alpha, simple = average(alphas, flat_weights), average(flat_level, flat_weights)
    lag = average((1 - np.exp(count * np.log(np.maximum(1 - alphas, TINY)))) / alphas, flat_weights)
    theta = simple + slope / 2 * (ahead - 1 + lag)
    return Smoothed(smoothing, theta, simple, slope, alpha, np.sqrt(average(variances, weights)))


def seasons_back(y: Array, season: int, horizon: int, cycles: int = 1) -> Array:
    """For each step ahead, the value at the same point of the last season, or of one so many cycles back."""
    return y[:, y.shape[1] - cycles * season + np.arange(horizon) % season]


def seasonal_drift(y: Array, present: Array, season: int, horizon: int) -> Array:
    """How far the usual change from one season to the next moves the seasonal naive forecast."""
    changes = y[:, season:] - y[:, :-season]
    recency = SEASON_DECAY ** (np.arange(changes.shape[1])[::-1] / season)
    drift = average(changes, present[:, :-season] * recency)
    moves: Array = drift * (1.0 + np.arange(horizon) // season)
    return moves


def seasonal_mean(y: Array, present: Array, season: int, horizon: int) -> Array:
    """The mean at the same point of the past seasons, in which the later count for more."""
    cycles = y.shape[1] // season
    weights = present.reshape(-1, cycles, season) * SEASON_DECAY ** np.arange(cycles)[::-1, None]
    means = average(y.reshape(-1, cycles, season), weights).reshape(-1, season)
    means = np.where(present[:, -season:] > 0, means, average(y, present))
    return means[:, np.arange(horizon) % season]
