"""Calibrates a classifier's probabilities, and chooses the costs that suit a metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.common.labels import choose_classes
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights, effective_rows
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.training.core.estimators import linear_classifier
from modelkiln.training.graph import Graph, Value

FLOOR = 1e-300  # keeps the logarithm of a probability finite
LOG_SLOPES = (-8, 5)
# The deviations of Gaussian priors. They keep a few rows without an error from claiming certainty.
LOG_SLOPE_DEVIATION, BIAS_DEVIATION = 1.5, 1.5


@dataclass
class Recalibration:
    """A correction of probabilities: softmax(slope × log p + biases).

    For two classes that is Platt's scaling, and for more a temperature with a bias for each class
    (Alexandari, Kundaje and Shrikumar, 2020).
    """

    slope: float
    biases: Array

    def apply(self, probabilities: Array) -> Array:
        return np.asarray(softmax(self.slope * _logarithms(probabilities) + self.biases, axis=1))

    def build(self, graph: Graph, probabilities: Value) -> Value:
        op = graph.op
        logarithms = op.Log(op.Max(probabilities, graph.constant(FLOOR)))
        logits = op.Add(op.Mul(logarithms, graph.constant(self.slope)), graph.constant(self.biases))
        return op.Softmax(logits, axis=1)

    def weakened(self, share: float) -> "Recalibration":
        """That share of the correction."""
        return Recalibration(self.slope**share, self.biases * share)

    def portable_steps(self, predict_proba: Callable[[Array], Array]) -> list[tuple[str, Any]]:
        """The steps of a scikit-learn pipeline that take the place of a classifier with this method."""
        return [
            ("uncalibrated", FunctionTransformer(predict_proba)),
            ("floor", FunctionTransformer(partial(np.maximum, FLOOR))),
            ("logarithm", FunctionTransformer(np.log)),
            ("model", linear_classifier(self.slope * np.eye(len(self.biases)), self.biases)),
        ]


def _logarithms(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, FLOOR)))


def fit_recalibration(probabilities: Array, y: Array, weights: Weights = None) -> Recalibration | None:
    """The correction that best explains rows which the classifier was not fitted on; None if it needs none.

    Each parameter has to gain one unit of log-likelihood (Akaike's criterion).
    """
    logarithms, classes = _logarithms(probabilities), probabilities.shape[1]
    truth = np.eye(classes)[y]
    # Large weights add no evidence, so together they count as the rows that they are worth.
    counts = np.ones(len(y)) if weights is None else weights * (effective_rows(weights) / weights.sum())

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        """`parameters` is the logarithm of the slope, perhaps followed by the biases."""
        slope, biases = math.exp(parameters[0]), parameters[1:] if len(parameters) > 1 else 0
        found = log_softmax(slope * logarithms + biases, axis=1)
        errors = (np.exp(found) - truth) * counts[:, None]
        gradient = np.r_[slope * (errors * logarithms).sum(), errors.sum(axis=0)][: len(parameters)]
        pull = parameters / np.r_[LOG_SLOPE_DEVIATION, [BIAS_DEVIATION] * classes][: len(parameters)] ** 2
        return float(pull @ parameters / 2 - counts @ (truth * found).sum(axis=1)), gradient + pull

    best, least = None, loss_and_gradient(np.zeros(1))[0]
    start = np.zeros(1)
    for biases, free_parameters in (0, 1), (classes, classes):
        bounds = [LOG_SLOPES, *[(None, None)] * biases]
        fitted = minimize(loss_and_gradient, np.r_[start, np.zeros(biases)], jac=True, bounds=bounds)
        start = fitted.x[:1]
        if fitted.fun + free_parameters < least:
            least = fitted.fun + free_parameters
            best = Recalibration(math.exp(fitted.x[0]), fitted.x[1:] if biases else np.zeros(classes))
    return best


def choose_costs(
    probabilities: Array, y: Array, metric: Metric, weights: Weights = None
) -> list[float] | None:
    """The costs under which these probabilities score best on a metric that counts every class alike.

    Each class costs a power of its rarity. The power 1 is best for the balanced accuracy of calibrated
    probabilities, and F1 wants less. A tie goes to the lower power.
    """
    classes = probabilities.shape[1]
    counts = np.bincount(y, weights, classes)
    counts = counts.clip(counts[counts > 0].min())
    options = [np.round((counts.max() / counts) ** power, 3).tolist() for power in np.linspace(0, 1, 9)]
    best: list[float] = max(
        options, key=lambda costs: metric.function(y, choose_classes(probabilities, costs), weights) or 0
    )
    return best if max(best) > 1 else None
