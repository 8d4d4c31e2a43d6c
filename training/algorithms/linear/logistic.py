"""Logistic regression."""

import math

import numpy as np
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from modelkiln.models.artifact.manifest import PROBABILITIES, SCORES
from modelkiln.models.catalog.linear import Logistic
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.details import coefficients
from modelkiln.training.algorithms.shared.solving import POOLS, iterate_in_time, warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.core.estimators import with_weights
from modelkiln.training.features.scaling import ColumnStats
from modelkiln.training.graph.affine import affine, softmax_head

ITERATIONS_BETWEEN_CLOCK_CHECKS = 50
# SciPy's wheel has a BLAS of its own. L-BFGS gives it little to do, but its threads then spin, and take the
# cores from NumPy's, which multiply the rows.
SCIPY_BLAS = POOLS.select(filepath=[p["filepath"] for p in POOLS.info() if "scipy.libs" in p["filepath"]])


def train(params: Logistic, data: TrainingSet) -> Fit:
    weights = data.class_weights(params.class_weight)
    # A tight fit of a small problem costs nothing that a user would notice.
    small = data.x.size * (len(data.classes) - 1) <= 1_000_000 and params.penalty != "l1"
    estimator = LogisticRegression(
        C=params.C if params.penalty in ("l1", "l2") else np.inf,
        l1_ratio=1.0 if params.penalty == "l1" else 0.0,
        solver="saga" if params.penalty == "l1" else "lbfgs",
        tol=params.tolerance or (1e-6 if small else 1e-4),
        class_weight=dict(enumerate(weights)) if params.class_weight else None,
        random_state=data.seed,
    )
    if params.solver == "gradient":
        converged = _gradient_ascent(estimator, data, params, params.max_iterations or 20_000)
    else:
        with SCIPY_BLAS.limit(limits=1):
            converged = _solve(estimator, data, params.max_iterations or 1000)
    if converged and params.penalty != "l1" and not params.tolerance:
        converged = _is_at_optimum(estimator, data, weights)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`, lower `params.C`, or scale the columns.")
    matrix = estimator.coef_[0] if len(data.classes) == 2 else estimator.coef_.T
    names = [label_text(label) for label in data.classes]
    return Fit(
        reference=lambda x: {
            PROBABILITIES: estimator.predict_proba(x),
            SCORES: estimator.decision_function(x),
        },
        builders=[lambda graph, x: softmax_head(graph, affine(graph, x, matrix, estimator.intercept_))],
        portable=estimator,
        details=coefficients(data, estimator.coef_, estimator.intercept_, names) | {"converged": converged},
    )


def _solve(estimator: LogisticRegression, data: TrainingSet, iterations: int) -> bool:
    def iterate(count: int) -> bool:
        estimator.set_params(max_iter=count).fit(data.x, data.y, sample_weight=data.weights)
        return bool(estimator.n_iter_.max() < count)

    estimator.set_params(warm_start=math.isfinite(data.monitor.deadline))
    # SAGA takes a row at a time, which is far slower than a product of matrices.
    products = data.x.size * (len(data.classes) - 1) * (10 if estimator.solver == "saga" else 0.5)
    return iterate_in_time(iterate, iterations, products, data.monitor, ITERATIONS_BETWEEN_CLOCK_CHECKS)


def _is_at_optimum(estimator: LogisticRegression, data: TrainingSet, class_weights: Array) -> bool:
    """Check the gradient, since on unscaled columns a solver stalls and reports convergence."""
    sample = ColumnStats.of(data.x[:: math.ceil(len(data.x) / 1000)])
    sizes = (sample.deviation + np.abs(sample.mean))[sample.varies]
    if not len(sizes) or 0.01 < sample.deviation[sample.varies].min() <= sizes.max() < 100:
        return True
    shares = (class_weights[data.y] * data.target.row_weights)[:, None]
    errors = (data.y[:, None] == estimator.classes_) - estimator.predict_proba(data.x)
    errors = shares * errors[:, -len(estimator.coef_) :]
    slopes = errors.T @ data.x - np.outer(errors.sum(axis=0), sample.mean) - estimator.coef_ / estimator.C
    # Newton's step for each weight alone, as a change in the logits. The curvature is at most a quarter.
    curvature = shares.sum() * sample.deviation**2 / 4 + 1 / estimator.C
    return bool((np.abs(slopes) * sample.deviation <= 0.1 * curvature)[:, sample.varies].all())


def _gradient_ascent(
    estimator: LogisticRegression, data: TrainingSet, params: Logistic, iterations: int
) -> bool:
    """Fit by plain gradient ascent on the objective that scikit-learn's solvers maximise."""
    x = np.column_stack([data.x, np.ones(len(data.x))])
    binary = len(data.classes) == 2
    targets = (data.y[:, None] == np.arange(1 if binary else 0, len(data.classes))).astype(float)
    shares = (data.class_weights(params.class_weight)[data.y] * data.target.row_weights)[:, None]
    penalty = np.append(np.full(x.shape[1] - 1, 1 / (estimator.C * shares.sum())), 0)[:, None]
    shares = shares / shares.sum()
    # The log-likelihood's curvature is at most 1/4 (1/2 for many classes) of the rows' (Böhning 1992).
    curvature = randomized_svd(x * np.sqrt(shares), 1, random_state=0)[1][0] ** 2 / (4 if binary else 2)
    rate = params.learning_rate or 1 / curvature
    weights, converged = np.zeros((x.shape[1], targets.shape[1])), False
    for iteration in range(1, iterations + 1):
        predicted = expit(x @ weights) if binary else softmax(x @ weights, axis=1)
        moved = weights + rate * (x.T @ (shares * (targets - predicted)))
        if params.penalty == "l1":
            moved -= moved.clip(-rate * penalty, rate * penalty)
        else:
            moved /= 1 + rate * penalty
        converged, weights = bool(np.abs(moved - weights).max() < rate * estimator.tol), moved
        likelihood = (
            1 - np.abs(targets - predicted) if binary else (targets * predicted).sum(axis=1, keepdims=True)
        )
        loss = -float((shares * np.log(likelihood.clip(1e-300))).sum())
        data.monitor.record(epoch=iteration, loss=loss)
        data.monitor.progress(iteration / iterations)
        if converged or data.monitor.out_of_time():
            break
    if not (converged or loss <= math.log(len(data.classes))):  # worse than where it started
        raise diverged(rate)
    with_weights(estimator, weights[:-1].T, weights[-1], len(data.classes))
    return converged
