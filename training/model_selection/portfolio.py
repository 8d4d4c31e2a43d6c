"""The candidates that `auto` tries: which algorithms, and with which settings for a table of this size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelkiln.models.catalog.base import Algorithm, Size
from modelkiln.models.catalog.kernels import KernelRidge, Svm
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.catalog.networks import LeNet, Mlp
from modelkiln.models.catalog.trees import GradientBoosting, RandomForest
from modelkiln.models.jobs.recipe import PREPROCESS, Candidate

QUICK_ROUNDS, MOST_TREES = 200, 3000
WAVES, MAX_WAVY_COLUMNS = 6, 100
MIN_NETWORK_ROWS, PATIENCE_STEPS = 300, 200
EXACT_KERNEL_ROWS, LANDMARKS = 2000, 700
MAX_KERNEL_CLASSES = 50  # an SVM has a machine for each pair of classes
MAX_ARD_FEATURES, ARD_COMPONENTS = 50, 20
MAX_FOREST_ROWS, FOREST_LEAVES = 3000, 100_000
MIN_STEP, MAX_STEP = 0.02, 0.2  # learning rates

Shape = frozenset[str]
"""The fields of `Preprocess` that are switched on."""
PLAIN, ENCODED, LOGGED = Shape(), Shape({"target_encoding"}), Shape({"log_target"})


@dataclass
class Portfolio:
    """Makes candidates with the preprocessing and the parameters that were given to `auto` itself."""

    asked: Candidate
    size: Size
    """Of the final fit."""
    columns: int
    """The features that trees get, to which a category is one."""
    shapes: Shape
    """Those that are worth a trial on these rows."""

    def candidate(self, entry: Algorithm, shape: Shape = PLAIN) -> Candidate:
        if not entry.feature_spec.trees:  # trees also have a way of their own with many categories
            shape |= ENCODED
        shaped = with_shape(Candidate(entry, self.asked.preprocess), shape & self.shapes)
        return shaped.changed(self.asked.entry.model_dump(exclude_defaults=True))

    def linear(self, shape: Shape = PLAIN) -> Candidate:
        if self.size.classes:
            return self.candidate(Logistic(), shape)
        is_wide = 10 * self.size.features > self.size.rows
        return self.candidate(LeastSquares(ridge=1) if is_wide else LeastSquares(), shape)

    def linear_shapes(self) -> list[Candidate]:
        """The linear model on each scale of the columns and of the target. Smooth models take the best."""
        shapes = {"log_skewed"}, {"log_target"}, {"log_skewed", "log_target"}
        return [self.linear(frozenset(shape)) for shape in shapes if shape <= self.shapes]

    def kernel(self, shape: Shape, **params: Any) -> list[Candidate]:
        size = self.size
        if size.classes > MAX_KERNEL_CLASSES:
            return []
        if size.rows > EXACT_KERNEL_ROWS:
            params |= {"exact": False, "landmarks": LANDMARKS}
        if "kernel" not in params:
            params["gamma"] = Svm().search_space(size)["gamma"][1]
        return [self.candidate(Svm(**params) if size.classes else KernelRidge(**params), shape)]

    def learned_kernel(self, shape: Shape) -> list[Candidate]:
        """A kernel with a length scale for each feature or, if there are many, for each leading component."""
        size = self.size
        if size.classes or size.features < 2 or not 2 * ARD_COMPONENTS < size.rows <= EXACT_KERNEL_ROWS:
            return []
        steps = {"preprocess.pca": ARD_COMPONENTS} if size.features > MAX_ARD_FEATURES else {}
        return [candidate.changed(steps) for candidate in self.kernel(shape, kernel="ard")]

    def network(self, shape: Shape, **params: Any) -> list[Candidate]:
        rows = self.size.rows
        if rows < MIN_NETWORK_ROWS:
            return []
        batch_size = 128 if rows < 4000 else 256 if rows < 20_000 else 512
        entry = Mlp(
            gated=True,
            batch_size=batch_size,
            learning_rate=0.005,
            weight_decay=0.3 if rows < 8000 else 0.1,
            patience=max(math.ceil(PATIENCE_STEPS * batch_size / rows), 4),
            **{"activation": "elu"} | params,
        )
        return [self.candidate(entry, shape | {"log_skewed"})]

    def wavy_network(self, shape: Shape) -> list[Candidate]:
        if self.columns > MAX_WAVY_COLUMNS:
            return []
        return self.network(shape, waves=WAVES, activation="elu" if self.size.classes else "relu")

    def convolution(self) -> Candidate:
        return self.candidate(LeNet())

    def forest(self, shape: Shape) -> list[Candidate]:
        if self.size.rows > MAX_FOREST_ROWS:
            return []
        trees = min(FOREST_LEAVES // self.size.rows, 60) + 40
        entry = RandomForest(trees=trees, extra_trees=True, column_share=0.5, min_leaf_rows=2)
        return [self.candidate(entry, shape)]

    def quick_boosting(self, shape: Shape = PLAIN) -> Candidate:
        """Few and large steps: it is cheap enough to be finished however short the time."""
        return self._boosting(shape, trees=QUICK_ROUNDS, learning_rate=0.15, leaves=self._leaves // 2)

    def deep_boosting(self, shape: Shape) -> Candidate:
        params = {"column_share": self._share(0.6), "learning_rate": 0.05}
        return self._boosting(shape, leaves=self._leaves, min_leaf_rows=self._leaf_rows(10), **params)

    def random_boosting(self, shape: Shape) -> Candidate:
        """Random thresholds make a smoother function, which errs elsewhere than the others do."""
        params = {
            "extra_trees": True,
            "row_share": 1,
            "column_share": self._share(0.7),
            "learning_rate": 0.08,
        }
        return self._boosting(shape, leaves=self._leaves, min_leaf_rows=3, **params)

    def shallow_boosting(self, shape: Shape) -> Candidate:
        params = {"column_share": self._share(0.45), "learning_rate": 0.07}
        return self._boosting(shape, leaves=self._leaves // 5, min_leaf_rows=5, **params)

    def additive_boosting(self, shape: Shape) -> Candidate:
        """Trees of two splits, which suit a noisy target that has few interactions."""
        params = {"extra_trees": True, "row_share": 0.7, "column_share": 0.5, "learning_rate": 0.1}
        return self._boosting(shape, leaves=3, min_leaf_rows=5, **params)

    def variation(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """A boosted model with settings drawn near these."""
        entry = candidate.entry
        assert isinstance(entry, GradientBoosting)

        def near(value: float, spread: float, low: float, high: float) -> float:
            return float(f"{np.clip(value * spread ** rng.uniform(-1, 1), low, high):.2g}")

        return candidate.changed(
            {
                "trees": self._most_rounds,
                "learning_rate": near(0.7 * entry.learning_rate, 1.3, MIN_STEP, MAX_STEP),
                "leaves": round(near(entry.leaves, 2, 2, 250)),
                "min_leaf_rows": round(near(0.7 * entry.leaf_rows(self.size), 3, 1, 200)),
                "column_share": near(entry.column_share, 1.6, 0.1, 1),
                "row_share": near(entry.row_share, 1.3, 0.4, 1),
                "l2": near(entry.l2, 8, 0.01, 30),
            }
        )

    def _boosting(self, shape: Shape, **params: Any) -> Candidate:
        """A round has a tree for each of many classes, which therefore get fewer and larger steps."""
        haste = math.sqrt(max(self.size.classes / 4, 1))
        params["trees"] = min(params.get("trees", MOST_TREES), self._most_rounds)
        params["learning_rate"] = round(min(haste * params["learning_rate"], MAX_STEP), 3)
        return self.candidate(GradientBoosting(**params), shape)

    def _share(self, usual: float) -> float:
        """The share of the columns for a tree: `usual` of twenty, and more of fewer."""
        return round(float(np.clip(usual * math.sqrt(20 / self.columns), usual / 2, 1)), 2)

    @property
    def _most_rounds(self) -> int:
        trees = self.size.classes if self.size.classes > 2 else self.size.targets
        return max(MOST_TREES // trees, 100)

    @property
    def _leaves(self) -> int:
        return 31 if self.size.rows < 20_000 else 63 if self.size.rows < 200_000 else 127

    def _leaf_rows(self, usual: int) -> int:
        return min(usual, max(self.size.rows // 30, 2))


def with_shape(candidate: Candidate, shape: Shape) -> Candidate:
    """The candidate with these fields of its `preprocess` switched on."""
    return candidate.changed({PREPROCESS + name: True for name in shape})


def shape_of(candidate: Candidate) -> Shape:
    return frozenset(name for name, value in candidate.preprocess if value is True)
