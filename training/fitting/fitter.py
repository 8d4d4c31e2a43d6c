"""Preprocessing and an algorithm, fitted together on some rows."""

import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from modelkiln.models.artifact.manifest import (
    LABEL,
    NOISE,
    PREDICTION,
    PROBABILITIES,
    RECONSTRUCTION,
    SAMPLE,
    restored,
)
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.base import Algorithm, FeatureSpec
from modelkiln.models.common.labels import Costs, choose_classes, in_class_order, label_array
from modelkiln.models.common.types import Array, Batch, Label, Operation
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.models.pretrained.listing import UsedEncoder
from modelkiln.training.core.contract import Base, Fit, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.features.base import Features, Supervision
from modelkiln.training.features.derived import Polynomial, PrincipalComponents
from modelkiln.training.features.embeddings import ImageEmbeddings
from modelkiln.training.features.images import ImageFeatures
from modelkiln.training.features.scaling import Method, check_size
from modelkiln.training.features.table import TableFeatures, in_use
from modelkiln.training.fitting.log_target import LogScale, fit_log_target
from modelkiln.training.fitting.per_target import fit_each_target
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.fitting.self_training import self_train
from modelkiln.training.graph import Graph, Tensors
from modelkiln.training.pretrained.embedder import Embedder

ENCODING_FOLDS = 8


@dataclass
class Model:
    """A fitted algorithm with its preprocessing and calibration: everything from inputs to outputs."""

    entry: Algorithm
    signature: Signature
    features: Features
    fit: Fit
    classes: list[Label]
    target_deviation: Array | float
    """The standard deviation of a regression's target, or of each of several; otherwise 0."""
    recalibration: Recalibration | None = None
    costs: Costs = None
    embedder: Embedder | None = None
    """The pretrained encoder, if its features come from one."""

    @property
    def encoder(self) -> UsedEncoder | None:
        """The pretrained encoder that its graph holds, frozen or trained further."""
        return self.embedder.entry.used() if self.embedder else self.fit.encoder

    @property
    def operations(self) -> list[Operation]:
        """Those of its algorithm that it can do."""
        if self.fit.noise:
            return ["sample"]
        able = {"sample": bool(self.fit.generator), "reconstruct": self.features.restorable}
        return [operation for operation in self.entry.operations if able.get(operation, True)]

    def answer(self, inputs: Batch) -> Batch:
        """The model's outputs, with which its graph has to agree."""
        outputs = {} if self.fit.noise else self.fit.reference(self.features.transform(inputs))
        draws = [inputs[name] for name in (NOISE, LABEL) if name in inputs]
        if draws and self.fit.generator:
            outputs |= self.fit.generator.reference(*draws)
        if PROBABILITIES in outputs:
            if self.recalibration:
                outputs[PROBABILITIES] = self.recalibration.apply(outputs[PROBABILITIES])
            best = choose_classes(outputs[PROBABILITIES], self.costs)
            outputs[PREDICTION] = label_array(self.classes)[best]
        for name in RECONSTRUCTION, SAMPLE:
            made = outputs.pop(name, None)
            if made is not None and self.features.restorable:
                parts = self.features.restore(made, snap=name == SAMPLE)
                outputs |= {restored(name, part): values for part, values in parts.items()}
        return outputs

    def declare_inputs(self, graph: Graph) -> Tensors:
        """Add the inputs of a graph that publishes this model: rows, and a generator's noise and label."""
        inputs = {} if self.fit.noise else graph.declare_inputs(self.signature)
        if generator := self.fit.generator:
            # The runtime shares buffers between tensors whose axes have the same names.
            rows = "samples" if inputs else "rows"
            inputs[NOISE] = graph.input(NOISE, np.float32, generator.noise, rows=rows)
            if self.classes:
                inputs[LABEL] = graph.input(LABEL, np.int64, rows=rows)
        return inputs

    def build(self, graph: Graph, inputs: Tensors, variant: int = 0) -> Tensors:
        """`answer` in ONNX operators, by the builder `fit.builders[variant]`.

        It declares no input and names no output, so any number of models can share a graph.
        """
        draws = [inputs[name] for name in (NOISE, LABEL) if name in inputs]
        arguments = draws if self.fit.noise else [self.features.build(graph, inputs)]
        outputs = self.fit.builders[variant](graph, *arguments)
        if draws and self.fit.sampler:
            outputs |= self.fit.sampler.builders[0](graph, *draws)
        if PROBABILITIES in outputs:
            if self.recalibration:
                outputs[PROBABILITIES] = self.recalibration.build(graph, outputs[PROBABILITIES])
            weighted, labels = outputs[PROBABILITIES], label_array(self.classes)
            if self.costs:
                weighted = graph.op.Mul(weighted, graph.constant(self.costs))
            best = graph.op.ArgMax(weighted, axis=1, keepdims=0)
            outputs = {PREDICTION: graph.op.Gather(graph.constant(labels, labels.dtype), best)} | outputs
        for name in RECONSTRUCTION, SAMPLE:
            made = outputs.pop(name, None)
            if made is not None and self.features.restorable:
                parts = self.features.build_restore(graph, made, snap=name == SAMPLE)
                outputs |= {restored(name, part): values for part, values in parts.items()}
        return outputs


@dataclass
class Fitter:
    """Fits candidates, with the settings that all fits of one job share."""

    signature: Signature
    seed: int
    device: str
    costs: dict[str, float] | None = None
    """The costs of errors that the request gives."""
    recalibrates: bool = False
    """Whether the probabilities are calibrated afterwards, from the folds, so that no trainer needs to."""
    embedder: Embedder | None = None
    """For the candidates that name an encoder."""
    base: Base | None = None
    """For `fine_tune`."""

    def fit(self, candidate: Candidate, rows: Rows, monitor: Monitor) -> Model:
        return self.fit_prepared(candidate, self.prepare(candidate, rows, monitor))

    def fit_prepared(self, candidate: Candidate, data: TrainingSet) -> Model:
        """Fit on rows that `prepare` gave, perhaps for another candidate with the same preprocessing."""
        entry = candidate.entry
        fit = run_trainer(entry, data)
        if not data.features.restorable:
            fit.sampler = None
        deviation = data.target.deviation if data.task.name == "regression" else 0
        classes: list[Label] = list(range(len(fit.clusters))) if fit.clusters else data.classes
        costs = in_class_order(self.costs, data.classes)
        embedder = self._embedder_of(candidate)
        return Model(
            entry, self.signature, data.features, fit, classes, deviation, costs=costs, embedder=embedder
        )

    def _embedder_of(self, candidate: Candidate) -> Embedder | None:
        return self.embedder if candidate.preprocess.encoder_name else None

    def prepare(self, candidate: Candidate, rows: Rows, monitor: Monitor) -> TrainingSet:
        """Fit the preprocessing. Of the candidate, only `feature_spec` and `preprocess` have a say in it."""
        spec, inputs, splitter = candidate.entry.feature_spec, rows.inputs, rows.splitter
        if spec.unlabelled_rows and rows.unlabelled:
            inputs = join_batches([inputs, rows.unlabelled.inputs])
            splitter = splitter.followed_by(rows.unlabelled.splitter)
        features = make_features(
            self.signature, spec, candidate.preprocess, self.seed, self._embedder_of(candidate)
        )
        target = rows.target
        if candidate.preprocess.log_target:
            target = LogScale.of(target.y).logarithm(target)
        x = features.fit_transform(
            inputs, Supervision(target, partial(rows.folds, ENCODING_FOLDS, self.seed))
        )
        check_size(x, gaps=spec.trees)
        return TrainingSet(
            x=x,
            target=rows.target,
            signature=in_use(self.signature),
            features=features,
            seed=self.seed,
            device=self.device,
            monitor=monitor,
            splitter=splitter,
            labels_only=self.recalibrates,
            log_target=candidate.preprocess.log_target,
            base=self.base,
        )


def make_features(
    signature: Signature,
    spec: FeatureSpec,
    preprocess: Preprocess,
    seed: int,
    embedder: Embedder | None = None,
) -> Features:
    """The preprocessing for this kind of input, algorithm and request, not yet fitted."""
    if spec.trees and preprocess.mixes_columns:
        spec = replace(spec, trees=False, scale="standard")  # gaps and codes cannot be mixed
    method: Method = spec.scale if preprocess.scale == "auto" else preprocess.scale
    features: Features
    if signature.image and embedder:
        features = ImageEmbeddings(embedder, preprocess.scale, spec)
    elif signature.image:
        features = ImageFeatures(signature.image, "minmax" if preprocess.scale == "auto" else method, spec)
    elif method == "none" and spec.origin == "ignored" and not preprocess.polynomial:
        # The same model, without the digits that raw timestamps would cost.
        features = TableFeatures(signature, "centre_if_far", spec, preprocess, embedder)
    else:
        features = TableFeatures(signature, method, spec, preprocess, embedder)
    if preprocess.pca:
        features = PrincipalComponents(features, preprocess.pca, seed)
    if preprocess.polynomial and preprocess.polynomial > 1:
        features = Polynomial(features, preprocess.polynomial, method, keep_origin=spec.origin == "fixed")
    return features


def run_trainer(entry: Algorithm, data: TrainingSet) -> Fit:
    """Import the entry's trainer and call it, with self-training if some rows have no target."""
    train: Callable[[TrainingSet], Fit] = partial(pkgutil.resolve_name(entry.trainer), entry)
    if data.task.targets and not entry.joint_targets:
        train = partial(fit_each_target, train)
    if data.log_target:
        train = partial(fit_log_target, train, predicts_mean=entry.predicts_mean)
    # Trainers tell the user in their own words.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return self_train(train, data) if len(data.x) > len(data.y) else train(data)
