"""A scikit-learn estimator as an ONNX graph: skl2onnx, and fixes for what it gets wrong."""

import copy
import json
from collections.abc import Iterator
from typing import Any

import onnx
import pandas as pd
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, StringTensorType
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.svm import LinearSVC

from modelkiln.models.artifact.imported_interface import COLUMNS_KEY
from modelkiln.models.imported.adapting import adapt
from modelkiln.training.conversion.columns import Column
from modelkiln.training.conversion.precision import fix_float64, round_thresholds_down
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
    """Convert a copy of the estimator, with numbers of skl2onnx's tensor type `number_type`."""
    estimator, options = copy.deepcopy(estimator), {}
    steps = list(_steps(estimator))
    round_thresholds_down(steps[-1])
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
    used, named = [column for column in columns if column.used], hasattr(estimator, "feature_names_in_")
    selects_columns = any(hasattr(step, "transformers_") for step in steps)
    if any(column.is_string for column in columns) or (named and selects_columns):
        inputs = [(c.name, (StringTensorType if c.is_string else number_type)([None, 1])) for c in used]
    else:
        inputs = [("X", number_type([None, len(columns)]))]
    opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
    model: onnx.ModelProto = convert_sklearn(estimator, None, inputs, target_opset=opsets, options=options)
    if named:
        model.metadata_props.add(key=COLUMNS_KEY, value=json.dumps([column.name for column in used]))
    _route_missing_values(model, steps[-1])
    if number_type is DoubleTensorType:
        fix_float64(model, steps)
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
