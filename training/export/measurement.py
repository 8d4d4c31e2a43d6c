"""A fit as a checked graph, and that graph's figures on the training rows and the test rows."""

import math
from dataclasses import dataclass

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import (
    LABEL,
    NOISE,
    PREDICTION,
    PROBABILITIES,
    SCORES,
    Metrics,
    Scores,
)
from modelkiln.models.artifact.reconstruction import reconstruction_rmse
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.types import Batch
from modelkiln.training.core.job_spec import JobSpec
from modelkiln.training.core.metrics import score, score_baseline
from modelkiln.training.core.rows import Examples, Split
from modelkiln.training.export.onnx_and_pickle import Export, export_checked
from modelkiln.training.fitting.fitter import Model
from modelkiln.training.model_selection.select import Fitted

MAX_PARITY_ROWS = 2000
PARITY_SAMPLES = 200


@dataclass
class Measurement:
    metrics: Metrics
    calibration: Calibration | None
    answers: Batch
    """A supervised model's `probabilities` or `prediction` for the test rows, if there are any."""


def export_and_check(model: Model, split: Split, order: JobSpec) -> Export:
    examples = split.test or split.train
    examples = examples.take(slice(None, None, math.ceil(len(examples) / MAX_PARITY_ROWS)))
    inputs, rows = ({}, PARITY_SAMPLES) if model.fit.noise else (examples.inputs, len(examples))
    if generator := model.fit.generator:
        rng = np.random.default_rng(order.recipe.seed)
        inputs[NOISE] = rng.standard_normal((rows, generator.noise), np.float32)
        inputs |= {LABEL: np.arange(rows) % len(model.classes)} if model.classes else {}
    return export_checked(model, inputs, threads=order.threads)


def measure(fitted: Fitted, runtime: Runtime, split: Split) -> Measurement:
    model, test = fitted.model, split.test
    metrics = Metrics(
        train=_scores(model, runtime, split.train, split),
        test=None,
        baseline=None,
        validation=fitted.choice.validation,
        tuning=fitted.choice.tuning,
    )
    if test is None or not model.entry.supervised():
        metrics.test = _scores(model, runtime, test, split) if test else None
        return Measurement(metrics, None, {})
    name = PROBABILITIES if split.classes else PREDICTION
    answers = runtime.run(test.inputs, [name])
    metrics.test = score(answers, test.y, split.classes, model.costs)
    metrics.baseline = score_baseline(split.train.y, test.y, split.classes)
    return Measurement(metrics, Calibration.of(answers[name], test.y), answers)


def _scores(model: Model, runtime: Runtime, examples: Examples, split: Split) -> Scores:
    entry = model.entry
    if entry.supervised():
        return score(runtime.run(examples.inputs), examples.y, split.classes, model.costs)
    if "clustering" in entry.tasks:
        return {"rows": len(examples), "mean_score": float(runtime.run(examples.inputs)[SCORES].mean())}
    if "reconstruct" not in entry.operations:
        return {"rows": len(examples)}
    pieces = runtime.chunks(examples.inputs)
    errors = np.concatenate([reconstruction_rmse(split.signature, p, runtime.run(p)) for p in pieces])
    errors = errors[~np.isnan(errors)]
    rmse = float(np.hypot.reduce(errors) / math.sqrt(len(errors))) if len(errors) else None
    return {"rows": len(examples), "reconstruction_rmse": rmse}
