"""Turns a NumPy function into ONNX operators, by running it on arrays that record what is done to them.

So a calculation of many small steps is written once. The first axis of every array counts the rows, and no
step may mix rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Value

OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.rint: "Round",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.minimum: "Min",
    np.maximum: "Max",
    np.matmul: "MatMul",
    np.less: "Less",
    np.greater: "Greater",
    np.isnan: "IsNaN",
}


class Traced(NDArrayOperatorsMixin):
    """A graph's value that behaves as an array of float64, or of the booleans that a comparison gives."""

    def __init__(self, graph: Graph, value: Value, probe: Array) -> None:
        """`probe` is one row of any values. NumPy works out each result's shape and type on it."""
        self.graph, self.value, self._probe, self.shape = graph, value, probe, probe.shape
        value.dtype, value.shape = ir.DataType.from_numpy(probe.dtype), ir.Shape(["rows", *probe.shape[1:]])

    @classmethod
    def input(cls, graph: Graph, name: str, *row_shape: int) -> "Traced":
        return cls(graph, graph.input(name, np.float64, *row_shape), np.ones((1, *row_shape)))

    def _then(self, value: Value, probe: Array) -> "Traced":
        return Traced(self.graph, value, np.ones_like(probe))

    def _number(self, operand: Any) -> Value:
        if isinstance(operand, Traced):
            return self.graph.cast(operand.value, np.float64)
        return self.graph.constant(operand)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Traced":
        assert method == "__call__"
        assert not options
        value = getattr(self.graph.op, OPERATORS[ufunc])(*map(self._number, operands))
        with np.errstate(all="ignore"):
            return self._then(value, ufunc(*map(_probe, operands)))

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
        op = self.graph.op
        if function is np.where:
            value = op.Where(arguments[0].value, *map(self._number, arguments[1:]))
            return self._then(value, np.where(*map(_probe, arguments)))
        if function is np.concatenate:
            value = op.Concat(*map(self._number, arguments[0]), **options)
            return self._then(value, np.concatenate(list(map(_probe, arguments[0])), **options))
        return NotImplemented

    def __getitem__(self, key: tuple[Any, ...]) -> "Traced":
        """Each axis after the first takes a slice, an array of positions, or None for a new axis."""
        graph, value = self.graph, self.value
        for axis, index in enumerate(key):
            if index is None:
                value = graph.op.Unsqueeze(value, graph.indexes([axis]))
            elif not isinstance(index, slice):
                value = graph.op.Gather(value, graph.indexes(index), axis=axis)
            elif index != slice(None):
                bounds = index.start or 0, index.stop or np.iinfo(np.int64).max, axis
                value = graph.op.Slice(value, *(graph.indexes([bound]) for bound in bounds))
        return self._then(value, self._probe[key])

    def reshape(self, rows: int, *row_shape: int) -> "Traced":
        probe = self._probe.reshape(rows, *row_shape)
        return self._then(self.graph.reshape_rows(self.value, *row_shape), probe)

    def transpose(self, *axes: int) -> "Traced":
        return self._then(self.graph.op.Transpose(self.value, perm=axes), self._probe.transpose(axes))

    def cumsum(self, axis: int) -> "Traced":
        return self._then(self.graph.op.CumSum(self.value, self.graph.indexes(axis)), self._probe)

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduce("ReduceSum", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduce("ReduceMin", axis, keepdims)

    def _reduce(self, operator: str, axis: int, keepdims: bool) -> "Traced":
        reduce = getattr(self.graph.op, operator)
        value = reduce(self._number(self), self.graph.indexes([axis]), keepdims=int(keepdims))
        return self._then(value, self._probe.sum(axis, np.float64, keepdims=keepdims))


def _probe(operand: Any) -> Any:
    return operand._probe if isinstance(operand, Traced) else operand
