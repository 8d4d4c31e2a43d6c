"""Compares a new model with the live one, on test rows that neither was trained on."""

import math
from functools import partial

import numpy as np
import pandas as pd

from modelkiln.models.artifact.manifest import Manifest, Scores
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.jobs.task import Target
from modelkiln.models.monitoring.metrics import Metric
from modelkiln.models.monitoring.significance import CONFIDENCE, ROUNDING, jackknife, tie_tolerance
from modelkiln.training.core.job_spec import JobSpec, LiveVersion
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.export.evaluation import Evaluation


def compare_with_live(
    spec: JobSpec, manifest: Manifest, split: Split, evaluation: Evaluation
) -> Comparison | None:
    """Both versions' metric on the test rows; None where no fair comparison is possible or wanted."""
    live, metric, test = spec.live, spec.metric, evaluation.rows
    if not (live and live.onnx and metric and split.test) or what_would_break(manifest, live.manifest):
        return None
    if spec.recipe.promote == "unless_worse" and not _is_fair(manifest, split, live):
        return None
    new_scores = partial(_evaluate, manifest, test.target, evaluation.outputs)
    rows = np.arange(len(test))

    lacking, recorded = _lacking_columns(test, manifest, live.manifest), live.manifest.metrics.test
    if lacking and recorded:
        # The live version cannot be run as it is meant to be, so its own test metrics stand for it.
        error = jackknife(lambda some: metric.signed(new_scores(some)), len(test), test.splitter.units)
        margin = error.margin(CONFIDENCE) * math.sqrt(1 + len(test) / recorded["rows"])
        comparison = _comparison(new_scores(rows), recorded, margin, metric, live, None)
        return comparison.model_copy(update={"lacking": lacking})

    left_out = None
    if live.seen:
        rows = np.flatnonzero(unseen(test.fingerprints(), split.train.fingerprints(), np.load(live.seen)))
        left_out = len(test) - len(rows)
    if not len(rows):
        no_scores: Scores = {"rows": 0, metric.name: None}
        return _comparison(no_scores, no_scores, math.inf, metric, live, left_out)
    fresh = test.take(rows)
    runtime = Runtime(live.onnx.read_bytes(), row_bytes=live.manifest.row_bytes)
    live_scores = partial(
        _evaluate, live.manifest, fresh.target, runtime.run(fresh.inputs, split.task.outputs)
    )

    def lead_of_live(some: Array) -> float:
        return metric.signed(live_scores(some)) - metric.signed(new_scores(rows[some]))

    margin = jackknife(lead_of_live, len(fresh), fresh.splitter.units).margin(CONFIDENCE)
    return _comparison(new_scores(rows), live_scores(np.arange(len(rows))), margin, metric, live, left_out)


def _evaluate(manifest: Manifest, target: Target, outputs: Batch, rows: Array) -> Scores:
    return target.take(rows).evaluate(take_rows(outputs, rows), manifest.class_costs)


def _comparison(
    new: Scores, old: Scores, margin: float, metric: Metric, live: LiveVersion, left_out: int | None
) -> Comparison:
    gain = metric.signed(new) - metric.signed(old)  # not a number where neither is defined
    return Comparison(
        metric=metric.name,
        new=new[metric.name],
        live=old[metric.name],
        better=gain > ROUNDING * abs(new[metric.name] or 0),
        worse=-gain > max(margin, tie_tolerance(metric, old, live.manifest.metrics.baseline)),
        live_version=live.number,
        rows=new["rows"],
        rows_left_out=left_out,
    )


def _is_fair(new: Manifest, split: Split, live: LiveVersion) -> bool:
    """Whether a loss would show that the new version is worse, and not only that the live one knew more."""
    if not live.seen:  # an imported version may have learned any of the rows
        return False
    if not (new.refit and split.order_by):
        return True
    ranges = {column.name: column.range[1] for column in live.manifest.signature.inputs if column.range}
    live_until = (ranges | live.manifest.learned_until).get(split.order_by, -math.inf)
    return split.train.splitter.latest >= live_until


def _lacking_columns(test: Rows, new: Manifest, live: Manifest) -> list[str]:
    """The columns that the live version uses, and for which the new data has no value at all."""
    signature, blank = new.signature, []
    if signature.numbers:
        blank += [np.isnan(values).all() for values in test.inputs[NUMBERS].T]
    if signature.strings:
        blank += [(values == "").all() for values in test.inputs[STRINGS].T]
    used = {column.name for column in live.signature.inputs if not column.unused}
    columns = zip(signature.numbers + signature.strings, blank, strict=True)
    return [column.name for column, is_blank in columns if is_blank and column.unused and column.name in used]


def unseen(test: Array, train: Array, seen: Array) -> Array:
    """Which test rows the live model was not trained on, by the three sets' fingerprints.

    Rows with few possible values repeat by chance, so copies are counted: where today's data has a row ten
    times and the live model saw it eight times, two copies are new to it.
    """
    rows = pd.Series(test)

    def copies(among: Array) -> Array:
        return np.asarray(pd.Series(among).value_counts().reindex(test, fill_value=0))

    return np.asarray(rows.groupby(rows).cumcount() < copies(test) + copies(train) - copies(seen))
