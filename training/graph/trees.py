"""Decision trees in a graph."""

import numpy as np
import onnx_ir as ir

from modelkiln.models.common.types import Array
from modelkiln.models.trees.forest import Forest
from modelkiln.training.graph import Graph, Value


def sum_of_leaves(graph: Graph, x: Value, forest: Forest) -> Value:
    """The forest's outputs: (rows, outputs) in float64."""
    assert x.shape is not None
    total = graph.tree_ensemble(graph.cast(x, np.float64), forest.onnx_attributes())
    total.dtype, total.shape = ir.DataType.DOUBLE, ir.Shape([x.shape[0], forest.outputs])
    return total


def mean_of_rows(graph: Graph, x: Value, forest: Forest, table: Array) -> Value:
    """The mean of the rows of `table` that the trees choose: each has an output, and its leaves are indexes.

    A leaf of `TreeEnsemble` holds one number, so the other way would be a copy of each tree for each column.
    """
    chosen = graph.op.Gather(graph.constant(table), graph.cast(sum_of_leaves(graph, x, forest), np.int64))
    return graph.op.ReduceMean(chosen, graph.indexes([1]), keepdims=0)
