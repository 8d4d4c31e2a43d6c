"""A training job, as users see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import Metrics
from modelkiln.models.common.errors import KilnError, Notice, Unavailable

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")


class Progress(BaseModel):
    fraction: float = Field(description="How far the stage has come, from 0 to 1.")
    stage: str


class Comparison(BaseModel):
    """A new version and the live one, scored on the same test rows."""

    metric: str
    new: float | None
    live: float | None
    better: bool
    worse: bool = Field(False, description="Whether the new one is worse by more than luck.")
    live_version: int
    rows: int
    rows_left_out: int | None = Field(
        description="The test rows that the live version was trained on; null if it was imported."
    )
    lacking: list[str] = Field(
        default_factory=list,
        exclude_if=lambda lacking: not lacking,
        description="Columns that the live version uses and the new data has no values for. With any, `live` "
        "is that version's figure on its own test rows.",
    )


class Promotion(BaseModel):
    promoted: bool
    reason: str
    comparison: Comparison | None = Field(None, description="For `unless_worse` and `if_better`.")


class JobError(BaseModel):
    code: str
    detail: str
    fault: Literal["request", "server"]

    @classmethod
    def of(cls, error: KilnError) -> "JobError":
        fault: Literal["request", "server"] = "server" if isinstance(error, Unavailable) else "request"
        return cls(code=error.code, detail=error.detail, fault=fault)


class Job(BaseModel):
    id: str
    status: Status
    model: str
    algorithm: str
    progress: Progress
    history: list[dict[str, float | None]] = Field(description="The loss as an iterative fit went on.")
    version: int | None
    metrics: Metrics | None
    promotion: Promotion | None
    warnings: list[Notice]
    error: JobError | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED
