"""The weighted mean of several fitted models, as one model.

Its features are the models' outputs side by side, and its fit is the linear map that averages them.
"""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES
from modelkiln.models.catalog import Ensemble
from modelkiln.models.common.types import Array, Batch, count_rows, row_chunks, take_rows
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.contract import Fit
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.features.base import Feature, Features, Supervision
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.fitting.fitter import Model
from modelkiln.training.fitting.recalibration import FLOOR, Recalibration
from modelkiln.training.graph import Graph, Tensors, Value

Matrix = TypeVar("Matrix", Array, Value)


def weighted_mean(entry: Ensemble, models: list[Model], weights: list[float], target: Target) -> Model:
    """The model that averages these models' predictions or probabilities. The weights add up to 1."""
    classes = target.task.classes
    width = len(classes) or len(target.columns())
    features = MemberOutputs(models, PROBABILITIES if classes else PREDICTION, width)
    matrix = np.kron(np.array(weights)[:, None], np.eye(width))
    fit = _mean_of_probabilities(matrix) if classes else _mean_of_predictions(matrix)
    fit.tolerance = max(model.fit.tolerance for model in models)
    fit.allowed_flips = max(model.fit.allowed_flips for model in models)
    fit.details = {name: value for name, value in models[0].fit.details.items() if name == "self_training"}
    if not features.has_pipelines:
        fit.portable = {"weights": weights}
    deviation = 0 if classes else target.deviation
    embedder = next((model.embedder for model in models if model.embedder), None)
    return Model(entry, models[0].signature, features, fit, classes, deviation, embedder=embedder)


def parts_of(model: Model) -> list[Model]:
    """The models that an ensemble averages, or else the model itself."""
    return model.features.models if isinstance(model.features, MemberOutputs) else [model]


def _mean_of_predictions(matrix: Array) -> Fit:
    weights = matrix[:, 0] if matrix.shape[1] == 1 else matrix

    def build(graph: Graph, x: Value) -> Tensors:
        mean = graph.op.MatMul(x, graph.constant(matrix))
        return {PREDICTION: graph.reshape_rows(mean, *weights.shape[1:])}

    return Fit(lambda x: {PREDICTION: x @ weights}, [build], with_weights(LinearRegression(), weights.T, 0))


def _mean_of_probabilities(matrix: Array) -> Fit:
    """The scores are the logarithms of the mean probabilities or, for two classes, the log-odds."""
    classes = matrix.shape[1]

    def reference(x: Array) -> Batch:
        logarithms = np.log(np.maximum(x @ matrix, FLOOR))
        return {PROBABILITIES: x @ matrix, SCORES: logarithms @ [-1, 1] if classes == 2 else logarithms}

    def build(graph: Graph, x: Value) -> Tensors:
        mean = graph.op.MatMul(x, graph.constant(matrix))
        scores = graph.op.Log(graph.op.Max(mean, graph.constant(FLOOR)))
        if classes == 2:
            scores = graph.op.MatMul(scores, graph.constant([-1, 1]))
        return {PROBABILITIES: mean, SCORES: scores}

    # The neutral correction makes a stock classifier of a function that gives probabilities.
    steps = Recalibration(1, np.zeros(classes)).portable_steps(methodcaller("dot", matrix))
    return Fit(reference, [build], Pipeline(steps))


class MemberOutputs(Features):
    """The outputs of fitted models, side by side. Models that share their preprocessing run it once."""

    def __init__(self, models: list[Model], output: str, width: int) -> None:
        """`output` is the one that is taken of each model, and has `width` columns."""
        self.models, self._output, self._width = models, output, width
        self.layout = [Feature(f"{model.entry.name} {i}", None) for model in models for i in range(width)]
        self.scaling = Scaling.none(len(self.layout))

    @property
    def target_encoded(self) -> dict[str, list[str]]:
        known: dict[str, dict[str, None]] = {}
        for model in self.models:
            for column, categories in model.features.target_encoded.items():
                known.setdefault(column, {}).update(dict.fromkeys(categories))
        return {column: list(categories) for column, categories in known.items()}

    @property
    def has_pipelines(self) -> bool:
        """Whether every model is a scikit-learn estimator in the pickle."""
        return not any(isinstance(model.fit.portable, dict) or model.embedder for model in self.models)

    def _each(
        self, preprocess: Callable[[Features], Matrix], run: Callable[[Model, Matrix], Matrix]
    ) -> list[Matrix]:
        outputs: dict[int, Matrix] = {}
        for features in dict.fromkeys(model.features for model in self.models):
            x = preprocess(features)
            outputs |= {i: run(model, x) for i, model in enumerate(self.models) if model.features is features}
        return [outputs[i] for i in range(len(self.models))]

    def transform(self, batch: Batch) -> Array:
        def run(model: Model, x: Array) -> Array:
            values = model.fit.reference(x)[self._output]
            return model.recalibration.apply(values) if model.recalibration else values

        def transform_chunk(rows: slice) -> Array:
            return np.column_stack(self._each(methodcaller("transform", take_rows(batch, rows)), run))

        widest = max(len(model.features.scaling.scale) for model in self.models)
        return np.concatenate([transform_chunk(rows) for rows in row_chunks(count_rows(batch), widest)])

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        def run(model: Model, x: Value) -> Value:
            values = model.fit.builders[-1](graph, x)[self._output]  # the last builder is the most exact
            if model.recalibration:
                values = model.recalibration.build(graph, values)
            return graph.reshape_rows(values, self._width)

        return graph.side_by_side(self._each(methodcaller("build", graph, inputs), run))

    def portable(self) -> Any:
        if self.has_pipelines:
            return make_union(*map(self._portable_member, self.models))
        return [
            {
                "preprocess": model.features.portable(),
                "model": model.fit.portable,
                "calibration": model.recalibration and vars(model.recalibration),
            }
            for model in self.models
        ]

    def _portable_member(self, model: Model) -> Any:
        pipeline = make_pipeline(model.features.portable(), model.fit.portable)
        if self._output == PREDICTION:
            steps = pipeline.predict, partial(np.reshape, shape=(-1, self._width))
            return make_pipeline(*map(FunctionTransformer, steps))
        if model.recalibration:
            pipeline = Pipeline(model.recalibration.portable_steps(pipeline.predict_proba))
        return FunctionTransformer(pipeline.predict_proba)

    def treatments(self) -> dict[str, str]:
        """Those of the first model, which has the most weight."""
        return self.models[0].features.treatments()

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        return self.transform(batch)

    def restore(self, features: Array, *, snap: bool) -> Batch:
        raise NotImplementedError("An ensemble only predicts.")

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        raise NotImplementedError("An ensemble only predicts.")
