"""Reads the text in which LightGBM saves a model, without LightGBM."""

import re
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import orjson

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.trees.forest import Forest, Tree

# A split's `decision_type` has these two flags, and above them what counts as missing.
IS_CATEGORICAL, DEFAULT_IS_LEFT = 1, 2
NOTHING_IS_MISSING, ZERO_IS_MISSING, NAN_IS_MISSING = range(3)
ZERO = float(np.float32(1e-35))
"""LightGBM takes any number up to this size for zero."""

Fields = dict[str, str]


class LightgbmModel(NamedTuple):
    """What a LightGBM model's text says."""

    forest: Forest
    """It gives the raw scores. Those of `boosting=rf` are averaged already."""
    objective: list[str]
    """The name and then its options, such as `["binary", "sigmoid:1"]`; empty for a user's own function."""
    feature_names: list[str]
    feature_infos: list[str]
    """For each feature: `[lowest:highest]`, or its category codes joined by `:`, or `none` if unused."""
    parameters: Fields
    """Those of the training, such as `categorical_feature`."""
    pandas_categorical: list[list[Any]] | None
    """The categories of each of a data frame's category columns, in the order of their codes."""
    zero_is_missing: list[int]
    """The features in which a value up to `ZERO` in size has to become NaN before the forest sees it."""


def parse_lightgbm(text: str) -> LightgbmModel:
    """Parse a model. If the text came from a user, `check` its forest next."""
    trees, ending, rest = text.replace("\r\n", "\n").partition("\nend of trees")
    if not ending:
        raise Invalid("The LightGBM model is cut off: it lacks `end of trees`.", code="damaged_model")
    try:
        header, *blocks = map(_fields, trees.split("\nTree="))
        return _model(header, blocks, rest)
    except KeyError as error:
        raise Invalid(f"The LightGBM model is damaged: it lacks {error}.", code="damaged_model") from None
    except (ValueError, IndexError, OverflowError):
        message = (
            "The LightGBM model is damaged: a list is incomplete, or holds something other than numbers."
        )
        raise Invalid(message, code="damaged_model") from None


def _fields(block: str) -> Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _numbers(text: str, dtype: npt.DTypeLike = np.int64) -> Array:
    return np.array(text.split(), dtype)


def _model(header: Fields, blocks: list[Fields], rest: str) -> LightgbmModel:
    if any(block.get("is_linear", "0") != "0" for block in blocks):
        raise Invalid(
            "The LightGBM model has linear models in its leaves, which ONNX's trees cannot hold. Train it "
            "without `linear_tree`.",
            code="unsupported_model",
        )
    outputs, names = int(header["num_tree_per_iteration"]), header["feature_names"].split(" ")
    if outputs < 1 or len(blocks) % outputs or len(names) != int(header["max_feature_idx"]) + 1:
        raise ValueError
    share = outputs / len(blocks) if blocks and "average_output" in header else 1
    frame = re.search(r"^pandas_categorical:(.*)$", rest, re.MULTILINE)
    parameters = dict(re.findall(r"^\[(\w+): (.*)\]$", rest, re.MULTILINE))
    return LightgbmModel(
        forest=Forest([_tree(block, i % outputs, share) for i, block in enumerate(blocks)], outputs),
        objective=header.get("objective", "").split(),
        feature_names=names,
        feature_infos=header["feature_infos"].split(" "),
        parameters=parameters,
        pandas_categorical=orjson.loads(frame[1]) if frame else None,
        zero_is_missing=_features_where_zero_is_missing(blocks),
    )


def _tree(block: Fields, output: int, share: float) -> Tree:
    leaves = share * _numbers(block["leaf_value"], np.float64)
    if int(block["num_leaves"]) == 1:
        return Tree.constant(leaves[0], output)
    decisions, thresholds = _numbers(block["decision_type"]), _numbers(block["threshold"], np.float64)
    # Where nothing was missing in training, NaN counts as zero. Among categories it always goes right.
    missing_left = np.where(
        decisions >> 2 == NOTHING_IS_MISSING, thresholds >= 0, decisions & DEFAULT_IS_LEFT
    )
    categorical = decisions & IS_CATEGORICAL > 0
    sizes, members = np.zeros(len(decisions), np.int64), np.zeros(0)
    if categorical.any():
        # Such a split's threshold is the number of its set, and the sets are in the order of the splits.
        if not np.array_equal(thresholds[categorical], np.arange(categorical.sum())):
            raise ValueError
        sizes[categorical], members = _sets(block)
    return Tree(
        features=_numbers(block["split_feature"]),
        thresholds=np.where(categorical, -np.inf, thresholds),
        left=_numbers(block["left_child"]),
        right=_numbers(block["right_child"]),
        missing_left=(missing_left > 0) & ~categorical,
        set_sizes=sizes,
        members=members,
        leaves=leaves,
        output=output,
    )


def _sets(block: Fields) -> tuple[Array, Array]:
    """The sizes and the members of a tree's sets of categories, which are stored as bits in 32-bit words."""
    starts = 32 * _numbers(block["cat_boundaries"])
    words = _numbers(block["cat_threshold"], "<u4")
    bits = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    sizes = np.diff(np.searchsorted(bits, starts))
    return sizes, bits - np.repeat(starts[:-1], sizes)


def _features_where_zero_is_missing(blocks: list[Fields]) -> list[int]:
    features, decisions = (
        _numbers(" ".join(block.get(name, "") for block in blocks))
        for name in ("split_feature", "decision_type")
    )
    missing = np.where(decisions & IS_CATEGORICAL, NOTHING_IS_MISSING, decisions >> 2)
    found = np.unique(features[missing == ZERO_IS_MISSING])
    if np.isin(found, features[missing == NAN_IS_MISSING]).any():
        raise Invalid(
            "Some of the LightGBM model's trees were grown with `zero_as_missing` and others without. Train "
            "it again with one setting.",
            code="unsupported_model",
        )
    return [int(feature) for feature in found]
