"""The table of metrics, by which a job chooses and compares models.

They are ours because scikit-learn's functions each check and sort the labels again, which takes longer than
fitting a linear model, and refuse a class that the model has never seen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.common.types import Array

MetricName = Literal["accuracy", "balanced_accuracy", "f1_macro", "log_loss", "roc_auc", "r2", "rmse", "mae"]


@dataclass(frozen=True)
class Metric:
    """A measure of how close predictions are to the truth."""

    name: MetricName
    task: Literal["classification", "regression"]
    sign: Literal[1, -1]
    """1 if higher is better, and 1 is perfect. -1 for a loss, where 0 is perfect."""
    function: Callable[[Array, Array], float | None]
    """`function(y, predicted)`, which is None where the metric is undefined. Classes are indexes, and one
    that the model has never seen has the index after its last."""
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


def class_counts(y: Array, predicted: Array, classes: int = 0) -> list[Array]:
    """How often each class was the truth, was predicted, and both. At least `classes` are counted."""
    length = max(classes, y.max() + 1, predicted.max() + 1)
    return [np.bincount(rows, minlength=length) for rows in (y, predicted, y[y == predicted])]


def _accuracy(y: Array, predicted: Array) -> float:
    return float(np.mean(y == predicted))


def _balanced_accuracy(y: Array, predicted: Array) -> float:
    actual, _, correct = class_counts(y, predicted)
    present = actual > 0
    return float((correct[present] / actual[present]).mean())


def _f1_macro(y: Array, predicted: Array) -> float:
    actual, called, correct = class_counts(y, predicted)
    involved = actual + called > 0
    return float((2 * correct[involved] / (actual + called)[involved]).mean())


def _log_loss(y: Array, probabilities: Array) -> float:
    classes = probabilities.shape[1]
    of_truth = np.where(y < classes, probabilities[np.arange(len(y)), y % classes], 0)
    return float(-np.log(of_truth.clip(np.finfo(float).eps)).mean())


def _roc_auc(y: Array, probabilities: Array) -> float | None:
    """The mean over the classes, each against the rest."""
    classes = probabilities.shape[1]
    counts = np.bincount(y, minlength=classes)
    first = 1 if classes == 2 else 0
    areas = [
        _binary_auc(y == i, probabilities[:, i]) for i in range(first, classes) if 0 < counts[i] < len(y)
    ]
    return float(np.mean(areas)) if areas else None


def _binary_auc(positive: Array, scores: Array) -> float:
    """The chance that a positive row outranks a negative one, ties counting half."""
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


def _mse(y: Array, predicted: Array) -> float:
    errors = predicted - y
    return float(errors @ errors) / len(y)


def _r2(y: Array, predicted: Array) -> float | None:
    return 1 - _mse(y, predicted) / float(y.var()) if np.ptp(y) else None


METRICS: dict[MetricName, Metric] = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "classification", 1, _accuracy),
        Metric("balanced_accuracy", "classification", 1, _balanced_accuracy, balanced=True),
        Metric("f1_macro", "classification", 1, _f1_macro, balanced=True),
        Metric("log_loss", "classification", -1, _log_loss, needs_probabilities=True),
        Metric("roc_auc", "classification", 1, _roc_auc, needs_probabilities=True),
        Metric("r2", "regression", 1, _r2),
        Metric("rmse", "regression", -1, lambda y, predicted: _mse(y, predicted) ** 0.5),
        Metric("mae", "regression", -1, lambda y, predicted: float(np.abs(predicted - y).mean())),
    )
}
