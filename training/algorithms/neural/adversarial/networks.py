"""A GAN's two networks, for images and for tables. Both work on rows scaled to about ±1."""

import math
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from modelkiln.models.catalog.networks import Gan
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.neural.export import channels_last, translate
from modelkiln.training.graph import Graph, Value

COARSEST_SIDE = 4
SLOPE = 0.2


class Generator(nn.Module):
    """Runs its layers on standard normal noise and conditions. A subclass makes a row of their outputs."""

    layers: nn.Sequential
    """They take the first `latent_dim` numbers of the noise, followed by the conditions."""
    min_noise: Tensor
    """The instance noise that remains when the rest has been annealed away."""

    def __init__(self, latent_dim: int) -> None:
        super().__init__()
        self.latent_dim = self.noise_width = latent_dim

    def code(self, noise: Tensor, conditions: Tensor) -> Tensor:
        """Return the input of `layers`."""
        return torch.cat([noise[:, : self.latent_dim], conditions], dim=1)

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        return cast(Tensor, self.layers(self.code(noise, conditions)))

    def build(self, graph: Graph, noise: Value, conditions: Value) -> Value:
        code = graph.side_by_side([graph.columns(noise, list(range(self.latent_dim))), conditions])
        return translate(graph, self.layers, code)


def pyramid(height: int, width: int, channels: int, at_least: int = 8) -> list[tuple[int, int, int]]:
    """The shapes of the feature maps, from the finest, at half the image's size, to the coarsest."""
    halvings = max(1, math.ceil(math.log2(max(height, width) / COARSEST_SIDE)))
    return [
        (
            max(at_least, channels >> (halvings - level)),
            math.ceil(height / 2**level),
            math.ceil(width / 2**level),
        )
        for level in range(1, halvings + 1)
    ]


def kernel_size(height: int, width: int) -> tuple[int, int]:
    """Return the size that halves a side, rounding up, and doubles it back, at stride 2 and padding 1."""
    return 4 - height % 2, 4 - width % 2


class ImageGenerator(Generator):
    """A DCGAN generator (Radford, Metz and Chintala, 2016), for images of any size."""

    def __init__(self, shape: tuple[int, ...], n_conditions: int, params: Gan) -> None:
        super().__init__(params.latent_dim)
        height, width, colours = shape
        self.min_noise = torch.zeros(1)
        shapes = [*reversed(pyramid(height, width, params.width)), (colours, height, width)]
        self.layers = nn.Sequential(nn.Linear(self.latent_dim + n_conditions, math.prod(shapes[0])))
        self.layers.append(nn.Unflatten(1, shapes[0]))
        # The convolutions work channels-last, and an activation whose gradient is laid out otherwise is slow.
        self.layers[-1].register_forward_hook(
            lambda _, __, maps: maps.contiguous(memory_format=torch.channels_last)
        )
        for (depth, _, _), (filters, *sides) in pairwise(shapes):
            double = nn.ConvTranspose2d(depth, filters, kernel_size(*sides), stride=2, padding=1)
            self.layers.extend([nn.BatchNorm2d(depth), nn.ReLU(inplace=True), double])
        self.layers.append(nn.Tanh())

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        return super().forward(noise, conditions).permute(0, 2, 3, 1)

    def build(self, graph: Graph, noise: Value, conditions: Value) -> Value:
        return channels_last(graph, super().build(graph, noise, conditions))


class TableGenerator(Generator):
    """A dense generator, which draws numbers as offsets from the centre of their cluster.

    A category is the largest of its column's outputs, each plus a number of the noise.
    """

    centres: Tensor

    def __init__(self, rows: Array, one_hot: list[slice], centres: Array, params: Gan) -> None:
        super().__init__(params.latent_dim)
        (n_conditions, features), units = centres.shape, params.width
        self._sizes = [group.stop - group.start for group in one_hot]
        self._numbers = numbers = features - sum(self._sizes)
        self.noise_width += features - numbers
        self.centres = nn.Buffer(torch.tensor(centres * (np.arange(features) < numbers)))
        # Against values that fall on a grid, such as 0 and 1, a sharp discriminator wins and teaches nothing.
        self.min_noise = torch.full([features], 0.25)
        for i, values in enumerate(rows[:, :numbers].T):
            steps = np.diff(np.unique(values))
            self.min_noise[i] *= float(np.median(steps)) if len(steps) else 1
        last = nn.Linear(units, features)
        last.bias.data[numbers:] = torch.from_numpy(np.log(rows[:, numbers:].mean(axis=0)) / 2)
        first = nn.Linear(self.latent_dim + n_conditions, units)
        self.layers = nn.Sequential(first, nn.ReLU(), nn.Linear(units, units), nn.ReLU(), last)

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        outputs = super().forward(noise, conditions) + conditions @ self.centres
        if not self._sizes:
            return outputs
        numbers, logits = outputs[:, : self._numbers], outputs[:, self._numbers :]
        logits = logits + noise[:, self.latent_dim : self.noise_width]
        if not self.training:
            return torch.cat([numbers, logits], dim=1)
        return torch.cat([numbers, *map(_straight_through_argmax, logits.split(self._sizes, dim=1))], dim=1)

    def build(self, graph: Graph, noise: Value, conditions: Value) -> Value:
        outputs = super().build(graph, noise, conditions)
        rows: Value = graph.op.Gemm(conditions, graph.constant(self.centres.numpy(), np.float32), outputs)
        if self._sizes:
            jitter = graph.columns(noise, list(range(self.latent_dim, self.noise_width)))
            rows = graph.op.Add(rows, graph.op.Pad(jitter, graph.indexes([0, self._numbers, 0, 0])))
        return rows


def _straight_through_argmax(logits: Tensor) -> Tensor:
    """One-hot, with the gradient of the softmax (the straight-through estimator)."""
    soft = logits.softmax(dim=1)
    return soft - soft.detach() + nn.functional.one_hot(logits.argmax(dim=1), logits.shape[1])


class _FlattenChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Verdict(NamedTuple):
    """What a discriminator makes of some rows."""

    realness: Tensor
    classes: Tensor
    """(rows, 2 × classes): a logit for each class of real rows, and then for each class of generated ones."""


class Discriminator(nn.Module):
    """Gives the logit that a row is real: one output for the row, plus one for each of its conditions.

    That is Miyato and Koyama's projection (2018), whose cost hardly grows with the classes.
    """

    def __init__(self, row_shape: tuple[int, ...], n_conditions: int, width: int, classes: int = 0) -> None:
        super().__init__()
        self._sizes = [1, n_conditions, 2 * classes]
        self.layers = nn.Sequential()
        if len(row_shape) == 1:
            for inputs in row_shape[0], width:
                self.layers.extend([nn.Linear(inputs, width), nn.LeakyReLU(SLOPE)])
        else:
            height, across, colours = row_shape
            shapes = [(colours, height, across), *pyramid(height, across, width)]
            for (depth, *sides), (filters, _, _) in pairwise(shapes):
                halve = nn.Conv2d(depth, filters, kernel_size(*sides), stride=2, padding=1)
                self.layers.extend([halve, nn.LeakyReLU(SLOPE)])
            self.layers.extend(
                [_FlattenChannelsLast(), nn.Linear(math.prod(shapes[-1]), width), nn.LeakyReLU(SLOPE)]
            )
        self.layers.append(nn.Linear(width, sum(self._sizes)))

    def forward(self, rows: Tensor, conditions: Tensor | None = None) -> Verdict:
        logits = self.layers(rows.permute(0, 3, 1, 2) if rows.ndim == 4 else rows).float()
        realness, by_condition, classes = logits.split(self._sizes, dim=1)
        if conditions is not None:
            realness = realness + (by_condition * conditions).sum(dim=1, keepdim=True)
        return Verdict(realness[:, 0], classes)

    def compare(
        self, real: Tensor, fake: Tensor, conditions: Tensor | None = None
    ) -> tuple[Verdict, Verdict]:
        """Judge two batches in one pass, through which no gradient reaches the generator."""
        both = self(torch.cat([real, fake.detach()]), None if conditions is None else conditions.repeat(2, 1))
        on_real, on_fake = map(Verdict, *(part.chunk(2) for part in both))
        return on_real, on_fake
