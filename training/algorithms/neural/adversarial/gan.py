"""A generator trained against a discriminator (Goodfellow and others, 2014)."""

import math
from dataclasses import asdict, dataclass, replace
from typing import cast

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin
from torch import Tensor
from torch.optim.swa_utils import update_bn

from modelkiln.models.artifact.manifest import SAMPLE
from modelkiln.models.catalog.networks import Gan
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.adversarial import networks
from modelkiln.training.algorithms.neural.adversarial.conditioning import Conditioning
from modelkiln.training.algorithms.neural.adversarial.games import HingeGame, NoisyGame
from modelkiln.training.algorithms.neural.adversarial.history import History
from modelkiln.training.algorithms.neural.adversarial.networks import Generator
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value

PHOTOGRAPH_VALUES = 32 * 32 * 3  # an image with fewer is a digit or an icon
PHOTOGRAPH_EPOCHS, MIN_IMAGE_STEPS, MAX_IMAGE_STEPS = 40, 1500, 12_000
CHUNK_ROWS, BATCH_NORM_ROWS = 64, 1024
MAX_DONORS = 1000
JITTER = 0.01  # of a deviation: enough that rows which tie do not all get the same donor


@dataclass
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    dtype: str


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
    schedule = _schedule(params, x.shape, data.device)
    generator: Generator
    with torch_utils.seeded(data.seed, data.device):
        if x.ndim == 4:
            generator = networks.ImageGenerator(x.shape[1:], conditioning.width, params)
        else:
            generator = networks.TableGenerator(rows, one_hot, conditioning.centres(rows), params)
        generator, steps = _fit(generator, params.width, torch.from_numpy(rows), conditioning, schedule, data)
    del rows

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
    return Fit(
        reference=draw,
        builders=[build],
        portable=torch_utils.portable(generator.layers)
        | {name: values.numpy() for name, values in generator.named_buffers(recurse=False)}
        | {"latent_dim": params.latent_dim, "bounds": conditioning.bounds, "shift": shift, "scale": scale},
        details={"n_parameters": torch_utils.count_parameters(generator), **asdict(schedule), "steps": steps},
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


def _are_photographs(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and math.prod(shape[1:]) >= PHOTOGRAPH_VALUES


def _schedule(params: Gan, shape: tuple[int, ...], device: str) -> Schedule:
    dtype = "float32"
    if _are_photographs(shape):
        batch_size = 32
        steps = min(max(PHOTOGRAPH_EPOCHS * shape[0] // batch_size, MIN_IMAGE_STEPS), MAX_IMAGE_STEPS)
        if torch_utils.has_fast_bfloat16(device):  # its 8 bits are those that a photograph has
            dtype = "bfloat16"
    elif len(shape) == 4:
        steps, batch_size = MIN_IMAGE_STEPS, 64 if math.prod(shape[1:3]) <= 32 * 32 else 32
    else:
        steps, batch_size = 4000, 256
    return Schedule(params.steps or steps, params.batch_size or batch_size, params.learning_rate, dtype)


def _fit(
    generator: Generator,
    width: int,
    x: Tensor,
    conditioning: Conditioning,
    schedule: Schedule,
    data: TrainingSet,
) -> tuple[Generator, int]:
    """Train against a discriminator. Return the generator's moving average, on the CPU, and its steps."""
    device, batch_size, y = data.device, schedule.batch_size, torch.tensor(data.y, dtype=torch.int64)
    photographs = _are_photographs(x.shape)
    classes = len(data.classes) if photographs else 0
    game = HingeGame(classes) if photographs else NoisyGame(generator.min_noise.to(device))
    discriminator = networks.Discriminator(tuple(x.shape[1:]), conditioning.width, width, classes)
    for network in generator, discriminator:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = torch_utils.moving_average(generator)
    generator_optimizer = torch_utils.adamw(generator, schedule.learning_rate, game.betas)
    discriminator_optimizer = torch_utils.adamw(discriminator, schedule.learning_rate, game.betas)
    precision = torch.autocast(device, torch.bfloat16, enabled=schedule.dtype == "bfloat16")
    history = History(data.monitor, schedule.steps, batch_size / len(x), schedule.learning_rate)

    for done in torch_utils.paced(schedule.steps, data.monitor):
        for optimizer in generator_optimizer, discriminator_optimizer:
            optimizer.param_groups[0]["lr"] = schedule.learning_rate * game.rate_share(done)
        rows = torch.randint(len(x), [batch_size])
        real, labels, conditions = (
            part.to(device) for part in (x[rows], y[rows], conditioning.of_rows(rows))
        )

        with precision:
            fake = generator(torch.randn(batch_size, generator.noise_width, device=device), conditions)
            real, fake = game.disturb(real.to(fake.dtype), fake, done)
            discriminator_loss = game.discriminator_loss(
                *discriminator.compare(real, fake, conditions), labels
            )
        torch_utils.take_step(discriminator_optimizer, discriminator_loss)
        with precision:
            loss = game.generator_loss(discriminator(fake, conditions), labels)
        torch_utils.take_step(generator_optimizer, loss)

        average.update_parameters(generator)
        history.add({"loss": loss.item(), "discriminator_loss": discriminator_loss.item()})
    history.flush()

    # The averaged weights need batch statistics of their own.
    averaged = cast(Generator, average.module.cpu())
    conditions = conditioning.of_rows(torch.randint(len(x), [BATCH_NORM_ROWS]))
    codes = averaged.code(torch.randn(BATCH_NORM_ROWS, averaged.noise_width), conditions)
    update_bn(codes.split(CHUNK_ROWS), averaged.layers)
    return averaged, history.steps
