"""The trees of HistGradientBoosting, IsolationForest, and LightGBM's and XGBoost's estimators.

skl2onnx has no converter for the last two. Its others round thresholds to float32, and know no categories.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, IsolationForest
from sklearn.ensemble._iforest import _average_path_length

from modelkiln.models.artifact.manifest import PREDICTION, SCORES
from modelkiln.models.common.errors import Invalid, listing
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Label
from modelkiln.models.imported.boosters import Booster, Feature, Link, from_lightgbm, from_xgboost
from modelkiln.models.imported.nodes import Nodes
from modelkiln.models.trees.forest import Forest, Tree


def as_booster(estimator: Any) -> Booster | None:
    """A fitted estimator's trees; None if it is of another kind."""
    if isinstance(estimator, IsolationForest):
        return _isolation_forest(estimator)
    if isinstance(estimator, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        booster = _hist_gradient_boosting(estimator)
    elif hasattr(getattr(estimator, "booster_", None), "model_to_string"):
        booster = from_lightgbm(estimator.booster_.model_to_string(), Limits())
    elif hasattr(estimator, "get_booster"):
        booster = _xgboost(estimator)
    else:
        return None
    if not is_classifier(estimator):
        return replace(booster, classes=None)
    if booster.link not in ("sigmoid", "softmax", "step"):
        raise Invalid(
            f"The classifier's objective, {booster.objective}, gives no probabilities. Save it with "
            "`save_model`, and import that file, which predicts its raw scores.",
            code="unsupported_model",
        )
    return replace(booster, classes=labels_of(estimator))


def labels_of(classifier: Any) -> list[Label]:
    """Its classes as skl2onnx writes them: strings, or else integers."""
    return [label if isinstance(label, str) else int(label) for label in classifier.classes_.tolist()]


def _xgboost(estimator: Any) -> Booster:
    booster = from_xgboost(bytes(estimator.get_booster().save_raw("ubj")), Limits(), from_estimator=True)
    unknown = [each.name for each in booster.features if each.is_categorical and not each.categories]
    if unknown and booster.named:
        raise Invalid(
            f"XGBoost did not keep the categories of {listing(unknown)}: it does so since version 3.1, and "
            "only for ASCII. Save the model with `save_model`, and import that file with --categories.",
            code="unsupported_model",
        )
    return booster


def _hist_gradient_boosting(estimator: Any) -> Booster:
    width, categorical = estimator.n_features_in_, estimator.is_categorical_
    features, order = [Feature(f"x{place}") for place in range(width)], np.arange(width)
    if categorical is not None:  # it encodes these columns, and moves them to the front
        order = np.argsort(~categorical, kind="stable")
        encoder = estimator._preprocessor.named_transformers_["encoder"]
        for place, known in zip(order, encoder.categories_, strict=False):
            categories = ["" if each is None else each for each in known.tolist() if each == each]
            features[place] = Feature(f"x{place}", True, categories)
    trees = [Tree.constant(value, i) for i, value in enumerate(estimator._baseline_prediction.ravel())]
    outputs = len(trees)
    for predictors in estimator._predictors:
        for output, predictor in enumerate(predictors):
            nodes = predictor.nodes
            bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
            by_category = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool))
            tree = Tree.from_nodes(
                is_leaf=nodes["is_leaf"].astype(bool),
                features=order[nodes["feature_idx"]],
                thresholds=nodes["num_threshold"],
                left=nodes["left"],
                right=nodes["right"],
                missing_left=nodes["missing_go_to_left"],
                values=nodes["value"],
                sets={int(node): np.flatnonzero(bits[nodes["bitset_idx"][node]]) for node in by_category},
                output=output,
            )
            trees.append(tree)
    link: Link = "exp" if estimator.loss in ("poisson", "gamma") else "identity"
    if is_classifier(estimator):
        link = "softmax" if outputs > 1 else "sigmoid"
    return Booster("scikit-learn", str(estimator.loss), Forest(trees, outputs), features, False, link)


def _isolation_forest(estimator: Any) -> Booster:
    """Its trees add up to a row's mean depth, as a share of the depth that is usual for their sample."""
    width, trees = estimator.n_features_in_, []
    usual = len(estimator.estimators_) * float(_average_path_length([estimator.max_samples_])[0])
    for member, columns in zip(estimator.estimators_, estimator.estimators_features_, strict=True):
        nodes = member.tree_
        depths = nodes.compute_node_depths() - 1 + _average_path_length(nodes.n_node_samples)
        tree = Tree.from_nodes(
            is_leaf=nodes.children_left < 0,
            features=nodes.feature if len(columns) == width else columns[nodes.feature.clip(0)],
            thresholds=nodes.threshold,
            left=nodes.children_left,
            right=nodes.children_right,
            missing_left=nodes.missing_go_to_left,
            values=depths / (usual or 1),
        )
        trees.append(tree)
    features = [Feature(f"x{place}") for place in range(width)]
    return Booster("scikit-learn", "isolation", Forest(trees), features, False, "identity", float32=True)


def add_outlier_answers(nodes: Nodes, depths: str, offset: float) -> None:
    """Add an IsolationForest's `predict`, which is -1 for an outlier, and its `decision_function`."""
    anomaly = nodes.add("Pow", 2.0, nodes.add("Neg", nodes.add("Reshape", depths, np.array([-1]))))
    scores = nodes.add("Sub", -float(offset), anomaly)
    nodes.output(nodes.add("Where", nodes.add("Less", scores, 0.0), -1, 1), PREDICTION, TensorProto.INT64)
    nodes.output(scores, SCORES, TensorProto.DOUBLE)
