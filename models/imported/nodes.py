"""Appends ONNX nodes to a model: the little that imports need of a graph builder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from modelkiln.models.common.types import Array
from modelkiln.models.trees.forest import TREE_OPSET

ML = "ai.onnx.ml"
OPSET, IR_VERSION = 21, 10


class Nodes:
    """Appends nodes to a model: a new one, or one that another converter began. Tensors go by their names."""

    def __init__(self, model: onnx.ModelProto | None = None) -> None:
        self.model = model or onnx.ModelProto(producer_name="modelkiln", graph=onnx.GraphProto(name="trees"))
        self.model.ir_version = max(self.model.ir_version, IR_VERSION)

    def _new_name(self) -> str:
        return f"modelkiln.{len(self.model.graph.node) + len(self.model.graph.initializer)}"

    def input(self, name: str, element: int, width: int) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, element, ["rows", width]))
        return name

    def add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        output = self._new_name()
        self.model.graph.node.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, values: Array) -> str:
        self.model.graph.initializer.append(numpy_helper.from_array(values, self._new_name()))
        return self.model.graph.initializer[-1].name

    def columns(self, matrix: str, places: Sequence[int]) -> str:
        return self.add("Gather", matrix, np.array(places, np.int64), axis=1)

    def output(self, tensor: str, name: str, element: int, *row_shape: int) -> None:
        self.model.graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self.model.graph.output.append(helper.make_tensor_value_info(name, element, ["rows", *row_shape]))

    def finish(self) -> onnx.ModelProto:
        """The model, with the operator sets that these nodes need."""
        opsets = {opset.domain: opset.version for opset in self.model.opset_import} | {"": OPSET}
        if any(node.op_type == "TreeEnsemble" for node in self.model.graph.node):
            opsets[ML] = TREE_OPSET
        del self.model.opset_import[:]
        self.model.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
        return self.model


def lookup_attributes(keys: Sequence[Any], values: Array, default: float) -> dict[str, Any]:
    """The attributes of a `LabelEncoder` from strings or float64 to float64."""
    is_text = isinstance(keys[0], str)
    return {
        "keys_strings" if is_text else "keys_tensor": keys if is_text else _doubles(keys),
        "values_tensor": _doubles(values),
        "default_tensor": _doubles([default]),
    }


def _doubles(values: Any) -> TensorProto:
    return numpy_helper.from_array(np.array(values, np.float64))
