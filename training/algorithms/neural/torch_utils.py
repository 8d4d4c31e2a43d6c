"""What every network uses: seeding, threads, the optimiser, weight averaging, augmentation and inference."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor

CHUNK_VALUES = 100_000  # of input, so that the feature maps of a chunk stay in the processor's cache
MAX_CHUNK_ROWS = 1024  # a few columns can feed a wide layer
GRACE_SHARE = 0.25  # of the time limit, before the clock may set the pace
MIN_THREADED_PRODUCTS = 10_000_000  # in a step
AVERAGED_SHARE = 0.05  # of the steps so far: about how many the moving average remembers
SHIFT_SHARE = 1 / 14  # of an image's side


@contextlib.contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """Make training repeatable from the seed, and restore the caller's random state afterwards."""
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    with torch.random.fork_rng(gpus), repeatable:
        torch.manual_seed(seed)
        yield


@contextlib.contextmanager
def threads_for(step_products: int) -> Iterator[None]:
    """Use one thread for small steps: more gain nothing, and on a busy machine wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if step_products > MIN_THREADED_PRODUCTS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def has_fast_bfloat16(device: str) -> bool:
    """Whether the device multiplies bfloat16 matrices in hardware. Elsewhere that is slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


def adamw(network: nn.Module, rate: float, betas: tuple[float, float], decay: float = 0) -> torch.optim.AdamW:
    """Return an optimiser of the weights that are not frozen."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    return torch.optim.AdamW(weights, rate, betas, weight_decay=decay, fused=True)


def take_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """Take one gradient step. Only the optimiser's own weights get gradients, as a GAN's loss spans two."""
    loss.backward(inputs=[weight for group in optimizer.param_groups for weight in group["params"]])
    optimizer.step()
    optimizer.zero_grad()


def moving_average(network: nn.Module) -> AveragedModel:
    """Return a moving average of the weights, which settles where the weights themselves keep moving."""

    def update(averages: Any, weights: Any, steps: Tensor | int) -> None:
        share = 1 / (1 + AVERAGED_SHARE * int(steps))
        for average, weight in zip(averages, weights, strict=True):
            average.lerp_(weight, share)

    return AveragedModel(network, multi_avg_fn=update).eval()


def paced(steps: int, monitor: Monitor) -> Iterator[float]:
    """Yield for each step how far training has come, between 0 and 1.

    Where the time limit would come first, the clock sets the pace, so that schedules still reach their end.
    The result then depends on the machine's speed, and the user is told.
    """
    start = time.monotonic()
    for step in range(steps):
        done = (step + 0.5) / steps
        spent = (time.monotonic() - start) / max(monitor.deadline - start, 1e-9) if step else 0
        by_the_clock = (spent - GRACE_SHARE) / (1 - GRACE_SHARE)
        if by_the_clock > done:
            monitor.warn("time_limit", "Training was cut short to end within `time_limit`.")
            done = by_the_clock
        if done >= 1:
            return
        monitor.progress(done)
        yield done


def as_tensor(x: Array) -> Tensor:
    """Convert to float32. Images become (n, c, h, w), but stay channels-last in memory, for speed."""
    rows = torch.from_numpy(x).float()
    return rows.permute(0, 3, 1, 2) if x.ndim == 4 else rows


def augmented(images: Tensor, *, shift: bool, mirror: bool) -> Tensor:
    """Shift and flip each image at random. Its edge pixels fill what a shift uncovers."""
    if not shift and not mirror:
        return images
    count, _, height, width = images.shape

    def positions(side: int) -> Tensor:
        limit = max(1, round(side * SHIFT_SHARE)) if shift else 0
        return (torch.arange(side) + torch.randint(-limit, limit + 1, (count, 1))).clamp(0, side - 1)

    rows, columns = positions(height), positions(width)
    if mirror:
        columns = columns.where(torch.rand(count, 1) < 0.5, columns.flip(1))
    pixels = images.permute(0, 2, 3, 1)[
        torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]
    ]
    return pixels.permute(0, 3, 1, 2)


@torch.no_grad()
def infer(network: nn.Module, x: Tensor) -> Tensor:
    """Return a network's outputs on the CPU, computed a chunk at a time."""
    rows = min(max(8, CHUNK_VALUES // x[0].numel()), MAX_CHUNK_ROWS)
    return torch.cat([network(chunk) for chunk in x.split(rows)]).cpu()


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def portable(network: nn.Sequential) -> dict[str, Any]:
    """Return a network as plain data: its `layers` as calls to `torch.nn`, and their weights."""
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    return {"layers": [repr(layer) for layer in network], "state_dict": weights}
