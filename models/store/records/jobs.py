"""Jobs: accepting them, and the steps of their life."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from modelkiln.models.common.actor import ACTOR, Actor
from modelkiln.models.common.errors import Busy, Conflict, NotFound, quote
from modelkiln.models.common.names import new_id
from modelkiln.models.jobs.job import UNFINISHED, Job, JobError, Progress, Promotion, Status
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.records.audit import record
from modelkiln.models.store.records.datasets import StoredDataset
from modelkiln.models.store.records.waiting import explain_waiting, needs_cuda
from modelkiln.models.store.tables import datasets, jobs, now

QUEUED = Progress(fraction=0, stage="queued")
SCRUBBED = "The details were deleted with the job's dataset or version."
_SHOWN = [jobs.c.position, *(jobs.c[name] for name in Job.model_fields)]


@dataclass
class Claim:
    """One attempt at a job. Every write of a worker is fenced by it: a later attempt, a return to the queue
    or the job's end makes it void."""

    job_id: str
    actor: Actor
    attempt: int
    counted_attempts: int
    """Without those that a stopping worker handed back."""
    recipe: Recipe
    plan: Plan
    dataset_blob: str
    test_blob: str | None

    def stands(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job_id) & (jobs.c.attempt == self.attempt) & (jobs.c.status == "running")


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
    return _shown(connection, [row])[0] if row else None


def _shown(connection: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Job]:
    shown = [Job(**row._mapping) for row in rows]
    explain_waiting(connection, shown)
    return shown


def _find(connection: Connection, job_id: str) -> Job:
    if rows := connection.execute(select(*_SHOWN).where(jobs.c.id == job_id)).all():
        return _shown(connection, rows)[0]
    raise NotFound(f"There is no job {quote(job_id)}. GET /jobs lists them.", code="unknown_job")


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
                progress=QUEUED,
                history=[],
                warnings=plan.warnings,
                created_at=now(),
                actor=ACTOR.get().name,
                request_id=ACTOR.get().request_id,
                **(once._asdict() if once else {}),
            )
            (job,) = _shown(connection, connection.execute(adding.returning(*_SHOWN)).all())
            record(connection, "train", job.model, job.id)
            return job

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return _find(connection, job_id)

    def page(self, limit: int, cursor: str | None) -> Page[Job]:
        with self._database.read() as connection:
            rows, following = newest_first(connection, select(*_SHOWN), jobs.c.position, limit, cursor)
            return Page(items=_shown(connection, rows), next=following)

    def count_by_status(self) -> dict[str, int]:
        with self._database.read() as connection:
            return {
                row[0]: row[1]
                for row in connection.execute(select(jobs.c.status, func.count()).group_by("status"))
            }

    def due(self) -> list[str]:
        """The oldest unfinished job of each model, oldest first.

        A model's jobs run in turn, since each is compared with the version that is live when it starts.
        """
        oldest = select(func.min(jobs.c.position)).where(jobs.c.status.in_(UNFINISHED)).group_by(jobs.c.model)
        query = select(jobs.c.id).where(jobs.c.position.in_(oldest)).order_by(jobs.c.position)
        with self._database.read() as connection:
            return list(connection.scalars(query))

    def needs_cuda(self, job_id: str) -> bool:
        with self._database.read() as connection:
            return needs_cuda(connection, job_id)

    def requeue(self, job_id: str) -> None:
        """Take a job from a worker that has gone."""
        self._requeue((jobs.c.id == job_id) & (jobs.c.status == "running"))

    def hand_back(self, claim: Claim) -> None:
        """Return a job to the queue, without holding this attempt against it."""
        self._requeue(claim.stands(), handover=jobs.c.handover + 1)

    def _requeue(self, which: ColumnElement[bool], **values: Any) -> None:
        with self._database.write() as connection:
            connection.execute(update(jobs).where(which).values(status="queued", progress=QUEUED, **values))

    def claim(self, job_id: str) -> Claim | None:
        """Start a new attempt, unless the job has ended."""
        claiming = (
            update(jobs)
            .where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED))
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
        return Claim(
            job_id=job_id,
            actor=Actor(row.actor, row.request_id),
            attempt=row.attempt,
            counted_attempts=row.attempt - row.handover,
            recipe=Recipe(**row.recipe),
            plan=Plan(**row.plan),
            dataset_blob=row.dataset_blob,
            test_blob=row.test_blob,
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
        with self._database.write(from_reserve=True) as connection:
            this = (jobs.c.id == job_id) & jobs.c.status.in_(UNFINISHED)
            if model := connection.scalar(select(jobs.c.model).where(this)):
                record(connection, "cancel", model, job_id)
            unused = end_job(connection, this, "cancelled")
            job = _find(connection, job_id)
        self._blobs.delete(*unused)
        if job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so it cannot be cancelled.")
        return job

    def delete(self, job_id: str) -> None:
        """Delete a job that has ended. The version that it published stays."""
        with self._database.write(from_reserve=True) as connection:
            job = _find(connection, job_id)
            if not job.finished:
                raise Conflict(
                    f"The job is still {job.status}. Wait for it to end, or POST /jobs/{job_id}/cancel.",
                    code="job_unfinished",
                )
            connection.execute(delete(jobs).where(jobs.c.id == job_id))
            record(connection, "delete_job", job.model, job_id)
