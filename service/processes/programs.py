"""The training package's programs, which the service starts and never imports."""

import sys
from importlib.util import find_spec

CANNOT_TRAIN = (
    "This installation of modelkiln only serves: it has no libraries for training. To train, or to score as "
    "a job, run `modelkiln worker` from a full installation or image, on the same store."
)


def can_train() -> bool:
    """False in the `serve` image."""
    return find_spec("sklearn") is not None


def training_program(*arguments: str) -> list[str]:
    # -P keeps a user's own `numpy.py` or `models/` in the working folder off the import path.
    return [sys.executable, "-P", "-m", "modelkiln.training", *arguments]
