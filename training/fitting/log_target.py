"""`preprocess.log_target`: fits the logarithm of a target, and answers in the target's own units.

The exponential of a mean logarithm is too low for a mean. It is multiplied by the factor that makes the
predictions add up to the target's total, which unlike Duan's smearing (1983) is not led astray by the large
relative errors of small values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import mean
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.contract import Fit, HeldOut, TrainingSet
from modelkiln.training.features.logarithms import small_value
from modelkiln.training.fitting.postprocessing import postprocessed
from modelkiln.training.graph import Graph, Value

SAMPLE_ROWS = 20_000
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
    seen = _sample(logged)
    hidden = None if validation else _hidden_variance_by_trial(train, logged, scale)
    fit = train(logged)
    if validation:
        hidden = _hidden_variance(fit, seen, validation, scale)
    predicted = np.exp(np.minimum(fit.reference(seen.x)[PREDICTION], scale.ceiling), dtype=float)
    factor = mean(np.exp(seen.target.y), seen.target.weights) / mean(predicted, seen.target.weights)
    return _in_own_units(fit, replace(scale, factor=factor * np.exp(0 if hidden is None else hidden / 2)))


def _sample_rows(data: TrainingSet) -> Array:
    rows = len(data.y)
    return np.sort(np.random.default_rng(data.seed).choice(rows, min(rows, SAMPLE_ROWS), replace=False))


def _sample(data: TrainingSet) -> HeldOut:
    rows = _sample_rows(data)
    return HeldOut(data.x[rows], data.target.take(rows))


def _hidden_variance(fit: Fit, seen: HeldOut, unseen: HeldOut, scale: LogScale) -> Array:
    """How much more the errors vary on new rows than on the fit's own, which a forest nearly memorises."""

    def variance(rows: HeldOut) -> Array:
        predicted = np.minimum(fit.reference(rows.x)[PREDICTION], scale.ceiling)
        errors = rows.target.y - predicted
        # Each row counts by its part in the total.
        parts = (np.exp(predicted - scale.ceiling).T * rows.target.row_weights).T.clip(1e-300)
        errors -= np.average(errors, axis=0, weights=parts)
        return np.asarray(np.average(errors**2, axis=0, weights=parts))

    return np.asarray(np.clip(variance(unseen) - variance(seen), 0, MAX_HIDDEN_VARIANCE))


def _hidden_variance_by_trial(
    train: Callable[[TrainingSet], Fit], data: TrainingSet, scale: LogScale
) -> Array | None:
    """`_hidden_variance` of a further fit, on a sample with some rows held out. None if they are too few."""
    rows = _sample_rows(data)
    parts = data.splitter.take(rows).hold_out(np.zeros(len(rows), int), HELD_SHARE, data.seed)
    kept, held = (rows[part] for part in parts)
    if len(rows) < MIN_ROWS_TO_HOLD_OUT or min(len(kept), len(held)) < 2:
        return None
    seen, unseen = (HeldOut(data.x[part], data.target.take(part)) for part in (kept, held))
    with data.monitor.one_of(3):
        monitor = data.monitor.aside()
    trial = replace(
        data, x=seen.x.copy(), target=seen.target, splitter=data.splitter.take(kept), monitor=monitor
    )
    return _hidden_variance(train(trial), seen, unseen, scale)


def _in_own_units(fit: Fit, scale: LogScale) -> Fit:
    facts = {name: np.asarray(getattr(scale, name)).tolist() for name in ("shift", "factor", "ceiling")}
    return postprocessed(fit, scale.steps_back, scale.build_back, {"log_target": facts}, scale.shift.shape)
