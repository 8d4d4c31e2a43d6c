"""`preprocess.log_target`: fits the logarithm of a target, and answers in the target's own units.

The exponential of a mean logarithm is too low for a mean. It is multiplied by the factor that makes the
predictions add up to the target's total, which unlike Duan's smearing (1983) is not led astray by the large
relative errors of small values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.contract import Fit, HeldOut, TrainingSet
from modelkiln.training.features.logarithms import small_value
from modelkiln.training.fitting.postprocessing import postprocessed
from modelkiln.training.graph import Graph, Value

MEASURED_ROWS, TRIAL_ROWS, MAX_CELLS = 5000, 20_000, 10_000_000
MIN_ROWS_TO_HOLD_OUT, HELD_SHARE = 50, 0.2
MAX_HIDDEN_VARIANCE = 1


@dataclass(frozen=True)
class LogScale:
    """log(y + shift), and back by factor × exp(·) − shift. Each array is shaped like one row of `y`."""

    shift: Array
    lowest: Array
    ceiling: Array
    """The largest logarithm to answer with. Without it, one far-out row would get an absurd prediction."""
    factor: Array

    @classmethod
    def of(cls, y: Array) -> "LogScale":
        lowest = y.min(axis=0)
        if (lowest < 0).any():
            raise Invalid("`preprocess.log_target` needs a target that is never below zero. Leave it out.")
        shift = np.where(lowest > 0, 0, np.apply_along_axis(small_value, 0, y))
        # Two to four times the largest value: a power of two, so that it does not give that value away.
        ceiling = (np.ceil(np.log2(y.max(axis=0) + shift)) + 1) * math.log(2)
        return cls(shift, lowest, ceiling, np.ones(y.shape[1:]))

    def logarithm(self, target: Target) -> Target:
        return replace(target, y=np.log(np.maximum(target.y, self.lowest) + self.shift))

    @property
    def steps_back(self) -> list[Callable[[Array], Array]]:
        """The way back as stock functions, which the pickle can hold."""
        return [
            partial(np.minimum, self.ceiling),
            np.exp,
            partial(np.multiply, self.factor),
            partial(np.add, -self.shift),
            partial(np.maximum, 0),
        ]

    def build_back(self, graph: Graph, logarithms: Value) -> Value:
        op = graph.op
        capped = op.Min(logarithms, graph.constant(self.ceiling))
        # Sum, because the runtime drops an Add of what is zero in float32.
        values = op.Exp(op.Sum(capped, graph.constant(np.log(self.factor))))
        return op.Max(op.Sum(values, graph.constant(-self.shift)), graph.constant(0))


def fit_log_target(train: Callable[[TrainingSet], Fit], data: TrainingSet, *, predicts_mean: bool) -> Fit:
    """Fit the logarithm. A median or another quantile needs no factor on the way back."""
    scale, held = LogScale.of(data.y), data.validation
    validation = held and HeldOut(held.x, scale.logarithm(held.target))
    logged = replace(data, target=scale.logarithm(data.target), validation=validation)
    if not predicts_mean:
        return _in_own_units(train(logged), scale)
    seen = _sample(logged.x, logged.target, data.seed)  # a copy, as a trainer may overwrite its rows
    unseen = validation and _sample(*validation, data.seed)
    hidden = None if unseen else _hidden_variance_by_trial(train, logged, scale)
    fit = train(logged)
    own = _Errors.of(fit, seen, scale)
    if unseen:
        hidden = own.hidden_variance(_Errors.of(fit, unseen, scale))
    return _in_own_units(fit, replace(scale, factor=own.ratio * np.exp(0 if hidden is None else hidden / 2)))


class _Errors(NamedTuple):
    """How a fit of the logarithm errs on some rows. Each row counts by its part in the predicted total."""

    ratio: Array
    """The true total over the predicted one."""
    variance: Array

    @classmethod
    def of(cls, fit: Fit, rows: HeldOut, scale: LogScale) -> "_Errors":
        predicted = np.minimum(fit.reference(rows.x)[PREDICTION], scale.ceiling)
        errors = rows.target.y - predicted
        true, parts = (
            np.exp(logs - scale.ceiling).T * rows.target.row_weights for logs in (rows.target.y, predicted)
        )
        true, parts = true.T, parts.T.clip(1e-300)
        errors -= np.average(errors, axis=0, weights=parts)
        return cls(true.sum(axis=0) / parts.sum(axis=0), np.average(errors**2, axis=0, weights=parts))

    def hidden_variance(self, unseen: "_Errors") -> Array:
        """How much more the errors vary on new rows than on the fit's own, which a forest memorises."""
        return np.asarray(np.clip(unseen.variance - self.variance, 0, MAX_HIDDEN_VARIANCE))


def _draw(x: Array, most: int, seed: int) -> Array:
    """The positions of at most so many rows, and of fewer where they are very wide."""
    count = min(most, max(MAX_CELLS // x[0].size, 10 * MIN_ROWS_TO_HOLD_OUT))
    return np.sort(np.random.default_rng(seed).permutation(len(x))[:count])


def _sample(x: Array, target: Target, seed: int) -> HeldOut:
    rows = _draw(x, MEASURED_ROWS, seed)
    return HeldOut(x[rows], target.take(rows))


def _hidden_variance_by_trial(
    train: Callable[[TrainingSet], Fit], data: TrainingSet, scale: LogScale
) -> Array | None:
    """The hidden variance of a further fit, on a sample with some rows held out. None if they are too few."""
    rows = _draw(data.x, TRIAL_ROWS, data.seed)
    parts = data.splitter.take(rows).hold_out(np.zeros(len(rows), int), HELD_SHARE, data.seed)
    kept, held = (rows[part] for part in parts)
    if len(rows) < MIN_ROWS_TO_HOLD_OUT or min(len(kept), len(held)) < 2:
        return None
    with data.monitor.one_of(3):
        monitor = data.monitor.aside()
    target, splitter = data.target.take(kept), data.splitter.take(kept)
    fit = train(replace(data, x=data.x[kept], target=target, splitter=splitter, monitor=monitor))
    seen, unseen = (_sample(data.x[part], data.target.take(part), data.seed) for part in (kept, held))
    return _Errors.of(fit, seen, scale).hidden_variance(_Errors.of(fit, unseen, scale))


def _in_own_units(fit: Fit, scale: LogScale) -> Fit:
    facts = {name: np.asarray(getattr(scale, name)).tolist() for name in ("shift", "factor", "ceiling")}
    return postprocessed(fit, scale.steps_back, scale.build_back, {"log_target": facts}, scale.shift.shape)
