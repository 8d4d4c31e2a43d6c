"""A generator trained against a discriminator (Goodfellow and others, 2014)."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim.swa_utils import update_bn

from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.catalog.networks import Gan
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.neural.adam import Adam
from modelkiln.training.algorithms.neural.average import Average
from modelkiln.training.algorithms.neural.gan_conditioning import Conditions
from modelkiln.training.algorithms.neural.gan_donors import fill_from_donors
from modelkiln.training.algorithms.neural.gan_networks import (
    Discriminator,
    Generator,
    ImageGenerator,
    TableGenerator,
)
from modelkiln.training.algorithms.neural.sample_quality import assess_samples
from modelkiln.training.algorithms.neural.torch_utils import count_parameters, paced, portable, seeded
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Value

BLUR, BLUR_ENDS = 0.5, 0.7  # the instance noise at first, and the share of the steps by which it is gone
BETAS = (0.5, 0.999)
MIN_RECORDS, MAX_STEPS_PER_RECORD = 20, 25
DRAWN_AT_ONCE, SETTLING_ROWS = 64, 1024


@dataclass
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float


def train(params: Gan, data: TrainingSet) -> Fit:
    if (missing := data.features.missing) is not None and missing.any():
        data = replace(data, x=fill_from_donors(data.x, missing, data.y, data.seed))
    x, schedule = data.x, _schedule(params, data.x)
    shift, scale = scaling = _scaling(x, data.features.one_hot)
    rows = x - shift.astype(x.dtype)
    rows /= scale.astype(x.dtype)
    rows = rows.astype(np.float32, copy=False)
    conditions = Conditions(rows, data.y, len(data.classes), data.seed)
    generator: Generator
    with seeded(data.seed, data.device):
        if x.ndim == 4:
            generator = ImageGenerator(x.shape[1:], params.latent_dim, conditions.width, params.width)
        else:
            one_hot, centres = data.features.one_hot, conditions.centres(rows)
            generator = TableGenerator(rows, one_hot, centres, params.latent_dim, params.width)
        judge = Discriminator(x.shape[1:], conditions.width, params.width)
        generator = _contest(generator, judge, torch.from_numpy(rows), conditions, data, schedule)
    del rows

    @torch.no_grad()
    def draw(noise: Array, labels: Array | None = None) -> Batch:
        codes = torch.tensor(noise)
        given = conditions.of_samples(codes, torch.tensor([0] * len(noise) if labels is None else labels))
        pieces = map(generator, codes.split(DRAWN_AT_ONCE), given.split(DRAWN_AT_ONCE))
        drawn = torch.cat(list(pieces)).numpy().astype(x.dtype)
        if not np.isfinite(drawn).all():
            raise diverged(schedule.learning_rate)
        return {SAMPLE: drawn * scale.astype(x.dtype) + shift.astype(x.dtype)}

    def build(graph: Graph, noise: Value, labels: Value | None = None) -> dict[str, Value]:
        drawn = generator.build(graph, noise, conditions.build(graph, noise, labels))
        return {SAMPLE: scaling.undo(graph, graph.cast(drawn, x.dtype))}

    noise_width = generator.noise_width + 1  # the last number picks the cluster
    quality = assess_samples(draw, noise_width, data)
    return Fit(
        reference=draw,
        builders=[build],
        portable=portable(generator.layers)
        | {name: values.numpy() for name, values in generator.named_buffers(recurse=False)}
        | {"latent_dim": params.latent_dim, "bounds": conditions.bounds, "shift": shift, "scale": scale},
        details={**quality, "n_parameters": count_parameters(generator), **asdict(schedule)},
        noise=noise_width,
        tolerance=1e-3,
        allowed_flips=0 if x.ndim == 4 else 0.01,
    )


def _scaling(x: Array, one_hot: list[slice]) -> Scaling:
    """Pixels to the range of tanh, and a table's numbers to one standard deviation."""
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


def _contest(
    generator: Generator,
    judge: Discriminator,
    x: Tensor,
    conditions: Conditions,
    data: TrainingSet,
    schedule: Schedule,
) -> Generator:
    """The running average of the generator's weights, on the CPU: the weights themselves never settle."""
    device, batch_size = data.device, schedule.batch_size
    least_blur = generator.least_blur.to(device)
    for network in generator, judge:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = Average(generator)
    generator_optimizer, judge_optimizer = Adam(generator, betas=BETAS), Adam(judge, betas=BETAS)
    losses: list[tuple[float, float]] = []
    steps_per_record = min(math.ceil(schedule.steps / MIN_RECORDS), MAX_STEPS_PER_RECORD)

    def record(step: int) -> None:
        ours, theirs = np.mean(losses, axis=0).tolist()
        data.monitor.record(epoch=step * batch_size / len(x), step=step, loss=ours, discriminator_loss=theirs)
        losses.clear()

    for step, done in enumerate(paced(schedule.steps, data.monitor), start=1):
        rows = torch.randint(len(x), [batch_size])
        real, given = x[rows].to(device), conditions.of_rows(rows).to(device)
        fake = generator(torch.randn(batch_size, generator.noise_width, device=device), given)
        # Noise on both makes them overlap, so that a missed mode still pulls (Sønderby and others, 2017).
        blur = least_blur.clamp(min=BLUR * (1 - done / BLUR_ENDS))
        real, fake = (batch + blur * torch.randn_like(batch) for batch in (real, fake))

        on_real, on_fake = judge(torch.cat([real, fake.detach()]), given.repeat(2, 1)).chunk(2)
        judge_loss = softplus(-on_real).mean() + softplus(on_fake).mean()
        judge_optimizer.descend(judge_loss, schedule.learning_rate)
        loss = softplus(-judge(fake, given)).mean()
        generator_optimizer.descend(loss, schedule.learning_rate)

        average.update()
        losses.append((loss.item(), judge_loss.item()))
        if not math.isfinite(sum(losses[-1])):
            raise diverged(schedule.learning_rate)
        if step % steps_per_record == 0:
            record(step)
    if losses:
        record(step)
    schedule.steps = step  # a time limit may have cut them short

    # The averaged weights need batch statistics of their own.
    settled, given = average.network.cpu(), conditions.of_rows(torch.randint(len(x), [SETTLING_ROWS]))
    codes = settled.code(torch.randn(SETTLING_ROWS, settled.noise_width), given)
    update_bn(codes.split(DRAWN_AT_ONCE), settled.layers)
    return settled
