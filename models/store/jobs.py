"""Jobs: accepting them, and the steps of their life."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, case, delete, func, insert, select, update

from modelkiln.models.actor import ACTOR, Actor
from modelkiln.models.errors import Busy, Conflict, NotFound, quote
from modelkiln.models.job import UNFINISHED, Job, JobError, Progress, Promotion, Status
from modelkiln.models.names import new_id
from modelkiln.models.planning import Plan
from modelkiln.models.recipe import Recipe
from modelkiln.models.schema import Device
from modelkiln.models.store.audit import record
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.datasets import StoredDataset
from modelkiln.models.store.tables import datasets, jobs, now

SCRUBBED = "The details were deleted with the job's dataset or version."
_SHOWN = [jobs.c.position, *(jobs.c[name] for name in Job.model_fields)]


class Ticket(NamedTuple):
    """A job's place in the queue. It gets a new one whenever it is taken from a worker."""

    job_id: str
    handover: int

    def stands(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.handover == self.handover) & jobs.c.status.in_(UNFINISHED)


@dataclass
class Claim:
    """A worker's hold on a job. A later attempt or ticket, or the job's end, makes it void."""

    ticket: Ticket
    actor: Actor
    attempt: int
    recipe: Recipe
    plan: Plan
    dataset_blob: str
    test_blob: str | None

    def stands(self) -> ColumnElement[bool]:
        return self.ticket.stands() & (jobs.c.attempt == self.attempt)


class Idempotency(NamedTuple):
    idempotency_key: str
    request_sha256: str


def _made_for(connection: Connection, once: Idempotency) -> Job | None:
    query = select(*_SHOWN, jobs.c.request_sha256).where(jobs.c.idempotency_key == once.idempotency_key)
    row = connection.execute(query).first()
    if row and row.request_sha256 != once.request_sha256:
        raise Conflict(
            f"This Idempotency-Key made the job {row.id}, from another request or other data. Use a new key.",
            code="idempotency_key_reused",
        )
    return _job(row) if row else None


def _job(row: Row[*tuple[Any, ...]]) -> Job:
    return Job(**row._mapping)


def end_job(connection: Connection, which: ColumnElement[bool], status: Status, **values: Any) -> list[str]:
    """Returns the blobs to delete once the transaction has committed."""
    ending = update(jobs).where(which).values(status=status, finished_at=now(), **values)
    ended = connection.execute(ending.returning(jobs.c.dataset_blob, jobs.c.owns_dataset))
    return [blob for blob, owned in ended if owned]


def delete_jobs_of(connection: Connection, model: str) -> tuple[int, list[str]]:
    """Delete a model's jobs, which stops the unfinished ones. Returns their count, and the blobs to delete
    once the transaction has committed."""
    unused = end_job(connection, (jobs.c.model == model) & jobs.c.status.in_(UNFINISHED), "cancelled")
    return connection.execute(delete(jobs).where(jobs.c.model == model)).rowcount, unused


def scrub_jobs_of_version(connection: Connection, model: str, number: int) -> None:
    _scrub(connection, (jobs.c.model == model) & (jobs.c.version == number))


def scrub_jobs_of_dataset(connection: Connection, blob: str) -> None:
    _scrub(connection, (jobs.c.dataset_blob == blob) | (jobs.c.test_blob == blob))


def _scrub(connection: Connection, which: ColumnElement[bool]) -> None:
    """Remove from ended jobs all that may quote their data, or was computed from it."""
    ended = select(jobs.c.id, jobs.c.error, jobs.c.promotion).where(which, jobs.c.status.not_in(UNFINISHED))
    for job_id, error, promotion in connection.execute(ended).all():
        connection.execute(
            update(jobs)
            .where(jobs.c.id == job_id)
            .values(
                recipe={},
                plan={},
                warnings=[],
                history=[],
                metrics=None,
                error=error and error | {"detail": SCRUBBED},
                promotion=promotion and Promotion(promoted=promotion["promoted"], reason=SCRUBBED),
            )
        )


class Jobs:
    def __init__(self, database: Database, blobs: Blobs, most_queued: int) -> None:
        self._database, self._blobs, self._most_queued = database, blobs, most_queued

    def made_for(self, once: Idempotency) -> Job | None:
        with self._database.read() as connection:
            return _made_for(connection, once)

    def add(
        self,
        recipe: Recipe,
        plan: Plan,
        data: StoredDataset | Path,
        test: StoredDataset | None,
        once: Idempotency | None = None,
    ) -> Job:
        """`data` is a stored dataset, or a dataset file that came with the request."""
        owned = self._blobs.putting(data) if isinstance(data, Path) else contextlib.nullcontext(data.blob)
        with owned as blob, self._database.write() as connection:
            if once and (twin := _made_for(connection, once)):
                if isinstance(data, Path):
                    self._blobs.delete(blob)
                return twin
            for needed in data, test:
                if isinstance(needed, StoredDataset) and not connection.scalar(
                    select(datasets.c.id).where(datasets.c.id == needed.id)
                ):
                    raise NotFound(f"The dataset {needed.id} has just been deleted.", code="unknown_dataset")
            queued = connection.scalar(select(func.count()).where(jobs.c.status == "queued")) or 0
            if queued >= self._most_queued:
                raise Busy(f"{queued} jobs are waiting already. Try again when some have run.")
            adding = insert(jobs).values(
                id=new_id(),
                status="queued",
                model=recipe.model,
                algorithm=recipe.algorithm,
                recipe=recipe,
                plan=plan,
                dataset_blob=blob,
                owns_dataset=isinstance(data, Path),
                test_blob=test and test.blob,
                attempt=0,
                progress=Progress(fraction=0, stage="queued"),
                history=[],
                warnings=plan.warnings,
                created_at=now(),
                actor=ACTOR.get().name,
                request_id=ACTOR.get().request_id,
                **(once._asdict() if once else {}),
            )
            job = _job(connection.execute(adding.returning(*_SHOWN)).one())
            record(connection, "train", job.model, job.id)
            return job

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            if row := connection.execute(select(*_SHOWN).where(jobs.c.id == job_id)).first():
                return _job(row)
        raise NotFound(f"There is no job {quote(job_id)}. GET /jobs lists them.", code="unknown_job")

    def page(self, limit: int, cursor: str | None) -> Page[Job]:
        with self._database.read() as connection:
            rows, following = newest_first(connection, select(*_SHOWN), jobs.c.position, limit, cursor)
        return Page(items=[_job(row) for row in rows], next=following)

    def count_by_status(self) -> dict[str, int]:
        with self._database.read() as connection:
            return {
                row[0]: row[1]
                for row in connection.execute(select(jobs.c.status, func.count()).group_by("status"))
            }

    def unfinished(self) -> list[Ticket]:
        """Oldest first."""
        query = select(jobs.c.id, jobs.c.handover).where(jobs.c.status.in_(UNFINISHED)).order_by("position")
        with self._database.read() as connection:
            return [Ticket(*row) for row in connection.execute(query)]

    def device(self, job_id: str) -> Device:
        with self._database.read() as connection:
            recipe = connection.execute(select(jobs.c.recipe).where(jobs.c.id == job_id)).scalar_one()
        return Recipe(**recipe).device

    def hand_over(self, ticket: Ticket, *, blameless: bool = False) -> None:
        """Back to the queue. An attempt that was `blameless` does not count against the job."""
        spared = case((jobs.c.status == "running", int(blameless)), else_=0)
        queueing = update(jobs).where(ticket.stands())
        with self._database.write() as connection:
            connection.execute(
                queueing.values(
                    status="queued",
                    handover=ticket.handover + 1,
                    attempt=jobs.c.attempt - spared,
                    progress=Progress(fraction=0, stage="queued"),
                )
            )

    def claim(self, ticket: Ticket) -> Claim | None:
        """Start a new attempt, unless the job has ended or moved on."""
        claiming = (
            update(jobs)
            .where(ticket.stands())
            .values(
                status="running",
                attempt=jobs.c.attempt + 1,
                started_at=now(),
                progress=Progress(fraction=0, stage="starting"),
                history=[],
            )
        )
        with self._database.write() as connection:
            row = connection.execute(claiming.returning(jobs)).first()
        if row is None:
            return None
        actor = Actor(row.actor, row.request_id)
        return Claim(
            ticket,
            actor,
            row.attempt,
            Recipe(**row.recipe),
            Plan(**row.plan),
            row.dataset_blob,
            row.test_blob,
        )

    def holds(self, claim: Claim) -> bool:
        with self._database.read() as connection:
            return connection.scalar(select(jobs.c.id).where(claim.stands())) is not None

    def report(self, claim: Claim, progress: Progress, history: list[dict[str, float]]) -> None:
        with self._database.write() as connection:
            connection.execute(update(jobs).where(claim.stands()).values(progress=progress, history=history))

    def fail(self, claim: Claim, error: JobError, **values: Any) -> None:
        with self._database.write() as connection:
            unused = end_job(connection, claim.stands(), "failed", error=error, **values)
        self._blobs.delete(*unused)

    def cancel(self, job_id: str) -> Job:
        """The worker sees that its claim is void, and kills the fit."""
        with self._database.write() as connection:
            this = (jobs.c.id == job_id) & jobs.c.status.in_(UNFINISHED)
            if model := connection.scalar(select(jobs.c.model).where(this)):
                record(connection, "cancel", model, job_id)
            unused = end_job(connection, this, "cancelled")
        self._blobs.delete(*unused)
        if (job := self.get(job_id)).status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so it cannot be cancelled.")
        return job
