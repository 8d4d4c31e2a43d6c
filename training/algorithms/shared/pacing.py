"""Keeps to `time_limit` with solvers that cannot be interrupted."""

import math
from collections.abc import Callable

from modelkiln.training.core.monitor import Monitor

WORK_BETWEEN_CLOCK_CHECKS = 2_000_000_000  # multiplications: about a second's
SHORTEST_STRIDE = 3  # with fewer iterations, most of a call would go into starting it


def in_strides(
    iterate: Callable[[int], bool], iterations: int, work: float, monitor: Monitor, longest: float = math.inf
) -> bool:
    """Call `iterate(count)` until it has converged, or the iterations or the time have run out.

    `iterate` goes on from where it stopped, and returns whether it converged; so does this. `work` is the
    multiplications of one iteration. The strides follow from it and not from the clock, so that a fit which
    ends in time can be repeated.
    """
    stride = iterations
    if math.isfinite(monitor.deadline):
        stride = int(min(longest, max(SHORTEST_STRIDE, WORK_BETWEEN_CLOCK_CHECKS // work)))
    for done in range(0, iterations, stride):
        if done and monitor.out_of_time():
            break
        if iterate(min(stride, iterations - done)):
            return True
    return False
