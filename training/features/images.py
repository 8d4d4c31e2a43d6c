"""Pixels as features."""

from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import IMAGES, ImageInput
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.features.base import Features, Supervision
from modelkiln.training.features.scaling import IN_WORDS, ColumnStats, Method, Scaling
from modelkiln.training.graph import Graph, Tensors, Value


class ImageFeatures(Features):
    """Scaled pixels: flat rows, or whole images for a convolution."""

    def __init__(self, image: ImageInput, method: Method, spec: FeatureSpec) -> None:
        self.image, self._method, self._keep_origin = image, method, spec.origin == "fixed"
        if spec.convolves and not spec.scalable:
            self._method = "none"
        self.layout = []
        self._pixels = image.row_size
        self._dtype = np.float32 if spec.convolves else np.float64
        self._row_shape = image.shape if spec.convolves else (self._pixels,)

    def _flat(self, images: Array) -> Array:
        """The images as flat rows, in a copy that the scaler may overwrite."""
        return images.reshape(len(images), -1).astype(self._dtype)

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        if self._method == "standard":
            pixels = batch[IMAGES].reshape(-1, self._pixels)
            stats = ColumnStats.of(pixels, supervision.weights(len(pixels)))
        else:  # pixels share their units, so all are stretched alike: from black to white
            stats = ColumnStats.of(np.outer(self.image.pixel_range, np.ones(self._pixels)))
        self.scaling = Scaling.choose(stats, self._method, keep_origin=self._keep_origin)
        return self.transform(batch)

    def transform(self, batch: Batch) -> Array:
        features: Array = self.portable().transform(self._flat(batch[IMAGES]), copy=False)
        return features.reshape(-1, *self._row_shape)

    def treatments(self) -> dict[str, str]:
        height, width, channels = self.image.shape
        kind = "grey" if channels == 1 else "colour"
        return {"image": f"{height} × {width} {kind} pixels, {IN_WORDS[self._method]}"}

    def portable(self) -> Any:
        return self.scaling.scaler()

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        pixels = graph.cast(graph.reshape_rows(inputs[IMAGES], self._pixels), self._dtype)
        return graph.reshape_rows(self.scaling.apply(graph, pixels), *self._row_shape)

    def restore(self, features: Array, *, snap: bool) -> Batch:
        images = self.portable().inverse_transform(self._flat(features), copy=False)
        images = images.reshape(-1, *self.image.shape)
        return {IMAGES: images.clip(*self.image.pixel_range) if snap else images}

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        pixels = graph.cast(self.scaling.undo(graph, graph.reshape_rows(features, self._pixels)), np.float32)
        if snap:
            black, white = (graph.constant(end, np.float32) for end in self.image.pixel_range)
            pixels = graph.op.Clip(pixels, black, white)
        return {IMAGES: graph.reshape_rows(pixels, *self.image.shape)}
