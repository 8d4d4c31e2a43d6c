"""A job's steps, from its dataset to a checked artifact."""

import platform
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version

import numpy as np
import onnxruntime

from modelkiln.models.artifact.manifest import PROBABILITIES, Lineage, Manifest, Sampler
from modelkiln.models.artifact.report_data import ReportData
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.jobs.job import Comparison
from modelkiln.training.core.fingerprints import fingerprints
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples, Split
from modelkiln.training.diagnostics import split_warnings as diagnostics
from modelkiln.training.diagnostics.leakage import warn_of_leaks
from modelkiln.training.diagnostics.overfitting import warn_of_fit
from modelkiln.training.export.compare_live import compare_with_live
from modelkiln.training.export.drift_profile import profile_of
from modelkiln.training.export.input_summary import describe_inputs, make_example
from modelkiln.training.export.measurement import Measurement, export_and_check, measure
from modelkiln.training.export.onnx_and_pickle import Export, portable_pickle
from modelkiln.training.export.privacy import take_census, warn_of_training_rows
from modelkiln.training.export.report_data import gather_evidence
from modelkiln.training.fitting.devices import on_device
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.model_selection.free_text import choose_texts
from modelkiln.training.model_selection.select import Fitted, fit_chosen, fit_on_all_rows
from modelkiln.training.preparation.holdout import split_dataset


@dataclass
class Artifacts:
    manifest: Manifest
    onnx: bytes
    pickle: bytes
    seen: Array
    """The fingerprints of the training rows, for supervised work."""
    evidence: ReportData
    comparison: Comparison | None


def train_model(order: JobSpec, monitor: Monitor) -> Artifacts:
    return on_device(order.recipe, monitor, partial(_train_model, order, monitor))


def _train_model(order: JobSpec, monitor: Monitor, device: str) -> Artifacts:
    recipe, plan, supervised = order.recipe, order.plan, order.plan.metric is not None
    monitor.progress(0, "preparing")
    split = split_dataset(order, monitor)
    recalibrates = recipe.algorithm == "auto" and plan.task == "classification"
    fitter = Fitter(
        split.signature, plan.task, split.classes, recipe.seed, device, recipe.costs, recalibrates
    )
    split = choose_texts(order, fitter, split, monitor)
    fitter = replace(fitter, signature=split.signature)
    if supervised:
        warn_of_leaks(split, monitor)
        diagnostics.warn_of_rare_classes(split, monitor)
        diagnostics.warn_of_repeated_rows(split, monitor)

    refit = split.test is not None and (split.order_by is not None if recipe.refit is None else recipe.refit)
    first = fit_chosen(order, fitter, split, monitor, refit=refit)
    fitted = fit_on_all_rows(first, order, fitter, split, monitor) if refit else first
    monitor.adopt(fitted.monitor)
    refit = fitted is not first

    monitor.progress(1, "checking")
    export = export_and_check(first.model, split, order)
    measurement = measure(first, export.runtime, split)
    if supervised:
        diagnostics.warn_of_weak_figures(measurement.metrics, monitor)
        warn_of_fit(first.model, export.runtime, split.train, measurement.metrics, monitor)
    if refit:
        export = export_and_check(fitted.model, split, order)
    warn_of_training_rows(fitted.model, fitted.examples, monitor)

    manifest = _manifest(order, split, fitted, export, measurement, monitor, device=device, refit=refit)
    rows, answers = _shown_rows(split, measurement.answers, refit=refit)
    return Artifacts(
        manifest=manifest,
        onnx=export.with_manifest(manifest),
        pickle=portable_pickle(fitted.model),
        seen=fingerprints(fitted.examples.inputs.values()) if supervised else np.empty(0, np.uint64),
        evidence=gather_evidence(
            fitted.model, rows, answers if refit else {}, manifest.warnings, monitor.history
        ),
        comparison=compare_with_live(order, manifest, split, rows, answers) if answers else None,
    )


def _shown_rows(split: Split, answers: Batch, *, refit: bool) -> tuple[Examples, Batch]:
    """The test rows (else the training rows) and the measured answers, by the published classes."""
    if not (split.test and refit):
        return split.test or split.train, answers
    if PROBABILITIES in answers:
        answers = {PROBABILITIES: split.for_all_classes(answers[PROBABILITIES], 0)}
    return replace(split.test, y=split.all_y[len(split.train) :]), answers


def _manifest(
    order: JobSpec,
    split: Split,
    fitted: Fitted,
    export: Export,
    measurement: Measurement,
    monitor: Monitor,
    *,
    device: str,
    refit: bool,
) -> Manifest:
    recipe, model, learned = order.recipe, fitted.model, fitted.examples
    entry, generator, details = model.entry, model.fit.generator, model.fit.details | fitted.choice.details
    if model.recalibration:
        details["calibration"] = {
            "slope": model.recalibration.slope,
            "biases": model.recalibration.biases.tolist(),
        }
    shares = (np.bincount(learned.y) / len(learned)).tolist() if split.classes else model.fit.clusters
    signature = describe_inputs(split.signature, learned.inputs, monitor)
    latest = (split.test if refit and split.test else split.train).ties.units
    return Manifest(
        algorithm=entry.name,
        task=order.plan.task,
        operations=[operation for operation in entry.operations if generator or operation != "sample"],
        params=entry.model_dump(),
        signature=signature,
        target=order.plan.target,
        classes=model.classes or None,
        sampler=Sampler(noise=generator.noise, class_shares=shares) if generator else None,
        row_bytes=export.row_bytes,
        example=make_example(split.signature, learned.inputs),
        metrics=measurement.metrics,
        details=details,
        parity=export.parity,
        lineage=Lineage(
            request=recipe.model_dump(),
            dataset_sha256=order.dataset.sha256,
            test_dataset_sha256=order.test_dataset.sha256 if order.test_dataset else None,
            seed=recipe.seed,
            device=device if entry.is_network else "cpu",
            libraries=library_versions(),
        ),
        calibration=measurement.calibration,
        profile=None if model.fit.noise else profile_of(signature, learned.inputs),
        census=take_census(signature, learned.inputs),
        warnings=order.plan.warnings + monitor.warnings,
        costs=dict(zip(map(label_text, model.classes), model.costs, strict=True)) if model.costs else None,
        refit=refit,
        learned_until={split.order_by: latest.max()}
        if split.order_by and latest is not None and latest.max() > -np.inf
        else {},
    )


@cache
def library_versions() -> dict[str, str]:
    names = "modelkiln", "numpy", "scipy", "scikit-learn", "torch", "onnx"
    return {"python": platform.python_version(), "onnxruntime": onnxruntime.__version__} | {
        name: version(name) for name in names
    }
