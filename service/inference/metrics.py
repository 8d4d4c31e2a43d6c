"""Prometheus metrics. A label is only ever a registered model's name or column, or a word of our own."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from itertools import accumulate, product
from typing import Any, get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from modelkiln.models.jobs.job import Status
from modelkiln.models.monitoring.drift_test import Drift
from modelkiln.service.inference.schemas import CONTRACTS

UNKNOWN_MODEL = ""
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 16384)
LABELS = ("model", "operation")
MOST_COLUMNS = 50
# Prometheus's `increase` misses a counter's first value, so each that can occur is shown from 0.
MODEL_STATUSES = ("400", "403", "413", "415", "422", "500", "503")
UNKNOWN_MODEL_STATUSES = (*MODEL_STATUSES, "401", "404", "429")

Snapshot = list[tuple[str, str, str, list[tuple[str, dict[str, str], float]]]]
"""Each family's name, help, type and samples, in a form that passes between processes as JSON."""


class Histogram:
    """A histogram without locks, for the event loop. prometheus_client's takes a tenth of a small request."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


Histograms = defaultdict[tuple[str, str], Histogram]
"""By model and operation."""


def _histogram_family(name: str, text: str, histograms: Histograms) -> Metric:
    family = HistogramMetricFamily(f"modelkiln_{name}", text, labels=LABELS)
    for labels, histogram in histograms.copy().items():
        bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
        family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
    return family


class Metrics:
    """The metrics of one serving process."""

    def __init__(self) -> None:
        # Times of creation cannot be summed over processes.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._seconds: Histograms = defaultdict(lambda: Histogram(SECONDS))
        self._failures: Counter[tuple[str, str, str]] = Counter()
        self._start_at_zero(UNKNOWN_MODEL, CONTRACTS, UNKNOWN_MODEL_STATUSES)
        self.batch_rows: Histograms = defaultdict(lambda: Histogram(ROWS))
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ours: dict[str, Any] = {"namespace": "modelkiln", "registry": self._registry}
        self.queued_requests = Gauge("queued_requests", "Inference requests in progress.", **ours)
        self.queued_bytes = Gauge("queued_bytes", "Their bytes, as received or as decoded.", **ours)
        self.loads = prometheus_client.Counter(
            "model_loads", "Times that a version was loaded.", ["model"], **ours
        )
        self.loaded_models = Gauge("loaded_models", "Versions in memory.", **ours)
        self.loaded_bytes = Gauge("loaded_bytes", "The estimated memory of those versions.", **ours)

    def _start_at_zero(self, model: str, operations: Iterable[str], statuses: Iterable[str]) -> None:
        for operation, status in product(operations, statuses):
            self._failures.setdefault((model, operation, status), 0)

    def count_load(self, model: str, operations: Collection[str]) -> None:
        self.loads.labels(model).inc()
        self._start_at_zero(model, (route for route in CONTRACTS if route in operations), MODEL_STATUSES)

    def models(self) -> set[str]:
        """The models that have series."""
        return {model for model, *_ in (*self._failures, *self._seconds, *self.batch_rows)} - {UNKNOWN_MODEL}

    def forget(self, model: str) -> None:
        """Drop every series of a model."""
        tables: tuple[dict[Any, Any], ...] = self._failures, self._seconds, self.batch_rows
        for table in tables:
            for labels in [labels for labels in table if labels[0] == model]:
                del table[labels]
        self.loads.remove(model)

    def count_request(self, model: str, operation: str, status: int, seconds: float) -> None:
        if status == 200:
            self._seconds[model, operation].observe(seconds)
        else:
            self._failures[model, operation, str(status)] += 1

    def collect(self) -> Iterator[Metric]:
        """The families about requests. This runs on a thread, so it reads copies."""
        totals = Counter({labels: sum(good.counts) for labels, good in self._seconds.copy().items()})
        errors = CounterMetricFamily(
            "modelkiln_errors", "Inference requests that failed.", labels=(*LABELS, "status")
        )
        for (model, operation, status), count in dict(self._failures).items():
            errors.add_metric((model, operation, status), count)
            totals[model, operation] += count
        requests = CounterMetricFamily(
            "modelkiln_requests", "Inference requests, failed ones included.", labels=LABELS
        )
        for labels, count in totals.items():
            requests.add_metric(labels, count)
        yield requests
        yield errors
        yield _histogram_family("request_seconds", "Time to a good answer.", self._seconds)
        yield _histogram_family("batch_rows", "Rows in a run of a model.", self.batch_rows)

    def snapshot(self) -> Snapshot:
        return [
            (family.name, family.documentation, family.type, [sample[:3] for sample in family.samples])
            for family in self._registry.collect()
        ]


class Exposition:
    """The sum of the processes' snapshots, and the jobs and the drift, which they all share."""

    def __init__(
        self, snapshots: list[Snapshot], jobs: dict[str, int] | None, drifts: dict[tuple[str, int], Drift]
    ) -> None:
        self._snapshots, self._jobs, self._drifts = snapshots, jobs, drifts

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for families in zip(*self._snapshots, strict=True):
            totals: Counter[Any] = Counter()
            for *_, samples in families:
                totals.update({(name, *labels.items()): value for name, labels, value in samples})
            family = Metric(*families[0][:3])
            for (name, *labels), value in totals.items():
                family.add_sample(name, dict(labels), value)
            yield family
        if self._jobs is not None:
            jobs = GaugeMetricFamily("modelkiln_jobs", "Training jobs.", labels=["status"])
            for status in get_args(Status):
                jobs.add_metric([status], self._jobs.get(status, 0))
            yield jobs
        yield from self._drift_families()

    def _drift_families(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"modelkiln_drift_{name}", text, labels=["model", "version", *labels])

        rows = gauge("rows", "The latest rows, which were compared with the training rows.")
        drifted = gauge("columns", "The columns that have drifted.")
        scores = gauge("score", "The largest change in a share of the rows.", "column")
        for (model, number), drift in self._drifts.items():
            rows.add_metric([model, str(number)], drift.rows)
            if not drift.enough_rows:
                continue
            drifted.add_metric([model, str(number)], sum(column.drifted for column in drift.columns))
            for column in nlargest(MOST_COLUMNS, drift.columns, key=lambda column: column.score):
                scores.add_metric([model, str(number), column.name], column.score)
        yield from (rows, drifted, scores)
