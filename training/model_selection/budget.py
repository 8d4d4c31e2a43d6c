"""The time budget of `tune` and `auto`: trials run until the time is needed for the final fit."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from modelkiln.models.artifact.manifest import Point, Scores, Tuning
from modelkiln.models.catalog.base import Algorithm, Grid, Size
from modelkiln.models.common.labels import Costs
from modelkiln.models.common.types import Batch
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.search_folder import SearchFolder
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.cross_validation import Attempt, CrossValidator, Trial
from modelkiln.training.model_selection.members import Member
from modelkiln.training.model_selection.sharing import SharedTrials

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
    recalibration: Recalibration | None = None
    costs: Costs = None
    out_of_fold: tuple[Rows, Batch] | None = None
    """Training rows, and the outputs for each from models that had not learned from it."""
    members: list[Member] = field(default_factory=list)
    """Under `auto`: those of an ensemble, or the one that is the candidate."""


def beats(trial: Trial, other: Trial) -> bool:
    """Whether a trial is better than another, by more than rounding."""
    return trial.objective > other.objective + (
        TIE * abs(other.objective) if math.isfinite(other.objective) else 0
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
        tree_features: int,
        folder: SearchFolder,
    ) -> None:
        """`size` is that of the final fit, which with a refit takes `final_fits` times as long.

        `tree_features` is its width for trees, to which a category is one feature.
        """
        self.final_fits, self._tree_features = final_fits, tree_features
        self.folds, self.size, self.monitor = folds, size, monitor
        self.fold_size = size._replace(rows=folds.fold_rows)
        self.trials: list[Trial] = []
        self.threads, self.memory = threads, memory
        self._shared = SharedTrials(folder, folds)
        self._max_reserved = FINAL_FIT_SHARE * max(monitor.deadline - time.monotonic(), 0)

    def run(self, attempts: list[Attempt]) -> list[Trial]:
        """A trial for each attempt. Other workers may run any but the first, which begins here at once."""
        self._shared.offer(attempts[1:], self._workers_for(attempts))
        return self._run(attempts)

    def _run(self, attempts: list[Attempt]) -> list[Trial]:
        workers = self._workers_for(attempts)
        trials = self.folds.run(attempts, self.monitor, workers=workers, exchange=self._shared)
        self.trials += trials
        return trials

    def restore_models(self, trials: list[Trial]) -> None:
        """Fit the folds' models of those trials that other processes have run."""
        if lacking := [trial for trial in trials if trial.awaits_models]:
            attempts = [Attempt(trial.candidate) for trial in lacking]
            repeated = self.folds.run(attempts, Monitor(), workers=self._workers_for(attempts))
            for trial, again in zip(lacking, repeated, strict=True):
                trial.models, trial.awaits_models = again.models, False

    def announce(self, candidates: list[Candidate]) -> None:
        """Let other workers begin on candidates that `attempt` is about to get one by one."""
        deadline = self.monitor.deadline - (self._max_reserved if self.monitor.deadline < math.inf else 0)
        attempts = [Attempt(candidate, deadline) for candidate in candidates]
        self._shared.offer(attempts[1:], self._workers_for(attempts))

    def attempt(self, candidate: Candidate) -> Trial | None:
        """A candidate's trial; None, with a warning, if it would not finish in time."""
        if earlier := next((trial for trial in self.trials if trial.candidate == candidate), None):
            return earlier
        # Without a limit both are infinite, and their difference is not a number.
        deadline = self.monitor.deadline - (
            self._reserved_seconds() if self.monitor.deadline < math.inf else 0
        )
        is_late = self.trials and time.monotonic() + self.trial_seconds(candidate) > deadline
        if is_late and not self._shared.find(candidate):
            self.monitor.warn_of_time()
            return None
        (trial,) = self._run([Attempt(candidate, deadline)])
        trial.outputs = {}  # a grid can have hundreds of trials, and blends none
        return trial

    def size_for(self, entry: Algorithm, size: Size) -> Size:
        return size._replace(features=self._tree_features) if entry.feature_spec.trees else size

    def estimate(self, entry: Algorithm, size: Size) -> float:
        """The catalog's estimate of one fit's seconds."""
        return entry.seconds(self.size_for(entry, size)) * (1 if entry.joint_targets else size.targets)

    def trial_seconds(self, candidate: Candidate) -> float:
        """How long a trial will take. The latest of its kind gives a better estimate than the catalog."""
        entry = candidate.entry
        same_kind = [t.seconds for t in self.trials if t.seconds and type(t.candidate.entry) is type(entry)]
        seconds = same_kind[-1] if same_kind else self.estimate(entry, self.fold_size)
        return seconds * math.ceil(len(self.folds) / (1 if entry.is_network else self._workers(entry)))

    def growth(self, entry: Algorithm) -> float:
        """How many times as long as a fold the final fit takes."""
        return self.estimate(entry, self.size) / self.estimate(entry, self.fold_size)

    def _reserved_seconds(self) -> float:
        """The seconds for the final fit of the best so far."""
        if not self.trials:
            return self._max_reserved / 2
        best = best_of(self.trials)
        needed = MARGIN * self.final_fits * best.seconds * self.growth(best.candidate.entry)
        return min(needed, self._max_reserved)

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

    def _workers_for(self, attempts: list[Attempt]) -> int:
        return min(self._workers(attempt.candidate.entry) for attempt in attempts)

    def _workers(self, entry: Algorithm) -> int:
        memory = entry.memory(self.size_for(entry, self.fold_size))
        return max(1, min(self.threads, self.memory // (2 * memory)))  # each has its own rows too
