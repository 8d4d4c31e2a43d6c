"""Measures an imported model on a reference dataset, which stands for its test rows and its training rows."""

from dataclasses import dataclass

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.imported_interface import FURTHER
from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Manifest, Metrics
from modelkiln.models.artifact.report_data import Notes, ReportData, draw_report_rows
from modelkiln.models.common.errors import Invalid, Notice, listing
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.models.data.inputs.tables import conform
from modelkiln.models.dataset.table import Dataset
from modelkiln.models.evaluation.census import take_census
from modelkiln.models.evaluation.comparison import Contender, compare_answers
from modelkiln.models.evaluation.fingerprints import fingerprints, unseen
from modelkiln.models.evaluation.input_summary import describe_inputs, make_example, profile_of
from modelkiln.models.inference.labelled import labelled_dataset
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.jobs.job import Comparison
from modelkiln.models.jobs.task import Target
from modelkiln.models.monitoring.metrics import METRICS

MAX_ROWS = 100_000
CLEAR_GAIN = 0.1  # in accuracy, besides two standard errors


@dataclass
class Measurement:
    """An imported model's answers for the rows of its reference, and the manifest that tells of them."""

    manifest: Manifest
    inputs: Batch
    target: Target | None
    outputs: Batch

    def report_data(self) -> ReportData | None:
        """The rows for the report's plots, which a classifier without probabilities does not have."""
        if self.target is None or not self.outputs.keys() >= set(self.target.task.outputs):
            return None
        drawn = draw_report_rows(self.inputs)
        return ReportData(
            notes=Notes(warnings=self.manifest.warnings, history=[], treatments={}),
            inputs=take_rows(self.inputs, drawn),
            y=self.target.y[drawn],
        )

    def compare(self, live: Scorer, seen: Array | None) -> Comparison | None:
        """Compare it with a compatible live version, on the rows whose fingerprints that has not `seen`."""
        if self.target is None:
            return None
        rows = np.arange(len(self.target))
        if seen is not None:
            rows = np.flatnonzero(unseen(fingerprints(self.inputs.values()), seen[:0], seen))
        old = Contender(live.manifest, _answers(live, take_rows(self.inputs, rows)) if len(rows) else {})
        task, new = self.target.task, Contender(self.manifest, self.outputs).take(rows)
        metric = task.default_metric if self.outputs.keys() >= set(task.outputs) else None
        comparison = compare_answers(
            metric or METRICS["accuracy"], self.target.take(rows), new, old, live.version.number
        )
        left_out = None if seen is None else len(self.target) - len(rows)
        return comparison.model_copy(update={"rows_left_out": left_out})

    def check_class_order(self) -> None:
        """Say that the classes' order was assumed, or refuse it if the answers clearly fit another."""
        assert self.target is not None
        classes, y = self.target.task.classes, self.target.y
        confusion = np.zeros((len(classes) + 1, len(classes)))
        np.add.at(confusion, (y, self.outputs[PROBABILITIES].argmax(axis=1)), 1)
        shares = confusion[:-1] / confusion[:-1].sum(axis=1, keepdims=True).clip(1) / len(classes)
        columns, best = np.arange(len(classes)), _match_greedily(shares)
        fewest = confusion[:-1].sum(axis=1).clip(1).min()
        if shares[best, columns].sum() > shares.trace() + CLEAR_GAIN + 1 / np.sqrt(fewest):
            raise Invalid(
                f"The file numbers its classes, and its answers do not fit the sorted order "
                f"{listing(classes)}, but {listing([classes[i] for i in best])}. Give theirs in `classes`.",
                code="ambiguous",
            )
        message = f"The file numbers its classes, which were taken to be {listing(classes)}, in that order."
        self.manifest.warnings.append(Notice(code="classes_named", message=message))


def _match_greedily(shares: Array) -> Array:
    """A different row for each column of a square matrix. The largest entries are matched first."""
    rows, is_taken = np.full(len(shares), -1), np.zeros(len(shares), bool)
    for position in np.argsort(-shares, axis=None, kind="stable").tolist():
        row, column = divmod(position, len(shares))
        if rows[column] < 0 and not is_taken[row]:
            rows[column], is_taken[row] = row, True
    return rows


def measure(scorer: Scorer, dataset: Dataset) -> Measurement:
    """Run a model on the dataset to which its manifest was `fitted_to_reference`."""
    manifest, target = scorer.manifest, None
    if manifest.target_names:
        inputs, target, warnings = labelled_dataset(dataset, manifest, "`reference`")
    else:
        inputs, warnings = conform(dataset, manifest.signature), []
    if (total := count_rows(inputs)) > MAX_ROWS:
        drawn = np.sort(np.random.default_rng(0).choice(total, MAX_ROWS, replace=False))
        inputs, target = take_rows(inputs, drawn), target and target.take(drawn)
        message = f"It was measured on {MAX_ROWS:,} of the {total:,} rows of `reference`, drawn at random."
        warnings.append(Notice(code="approximate", message=message))
    outputs = _answers(scorer, inputs)
    changes = {} if manifest.lineage else _summaries(scorer, inputs, warnings)
    if target:
        test, baseline = target.evaluate(outputs, manifest.class_costs), target.task.baseline(target, target)
        metrics = manifest.metrics.model_copy(update={"test": test, "baseline": baseline})
        warnings += _warn_of_baseline(target, metrics)
        changes |= {"metrics": metrics, "calibration": _calibrate(target, outputs), "refit": False}
    changes["warnings"] = manifest.warnings + warnings
    return Measurement(manifest.model_copy(update=changes), inputs, target, outputs)


def _calibrate(target: Target, outputs: Batch) -> Calibration | None:
    """Intervals end at zero if neither the true values nor the predictions are ever below it."""
    calibration = target.task.calibrate(target, outputs)
    if not calibration or target.task.classes:
        return calibration
    return calibration.ending_at_zero(np.minimum(target.y, outputs[PREDICTION]).min(axis=0) >= 0)


def _answers(scorer: Scorer, inputs: Batch) -> Batch:
    outputs = scorer.run_table(
        inputs, [name for name in scorer.trial_outputs if not name.startswith(FURTHER)]
    )
    for values in outputs.values():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            rows = np.count_nonzero(~np.isfinite(values).reshape(len(values), -1).all(axis=1))
            raise Invalid(
                f"The model's answer is no finite number for {rows:,} rows of `reference`. If it cannot take "
                "missing values, leave out the rows that have them.",
                code="model_failed",
            )
    return outputs


def _summaries(scorer: Scorer, inputs: Batch, warnings: list[Notice]) -> dict[str, object]:
    """What a trained version keeps of its training rows, as fields of the manifest."""
    # As traffic is counted: in the graph's own precision, and its own spelling of categories.
    inputs = scorer.reader.to_table(scorer.reader.from_table(inputs))
    signature = describe_inputs(scorer.manifest.signature, inputs, {}, warnings)
    example = scorer.manifest.example if scorer.imported else make_example(signature, inputs)
    profile, census = profile_of(signature, inputs), take_census(signature, inputs)
    return {"signature": signature, "example": example, "profile": profile, "census": census}


def _warn_of_baseline(target: Target, metrics: Metrics) -> list[Notice]:
    skill = target.task.skill(metrics)
    if not skill or skill.beats_baseline:
        return []
    message = (
        "On `reference`, the model is not clearly better than one answer for all rows. See that it has the "
        "right `target`, and its columns in the model's own units and order."
    )
    return [Notice(code="no_better_than_baseline", message=message)]
