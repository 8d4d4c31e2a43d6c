"""One-vs-one voting.

A class's score is the pairs that it wins, plus its summed confidence squeezed into (−1/3, 1/3) to break
ties. Decision values are in the order (0, 1), (0, 2), ..., (1, 2), ..., and a positive one is a vote for the
pair's first class. For two classes, the one decision value is the score.
"""

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value


def tally(decisions: Array, classes: int) -> Array:
    """Class scores, (n, classes), from decision values, (n, pairs)."""
    votes, confidence = np.zeros((2, len(decisions), classes))
    for first, own in enumerate(np.split(decisions, np.cumsum(range(classes - 1, 1, -1)), axis=1)):
        votes[:, first] += (own >= 0).sum(axis=1)
        votes[:, first + 1 :] += own < 0
        confidence[:, first] += own.sum(axis=1)
        confidence[:, first + 1 :] -= own
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))


def as_table(of_pairs: Array, classes: int) -> Array:
    """A (classes, classes) matrix with each pair's value above the diagonal."""
    table = np.zeros((classes, classes), of_pairs.dtype)
    table[np.triu_indices(classes, 1)] = of_pairs
    return table


def vote(graph: Graph, decisions: Value, classes: int) -> Value:
    """`tally` in ONNX operators."""
    if classes == 2:
        return graph.reshape_rows(decisions)
    places = as_table(np.arange(classes * (classes - 1) // 2), classes)
    return vote_by_table(graph, graph.op.Gather(decisions, graph.constant(places, np.int32), axis=1), classes)


def vote_by_table(graph: Graph, decisions: Value, classes: int) -> Value:
    """Class scores from the decision values above the diagonal of (n, classes, classes)."""
    op = graph.op

    def row_sums_less_column_sums(table: Value) -> Value:
        above = op.Trilu(table, graph.indexes(1))
        first, second = (op.ReduceSum(above, graph.indexes([axis]), keepdims=0) for axis in (2, 1))
        return op.Sub(first, second)

    decisions = graph.cast(decisions, np.float64)
    first_wins = graph.cast(op.GreaterOrEqual(decisions, graph.constant(0)), np.float64)
    # Class i is the second in i pairs, and wins those that their first does not.
    votes = op.Add(row_sums_less_column_sums(first_wins), graph.constant(np.arange(classes)))
    confidence = row_sums_less_column_sums(decisions)
    squeezed = op.Div(confidence, op.Mul(op.Add(op.Abs(confidence), graph.constant(1)), graph.constant(3)))
    return op.Add(votes, squeezed)
