"""The members of what `auto` publishes: each is the mean of its folds' models, a fit on all rows, or both."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelkiln.models.catalog import Ensemble
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.ensemble import weighted_mean
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.cross_validation import Trial
from modelkiln.training.model_selection.parallel import run_in_threads

# A boosted model's best number of rounds grows about as this power of its rows.
ROUNDS_POWER = 0.6
MAX_SIDE_BY_SIDE_CELLS = 2_000_000  # larger fits take turns, each with all the threads, to spare memory
CHECKED_ROWS = 4000


@dataclass(eq=False)
class Member:
    """A validated candidate, and its part in the published model."""

    trial: Trial
    weight: float
    fold_sizes: list[int]
    """How many rows each of the trial's models learned from."""
    bagged: bool = False
    """Whether it has the mean of those models."""
    refitted: bool = True
    """Whether it has a fit on all the rows. With both, each has half of its weight."""

    def fold_models(self, rows: Rows) -> list[Model]:
        """Those that know all the classes of these rows. Of ordered rows, only the one that saw most."""
        models = self.trial.models[:1] if rows.splitter.ordered else self.trial.models
        usable = (model for model in models if model.classes == rows.target.task.classes)
        return [replace(model, recalibration=self.trial.recalibration) for model in usable]

    def candidate(self, rows: int) -> Candidate:
        """The candidate for a fit on so many rows. Boosting takes its rounds from the folds."""
        candidate = self.trial.candidate
        if not isinstance(candidate.entry, GradientBoosting):
            return candidate
        pairs = zip(self.trial.rounds, self.fold_sizes, strict=True)
        rounds = np.median([count * (rows / size) ** ROUNDS_POWER for count, size in pairs])
        most = 2 * (candidate.entry.trees or 1)
        return candidate.changed({"trees": min(math.ceil(rounds), most), "early_stopping": False})

    def more_rounds(self, rows: int) -> float:
        """How many times as many rounds as a fold's a boosted fit on so many rows has; otherwise 1."""
        entry = self.candidate(rows).entry
        return (
            (entry.trees or 1) / float(np.median(self.trial.rounds))
            if isinstance(entry, GradientBoosting)
            else 1
        )

    def recalibration(self, rows: Rows) -> Recalibration | None:
        """The folds' correction, as a fit on these rows needs it.

        A model that is fitted by its likelihood is miscalibrated for want of rows, and so less with more.
        """
        entry, recalibration = self.trial.candidate.entry, self.trial.recalibration
        if recalibration and (entry.is_network or isinstance(entry, Logistic | GradientBoosting)):
            return recalibration.weakened(min(1, 2 * max(self.fold_sizes) / len(rows)))
        return recalibration


@dataclass
class MemberFitter:
    """Makes one model of some members, on these rows."""

    fitter: Fitter
    rows: Rows
    metric: Metric
    threads: int

    def fit(self, members: list[Member], published: Candidate, monitor: Monitor) -> Model:
        """The ensemble, or the only member itself. `monitor` gets the warnings and the history."""
        if not isinstance(published.entry, Ensemble):
            return self._fit_member(members[0], monitor)[0][0]
        monitors = [Monitor(deadline=monitor.deadline) for _ in members]
        cells = sum(values.size for values in self.rows.inputs.values())
        tasks = [partial(self._fit_member, *pair) for pair in zip(members, monitors, strict=True)]
        networks = sum(member.trial.candidate.entry.is_network and member.refitted for member in members)
        if cells <= MAX_SIDE_BY_SIDE_CELLS and networks < 2:  # torch has one random state
            groups = run_in_threads(tasks, self.threads)
        else:
            groups, costs = [], [member.trial.seconds if member.refitted else 1e-9 for member in members]
            for done, (task, own) in enumerate(zip(tasks, monitors, strict=True)):
                monitor.progress(done / len(tasks), "fitting")
                own.deadline = time.monotonic() + monitor.seconds_left * costs[done] / sum(costs[done:])
                groups.append(task())
        if any(each.was_cut_short for each in monitors):
            monitor.warn_of_time()
        models, weights = zip(*(pair for group in groups for pair in group), strict=True)
        return weighted_mean(published.entry, list(models), list(weights), self.rows.target)

    def _fit_member(self, member: Member, monitor: Monitor) -> list[tuple[Model, float]]:
        """The member's models, with their weights."""
        fold_models = member.fold_models(self.rows)
        model = self._refit(member, monitor, is_needed=not fold_models) if member.refitted else None
        groups = [[model]] if model else []
        if member.bagged or not model:
            groups.append(fold_models)
        return [(each, member.weight / len(groups) / len(group)) for group in groups for each in group]

    def _refit(self, member: Member, monitor: Monitor, *, is_needed: bool) -> Model | None:
        """A fit on all the rows. Unless it is needed, None if it is cut short behind the folds' models."""
        rows, candidate = self.rows, member.candidate(len(self.rows))
        if isinstance(candidate.entry, Logistic | LeastSquares):
            monitor.deadline = math.inf  # it is quick, and useless until it has converged
        model = self.fitter.fit(candidate, rows, monitor)
        model.recalibration = member.recalibration(rows)
        if monitor.was_cut_short and not is_needed:
            sample = rows.sample(CHECKED_ROWS, self.fitter.seed)
            reached = sample.target.evaluate(model.answer(sample.inputs), member.trial.costs)
            if self.metric.signed(reached) < member.trial.objective:
                return None
        return model
