"""One version, ready to run. It knows nothing of the event loop, so helper processes use it too."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from modelkiln.models.artifact import manifest as names
from modelkiln.models.artifact.gpu import GpuSession
from modelkiln.models.artifact.runtime import CPU, CUDA, Runtime, choose_provider, join_batches
from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.errors import Invalid, TooLarge, quote
from modelkiln.models.common.resources import thread_count
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import Batch, count_rows, take_rows
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.models.monitoring.drift_window import Recent
from modelkiln.models.store.records.registry import Version
from modelkiln.service.inference.answers import Result
from modelkiln.service.inference.decoding import DecodedRequest, Reader
from modelkiln.service.inference.schemas import CONTRACTS, Route

TRIAL_ROWS = 16
# More than may pass on the event loop: a run can wait for other users of the GPU, or fall back to the CPU.
LEAST_GPU_SECONDS = 0.005


class Cost(NamedTuple):
    """The seconds that a run takes."""

    fixed: float
    per_row: float

    def rows_within(self, seconds: float) -> int:
        return max(0, int((seconds - self.fixed) / self.per_row))


class Scorer:
    def __init__(self, version: Version, onnx: bytes, settings: Settings, *, all_cores: bool = False) -> None:
        """`all_cores` is for a helper process. It uses the CPU, as a GPU session is too costly to open for
        one request."""
        self.version, self._settings = version, settings
        self.manifest = manifest = version.manifest
        self.reader = Reader(manifest, settings)
        self.recent = Recent(manifest.signature, manifest.profile) if manifest.profile else None
        threads, self._gpu = thread_count(settings) if all_cores else 1, None
        if not all_cores and _planned_provider(version, settings) == CUDA:
            fall_back = settings.provider == "auto"
            self._gpu = GpuSession(onnx, threads, fall_back=fall_back, imported=bool(manifest.imported))
        runtime = partial(ImportedRuntime, graph=manifest.imported) if manifest.imported else Runtime
        self._runtime: Runtime | ImportedRuntime = runtime(
            onnx, row_bytes=manifest.row_bytes, threads=threads, session=self._gpu
        )
        self.trial_outputs = self._runtime.run(self._runtime.blank(1))
        self.row_values = {name: max(1, row.size) for name, row in self.trial_outputs.items()}

    @property
    def on_gpu(self) -> bool:
        return bool(self._gpu and self._gpu.on_gpu)

    @cached_property
    def cost(self) -> Cost:
        """The best of a few trials, since other work can only add to one."""
        one, many = (min(self._trial(rows) for _ in range(3)) for rows in (1, TRIAL_ROWS))
        if (foreign := self.manifest.imported) and not (foreign.independent and foreign.steady):
            return Cost(1, 1)  # so high that each request runs by itself, off the event loop
        per_row = max((many - one) / (TRIAL_ROWS - 1), one / 1000)
        return Cost(max(one, LEAST_GPU_SECONDS) if self.on_gpu else one, per_row)

    def _trial(self, rows: int) -> float:
        batch, started = self._runtime.blank(rows), time.perf_counter()
        self._runtime.run(batch)
        return time.perf_counter() - started

    def require(self, operation: str) -> None:
        if operation not in (able := self.manifest.operations):
            routes = " or ".join(f"/{route}" for route in CONTRACTS if route in able)
            raise Invalid(
                f"The model {quote(self.version.model)} ({self.manifest.algorithm}) cannot {operation}. "
                f"It can {' and '.join(able)}: use {routes}.",
                code="unsupported_operation",
            )

    def outputs_for(self, route: Route, work: DecodedRequest) -> list[str]:
        wanted = {
            "predict": (names.PREDICTION, names.PROBABILITIES),
            "project": (names.PROJECTION,),
            "sample": (names.SAMPLE,),
        }[route]
        if work.reconstruct:
            self.require("reconstruct")
            wanted += (names.RECONSTRUCTION,)
        if work.scores:
            if names.SCORES not in self.row_values and self.manifest.task not in ("regression", None):
                raise Invalid(
                    f"`scores`: this {self.manifest.algorithm} model has none. Leave the field out."
                )
            wanted += (names.SCORES,)
        return [name for name in self.row_values if name.startswith(wanted)]

    def most_rows(self, outputs: list[str]) -> int:
        return self._settings.max_answer_values // sum(self.row_values[name] for name in outputs)

    def score(self, works: Sequence[DecodedRequest], outputs: list[str]) -> list[Batch]:
        """Runs them as one batch. Each gets its own rows, and its own warnings."""
        batch = works[0].batch if len(works) == 1 else join_batches([work.batch for work in works])
        check = self.reader.cautions.check
        if names.NOISE not in batch and (notices := check(batch)):
            for work in works:
                work.warnings = [*work.skipped, *(notices if len(works) == 1 else check(work.batch))]
        results = self._runtime.run(batch, outputs)
        if self.recent and names.NOISE not in batch:
            self.recent.add(batch)
        if len(works) == 1:
            return [results]
        shares, start = [], 0
        for work in works:
            shares.append(take_rows(results, slice(start, start := start + count_rows(work.batch))))
        return shares

    def result(self, route: Route, work: DecodedRequest, outputs: Batch) -> Result:
        return Result(route, self.version.model, self.version.number, self.manifest, work, outputs)


def provider_of(version: Version, settings: Settings, loaded: Iterable[Scorer]) -> str:
    """Where a version runs if it is among those loaded, and otherwise where it will first be tried."""
    for scorer in loaded:
        if (scorer.version.model, scorer.version.number) == (version.model, version.number):
            return CUDA if scorer.on_gpu else CPU
    return _planned_provider(version, settings)


def _planned_provider(version: Version, settings: Settings) -> str:
    manifest = version.manifest
    if manifest.imported:  # rows of three axes or more are pictures, or stacks of them
        convolves = any(len(tensor.row_shape) >= 3 for tensor in manifest.imported.inputs)
    else:
        entry = CATALOG.get(manifest.algorithm)
        convolves = bool(entry and entry().feature_spec.convolves and manifest.signature.image)
    return choose_provider(settings.provider, version.files.onnx_bytes, convolves=convolves)


def too_many_rows(most: int) -> TooLarge:
    return TooLarge(
        f"The answer would be past the limit of the `max_answer_values` setting. Ask for at most {most:,} "
        "rows at a time."
    )
