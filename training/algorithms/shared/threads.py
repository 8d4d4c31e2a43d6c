"""Where more threads would only slow a fit."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import sklearn.cluster  # noqa: F401  (the controller knows only the libraries that are loaded)
from threadpoolctl import ThreadpoolController

SMALL = 1_000_000  # multiplications in a step

POOLS = ThreadpoolController()
# SciPy's wheel has a BLAS of its own. L-BFGS gives it little to do, but its threads then spin, and take the
# cores from NumPy's, which multiply the rows.
SCIPY_BLAS = POOLS.select(filepath=[p["filepath"] for p in POOLS.info() if "scipy.libs" in p["filepath"]])


def threads_for(step: float) -> AbstractContextManager[Any]:
    """Threads meet after each small step, and on a busy machine that takes far longer than the step."""
    return POOLS.limit(limits=1) if step < SMALL else nullcontext()
