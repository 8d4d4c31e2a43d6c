"""One version, ready to run. It knows nothing of the event loop, so helper processes use it too."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.gpu import GpuSession
from modelkiln.models.artifact.manifest import LABEL, NOISE, PREDICTION, PROBABILITIES
from modelkiln.models.artifact.runtime import CUDA, Runtime, choose_provider, join_batches
from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.errors import Invalid, TooLarge, quote
from modelkiln.models.common.labels import choose_classes, label_array
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.models.explanation.explainer import Explainer, Explanation
from modelkiln.models.explanation.graph_cost import nanoseconds_per_row
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.models.inference.cells import cells_as_sent
from modelkiln.models.inference.decoding import DecodedRequest, make_reader
from modelkiln.models.inference.options import ROUTES, PredictOptions, Route
from modelkiln.models.inference.outputs import OUTPUTS, Output, Result
from modelkiln.models.live.answers import require_recordable
from modelkiln.models.monitoring.drift_window import RecentRows
from modelkiln.models.monitoring.input_warnings import check_text_lengths
from modelkiln.models.store.records.registry import Version

_is_monitored = attrgetter("monitored")

TRIAL_ROWS, MIN_TRIALS, TRIAL_SECONDS = 16, 3, 0.0005
# More than may pass on the event loop: a run can wait for other users of the GPU, or fall back to the CPU.
OFF_LOOP_SECONDS = 0.005
TEXT_TOKENS, PICTURE_TOKENS = 16, 128  # of a usual row
MIN_ENCODED_ROWS = 4  # they share one reading of the weights


class Cost(NamedTuple):
    """The seconds that a run takes."""

    fixed: float
    per_row: float
    least_rows: int = 1
    """How many rows are worth running together, however long that takes."""

    def rows_within(self, seconds: float) -> int:
        return max(0, int((seconds - self.fixed) / self.per_row))


UNKNOWN_COST = Cost(1, 1)
"""So high that each request runs by itself, off the event loop."""


@dataclass(eq=False)
class OutputSet:
    """The outputs that a request asks of one model, and their cost. Requests for one set can share a run."""

    route: Route
    outputs: list[Output]
    tensors: list[str]
    """The graph's outputs that they are made from."""
    row_values: int
    """How many values those hold for one row."""
    exact_size: bool
    """Whether every row has that many. An imported graph's answers may be of any size."""
    max_rows: int
    cost: Cost = UNKNOWN_COST

    def check_rows(self, rows: int) -> None:
        if rows > self.max_rows:
            raise TooLarge(
                "The answer would be past the limit of the `max_answer_values` setting. Ask for at most "
                f"{self.max_rows:,} rows at a time."
            )


class Scorer:
    """Runs a version that modelkiln trained. Use `load_scorer` to make one."""

    imported = False

    def __init__(self, version: Version, onnx: bytes, settings: Settings, all_cores: bool) -> None:
        self.version, self._onnx, self._settings = version, onnx, settings
        self.manifest = manifest = version.manifest
        self.reader = make_reader(manifest, settings)
        self.recent = RecentRows(manifest.signature, manifest.profile) if manifest.profile else None
        threads = thread_count(settings) if all_cores else 1
        self._gpu = None
        if not all_cores and self.first_provider(version, settings) == CUDA:
            fall_back = settings.provider == "auto"
            self._gpu = GpuSession(onnx, threads, fall_back=fall_back, imported=self.imported)
        self._runtime = self._open(onnx, threads)
        self._token_inputs = self._runtime.token_inputs if isinstance(self._runtime, Runtime) else None
        self.trial_outputs = self._runtime.run(self._runtime.blank(1))
        """Every output of the graph, for one made-up row."""
        self._output_sets: dict[tuple[Route, frozenset[str]], OutputSet] = {}

    @classmethod
    def first_provider(cls, version: Version, settings: Settings) -> str:
        """Where a version is first tried."""
        # Without an encoder, trees are most of the file, and a GPU would only add copies to and from them.
        mostly_trees = version.manifest.has_trees and not version.manifest.encoder
        gpu_bytes = 0 if mostly_trees else version.files.onnx_bytes
        return choose_provider(settings.provider, gpu_bytes, convolves=cls.convolves(version))

    @staticmethod
    def convolves(version: Version) -> bool:
        entry = CATALOG.get(version.manifest.algorithm)
        return bool(entry and entry().feature_spec.convolves and version.manifest.signature.kind.is_image)

    def _open(self, onnx: bytes, threads: int) -> Runtime | ImportedRuntime:
        return Runtime(onnx, row_bytes=self.manifest.row_bytes, threads=threads, session=self._gpu)

    @property
    def on_gpu(self) -> bool:
        return bool(self._gpu and self._gpu.on_gpu)

    def require(self, operation: str) -> None:
        """Raise `Invalid` unless the model has that operation."""
        supported = self.manifest.operations
        if operation not in supported:
            routes = " or ".join(f"/{route}" for route in ROUTES if route in supported)
            raise Invalid(
                f"The model {quote(self.version.model)} ({self.manifest.algorithm}) cannot {operation}. "
                f"It can {' and '.join(supported)}: use {routes}.",
                code="unsupported_operation",
            )

    def output_set(self, route: Route, request: DecodedRequest) -> OutputSet:
        """What a request asks for. It raises `Invalid` for an output that the model cannot give."""
        key = route, request.options
        if key not in self._output_sets:
            self._output_sets[key] = self._select_outputs(*key)
        return self._output_sets[key]

    def _select_outputs(self, route: Route, options: frozenset[str]) -> OutputSet:
        graph_outputs, outputs = self.trial_outputs, []
        for output in OUTPUTS:
            asked = output.route == route and (output.option is None or output.option in options)
            if asked and (output.is_in(graph_outputs) or not output.only_if_present):
                self.require(output.operation or route)
                output.check(self.manifest, graph_outputs)
                outputs.append(output)
        tensors = [name for name in graph_outputs if any(output.is_in([name]) for output in outputs)]
        row_values = sum(max(1, graph_outputs[name].size) for name in tensors)
        max_rows = self._settings.max_answer_values // row_values
        return OutputSet(route, outputs, tensors, row_values, not self.imported, max_rows)

    def _possible_sets(self) -> Iterator[OutputSet]:
        """The set for each route and each choice of its options, where the model can give it."""
        for route in ROUTES:
            options = [output.option for output in OUTPUTS if output.route == route and output.option]
            for count in range(len(options) + 1):
                for chosen in combinations(options, count):
                    with contextlib.suppress(Invalid):
                        yield self.output_set(route, DecodedRequest({}, frozenset(chosen)))

    def warm_up(self) -> None:
        """Measure the cost of every set of outputs that the model can give, which warms its session too."""
        costs: dict[tuple[str, ...], Cost] = {}
        for output_set in self._possible_sets():
            tensors = tuple(output_set.tensors)
            if tensors not in costs:
                costs[tensors] = self._measure(output_set)
            output_set.cost = costs[tensors]

    def _measure(self, output_set: OutputSet) -> Cost:
        if (encoder := self.manifest.encoder) and (self._token_inputs or not self.on_gpu):
            # Trials on pictures would take seconds, and those on blank texts would say nothing. Any text may
            # be a long one, so none runs on the event loop.
            tokens = TEXT_TOKENS * len(self._token_inputs.positions) if self._token_inputs else PICTURE_TOKENS
            return Cost(OFF_LOOP_SECONDS, tokens * encoder.token_seconds, MIN_ENCODED_ROWS)
        one, many = self._best_seconds(output_set, 1), self._best_seconds(output_set, TRIAL_ROWS)
        per_row = max((many - one) / (TRIAL_ROWS - 1), one / 1000)
        return Cost(max(one, OFF_LOOP_SECONDS) if self.on_gpu else one, per_row)

    def _best_seconds(self, output_set: OutputSet, rows: int) -> float:
        """The quickest of a few runs, since other work can only add to one. Short ones are repeated more."""
        batch, seconds = self._trial_rows(output_set.route, rows), list[float]()
        while len(seconds) < MIN_TRIALS or len(seconds) * min(seconds) < TRIAL_SECONDS:
            started = time.perf_counter()
            self._runtime.run(batch, output_set.tensors)
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    def _trial_rows(self, route: Route, rows: int) -> Batch:
        """Made-up rows for the inputs that the route feeds: noise and labels, or else the data's."""
        inputs, samples = self._runtime.blank(rows), route == "sample"
        return {name: values for name, values in inputs.items() if (name in (NOISE, LABEL)) == samples}

    def trial_request(self, fields: PredictOptions) -> DecodedRequest:
        """A request with these options for a made-up row. It raises `Invalid` where they cannot be met."""
        if fields.id:
            require_recordable(self.manifest, "`id`")
        request = self.reader.request(fields, self._trial_rows("predict", 1))
        request.monitored = False
        return request

    def values(self, output_set: OutputSet, request: DecodedRequest) -> int:
        """How many numbers running a request makes, by which it is admitted and routed."""
        return count_rows(request.batch) * output_set.row_values

    def run(self, requests: Sequence[DecodedRequest], output_set: OutputSet) -> list[Batch]:
        """Run the requests as one batch. Each gets its own rows of the outputs, and its own warnings."""
        alone = len(requests) == 1
        batch = requests[0].batch if alone else join_batches([request.batch for request in requests])
        tensors = self._runtime.run(batch, output_set.tensors)
        if output_set.route != "sample":
            check = self.reader.checker.check
            if alone or check(batch):  # one test clears nearly every joined batch
                for request in requests:
                    request.warnings += check(
                        request.batch, quote_ranges=not request.restricted, numbering=request.row_numbers
                    )
            if self._token_inputs:
                for request in requests:
                    request.warnings += check_text_lengths(
                        self._token_inputs, self.manifest.signature, request.batch, request.row_numbers
                    )
            if self.recent:
                if all(map(_is_monitored, requests)):
                    self.recent.add(self.reader.to_table(batch))
                else:
                    for request in filter(_is_monitored, requests):
                        self.recent.add(self.reader.to_table(request.batch))
        if alone:
            return [tensors]
        shares, start = [], 0
        for request in requests:
            end = start + count_rows(request.batch)
            shares.append(take_rows(tensors, slice(start, end)))
            start = end
        return shares

    def result(self, output_set: OutputSet, request: DecodedRequest, tensors: Batch) -> Result:
        """Apply the call's `costs` to the graph's outputs, and add the reasons that it asks for."""
        if request.costs:
            tensors = tensors | {PREDICTION: self._labels(tensors, request.costs)}
        model, number = self.version.model, self.version.number
        explanations = self._explain(request, tensors) if "explain" in request.options else None
        return Result(
            output_set.route, model, number, self.manifest, request, output_set.outputs, tensors, explanations
        )

    def _labels(self, tensors: Batch, costs: Sequence[float]) -> Array:
        if PROBABILITIES not in tensors or not self.manifest.classes:
            raise Invalid(
                "`costs` needs probabilities, and the model gives none.", code="unsupported_operation"
            )
        return np.asarray(label_array(self.manifest.classes)[choose_classes(tensors[PROBABILITIES], costs)])

    def run_table(self, table: Batch, tensors: list[str]) -> Batch:
        """Run rows that are laid out as the signature says. They count for no drift."""
        return self._runtime.run(self.reader.from_table(table), tensors)

    @cached_property
    def explainer(self) -> Explainer:
        tensor = PROBABILITIES if PROBABILITIES in self.trial_outputs else PREDICTION
        run = partial(self.run_table, tensors=[tensor])
        return Explainer(self.manifest, run, nanoseconds_per_row(self._onnx))

    def _explain(self, request: DecodedRequest, tensors: Batch) -> list[list[Explanation]]:
        table = self.reader.to_table(request.batch)
        # By way of its shortest digits, an imported graph's float32 shows as the 1.1 that was sent.
        sent = {
            name: v.astype(str).astype(float) if v.dtype == np.float32 else v
            for name, v in request.batch.items()
        }
        cells = cells_as_sent(self.manifest.signature, self.reader.to_table(sent), request.booleans or {})
        costs = request.costs or self.manifest.class_costs
        return self.explainer.explain(table, cells, tensors, request.reasons, costs)
