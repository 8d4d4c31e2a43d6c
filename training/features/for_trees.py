"""Encoders for trees, which compare a feature with a threshold, or look a code up in a set."""

from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

from modelkiln.models.artifact.signature import STRINGS, Input
from modelkiln.models.common.types import Array
from modelkiln.training.features.base import Feature
from modelkiln.training.features.encoders import DAY, Encoder
from modelkiln.training.features.scaling import IN_WORDS, ColumnStats, Method, Scaling
from modelkiln.training.graph import Graph, Value

QUICK_CODES = 30
"""ONNX Runtime tests a set of the codes from 1 to this as a bit mask, and any other several times slower."""
# Name, the cycle's seconds, and the seconds of its steps.
CALENDAR = [("time of day", DAY, 1), ("day of week", 7 * DAY, DAY), ("day of year", 31_556_952, DAY)]


class NumbersWithGaps(Encoder):
    """Numbers whose gaps stay NaN, so that each split can learn where to send them."""

    def __init__(self, columns: list[Input], stats: ColumnStats, method: Method) -> None:
        self.columns, self._gaps, self._method = columns, stats.gaps, method
        self.layout = [
            Feature(c.name, c.name, "boolean" if c.type == "boolean" else "number") for c in columns
        ]
        self._scaling = Scaling.choose(stats, method, keep_origin=False)
        self.transformer = self._scaling.scaler()

    def treatment(self, position: int) -> str:
        gaps = int(self._gaps[position])
        return f"{gaps:,} {'gap' if gaps == 1 else 'gaps'} left for the trees, {IN_WORDS[self._method]}"

    def scaling(self) -> Scaling:
        return self._scaling

    def build(self, graph: Graph, values: Value) -> Value:
        return self._scaling.apply(graph, values)


class Calendar(Encoder):
    """A date's time of day, day of the week and day of the year, where the dates cover that cycle.

    They are whole numbers: a sine would differ in its last digits from one day to the next, and a tree would
    split on that.
    """

    def __init__(self, column: Input, seconds: Array) -> None:
        moments = seconds[~np.isnan(seconds)]
        cycles = [
            (name, period, step)
            for name, period, step in CALENDAR
            if len(moments) and np.ptp(moments) >= 0.9 * period and np.ptp(moments % period // step)
        ]
        self.columns = [column]
        self.layout = [Feature(f"{column.name}: {name}", column.name) for name, _, _ in cycles]
        self._periods, self._steps = np.array([cycle[1:] for cycle in cycles], float).reshape(-1, 2).T
        # The pickle holds only stock functions, and `partial` cannot bind a ufunc's second argument.
        steps = partial(np.asarray, dtype=float), self._periods.__rmod__, self._steps.__rtruediv__, np.floor
        self.transformer = make_pipeline(*map(FunctionTransformer, steps))

    def treatment(self, position: int) -> str:
        return "its " + ", ".join(feature.name.rpartition(": ")[2] for feature in self.layout)

    def build(self, graph: Graph, values: Value) -> Value:
        op, periods = graph.op, graph.constant(self._periods)
        # ONNX's `Mod` of a date before 1970 would be negative.
        into_cycle = op.Sub(values, op.Mul(op.Floor(op.Div(values, periods)), periods))
        return op.Floor(op.Div(into_cycle, graph.constant(self._steps)))


class Codes(Encoder):
    """Each category's number, from 1 for the commonest. Any other category is 0."""

    source = STRINGS

    def __init__(self, columns: list[Input], categories: list[list[str]]) -> None:
        self.columns, self.categories = columns, categories
        self.layout = [Feature(column.name, column.name, "code") for column in columns]
        encoder = OrdinalEncoder(categories=categories, handle_unknown="use_encoded_value", unknown_value=-1)
        encoder.fit(np.array([[known[0] for known in categories]], object))
        self.transformer = make_pipeline(encoder, FunctionTransformer(partial(np.add, 1)))

    def treatment(self, position: int) -> str:
        return f"split by sets of {len(self.categories[position]):,} categories"

    def build(self, graph: Graph, values: Value) -> Value:
        coded = [
            graph.ml.LabelEncoder(
                graph.columns(values, [position]),
                keys_strings=known,
                values_int64s=list(range(1, len(known) + 1)),
                default_int64=0,
            )
            for position, known in enumerate(self.categories)
        ]
        return graph.cast(graph.side_by_side(coded), np.float64)


class InFloat32(Encoder):
    """Another encoder's features, rounded to float32.

    A word's weight can differ in its last bit between NumPy and the graph, and between two texts in which it
    should be the same. A tree must not put a threshold between those.
    """

    def __init__(self, inner: Encoder) -> None:
        self._inner, self.source, self.columns, self.layout = inner, inner.source, inner.columns, inner.layout
        rounding = (partial(np.asarray, dtype=dtype) for dtype in (np.float32, np.float64))
        self.transformer = make_pipeline(inner.transformer, *map(FunctionTransformer, rounding))

    def treatment(self, position: int) -> str:
        return self._inner.treatment(position)

    def build(self, graph: Graph, values: Value) -> Value:
        # ONNX Runtime keeps a pair of casts that loses precision.
        return graph.cast(graph.cast(self._inner.build(graph, values), np.float32), np.float64)
