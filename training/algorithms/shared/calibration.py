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

from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.linear import with_weights
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.core.splits import folds, hold_out

MAX_ROWS = 3000  # plenty for one parameter, and a kernel fit costs the square of its rows
FOLDS = 3


def _log_probabilities(scores: Array, inverse_temperature: float) -> Array:
    logits = np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores
    return np.asarray(log_softmax(inverse_temperature * logits, axis=1))


def probabilities(scores: Array, inverse_temperature: float) -> Array:
    return np.asarray(np.exp(_log_probabilities(scores, inverse_temperature)))


def fit_inverse_temperature(
    fit_and_score: Callable[[Array, Array, Array], Array], data: TrainingSet
) -> float:
    """The inverse temperature that best explains rows which the classifier was not fitted on.

    `fit_and_score(x, y, others)` fits a classifier, and returns its scores for the other rows.
    """
    rows, _ = hold_out(data.y, max(0, 1 - MAX_ROWS / len(data.y)), data.seed)
    x, y = data.x[rows], data.y[rows]
    parts = data.splitter.take(rows).folds(y, FOLDS, data.seed)
    # Groups or an order can leave a class out of every fold, and then the rows are mixed after all.
    parts = [(kept, held) for kept, held in parts if len(np.unique(y[kept])) == len(data.classes)]
    trials: list[tuple[Array, Array]] = []
    for kept, held in parts or folds(y, FOLDS, data.seed):
        if trials and data.monitor.out_of_time():
            break
        trials.append((fit_and_score(x[kept], y[kept], x[held]), y[held]))
    if not trials:
        return 1
    scores, truth = map(np.concatenate, zip(*trials, strict=True))
    return best_inverse_temperature(scores, truth, len(data.classes))


def best_inverse_temperature(scores: Array, truth: Array, classes: int) -> float:
    # Softened targets (Platt 1999) keep a few rows without an error from claiming certainty. The doubt goes
    # to the nearest rival alone: shared with classes that are far behind, it would flatten every answer.
    right = np.eye(classes)[truth]
    rivals = np.where(right, -np.inf, _log_probabilities(scores, 1)).argmax(axis=1)
    wanted = (right * (len(truth) + 1) + np.eye(classes)[rivals]) / (len(truth) + 2)
    best = minimize_scalar(
        lambda log_sharpness: -(wanted * _log_probabilities(scores, np.exp(log_sharpness))).sum(),
        bounds=(-4, 7),
    )
    return float(np.exp(best.x))


def calibrated(fitted: Any, data: TrainingSet, inverse_temperature: float) -> CalibratedClassifierCV:
    """The stock estimator with these probabilities.

    It takes no temperature, so it is fitted around a stand-in that costs nothing to score, and then the
    temperature and the estimator are set.
    """
    classes = np.arange(len(data.classes))
    weights = np.zeros((1 if len(classes) == 2 else len(classes), 1))
    stand_in = with_weights(LinearSVC(), weights, weights[:, 0], len(classes))
    y = np.tile(classes, 2)  # with one row to a class it warns of a regression
    rows = np.arange(len(y))
    wrapper = CalibratedClassifierCV(FrozenEstimator(stand_in), method="temperature", cv=[(rows, rows)])
    (inner,) = wrapper.fit(y[:, None], y).calibrated_classifiers_
    wrapper.estimator = inner.estimator = FrozenEstimator(fitted)
    del wrapper.n_features_in_
    # For two classes it takes the logits to be −score and score.
    inner.calibrators[0].beta_ = inverse_temperature / (2 if len(classes) == 2 else 1)
    return wrapper
