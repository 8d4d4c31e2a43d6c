"""Gradient boosting and random forests."""

from typing import Annotated, Literal

from pydantic import Field

from modelkiln.models.catalog.base import (
    SUPERVISED,
    Classifier,
    ClassWeight,
    Count,
    FeatureSpec,
    Grid,
    NonNegative,
    Size,
    either,
)
from modelkiln.models.common.errors import Invalid, did_you_mean, quote
from modelkiln.models.common.types import ColumnType

# A leaf takes about 35 bytes of the ONNX file, and 4 microseconds to load.
USUAL_LEAVES = 500_000
"""The most in a model whose size is left to the defaults."""
MAX_LEAVES = 4_000_000
BYTES_OF_A_LEAF = 500  # while it is fitted, exported and loaded

Share = Annotated[float, Field(gt=0, le=1)]
Leaves = Annotated[int, Field(ge=2, le=131_072)]
Depth = Annotated[int, Field(ge=1, le=1000)]
Direction = Annotated[
    Literal["increasing", "decreasing", 1, -1], either("`increasing` or 1, or `decreasing` or -1")
]


def _check_leaves(leaves: int) -> None:
    if leaves > MAX_LEAVES:
        raise Invalid(
            f"These trees could have {leaves:,} leaves in all, and a model may have {MAX_LEAVES:,}. Lower "
            "`params.trees` or `params.leaves`.",
            code="model_too_large",
        )


def _most_leaves(limit: int, depth: int | None, rows: int, leaf_rows: int) -> int:
    """How many leaves a tree can have under all of its bounds."""
    return max(min(limit, 2 ** (depth or 31), rows // leaf_rows), 2)


class GradientBoosting(Classifier):
    """LightGBM's boosted trees, grown until the loss on held-out rows stops falling."""

    name = "gradient_boosting"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.trees.gradient_boosting:train"
    default_features = FeatureSpec(trees=True, scale="none")
    weighs_rows = True

    loss: Literal["squared", "absolute", "poisson", "quantile"] = "squared"
    """A regression's. They give the mean, the median, the mean of a count, and the `quantile`."""
    quantile: float | None = Field(None, gt=0, lt=1)
    """The share of the targets that should lie below the prediction. Default: 0.5."""
    monotone: dict[str, Direction] = Field({})
    """An object from column to `increasing` or `decreasing`: how the answer may move as that column grows."""
    trees: Count | None = None
    """The most rounds. Each adds a tree, or one for each of many classes. Default: up to 5,000."""
    early_stopping: bool = True
    """Without it, no rows are held out, and all of `trees` are grown; by default 200."""
    learning_rate: Share = 0.05
    """The share of each tree's correction that is kept."""
    leaves: Leaves = 31
    """The most in a tree."""
    max_depth: Depth | None = None
    """Default: no limit."""
    min_leaf_rows: Count | None = None
    """The fewest rows in a leaf. Default: 20, and fewer for under 1,000 rows."""
    row_share: Share = 0.8
    """The share of the rows that each tree sees."""
    column_share: Share = 0.8
    """The share of the features that each tree sees."""
    extra_trees: bool = False
    """Try one random threshold for each feature, and not all. It suits smooth or noisy targets."""
    l2: NonNegative = 1
    """The penalty on the squared values of the leaves."""
    smoothing: NonNegative = 0
    """Pulls a leaf towards its parent, as if that had this many of its rows."""
    bins: int = Field(255, ge=2, le=65_535)
    """The most ranges into which a feature's values are sorted."""
    class_weight: ClassWeight = None

    @property
    def predicts_mean(self) -> bool:
        return self.loss in ("squared", "poisson")

    def leaf_rows(self, size: Size) -> int:
        return self.min_leaf_rows or min(max(size.rows // 50, 1), 20)

    def _leaves_a_round(self, size: Size) -> int:
        trees = size.classes if size.classes > 2 else 1
        return trees * _most_leaves(self.leaves, self.max_depth, size.rows, self.leaf_rows(size))

    def most_rounds(self, size: Size) -> int:
        affordable = max(USUAL_LEAVES // self._leaves_a_round(size), 50)
        return self.trees or min(affordable, 5000 if self.early_stopping else 200)

    def check(self, size: Size) -> None:
        super().check(size)
        if size.classes and self.loss != "squared":
            raise Invalid(
                f"`params.loss` {self.loss} is for regression, and this target was taken for classes. Leave "
                "it out, or set `task` to regression."
            )
        if self.quantile and self.loss != "quantile":
            raise Invalid("`params.quantile` needs `params.loss` to be `quantile`.")
        if self.monotone and size.classes > 2:
            raise Invalid(f"`params.monotone` needs a number or two classes, and there are {size.classes}.")
        if self.monotone and not self.predicts_mean:
            raise Invalid("`params.monotone` needs `params.loss` to be `squared` or `poisson`.")
        _check_leaves(self.most_rounds(size) * self._leaves_a_round(size))

    def check_columns(self, types: dict[str, ColumnType]) -> None:
        for name in self.monotone:
            if not types:
                raise Invalid(
                    "`params.monotone` needs a table's own columns: no images, no `preprocess.pca` and no "
                    "`preprocess.polynomial`."
                )
            if name not in types:
                message = f"`params.monotone`: {quote(name)} is not one of the columns that are learned from."
                raise Invalid(message + did_you_mean(name, types), code="unknown_column")
            if types[name] in ("category", "text"):
                raise Invalid(f"`params.monotone`: {quote(name)} is of type {types[name]}, and has no order.")

    def memory(self, size: Size) -> int:
        # Each leaf of the tree being grown has a histogram of each feature, with two sums to a bin.
        histograms = 16 * min(self.leaves, size.rows) * size.features * min(self.bins, size.rows)
        leaves = self.most_rounds(size) * self._leaves_a_round(size)
        return super().memory(size) + histograms + BYTES_OF_A_LEAF * leaves

    def seconds(self, size: Size) -> float:
        rounds = min(self.most_rounds(size), 15 / self.learning_rate)
        a_leaf = 2e-5 + size.features * (1e-6 + 1e-10 * size.rows)
        return rounds * self._leaves_a_round(size) * a_leaf

    def search_space(self, size: Size) -> Grid:
        return {"leaves": [6, 31, 127], "extra_trees": [True, False]}


class RandomForest(Classifier):
    """The mean of deep trees, each grown on a resample of the rows, or with random thresholds."""

    name = "random_forest"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.trees.random_forest:train"
    default_features = FeatureSpec(trees=True, scale="none")
    weighs_rows = True

    trees: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Default: 300, or down to 100 for many rows."""
    extra_trees: bool = False
    """Extremely randomised trees: each sees all the rows, and tries one random threshold for a feature."""
    column_share: Share | None = None
    """The share of the features that a split tries. Default: 0.5, or their square root for classes."""
    leaves: Leaves | None = None
    """The most in a tree. Default: as many as keep the forest within 500,000."""
    max_depth: Depth | None = None
    """Default: no limit."""
    min_leaf_rows: Count = 1
    """The fewest rows in a leaf."""
    class_weight: ClassWeight = None

    def tree_count(self, size: Size) -> int:
        return self.trees or min(max(USUAL_LEAVES // size.rows, 100), 300)

    def most_leaves(self, size: Size) -> int:
        """In one tree. A leaf holds a number for each class, so many classes get fewer leaves."""
        affordable = USUAL_LEAVES * 10 // max(size.classes, 10) // self.tree_count(size)
        return _most_leaves(self.leaves or affordable, self.max_depth, size.rows, self.min_leaf_rows)

    def check(self, size: Size) -> None:
        super().check(size)
        _check_leaves(self.tree_count(size) * self.most_leaves(size))

    def memory(self, size: Size) -> int:
        leaves = self.tree_count(size) * self.most_leaves(size)
        return super().memory(size) + (BYTES_OF_A_LEAF + 64 * size.classes) * leaves

    def seconds(self, size: Size) -> float:
        share = self.column_share or (size.features**-0.5 if size.classes else 0.5)
        a_value = 3e-7 if self.extra_trees else 1e-6
        return self.tree_count(size) * (1e-3 + a_value * min(size.rows, 100_000) * size.features * share)

    def search_space(self, size: Size) -> Grid:
        return {"min_leaf_rows": [10, 3, 1], "extra_trees": [True, False]}
