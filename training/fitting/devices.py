"""Chooses where networks train: on a GPU that is seen to work, or else on the CPU."""

import importlib
import re
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.types import Device
from modelkiln.training.core.monitor import Monitor

# cuDNN and cuBLAS raise a plain RuntimeError, so only its text tells them from a fault of ours.
_GPU_ERROR = re.compile("cuda|cudnn|cublas|unable to find an engine", re.IGNORECASE)

TORCH_BACKEND = "modelkiln.training.algorithms.neural.backend"

Result = TypeVar("Result")


def torch_backend() -> ModuleType:
    """Return the module that speaks to torch. Like a trainer, it is imported by name."""
    try:
        return importlib.import_module(TORCH_BACKEND)
    except (ImportError, OSError) as error:  # the second is for a shared library that cannot be loaded
        raise Unavailable(f"PyTorch cannot be imported on the worker: {error}.", code="fit_failed") from None


def on_device(device: Device, monitor: Monitor, train: Callable[[str], Result], *, networks: bool) -> Result:
    """Call `train("cuda")` or `train("cpu")`, as `device` asks.

    Under `auto`, only a job with `networks` takes the GPU, and starts again on the CPU if that fails.
    """
    required = device == "cuda"
    useful = device == "auto" and networks
    if not (required or useful):
        return train("cpu")
    if not torch_backend().cuda_trains():
        if required:
            raise Invalid(
                "`device` is cuda, but PyTorch finds no CUDA device on the worker that it can train on. "
                "Use auto or cpu."
            )
        return train("cpu")
    try:
        return train("cuda")
    except RuntimeError as error:
        if not _GPU_ERROR.search(str(error)):
            raise
        # Its later sentences are advice on debugging, and name the machine's other processes.
        first_sentence = re.split(r"\.\s|\n", str(error), maxsplit=1)[0].rstrip(".")[:200]
        cause = f"The GPU failed during the fit: {first_sentence}."
    if required:
        advice = "Try again, lower `params.batch_size`, or set `device` to auto or cpu."
        raise Unavailable(f"{cause} {advice}", code="gpu_failed")
    monitor.warn("gpu_failed", f"{cause} The model was trained on the CPU instead.")
    return train("cpu")
