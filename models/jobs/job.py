"""A job, as users see it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import Metrics
from modelkiln.models.common.errors import Fault, KilnError, Notice, Unavailable

JobKind = Literal["train", "score"]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")


class Progress(BaseModel):
    fraction: float = Field(description="How far the stage has come, from 0 to 1.")
    stage: str
    leaderboard: list[dict[str, Any]] = Field(
        default_factory=list,
        exclude_if=lambda rows: not rows,
        description="The best trials of `auto` or `tune` so far, the best first.",
    )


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
    errors: list[Fault] = Field(
        default_factory=list,
        exclude_if=lambda errors: not errors,
        description="The first wrong rows of its data.",
    )

    @classmethod
    def of(cls, error: KilnError) -> "JobError":
        fault: Literal["request", "server"] = "server" if isinstance(error, Unavailable) else "request"
        return cls(code=error.code, detail=error.detail, fault=fault, errors=error.faults)


class ScoringPlan(BaseModel):
    """What the server settled when it accepted a job that scores."""

    from_dataset: bool
    """Whether the data is a stored dataset, or else a file as it was uploaded."""
    part_rows: int | None
    """The most rows of a part. None for a graph whose answer for each row depends on the others."""
    monitored: bool
    """Whether the rows count for drift, and answers with an id are recorded."""


class Job(BaseModel):
    id: str
    kind: JobKind
    status: Status
    model: str
    algorithm: str
    progress: Progress
    history: list[dict[str, float | None]] = Field(description="The loss as an iterative fit went on.")
    version: int | None = Field(description="The version that it published, or with which it scores.")
    metrics: Metrics | None
    promotion: Promotion | None
    rows: int | None = Field(description="The rows of a job that scores, once they have been read.")
    skipped_rows: int | None = Field(description="Those of them that got no answer, once it has succeeded.")
    warnings: list[Notice]
    error: JobError | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED
