"""What passes between the worker and the child processes of a job that scores. Both ways it is JSON."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from modelkiln.models.common.errors import Notice
from modelkiln.models.jobs.job import ScoringPlan
from modelkiln.models.store.records.registry import Version
from modelkiln.training.core.job_spec import Ending

CSV_FILE, PARQUET_FILE, ANSWERS_FILE = "result.csv", "result.parquet", "answers.npz"


class ReadingSpec(BaseModel):
    version: Version
    request: dict[str, Any]
    plan: ScoringPlan
    data: Path
    folder: Path
    """Where the child leaves its files, the outcome last."""


class ReadingOutcome(Ending):
    parts: list[tuple[Path, int]] = Field(default_factory=list)
    """Each part's file, and its number of rows."""
    warnings: list[Notice] = Field(default_factory=list)


class PartSpec(ReadingSpec):
    onnx: Path
    first_row: int


class PartOutcome(Ending):
    skipped_rows: int = 0
    warnings: list[Notice] = Field(default_factory=list)
    drift_counts: list[tuple[float, int, list[list[int]]]] = Field(default_factory=list)
    """The `Slice`s of some rows that were drawn at random."""
    ids: list[str] = Field(default_factory=list)
    """Those of the answers to record, whose times and values are in `ANSWERS_FILE`."""
