"""The parts of the jobs that score. A part whose answers are stored is never scored again."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from modelkiln.models.common.errors import Conflict, NotFound, Notice
from modelkiln.models.jobs.job import UNFINISHED, Progress
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database
from modelkiln.models.store.records.job_claims import Claim, PartClaim, ScoringClaim
from modelkiln.models.store.records.job_endings import end_job
from modelkiln.models.store.records.jobs import find_job
from modelkiln.models.store.tables import job_parts, jobs

ResultFormat = Literal["csv", "parquet"]
_UNSCORED = job_parts.c.input_blob.is_not(None)
SCORING, WAITING = "scoring", "waiting for a free place beside other jobs' parts"


def _part(job_id: str, number: int) -> ColumnElement[bool]:
    return (job_parts.c.job == job_id) & (job_parts.c.number == number)


def _require_current(connection: Connection, claim: Claim) -> None:
    if not connection.scalar(select(jobs.c.id).where(claim.fence())):
        raise Conflict("The job was cancelled, or has moved to another worker.", code="taken_away")


def _set_stage(connection: Connection, job_id: str, stage: str) -> None:
    """Change a job's stage, and keep its fraction."""
    progress = find_job(connection, job_id).progress
    if progress.stage != stage:
        progress.stage = stage
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(progress=progress))


def _finish(connection: Connection, claim: PartClaim) -> list[str]:
    """End a job whose parts are all scored. Of the parts' warnings it keeps the first of each kind."""
    warnings = find_job(connection, claim.job_id).warnings
    parts = select(job_parts.c.skipped_rows, job_parts.c.warnings).where(job_parts.c.job == claim.job_id)
    skipped, firsts = 0, dict[tuple[str, str | None], Notice]()
    for part in connection.execute(parts.order_by(job_parts.c.number)):
        skipped += part.skipped_rows
        for warning in part.warnings:
            firsts.setdefault((warning["code"], warning.get("column")), Notice(**warning))
    if skipped:
        message = f"{skipped:,} of {claim.rows:,} rows got no answer. The result's column `error` says why."
        warnings.append(Notice(code="unanswered_rows", message=message))
    return end_job(
        connection,
        jobs.c.id == claim.job_id,
        "succeeded",
        skipped_rows=skipped,
        warnings=[*warnings, *firsts.values()],
        progress=Progress(fraction=1, stage="scored"),
    )


class JobParts:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def add(self, claim: ScoringClaim, parts: Sequence[tuple[Path, int]], warnings: list[Notice]) -> None:
        """Store all of a job's parts, each given as its file and its number of rows."""
        with contextlib.ExitStack() as stack:
            values, total = [], 0
            for number, (file, rows) in enumerate(parts):
                blob = stack.enter_context(self._blobs.putting(file))
                values.append({"number": number, "first_row": total, "rows": rows, "input_blob": blob})
                total += rows
            with self._database.write() as connection:
                _require_current(connection, claim)
                cutting = update(jobs).where(claim.fence(), jobs.c.rows.is_(None))
                cut = cutting.values(
                    rows=total, warnings=warnings, progress=Progress(fraction=0, stage=WAITING)
                )
                if connection.execute(cut).rowcount:  # else a try before an outage went through
                    adding = insert(job_parts).values(
                        job=claim.job_id, attempts=0, skipped_rows=0, warnings=[]
                    )
                    connection.execute(adding, values)

    def unscored(self, job_id: str) -> list[int]:
        """The numbers of the parts that have no answers yet."""
        query = select(job_parts.c.number).where(job_parts.c.job == job_id, _UNSCORED).order_by("number")
        with self._database.read() as connection:
            return list(connection.scalars(query))

    def claim(self, job_id: str, number: int) -> PartClaim | None:
        """Start a new attempt at a part, unless it has its answers or its job has ended."""
        counting = update(job_parts).where(_part(job_id, number), _UNSCORED)
        counting = counting.values(attempts=job_parts.c.attempts + 1)
        running = (
            update(jobs).where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED)).values(status="running")
        )
        with self._database.write() as connection:
            part = connection.execute(counting.returning(job_parts)).first()
            job = part and connection.execute(running.returning(jobs)).first()
            if not (part and job):
                return None
            _set_stage(connection, job_id, SCORING)
        return PartClaim(
            **vars(ScoringClaim.of(job)) | {"counted_attempts": part.attempts},
            number=number,
            first_row=part.first_row,
            part_rows=part.rows,
            input_blob=part.input_blob,
        )

    def report_stage(self, claim: PartClaim, stage: str) -> None:
        """Say what a part waits for, as its job's stage."""
        with self._database.write() as connection:
            _require_current(connection, claim)
            _set_stage(connection, claim.job_id, stage)

    def hand_back(self, claim: PartClaim) -> None:
        """Give up a part, without holding this attempt against it."""
        giving_up = update(job_parts).where(_part(claim.job_id, claim.number))
        with self._database.write() as connection:
            connection.execute(giving_up.values(attempts=job_parts.c.attempts - 1))

    def complete(
        self, claim: PartClaim, csv: Path, parquet: Path, skipped: int, warnings: list[Notice]
    ) -> None:
        """Store a part's answers in place of its input. The last part's transaction also ends the job."""
        assert claim.rows is not None
        with (
            self._blobs.putting(csv) as csv_blob,
            self._blobs.putting(parquet) as parquet_blob,
            self._database.write() as connection,
        ):
            _require_current(connection, claim)
            connection.execute(
                update(job_parts)
                .where(_part(claim.job_id, claim.number))
                .values(
                    input_blob=None,
                    csv_blob=csv_blob,
                    parquet_blob=parquet_blob,
                    skipped_rows=skipped,
                    warnings=warnings,
                )
            )
            unused = [claim.input_blob]
            left = select(func.sum(job_parts.c.rows)).where(job_parts.c.job == claim.job_id, _UNSCORED)
            if rows_left := connection.scalar(left):
                progress = Progress(fraction=(claim.rows - int(rows_left)) / claim.rows, stage=SCORING)
                connection.execute(update(jobs).where(jobs.c.id == claim.job_id).values(progress=progress))
            else:
                unused += _finish(connection, claim)
        self._blobs.delete(*unused)

    def result(self, job_id: str, format: ResultFormat) -> list[str]:
        """The blobs of a job's result, in their order."""
        query = select(job_parts.c[f"{format}_blob"]).where(job_parts.c.job == job_id)
        with self._database.read() as connection:
            job = find_job(connection, job_id)
            blobs = list(connection.scalars(query.order_by(job_parts.c.number)))
        if job.kind != "score":
            raise NotFound(
                "The job trains a model. Only a job of POST /score has a result.", code="no_result"
            )
        if not job.finished:
            detail = f"The job is still {job.status}. Wait for it with GET /jobs/{job_id}?wait=600."
            raise Conflict(detail, code="job_unfinished")
        if job.status != "succeeded":
            cause = f"failed: {job.error.detail}" if job.error else "was cancelled."
            raise Conflict(f"There is no result, since the job {cause}", code="no_result")
        if not blobs:
            raise NotFound("The result was deleted with the job's dataset or version.", code="no_result")
        return blobs
