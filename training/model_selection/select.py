"""Chooses what a job fits, and fits it. The test rows play no part in any choice."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.base import Size
from modelkiln.models.jobs.recipe import AUTO_SECONDS, Candidate, Tune
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.model_selection.auto import choose_algorithm
from modelkiln.training.model_selection.budget import Choice, Search
from modelkiln.training.model_selection.cross_validation import CrossValidator
from modelkiln.training.model_selection.grid import tune

COMPARED_ROWS = 4000  # by `auto` in its default time; a kernel method's cost grows with their square
COSTLY_CELLS = 2_000_000
COSTLY_VALIDATED_ROWS = 500


@dataclass
class FinalFit:
    """The chosen model, fitted outside the folds."""

    choice: Choice
    model: Model
    rows: Rows
    """Those that it learned from."""
    monitor: Monitor
    """Its own warnings and history, which become the job's if it is published."""


def select_and_fit(spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor, *, refit: bool) -> FinalFit:
    """Choose a model and fit it on the training rows. With `refit`, leave time to fit on all rows too."""
    train, metric = split.train, spec.metric
    final_fits = 1 + len(split.full_target) / len(train) if refit else 1
    choice = _choose(spec, fitter, train, monitor, final_fits)
    now = time.monotonic()
    deadline = now + ((choice.deadline or monitor.deadline) - now) / final_fits
    fitted = _fit(choice, fitter, train, monitor, deadline, "fitting")
    fallback = choice.fallback
    if fitted.monitor.was_cut_short and metric and fallback and fallback.validation:
        reached = _objective(fitted.model, train.sample(COMPARED_ROWS, fitter.seed), metric)
        if reached < metric.signed(fallback.validation):
            message = (
                f"`time_limit` ran out while `{fitted.model.entry.name}` was still behind the linear model, "
                "which was published instead."
            )
            monitor.warn("time_limit", message)
            return _fit(fallback, fitter, train, monitor, math.inf, "fitting")
    return fitted


def refit_on_all_rows(
    first: FinalFit, spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor
) -> FinalFit:
    """Fit the same choice on the test rows too. If time runs out while it is behind `first`, return that."""
    rows, choice, metric = split.all_rows(), first.choice, spec.metric
    has_late_classes = rows.target.task != split.task
    if has_late_classes:
        choice = _with_late_classes(choice, split)
    second = _fit(choice, fitter, rows, monitor, choice.deadline or monitor.deadline, "refitting")
    if second.monitor.was_cut_short and metric and not has_late_classes:
        sample = rows.sample(COMPARED_ROWS, fitter.seed)
        if _objective(second.model, sample, metric) < _objective(first.model, sample, metric):
            message = (
                "`time_limit` ran out during the refit, so the model has not learned from the test rows. "
                "Raise `time_limit`."
            )
            monitor.warn("refit_dropped", message)
            return first
    return second


def _with_late_classes(choice: Choice, split: Split) -> Choice:
    """The choice with a neutral bias and cost for each class that only the test rows have."""
    recalibration, costs = choice.recalibration, choice.costs
    if recalibration:
        recalibration = replace(recalibration, biases=split.for_all_classes(recalibration.biases, 0))
    if costs:
        costs = split.for_all_classes(np.array(costs), 1).tolist()
    return replace(choice, recalibration=recalibration, costs=costs)


def _fit(choice: Choice, fitter: Fitter, rows: Rows, job: Monitor, deadline: float, stage: str) -> FinalFit:
    monitor = Monitor(job.report, deadline)
    monitor.progress(0, stage)
    try:
        model = fitter.fit(choice.candidate, rows, monitor)
    except Exception:
        job.adopt(monitor)  # a fit that fails still has its history and warnings
        raise
    model.recalibration, model.costs = choice.recalibration, model.costs or choice.costs
    if fitter.recalibrates:  # `auto` promises predictions alone, whatever else its winner can do
        model.fit.sampler = None
    return FinalFit(choice, model, rows, monitor)


def _objective(model: Model, rows: Rows, metric: Metric) -> float:
    return metric.signed(rows.target.evaluate(model.answer(rows.inputs), model.costs))


def _choose(spec: JobSpec, fitter: Fitter, train: Rows, monitor: Monitor, final_fits: float) -> Choice:
    """What `auto` or `tune` finds best, or else what the request names."""
    recipe, metric, steps = spec.recipe, spec.metric, spec.recipe.preprocess
    asked = Candidate(recipe.entry(), steps)
    automatic = isinstance(asked.entry, Auto)
    if not (metric and (automatic or recipe.tune)):
        return Choice(asked)
    scale = math.sqrt(max(recipe.seconds / AUTO_SECONDS, 0.25)) if automatic else 1
    sample = train.sample(round(COMPARED_ROWS * scale), fitter.seed)
    x = fitter.prepare(asked, replace(sample, unlabelled=None), monitor).x
    size = Size(len(train), x[0].size, len(train.target.task.classes), float(x.var()) or 1)
    size = size._replace(targets=len(train.target.columns()), weighted=train.target.weights is not None)
    del x
    compared, wanted = sample if automatic else train, recipe.tune or Tune()
    count = len(compared) if wanted.folds == "loo" else min(wanted.folds, len(compared))
    parts = compared.folds(count, fitter.seed)
    images = fitter.signature.kind.is_image and not steps.pca and (steps.polynomial or 1) == 1
    if not recipe.tune and (images or len(compared) * size.features > COSTLY_CELLS):
        parts = parts[: 1 if count * COSTLY_VALIDATED_ROWS <= len(compared) else 2]
    folds = CrossValidator(fitter, compared, parts, metric)
    search = Search(
        folds, size, monitor, threads=spec.threads, memory=spec.plan.memory, final_fits=final_fits
    )
    if automatic:
        return choose_algorithm(asked, search, images=images, seconds=recipe.seconds)
    return tune(asked, wanted.grid, search)
