"""Builds ONNX graphs from standard operators."""

import math
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from onnx_ir import Value
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import GraphBuilder

from modelkiln.models.artifact.manifest import PREDICTION, SAMPLE
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Signature
from modelkiln.models.common.errors import Invalid
from modelkiln.models.trees.forest import TREE_OPSET

__all__ = ["IR_VERSION", "OPSET", "Graph", "Operators", "Tensors", "Value", "placeholder"]

# onnx's defaults are newer than what ONNX Runtime accepts.
OPSET, ML_OPSET, IR_VERSION = 21, 4, 10
ML = "ai.onnx.ml"
MAX_WEIGHT_BYTES = 2_000_000_000  # a protobuf ends at 2 GiB

Tensors = dict[str, Value]
"""A graph's inputs or outputs by name: the counterpart of a `Batch`."""


def _element_type(dtype: npt.DTypeLike) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def placeholder(name: str, dtype: npt.DTypeLike, *shape: int | None) -> Value:
    """An input or an output of a loop's body."""
    return ir.val(name, _element_type(dtype), ir.Shape(shape))


class Operators(Protocol):
    """Each attribute is an ONNX operator, which adds a node and returns its output."""

    def __getattr__(self, name: str) -> Callable[..., Value]: ...


class Graph:
    """An ONNX graph under construction: `graph.op.Add(a, b)`, and `graph.ml` for `ai.onnx.ml`."""

    def __init__(self) -> None:
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="modelkiln")
        self._builder = GraphBuilder(self._graph)
        self.op: Operators = self._builder.op
        self._weight_bytes = 0
        self._shared: dict[Hashable, Value] = {}
        self.metadata: dict[str, str] = {}

    @property
    def ml(self) -> Operators:
        return self._builder.opset(ML, self._graph.opset_imports.setdefault(ML, ML_OPSET))

    def tree_ensemble(self, x: Value, attributes: dict[str, Any]) -> Value:
        """Add a `TreeEnsemble`. Only a graph that has one asks for the later `ai.onnx.ml` that it needs."""
        self._graph.opset_imports[ML] = TREE_OPSET
        return self.ml.TreeEnsemble(x, **attributes)

    def input(self, name: str, dtype: npt.DTypeLike, *row_shape: int, rows: str = "rows") -> Value:
        return self._builder.input(name, _element_type(dtype), [rows, *row_shape])

    def declare_inputs(self, signature: Signature) -> Tensors:
        """Add the inputs that a signature describes. Every model in the graph reads these."""
        if signature.image:
            return {IMAGES: self.input(IMAGES, np.float32, *signature.image.shape)}
        parts = (NUMBERS, np.float64, signature.numbers), (STRINGS, object, signature.strings)
        return {name: self.input(name, dtype, len(columns)) for name, dtype, columns in parts if columns}

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike = np.float64) -> Value:
        return self.weights(np.array(values, dtype=dtype, order="C"))

    def weights(self, array: npt.NDArray[Any]) -> Value:
        """A constant that is not copied, so it has to stay as it is until the graph is finished."""
        self._weight_bytes += array.nbytes
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            raise Invalid(
                "The model's weights are past 2 GB, the most that one ONNX file holds. Use fewer rows or "
                "features, or smaller `params`.",
                code="model_too_large",
            )
        name = f"constant_{len(self._graph.initializers)}"
        if array.dtype != object:
            return self._builder.initializer(ir.tensor(array), name)
        # A tensor built from the protobuf keeps its strings byte for byte.
        return self._builder.initializer(ir.tensor(onnx.numpy_helper.from_array(array, name)), name)

    def once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """What `build` adds, the first time that this key is asked for, and the same value after that."""
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]

    def indexes(self, values: npt.ArrayLike) -> Value:
        return self.constant(values, np.int64)

    def cast(self, value: Value, dtype: npt.DTypeLike) -> Value:
        wanted = _element_type(dtype)
        return value if value.dtype == wanted else self.op.Cast(value, to=wanted)

    def columns(self, matrix: Value, positions: list[int]) -> Value:
        assert matrix.shape is not None
        if matrix.shape[1] == len(positions) and positions == list(range(len(positions))):
            return matrix
        return self.op.Gather(matrix, self.indexes(positions), axis=1)

    def reshape_rows(self, value: Value, *row_shape: int) -> Value:
        """Give each row this shape; with none, each row becomes a scalar."""
        return self.op.Reshape(value, self.indexes([0, *row_shape]))  # 0 keeps the rows

    def side_by_side(self, matrices: list[Value]) -> Value:
        return matrices[0] if len(matrices) == 1 else self.op.Concat(*matrices, axis=1)

    def loop_body(self, step: Callable[..., Any], inputs: list[Value], outputs: list[Value]) -> ir.Graph:
        """Trace a `Loop`'s body from `step(op, iteration, running, *inputs) -> (running, *outputs)`."""

        def scoped(op: Any, *arguments: Value) -> Any:
            op.builder.push_module("loop")  # or its values get the names of the outer graph's
            return step(op, *arguments)

        inputs = [placeholder("iteration", np.int64), placeholder("running", bool), *inputs]
        return self._builder.subgraph(scoped, inputs, [placeholder("still_running", bool), *outputs])

    def only_if(self, condition: Value, value: Value, change: Callable[[Operators], Value]) -> Value:
        """`change(op)` where a scalar condition holds, and else `value`. Both have one type and shape."""

        def branch(step: Callable[[Any], Value]) -> ir.Graph:
            def scoped(op: Any) -> Value:
                op.builder.push_module("branch")  # as for a loop's body
                return step(op)

            return self._builder.subgraph(scoped, [], [Value(type=value.type, shape=value.shape)])

        return self.op.If(
            condition, then_branch=branch(change), else_branch=branch(lambda op: op.Identity(value))
        )

    def row_bytes(self) -> int:
        """The size of the largest tensor that grows with the rows, per row."""
        values = [*self._graph.inputs, *(output for node in self._graph for output in node.outputs)]
        return max(
            math.prod(size for size in value.shape[1:] if isinstance(size, int))
            * (4 if value.dtype == ir.DataType.FLOAT else 8)
            for value in values
            if value.shape and not isinstance(value.shape[0], int)
        )

    def finish(self, outputs: Tensors) -> onnx.ModelProto:
        """Name the outputs, and return the checked model."""
        for name, value in outputs.items():
            output = self.op.Identity(value)
            assert output.shape is not None
            rows = "samples" if name.startswith(SAMPLE) and PREDICTION in outputs else "rows"
            output.shape = ir.Shape([rows, *output.shape[1:]])
            self._builder.add_output(output, name)
        for node in self._graph.all_nodes():
            node.metadata_props.clear()
        model = ir.Model(
            self._graph, ir_version=IR_VERSION, producer_name="modelkiln", metadata_props=self.metadata
        )
        proto: onnx.ModelProto = ir.to_proto(RemoveUnusedNodesPass()(model).model)
        onnx.checker.check_model(proto)
        return proto
