"""`/train`: checks a request against its data, and queues the job."""

import asyncio
import hashlib
from pathlib import Path
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Request, Response

from modelkiln.models.common.errors import Conflict, Invalid, Unavailable
from modelkiln.models.common.resources import fit_memory
from modelkiln.models.dataset.table import DatasetSummary
from modelkiln.models.jobs.job import Job
from modelkiln.models.jobs.plan import plan_training
from modelkiln.models.store.blobs import file_sha256
from modelkiln.models.store.records.jobs import Idempotency
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http import openapi_examples as examples
from modelkiln.service.http.forms import field_values
from modelkiln.service.http.problems import Problem, problem_of
from modelkiln.service.processes.dataset_upload import TrainFields, convert_json, convert_rows
from modelkiln.service.routes.datasets import UPLOAD_FILES, decode_upload, receive_form
from modelkiln.service.routes.jobs import Wait, await_job
from modelkiln.service.routes.openapi import Body

Key = Annotated[
    str | None,
    Header(max_length=255, description="A request that is sent again with the same key gets the same job."),
]

router = APIRouter(tags=["Training"])

BODIES = {
    "train": Body(
        json=TrainFields,
        about_json={"examples": {name: {"value": value} for name, value in examples.TRAININGS.items()}},
        form=TrainFields,
        files=UPLOAD_FILES,
    )
}


@router.post(
    "/train",
    status_code=202,
    response_model=Job,
    responses={201: {"model": Job, "description": "The job succeeded, and its version is served"}},
)
async def train(request: Request, context: Shared, wait: Wait = 0, idempotency_key: Key = None) -> Response:
    """Train a model on an upload, a stored dataset or rows of JSON, and publish it as a new version."""
    with context.store.scratch.folder() as folder:
        fields, uploaded = await _receive(request, context, folder / "dataset")
        job = await asyncio.to_thread(_queue, fields, uploaded, folder / "dataset", idempotency_key, context)
    if wait or job.finished:
        try:
            job = await await_job(job, wait, context, needs_worker=True)
        except Unavailable as error:  # the worker was still starting when the job was accepted
            problem = problem_of(error)
            problem.job = job
            return problem.response()
    if job.status in ("failed", "cancelled"):
        response = _problem_of_job(job).response()
    else:
        response = Response(job.model_dump_json(), 201 if job.finished else 202, media_type=bodies.JSON)
    response.headers["Location"] = f"/jobs/{job.id}"
    return response


async def _receive(request: Request, context: Context, to: Path) -> tuple[TrainFields, DatasetSummary | None]:
    """Read the request's fields, and decode any data that came with it into a dataset file at `to`."""
    headers, limits, pool = dict(request.headers.raw), context.settings, context.upload_pool
    media = bodies.media_type(headers)
    if media == bodies.JSON:
        chunks = bodies.chunks(request.receive, headers, limits, "max_body_bytes")
        body = await bodies.spool(chunks, to.with_name("body"))
        return await pool.run(convert_json, body, limits, to)
    if media != bodies.MULTIPART:
        raise bodies.unsupported(
            media,
            f"Send {bodies.JSON}, as `curl --json` does, or a file as {bodies.MULTIPART}, as `curl -F` does.",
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


def _queue(
    fields: TrainFields, uploaded: DatasetSummary | None, file: Path, key: str | None, context: Context
) -> Job:
    if (uploaded is None) == (fields.dataset is None):
        raise _not_one_source()
    idempotency = Idempotency(key, _request_sha256(fields, file if uploaded else None)) if key else None
    earlier = idempotency and context.store.jobs.find_by_key(idempotency)
    if earlier:  # even if its dataset has gone since
        return earlier
    stored, test = (
        None if name is None else context.store.datasets.get(name)
        for name in (fields.dataset, fields.test_dataset)
    )
    summary, recipe = stored or uploaded, fields.recipe()
    assert summary is not None
    plan = plan_training(recipe, summary, test, memory=fit_memory(context.settings))
    context.store.workers.check()
    return context.store.jobs.add(recipe, plan, stored or file, test, idempotency)


def _request_sha256(fields: TrainFields, file: Path | None) -> str:
    request = [fields.model_dump(mode="json", exclude={"rows"}), file and file_sha256(file)]
    return hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _problem_of_job(job: Job) -> Problem:
    if job.error:
        problem = Problem.of(503 if job.error.fault == "server" else 422, job.error.code, job.error.detail)
    else:
        problem = problem_of(Conflict("The job was cancelled.", code="cancelled"))
    problem.job = job
    return problem
