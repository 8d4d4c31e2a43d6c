"""Probabilities for a classifier that has only scores, by one temperature (Guo et al. 2017).

A temperature keeps the scores' order, so the predicted label always has the largest probability.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.svm import LinearSVC

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.core.splits import folds, hold_out

MAX_ROWS = 3000  # plenty for one parameter, and a kernel fit costs the square of its rows
FOLDS = 3


def _log_probabilities(scores: Array, inverse_temperature: float) -> Array:
    logits = np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores
    return np.asarray(log_softmax(inverse_temperature * logits, axis=1))


def classifier_outputs(scores: Array, inverse_temperature: float) -> Batch:
    """Return the scores with their probabilities, as `softmax_head` does in the graph."""
    return {PROBABILITIES: np.exp(_log_probabilities(scores, inverse_temperature)), SCORES: scores}


def fit_inverse_temperature(
    fit_and_score: Callable[[Array, Target, Array], Array], data: TrainingSet
) -> float:
    """Fit the inverse temperature to out-of-fold scores; 1 if nobody reads the probabilities.

    `fit_and_score(x, target, others)` fits a classifier, and returns its scores for the other rows.
    """
    if data.labels_only:
        return 1
    rows, _ = hold_out(data.y, max(0, 1 - MAX_ROWS / len(data.y)), data.seed)
    x, y, target = data.x[rows], data.y[rows], data.target.take(rows)
    splits = data.splitter.take(rows).folds(y, FOLDS, data.seed)
    # Groups or an order can leave a class out of every fold, and then the rows are mixed after all.
    splits = [(kept, held) for kept, held in splits if len(np.unique(y[kept])) == len(data.classes)]
    out_of_fold: list[tuple[Array, Array]] = []
    for kept, held in splits or folds(y, FOLDS, data.seed):
        if out_of_fold and data.monitor.out_of_time():
            break
        out_of_fold.append((fit_and_score(x[kept], target.take(kept), x[held]), held))
    if not out_of_fold:
        return 1
    scores, held = map(np.concatenate, zip(*out_of_fold, strict=True))
    return best_inverse_temperature(scores, target.take(held))


def best_inverse_temperature(scores: Array, target: Target) -> float:
    """Return the inverse temperature that minimises the log loss of these scores."""
    y_true, classes = target.y, len(target.task.classes)
    # Softened targets (Platt 1999) keep a few rows without an error from claiming certainty. The rest goes
    # to the runner-up alone: shared with classes that are far behind, it would flatten every answer.
    one_hot = np.eye(classes)[y_true]
    runners_up = np.where(one_hot, -np.inf, _log_probabilities(scores, 1)).argmax(axis=1)
    targets = (one_hot * (len(y_true) + 1) + np.eye(classes)[runners_up]) / (len(y_true) + 2)
    targets *= target.row_weights[:, None]
    best = minimize_scalar(
        lambda log_inverse: -(targets * _log_probabilities(scores, np.exp(log_inverse))).sum(),
        bounds=(-4, 7),
    )
    return float(np.exp(best.x))


def calibrated(fitted: Any, data: TrainingSet, inverse_temperature: float) -> CalibratedClassifierCV:
    """Wrap a fitted estimator in a stock `CalibratedClassifierCV` with this temperature.

    It takes no temperature, so it is fitted around a placeholder that costs nothing to score, and then the
    temperature and the estimator are set. That relies on scikit-learn's internals, hence its upper bound.
    """
    classes = np.arange(len(data.classes))
    weights = np.zeros((1 if len(classes) == 2 else len(classes), 1))
    placeholder = with_weights(LinearSVC(), weights, weights[:, 0], len(classes))
    y = np.tile(classes, 2)  # with one row to a class it warns of a regression
    rows = np.arange(len(y))
    wrapper = CalibratedClassifierCV(FrozenEstimator(placeholder), method="temperature", cv=[(rows, rows)])
    (inner,) = wrapper.fit(y[:, None], y).calibrated_classifiers_
    wrapper.estimator = inner.estimator = FrozenEstimator(fitted)
    del wrapper.n_features_in_
    # For two classes it takes the logits to be −score and score.
    inner.calibrators[0].beta_ = inverse_temperature / (2 if len(classes) == 2 else 1)
    return wrapper
