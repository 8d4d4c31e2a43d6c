"""Where networks train: on a GPU that is seen to work, or else on the CPU."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import torch

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.training.core.monitor import Monitor

# cuDNN and cuBLAS raise a plain RuntimeError, so only its text tells them from a fault of ours.
_GPU_LIBRARIES = re.compile("cuda|cudnn|cublas|unable to find an engine", re.IGNORECASE)

Result = TypeVar("Result")
log = logging.getLogger("modelkiln")


def cuda_trains() -> bool:
    """Whether a convolution and its gradient can be computed on a GPU.

    `torch.cuda.is_available()` is true too for a card that the build has no kernels for, for a full one, and
    where cuDNN is missing. A process that has called this cannot fork one that uses CUDA.
    """
    if not torch.cuda.is_available():
        return False
    try:
        _convolve("cuda")
    except RuntimeError as error:
        log.warning("PyTorch finds a GPU, but cannot train on it: %s", _reason(error))
        return False
    return True


def _convolve(device: str) -> None:
    filters = torch.ones(2, 1, 3, 3, device=device, requires_grad=True)
    maps = torch.nn.functional.conv2d(torch.ones(2, 1, 8, 8, device=device), filters).flatten(1)
    (gradient,) = torch.autograd.grad((maps @ maps.T).sum(), filters)
    gradient.cpu()  # a kernel's failure shows only when its result is waited for


def on_device(recipe: Recipe, monitor: Monitor, train: Callable[[str], Result]) -> Result:
    """Call `train("cuda")` or `train("cpu")`, as the recipe's `device` asks.

    Under `auto`, a fit that the GPU fails starts again on the CPU.
    """
    insists = recipe.device == "cuda"
    may_be_network = recipe.algorithm == "auto" or recipe.entry().is_network
    if not ((insists or (recipe.device == "auto" and may_be_network)) and cuda_trains()):
        if insists:
            raise Invalid(
                "`device` is cuda, but PyTorch finds no CUDA device on the worker that it can train on. "
                "Use auto or cpu."
            )
        return train("cpu")
    try:
        return train("cuda")
    except RuntimeError as error:
        if not (isinstance(error, torch.OutOfMemoryError) or _GPU_LIBRARIES.search(str(error))):
            raise
        cause = f"The GPU failed during the fit: {_reason(error)}."
    if insists:
        cure = "Try again, lower `params.batch_size`, or set `device` to auto or cpu."
        raise Unavailable(f"{cause} {cure}", code="gpu_failed")
    monitor.warn("gpu_failed", f"{cause} The model was trained on the CPU instead.")
    return train("cpu")


def _reason(error: RuntimeError) -> str:
    """The first sentence. The others are advice on debugging, and name the machine's other processes."""
    return re.split(r"\.\s|\n", str(error), maxsplit=1)[0].rstrip(".")[:200]
