"""Ending jobs, and what a delete does to them.

Each function is part of its caller's transaction, and returns the blobs to delete once that has committed.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, select, update

from modelkiln.models.common.errors import Conflict
from modelkiln.models.jobs.job import UNFINISHED, Promotion, Status
from modelkiln.models.store.tables import PART_BLOBS, job_parts, jobs, now, search_files

SCRUBBED = "The details were deleted with the job's dataset or version."


def end_job(connection: Connection, which: ColumnElement[bool], status: Status, **values: Any) -> list[str]:
    """End the matching jobs. None leaves its trials, and only one that has succeeded leaves a result."""
    ending = update(jobs).where(which).values(status=status, finished_at=now(), **values)
    ended = connection.execute(ending.returning(jobs.c.id, jobs.c.dataset_blob, jobs.c.owns_dataset)).all()
    unused = [job.dataset_blob for job in ended if job.owns_dataset]
    trials = delete(search_files).where(search_files.c.job.in_([job.id for job in ended]))
    unused += connection.scalars(trials.returning(search_files.c.blob))
    if status != "succeeded":
        unused += delete_parts(connection, jobs.c.id.in_([job.id for job in ended]))
    return unused


def delete_parts(connection: Connection, which: ColumnElement[bool]) -> list[str]:
    """Delete the parts of the matching jobs, and so their results."""
    deleting = delete(job_parts).where(job_parts.c.job.in_(select(jobs.c.id).where(which)))
    return [blob for part in connection.execute(deleting.returning(*PART_BLOBS)) for blob in part if blob]


def delete_jobs_of(connection: Connection, model: str) -> tuple[int, list[str]]:
    """Delete a model's jobs, which stops unfinished ones. Their count comes before the blobs."""
    unused = end_job(connection, (jobs.c.model == model) & jobs.c.status.in_(UNFINISHED), "cancelled")
    unused += delete_parts(connection, jobs.c.model == model)
    return connection.execute(delete(jobs).where(jobs.c.model == model)).rowcount, unused


def scrub_jobs(connection: Connection, which: ColumnElement[bool], source: str) -> list[str]:
    """Remove from jobs all that may quote their data, or was computed from it.

    `source` names what is being deleted. It has to stay while one of the jobs is unfinished.
    """
    if job_id := connection.scalar(select(jobs.c.id).where(which, jobs.c.status.in_(UNFINISHED))):
        raise Conflict(f"The job {job_id} needs this {source}. Wait for it to end, or cancel it.")
    ended = select(jobs.c.id, jobs.c.error, jobs.c.promotion, jobs.c.progress).where(which)
    for job_id, error, promotion, progress in connection.execute(ended).all():
        connection.execute(
            update(jobs)
            .where(jobs.c.id == job_id)
            .values(
                recipe={},
                plan={},
                warnings=[],
                history=[],
                progress=progress | {"leaderboard": []},
                metrics=None,
                error=error and error | {"detail": SCRUBBED, "errors": []},
                promotion=promotion and Promotion(promoted=promotion["promoted"], reason=SCRUBBED),
            )
        )
    return delete_parts(connection, which)


def uses_dataset(connection: Connection, dataset_id: str, blob: str) -> ColumnElement[bool]:
    """The condition for the jobs that were given a dataset: alone, to test on, or in a list."""
    lists = connection.execute(select(jobs.c.id, jobs.c.joined).where(jobs.c.joined.is_not(None)))
    joiners = [job_id for job_id, joined in lists if any(each["id"] == dataset_id for each in joined)]
    return (jobs.c.dataset_blob == blob) | (jobs.c.test_blob == blob) | jobs.c.id.in_(joiners)
