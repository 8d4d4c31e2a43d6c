"""Linear maps, and the step from a classifier's scores to its probabilities."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value

MAX_SHIFT = 100
"""In units of a column's scale. Folding a larger one, such as a timestamp's, would cancel digits."""
MAX_SCALE = 1e100  # within this factor of 1, a folded weight neither overflows nor underflows


def affine(graph: Graph, x: Value, weights: Array, bias: npt.ArrayLike) -> Value:
    """x @ weights + bias, in the precision of x. Weights are (features, k), or (features,) for (n,).

    Scaling that leads straight to x is folded into the weights and the bias, so that it costs nothing.
    """
    assert x.dtype is not None
    dtype = x.dtype.numpy()
    matrix, bias = weights.reshape(len(weights), -1), np.ravel(bias)
    if dtype == np.float64:
        x, shift, scale = _before_scaling(graph, x, len(matrix))
        matrix = matrix / scale[:, None]
        bias = bias + shift @ matrix
    product = graph.op.Gemm(x, graph.constant(matrix, dtype), graph.constant(bias, dtype))
    return graph.reshape_rows(product) if weights.ndim == 1 else product


class Unscaled(NamedTuple):
    """A matrix as (values + shift) ÷ scale."""

    values: Value
    shift: Array
    scale: Array


def _before_scaling(graph: Graph, x: Value, width: int) -> Unscaled:
    """Trace a matrix back through the scaling of its columns, as far as folding that loses no precision."""
    node, as_it_is = x.producer(), Unscaled(x, np.zeros(width), np.ones(width))
    if node and node.op_type == "Concat" and node.attributes.get_int("axis") == 1:
        blocks = [(block, _width(block)) for block in node.inputs if block]
        if not all(block_width for _, block_width in blocks):
            return as_it_is
        values, shifts, scales = zip(*(_before_scaling(graph, *block) for block in blocks), strict=True)
        if values == tuple(node.inputs):
            return as_it_is
        return Unscaled(graph.side_by_side(list(values)), np.concatenate(shifts), np.concatenate(scales))
    division = _by_constant(x, "Div", width)
    if not division:
        return as_it_is
    shifted, scale = division
    if not ((scale > 1 / MAX_SCALE) & (scale < MAX_SCALE)).all():
        return as_it_is
    addition = _by_constant(shifted, "Add", width)
    if addition and (np.abs(addition[1]) <= MAX_SHIFT * scale).all():
        return Unscaled(*addition, scale)
    return Unscaled(shifted, np.zeros(width), scale)


def _by_constant(value: Value, operator: str, width: int) -> tuple[Value, Array] | None:
    """The operands, if the value is that operator on a matrix and a constant for each of its columns."""
    node = value.producer()
    if not node or node.op_type != operator:
        return None
    matrix, constant = node.inputs
    if not matrix or not constant or constant.const_value is None or _width(matrix) != width:
        return None
    return matrix, np.broadcast_to(constant.const_value.numpy().ravel(), width)


def _width(matrix: Value) -> int:
    """A matrix's number of columns, or 0 where that is not known."""
    width = matrix.shape[1] if matrix.shape and len(matrix.shape) == 2 else 0
    return width if isinstance(width, int) else 0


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
