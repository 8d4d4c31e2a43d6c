"""Mixtures of Gaussians."""

from typing import Any

import numpy as np
from sklearn import mixture

from modelkiln.models.artifact.manifest import PROBABILITIES, SAMPLE, SCORES
from modelkiln.models.catalog.clusters import GaussianMixture
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.centres import as_inputs, check_different, count_different
from modelkiln.training.algorithms.shared.linear import warn_not_converged
from modelkiln.training.algorithms.shared.pacing import in_strides
from modelkiln.training.algorithms.shared.sampling import some_rows
from modelkiln.training.algorithms.shared.threads import threads_for
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.gaussians import Gaussians

MAX_COMPONENTS, PATIENCE, SEARCH_ROWS = 20, 3, 10_000
MIN_ROWS_OF_A_COMPONENT = 5
FEW_VALUES = 20


def train(params: GaussianMixture, data: TrainingSet) -> Fit:
    x, details = data.x, dict[str, Any]()
    floor = _variance_floor(params, data)
    if count := params.components:
        check_different(x, count, "components")
        model = _fit(params, data, x, count, floor)
    else:
        sample = x[some_rows(len(x), SEARCH_ROWS, data.seed)]
        model, details["bic_by_components"] = _search(params, data, sample, floor)
        if len(sample) < len(x):
            _improve(model, x, params, data)
    if not model.converged_:
        warn_not_converged(data, "Raise `params.max_iterations`.")
    gaussians = _largest_first(model)

    def build(graph: Graph, x: Value) -> dict[str, Value]:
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
    """A component on one value of a column has no variance there, and so any density that it likes."""
    x = data.x[some_rows(len(data.x), SEARCH_ROWS, data.seed)]
    variances = x.var(axis=0)
    if data.signature.image:
        return float((params.var_smoothing or 0.01) * (variances.mean() or 1))
    discrete = any(len(np.unique(column)) <= min(FEW_VALUES, len(x) / 2) for column in x.T)
    for group in data.features.one_hot:
        variances[group] = 1
    least = min(variances[variances > 0], default=1)  # so that a column in small units is not drowned
    return float((params.var_smoothing or (0.01 if discrete else 1e-6)) * least)


def _fit(params: GaussianMixture, data: TrainingSet, x: Array, count: int, floor: float) -> Any:
    restarts = params.restarts or (3 if count > 1 and x.size * count <= 200_000 else 1)
    state, best = np.random.RandomState(data.seed), None
    for _ in range(restarts):
        if best is not None and data.monitor.out_of_time():
            break
        trial = mixture.GaussianMixture(
            count, covariance_type=params.form(x.shape[1]), reg_covar=floor, tol=1e-4, random_state=state
        )
        _improve(trial, x, params, data)
        if best is None or trial.lower_bound_ > best.lower_bound_:
            best = trial
    return best


def _improve(model: Any, x: Array, params: GaussianMixture, data: TrainingSet) -> None:
    """Expectation-maximisation, from the model's components if it has any."""

    def iterate(count: int) -> bool:
        return bool(model.set_params(warm_start=True, max_iter=count).fit(x).converged_)

    # A component's density and share of a row cost about as much as 50 multiplications.
    work = (
        x.size * (x.shape[1] if model.covariance_type in ("full", "tied") else 2) + 50 * len(x)
    ) * model.n_components
    try:
        with threads_for(x.size):
            in_strides(iterate, params.max_iterations, work, data.monitor)
    except ValueError as error:
        if "ill-defined" not in str(error):
            raise
        raise Invalid(
            "A component collapsed onto a few rows. Raise `params.var_smoothing`, lower `params.components`, "
            "or scale the columns.",
            code="diverged",
        ) from None


def _search(
    params: GaussianMixture, data: TrainingSet, x: Array, floor: float
) -> tuple[Any, dict[str, float]]:
    most = count_different(x, min(MAX_COMPONENTS, max(len(x) // MIN_ROWS_OF_A_COMPONENT, 1)))
    best: Any = None
    criteria: dict[str, float] = {}
    for count in range(1, most + 1):
        model = _fit(params, data, x, count, floor)
        criterion = float(model.bic(x))
        # A component on too few rows to have a covariance wins any criterion, and describes nothing.
        needed = x.shape[1] + 1 if model.covariance_type == "full" else 2
        if best is None or model.weights_.min() * len(x) > needed - 0.5:
            best = model if criterion < min(criteria.values(), default=np.inf) else best
            criteria[str(count)] = criterion
        data.monitor.progress(count / most)
        if count - best.n_components >= PATIENCE or (count < most and data.monitor.out_of_time()):
            break
    return best, criteria


def _largest_first(model: Any) -> Gaussians:
    """Reorders the model's own components too."""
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
