"""Runs a solver within bounds: on a sample of the rows, on few threads, and to the time limit."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import sklearn.cluster  # noqa: F401  (the controller knows only the libraries that are loaded)
from threadpoolctl import ThreadpoolController

from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.core.monitor import Monitor

MIN_THREADED_PRODUCTS = 1_000_000  # in a step
PRODUCTS_BETWEEN_CLOCK_CHECKS = 2_000_000_000  # about a second's
MIN_ITERATIONS_PER_CALL = 3  # with fewer, most of a call would go into starting it

POOLS = ThreadpoolController()


def sample_rows(rows: int, limit: int, seed: int, weights: Weights = None) -> Array:
    """Return at most `limit` different random positions, in ascending order. Heavy rows are likelier."""
    chances = None if weights is None else weights / weights.sum()
    return np.sort(np.random.default_rng(seed).choice(rows, min(rows, limit), replace=False, p=chances))


def threads_for(step_products: float) -> AbstractContextManager[Any]:
    """Use one thread for small steps: on a busy machine, waiting for others takes longer than the step."""
    return POOLS.limit(limits=1) if step_products < MIN_THREADED_PRODUCTS else nullcontext()


def iterate_in_time(
    iterate: Callable[[int], bool],
    iterations: int,
    products: float,
    monitor: Monitor,
    limit: float = math.inf,
) -> bool:
    """Run a solver that cannot be interrupted a few iterations at a time, and return whether it converged.

    `iterate(count)` goes on from where it stopped, for at most `limit` iterations, and returns whether it
    converged. `products` is the multiplications of one iteration. The count follows from it and not from the
    clock, so that a fit which ends in time can be repeated.
    """
    count = iterations
    if math.isfinite(monitor.deadline):
        count = int(min(limit, max(MIN_ITERATIONS_PER_CALL, PRODUCTS_BETWEEN_CLOCK_CHECKS // products)))
    for done in range(0, iterations, count):
        if done and monitor.out_of_time():
            break
        if iterate(min(count, iterations - done)):
            return True
    return False


def warn_not_converged(data: TrainingSet, advice: str) -> None:
    """Warn that a fit did not converge, unless the time limit is the reason."""
    if not (data.monitor.was_cut_short or data.monitor.out_of_time()):
        data.monitor.warn("not_converged", f"The fit did not converge. {advice}")
