"""Exports a fitted model as the two files that are published: ONNX and a pickle."""

import copy
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.manifest import METADATA_KEY, SAMPLE, Manifest, Parity, restored
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import NUMBERS
from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.labels import label_array
from modelkiln.models.common.types import Batch, take_rows
from modelkiln.training.core.estimators import linear_classifier
from modelkiln.training.export.parity import check_parity
from modelkiln.training.fitting.fitter import Model
from modelkiln.training.graph import Graph
from modelkiln.training.pretrained.embedder import HeadRuntime

ENCODED_AGAIN_ROWS = 16


@dataclass
class Export:
    """A model's graph, loaded in ONNX Runtime and checked against the fit."""

    proto: onnx.ModelProto
    row_bytes: int
    runtime: Runtime
    """It runs the graph or, if that has an encoder, the rest of it on the job's embeddings."""
    parity: Parity

    def with_manifest(self, manifest: Manifest) -> bytes:
        self.proto.metadata_props.add(key=METADATA_KEY, value=manifest.model_dump_json())
        return bytes(self.proto.SerializeToString())


def export_checked(model: Model, inputs: Batch, *, threads: int) -> Export:
    """Export the first of the model's graphs that agrees with it on these inputs."""
    expected = model.answer(inputs)
    # A table's samples have gaps on purpose.
    numbers = (v for name, v in expected.items() if v.dtype.kind == "f" and name != restored(SAMPLE, NUMBERS))
    if not all(np.isfinite(values).all() for values in numbers):
        raise Invalid(
            "The fitted model gives answers that are not finite numbers. Look for extreme values in the "
            "data, and leave `preprocess.scale` and `params` at their defaults.",
            code="diverged",
        )
    for variant in range(len(model.fit.builders)):
        export = _export(model, variant, inputs, expected, threads)
        if export.parity.passed:
            return export
    raise parity_failed(export.parity.max_error, export.parity.tolerance)


def parity_failed(error: float, tolerance: float) -> Unavailable:
    return Unavailable(
        f"The exported graph did not agree with the fitted model (off by {error:.2g} of an "
        f"output's spread, with {tolerance:g} allowed), so nothing was published.",
        code="parity_failed",
    )


def _export(model: Model, variant: int, inputs: Batch, expected: Batch, threads: int) -> Export:
    head, checked = None, inputs
    if model.embedder:
        # All that follows the encoder is checked and measured on the embeddings that the job has made. The
        # whole graph then has to give that part's answers, on as many rows as are worth encoding again.
        graph = Graph()
        model.embedder.declare_inputs(graph, model.signature)
        proto = graph.finish(model.build(graph, model.declare_inputs(graph), variant))
        head = HeadRuntime(
            proto.SerializeToString(),
            model.embedder,
            model.signature,
            row_bytes=graph.row_bytes(),
            threads=threads,
        )
        of_head = check_parity(head, inputs, expected, model)
        checked = take_rows(inputs, slice(ENCODED_AGAIN_ROWS))
        expected = head.run(checked)
    graph = Graph()
    proto = graph.finish(model.build(graph, model.declare_inputs(graph), variant))
    row_bytes = graph.row_bytes()
    runtime = Runtime(proto.SerializeToString(), row_bytes=row_bytes, threads=threads)
    parity = check_parity(runtime, checked, expected, model)
    if head and parity.passed:
        parity = of_head.model_copy(update={"max_error": max(of_head.max_error, parity.max_error)})
    return Export(proto, row_bytes, head or runtime, parity)


def portable_pickle(model: Model) -> bytes:
    """The model as a pickle of stock scikit-learn and NumPy objects, with no reference to this package."""
    preprocessing, fitted = model.features.portable(), model.fit.portable
    if model.embedder:  # no pipeline could run the encoder, so these are the parts that follow it
        fitted = (fitted if isinstance(fitted, dict) else {"model": fitted}) | {
            "encoder": model.embedder.entry.name
        }
    if isinstance(fitted, dict):
        extras = {"calibration": model.recalibration and vars(model.recalibration), "costs": model.costs}
        extras = {name: value for name, value in extras.items() if value}
        return pickle.dumps({"preprocess": preprocessing, "classes": model.classes or None} | fitted | extras)
    *steps, (_, fitted) = fitted.steps if isinstance(fitted, Pipeline) else [("model", fitted)]
    if model.recalibration:
        *calibrating, (_, fitted) = model.recalibration.portable_steps(fitted.predict_proba)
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
