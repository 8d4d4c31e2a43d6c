"""Low-rank approximation with gaps, as probabilistic PCA (Tipping and Bishop 1999) on the observed cells.

A row is mean + z · factors + noise, with z standard normal. Its z is solved on its observed cells alone, and
the prior keeps that well posed however few they are.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd, svd_flip

from modelkiln.models.artifact.manifest import PROJECTION, RECONSTRUCTION
from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.projections import LowRank
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, row_chunks
from modelkiln.training.algorithms.shared.details import by_name
from modelkiln.training.algorithms.shared.solving import warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine
from modelkiln.training.graph.solvers import solve_positive

MIN_NOISE = 1e-8  # of the variance: below it, a row with few cells loses its digits
TOLERANCE = 1e-5  # of the log-likelihood of a cell


class Factors(NamedTuple):
    """A fitted probabilistic PCA."""

    mean: Array
    factors: Array
    """(components, cells)"""
    noise: float
    """Its variance."""

    def posterior(self, values: Array, observed: Array) -> tuple[Array, Array]:
        """Return the mean and the covariance of each row's z."""
        count = len(self.factors)
        if observed.all():
            grams = (self.factors @ self.factors.T)[None]
        else:
            products = (self.factors[:, None] * self.factors).reshape(count**2, -1)
            grams = (observed @ products.T).reshape(-1, count, count)
        inverses = np.linalg.inv(grams + self.noise * np.eye(count))
        means = inverses @ ((values - self.mean) * observed @ self.factors.T)[..., None]
        return means[..., 0], np.broadcast_to(self.noise * inverses, (len(values), count, count))


class Cells:
    """The features that hold values, beside those that flag gaps."""

    def __init__(self, data: TrainingSet) -> None:
        features, self.width = data.features, data.x.shape[1]
        self._gaps, self._groups, self._words = features.gaps, features.one_hot, features.words
        self.positions = np.delete(np.arange(self.width), self._gaps)

    def split(self, x: Array) -> tuple[Array, Array]:
        """Return the values, and whether each was observed."""
        observed = np.ones(x.shape)
        observed[:, : self._gaps.start] -= x[:, self._gaps]
        for group in self._groups:
            observed[:, group] = x[:, group].sum(axis=1, keepdims=True)
        return x[:, self.positions], observed[:, self.positions]

    def build_observed(self, graph: Graph, x: Value) -> Value:
        parts = []
        if self._gaps.start:
            flags = graph.columns(x, list(range(self.width))[self._gaps])
            parts.append(graph.op.Sub(graph.constant(1), flags))
        for words in self._words:  # text has no gaps: a word that is absent weighs zero
            weights = graph.columns(x, list(range(self.width))[words])
            parts.append(graph.op.Pow(weights, graph.constant(0)))
        if self._groups:
            # A column was observed if one of its categories is on, which a running sum of them all tells.
            first, op = self._groups[0].start, graph.op
            categories = graph.columns(x, list(range(first, self.width)))
            sums = op.Pad(op.CumSum(categories, graph.indexes(1)), graph.indexes([0, 1, 0, 0]))
            spans = [(group.start - first, group.stop - first) for group in self._groups]
            starts, ends = np.repeat(spans, np.diff(spans)[:, 0], axis=0).T.tolist()
            parts.append(op.Sub(graph.columns(sums, ends), graph.columns(sums, starts)))
        return graph.side_by_side(parts)

    def widen(self, matrix: Array) -> Array:
        """Give a matrix the features' width, with zeros for the flags."""
        wide = np.zeros((*matrix.shape[:-1], self.width))
        wide[..., self.positions] = matrix
        return wide


def train(params: LowRank, data: TrainingSet) -> Fit:
    cells = Cells(data)
    values, observed = cells.split(data.x)
    params.check(Size(len(values), values.shape[1], classes=0))
    model, converged = _fit(params, data, values, observed)
    if not converged:
        warn_not_converged(data, "Raise `params.max_iterations`, or lower `params.components`.")
    # Orthogonal factors, the longest first, so that the projections are comparable with those of `pca`.
    left_vectors, lengths, axes = np.linalg.svd(model.factors, full_matrices=False)
    axes = svd_flip(left_vectors, axes, u_based_decision=False)[1]
    model = model._replace(factors=lengths[:, None] * axes)
    count, wide_axes, wide_mean = len(axes), cells.widen(axes), cells.widen(model.mean)

    def reference(x: Array) -> Batch:
        z = np.vstack([model.posterior(*cells.split(x[rows]))[0] for rows in row_chunks(len(x), count**2)])
        return {PROJECTION: z * lengths, RECONSTRUCTION: z * lengths @ wide_axes + wide_mean}

    def build(graph: Graph, x: Value) -> Tensors:
        op, factors = graph.op, model.factors
        centred = op.Sub(graph.columns(x, cells.positions.tolist()), graph.constant(model.mean))
        if data.signature.kind.is_image:  # no gaps, so one matrix solves every row
            z = op.MatMul(centred, graph.constant(factors.T / (lengths**2 + model.noise)))
        else:
            observed = cells.build_observed(graph, x)
            masked = op.Mul(graph.reshape_rows(observed, 1, len(model.mean)), graph.constant(factors))
            grams = op.Sum(
                op.MatMul(masked, graph.constant(factors.T)), graph.constant(model.noise * np.eye(count))
            )
            targets = graph.reshape_rows(
                op.MatMul(op.Mul(centred, observed), graph.constant(factors.T)), count, 1
            )
            z = solve_positive(graph, op.Concat(grams, targets, axis=2), count)
        projection = op.Mul(z, graph.constant(lengths))
        return {PROJECTION: projection, RECONSTRUCTION: affine(graph, projection, wide_axes, wide_mean)}

    total = np.square(lengths).sum() + model.noise * len(model.mean)
    details: dict[str, Any] = {
        "components": count,
        "explained_variance_ratio": ((lengths**2 + model.noise) / total).tolist(),
        "missing_share": float(1 - observed.mean()),
        "converged": converged,
    }
    if data.features.names:
        details["loadings"] = by_name([data.features.names[i] for i in cells.positions], axes)
    return Fit(reference, [build], portable=model._asdict() | {"cells": cells.positions}, details=details)


def _fit(params: LowRank, data: TrainingSet, values: Array, observed: Array) -> tuple[Factors, bool]:
    count = params.components or min(2, *values.shape)
    mean = (values * observed).sum(axis=0) / np.maximum(observed.sum(axis=0), 1)
    centred = (values - mean) * observed
    if not np.ptp(values, axis=0).any():
        raise Invalid("All training rows are the same, so there is no direction to project on.")
    variance = np.square(centred).sum() / observed.sum()
    _, lengths, axes = randomized_svd(centred, count, random_state=data.seed)
    residual = (variance * values.size - np.square(lengths).sum()) / max(values.size - count * len(values), 1)
    noise = max(residual, 1e-3 * variance)
    model = Factors(np.zeros(len(mean)), lengths[:, None] * axes / np.sqrt(len(values)), noise)
    before = np.inf
    for iteration in range(1, params.max_iterations + 1):
        model, loss = _em_step(model, centred, observed, MIN_NOISE * variance)
        data.monitor.record(epoch=iteration, loss=loss)
        data.monitor.progress(iteration / params.max_iterations)
        converged = before - loss < TOLERANCE
        if converged or data.monitor.out_of_time():
            break
        before = loss
    return model._replace(mean=model.mean + mean), converged


def _em_step(model: Factors, values: Array, observed: Array, min_noise: float) -> tuple[Factors, float]:
    """Return the model after one round of EM, and the loss of a cell before it. Missing values are zero."""
    count, width = model.factors.shape
    moments, targets = np.zeros((width, count + 1, count + 1)), np.zeros((width, count + 1))
    overall, loss = np.zeros((count + 1, count + 1)), 0.0
    for rows in row_chunks(len(values), max(width, count**2) // 8 + 1):
        z, covariances = model.posterior(values[rows], observed[rows])
        errors = (values[rows] - model.mean - z @ model.factors) * observed[rows]
        loss += np.square(errors).sum() / model.noise + np.square(z).sum()
        loss -= np.linalg.slogdet(covariances)[1].sum()
        z = np.c_[z, np.ones(len(z))]  # the mean is one more factor
        squares = z[:, :, None] * z[:, None]
        squares[:, :count, :count] += covariances
        summed = squares.sum(axis=0)
        overall += summed
        moments += summed if observed[rows].all() else np.tensordot(observed[rows].T, squares, 1)
        targets += values[rows].T @ z
    solved = np.linalg.solve(moments + 1e-12 * np.eye(count + 1), targets[..., None])[..., 0].T
    noise = max((np.square(values).sum() - (solved * targets.T).sum()) / observed.sum(), min_noise)
    # Making z standard again takes plain EM thousands of rounds when the noise is low (Liu et al. 1998).
    centre = overall[count, :count] / len(values)
    root = np.linalg.cholesky(overall[:count, :count] / len(values) - np.outer(centre, centre))
    improved = Factors(solved[count] + centre @ solved[:count], root.T @ solved[:count], noise)
    return improved, float(loss / observed.sum() + np.log(2 * np.pi * model.noise)) / 2
