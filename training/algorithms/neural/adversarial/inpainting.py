"""Fills the holes in an image, with a context encoder (Pathak and others, 2016) in the shape of a U-Net."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from modelkiln.models.artifact.manifest import PROJECTION, RECONSTRUCTION
from modelkiln.models.catalog.networks import Inpainting
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.images.holes import random_holes
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.adversarial.games import logistic_loss, non_saturating_loss
from modelkiln.training.algorithms.neural.adversarial.history import History
from modelkiln.training.algorithms.neural.adversarial.networks import Discriminator, kernel_size, pyramid
from modelkiln.training.algorithms.neural.export import channels_first, channels_last, translate
from modelkiln.training.algorithms.neural.loop import BETAS, one_cycle
from modelkiln.training.algorithms.neural.torch_utils import augmented
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value

CODE_SIZE, MIN_CHANNELS = 64, 16
WEIGHT_DECAY = 0.05
DISCRIMINATOR_RATE, DISCRIMINATOR_BETAS = 5e-4, (0.5, 0.999)
BATCH_NORM_BATCHES, CHUNK_ROWS = 32, 32


class UNet(nn.Module):
    """Halves an image down to a short code, and doubles that back up, adding the maps of each size.

    The code carries what the whole image shows, and the added maps what lies around a hole.
    """

    def __init__(self, shape: tuple[int, ...], channels: int) -> None:
        super().__init__()
        height, width, colours = shape
        shapes = pyramid(height, width, channels, at_least=MIN_CHANNELS)
        self.down, self.up = list[nn.Sequential](), list[nn.Sequential]()
        for (depth, *sides), (filters, _, _) in pairwise([(colours + 1, height, width), *shapes]):
            halve = nn.Conv2d(depth, filters, kernel_size(*sides), stride=2, padding=1, bias=False)
            self.down.append(nn.Sequential(halve, nn.BatchNorm2d(filters), nn.ReLU()))
        self.encode = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shapes[-1]), CODE_SIZE))
        self.decode = nn.Sequential(nn.Linear(CODE_SIZE, math.prod(shapes[-1])), nn.Unflatten(1, shapes[-1]))
        for (depth, _, _), (filters, *sides) in pairwise([*reversed(shapes), (colours, height, width)]):
            double = nn.ConvTranspose2d(depth, filters, kernel_size(*sides), stride=2, padding=1)
            self.up.append(nn.Sequential(double, nn.BatchNorm2d(filters), nn.ReLU()))
        del self.up[-1][1:]  # it gives the pixels
        self._registered = nn.ModuleList([*self.down, *self.up])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the code and all the pixels, for standardised images with NaN in their holes."""
        holes = images.isnan().any(dim=1, keepdim=True)
        maps = torch.cat([images.masked_fill(holes, 0), holes], dim=1)
        maps, skipped = maps.contiguous(memory_format=torch.channels_last), []
        for stage in self.down:
            maps = stage(maps)
            skipped.append(maps)
        code = self.encode(maps)
        maps = self.decode(code)
        for stage in self.up:
            maps = stage(skipped.pop() + maps)
        return code, maps

    def build(self, graph: Graph, images: Value) -> tuple[Value, Value]:
        """Compute `forward` in the graph."""
        op = graph.op
        holes = op.ReduceMax(graph.cast(op.IsNaN(images), np.float32), graph.indexes([1]))
        known = op.Where(graph.cast(holes, bool), graph.constant(0, np.float32), images)
        maps, skipped = op.Concat(known, holes, axis=1), []
        for stage in self.down:
            maps = translate(graph, stage, maps)
            skipped.append(maps)
        code = translate(graph, self.encode, maps)
        maps = translate(graph, self.decode, code)
        for stage in self.up:
            maps = translate(graph, stage, op.Add(skipped.pop(), maps))
        return code, maps


def train(params: Inpainting, data: TrainingSet) -> Fit:
    assert data.signature.image is not None
    black, white = data.signature.image.pixel_range
    mean, deviation = float(data.x.mean(dtype=float)), float(data.x.std(dtype=float)) or 1.0

    def standardised(x: Array) -> Tensor:
        return (torch_utils.as_tensor(x) - mean) / deviation

    with torch_utils.seeded(data.seed, data.device):
        network = UNet(data.x.shape[1:], params.width)
        steps = _fit(network, standardised(data.x), params, data)

    @torch.no_grad()
    def fill(x: Array) -> Batch:
        codes, drawn = map(torch.cat, zip(*map(network, standardised(x).split(CHUNK_ROWS)), strict=True))
        pixels = (drawn * deviation + mean).clamp(black, white).permute(0, 2, 3, 1).numpy()
        return {PROJECTION: codes.numpy(), RECONSTRUCTION: np.where(np.isnan(x), pixels, x)}

    def build(graph: Graph, x: Value) -> Tensors:
        op = graph.op
        shift, scale, low, high = (graph.constant(c, np.float32) for c in (mean, deviation, black, white))
        code, drawn = network.build(graph, channels_first(graph, op.Div(op.Sub(x, shift), scale)))
        pixels = channels_last(graph, op.Clip(op.Add(op.Mul(drawn, scale), shift), low, high))
        return {PROJECTION: code, RECONSTRUCTION: op.Where(op.IsNaN(x), pixels, x)}

    return Fit(
        reference=fill,
        builders=[build],
        portable={
            "mean": mean,
            "deviation": deviation,
            "down": list(map(torch_utils.portable, network.down)),
            "encode": torch_utils.portable(network.encode),
            "decode": torch_utils.portable(network.decode),
            "up": list(map(torch_utils.portable, network.up)),
        },
        details={"n_parameters": torch_utils.count_parameters(network), "steps": steps},
        tolerance=1e-3,
    )


def _fit(network: UNet, images: Tensor, params: Inpainting, data: TrainingSet) -> int:
    """Train on random holes, and leave the network on the CPU. Return the number of steps taken."""
    device, random, batch_size = data.device, np.random.default_rng(data.seed), params.batch_size
    _, colours, height, width = images.shape
    discriminator = Discriminator((height, width, colours), 0, params.width // 2)
    for each in network, discriminator:
        each.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch_utils.adamw(network, params.learning_rate, BETAS, WEIGHT_DECAY)
    discriminator_optimizer = torch_utils.adamw(discriminator, DISCRIMINATOR_RATE, DISCRIMINATOR_BETAS)
    history = History(data.monitor, params.steps, batch_size / len(images), params.learning_rate)

    def next_batch() -> tuple[Tensor, Tensor]:
        """Return whole images, and the same with holes."""
        real = augmented(images[torch.randint(len(images), [batch_size])], shift=True, mirror=params.mirror)
        holes = torch.from_numpy(random_holes(batch_size, height, width, random)).permute(0, 3, 1, 2)
        return real.to(device), real.masked_fill(holes, math.nan).to(device)

    for done in torch_utils.paced(params.steps, data.monitor):
        real, holed = next_batch()
        holes = holed.isnan()
        filled = network(holed)[1].where(holes, real)
        loss = error = (filled - real).abs().sum() / holes.sum()
        losses = {"loss": error.item()}
        # The error alone is least for a blur of all that a hole could hide.
        if params.adversarial:
            real, filled = real.permute(0, 2, 3, 1), filled.permute(0, 2, 3, 1)
            discriminator_loss = logistic_loss(*discriminator.compare(real, filled))
            torch_utils.take_step(discriminator_optimizer, discriminator_loss)
            loss = error + params.adversarial * non_saturating_loss(discriminator(filled))
            losses["discriminator_loss"] = discriminator_loss.item()
        optimizer.param_groups[0]["lr"] = params.learning_rate * one_cycle(done)
        torch_utils.take_step(optimizer, loss)
        history.add(losses)
    history.flush()
    update_bn((next_batch()[1] for _ in range(BATCH_NORM_BATCHES)), network)
    network.cpu().eval()
    return history.steps
