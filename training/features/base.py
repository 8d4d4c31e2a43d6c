"""What all features have in common.

Preprocessing is applied by stock scikit-learn transformers, which the pickle holds. The graph is written
from their fitted values, and the parity check holds the two together.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from modelkiln.models.common.types import Array, Batch
from modelkiln.training.features.scaling import Linear, Scaling
from modelkiln.training.graph import Graph, Value


class Features(ABC):
    names: list[str]
    """What each feature is called; empty for pixels."""
    one_hot: list[slice]
    """The features of each category column."""
    flags: Sequence[int] = ()
    """The other features that are yes or no."""
    words: Sequence[slice] = ()
    """The features of each text column."""
    gaps = slice(0, 0)
    """For an algorithm that `sees_gaps`: whether each number is missing. A blank category is all zeros."""
    missing: Array | None = None
    """For a generator's table: which numbers of the fitted rows were missing, (rows, numbers)."""
    scaling: Scaling

    @property
    def redundant(self) -> int:
        """How many features follow from the others and a constant, as a column's categories add up to one."""
        return len(self.one_hot)

    @abstractmethod
    def fit_transform(self, batch: Batch) -> Array: ...

    @abstractmethod
    def transform(self, batch: Batch) -> Array: ...

    @abstractmethod
    def treatments(self) -> dict[str, str]:
        """What is done to each column, in words."""

    @abstractmethod
    def portable(self) -> Any:
        """One scikit-learn step from the model's inputs, in their order, to the features."""

    @abstractmethod
    def build(self, graph: Graph) -> Value:
        """Add the graph's inputs, and return the features."""

    @abstractmethod
    def restore(self, features: Array, *, snap: bool) -> Batch:
        """Features back as inputs. With `snap`, they are like real ones: in range, whole if those were."""

    @abstractmethod
    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> dict[str, Value]: ...

    def in_own_units(self, weights: Array, biases: Array) -> Linear:
        """Linear functions of the features, (k, features) and (k,), as functions of the user's values."""
        return Linear(self.names, *self.scaling.unscale(weights, biases))
