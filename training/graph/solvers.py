"""Small problems that are solved for each row, since ONNX has no operator for them."""

from typing import Any, cast

import numpy as np
import onnx_ir as ir

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.affine import affine

STIFFNESS, RELAXATION = 0.3, 1.8  # of ADMM, for atoms of length 1
STEPS_A_ROUND, MAX_ROUNDS, SETTLED = 10, 1000, 1e-8


def solve_positive(graph: Graph, augmented: Value, size: int) -> Value:
    """z, (n, size), with A z = b, from [A b], (n, size, size + 1). A is positive definite, so Gauss-Jordan
    elimination needs no search for pivots."""
    op = graph.op
    for row in range(size):  # each step drops the column that it has cleared
        pivots, rest = op.Split(augmented, graph.indexes([1, size - row]), axis=2, _outputs=2)
        place = graph.indexes([row])
        scaled = op.Div(op.Gather(rest, place, axis=1), op.Gather(pivots, place, axis=1))
        is_pivot = graph.constant(np.arange(size)[:, None] == row, bool)
        augmented = op.Where(is_pivot, scaled, op.Sub(rest, op.Mul(pivots, scaled)))
    return graph.reshape_rows(augmented, size)


def lasso(graph: Graph, x: Value, atoms: Array, penalty: float) -> Value:
    """The codes z that minimise ½ |x − z · atoms|² + penalty · |z|₁, by ADMM (Boyd et al. 2011) on one state
    v, of which z is the soft threshold. The loop ends when every row has settled."""
    op, count = graph.op, len(atoms)
    inverse = np.linalg.inv(atoms @ atoms.T + STIFFNESS * np.eye(count))
    pull = affine(graph, x, RELAXATION * atoms.T @ inverse, np.zeros(count))
    mix = graph.constant(RELAXATION * STIFFNESS * inverse)
    low, high = graph.constant(-penalty / STIFFNESS), graph.constant(penalty / STIFFNESS)
    relaxation, settled, one = graph.constant(RELAXATION), graph.constant(SETTLED), graph.constant(1)
    row_size = op.Add(op.ReduceL1(pull, graph.indexes([1])), one)

    def one_round(op: Any, _: Value, __: Value, state: Value) -> tuple[Value, Value]:
        op.builder.push_module("lasso")  # or its values get the names of the outer graph's
        for _step in range(STEPS_A_ROUND):
            codes = op.Sub(state, clipped := op.Clip(state, low, high))
            move = op.Sub(op.Gemm(op.Sub(codes, clipped), mix, pull), op.Mul(codes, relaxation))
            state = op.Add(state, move)
        return op.Greater(op.ReduceMax(op.Div(op.Abs(move), row_size), keepdims=0), settled), state

    def value(name: str, kind: ir.DataType, *shape: int | None) -> Value:
        return Value(name=name, type=ir.TensorType(kind), shape=ir.Shape(shape))

    yes_or_no, number = ir.DataType.BOOL, ir.DataType.DOUBLE
    body = graph.builder.subgraph(
        one_round,
        [value("round", ir.DataType.INT64), value("going", yes_or_no), value("state", number, None, count)],
        [value("unsettled", yes_or_no), value("next_state", number, None, count)],
    )
    state = op.Loop(graph.indexes(MAX_ROUNDS), graph.constant(True, bool), pull, body=body)
    state.type, state.shape = pull.type, pull.shape
    return cast(Value, op.Sub(state, op.Clip(state, low, high)))
