"""What the rest of training needs of torch. It is reached by name, through `fitting.devices`."""

import logging

import torch

log = logging.getLogger("modelkiln")

# The first optimiser imports much more of torch, for over a second. The fork server does so for all its fits.
torch.optim.AdamW([torch.zeros(1)])


def set_threads(count: int) -> None:
    torch.set_num_threads(count)


def cuda_trains() -> bool:
    """Return whether a convolution and its gradient can be computed on a GPU.

    `torch.cuda.is_available()` is true too for a card that the build has no kernels for, for a full one, and
    where cuDNN is missing. A process that has called this cannot fork one that uses CUDA.
    """
    if not torch.cuda.is_available():
        return False
    try:
        _convolve("cuda")
    except RuntimeError as error:
        log.warning("PyTorch finds a GPU, but cannot train on it: %s", str(error).partition("\n")[0])
        return False
    return True


def _convolve(device: str) -> None:
    filters = torch.ones(2, 1, 3, 3, device=device, requires_grad=True)
    maps = torch.nn.functional.conv2d(torch.ones(2, 1, 8, 8, device=device), filters).flatten(1)
    (gradient,) = torch.autograd.grad((maps @ maps.T).sum(), filters)
    gradient.cpu()  # a kernel's failure shows only when its result is waited for
