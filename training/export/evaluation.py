"""Evaluates a model's exported graph on the training rows and the test rows."""

from dataclasses import dataclass, replace

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import ERROR_SCALE, LABEL, NOISE, PROBABILITIES, Metrics, Scores
from modelkiln.models.artifact.reconstruction import reconstruction_rmse
from modelkiln.models.artifact.report_data import Notes, ReportData, draw_report_rows
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import IMAGES, Signature
from modelkiln.models.common.errors import Notice
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.data.images.holes import with_random_holes
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.rows import Rows, Split
from modelkiln.training.export.onnx_and_pickle import Export, export_checked
from modelkiln.training.fitting.error_scale import ModelWithErrorScale
from modelkiln.training.fitting.fitter import Model

MAX_PARITY_ROWS, PARITY_SAMPLES = 2000, 200
TUNED_PARITY_ROWS = 32  # each passes through the encoder twice
MAX_ENCODED_REPORT_ROWS = 400  # the report runs the encoder on them, more than once
PASS_SECONDS, MIN_PASS_ROWS = 1, 8  # of a slow graph, over the rows that check or measure it


@dataclass
class Evaluation:
    """How a model did on rows that it had not learned from."""

    metrics: Metrics
    calibration: Calibration | None
    rows: Rows
    """The test rows or, where there are none, the training rows."""
    outputs: Batch
    """The task's outputs for the test rows. Empty where there are none."""
    refit: bool = False
    """Whether the published model is a later one, which has learned from these rows."""

    def after_refit(self, split: Split) -> "Evaluation":
        """The same, in terms of the refitted model's classes, which include any that came late."""
        outputs = self.outputs
        if PROBABILITIES in outputs:
            outputs = {PROBABILITIES: split.for_all_classes(outputs[PROBABILITIES], 0)}
        rows = replace(self.rows, target=split.full_target.take(slice(len(split.train), None)))
        return replace(self, rows=rows, outputs=outputs, refit=True)


def export_and_check(model: Model, split: Split, spec: JobSpec) -> Export:
    """Export a model, and check its parity on the test rows and, if it is a generator, on noise."""
    rows = (split.test or split.train).evenly_spaced(
        TUNED_PARITY_ROWS if model.fit.encoder else MAX_PARITY_ROWS
    )
    rows = _affordable(rows, model)
    inputs, count = ({}, PARITY_SAMPLES) if model.fit.noise else (rows.inputs, len(rows))
    if split.signature.image and split.signature.image.holes:
        inputs = {IMAGES: with_random_holes(inputs[IMAGES][:PARITY_SAMPLES])}
    if generator := model.fit.generator:
        rng = np.random.default_rng(spec.recipe.seed)
        inputs[NOISE] = rng.standard_normal((count, generator.noise), np.float32)
        if model.classes:
            inputs[LABEL] = np.arange(count) % len(model.classes)
    return export_checked(model, inputs, threads=spec.threads)


def evaluate(model: Model, runtime: Runtime, split: Split) -> Evaluation:
    """The metrics, the baseline and the conformal calibration of the graph that `runtime` runs."""
    task, train, test = split.task, split.train, split.test
    names = [*task.outputs, ERROR_SCALE] if isinstance(model, ModelWithErrorScale) else task.outputs

    def run(rows: Rows) -> tuple[Scores, Batch]:
        outputs = runtime.run(rows.inputs, names) if names else {}
        scores = rows.target.evaluate(outputs, model.costs)
        if task.name == "projection" and "reconstruct" in model.operations:
            measured = _affordable(rows, model)
            scores["reconstruction_rmse"] = _reconstruction_rmse(split.signature, runtime, measured)
        return scores, outputs

    metrics = Metrics(train=run(train)[0], test=None, baseline=None, validation=None)
    if test is None:
        return Evaluation(metrics, None, train, {})
    metrics.test, outputs = run(test)
    metrics.baseline = task.baseline(train.target, test.target)
    return Evaluation(metrics, task.calibrate(test.target, outputs), test, outputs)


def _affordable(rows: Rows, model: Model) -> Rows:
    """The rows or, if the model's graph would be slow over them all, an evenly spaced sample."""
    seconds = model.fit.row_seconds
    return rows.evenly_spaced(max(int(PASS_SECONDS / seconds), MIN_PASS_ROWS)) if seconds else rows


def _reconstruction_rmse(signature: Signature, runtime: Runtime, rows: Rows) -> float | None:
    """The error of the rows as they are rebuilt or, for a model that fills holes, inside random ones."""

    def of_chunk(seed: int, chunk: Batch) -> Array:
        asked = chunk
        if signature.image and signature.image.holes:
            asked = {IMAGES: with_random_holes(chunk[IMAGES], seed)}
            chunk = {IMAGES: np.where(np.isnan(asked[IMAGES]), chunk[IMAGES], np.nan)}
        return reconstruction_rmse(signature, chunk, runtime.run(asked))

    errors = np.concatenate([of_chunk(*each) for each in enumerate(runtime.chunks(rows.inputs))])
    known = ~np.isnan(errors)
    weights = rows.target.row_weights[known]
    return float(np.hypot.reduce(errors[known] * np.sqrt(weights / weights.sum()))) if known.any() else None


def sample_report_data(
    model: Model, evaluation: Evaluation, warnings: list[Notice], history: list[dict[str, float]]
) -> ReportData:
    """The rows that the report is later drawn from, so that publishing waits for no plot."""
    rows = evaluation.rows
    drawn = draw_report_rows(
        rows.inputs, rows.target.weights, MAX_ENCODED_REPORT_ROWS if model.encoder else None
    )
    # A refitted model has seen these rows, so the earlier fit's predictions are kept with them.
    keeps_outputs = evaluation.refit and rows.target.task.supervised
    return ReportData(
        notes=Notes(warnings=warnings, history=history, treatments=model.features.treatments()),
        inputs=take_rows(rows.inputs, drawn),
        y=rows.target.y[drawn],
        outputs=take_rows(evaluation.outputs, drawn) if keeps_outputs else {},
    )
