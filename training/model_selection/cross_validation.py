"""Cross-validation on the training rows, with the preprocessing fitted again in each fold."""

import math
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from modelkiln.models.artifact.manifest import PROBABILITIES, Scores
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import Costs, in_class_order, label_text
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.splits import Parts
from modelkiln.training.fitting.fitter import Fitter, run_trainer
from modelkiln.training.fitting.recalibration import Recalibration, choose_costs, fit_recalibration

SCORED_FOLDS, SCORED_ROWS = 5, 500  # the training error is measured on this many rows of so many folds
CACHE_BYTES = 256 * 2**20


@dataclass(eq=False)
class Trial:
    """One candidate's cross-validation."""

    candidate: Candidate
    validation: Scores | None = None
    """Of all the out-of-fold predictions together. None if a fold failed, or was not begun in time."""
    train: Scores | None = None
    objective: float = -np.inf
    """The validation metric, signed so that higher is better."""
    seconds: float = 0
    """Of one fit."""
    error: Invalid | None = None
    recalibration: Recalibration | None = None
    costs: Costs = None
    """Like `recalibration`: what the metrics were measured with, and the final fit is to get."""


@dataclass
class _FoldResult:
    held_outputs: Batch
    train_outputs: Batch
    train_rows: Array
    """The sample of the fold's training rows that `train_outputs` are for."""
    learnable: Array
    """Whether each held-out row's class was among those fitted."""
    seconds: float


class CrossValidator:
    """Tries candidates on the same folds."""

    def __init__(self, fitter: Fitter, rows: Rows, parts: list[Parts], metric: Metric) -> None:
        self._fitter, self._rows, self.task, self.metric = fitter, rows, rows.target.task, metric
        # Groups or an order can leave a fold with a single class or row, from which nothing is learned.
        self._parts = [(kept, held) for kept, held in parts if rows.target.take(kept).is_learnable]
        self.fold_rows = max((len(kept) for kept, _ in self._parts), default=0)
        self._prepared: dict[int, tuple[TrainingSet, Array]] = {}
        self._prepared_for: object = None
        self._pools = ThreadpoolController()

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def held(self) -> Array:
        """The positions of the held-out rows, in the order of the out-of-fold predictions."""
        return np.concatenate([held for _, held in self._parts])

    def run(
        self, candidate: Candidate, monitor: Monitor, *, deadline: float, workers: int
    ) -> tuple[Trial, Batch]:
        """A candidate's trial and, if it has finished, its out-of-fold predictions."""
        fitter, metric = self._fitter, self.metric
        reads_probabilities = metric.needs_probabilities or fitter.costs or fitter.recalibrates
        uncalibrated = candidate.entry.calibrates and not reads_probabilities
        try:
            results = self._run_folds(candidate, uncalibrated, monitor, deadline, workers)
        except Invalid as error:
            return Trial(candidate, error=error), {}
        if len(results) < len(self):
            return Trial(candidate), {}
        held_target, held = self._rows.target.take(self.held), join_batches([r.held_outputs for r in results])
        train_target = self._rows.target.take(np.concatenate([r.train_rows for r in results[:SCORED_FOLDS]]))
        train = join_batches([r.train_outputs for r in results[:SCORED_FOLDS]])

        trial = Trial(candidate, seconds=max(r.seconds for r in results))
        trial.costs = in_class_order(fitter.costs, self.task.classes)
        if fitter.recalibrates:
            learnable = np.concatenate([r.learnable for r in results])
            known = held_target.take(learnable)
            trial.recalibration = fit_recalibration(held[PROBABILITIES][learnable], known.y, known.weights)
            if trial.recalibration:
                held, train = (
                    {PROBABILITIES: trial.recalibration.apply(p[PROBABILITIES])} for p in (held, train)
                )
            if metric.balanced and not trial.costs:
                trial.costs = choose_costs(held[PROBABILITIES], held_target.y, metric, held_target.weights)
        unknown = {each.name: None for each in self.task.metrics if uncalibrated and each.needs_probabilities}
        trial.validation = held_target.evaluate(held, trial.costs) | unknown
        trial.train = train_target.evaluate(train, trial.costs) | unknown
        trial.objective = metric.signed(trial.validation)
        return trial, held

    def _run_folds(
        self, candidate: Candidate, uncalibrated: bool, monitor: Monitor, deadline: float, workers: int
    ) -> list[_FoldResult]:
        """The results of the folds that were begun in time."""
        preparation = candidate.entry.feature_spec, candidate.preprocess
        if preparation != self._prepared_for:
            self._prepared, self._prepared_for = {}, preparation
        monitors = [Monitor(deadline=deadline) for _ in self._parts]
        run_fold = partial(self._run_fold, candidate, uncalibrated)
        if candidate.entry.is_network:
            results = list(map(run_fold, range(len(self)), monitors))
        else:
            # With one thread to a fit, the result does not depend on how many run at once. The filters
            # of warnings are the process's, and overlapping fits would restore them in the wrong order.
            with (
                self._pools.limit(limits=1),
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
                ThreadPoolExecutor(workers, initializer=partial(self._pools.limit, limits=1)) as pool,
            ):
                results = list(pool.map(run_fold, range(len(self)), monitors))
        if any(each.was_cut_short for each in monitors):
            monitor.warn_of_time()
        return [result for result in results if result]

    def _run_fold(
        self, candidate: Candidate, uncalibrated: bool, fold: int, monitor: Monitor
    ) -> _FoldResult | None:
        if monitor.out_of_time():
            return None
        start, (kept, held) = time.monotonic(), self._parts[fold]
        data, held_x = self._prepared.get(fold) or self._prepare(candidate, fold)
        step = math.ceil(len(kept) / SCORED_ROWS) if fold < SCORED_FOLDS else len(kept)
        train_x, present = data.x[: len(kept) : step].copy(), data.target.present_classes
        target = data.target.with_only(present)
        data = replace(data, target=target, monitor=monitor, labels_only=uncalibrated or data.labels_only)
        entry = candidate.entry if target.task == self.task else _weighing_only(data.classes, candidate.entry)
        fit = run_trainer(entry, data)
        seconds = time.monotonic() - start
        held_outputs, train_outputs = (self._predict(fit, x, present) for x in (held_x, train_x))
        learnable = np.isin(self._rows.target.y[held], present)
        return _FoldResult(held_outputs, train_outputs, kept[::step], learnable, seconds)

    def _prepare(self, candidate: Candidate, fold: int) -> tuple[TrainingSet, Array]:
        train, held = self._rows.partition(*self._parts[fold])
        data = self._fitter.prepare(candidate, train, Monitor())
        prepared = data, data.features.transform(held.inputs)
        if data.x.nbytes * len(self) <= CACHE_BYTES:  # the next trial mostly differs in `params` alone
            self._prepared[fold] = prepared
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


def _weighing_only(labels: list[Label], entry: Algorithm) -> Algorithm:
    """The entry without the `class_weight` of any other class."""
    weights = getattr(entry, "class_weight", None)
    if not isinstance(weights, dict):
        return entry
    names = {label_text(label) for label in labels}
    return entry.model_copy(update={"class_weight": {name: weights[name] for name in names & weights.keys()}})
