"""`/train`: checks a request against its data, and queues the job."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from modelkiln.models.common.errors import Invalid, Notice, quote
from modelkiln.models.common.resources import fit_memory
from modelkiln.models.common.types import JSON, TaskName
from modelkiln.models.dataset.table import DatasetSummary, check_joinable
from modelkiln.models.jobs.base_version import pin_base
from modelkiln.models.jobs.job import Job, JobError
from modelkiln.models.jobs.plan import Plan, plan_training
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.store.records.datasets import StoredDataset
from modelkiln.models.store.records.jobs import Idempotency
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http import openapi_examples as examples
from modelkiln.service.http.forms import field_values
from modelkiln.service.processes.dataset_upload import TrainFields, convert_json, convert_rows, join_files
from modelkiln.service.routes.datasets import UPLOAD_FILES, decode_upload, receive_form
from modelkiln.service.routes.jobs import ACCEPTS_JOB, Key, Wait, answer_with_job, idempotency_of
from modelkiln.service.routes.openapi import Body

router = APIRouter(tags=["Training"])

BODIES = {
    "train": Body(
        json=TrainFields,
        about_json={"examples": {name: {"value": value} for name, value in examples.TRAININGS.items()}},
        form=TrainFields,
        files=UPLOAD_FILES,
    ),
    "preview_plan": Body(
        json=TrainFields, about_json={"examples": {"A stored dataset": {"value": examples.TO_PLAN}}}
    ),
}


class PlanView(BaseModel):
    refusal: JobError | None = Field(None, description="Why `/train` would answer 422, if it would.")
    task: TaskName | None = None
    targets: list[str] = Field(default_factory=list)
    features: list[str] = Field(default_factory=list, description="The columns that it would learn from.")
    optional_texts: list[str] = Field(
        default_factory=list, description="Those of them that stay only if they improve validation."
    )
    warnings: list[Notice] = Field(default_factory=list, description="Those that are known before any fit.")


@router.post("/train", **ACCEPTS_JOB)
async def train(request: Request, context: Shared, wait: Wait = 0, idempotency_key: Key = None) -> Response:
    """Train a model on an upload, stored datasets or rows of JSON, and publish it as a new version."""
    with context.store.scratch.folder() as folder:
        file = folder / "dataset"
        fields, uploaded = await _receive(request, context, file)
        if (uploaded is None) == (fields.dataset is None):
            raise _not_one_source()
        idempotency = await asyncio.to_thread(
            idempotency_of, idempotency_key, fields, file if uploaded else None
        )
        # An earlier request's job is found even if its dataset has gone since.
        job = await asyncio.to_thread(context.store.jobs.find_by_key, idempotency) if idempotency else None
        if not job:
            stored = await asyncio.to_thread(_stored_datasets, fields, context)
            if len(stored) > 1:
                uploaded = await _join(stored, context, file)
            job = await asyncio.to_thread(
                _queue, fields, uploaded, file, list(stored.values()), idempotency, context
            )
    return await answer_with_job(job, wait, context)


@router.post("/train/plan")
async def preview_plan(request: Request, context: Shared) -> PlanView:
    """Say what `/train` would make of a request for one stored dataset, and queue nothing."""
    body = await bodies.read_small_json(request, context.settings)
    try:
        fields = TrainFields.parse(body)
        if not isinstance(fields.dataset, str) or fields.rows is not None:
            raise Invalid("A plan needs one stored `dataset`, and no `rows`.", code="invalid_request")
        dataset = await asyncio.to_thread(context.store.datasets.get, fields.dataset)
        _, planned, _ = await asyncio.to_thread(_plan, fields, dataset, context)
    except Invalid as error:
        return PlanView(refusal=JobError.of(error))
    return PlanView(**dict(planned) | {"targets": planned.target_names})


async def _receive(request: Request, context: Context, to: Path) -> tuple[TrainFields, DatasetSummary | None]:
    """Read the request's fields, and decode any data that came with it into a dataset file at `to`."""
    headers, limits, pool = dict(request.headers.raw), context.settings, context.upload_pool
    media = bodies.media_type(headers)
    if media == JSON:
        chunks = bodies.chunks(request.receive, headers, limits, "max_body_bytes")
        body = await bodies.spool(chunks, to.with_name("body"))
        return await pool.run(convert_json, body, limits, to)
    if media != bodies.MULTIPART:
        raise bodies.unsupported(
            media,
            f"Send {JSON}, as `curl --json` does, or a file as {bodies.MULTIPART}, as `curl -F` does.",
        )
    form = await receive_form(request, context, to.parent, *UPLOAD_FILES, example="data.csv")
    fields = TrainFields.parse(field_values(TrainFields, form.fields))
    fields.entry()  # a wrong parameter is refused before a large file is decoded
    if not form.files:
        return fields, await pool.run(convert_rows, fields, limits, to)
    if fields.dataset is not None or fields.rows is not None:
        raise _not_one_source()
    return fields, await decode_upload(form, fields, context, to)


def _not_one_source() -> Invalid:
    return Invalid("Give the data in exactly one way: `file`, `dataset` or `rows`.", code="invalid_request")


def _stored_datasets(fields: TrainFields, context: Context) -> dict[str, StoredDataset]:
    """Those that `dataset` names, by those names and in their order."""
    found: dict[str, StoredDataset] = {}
    for name in [fields.dataset] if isinstance(fields.dataset, str) else fields.dataset or ():
        dataset = context.store.datasets.get(name)
        if twin := next((other for other in found if found[other].sha256 == dataset.sha256), None):
            raise Invalid(
                f"`dataset`: {quote(twin)} and {quote(name)} hold the same rows, so the model would be "
                "tested on rows that it learned from. Leave one out.",
                code="invalid_request",
            )
        found[name] = dataset
    return found


async def _join(stored: dict[str, StoredDataset], context: Context, to: Path) -> DatasetSummary:
    """Join stored datasets into a dataset file at `to`."""
    check_joinable(stored)
    files = {name: to.with_name(dataset.id) for name, dataset in stored.items()}
    for name, dataset in stored.items():
        await asyncio.to_thread(context.store.blobs.download, dataset.blob, files[name])
    return await context.upload_pool.run(join_files, files, context.settings, to)


def _plan(
    fields: TrainFields, data: DatasetSummary, context: Context
) -> tuple[Recipe, Plan, StoredDataset | None]:
    """The recipe of a request, its plan, and its test dataset."""
    recipe = pin_base(fields.recipe(), context.encoders, context.store.registry.version)
    test = None if fields.test_dataset is None else context.store.datasets.get(fields.test_dataset)
    memory = fit_memory(context.settings)
    return recipe, plan_training(recipe, data, test, memory=memory, encoders=context.encoders), test


def _queue(
    fields: TrainFields,
    own: DatasetSummary | None,
    file: Path,
    stored: list[StoredDataset],
    idempotency: Idempotency | None,
    context: Context,
) -> Job:
    """Queue the job on the one stored dataset or, with `own`, on the file that was uploaded or joined."""
    store = context.store
    recipe, plan, test = _plan(fields, own or stored[0], context)
    store.workers.check()
    if own:
        return store.jobs.add(recipe, plan, file, test, idempotency, joined=stored)
    return store.jobs.add(recipe, plan, stored[0], test, idempotency)
