"""The picture encoder as torch modules, so that it can be trained further.

`training/pretrained/pictures.py` is the same network in ONNX operators, and exports the changed weights.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from modelkiln.models.pretrained.listing import PATCH
from modelkiln.training.pretrained.pictures import EPSILON, VisionTransformer, resizing_matrix


class Stem(nn.Module):
    """From pictures, (n, c, h, w) between 0 and 1, to tokens. Only the patches' filters are learned."""

    def __init__(self, network: VisionTransformer, height: int, width: int) -> None:
        super().__init__()
        side = network.entry.side
        self.proj = nn.Conv2d(3, network.entry.features, PATCH, PATCH)
        fixed = resizing_matrix(height, side), resizing_matrix(width, side).T, network.positions
        self.down, self.across, self.positions, self.class_token = (
            nn.Buffer(torch.tensor(values), persistent=False) for values in (*fixed, network.class_token)
        )

    def forward(self, images: Tensor) -> Tensor:
        pixels = 2 * (self.down @ images @ self.across).expand(-1, 3, -1, -1) - 1
        patches = self.proj(pixels).flatten(2).transpose(1, 2) + self.positions
        return torch.cat([self.class_token.expand(len(images), -1, -1), patches], dim=1)


class Block(nn.Module):
    """Attention and a feed-forward layer, each after a normalisation and added to its input."""

    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(features, EPSILON), nn.LayerNorm(features, EPSILON)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(features, 3 * features), "proj": nn.Linear(features, features)}
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(features, 4 * features), "fc2": nn.Linear(4 * features, features)}
        )

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*by_head.unbind())
        attended: Tensor = self.attn["proj"](mixed.transpose(1, 2).flatten(2))
        x = x + attended
        change: Tensor = self.mlp["fc2"](functional.gelu(self.mlp["fc1"](self.norm2(x))))
        return x + change


class Pooling(nn.LayerNorm):
    """The class token, normalised."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[:, 0])


def as_torch(network: VisionTransformer, size: tuple[int, int]) -> nn.Sequential:
    """The stem, the blocks and the pooling, for pictures of this height and width."""
    entry = network.entry
    blocks = (Block(entry.features, entry.heads) for _ in range(entry.layers))
    layers = nn.Sequential(Stem(network, *size), *blocks, Pooling(entry.features, EPSILON))
    for prefix, layer in zip(_prefixes(network), layers, strict=True):
        layer.load_state_dict(
            {name: torch.tensor(network.weights[prefix + name]) for name in layer.state_dict()}
        )
    return layers


def from_torch(network: VisionTransformer, layers: nn.Sequential) -> VisionTransformer:
    """The network with the weights that its modules from `as_torch` have now."""
    changed = {
        prefix + name: values.cpu().numpy()
        for prefix, layer in zip(_prefixes(network), layers, strict=True)
        for name, values in layer.state_dict().items()
    }
    return VisionTransformer(network.entry, network.weights | changed)


def _prefixes(network: VisionTransformer) -> list[str]:
    return ["patch_embed.", *(f"blocks.{i}." for i in range(network.entry.layers)), "norm."]
