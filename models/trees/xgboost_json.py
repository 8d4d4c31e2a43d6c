"""Reads the JSON or UBJSON in which XGBoost saves a model, without XGBoost."""

import codecs
import json
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.common.errors import Invalid
from modelkiln.models.trees.forest import Forest, Tree
from modelkiln.models.trees.ubjson import parse_ubjson

UBJSON_START = b"{L"
MAX_OUTPUTS = 100_000


class XgboostModel(NamedTuple):
    """What an XGBoost model's file says."""

    forest: Forest
    """It takes values that were rounded to float32, and gives the margins without the base score."""
    objective: str
    base_score: list[float]
    """For each output, in the units of the predictions."""
    features: int
    feature_names: list[str]
    """Empty, like `feature_types`, for a model of an array."""
    feature_types: list[str]
    """`c` for a category, `i` for a boolean, and others for numbers."""
    categories: dict[int, list[Any]]
    """By feature, in the order of their codes, where the file holds them whole."""
    rounds: int
    best_rounds: int
    """Fewer than `rounds` if training stopped early."""
    from_estimator: bool
    """Whether the scikit-learn interface saved it, whose `predict` stops at the best round."""

    def best_forest(self) -> Forest:
        trees = self.forest.trees
        return self.forest._replace(trees=trees[: len(trees) // max(self.rounds, 1) * self.best_rounds])


def parse_xgboost(data: bytes) -> XgboostModel:
    """Parse a model. If the bytes came from a user, `check` its forest next."""
    try:
        # Unlike orjson, `json` reads NaN and Infinity, which XGBoost writes.
        is_binary = data.startswith(UBJSON_START)
        document = parse_ubjson(data) if is_binary else json.loads(data.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        cause = str(error)[:100] if isinstance(error, ValueError) else "it nests too deeply"
        raise _damaged(f"it is cut off, or is not valid JSON ({cause})") from None
    try:
        # A pickle's or a checkpoint's JSON has the model beside the training's configuration.
        return _model(document.get("Model", document)["learner"])
    except KeyError as error:
        raise _damaged(f"it lacks {error}, which `save_model` writes and `save_config` does not") from None
    except (ValueError, IndexError, OverflowError, TypeError, AttributeError, ZeroDivisionError):
        raise _damaged("a list is incomplete, or holds values of the wrong kind") from None


def _damaged(cause: str) -> Invalid:
    return Invalid(f"The XGBoost model is damaged: {cause}.", code="damaged_model")


def _unsupported(cause: str, cure: str) -> Invalid:
    return Invalid(f"The XGBoost model {cause}. Train it with {cure}.", code="unsupported_model")


def _model(learner: dict[str, Any]) -> XgboostModel:
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] == "gblinear":
        raise _unsupported("is linear (`gblinear`), and only trees are imported", "booster='gbtree'")
    model = booster.get("gbtree", booster)["model"]  # dart keeps its trees one level down
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
        raise _unsupported("has several values in each leaf", "multi_strategy='one_output_per_tree'")
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    features = int(sizes["num_feature"])
    names, types = list(learner.get("feature_names", ())), list(learner.get("feature_types", ()))
    if not 0 < outputs <= MAX_OUTPUTS or features < 1 or {len(names), len(types)} - {0, features}:
        raise ValueError
    weights = booster.get("weight_drop", [1] * len(model["trees"]))
    trees = [_tree(*each) for each in zip(model["trees"], model["tree_info"], weights, strict=True)]
    rounds = len(trees) // outputs // int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    attributes = learner.get("attributes", {})
    base_score = np.array(sizes["base_score"].strip("[]").split(","), np.float32)
    encodings = enumerate(model.get("cats", {}).get("enc", ()))
    return XgboostModel(
        forest=Forest(trees, outputs),
        objective=str(learner["objective"]["name"]),
        base_score=np.broadcast_to(base_score, outputs).tolist(),
        features=features,
        feature_names=list(map(str, names)),
        feature_types=types,
        categories={feature: known for feature, each in encodings if (known := _categories(each))},
        rounds=rounds,
        best_rounds=min(max(int(attributes.get("best_iteration", rounds)), 0) + 1, rounds),
        from_estimator="scikit_learn" in attributes,
    )


def _tree(nodes: dict[str, Any], output: int, weight: float) -> Tree:
    left, right = np.array(nodes["left_children"], np.int64), np.array(nodes["right_children"], np.int64)
    is_leaf, missing_left = left == -1, np.array(nodes["default_left"], bool)
    with np.errstate(over="ignore"):
        conditions = np.array(nodes["split_conditions"], np.float32).astype(float)  # a leaf's is its value
    if not len(is_leaf) or np.r_[left[~is_leaf], right[~is_leaf], 0].min() < 0:
        raise ValueError
    # Pruning leaves nodes behind that have no parent.
    kept = np.unique(np.r_[0, left[~is_leaf], right[~is_leaf]])
    sets = {}
    spans = (nodes.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*spans, strict=True):
        if node in kept and not is_leaf[node]:  # XGBoost sends a set to the right
            sets[int(np.searchsorted(kept, node))] = nodes["categories"][start : start + size]
            left[node], right[node], missing_left[node] = right[node], left[node], not missing_left[node]
    return Tree.from_nodes(
        is_leaf=is_leaf[kept],
        features=np.array(nodes["split_indices"], np.int64)[kept],
        thresholds=np.nextafter(conditions[kept], -np.inf),  # its test is `<`
        left=np.searchsorted(kept, left[kept]),
        right=np.searchsorted(kept, right[kept]),
        missing_left=missing_left[kept],
        values=conditions[kept] * float(weight),
        sets=sets,
        output=int(output),
    )


def _categories(encoding: dict[str, Any]) -> list[Any]:
    """A feature's categories: whole numbers, or texts that are stored end to end as bytes.

    XGBoost measures a pandas text in characters and cuts it in bytes, so that only ASCII comes through whole.
    """
    values = np.array(encoding["values"], np.int64)
    if "offsets" not in encoding:
        return list(values.tolist())
    text = values.astype(np.uint8).tobytes()
    return (
        [text[start:end].decode() for start, end in pairwise(encoding["offsets"])] if text.isascii() else []
    )
