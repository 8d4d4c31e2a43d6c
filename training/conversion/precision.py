"""Keeps a float64 graph as exact as scikit-learn, which prepares rows in float64 and splits them in float32.

A threshold lies midway between two values, so it is often a value that a real row has. There the last bit
decides the leaf.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.impute import SimpleImputer


def trees_of(estimator: Any) -> list[Any]:
    """The estimator's trees; none unless it is a scikit-learn tree, or made of those alone."""
    members = getattr(estimator, "estimators_", [estimator])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    return [member.tree_ for member in members] if all(hasattr(each, "tree_") for each in members) else []


def round_thresholds_down(estimator: Any) -> None:
    """Round the trees' thresholds down to ONNX's float32, so that they split every float32 as before."""
    for tree in trees_of(estimator):
        nearest = tree.threshold.astype(np.float32)
        tree.threshold[:] = np.where(nearest > tree.threshold, np.nextafter(nearest, -np.inf), nearest)


def fix_float64(model: onnx.ModelProto, steps: list[Any]) -> None:
    """Replace the imputers and tree ensembles of a float64 graph with nodes that match scikit-learn."""
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Imputer":
            nodes += _float64_imputer(node, steps)
        elif node.op_type.startswith("TreeEnsemble") and trees_of(steps[-1]):
            nodes += _float32_trees(node)
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _float32_trees(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Round the trees' input to float32, and widen a regressor's answer, which is always float32."""
    rows, answer = node.input[0], node.output[0]
    single, node.input[0] = f"{answer}.single", f"{answer}.rounded"
    nodes = [_cast(rows, single, TensorProto.FLOAT), _cast(single, node.input[0], TensorProto.DOUBLE), node]
    if node.op_type == "TreeEnsembleRegressor":
        node.output[0] = f"{answer}.leaves"
        nodes.append(_cast(node.output[0], answer, TensorProto.DOUBLE))
    return nodes


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)


def _float64_imputer(node: onnx.NodeProto, steps: list[Any]) -> list[onnx.NodeProto]:
    """An `Imputer` in other operators, since ONNX Runtime has none for float64."""
    stated = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if not np.isnan(stated.get("replaced_value_float", 0)):
        return [node]
    fill = np.array(stated["imputed_value_floats"])
    for step in steps:
        numeric = isinstance(step, SimpleImputer) and step.statistics_.dtype.kind == "f"
        if numeric and np.array_equal(step.statistics_.astype(np.float32), fill):
            fill = step.statistics_.astype(float)  # with all its digits
    values, gaps = f"{node.output[0]}.fill", f"{node.output[0]}.gaps"
    return [
        helper.make_node("Constant", [], [values], value=numpy_helper.from_array(fill)),
        helper.make_node("IsNaN", node.input, [gaps]),
        helper.make_node("Where", [gaps, values, node.input[0]], node.output),
    ]
