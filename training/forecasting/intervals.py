"""How far a forecast may be off: the size of its errors at each step, and their distribution."""

from itertools import product

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.common.types import Array
from modelkiln.training.forecasting.backtests import Backtest
from modelkiln.training.forecasting.model import ErrorModel

USUAL = ErrorModel(0.7, 1, 0.1)
CANDIDATES = [
    ErrorModel(*powers) for powers in product((0.3, 0.7, 1), (0, 0.5, 1), (0.05, 0.1, 0.2, 0.35, 0.5))
]
MIN_WINDOWS = 12
QUANTILES = 999
MAX_MISS = 20
NORMAL_MISS = 0.8
"""The mean absolute error of a normal variable, in deviations."""
SIZE_PRIOR, SHAPE_PRIOR = 3, 30
"""How many independent errors the theory counts for, beside those of the backtests."""


def calibrate(backtests: list[Backtest], forecasts: list[Array]) -> tuple[ErrorModel, Calibration]:
    """The model of the errors' size that fits the backtests best, and the quantiles of errors over size."""

    def joined(name: str) -> Array:
        return np.concatenate([getattr(each, name) for each in backtests])

    signed = np.concatenate(forecasts) - joined("actual")
    errors = np.abs(signed)
    usable = ~np.isnan(errors) & (joined("scales")[:, None] > 0)
    facts, windows = [joined(name) for name in ("deviation", "change", "growth")], usable.any(axis=1).sum()

    def misses_of(model: ErrorModel) -> tuple[Array, Array]:
        scales = model.scale(*facts)[usable]
        return (errors[usable] / scales).clip(1e-9, MAX_MISS), scales

    def laplace_loss(model: ErrorModel) -> float:
        misses, scales = misses_of(model)
        return float(np.log(misses.mean()) + np.log(scales).mean())

    model = min(CANDIDATES, key=laplace_loss) if windows >= MIN_WINDOWS else USUAL
    misses = misses_of(model)[0] if windows else np.ones(1)
    count = _independent_errors(np.where(usable, signed / model.scale(*facts), np.nan)[usable.any(axis=1)])
    # A few errors show neither their tails nor quite their size, so they are drawn towards Laplace's.
    shares = np.arange(1, QUANTILES + 1) / (QUANTILES + 1)
    trust = count / (count + SHAPE_PRIOR)
    shape = trust * np.quantile(misses / misses.mean(), shares) - (1 - trust) * np.log1p(-shares)
    size = NORMAL_MISS * (misses.mean() / NORMAL_MISS) ** (count / (count + SIZE_PRIOR))
    limits = [float(f"{limit:.6g}") for limit in np.sort(shape * size).tolist()]
    return model, Calibration(rows=QUANTILES, misses=limits)


def _independent_errors(errors: Array) -> float:
    """How many independent errors those of some windows are worth, since a forecast's steps err alike."""
    if not len(errors):
        return 0
    errors, count = errors.clip(-MAX_MISS, MAX_MISS), np.count_nonzero(~np.isnan(errors))
    shared = np.mean(np.nanmean(errors, axis=1) ** 2) / (np.nanmean(errors**2) or 1)
    return float(min(count, len(errors) / max(shared, 1e-9)))
