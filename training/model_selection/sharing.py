"""A search's trials as files, so that other workers can run some of them, and a killed search can resume.

A trial's file has its figures and predictions. Its models would need a pickle, so the few that are published
are fitted once more. Its name is a hash of all that decides it, so the wrong one is never taken.
"""

import contextlib
import hashlib
import json
import math
import threading
import time
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.array_files import load_arrays, save_arrays
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Batch
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.models.jobs.task import Target, Task, make_task
from modelkiln.models.monitoring.metrics import METRICS
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.search_folder import FOLDS_SUFFIX, TRIAL_SUFFIX, Offer, SearchFolder, TrialSpec
from modelkiln.training.core.splits import Splitter
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.fitting.recalibration import Recalibration
from modelkiln.training.model_selection.cross_validation import Attempt, CrossValidator, Trial

_PLAIN_FIELDS = "validation", "train", "objective", "seconds", "costs", "rounds", "was_cut_short"
_FITTER_FIELDS = "seed", "device", "costs", "recalibrates"
_KEPT, _HELD = 1, 2  # a row's part in a fold
_UNLABELLED, _INPUT = "unlabelled.", "input."


class SharedTrials:
    """One search's side of its `SearchFolder`. A full disk only ends the sharing."""

    def __init__(self, folder: SearchFolder, folds: CrossValidator) -> None:
        self._folder, self._folds = folder, folds
        self._unoffered: list[Offer] = []
        self._lock = threading.Lock()

    def offer(self, attempts: list[Attempt], workers: int) -> None:
        """Let other workers take any of these, in place of those that were offered before."""
        to_epoch = time.time() - time.monotonic()
        self._unoffered = [
            Offer(
                trial_file=self._trial_file(each.candidate),
                folds_file=self._folds_file,
                candidate=_as_json(each.candidate),
                is_network=each.candidate.entry.is_network,
                most_threads=workers,
                until=each.deadline + to_epoch if each.deadline < math.inf else None,
                least_seconds=each.least_seconds,
                share=each.share,
            )
            for each in attempts
            if self._may_move(each.candidate)
        ]

    def find(self, candidate: Candidate) -> Trial | None:
        """The candidate's trial, if another worker or an earlier attempt has finished it."""
        self._send_offers()  # it is called before each fold, so a worker that starts late soon has work
        file = self._folder.path / self._trial_file(candidate)
        return _load_trial(file, candidate, self._folds) if file.exists() else None

    def add(self, trial: Trial) -> None:
        with contextlib.suppress(OSError), self._folder.writing(self._trial_file(trial.candidate)) as draft:
            _save_trial(trial, draft, self._folds)

    def _send_offers(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not (self._unoffered and self._folder.wants_offers):
                return
            offers, self._unoffered = self._unoffered, []
            if not (self._folder.path / self._folds_file).exists():
                with self._folder.writing(self._folds_file) as draft:
                    _save_folds(self._folds, draft)
            self._folder.offer(offers)

    def _may_move(self, candidate: Candidate) -> bool:
        """Whether another worker would save this one any time.

        `auto` publishes a network as its folds' models. An encoder's features, and the base of `fine_tune`,
        are kept in this process.
        """
        if candidate.preprocess.encoder_name or self._folds.fitter.base:
            return False
        return not candidate.entry.is_network or (
            not self._folds.bagging and self._folds.fitter.device == "cpu"
        )

    @cached_property
    def _folds_file(self) -> str:
        """A job's dataset is fixed, but another attempt may take other rows or columns of it."""
        return _hash([_settings(self._folds), len(self._folds.rows), self._folds.fold_sizes]) + FOLDS_SUFFIX

    def _trial_file(self, candidate: Candidate) -> str:
        return _hash([self._folds_file, _as_json(candidate)]) + TRIAL_SUFFIX


def run_offered_trial(spec: TrialSpec) -> None:
    """Run another worker's trial, and leave its file in the folder unless it was too late to finish."""
    offer, folder = spec.offer, SearchFolder(spec.folder)
    folds = _load_folds(folder.path / offer.folds_file)
    deadline = math.inf if offer.until is None else offer.until - time.time() + time.monotonic()
    attempt = Attempt(_candidate_of(offer.candidate), deadline, offer.least_seconds, offer.share)
    (trial,) = folds.run([attempt], Monitor(), workers=min(spec.threads, offer.most_threads))
    if trial.validation or trial.error:
        with folder.writing(offer.trial_file) as draft:
            _save_trial(trial, draft, folds)


def _hash(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _as_json(candidate: Candidate) -> dict[str, Any]:
    return {
        "algorithm": candidate.entry.name,
        "params": candidate.entry.model_dump(mode="json", exclude_unset=True),
        "preprocess": candidate.preprocess.model_dump(mode="json"),
    }


def _candidate_of(values: dict[str, Any]) -> Candidate:
    return Candidate(
        CATALOG[values["algorithm"]].parse(values["params"]), Preprocess.parse(values["preprocess"])
    )


def _save_trial(trial: Trial, path: Path, folds: CrossValidator) -> None:
    notes = {name: getattr(trial, name) for name in _PLAIN_FIELDS} | {
        "error": trial.error and {"detail": trial.error.detail, "code": trial.error.code},
        "recalibration": trial.recalibration and vars(trial.recalibration),
    }
    save_arrays(path, notes, trial.outputs if folds.bagging else {})  # only `auto` blends


def _load_trial(path: Path, candidate: Candidate, folds: CrossValidator) -> Trial:
    notes, outputs = load_arrays(path)
    trial = Trial(candidate, outputs=outputs, **{name: notes[name] for name in _PLAIN_FIELDS})
    if notes["error"]:
        trial.error = Invalid(**notes["error"])
    if found := notes["recalibration"]:
        trial.recalibration = Recalibration(found["slope"], np.array(found["biases"]))
    # Fits that the clock has stopped cannot be repeated.
    trial.awaits_models = folds.bagging and not (trial.error or trial.was_cut_short)
    return trial


def _settings(folds: CrossValidator) -> dict[str, Any]:
    return {
        "signature": folds.fitter.signature.model_dump(mode="json"),
        "fitter": {name: getattr(folds.fitter, name) for name in _FITTER_FIELDS},
        "task": {field.name: getattr(folds.task, field.name) for field in fields(Task)},
        "metric": folds.metric.name,
        "bagging": folds.bagging,
        "ordered": folds.rows.splitter.ordered,
    }


def _save_folds(folds: CrossValidator, path: Path) -> None:
    rows, roles = folds.rows, np.zeros((len(folds), len(folds.rows)), np.int8)
    for role, (kept, held) in zip(roles, folds.parts, strict=True):
        role[kept], role[held] = _KEPT, _HELD
    unlabelled = _arrays_of(rows.unlabelled) if rows.unlabelled else {}
    arrays = _arrays_of(rows) | {_UNLABELLED + name: values for name, values in unlabelled.items()}
    save_arrays(path, _settings(folds), arrays | {"roles": roles})


def _load_folds(path: Path) -> CrossValidator:
    settings, arrays = load_arrays(path)
    task, ordered = make_task(**settings["task"]), settings["ordered"]
    rows = _rows_of(arrays, task, ordered)
    if unlabelled := _under(_UNLABELLED, arrays):
        rows.unlabelled = _rows_of(unlabelled, task, ordered)
    fitter = Fitter(Signature.model_validate(settings["signature"]), **settings["fitter"])
    parts = [(np.flatnonzero(role == _KEPT), np.flatnonzero(role == _HELD)) for role in arrays["roles"]]
    return CrossValidator(fitter, rows, parts, METRICS[settings["metric"]], bagging=settings["bagging"])


def _arrays_of(rows: Rows) -> Batch:
    others = {"y": rows.target.y, "weights": rows.target.weights, "units": rows.splitter.units}
    inputs = {_INPUT + name: values for name, values in rows.inputs.items()}
    return inputs | {name: values for name, values in others.items() if values is not None}


def _rows_of(arrays: Batch, task: Task, ordered: bool) -> Rows:
    target = Target(task, arrays["y"], arrays.get("weights"))
    return Rows(_under(_INPUT, arrays), target, Splitter(arrays.get("units"), ordered))


def _under(prefix: str, arrays: Batch) -> Batch:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
