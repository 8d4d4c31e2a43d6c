"""k-means clustering."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from modelkiln.models.artifact.manifest import PREDICTION, PROJECTION, SCORES
from modelkiln.models.catalog.clusters import Kmeans
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.details import as_inputs
from modelkiln.training.algorithms.shared.solving import iterate_in_time, threads_for, warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import squared_distances

LARGE = 10_000_000  # rows × features × clusters


def train(params: Kmeans, data: TrainingSet) -> Fit:
    x = data.x
    count = params.clusters or count_distinct(x, 8)
    check_distinct(x, count, "clusters")
    with threads_for(x.size * count):
        best, converged = _best_start(params, data, count)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`.")
    sizes = np.bincount(best.labels_, minlength=count)
    order = np.argsort(-sizes, kind="stable")
    centres = best.cluster_centers_ = best.cluster_centers_[order]
    del best.labels_  # a number for each training row
    # A row of categories can lie exactly between two centres, and rounding must not decide where it goes.
    tie_breaks = 1 + 1e-10 * np.arange(count)

    def reference(x: Array) -> Batch:
        distances = cdist(x, centres)
        nearest = (distances * tie_breaks).argmin(axis=1)
        return {PREDICTION: nearest, PROJECTION: distances, SCORES: -distances.min(axis=1)}

    def build(graph: Graph, x: Value) -> Tensors:
        op = graph.op
        distances = op.Sqrt(op.Abs(squared_distances(graph, x, centres)))
        nearest = op.ArgMin(op.Mul(distances, graph.constant(tie_breaks)), axis=1, keepdims=0)
        shortest = op.ReduceMin(distances, graph.indexes([1]), keepdims=0)
        return {PREDICTION: nearest, PROJECTION: distances, SCORES: op.Neg(shortest)}

    return Fit(
        reference=reference,
        builders=[build],
        portable=best,
        details={
            "centers": as_inputs(data, centres),
            "sizes": sizes[order].tolist(),
            "inertia": float(best.inertia_),
            "converged": converged,
        },
        clusters=(sizes[order] / len(x)).tolist(),
    )


def count_distinct(x: Array, limit: int) -> int:
    """Count the distinct rows, up to `limit`."""
    seen = set()
    for row in x:
        seen.add((row + 0.0).tobytes())  # the sum turns −0 into 0
        if len(seen) == limit:
            break
    return len(seen)


def check_distinct(x: Array, count: int, field: str) -> None:
    """Refuse to look for more clusters than there are distinct rows."""
    distinct = count_distinct(x, count)
    if distinct < count:
        raise Invalid(f"`params.{field}` is {count}, and only {distinct} of the training rows differ.")


def _best_start(params: Kmeans, data: TrainingSet, count: int) -> tuple[KMeans, bool]:
    """Return the fit of least inertia, and whether it converged."""
    products = data.x.size * count
    restarts = params.restarts or min(max(10 * LARGE // products, 1), 10)
    state, best = np.random.RandomState(data.seed), None
    for start in range(restarts):
        # With no tolerance it goes on until no row moves, so that each centre is the mean of its rows.
        model = KMeans(count, n_init=1, tol=1e-4 if products > LARGE else 0, random_state=state)
        model_converged = iterate_in_time(
            partial(_iterate, model, data.x), params.max_iterations, products, data.monitor
        )
        # Threads add up in any order, so an equal solution can seem better in its last digit.
        if best is None or model.inertia_ < best.inertia_ * (1 - 1e-12):
            best, converged = model, model_converged
        data.monitor.progress((start + 1) / restarts)
        if start + 1 < restarts and data.monitor.out_of_time():
            break
    return best, converged


def _iterate(model: KMeans, x: Array, count: int) -> bool:
    if hasattr(model, "cluster_centers_"):
        model.set_params(init=model.cluster_centers_)
    return bool(model.set_params(max_iter=count).fit(x).n_iter_ < count)
