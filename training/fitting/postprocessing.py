"""Functions that a regression's predictions go through after the algorithm, such as the floor at zero."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.core.contract import Builder, Fit
from modelkiln.training.core.estimators import followed_by
from modelkiln.training.graph import Graph, Tensors, Value


def postprocessed(
    fit: Fit,
    steps: Sequence[Callable[[Array], Array]],
    build_steps: Callable[[Graph, Value], Value],
    facts: dict[str, Any],
    row_shape: tuple[int, ...],
) -> Fit:
    """The fit with its predictions, each of `row_shape`, put through these steps.

    The steps are stock functions, which the pickle can hold, and `build_steps` is the same in ONNX operators.
    `facts` describe them in the details, and in a pickle that is a dict.
    """

    def reference(x: Array) -> Batch:
        values = fit.reference(x)[PREDICTION].astype(float)
        for step in steps:
            values = step(values)
        return {PREDICTION: values}

    def build(builder: Builder, graph: Graph, x: Value) -> Tensors:
        return {PREDICTION: build_steps(graph, graph.cast(builder(graph, x)[PREDICTION], np.float64))}

    is_dict = isinstance(fit.portable, dict)
    return replace(
        fit,
        reference=reference,
        builders=[partial(build, builder) for builder in fit.builders],
        portable=fit.portable | facts if is_dict else followed_by(fit.portable, steps, row_shape),
        details=fit.details | facts,
    )


def floored(fit: Fit, never_negative: Array) -> Fit:
    """The fit with no prediction below zero, for each target whose flag is set."""
    if not never_negative.any():
        return fit
    floors = np.where(never_negative, 0, -np.inf)

    def build(graph: Graph, predictions: Value) -> Value:
        return graph.op.Max(predictions, graph.constant(floors))

    facts = {"never_negative": never_negative.tolist()}
    return postprocessed(fit, [partial(np.maximum, floors)], build, facts, floors.shape)
