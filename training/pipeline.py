"""A job's steps, from its dataset to a checked artifact."""

import pkgutil
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version

import numpy as np
import onnxruntime

from modelkiln.models.artifact.manifest import Lineage, Manifest, Sampler
from modelkiln.models.artifact.onnx_walk import has_trees
from modelkiln.models.artifact.report_data import ReportData
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array
from modelkiln.models.evaluation.census import take_census
from modelkiln.models.evaluation.input_summary import describe_inputs, make_example, profile_of
from modelkiln.models.jobs.job import Comparison
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Split
from modelkiln.training.diagnostics.data_warnings import warn_of_split
from modelkiln.training.diagnostics.fit_warnings import warn_of_fit
from modelkiln.training.diagnostics.sample_quality import assess_samples
from modelkiln.training.export.compare_live import compare_with_live
from modelkiln.training.export.evaluation import Evaluation, evaluate, export_and_check, sample_report_data
from modelkiln.training.export.onnx_and_pickle import Export, portable_pickle
from modelkiln.training.export.privacy import warn_of_blank_identifiers, warn_of_training_rows
from modelkiln.training.fitting.devices import on_device
from modelkiln.training.fitting.ensemble import parts_of
from modelkiln.training.fitting.error_scale import ModelWithErrorScale
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.fitting.shapes import TargetShape
from modelkiln.training.model_selection.free_text import select_text
from modelkiln.training.model_selection.select import FinalFit, refit_on_all_rows, select_and_fit
from modelkiln.training.preparation.base import open_base, seen_by_base
from modelkiln.training.preparation.encoder import encode_split, open_encoder
from modelkiln.training.preparation.holdout import split_dataset


@dataclass
class Artifacts:
    """All that a job publishes."""

    manifest: Manifest
    onnx: bytes
    pickle: bytes
    seen: Array
    """The fingerprints of the training rows, for a supervised task."""
    report_data: ReportData
    comparison: Comparison | None


def train_model(spec: JobSpec, monitor: Monitor) -> Artifacts:
    """Run a job's steps on the device that it asks for."""
    steps = partial(_run_steps, spec, monitor)
    return on_device(spec.recipe.device, monitor, steps, networks=spec.plan.may_fit_network)


def _run_steps(spec: JobSpec, monitor: Monitor, device: str) -> Artifacts:
    recipe, automatic = spec.recipe, spec.recipe.is_automatic
    if spec.plan.task == "forecasting":
        # Its rows are windows and its test is a backtest, so its trainer takes the whole job.
        train: Callable[[JobSpec, Monitor], Artifacts] = pkgutil.resolve_name(recipe.entry().trainer)
        return train(spec, monitor)

    # Read the rows, set the test rows apart, and settle the input columns.
    monitor.progress(0, "preparing")
    split = split_dataset(spec, monitor)
    recalibrates = automatic and spec.plan.task == "classification"
    fitter = Fitter(split.signature, recipe.seed, device, recipe.costs, recalibrates)
    fitter.embedder, fitter.base = open_encoder(spec, split, monitor), open_base(spec, monitor)
    fitter, split = select_text(spec, fitter, split, monitor)
    if fitter.embedder:
        encode_split(fitter.embedder, split, spec, monitor)
    warn_of_split(split, spec.live, monitor)

    # Choose a model and fit it. A refit also learns from the test rows, so the first fit is the one tested.
    wants_refit = split.order_by is not None if recipe.refit is None else recipe.refit
    wants_refit = wants_refit and split.test is not None
    tested = select_and_fit(spec, fitter, split, monitor, refit=wants_refit)
    published = refit_on_all_rows(tested, spec, fitter, split, monitor) if wants_refit else tested
    monitor.adopt(published.monitor)
    shape = None
    if automatic and spec.plan.task == "regression":
        shape = TargetShape.learn(fitter, split.full_target, tested.choice.out_of_fold)
        tested.model, published.model = shape.added_to(tested.model), shape.added_to(published.model)

    # Export it, check the graph against the fit, and evaluate that graph.
    monitor.progress(1, "checking")
    export = export_and_check(tested.model, split, spec)
    evaluation = evaluate(tested.model, export.runtime, split)
    if shape and evaluation.calibration:
        evaluation.calibration = evaluation.calibration.ending_at_zero(shape.never_negative)
    evaluation.metrics.validation, evaluation.metrics.tuning = tested.choice.validation, tested.choice.tuning
    warn_of_fit(tested.model, export.runtime, split.train, evaluation.metrics, monitor, automatic=automatic)
    if published is not tested:
        export = export_and_check(published.model, split, spec)
        evaluation = evaluation.after_refit(split)
    quality = assess_samples(published.model, export.runtime, published.rows, recipe.seed, monitor)
    published.model.fit.details |= quality
    warn_of_blank_identifiers(published.model, published.rows, monitor)
    warn_of_training_rows(published.model, published.rows, monitor)

    # Describe it, and compare it with the live version.
    manifest = _manifest(spec, split, published, export, evaluation, monitor, device)
    seen = published.rows.fingerprints() if split.task.supervised else np.empty(0, np.uint64)
    return Artifacts(
        manifest=manifest,
        onnx=export.with_manifest(manifest),
        pickle=portable_pickle(published.model),
        seen=np.union1d(seen, seen_by_base(spec)) if spec.base else seen,
        report_data=sample_report_data(published.model, evaluation, manifest.warnings, monitor.history),
        comparison=compare_with_live(spec, manifest, split, evaluation),
    )


def _manifest(
    spec: JobSpec,
    split: Split,
    fitted: FinalFit,
    export: Export,
    evaluation: Evaluation,
    monitor: Monitor,
    device: str,
) -> Manifest:
    model, rows = fitted.model, fitted.rows
    entry, generator, details = model.entry, model.fit.generator, model.fit.details | fitted.choice.details
    if model.recalibration:
        details["calibration"] = {
            "slope": model.recalibration.slope,
            "biases": model.recalibration.biases.tolist(),
        }
    shares = rows.target.class_shares.tolist() if split.task.classes else model.fit.clusters
    signature = describe_inputs(split.signature, rows.inputs, model.features.target_encoded, monitor.warnings)
    latest, encoder = rows.splitter.latest, model.encoder
    has_holes = signature.image and signature.image.holes
    is_new_format = isinstance(model, ModelWithErrorScale) or spec.plan.targets or encoder or has_holes
    return Manifest(
        format_version=2 if is_new_format else 1,
        algorithm=entry.name,
        task=spec.plan.task,
        operations=model.operations,
        params=entry.model_dump(),
        signature=signature,
        target=spec.plan.target,
        targets=spec.plan.targets or None,
        classes=model.classes or None,
        sampler=generator and Sampler(noise=generator.noise, class_shares=shares, clips=generator.clips),
        row_bytes=export.row_bytes,
        has_trees=has_trees(export.proto),
        encoder=encoder,
        example=make_example(split.signature, rows.inputs),
        metrics=evaluation.metrics,
        details=details,
        parity=export.parity,
        lineage=lineage_of(spec, device if any(part.entry.is_network for part in parts_of(model)) else "cpu"),
        calibration=evaluation.calibration,
        profile=None if model.fit.noise else profile_of(signature, rows.inputs, rows.target.weights),
        census=take_census(signature, rows.inputs),
        warnings=spec.plan.warnings + monitor.warnings,
        costs=dict(zip(map(label_text, model.classes), model.costs, strict=True)) if model.costs else None,
        refit=evaluation.refit,
        learned_until={split.order_by: latest} if split.order_by and latest > -np.inf else {},
    )


def lineage_of(spec: JobSpec, device: str) -> Lineage:
    return Lineage(
        request=spec.recipe.model_dump(),
        dataset_sha256=spec.dataset.sha256,
        joined_sha256=spec.joined_sha256,
        test_dataset_sha256=spec.test_dataset.sha256 if spec.test_dataset else None,
        seed=spec.recipe.seed,
        device=device,
        libraries=library_versions(),
    )


@cache
def library_versions() -> dict[str, str]:
    """The versions that a manifest's lineage records."""
    names = "modelkiln", "numpy", "scipy", "scikit-learn", "lightgbm", "torch", "onnx"
    return {"python": platform.python_version(), "onnxruntime": onnxruntime.__version__} | {
        name: version(name) for name in names
    }
