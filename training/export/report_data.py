"""Gathers a version's evidence. The report is drawn from it later, so that publishing waits for no plot."""

import numpy as np

from modelkiln.models.artifact.report_data import Notes, ReportData
from modelkiln.models.common.errors import Notice
from modelkiln.models.common.types import Batch, take_rows
from modelkiln.training.core.rows import Examples
from modelkiln.training.fitting.fitter import Model

MOST_ROWS, MOST_VALUES = 2000, 1_000_000


def gather_evidence(
    model: Model, examples: Examples, answers: Batch, warnings: list[Notice], history: list[dict[str, float]]
) -> ReportData:
    """A sample of the rows, with the `answers` for them that the published file cannot give again."""
    width = sum(part[0].size for part in examples.inputs.values())
    count = min(len(examples), MOST_ROWS, max(20, MOST_VALUES // width))
    rows = np.sort(np.random.default_rng(0).choice(len(examples), count, replace=False))
    notes = Notes(warnings=warnings, history=history, treatments=model.features.treatments())
    return ReportData(
        notes=notes,
        inputs=take_rows(examples.inputs, rows),
        y=examples.y[rows],
        outputs=take_rows(answers, rows),
    )
