"""The routes of /v2 and of MLflow's protocol. The pipeline answers those that run a model."""

import re
from importlib.metadata import version as installed_version
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Path, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.names import Reference
from modelkiln.models.common.types import CSV, PARQUET
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.service.context import Context, Shared
from modelkiln.service.http import bodies
from modelkiln.service.http.problems import MlflowError, V2Error
from modelkiln.service.protocols import v2_schemas as v2
from modelkiln.service.protocols.call import PathCall
from modelkiln.service.protocols.mlflow import MlflowRequest, ScoringAnswer, ScoringRequest
from modelkiln.service.protocols.v2 import V2Request
from modelkiln.service.protocols.v2_metadata import inputs_of, outputs_of
from modelkiln.service.routes.openapi import BINARY, Body, answered_by_pipeline
from modelkiln.service.routes.operations import Health

OCTETS = "application/octet-stream"
INFERENCE_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer|/models/([^/]+)/invocations")
BODIES = {
    "v2_infer": Body(json=v2.InferRequest, raw=(OCTETS,)),
    "v2_infer_version": Body(json=v2.InferRequest, raw=(OCTETS,)),
    "invocations": Body(json=ScoringRequest, raw=(CSV, PARQUET)),
}
Name = Annotated[str, Path(description="`name`, `name:3` or `name@staging`.", examples=["fruit"])]
VersionName = Annotated[str, Path(description="A number or an alias.", examples=["1"])]


def _errors(shape: type) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": shape, "description": "What went wrong"} for status in ("4XX", 503)}


v2_router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=_errors(V2Error))
mlflow_router = APIRouter(prefix="/models", tags=["MLflow's protocol"], responses=_errors(MlflowError))


def _reference(name: str, version: str | None) -> str:
    return name if version is None else f"{name}{':' if version.isdigit() else '@'}{version}"


def protocol_call(context: Context, scope: Scope, receive: Receive, send: Send) -> PathCall | None:
    """The call that a POST is, if it runs a model in one of these protocols."""
    match = INFERENCE_PATH.fullmatch(scope["path"])
    if match is None:
        return None
    call = PathCall(context.pipeline, context.authenticator, "predict", scope, receive, send)
    if match[3]:
        call.request_type, call.path_reference = MlflowRequest, match[3]
    else:
        call.request_type, call.path_reference = V2Request, _reference(match[1], match[2])
    return call


@v2_router.get("")
async def v2_server() -> v2.ServerMetadata:
    extensions = ["binary_tensor_data", "model_repository"]
    return v2.ServerMetadata(name="modelkiln", version=installed_version("modelkiln"), extensions=extensions)


@v2_router.get("/health/live")
async def v2_live() -> v2.ServerState:
    return v2.ServerState()


@v2_router.get("/health/ready")
async def v2_ready(context: Shared) -> v2.ServerState:
    await run_in_threadpool(context.store.check)
    return v2.ServerState(ready=True)


@v2_router.get("/models/{name}")
async def v2_model(name: Name, context: Shared) -> v2.ModelMetadata:
    scorer = (await context.cache.get(name)).scorer
    model, classes = scorer.version.model, scorer.manifest.classes
    return v2.ModelMetadata(
        name=model,
        versions=list(map(str, (await run_in_threadpool(context.store.registry.model, model)).versions)),
        inputs=inputs_of(scorer.manifest),
        outputs=outputs_of(scorer),
        parameters={"classes": orjson.dumps(classes).decode()} if classes else {},
    )


@v2_router.get("/models/{name}/versions/{version}")
async def v2_version(name: Name, version: VersionName, context: Shared) -> v2.ModelMetadata:
    return await v2_model(_reference(name, version), context)


@v2_router.get("/models/{name}/ready")
async def v2_model_ready(name: Name, context: Shared) -> v2.ModelReady:
    """Answers once the model is loaded."""
    return v2.ModelReady(name=(await context.cache.get(name)).name)


@v2_router.get("/models/{name}/versions/{version}/ready")
async def v2_version_ready(name: Name, version: VersionName, context: Shared) -> v2.ModelReady:
    return await v2_model_ready(_reference(name, version), context)


_INFER: dict[str, Any] = {
    "response_model": v2.InferResponse,
    "responses": {200: {"content": {OCTETS: {"schema": BINARY}}}},
}


@v2_router.post("/models/{name}/infer", **_INFER)
async def v2_infer(name: Name) -> Response:
    """Tensors in JSON or, after the JSON whose length Inference-Header-Content-Length gives, as bytes."""
    return answered_by_pipeline()


@v2_router.post("/models/{name}/versions/{version}/infer", **_INFER)
async def v2_infer_version(name: Name, version: VersionName) -> Response:
    return answered_by_pipeline()


@v2_router.post("/repository/index")
def v2_index(context: Shared) -> list[v2.IndexEntry]:
    """Every version is ready, since each is loaded when it is first asked for."""
    entries: list[v2.IndexEntry] = []
    cursor: str | None = ""
    while cursor is not None:
        page = context.store.registry.models(1000, cursor)
        entries += [v2.IndexEntry(name=m.name, version=str(n)) for m in page.items for n in m.versions]
        cursor = page.next
    return entries


async def _refuse_files_and_configuration(request: Request, context: Shared) -> None:
    body = await bodies.read_small(request, context.settings)
    if body is not None:
        fields = parse_json(body or b"{}", context.settings)
        if isinstance(fields, dict) and not any(fields.values()):
            return
    raise Invalid(
        "A load request takes no files or configuration. Publish a file with POST /models/{name}/versions."
    )


@v2_router.post("/repository/models/{name}/load", dependencies=[Depends(_refuse_files_and_configuration)])
async def v2_load(name: Name, context: Shared) -> v2.ModelReady:
    """Warm a published version before its first request."""
    return await v2_model_ready(name, context)


@v2_router.post("/repository/models/{name}/unload")
async def v2_unload(name: Name, context: Shared) -> v2.ModelReady:
    """Free the memory of a model's versions in the process that answers. A later request loads them again."""
    model = await run_in_threadpool(context.store.registry.model, Reference.parse(name).model)
    context.cache.unload(model.name)
    return v2.ModelReady(name=model.name)


@mlflow_router.post("/{reference}/invocations", response_model=ScoringAnswer)
async def invocations(reference: Name) -> Response:
    """Score rows as `mlflow models serve` does."""
    return answered_by_pipeline()


@mlflow_router.get("/{reference}/ping")
async def ping(reference: Name, context: Shared) -> Health:
    """Answers once the model is loaded."""
    await context.cache.get(reference)
    return Health()
