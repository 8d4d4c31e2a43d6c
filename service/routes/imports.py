"""Importing an ONNX file as a version."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.names import NAME
from modelkiln.models.common.types import Strict
from modelkiln.models.jobs.recipe import Promote
from modelkiln.service.context import Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.forms import field_values, read_form
from modelkiln.service.imports.onnx_check import check_model_file
from modelkiln.service.routes.models import VersionView, view
from modelkiln.service.routes.openapi import Body

router = APIRouter(prefix="/models", tags=["Models"])


class ImportFields(Strict):
    promote: Promote = "unless_worse"
    """When `live` moves to the new version: `unless_worse`, `if_compatible`, `always` or `never`."""


BODIES = {"import_version": Body(form=ImportFields)}


@router.post("/{name}/versions", status_code=201)
async def import_version(
    name: Annotated[str, Path(pattern=f"^{NAME}$")], request: Request, response: Response, context: Shared
) -> VersionView:
    """Publish an ONNX file, ours or anyone's. It is first loaded and run in a process of its own."""
    headers = dict(request.headers.raw)
    media = bodies.media_type(headers)
    if media != bodies.MULTIPART:
        raise bodies.unsupported(media, f"Send the file as {bodies.MULTIPART}: curl -F file=@model.onnx.")
    with context.store.scratch.folder() as folder:
        body = bodies.chunks(request.receive, headers, context.settings, "max_upload_bytes")
        form = await read_form(body, headers, folder, "file")
        promote = ImportFields.parse(field_values(ImportFields, form.fields)).promote
        if promote == "if_better":
            raise Invalid(
                "`promote`: if_better compares versions on test rows, and an imported file comes with none. "
                "Use unless_worse, if_compatible, always or never.",
                code="invalid_request",
            )
        file = form.single_file("file")
        if file is None:
            raise Invalid(
                "The form has no `file`. With curl, add -F file=@model.onnx.", code="invalid_request"
            )
        async with context.importing:
            manifest = await check_model_file(file, context.settings)
        version = await asyncio.to_thread(context.store.add_version, name, manifest, file, promote)
    await context.publish_changes()
    response.headers["Location"] = f"/models/{name}/versions/{version.number}"
    return view(version, context)
