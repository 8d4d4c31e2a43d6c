"""What the linear trainers share: from fitted weights to a `Fit`."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.common.types import Array
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph.affine import affine

MAX_LISTED = 200_000


def with_weights(estimator: Any, weights: Array, bias: Array | float, classes: int = 0) -> Any:
    """Set a stock linear estimator up as if it were fitted. A classifier's weights are (scores, features)."""
    estimator.coef_, estimator.intercept_, estimator.n_features_in_ = weights, bias, weights.shape[-1]
    if classes:
        estimator.classes_ = np.arange(classes)
    return estimator


def linear_regression(data: TrainingSet, weights: Array, bias: float, **details: Any) -> Fit:
    estimator = with_weights(LinearRegression(), weights, bias)
    return Fit(
        reference=lambda x: {PREDICTION: estimator.predict(x)},
        builders=[lambda graph, x: {PREDICTION: affine(graph, x, weights, bias)}],
        portable=estimator,
        details=coefficients(data, weights[None], np.array([bias]), []) | details,
    )


def coefficients(data: TrainingSet, weights: Array, biases: Array, names: list[str]) -> dict[str, Any]:
    """Linear functions, (k, features), in the user's units: one as it is, several under their names."""
    own = data.features.in_own_units(weights, biases)
    slopes = by_name(own.names, own.slopes)
    return {
        "coefficients": slopes and one_or_named(slopes, names),
        "intercept": one_or_named(own.intercepts.tolist(), names),
    }


def by_name(names: list[str], matrix: Array) -> list[dict[str, float]] | None:
    """An object for each row; None for pixels, and where they would swell every copy of the manifest."""
    if not names or matrix.size > MAX_LISTED:
        return None
    return [dict(zip(names, row, strict=True)) for row in matrix.tolist()]


def one_or_named(values: list[Any], names: list[str]) -> Any:
    return values[0] if len(values) == 1 else dict(zip(names, values, strict=True))


def warn_not_converged(data: TrainingSet, cure: str) -> None:
    if not (data.monitor.was_cut_short or data.monitor.out_of_time()):
        data.monitor.warn("not_converged", f"The fit did not converge. {cure}")
