"""Runs fits side by side, each on one core."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_pools = cache(ThreadpoolController)  # made at the first use, as it knows only the libraries loaded by then


def run_in_threads(tasks: Sequence[Callable[[], Result]], workers: int) -> list[Result]:
    """The tasks' results. With one thread to a fit, they do not depend on how many run at once."""

    def run(task: Callable[[], Result]) -> Result:
        _pools().limit(limits=1)  # OpenMP's limit is each thread's own, and torch may have changed it
        return task()

    # The filters of warnings are the process's, and overlapping fits would restore them in the wrong order.
    with (
        _pools().limit(limits=1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ThreadPoolExecutor(workers) as pool,
    ):
        return list(pool.map(run, tasks))
