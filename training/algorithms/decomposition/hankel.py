"""Denoises and fills a trace by a low-rank approximation of its Hankel matrix (Cadzow, 1988).

The matrix holds the trace's overlapping windows. A sum of k damped waves gives it the rank 2k, while noise
spreads over all ranks. Each round truncates the matrix, averages the copies of each sample, and puts the
result into the gaps. ONNX has no SVD, so each round also takes one step of subspace iteration.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modelkiln.models.artifact.manifest import PROJECTION, RECONSTRUCTION
from modelkiln.models.catalog.projections import Hankel
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, row_chunks
from modelkiln.training.algorithms.shared.solving import sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value, placeholder
from modelkiln.training.graph.solvers import orthonormal_rows

RANKS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
PATIENCE, MIN_GAIN = 3, 0.01
HIDDEN_SHARE, TRIAL_SAMPLES, MAX_TRIAL_ROWS = 0.1, 8000, 200
RIDGE = 1e-8  # keeps the basis whole where a trace has fewer components than it
TINY = 1e-200
CELL_SECONDS, COMPONENT_SECONDS = 1e-8, 4e-10  # of a round: for each cell, and for each cell and component


class Cadzow:
    """The rounds for traces of one length, in NumPy and in ONNX operators."""

    def __init__(self, length: int, window: int, components: int, rounds: int, seed: int) -> None:
        self.length, self.window, self.components = length, window, components
        self.shifts = length - window + 1
        self.copies = np.convolve(np.ones(window), np.ones(self.shifts))
        """How often each sample is in the matrix."""
        self.start = np.linalg.qr(np.random.default_rng(seed).standard_normal((window, components)))[0].T
        """The first basis, (components, window)."""
        # They join one by one over the first half, or the spare ones would settle on the pattern of the gaps.
        joined = 2 * components * np.arange(1, rounds + 1) / rounds
        self.active = 1.0 * (np.arange(components) <= joined[:, None])[..., None]
        """Which components each round uses, (rounds, components, 1)."""

    def run(self, values: Array, observed: Array) -> tuple[Array, Array]:
        """Return each trace's restored samples, and its components' root mean squares, the largest first."""
        chunks = row_chunks(len(values), self.window * self.length)
        restored, strengths = zip(*(self._run(values[rows], observed[rows]) for rows in chunks), strict=True)
        return np.vstack(restored), np.vstack(strengths)

    def _run(self, values: Array, observed: Array) -> tuple[Array, Array]:
        level = (values * observed).sum(axis=1, keepdims=True) / observed.sum(axis=1, keepdims=True).clip(1)
        known = np.where(observed, values - level, 0)
        scale = np.abs(known).max(axis=1, keepdims=True).clip(TINY)
        known /= scale
        trace, basis = known, self.start
        for active in self.active:
            restored, basis, codes = self._round(trace, basis, active)
            trace = np.where(observed, known, restored)
        strengths = np.sqrt(np.square(codes).sum(axis=2) / (self.window * self.shifts))
        return restored * scale + level, -np.sort(-strengths) * scale

    def _round(self, trace: Array, basis: Array, active: Array) -> tuple[Array, Array, Array]:
        matrix = sliding_window_view(trace, self.shifts, axis=1)  # (n, window, shifts)
        means = matrix.mean(axis=1, keepdims=True)  # kept apart, so that an offset costs no component
        matrix = matrix - means
        stepped = basis @ matrix @ matrix.transpose(0, 2, 1) + RIDGE * basis
        basis = np.linalg.qr(stepped.transpose(0, 2, 1))[0].transpose(0, 2, 1)
        codes = basis @ matrix
        low_rank = (basis * active).transpose(0, 2, 1) @ codes + means
        total = np.zeros(trace.shape)
        for lag in range(self.window):
            total[:, lag : lag + self.shifts] += low_rank[:, lag]
        return total / self.copies, basis, codes

    def build(self, graph: Graph, values: Value, observed: Value) -> tuple[Value, Value]:
        """`run` in ONNX operators."""
        op: Any = graph.op  # Loop and TopK have two outputs
        along, zero = graph.indexes([1]), graph.constant(0)
        count = op.Max(op.ReduceSum(graph.cast(observed, np.float64), along), graph.constant(1))
        level = op.Div(op.ReduceSum(op.Where(observed, values, zero), along), count)
        known = op.Where(observed, op.Sub(values, level), zero)
        scale = op.Max(op.ReduceMax(op.Abs(known), along), graph.constant(TINY))
        known, active = op.Div(known, scale), graph.constant(self.active)

        def one_round(op: Any, number: Value, running: Value, trace: Value, basis: Value) -> list[Value]:
            restored, basis, _ = self._build_round(graph, op, trace, basis, op.Gather(active, number))
            return [op.Identity(running), op.Where(observed, known, restored), basis]

        shapes = {"trace": [self.length], "basis": [self.components, self.window]}
        before, after = (
            [placeholder(f"{name}_{when}", np.float64, None, *shape) for name, shape in shapes.items()]
            for when in ("before", "after")
        )
        basis = op.Expand(graph.constant(self.start), op.Shape(graph.reshape_rows(scale, 1, 1)))
        rounds, body = graph.indexes(len(self.active) - 1), graph.loop_body(one_round, before, after)
        state = op.Loop(rounds, graph.constant(True, bool), known, basis, body=body, _outputs=2)
        for value, like in zip(state, after, strict=True):
            value.type, value.shape = like.type, like.shape
        # The last round is outside the loop, where its tensors count towards the size of a row.
        restored, _, codes = self._build_round(graph, op, state[0], state[1], graph.constant(self.active[-1]))
        norms = op.ReduceL2(codes, graph.indexes([2]), keepdims=0)
        ranked, _ = op.TopK(norms, graph.indexes([self.components]), _outputs=2)
        strengths = op.Div(ranked, graph.constant(np.sqrt(self.window * self.shifts)))
        return op.Add(op.Mul(restored, scale), level), op.Mul(strengths, scale)

    def _build_round(self, graph: Graph, op: Any, trace: Value, basis: Value, active: Value) -> list[Value]:
        indexes, window = graph.indexes, self.window

        def transposed(value: Value) -> Any:
            return op.Transpose(value, perm=[0, 2, 1])

        matrix = op.Gather(trace, indexes(np.add.outer(range(window), range(self.shifts))), axis=1)
        means = op.ReduceMean(matrix, indexes([1]))
        matrix = op.Sub(matrix, means)
        stepped = transposed(op.MatMul(matrix, transposed(op.MatMul(basis, matrix))))
        basis = orthonormal_rows(
            graph, op, op.Add(stepped, op.Mul(basis, graph.constant(RIDGE))), self.components
        )
        codes = op.MatMul(basis, matrix)
        low_rank = op.Add(op.MatMul(transposed(op.Mul(basis, active)), codes), means)
        # Rows that are padded to length + 1, and read back as rows of `length`, each start one place later.
        flat = op.Reshape(
            op.Pad(low_rank, indexes([0, 0, 0, 0, 0, window])), indexes([0, window * (self.length + 1)])
        )
        flat = op.Slice(flat, indexes([0]), indexes([window * self.length]), indexes([1]))
        total = op.ReduceSum(op.Reshape(flat, indexes([0, window, self.length])), indexes([1]), keepdims=0)
        return [op.Div(total, graph.constant(self.copies)), basis, codes]


def train(params: Hankel, data: TrainingSet) -> Fit:
    length = data.x.shape[1] // 2  # the samples, and then a flag for each that is missing
    values, observed = data.x[:, :length], data.x[:, length:] == 0
    errors = _errors_by_rank(params, data, values, observed)
    # A further component has to earn its place.
    components = next(
        rank for rank, error in errors.items() if error <= (1 + MIN_GAIN) * min(errors.values())
    )
    cadzow = Cadzow(length, params.window_for(length), components, params.rounds, data.seed)

    def reference(x: Array) -> Batch:
        restored, strengths = cadzow.run(x[:, :length], x[:, length:] == 0)
        return {PROJECTION: strengths, RECONSTRUCTION: restored}

    def build(graph: Graph, x: Value) -> Tensors:
        values, flags = (graph.columns(x, list(range(start, start + length))) for start in (0, length))
        restored, strengths = cadzow.build(graph, values, graph.op.Less(flags, graph.constant(0.5)))
        return {PROJECTION: strengths, RECONSTRUCTION: restored}

    settings = {"components": components, "window": cadzow.window, "rounds": params.rounds}
    details: dict[str, Any] = {"fill_rmse": errors[components], "missing_share": float(1 - observed.mean())}
    if not params.components:
        details["fill_rmse_by_components"] = {str(rank): error for rank, error in errors.items()}
    return Fit(
        reference,
        [build],
        portable=settings | {"start": cadzow.start},
        details=settings | details,
        row_seconds=params.rounds * cadzow.window * length * (CELL_SECONDS + COMPONENT_SECONDS * components),
    )


def _errors_by_rank(params: Hankel, data: TrainingSet, values: Array, observed: Array) -> dict[int, float]:
    """Hide some known samples, and measure how well each rank fills them, until more stop helping."""
    length, window = values.shape[1], params.window_for(values.shape[1])
    usable = np.flatnonzero(observed.sum(axis=1) > 1)
    if not len(usable):
        raise Invalid("No row has two samples or more. `hankel` takes a trace in each row.")
    count = min(max(TRIAL_SAMPLES // length, 4), MAX_TRIAL_ROWS)
    rows = usable[sample_rows(len(usable), count, data.seed)]
    values, observed = values[rows], observed[rows]
    known, hidden = np.flatnonzero(observed), np.zeros(observed.shape, bool)
    hidden.flat[known[sample_rows(len(known), max(round(HIDDEN_SHARE * len(known)), 1), data.seed)]] = True
    ranks = [rank for rank in RANKS if rank <= max(min(window, length - window + 1) // 2, 1)]
    errors: dict[int, float] = {}
    for rank in [params.components] if params.components else ranks:
        restored, _ = Cadzow(length, window, rank, params.rounds, data.seed).run(values, observed & ~hidden)
        errors[rank] = float(np.sqrt(np.mean((restored - values)[hidden] ** 2)))
        data.monitor.progress(len(errors) / len(ranks))
        since_best = len(errors) - 1 - int(np.argmin(list(errors.values())))
        if params.components or since_best >= PATIENCE or data.monitor.out_of_time():
            break
    return errors
