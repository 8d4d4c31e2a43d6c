"""Everything that is kept: a database for the records and a blob store for the files."""

import contextlib
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select, union

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Conflict, KilnError
from modelkiln.models.common.names import Reference
from modelkiln.models.common.outage import Outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.jobs.job import UNFINISHED, Comparison, Progress
from modelkiln.models.jobs.recipe import Promote
from modelkiln.models.store import tables
from modelkiln.models.store.blobs import Blobs
from modelkiln.models.store.database import Database, postgresql_url, sqlite_url
from modelkiln.models.store.folder import SQLITE_FILE, Reserve, Scratch, lock_worker_id, prepare_data_folder
from modelkiln.models.store.records.answers import RecordedAnswers
from modelkiln.models.store.records.datasets import Datasets
from modelkiln.models.store.records.job_claims import TrainingClaim
from modelkiln.models.store.records.job_endings import end_job
from modelkiln.models.store.records.job_parts import JobParts
from modelkiln.models.store.records.jobs import Jobs
from modelkiln.models.store.records.keys import Keys
from modelkiln.models.store.records.performance import Performances
from modelkiln.models.store.records.registry import Files, Registry, Version, get_version
from modelkiln.models.store.records.registry_changes import RegistryChanges, add_version
from modelkiln.models.store.records.search_files import SearchFiles
from modelkiln.models.store.records.traffic import Traffic
from modelkiln.models.store.records.workers import Workers

# A blob is written before the row that names it, so a young one without a row may yet get one.
ORPHAN_AGE = timedelta(hours=1)


def named_blobs(connection: Connection) -> set[str]:
    """The keys of all blobs that a row refers to."""
    named = union(
        select(tables.datasets.c.blob),
        select(tables.search_files.c.blob),
        select(tables.jobs.c.dataset_blob).where(tables.jobs.c.status.in_(UNFINISHED)),
        *(
            select(column).where(column.is_not(None))
            for column in (*tables.VERSION_BLOBS, *tables.PART_BLOBS)
        ),
    )
    return set(connection.scalars(named))


class Store:
    """The database and the blobs, with one attribute for each kind of record."""

    def __init__(self, settings: Settings) -> None:
        data_dir = prepare_data_folder(settings)
        locks = data_dir / "locks"
        if url := postgresql_url(settings):
            self.database = Database(url, locks)
        else:
            file = data_dir / SQLITE_FILE
            self.database = Database(sqlite_url(file), locks, Reserve(data_dir / "reserve", file))
        with self.database.read() as connection:
            self.blobs = Blobs(settings, connection.execute(select(tables.store_mark)).scalar_one())
        self.scratch = Scratch(data_dir)
        self.datasets = Datasets(self.database, self.blobs)
        self.jobs = Jobs(self.database, self.blobs, settings.max_queued_jobs)
        self.parts = JobParts(self.database, self.blobs)
        self.search_files = SearchFiles(self.database, self.blobs)
        self.registry = Registry(self.database)
        self.changes = RegistryChanges(self.database, self.blobs)
        self.traffic = Traffic(self.database)
        self.answers = RecordedAnswers(self.database)
        self.performances = Performances(self.registry, self.answers)
        self.keys = Keys(self.database)
        self.workers = Workers(self.database)

    def check(self) -> None:
        """Raise an `Outage` unless the database and the blobs can be reached."""
        self.registry.revision()
        self.blobs.check()

    def serving_state(self) -> object:
        """A value that changes whenever the registry or the keys do. None if the database cannot say."""
        return self.database.poll(
            "SELECT (SELECT number FROM registry_revision), count(*), count(revoked_at) FROM keys"
        )

    def close(self) -> None:
        self.scratch.close()
        self.database.close()

    def add_version(
        self,
        model: str,
        manifest: Manifest,
        onnx: Path,
        promote: Promote,
        comparison: Comparison | None = None,
        report_data: Path | None = None,
    ) -> Version:
        """Publish an imported version."""
        with (
            self.blobs.putting(onnx) as onnx_blob,
            self.blobs.putting(report_data) if report_data else nullcontext() as report_blob,
            self.database.write() as connection,
        ):
            files = Files(onnx_blob, onnx.stat().st_size, evidence_blob=report_blob)
            number, _ = add_version(connection, model, manifest, files, promote, comparison)
            return get_version(connection, Reference(model, number))

    def publish(
        self,
        claim: TrainingClaim,
        manifest: Manifest,
        paths: Sequence[Path],
        comparison: Comparison | None,
        **job_values: Any,
    ) -> None:
        """Store a job's files; then, in one transaction, add its version, move `live` and end the job.

        `paths` are the ONNX file, the pickle, the training rows' fingerprints and the report's data.
        """
        onnx, pickle, seen, report_data = paths
        with (
            self.blobs.putting(onnx) as onnx_blob,
            self.blobs.putting(pickle) as pickle_blob,
            self.blobs.putting(seen) as seen_blob,
            self.blobs.putting(report_data) as report_blob,
            self.database.write() as connection,
        ):
            if not connection.scalar(select(tables.jobs.c.id).where(claim.fence())):
                raise Conflict("The job was cancelled, or has moved to another worker.")
            files = Files(onnx_blob, onnx.stat().st_size, pickle_blob, seen_blob, report_blob)
            number, promotion = add_version(
                connection,
                claim.recipe.model,
                manifest,
                files,
                claim.recipe.promote,
                comparison,
                claim.job_id,
            )
            unused = end_job(
                connection,
                claim.fence(),
                "succeeded",
                version=number,
                promotion=promotion,
                metrics=manifest.metrics,
                progress=Progress(fraction=1, stage="published"),
                **job_values,
            )
        self.blobs.delete(*unused)

    def sweep(self) -> None:
        """Delete the blobs that a crash left without a row."""
        old = self.blobs.written_before(tables.now() - ORPHAN_AGE)
        with self.database.read() as connection:
            orphans = old - named_blobs(connection)
        self.blobs.delete(*orphans)


def report_dead_worker(settings: Settings, cause: str) -> None:
    """Note why a worker ended before it had started, for `/train` to give until the next one starts."""
    with contextlib.suppress(Outage, KilnError, OSError), contextlib.closing(Store(settings)) as store:
        worker, lock = lock_worker_id(settings.data_dir)
        try:
            store.workers.beat(worker, cuda=False, fault=cause)
        finally:
            lock.release()
