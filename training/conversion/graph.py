"""A scikit-learn estimator as an ONNX graph: skl2onnx, and fixes for what it gets wrong.

scikit-learn prepares rows in float64 and splits them in float32, and so must the graph. A threshold lies
midway between two values, so it is often a value that a real row has, where the last bit decides the leaf.
"""

import copy
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from scipy.sparse import issparse
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, StringTensorType
from sklearn.base import BaseEstimator
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from modelkiln.models.artifact.imported_interface import CLASSES_KEY, COLUMNS_KEY
from modelkiln.models.imported.adapting import adapt
from modelkiln.models.imported.booster_graph import add_answers, add_margins, feature_matrix
from modelkiln.models.imported.boosters import Booster
from modelkiln.models.imported.nodes import Nodes
from modelkiln.training.conversion.boosting import add_outlier_answers, as_booster
from modelkiln.training.conversion.columns import Column, as_given, made_up_rows
from modelkiln.training.conversion.exact_steps import Slot, Steps, slots_of
from modelkiln.training.graph import ML_OPSET, OPSET

# skl2onnx's own rendering of scikit-learn's default pattern loses every word with an accent.
WORDS = {"tokenexp": r"[\pL\pN_]{2,}"}


def _steps(value: Any) -> Iterator[BaseEstimator]:
    """An estimator, and the fitted ones inside it."""
    if isinstance(value, BaseEstimator):
        yield value
        value = [getattr(value, name, None) for name in ("steps", "transformers_", "transformer_list")]
    for part in value if isinstance(value, list | tuple) else ():
        yield from _steps(part)


def to_onnx(estimator: Any, columns: list[Column], number_type: Any) -> onnx.ModelProto:
    """Convert an `unwrapped` estimator, with numbers of skl2onnx's tensor type `number_type`."""
    steps, used = list(_steps(estimator)), [column for column in columns if column.used]
    named = hasattr(estimator, "feature_names_in_")
    selects_columns = any(hasattr(step, "transformers_") for step in steps)
    if any(column.is_string for column in columns) or (named and selects_columns):
        inputs = [(c.name, (StringTensorType if c.is_string else number_type)([None, 1])) for c in used]
    else:
        inputs = [("X", number_type([None, len(columns)]))]
    if booster := as_booster(steps[-1]):
        model = _with_booster(estimator, booster, columns, inputs)
    else:
        model = _by_skl2onnx(estimator, inputs, number_type)
    if named:
        model.metadata_props.add(key=COLUMNS_KEY, value=json.dumps([column.name for column in used]))
    return model


def _with_booster(
    estimator: Any, booster: Booster, columns: list[Column], inputs: list[tuple[str, Any]]
) -> onnx.ModelProto:
    """The graph of an estimator that is, or ends in, these trees. It is in float64 throughout."""
    nodes, slots = Nodes(), []
    for name, kind in inputs:
        is_string = isinstance(kind, StringTensorType)
        nodes.input(name, TensorProto.STRING if is_string else TensorProto.DOUBLE, kind.shape[1])
        slots += slots_of(name, kind.shape[1], is_string)
    if len(slots) < len(columns):  # no step reads the others
        taken = iter(slots)
        slots = [next(taken) if column.used else Slot("", 0, 0) for column in columns]
    steps, last = Steps(nodes, _one_step), estimator
    if isinstance(estimator, Pipeline):
        slots, last = steps.apply(estimator[:-1], slots), estimator[-1]
        # XGBoost takes what a sparse matrix leaves out for missing, and LightGBM takes it for zero.
        row = as_given(estimator, made_up_rows(columns, 1), columns)
        if booster.library == "xgboost" and issparse(estimator[:-1].transform(row)):
            booster = replace(booster, features=[replace(f, zero_is_missing=True) for f in booster.features])
    features = list(enumerate(zip(booster.features, slots, strict=True)))
    encoded = {i: (steps.matrix([slot]), f.categories) for i, (f, slot) in features if f.categories}
    plain = [slot for i, (_, slot) in features if i not in encoded]
    x = feature_matrix(nodes, steps.matrix(plain) if plain else None, encoded, len(slots))
    if booster.library == "xgboost" and not pd.isna(last.missing):
        x = nodes.add("Where", nodes.add("Equal", x, float(last.missing)), np.nan, x)
    margins = add_margins(nodes, booster, x)
    if isinstance(last, IsolationForest):
        add_outlier_answers(nodes, margins, last.offset_)
    else:
        add_answers(nodes, booster, margins)
    if booster.classes:
        nodes.model.metadata_props.add(key=CLASSES_KEY, value=json.dumps(booster.classes))
    return nodes.finish()


def _one_step(step: Any, is_string: bool, width: int) -> onnx.ModelProto:
    kind = StringTensorType if is_string else DoubleTensorType
    return _by_skl2onnx(step, [("X", kind([None, width]))], DoubleTensorType)


def _by_skl2onnx(estimator: Any, inputs: list[tuple[str, Any]], number_type: Any) -> onnx.ModelProto:
    estimator, options = copy.deepcopy(estimator), {}
    steps = list(_steps(estimator))
    _round_thresholds_down(steps[-1])
    for step in steps:
        if isinstance(step, CountVectorizer) and step.token_pattern == CountVectorizer().token_pattern:
            options[id(step)] = WORDS
        # skl2onnx fails on a LinearSVC in a pipeline. An SGDClassifier predicts from the same attributes.
        if type(step) is LinearSVC:
            step.__class__ = SGDClassifier
        # A missing string reaches a graph as "".
        if isinstance(step, SimpleImputer) and isinstance(step.statistics_[0], str):
            step.missing_values = ""
        for categories in getattr(step, "categories_", ()):
            if isinstance(categories[0], str):
                categories[pd.isna(categories)] = ""
    opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
    model: onnx.ModelProto = convert_sklearn(estimator, None, inputs, target_opset=opsets, options=options)
    _route_missing_values(model, steps[-1])
    if number_type is DoubleTensorType:
        _fix_float64(model, steps)
    adapt(model)
    return model


def _route_missing_values(model: onnx.ModelProto, last: Any) -> None:
    """Send NaN the way that each split of a tree does. skl2onnx sends it right in them all."""
    trees: list[Any] = [getattr(member, "tree_", None) for member in getattr(last, "estimators_", [last])]
    ensembles = [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble")]
    if not trees or None in trees or len(ensembles) not in (1, len(trees)):
        return
    for first, ensemble in enumerate(ensembles):  # a node for all the trees, or one for each
        lists = {attribute.name: attribute.ints for attribute in ensemble.attribute}
        splits = zip(lists["nodes_treeids"], lists["nodes_nodeids"], strict=True)
        lefts = [int(trees[first + tree].missing_go_to_left[node]) for tree, node in splits]
        lists["nodes_missing_value_tracks_true"][:] = lefts


def _trees_of(estimator: Any) -> list[Any]:
    """The estimator's trees; none unless it is a scikit-learn tree, or made of those alone."""
    members = getattr(estimator, "estimators_", [estimator])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    return [member.tree_ for member in members] if all(hasattr(each, "tree_") for each in members) else []


def _round_thresholds_down(estimator: Any) -> None:
    """Round the trees' thresholds down to ONNX's float32, so that they split every float32 as before."""
    for tree in _trees_of(estimator):
        nearest = tree.threshold.astype(np.float32)
        tree.threshold[:] = np.where(nearest > tree.threshold, np.nextafter(nearest, -np.inf), nearest)


def _fix_float64(model: onnx.ModelProto, steps: list[Any]) -> None:
    """Replace the imputers and tree ensembles of a float64 graph with nodes that match scikit-learn."""
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Imputer":
            nodes += _float64_imputer(node, steps)
        elif node.op_type.startswith("TreeEnsemble") and _trees_of(steps[-1]):
            nodes += _float32_trees(node)
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _float32_trees(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Round the trees' input to float32, and widen a regressor's answer, which is always float32."""
    rows, answer = node.input[0], node.output[0]
    single, node.input[0] = f"{answer}.single", f"{answer}.rounded"
    nodes = [_cast(rows, single, TensorProto.FLOAT), _cast(single, node.input[0], TensorProto.DOUBLE), node]
    if node.op_type == "TreeEnsembleRegressor":
        node.output[0] = f"{answer}.leaves"
        nodes.append(_cast(node.output[0], answer, TensorProto.DOUBLE))
    return nodes


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)


def _float64_imputer(node: onnx.NodeProto, steps: list[Any]) -> list[onnx.NodeProto]:
    """An `Imputer` in other operators, since ONNX Runtime has none for float64."""
    stated = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if not np.isnan(stated.get("replaced_value_float", 0)):
        return [node]
    fill = np.array(stated["imputed_value_floats"])
    for step in steps:
        numeric = isinstance(step, SimpleImputer) and step.statistics_.dtype.kind == "f"
        if numeric and np.array_equal(step.statistics_.astype(np.float32), fill):
            fill = step.statistics_.astype(float)  # with all its digits
    values, gaps = f"{node.output[0]}.fill", f"{node.output[0]}.gaps"
    return [
        helper.make_node("Constant", [], [values], value=numpy_helper.from_array(fill)),
        helper.make_node("IsNaN", node.input, [gaps]),
        helper.make_node("Where", [gaps, values, node.input[0]], node.output),
    ]
