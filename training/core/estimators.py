"""Stock scikit-learn estimators that hold weights found elsewhere, for the pickle."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Target


def with_weights(estimator: Any, weights: Array, bias: Array | float, classes: int = 0) -> Any:
    """A stock linear estimator, as if it had been fitted. A classifier's weights are (scores, features)."""
    estimator.coef_, estimator.intercept_, estimator.n_features_in_ = weights, bias, weights.shape[-1]
    if classes:
        estimator.classes_ = np.arange(classes)
    return estimator


def on_standardised_target(regressor: Any, target: Target) -> tuple[TransformedTargetRegressor, Array]:
    """A wrapper that gives a regressor's answers in the target's units, and the values to fit that one on.

    The wrapper would fit a copy, and scale without weights, so it is fitted around a placeholder.
    """
    column = target.y[:, None]
    wrapper = TransformedTargetRegressor(DummyRegressor(), transformer=StandardScaler(), check_inverse=False)
    wrapper.fit(column, target.y)
    wrapper.regressor = wrapper.regressor_ = regressor
    return wrapper, wrapper.transformer_.fit_transform(column, sample_weight=target.weights)[:, 0]


def followed_by(
    regressor: Any, functions: Sequence[Callable[[Array], Array]], row_shape: tuple[int, ...]
) -> Pipeline:
    """A regressor whose predictions, each of this shape, then go through these functions."""
    width = row_shape[0] if row_shape else 1
    identity = with_weights(LinearRegression(), np.eye(width).reshape(*row_shape, width), 0)
    steps = regressor.predict, methodcaller("reshape", -1, width), *functions
    return make_pipeline(make_pipeline(*map(FunctionTransformer, steps)), identity)


def linear_classifier(weights: Array, biases: Array) -> LogisticRegression:
    """A logistic regression with these logits. `weights` is (classes, features)."""
    classes = len(biases)
    if classes == 2:
        weights, biases = np.diff(weights, axis=0), np.diff(biases)
    return with_weights(LogisticRegression(), weights, biases, classes)
