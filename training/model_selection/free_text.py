"""Keeps each column of free text beside the others only if it improves validation."""

import time
from dataclasses import replace

from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.models.jobs.columns import USE_ANYWAY, left_out
from modelkiln.models.jobs.recipe import DEFAULT_METRICS
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.metrics import merit, score
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Split
from modelkiln.training.core.significance import margin_of_luck
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.model_selection.cross_validation import Folds
from modelkiln.training.preparation.inputs import live_inputs

ROWS, FOLDS = 2000, 3
CONFIDENCE, LEAST_GAIN = 0.95, 0.01
TIME_SHARE = 0.4


def choose_texts(order: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> Split:
    """The split without the optional text columns that do not help. They are added one at a time."""
    signature = split.signature
    names = [c.name for c in signature.inputs if c.name in order.plan.optional_texts]
    if not names:
        return split
    monitor.progress(0, "trying free text")
    judge, dropped = _Judge(order, fitter, split, monitor), set(names)
    best = judge.answers_without(dropped)
    for name in names:
        answers = judge.answers_without(dropped - {name}) if best else {}
        if answers and judge.is_better(answers, best):
            best, dropped = answers, dropped - {name}
            message = f"The words of {quote(name)} improved validation, so the model takes that column too."
            monitor.warn("text_used", message, name)
        else:
            cause = (
                "did not improve validation"
                if answers
                else "could not be validated, for lack of words or time"
            )
            monitor.warnings.append(left_out(name, f"it is free text, and {cause}. {USE_ANYWAY}"))
    live = live_inputs(order)
    inputs = [
        column
        for column in _ignoring(signature.inputs, dropped)
        if column.name in live or column.name not in dropped
    ]
    return split.taking(Signature(inputs=inputs, reading=signature.reading))


def _ignoring(inputs: list[Input], names: set[str]) -> list[Input]:
    return [
        column.model_copy(update={"unused": True}) if column.name in names else column for column in inputs
    ]


class _Judge:
    """Cross-validates the algorithm that was named, or for `auto` a linear one, on a sample of the rows."""

    def __init__(self, order: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> None:
        entry, classes, now = order.recipe.entry(), split.classes, time.monotonic()
        if isinstance(entry, Auto):
            entry = Logistic() if classes else LeastSquares(ridge=1)
        self._candidate = Candidate(entry, order.recipe.preprocess)
        # Calibrated probabilities show what the words tell, also where they change no label.
        self._fitter = replace(fitter, recalibrates=bool(classes))
        self._metric = DEFAULT_METRICS[order.plan.task]
        self._rows = split.train.sample(ROWS, classes, fitter.seed)
        self._parts = self._rows.ties.folds(self._rows.strata(classes), FOLDS, fitter.seed)
        self._deadline, self._threads = now + TIME_SHARE * (monitor.deadline - now), order.threads

    def answers_without(self, names: set[str]) -> Batch:
        """The out-of-fold answers of a model that ignores these columns; none if it cannot be fitted."""
        signature = self._fitter.signature
        fitter = replace(
            self._fitter,
            signature=Signature(inputs=_ignoring(signature.inputs, names), reading=signature.reading),
        )
        folds = Folds(fitter, self._rows, self._parts, self._metric)
        if not len(folds):
            return {}
        self._held = folds.held
        return folds.run_with_answers(
            self._candidate, Monitor(), deadline=self._deadline, workers=self._threads
        )[1]

    def is_better(self, answers: Batch, others: Batch) -> bool:
        held, classes, metric = self._held, self._fitter.classes, self._metric

        def gain(rows: Array | slice) -> float:
            ours, theirs = (score(take_rows(each, rows), held.y[rows], classes) for each in (answers, others))
            return merit(ours, metric) - merit(theirs, metric)

        least = LEAST_GAIN * score(others, held.y, classes)[metric]
        return bool(gain(slice(None)) > max(least, margin_of_luck(gain, len(held), held.ties, CONFIDENCE)))
