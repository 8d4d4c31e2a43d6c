"""k-means clustering."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from modelkiln.models.artifact.manifest import PREDICTION, PROJECTION, SCORES
from modelkiln.models.catalog.clusters import Kmeans
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.centres import as_inputs, check_different, count_different
from modelkiln.training.algorithms.shared.linear import warn_not_converged
from modelkiln.training.algorithms.shared.pacing import in_strides
from modelkiln.training.algorithms.shared.threads import threads_for
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.distances import squared_distances

LARGE = 10_000_000  # rows × features × clusters


def train(params: Kmeans, data: TrainingSet) -> Fit:
    x = data.x
    count = params.clusters or count_different(x, 8)
    check_different(x, count, "clusters")
    with threads_for(x.size * count):
        best, converged = _best_start(params, data, count)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`.")
    sizes = np.bincount(best.labels_, minlength=count)
    order = np.argsort(-sizes, kind="stable")
    centres = best.cluster_centers_ = best.cluster_centers_[order]
    del best.labels_  # a number for each training row
    # A row of categories can lie exactly between two centres, and rounding must not decide where it goes.
    handicaps = 1 + 1e-10 * np.arange(count)

    def reference(x: Array) -> Batch:
        distances = cdist(x, centres)
        nearest = (distances * handicaps).argmin(axis=1)
        return {PREDICTION: nearest, PROJECTION: distances, SCORES: -distances.min(axis=1)}

    def build(graph: Graph, x: Value) -> dict[str, Value]:
        op = graph.op
        distances = op.Sqrt(op.Abs(squared_distances(graph, x, centres)))
        nearest = op.ArgMin(op.Mul(distances, graph.constant(handicaps)), axis=1, keepdims=0)
        least = op.ReduceMin(distances, graph.indexes([1]), keepdims=0)
        return {PREDICTION: nearest, PROJECTION: distances, SCORES: op.Neg(least)}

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


def _best_start(params: Kmeans, data: TrainingSet, count: int) -> tuple[KMeans, bool]:
    """The fit of least inertia, and whether it converged."""
    work = data.x.size * count
    restarts = params.restarts or min(max(10 * LARGE // work, 1), 10)
    state, best = np.random.RandomState(data.seed), None
    for start in range(restarts):
        # With no tolerance it goes on until no row moves, so that each centre is the mean of its rows.
        trial = KMeans(count, n_init=1, tol=1e-4 * (work > LARGE), random_state=state)
        settled = in_strides(partial(_iterate, trial, data.x), params.max_iterations, work, data.monitor)
        # Threads add up in any order, so an equal solution can seem better in its last digit.
        if best is None or trial.inertia_ < best.inertia_ * (1 - 1e-12):
            best, converged = trial, settled
        data.monitor.progress((start + 1) / restarts)
        if start + 1 < restarts and data.monitor.out_of_time():
            break
    return best, converged


def _iterate(model: KMeans, x: Array, count: int) -> bool:
    if hasattr(model, "cluster_centers_"):
        model.set_params(init=model.cluster_centers_)
    return bool(model.set_params(max_iter=count).fit(x).n_iter_ < count)
