"""Decision trees as plain arrays, and the one way in which they become an ONNX `TreeEnsemble`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from onnx import numpy_helper

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array

TREE_OPSET = 5
"""The version of `ai.onnx.ml` that has `TreeEnsemble`. The operators before it answer in float32 only."""
BRANCH_LEQ, BRANCH_MEMBER = 0, 6


class Tree(NamedTuple):
    """A binary tree. The arrays up to `set_sizes` have an entry for each split, and split 0 is the root.

    A row goes left if its value is at most the threshold or, where the split has a set, if it is in the set.
    """

    features: Array
    thresholds: Array
    left: Array
    """The index of the next split, or `~leaf`."""
    right: Array
    missing_left: Array
    """Whether NaN goes left."""
    set_sizes: Array
    """How many category codes go left; 0 for a split by its threshold."""
    members: Array
    """The codes of all the sets, one set after another."""
    leaves: Array
    """Each leaf's value."""
    output: int = 0
    """The output to which the leaves add."""

    @classmethod
    def constant(cls, value: float, output: int = 0) -> "Tree":
        """A tree that gives every row this value.

        It has two leaves, as ONNX Runtime reads the wrong value for a tree of only one.
        """
        zero = np.zeros(1, np.int64)
        return cls(zero, np.zeros(1), ~zero, ~(zero + 1), zero, zero, np.zeros(0), np.full(2, value), output)

    @classmethod
    def from_nodes(
        cls,
        *,
        is_leaf: Array,
        features: Array,
        thresholds: Array,
        left: Array,
        right: Array,
        missing_left: Array,
        values: Array,
        sets: Mapping[int, npt.ArrayLike] | None = None,
        output: int = 0,
    ) -> "Tree":
        """A tree from arrays over all its nodes, splits and leaves alike, with the root first.

        `sets` has the category codes that go left, by node.
        """
        if is_leaf[0]:
            return cls.constant(values[0], output)
        splits = ~is_leaf
        renumbered = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(splits) - 1)
        thresholds, sizes, members = thresholds.astype(float), np.zeros(len(is_leaf), np.int64), [np.zeros(0)]
        for node, codes in sorted((sets or {}).items()):
            members.append(np.asarray(codes, float))
            thresholds[node], sizes[node] = -np.inf, len(members[-1])  # so an empty set sends no code left
        return cls(
            features[splits],
            thresholds[splits],
            renumbered[left[splits]],
            renumbered[right[splits]],
            missing_left[splits],
            sizes[splits],
            np.concatenate(members),
            values[is_leaf],
            output,
        )


class Forest(NamedTuple):
    """Trees whose leaves add up, from (rows, features) to (rows, outputs), both in float64."""

    trees: Sequence[Tree]
    outputs: int = 1

    @property
    def leaf_count(self) -> int:
        return sum(len(tree.leaves) for tree in self.trees)

    def check(self, features: int) -> None:
        """Raise `Invalid` unless these are sound trees over so many features. A file's may not be."""
        if not self.trees:
            raise Invalid("The model has no trees.", code="damaged_model")
        for number, tree in enumerate(self.trees):
            if fault := _fault(tree, features, self.outputs):
                raise Invalid(f"Tree {number} of the model is damaged: {fault}.", code="damaged_model")

    def onnx_attributes(self) -> dict[str, Any]:
        """The attributes of the `TreeEnsemble` node, of `ai.onnx.ml` at `TREE_OPSET`, that is this forest."""

        def joined(field: str, dtype: npt.DTypeLike = np.int64) -> Array:
            return np.concatenate([getattr(tree, field) for tree in self.trees]).astype(dtype)

        splits = np.array([len(tree.features) for tree in self.trees])
        leaves = np.array([len(tree.leaves) for tree in self.trees])
        roots = np.cumsum(splits) - splits
        first_split, first_leaf = np.repeat(roots, splits), np.repeat(np.cumsum(leaves) - leaves, splits)
        sizes = joined("set_sizes")
        attributes = {
            "n_targets": self.outputs,
            "tree_roots": roots.tolist(),
            "nodes_featureids": joined("features").tolist(),
            "nodes_modes": numpy_helper.from_array(np.where(sizes, BRANCH_MEMBER, BRANCH_LEQ).astype("u1")),
            "nodes_splits": numpy_helper.from_array(joined("thresholds", np.float64)),
            "nodes_missing_value_tracks_true": joined("missing_left").tolist(),
            "leaf_targetids": np.repeat([tree.output for tree in self.trees], leaves).tolist(),
            "leaf_weights": numpy_helper.from_array(joined("leaves", np.float64)),
        }
        for branch, children in ("true", joined("left")), ("false", joined("right")):
            is_leaf = children < 0
            positions = np.where(is_leaf, first_leaf + ~children, first_split + children)
            attributes[f"nodes_{branch}leafs"] = is_leaf.astype(np.int64).tolist()
            attributes[f"nodes_{branch}nodeids"] = positions.tolist()
        if sizes.any():
            delimited = np.insert(joined("members", np.float64), np.cumsum(sizes[sizes > 0]), np.nan)
            attributes["membership_values"] = numpy_helper.from_array(delimited)
        return attributes


def _fault(tree: Tree, features: int, outputs: int) -> str | None:
    """What is wrong with a tree, in words."""
    splits = len(tree.features)
    by_split = tree.thresholds, tree.left, tree.right, tree.missing_left, tree.set_sizes
    if not splits or len(tree.leaves) != splits + 1 or any(len(each) != splits for each in by_split):
        return "its lists differ in length"
    # With one parent for every node but the root, no path from the root can run in a circle.
    if not np.array_equal(np.sort(np.r_[0, tree.left, tree.right]), np.arange(-splits - 1, splits)):
        return "its nodes do not form a tree"
    if tree.features.min() < 0 or tree.features.max() >= features or not 0 <= tree.output < outputs:
        return "it names a column or an output that the model lacks"
    if tree.set_sizes.min() < 0 or tree.set_sizes.sum() != len(tree.members):
        return "its sets of categories are incomplete"
    if np.isnan(tree.thresholds).any() or not np.isfinite(np.r_[tree.leaves, tree.members]).all():
        return "it holds values that are not numbers"
    return None
