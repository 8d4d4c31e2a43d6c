"""Jobs, and what the routes that accept one share."""

import asyncio
import hashlib
import time
import zlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

from modelkiln.models.common.errors import Conflict, NotFound, Unavailable
from modelkiln.models.common.types import JSON
from modelkiln.models.jobs.job import Job
from modelkiln.models.store.blobs import file_sha256
from modelkiln.models.store.database import Page
from modelkiln.models.store.records.jobs import Idempotency
from modelkiln.models.store.tables import now
from modelkiln.service.context import Context, Shared
from modelkiln.service.http.problems import Problem, problem_of
from modelkiln.service.routes import PAGE, Cursor, Limit

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.02, 0.25

Wait = Annotated[float, Query(ge=0, le=600, description="The most seconds to wait for the job to end.")]
LastEventId = Annotated[str | None, Header()]

Key = Annotated[
    str | None,
    Header(max_length=255, description="A request that is sent again with the same key gets the same job."),
]
ACCEPTS_JOB: dict[str, Any] = {
    "status_code": 202,
    "response_model": Job,
    "responses": {201: {"model": Job, "description": "The job has succeeded"}},
}

router = APIRouter(prefix="/jobs", tags=["Training"])


class JobRequest(BaseModel):
    fields: dict[str, Any] = Field(
        description="As JSON for `/train` or `/score`. There is no `dataset` if the data came with the "
        "request, and nothing once the job's dataset or version has been deleted."
    )


def idempotency_of(key: str | None, fields: BaseModel, file: Path | None) -> Idempotency | None:
    """A request's key, with the hash of its fields and of the file that came with it."""
    if not key:
        return None
    request = [fields.model_dump(mode="json", exclude={"rows"}), file and file_sha256(file)]
    return Idempotency(key, hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).hexdigest())


async def answer_with_job(job: Job, wait: float, context: Context) -> Response:
    """The answer to a request that made a job, once that has ended or `wait` has passed."""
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
        response = Response(job.model_dump_json(), 201 if job.finished else 202, media_type=JSON)
    response.headers["Location"] = f"/jobs/{job.id}"
    return response


def _problem_of_job(job: Job) -> Problem:
    if job.error:
        problem = Problem.of(503 if job.error.fault == "server" else 422, job.error.code, job.error.detail)
        problem.errors = job.error.errors
    else:
        problem = problem_of(Conflict("The job was cancelled.", code="cancelled"))
    problem.job = job
    return problem


async def await_job(job: Job, seconds: float, context: Context, *, needs_worker: bool = False) -> Job:
    """Wait for a job to end. If it has succeeded, this server serves its version on return.

    With `needs_worker`, raise as soon as it is known that no worker can start.
    """
    started = time.monotonic()
    while not job.finished:
        waited = time.monotonic() - started
        if waited >= seconds or context.stopping.is_set():
            break
        if needs_worker and job.status == "queued":
            await asyncio.to_thread(context.store.workers.check)
        await asyncio.sleep(min(MIN_POLL_SECONDS + waited / 50, MAX_POLL_SECONDS, seconds - waited))
        job = await _refresh(job, context)
    if job.status == "succeeded":
        await context.publish_changes()
    return job


async def _refresh(job: Job, context: Context) -> Job:
    """The job as it is now. One that was deleted with its model meanwhile reads as cancelled."""
    try:
        return await asyncio.to_thread(context.store.jobs.get, job.id)
    except NotFound:
        return job.model_copy(update={"status": "cancelled", "finished_at": now()})


def _event_id(job: Job) -> str:
    """An id for the job's state. An ended job keeps its id, though its details may be deleted later."""
    return job.status if job.finished else f"{job.status}-{zlib.crc32(job.model_dump_json().encode()):08x}"


def _job_to_follow(job: str, context: Shared, response: Response, last_event_id: LastEventId = None) -> Job:
    """Find the job before the stream begins. Answer 204 after its end, or `EventSource` reconnects."""
    found = context.store.jobs.get(job)
    if found.finished and _event_id(found) == last_event_id:
        response.status_code = 204
    return found


@router.get("")
async def list_jobs(context: Shared, limit: Limit = PAGE, cursor: Cursor = None) -> Page[Job]:
    """List the jobs, newest first."""
    page = await asyncio.to_thread(context.store.jobs.page, limit, cursor)
    await context.publish_changes()
    return page


@router.get("/{job}")
async def get_job(job: str, context: Shared, wait: Wait = 0) -> Job:
    """Get a job. The status is 200 even if the job has failed."""
    return await await_job(await asyncio.to_thread(context.store.jobs.get, job), wait, context)


@router.get("/{job}/request")
def get_job_request(job: str, context: Shared) -> JobRequest:
    """Get the fields that a job was sent, to send them again or to change them."""
    return JobRequest(fields=context.store.jobs.request(job))


@router.get(
    "/{job}/events",
    response_class=EventSourceResponse,
    responses={204: {"description": "The job has ended, and `Last-Event-ID` names its last event"}},
)
async def follow_job(
    state: Annotated[Job, Depends(_job_to_follow)], context: Shared, last_event_id: LastEventId = None
) -> AsyncIterator[ServerSentEvent]:
    """Stream an event named `job` whenever the job changes, until it has ended.

    Each holds the whole job, its `history` included, so a client that reconnects has missed nothing.
    """
    while not context.stopping.is_set():
        if state.status == "succeeded":
            await context.publish_changes()
        if _event_id(state) != last_event_id:
            last_event_id = _event_id(state)
            yield ServerSentEvent(event="job", id=last_event_id, raw_data=state.model_dump_json())
        if state.finished:
            return
        await asyncio.sleep(MAX_POLL_SECONDS)
        state = await _refresh(state, context)


@router.post("/{job}/cancel")
def cancel_job(job: str, context: Shared) -> Job:
    """Stop a queued or running job. Nothing is published."""
    return context.store.jobs.cancel(job)


@router.delete("/{job}", status_code=204)
def delete_job(job: str, context: Shared) -> None:
    """Delete a job that has ended, with its result. The version that it published stays."""
    context.store.jobs.delete(job)
