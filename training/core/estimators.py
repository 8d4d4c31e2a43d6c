"""Stock scikit-learn estimators that hold weights found elsewhere, for the pickle."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from modelkiln.models.common.types import Array


def with_weights(estimator: Any, weights: Array, bias: Array | float, classes: int = 0) -> Any:
    """A stock linear estimator, as if it had been fitted. A classifier's weights are (scores, features)."""
    estimator.coef_, estimator.intercept_, estimator.n_features_in_ = weights, bias, weights.shape[-1]
    if classes:
        estimator.classes_ = np.arange(classes)
    return estimator


def linear_classifier(weights: Array, biases: Array) -> LogisticRegression:
    """A logistic regression with these logits. `weights` is (classes, features)."""
    classes = len(biases)
    if classes == 2:
        weights, biases = np.diff(weights, axis=0), np.diff(biases)
    return with_weights(LogisticRegression(), weights, biases, classes)
