"""The conditions that a network trains under, and the forms in which it leaves."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor

PIECE_VALUES = 100_000  # of input, so that the feature maps of a piece stay in the processor's cache
MAX_PIECE_ROWS = 1024  # a few columns can feed a wide layer
UNHURRIED_SHARE = 0.25
SHARED_STEP_PRODUCTS = 10_000_000


@contextlib.contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """The same seed gives the same network, and the caller's random state is left as it was."""
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    with torch.random.fork_rng(gpus), repeatable:
        torch.manual_seed(seed)
        yield


@contextlib.contextmanager
def threads_for(step_products: int) -> Iterator[None]:
    """One thread for small steps. More gain nothing there, and on a busy machine they wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if step_products > SHARED_STEP_PRODUCTS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def paced(steps: int, monitor: Monitor) -> Iterator[float]:
    """For each step, how far training has come, between 0 and 1.

    Where the time limit would come first, the clock sets the pace, so that schedules still reach their end.
    The result then depends on the machine's speed, and the user is told.
    """
    start = time.monotonic()
    for step in range(steps):
        done = (step + 0.5) / steps
        spent = (time.monotonic() - start) / max(monitor.deadline - start, 1e-9) if step else 0
        if (by_the_clock := (spent - UNHURRIED_SHARE) / (1 - UNHURRIED_SHARE)) > done:
            monitor.warn("time_limit", "Training was cut short to end within `time_limit`.")
            done = by_the_clock
        if done >= 1:
            return
        monitor.progress(done)
        yield done


def as_tensor(x: Array) -> Tensor:
    """Rows in float32. Images become (n, c, h, w) but stay channels-last in memory, which is the quickest."""
    rows = torch.from_numpy(x).float()
    return rows.permute(0, 3, 1, 2) if x.ndim == 4 else rows


@torch.no_grad()
def run(network: nn.Module, x: Tensor) -> Array:
    """The outputs of a finished network, in bounded memory."""
    rows = min(max(8, PIECE_VALUES // x[0].numel()), MAX_PIECE_ROWS)
    return torch.cat([network(piece) for piece in x.split(rows)]).cpu().numpy()


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def portable(network: nn.Sequential) -> dict[str, Any]:
    """Each of the `layers` is a call to a class of `torch.nn`; a `Sequential` of them takes the weights."""
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    return {"layers": [repr(layer) for layer in network], "state_dict": weights}
