"""The fitted model: a mix of local methods and learners. One calculation gives its answers and its graph."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION
from modelkiln.models.artifact.series import FLOOR, SeriesLayout
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.forecasting.features import Analysis, analyse
from modelkiln.training.forecasting.learners import Learners
from modelkiln.training.graph import Graph, Tensors
from modelkiln.training.graph.tracing import Traced


def forecast_by_each(analysis: Analysis, learners: Learners) -> dict[str, Array]:
    """Each method's forecasts, in the series' own units. Theta stands in for a learner that is lacking."""
    forecasts = dict(analysis.forecasts)
    for name, learner in learners.items():
        view = analysis.views[name]
        forecasts[name] = view.centre + view.unit * learner.predict(view) if learner else forecasts["theta"]
    return {name: forecast * analysis.size for name, forecast in forecasts.items()}


class ErrorModel(NamedTuple):
    """The size of a forecast's errors, as a product of powers. It grows with every step ahead."""

    deviation_power: float
    growth_power: float
    step_power: float

    def scale(self, deviation: Array, change: Array, growth: Array) -> Array:
        """The arguments are those of an `Analysis`."""
        first = self.deviation_power * np.log(deviation) + (1 - self.deviation_power) * np.log(change)
        steps = self.step_power * np.log(np.arange(1, growth.shape[1] + 1))
        scale: Array = np.exp(first + self.growth_power * np.log(growth) + steps)
        return scale


@dataclass
class Model:
    layout: SeriesLayout
    mix: dict[str, float]
    learners: Learners
    """Those that are in the mix."""
    errors: ErrorModel

    def answer(self, inputs: Batch) -> Batch:
        analysis = analyse(inputs, self.layout, list(self.learners))
        forecasts = forecast_by_each(analysis, self.learners)
        mixed = sum(weight * forecasts[name] for name, weight in self.mix.items())
        scale = self.errors.scale(analysis.deviation, analysis.change, analysis.growth)
        return {PREDICTION: np.maximum(mixed, inputs[FLOOR]), ERROR_SCALE: scale * analysis.size}

    def build(self, graph: Graph, like: Batch) -> Tensors:
        """`answer` in ONNX operators, for inputs that are shaped like these."""
        inputs = {name: Traced.input(graph, name, *values.shape[1:]) for name, values in like.items()}
        return {name: cast(Traced, output).value for name, output in self.answer(cast(Batch, inputs)).items()}
