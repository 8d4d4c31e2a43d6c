"""`/evaluate`: a version's metrics on rows whose true values are known."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import JSON
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.forms import field_values
from modelkiln.service.inference import evaluation
from modelkiln.service.inference.evaluation import EvaluateAnswer, EvaluateRequest
from modelkiln.service.routes.datasets import receive_form
from modelkiln.service.routes.openapi import Body

router = APIRouter(tags=["Inference"])

BODIES = {"evaluate": Body(json=EvaluateRequest, form=EvaluateRequest)}


@router.post("/evaluate")
async def evaluate(request: Request, context: Shared) -> EvaluateAnswer:
    """Measure a version on an upload, a stored dataset or rows of JSON. It counts for no drift."""
    with context.store.scratch.folder() as folder:
        fields, file = await _receive(request, context, folder)
        loaded = await context.cache.get(fields.model)
        if fields.dataset is not None:
            stored = await asyncio.to_thread(context.store.datasets.get, fields.dataset)
            await asyncio.to_thread(context.store.blobs.download, stored.blob, file)
        return await context.upload_pool.run(
            evaluation.evaluate, fields, file, loaded.scorer.version, loaded.file, context.settings
        )


async def _receive(request: Request, context: Context, folder: Path) -> tuple[EvaluateRequest, Path]:
    """The request's fields, and the file of its data. For a stored dataset, that is still to be written."""
    headers, settings, upload, rows_file = dict(request.headers.raw), context.settings, None, folder / "rows"
    media = bodies.media_type(headers)
    if media == JSON:
        body = await bodies.spool(
            bodies.chunks(request.receive, headers, settings, "max_body_bytes"), folder / "body"
        )
        fields = await context.upload_pool.run(evaluation.parse_request, body, settings, rows_file)
    elif media == bodies.MULTIPART:
        form = await receive_form(request, context, folder, "file", example="data.csv")
        fields = evaluation.without_rows(
            EvaluateRequest.parse(field_values(EvaluateRequest, form.fields)), rows_file
        )
        upload = form.single_file("file")
    else:
        raise bodies.unsupported(
            media, f"Send {JSON}, as `curl --json` does, or a file as {bodies.MULTIPART}, as `curl -F` does."
        )
    if [upload is not None, rows_file.exists(), fields.dataset is not None].count(True) != 1:
        raise Invalid(
            "Give the data in exactly one way: `file`, `dataset` or `rows`.", code="invalid_request"
        )
    return fields, upload or rows_file
