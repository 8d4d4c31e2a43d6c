"""From duels between pairs of classes to a score for each class.

A class's score is its duels won, plus its summed confidence squeezed into (−1/3, 1/3) to break ties. Duels
are in the order (0, 1), (0, 2), ..., (1, 2), ..., and a positive one is won by its first class. For two
classes, the one duel is the score.
"""

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value


def tally(duels: Array, classes: int) -> Array:
    """Scores, (n, classes), from duels, (n, pairs)."""
    votes, confidence = np.zeros((2, len(duels), classes))
    for first, own in enumerate(np.split(duels, np.cumsum(range(classes - 1, 1, -1)), axis=1)):
        votes[:, first] += (own >= 0).sum(axis=1)
        votes[:, first + 1 :] += own < 0
        confidence[:, first] += own.sum(axis=1)
        confidence[:, first + 1 :] -= own
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))


def as_table(of_pairs: Array, classes: int) -> Array:
    """(classes, classes), with each pair's value above the diagonal."""
    table = np.zeros((classes, classes), of_pairs.dtype)
    table[np.triu_indices(classes, 1)] = of_pairs
    return table


def vote(graph: Graph, duels: Value, classes: int) -> Value:
    """Scores from duels, (n, pairs)."""
    if classes == 2:
        return graph.reshape_rows(duels)
    places = as_table(np.arange(classes * (classes - 1) // 2), classes)
    return vote_by_table(graph, graph.op.Gather(duels, graph.constant(places, np.int32), axis=1), classes)


def vote_by_table(graph: Graph, duels: Value, classes: int) -> Value:
    """Scores from duels, (n, classes, classes), of which only those above the diagonal are read."""
    op = graph.op

    def as_first_less_as_second(table: Value) -> Value:
        above = op.Trilu(table, graph.indexes(1))
        first, second = (op.ReduceSum(above, graph.indexes([axis]), keepdims=0) for axis in (2, 1))
        difference: Value = op.Sub(first, second)
        return difference

    duels = graph.cast(duels, np.float64)
    first_wins = graph.cast(op.GreaterOrEqual(duels, graph.constant(0)), np.float64)
    # Class i is the second in i duels, and wins those that their first does not.
    votes = op.Add(as_first_less_as_second(first_wins), graph.constant(np.arange(classes)))
    confidence = as_first_less_as_second(duels)
    squeezed = op.Div(confidence, op.Mul(op.Add(op.Abs(confidence), graph.constant(1)), graph.constant(3)))
    scores: Value = op.Add(votes, squeezed)
    return scores
