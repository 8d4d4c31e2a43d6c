"""The interface of all preprocessing: rows to features in NumPy, in scikit-learn and in ONNX, and back.

Preprocessing is applied by stock scikit-learn transformers, which the pickle holds. The graph is written
from their fitted values, and the parity check holds the two together.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np

from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.weights import Weights
from modelkiln.models.jobs.task import Target
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value

FeatureKind = Literal["number", "boolean", "gap", "category", "code", "word", "embedding"]


class Feature(NamedTuple):
    """One column of the matrix that a trainer gets."""

    name: str
    column: str | None
    """The user's column that it comes from; None if it mixes several."""
    kind: FeatureKind = "number"


class Linear(NamedTuple):
    """k linear functions: slopes (k, terms) and intercepts (k,). Pixels have no names."""

    names: list[str]
    slopes: Array
    intercepts: Array


class Supervision(NamedTuple):
    """What preprocessing may learn from besides the inputs. Any rows past the target's are unlabelled."""

    target: Target
    folds: Callable[[], list[tuple[Array, Array]]]
    """Gives the rows to fit on and those held out, for each fold, as groups and time order allow."""

    def weights(self, rows: int) -> Weights:
        """The weights of so many rows. An unlabelled one counts as an average row."""
        weights = self.target.weights
        return None if weights is None else np.pad(weights, (0, rows - len(weights)), "mean")


class Features(ABC):
    """A model's preprocessing. `fit_transform` sets the attributes."""

    layout: list[Feature]
    """The features in their order; empty for pixels."""
    scaling: Scaling
    missing: Array | None = None
    """Under `FeatureSpec.sampled`, which numbers of the fitted rows were missing: (rows, numbers)."""
    restorable = True
    """Whether `restore` can turn features back into inputs."""

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.layout]

    @cached_property
    def one_hot(self) -> list[slice]:
        """The features of each category column."""
        return self._slices_by_column("category")

    @property
    def words(self) -> list[slice]:
        """The features of each text column."""
        return self._slices_by_column("word")

    @property
    def codes(self) -> list[int]:
        """The features that hold a category's number, under `FeatureSpec.trees`."""
        return [i for i, feature in enumerate(self.layout) if feature.kind == "code"]

    @property
    def flags(self) -> list[int]:
        """The features that are yes or no, other than categories."""
        return [i for i, feature in enumerate(self.layout) if feature.kind in ("boolean", "gap")]

    @property
    def gaps(self) -> slice:
        """The features that say whether a number is missing.

        Under `FeatureSpec(gaps="flagged")` there is one for each number, and a blank category is all zeros.
        """
        found = self._slices_by_column("gap")
        return slice(found[0].start, found[-1].stop) if found else slice(0, 0)

    def _slices_by_column(self, kind: FeatureKind) -> list[slice]:
        positions = [i for i, feature in enumerate(self.layout) if feature.kind == kind]
        runs = [list(run) for _, run in groupby(positions, lambda i: self.layout[i].column)]
        return [slice(run[0], run[-1] + 1) for run in runs]

    @property
    def redundant(self) -> int:
        """How many features follow from the others and a constant, as a column's categories add up to one."""
        return len(self.one_hot)

    @property
    def target_encoded(self) -> dict[str, list[str]]:
        """The categories that have an effect, for each column under `preprocess.target_encoding`."""
        return {}

    @abstractmethod
    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        """Fit, and give the features to train on. Those that come of the target are out of fold."""

    @abstractmethod
    def transform(self, batch: Batch) -> Array: ...

    @abstractmethod
    def treatments(self) -> dict[str, str]:
        """What is done to each column, in words."""

    @abstractmethod
    def portable(self) -> Any:
        """One scikit-learn step from the model's inputs, in their order, to the features."""

    @abstractmethod
    def build(self, graph: Graph, inputs: Tensors) -> Value:
        """`transform` in ONNX operators."""

    @abstractmethod
    def restore(self, features: Array, *, snap: bool) -> Batch:
        """Turn features back into inputs.

        `snap` makes samples of them: in range, whole if the real ones were, and without identifiers. Under
        `FeatureSpec(gaps="flagged")` they also have the gaps that the features flag.
        """

    @abstractmethod
    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        """`restore` in ONNX operators."""

    def in_own_units(self, weights: Array, biases: Array) -> Linear:
        """Linear functions of the features, (k, features) and (k,), as functions of the user's values."""
        return Linear(self.names, *self.scaling.unscale(weights, biases))
