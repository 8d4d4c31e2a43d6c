"""Jobs: accepting them, and the steps of their life."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from modelkiln.models.common.errors import Busy, Conflict, NotFound, Unavailable, quote
from modelkiln.models.common.logs import ACTOR
from modelkiln.models.common.names import Reference, new_id
from modelkiln.models.jobs.job import UNFINISHED, Job, JobError, JobKind, Progress, ScoringPlan
from modelkiln.models.jobs.plan import Plan
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.records.audit import record
from modelkiln.models.store.records.datasets import StoredDataset
from modelkiln.models.store.records.job_claims import Claim, ScoringClaim, TrainingClaim
from modelkiln.models.store.records.job_endings import delete_parts, end_job
from modelkiln.models.store.records.registry import Version, get_version
from modelkiln.models.store.records.workers import read_states, start_fault
from modelkiln.models.store.tables import datasets, jobs, now

QUEUED = Progress(fraction=0, stage="queued")
MAX_NAMED_JOBS = 5
_JOB_COLUMNS = [jobs.c.position, *(jobs.c[name] for name in Job.model_fields)]


class Idempotency(NamedTuple):
    """An `Idempotency-Key`, and the hash of the request that came with it."""

    idempotency_key: str
    request_sha256: str


def _find_by_key(connection: Connection, idempotency: Idempotency) -> Job | None:
    query = select(*_JOB_COLUMNS, jobs.c.request_sha256).where(
        jobs.c.idempotency_key == idempotency.idempotency_key
    )
    row = connection.execute(query).first()
    if row and row.request_sha256 != idempotency.request_sha256:
        raise Conflict(
            f"This Idempotency-Key made the job {row.id}, from another request or other data. Use a new key.",
            code="idempotency_key_reused",
        )
    return _as_jobs(connection, [row])[0] if row else None


def _as_jobs(connection: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Job]:
    found = [Job(**row._mapping) for row in rows]
    _explain_waiting(connection, found)
    return found


def _needs_cuda(connection: Connection, job_id: str) -> bool:
    recipe = connection.scalar(select(jobs.c.recipe).where(jobs.c.id == job_id))
    return bool(recipe and recipe.get("device") == "cuda")


def _explain_waiting(connection: Connection, found: list[Job]) -> None:
    """Say what each queued job waits for. This is done on reading, so it holds with no worker running."""
    queued = [job for job in found if job.status == "queued"]
    if not queued:
        return
    workers = read_states(connection).values()
    working = [worker for worker in workers if worker.working]
    cuda_is_away = any(worker.cuda for worker in workers) and not any(worker.cuda for worker in working)
    unfinished = select(jobs.c.id, jobs.c.kind, jobs.c.model, jobs.c.status).where(
        jobs.c.status.in_(UNFINISHED)
    )
    rows = connection.execute(unfinished.order_by(jobs.c.position)).all()
    oldest = {row.model: row.id for row in reversed(rows) if row.kind == "train"}
    started = [row for row in rows if row.status == "running"]

    for job in queued:
        running = [row.id for row in started if row.kind == job.kind]
        if fault := start_fault(workers):
            cause = f"a worker, and none can start. {fault}"
        elif not working:
            cause = "a worker: none is running"
        elif job.kind == "train" and oldest[job.model] != job.id:
            cause = f"the earlier job {oldest[job.model]} of the same model"
        elif cuda_is_away and _needs_cuda(connection, job.id):
            cause = "a worker with CUDA to come back"
        elif running:
            others = f" and {len(running) - MAX_NAMED_JOBS} more" if len(running) > MAX_NAMED_JOBS else ""
            cause = f"a free place beside the running jobs: {', '.join(running[:MAX_NAMED_JOBS])}{others}"
        else:
            cause = "a worker to take it"
        job.progress.stage = f"waiting for {cause}"


def find_job(connection: Connection, job_id: str) -> Job:
    if rows := connection.execute(select(*_JOB_COLUMNS).where(jobs.c.id == job_id)).all():
        return _as_jobs(connection, rows)[0]
    raise NotFound(f"There is no job {quote(job_id)}. GET /jobs lists them.", code="unknown_job")


class Jobs:
    def __init__(self, database: Database, blobs: Blobs, max_queued: int) -> None:
        self._database, self._blobs, self._max_queued = database, blobs, max_queued

    def find_by_key(self, idempotency: Idempotency) -> Job | None:
        """The job that an earlier request with this key made, if any."""
        with self._database.read() as connection:
            return _find_by_key(connection, idempotency)

    def add(
        self,
        recipe: Recipe,
        plan: Plan,
        data: StoredDataset | Path,
        test: StoredDataset | None,
        idempotency: Idempotency | None = None,
        joined: Sequence[StoredDataset] = (),
    ) -> Job:
        """Queue a job that trains. `data` is a stored dataset, or a dataset file that is the job's own: one
        that came with the request, or that was made of the `joined` ones."""
        values = {
            "kind": "train",
            "model": recipe.model,
            "algorithm": recipe.algorithm,
            "recipe": recipe,
            "plan": plan,
            "warnings": plan.warnings,
            "test_blob": test and test.blob,
            "joined": [{"id": each.id, "sha256": each.sha256} for each in joined] or None,
        }
        return self._add(values, data, [test, *joined] if test else joined, idempotency)

    def add_scoring(
        self,
        version: Version,
        request: dict[str, Any],
        plan: ScoringPlan,
        data: StoredDataset | Path,
        idempotency: Idempotency | None = None,
    ) -> Job:
        """Queue a job that scores a stored dataset, or a file as it was uploaded."""
        values = {
            "kind": "score",
            "model": version.model,
            "version": version.number,
            "algorithm": version.manifest.algorithm,
            "recipe": request,
            "plan": plan,
            "warnings": [],
        }
        return self._add(values, data, [], idempotency)

    def _add(
        self,
        values: dict[str, Any],
        data: StoredDataset | Path,
        other_data: Sequence[StoredDataset],
        idempotency: Idempotency | None,
    ) -> Job:
        owned = self._blobs.putting(data) if isinstance(data, Path) else contextlib.nullcontext(data.blob)
        with owned as blob, self._database.write() as connection:
            earlier = idempotency and _find_by_key(connection, idempotency)
            if earlier:
                if isinstance(data, Path):
                    self._blobs.delete(blob)
                return earlier
            for needed in other_data if isinstance(data, Path) else (data, *other_data):
                if not connection.scalar(select(datasets.c.id).where(datasets.c.id == needed.id)):
                    raise NotFound(f"The dataset {needed.id} has just been deleted.", code="unknown_dataset")
            if number := values.get("version"):
                get_version(connection, Reference(values["model"], number))
            queued = connection.scalar(select(func.count()).where(jobs.c.status == "queued")) or 0
            if queued >= self._max_queued:
                raise Busy(f"{queued} jobs are waiting already. Try again when some have run.")
            adding = insert(jobs).values(
                id=new_id(),
                status="queued",
                dataset_blob=blob,
                owns_dataset=isinstance(data, Path),
                attempt=0,
                progress=QUEUED,
                history=[],
                created_at=now(),
                actor=ACTOR.get().name,
                request_id=ACTOR.get().request_id,
                **values,
                **(idempotency._asdict() if idempotency else {}),
            )
            (job,) = _as_jobs(connection, connection.execute(adding.returning(*_JOB_COLUMNS)).all())
            record(connection, job.kind, f"{job.model}:{job.version}" if job.version else job.model, job.id)
            return job

    def get(self, job_id: str) -> Job:
        with self._database.read() as connection:
            return find_job(connection, job_id)

    def request(self, job_id: str) -> dict[str, Any]:
        """The fields that a job was sent, with the ids of its datasets if those are still stored."""
        with self._database.read() as connection:
            find_job(connection, job_id)
            row = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
            its_own = datasets.c.blob.in_([row.dataset_blob, row.test_blob])
            ids = dict(connection.execute(select(datasets.c.blob, datasets.c.id).where(its_own)).all())
        if not row.recipe:  # erased with its dataset or its version
            return {}
        dataset = [each["id"] for each in row.joined] if row.joined else ids.get(row.dataset_blob)
        fields = row.recipe | {"dataset": dataset, "test_dataset": ids.get(row.test_blob)}
        return {name: value for name, value in fields.items() if value is not None}

    def page(self, limit: int, cursor: str | None) -> Page[Job]:
        with self._database.read() as connection:
            rows, following = newest_first(connection, select(*_JOB_COLUMNS), jobs.c.position, limit, cursor)
            return Page(items=_as_jobs(connection, rows), next=following)

    def count_by_status(self) -> dict[str, int]:
        with self._database.read() as connection:
            counts = connection.execute(select(jobs.c.status, func.count()).group_by("status"))
            return dict(counts.all())

    def checksum(self) -> object:
        """A cheap value that changes with the set of unfinished jobs; None during an outage."""
        return self._database.poll(f"SELECT count(*), sum(position) FROM jobs WHERE status IN {UNFINISHED}")

    def due(self) -> dict[str, JobKind]:
        """The jobs that may run now, oldest first: all that score, and each model's oldest that trains.

        A model's trainings run in turn, since each is compared with the version that is live when it starts.
        """
        unfinished, trains = jobs.c.status.in_(UNFINISHED), jobs.c.kind == "train"
        oldest = select(func.min(jobs.c.position)).where(unfinished, trains).group_by(jobs.c.model)
        query = select(jobs.c.id, jobs.c.kind).where(unfinished, ~trains | jobs.c.position.in_(oldest))
        with self._database.read() as connection:
            return dict(connection.execute(query.order_by(jobs.c.position)).all())

    def needs_cuda(self, job_id: str) -> bool:
        with self._database.read() as connection:
            return _needs_cuda(connection, job_id)

    def requeue(self, job_id: str) -> None:
        """Take a job from a worker that has gone."""
        self._requeue((jobs.c.id == job_id) & (jobs.c.status == "running"))

    def hand_back(self, claim: Claim) -> None:
        """Return a job to the queue, without holding this attempt against it."""
        self._requeue(claim.fence(), handover=jobs.c.handover + 1)

    def _requeue(self, which: ColumnElement[bool], **values: Any) -> None:
        with self._database.write() as connection:
            connection.execute(update(jobs).where(which).values(status="queued", progress=QUEUED, **values))

    def claim(self, job_id: str) -> TrainingClaim | ScoringClaim | None:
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
        try:
            return (ScoringClaim if row.kind == "score" else TrainingClaim).of(row)
        except ValidationError:  # no later attempt could read it either
            detail = "The job was queued by another release, and this one cannot run it. Send it again."
            self._fail((jobs.c.id == job_id) & (jobs.c.status == "running"), JobError.of(Unavailable(detail)))
            return None

    def is_current(self, claim: Claim) -> bool:
        with self._database.read() as connection:
            return connection.scalar(select(jobs.c.id).where(claim.fence())) is not None

    def save_progress(self, claim: Claim, progress: Progress, history: list[dict[str, float]]) -> None:
        with self._database.write() as connection:
            connection.execute(update(jobs).where(claim.fence()).values(progress=progress, history=history))

    def fail(self, claim: Claim, error: JobError, **values: Any) -> None:
        self._fail(claim.fence(), error, **values)

    def _fail(self, which: ColumnElement[bool], error: JobError, **values: Any) -> None:
        with self._database.write() as connection:
            unused = end_job(connection, which, "failed", error=error, **values)
        self._blobs.delete(*unused)

    def cancel(self, job_id: str) -> Job:
        """End an unfinished job. Its worker sees that the claim is void, and kills its process."""
        with self._database.write(from_reserve=True) as connection:
            this = (jobs.c.id == job_id) & jobs.c.status.in_(UNFINISHED)
            if model := connection.scalar(select(jobs.c.model).where(this)):
                record(connection, "cancel", model, job_id)
            unused = end_job(connection, this, "cancelled")
            job = find_job(connection, job_id)
        self._blobs.delete(*unused)
        if job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so it cannot be cancelled.")
        return job

    def delete(self, job_id: str) -> None:
        """Delete a job that has ended, with its result. The version that it published stays."""
        with self._database.write(from_reserve=True) as connection:
            job = find_job(connection, job_id)
            if not job.finished:
                raise Conflict(
                    f"The job is still {job.status}. Wait for it to end, or POST /jobs/{job_id}/cancel.",
                    code="job_unfinished",
                )
            unused = delete_parts(connection, jobs.c.id == job_id)
            connection.execute(delete(jobs).where(jobs.c.id == job_id))
            record(connection, "delete_job", job.model, job_id)
        self._blobs.delete(*unused)
