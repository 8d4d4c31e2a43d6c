"""Chooses a kernel method's kernel, and between its exact and its approximate solver.

`ard` is the RBF kernel after a linear map, so no solver needs to know of it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.kernels import KernelMethod, KernelPca, Svm
from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.kernel.ard import learn_length_scales, starting_scales
from modelkiln.training.core.contract import Builder, Fit, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.features.scaling import Scaling, check_size
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import Kernel

Params = TypeVar("Params", bound=KernelMethod)
Solver = Callable[[Params, TrainingSet, Kernel], Fit]
MIN_LANDMARKS = 100
# The catalog's estimates of time err on the long side, and a short fit is never worth approximating.
OVERESTIMATE, SHORT_SECONDS = 2, 4


def fit_with_kernel(
    params: Params, data: TrainingSet, *, exactly: Solver[Params], approximately: Solver[Params]
) -> Fit:
    """Fit by `exactly` if the size and the time allow, or else by `approximately`."""
    size = Size(len(data.x), data.x.shape[1], len(data.classes))
    params = _within_time_limit(params, size, data.monitor)
    solve = exactly if params.is_exact(size.rows, size.classes) else approximately
    if params.kernel != "ard":
        kernel = Kernel.choose(params, data.x, data.weights)
        kernel.check_range(data.x)
        fit = solve(params, data, kernel)
        if kernel.kernel != "linear":
            fit.details["gamma"] = kernel.gamma
        return fit
    units, names = data.features.scaling.scale, data.features.names
    details: dict[str, Any] = {}
    build_map: Callable[[Graph, Value], Value]
    if params.covariance:
        _check_count(len(params.covariance), "covariance", data)
        # With Σ = L Lᵀ, the exponent is the squared length of L⁻¹ (x − z).
        matrix = np.linalg.inv(np.linalg.cholesky(params.covariance / units / units[:, None])).T
        step = FunctionTransformer(methodcaller("dot", matrix))
        build_map = lambda graph, x: graph.op.MatMul(x, graph.constant(matrix))  # noqa: E731
    else:
        scales = _length_scales(params, data)
        scaling = Scaling(np.zeros(len(scales)), scales)
        step, build_map = scaling.scaler(), scaling.apply
        in_own_units = (scales * units).tolist()
        details["length_scales"] = dict(zip(names, in_own_units, strict=True)) if names else in_own_units
    mapped = step.transform(data.x)
    check_size(mapped)
    fit = solve(params, replace(data, x=mapped), Kernel("rbf", 0.5, params.degree, 0))

    def build(inner: Builder, graph: Graph, x: Value) -> Tensors:
        return inner(graph, build_map(graph, x))

    steps = fit.portable.steps if isinstance(fit.portable, Pipeline) else [("model", fit.portable)]
    return replace(
        fit,
        reference=lambda x: fit.reference(step.transform(x)),
        builders=[partial(build, inner) for inner in fit.builders],
        portable=Pipeline([("ard", step), *steps]),
        details=fit.details | details,
    )


def _within_time_limit(params: Params, size: Size, monitor: Monitor) -> Params:
    """Return the parameters as asked if the time allows, or else with fewer Nyström landmarks."""
    allowed = max(OVERESTIMATE * monitor.seconds_left, SHORT_SECONDS)
    if params.seconds(size) <= allowed:
        return params
    cheaper = params.model_copy(update={"exact": False})
    fewest = max(MIN_LANDMARKS, 2 * params.components if isinstance(params, KernelPca) else 0)
    while cheaper.seconds(size) > allowed and cheaper.landmarks >= 2 * fewest:
        cheaper = cheaper.model_copy(update={"landmarks": cheaper.landmarks // 2})
    if cheaper.seconds(size) >= params.seconds(size):
        return params
    monitor.warn(
        "time_limit",
        f"`{params.name}` would not have ended within `time_limit`, so it was approximated more coarsely. "
        "Raise `time_limit` to come closer.",
    )
    return cheaper


def _length_scales(params: KernelMethod, data: TrainingSet) -> Array:
    """Return the given or the learned length scales, in the units of the scaled features."""
    given, units, names = params.length_scales, data.features.scaling.scale, data.features.names
    if given is None:
        scales = learn_length_scales(data) if params.supervised() else starting_scales(data.x)
        # A Gaussian process pairs long scales with a large signal, which an SVM's C does not follow.
        spread = np.hypot.reduce(data.x.std(axis=0) / scales, initial=0) or 1
        return np.asarray(scales * min(spread, 1)) if isinstance(params, Svm) else scales
    if isinstance(given, list):
        _check_count(len(given), "length_scales", data)
        return np.asarray(given / units)
    scales = starting_scales(data.x)
    for name, length in given.items():
        if name not in names:
            advice = did_you_mean(name, names) or _list_features(data)
            raise Invalid(f"`params.length_scales`: there is no feature {quote(name)}.{advice}")
        scales[names.index(name)] = length / units[names.index(name)]
    return scales


def _check_count(count: int, field: str, data: TrainingSet) -> None:
    features = data.x.shape[1]
    if count != features:
        raise Invalid(
            f"`params.{field}` is for {count} features, and there are {features}.{_list_features(data)}"
        )


def _list_features(data: TrainingSet) -> str:
    names = data.features.names
    return f" The features are {listing(names, 20)}." if names else " The features are pixels, row by row."
