"""Target encoding: each of very many categories as its effect on the target.

The effects are those of an additive model of all the columns, each shrunk towards zero by how little its rows
prove, as in a mixed model (Pargent and others, 2022). A plain mean of the target would also credit a category
with whatever else its few rows happen to have in common.

A training row's own feature comes from the other folds, so that the algorithm trusts it no more than it can
trust a new row's.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder

from modelkiln.models.artifact.signature import STRINGS, Input
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.sizing import MAX_ENCODED_CLASSES
from modelkiln.models.jobs.task import Target
from modelkiln.training.features.base import Feature, Supervision
from modelkiln.training.features.encoders import Encoder
from modelkiln.training.features.scaling import ColumnStats, Method, Scaling
from modelkiln.training.graph import Graph, Value

ROUNDS = 3
MAX_CATEGORIES = 50_000  # the commonest
MIN_CATEGORY_ROWS = 2  # the effect of a category of one row would give that row's target away
MAX_COVARIATES, MIN_ROWS_PER_COVARIATE = 100, 20
MAX_DEVIATIONS = 5


class Factor(NamedTuple):
    """A category column as codes."""

    codes: Array
    categories: Array
    members: sparse.csr_array
    """(categories, rows): multiplying by it sums each category's rows."""

    @classmethod
    def of(cls, values: Array) -> "Factor":
        codes, categories = pd.factorize(values, sort=True)
        return cls(codes, categories, sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes))))))


class Effects(Encoder):
    """One column's effects. A category that is unseen, or had a single row, has none."""

    source = STRINGS

    def __init__(
        self,
        column: Input,
        names: list[str],
        factor: Factor,
        effects: Array,
        out_of_fold: Array,
        method: Method,
        *,
        keep_origin: bool,
    ) -> None:
        self.columns, self.layout = [column], [Feature(f"{column.name}: {n}", column.name) for n in names]
        counts = np.bincount(factor.codes)
        commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        kept = np.sort(commonest[counts[commonest] >= MIN_CATEGORY_ROWS])
        self.categories: list[str] = factor.categories[kept].tolist()
        # A feature that is zero in every fold has taught the algorithm nothing, as where each category lies
        # within one group. The last row is for all other categories.
        table = np.pad(effects[kept] * out_of_fold.any(axis=0), [(0, 1), (0, 0)])
        rows = np.repeat(table, [*counts[kept], len(factor.codes) - counts[kept].sum()], axis=0)
        self._scaling = Scaling.choose(ColumnStats.of(rows), method, keep_origin=keep_origin)
        self._table = (table - self._scaling.shift) / self._scaling.scale
        self.out_of_fold: Array = (
            out_of_fold * table.any(axis=0) - self._scaling.shift
        ) / self._scaling.scale

        self._keys = self.categories or [""]  # neither library takes an empty dictionary
        codes = OrdinalEncoder(
            categories=[self._keys], dtype=np.int64, handle_unknown="use_encoded_value", unknown_value=-1
        ).fit(np.array([self._keys[:1]], object))
        steps = np.ravel, partial(np.take, self._table, axis=0)
        self.transformer = make_pipeline(codes, *map(FunctionTransformer, steps))

    def treatment(self, position: int) -> str:
        return f"the effect on the target of each of {len(self.categories):,} categories"

    def scaling(self) -> Scaling:
        return self._scaling

    def build(self, graph: Graph, values: Value) -> Value:
        keys = self._keys
        codes = graph.ml.LabelEncoder(
            graph.reshape_rows(values),
            keys_strings=keys,
            values_int64s=list(range(len(keys))),
            default_int64=-1,
        )
        return graph.op.Gather(graph.constant(self._table), codes, axis=0)


def encode_by_target(
    columns: list[Input],
    factors: dict[str, Factor],
    numbers: list[Array],
    supervision: Supervision,
    method: Method,
    *,
    keep_origin: bool,
) -> list[Effects]:
    """An encoder for each of these columns. `factors` and `numbers` are all the columns of the table."""
    names, responses = _responses(supervision.target)
    weights, design = supervision.target.row_weights, _design(numbers, len(responses))
    weights, unit = weights / weights.mean(), np.abs(responses).max(axis=0).clip(1e-300)
    # The coarser columns go first, and so get what they share with the finer ones.
    factors = dict(sorted(factors.items(), key=lambda item: len(item[1].categories)))
    fit = partial(_backfit, factors, design, responses / unit)
    out_of_fold = {column.name: np.zeros(responses.shape) for column in columns}
    for kept, held in supervision.folds():
        kept_weights = np.zeros(len(weights))
        kept_weights[kept] = weights[kept]
        effects = fit(kept_weights)
        for name, features in out_of_fold.items():
            features[held] = effects[name][factors[name].codes[held]] * unit
    effects = fit(weights)
    return [
        Effects(
            c,
            names,
            factors[c.name],
            effects[c.name] * unit,
            out_of_fold[c.name],
            method,
            keep_origin=keep_origin,
        )
        for c in columns
    ]


def _responses(target: Target) -> tuple[list[str], Array]:
    """What the effects are on, (rows, k), with their features' names: each target, or being of a class."""
    classes = target.task.classes
    if not classes:
        names = [f"effect on {name}" for name in target.task.targets] or ["effect"]
        return names, (target.y - target.mean).reshape(len(target), -1)
    commonest = np.sort(np.argsort(-target.class_shares, kind="stable")[:MAX_ENCODED_CLASSES])
    chosen = commonest[1:] if len(classes) == 2 else commonest
    return [f"effect on {label_text(classes[i])}" for i in chosen], (target.y[:, None] == chosen).astype(
        float
    )


def _design(numbers: list[Array], rows: int) -> Array:
    """A constant, and the standardised numbers if there are few enough to leave the categories something."""
    if len(numbers) > min(MAX_COVARIATES, rows / MIN_ROWS_PER_COVARIATE):
        numbers = []
    design = np.ones((rows, 1 + len(numbers)), np.float32, order="F")
    for position, column in enumerate(numbers, 1):
        stats = ColumnStats.of(column[:, None])
        standard = np.nan_to_num((column - stats.mean) / np.where(stats.varies, stats.deviation, np.inf))
        design[:, position] = standard.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return design


def _backfit(factors: dict[str, Factor], design: Array, responses: Array, weights: Array) -> dict[str, Array]:
    """Each factor's effects, (categories, k): each part of the model in turn fits what the others leave."""
    weighted = design * weights[:, None].astype(np.float32)
    gram = (weighted.T @ design).astype(float)
    gram += 1e-4 * weights.sum() * np.eye(len(gram))  # columns may be dependent, and the sums are in float32
    residuals = responses - weights @ responses / weights.sum()
    effects = {name: np.zeros((len(f.categories), responses.shape[1])) for name, f in factors.items()}
    for _ in range(ROUNDS):
        slopes = linalg.solve(gram, weighted.T @ residuals.astype(np.float32), assume_a="sym")
        residuals -= design @ slopes.astype(np.float32)
        for name, factor in factors.items():
            residuals += effects[name][factor.codes]
            effects[name] = _shrunk_means(factor, residuals, weights)
            residuals -= effects[name][factor.codes]
    return effects


def _shrunk_means(factor: Factor, residuals: Array, weights: Array) -> Array:
    """Each category's posterior mean, with the variances within and between categories found by moments."""
    totals = factor.members @ weights
    divisors = np.where(totals > 0, totals, 1)
    means = factor.members @ (residuals * weights[:, None]) / divisors[:, None]
    # The variance of each mean as a share of one row's: 1 ÷ its rows, where they weigh alike.
    noise_shares = factor.members @ (weights * weights) / divisors**2
    freedom = totals @ (1 - noise_shares)
    if freedom < 1:
        return np.zeros(means.shape)
    within = (weights @ (residuals * residuals) - totals @ means**2).clip(0) / freedom
    noise = np.outer(noise_shares, within)
    between = (totals @ (means**2 - noise) / totals.sum()).clip(0)
    return np.asarray(means * between / (between + noise).clip(1e-300))
