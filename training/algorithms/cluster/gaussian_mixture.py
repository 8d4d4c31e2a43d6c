"""Mixtures of Gaussians."""

from typing import Any

import numpy as np
from sklearn import mixture

from modelkiln.models.artifact.manifest import PROBABILITIES, SAMPLE, SCORES
from modelkiln.models.catalog.clusters import GaussianMixture
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.cluster.kmeans import check_distinct, count_distinct
from modelkiln.training.algorithms.shared.details import as_inputs
from modelkiln.training.algorithms.shared.solving import (
    iterate_in_time,
    sample_rows,
    threads_for,
    warn_not_converged,
)
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.gaussians import Gaussians

MAX_COMPONENTS, PATIENCE, SEARCH_ROWS = 20, 3, 10_000
MIN_COMPONENT_ROWS = 5
FEW_VALUES = 20
ROUNDING = 1e-12  # of a feature's mean; a word that every text has varies by less


def train(params: GaussianMixture, data: TrainingSet) -> Fit:
    x, details = data.x, dict[str, Any]()
    floor = _variance_floor(params, data)
    if params.components:
        check_distinct(x, params.components, "components")
        model = _fit(params, data, x, params.components, floor)
    else:
        sample = x[sample_rows(len(x), SEARCH_ROWS, data.seed)]
        model, details["bic_by_components"] = _choose_by_bic(params, data, sample, floor)
        if len(sample) < len(x):
            _run_em(model, x, params, data)
    if not model.converged_:
        warn_not_converged(data, "Raise `params.max_iterations`.")
    gaussians = _sort_by_weight(model)

    def build(graph: Graph, x: Value) -> Tensors:
        joint = gaussians.log_densities(graph, x, np.log(model.weights_))
        total = graph.op.ReduceLogSumExp(joint, graph.indexes([1]), keepdims=0)
        return {PROBABILITIES: graph.op.Softmax(joint, axis=1), SCORES: total}

    return Fit(
        reference=lambda x: {PROBABILITIES: model.predict_proba(x), SCORES: model.score_samples(x)},
        builders=[build],
        portable=model,
        details={
            "components": len(model.weights_),
            "weights": model.weights_.tolist(),
            "means": as_inputs(data, model.means_),
            "covariance": model.covariance_type,
            "bic": float(model.bic(x)),
            "converged": bool(model.converged_),
        }
        | details,
        clusters=model.weights_.tolist(),
        sampler=Fit(
            reference=lambda noise, label: {SAMPLE: gaussians.draw(noise, label)},
            builders=[lambda graph, noise, label: {SAMPLE: gaussians.build_draw(graph, noise, label)}],
            portable=None,
            noise=x.shape[1],
        ),
    )


def _variance_floor(params: GaussianMixture, data: TrainingSet) -> float:
    """Return what is added to each variance: a component on one value would have unbounded density."""
    x = data.x[sample_rows(len(data.x), SEARCH_ROWS, data.seed)]
    variances = x.var(axis=0)
    if data.signature.kind.is_image:
        return float((params.var_smoothing or 0.01) * (variances.mean() or 1))
    discrete = any(len(np.unique(column)) <= min(FEW_VALUES, len(x) / 2) for column in x.T)
    for group in data.features.one_hot:
        variances[group] = 1
    varies = variances > (ROUNDING * x.mean(axis=0)) ** 2
    smallest = min(variances[varies], default=1)  # so that a column in small units is not drowned
    return float((params.var_smoothing or (0.01 if discrete else 1e-6)) * smallest)


def _fit(params: GaussianMixture, data: TrainingSet, x: Array, count: int, floor: float) -> Any:
    restarts = params.restarts or (3 if count > 1 and x.size * count <= 200_000 else 1)
    state, best = np.random.RandomState(data.seed), None
    for _ in range(restarts):
        if best is not None and data.monitor.out_of_time():
            break
        model = mixture.GaussianMixture(
            count, covariance_type=params.form(x.shape[1]), reg_covar=floor, tol=1e-4, random_state=state
        )
        _run_em(model, x, params, data)
        if best is None or model.lower_bound_ > best.lower_bound_:
            best = model
    return best


def _run_em(model: Any, x: Array, params: GaussianMixture, data: TrainingSet) -> None:
    """Run expectation-maximisation, from the model's components if it has any."""

    def iterate(count: int) -> bool:
        return bool(model.set_params(warm_start=True, max_iter=count).fit(x).converged_)

    # A component's density and share of a row cost about as much as 50 multiplications.
    per_feature = x.shape[1] if model.covariance_type in ("full", "tied") else 2
    products = (x.size * per_feature + 50 * len(x)) * model.n_components
    try:
        with threads_for(x.size):
            iterate_in_time(iterate, params.max_iterations, products, data.monitor)
    except ValueError as error:
        if "ill-defined" not in str(error):
            raise
        raise Invalid(
            "A component collapsed onto a few rows. Raise `params.var_smoothing`, lower `params.components`, "
            "or scale the columns.",
            code="diverged",
        ) from None


def _choose_by_bic(
    params: GaussianMixture, data: TrainingSet, x: Array, floor: float
) -> tuple[Any, dict[str, float]]:
    """Add components until the BIC stops falling, and return the best model and each count's BIC."""
    max_count = count_distinct(x, min(MAX_COMPONENTS, max(len(x) // MIN_COMPONENT_ROWS, 1)))
    best: Any = None
    bics: dict[str, float] = {}
    for count in range(1, max_count + 1):
        model = _fit(params, data, x, count, floor)
        bic = float(model.bic(x))
        # A component on too few rows to have a covariance wins any criterion, and describes nothing.
        needed = x.shape[1] + 1 if model.covariance_type == "full" else 2
        if best is None or model.weights_.min() * len(x) > needed - 0.5:
            best = model if bic < min(bics.values(), default=np.inf) else best
            bics[str(count)] = bic
        data.monitor.progress(count / max_count)
        if count - best.n_components >= PATIENCE or (count < max_count and data.monitor.out_of_time()):
            break
    return best, bics


def _sort_by_weight(model: Any) -> Gaussians:
    """Reorder the model's components in place, the largest first, and return them."""
    order, form = np.argsort(-model.weights_, kind="stable"), model.covariance_type
    spreads = () if form == "tied" else ("covariances_", "precisions_", "precisions_cholesky_")
    for name in "weights_", "means_", *spreads:
        setattr(model, name, getattr(model, name)[order])
    count, width = model.means_.shape
    if form in ("full", "tied"):
        roots = np.linalg.cholesky(model.covariances_).reshape(-1, width, width)
    else:
        roots = np.broadcast_to(np.sqrt(model.covariances_).reshape(count, -1), (count, width))
    return Gaussians(model.means_, roots)
