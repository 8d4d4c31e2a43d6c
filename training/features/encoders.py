"""The encoders of a table's columns. Each is a fitted scikit-learn step, and the same in ONNX operators."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.common.types import Array
from modelkiln.training.features.base import Feature
from modelkiln.training.features.scaling import IN_WORDS, ColumnStats, Method, Scaling
from modelkiln.training.graph import Graph, Value

DAY = 86_400
# Name, seconds, harmonics. Three harmonics of the week can give each of its days any effect.
CYCLES = [("day", DAY, 2), ("week", 7 * DAY, 3), ("year", 365.2425 * DAY, 2)]
MIN_DATED_ROWS, MIN_MOMENTS = 30, 20


class Encoder(ABC):
    """Turns some of a table's columns into features. Its constructor fits it."""

    source = NUMBERS
    """The graph input that holds its columns."""
    columns: list[Input]
    layout: list[Feature]
    transformer: Any

    @abstractmethod
    def build(self, graph: Graph, values: Value) -> Value:
        """The features in float64, from the encoder's own columns."""

    @abstractmethod
    def treatment(self, position: int) -> str:
        """What is done to one of its columns, in words."""

    def transform_into(self, features: Array, values: Array) -> None:
        features[:] = self.transformer.transform(values)

    def scaling(self) -> Scaling:
        return Scaling.none(len(self.layout))


def _imputer(means: Array) -> SimpleImputer:
    return SimpleImputer(strategy="mean").fit(means[None])


def _impute(graph: Graph, values: Value, imputer: SimpleImputer) -> Value:
    # `Where` takes ten times as long as a linear model, so it runs only if a sum shows that there is a gap.
    has_gaps = graph.op.IsNaN(graph.op.ReduceSum(values, keepdims=0))
    means = graph.constant(imputer.statistics_)
    return graph.only_if(has_gaps, values, lambda op: op.Where(op.IsNaN(values), means, values))


class Numbers(Encoder):
    """Numbers, booleans and the elapsed time of dates, with gaps filled by the mean, then scaled."""

    def __init__(self, columns: list[Input], stats: ColumnStats, method: Method, spec: FeatureSpec) -> None:
        self.columns, self._method = columns, method
        self.layout = [
            Feature(c.name, c.name, "boolean" if c.type == "boolean" else "number") for c in columns
        ]
        self._scaling = Scaling.choose(stats, method, keep_origin=spec.origin == "fixed")
        self._filled = stats.gaps if spec.gaps == "filled" else np.zeros(len(columns))
        # The imputer has copied the rows already.
        self.transformer = make_pipeline(_imputer(stats.mean), self._scaling.scaler().set_params(copy=False))

    def treatment(self, position: int) -> str:
        steps = {"datetime": ["elapsed time"], "boolean": ["0 or 1"]}.get(self.columns[position].type, [])
        if gaps := int(self._filled[position]):
            steps.append(f"{gaps:,} {'gap' if gaps == 1 else 'gaps'} filled with the mean")
        return ", ".join([*steps, IN_WORDS[self._method]])

    def scaling(self) -> Scaling:
        return self._scaling

    def transform_into(self, features: Array, values: Array) -> None:
        imputer, scaler = self.transformer
        features[:] = values
        if np.isnan(features.min()):  # the imputer takes longer than all the rest
            features[:] = imputer.transform(features)
        with config_context(assume_finite=True):
            features[:] = scaler.transform(features)

    def build(self, graph: Graph, values: Value) -> Value:
        return self.scaling().apply(graph, _impute(graph, values, self.transformer[0]))


class Gaps(Encoder):
    """Whether a number is missing, which often says something of its own."""

    def __init__(self, columns: list[Input]) -> None:
        self.columns = columns
        self.layout = [Feature(f"{column.name} is missing", column.name, "gap") for column in columns]
        self.transformer = MissingIndicator(features="all", sparse=False).fit(np.zeros((1, len(columns))))

    def treatment(self, position: int) -> str:
        return "being missing is a feature too"

    def build(self, graph: Graph, values: Value) -> Value:
        return graph.cast(graph.op.IsNaN(values), np.float64)


class Cycles(Encoder):
    """A date's place in the day, the week and the year, as sines and cosines."""

    def __init__(self, column: Input, seconds: Array, mean: float) -> None:
        self.columns, self.layout = [column], []
        moments = np.unique(seconds[~np.isnan(seconds)])
        waves = []
        for name, period, harmonics in CYCLES:
            # A cycle that the dates do not cover, or always meet at one point, cannot be told from a trend.
            if len(seconds) < MIN_DATED_ROWS or len(moments) < MIN_MOMENTS or np.ptp(moments) < 0.9 * period:
                continue
            points = len(np.unique(moments % period))
            for harmonic in range(1, min(harmonics, (points - 1) // 2) + 1):
                for wave, phase in ("sin", 0), ("cos", np.pi / 2):
                    self.layout.append(Feature(f"{column.name}: {wave} {harmonic}/{name}", column.name))
                    waves.append((2 * np.pi * harmonic / period, phase))
        self._frequencies, self._phases = np.reshape(waves, (-1, 2)).T
        steps = partial(np.multiply, self._frequencies), partial(np.add, self._phases), np.sin
        self.transformer = make_pipeline(_imputer(np.array([mean])), *map(FunctionTransformer, steps))

    def treatment(self, position: int) -> str:
        return f"{len(self.layout)} waves for its place in the day, week or year"

    def build(self, graph: Graph, values: Value) -> Value:
        turns = graph.op.Mul(_impute(graph, values, self.transformer[0]), graph.constant(self._frequencies))
        return graph.op.Sin(graph.op.Add(turns, graph.constant(self._phases)))


class Categories(Encoder):
    """One-hot encoding: a feature for each category. An unseen one has them all at zero."""

    source = STRINGS

    def __init__(self, columns: list[Input], categories: list[list[str]]) -> None:
        self.columns, self.categories = columns, categories
        self.layout = [
            Feature(f"{c.name}={category}" if category else f"{c.name} is missing", c.name, "category")
            for c, known in zip(columns, categories, strict=True)
            for category in known
        ]
        self.transformer = OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)
        self.transformer.fit(np.array([[known[0] for known in categories]], object))

    def treatment(self, position: int) -> str:
        return f"a feature for each of {len(self.categories[position]):,} categories"

    def build(self, graph: Graph, values: Value) -> Value:
        # One dictionary for all columns keeps this at four nodes, however many there are.
        wanted = [category for known in self.categories for category in known]
        codes = {category: code for code, category in enumerate(dict.fromkeys(wanted))}
        coded = graph.ml.LabelEncoder(
            values, keys_strings=list(codes), values_int64s=list(codes.values()), default_int64=-1
        )
        repeated = graph.columns(coded, [i for i, known in enumerate(self.categories) for _ in known])
        matches = graph.op.Equal(repeated, graph.indexes([codes[category] for category in wanted]))
        return graph.cast(matches, np.float64)
