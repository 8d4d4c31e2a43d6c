"""Preprocessing and an algorithm, fitted together on some rows."""

import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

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
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.labels import Costs, choose_classes, in_class_order
from modelkiln.models.common.types import Batch, Label, Task
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples
from modelkiln.training.core.targets import label_array
from modelkiln.training.features.base import Features
from modelkiln.training.features.derived import Components, Products
from modelkiln.training.features.images import ImageFeatures
from modelkiln.training.features.scaling import Method, check_size
from modelkiln.training.features.table import TableFeatures, in_use
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.fitting.self_training import self_train


@dataclass
class Model:
    entry: Algorithm
    features: Features
    fit: Fit
    classes: list[Label]
    target_deviation: float
    """Of a regression's target; otherwise 0."""
    recalibration: Recalibration | None = None
    costs: Costs = None

    def answer(self, inputs: Batch) -> Batch:
        """What the whole graph has to give for these inputs."""
        outputs = {} if self.fit.noise else self.fit.reference(self.features.transform(inputs))
        if NOISE in inputs and (generator := self.fit.generator):
            outputs |= generator.reference(*(inputs[name] for name in (NOISE, LABEL) if name in inputs))
        if PROBABILITIES in outputs:
            if self.recalibration:
                outputs[PROBABILITIES] = self.recalibration.apply(outputs[PROBABILITIES])
            outputs[PREDICTION] = label_array(self.classes)[
                choose_classes(outputs[PROBABILITIES], self.costs)
            ]
        for name in {RECONSTRUCTION, SAMPLE} & outputs.keys():
            parts = self.features.restore(outputs.pop(name), snap=name == SAMPLE)
            outputs |= {restored(name, part): values for part, values in parts.items()}
        return outputs


@dataclass
class Fitter:
    """What stays the same across the fits of one job."""

    signature: Signature
    task: Task
    classes: list[Label]
    seed: int
    device: str
    costs: dict[str, float] | None = None
    """Those that the request gives."""
    recalibrates: bool = False
    """Whether the probabilities are calibrated afterwards, from the folds, so that no trainer needs to."""

    @property
    def class_costs(self) -> Costs:
        return in_class_order(self.costs, self.classes)

    def fit(self, candidate: Candidate, examples: Examples, monitor: Monitor) -> Model:
        problem = self.prepare(candidate, examples, monitor)
        fit = solve(candidate.entry, problem)
        deviation = float(examples.y.std()) if self.task == "regression" else 0
        classes: list[Label] = list(range(len(fit.clusters))) if fit.clusters else self.classes
        return Model(candidate.entry, problem.features, fit, classes, deviation, costs=self.class_costs)

    def prepare(self, candidate: Candidate, examples: Examples, monitor: Monitor) -> TrainingSet:
        inputs, ties = examples.inputs, examples.ties
        if candidate.entry.takes_unlabelled and (others := examples.unlabelled):
            inputs, ties = join_batches([inputs, others.inputs]), ties.followed_by(others.ties)
        features = self._features(candidate)
        check_size(x := features.fit_transform(inputs))
        return TrainingSet(
            x=x,
            y=examples.y,
            task=self.task,
            classes=self.classes,
            signature=in_use(self.signature),
            features=features,
            seed=self.seed,
            device=self.device,
            monitor=monitor,
            ties=ties,
            labels_only=self.recalibrates,
        )

    @staticmethod
    def preparation(candidate: Candidate) -> object:
        """Candidates that agree on this get the same problem from the same rows."""
        entry = candidate.entry
        return (
            type(entry),
            entry.keeps_origin,
            entry.ignores_origin,
            entry.takes_unlabelled,
            candidate.preprocess,
        )

    def _features(self, candidate: Candidate) -> Features:
        entry, asked, image = candidate.entry, candidate.preprocess, self.signature.image
        of_columns: Method = "standard" if entry.standardises else "centre"
        of_inputs: Method = "minmax" if image else of_columns
        if asked.scale != "auto":
            of_columns = of_inputs = asked.scale
        if of_inputs == "none" and entry.ignores_origin and not image and not asked.polynomial:
            of_inputs = "centre_if_far"  # the same model, without the digits that raw timestamps would cost
        features: Features
        if image:
            features = ImageFeatures(image, of_inputs, entry)
        else:
            features = TableFeatures(self.signature, of_inputs, entry)
        if asked.pca:
            features = Components(features, asked.pca, self.seed)
        if asked.polynomial and asked.polynomial > 1:
            features = Products(features, asked.polynomial, of_columns, keep_origin=entry.keeps_origin)
        return features


def solve(entry: Algorithm, problem: TrainingSet) -> Fit:
    train: Callable[[TrainingSet], Fit] = partial(pkgutil.resolve_name(entry.trainer), entry)
    # Trainers tell the user in their own words.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return self_train(train, problem) if len(problem.x) > len(problem.y) else train(problem)
