"""What `tune` and `auto` share: trials one after another, until the time is needed for the final fit."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from modelkiln.models.artifact.manifest import Point, Scores, Tuning
from modelkiln.models.catalog.base import Grid, Size
from modelkiln.models.common.labels import Costs
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.cross_validation import Folds, Trial

FINAL_FIT_SHARE = 0.5  # the most of the time that is kept back for it
MARGIN = 1.5  # the final fit is also calibrated, exported and measured
TIE = 1e-9  # of the metric: a smaller gain is rounding


@dataclass
class Choice:
    candidate: Candidate
    validation: Scores | None = None
    tuning: Tuning | None = None
    details: dict[str, Any] = field(default_factory=dict)
    deadline: float | None = None
    """For the final fit, if it is not the job's."""
    fallback: "Choice | None" = None
    """To publish instead, if the final fit is cut short before it is as good."""
    recalibration: Recalibration | None = None
    costs: Costs = None


def beats(trial: Trial, other: Trial, by: float = TIE) -> bool:
    """By more than that share of the other's figure."""
    return trial.merit > other.merit + (by * abs(other.merit) if math.isfinite(other.merit) else 0)


def best_of(trials: list[Trial]) -> Trial:
    """A tie goes to the earliest."""
    best = trials[0]
    for trial in trials[1:]:
        if beats(trial, best) or (trial.validation and not best.validation):
            best = trial
    return best


class Search:
    def __init__(
        self, folds: Folds, size: Size, monitor: Monitor, *, threads: int, memory: int, final_fits: float
    ) -> None:
        """`size` is that of the final fit, which with a refit takes `final_fits` times as long."""
        self.final_fits = final_fits
        self.folds, self.size, self.monitor = folds, size, monitor
        self.fold_size = size._replace(rows=folds.rows)
        self.trials: list[Trial] = []
        self._threads, self.memory = threads, memory
        self._most_kept_back = FINAL_FIT_SHARE * max(monitor.deadline - time.monotonic(), 0)

    def run(self, candidate: Candidate, *, deadline: float) -> Trial:
        trial = self.folds.run(candidate, self.monitor, deadline=deadline, workers=self._workers(candidate))
        self.trials.append(trial)
        return trial

    def attempt(self, candidate: Candidate) -> Trial | None:
        """None, with a warning, if the clock leaves no room for it."""
        if earlier := next((trial for trial in self.trials if trial.candidate == candidate), None):
            return earlier
        # Without a limit both are infinite, and their difference is not a number.
        deadline = self.monitor.deadline - (self.kept_back() if self.monitor.deadline < math.inf else 0)
        # The latest trial of its kind is the best guide. The first of a kind has only the catalog's word.
        kin = [trial for trial in self.trials if type(trial.candidate.entry) is type(candidate.entry)]
        seconds = kin[-1].seconds if kin else candidate.entry.seconds(self.fold_size)
        rounds = math.ceil(len(self.folds) / self._workers(candidate))
        if self.trials and time.monotonic() + rounds * seconds > deadline:
            self.monitor.warn_of_time()
            return None
        return self.run(candidate, deadline=deadline)

    def kept_back(self) -> float:
        """The seconds for the final fit of the best so far."""
        needed = self.final_seconds(best_of(self.trials)) if self.trials else self._most_kept_back / 2
        return min(needed, self._most_kept_back)

    def final_seconds(self, trial: Trial) -> float:
        """How long its fit on all the training rows would take."""
        entry = trial.candidate.entry
        return (
            MARGIN
            * self.final_fits
            * trial.seconds
            * entry.seconds(self.size)
            / entry.seconds(self.fold_size)
        )

    def report(self, trials: list[Trial], best: Trial, grid: Grid) -> Tuning:
        metric = self.folds.metric

        def point(trial: Trial) -> Point:
            return Point(
                params={name: trial.candidate.value(name) for name in grid},
                train=trial.train and trial.train[metric],
                validation=trial.validation and trial.validation[metric],
                error=trial.error and trial.error.detail,
            )

        chosen, points = point(best).params, [point(trial) for trial in trials if trial.train or trial.error]
        curves = {
            name: [each for value in values for each in points if each.params == chosen | {name: value}]
            for name, values in grid.items()
        }
        return Tuning(metric=metric, folds=len(self.folds), best=chosen, trials=points, curves=curves)

    def _workers(self, candidate: Candidate) -> int:
        if candidate.entry.is_network:
            return 1
        fitting = self.memory // (2 * candidate.entry.memory(self.fold_size))  # each has its own rows too
        return max(1, min(self._threads, len(self.folds), fitting))
