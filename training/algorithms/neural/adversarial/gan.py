"""A generator trained against a discriminator (Goodfellow and others, 2014)."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim.swa_utils import update_bn

from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.catalog.networks import Gan
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.adversarial import networks
from modelkiln.training.algorithms.neural.adversarial.conditioning import Conditioning
from modelkiln.training.algorithms.neural.adversarial.history import History
from modelkiln.training.algorithms.neural.adversarial.networks import Generator
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value

INSTANCE_NOISE, NOISE_ENDS = 0.5, 0.7  # its first deviation, and the share of the steps by which it is gone
BETAS = (0.5, 0.999)
CHUNK_ROWS, BATCH_NORM_ROWS = 64, 1024
MAX_DONORS = 1000
JITTER = 0.01  # of a deviation: enough that rows which tie do not all get the same donor


def train(params: Gan, data: TrainingSet) -> Fit:
    missing = data.features.missing
    if missing is not None and missing.any():
        data = replace(data, x=_impute(data.x, missing, data.y, data.seed))
    x, one_hot = data.x, data.features.one_hot
    shift, scale = scaling = _scaling(x, one_hot)
    rows = x - shift.astype(x.dtype)
    rows /= scale.astype(x.dtype)
    rows = rows.astype(np.float32, copy=False)
    conditioning = Conditioning(rows, data.y, len(data.classes), data.seed)
    generator: Generator
    with torch_utils.seeded(data.seed, data.device):
        if x.ndim == 4:
            generator = networks.ImageGenerator(x.shape[1:], conditioning.width, params)
        else:
            generator = networks.TableGenerator(rows, one_hot, conditioning.centres(rows), params)
        generator, schedule = _fit(generator, params, torch.from_numpy(rows), conditioning, data)
    del rows

    @torch.no_grad()
    def draw(noise: Array, labels: Array | None = None) -> Batch:
        codes = torch.tensor(noise)
        indexes = torch.tensor([0] * len(noise) if labels is None else labels)
        conditions = conditioning.of_samples(codes, indexes)
        chunks = map(generator, codes.split(CHUNK_ROWS), conditions.split(CHUNK_ROWS))
        drawn = torch.cat(list(chunks)).numpy().astype(x.dtype)
        if not np.isfinite(drawn).all():
            raise diverged(params.learning_rate)
        return {SAMPLE: drawn * scale.astype(x.dtype) + shift.astype(x.dtype)}

    def build(graph: Graph, noise: Value, labels: Value | None = None) -> Tensors:
        drawn = generator.build(graph, noise, conditioning.build(graph, noise, labels))
        return {SAMPLE: scaling.undo(graph, graph.cast(drawn, x.dtype))}

    noise_width = generator.noise_width + 1  # the last number picks the cluster
    return Fit(
        reference=draw,
        builders=[build],
        portable=torch_utils.portable(generator.layers)
        | {name: values.numpy() for name, values in generator.named_buffers(recurse=False)}
        | {"latent_dim": params.latent_dim, "bounds": conditioning.bounds, "shift": shift, "scale": scale},
        details={"n_parameters": torch_utils.count_parameters(generator), **schedule},
        noise=noise_width,
        tolerance=1e-3,
        allowed_flips=0 if x.ndim == 4 else 0.01,
    )


def _impute(x: Array, missing: Array, y: Array, seed: int) -> Array:
    """Return a copy with each gap filled from the nearest row that has a value, of its class if possible.

    Preprocessing fills gaps with the mean, and a generator would draw that spike as if it were data. The
    numbers are the first features, and `missing` is (rows, numbers).
    """
    random, filled = np.random.default_rng(seed), x.copy()
    spread = np.ones(x.shape[1])
    spread[: missing.shape[1]] = x[:, : missing.shape[1]].std(axis=0)
    scaled = (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)
    for column in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        gaps, saved = missing[:, column], scaled[:, column].copy()
        scaled[:, column] = JITTER * random.normal(size=len(x))
        for label in np.unique(y[gaps]):
            alike = ~gaps & (y == label)
            donors = random.permutation(np.flatnonzero(alike if alike.any() else ~gaps))[:MAX_DONORS]
            recipients = np.flatnonzero(gaps & (y == label))
            nearest = pairwise_distances_argmin(scaled[recipients], scaled[donors])
            filled[recipients, column] = x[donors[nearest], column]
        scaled[:, column] = saved
    return filled


def _scaling(x: Array, one_hot: list[slice]) -> Scaling:
    """Scale pixels to the range of tanh, and a table's numbers to one standard deviation."""
    if x.ndim == 4:
        low, high = float(x.min()), float(x.max())
        return Scaling(np.array([(low + high) / 2]), np.array([(high - low) / 2 or 1]))
    shift, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    for group in one_hot:
        shift[group], scale[group] = 0, 1
    return Scaling(shift, scale)


def _fit(
    generator: Generator, params: Gan, x: Tensor, conditioning: Conditioning, data: TrainingSet
) -> tuple[Generator, dict[str, float]]:
    """Train against a discriminator. Return the generator's moving average, on the CPU, and the schedule."""
    steps, batch_size = (4000, 256) if x.ndim == 2 else (1500, 64 if math.prod(x.shape[1:3]) <= 1024 else 32)
    steps, batch_size, device = params.steps or steps, params.batch_size or batch_size, data.device
    discriminator = networks.Discriminator(tuple(x.shape[1:]), conditioning.width, params.width)
    min_noise = generator.min_noise.to(device)
    for network in generator, discriminator:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = torch_utils.moving_average(generator)
    generator_optimizer = torch_utils.adamw(generator, params.learning_rate, BETAS)
    discriminator_optimizer = torch_utils.adamw(discriminator, params.learning_rate, BETAS)
    history = History(data.monitor, steps, batch_size / len(x), params.learning_rate)

    for done in torch_utils.paced(steps, data.monitor):
        rows = torch.randint(len(x), [batch_size])
        real, conditions = x[rows].to(device), conditioning.of_rows(rows).to(device)
        fake = generator(torch.randn(batch_size, generator.noise_width, device=device), conditions)
        # Noise on both makes them overlap, so that a missed mode still pulls (Sønderby and others, 2017).
        noise_level = min_noise.clamp(min=INSTANCE_NOISE * (1 - done / NOISE_ENDS))
        real, fake = (batch + noise_level * torch.randn_like(batch) for batch in (real, fake))

        on_real, on_fake = discriminator(torch.cat([real, fake.detach()]), conditions.repeat(2, 1)).chunk(2)
        discriminator_loss = softplus(-on_real).mean() + softplus(on_fake).mean()
        torch_utils.take_step(discriminator_optimizer, discriminator_loss)
        loss = softplus(-discriminator(fake, conditions)).mean()
        torch_utils.take_step(generator_optimizer, loss)

        average.update_parameters(generator)
        history.add({"loss": loss.item(), "discriminator_loss": discriminator_loss.item()})
    history.flush()

    # The averaged weights need batch statistics of their own.
    averaged = cast(Generator, average.module.cpu())
    conditions = conditioning.of_rows(torch.randint(len(x), [BATCH_NORM_ROWS]))
    codes = averaged.code(torch.randn(BATCH_NORM_ROWS, averaged.noise_width), conditions)
    update_bn(codes.split(CHUNK_ROWS), averaged.layers)
    return averaged, {"steps": history.steps, "batch_size": batch_size, "learning_rate": params.learning_rate}
