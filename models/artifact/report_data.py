"""What a job leaves beside its version for the report: some test rows, and what it noticed on the way."""

import io
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES
from modelkiln.models.artifact.signature import STRINGS
from modelkiln.models.common.errors import Notice
from modelkiln.models.common.types import Array, Batch, count_rows
from modelkiln.models.common.weights import Weights, draw_rows

MIN_ROWS, MAX_ROWS, MAX_VALUES = 20, 2000, 1_000_000


class Notes(BaseModel):
    warnings: list[Notice]
    history: list[dict[str, float | None]]
    treatments: dict[str, str]
    """What was done to each column, in words."""
    strings: list[list[str]] | None = None
    """Only in the file, since npz would pickle them."""


class ReportData(BaseModel, arbitrary_types_allowed=True):
    notes: Notes
    inputs: Batch
    """Test rows or, where there were none, training rows."""
    y: Array
    outputs: Batch = Field(default_factory=dict)
    """After a refit, the earlier fit's `probabilities` or `prediction`: the published one saw these rows."""

    def packed(self) -> bytes:
        """As an npz file, which `load_report_data` reads."""
        arrays = self.inputs | self.outputs
        strings = arrays.pop(STRINGS).tolist() if STRINGS in arrays else None
        notes = self.notes.model_copy(update={"strings": strings}).model_dump_json().encode()
        arrays |= {"y": self.y, "notes": np.frombuffer(notes, np.uint8)}
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        return file.getvalue()


def draw_report_rows(inputs: Batch, weights: Weights = None, most: int | None = None) -> Array:
    """The positions of the rows that are kept for the report."""
    rows, width = count_rows(inputs), sum(part[0].size for part in inputs.values())
    count = min(rows, most or MAX_ROWS, max(MIN_ROWS, MAX_VALUES // width))
    return draw_rows(rows, count, weights)


def load_report_data(path: Path) -> ReportData:
    with np.load(path) as file:
        arrays = dict(file)
    notes, y = Notes.model_validate_json(arrays.pop("notes").tobytes()), arrays.pop("y")
    if notes.strings:
        arrays[STRINGS] = np.array(notes.strings, object)
    outputs = {name: arrays.pop(name) for name in (PREDICTION, PROBABILITIES) if name in arrays}
    return ReportData(notes=notes, inputs=arrays, y=y, outputs=outputs)
