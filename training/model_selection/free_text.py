"""Settles by validation what becomes of free text: which columns stay, and whether an encoder reads them."""

import time
from dataclasses import dataclass, field, replace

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
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.features.embeddings import VARIANCE
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.model_selection.cross_validation import Attempt, CrossValidator
from modelkiln.training.preparation.encoder import encode_rows
from modelkiln.training.preparation.inputs import live_inputs
from modelkiln.training.pretrained.embedder import encoded_cells

ROWS, FOLDS = 2000, 3
CONFIDENCE, MIN_GAIN = 0.95, 0.01
TIME_SHARE = 0.4


@dataclass
class _Selection:
    """The optional columns that one way of reading text has no use for, and how well it does."""

    outputs: Batch
    """Out of fold. Empty if no model could be fitted."""
    dropped: set[str]
    untried: set[str] = field(default_factory=set)


def select_text(spec: JobSpec, fitter: Fitter, split: Split, monitor: Monitor) -> tuple[Fitter, Split]:
    """Leave out the optional text columns that do not help, and an encoder that does no better than words."""
    names = [column.name for column in split.signature.inputs if column.name in spec.plan.optional_texts]
    on_trial = None if split.signature.image or spec.recipe.preprocess.encoder else fitter.embedder
    if not (names or on_trial):
        return fitter, split
    sample = split.train.sample(ROWS, fitter.seed)
    if on_trial:
        encode_rows(on_trial, split.signature, [sample], spec, monitor)
    monitor.progress(0, "trying free text")
    validator = _TextValidator(spec, fitter, sample, monitor)
    chosen = validator.select(names)
    if on_trial:
        encoded = validator.select(names, on_trial.entry.name)
        reads_text = encoded_cells(_ignoring(split.signature, encoded.dropped))
        if reads_text and (not chosen.outputs or validator.is_ahead(encoded.outputs, chosen.outputs)):
            chosen = encoded
        else:
            message = (
                f"The encoder {quote(on_trial.entry.name)} did not improve validation, so it was not kept."
            )
            monitor.warn("encoder_dropped", message)
            fitter = replace(fitter, embedder=None)
    _tell(names, chosen, monitor)
    gone = chosen.dropped - live_inputs(spec).keys()  # one that the live version takes stays an input
    inputs = [
        column for column in _ignoring(split.signature, chosen.dropped).inputs if column.name not in gone
    ]
    split = split.with_signature(Signature(inputs=inputs, reading=split.signature.reading))
    return replace(fitter, signature=split.signature), split


def _tell(names: list[str], chosen: _Selection, monitor: Monitor) -> None:
    for name in names:
        if name not in chosen.dropped:
            message = f"The words of {quote(name)} improved validation, so the model takes that column too."
            monitor.warn("text_used", message, name)
            continue
        cause = "did not improve validation"
        if name in chosen.untried:
            cause = "could not be validated, for lack of words or time"
        monitor.warnings.append(left_out(name, f"it is free text, and {cause}. {USE_ANYWAY}"))


def _ignoring(signature: Signature, names: set[str]) -> Signature:
    inputs = [c.model_copy(update={"unused": True}) if c.name in names else c for c in signature.inputs]
    return Signature(inputs=inputs, reading=signature.reading)


class _TextValidator:
    """Cross-validates the algorithm that was named, or for `auto` a linear one, on a sample of the rows."""

    def __init__(self, spec: JobSpec, fitter: Fitter, rows: Rows, monitor: Monitor) -> None:
        task, now = rows.target.task, time.monotonic()
        self._recipe, self._rows, self._classifies = spec.recipe, rows, isinstance(task, Classification)
        # Calibrated probabilities show what the words tell, also where they change no label.
        self._fitter = replace(fitter, recalibrates=self._classifies)
        assert task.default_metric
        self._metric = task.default_metric
        self._parts = rows.folds(FOLDS, fitter.seed)
        self._deadline, self._threads = now + TIME_SHARE * (monitor.deadline - now), spec.threads

    def select(self, names: list[str], encoder: str | None = None) -> _Selection:
        """Forward selection among these columns, read by this encoder or else by their words."""
        candidate = self._candidate(encoder)
        best = _Selection(self._predict_without(candidate, set(names)), set(names))
        for name in names:
            outputs = self._predict_without(candidate, best.dropped - {name}) if best.outputs else {}
            if not outputs:
                best.untried.add(name)
            elif self._is_better(outputs, best.outputs):
                best = replace(best, outputs=outputs, dropped=best.dropped - {name})
        return best

    def _candidate(self, encoder: str | None) -> Candidate:
        entry = self._recipe.entry()
        if isinstance(entry, Auto):
            # A text's words have a variance of about 1 together, so this ridge is as strong for both.
            entry = Logistic() if self._classifies else LeastSquares(ridge=VARIANCE if encoder else 1)
        return Candidate(entry, self._recipe.preprocess.model_copy(update={"encoder": encoder}))

    def _predict_without(self, candidate: Candidate, names: set[str]) -> Batch:
        """The out-of-fold predictions of a model that ignores these columns; none if it cannot be fitted."""
        fitter = replace(self._fitter, signature=_ignoring(self._fitter.signature, names))
        folds = CrossValidator(fitter, self._rows, self._parts, self._metric)
        if not len(folds):
            return {}
        self._held = self._rows.take(folds.held)
        (trial,) = folds.run([Attempt(candidate, self._deadline)], Monitor(), workers=self._threads)
        return trial.outputs

    def _objective(self, predictions: Batch, rows: Array | slice = slice(None)) -> float:
        return self._metric.signed(self._held.target.take(rows).evaluate(take_rows(predictions, rows)))

    def is_ahead(self, outputs: Batch, others: Batch) -> bool:
        """Whether these predictions beat the others by enough to matter."""
        theirs = self._objective(others)
        return bool(outputs) and self._objective(outputs) - theirs > MIN_GAIN * abs(theirs)

    def _is_better(self, outputs: Batch, others: Batch) -> bool:
        """Whether they are ahead, and by more than chance."""

        def gain(rows: Array) -> float:
            return self._objective(outputs, rows) - self._objective(others, rows)

        held = self._held
        margin = jackknife(gain, len(held), held.splitter.units).margin(CONFIDENCE)
        return self.is_ahead(outputs, others) and gain(np.arange(len(held))) > margin
