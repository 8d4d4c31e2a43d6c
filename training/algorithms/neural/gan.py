"""A generator trained against a discriminator (Goodfellow and others, 2014)."""

import math
from dataclasses import asdict, dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim.swa_utils import update_bn

from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.catalog.networks import Gan
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.gan_conditioning import Conditioning
from modelkiln.training.algorithms.neural.gan_imputation import impute_from_neighbours
from modelkiln.training.algorithms.neural.gan_networks import Discriminator, Generator, make_generator
from modelkiln.training.algorithms.neural.sample_quality import assess_samples
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value

INSTANCE_NOISE, NOISE_ENDS = 0.5, 0.7  # its first deviation, and the share of the steps by which it is gone
BETAS = (0.5, 0.999)
MIN_RECORDS, MAX_STEPS_PER_RECORD = 20, 25
CHUNK_ROWS, BATCH_NORM_ROWS = 64, 1024


@dataclass
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float


def train(params: Gan, data: TrainingSet) -> Fit:
    missing = data.features.missing
    if missing is not None and missing.any():
        data = replace(data, x=impute_from_neighbours(data.x, missing, data.y, data.seed))
    x, schedule = data.x, _schedule(params, data.x)
    shift, scale = scaling = _scaling(x, data.features.one_hot)
    rows = x - shift.astype(x.dtype)
    rows /= scale.astype(x.dtype)
    rows = rows.astype(np.float32, copy=False)
    conditioning = Conditioning(rows, data.y, len(data.classes), data.seed)
    with torch_utils.seeded(data.seed, data.device):
        generator = make_generator(params, rows, data.features.one_hot, conditioning)
        discriminator = Discriminator(x.shape[1:], conditioning.width, params.width)
        real = torch.from_numpy(rows)
        generator = _train_adversarially(generator, discriminator, real, conditioning, data, schedule)
    del rows, real

    @torch.no_grad()
    def draw(noise: Array, labels: Array | None = None) -> Batch:
        codes = torch.tensor(noise)
        indexes = torch.tensor([0] * len(noise) if labels is None else labels)
        conditions = conditioning.of_samples(codes, indexes)
        chunks = map(generator, codes.split(CHUNK_ROWS), conditions.split(CHUNK_ROWS))
        drawn = torch.cat(list(chunks)).numpy().astype(x.dtype)
        if not np.isfinite(drawn).all():
            raise diverged(schedule.learning_rate)
        return {SAMPLE: drawn * scale.astype(x.dtype) + shift.astype(x.dtype)}

    def build(graph: Graph, noise: Value, labels: Value | None = None) -> Tensors:
        drawn = generator.build(graph, noise, conditioning.build(graph, noise, labels))
        return {SAMPLE: scaling.undo(graph, graph.cast(drawn, x.dtype))}

    noise_width = generator.noise_width + 1  # the last number picks the cluster
    quality = assess_samples(draw, noise_width, data)
    return Fit(
        reference=draw,
        builders=[build],
        portable=torch_utils.portable(generator.layers)
        | {name: values.numpy() for name, values in generator.named_buffers(recurse=False)}
        | {"latent_dim": params.latent_dim, "bounds": conditioning.bounds, "shift": shift, "scale": scale},
        details={**quality, "n_parameters": torch_utils.count_parameters(generator), **asdict(schedule)},
        noise=noise_width,
        tolerance=1e-3,
        allowed_flips=0 if x.ndim == 4 else 0.01,
    )


def _scaling(x: Array, one_hot: list[slice]) -> Scaling:
    """Scale pixels to the range of tanh, and a table's numbers to one standard deviation."""
    if x.ndim == 4:
        low, high = float(x.min()), float(x.max())
        return Scaling(np.array([(low + high) / 2]), np.array([(high - low) / 2 or 1]))
    shift, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    for group in one_hot:
        shift[group], scale[group] = 0, 1
    return Scaling(shift, scale)


def _schedule(params: Gan, x: Array) -> Schedule:
    steps, batch_size = (4000, 256) if x.ndim == 2 else (1500, 64 if math.prod(x.shape[1:3]) <= 1024 else 32)
    return Schedule(params.steps or steps, params.batch_size or batch_size, params.learning_rate)


def _train_adversarially(
    generator: Generator,
    discriminator: Discriminator,
    x: Tensor,
    conditioning: Conditioning,
    data: TrainingSet,
    schedule: Schedule,
) -> Generator:
    """Train both networks in turn, and return the moving average of the generator, on the CPU."""
    device, batch_size = data.device, schedule.batch_size
    min_noise = generator.min_noise.to(device)
    for network in generator, discriminator:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = torch_utils.moving_average(generator)
    generator_optimizer = torch_utils.adamw(generator, schedule.learning_rate, BETAS)
    discriminator_optimizer = torch_utils.adamw(discriminator, schedule.learning_rate, BETAS)
    losses: list[tuple[float, float]] = []
    steps_per_record = min(math.ceil(schedule.steps / MIN_RECORDS), MAX_STEPS_PER_RECORD)

    def record(step: int) -> None:
        loss, discriminator_loss = np.mean(losses, axis=0).tolist()
        data.monitor.record(
            epoch=step * batch_size / len(x), step=step, loss=loss, discriminator_loss=discriminator_loss
        )
        losses.clear()

    for step, done in enumerate(torch_utils.paced(schedule.steps, data.monitor), start=1):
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
        losses.append((loss.item(), discriminator_loss.item()))
        if not math.isfinite(sum(losses[-1])):
            raise diverged(schedule.learning_rate)
        if step % steps_per_record == 0:
            record(step)
    if losses:
        record(step)
    schedule.steps = step  # a time limit may have cut them short

    # The averaged weights need batch statistics of their own.
    averaged = cast(Generator, average.module.cpu())
    conditions = conditioning.of_rows(torch.randint(len(x), [BATCH_NORM_ROWS]))
    codes = averaged.code(torch.randn(BATCH_NORM_ROWS, averaged.noise_width), conditions)
    update_bn(codes.split(CHUNK_ROWS), averaged.layers)
    return averaged
