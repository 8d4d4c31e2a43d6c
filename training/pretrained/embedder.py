"""A job's encoder. It remembers what it made of each picture or text, so no fold encodes one again."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import IMAGES, STRINGS, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.graph import Graph, Value
from modelkiln.training.pretrained.loading import Network
from modelkiln.training.pretrained.pictures import VisionTransformer
from modelkiln.training.pretrained.text import SentenceTransformer

EMBEDDING = "embedding"
CHUNK_PICTURES, CHUNK_TEXTS = 2, 32  # the tensors of more pictures would not stay in the processor's cache

Cell = int | None
"""What is encoded of a row: the text in this column of `strings` or, for None, the picture."""


def encoded_cells(signature: Signature) -> list[Cell]:
    if signature.image:
        return [None]
    return [i for i, column in enumerate(signature.strings) if column.type == "text" and not column.unused]


def values_of(batch: Batch, cell: Cell) -> Array:
    return batch[IMAGES] if cell is None else batch[STRINGS][:, cell]


class Embedder:
    """Turns pictures or texts into embeddings, by the very graph that a version gets."""

    def __init__(self, network: Network, signature: Signature, threads: int) -> None:
        """Of the signature, only the images' shape and range matter."""
        self.network, self.entry = network, network.entry
        self._image, self._threads = signature.image, threads
        self._known: dict[Hashable, Array] = {}
        self._lock = threading.Lock()

    def embed(self, values: Array, progress: Callable[[float], None] = lambda _: None) -> Array:
        """The embeddings, float32 (n, features), of images in the signature's units, or of texts."""
        if self._image:
            keys = [hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in values]
        else:
            keys = values.tolist()
        with self._lock:
            new = {key: row for row, key in enumerate(keys) if key not in self._known}
            if new:
                self._known.update(zip(new, self._encode(values, list(new.values()), progress), strict=True))
        return np.array([self._known[key] for key in keys], np.float32).reshape(-1, self.entry.features)

    def _encode(self, values: Array, rows: list[int], progress: Callable[[float], None]) -> Array:
        """Each thread takes chunks of its own, which keeps the cores busier than sharing each product."""
        runtime, step = self._runtime, CHUNK_PICTURES if self._image else CHUNK_TEXTS

        def encode(start: int) -> Array:
            chunk = values[rows[start : start + step]]
            batch = (
                {IMAGES: chunk.astype(np.float32, copy=False)} if self._image else {STRINGS: chunk[:, None]}
            )
            return runtime.run(batch)[EMBEDDING]

        parts = []
        with ThreadPoolExecutor(self._threads) as pool:
            for done, part in enumerate(pool.map(encode, range(0, len(rows), step))):
                parts.append(part)
                progress(done * step / len(rows))
        return np.concatenate(parts)

    @cached_property
    def _runtime(self) -> Runtime:
        graph = Graph()
        if self._image:
            embedding = self.build_images(graph, graph.input(IMAGES, np.float32, *self._image.shape))
        else:
            graph.input(STRINGS, object, 1)
            embedding = self.build_text(graph, 0)
        return Runtime(graph.finish({EMBEDDING: embedding}).SerializeToString(), row_bytes=graph.row_bytes())

    def release(self) -> None:
        """Free the session. Should a new value come, it is opened again."""
        vars(self).pop("_runtime", None)

    def build_images(self, graph: Graph, images: Value) -> Value:
        """`embed` in ONNX operators. All the models in a graph share them."""

        def inline() -> Value:
            assert isinstance(self.network, VisionTransformer)
            assert self._image is not None
            black, white = self._image.pixel_range
            above_black = graph.op.Sub(images, graph.constant(black, np.float32))
            return self.network.build(
                graph, graph.op.Div(above_black, graph.constant(white - black, np.float32))
            )

        return graph.once(_input(None), inline)

    def build_text(self, graph: Graph, position: int) -> Value:
        """The same, for this column of `strings`."""
        assert isinstance(self.network, SentenceTransformer)
        return graph.once(_input(position), partial(self.network.build, graph, position))

    def declare_inputs(self, graph: Graph, signature: Signature) -> None:
        """Make the embeddings inputs of this graph, which then holds no encoder. `HeadRuntime` runs it."""
        for cell in encoded_cells(signature):
            graph.once(_input(cell), partial(graph.input, _input(cell), np.float32, self.entry.features))


def _input(cell: Cell) -> str:
    return f"{EMBEDDING}_{cell}"


class HeadRuntime(Runtime):
    """Runs the part of a model's graph that follows its encoder, on the embeddings that the job has made."""

    def __init__(
        self, model: bytes, embedder: Embedder, signature: Signature, *, row_bytes: int, threads: int
    ) -> None:
        super().__init__(model, row_bytes=row_bytes, threads=threads)
        self._embedder, self._cells = embedder, encoded_cells(signature)

    def _feeds(self, batch: Batch) -> Batch:
        feeds = super()._feeds(batch)
        return feeds | {_input(cell): self._embedder.embed(values_of(feeds, cell)) for cell in self._cells}
