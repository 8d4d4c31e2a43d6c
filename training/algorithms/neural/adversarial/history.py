"""The history of a fit that counts steps, and not epochs."""

import math

import numpy as np

from modelkiln.training.core.contract import diverged
from modelkiln.training.core.monitor import Monitor

MIN_RECORDS, MAX_STEPS_PER_RECORD = 20, 25


class History:
    """Records the mean losses of every few steps, and fails the fit at one that is not finite."""

    def __init__(self, monitor: Monitor, planned_steps: int, epochs_per_step: float, rate: float) -> None:
        self._monitor, self._epochs_per_step, self._rate = monitor, epochs_per_step, rate
        self._steps_per_record = min(math.ceil(planned_steps / MIN_RECORDS), MAX_STEPS_PER_RECORD)
        self._recent: list[dict[str, float]] = []
        self.steps = 0

    def add(self, losses: dict[str, float]) -> None:
        """Count one step, which had these losses."""
        if not math.isfinite(sum(losses.values())):
            raise diverged(self._rate)
        self._recent.append(losses)
        self.steps += 1
        if self.steps % self._steps_per_record == 0:
            self.flush()

    def flush(self) -> None:
        """Record the steps since the last record, if there are any."""
        if self._recent:
            means = {name: float(np.mean([step[name] for step in self._recent])) for name in self._recent[0]}
            self._monitor.record(epoch=self.steps * self._epochs_per_step, step=self.steps, **means)
            self._recent.clear()
