"""How a version does on the answers that have an outcome, alone and beside another version."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Manifest, Scores
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.promotion import MIN_COMPARED_ROWS
from modelkiln.models.jobs.task import Classification, Target, make_task
from modelkiln.models.live.answers import Answers, Block
from modelkiln.models.monitoring.metrics import METRICS, Metric
from modelkiln.models.monitoring.significance import CONFIDENCE, ROUNDING, jackknife, tie_tolerance

PeriodLength = Literal["day", "week", "month"]
DAY_SECONDS = 86_400
MAX_DAYS = 62
"""The longest span that is shown by the day, unless that is asked for."""
FIRST_MONDAY = 4  # 1970 began on a Thursday
SURE = 0.95
LARGEST = 1e60
"""A value counts as no larger, so that one wild row cannot make a sum of squares infinite."""


class Period(BaseModel):
    start: datetime
    rows: int
    metrics: Scores


class Performance(BaseModel):
    rows: int = Field(description="The recorded answers that have an outcome.")
    metrics: Scores | None = Field(description="Over all of them, as in a version's `metrics.test`.")
    metric: str = Field(description="The one by which the version was chosen, and `degraded` is judged.")
    degraded: bool = Field(description="Whether it is worse than its test figures by more than luck.")
    summary: str
    period: PeriodLength
    periods: list[Period] = Field(description="By the time of the answer, in UTC, oldest first.")


class LiveComparison(BaseModel):
    version: int
    against: int
    rows: int = Field(description="The ids that both versions answered, and that have an outcome.")
    metric: str
    metrics: Scores | None = Field(description="Those of `version` on these rows.")
    against_metrics: Scores | None
    better: int | None = Field(description="The better version, if `confidence` is at least 0.95.")
    confidence: float | None = Field(description="1 minus the two-sided p-value of the difference.")
    summary: str


@dataclass(frozen=True)
class JudgedAnswers:
    """A version's answers beside their outcomes."""

    target: Target
    predicted: Array
    """Indexes into the classes, or a regression's values."""
    probabilities: Array
    """Without columns for a regression, and for an imported classifier that gives none."""

    @classmethod
    def of(cls, manifest: Manifest, values: Array) -> "JudgedAnswers":
        """From the `values` of answers that have an outcome."""
        assert manifest.task is not None
        task = make_task(manifest.task, manifest.classes, manifest.targets)
        if task.classes:
            return cls(Target(task, values[:, -1].astype(int)), values[:, 0].astype(int), values[:, 1:-1])
        values = values.clip(-LARGEST, LARGEST)
        if manifest.series:
            return cls(Target(task, values[:, 2], scales=values[:, 1]), values[:, 0], values[:, :0])
        predicted, actual = np.hsplit(values, 2) if task.targets else values.T
        return cls(Target(task, actual), predicted, values[:, :0])

    def __len__(self) -> int:
        return len(self.target)

    @property
    def units(self) -> Array | None:
        """For `jackknife`. The steps of one forecast err alike, and are recorded side by side."""
        return None if self.target.scales is None else np.arange(len(self))

    def take(self, rows: Array) -> "JudgedAnswers":
        return JudgedAnswers(self.target.take(rows), self.predicted[rows], self.probabilities[rows])

    def scores(self) -> Scores:
        task = self.target.task
        if not isinstance(task, Classification):
            return self.target.evaluate({PREDICTION: self.predicted})
        return task.evaluate_labels(
            self.target, self.predicted, self.probabilities if self.probabilities.size else None
        )

    def signed(self, metric: Metric, rows: Array) -> float:
        """One metric on some of the rows, signed so that higher is better."""
        if self.target.scales is not None:
            return metric.signed(self.take(rows).scores())
        predicted = self.probabilities if metric.needs_probabilities else self.predicted
        return metric.signed({metric.name: metric.function(self.target.y[rows], predicted[rows], None)})


def chosen_metric(manifest: Manifest, *others: Manifest) -> Metric:
    """The metric that a version's job was given, or else its task's, if the others can be measured by it."""
    assert manifest.task is not None
    named = manifest.lineage.request.get("metric") if manifest.lineage else None
    metric = METRICS[named] if named else make_task(manifest.task).default_metric
    assert metric is not None
    if metric.needs_probabilities and not all(map(_gives_probabilities, (manifest, *others))):
        return METRICS["accuracy"]
    return metric


def _gives_probabilities(manifest: Manifest) -> bool:
    return not manifest.imported or any(output.role == PROBABILITIES for output in manifest.imported.outputs)


def measure_performance(manifest: Manifest, blocks: list[Block], length: PeriodLength | None) -> Performance:
    """A version's metrics on its outcomes: over all of them, and in each period."""
    metric = chosen_metric(manifest)
    matrix = np.concatenate([block.matrix() for block in blocks] or [np.zeros((0, 1))])
    matrix = matrix[np.isfinite(matrix).all(axis=1)]  # an answer that was null has no error
    if not len(matrix):
        call = "/forecast" if manifest.series else "/predict with `id`"
        summary = f"No recorded answer has an outcome yet. Call {call}, then send the outcomes."
        return Performance(
            rows=0,
            metrics=None,
            metric=metric.name,
            degraded=False,
            summary=summary,
            period=length or "day",
            periods=[],
        )
    days, judged = (matrix[:, 0] // DAY_SECONDS).astype(int), JudgedAnswers.of(manifest, matrix[:, 1:])
    length = length or ("day" if np.ptp(days) < MAX_DAYS else "week")
    scores = judged.scores()
    degraded, summary = _beside_test_figures(manifest, metric, judged, scores)
    return Performance(
        rows=len(judged),
        metrics=scores,
        metric=metric.name,
        degraded=degraded,
        summary=summary,
        period=length,
        periods=list(_periods(judged, days, length)),
    )


def _periods(judged: JudgedAnswers, days: Array, length: PeriodLength) -> Iterator[Period]:
    """The periods that have rows. `days` are counted from 1970."""
    starts = days
    if length == "week":
        starts = days - (days - FIRST_MONDAY) % 7
    elif length == "month":
        starts = days.astype("datetime64[D]").astype("datetime64[M]").astype("datetime64[D]").astype(int)
    order = np.argsort(starts, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(starts[order])) + 1):
        start = datetime.fromtimestamp(int(starts[rows[0]]) * DAY_SECONDS, UTC)
        yield Period(start=start, rows=len(rows), metrics=judged.take(rows).scores())


def _beside_test_figures(
    manifest: Manifest, metric: Metric, judged: JudgedAnswers, scores: Scores
) -> tuple[bool, str]:
    """Whether the version has degraded, and a sentence that says so."""
    tested, outcomes = manifest.metrics.test, f"{len(judged):,} outcome{'s' * (len(judged) != 1)}"
    if scores[metric.name] is None:
        return False, f"Its `{metric.name}` is undefined on these {outcomes}."
    found = f"Its `{metric.name}` is {scores[metric.name]:.4g} on {outcomes}"
    if not tested or tested.get(metric.name) is None:
        return False, f"{found}. It has no test figure to compare that with."
    if "effective_rows" in tested:
        return False, f"{found}. Its test figures are weighted and these are not, so they are not compared."
    if len(judged) < MIN_COMPARED_ROWS:
        return False, f"{found}. It takes {MIN_COMPARED_ROWS} to compare that with its test figure."
    # The test rows were a sample too. They are gone, so they are taken to vary as these do.
    margin = jackknife(lambda rows: judged.signed(metric, rows), len(judged), judged.units).margin(CONFIDENCE)
    margin *= math.sqrt(1 + len(judged) / tested["rows"])
    loss = metric.signed(tested) - metric.signed(scores)
    degraded = loss > max(margin, tie_tolerance(metric, tested, manifest.metrics.baseline))
    verdict = "worse by more than luck" if degraded else "not evidently worse"
    return degraded, f"{found}, and was {tested[metric.name]:.4g} on its test rows: {verdict}."


def compare_versions(
    numbers: tuple[int, int], manifests: tuple[Manifest, Manifest], blocks: tuple[list[Block], list[Block]]
) -> LiveComparison:
    """A paired test of the first version against the second. They have the same task and classes."""
    metric, paired = chosen_metric(*manifests), _paired(manifests[0], *blocks)
    comparison = LiveComparison(
        version=numbers[0],
        against=numbers[1],
        rows=0,
        metric=metric.name,
        metrics=None,
        against_metrics=None,
        better=None,
        confidence=None,
        summary=f"No outcome belongs to answers of both version {numbers[0]} and version {numbers[1]}. Make "
        "one the other's `shadow`, or have both score the same ids, and then send the outcomes.",
    )
    if not paired:
        return comparison
    ours, theirs = paired
    comparison.rows = rows = len(ours)
    comparison.metrics, comparison.against_metrics = scores = ours.scores(), theirs.scores()
    values = [each[metric.name] for each in scores]
    if None in values:
        comparison.summary = f"`{metric.name}` is undefined on the {rows:,} outcomes that both versions have."
        return comparison
    found = f"On the same {rows:,} outcomes, `{metric.name}` is " + " and ".join(
        f"{value:.4g} for version {number}" for value, number in zip(values, numbers, strict=True)
    )
    if rows < MIN_COMPARED_ROWS:
        comparison.summary = f"{found}. It takes {MIN_COMPARED_ROWS} to tell which is better."
        return comparison
    lead = metric.signed(scores[0]) - metric.signed(scores[1])
    # On all rows: a sample could miss the few on which the versions differ, and then find no luck in them.
    error = jackknife(
        lambda some: ours.signed(metric, some) - theirs.signed(metric, some), rows, ours.units, most_rows=rows
    )
    comparison.confidence = 1 - error.p_value(lead) if abs(lead) > ROUNDING * abs(values[0]) else 0.0
    confidence = f"a confidence of {math.floor(1000 * min(comparison.confidence, 0.999)) / 10:g}%"
    if comparison.confidence >= SURE:
        comparison.better = numbers[0] if lead > 0 else numbers[1]
        comparison.summary = f"Version {comparison.better} is better, with {confidence}. {found}."
    else:
        comparison.summary = f"Neither is evidently better: the difference has {confidence}. {found}."
    return comparison


def _paired(
    manifest: Manifest, first: list[Block], second: list[Block]
) -> tuple[JudgedAnswers, JudgedAnswers] | None:
    """Both versions' latest judged answers for the ids that they share, row for row."""
    if not (first and second):
        return None
    ours, theirs = (Answers.joined(map(Block.unpacked, blocks)).latest() for blocks in (first, second))
    positions = {each: row for row, each in enumerate(theirs.ids)}
    matches = np.array([positions.get(each, -1) for each in ours.ids])
    one, other = ours.values[matches >= 0], theirs.values[matches[matches >= 0]]
    actual = slice(-len(manifest.targets or [manifest.target]), None)
    usable = (one[:, actual] == other[:, actual]).all(axis=1)
    usable &= np.isfinite(one).all(axis=1) & np.isfinite(other).all(axis=1)
    if not usable.any():
        return None
    return JudgedAnswers.of(manifest, one[usable]), JudgedAnswers.of(manifest, other[usable])
