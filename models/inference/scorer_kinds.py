"""The scorers of imported graphs and of forecasts, and which scorer opens a version."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.artifact.runtime import CPU, CUDA, Runtime
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import Batch
from modelkiln.models.forecasting.forecaster import SERIES, TIME, Forecaster
from modelkiln.models.forecasting.rows import forecast_ids
from modelkiln.models.forecasting.steps import DAY
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.scorer import UNKNOWN_COST, Cost, OutputSet, Scorer
from modelkiln.models.store.records.registry import Version


class ImportedScorer(Scorer):
    """Runs a graph that was made elsewhere."""

    imported = True

    @staticmethod
    def convolves(version: Version) -> bool:
        """Rows of three axes or more are pictures, or stacks of them."""
        assert version.manifest.imported is not None
        return any(len(tensor.row_shape) >= 3 for tensor in version.manifest.imported.inputs)

    def _open(self, onnx: bytes, threads: int) -> ImportedRuntime:
        graph, row_bytes = self.manifest.imported, self.manifest.row_bytes
        assert graph is not None
        self._predictable = graph.independent and graph.steady
        return ImportedRuntime(onnx, graph, row_bytes=row_bytes, threads=threads, session=self._gpu)

    def _measure(self, output_set: OutputSet) -> Cost:
        cost = super()._measure(output_set)
        return cost if self._predictable else UNKNOWN_COST

    def _trial_rows(self, route: Route, rows: int) -> Batch:
        return self._runtime.blank(rows)


class ForecastScorer(Scorer):
    """Runs a forecasting version, whose rows are windows that it cuts from its stored series."""

    def _open(self, onnx: bytes, threads: int) -> Runtime:
        """In a helper process too, the cores share a forecast by its chunks, and each run has one."""
        runtime = Runtime(onnx, row_bytes=self.manifest.row_bytes, threads=1, session=self._gpu)
        self.forecaster = Forecaster(self.manifest, runtime, self._settings, thread_count(self._settings))
        return runtime

    def _select_outputs(self, route: Route, options: frozenset[str]) -> OutputSet:
        return replace(super()._select_outputs(route, options), exact_size=False)

    def _measure(self, output_set: OutputSet) -> Cost:
        return UNKNOWN_COST

    def values(self, output_set: OutputSet, request: DecodedRequest) -> int:
        assert request.forecast is not None
        return self.forecaster.values(request.forecast)

    def run(self, requests: Sequence[DecodedRequest], output_set: OutputSet) -> list[Batch]:
        return list(map(self._forecast, requests))

    def _forecast(self, request: DecodedRequest) -> Batch:
        assert request.forecast is not None
        assert self.manifest.series is not None
        tensors = self.forecaster.forecast(request.forecast, request.warnings)
        if request.monitored:
            request.ids = forecast_ids(self.manifest.series, tensors[SERIES], tensors[TIME])
            # A dashboard asks for the same forecasts again and again. They are recorded once a day.
            facts = f"{time.time() // DAY}{''.join(request.ids)}".encode(errors="replace")
            request.digest = hashlib.sha256(facts + tensors[PREDICTION].tobytes()).digest()
        return tensors


def _scorer_class(version: Version) -> type[Scorer]:
    if version.manifest.series:
        return ForecastScorer
    return ImportedScorer if version.manifest.imported else Scorer


def load_scorer(version: Version, onnx: bytes, settings: Settings, *, all_cores: bool = False) -> Scorer:
    """Open a version. `all_cores` is for a helper process, which uses the CPU: a GPU session is too costly
    to open for one request."""
    return _scorer_class(version)(version, onnx, settings, all_cores)


def provider_of(version: Version, settings: Settings, loaded: Iterable[Scorer] = ()) -> str:
    """Where a version runs if it is among those loaded, and otherwise where it will first be tried."""
    for scorer in loaded:
        if (scorer.version.model, scorer.version.number) == (version.model, version.number):
            return CUDA if scorer.on_gpu else CPU
    return _scorer_class(version).first_provider(version, settings)
