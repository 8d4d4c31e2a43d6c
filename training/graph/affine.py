"""Linear maps, and the step from a classifier's scores to its probabilities."""

import numpy as np
import numpy.typing as npt

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value


def affine(graph: Graph, x: Value, weights: Array, bias: npt.ArrayLike) -> Value:
    """x @ weights + bias, in the precision of x. Weights are (features, k), or (features,) for (n,)."""
    assert x.dtype is not None
    dtype = x.dtype.numpy()
    matrix = weights.reshape(len(weights), -1)
    product = graph.op.Gemm(x, graph.constant(matrix, dtype), graph.constant(np.ravel(bias), dtype))
    return graph.reshape_rows(product) if weights.ndim == 1 else product


def softmax_head(graph: Graph, scores: Value, inverse_temperature: float = 1) -> dict[str, Value]:
    """A classifier's outputs. Scores are (n, classes) or, as the second class's lead over the first, (n,)."""
    logits = scores = graph.cast(scores, np.float64)
    if len(scores.shape or ()) == 1:
        logits = graph.op.Mul(
            graph.reshape_rows(scores, 1), graph.constant([-inverse_temperature / 2, inverse_temperature / 2])
        )
    elif inverse_temperature != 1:
        logits = graph.op.Mul(scores, graph.constant(inverse_temperature))
    return {PROBABILITIES: graph.op.Softmax(logits, axis=1), SCORES: scores}
