"""`/score`, which queues a job for a file or a dataset, and the job's result."""

import asyncio
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import CSV, JSON, PARQUET
from modelkiln.models.explanation.explainer import values_per_row
from modelkiln.models.inference.encoding import preferred
from modelkiln.models.inference.options import ScoreOptions
from modelkiln.models.inference.scorer import UNKNOWN_COST, Scorer
from modelkiln.models.jobs.job import Job, ScoringPlan
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.forms import field_values
from modelkiln.service.http.openapi_examples import example
from modelkiln.service.processes.dataset_upload import join_result
from modelkiln.service.routes.datasets import receive_form
from modelkiln.service.routes.jobs import ACCEPTS_JOB, Key, Wait, answer_with_job, idempotency_of
from modelkiln.service.routes.openapi import BINARY, Body

PART_VALUES = 5_000_000
"""The most cells of a part, counting inputs and outputs."""
PART_SECONDS = 20
"""About the longest that a part is to take on one core, since another job may have to wait for its place."""
EXPLAINED_PART_ROWS = 2000
"""An explanation takes milliseconds, so a larger part would lose minutes to a kill."""

router = APIRouter(tags=["Inference"])


class ScoreRequest(ScoreOptions):
    model_config = example({"model": "fruit", "dataset": "fruits", "keep": ["kind"], "on_error": "skip"})


BODIES = {"score": Body(json=ScoreRequest, form=ScoreRequest)}


@router.post("/score", **ACCEPTS_JOB)
async def score(request: Request, context: Shared, wait: Wait = 0, idempotency_key: Key = None) -> Response:
    """Score an upload or a stored dataset of any length in a job, with the options of `/predict`."""
    with context.store.scratch.folder() as folder:
        options, file = await _receive(request, context, folder)
        if (file is None) == (options.dataset is None):
            raise Invalid("Give the data in exactly one way: `file` or `dataset`.", code="invalid_request")
        idempotency = await asyncio.to_thread(idempotency_of, idempotency_key, options, file)
        job = await asyncio.to_thread(context.store.jobs.find_by_key, idempotency) if idempotency else None
        if not job:
            scorer = (await context.cache.get(options.model)).scorer

            def queue() -> Job:
                store = context.store
                plan = ScoringPlan(
                    from_dataset=file is None,
                    part_rows=_rows_per_part(scorer, options, context.settings.score_part_rows),
                    monitored=bodies.is_monitored(dict(request.headers.raw)),
                )
                data = file or store.datasets.get(str(options.dataset))
                store.workers.check()
                fields = options.model_dump(mode="json", exclude_unset=True)
                return store.jobs.add_scoring(scorer.version, fields, plan, data, idempotency)

            job = await asyncio.to_thread(queue)
    return await answer_with_job(job, wait, context)


async def _receive(request: Request, context: Context, folder: Path) -> tuple[ScoreOptions, Path | None]:
    """The request's fields, and its file if it has one."""
    if bodies.media_type(dict(request.headers.raw)) == JSON:
        return ScoreRequest.parse(await bodies.read_small_json(request, context.settings)), None
    form = await receive_form(request, context, folder, "file", example="data.csv")
    return ScoreRequest.parse(field_values(ScoreRequest, form.fields)), form.single_file("file")


def _rows_per_part(scorer: Scorer, options: ScoreOptions, most: int) -> int | None:
    """How many rows a part may have. It raises `Invalid` for options that the model cannot meet."""
    request = scorer.trial_request(options)
    output_set, imported = scorer.output_set("predict", request), scorer.manifest.imported
    if imported and not imported.independent:
        return None
    inputs = sum(values.size for values in request.batch.values())
    values = inputs + output_set.row_values + len(scorer.reader.written_columns(options))
    if options.explain:
        most = min(most, EXPLAINED_PART_ROWS)
        values += values_per_row(scorer.manifest, options.explain)
    if output_set.cost is not UNKNOWN_COST:
        most = min(most, output_set.cost.rows_within(PART_SECONDS))
    return max(1, min(most, output_set.max_rows, PART_VALUES // values))


def _scratch_folder(context: Shared) -> Iterator[Path]:
    """A folder that lasts until the answer has been sent."""
    with context.store.scratch.folder() as folder:
        yield folder


@router.get(
    "/jobs/{job}/result",
    response_class=Response,
    responses={
        200: {
            "description": "A row for each of the input's",
            "content": {media: {"schema": BINARY} for media in (CSV, PARQUET)},
        }
    },
)
async def get_result(
    job: str,
    context: Shared,
    folder: Annotated[Path, Depends(_scratch_folder)],
    accept: Annotated[str, Header(include_in_schema=False)] = CSV,
) -> Response:
    """Download the answers of a job of `/score`, in the input's order: as CSV, or as Parquet by `Accept`."""
    store = context.store
    as_csv = preferred(accept, (CSV, PARQUET, "application/x-parquet")) == CSV
    blobs = await asyncio.to_thread(store.parts.result, job, "csv" if as_csv else "parquet")
    headers = {
        "Content-Disposition": f'attachment; filename="{job}.{"csv" if as_csv else "parquet"}"',
        "Vary": "Accept",
    }
    if as_csv:
        # The first part is read before the answer starts, so that a store that is away gets its usual error.
        first = await asyncio.to_thread(store.blobs.read, blobs[0])
        return StreamingResponse(
            chain([first], map(store.blobs.read, blobs[1:])), media_type=CSV, headers=headers
        )
    for blob in blobs:
        await asyncio.to_thread(store.blobs.download, blob, folder / blob)
    await context.upload_pool.run(join_result, [folder / blob for blob in blobs], folder / "result")
    return FileResponse(folder / "result", media_type=PARQUET, headers=headers)
