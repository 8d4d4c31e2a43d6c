"""A request's rows, tensors or table as the inputs of an imported graph."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from modelkiln.models.artifact.imported_interface import ImportedGraph, Tensor
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.errors import Fault, Invalid, Notice, did_you_mean, invalid_rows, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch, ColumnType
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.source import Source
from modelkiln.models.imported.casting import cast_input, from_lists


def column_type(tensor: Tensor) -> ColumnType:
    return "text" if tensor.dtype == "object" else "boolean" if tensor.dtype == "bool" else "number"


class ImportedRows:
    """Decodes and checks the rows for one imported graph."""

    def __init__(self, graph: ImportedGraph, signature: Signature) -> None:
        self._inputs, self._signature = graph.inputs, signature
        self._names = [tensor.name for tensor in graph.inputs]
        self.names = frozenset(self._names)
        self._columns = [column.name for column in signature.inputs]
        ends = list(accumulate(tensor.width or 0 for tensor in graph.inputs))
        self._spans = list(zip(graph.inputs, map(slice, [0, *ends], ends), strict=True))
        """Each input, and the columns of a table that it holds."""

    def rows(self, inputs: list[Any] | dict[str, Any]) -> Batch:
        rows = [inputs] if isinstance(inputs, dict) else inputs
        if not rows:
            raise Invalid("`inputs` has no rows. Send a list of rows, or one object.", code="no_rows")
        if len(self._inputs) == 1 and dict not in map(type, rows):
            return {self._names[0]: from_lists(rows, self._inputs[0])}
        shares = zip(*(self._split_row(index, row) for index, row in enumerate(rows)), strict=True)
        return {t.name: from_lists(list(share), t) for t, share in zip(self._inputs, shares, strict=True)}

    def _split_row(self, index: int, row: Any) -> list[Any]:
        """A row's value for each input."""
        if isinstance(row, dict):
            if not row.keys() >= set(self._columns) and not row.keys() >= self.names:
                retyped = {folded(key): value for key, value in row.items()}
                row = {name: retyped[folded(name)] for name in self._columns if folded(name) in retyped} | row
            by_column = self._columns and row.keys() >= set(self._columns)
            if not by_column and row.keys() >= set(self._names):
                return [row[name] for name in self._names]
            if not by_column:
                keys = self._columns if self._columns and not self._signature.unnamed else self._names
                absent = next(key for key in keys if key not in row)
                hint = did_you_mean(absent, [key for key in row if key not in keys][:200])
                message = f"The key is absent. The model's inputs are {listing(keys)}."
                message += hint.replace("Did you mean", "Is it misspelled as")
                if self._signature.unnamed and len(self._columns) > len(self._names):
                    message += f" Its columns have no names, so send a list of {len(self._columns)} values."
                raise invalid_rows([Fault(row=index, column=absent, message=message)])
            row = [row[name] for name in self._columns]
        if isinstance(row, list) and self._columns and len(row) == len(self._columns):
            if list not in map(type, row):
                return [row[span] if t.row_shape else row[span.start] for t, span in self._spans]
        elif len(self._inputs) == 1:
            return [row]
        if isinstance(row, list) and len(row) == len(self._inputs):
            return row
        message = f"A row is an object, or a list with a value for each of {listing(self._names)}."
        raise invalid_rows([Fault(row=index, message=message)])

    def array(self, values: Array) -> Batch:
        """Decode one array: the graph's only input, or the columns of all its inputs."""
        first = self._inputs[0]
        if len(self._inputs) == 1:
            one_row = values.ndim == 0 or (values.shape == first.row_shape != (1,))
            return {first.name: cast_input(values[None] if one_row else values, first)}
        if not self._columns or values.shape[1:] != (len(self._columns),):
            raise Invalid(
                f"One array of shape {values.shape} cannot hold the inputs {listing(self._names)}. Send each "
                "under its name.",
                code="wrong_shape",
            )
        return {tensor.name: cast_input(values[:, span], tensor) for tensor, span in self._spans}

    def takes_block(self, values: Array) -> bool:
        """Whether JSON lists mean the same once they are an array of floats."""
        first, *others = self._inputs
        return not others and first.dtype.startswith("float") and values.ndim == len(first.row_shape) + 1

    def npy_file(self, paths: Sequence[Source], limits: Limits) -> Array:
        """Load an npy file, the only kind for inputs that are not a table's columns."""
        data = paths[0].read_bytes() if len(paths) == 1 else b""
        if not data.startswith(MAGIC_PREFIX):
            shapes = ", ".join(f"{quote(tensor.name)} {tensor.shown_shape}" for tensor in self._inputs)
            raise Invalid(
                f"The model takes tensors ({shapes}), and nothing says how a table or a picture becomes "
                "them. Send JSON, or one npy file.",
                code="wrong_shape",
            )
        return load_npy(data, limits)

    def tensors(self, tensors: Batch) -> Batch:
        """Decode the graph's own inputs. One that has no axis for the rows serves for them all."""
        batch = {}
        for tensor in self._inputs:
            values = tensors[tensor.name]
            whole = values.ndim == 0 or (not tensor.stacked and values.ndim == len(tensor.row_shape))
            batch[tensor.name] = cast_input(values[None] if whole else values, tensor)
        rows = max(map(len, batch.values()))
        for tensor in self._inputs:
            values = batch[tensor.name]
            if not tensor.stacked and len(values) == 1:
                batch[tensor.name] = np.broadcast_to(values, (rows, *values.shape[1:]))
            elif len(values) != rows:
                raise differing_rows(batch)
        return batch

    def table(self, decoded: Batch) -> Batch:
        """Split a file's columns, which are decoded as `numbers` and `strings`, among the inputs."""
        batch, taken = {}, {NUMBERS: 0, STRINGS: 0}
        for tensor, span in self._spans:
            part = STRINGS if tensor.dtype == "object" else NUMBERS
            start, taken[part] = taken[part], taken[part] + span.stop - span.start
            batch[tensor.name] = values = cast_input(decoded[part][:, start : taken[part]], tensor)
            # A file's cells are trimmed, and the model's categories may not have been.
            columns = self._signature.inputs[span]
            for column, cells in zip(columns, values.reshape(len(values), -1).T, strict=True):
                for category in column.categories or ():
                    if category.strip() != category and category.strip() not in (column.categories or ()):
                        cells[cells == category.strip()] = category
        return batch

    def columns(self, batch: Batch) -> Batch:
        """The graph's inputs side by side as `numbers` and `strings`: the inverse of `table`."""
        parts: dict[str, list[Array]] = {}
        for tensor in self._inputs:
            values = batch[tensor.name]
            part = STRINGS if tensor.dtype == "object" else NUMBERS
            parts.setdefault(part, []).append(values.reshape(len(values), -1))
        return {
            name: np.hstack(each, dtype=object if name == STRINGS else float) for name, each in parts.items()
        }

    def check(
        self, batch: Batch, *, quote_ranges: bool = True, numbering: Array | None = None
    ) -> list[Notice]:
        """The warnings for a batch. Nothing is known of the training data but the categories."""
        warnings = []
        for tensor, span in self._spans:
            values = batch[tensor.name]
            if values.dtype.kind == "f" and np.isnan(values).any():
                message = f"{quote(tensor.name)} has missing values. They went to the model as NaN."
                warnings.append(Notice(code="missing_value", message=message, column=tensor.name))
            for place, column in enumerate(self._signature.inputs[span] if values.dtype.hasobject else ()):
                cells = values.reshape(len(values), -1)[:, place].tolist()
                unseen = set(cells).difference(column.categories or cells)
                if unseen:
                    found = listing(sorted(unseen), 5)
                    message = f"{quote(column.name)} has categories that the model did not learn: {found}."
                    warnings.append(Notice(code="unseen_category", message=message, column=column.name))
        return warnings


def differing_rows(tensors: Batch) -> Invalid:
    counts = {len(values): name for name, values in tensors.items()}
    found = " and ".join(f"{quote(name)} has {count}" for count, name in list(counts.items())[:2])
    return Invalid(f"The inputs differ in their number of rows: {found}.", code="wrong_shape")
