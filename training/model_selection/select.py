"""Settles what a job fits, and fits it. The test rows play no part in any choice."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.base import Size
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.models.jobs.recipe import AUTO_SECONDS, Metric, Tune
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.metrics import merit, score
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples, Split
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.model_selection.auto import choose_algorithm
from modelkiln.training.model_selection.budget import Choice, Search
from modelkiln.training.model_selection.cross_validation import Folds
from modelkiln.training.model_selection.grid import tune

COMPARED_ROWS = 4000  # by `auto` in its default time; a kernel method's cost grows with their square
COSTLY_CELLS = 2_000_000
COSTLY_VALIDATED_ROWS = 500


@dataclass
class Fitted:
    choice: Choice
    model: Model
    examples: Examples
    """The rows that it learned from."""
    monitor: Monitor
    """Its own warnings and history, which become the job's if it is published."""


def fit_chosen(order: JobSpec, fitter: Fitter, split: Split, monitor: Monitor, *, refit: bool) -> Fitted:
    """Fit on the training rows. With `refit`, time is left for fitting on all rows afterwards."""
    train, metric = split.train, order.plan.metric
    final_fits = 1 + len(split.all_y) / len(train) if refit else 1
    choice = _choose(order, fitter, train, monitor, final_fits)
    now = time.monotonic()
    deadline = now + ((choice.deadline or monitor.deadline) - now) / final_fits
    fitted = _fit(choice, fitter, train, monitor, deadline, "fitting")
    fallback = choice.fallback
    if fitted.monitor.was_cut_short and metric and fallback and fallback.validation:
        reached = _merit(fitted.model, train.sample(COMPARED_ROWS, fitter.classes, fitter.seed), metric)
        if reached < merit(fallback.validation, metric):
            message = (
                f"`time_limit` ran out while `{fitted.model.entry.name}` was still behind the linear model"
            )
            monitor.warn("time_limit", f"{message}, which was published instead.")
            return _fit(fallback, fitter, train, monitor, math.inf, "fitting")
    return fitted


def fit_on_all_rows(first: Fitted, order: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> Fitted:
    """Fit the same choice on the test rows too. If time runs out while it is behind `first`, return that."""
    examples, choice, metric = split.all_rows(), first.choice, order.plan.metric
    if split.all_classes != split.classes:  # the folds say nothing of the classes that came late
        choice = _with_late_classes(choice, split)
    fitter = replace(fitter, classes=split.all_classes)
    second = _fit(choice, fitter, examples, monitor, choice.deadline or monitor.deadline, "refitting")
    if second.monitor.was_cut_short and metric and split.all_classes == split.classes:
        rows = examples.sample(COMPARED_ROWS, fitter.classes, fitter.seed)
        if _merit(second.model, rows, metric) < _merit(first.model, rows, metric):
            message = (
                "`time_limit` ran out during the refit, so the model has not learned from the test rows."
            )
            monitor.warn("refit_dropped", f"{message} Raise `time_limit`.")
            return first
    return second


def _with_late_classes(choice: Choice, split: Split) -> Choice:
    recalibration, costs = choice.recalibration, choice.costs
    if recalibration:
        recalibration = replace(recalibration, biases=split.for_all_classes(recalibration.biases, 0))
    if costs:
        costs = split.for_all_classes(np.array(costs), 1).tolist()
    return replace(choice, recalibration=recalibration, costs=costs)


def _fit(
    choice: Choice, fitter: Fitter, examples: Examples, job: Monitor, deadline: float, stage: str
) -> Fitted:
    monitor = Monitor(job.report, deadline)
    monitor.progress(0, stage)
    try:
        model = fitter.fit(choice.candidate, examples, monitor)
    except Exception:
        job.adopt(monitor)  # a fit that fails still has its history and warnings
        raise
    model.recalibration, model.costs = choice.recalibration, model.costs or choice.costs
    if fitter.recalibrates:  # `auto` promises predictions alone, whatever else its winner can do
        model.fit.sampler = None
    return Fitted(choice, model, examples, monitor)


def _merit(model: Model, rows: Examples, metric: Metric) -> float:
    return merit(score(model.answer(rows.inputs), rows.y, model.classes, model.costs), metric)


def _choose(order: JobSpec, fitter: Fitter, train: Examples, monitor: Monitor, final_fits: float) -> Choice:
    recipe, metric = order.recipe, order.plan.metric
    asked = Candidate(recipe.entry(), recipe.preprocess)
    automatic = isinstance(asked.entry, Auto)
    if not (metric and (automatic or recipe.tune)):
        return Choice(asked)
    most = round(COMPARED_ROWS * math.sqrt(max(recipe.seconds / AUTO_SECONDS, 0.25))) if automatic else 0
    sample = train.sample(most or COMPARED_ROWS, fitter.classes, fitter.seed)
    x = fitter.prepare(asked, replace(sample, unlabelled=None), monitor).x
    size = Size(len(train), x[0].size, len(fitter.classes), float(x.var()) or 1)
    del x
    compared, wanted = sample if automatic else train, recipe.tune or Tune()
    count = len(compared) if wanted.folds == "loo" else min(wanted.folds, len(compared))
    parts = compared.ties.folds(compared.strata(fitter.classes), count, fitter.seed)
    steps = recipe.preprocess
    pictures = bool(fitter.signature.image) and not steps.pca and (steps.polynomial or 1) == 1
    if not recipe.tune and (pictures or len(compared) * size.features > COSTLY_CELLS):
        parts = parts[: 1 if count * COSTLY_VALIDATED_ROWS <= len(compared) else 2]
    folds = Folds(fitter, compared, parts, metric)
    search = Search(
        folds, size, monitor, threads=order.threads, memory=order.plan.memory, final_fits=final_fits
    )
    if automatic:
        return choose_algorithm(asked, search, pictures=pictures, seconds=recipe.seconds)
    return tune(asked, wanted.grid, search)
