"""How good a model's answers are."""

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Scores
from modelkiln.models.common.labels import Costs, choose_classes, label_text
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.jobs.recipe import Metric

PROBABILITY_METRICS: tuple[Metric, ...] = ("log_loss", "roc_auc")


def merit(scores: Scores, metric: Metric) -> float:
    """The metric turned so that higher is better."""
    if (value := scores[metric]) is None or not np.isfinite(value):
        return -np.inf
    return float(-value if metric in ("log_loss", "rmse", "mae") else value)


def score(outputs: Batch, y: Array, classes: list[Label], costs: Costs = None) -> Scores:
    if classes:
        return _classification(outputs[PROBABILITIES], y, classes, costs)
    errors = outputs[PREDICTION] - y
    squared = float(errors @ errors) / len(y)
    return {
        "rows": len(y),
        "r2": 1 - squared / float(y.var()) if np.ptp(y) else None,
        "rmse": squared**0.5,
        "mae": float(np.abs(errors).mean()),
    }


def score_baseline(train_y: Array, y: Array, classes: list[Label]) -> Scores:
    """The scores of always answering the training rows' majority class, or their mean."""
    if classes:
        shares = np.bincount(train_y, minlength=len(classes)) / len(train_y)
        return score({PROBABILITIES: np.tile(shares, (len(y), 1))}, y, classes)
    return score({PREDICTION: np.full(len(y), train_y.mean())}, y, classes)


def _count(predicted: Array, y: Array, classes: int) -> list[Array]:
    """How often each class was the truth, was predicted, and both. The last is for unseen classes."""
    return [np.bincount(rows, minlength=classes + 1) for rows in (y, predicted, y[y == predicted])]


def label_metrics(predicted: Array, y: Array, classes: int) -> dict[str, float]:
    """From three counts. scikit-learn's functions each check and sort the labels again, which takes longer
    than fitting a linear model, and refuse a class that the model has never seen."""
    actual, called, right = _count(predicted, y, classes)
    present, involved = actual > 0, actual + called > 0
    return {
        "accuracy": float(right.sum() / len(y)),
        "balanced_accuracy": float((right[present] / actual[present]).mean()),
        "f1_macro": float((2 * right[involved] / (actual + called)[involved]).mean()),
    }


def _classification(probabilities: Array, y: Array, classes: list[Label], costs: Costs) -> Scores:
    predicted = choose_classes(probabilities, costs)
    actual, called, right = _count(predicted, y, len(classes))
    of_truth = np.where(y < len(classes), probabilities[np.arange(len(y)), y % len(classes)], 0)
    first = 1 if len(classes) == 2 else 0
    compared = [i for i in range(first, len(classes)) if 0 < actual[i] < len(y)]
    areas = [_area_under_roc(probabilities[:, i], y == i) for i in compared]
    return {
        "rows": len(y),
        **label_metrics(predicted, y, len(classes)),
        "log_loss": float(-np.log(of_truth.clip(np.finfo(float).eps)).mean()),
        "roc_auc": float(np.mean(areas)) if areas else None,
        "per_class": {
            label_text(label): {
                "precision": float(right[i] / called[i]) if called[i] else None,
                "recall": float(right[i] / actual[i]) if actual[i] else None,
                "rows": int(actual[i]),
            }
            for i, label in enumerate(classes)
        },
    }


def _area_under_roc(scores: Array, positive: Array) -> float:
    """The chance that a positive row outranks a negative one, ties counting half."""
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))
