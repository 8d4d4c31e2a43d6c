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

QUICK_ROUNDS, MOST_ROUNDS = 200, 2000
MIN_NETWORK_ROWS = 300
EXACT_KERNEL_ROWS, LANDMARKS = 2000, 700
MAX_KERNEL_CLASSES = 50  # an SVM has a machine for each pair of classes
MAX_ARD_FEATURES, ARD_COMPONENTS = 50, 20
MAX_FOREST_ROWS, FOREST_LEAVES = 3000, 100_000
MIN_STEP = 0.02  # of the learning rate, below which more trees gain nothing

Shape = frozenset[str]
"""The fields of `Preprocess` that are switched on."""


@dataclass
class Portfolio:
    """Makes candidates with the preprocessing and the parameters that were given to `auto` itself."""

    asked: Candidate
    size: Size
    """Of the final fit."""
    shapes: Shape
    """Those that are worth a trial on these rows."""

    def candidate(self, entry: Algorithm, shape: Shape = frozenset()) -> Candidate:
        plain = Candidate(entry, self.asked.preprocess)
        shaped = with_shape(plain, (shape | {"target_encoding"}) & self.shapes)
        return shaped.changed(self.asked.entry.model_dump(exclude_defaults=True))

    def linear(self, shape: Shape = frozenset()) -> Candidate:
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
        params = {
            "activation": "elu",
            "gated": True,
            "batch_size": 128 if rows < 4000 else 256 if rows < 20_000 else 512,
            "learning_rate": 0.005,
            "weight_decay": 0.3 if rows < 20_000 else 0.1,
        } | params
        patience = max(math.ceil(150 * params["batch_size"] / rows), 4)
        return [self.candidate(Mlp(patience=patience, **params), shape | {"log_skewed"})]

    def convolution(self) -> Candidate:
        return self.candidate(LeNet())

    def forest(self, shape: Shape) -> list[Candidate]:
        if self.size.rows > MAX_FOREST_ROWS:
            return []
        trees = min(FOREST_LEAVES // self.size.rows, 60) + 40
        entry = RandomForest(trees=trees, extra_trees=True, column_share=0.5, min_leaf_rows=2)
        return [self.candidate(entry, shape)]

    def quick_boosting(self, shape: Shape = frozenset()) -> Candidate:
        """Few and large steps: it is cheap enough to be finished however short the time."""
        return self._boosting(shape, trees=QUICK_ROUNDS, learning_rate=0.15, leaves=self._leaves // 2)

    def deep_boosting(self, shape: Shape) -> Candidate:
        return self._boosting(shape, leaves=self._leaves, column_share=0.6, min_leaf_rows=self._leaf_rows(10))

    def random_boosting(self, shape: Shape) -> Candidate:
        """Random thresholds make a smoother function, which errs elsewhere than the others do."""
        params = {"extra_trees": True, "row_share": 1, "column_share": 0.7, "learning_rate": 0.08}
        return self._boosting(shape, leaves=self._leaves, min_leaf_rows=3, **params)

    def shallow_boosting(self, shape: Shape) -> Candidate:
        leaves = self._leaves // 5
        return self._boosting(shape, leaves=leaves, column_share=0.4, min_leaf_rows=5, learning_rate=0.07)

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
                "trees": MOST_ROUNDS,
                "learning_rate": near(0.7 * entry.learning_rate, 1.3, MIN_STEP, 0.1),
                "leaves": round(near(entry.leaves, 2.5, 2, 250)),
                "min_leaf_rows": round(near(entry.leaf_rows(self.size), 4, 1, 200)),
                "column_share": near(entry.column_share, 2, 0.1, 1),
                "row_share": near(entry.row_share, 1.4, 0.4, 1),
                "l2": near(1, 10, 0, 10),
                "extra_trees": entry.extra_trees != (rng.random() < 0.2),
            }
        )

    def _boosting(self, shape: Shape, **params: Any) -> Candidate:
        return self.candidate(GradientBoosting(**{"trees": MOST_ROUNDS} | params), shape)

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
