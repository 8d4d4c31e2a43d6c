"""Chooses what a job fits, and fits it. The test rows play no part in any choice."""

import math
import time
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from modelkiln.models.catalog.base import Size
from modelkiln.models.common.labels import in_class_order
from modelkiln.models.jobs.recipe import AUTO_SECONDS, Candidate, Tune
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.core.search_folder import SearchFolder
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.fitting.shapes import applicable
from modelkiln.training.model_selection.auto import choose_algorithm
from modelkiln.training.model_selection.budget import Choice, Search
from modelkiln.training.model_selection.cross_validation import CrossValidator, Trial
from modelkiln.training.model_selection.grid import tune
from modelkiln.training.model_selection.members import MemberFitter
from modelkiln.training.model_selection.portfolio import LOGGED, Embedding, Portfolio, Shape, with_shape

COMPARED_ROWS = 4000  # by `auto` in its default time, at the least
USUAL_ROUNDS, ROW_SECONDS, CELL_SECONDS = 600, 1.3e-7, 1e-8  # of boosting; the seconds are one tree's
TRIAL_SHARE = 0.12
COSTLY_CELLS = 2_000_000
COSTLY_VALIDATED_ROWS = 500

Calibrated = TypeVar("Calibrated", Choice, Trial)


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
    train = split.train
    final_fits = 1 + len(split.full_target) / len(train) if refit else 1
    shapes = frozenset(applicable(fitter.signature, train) if spec.recipe.is_automatic else ())
    if refit and split.full_target.y.min() < 0:  # the refit could not take that row's logarithm
        shapes -= LOGGED
    choice = _choose(spec, fitter, train, shapes, monitor, final_fits)
    now = time.monotonic()
    deadline = now + ((choice.deadline or monitor.deadline) - now) / final_fits
    return _fit(choice, spec, fitter, train, monitor, deadline, "fitting")


def refit_on_all_rows(
    first: FinalFit, spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor
) -> FinalFit:
    """Fit the same choice on the test rows too. If time runs out while it is behind `first`, return that."""
    rows, metric = split.all_rows(), spec.metric
    choice = replace(
        first.choice, members=[replace(each, bagged=False, refitted=True) for each in first.choice.members]
    )
    has_late_classes = rows.target.task != split.task
    if has_late_classes:
        choice = _with_late_classes(choice, split)
    second = _fit(choice, spec, fitter, rows, monitor, choice.deadline or monitor.deadline, "refitting")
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

    def widened(chosen: Calibrated) -> Calibrated:
        recalibration, costs = chosen.recalibration, chosen.costs
        if recalibration:
            recalibration = replace(recalibration, biases=split.for_all_classes(recalibration.biases, 0))
        if costs:
            costs = split.for_all_classes(np.array(costs), 1).tolist()
        return replace(chosen, recalibration=recalibration, costs=costs)

    return replace(widened(choice), members=[replace(m, trial=widened(m.trial)) for m in choice.members])


def _fit(
    choice: Choice, spec: JobSpec, fitter: Fitter, rows: Rows, job: Monitor, deadline: float, stage: str
) -> FinalFit:
    monitor = Monitor(job.report, deadline, leaderboard=job.leaderboard)
    monitor.progress(0, stage)
    try:
        if choice.members and spec.metric:
            members = MemberFitter(fitter, rows, spec.metric, spec.threads)
            model = members.fit(choice.members, choice.candidate, monitor)
        else:
            model = fitter.fit(choice.candidate, rows, monitor)
    except Exception:
        job.adopt(monitor)  # a fit that fails still has its history and warnings
        raise
    job.put_off(monitor.seconds_stopped)  # or this fit's encoding would use up the refit's time
    model.recalibration = choice.recalibration or model.recalibration
    model.costs = in_class_order(fitter.costs, model.classes) or choice.costs
    return FinalFit(choice, model, rows, monitor)


def _objective(model: Model, rows: Rows, metric: Metric) -> float:
    return metric.signed(rows.target.evaluate(model.answer(rows.inputs), model.costs))


def _choose(
    spec: JobSpec, fitter: Fitter, train: Rows, shapes: Shape, monitor: Monitor, final_fits: float
) -> Choice:
    """What `auto` or `tune` finds best, or else what the request names."""
    recipe, metric, steps = spec.recipe, spec.metric, spec.recipe.preprocess
    embedding = None
    if fitter.embedder:
        embedding = Embedding.of(fitter.signature, optional=not steps.encoder)
        steps = steps.model_copy(update={"encoder": fitter.embedder.entry.name})
    asked = Candidate(recipe.entry(), steps)
    if not (metric and (recipe.is_automatic or recipe.tune)):
        return Choice(asked)
    size, tree_features = _measure(with_shape(asked, shapes & {"target_encoding"}), fitter, train, monitor)
    images = fitter.signature.kind.is_image and not (embedding or steps.mixes_columns)
    compared, most_folds = train, None
    if recipe.is_automatic:
        rows, most_folds = _validation_plan(spec, size._replace(features=tree_features), images=images)
        compared = train.sample(rows, fitter.seed)
    wanted = recipe.tune or Tune()
    count = len(compared) if wanted.folds == "loo" else min(wanted.folds, len(compared))
    parts = compared.folds(count, fitter.seed)[: None if recipe.tune else most_folds]
    search = Search(
        CrossValidator(fitter, compared, parts, metric, bagging=recipe.is_automatic),
        size,
        monitor,
        threads=spec.threads,
        memory=spec.plan.memory,
        final_fits=final_fits,
        tree_features=tree_features,
        folder=SearchFolder(spec.folder),
    )
    if recipe.is_automatic:
        return choose_algorithm(
            Portfolio(asked, size, tree_features, shapes, embedding),
            search,
            images=images,
            seconds=recipe.seconds,
        )
    return tune(asked, wanted.grid, search)


def _measure(candidate: Candidate, fitter: Fitter, train: Rows, monitor: Monitor) -> tuple[Size, int]:
    """The size of the training set, as a sample shows it, and its width for trees."""
    sample, target = train.sample(COMPARED_ROWS, fitter.seed), train.target
    data = fitter.prepare(candidate, replace(sample, unlabelled=None), monitor)
    width, variance = data.x[0].size, float(data.x.var()) or 1
    size = Size(len(train), width, len(target.task.classes), variance, len(target.columns()))
    return size, width - sum(group.stop - group.start - 1 for group in data.features.one_hot)


def _validation_plan(spec: JobSpec, size: Size, *, images: bool) -> tuple[int, int | None]:
    """On how many rows `auto` compares its candidates, and on how many of the folds; None for all."""
    seconds = spec.recipe.seconds
    least = round(COMPARED_ROWS * math.sqrt(max(seconds / AUTO_SECONDS, 0.25)))
    if images:
        return least, 1 if min(size.rows, least) >= 5 * COSTLY_VALIDATED_ROWS else 2
    # The rows, over all its folds, for which one boosted trial takes its share of the cores' time.
    trees = USUAL_ROUNDS * (size.classes if size.classes > 2 else size.targets)
    a_row = trees * (ROW_SECONDS + CELL_SECONDS * size.features)
    affordable = TRIAL_SHARE * seconds * spec.threads / a_row
    if 4 * size.rows <= affordable or (size.rows <= least and size.rows * size.features <= COSTLY_CELLS):
        return size.rows, None
    # Two folds may take twice that share, as their models are nearly as good as the final ones. Past that,
    # a sample leaves most of the time to the final fits.
    return size.rows if 1.6 * size.rows <= 2 * affordable else max(round(affordable / 2), least), 2
