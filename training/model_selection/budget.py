"""The time budget of `tune` and `auto`: trials run until the time is needed for the final fit."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from modelkiln.models.artifact.manifest import Point, Scores, Tuning
from modelkiln.models.catalog.base import Grid, Size
from modelkiln.models.common.labels import Costs
from modelkiln.models.common.types import Batch
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.cross_validation import CrossValidator, Trial

FINAL_FIT_SHARE = 0.5  # the most of the time that is kept back for it
MARGIN = 1.5  # the final fit is also calibrated, exported and measured
TIE = 1e-9  # of the metric: a smaller gain is rounding


@dataclass
class Choice:
    """The candidate that is to be fitted, and what the search found out about it."""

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
    out_of_fold: tuple[Rows, Batch] | None = None
    """Training rows, and the outputs for each from models that had not learned from it."""


def beats(trial: Trial, other: Trial, by: float = TIE) -> bool:
    """Whether a trial is better than another, by more than that share of the other's metric."""
    return trial.objective > other.objective + (
        by * abs(other.objective) if math.isfinite(other.objective) else 0
    )


def best_of(trials: list[Trial]) -> Trial:
    """The best trial. A tie goes to the earliest."""
    best = trials[0]
    for trial in trials[1:]:
        if beats(trial, best) or (trial.validation and not best.validation):
            best = trial
    return best


class Search:
    """Runs trials within the job's time and memory, and keeps them."""

    def __init__(
        self,
        folds: CrossValidator,
        size: Size,
        monitor: Monitor,
        *,
        threads: int,
        memory: int,
        final_fits: float,
    ) -> None:
        """`size` is that of the final fit, which with a refit takes `final_fits` times as long."""
        self.final_fits = final_fits
        self.folds, self.size, self.monitor = folds, size, monitor
        self.fold_size = size._replace(rows=folds.fold_rows)
        self.trials: list[Trial] = []
        self._threads, self.memory = threads, memory
        self._max_reserved = FINAL_FIT_SHARE * max(monitor.deadline - time.monotonic(), 0)

    def run(self, candidate: Candidate, *, deadline: float) -> Trial:
        trial, _ = self.folds.run(
            candidate, self.monitor, deadline=deadline, workers=self._workers(candidate)
        )
        self.trials.append(trial)
        return trial

    def attempt(self, candidate: Candidate) -> Trial | None:
        """A candidate's trial; None, with a warning, if it would not finish in time."""
        if earlier := next((trial for trial in self.trials if trial.candidate == candidate), None):
            return earlier
        # Without a limit both are infinite, and their difference is not a number.
        deadline = self.monitor.deadline - (
            self.reserved_seconds() if self.monitor.deadline < math.inf else 0
        )
        # The latest trial of its kind gives the best estimate. The first of a kind has only the catalog's.
        same_kind = [trial for trial in self.trials if type(trial.candidate.entry) is type(candidate.entry)]
        seconds = same_kind[-1].seconds if same_kind else candidate.entry.seconds(self.fold_size)
        rounds = math.ceil(len(self.folds) / self._workers(candidate))
        if self.trials and time.monotonic() + rounds * seconds > deadline:
            self.monitor.warn_of_time()
            return None
        return self.run(candidate, deadline=deadline)

    def drop_if_over_budget(self, trial: Trial) -> bool:
        """Remove a trial that was cut short, or whose final fit would miss the deadline. True if removed."""
        late = time.monotonic() + self.final_seconds(trial) > self.monitor.deadline
        if (trial.validation or trial.error) and (trial.candidate.entry.is_network or not late):
            return False
        self.monitor.warn_of_time()
        self.trials.remove(trial)
        return True

    def reserved_seconds(self) -> float:
        """The seconds for the final fit of the best so far."""
        needed = self.final_seconds(best_of(self.trials)) if self.trials else self._max_reserved / 2
        return min(needed, self._max_reserved)

    def final_seconds(self, trial: Trial) -> float:
        """How long its fit on all the training rows would take."""
        entry = trial.candidate.entry
        growth = entry.seconds(self.size) / entry.seconds(self.fold_size)
        return MARGIN * self.final_fits * trial.seconds * growth

    def report(self, trials: list[Trial], best: Trial, grid: Grid) -> Tuning:
        """The trials of one grid, as a version shows them."""
        metric = self.folds.metric.name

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
