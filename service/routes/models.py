"""Reading the registry: models, and their versions with their files, reports and drift."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from modelkiln.models.artifact.drift_profile import Profile
from modelkiln.models.artifact.manifest import Lineage, Manifest, Metrics, Parity, Scores
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Invalid, NotFound, Notice
from modelkiln.models.common.names import LIVE, Reference
from modelkiln.models.common.types import ColumnType, Label, Operation, TaskName
from modelkiln.models.imported.rows import column_type
from modelkiln.models.inference.scorer_kinds import provider_of
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.monitoring.drift_bins import DriftBins, compare_bins
from modelkiln.models.monitoring.drift_test import Drift, detect_drift
from modelkiln.models.pretrained.listing import UsedEncoder
from modelkiln.models.store.database import Page
from modelkiln.models.store.records.registry import RegisteredModel, Version
from modelkiln.service.access.authentication import is_restricted
from modelkiln.service.context import Context, Shared
from modelkiln.service.inference.disclosure import Disclosure, bare_promotion, bare_warning
from modelkiln.service.report import POLICY
from modelkiln.service.report.held_out import HeldOutRows
from modelkiln.service.routes import PAGE, Cursor, Limit
from modelkiln.service.routes.openapi import BINARY

OCTETS = "application/octet-stream"
Number = Annotated[int, Path(ge=0, lt=10**9)]
WithOverview = Annotated[bool, Query(description="Whether to add each model's `overview`.")]

router = APIRouter(prefix="/models", tags=["Models"])


class InputView(BaseModel):
    name: str
    type: ColumnType | Literal["image"]
    shape: list[int | None] | None = Field(None, exclude_if=lambda shape: shape is None)
    unused: bool = Field(
        False,
        exclude_if=lambda unused: not unused,
        description="The model ignores it, so it may be left out.",
    )


class VersionView(BaseModel):
    model: str
    version: int
    algorithm: str
    task: TaskName | None
    operations: list[Operation]
    params: dict[str, Any]
    encoder: UsedEncoder | None = Field(description="The pretrained network that its graph holds.")
    target: str | None
    targets: list[str] | None = Field(description="Several targets, in each prediction's order.")
    inputs: list[InputView] = Field(description="In the order of a row that is sent as a list.")
    signature: Signature = Field(description="All that decoding a file for it takes, for clients that do so.")
    example: Any = Field(description="One valid row, made up.")
    classes: list[Label] | None
    costs: dict[str, float] | None = Field(description="The label has the largest probability × cost.")
    refit: bool = Field(
        description="Whether it was fitted again on all rows. If so, `metrics` come from before that."
    )
    warnings: list[Notice] = Field(description="Those of the job that trained it.")
    metrics: Metrics
    details: dict[str, Any]
    parity: Parity | None
    lineage: Lineage | None = Field(description="Null, like `parity`, for a graph that was made elsewhere.")
    promotion: Promotion = Field(description="Whether it went live when it was published, and why.")
    incompatible: str | None = Field(
        None,
        exclude_if=lambda reason: reason is None,
        description="In a list of versions: why it would break callers of the live one, if it would.",
    )
    provider: str = Field(description="The ONNX Runtime provider that runs it on this server.")
    created_at: datetime
    withheld: bool = Field(
        False,
        exclude_if=lambda withheld: not withheld,
        description="True for a `predict` key, which is shown nothing that could give away a training cell.",
    )


class Overview(BaseModel):
    """A model's live version, or else its latest, in brief."""

    version: int
    algorithm: str
    task: TaskName | None
    test: Scores | None = Field(description="Its single figures on the test rows.")
    serious_warnings: list[str] = Field(description="Their codes.")
    rollback_to: int | None = Field(description="The version that a rollback would make live.")


class ModelView(RegisteredModel):
    overview: Overview | None = Field(None, exclude_if=lambda overview: overview is None)


def _inputs(manifest: Manifest) -> list[InputView]:
    signature = manifest.signature
    if manifest.imported and (signature.unnamed or not signature.inputs):
        tensors = manifest.imported.inputs
        return [
            InputView(name=each.name, type=column_type(each), shape=list(each.row_shape)) for each in tensors
        ]
    if signature.kind.is_image:
        return [InputView(name="image", type="image", shape=list(signature.kind.shown_shape))]
    return [
        InputView(name=column.name, type=column.type, unused=column.unused) for column in signature.inputs
    ]


def view(version: Version, context: Context) -> VersionView:
    """The version as the API shows it."""
    return VersionView(
        **dict(version.manifest),
        model=version.model,
        version=version.number,
        inputs=_inputs(version.manifest),
        provider=provider_of(version, context.settings, [each.scorer for each in context.cache.loaded()]),
        promotion=version.promotion,
        created_at=version.created_at,
    )


def restricted_view(version: Version, context: Context) -> VersionView:
    """The version as a `predict` key sees it. Every field is named, so that none is shown by oversight."""
    whole, disclosure = view(version, context), Disclosure(version.manifest)
    harmless = (
        *("model", "version", "algorithm", "task", "operations", "params", "target", "inputs", "classes"),
        *("targets", "encoder", "costs", "refit", "parity", "provider", "created_at"),
    )
    return VersionView(
        **{name: getattr(whole, name) for name in harmless},
        signature=disclosure.signature(),
        example=disclosure.example(),
        warnings=[bare_warning(warning) for warning in whole.warnings],
        metrics=disclosure.metrics(),
        details=disclosure.details(),
        lineage=disclosure.lineage(),
        promotion=bare_promotion(whole.promotion),
        withheld=True,
    )


async def _view_for_caller(request: Request, context: Shared) -> Callable[[Version], VersionView]:
    key = context.authenticator.key_of(dict(request.headers.raw))
    return partial(restricted_view if is_restricted(key) else view, context=context)


Viewer = Annotated[Callable[[Version], VersionView], Depends(_view_for_caller)]


def _model_view(model: RegisteredModel, overview: bool, show: Viewer, context: Context) -> ModelView:
    if not overview:
        return ModelView(**dict(model))
    number = model.aliases.get(LIVE, model.versions[-1])
    shown = show(context.store.registry.version(Reference(model.name, number)))
    test = shown.metrics.test
    brief = Overview(
        version=number,
        algorithm=shown.algorithm,
        task=shown.task,
        test=test and {name: value for name, value in test.items() if not isinstance(value, dict | list)},
        serious_warnings=sorted({each.code for each in shown.warnings if each.level == "serious"}),
        rollback_to=context.store.changes.previous_live(model),
    )
    return ModelView(**dict(model), overview=brief)


@router.get("")
def list_models(
    context: Shared, show: Viewer, limit: Limit = PAGE, cursor: Cursor = None, overview: WithOverview = False
) -> Page[ModelView]:
    """List the models, in the order of their names."""
    page = context.store.registry.models(limit, cursor)
    return Page(items=[_model_view(model, overview, show, context) for model in page.items], next=page.next)


@router.get("/{name}")
def get_model(name: str, context: Shared, show: Viewer, overview: WithOverview = False) -> ModelView:
    return _model_view(context.store.registry.model(name), overview, show, context)


@router.get("/{name}/versions")
def list_versions(
    name: str, context: Shared, show: Viewer, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[VersionView]:
    """List a model's versions, newest first."""
    versions, following = context.store.registry.versions(name, limit, cursor)
    live, items = context.store.registry.live(name), [show(version) for version in versions]
    for item, version in zip(items, versions, strict=True):
        item.incompatible = what_would_break(version.manifest, live.manifest) if live else None
    return Page(items=items, next=following)


@router.get("/{name}/versions/{number}")
def get_version(name: str, number: Number, context: Shared, show: Viewer) -> VersionView:
    return show(context.store.registry.version(Reference(name, number)))


@router.get(
    "/{name}/versions/{number}/artifact",
    response_class=Response,
    responses={200: {"content": {OCTETS: {"schema": BINARY}}}},
)
def download_artifact(
    name: str, number: Number, context: Shared, format: Literal["onnx", "pickle"] = "onnx"
) -> Response:
    """Download the whole model as one file, which loads without modelkiln."""
    version = context.store.registry.version(Reference(name, number))
    blob = version.files.onnx_blob if format == "onnx" else version.files.pickle_blob
    if not blob:
        raise NotFound("This version has no pickle. Download it with format=onnx.", code="no_pickle")
    disposition = f'attachment; filename="{version.model}-{version.number}.{format}"'
    return Response(context.store.blobs.read(blob), 200, {"Content-Disposition": disposition}, OCTETS)


@router.get("/{name}/versions/{number}/report", response_class=HTMLResponse)
async def get_report(name: str, number: Number, context: Shared) -> Response:
    """The version's report, as one self-contained page. The first call waits until it is drawn."""
    version = await asyncio.to_thread(context.store.registry.version, Reference(name, number))
    return HTMLResponse(await context.reports.page(version), headers={"Content-Security-Policy": POLICY})


@router.get("/{name}/versions/{number}/test-rows")
async def get_test_rows(name: str, number: Number, context: Shared) -> HeldOutRows:
    """A classifier's probabilities for up to 2,000 of its test rows, and their true classes."""
    version = await asyncio.to_thread(context.store.registry.version, Reference(name, number))
    return await context.reports.held_out(version)


async def _monitored(name: str, number: int, context: Context) -> tuple[Signature, Profile]:
    """What a version's drift is measured by, once every process has stored its traffic."""
    manifest = (await asyncio.to_thread(context.store.registry.version, Reference(name, number))).manifest
    if not manifest.profile:
        cause = "it takes no rows" if manifest.operations == ["sample"] else "its training rows are not known"
        cause = "a series is meant to move; outcomes judge its forecasts" if manifest.series else cause
        cure = "" if manifest.lineage else " Import it with a `reference` dataset."
        raise Invalid(f"This version has no drift, since {cause}.{cure}", code="unsupported_operation")
    await context.siblings.ask_all("traffic")
    return manifest.signature, manifest.profile


@router.get("/{name}/versions/{number}/drift")
async def get_drift(name: str, number: Number, context: Shared) -> Drift:
    """Compare the latest rows that any server scored with the training rows."""
    signature, profile = await _monitored(name, number, context)
    drift = await asyncio.to_thread(context.store.traffic.drift, name, number)
    return drift or await asyncio.to_thread(detect_drift, signature, profile, [])


@router.get("/{name}/versions/{number}/drift/bins")
async def get_drift_bins(name: str, number: Number, context: Shared) -> DriftBins:
    """Each column's distribution in the training rows, and in the latest rows that any server scored."""
    signature, profile = await _monitored(name, number, context)
    window = await asyncio.to_thread(context.store.traffic.window, name, number)
    return await asyncio.to_thread(compare_bins, signature, profile, window)
