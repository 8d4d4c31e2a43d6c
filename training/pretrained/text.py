"""The text encoder: a BERT whose tokens are averaged (Reimers and Gurevych, 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from modelkiln.models.pretrained.listing import EncoderEntry
from modelkiln.models.pretrained.tokens import MARKS, METADATA_KEY, PADDING, tokens_input
from modelkiln.training.graph import Graph, Value, placeholder
from modelkiln.training.pretrained.layers import Layers, Weights

EPSILON = 1e-12
VOCABULARY = "embeddings.word_embeddings.weight"


@dataclass
class SentenceTransformer:
    """Its features have a length of 1, and are zeros for a blank text."""

    entry: EncoderEntry
    weights: Weights
    tokenizer_json: str

    def build(self, graph: Graph, position: int) -> Value:
        """Add an input for the tokens of this column of `strings`, and return its features: (n, features).

        Each different text is encoded by itself. So none pays for the padding to a longer one, and its
        features are the same to the last bit in any batch, as a tree's thresholds need.
        """
        op, width = graph.op, self.entry.features
        graph.metadata[METADATA_KEY] = self.tokenizer_json
        tokens = graph.input(tokens_input(position), np.int64, self.entry.max_tokens)
        unique: Any = op.Unique(tokens, axis=0, sorted=0, _outputs=3)
        texts, _, places = unique
        padding = graph.indexes(PADDING)

        def encode(op: Any, index: Value, running: Value) -> tuple[Value, Value]:
            row = op.Gather(texts, index)
            layers = Layers(graph, op, self.weights, self.entry.heads, EPSILON)
            return op.Identity(running), self._encode(layers, op.Compress(row, op.Greater(row, padding)))

        body = graph.loop_body(encode, [], [placeholder("features", np.float32, width)])
        encoded = op.Loop(op.Squeeze(op.Shape(texts, end=1)), graph.constant(True, bool), body=body)
        features = op.Gather(encoded, places)
        features.dtype, features.shape = ir.DataType.FLOAT, ir.Shape(["rows", width])
        return features

    def _encode(self, layers: Layers, ids: Value) -> Value:
        """From one text's tokens to its features."""
        graph, op, width = layers.graph, layers.op, self.entry.features
        first, count = graph.indexes([0]), op.Shape(ids)
        words = op.Cast(op.Gather(layers.constant(VOCABULARY), ids), to=ir.DataType.FLOAT)
        places = op.Slice(layers.constant("embeddings.position_embeddings.weight"), first, count)
        sentence = graph.constant(self.weights["embeddings.token_type_embeddings.weight"][0], np.float32)
        x = layers.norm("embeddings.LayerNorm", op.Unsqueeze(op.Add(op.Add(words, sentence), places), first))
        for layer in (f"encoder.layer.{i}" for i in range(self.entry.layers)):
            queries, keys, values = (
                layers.linear(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value")
            )
            mixed = layers.attention(queries, keys, values, width)
            x = op.Add(layers.linear(f"{layer}.attention.output.dense", mixed), x)
            x = layers.norm(f"{layer}.attention.output.LayerNorm", x)
            change = layers.feed_forward(f"{layer}.intermediate.dense", f"{layer}.output.dense", x)
            x = layers.norm(f"{layer}.output.LayerNorm", op.Add(change, x))
        mean = op.ReduceMean(x, graph.indexes([0, 1]), keepdims=0)
        has_words = op.Cast(op.Greater(count, graph.indexes([MARKS])), to=ir.DataType.FLOAT)
        return op.Mul(op.LpNormalization(mean, axis=0), has_words)
