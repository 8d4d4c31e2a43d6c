"""Stored datasets."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from pydantic import Field

from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.names import Name
from modelkiln.models.dataset.table import DatasetSummary
from modelkiln.models.store.database import Page
from modelkiln.models.store.records.datasets import Source, StoredDataset
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.forms import Form, field_values, read_form
from modelkiln.service.processes.dataset_upload import convert_file
from modelkiln.service.routes import PAGE, Cursor, Limit
from modelkiln.service.routes.openapi import BINARY, Body

UPLOAD_FILES = {"file": BINARY, "labels": BINARY | {"description": "The second file of an IDX pair."}}

router = APIRouter(prefix="/datasets", tags=["Datasets"])


class DatasetFields(ReadOptions):
    name: Name | None = None
    """A name to use in place of the id. Uploading to a used name moves the name."""
    reuse: bool = False
    """Without a `name`: if a stored dataset has the same content, answer with that one and store nothing."""
    replaces: str | None = Field(None, pattern=r"^_\w{1,64}$")
    """The id of an earlier reading of the same file. It is deleted, unless it has a name or a job used it."""


BODIES = {"upload_dataset": Body(form=DatasetFields, files=UPLOAD_FILES)}


async def receive_form(request: Request, context: Context, folder: Path, *files: str, example: str) -> Form:
    """Read a form, and put its files in the folder. `example` is a file's name for the error messages."""
    headers = dict(request.headers.raw)
    media = bodies.media_type(headers)
    if media != bodies.MULTIPART:
        raise bodies.unsupported(media, f"Send the file as {bodies.MULTIPART}: curl -F file=@{example}.")
    body = bodies.chunks(request.receive, headers, context.settings, "max_upload_bytes")
    return await read_form(body, headers, folder, *files)


def required_file(form: Form, example: str) -> Path:
    if file := form.single_file("file"):
        return file
    raise Invalid(f"The form has no `file`. With curl, add -F file=@{example}.", code="invalid_request")


async def decode_upload(form: Form, fields: ReadOptions, context: Context, to: Path) -> DatasetSummary:
    """Decode the form's file into a dataset file at `to`."""
    file, labels = required_file(form, "data.csv"), form.single_file("labels")
    return await context.upload_pool.run(
        convert_file, file, labels, read_options(fields), context.settings, to
    )


@router.post("", status_code=201, responses={200: {"model": StoredDataset, "description": "It was reused"}})
async def upload_dataset(request: Request, response: Response, context: Shared) -> StoredDataset:
    """Store a table or images. The format is told from the content, whatever the file's name."""
    with context.store.scratch.folder() as folder:
        form = await receive_form(request, context, folder, *UPLOAD_FILES, example="data.csv")
        fields = DatasetFields.parse(field_values(DatasetFields, form.fields))
        summary = await decode_upload(form, fields, context, folder / "dataset")
        stored, is_new = await asyncio.to_thread(_store, form, fields, summary, folder / "dataset", context)
    response.status_code = 201 if is_new else 200
    response.headers["Location"] = f"/datasets/{stored.id}"
    return stored


def _store(
    form: Form, fields: DatasetFields, summary: DatasetSummary, file: Path, context: Context
) -> tuple[StoredDataset, bool]:
    """The dataset that holds this dataset file's content, and whether it was stored just now."""
    datasets = context.store.datasets
    source = Source.of(required_file(form, "data.csv"), form.file_names["file"], read_options(fields))
    reused = datasets.find_same(file) if fields.reuse and not fields.name else None
    stored = reused or datasets.add(file, summary, fields.name, source)
    if fields.replaces and fields.replaces != stored.id:
        datasets.discard_reading(fields.replaces, source)
    return stored, reused is None


@router.get("")
def list_datasets(context: Shared, limit: Limit = PAGE, cursor: Cursor = None) -> Page[StoredDataset]:
    """List the datasets, newest first."""
    return context.store.datasets.page(limit, cursor)


@router.get("/{dataset}")
def get_dataset(dataset: str, context: Shared) -> StoredDataset:
    """Get a dataset by its id or its name."""
    return context.store.datasets.get(dataset)


@router.delete("/{dataset}", status_code=204)
def delete_dataset(dataset: str, context: Shared) -> None:
    """Delete a dataset, unless a job needs it. Models that were trained on it stay."""
    context.store.datasets.delete(dataset)
