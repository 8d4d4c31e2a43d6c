"""Column statistics, and the scaling that is chosen from them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.threads import map_pieces
from modelkiln.models.common.types import Array, row_chunks
from modelkiln.models.common.weights import Weights
from modelkiln.training.graph import Graph, Value

Method = Literal["standard", "minmax", "symmetric", "centre", "centre_if_far", "none"]
IN_WORDS: dict[Method, str] = {
    "standard": "standardised",
    "minmax": "scaled to between 0 and 1",
    "symmetric": "scaled to between −1 and 1",
    "centre": "centred",
    "centre_if_far": "not scaled",
    "none": "not scaled",
}

FAR_FROM_ZERO = 1000  # deviations
WIDE = 512
LARGEST = 1e100  # sums of squares stay finite


def check_size(features: Array, *, gaps: bool = False) -> None:
    """Raise `Invalid` if any feature is too large to compute with. With `gaps`, NaN is no sign of that."""
    ends = (np.fmin, np.fmax) if gaps else (np.minimum, np.maximum)
    if not all(abs(float(end.reduce(features, axis=None, initial=0))) < LARGEST for end in ends):
        raise Invalid(
            f"Some features are past {LARGEST:g}, too large to compute with. Set `preprocess.scale` to "
            '"standard", lower `preprocess.polynomial`, or look for a stray value in the data.',
            code="diverged",
        )


class ColumnStats(NamedTuple):
    """Statistics of each column, once its gaps are filled with its mean. An empty column counts as zeros."""

    low: Array
    high: Array
    mean: Array
    deviation: Array
    gaps: Array

    @classmethod
    def of(cls, values: Array, weights: Weights = None) -> "ColumnStats":
        # Each chunk leaves a few rows' worth of sums, so those of a wide table must not be too short.
        chunks = list(row_chunks(len(values), min(values.shape[1], WIDE), copies=4))
        ends = map_pieces(lambda rows: (np.fmin.reduce(values[rows]), np.fmax.reduce(values[rows])), chunks)
        lows, highs = np.array(ends, float).swapaxes(0, 1)
        low, high = np.nan_to_num(np.fmin.reduce(lows)), np.nan_to_num(np.fmax.reduce(highs))
        width = np.where(high > low, high - low, 1)
        shares = np.ones(len(values)) if weights is None else weights / weights.mean()

        def sums(rows: slice) -> Array:
            """The columns' totals, the weight of the values in them, and their gaps."""
            # From the lowest value, so that the digits which all timestamps share cost no precision.
            above, found = values[rows] - low, np.zeros((3, len(low)))
            missing = np.isnan(above)
            if missing.any():
                above[missing] = 0
                found[1:] = shares[rows] @ ~missing, missing.sum(axis=0)
            else:
                found[1] = shares[rows].sum()
            found[0] = np.einsum("i,ij->j", shares[rows], above)
            return found

        total, present, gaps = np.sum(map_pieces(sums, chunks), axis=0)
        mean = low + total / np.where(present > 0, present, 1)

        def squared_errors(rows: slice) -> Array:
            errors = values[rows] - mean
            if gaps.any():
                errors[np.isnan(errors)] = 0
            errors /= width  # the squares of very large or very small numbers would not be representable
            return np.asarray(np.einsum("i,ij,ij->j", shares[rows], errors, errors))

        squares = np.sum(map_pieces(squared_errors, chunks), axis=0)
        return cls(low, high, mean, width * np.sqrt(squares / len(values)), gaps)

    def take(self, columns: list[int]) -> "ColumnStats":
        return ColumnStats(*(values[columns] for values in self))

    @property
    def varies(self) -> Array:
        """Whether each column varies by more than its rounding error."""
        return np.asarray(self.high - self.low > 2 * np.spacing(np.maximum(-self.low, self.high)))


class Scaling(NamedTuple):
    """feature = (value − shift) ÷ scale"""

    shift: Array
    scale: Array

    @classmethod
    def none(cls, width: int) -> "Scaling":
        return cls(np.zeros(width), np.ones(width))

    @classmethod
    def choose(cls, stats: ColumnStats, method: Method, *, keep_origin: bool) -> "Scaling":
        """The scaling that a method gives these columns.

        scikit-learn's own scalers would take a column in small units, or far from zero, for a constant.
        """
        low, high, mean, deviation, _ = stats
        if method == "none" or (method == "centre" and keep_origin):
            return cls.none(len(low))
        largest = np.maximum(-low, high)
        shift, scale = {
            "standard": (mean, deviation),
            "minmax": (low, high - low),
            "symmetric": ((low + high) / 2, (high - low) / 2),
            "centre": (mean, np.ones(len(low))),
            "centre_if_far": (np.where(np.abs(mean) > FAR_FROM_ZERO * deviation, mean, 0), np.ones(len(low))),
        }[method]
        if keep_origin:
            return cls(np.zeros(len(low)), np.where(largest > 0, largest, 1))
        return cls(shift, np.where(stats.varies & (scale > 0), scale, 1))

    def scaler(self) -> StandardScaler:
        """The stock transformer that does this."""
        scaler = StandardScaler()
        scaler.mean_, scaler.scale_, scaler.n_features_in_ = self.shift, self.scale, len(self.shift)
        return scaler

    def apply(self, graph: Graph, values: Value) -> Value:
        return _stretch(graph, graph.op.Div, _add(graph, values, -self.shift), self.scale)

    def undo(self, graph: Graph, features: Value) -> Value:
        return _add(graph, _stretch(graph, graph.op.Mul, features, self.scale), self.shift)

    def unscale(self, weights: Array, biases: Array) -> tuple[Array, Array]:
        """Linear functions of the features, (k, features) and (k,), as functions of the values."""
        slopes = weights / self.scale
        return slopes, biases - slopes @ self.shift


# ONNX Runtime drops an Add of a lone 0 and a Mul or Div by a lone 1, and judges that in float32.


def _add(graph: Graph, values: Value, terms: Array) -> Value:
    if not terms.any():
        return values
    operator = graph.op.Sum if np.abs(terms).max() < 1e-30 else graph.op.Add
    return operator(values, _constant_like(graph, terms, values))


def _stretch(graph: Graph, operator: Callable[..., Value], values: Value, factors: Array) -> Value:
    if (factors == 1).all():
        return values
    if np.abs(factors - 1).max() < 1e-6:
        values, factors = operator(values, _constant_like(graph, np.array([0.5]), values)), 2 * factors
    return operator(values, _constant_like(graph, factors, values))


def _constant_like(graph: Graph, values: Array, like: Value) -> Value:
    assert like.dtype is not None
    return graph.constant(values[0] if (values == values[0]).all() else values, like.dtype.numpy())
