"""The picture encoder: a vision transformer (Dosovitskiy and others, 2021)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from modelkiln.models.common.types import Array
from modelkiln.models.pretrained.listing import PATCH, EncoderEntry
from modelkiln.training.graph import Graph, Value
from modelkiln.training.pretrained.layers import Layers, Weights

EPSILON = 1e-6


def resizing_matrix(old: int, new: int) -> Array:
    """The (new, old) matrix that resizes along one axis. Unlike an operator, it is alike in any runtime."""
    return np.array(
        Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), Image.Resampling.BICUBIC)
    )


@dataclass
class VisionTransformer:
    """Its features are the final state of the class token."""

    entry: EncoderEntry
    weights: Weights

    @property
    def positions(self) -> Array:
        """What is added to each patch for its place, (patches, features), at the entry's `side`."""
        learned = self.weights["pos_embed"][0, 1:]
        grid = math.isqrt(len(learned))
        matrix = resizing_matrix(grid, self.entry.side // PATCH)
        resized = np.einsum("ai,bj,ijf->abf", matrix, matrix, learned.reshape(grid, grid, -1), optimize=True)
        return np.asarray(resized.reshape(-1, self.entry.features))

    @property
    def class_token(self) -> Array:
        """With its own position: (1, 1, features)."""
        return np.asarray(self.weights["cls_token"] + self.weights["pos_embed"][:, :1])

    def build(self, graph: Graph, images: Value) -> Value:
        """From float32 (n, h, w, c) between 0 and 1, of any size and grey or colour, to (n, features)."""
        op, features = graph.op, self.entry.features
        layers = Layers(graph, op, self.weights, self.entry.heads, EPSILON)
        x = self._tokens(layers, images)
        for block in (f"blocks.{i}" for i in range(self.entry.layers)):
            joined = layers.linear(f"{block}.attn.qkv", layers.norm(f"{block}.norm1", x))
            parts: Any = op.Split(joined, axis=-1, num_outputs=3, _outputs=3)
            queries, keys, values = parts
            x = op.Add(
                x, layers.linear(f"{block}.attn.proj", layers.attention(queries, keys, values, features))
            )
            normed = layers.norm(f"{block}.norm2", x)
            x = op.Add(x, layers.feed_forward(f"{block}.mlp.fc1", f"{block}.mlp.fc2", normed))
        return layers.norm("norm", op.Gather(x, graph.indexes(0), axis=1))

    def _tokens(self, layers: Layers, images: Value) -> Value:
        graph, op, features = layers.graph, layers.op, self.entry.features
        shape: Any = images.shape
        _, height, width, channels = shape
        side = self.entry.side

        def floats(values: Any) -> Value:
            return graph.constant(values, np.float32)

        x = op.Transpose(images, perm=[0, 3, 1, 2])
        if channels in (2, 4):  # the last is opacity
            channels -= 1
            x = op.Gather(x, graph.indexes(range(channels)), axis=1)
        if width != side:
            x = op.MatMul(x, floats(resizing_matrix(width, side).T))
        if height != side:
            x = op.MatMul(floats(resizing_matrix(height, side)), x)
        x = op.Sub(op.Mul(x, floats(2)), floats(1))  # it was trained on pixels between −1 and 1
        filters = self.weights["patch_embed.proj.weight"]
        if channels == 1:  # grey is the same value in all three
            filters = filters.sum(axis=1, keepdims=True)
        x = op.Conv(x, floats(filters), layers.constant("patch_embed.proj.bias"), strides=[PATCH, PATCH])
        patches = op.Transpose(graph.reshape_rows(x, features, (side // PATCH) ** 2), perm=[0, 2, 1])
        # A token of zeros in front becomes the class token, as the positions are added.
        padded = op.Pad(patches, graph.indexes([0, 1, 0, 0, 0, 0]))
        return op.Add(padded, floats(np.concatenate([self.class_token[0], self.positions])))
