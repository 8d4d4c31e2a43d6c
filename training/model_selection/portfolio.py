"""The candidates that `auto` tries: which algorithms, and with which settings for a table of this size."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.base import Algorithm, Grid, Size
from modelkiln.models.catalog.kernels import KernelRidge, Svm
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.catalog.networks import LeNet, Mlp
from modelkiln.models.catalog.trees import GradientBoosting, RandomForest
from modelkiln.models.jobs.recipe import PREPROCESS, SMALL_ROWS, Candidate

QUICK_ROUNDS, MOST_TREES = 200, 3000
FEW_FEATURES = 10  # which least squares fits without a penalty, however few the rows
WAVES, MAX_WAVY_COLUMNS = 6, 100
PATIENCE_STEPS = 200
EXACT_KERNEL_ROWS, LANDMARKS = 2000, 700
MAX_KERNEL_CLASSES = 50  # an SVM has a machine for each pair of classes
MIN_ARD_ROWS, MAX_ARD_FEATURES, ARD_COMPONENTS = 120, 50, 20
MAX_FOREST_ROWS, FOREST_TREES = 3000, 80
MIN_STEP, MAX_STEP = 0.02, 0.2  # learning rates

Shape = frozenset[str]
"""The fields of `Preprocess` that are switched on."""
PLAIN, ENCODED, LOGGED = Shape(), Shape({"target_encoding"}), Shape({"log_target"})


class Embedding(NamedTuple):
    """What a pretrained encoder reads in a job."""

    of_pictures: bool
    alone: bool
    """Whether there is no other column."""
    optional: bool
    """Whether `auto` took it up unasked, and so may publish a model without it."""

    @classmethod
    def of(cls, signature: Signature, *, optional: bool) -> "Embedding":
        alone = all(column.type == "text" or column.unused for column in signature.inputs)
        return cls(signature.kind.is_image, alone, optional)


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
    embedding: Embedding | None = None
    """Where `asked` has an encoder."""

    def candidate(self, entry: Algorithm, shape: Shape = PLAIN) -> Candidate:
        if not entry.feature_spec.trees:  # trees also have a way of their own with many categories
            shape |= ENCODED
        shaped = with_shape(Candidate(entry, self.asked.preprocess), shape & self.shapes)
        return shaped.changed(self.asked.entry.model_dump(exclude_defaults=True))

    def linear(self, shape: Shape = PLAIN) -> Candidate:
        if self.size.classes:
            return self.candidate(Logistic(), shape)
        is_wide = self.size.features > max(self.size.rows / 10, FEW_FEATURES)
        return self.candidate(LeastSquares(ridge=1) if is_wide else LeastSquares(), shape)

    def linear_shapes(self) -> list[Candidate]:
        """The linear model on each scale of the columns and of the target. Smooth models take the best."""
        shapes = {"log_skewed"}, {"log_target"}, {"log_skewed", "log_target"}
        return [self.linear(frozenset(shape)) for shape in shapes if shape <= self.shapes]

    def kernels(self, shape: Shape) -> list[Candidate]:
        """A wide `rbf` kernel and, where few rows make a trial cheap, a narrow one."""
        if self.size.classes > MAX_KERNEL_CLASSES:
            return []
        _, wide, _, narrow, _ = Svm().search_space(self.size)["gamma"]
        gammas = [wide, narrow] if self.size.rows < SMALL_ROWS else [wide]
        params: dict[str, Any] = {}
        if self.size.rows > EXACT_KERNEL_ROWS:
            params = {"exact": False, "landmarks": LANDMARKS}
        if self.embedding and self.size.classes:  # an encoder's classes hardly overlap
            params["C"] = 10
        method = Svm if self.size.classes else KernelRidge
        return [self.candidate(method(gamma=gamma, **params), shape) for gamma in gammas]

    def learned_kernel(self, shape: Shape) -> list[Candidate]:
        """A kernel with a length scale for each feature or, if there are many, for each leading component."""
        size, asked = self.size, self.asked.preprocess
        if size.classes or size.features < 2 or not MIN_ARD_ROWS <= size.rows <= EXACT_KERNEL_ROWS:
            return []
        is_wide = size.features > MAX_ARD_FEATURES
        if is_wide and (asked.pca or asked.polynomial):
            return []
        steps = {"preprocess.pca": ARD_COMPONENTS} if is_wide else {}
        return [self.candidate(KernelRidge(kernel="ard"), shape).changed(steps)]

    def networks(self, shape: Shape, *, wavy_first: bool) -> list[Candidate]:
        """A network on the features alone, and one that also gets waves of them."""
        plain = self._network(shape, activation="elu")
        if self.columns > MAX_WAVY_COLUMNS:
            return [plain]
        wavy = self._network(shape, waves=WAVES, activation="elu" if self.size.classes else "relu")
        return [wavy, plain] if wavy_first else [plain, wavy]

    def _network(self, shape: Shape, **params: Any) -> Candidate:
        rows = self.size.rows
        batch_size = 128 if rows < 4000 else 256 if rows < 20_000 else 512
        entry = Mlp(
            clipped=True,
            gated=True,
            batch_size=batch_size,
            learning_rate=0.005,
            weight_decay=0.3 if rows < 8000 else 0.1,
            patience=max(math.ceil(PATIENCE_STEPS * batch_size / rows), 4),
            **params,
        )
        return self.candidate(entry, shape | {"log_skewed"})

    def convolution(self) -> Candidate:
        return self.candidate(LeNet())

    def without_encoder(self) -> list[Candidate]:
        """What an encoder that was not asked for has to beat, or is blended with: pixels, or words."""
        if not (self.embedding and self.embedding.optional):
            return []
        if self.embedding.of_pictures and self.asked.preprocess.mixes_columns:
            return []
        rival = self.convolution() if self.embedding.of_pictures else self.linear()
        weak_penalty = {"C": 10} if isinstance(rival.entry, Logistic) else {}  # words' weights are small
        return [rival.changed({f"{PREPROCESS}encoder": None} | weak_penalty)]

    def forest(self, shape: Shape) -> list[Candidate]:
        if self.size.rows > MAX_FOREST_ROWS:
            return []
        entry = RandomForest(trees=FOREST_TREES, extra_trees=True, column_share=0.5, min_leaf_rows=2)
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

    def neighbours(self, candidate: Candidate) -> list[Candidate]:
        """The candidates that are one step away, along each parameter by which it is tuned."""
        found = []
        for name, values in tuning_space(candidate.entry, self.size).items():
            now = candidate.value(name)
            # A default that is not in the list, or is left to the data, lies about its middle.
            place = values.index(now) if now in values else (len(values) - 1) / 2
            steps = [math.ceil(place) - 1, math.floor(place) + 1]
            if name == "ridge" and not now:  # the next ones would be too slight to matter
                steps = [values.index(10)]
            found += [candidate.changed({name: values[i]}) for i in steps if 0 <= i < len(values)]
        return found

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


def tuning_space(entry: Algorithm, size: Size) -> Grid:
    """The parameters along which `auto` tunes a linear model, or a method with the `rbf` kernel."""
    is_tuned = isinstance(entry, Logistic | LeastSquares) or getattr(entry, "kernel", None) == "rbf"
    return entry.search_space(size) if is_tuned else {}


def with_shape(candidate: Candidate, shape: Shape) -> Candidate:
    """The candidate with these fields of its `preprocess` switched on."""
    return candidate.changed({PREPROCESS + name: True for name in shape})


def shape_of(candidate: Candidate) -> Shape:
    return frozenset(name for name, value in candidate.preprocess if value is True)
