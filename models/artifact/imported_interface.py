"""What an imported graph takes and gives, as found when it was imported.

Its batches hold the graph's own inputs, under their own names, each with the rows on its first axis.
"""

import math
from typing import Any

import numpy as np

from modelkiln.models.common.types import Array, Label, Record

COLUMNS_KEY, CLASSES_KEY = "modelkiln.columns", "modelkiln.classes"
"""JSON lists in a file's metadata, for what a graph cannot say."""
COSTS_KEY = "modelkiln.costs"
"""A JSON object there, for a classifier whose label is the class with the largest probability × cost."""

FURTHER = "prediction:"
"""Before its own name, the role of an output that has no other. It is run whenever `prediction` is."""


class Tensor(Record):
    """An input or an output of the graph."""

    name: str
    dtype: str
    """As NumPy names it; `object` for strings."""
    row_shape: tuple[int | None, ...]
    """None for an axis of any length."""
    stacked: bool = True
    """Whether the graph has an axis for the rows. If not, a row is the whole tensor."""

    @property
    def width(self) -> int | None:
        """How many of a table's columns it holds, if it fits in a table."""
        fits = len(self.row_shape) < 2 and None not in self.row_shape
        return math.prod(size or 0 for size in self.row_shape) if fits else None

    @property
    def shown_shape(self) -> str:
        return str(["any" if size is None else size for size in self.row_shape]).replace("'", "")


class GraphInput(Tensor):
    trial_shape: tuple[int, ...]
    trial_values: list[Label]
    """One for each column, or one for the whole tensor: together, a row that the graph ran on."""

    def trial(self, rows: int) -> Array:
        values = np.array(self.trial_values, self.dtype)
        return np.full((rows, *self.trial_shape), values, self.dtype)


class GraphOutput(Tensor):
    role: str
    """Its name in a batch of results: `prediction`, `probabilities`, `scores`, or one with `FURTHER`."""
    flattened: bool = False
    """Whether its one column is answered as a vector, as scikit-learn does."""


class ImportedGraph(Record):
    """The part of a manifest that describes a graph made elsewhere."""

    inputs: list[GraphInput]
    outputs: list[GraphOutput]
    batch: int | None
    """The rows of one run, where the graph fixes them."""
    independent: bool
    """Whether a row's answer depends on that row alone, so that rows may be split up, joined and padded."""
    steady: bool
    """Whether every row costs the same: the graph has no loop, and its inputs no axis of any length."""

    def interface(self) -> list[Any]:
        """The name, kind and shape of each tensor, on which its callers rely."""
        tensors = *self.inputs, *self.outputs
        shapes = [(tensor.name, np.dtype(tensor.dtype).kind, tensor.row_shape) for tensor in tensors]
        return [*shapes, self.outputs[0].flattened]
