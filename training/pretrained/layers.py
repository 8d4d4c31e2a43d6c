"""The layers that every transformer has, in ONNX operators."""

from dataclasses import dataclass

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.training.graph import Graph, Operators, Value

Weights = dict[str, Array]
"""A network's weights, under the names that they have in its file."""


@dataclass
class Layers:
    """Adds layers to a graph, or to a loop's body in it. Their tensors are (n, tokens, features)."""

    graph: Graph
    op: Operators
    weights: Weights
    heads: int
    epsilon: float

    def constant(self, name: str, *, transposed: bool = False) -> Value:
        """A weight, which the graph holds once however many columns use it."""
        values = self.weights[name].T if transposed else self.weights[name]
        return self.graph.once((id(self.weights), name), lambda: self.graph.weights(values))

    def linear(self, name: str, x: Value) -> Value:
        product = self.op.MatMul(x, self.constant(f"{name}.weight", transposed=True))
        return self.op.Add(product, self.constant(f"{name}.bias"))

    def norm(self, name: str, x: Value) -> Value:
        scale, shift = self.constant(f"{name}.weight"), self.constant(f"{name}.bias")
        return self.op.LayerNormalization(x, scale, shift, axis=-1, epsilon=self.epsilon)

    def feed_forward(self, widen: str, narrow: str, x: Value) -> Value:
        return self.linear(narrow, self.op.Gelu(self.linear(widen, x)))

    def attention(self, queries: Value, keys: Value, values: Value, features: int) -> Value:
        """Scaled dot-product attention with several heads (Vaswani and others, 2017)."""
        op, graph, width = self.op, self.graph, features // self.heads
        split = graph.indexes([0, 0, self.heads, width])  # 0 keeps an axis

        def by_head(x: Value, order: list[int]) -> Value:
            return op.Transpose(op.Reshape(x, split), perm=order)

        scores = op.MatMul(by_head(queries, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
        shares = op.Softmax(op.Mul(scores, graph.constant(width**-0.5, np.float32)), axis=-1)
        mixed = op.Transpose(op.MatMul(shares, by_head(values, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return op.Reshape(mixed, graph.indexes([0, 0, features]))
