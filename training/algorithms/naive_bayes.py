"""Naive Bayes over numbers, categories, yes-or-no features and words."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PROBABILITIES, SAMPLE, SCORES
from modelkiln.models.catalog.linear import NaiveBayes
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.details import as_inputs
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.estimators import linear_classifier
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine, softmax_head
from modelkiln.training.graph.gaussians import Gaussians


class Discrete(NamedTuple):
    """The distributions of the features that are not numbers. The matrices are (classes, features)."""

    weights: Array
    """Their log-likelihood is x @ weights.T + biases."""
    biases: Array
    source: Array
    """A sampled feature is on if this column of the noise lies in [low, high)."""
    low: Array
    high: Array
    gaussian: Array
    """Whether each feature is a number, which the other fields ignore."""


def train(params: NaiveBayes, data: TrainingSet) -> Fit:
    x, y, features, count = data.x, data.y, data.features, len(data.classes)
    sizes, counts = np.bincount(y, data.weights, count), data.target.row_weights
    sums = np.array([counts[y == label] @ x[y == label] for label in range(count)])
    means = sums / np.where(sizes > 0, sizes, 1)[:, None]
    discrete = _fit_discrete(data, means, sizes, params.alpha)
    numeric = np.flatnonzero(discrete.gaussian)
    estimator = _fit_gaussian(params, data, numeric)
    gaussians, priors = Gaussians(estimator.theta_, np.sqrt(estimator.var_)), data.target.class_shares

    def reference(x: Array) -> Batch:
        joint = x @ discrete.weights.T + discrete.biases
        joint += estimator.predict_joint_log_proba(x[:, numeric]) if len(numeric) else np.log(priors)
        return {PROBABILITIES: softmax(joint, axis=1), SCORES: joint @ [-1, 1] if count == 2 else joint}

    def build(graph: Graph, x: Value) -> Tensors:
        terms, offsets = [], np.log(priors) + discrete.biases
        if len(numeric):
            terms.append(gaussians.log_densities(graph, graph.columns(x, numeric.tolist()), offsets))
        if len(numeric) < means.shape[1]:
            terms.append(affine(graph, x, discrete.weights.T, np.zeros(count) if terms else offsets))
        joint = graph.op.Sum(*terms)
        return softmax_head(graph, affine(graph, joint, np.array([-1, 1]), 0) if count == 2 else joint)

    names = [label_text(label) for label in data.classes]
    typical = as_inputs(data, means)
    return Fit(
        reference=reference,
        builders=[build],
        portable=estimator
        if len(numeric) == x.shape[1]
        else _as_linear_model(gaussians, numeric, discrete, priors),
        details={
            "priors": dict(zip(names, priors.tolist(), strict=True)),
            "means": typical and dict(zip(names, typical, strict=True)),
        },
        sampler=_sampler(gaussians, numeric, discrete, *features.scaling),
    )


def _fit_gaussian(params: NaiveBayes, data: TrainingSet, numeric: Array) -> GaussianNB:
    estimator = GaussianNB(
        var_smoothing=params.var_smoothing or (0.05 if data.signature.kind.is_image else 1e-9)
    )
    if not len(numeric):
        estimator.theta_ = estimator.var_ = np.zeros((len(data.classes), 0))
        return estimator
    estimator.fit(data.x[:, numeric], data.y, sample_weight=data.weights)
    estimator.var_[:, ~estimator.var_.all(axis=0)] = 1  # where no number varies, smoothing adds nothing
    return estimator


def _fit_discrete(data: TrainingSet, means: Array, sizes: Array, alpha: float) -> Discrete:
    features = data.features
    shift, scale = features.scaling
    counts = (means * scale + shift) * sizes[:, None]
    weights, low, high = np.zeros((3, *means.shape))
    discrete = Discrete(
        weights, np.zeros(len(means)), np.arange(len(shift)), low, high, np.ones(len(shift), bool)
    )
    for group in features.one_hot:  # an unseen category has all its features off, and so says nothing
        shares = (counts[:, group] + alpha) / (counts[:, group] + alpha).sum(axis=1, keepdims=True)
        edges = np.c_[np.zeros(len(shares)), shares.cumsum(axis=1)[:, :-1], np.ones(len(shares))].clip(0, 1)
        discrete.weights[:, group], discrete.source[group] = np.log(shares), group.start
        discrete.low[:, group], discrete.high[:, group] = ndtri(edges[:, :-1]), ndtri(edges[:, 1:])
    for words in features.words:  # multinomial, with TF-IDF weights for counts; they are never sampled
        totals = counts[:, words] + alpha
        discrete.weights[:, words] = np.log(totals / totals.sum(axis=1, keepdims=True))
    for group in *features.one_hot, *features.words:
        discrete.gaussian[group] = False
    for flag in features.flags:
        discrete.gaussian[flag] = False
        on = counts[:, flag].clip(0, sizes)
        yes, no = (np.log(each + alpha) - np.log(sizes + 2 * alpha) for each in (on, sizes - on))
        discrete.weights[:, flag] = (yes - no) * scale[flag]
        discrete.biases[:] += no + (yes - no) * shift[flag]
        discrete.low[:, flag], discrete.high[:, flag] = -np.inf, ndtri(np.exp(yes))
    return discrete


def _sampler(numbers: Gaussians, numeric: Array, discrete: Discrete, shift: Array, scale: Array) -> Fit:
    """Build the generator. A binary feature is a Gaussian of no width at its value for off, plus a step."""
    gaussians = Gaussians(np.tile(-shift / scale, (len(discrete.low), 1)), np.zeros(discrete.low.shape))
    gaussians.means[:, numeric], gaussians.roots[:, numeric] = numbers

    def reference(noise: Array, label: Array) -> Batch:
        on = (discrete.low[label] <= noise[:, discrete.source]) & (
            noise[:, discrete.source] < discrete.high[label]
        )
        return {SAMPLE: gaussians.draw(noise, label) + on / scale}

    def build(graph: Graph, noise: Value, label: Value) -> Tensors:
        op, samples = graph.op, gaussians.build_draw(graph, noise, label)
        if len(numeric) == len(scale):
            return {SAMPLE: samples}
        picks = graph.cast(graph.columns(noise, discrete.source.tolist()), np.float64)
        low, high = (op.Gather(graph.constant(edges), label) for edges in (discrete.low, discrete.high))
        on = op.And(op.LessOrEqual(low, picks), op.Less(picks, high))
        return {SAMPLE: op.Add(samples, op.Where(on, graph.constant(1 / scale), graph.constant(0)))}

    return Fit(reference, [build], portable=None, noise=len(scale))


def _as_linear_model(gaussians: Gaussians, numeric: Array, discrete: Discrete, priors: Array) -> Any:
    """Write the model as a linear one in x and x²: scikit-learn has no naive Bayes for mixed columns."""
    means, variances = gaussians.means, gaussians.roots**2
    weights = np.c_[discrete.weights, np.zeros(discrete.weights.shape)]
    weights[:, numeric], weights[:, numeric + discrete.weights.shape[1]] = means / variances, -0.5 / variances
    constants = (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2
    classifier = linear_classifier(weights, np.log(priors) + discrete.biases - constants)
    return make_pipeline(make_union(FunctionTransformer(), FunctionTransformer(np.square)), classifier)
