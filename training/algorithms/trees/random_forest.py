"""Random forests (Breiman, 2001) and extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

scikit-learn's trees hold their rows in float32 and know no categories. So they are grown on each value's
rank, which float32 holds exactly, and their thresholds are turned back into float64 for the graph.
"""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES
from modelkiln.models.catalog.trees import RandomForest
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.trees.forest import Forest, Tree
from modelkiln.training.algorithms.shared.solving import POOLS
from modelkiln.training.algorithms.trees.common import allowed_flips, importances, row_weights, size_of
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.trees import mean_of_rows, sum_of_leaves

MAX_RANKS = 4096
MAX_TREE_ROWS = 100_000  # a tree of the usual size has no leaves to spend on more
VALUES_BETWEEN_CLOCK_CHECKS = 5_000_000  # rows × features × trees: about a second's


class Ranks:
    """Turns each feature into its rank: a number by its size, and a category by its rows' targets."""

    def __init__(self, data: TrainingSet) -> None:
        self._orders = {i: _order_of_codes(data.x[:, i].astype(int), data) for i in data.features.codes}
        self._edges, self._steps = [], []
        for i, values in enumerate(data.x.T):
            order = self._orders.get(i)
            edges = _edges(values) if order is None else np.arange(len(order) - 1) + 0.5
            self._edges.append(edges)
            self._steps.append(_staircase(edges, np.arange(len(edges) + 1) if order is None else order))

    def transform(self, x: Array) -> Array:
        ranks = np.empty(x.shape, np.float32, order="F")
        for i, step in enumerate(self._steps):
            ranks[:, i] = step(x[:, i])
        return ranks

    def portable(self) -> FeatureUnion:
        def column(i: int) -> Pipeline:
            steps = partial(np.take, indices=[i], axis=1), partial(np.asarray, dtype=float), self._steps[i]
            return make_pipeline(*map(FunctionTransformer, steps))

        return FeatureUnion([(f"feature_{i}", column(i)) for i in range(len(self._steps))])

    def build(self, graph: Graph, x: Value) -> Value:
        """The features with each code replaced by its rank. Numbers stay, and `thresholds` suits them."""
        if not self._orders:
            return x
        codes, tables = list(self._orders), list(self._orders.values())
        sizes = np.array([len(table) for table in tables])
        listed = graph.op.Min(graph.cast(graph.columns(x, codes), np.int64), graph.indexes(sizes - 1))
        places = graph.op.Add(listed, graph.indexes(np.cumsum(sizes) - sizes))
        both = graph.side_by_side([x, graph.op.Gather(graph.constant(np.concatenate(tables)), places)])
        width = len(self._steps)
        return graph.columns(both, [width + codes.index(i) if i in codes else i for i in range(width)])

    @cached_property
    def _all_edges(self) -> tuple[Array, Array, Array]:
        """Every feature's edges in one array, each list ending in infinity, and its start and length."""
        counts = np.array([len(edges) for edges in self._edges])
        joined = np.concatenate([np.r_[edges, np.inf] for edges in self._edges])
        return joined, np.cumsum(counts + 1) - counts - 1, counts

    def thresholds(self, features: Array, ranks: Array) -> Array:
        """The thresholds that part `build`'s features as these part their ranks."""
        edges, starts, counts = self._all_edges
        return np.asarray(edges[starts[features] + ranks.clip(0, counts[features]).astype(int)])


def _edges(values: Array) -> Array:
    """The points midway between a feature's values, or between its quantiles if it has very many."""
    present = np.sort(values[~np.isnan(values)])
    distinct = np.unique(present)
    lower = np.arange(len(distinct) - 1)
    if len(distinct) > MAX_RANKS:
        lower = np.searchsorted(distinct, present[:: len(present) // MAX_RANKS])
        lower = np.unique(lower.clip(0, len(distinct) - 2))
    return np.unique((distinct[lower] + distinct[lower + 1]) / 2) if len(lower) else np.zeros(1)


def _staircase(edges: Array, levels: Array) -> Any:
    """The stock function that gives `levels[k]` to a value with k edges below it, and keeps NaN."""
    corners = np.c_[edges, np.nextafter(edges, np.inf)].ravel()
    return partial(np.interp, xp=corners, fp=np.c_[levels[:-1], levels[1:]].ravel().astype(float))


def _order_of_codes(codes: Array, data: TrainingSet) -> Array:
    """Each code's rank by its rows' mean target, so that one threshold parts the categories well.

    With classes, it is the rank along the first principal component of their shares (Coppersmith, Hong and
    Hosking, 1999). Each code also gets one average row, which puts an unseen category in the middle. The
    last rank is for all higher codes, which only rows without a target may have.
    """
    weights = data.target.row_weights / data.target.row_weights.mean()
    totals = np.r_[np.bincount(codes, weights), 0]
    if data.classes:
        counts = np.zeros((len(totals), len(data.classes)))
        np.add.at(counts, (codes, data.y), weights)
        surplus = counts - np.outer(totals, counts.sum(axis=0) / totals.sum())
        direction = np.linalg.svd(surplus / np.sqrt(totals + 1)[:, None], full_matrices=False)[2][0]
        effects = surplus @ direction
    else:
        effects = np.bincount(codes, weights * (data.y - data.target.mean), len(totals))
    return np.argsort(np.argsort(effects / (totals + 1), kind="stable"))


def train(params: RandomForest, data: TrainingSet) -> Fit:
    ranks, classes = Ranks(data), len(data.classes)
    estimator = _grow(params, data, ranks.transform(data.x))
    grown = [each.tree_ for each in estimator.estimators_]

    def reference(x: Array) -> Batch:
        if not classes:
            return {PREDICTION: estimator.predict(ranks.transform(x))}
        shares = estimator.predict_proba(ranks.transform(x))
        return {PROBABILITIES: shares, SCORES: shares @ [-1, 1] if classes == 2 else shares}

    def build(graph: Graph, x: Value) -> Tensors:
        x = ranks.build(graph, x)
        if not classes:
            forest = Forest([_as_arrays(tree, ranks, tree.value.ravel() / len(grown)) for tree in grown])
            return {PREDICTION: graph.reshape_rows(sum_of_leaves(graph, x, forest))}
        shares = mean_of_rows(graph, x, *_with_table(grown, ranks))
        scores = graph.op.MatMul(shares, graph.constant([-1, 1])) if classes == 2 else shares
        return {PROBABILITIES: shares, SCORES: scores}

    return Fit(
        reference=reference,
        builders=[build],
        portable=Pipeline([("ranks", ranks.portable()), ("model", estimator)]),
        details={
            "trees": len(grown),
            "leaves": int(sum(tree.n_leaves for tree in grown)),
            "importances": importances(data.features, estimator.feature_importances_),
        },
        allowed_flips=allowed_flips(data.features),
    )


def _grow(params: RandomForest, data: TrainingSet, x: Array) -> Any:
    """Fit the forest a few trees at a time, which gives the same trees as all at once."""
    size, monitor = size_of(data), data.monitor
    trees, leaves = params.tree_count(size), params.most_leaves(size)
    threads = min(pool["num_threads"] for pool in POOLS.select(user_api="openmp").info())
    if data.classes:
        kind = ensemble.ExtraTreesClassifier if params.extra_trees else ensemble.RandomForestClassifier
    else:
        kind = ensemble.ExtraTreesRegressor if params.extra_trees else ensemble.RandomForestRegressor
    estimator = kind(
        max_features=params.column_share or ("sqrt" if data.classes else math.ceil(size.features / 2)),
        max_leaf_nodes=leaves,
        max_depth=params.max_depth,
        min_samples_leaf=params.min_leaf_rows,
        bootstrap=size.rows > MAX_TREE_ROWS or not params.extra_trees,
        max_samples=MAX_TREE_ROWS if size.rows > MAX_TREE_ROWS else None,
        random_state=data.seed,
        warm_start=True,
        n_jobs=threads,
    )
    # The criterion subtracts sums of squares, which would lose a target that is far from zero.
    shift, scale = (0, 1) if data.classes else (data.target.mean, data.target.deviation or 1)
    y = data.y if data.classes else (data.y - shift) / scale
    weights = row_weights(data, params.class_weight, data.target)
    step = threads * max(VALUES_BETWEEN_CLOCK_CHECKS // (min(size.rows, MAX_TREE_ROWS) * size.features), 1)
    for done in range(0, trees, step):
        if done and monitor.out_of_time():
            break
        monitor.progress(done / trees)
        estimator.set_params(n_estimators=min(done + step, trees)).fit(x, y, weights)
    for each in estimator.estimators_:
        each.tree_.value[:] = each.tree_.value * scale + shift
    return estimator.set_params(n_jobs=None, warm_start=False)  # threads would add the trees up in any order


def _as_arrays(tree: Any, ranks: Ranks, values: Array, output: int = 0) -> Tree:
    is_leaf = tree.children_left < 0
    features = np.where(is_leaf, 0, tree.feature)
    return Tree.from_nodes(
        is_leaf=is_leaf,
        features=features,
        thresholds=ranks.thresholds(features, tree.threshold),
        left=tree.children_left,
        right=tree.children_right,
        missing_left=tree.missing_go_to_left,
        values=values,
        output=output,
    )


def _with_table(grown: list[Any], ranks: Ranks) -> tuple[Forest, Array]:
    """A classifier's trees, whose leaves are rows of a table of class shares. Pure leaves share their row."""
    tables, trees = [np.eye(grown[0].value.shape[-1])], []
    rows = len(tables[0])
    for output, tree in enumerate(grown):
        shares = tree.value[:, 0]
        mixed = (tree.children_left < 0) & (shares.max(axis=1) < 1)
        places = np.where(mixed, rows + np.cumsum(mixed) - 1, shares.argmax(axis=1))
        trees.append(_as_arrays(tree, ranks, places, output))
        tables.append(shares[mixed])
        rows += len(tables[-1])
    return Forest(trees, len(trees)), np.concatenate(tables)
