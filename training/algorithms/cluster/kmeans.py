"""k-means clustering."""

import math
import time
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from modelkiln.models.artifact.manifest import PREDICTION, PROJECTION, SCORES
from modelkiln.models.catalog.clusters import Kmeans
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import mean, take_weights
from modelkiln.training.algorithms.shared.details import as_inputs
from modelkiln.training.algorithms.shared.solving import (
    iterate_in_time,
    sample_rows,
    threads_for,
    warn_not_converged,
)
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import squared_distances

LARGE = 10_000_000  # rows × features × clusters
MOST_CHOSEN = 20
COMPARED_CELLS, MIN_COMPARED_ROWS, MAX_COMPARED_ROWS = 200_000, 500, 4000
AS_GOOD = 0.9  # of the best variance ratio
SILHOUETTE_ROWS = 1000


def train(params: Kmeans, data: TrainingSet) -> Fit:
    x = data.x
    ratios = {} if params.clusters else _variance_ratios(data)
    count = params.clusters or _fewest_as_good(ratios) or count_distinct(x, 2)
    check_distinct(x, count, "clusters")
    with threads_for(x.size * count):
        best, converged = _best_start(params, data, count)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`.")
    sizes = np.bincount(best.labels_, minlength=count)
    order = np.argsort(-sizes, kind="stable")
    centres = best.cluster_centers_ = best.cluster_centers_[order]
    silhouette = _silhouette(data, best.labels_)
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
            "silhouette": silhouette,
            "variance_ratio_by_clusters": {str(k): ratio for k, ratio in ratios.items()} or None,
            "converged": converged,
        },
        clusters=(sizes[order] / len(x)).tolist(),
    )


def _variance_ratios(data: TrainingSet) -> dict[int, float]:
    """For each count, the variance between clusters over that within (Caliński and Harabasz, 1974)."""
    most_rows = min(max(COMPARED_CELLS // data.x.shape[1], MIN_COMPARED_ROWS), MAX_COMPARED_ROWS)
    rows = sample_rows(len(data.x), most_rows, data.seed)
    x, weights = data.x[rows], take_weights(data.weights, rows)
    most = count_distinct(x, min(max(math.isqrt(len(x)), 2), MOST_CHOSEN))
    if most < 2:
        return {}
    x -= mean(x, weights)
    x /= np.abs(x).max()
    total = float(mean(np.einsum("ij,ij->i", x, x), weights))
    # Merely cutting a line into k parts divides its variance by k², where the ratio allows for k. So it would
    # grow without end for rows that spread in fewer than two directions.
    gram = x.T @ x if x.shape[1] < len(x) else x @ x.T
    excess = max(2 * np.square(gram).sum() / gram.trace() ** 2 - 1, 0)
    ratios: dict[int, float] = {}
    deadline = time.monotonic() + data.monitor.seconds_left / 2
    for count in range(2, most + 1):
        if ratios and time.monotonic() > deadline:
            data.monitor.warn_of_time()
            break
        data.monitor.progress((count - 2) / most, "choosing the number of clusters")
        with threads_for(x.size * count):
            inertia = KMeans(count, n_init=3, random_state=data.seed).fit(x, sample_weight=weights).inertia_
        within = max(inertia / (len(x) if weights is None else weights.sum()), 1e-12 * total)
        ratio = (total - within) / within * (len(x) - count) / (count - 1) / count**excess
        ratios[count] = float(f"{ratio:.5g}")
    return ratios


def _fewest_as_good(ratios: dict[int, float]) -> int | None:
    """The fewest clusters that are about as good as the best. Rows with no structure score alike for all."""
    return next((count for count, ratio in ratios.items() if ratio >= AS_GOOD * max(ratios.values())), None)


def _silhouette(data: TrainingSet, labels: Array) -> float | None:
    """The mean silhouette (Rousseeuw, 1987) of a sample: 1 for distinct clusters, 0 for arbitrary ones."""
    rows = sample_rows(len(labels), SILHOUETTE_ROWS, data.seed)
    if not 1 < len(np.unique(labels[rows])) < len(rows):
        return None
    return round(float(silhouette_score(data.x[rows] - data.x[0], labels[rows])), 4)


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
            partial(_iterate, model, data), params.max_iterations, products, data.monitor
        )
        # Threads add up in any order, so an equal solution can seem better in its last digit.
        if best is None or model.inertia_ < best.inertia_ * (1 - 1e-12):
            best, converged = model, model_converged
        data.monitor.progress((start + 1) / restarts)
        if start + 1 < restarts and data.monitor.out_of_time():
            break
    return best, converged


def _iterate(model: KMeans, data: TrainingSet, count: int) -> bool:
    if hasattr(model, "cluster_centers_"):
        model.set_params(init=model.cluster_centers_)
    return bool(model.set_params(max_iter=count).fit(data.x, sample_weight=data.weights).n_iter_ < count)
