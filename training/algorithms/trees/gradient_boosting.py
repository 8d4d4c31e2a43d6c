"""Gradient boosting (Friedman, 2001) by LightGBM, with early stopping."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import median
from modelkiln.models.jobs.task import Target
from modelkiln.models.trees.lightgbm_text import parse_lightgbm
from modelkiln.training.algorithms.shared.solving import MIN_THREADED_PRODUCTS, warn_not_converged
from modelkiln.training.algorithms.trees.common import allowed_flips, importances, row_weights, size_of
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.core.splits import Parts
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import softmax_head
from modelkiln.training.graph.trees import sum_of_leaves

OBJECTIVES = {"squared": "l2", "absolute": "l1", "poisson": "poisson", "quantile": "quantile"}
FOLDS = 5
# With fewer held-out rows the best round is mostly luck, and more than the most add nothing.
MIN_HELD_OUT, MAX_HELD_OUT = 500, 20_000
REFIT_SHARE = 0.05  # fewer held-out rows than this are not worth a second fit
PATIENCE = 2.5  # rounds, times the learning rate
# Within the patience, as a share of all that the loss has fallen. Where classes can be told apart for
# certain, their loss never stops falling.
LEAST_GAIN = {"regression": 1e-6, "classification": 1e-4}


class Stop(NamedTuple):
    """Where the loss on held-out rows was lowest."""

    booster: lightgbm.Booster
    """The first fold's, whose `best_iteration` is set."""
    rounds: int
    loss: float
    seconds_a_round: float


def train(params: GradientBoosting, data: TrainingSet) -> Fit:
    scaling = _target_scaling(params, data)
    booster, stop = _boost(params, data, scaling)
    # Only a booster that is read back from its text lets go of the training rows.
    booster = lightgbm.Booster(model_str=booster.model_to_string())
    outputs = booster.num_model_per_iteration()
    scores = partial(booster.predict, raw_score=True)
    classes = len(data.classes)
    head = _head(params, classes, scaling)

    def reference(x: Array) -> Batch:
        raw = np.asarray(scores(x))
        if classes:
            return {PROBABILITIES: head.predict_proba(raw.reshape(-1, outputs)), SCORES: raw}
        return {PREDICTION: head.predict(raw[:, None])}

    def build(graph: Graph, x: Value) -> Tensors:
        raw = sum_of_leaves(graph, x, parse_lightgbm(booster.model_to_string()).forest)
        raw = raw if outputs > 1 else graph.reshape_rows(raw)
        if classes:
            return softmax_head(graph, raw)
        return {PREDICTION: scaling.undo(graph, graph.op.Exp(raw) if params.loss == "poisson" else raw)}

    steps = {"trees": scores, "as_columns": partial(np.reshape, shape=(-1, outputs))}
    return Fit(
        reference=reference,
        builders=[build],
        portable=Pipeline([*((name, FunctionTransformer(f)) for name, f in steps.items()), ("model", head)]),
        details={
            "trees": booster.current_iteration(),
            "validation_loss": stop.loss if stop else None,
            "importances": importances(data.features, booster.feature_importance("gain")),
        },
        allowed_flips=allowed_flips(data.features),
    )


def _target_scaling(params: GradientBoosting, data: TrainingSet) -> Scaling:
    """What the target goes through first: LightGBM holds it in float32, which would blur a timestamp."""
    if data.classes:
        return Scaling.none(1)
    if params.loss != "poisson":
        return Scaling(np.array([median(data.y, data.weights)]), np.array([data.target.deviation or 1]))
    if data.y.min() < 0 or not data.y.any():
        raise Invalid(
            "`params.loss` poisson needs a target that is never below zero, and not always zero. Choose "
            "`squared`.",
            code="invalid_target",
        )
    return Scaling(np.zeros(1), np.array([data.target.mean], float))


def _head(params: GradientBoosting, classes: int, scaling: Scaling) -> Any:
    """The stock estimator that turns the trees' sums into answers."""
    if classes:
        outputs = classes if classes > 2 else 1
        return with_weights(LogisticRegression(), np.eye(outputs), np.zeros(outputs), classes)
    if params.loss != "poisson":
        return with_weights(LinearRegression(), scaling.scale, scaling.shift[0])
    # Fitted on made-up rows first, which sets its link function.
    regressor = PoissonRegressor().fit([[0], [0]], [1, 1])
    return with_weights(regressor, np.ones(1), math.log(scaling.scale[0]))


def _settings(params: GradientBoosting, data: TrainingSet) -> dict[str, Any]:
    """LightGBM's parameters. Under these, the number of threads changes no result."""
    size, classes = size_of(data), len(data.classes)
    settings = {
        "objective": "multiclass" if classes > 2 else "binary" if classes else OBJECTIVES[params.loss],
        "num_class": classes if classes > 2 else 1,
        "alpha": params.quantile or 0.5,
        "learning_rate": params.learning_rate,
        "num_leaves": params.leaves,
        "max_depth": params.max_depth or -1,
        "min_data_in_leaf": params.leaf_rows(size),
        "bagging_fraction": max(params.row_share, min(2 / size.rows, 1)),
        "bagging_freq": 1,
        "feature_fraction": params.column_share,
        "extra_trees": params.extra_trees,
        "lambda_l2": params.l2,
        "path_smooth": params.smoothing,
        "max_bin": params.bins,
        # LightGBM's own values suit large tables, and would leave the categories of a small one unsplit.
        "min_data_in_bin": min(params.leaf_rows(size), 3),
        "min_data_per_group": min(max(size.rows // 100, 1), 100),
        "cat_smooth": min(size.rows / 200, 10),
        "feature_pre_filter": False,
        "seed": data.seed % 2**31,
        # Threads wait for each other at every split, which on a busy machine takes longer than a small one.
        # 0 follows OpenMP's limit.
        "num_threads": 1 if data.x.size < MIN_THREADED_PRODUCTS else 0,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    if params.monotone:
        layout = data.features.layout
        signs = {name: 1 if way in ("increasing", 1) else -1 for name, way in params.monotone.items()}
        settings["monotone_constraints"] = [signs.get(feature.name, 0) for feature in layout]
        # The cycles of a date would let the answer go back, so they are given no gain.
        settings["feature_contri"] = [int(f.column not in signs or f.name == f.column) for f in layout]
    return settings


def _boost(
    params: GradientBoosting, data: TrainingSet, scaling: Scaling
) -> tuple[lightgbm.Booster, Stop | None]:
    """Find the number of rounds on held-out rows, and then grow that many on all the rows."""
    settings, monitor = _settings(params, data), data.monitor

    def dataset(x: Array, target: Target, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            x,
            (target.y - scaling.shift) / scaling.scale,
            reference,
            weight=row_weights(data, params.class_weight, target),
            categorical_feature=data.features.codes,
            params=settings,
        )

    def validated(rows: lightgbm.Dataset, held: lightgbm.Dataset) -> lightgbm.Booster:
        return lightgbm.Booster(settings, rows).add_valid(held, "held out")

    everything = dataset(data.x, data.target).construct()
    if params.early_stopping and data.validation:
        x, target = data.validation
        if data.classes and not (known := target.y < len(data.classes)).all():
            x, target = x[known], target.take(known)
        if len(target):
            stop = _stop_early([validated(everything, dataset(x, target, everything))], params, data)
            return stop.booster, stop
    elif params.early_stopping and (parts := _held_out_parts(data)):
        subsets = ([everything.subset(rows) for rows in part] for part in parts)  # type: ignore[arg-type]
        stop = _stop_early([validated(*pair) for pair in subsets], params, data)
        held_share = len(parts[0][1]) / len(data.x)
        # Ordered rows hold out the newest, which say most about what comes next.
        if held_share < REFIT_SHARE and not data.splitter.ordered:
            return stop.booster, stop
        if stop.rounds * stop.seconds_a_round / (1 - held_share) > monitor.seconds_left:
            monitor.warn_of_time()
            return stop.booster, stop
        refitted = _grow(lightgbm.Booster(settings, everything), stop.rounds, data, "fitting on all rows")
        return stop.booster if monitor.was_cut_short else refitted, stop
    rounds = params.model_copy(update={"early_stopping": False}).most_rounds(size_of(data))
    return _grow(lightgbm.Booster(settings, everything), rounds, data, "fitting"), None


def _held_out_parts(data: TrainingSet) -> list[Parts]:
    """One split of many rows, or as many folds of a few as make the loss steady."""
    rows, strata = len(data.x), data.target.strata
    if rows >= FOLDS * MIN_HELD_OUT:
        parts = [data.splitter.hold_out(strata, min(1 / FOLDS, MAX_HELD_OUT / rows), data.seed)]
    else:
        parts = data.splitter.folds(strata, FOLDS, data.seed)[: math.ceil(FOLDS * MIN_HELD_OUT / rows)]
    return [(kept, held) for kept, held in parts if len(held) and len(kept) and np.ptp(data.y[kept])]


def _stop_early(boosters: list[lightgbm.Booster], params: GradientBoosting, data: TrainingSet) -> Stop:
    """Grow the boosters side by side, until their mean loss on held-out rows stops falling."""
    monitor, most, started = data.monitor, params.most_rounds(size_of(data)), time.monotonic()
    patience, least_gain = max(math.ceil(PATIENCE / params.learning_rate), 10), LEAST_GAIN[data.task.name]
    lowest: list[float] = []  # up to each round
    best = 1
    for done in range(1, most + 1):
        for booster in boosters:
            booster.update()
        loss = float(np.mean([booster.eval_valid()[0][2] for booster in boosters]))
        if not lowest or loss < lowest[-1]:
            best, boosters[0].best_iteration = done, boosters[0].current_iteration()
        lowest.append(loss if best == done else lowest[-1])
        monitor.record(epoch=done, validation_loss=loss)
        monitor.progress(done / most)
        if done > patience and lowest[-1 - patience] - lowest[-1] <= least_gain * (lowest[0] - lowest[-1]):
            break
        if monitor.out_of_time():
            break
    else:
        if lowest[most // 2] - lowest[-1] > 0.01 * (lowest[0] - lowest[-1]):
            warn_not_converged(data, "Its loss was still falling: raise `params.trees` or `learning_rate`.")
    return Stop(boosters[0], best, lowest[-1], (time.monotonic() - started) / (done * len(boosters)))


def _grow(booster: lightgbm.Booster, rounds: int, data: TrainingSet, stage: str) -> lightgbm.Booster:
    for done in range(1, rounds + 1):
        booster.update()
        data.monitor.progress(done / rounds, stage)
        if done < rounds and data.monitor.out_of_time():
            break
    return booster
