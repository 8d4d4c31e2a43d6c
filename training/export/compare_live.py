"""Compares a new model with the live one, on test rows that neither was trained on."""

import math

import numpy as np
import pandas as pd

from modelkiln.models.artifact.manifest import Manifest, Scores
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.jobs.recipe import Metric
from modelkiln.training.core.fingerprints import fingerprints
from modelkiln.training.core.job_spec import JobSpec, LiveVersion
from modelkiln.training.core.metrics import merit, score
from modelkiln.training.core.rows import Examples, Split
from modelkiln.training.core.significance import margin_of_luck

ROUNDING = 1e-9  # of the figure: a smaller gain is the same model, summed in another order
CONFIDENCE = 0.99
TIE = 0.04  # of the error; half as much of its square root


def compare_with_live(
    order: JobSpec, manifest: Manifest, split: Split, test: Examples, answers: Batch
) -> Comparison | None:
    """`answers` are those of the fit that never saw `test`. Both go by the manifest's classes."""
    rival, metric = order.rival, order.plan.metric
    if not (rival and rival.onnx and metric) or what_would_break(manifest, rival.manifest):
        return None
    if order.recipe.promote == "unless_worse" and not _is_fair(manifest, split, rival):
        return None
    classes, live, left_out = manifest.classes or [], rival.manifest, None

    def ours(rows: Array) -> Scores:
        return score(take_rows(answers, rows), test.y[rows], classes, manifest.class_costs)

    if (lacking := _lacking_columns(test, manifest, live)) and live.metrics.test:
        # The live version cannot be run as it is meant to be, so its own test figure stands for it.
        rows, recorded = np.arange(len(test)), live.metrics.test
        luck = margin_of_luck(lambda some: merit(ours(some), metric), len(test), test.ties, CONFIDENCE)
        luck *= math.sqrt(1 + len(test) / recorded["rows"])
        return _comparison(ours(rows), recorded, luck, metric, rival, None).model_copy(
            update={"lacking": lacking}
        )

    rows = np.arange(len(test))
    if rival.seen:
        prints = (fingerprints(examples.inputs.values()) for examples in (test, split.train))
        rows = np.flatnonzero(unseen(*prints, seen=np.load(rival.seen)))
        left_out = len(test) - len(rows)
    if not len(rows):
        return Comparison(
            metric=metric,
            new=None,
            live=None,
            better=False,
            live_version=rival.number,
            rows=0,
            rows_left_out=left_out,
        )
    fresh = test.take(rows)
    live_answers = Runtime(rival.onnx.read_bytes(), row_bytes=live.row_bytes).run(fresh.inputs, list(answers))

    def theirs(some: Array) -> Scores:
        return score(take_rows(live_answers, some), fresh.y[some], classes, live.class_costs)

    def lead_of_live(some: Array) -> float:
        return merit(theirs(some), metric) - merit(ours(rows[some]), metric)

    luck = margin_of_luck(lead_of_live, len(rows), fresh.ties, CONFIDENCE)
    return _comparison(ours(rows), theirs(np.arange(len(rows))), luck, metric, rival, left_out)


def _comparison(
    ours: Scores, theirs: Scores, luck: float, metric: Metric, rival: LiveVersion, left_out: int | None
) -> Comparison:
    gain = merit(ours, metric) - merit(theirs, metric)
    return Comparison(
        metric=metric,
        new=ours[metric],
        live=theirs[metric],
        better=gain > ROUNDING * abs(ours[metric] or 0),
        worse=-gain > max(luck, _negligible(theirs, metric, rival.manifest)),
        live_version=rival.number,
        rows=ours["rows"],
        rows_left_out=left_out,
    )


def _negligible(scores: Scores, metric: Metric, live: Manifest) -> float:
    """The largest loss that counts as a tie. Which rows a model happened to learn from is luck too."""
    if metric in ("rmse", "mae"):
        # Two exact fits differ by their rounding, which is measured against the target's spread.
        spread = (live.metrics.baseline or scores)[metric]
        return float(TIE / 2 * scores[metric] + 1e-6 * spread)
    error = scores[metric] if metric == "log_loss" else 1 - (scores[metric] or 0)
    return float(TIE * error + (0.002 if live.classes else 1e-12))


def _is_fair(new: Manifest, split: Split, rival: LiveVersion) -> bool:
    """Whether a loss would show that the new version is worse, and not only that the live one knew more."""
    if not rival.seen:  # an imported version may have learned any of the rows
        return False
    if not (new.refit and split.order_by and split.train.ties.units is not None):
        return True
    ranges = {column.name: column.range[1] for column in rival.manifest.signature.inputs if column.range}
    live_until = (ranges | rival.manifest.learned_until).get(split.order_by, -math.inf)
    return bool(split.train.ties.units.max() >= live_until)


def _lacking_columns(test: Examples, new: Manifest, live: Manifest) -> list[str]:
    """The columns that the live version uses, and for which the new data has no value at all."""
    signature, blank = new.signature, []
    if signature.numbers:
        blank += np.isnan(test.inputs[NUMBERS]).all(axis=0).tolist()
    if signature.strings:
        blank += (test.inputs[STRINGS] == "").all(axis=0).tolist()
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
