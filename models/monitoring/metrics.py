"""The table of metrics, by which a job chooses and compares models.

They are ours because scikit-learn's functions each check and sort the labels again, which takes longer than
fitting a linear model, and refuse a class that the model has never seen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights, deviation, mean

MetricName = Literal[
    "accuracy",
    "balanced_accuracy",
    "f1_macro",
    "log_loss",
    "roc_auc",
    "average_precision",
    "r2",
    "rmse",
    "mae",
    "mase",
]


@dataclass(frozen=True)
class Metric:
    """A measure of how close predictions are to the truth."""

    name: MetricName
    task: Literal["classification", "regression", "forecasting"]
    sign: Literal[1, -1]
    """1 if higher is better, and 1 is perfect. -1 for a loss, where 0 is perfect."""
    function: Callable[[Array, Array, Weights], float | None]
    """`function(y, predicted, weights)`, which is None where the metric is undefined. Classes are indexes,
    and one that the model has never seen has the index after its last. Several targets are (n, targets)."""
    needs_probabilities: bool = False
    """Whether `predicted` is the probabilities, (n, classes), and not one class or value for each row."""
    balanced: bool = False
    """Whether every class counts alike, however rare it is."""

    def signed(self, scores: Scores) -> float:
        """This metric's entry in `scores`, signed so that higher is better; -inf where it is undefined."""
        value = scores[self.name]
        if value is None or not np.isfinite(value):
            return -np.inf
        return float(self.sign * value)


def class_counts(y: Array, predicted: Array, classes: int = 0, weights: Weights = None) -> list[Array]:
    """How often each class was the truth, was predicted, and both. At least `classes` are counted."""
    length, correct = max(classes, y.max() + 1, predicted.max() + 1), y == predicted
    return [
        np.bincount(y, weights, length),
        np.bincount(predicted, weights, length),
        np.bincount(y[correct], None if weights is None else weights[correct], length),
    ]


def _accuracy(y: Array, predicted: Array, weights: Weights) -> float:
    return float(np.average(y == predicted, weights=weights))


def _balanced_accuracy(y: Array, predicted: Array, weights: Weights) -> float:
    actual, _, correct = class_counts(y, predicted, weights=weights)
    present = actual > 0
    return float((correct[present] / actual[present]).mean())


def _f1_macro(y: Array, predicted: Array, weights: Weights) -> float:
    actual, called, correct = class_counts(y, predicted, weights=weights)
    involved = actual + called > 0
    return float((2 * correct[involved] / (actual + called)[involved]).mean())


def _log_loss(y: Array, probabilities: Array, weights: Weights) -> float:
    classes = probabilities.shape[1]
    of_truth = np.where(y < classes, probabilities[np.arange(len(y)), y % classes], 0)
    return float(np.average(-np.log(of_truth.clip(np.finfo(float).eps)), weights=weights))


def _one_vs_rest(
    binary: Callable[[Array, Array, Weights], float], y: Array, probabilities: Array, weights: Weights
) -> float | None:
    """A binary metric's mean over the classes, each against the rest. Of two classes, the second's."""
    classes = probabilities.shape[1]
    counts = np.bincount(y, minlength=classes)
    first = 1 if classes == 2 else 0
    compared = [i for i in range(first, classes) if 0 < counts[i] < len(y)]
    areas = [binary(y == i, probabilities[:, i], weights) for i in compared]
    return float(np.mean(areas)) if areas else None


def _ranked(scores: Array, rows: Array, weights: Weights) -> tuple[Array, Array]:
    """These rows' scores in ascending order, and the weight below each of them and below infinity."""
    if weights is None:  # sorting is several times faster than finding the order
        return np.sort(scores[rows]), np.arange(np.count_nonzero(rows) + 1.0)
    order = np.argsort(scores[rows])
    return scores[rows][order], np.r_[0, np.cumsum(weights[rows][order])]


def _binary_auc(positive: Array, scores: Array, weights: Weights) -> float:
    """The chance that a positive row outranks a negative one, ties counting half."""
    (positives, found), (negatives, below) = (
        _ranked(scores, rows, weights) for rows in (positive, ~positive)
    )
    left, right = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    return float(np.average(below[left] + below[right], weights=np.diff(found)) / (2 * below[-1]))


def precision_recall(positive: Array, scores: Array, weights: Weights = None) -> tuple[Array, Array, Array]:
    """The distinct scores from the highest, and the precision and recall of the rows that reach each."""
    negated, steps = np.unique(-scores, return_inverse=True)
    weights = np.ones(len(scores)) if weights is None else weights
    found, flagged = np.bincount(steps, weights * positive).cumsum(), np.bincount(steps, weights).cumsum()
    return -negated, found / flagged, found / found[-1]


def _average_precision(positive: Array, scores: Array, weights: Weights) -> float:
    """The mean of the precision at each positive row's score."""
    # With the signs changed, the rows that reach a score are those up to it.
    (positives, found), (everything, flagged) = (
        _ranked(-scores, rows, weights) for rows in (positive, np.ones_like(positive))
    )
    hits, calls = (np.searchsorted(ranked, positives, "right") for ranked in (positives, everything))
    return float(np.average(found[hits] / flagged[calls], weights=np.diff(found)))


def _errors(y: Array, predicted: Array, weights: Weights) -> Array:
    """Each row's errors, (n, targets). Several targets are each measured in their standard deviations."""
    if y.ndim == 1:
        return np.asarray(predicted - y)[:, None]
    varies = np.ptp(y, axis=0) > 0
    if not varies.any():
        return np.asarray(predicted - y)
    return np.asarray((predicted - y)[:, varies] / deviation(y[:, varies], weights))


def _mse(y: Array, predicted: Array, weights: Weights) -> float:
    return float(mean(_errors(y, predicted, weights) ** 2, weights).mean())


def _mae(y: Array, predicted: Array, weights: Weights) -> float:
    return float(mean(np.abs(_errors(y, predicted, weights)), weights).mean())


def _r2(y: Array, predicted: Array, weights: Weights) -> float | None:
    if not np.ptp(y, axis=0).any():
        return None
    return 1 - _mse(y, predicted, weights) / (float(deviation(y, weights)) ** 2 if y.ndim == 1 else 1)


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "classification", 1, _accuracy),
        Metric("balanced_accuracy", "classification", 1, _balanced_accuracy, balanced=True),
        Metric("f1_macro", "classification", 1, _f1_macro, balanced=True),
        Metric("log_loss", "classification", -1, _log_loss, needs_probabilities=True),
        Metric("roc_auc", "classification", 1, partial(_one_vs_rest, _binary_auc), needs_probabilities=True),
        Metric(
            "average_precision",
            "classification",
            1,
            partial(_one_vs_rest, _average_precision),
            needs_probabilities=True,
        ),
        Metric("r2", "regression", 1, _r2),
        Metric("rmse", "regression", -1, lambda y, predicted, weights: _mse(y, predicted, weights) ** 0.5),
        Metric("mae", "regression", -1, _mae),
        Metric("mase", "forecasting", -1, _mae),  # of values that are divided by `Target.scales`
    )
}
