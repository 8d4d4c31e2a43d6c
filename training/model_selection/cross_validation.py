"""Cross-validation on the training rows, with the preprocessing fitted again in each fold."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from modelkiln.models.artifact.manifest import PROBABILITIES, Scores
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import Costs, class_names, in_class_order
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.contract import Fit, HeldOut, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.splits import Parts
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.fitting.recalibration import Recalibration, choose_costs, fit_recalibration
from modelkiln.training.model_selection.parallel import run_in_threads

SCORED_FOLDS, SCORED_ROWS = 5, 500  # the training error is measured on this many rows of so many folds
MIN_STOPPING_ROWS = 10  # the loss of fewer is mostly luck
CACHE_BYTES = 256 * 2**20


@dataclass(eq=False)
class Trial:
    """One candidate's cross-validation."""

    candidate: Candidate
    validation: Scores | None = None
    """Of all the out-of-fold predictions together. None if a fold failed, or was not begun in time."""
    outputs: Batch = field(default_factory=dict)
    """Those predictions, in the order of `CrossValidator.held`."""
    train: Scores | None = None
    objective: float = -np.inf
    """The validation metric, signed so that higher is better."""
    seconds: float = 0
    """Of one fit."""
    error: Invalid | None = None
    recalibration: Recalibration | None = None
    costs: Costs = None
    """Like `recalibration`: what the metrics were measured with, and the final fit is to get."""
    models: list[Model] = field(default_factory=list)
    """Each fold's, where the validator keeps them."""
    rounds: list[int] = field(default_factory=list)
    """The rounds at which each of those stopped, if they are boosted."""
    awaits_models: bool = False
    """Whether another process has run it, so that its `models` are there only after `restore_models`."""
    was_cut_short: bool = False


@dataclass
class _FoldResult:
    model: Model | None
    held_outputs: Batch
    train_outputs: Batch
    train_rows: Array
    """The sample of the fold's training rows that `train_outputs` are for."""
    seconds: float


@dataclass
class Attempt:
    """A candidate that is to be validated, and the time that it has."""

    candidate: Candidate
    deadline: float = math.inf
    least_seconds: float = 0
    """It is not begun with less time left."""
    share: float = 1
    """How much of the time that is left when it begins it may take."""


class Exchange(Protocol):
    """Has the trials that were finished elsewhere, and takes those that are finished here."""

    def find(self, candidate: Candidate) -> Trial | None: ...

    def add(self, trial: Trial) -> None: ...


class _Run:
    """An attempt under way. Its folds may run in different threads."""

    def __init__(self, attempt: Attempt, waves: int) -> None:
        """`waves` is how many folds follow one another in a thread."""
        self.candidate, self._attempt, self._waves = attempt.candidate, attempt, waves
        self._fold_seconds: float | None = None
        self.results: dict[int, _FoldResult] = {}
        self.error: Invalid | None = None
        self.was_cut_short = False
        self.trial: Trial | None = None
        self.lock = threading.Lock()

    def fold_deadline(self) -> float | None:
        """That of a fold which begins now; None if it is too late.

        All folds get the same time, so that fits which can stop early all end, and are alike.
        """
        attempt, now = self._attempt, time.monotonic()
        left = attempt.deadline - now
        if self._fold_seconds is None:
            self._fold_seconds = attempt.share * left / self._waves if left > attempt.least_seconds else 0
        return now + self._fold_seconds if left >= 0 and self._fold_seconds else None


class CrossValidator:
    """Tries candidates on the same folds."""

    def __init__(
        self, fitter: Fitter, rows: Rows, parts: list[Parts], metric: Metric, *, bagging: bool = False
    ) -> None:
        """With `bagging`, a fold's model stops early by the fold's held-out rows, and is kept."""
        self.fitter, self.rows, self.task, self.metric = fitter, rows, rows.target.task, metric
        self.bagging, self.seed = bagging, fitter.seed
        # Groups or an order can leave a fold with a single class or row, from which nothing is learned.
        self.parts = [(kept, held) for kept, held in parts if rows.target.take(kept).is_learnable]
        self.fold_sizes = [len(kept) for kept, _ in self.parts]
        self.fold_rows = max(self.fold_sizes, default=0)
        self.held = np.concatenate([np.zeros(0, int), *(held for _, held in self.parts)])
        """The positions of the held-out rows, in the order of the out-of-fold predictions."""
        self.held_target = rows.target.take(self.held)
        self._present = [rows.target.take(kept).present_classes for kept, _ in self.parts]
        self._prepared: dict[tuple[Hashable, int], tuple[TrainingSet, Array]] = {}
        self._locks = [threading.Lock() for _ in self.parts]

    def __len__(self) -> int:
        return len(self.parts)

    @property
    def are_complete(self) -> bool:
        """Whether the folds' models together can stand for a fit on all the rows: each knows every class."""
        knows_all = all(len(present) == len(self.task.classes) for present in self._present)
        return len(self) > 1 and knows_all and not self.rows.splitter.ordered

    def run(
        self, attempts: list[Attempt], monitor: Monitor, *, workers: int, exchange: Exchange | None = None
    ) -> list[Trial]:
        """A trial for each attempt. They begin in their order, and all their folds share the workers."""
        needed = {_preparation(attempt.candidate) for attempt in attempts}
        self._prepared = {key: each for key, each in self._prepared.items() if key[0] in needed}
        # torch has one random state, so the folds of all networks are one task. It is the longest: first.
        is_network, folds = [attempt.candidate.entry.is_network for attempt in attempts], range(len(self))
        waves = math.ceil(len(self) / max(workers - any(is_network), 1))
        runs = [
            _Run(each, len(self) if alone else waves)
            for each, alone in zip(attempts, is_network, strict=True)
        ]
        networks = [(run, fold) for run in runs if run.candidate.entry.is_network for fold in folds]
        others = [[(run, fold)] for run in runs if not run.candidate.entry.is_network for fold in folds]
        run_folds = partial(self._run_folds, exchange=exchange)
        if others:
            tasks: list[Callable[[], None]] = [partial(run_folds, each) for each in (networks, *others)]
            run_in_threads(tasks, workers)
        else:
            run_folds(networks)
        trials = [run.trial or Trial(run.candidate, was_cut_short=True) for run in runs]
        if any(trial.was_cut_short for trial in trials):
            monitor.warn_of_time()
        return trials

    def measure(self, candidate: Candidate, outputs: Batch) -> Trial:
        """The trial of these out-of-fold predictions, with the calibration and the costs that suit them."""
        trial = Trial(candidate, costs=in_class_order(self.fitter.costs, self.task.classes))
        target = self.held_target
        if self.fitter.recalibrates:
            parts = zip(self.parts, self._present, strict=True)
            learnable = np.concatenate([np.isin(self.rows.target.y[held], seen) for (_, held), seen in parts])
            known = target.take(learnable)
            trial.recalibration = fit_recalibration(outputs[PROBABILITIES][learnable], known.y, known.weights)
            outputs = _recalibrated(outputs, trial.recalibration)
            if self.metric.balanced and not trial.costs:
                trial.costs = choose_costs(outputs[PROBABILITIES], target.y, self.metric, target.weights)
        trial.outputs, trial.validation = outputs, target.evaluate(outputs, trial.costs)
        trial.objective = self.metric.signed(trial.validation)
        return trial

    def _trial(self, run: _Run) -> Trial:
        if run.error:
            return Trial(run.candidate, error=run.error, was_cut_short=run.was_cut_short)
        results = [run.results[fold] for fold in range(len(self))]
        trial = self.measure(run.candidate, join_batches([result.held_outputs for result in results]))
        trial.seconds = float(np.median([result.seconds for result in results]))
        trial.was_cut_short = run.was_cut_short
        trial.models = [result.model for result in results if result.model]
        if isinstance(run.candidate.entry, GradientBoosting):
            trial.rounds = [_rounds(model.fit) for model in trial.models]
        scored = results[:SCORED_FOLDS]
        target = self.rows.target.take(np.concatenate([result.train_rows for result in scored]))
        outputs = join_batches([result.train_outputs for result in scored])
        trial.train = target.evaluate(_recalibrated(outputs, trial.recalibration), trial.costs)
        if trial.validation and self._skips_calibration(run.candidate):
            unknown = {metric.name: None for metric in self.task.metrics if metric.needs_probabilities}
            trial.validation, trial.train = trial.validation | unknown, trial.train | unknown
        return trial

    def _skips_calibration(self, candidate: Candidate) -> bool:
        is_read = self.metric.needs_probabilities or self.fitter.costs or self.fitter.recalibrates
        return candidate.entry.calibrates and not is_read

    def _run_folds(self, folds: list[tuple[_Run, int]], exchange: Exchange | None) -> None:
        """Fit folds, except those of a trial that has been finished elsewhere meanwhile."""
        for run, fold in folds:
            with run.lock:
                if exchange and not run.trial:
                    run.trial = exchange.find(run.candidate)
                deadline = None if run.trial else run.fold_deadline()
            if deadline is None:
                continue
            self._run_fold(run, fold, Monitor(deadline=deadline))
            with run.lock:
                if not run.trial and (run.error or len(run.results) == len(self)):
                    run.trial = self._trial(run)
                    if exchange:
                        exchange.add(run.trial)

    def _run_fold(self, run: _Run, fold: int, monitor: Monitor) -> None:
        try:
            result = self._fit_fold(run.candidate, fold, monitor)
        except Invalid as error:
            run.error = error
        except np.linalg.LinAlgError as error:
            run.error = Invalid(f"The fit failed on these rows: {error}.", code="diverged")
        else:
            if monitor.was_cut_short:
                run.was_cut_short = True
            run.results[fold] = result

    def _fit_fold(self, candidate: Candidate, fold: int, monitor: Monitor) -> _FoldResult:
        start, (kept, held), present = time.monotonic(), self.parts[fold], self._present[fold]
        data, held_x = self._prepare(candidate, fold)
        step = math.ceil(len(kept) / SCORED_ROWS) if fold < SCORED_FOLDS else len(kept)
        train_x = data.x[: len(kept) : step].copy()
        labels_only = data.labels_only or self._skips_calibration(candidate)
        data = replace(data, target=data.target.with_only(present), monitor=monitor, labels_only=labels_only)
        fitter = self.fitter
        if data.task != self.task:
            candidate = replace(candidate, entry=_weighing_only(data.classes, candidate.entry))
            fitter = replace(fitter, costs=None)
        if self.bagging:
            target = self.rows.target.take(held).with_only(present)
            known = target.y < len(present) if self.task.classes else slice(None)
            validation = HeldOut(held_x[known], target.take(known))
            data.validation = validation if len(validation.x) >= MIN_STOPPING_ROWS else None
        model = fitter.fit_prepared(candidate, data)
        seconds = time.monotonic() - start
        held_outputs, train_outputs = (self._predict(model.fit, x, present) for x in (held_x, train_x))
        return _FoldResult(
            model if self.bagging else None, held_outputs, train_outputs, kept[::step], seconds
        )

    def _prepare(self, candidate: Candidate, fold: int) -> tuple[TrainingSet, Array]:
        """A fold's training set and held-out features, which candidates share if they are fed alike."""
        key = _preparation(candidate), fold
        with self._locks[fold]:
            if key in self._prepared:
                return self._prepared[key]
            train, held = self.rows.partition(*self.parts[fold])
            data = self.fitter.prepare(candidate, train, Monitor())
            prepared = data, data.features.transform(held.inputs)
            cached = sum(each.x.nbytes for each, _ in self._prepared.copy().values())
            if cached + data.x.nbytes <= CACHE_BYTES:
                self._prepared[key] = prepared
            return prepared

    def _predict(self, fit: Fit, x: Array, present: Array) -> Batch:
        """The task's outputs. A class that the fold's training rows lack has a probability of 0."""
        outputs = {name: values for name, values in fit.reference(x).items() if name in self.task.outputs}
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise Invalid("The fit gave answers that are not finite numbers.", code="diverged")
        if PROBABILITIES in outputs:
            probabilities = np.zeros((len(x), len(self.task.classes)))
            probabilities[:, present] = outputs[PROBABILITIES]
            outputs[PROBABILITIES] = probabilities
        return outputs


def _preparation(candidate: Candidate) -> Hashable:
    return candidate.entry.feature_spec, candidate.preprocess.model_dump_json()


def _rounds(fit: Fit) -> int:
    by_target = fit.details.get("per_target", {"": fit.details})
    return int(max(1, *(each["trees"] for each in by_target.values())))


def _recalibrated(outputs: Batch, recalibration: Recalibration | None) -> Batch:
    return {PROBABILITIES: recalibration.apply(outputs[PROBABILITIES])} if recalibration else outputs


def _weighing_only(labels: list[Label], entry: Algorithm) -> Algorithm:
    """The entry without the `class_weight` of any other class."""
    weights = getattr(entry, "class_weight", None)
    if not isinstance(weights, dict):
        return entry
    names = class_names(labels)
    return entry.model_copy(update={"class_weight": {name: weights[name] for name in names & weights.keys()}})
