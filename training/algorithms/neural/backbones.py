"""The networks that `fine_tune` starts from, without their heads: an encoder, or a version's `lenet`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.neural import stored_lenet, torch_utils
from modelkiln.training.algorithms.neural.export import channels_first, translate
from modelkiln.training.algorithms.neural.vision_transformer import as_torch, from_torch
from modelkiln.training.core.contract import Base
from modelkiln.training.core.job_spec import BaseVersion
from modelkiln.training.graph import Graph, Value
from modelkiln.training.pretrained.pictures import VisionTransformer


class Backbone(ABC):
    """Turns images into features, by blocks of which the last few can be trained."""

    default_layers: int
    default_rate: float

    def __init__(self, name: str, blocks: list[nn.Module], scale: Array, shift: Array) -> None:
        """The first block takes `pixels * scale + shift`. Both broadcast over (h, w, c)."""
        self.name, self.blocks = name, blocks
        self._scale, self._shift = scale.astype(np.float32), shift.astype(np.float32)

    def scaled(self, images: Tensor) -> Tensor:
        """Return images, (n, c, h, w) in their own units, as the first block takes them."""
        pixels = images.permute(0, 2, 3, 1) * torch.from_numpy(self._scale) + torch.from_numpy(self._shift)
        return pixels.permute(0, 3, 1, 2)

    def build(self, graph: Graph, images: Value) -> Value:
        """Add the scaling and the blocks to the graph, with the weights that they have now."""
        scale, shift = (graph.constant(values, np.float32) for values in (self._scale, self._shift))
        return self._build_blocks(graph, graph.op.Add(graph.op.Mul(images, scale), shift))

    def portable(self, head: nn.Linear) -> dict[str, Any]:
        return {"pixel_scale": self._scale, "pixel_shift": self._shift} | self._portable_blocks(head)

    @abstractmethod
    def default_epochs(self, rows: int) -> int: ...

    @abstractmethod
    def _build_blocks(self, graph: Graph, scaled: Value) -> Value: ...

    @abstractmethod
    def _portable_blocks(self, head: nn.Linear) -> dict[str, Any]: ...


class EncoderBackbone(Backbone):
    """A block is one of the transformer's. The first has the stem in it, and the last the pooling."""

    default_layers, default_rate = 3, 1e-4

    def __init__(self, network: VisionTransformer, image: ImageInput) -> None:
        self._network, self._layers = network, as_torch(network, image.shape[:2])
        stem, *blocks, pooling = self._layers
        blocks[0] = nn.Sequential(stem, blocks[0])
        blocks[-1] = nn.Sequential(blocks[-1], pooling)
        black, white = image.pixel_range
        scale = np.array(1 / (white - black))
        super().__init__(network.entry.name, blocks, scale, np.array(-black * scale))

    def default_epochs(self, rows: int) -> int:
        return min(max(round(60 / math.sqrt(rows)), 2), 10)

    def _build_blocks(self, graph: Graph, scaled: Value) -> Value:
        return from_torch(self._network, self._layers).build(graph, scaled)

    def _portable_blocks(self, head: nn.Linear) -> dict[str, Any]:
        weights = from_torch(self._network, self._layers).weights
        weights |= {f"head.{name}": values.numpy() for name, values in head.state_dict().items()}
        return {"repository": self._network.entry.repository, "weights": weights}


class LeNetBackbone(Backbone):
    """A block is a convolution or a dense layer, with all that follows it up to the next."""

    default_rate = 1e-3

    def __init__(self, version: BaseVersion, signature: Signature) -> None:
        own, new = version.manifest.signature.image, signature.image
        assert own is not None
        assert new is not None
        same_units = own.in_same_units(new.pixel_range) and not signature.reading.pictures
        ends = np.multiply.outer((new if same_units else own).pixel_range, np.ones(own.shape))
        try:
            model = onnx.load_from_string(version.onnx.read_bytes())
            layers = stored_lenet.read_layers(model)
            scaled_ends = stored_lenet.first_layer_inputs(model, ends.astype(np.float32))
            torch_utils.infer(nn.Sequential(*layers), torch.from_numpy(scaled_ends))
        except Exception as error:  # an imported file may claim anything, and these libraries raise anything
            message = f"`params.base`: the graph of {quote(version.name)} is not that of a `lenet`."
            raise Invalid(message, code="unsuitable_base") from error
        blocks = list[nn.Sequential]()
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                blocks.append(nn.Sequential())
            blocks[-1].append(layer)
        self._layers, self.default_layers = nn.Sequential(*layers), len(blocks)
        # Any scaling is linear in each pixel, so black and white settle it.
        (black, white), (low, high) = new.pixel_range, scaled_ends.transpose(0, 2, 3, 1).astype(float)
        scale = (high - low) / (white - black)
        super().__init__(version.name, list(blocks), scale, low - black * scale)

    def default_epochs(self, rows: int) -> int:
        return min(max(round(600 / math.sqrt(rows)), 2), 50)

    def _build_blocks(self, graph: Graph, scaled: Value) -> Value:
        return translate(graph, self._layers, channels_first(graph, scaled))

    def _portable_blocks(self, head: nn.Linear) -> dict[str, Any]:
        return torch_utils.portable(nn.Sequential(*self._layers, head))


def backbone_of(base: Base, signature: Signature) -> Backbone:
    """Return a fresh copy of the base's network, for images of this signature."""
    assert signature.image is not None
    if isinstance(base, BaseVersion):
        return LeNetBackbone(base, signature)
    return EncoderBackbone(base, signature.image)
