"""How large each row's error is likely to be, which makes its interval as wide as it needs.

It is learned from out-of-fold errors, as a smooth curve of the prediction times a few small trees over the
columns. Each part is kept only where it clearly explains those errors better. The test rows then calibrate
the errors divided by it (Papadopoulos, Gammerman and Vovk, 2008), so the guarantee holds however good it is.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import GammaRegressor

from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import Weights, deviation, effective_rows, mean
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.training.core.contract import HeldOut
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.graph import Graph, Tensors, Value

MIN_ROWS, MIN_TREE_ROWS, MAX_ROWS = 60, 500, 20_000
MAX_TREE_CELLS = 500_000
ROWS_OF_A_SEGMENT, MAX_SEGMENTS = 200, 4
HELD_SHARE = 0.3
MIN_STANDARD_ERRORS = 1.25  # by which a part's gain has to be above zero
SMALL = 0.02  # of the typical error or prediction: what is less is as good as zero
MAX_RATIO = 10  # one wild error must not widen its neighbours' intervals
TREES = GradientBoosting(loss="poisson", trees=100, learning_rate=0.1, leaves=8, min_leaf_rows=40)


@dataclass
class Curve:
    """A typical error whose logarithm is piecewise linear in the prediction, and flat beyond the knots."""

    knots: Array
    slopes: Array
    intercept: float
    shift: float | None = None
    """If set, the knots are on the scale of log(prediction + shift), where a power law is a line."""

    def segments(self, predictions: Array) -> Array:
        """How far each prediction is into each segment."""
        places = predictions if self.shift is None else np.log(predictions + self.shift)
        return np.asarray(places[:, None].clip(self.knots[:-1], self.knots[1:]) - self.knots[:-1])

    def apply(self, predictions: Array) -> Array:
        return np.asarray(np.exp(self.segments(predictions) @ self.slopes + self.intercept))

    def build(self, graph: Graph, predictions: Value) -> Value:
        """`apply` from (rows, 1) to (rows, 1)."""
        op, starts = graph.op, graph.constant(self.knots[:-1])
        # Sum, because the runtime drops an Add of what is zero in float32.
        places = (
            predictions if self.shift is None else op.Log(op.Sum(predictions, graph.constant(self.shift)))
        )
        clipped = op.Min(op.Max(places, starts), graph.constant(self.knots[1:]))
        segments = op.Sum(clipped, graph.constant(-self.knots[:-1]))
        return op.Exp(
            op.Gemm(segments, graph.constant(self.slopes[:, None]), graph.constant([self.intercept]))
        )


@dataclass
class ErrorScale:
    """The typical error of each row, shaped like its prediction."""

    curves: list[Curve]
    """One for each target."""
    trees: Model | None = None
    """Predicts the factor on the curves."""

    def apply(self, inputs: Batch, predictions: Array) -> Array:
        pairs = zip(self.curves, predictions.reshape(len(predictions), -1).T, strict=True)
        scales = np.column_stack([curve.apply(each) for curve, each in pairs]).reshape(predictions.shape)
        return scales * self.trees.answer(inputs)[PREDICTION] if self.trees else scales

    def build(self, graph: Graph, inputs: Tensors, predictions: Value) -> Value:
        columns = graph.reshape_rows(graph.cast(predictions, np.float64), len(self.curves))
        parts = [curve.build(graph, graph.columns(columns, [i])) for i, curve in enumerate(self.curves)]
        scales = graph.side_by_side(parts) if len(parts) > 1 else graph.reshape_rows(parts[0])
        return graph.op.Mul(scales, self.trees.build(graph, inputs)[PREDICTION]) if self.trees else scales


@dataclass(kw_only=True)
class ModelWithErrorScale(Model):
    """A regression that also answers with `error_scale`."""

    error_scale: ErrorScale

    def answer(self, inputs: Batch) -> Batch:
        outputs = super().answer(inputs)
        return outputs | {ERROR_SCALE: self.error_scale.apply(inputs, outputs[PREDICTION])}

    def build(self, graph: Graph, inputs: Tensors, variant: int = 0) -> Tensors:
        outputs = super().build(graph, inputs, variant)
        return outputs | {ERROR_SCALE: self.error_scale.build(graph, inputs, outputs[PREDICTION])}


def fit_error_scale(
    fitter: Fitter, rows: Rows, predictions: Array, never_negative: Array
) -> ErrorScale | None:
    """Learn from out-of-fold predictions for these rows. None if one width suits them all."""
    drawn = np.sort(np.random.default_rng(fitter.seed).permutation(len(rows))[:MAX_ROWS])
    rows, predictions = rows.take(drawn), np.maximum(predictions[drawn], np.where(never_negative, 0, -np.inf))
    target, errors = rows.target, np.abs(predictions - rows.target.y)
    typical = mean(errors, target.weights)
    if len(rows) < MIN_ROWS or not np.all(typical > 0):
        return None
    errors += SMALL * typical
    predicted, missed = (values.reshape(len(rows), -1).T for values in (predictions, errors))
    flags = enumerate(never_negative.ravel().tolist())
    scale = ErrorScale([_fit_curve(predicted[i], missed[i], flag, target.weights) for i, flag in flags])
    ratios = np.minimum(errors / scale.apply(rows.inputs, predictions), MAX_RATIO)
    scale.trees = _fit_trees(fitter, replace(rows, target=replace(target, y=ratios)))
    return scale if scale.trees or any(curve.slopes.any() for curve in scale.curves) else None


def _fit_curve(predictions: Array, errors: Array, never_negative: bool, weights: Weights) -> Curve:
    """The curve of one target: a gamma regression on segments that hold equally many rows, or a constant."""
    typical = float(mean(errors, weights))
    constant = Curve(np.zeros(2), np.zeros(1), math.log(typical))
    shift = (
        SMALL * float(np.median(predictions[predictions > 0]))
        if never_negative and predictions.any()
        else None
    )
    places = predictions if shift is None else np.log(predictions + shift)
    count = min(max(len(errors) // ROWS_OF_A_SEGMENT, 1), MAX_SEGMENTS)
    knots = np.unique(np.quantile(places, np.linspace(0, 1, count + 1)))
    if len(knots) < 2:
        return constant
    curve, unit = replace(constant, knots=knots, shift=shift), places.std()
    fitted = GammaRegressor(alpha=1 / len(errors)).fit(
        curve.segments(predictions) / unit, errors / typical, weights
    )
    curve = replace(
        curve, slopes=fitted.coef_ / unit, intercept=constant.intercept + float(fitted.intercept_)
    )
    better = _is_clearly_better(errors, curve.apply(predictions), typical, weights, fitted=len(curve.slopes))
    return curve if better else constant


def _fit_trees(fitter: Fitter, rows: Rows) -> Model | None:
    """Trees that predict the rows' target, the part that the curves leave; None if they cannot."""
    signature = _without_text(fitter.signature)
    columns = sum(not column.unused for column in signature.inputs)
    if not columns or min(len(rows), MAX_TREE_CELLS // columns) < MIN_TREE_ROWS:
        return None
    rows, fitter = rows.sample(MAX_TREE_CELLS // columns, fitter.seed), replace(fitter, signature=signature)
    train, held = rows.partition(*rows.splitter.hold_out(rows.target.strata, HELD_SHARE, fitter.seed))
    if min(len(train), len(held)) < MIN_ROWS:
        return None
    candidate = Candidate(TREES, Preprocess())
    data = fitter.prepare(candidate, train, Monitor())
    data.validation = HeldOut(data.features.transform(held.inputs), held.target)
    model = fitter.fit_prepared(candidate, data)
    factors = model.fit.reference(data.validation.x)[PREDICTION]
    return (
        model if _is_clearly_better(held.target.y, factors, held.target.mean, held.target.weights) else None
    )


def _without_text(signature: Signature) -> Signature:
    """Words would cost each prediction more than they tell of its error."""
    inputs = [c.model_copy(update={"unused": True}) if c.type == "text" else c for c in signature.inputs]
    return Signature(inputs=inputs, image=signature.image, reading=signature.reading)


def _is_clearly_better(
    errors: Array, scales: Array, constant: Array | float, weights: Weights, fitted: int = 0
) -> bool:
    """Whether these scales make the errors likelier than a constant does, under Laplace's distribution.

    `fitted` is how many parameters were fitted to these very errors. Each would gain a little by chance.
    """
    gains = np.log(constant / scales) + errors / constant - errors / scales
    gains = gains.reshape(len(gains), -1).sum(axis=1)
    rows = len(gains) if weights is None else effective_rows(weights)
    gain = mean(gains, weights) - fitted / rows / 2
    return bool(gain > MIN_STANDARD_ERRORS * deviation(gains, weights) / math.sqrt(rows))
