"""Compares a new version with the live one, on rows that neither learned from."""

import math
from typing import NamedTuple

from modelkiln.models.artifact.manifest import Manifest, Scores
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.task import Target
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.models.monitoring.significance import CONFIDENCE, ROUNDING, jackknife, tie_tolerance


class Contender(NamedTuple):
    """A version, and its outputs for the rows on which it is compared."""

    manifest: Manifest
    outputs: Batch

    def take(self, rows: slice | Array) -> "Contender":
        return Contender(self.manifest, take_rows(self.outputs, rows))

    def scores(self, target: Target, rows: slice | Array = slice(None)) -> Scores:
        return target.take(rows).evaluate(take_rows(self.outputs, rows), self.manifest.class_costs)


def compare_answers(
    metric: Metric,
    target: Target,
    new: Contender,
    live: Contender,
    live_version: int,
    units: Array | None = None,
) -> Comparison:
    """Compare two versions on the same rows, of which there may be none. `units` are as for `jackknife`."""
    if not len(target):
        no_scores: Scores = {"rows": 0, metric.name: None}
        return compare_scores(metric, no_scores, no_scores, math.inf, live_version, live.manifest)

    def lead_of_live(some: Array) -> float:
        return metric.signed(live.scores(target, some)) - metric.signed(new.scores(target, some))

    margin = jackknife(lead_of_live, len(target), units).margin(CONFIDENCE)
    return compare_scores(
        metric, new.scores(target), live.scores(target), margin, live_version, live.manifest
    )


def compare_scores(
    metric: Metric, new: Scores, old: Scores, margin: float, live_version: int, live: Manifest
) -> Comparison:
    """Compare two versions' metrics, whose difference has that margin of error."""
    gain = metric.signed(new) - metric.signed(old)  # not a number where neither is defined
    return Comparison(
        metric=metric.name,
        new=new[metric.name],
        live=old[metric.name],
        better=gain > ROUNDING * abs(new[metric.name] or 0),
        worse=-gain > max(margin, tie_tolerance(metric, old, live.metrics.baseline)),
        live_version=live_version,
        rows=new["rows"],
        rows_left_out=None,
    )
