"""The perceptron. Many classes are fitted one-vs-rest."""

from typing import Any

import numpy as np
from sklearn import linear_model

from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.linear import Perceptron
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Target
from modelkiln.training.algorithms.shared import calibration
from modelkiln.training.algorithms.shared.details import coefficients
from modelkiln.training.algorithms.shared.solving import warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine, softmax_head

FOLD_EPOCHS = 30


def train(params: Perceptron, data: TrainingSet) -> Fit:
    x, classes = data.x, len(data.classes)
    estimator, done, errors = _fit(params, data, x, data.target, data.monitor)
    if errors:
        warn_not_converged(
            data,
            f"{errors:,} of {len(x):,} training rows are still wrong, perhaps as no plane separates the "
            "classes. Try `preprocess.polynomial`, or `logistic` or `svm`.",
        )

    # The rows that a plane was fitted to separate would make it look sure, so others set the temperature.
    def fit_and_score(x: Array, target: Target, others: Array) -> Array:
        on_fold, _, _ = _fit(params, data, x, target, data.monitor.aside(), min(done, FOLD_EPOCHS))
        return np.asarray(on_fold.decision_function(others) / _score_scale(on_fold, x))

    inverse_temperature = calibration.fit_inverse_temperature(fit_and_score, data)
    inverse_temperature /= _score_scale(estimator, x)
    matrix = estimator.coef_[0] if classes == 2 else estimator.coef_.T

    def build(graph: Graph, x: Value) -> Tensors:
        return softmax_head(graph, affine(graph, x, matrix, estimator.intercept_), inverse_temperature)

    names = [label_text(label) for label in data.classes]
    return Fit(
        reference=lambda x: calibration.classifier_outputs(
            estimator.decision_function(x), inverse_temperature
        ),
        builders=[build],
        portable=calibration.calibrated(estimator, data, inverse_temperature),
        details=coefficients(data, estimator.coef_, estimator.intercept_, names)
        | {"converged": not errors, "epochs": done, "errors": errors},
    )


def _fit(
    params: Perceptron,
    data: TrainingSet,
    x: Array,
    target: Target,
    monitor: Monitor,
    epochs: int | None = None,
) -> tuple[Any, int, int]:
    """Return the fitted estimator, the epochs that it ran, and the rows that it still gets wrong."""
    estimator = linear_model.Perceptron(
        eta0=params.learning_rate,
        tol=None,
        warm_start=True,
        random_state=np.random.RandomState(data.seed),  # a number would give each call the same order
    )
    y, counts = target.y, target.row_weights
    costs = data.class_weights(params.class_weight)[y] * counts / counts.mean()
    epochs = epochs or params.most_epochs(Size(len(x), x.shape[1], len(data.classes)))
    done, best_cost = 0, np.inf
    while done < epochs:
        count = min(1 + done // 20, epochs - done)  # a call costs more than an epoch of small data
        estimator.set_params(max_iter=count).fit(x, y, sample_weight=costs)
        done += count
        wrong = _misclassified(estimator.decision_function(x), y)
        # On rows that no plane separates the weights never settle, so the best are kept (Gallant 1990).
        cost = float(costs @ wrong)
        if cost < best_cost:
            best_cost, pocket = cost, (estimator.coef_.copy(), estimator.intercept_.copy(), int(wrong.sum()))
        monitor.record(epoch=done, loss=float(wrong.mean()))
        monitor.progress(done / epochs)
        if not best_cost or monitor.out_of_time():
            break
    estimator.coef_, estimator.intercept_, errors = pocket
    return estimator, done, errors


def _score_scale(estimator: Any, x: Array) -> float:
    """The usual size of a score, which differs from fit to fit."""
    return float(np.abs(estimator.decision_function(x)).mean()) or 1


def _misclassified(scores: Array, y: Array) -> Array:
    """Return which rows are wrong. One on the boundary is."""
    if scores.ndim == 1:
        return np.asarray(scores * (2 * y - 1) <= 0)
    return np.asarray((scores >= scores[np.arange(len(y)), y, None]).sum(axis=1) > 1)
