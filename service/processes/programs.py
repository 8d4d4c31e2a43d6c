"""The training package's programs, which the service starts and never imports."""

import sys


def training_program(*arguments: str) -> list[str]:
    # -P keeps a user's own `numpy.py` or `models/` in the working folder off the import path.
    return [sys.executable, "-P", "-m", "modelkiln.training", *arguments]
