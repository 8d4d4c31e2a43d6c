"""Learns how an imported graph treats its rows, by running it. What a file declares is often not all true."""

import itertools
from typing import Any

import numpy as np
import onnx

from modelkiln.models.artifact.imported_interface import (
    FURTHER,
    GraphInput,
    GraphOutput,
    ImportedGraph,
    Tensor,
)
from modelkiln.models.artifact.onnx_walk import walk
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.imported.categories import Categories, find_categories
from modelkiln.models.imported.runtime import TRIAL_ROWS, run_graph

NUMBER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["float16", "bool"]
DTYPES = {f"tensor({name})": name for name in NUMBER_TYPES} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(string)": "object",
}
OPEN_SIZES = (8, 32, 224, 1)  # a stack of convolutions fails on a picture that is too small
SPREADS = (10, 1000, 100_000)
LARGEST_COUNT = 1000  # an integer may be the size of a tensor, or the turns of a loop
WORDS = ["text", "one more text", "the other"]


class Probe:
    """Runs one graph on made-up rows."""

    def __init__(self, model: onnx.ModelProto, session: Any) -> None:
        self._session = session
        self._outputs = [node for node in session.get_outputs() if node.type in DTYPES]
        if not self._outputs or not session.get_inputs():
            raise Invalid("The graph needs an input, and an output that is a tensor of numbers or strings.")
        self._loops = any(node.op_type == "Loop" for node in walk(model, onnx.NodeProto))
        declared, self._batch = _declared_inputs(model, session)
        self.categories: Categories = find_categories(model, declared, self._batch or 1)
        self._inputs = self._runnable(declared)
        self.results = self._run(self._trial_rows(self._batch or TRIAL_ROWS))
        """The outputs for one run on made-up rows."""

    def graph(self) -> ImportedGraph:
        """What the runs showed. The outputs have no roles yet, so each counts as a further one."""
        fixed = all(None not in tensor.row_shape for tensor in self._inputs)
        independent = self._batch == 1 or (
            self._rows_are_independent() and not any(map(self._depends_on_large_rows, SPREADS))
        )
        outputs = [self._output(node, fixed and independent) for node in self._outputs]
        return ImportedGraph(
            inputs=self._inputs,
            outputs=outputs,
            batch=self._batch,
            independent=independent,
            steady=fixed and not self._loops,
        )

    def _output(self, node: Any, fixed: bool) -> GraphOutput:
        seen = self.results[node.name].shape
        stacked = self._batch != 1 or (seen[:1] == (1,) and any(tensor.stacked for tensor in self._inputs))
        declared = node.shape if len(node.shape) == len(seen) else [None] * len(seen)
        shape = [size if fixed or size == said else None for size, said in zip(seen, declared, strict=True)]
        return GraphOutput(
            name=node.name,
            dtype=DTYPES[node.type],
            row_shape=tuple(shape[1:] if stacked else shape),
            stacked=stacked,
            role=FURTHER + node.name,
        )

    def _runnable(self, declared: list[Tensor]) -> list[GraphInput]:
        """The inputs with the first trial values that work. A graph that takes one row alone is run so."""
        sizes = OPEN_SIZES if any(None in tensor.row_shape for tensor in declared) else OPEN_SIZES[:1]
        failures = []
        row_counts = [self._batch] if self._batch else [TRIAL_ROWS, 1]
        for rows, size, number in itertools.product(row_counts, sizes, (1, 0)):
            self._inputs = [self._with_trial(tensor, size, number) for tensor in declared]
            try:
                self._run(self._trial_rows(rows))
            except Invalid as failure:
                failures.append(failure)
                continue
            self._batch = 1 if rows == 1 else self._batch
            return self._inputs
        raise Invalid(f"The file loads, but does not run on made-up rows. {failures[0]}", code="model_failed")

    def _with_trial(self, tensor: Tensor, size: int, number: int) -> GraphInput:
        usual = WORDS[0] if tensor.dtype == "object" else number
        encoded = any(name == tensor.name for name, _ in self.categories)
        places = range(tensor.width or 1) if encoded else [0]
        return GraphInput(
            **dict(tensor),
            trial_shape=tuple(size if length is None else length for length in tensor.row_shape),
            trial_values=[self.categories.get((tensor.name, place), [usual])[0] for place in places],
        )

    def _trial_rows(self, rows: int) -> Batch:
        return {tensor.name: tensor.trial(rows) for tensor in self._inputs}

    def _varied_rows(self, rows: int, random: np.random.Generator, spread: int = 0) -> Batch:
        """Random rows. Without a `spread` they hold small positive numbers, which nearly any graph takes."""
        batch = self._trial_rows(rows)
        for values in batch.values():
            if values.dtype.kind == "f":
                most = min(spread, float(np.finfo(values.dtype).max))
                low, high = (-most, most) if spread else (0.1, 2)
                values[...] = random.uniform(low, high, values.shape)
            elif spread and values.dtype.kind in "iu":
                most = min(spread, LARGEST_COUNT, np.iinfo(values.dtype).max)
                values[...] = random.integers(0, int(most), values.shape)
            else:
                values[...] = random.choice(WORDS if values.dtype.hasobject else [0, 1], values.shape)
        for (name, place), known in self.categories.items():
            batch[name].reshape(rows, -1)[:, place] = random.choice(known, rows)
        return batch

    def _run(self, batch: Batch) -> Batch:
        names = [node.name for node in self._outputs]
        feeds = {each.name: batch[each.name][(...) if each.stacked else (0, ...)] for each in self._inputs}
        return dict(zip(names, run_graph(self._session, names, feeds), strict=True))

    def _rows_are_independent(self) -> bool:
        """Whether rows keep their answers in another order, among other rows and, if that can be, alone."""
        rows, random = self._batch or 5, np.random.default_rng(0)
        ours, others = self._varied_rows(rows, random), self._varied_rows(rows, random)
        half = rows // 2
        moved = {name: np.concatenate([ours[name][-half:], others[name][half:]]) for name in ours}
        trials = [(moved, rows, half)]
        if not self._batch:
            trials.append(({name: ours[name][-1:] for name in ours}, 1, 1))
        try:
            expected = self._run(ours)
            if any(values.shape[:1] != (rows,) for values in expected.values()):
                return False
            for batch, size, shared in trials:
                for name, found in self._run(batch).items():
                    values = np.atleast_1d(found)
                    if len(values) != size or not _same(values[:shared], expected[name][-shared:]):
                        return False
            return True
        except Invalid:
            return False

    def _depends_on_large_rows(self, spread: int) -> bool:
        """Whether larger values beside a row change its answer. A threshold can hide that among small ones.

        The row keeps its place in a batch of the same size, so that it is rounded as before.
        """
        rows, random = self._batch or 5, np.random.default_rng(spread)
        ours, others = (self._varied_rows(rows, random, spread) for _ in range(2))
        half = rows // 2
        mixed = {name: np.concatenate([ours[name][:half], others[name][half:]]) for name in ours}
        try:
            expected, found = self._run(ours), self._run(mixed)
        except Invalid:  # such as an index past the end of a table
            return False
        return any(
            values.shape[:1] != (rows,) or not _same(values[:half], np.atleast_1d(expected[name])[:half])
            for name, values in found.items()
        )


def _same(one: Array, other: Array) -> bool:
    if one.dtype.kind != "f" or one.shape != other.shape:
        return np.array_equal(one, other)
    # Sums run in another order in a batch of another size.
    tolerance = 100 * float(np.finfo(one.dtype).eps) if one.itemsize > 2 else 0.01
    scale = float(np.abs(other[np.isfinite(other)]).max(initial=0))
    return np.allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=True)


def _declared_inputs(model: onnx.ModelProto, session: Any) -> tuple[list[Tensor], int | None]:
    """The inputs, and the rows of a run if they are fixed."""
    ranked = {node.name for node in model.graph.input if node.type.tensor_type.HasField("shape")}
    shapes = {}
    for node in session.get_inputs():
        if node.type not in DTYPES or node.name not in ranked or 0 in node.shape:
            raise Invalid(
                f"The input {quote(node.name)} is a {node.type} of shape {node.shape}. Export the model with "
                "inputs that are tensors of numbers or strings, each with its shape.",
                code="unsupported_input",
            )
        shapes[node.name] = [size if isinstance(size, int) and size > 0 else None for size in node.shape]
    batch, *others = {shape[0] if shape else 0 for shape in shapes.values()}
    # A vector of fixed length is more likely one row than many.
    shared = not others and (batch in (None, 1) or max(map(len, shapes.values())) > 1)
    tensors = []
    for node in session.get_inputs():
        stacked = shared or shapes[node.name][:1] == [None]
        row_shape = tuple(shapes[node.name][1:] if stacked else shapes[node.name])
        tensors.append(Tensor(name=node.name, dtype=DTYPES[node.type], row_shape=row_shape, stacked=stacked))
    return tensors, batch if shared else 1
