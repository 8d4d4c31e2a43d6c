"""Two stages of convolution and pooling, then dense layers (LeCun, Bottou, Bengio and Haffner, 1998)."""

import math
from dataclasses import asdict
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from modelkiln.models.catalog.networks import LeNet
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.export import channels_first, translate
from modelkiln.training.algorithms.neural.loop import OneCycle, fit_network
from modelkiln.training.algorithms.neural.objectives import objective_of
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value

MAX_FIRST_MAP, MAX_LAST_MAP = 48, 8  # pixels a side, which bound the work and the weights at any image size
# By stage, the least side that needs no padding. LeNet-5 has none, but takes its digits in a frame of 32.
UNPADDED, CLASSIC_UNPADDED = (20, 16), (32, 12)
WEIGHT_DECAY = 0.05
STANDARDISING_ROWS = 4096


def train(params: LeNet, data: TrainingSet) -> Fit:
    objective = objective_of(data, params.class_weight)
    schedule = _schedule(params, len(data.x))
    classic = params.variant == "classic"
    channels = params.channels or ([6, 16] if classic else [16, 32])
    hidden = params.hidden or ([120, 84] if classic else [128])
    images = torch_utils.as_tensor(data.x)
    standardise = _standardiser(images)
    with torch_utils.seeded(data.seed, data.device):
        body = _convolutions(images[:2], channels, classic=classic)
        widths = [body(images[:2]).shape[1], *hidden]
        body += _dense(widths, objective.outputs, params.dropout, classic=classic)
        body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        augment = partial(torch_utils.augmented, shift=params.augment, mirror=params.mirror)
        rows = torch.arange(len(images))
        fit_network(body, images, rows, objective, schedule, data, prepare=standardise, augment=augment)
    network = nn.Sequential(standardise, *body).eval()

    def build(parts: list[nn.Sequential], graph: Graph, x: Value) -> Tensors:
        x = channels_first(graph, x)
        for part in parts:
            x = translate(graph, part, x)
        return objective.build(graph, x)

    return Fit(
        reference=lambda x: objective.predict(torch_utils.infer(network, torch_utils.as_tensor(x))),
        # Centring inside the filters saves a pass, but loses digits where the pixels hardly differ.
        builders=[partial(build, [network]), partial(build, [nn.Sequential(standardise), body])],
        portable=torch_utils.portable(network) | objective.portable,
        details={
            "n_parameters": torch_utils.count_parameters(network),
            "channels": channels,
            "hidden": hidden,
            **asdict(schedule),
        },
        tolerance=1e-3,  # float32 sums of thousands of terms, in another order
    )


def _schedule(params: LeNet, rows: int) -> OneCycle:
    batch_size = 16 if rows < 256 else 32 if rows < 2048 else 64 if rows < 16_384 else 128
    return OneCycle(
        epochs=params.epochs or min(max(round(1200 / math.sqrt(rows)), 3), 100),
        batch_size=min(params.batch_size or batch_size, rows),
        learning_rate=params.learning_rate or (3e-3 if params.variant == "classic" else 1e-2),
        weight_decay=WEIGHT_DECAY,
    )


def _standardiser(images: Tensor) -> nn.Module:
    """Return a fixed layer that centres and scales each channel, whatever range the pixels come in."""
    variance, mean = torch.var_mean(images[:: math.ceil(len(images) / STANDARDISING_ROWS)], dim=(0, 2, 3))
    layer = nn.BatchNorm2d(len(mean), eps=1e-30, affine=False)
    # The layer scales before it subtracts, and only a power of two does that without rounding.
    deviation = variance.where(variance > 0, 1).sqrt().log2().round().exp2()
    layer.running_mean, layer.running_var = mean, deviation.square()
    return layer.eval()


def _convolutions(images: Tensor, channels: list[int], *, classic: bool) -> nn.Sequential:
    """Build both stages for the size of these images: large ones are strided, tiny ones not pooled."""
    layers = nn.Sequential()
    for stage, filters in enumerate(channels):
        _, depth, height, width = layers(images).shape
        stride = math.ceil(height / MAX_FIRST_MAP), math.ceil(width / MAX_FIRST_MAP)
        radius = max(2 if classic else 1, max(stride) - 1)
        # A stride that is not padded can stop short of the last pixels.
        padded = max(stride) > 1 or min(height, width) < (CLASSIC_UNPADDED if classic else UNPADDED)[stage]
        layers.append(
            nn.Conv2d(depth, filters, 2 * radius + 1, stride, radius if padded else 0, bias=classic)
        )
        down, across = (_pool_size(side, last=stage == 1) for side in layers(images).shape[2:])
        if classic:
            layers.extend([nn.Tanh(), nn.AvgPool2d((down, across), ceil_mode=True)])
        else:  # pooling first leaves a quarter of the values to normalise
            pool, norm = nn.MaxPool2d((down, across), ceil_mode=True), nn.BatchNorm2d(filters)
            norm.weight.requires_grad = False  # so it stays positive, and can be folded across the pooling
            layers.extend([pool, norm, nn.ReLU(inplace=True)])
    return layers.append(nn.Flatten())


def _pool_size(side: int, *, last: bool) -> int:
    if side < MAX_LAST_MAP:
        return 1
    return max(2, math.ceil(side / MAX_LAST_MAP)) if last else 2


def _dense(widths: list[int], outputs: int, dropout: float, *, classic: bool) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, units in pairwise(widths):
        if dropout:
            layers.append(nn.Dropout(dropout))
        layers.append(nn.Linear(inputs, units, bias=classic))
        layers.extend([nn.Tanh()] if classic else [nn.BatchNorm1d(units), nn.ReLU(inplace=True)])
    return layers.append(nn.Linear(widths[-1], outputs))
