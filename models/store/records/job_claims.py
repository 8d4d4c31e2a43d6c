"""A worker's hold on a job, with what the work needs to know of the job."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sqlalchemy import ColumnElement, Row, exists

from modelkiln.models.common.logs import Actor
from modelkiln.models.jobs.job import UNFINISHED, ScoringPlan
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.store.tables import job_parts, jobs, search_files

JobRow = Row[*tuple[Any, ...]]


@dataclass
class Claim:
    """One attempt at a job. A later attempt, a return to the queue or the job's end makes it void."""

    job_id: str
    model: str
    actor: Actor
    attempt: int
    counted_attempts: int
    """Without those that a stopping worker handed back."""
    dataset_blob: str

    def fence(self) -> ColumnElement[bool]:
        """The condition on every write of a worker. It matches the job's row until the claim is void."""
        return (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt) & (jobs.c.status == "running")


def _claim_fields(row: JobRow) -> tuple[str, str, Actor, int, int, str]:
    actor = Actor(row.actor, row.request_id)
    return row.id, row.model, actor, row.attempt, row.attempt - row.handover, row.dataset_blob


@dataclass
class TrainingClaim(Claim):
    recipe: Recipe
    plan: Plan
    test_blob: str | None
    joined_sha256: list[str]
    """The hashes of the stored datasets of which the job's own was made."""

    @classmethod
    def of(cls, row: JobRow) -> Self:
        hashes = [dataset["sha256"] for dataset in row.joined or ()]
        return cls(*_claim_fields(row), Recipe(**row.recipe), Plan(**row.plan), row.test_blob, hashes)


@dataclass
class TrialClaim(Claim):
    """An attempt at one trial of a job's search. Any may go on until one has stored the result."""

    trial_file: str

    @classmethod
    def of(cls, row: JobRow, trial_file: str) -> Self:
        return replace(cls(*_claim_fields(row), trial_file), counted_attempts=1)

    @staticmethod
    def is_open(job_id: str, trial_file: str) -> ColumnElement[bool]:
        """The condition that matches a job's row for as long as it lacks this trial."""
        stored = exists().where(search_files.c.job == job_id, search_files.c.name == trial_file)
        return (jobs.c.id == job_id) & jobs.c.status.in_(UNFINISHED) & ~stored

    def fence(self) -> ColumnElement[bool]:
        return self.is_open(self.job_id, self.trial_file)


@dataclass
class ScoringClaim(Claim):
    """An attempt at cutting a job's data into parts."""

    version: int
    request: dict[str, Any]
    plan: ScoringPlan
    rows: int | None
    """None until the data has been cut."""

    @classmethod
    def of(cls, row: JobRow) -> "ScoringClaim":
        return cls(*_claim_fields(row), row.version, row.recipe, ScoringPlan(**row.plan), row.rows)


@dataclass
class PartClaim(ScoringClaim):
    """An attempt at scoring one part, whose attempts `counted_attempts` counts."""

    number: int
    first_row: int
    part_rows: int
    input_blob: str

    def fence(self) -> ColumnElement[bool]:
        """Every attempt at a part gives the same answers, so any may go on until one has stored them."""
        part = job_parts.alias()
        unscored = exists().where(
            part.c.job == self.job_id, part.c.number == self.number, part.c.input_blob.is_not(None)
        )
        return (jobs.c.id == self.job_id) & jobs.c.status.in_(UNFINISHED) & unscored
