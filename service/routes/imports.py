"""Publishing a model that was made elsewhere."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from pydantic import Field

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.common.types import Label, Strict
from modelkiln.models.jobs.recipe import Promote, Targets
from modelkiln.models.store import Store
from modelkiln.models.store.blobs import DAMAGED
from modelkiln.service.context import Shared
from modelkiln.service.http.forms import field_values
from modelkiln.service.imports.onnx_check import check_model_file
from modelkiln.service.imports.spec import REPORT_FILE, ImportSpec, LiveFiles
from modelkiln.service.routes.datasets import receive_form, required_file
from modelkiln.service.routes.lifecycle import NewName
from modelkiln.service.routes.models import VersionView, view
from modelkiln.service.routes.openapi import Body

router = APIRouter(prefix="/models", tags=["Models"])


class ImportFields(Strict):
    reference: str | None = None
    """A dataset, by id or name, of rows that the model did not learn from. It is measured on them, and gets
    metrics, intervals, drift and explanations."""
    target: Targets = None
    """The column of `reference` that the model predicts; a list, if it predicts several."""
    classes: list[Label] | None = Field(None, min_length=2)
    """The labels of a classifier whose file only numbers them, in the order of its probabilities."""
    categories: dict[str, list[Label]] = Field(default_factory=dict)
    """A column's categories in the order of their codes, where LightGBM's or XGBoost's file lacks them."""
    promote: Promote = "unless_worse"
    """When `live` moves to the new version. `if_better` needs `reference`."""


BODIES = {"import_version": Body(form=ImportFields)}


def _fetch(store: Store, model: str, fields: ImportFields, folder: Path) -> ImportSpec:
    """Download all that the check needs, since its process never opens the store."""

    def download(key: str, name: str) -> Path:
        store.blobs.download(key, folder / name)
        return folder / name

    targets = [fields.target] if isinstance(fields.target, str) else fields.target or []
    spec = ImportSpec(fields.classes, fields.categories, targets=targets)
    if not fields.reference:
        return spec
    spec.reference = download(store.datasets.get(fields.reference).blob, "reference")
    if fields.promote in ("unless_worse", "if_better") and (live := store.registry.live(model)):
        try:
            seen = download(live.files.seen_blob, "seen.npy") if live.files.seen_blob else None
            spec.live = LiveFiles(live, download(live.files.onnx_blob, "live.onnx"), seen)
        except Unavailable as error:  # a damaged version must not keep its replacement out
            if error.code != DAMAGED:
                raise
    return spec


def _require_reference(fields: ImportFields) -> None:
    if fields.reference or not (fields.target or fields.promote == "if_better"):
        return
    need = (
        "`target` names a column" if fields.target else "`promote`: if_better compares versions on test rows"
    )
    raise Invalid(
        f"{need}, and an imported file comes with none. Upload rows to /datasets, and name that dataset in "
        "`reference`.",
        code="invalid_request",
    )


@router.post("/{name}/versions", status_code=201)
async def import_version(name: NewName, request: Request, response: Response, context: Shared) -> VersionView:
    """Publish an ONNX file, LightGBM's text model or XGBoost's JSON or UBJSON model.

    It is first loaded and run in a process of its own.
    """
    store = context.store
    with store.scratch.folder() as folder:
        form = await receive_form(request, context, folder, "file", example="model.onnx")
        fields = ImportFields.parse(field_values(ImportFields, form.fields))
        _require_reference(fields)
        file = required_file(form, "model.onnx")
        async with context.importing:
            spec = await asyncio.to_thread(_fetch, store, name, fields, folder)
            verdict = await check_model_file(file, context.settings, spec)
            report_data = file.with_name(REPORT_FILE)
            version = await asyncio.to_thread(
                store.add_version,
                name,
                verdict.manifest,
                file,
                fields.promote,
                verdict.comparison,
                report_data if report_data.exists() else None,
            )
        await context.publish_changes()
    response.headers["Location"] = f"/models/{name}/versions/{version.number}"
    return view(version, context)
