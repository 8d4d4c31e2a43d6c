"""Naive Bayes over numbers, categories, yes-or-no features and words."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import PROBABILITIES, SAMPLE, SCORES
from modelkiln.models.catalog.classifiers import NaiveBayes
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.centres import as_inputs
from modelkiln.training.algorithms.shared.linear import with_weights
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Value
from modelkiln.training.graph.affine import affine, softmax_head
from modelkiln.training.graph.gaussians import Gaussians


class Draws(NamedTuple):
    """Words, and the features that are off or on. The matrices are (classes, features)."""

    weights: Array
    """Their log-likelihood is x @ weights.T + biases."""
    biases: Array
    source: Array
    """A sampled feature is on if this column of the noise lies in [low, high)."""
    low: Array
    high: Array
    gaussian: Array
    """Whether a feature is a number, and so none of these."""


def train(params: NaiveBayes, data: TrainingSet) -> Fit:
    x, y, features, count = data.x, data.y, data.features, len(data.classes)
    sizes = np.bincount(y, minlength=count)
    means = np.array([x[y == label].sum(axis=0) for label in range(count)]) / np.maximum(sizes, 1)[:, None]
    draws = _draws(data, means, sizes, params.alpha)
    numeric = np.flatnonzero(draws.gaussian)
    stock = _gaussian(params, data, numeric)
    gaussians, priors = Gaussians(stock.theta_, np.sqrt(stock.var_)), sizes / len(y)

    def reference(x: Array) -> Batch:
        joint = x @ draws.weights.T + draws.biases
        joint += stock.predict_joint_log_proba(x[:, numeric]) if len(numeric) else np.log(priors)
        return {PROBABILITIES: softmax(joint, axis=1), SCORES: joint @ [-1, 1] if count == 2 else joint}

    def build(graph: Graph, x: Value) -> dict[str, Value]:
        terms, offsets = [], np.log(priors) + draws.biases
        if len(numeric):
            terms.append(gaussians.log_densities(graph, graph.columns(x, numeric.tolist()), offsets))
        if len(numeric) < means.shape[1]:
            terms.append(affine(graph, x, draws.weights.T, np.zeros(count) if terms else offsets))
        joint = graph.op.Sum(*terms)
        return softmax_head(graph, affine(graph, joint, np.array([-1, 1]), 0) if count == 2 else joint)

    names = [label_text(label) for label in data.classes]
    typical = as_inputs(data, means)
    return Fit(
        reference=reference,
        builders=[build],
        portable=stock if len(numeric) == x.shape[1] else _quadratic(gaussians, numeric, draws, priors),
        details={
            "priors": dict(zip(names, priors.tolist(), strict=True)),
            "means": typical and dict(zip(names, typical, strict=True)),
        },
        sampler=_sampler(gaussians, numeric, draws, *features.scaling),
    )


def _gaussian(params: NaiveBayes, data: TrainingSet, numeric: Array) -> GaussianNB:
    stock = GaussianNB(var_smoothing=params.var_smoothing or (0.05 if data.signature.image else 1e-9))
    if not len(numeric):
        stock.theta_ = stock.var_ = np.zeros((len(data.classes), 0))
        return stock
    stock.fit(data.x[:, numeric], data.y)
    stock.var_[:, ~stock.var_.all(axis=0)] = 1  # where no number varies, smoothing adds nothing
    return stock


def _draws(data: TrainingSet, means: Array, sizes: Array, alpha: float) -> Draws:
    features = data.features
    shift, scale = features.scaling
    counts = (means * scale + shift) * sizes[:, None]
    weights, low, high = np.zeros((3, *means.shape))
    draws = Draws(weights, np.zeros(len(means)), np.arange(len(shift)), low, high, np.ones(len(shift), bool))
    for group in features.one_hot:  # an unseen category has all its features off, and so says nothing
        shares = (counts[:, group] + alpha) / (counts[:, group] + alpha).sum(axis=1, keepdims=True)
        edges = np.c_[np.zeros(len(shares)), shares.cumsum(axis=1)[:, :-1], np.ones(len(shares))].clip(0, 1)
        draws.weights[:, group], draws.source[group] = np.log(shares), group.start
        draws.low[:, group], draws.high[:, group] = ndtri(edges[:, :-1]), ndtri(edges[:, 1:])
    for words in features.words:  # multinomial, with TF-IDF weights for counts; they are never sampled
        totals = counts[:, words] + alpha
        draws.weights[:, words] = np.log(totals / totals.sum(axis=1, keepdims=True))
    for own in *features.one_hot, *features.words:
        draws.gaussian[own] = False
    for flag in features.flags:
        draws.gaussian[flag] = False
        on = counts[:, flag].clip(0, sizes)
        yes, no = (np.log(each + alpha) - np.log(sizes + 2 * alpha) for each in (on, sizes - on))
        draws.weights[:, flag] = (yes - no) * scale[flag]
        draws.biases[:] += no + (yes - no) * shift[flag]
        draws.low[:, flag], draws.high[:, flag] = -np.inf, ndtri(np.exp(yes))
    return draws


def _sampler(numbers: Gaussians, numeric: Array, draws: Draws, shift: Array, scale: Array) -> Fit:
    """A feature that is off or on is a Gaussian of no width at its value for off, plus a step."""
    gaussians = Gaussians(np.tile(-shift / scale, (len(draws.low), 1)), np.zeros(draws.low.shape))
    gaussians.means[:, numeric], gaussians.roots[:, numeric] = numbers

    def reference(noise: Array, label: Array) -> Batch:
        on = (draws.low[label] <= noise[:, draws.source]) & (noise[:, draws.source] < draws.high[label])
        return {SAMPLE: gaussians.draw(noise, label) + on / scale}

    def build(graph: Graph, noise: Value, label: Value) -> dict[str, Value]:
        op, samples = graph.op, gaussians.build_draw(graph, noise, label)
        if len(numeric) == len(scale):
            return {SAMPLE: samples}
        dice = graph.cast(graph.columns(noise, draws.source.tolist()), np.float64)
        low, high = (op.Gather(graph.constant(edges), label) for edges in (draws.low, draws.high))
        on = op.And(op.LessOrEqual(low, dice), op.Less(dice, high))
        return {SAMPLE: op.Add(samples, op.Where(on, graph.constant(1 / scale), graph.constant(0)))}

    return Fit(reference, [build], portable=None, noise=len(scale))


def _quadratic(gaussians: Gaussians, numeric: Array, draws: Draws, priors: Array) -> Any:
    """scikit-learn has no naive Bayes for mixed columns, but the model is linear in x and x²."""
    means, variances = gaussians.means, gaussians.roots**2
    weights = np.c_[draws.weights, np.zeros(draws.weights.shape)]
    weights[:, numeric], weights[:, numeric + draws.weights.shape[1]] = means / variances, -0.5 / variances
    biases = (
        np.log(priors) + draws.biases - (means**2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2
    )
    if len(priors) == 2:
        weights, biases = np.diff(weights, axis=0), np.diff(biases)
    return make_pipeline(
        make_union(FunctionTransformer(), FunctionTransformer(np.square)),
        with_weights(LogisticRegression(), weights, biases, len(priors)),
    )
