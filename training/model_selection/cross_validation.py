"""Cross-validation on the training rows, with the preprocessing fitted again in each fold."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Scores
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import Costs, label_text
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.models.jobs.recipe import Metric
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.metrics import PROBABILITY_METRICS, merit, score
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples
from modelkiln.training.core.splits import Parts
from modelkiln.training.fitting.fitter import Fitter, run_trainer
from modelkiln.training.fitting.recalibration import (
    METRICS_WITH_COSTS,
    Recalibration,
    choose_costs,
    fit_recalibration,
)

SCORED_FOLDS, SCORED_ROWS = 5, 500  # the training error is measured on this many rows of so many folds
CACHE_BYTES = 256 * 2**20


@dataclass(eq=False)
class Trial:
    candidate: Candidate
    validation: Scores | None = None
    """Of all the folds' answers together. None if a fold failed, or was not begun in time."""
    train: Scores | None = None
    merit: float = -np.inf
    seconds: float = 0
    """Of one fit."""
    error: Invalid | None = None
    recalibration: Recalibration | None = None
    costs: Costs = None
    """What the figures were measured with, and the final fit is to get."""


@dataclass
class _Answers:
    held: Array
    held_y: Array
    fitted: Array
    fitted_y: Array
    learnable: Array
    """Whether each held row's class was among those fitted."""
    seconds: float


class Folds:
    def __init__(self, fitter: Fitter, examples: Examples, parts: list[Parts], metric: Metric) -> None:
        self._fitter, self._examples, self.metric = fitter, examples, metric
        # Groups or an order can leave a fold with a single class or row, from which nothing is learned.
        self._parts = [
            (kept, held)
            for kept, held in parts
            if (np.ptp(examples.y[kept]) if fitter.classes else len(kept) > 1)
        ]
        self.rows = max((len(kept) for kept, _ in self._parts), default=0)
        self._prepared: dict[int, tuple[TrainingSet, Array]] = {}
        self._prepared_for: object = None
        self._pools = ThreadpoolController()

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def held(self) -> Examples:
        """The rows that the folds hold out, in the order of their answers."""
        return self._examples.take(np.concatenate([held for _, held in self._parts]))

    def run(self, candidate: Candidate, monitor: Monitor, *, deadline: float, workers: int) -> Trial:
        return self.run_with_answers(candidate, monitor, deadline=deadline, workers=workers)[0]

    def run_with_answers(
        self, candidate: Candidate, monitor: Monitor, *, deadline: float, workers: int
    ) -> tuple[Trial, Batch]:
        """The trial, and its answers for the `held` rows if it has finished."""
        entry, fitter, classes = candidate.entry, self._fitter, self._fitter.classes
        preparation = entry.feature_spec, candidate.preprocess
        if preparation != self._prepared_for:
            self._prepared, self._prepared_for = {}, preparation
        uncalibrated = entry.calibrates and not (
            self.metric in PROBABILITY_METRICS or fitter.costs or fitter.recalibrates
        )
        monitors = [Monitor(deadline=deadline) for _ in self._parts]
        answer = partial(self._answer, candidate, uncalibrated)
        try:
            if entry.is_network:
                answers = list(map(answer, range(len(self)), monitors))
            else:
                # With one thread to a fit, the result does not depend on how many run at once. The filters
                # of warnings are the process's, and overlapping fits would restore them in the wrong order.
                with (
                    self._pools.limit(limits=1),
                    warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
                    ThreadPoolExecutor(workers, initializer=partial(self._pools.limit, limits=1)) as pool,
                ):
                    answers = list(pool.map(answer, range(len(self)), monitors))
        except Invalid as error:
            return Trial(candidate, error=error), {}
        if any(each.was_cut_short for each in monitors):
            monitor.warn_of_time()
        if len(done := [each for each in answers if each]) < len(self):
            return Trial(candidate), {}
        held, held_y = (
            np.concatenate([each.held for each in done]),
            np.concatenate([each.held_y for each in done]),
        )
        first = done[:SCORED_FOLDS]
        fitted, fitted_y = (
            np.concatenate([each.fitted for each in first]),
            np.concatenate([each.fitted_y for each in first]),
        )
        recalibration, costs = None, fitter.class_costs
        if fitter.recalibrates:
            learnable = np.concatenate([each.learnable for each in done])
            recalibration = fit_recalibration(held[learnable], held_y[learnable])
            if recalibration:
                held, fitted = recalibration.apply(held), recalibration.apply(fitted)
            if not costs and self.metric in METRICS_WITH_COSTS:
                costs = choose_costs(held, held_y, self.metric)
        name = PROBABILITIES if classes else PREDICTION
        unknown = dict.fromkeys(PROBABILITY_METRICS if classes and uncalibrated else ())
        validation = score({name: held}, held_y, classes, costs) | unknown
        train = score({name: fitted}, fitted_y, classes, costs) | unknown
        seconds = max(each.seconds for each in done)
        trial = Trial(
            candidate,
            validation,
            train,
            merit(validation, self.metric),
            seconds,
            recalibration=recalibration,
            costs=costs,
        )
        return trial, {name: held}

    def _answer(
        self, candidate: Candidate, uncalibrated: bool, fold: int, monitor: Monitor
    ) -> _Answers | None:
        if monitor.out_of_time():
            return None
        start, (kept, held), classes = time.monotonic(), self._parts[fold], self._fitter.classes
        problem, held_x = self._prepared.get(fold) or self._prepare(candidate, fold)
        sample = slice(None, len(kept), -(-len(kept) // SCORED_ROWS) if fold < SCORED_FOLDS else len(kept))
        fitted_x, entry, y = problem.x[sample].copy(), candidate.entry, self._examples.y
        problem = replace(problem, monitor=monitor, labels_only=uncalibrated or problem.labels_only)
        present = np.arange(len(classes))
        if classes and len(seen := np.unique(problem.y)) < len(classes):
            present, labels = seen, [classes[i] for i in seen]
            problem = replace(problem, y=np.searchsorted(seen, problem.y), classes=labels)
            entry = _weighing_only(labels, entry)
        fit = run_trainer(entry, problem)
        seconds = time.monotonic() - start
        held_answers, fitted = (_outputs(fit, x, present, len(classes)) for x in (held_x, fitted_x))
        return _Answers(held_answers, y[held], fitted, y[kept][sample], np.isin(y[held], present), seconds)

    def _prepare(self, candidate: Candidate, fold: int) -> tuple[TrainingSet, Array]:
        train, held = self._examples.parted(*self._parts[fold])
        problem = self._fitter.prepare(candidate, train, Monitor())
        prepared = problem, problem.features.transform(held.inputs)
        if problem.x.nbytes * len(self) <= CACHE_BYTES:  # the next trial mostly differs in `params` alone
            self._prepared[fold] = prepared
        return prepared


def _weighing_only(labels: list[Label], entry: Algorithm) -> Algorithm:
    if not isinstance(weights := getattr(entry, "class_weight", None), dict):
        return entry
    names = {label_text(label) for label in labels}
    return entry.model_copy(update={"class_weight": {name: weights[name] for name in names & weights.keys()}})


def _outputs(fit: Fit, x: Array, present: Array, classes: int) -> Array:
    """A class that the fold's training rows lack has a probability of 0."""
    outputs = fit.reference(x)
    if not np.isfinite(found := outputs[PROBABILITIES if classes else PREDICTION]).all():
        raise Invalid("The fit gave answers that are not finite numbers.", code="diverged")
    if not classes:
        return found
    probabilities = np.zeros((len(x), classes))
    probabilities[:, present] = found
    return probabilities
