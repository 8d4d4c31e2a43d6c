"""Pictures and free text as the features of a pretrained encoder."""

from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.signature import IMAGES, STRINGS, Input
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import Weights
from modelkiln.models.jobs.recipe import Scale
from modelkiln.training.features.base import Feature, Features, Supervision
from modelkiln.training.features.encoders import Encoder
from modelkiln.training.features.scaling import ColumnStats, Scaling
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.pretrained.embedder import Embedder

VARIANCE = 16
"""Of an embedding's features together. At this, the usual penalties suit a few hundred rows."""


def _scaling(embeddings: Array, weights: Weights, scale: Scale, spec: FeatureSpec) -> Scaling:
    """By default all features are stretched alike, which keeps the distances that the encoder learned."""
    width, keep_origin = embeddings.shape[1], spec.origin == "fixed"
    if spec.trees:
        return Scaling.none(width)
    stats = ColumnStats.of(embeddings.astype(float), weights)
    if scale != "auto":
        return Scaling.choose(stats, scale, keep_origin=keep_origin)
    spread = np.sqrt(np.square(stats.deviation).sum() / VARIANCE) if stats.varies.any() else 1.0
    return Scaling(np.zeros(width) if keep_origin else stats.mean, np.full(width, spread))


class TextEmbeddings(Encoder):
    """A text column's embeddings. In the pickle, its step takes an embedding in place of each text."""

    source = STRINGS

    def __init__(
        self,
        column: Input,
        position: int,
        texts: Array,
        weights: Weights,
        embedder: Embedder,
        scale: Scale,
        spec: FeatureSpec,
    ) -> None:
        """`position` is the column's in `strings`."""
        self.columns, self._position, self._embedder = [column], position, embedder
        self._scaling = _scaling(embedder.embed(texts), weights, scale, spec)
        numbers = range(1, embedder.entry.features + 1)
        self.layout = [Feature(f"{column.name}: feature {i}", column.name, "embedding") for i in numbers]
        stack = FunctionTransformer(np.ravel), FunctionTransformer(np.stack)
        self.transformer = make_pipeline(*stack, self._scaling.scaler())

    def treatment(self, position: int) -> str:
        return f"{len(self.layout)} features from the encoder {self._embedder.entry.name}"

    def scaling(self) -> Scaling:
        return self._scaling

    def transform_into(self, features: Array, values: Array) -> None:
        features[:] = (self._embedder.embed(values[:, 0]) - self._scaling.shift) / self._scaling.scale

    def build(self, graph: Graph, values: Value) -> Value:
        """The encoder reads the column's tokens, which are an input of their own, and not `values`."""
        embeddings = self._embedder.build_text(graph, self._position)
        return self._scaling.apply(graph, graph.cast(embeddings, np.float64))


class ImageEmbeddings(Features):
    """The embeddings of pictures. No picture can be made from them again."""

    restorable = False

    def __init__(self, embedder: Embedder, scale: Scale, spec: FeatureSpec) -> None:
        self._embedder, self._scale, self._spec = embedder, scale, spec
        self.layout = []

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        embeddings = self._embedder.embed(batch[IMAGES])
        self.scaling = _scaling(embeddings, supervision.weights(len(embeddings)), self._scale, self._spec)
        return self._scaled(embeddings)

    def transform(self, batch: Batch) -> Array:
        return self._scaled(self._embedder.embed(batch[IMAGES]))

    def _scaled(self, embeddings: Array) -> Array:
        return np.asarray((embeddings - self.scaling.shift) / self.scaling.scale)

    def treatments(self) -> dict[str, str]:
        entry = self._embedder.entry
        return {"image": f"{entry.features} features from the encoder {entry.name}"}

    def portable(self) -> Any:
        return self.scaling.scaler()

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        embeddings = self._embedder.build_images(graph, inputs[IMAGES])
        return self.scaling.apply(graph, graph.cast(embeddings, np.float64))

    def restore(self, features: Array, *, snap: bool) -> Batch:
        raise NotImplementedError("An embedding gives no picture back.")

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        raise NotImplementedError("An embedding gives no picture back.")
