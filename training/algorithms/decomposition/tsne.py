"""t-SNE (van der Maaten and Hinton 2008), with new rows placed by their neighbours."""

import math
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PROJECTION
from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.projections import Tsne
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.solving import POOLS, sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.kernels import squared_distances

MIN_STEPS = 300  # the first 250 only gather the clusters
FIRST_ROWS = 150
GROWTH = 1.3  # the time of a step grows no faster than this power of the rows
EVALUATED_ROWS = 2000  # trustworthiness ranks every pair
JITTER = 1e-8
DISTANCE_POWER = 8  # with even weights, a row whose neighbours are in two clusters lands in the gap between
RANGE = 1e20  # of distances, so that their powers stay finite


def train(params: Tsne, data: TrainingSet) -> Fit:
    x = data.x[sample_rows(len(data.x), params.max_rows, data.seed)]
    if len(x) < len(data.x):
        data.monitor.warn(
            "approximate",
            f"Only {len(x):,} of the {len(data.x):,} rows were mapped; the others are placed by their "
            "neighbours. Raise `params.max_rows` to map more.",
        )
    x = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]  # equal rows get one place
    params.check(Size(len(x), x.shape[1], classes=0))
    x, solver = _embed_in_time(params, data, x)
    spread, embedding = _spread(x), solver.embedding_.astype(float)
    # Categories and whole numbers tie for the last neighbour, and rounding must not choose among them.
    anchors = x + np.random.default_rng(data.seed).normal(scale=JITTER * spread, size=x.shape)
    count = min(params.neighbors, len(x))
    near, far = spread / RANGE, spread * RANGE
    power = methodcaller("__pow__", DISTANCE_POWER)
    steps = methodcaller("clip", near, far), partial(np.divide, spread), power
    weigh = make_pipeline(*map(FunctionTransformer, steps)).transform  # so that it pickles without our code
    regressor = KNeighborsRegressor(count, weights=weigh, algorithm="brute").fit(anchors, embedding)

    def build(graph: Graph, x: Value) -> Tensors:
        op: Any = graph.op  # TopK has two outputs
        squares = squared_distances(graph, x, anchors)
        _, nearest = op.TopK(squares, graph.indexes([count]), largest=0, _outputs=2)
        gaps = op.Sub(op.Gather(graph.constant(anchors), nearest), graph.reshape_rows(x, 1, anchors.shape[1]))
        distances = op.Sqrt(op.ReduceSumSquare(gaps, graph.indexes([2])))
        distances = op.Clip(distances, graph.constant(near), graph.constant(far))
        weights = op.Pow(op.Div(graph.constant(spread), distances), graph.constant(DISTANCE_POWER))
        weighted = op.Mul(op.Gather(graph.constant(embedding), nearest), weights)
        total, weight = (op.ReduceSum(each, graph.indexes([1]), keepdims=0) for each in (weighted, weights))
        return {PROJECTION: op.Div(total, weight)}

    sample = sample_rows(len(x), EVALUATED_ROWS, data.seed)
    trust = trustworthiness(x[sample], embedding[sample], n_neighbors=min(5, (len(sample) - 1) // 2))
    return Fit(
        reference=lambda x: {PROJECTION: regressor.predict(x)},
        builders=[build],
        portable=FunctionTransformer(regressor.predict),
        details={
            "trustworthiness": float(trust),
            "kl_divergence": float(solver.kl_divergence_),
            "perplexity": solver.perplexity,
            "mapped_rows": len(x),
        },
        allowed_flips=0.002,
    )


def _spread(x: Array) -> float:
    return float(np.sqrt(x.var(axis=0).sum()))


def _embed(params: Tsne, x: Array, steps: int, seed: int) -> TSNE:
    # A sample of the rows can be too small for the perplexity that was asked for.
    asked = params.perplexity if params.perplexity and params.perplexity < len(x) else None
    solver = TSNE(
        params.components,
        perplexity=asked or min(30, (len(x) - 1) / 3),
        max_iter=steps,
        init="pca" if np.count_nonzero(np.ptp(x, axis=0)) >= params.components else "random",
        random_state=seed,
    )
    with POOLS.limit(limits=1):  # threads add up in any order, and the descent is chaotic
        return solver.fit((x - x.mean(axis=0)) / _spread(x))


def _embed_in_time(params: Tsne, data: TrainingSet, x: Array) -> tuple[Array, TSNE]:
    """Embed as many rows as there is time for, and return them with the fitted solver.

    The solver cannot be interrupted. Under a time limit, each map's duration tells how large the next may be:
    first in rows, and once all are mapped, in steps.
    """
    monitor, asked = data.monitor, (len(x), max(params.steps, MIN_STEPS))
    rows, steps = (min(len(x), FIRST_ROWS), MIN_STEPS) if math.isfinite(monitor.deadline) else asked
    while True:
        before, mapped = monitor.seconds_left, x[sample_rows(len(x), rows, data.seed)]
        solver = _embed(params, mapped, steps, data.seed)
        if (rows, steps) == asked:
            return mapped, solver
        left = monitor.seconds_left
        affordable = 0.8 * left / max(before - left, 1e-6)  # as a multiple of this map's cost
        if affordable < 1.5:
            monitor.warn(
                "time_limit",
                f"To end within `time_limit`, {rows:,} of {len(x):,} rows were mapped, in {steps:,} steps.",
            )
            return mapped, solver
        cost = affordable * steps * rows**GROWTH
        rows = min(len(x), math.ceil((cost / MIN_STEPS) ** (1 / GROWTH)))
        steps = int(min(asked[1], max(cost / rows**GROWTH, MIN_STEPS)))
