"""A fitted model as the two files that are published."""

import copy
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import (
    LABEL,
    METADATA_KEY,
    NOISE,
    PREDICTION,
    PROBABILITIES,
    RECONSTRUCTION,
    SAMPLE,
    Manifest,
    Parity,
    restored,
)
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.types import Batch
from modelkiln.training.core.contract import Builder
from modelkiln.training.core.targets import label_array
from modelkiln.training.export.parity import check_parity
from modelkiln.training.fitting.fitter import Model
from modelkiln.training.fitting.recalibration import linear_classifier
from modelkiln.training.graph import Graph


@dataclass
class Export:
    proto: onnx.ModelProto
    row_bytes: int
    runtime: Runtime
    parity: Parity

    def with_manifest(self, manifest: Manifest) -> bytes:
        onnx.helper.set_model_props(self.proto, {METADATA_KEY: manifest.model_dump_json()})
        return bytes(self.proto.SerializeToString())


def export_checked(model: Model, inputs: Batch, *, threads: int) -> Export:
    """The first of the model's graphs that agrees with it on these inputs."""
    expected = model.answer(inputs)
    if not all(np.isfinite(values).all() for values in expected.values() if values.dtype.kind == "f"):
        raise Invalid(
            "The fitted model gives answers that are not finite numbers. Look for extreme values in the "
            "data, and leave `preprocess.scale` and `params` at their defaults.",
            code="diverged",
        )
    for builder in model.fit.builders:
        proto, row_bytes = _build(model, builder)
        runtime = Runtime(proto.SerializeToString(), row_bytes=row_bytes, threads=threads)
        parity = check_parity(runtime, inputs, expected, model)
        if parity.passed:
            return Export(proto, row_bytes, runtime, parity)
    raise Unavailable(
        f"The exported graph did not agree with the fitted model (off by {parity.max_error:.2g} of an "
        f"output's spread, with {parity.tolerance:g} allowed), so nothing was published.",
        code="parity_failed",
    )


def _build(model: Model, builder: Builder) -> tuple[onnx.ModelProto, int]:
    graph = Graph()
    outputs = {} if model.fit.noise else builder(graph, model.features.build(graph))
    if generator := model.fit.generator:
        # The runtime shares buffers between tensors whose axes have the same names.
        rows = "samples" if outputs else "rows"
        arguments = [graph.input(NOISE, np.float32, generator.noise, rows=rows)]
        arguments += [graph.input(LABEL, np.int64, rows=rows)] if model.classes else []
        outputs |= (generator.builders[0] if outputs else builder)(graph, *arguments)
    if PROBABILITIES in outputs:
        labels = label_array(model.classes)
        if model.recalibration:
            outputs[PROBABILITIES] = model.recalibration.build(graph, outputs[PROBABILITIES])
        weighed = outputs[PROBABILITIES]
        if model.costs:
            weighed = graph.op.Mul(weighed, graph.constant(model.costs))
        best = graph.op.ArgMax(weighed, axis=1, keepdims=0)
        outputs = {PREDICTION: graph.op.Gather(graph.constant(labels, labels.dtype), best)} | outputs
    for name in RECONSTRUCTION, SAMPLE:
        if name in outputs:
            parts = model.features.build_restore(graph, outputs.pop(name), snap=name == SAMPLE)
            outputs |= {restored(name, part): values for part, values in parts.items()}
    return graph.finish(outputs), graph.row_bytes()


def portable_pickle(model: Model) -> bytes:
    """Nothing in it refers to this package."""
    preprocessing, fitted = model.features.portable(), model.fit.portable
    if isinstance(fitted, dict):
        extras = {"calibration": model.recalibration and vars(model.recalibration), "costs": model.costs}
        extras = {name: value for name, value in extras.items() if value}
        return pickle.dumps(
            {"preprocess": preprocessing, "classes": model.classes or None, **fitted, **extras}
        )
    *steps, (_, fitted) = fitted.steps if isinstance(fitted, Pipeline) else [("model", fitted)]
    if model.recalibration:
        *calibrating, (_, fitted) = model.recalibration.portable_steps(fitted)
        steps += calibrating
    if model.classes and not model.fit.clusters:  # it was fitted on the classes' indexes
        fitted = copy.copy(fitted)
        fitted.classes_ = label_array(model.classes)
    if model.costs:
        fitted = _labelling_by_costs(fitted, model.costs)
    return pickle.dumps(Pipeline([("preprocess", preprocessing), *steps, ("model", fitted)]))


def _labelling_by_costs(classifier: Any, costs: Sequence[float]) -> Any:
    """A copy whose `predict` weighs the probabilities. scikit-learn has an estimator for two classes only."""
    weighing = linear_classifier(np.diag(costs), np.zeros(len(costs)))
    weighing.classes_ = classifier.classes_
    changed = copy.copy(classifier)
    changed.predict = make_pipeline(FunctionTransformer(classifier.predict_proba), weighing).predict
    return changed
