"""Estimates what a row costs from the graph alone. A measured time would differ from server to server."""

import math
from typing import Any

# Nanoseconds on one core, for rows that differ little from one to the next.
TREE, WEIGHT, ACTIVATION, LOOP_STEP = 1.2, 0.1, 4, 20_000


def nanoseconds_per_row(model: bytes) -> float:
    """About how long one row of a batch takes in the graph's trees, matrices and loops."""
    import onnx  # it is large, and a server's own process does without

    from modelkiln.models.artifact.onnx_walk import walk

    graph = onnx.load_model_from_string(model)
    matrices = [tensor.dims for tensor in walk(graph, onnx.TensorProto) if len(tensor.dims) > 1]
    total = sum(WEIGHT * math.prod(shape) + ACTIVATION * sum(shape) for shape in matrices)
    return total + sum(map(_of_node, walk(graph, onnx.NodeProto)))


def _of_node(node: Any) -> float:
    if node.op_type == "Loop":
        return LOOP_STEP
    lists = {attribute.name: attribute.ints or attribute.floats for attribute in node.attribute}
    if node.op_type.startswith("TreeEnsemble"):
        trees = len(lists.get("tree_roots") or set(lists["nodes_treeids"]))
        levels = math.log2(1 + len(lists["nodes_featureids"]) / trees)
        return TREE * trees * levels**2  # a larger tree has longer paths, and misses the cache on more steps
    return len(lists.get("support_vectors", ()))
