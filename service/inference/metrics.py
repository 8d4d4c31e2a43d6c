"""Prometheus metrics. A label is only ever a registered model's name or column, or a word of our own."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from itertools import accumulate, product
from typing import Any, TypeVar, get_args

import prometheus_client
from prometheus_client import CollectorRegistry, Gauge, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.common.names import Reference
from modelkiln.models.jobs.job import Status
from modelkiln.models.live.performance import Performance
from modelkiln.models.monitoring.drift_test import Drift
from modelkiln.models.monitoring.metrics import METRICS
from modelkiln.service.inference.schemas import CONTRACTS

UNKNOWN_VERSION = Reference("", 0)
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 16384)
LABELS, VERSION_LABELS = ("model", "operation"), ("model", "version")
MOST_COLUMNS = 50
# Prometheus's `increase` misses a counter's first value, so each that can occur is shown from 0.
MODEL_STATUSES = ("400", "403", "413", "415", "422", "500", "503")
UNKNOWN_MODEL_STATUSES = (*MODEL_STATUSES, "401", "404", "429")

Labels = tuple[str, ...]
Value = TypeVar("Value")
Snapshot = list[tuple[str, str, str, list[tuple[str, dict[str, str], float]]]]
"""Each family's name, help, type and samples, in a form that passes between processes as JSON."""


class Histogram:
    """A histogram without locks, for the event loop. prometheus_client's takes a tenth of a small request."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


def _labels(version: Reference) -> Labels:
    return version.model, str(version.version)


def _histogram_family(
    name: str, text: str, labels: Labels, parts: Iterable[tuple[Labels, Histogram]]
) -> Metric:
    """The sum of the histograms under each set of labels."""
    groups: defaultdict[Labels, list[Histogram]] = defaultdict(list)
    for values, histogram in parts:
        groups[values].append(histogram)
    family = HistogramMetricFamily(f"modelkiln_{name}", text, labels=labels)
    for values, group in groups.items():
        bounds = [*(str(float(bound)) for bound in group[0].bounds), "+Inf"]
        counts = map(sum, zip(*(each.counts for each in group), strict=True))
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        family.add_metric(values, buckets, sum(each.sum for each in group))
    return family


def _counter_family(name: str, text: str, labels: Labels, parts: Iterable[tuple[Labels, int]]) -> Metric:
    """The sum of the counts under each set of labels."""
    totals: Counter[Labels] = Counter()
    for values, count in parts:
        totals[values] += count
    family = CounterMetricFamily(f"modelkiln_{name}", text, labels=labels)
    for values, count in totals.items():
        family.add_metric(values, count)
    return family


class Metrics:
    """The metrics of one serving process."""

    def __init__(self) -> None:
        # Times of creation cannot be summed over processes.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._seconds: defaultdict[tuple[Reference, str], Histogram] = defaultdict(lambda: Histogram(SECONDS))
        self._failures: Counter[tuple[Reference, str, str]] = Counter()
        self._start_at_zero(UNKNOWN_VERSION, CONTRACTS, UNKNOWN_MODEL_STATUSES)
        self.batch_rows: defaultdict[tuple[str, str], Histogram] = defaultdict(lambda: Histogram(ROWS))
        self.recorded_answers: Counter[Reference] = Counter()
        self.dropped_answers: Counter[Reference] = Counter()
        self._deleted: set[Reference] = set()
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

    def _start_at_zero(self, version: Reference, operations: Iterable[str], statuses: Iterable[str]) -> None:
        for operation, status in product(operations, statuses):
            self._failures.setdefault((version, operation, status), 0)

    def count_load(self, version: Reference, operations: Collection[str]) -> None:
        self.loads.labels(version.model).inc()
        self._start_at_zero(version, (route for route in CONTRACTS if route in operations), MODEL_STATUSES)
        if "predict" in operations or "forecast" in operations:
            self.recorded_answers.setdefault(version, 0)
            self.dropped_answers.setdefault(version, 0)

    def versions(self) -> set[Reference]:
        """The versions that have counts."""
        counted = {key[0] for key in self._failures} | {key[0] for key in self._seconds}
        return {*counted, *dict(self.recorded_answers), *self.dropped_answers} - {UNKNOWN_VERSION}

    def keep_only(self, counted: set[Reference], existing: set[Reference]) -> None:
        """Drop the series of those `counted` versions and models that no longer exist.

        A deleted version's requests stay in its model's series, which must never fall.
        """
        self._deleted = counted - existing
        models = {version.model for version in self._deleted} - {version.model for version in existing}
        gone = models | {version for version in self._deleted if version.model in models}
        tables: tuple[dict[Any, Any], ...] = self._failures, self._seconds, self.batch_rows
        for table in tables:
            for key in [key for key in table if key[0] in gone]:
                del table[key]
        for model in models:
            self.loads.remove(model)
        for version in self._deleted:
            self.recorded_answers.pop(version, None)
            self.dropped_answers.pop(version, None)

    def count_request(self, version: Reference, operation: str, status: int, seconds: float) -> None:
        if status == 200:
            self._seconds[version, operation].observe(seconds)
        else:
            self._failures[version, operation, str(status)] += 1

    def collect(self) -> Iterator[Metric]:
        """The families about requests. This runs on a thread, so it reads copies."""
        seconds = [(*key, histogram) for key, histogram in self._seconds.copy().items()]
        failures = dict(self._failures)
        errors = [(version, operation, count) for (version, operation, _), count in failures.items()]
        requests = [(version, operation, sum(good.counts)) for version, operation, good in seconds] + errors

        def by_model(parts: list[tuple[Reference, str, Value]]) -> list[tuple[Labels, Value]]:
            return [((version.model, operation), value) for version, operation, value in parts]

        def by_version(parts: list[tuple[Reference, str, Value]]) -> list[tuple[Labels, Value]]:
            hidden = {UNKNOWN_VERSION, *self._deleted}
            return [((*_labels(v), operation), value) for v, operation, value in parts if v not in hidden]

        all_requests, failed = "Inference requests, failed ones included.", "Inference requests that failed."
        by_status = [
            ((v.model, operation, status), count) for (v, operation, status), count in failures.items()
        ]
        yield _counter_family("requests", all_requests, LABELS, by_model(requests))
        yield _counter_family("errors", failed, (*LABELS, "status"), by_status)
        yield _histogram_family("request_seconds", "Time to a good answer.", LABELS, by_model(seconds))
        yield _histogram_family(
            "batch_rows", "Rows in a run of a model.", LABELS, self.batch_rows.copy().items()
        )
        labels = (*VERSION_LABELS, "operation")
        yield _counter_family("version_requests", all_requests, labels, by_version(requests))
        yield _counter_family("version_errors", failed, labels, by_version(errors))
        yield _histogram_family(
            "version_request_seconds", "Time to a good answer.", labels, by_version(seconds)
        )
        for name, text, counts in (
            ("answers_recorded", "Answers that were stored.", self.recorded_answers),
            (
                "answers_dropped",
                "Answers that should have been recorded, and were not.",
                self.dropped_answers,
            ),
        ):
            parts = [(_labels(version), count) for version, count in dict(counts).items()]
            yield _counter_family(name, text, VERSION_LABELS, parts)

    def snapshot(self) -> Snapshot:
        return [
            (family.name, family.documentation, family.type, [sample[:3] for sample in family.samples])
            for family in self._registry.collect()
        ]


class Exposition:
    """The sum of the processes' snapshots, and the jobs, drift and performance, which they all share."""

    def __init__(
        self,
        snapshots: list[Snapshot],
        jobs: dict[str, int] | None,
        drifts: dict[tuple[str, int], Drift],
        performances: dict[Reference, Performance],
    ) -> None:
        self._snapshots, self._jobs, self._drifts = snapshots, jobs, drifts
        self._performances = performances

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
            jobs = GaugeMetricFamily("modelkiln_jobs", "Jobs that train or score.", labels=["status"])
            for status in get_args(Status):
                jobs.add_metric([status], self._jobs.get(status, 0))
            yield jobs
        yield from self._drift_families()
        yield from self._performance_families()

    def _performance_families(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"modelkiln_live_{name}", text, labels=[*VERSION_LABELS, *labels])

        rows = gauge("rows", "The recorded answers that have an outcome.", "window")
        values = gauge("metric", "A metric on them: on all, or on the latest period's.", "window", "metric")
        degraded = gauge("degraded", "1 if the version is worse than its test figures by more than luck.")
        for version, found in self._performances.items():
            if not found.metrics:
                continue
            degraded.add_metric(_labels(version), found.degraded)
            for window, scores in ("all", found.metrics), ("latest", found.periods[-1].metrics):
                rows.add_metric([*_labels(version), window], scores["rows"])
                for name in METRICS:
                    # On very few rows, a metric would give their outcomes away to a `predict` key.
                    if scores.get(name) is not None and scores["rows"] >= MIN_ROWS:
                        values.add_metric([*_labels(version), window, name], scores[name])
        yield from (rows, values, degraded)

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
