"""Stored datasets."""

from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, delete, insert, or_, select, update

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import NotFound, did_you_mean, quote
from modelkiln.models.common.names import new_id
from modelkiln.models.dataset.table import DatasetSummary
from modelkiln.models.store.blobs import Blobs, file_sha256, sha256_of
from modelkiln.models.store.database import Database, Page, newest_first
from modelkiln.models.store.records.audit import record
from modelkiln.models.store.records.job_endings import scrub_jobs, uses_dataset
from modelkiln.models.store.tables import datasets, jobs, now

LONGEST_FILE_NAME = 255


class Source(BaseModel):
    """The upload from which a dataset was read."""

    file_name: str
    file_sha256: str
    options: dict[str, Any] = Field(description="The fields that said how to read it.")

    @classmethod
    def of(cls, file: Path, file_name: str, options: ReadOptions) -> "Source":
        printable = "".join(filter(str.isprintable, file_name[:LONGEST_FILE_NAME]))
        given = options.model_dump(exclude_defaults=True)
        return cls(file_name=printable, file_sha256=file_sha256(file), options=given)


class StoredDataset(DatasetSummary):
    id: str
    name: str | None
    source: Source | None = Field(None, description="Null for a dataset that an earlier release stored.")
    sha256: str = Field(description="The hash of the decoded content, as a version's lineage gives it.")
    created_at: datetime
    blob: str = Field("", exclude=True)


def _stored(row: Row[Any]) -> StoredDataset:
    return StoredDataset(**row.summary, **row._mapping, sha256=sha256_of(row.blob))


def _find(connection: Connection, key: str) -> Row[Any]:
    query = select(datasets).where(or_(datasets.c.id == key, datasets.c.name == key))
    if row := connection.execute(query).first():
        return row
    names = connection.scalars(select(datasets.c.name).where(datasets.c.name.is_not(None)).limit(1000))
    raise NotFound(f"There is no dataset {quote(key)}.{did_you_mean(key, names)}", code="unknown_dataset")


class Datasets:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs

    def add(
        self, file: Path, summary: DatasetSummary, name: str | None, source: Source | None = None
    ) -> StoredDataset:
        described = {**dict(summary), "source": source}
        with self._blobs.putting(file) as blob, self._database.write() as connection:
            if name:
                connection.execute(update(datasets).where(datasets.c.name == name).values(name=None))
            values = {"id": new_id(), "name": name, "blob": blob, "summary": described, "created_at": now()}
            row = connection.execute(insert(datasets).values(values).returning(datasets)).one()
            record(connection, "upload", row.id)
            return _stored(row)

    def get(self, key: str) -> StoredDataset:
        """Find a dataset by its id or its name."""
        with self._database.read() as connection:
            return _stored(_find(connection, key))

    def find_same(self, file: Path) -> StoredDataset | None:
        """The latest dataset that has the content of this dataset file."""
        same = select(datasets).where(datasets.c.blob.startswith(file_sha256(file)))
        with self._database.read() as connection:
            row = connection.execute(same.order_by(datasets.c.position.desc()).limit(1)).first()
        return _stored(row) if row else None

    def discard_reading(self, dataset_id: str, source: Source) -> None:
        """Delete a dataset if it was read from the same file, has no name, and no job has used it."""
        with self._database.write(from_reserve=True) as connection:
            row = connection.execute(select(datasets).filter_by(id=dataset_id, name=None)).first()
            earlier = _stored(row).source if row else None
            if not (row and earlier and earlier.file_sha256 == source.file_sha256):
                return
            if connection.scalar(select(jobs.c.id).where(uses_dataset(connection, row.id, row.blob))):
                return
            connection.execute(delete(datasets).where(datasets.c.id == row.id))
            record(connection, "delete_dataset", row.id)
        self._blobs.delete(row.blob)

    def page(self, limit: int, cursor: str | None) -> Page[StoredDataset]:
        with self._database.read() as connection:
            rows, following = newest_first(connection, select(datasets), datasets.c.position, limit, cursor)
        return Page(items=[_stored(row) for row in rows], next=following)

    def delete(self, key: str) -> None:
        with self._database.write(from_reserve=True) as connection:
            row = _find(connection, key)
            unused = scrub_jobs(connection, uses_dataset(connection, row.id, row.blob), "dataset")
            connection.execute(delete(datasets).where(datasets.c.id == row.id))
            record(connection, "delete_dataset", row.id)
        self._blobs.delete(row.blob, *unused)
