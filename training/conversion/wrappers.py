"""Estimators that only change another one's answer: by a threshold, or by undoing a logarithm."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from scipy.special import expit
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from modelkiln.models.artifact.imported_interface import CLASSES_KEY, COSTS_KEY
from modelkiln.models.common.labels import label_array, label_text
from modelkiln.models.imported.nodes import Nodes
from modelkiln.training.conversion.boosting import labels_of

SLACK = 1e-6
"""A forest's probability is often the threshold itself, and has to reach it in float32 too."""


def unwrapped(estimator: Any) -> tuple[Any, list[Any]]:
    """The estimator without its wrappers, and those that `add_wrapper` has to add, innermost first."""
    if isinstance(estimator, Pipeline):
        last, wrappers = unwrapped(estimator.steps[-1][1])
        steps = [step for _, step in (*estimator.steps[:-1], *getattr(last, "steps", [("", last)]))]
        whole = Pipeline([(f"step{number}", step) for number, step in enumerate(steps)])
        return whole if len(steps) > 1 else last, wrappers
    if isinstance(estimator, FrozenEstimator):
        return unwrapped(estimator.estimator)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        inner = getattr(estimator, "estimator_", estimator.estimator)
    elif isinstance(estimator, TransformedTargetRegressor) and estimator.inverse_func in (np.exp, np.expm1):
        inner = getattr(estimator, "regressor_", estimator.regressor)
    else:
        return (
            unwrapped(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else (estimator, [])
        )
    core, wrappers = unwrapped(inner)
    return core, [*wrappers, estimator]


def add_wrapper(model: onnx.ModelProto, wrapper: Any) -> None:
    """Replace the graph's first output with the wrapper's prediction."""
    nodes, first = Nodes(model), model.graph.output[0]
    inner = f"{first.name}.{len(model.graph.node)}"
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [inner if name == first.name else name for name in names]
    if isinstance(wrapper, TransformedTargetRegressor):
        answer = nodes.add("Exp", nodes.add("Cast", inner, to=TensorProto.DOUBLE))
        answer = nodes.add("Sub", answer, float(wrapper.inverse_func is np.expm1))
        first.type.tensor_type.elem_type = TensorProto.DOUBLE
    else:
        answer = _add_threshold(nodes, wrapper, inner)
    model.graph.node.append(onnx.helper.make_node("Identity", [answer], [first.name]))
    nodes.finish()


def _add_threshold(nodes: Nodes, wrapper: Any, inner_label: str) -> str:
    """The label. For probabilities, the same rule goes into the metadata as `costs`, which metrics follow."""
    is_tuned, model = isinstance(wrapper, TunedThresholdClassifierCV), nodes.model
    threshold = wrapper.best_threshold_ if is_tuned else wrapper.threshold
    named = wrapper._curve_scorer._get_pos_label() if is_tuned else wrapper.pos_label
    positive = 1 if named is None else wrapper.classes_.tolist().index(named)
    labels, has_probabilities = labels_of(wrapper), hasattr(wrapper, "predict_proba")
    if not has_probabilities:
        threshold = 0 if threshold == "auto" else threshold
    elif threshold == "auto" or wrapper.response_method == "decision_function":
        threshold = expit(0 if threshold == "auto" else threshold)
    if has_probabilities:
        threshold = float(np.clip(threshold * (1 - SLACK), 1e-12, 1 - 1e-12))
        costs = {label_text(labels[positive]): (1 - threshold) / threshold}
        model.metadata_props.add(key=COSTS_KEY, value=json.dumps(costs))
    if all(entry.key != CLASSES_KEY for entry in model.metadata_props):
        model.metadata_props.add(key=CLASSES_KEY, value=json.dumps(labels))
    score = nodes.add("Gather", model.graph.output[1].name, positive, axis=1)
    score = nodes.add("Cast", score, to=TensorProto.DOUBLE)
    if (
        not has_probabilities
    ):  # skl2onnx gives an SVC's margins the opposite sign, so the label has to tell it
        is_positive = nodes.add("Equal", inner_label, label_array([labels[positive]]))
        score = nodes.add("Mul", nodes.add("Abs", score), nodes.add("Where", is_positive, 1.0, -1.0))
    reached = nodes.add("GreaterOrEqual", score, float(threshold))
    by_side = label_array([labels[1 - positive], labels[positive]])
    return nodes.add("Gather", by_side, nodes.add("Cast", reached, to=TensorProto.INT64))
