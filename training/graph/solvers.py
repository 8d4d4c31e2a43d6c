"""A linear solver, a lasso solver and Gram-Schmidt, which run for each row. ONNX has no operator for them."""

from typing import Any

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value, placeholder
from modelkiln.training.graph.affine import affine

RHO, RELAXATION = 0.3, 1.8  # ADMM's penalty and over-relaxation, for atoms of length 1
STEPS_A_ROUND, MAX_ROUNDS, TOLERANCE = 10, 1000, 1e-8


def solve_positive(graph: Graph, augmented: Value, size: int) -> Value:
    """Solve A z = b for each row: z, (n, size), from [A b], (n, size, size + 1).

    A is positive definite, so Gauss-Jordan elimination needs no search for pivots.
    """
    op: Any = graph.op  # Split has two outputs
    for row in range(size):  # each step drops the column that it has cleared
        pivots, rest = op.Split(augmented, graph.indexes([1, size - row]), axis=2, _outputs=2)
        place = graph.indexes([row])
        scaled = op.Div(op.Gather(rest, place, axis=1), op.Gather(pivots, place, axis=1))
        is_pivot = graph.constant(np.arange(size)[:, None] == row, bool)
        augmented = op.Where(is_pivot, scaled, op.Sub(rest, op.Mul(pivots, scaled)))
    return graph.reshape_rows(augmented, size)


def lasso(graph: Graph, x: Value, atoms: Array, penalty: float) -> Value:
    """The codes z that minimise ½ |x − z · atoms|² + penalty · |z|₁.

    ADMM (Boyd et al. 2011) runs on one state, of which z is the soft threshold, until every row converges.
    """
    op, count = graph.op, len(atoms)
    inverse = np.linalg.inv(atoms @ atoms.T + RHO * np.eye(count))
    offset = affine(graph, x, RELAXATION * atoms.T @ inverse, np.zeros(count))
    mix = graph.constant(RELAXATION * RHO * inverse)
    low, high = graph.constant(-penalty / RHO), graph.constant(penalty / RHO)
    relaxation, tolerance, one = graph.constant(RELAXATION), graph.constant(TOLERANCE), graph.constant(1)
    row_size = op.Add(op.ReduceL1(offset, graph.indexes([1])), one)

    def one_round(op: Any, _: Value, __: Value, state: Value) -> tuple[Value, Value]:
        for _step in range(STEPS_A_ROUND):
            clipped = op.Clip(state, low, high)
            codes = op.Sub(state, clipped)
            move = op.Sub(op.Gemm(op.Sub(codes, clipped), mix, offset), op.Mul(codes, relaxation))
            state = op.Add(state, move)
        return op.Greater(op.ReduceMax(op.Div(op.Abs(move), row_size), keepdims=0), tolerance), state

    before, after = (placeholder(name, np.float64, None, count) for name in ("state", "next_state"))
    body = graph.loop_body(one_round, [before], [after])
    state = op.Loop(graph.indexes(MAX_ROUNDS), graph.constant(True, bool), offset, body=body)
    state.type, state.shape = offset.type, offset.shape
    return op.Sub(state, op.Clip(state, low, high))


def orthonormal_rows(graph: Graph, op: Any, matrices: Value, count: int) -> Value:
    """Make the `count` rows of each matrix orthonormal, by modified Gram-Schmidt.

    `op` adds the nodes, so that they can be in a loop's body.
    """
    done, rest = [], matrices
    for left in reversed(range(count)):
        row = rest
        if left:
            row, rest = op.Split(rest, graph.indexes([1, left]), axis=1, _outputs=2)
        done.append(op.Div(row, op.ReduceL2(row, graph.indexes([2]))))
        if left:
            rest = op.Sub(rest, op.Mul(op.ReduceSum(op.Mul(rest, done[-1]), graph.indexes([2])), done[-1]))
    orthonormal: Value = op.Concat(*done, axis=1)
    return orthonormal
