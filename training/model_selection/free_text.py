"""Keeps each column of free text beside the others only if it improves validation."""

import time
from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.jobs.columns import USE_ANYWAY, left_out
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.jobs.task import Classification
from modelkiln.models.monitoring.significance import jackknife
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Split
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.model_selection.cross_validation import Attempt, CrossValidator
from modelkiln.training.preparation.inputs import live_inputs

ROWS, FOLDS = 2000, 3
CONFIDENCE, MIN_GAIN = 0.95, 0.01
TIME_SHARE = 0.4


def select_text_columns(spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> Split:
    """The split without the optional text columns that do not help, by forward selection."""
    names = [column.name for column in split.signature.inputs if column.name in spec.plan.optional_texts]
    if not names:
        return split
    monitor.progress(0, "trying free text")
    validator, dropped = _TextValidator(spec, fitter, split, monitor), set(names)
    best = validator.predict_without(dropped)
    for name in names:
        outputs = validator.predict_without(dropped - {name}) if best else {}
        if outputs and validator.is_better(outputs, best):
            best, dropped = outputs, dropped - {name}
            message = f"The words of {quote(name)} improved validation, so the model takes that column too."
            monitor.warn("text_used", message, name)
        else:
            cause = "could not be validated, for lack of words or time"
            if outputs:
                cause = "did not improve validation"
            monitor.warnings.append(left_out(name, f"it is free text, and {cause}. {USE_ANYWAY}"))
    gone = dropped - live_inputs(spec).keys()  # one that the live version takes stays an input
    inputs = [column for column in _ignoring(split.signature, dropped).inputs if column.name not in gone]
    return split.with_signature(Signature(inputs=inputs, reading=split.signature.reading))


def _ignoring(signature: Signature, names: set[str]) -> Signature:
    inputs = [c.model_copy(update={"unused": True}) if c.name in names else c for c in signature.inputs]
    return Signature(inputs=inputs, reading=signature.reading)


class _TextValidator:
    """Cross-validates the algorithm that was named, or for `auto` a linear one, on a sample of the rows."""

    def __init__(self, spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> None:
        entry, classifies, now = spec.recipe.entry(), isinstance(split.task, Classification), time.monotonic()
        if isinstance(entry, Auto):
            entry = Logistic() if classifies else LeastSquares(ridge=1)
        self._candidate = Candidate(entry, spec.recipe.preprocess)
        # Calibrated probabilities show what the words tell, also where they change no label.
        self._fitter = replace(fitter, recalibrates=classifies)
        assert split.task.default_metric
        self._metric = split.task.default_metric
        self._rows = split.train.sample(ROWS, fitter.seed)
        self._parts = self._rows.folds(FOLDS, fitter.seed)
        self._deadline, self._threads = now + TIME_SHARE * (monitor.deadline - now), spec.threads

    def predict_without(self, names: set[str]) -> Batch:
        """The out-of-fold predictions of a model that ignores these columns; none if it cannot be fitted."""
        fitter = replace(self._fitter, signature=_ignoring(self._fitter.signature, names))
        folds = CrossValidator(fitter, self._rows, self._parts, self._metric)
        if not len(folds):
            return {}
        self._held = self._rows.take(folds.held)
        (trial,) = folds.run([Attempt(self._candidate, self._deadline)], Monitor(), workers=self._threads)
        return trial.outputs

    def is_better(self, outputs: Batch, others: Batch) -> bool:
        """Whether these predictions beat the others by enough to matter, and by more than chance."""
        held, everything = self._held, np.arange(len(self._held))

        def objective(predictions: Batch, rows: Array) -> float:
            return self._metric.signed(held.target.take(rows).evaluate(take_rows(predictions, rows)))

        def gain(rows: Array) -> float:
            return objective(outputs, rows) - objective(others, rows)

        least = MIN_GAIN * abs(objective(others, everything))
        margin = jackknife(gain, len(held), held.splitter.units).margin(CONFIDENCE)
        return gain(everything) > max(least, margin)
