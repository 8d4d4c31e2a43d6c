"""Distances from each row to some fixed ones."""

import numpy as np
import numpy.typing as npt

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value

FAR = 1e15  # still finite in float32 when squared and summed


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
    squares: Value = op.MatMul(graph.cast(x, dtype), graph.constant(factor * terms, dtype))
    return squares
