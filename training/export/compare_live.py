"""Compares a new model with the live one, on test rows that neither was trained on."""

import math

import numpy as np

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.evaluation.comparison import Contender, compare_answers, compare_scores
from modelkiln.models.evaluation.fingerprints import unseen
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.monitoring.significance import CONFIDENCE, jackknife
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
    new = Contender(manifest, evaluation.outputs)

    lacking, recorded = _lacking_columns(test, manifest, live.manifest), live.manifest.metrics.test
    if lacking and recorded:
        recorded = {metric.name: None} | recorded  # a version may be older than the metric
        # The live version cannot be run as it is meant to be, so its own test metrics stand for it.
        error = jackknife(
            lambda some: metric.signed(new.scores(test.target, some)), len(test), test.splitter.units
        )
        margin = error.margin(CONFIDENCE) * math.sqrt(1 + len(test) / recorded["rows"])
        comparison = compare_scores(
            metric, new.scores(test.target), recorded, margin, live.number, live.manifest
        )
        return comparison.model_copy(update={"lacking": lacking})

    rows, left_out = np.arange(len(test)), None
    if live.seen:
        rows = np.flatnonzero(unseen(test.fingerprints(), split.train.fingerprints(), np.load(live.seen)))
        left_out = len(test) - len(rows)
    fresh = test.take(rows)
    runtime = Runtime(live.onnx.read_bytes(), row_bytes=live.manifest.row_bytes, threads=spec.threads)
    old = Contender(live.manifest, runtime.run(fresh.inputs, split.task.outputs) if len(rows) else {})
    comparison = compare_answers(metric, fresh.target, new.take(rows), old, live.number, fresh.splitter.units)
    return comparison.model_copy(update={"rows_left_out": left_out})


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
