"""Distances, kernels, and the sums over them that kernel methods predict with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.metrics.pairwise import pairwise_kernels

from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights, deviation, mean
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.affine import affine

LARGEST = 1e100
FAR = 1e15  # still finite in float32 when squared and summed


def overflowed() -> Invalid:
    return Invalid(
        "The kernel's values overflowed. Scale the columns, or lower `params.gamma` or `params.degree`.",
        code="diverged",
    )


def squared_distances(
    graph: Graph, x: Value, vectors: Array, *, factor: float = 1, dtype: npt.DTypeLike = np.float64
) -> Value:
    """factor · |x − z|² for each vector z. Rounding can take one a little past zero."""
    op = graph.op
    # Distances do not depend on the origin, so centre in float64 before any cast.
    centre = vectors.mean(axis=0)
    vectors = vectors - centre
    far = FAR * (max(1, np.abs(vectors).max()) if dtype == np.float64 else 1)
    x = op.Clip(op.Sub(x, graph.constant(centre)), graph.constant(-far), graph.constant(far))
    # |x − z|² = [x, |x|², 1] · [−2z, 1, |z|²]: one product, with no further pass over the matrix.
    x = op.Concat(x, op.ReduceSumSquare(x, graph.indexes([1])), axis=1)
    x = op.Pad(x, graph.indexes([0, 0, 0, 1]), graph.constant(1))
    terms = np.vstack([-2 * vectors.T, np.ones(len(vectors)), np.square(vectors).sum(axis=1)])
    return op.MatMul(graph.cast(x, dtype), graph.constant(factor * terms, dtype))


@dataclass(frozen=True)
class Kernel:
    """A kernel function with all its parameters settled."""

    kernel: str
    gamma: float
    degree: int
    coef0: float

    @classmethod
    def choose(cls, params: KernelMethod, x: Array, weights: Weights = None) -> "Kernel":
        variance = mean(x.var(axis=1), weights) + deviation(x.mean(axis=1), weights) ** 2  # of all values
        gamma = params.gamma or 1 / (x.shape[1] * variance or 1)
        default_coef0 = 1.0 if params.kernel == "poly" else 0.0
        coef0 = default_coef0 if params.coef0 is None else params.coef0
        return cls(params.kernel, float(gamma), params.degree, coef0)

    def arguments(self) -> dict[str, Any]:
        """The parameters as keyword arguments of a scikit-learn estimator."""
        return vars(self)

    def check_range(self, x: Array) -> None:
        """Raise `Invalid` unless sums of squares of the kernel's values are finite."""
        if self.kernel == "poly":
            largest = self.gamma * np.einsum("ij,ij->i", x, x).max() + abs(self.coef0)
            if largest > LARGEST ** (1 / self.degree):
                raise overflowed()

    def matrix(self, x: Array, vectors: Array) -> Array:
        return np.asarray(pairwise_kernels(x, vectors, self.kernel, filter_params=True, **self.arguments()))

    @property
    def precisions(self) -> list[npt.DTypeLike]:
        """The types to try for a classifier's graph. A kernel other than `rbf` could overflow float32."""
        return [np.float32, np.float64] if self.kernel == "rbf" else [np.float64]

    def expansion(
        self, graph: Graph, x: Value, vectors: Array, weights: Array, bias: Array, dtype: npt.DTypeLike
    ) -> Value:
        """K(x, vectors) @ weights + bias."""
        if self.kernel == "linear":
            return affine(graph, x, vectors.T @ weights, bias)
        return affine(graph, self.gram(graph, x, vectors, dtype), weights, bias)

    def gram(self, graph: Graph, x: Value, vectors: Array, dtype: npt.DTypeLike) -> Value:
        """`matrix` in ONNX operators."""
        op = graph.op
        if self.kernel == "rbf":
            gram = op.Exp(squared_distances(graph, x, vectors, factor=-self.gamma, dtype=dtype))
        elif self.kernel == "linear":
            gram = op.MatMul(graph.cast(x, dtype), graph.constant(vectors.T, dtype))
        else:
            inner = affine(graph, graph.cast(x, dtype), self.gamma * vectors.T, self.coef0)
            poly = self.kernel == "poly"
            gram = op.Pow(inner, graph.constant(self.degree, dtype)) if poly else op.Tanh(inner)
        return gram
