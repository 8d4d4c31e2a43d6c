"""The files of the searches that are under way: their finished trials, and the rows that those run on."""

from pathlib import Path

from sqlalchemy import exists, insert, select

from modelkiln.models.common.errors import Conflict
from modelkiln.models.jobs.job import UNFINISHED
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database
from modelkiln.models.store.records.job_claims import TrialClaim
from modelkiln.models.store.tables import jobs, search_files


class SearchFiles:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def blobs(self, job_id: str) -> dict[str, str]:
        """The blobs of a job's files, by the files' names."""
        query = select(search_files.c.name, search_files.c.blob).where(search_files.c.job == job_id)
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def add(self, job_id: str, file: Path) -> None:
        """Store a file under its name, unless the job has one of that name. It goes when the job ends."""
        stored = exists().where(search_files.c.job == job_id, search_files.c.name == file.name)
        unfinished = select(stored).where(jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED))
        with self._blobs.putting(file) as blob, self._database.write() as connection:
            is_stored = connection.scalar(unfinished)
            if is_stored is None:
                raise Conflict("The job has ended.", code="taken_away")
            if not is_stored:
                connection.execute(insert(search_files).values(job=job_id, name=file.name, blob=blob))
        if is_stored:
            self._blobs.delete(blob)

    def claim(self, job_id: str, trial_file: str) -> TrialClaim | None:
        """Start an attempt at a trial, unless it is stored or its job has ended."""
        with self._database.read() as connection:
            job = connection.execute(select(jobs).where(TrialClaim.is_open(job_id, trial_file))).first()
        return TrialClaim.of(job, trial_file) if job else None
