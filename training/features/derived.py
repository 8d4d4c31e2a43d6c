"""Features made from other features: `preprocess.pca` and `preprocess.polynomial`."""

from collections import Counter, defaultdict
from functools import partial
from itertools import combinations_with_replacement, groupby, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, row_chunks
from modelkiln.models.common.weights import Weights, mean
from modelkiln.training.features.base import Feature, Features, Linear, Supervision
from modelkiln.training.features.scaling import ColumnStats, Method, Scaling, check_size
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine

EXACT_SVD_WORK = 3e9  # rows × features × the smaller of the two: about a second

Term = tuple[int, ...]
"""The features whose product it is, in ascending order: (0, 0, 2) is x₀² x₂."""


def _with_weighted_moments(x: Array, weights: Array) -> Array:
    """As many rows, whose plain mean and covariance are the weighted ones of `x`: `PCA` takes no weights."""
    rows, total, centre = len(x), weights.sum(), mean(x, weights)
    scaled = x - centre
    scaled *= np.sqrt(weights * (rows - 1) / (total - min(1, total / rows)))[:, None]
    # Its columns are orthogonal to the weights' roots. A reflection makes them so to a constant instead.
    normal = np.sqrt(weights / total) + 1 / np.sqrt(rows)
    scaled -= np.outer(2 * normal / (normal @ normal), normal @ scaled)
    return np.asarray(scaled + centre)


def fit_pca(
    x: Array, stats: ColumnStats, components: float, weights: Weights, *, whiten: bool, seed: int
) -> PCA:
    """Fit PCA by the quickest solver that is accurate here. Each component's largest loading is positive."""
    if not stats.varies.any():
        raise Invalid("All training rows are the same, so there is no direction to project on.")
    rows, width = x.shape
    # Forming XᵀX is quickest, but it loses a column that is far from zero or dwarfed by another.
    sizes = np.maximum(np.abs(stats.mean).max(), stats.deviation.max()) / stats.deviation[stats.varies]
    if sizes.max() < 1e5 and rows >= width and rows * width**2 <= 100 * EXACT_SVD_WORK and width <= 2000:
        solver = "covariance_eigh"
    elif rows * width * min(x.shape) <= EXACT_SVD_WORK or not 1 <= components < min(x.shape) / 4:
        solver = "full"
    else:
        solver = "randomized"
    if weights is not None:
        x = _with_weighted_moments(x, weights)
    return PCA(components, whiten=whiten, svd_solver=solver, random_state=seed).fit(x)


class PrincipalComponents(Features):
    """The coordinates along the leading principal components."""

    def __init__(self, inner: Features, count: int, seed: int) -> None:
        self._inner, self._count, self._seed = inner, count, seed
        self.restorable = inner.restorable

    @property
    def target_encoded(self) -> dict[str, list[str]]:
        return self._inner.target_encoded

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        x = self._inner.fit_transform(batch, supervision)
        check_size(x)
        count = min(self._count, *x.shape)  # a fold has fewer rows, and may lack a category
        weights = supervision.weights(len(x))
        self._pca = fit_pca(x, ColumnStats.of(x, weights), count, weights, whiten=False, seed=self._seed)
        self.layout = [Feature(f"pc{i + 1}", None) for i in range(count)]
        self.scaling = Scaling.none(count)
        return np.asarray(self._pca.transform(x))

    def transform(self, batch: Batch) -> Array:
        return np.asarray(self._pca.transform(self._inner.transform(batch)))

    def treatments(self) -> dict[str, str]:
        step = f"; then mixed into {len(self.layout)} principal components"
        return {name: text + step for name, text in self._inner.treatments().items()}

    def portable(self) -> Any:
        return make_pipeline(self._inner.portable(), self._pca)

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        centred = graph.op.Sub(self._inner.build(graph, inputs), graph.constant(self._pca.mean_))
        return graph.op.MatMul(centred, graph.constant(self._pca.components_.T))

    def restore(self, features: Array, *, snap: bool) -> Batch:
        return self._inner.restore(self._pca.inverse_transform(features), snap=snap)

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        inner = affine(graph, graph.cast(features, np.float64), self._pca.components_, self._pca.mean_)
        return self._inner.build_restore(graph, inner, snap=snap)

    def in_own_units(self, weights: Array, biases: Array) -> Linear:
        slopes = weights @ self._pca.components_
        return self._inner.in_own_units(slopes, biases - slopes @ self._pca.mean_)


class Polynomial(Features):
    """The powers and products of the features up to a degree, scaled again. The features themselves lead."""

    def __init__(self, inner: Features, degree: int, method: Method, *, keep_origin: bool) -> None:
        self._inner, self._degree, self._method, self._keep_origin = inner, degree, method, keep_origin
        self.restorable = inner.restorable

    @property
    def redundant(self) -> int:
        firsts = {group.start for group in self._inner.one_hot}
        return sum(not firsts.isdisjoint(term) for term in self._terms)

    @property
    def target_encoded(self) -> dict[str, list[str]]:
        return self._inner.target_encoded

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        x = self._inner.fit_transform(batch, supervision)
        self._width = x.shape[1]
        # In scikit-learn's order.
        degrees = range(1, self._degree + 1)
        terms = [term for k in degrees for term in combinations_with_replacement(range(self._width), k)]
        kept = self._informative(terms)
        self._terms = [terms[i] for i in kept]
        self.layout = [self._feature(term) for term in self._terms] if self._inner.layout else []
        self._multiply = make_pipeline(
            PolynomialFeatures(self._degree, include_bias=False),
            FunctionTransformer(partial(np.take, indices=np.array(kept), axis=1)),
        ).fit(np.zeros((1, self._width)))
        products = self._products(x)
        stats = ColumnStats.of(products, supervision.weights(len(products)))
        self.scaling = Scaling.choose(stats, self._method, keep_origin=self._keep_origin)
        return np.asarray(self.scaling.scaler().transform(products, copy=False))

    def _informative(self, terms: list[Term]) -> list[int]:
        """The positions of the terms to keep.

        A flag's square is the flag, and the product of two categories of one column is zero.
        """
        groups = {i: i for i in self._inner.flags}
        groups |= {i: group.start for group in self._inner.one_hot for i in range(group.start, group.stop)}
        touched = ([groups[i] for i in term if i in groups] for term in terms)
        return [i for i, each in enumerate(touched) if len(each) == len(set(each))]

    def _feature(self, term: Term) -> Feature:
        factors = [(self._inner.layout[i], power) for i, power in Counter(term).items()]
        name = "*".join(factor.name if power == 1 else f"{factor.name}^{power}" for factor, power in factors)
        columns = {factor.column for factor, _ in factors}
        return Feature(name, columns.pop() if len(columns) == 1 else None)

    def _products(self, x: Array) -> Array:
        products = np.empty((len(x), len(self._terms)))
        with np.errstate(over="ignore", invalid="ignore"):
            for rows in row_chunks(len(x), self._multiply[0].n_output_features_):
                products[rows] = self._multiply.transform(x[rows])
        check_size(products)
        return products

    def transform(self, batch: Batch) -> Array:
        products = self._products(self._inner.transform(batch))
        return np.asarray(self.scaling.scaler().transform(products, copy=False))

    def treatments(self) -> dict[str, str]:
        step = f"; then multiplied out to degree {self._degree}"
        return {name: text + step for name, text in self._inner.treatments().items()}

    def portable(self) -> Any:
        return make_pipeline(self._inner.portable(), *self._multiply, self.scaling.scaler())

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        x = self._inner.build(graph, inputs)
        levels = [x]
        by_degree = [list(terms) for _, terms in groupby(self._terms, len)]
        for lower, terms in pairwise(by_degree):
            places = {term: i for i, term in enumerate(lower)}
            heads = graph.columns(levels[-1], [places[term[:-1]] for term in terms])
            levels.append(graph.op.Mul(heads, graph.columns(x, [term[-1] for term in terms])))
        return self.scaling.apply(graph, graph.side_by_side(levels))

    def restore(self, features: Array, *, snap: bool) -> Batch:
        products = features * self.scaling.scale + self.scaling.shift
        return self._inner.restore(products[:, : self._width], snap=snap)

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        products = self.scaling.undo(graph, graph.cast(features, np.float64))
        return self._inner.build_restore(graph, graph.columns(products, list(range(self._width))), snap=snap)

    def in_own_units(self, weights: Array, biases: Array) -> Linear:
        # Each product of (value − shift) ÷ scale is multiplied out into products of the values.
        weights, biases = self.scaling.unscale(weights, biases)
        shifts, scales = (values.tolist() for values in self._inner.scaling)
        expansions: dict[Term, dict[Term, float]] = {(): {(): 1}}
        for term in self._terms:
            last, expansions[term] = term[-1], defaultdict(float)
            for part, factor in expansions[term[:-1]].items():
                expansions[term][*part, last] += factor / scales[last]
                expansions[term][part] -= factor * shifts[last] / scales[last]
        places = {term: i for i, term in enumerate(expansions)}
        cells = [(places[t], places[part], f) for t in self._terms for part, f in expansions[t].items()]
        rows, columns, factors = zip(*cells, strict=True)
        own = weights @ sparse.csr_array((factors, (rows, columns)))[1:]
        return Linear(self.names, own[:, 1:], biases + own[:, 0])
