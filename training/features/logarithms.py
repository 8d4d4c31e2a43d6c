"""Skewed numbers on a logarithmic scale."""

import math
from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.signature import Input
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.training.features.base import Feature
from modelkiln.training.features.encoders import Encoder, Numbers
from modelkiln.training.features.scaling import ColumnStats, Method, Scaling
from modelkiln.training.graph import Graph, Value

SAMPLE_ROWS = 20_000
MIN_DISTINCT = 10  # fewer values are grades or codes
MIN_SKEWNESS = 0.75
MAX_SKEWNESS_LEFT = 0.6  # the share of it that may remain after the logarithm


def skewness(values: Array) -> float:
    """The third standardised moment; 0 for a constant."""
    centred = values - values.mean()
    if not (size := np.abs(centred).max()):
        return 0.0
    centred /= size  # the cubes could overflow
    squares = centred * centred
    return float((squares * centred).mean() / squares.mean() ** 1.5)


def small_value(values: Array) -> float:
    """The size below which these values are as good as zero, to one digit."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return 1.0
    small = np.quantile(sizes, 0.01) / 4 if values.min() > 0 else np.quantile(sizes, 0.1)
    return float(f"{small:.0e}")


def skewed_columns(columns: list[Input], values: Array) -> dict[int, float]:
    """The positions of the columns that a logarithm makes far less skewed, each with its `small_value`."""
    found = {}
    for position, sample in enumerate(values[:: math.ceil(len(values) / SAMPLE_ROWS)].T):
        present = sample[~np.isnan(sample)]
        if columns[position].type != "number" or not len(present):
            continue
        before = abs(skewness(present))
        if before >= MIN_SKEWNESS and len(np.unique(present)) >= MIN_DISTINCT:
            small = small_value(present)
            if abs(skewness(np.arcsinh(present / small))) <= MAX_SKEWNESS_LEFT * before:
                found[position] = small
    return found


class Logarithms(Encoder):
    """asinh(value ÷ small value), then treated as any number.

    That is a logarithm well above the small value, and it also takes zero and negative numbers.
    """

    def __init__(
        self,
        small_values: dict[int, float],
        columns: list[Input],
        values: Array,
        weights: Weights,
        method: Method,
        spec: FeatureSpec,
    ) -> None:
        self.columns = [columns[position] for position in small_values]
        self.layout = [
            Feature(f"asinh({columns[position].name}/{small:g})", columns[position].name)
            for position, small in small_values.items()
        ]
        self._factors = 1 / np.array(list(small_values.values()))
        steps = partial(np.asarray, dtype=float), partial(np.multiply, self._factors), np.arcsinh
        self._logarithm = make_pipeline(*map(FunctionTransformer, steps))
        stats = ColumnStats.of(self._logarithm.transform(values[:, list(small_values)]), weights)
        self._numbers = Numbers(self.columns, stats, method, spec)
        self.transformer = make_pipeline(*self._logarithm, self._numbers.transformer)

    def treatment(self, position: int) -> str:
        return f"its logarithm, {self._numbers.treatment(position)}"

    def scaling(self) -> Scaling:
        return self._numbers.scaling()

    def transform_into(self, features: Array, values: Array) -> None:
        self._numbers.transform_into(features, self._logarithm.transform(values))

    def build(self, graph: Graph, values: Value) -> Value:
        # The runtime's Asinh takes float32 alone. For z ≥ 0, asinh z = log m + log(z/m + √((z/m)² + 1/m²)),
        # and with m = z + 1 no square overflows.
        op = graph.op
        sizes = op.Mul(op.Abs(values), graph.constant(self._factors))
        bounds = op.Add(sizes, graph.constant(1))
        shares, rests = op.Div(sizes, bounds), op.Div(graph.constant(1), bounds)
        roots = op.Sqrt(op.Add(op.Mul(shares, shares), op.Mul(rests, rests)))
        logarithms = op.Add(op.Log(bounds), op.Log(op.Add(shares, roots)))
        return self._numbers.build(graph, op.Mul(op.Sign(values), logarithms))
