"""The inference routes as FastAPI and its OpenAPI document know them. The pipeline answers them."""

from typing import Any

from fastapi import APIRouter
from starlette.types import Receive, Scope, Send

from modelkiln.models.common.types import CSV, NPY, PNG
from modelkiln.models.inference.options import Route
from modelkiln.service.context import Context
from modelkiln.service.inference.schemas import CONTRACTS, ForecastFiles, ForecastRequest
from modelkiln.service.protocols.call import HttpCall
from modelkiln.service.protocols.forecast import FILES, ForecastCall
from modelkiln.service.protocols.native import NativeCall
from modelkiln.service.routes.openapi import BINARY, Body, answered_by_pipeline
from modelkiln.service.routes.protocols import protocol_call

DESCRIPTIONS: dict[Route, str] = {
    "predict": "Labels with their probabilities, or numbers.",
    "project": "Rows in a model's own coordinates, and optionally rebuilt from them.",
    "sample": "New rows or images like the training data.",
    "forecast": "The next values of each series, from its stored end or from newer rows.",
}
QUERY = {
    "model": "The model, where the body is a file.",
    "keep": "Input columns to copy into the answer, separated by commas.",
    "id": "The column that identifies each row, so that the answers are recorded.",
}
MONITOR = {
    "name": "Modelkiln-Monitor",
    "in": "header",
    "description": "`off` keeps the call out of drift and of the recorded answers.",
    "schema": {"type": "string", "enum": ["on", "off"]},
}
BODIES = {
    route: Body(
        json=contract.request,
        form=contract.files,
        files={"file": {"type": "array", "items": BINARY}},
        raw=(CSV, NPY, "image/*") if contract.files else (),
    )
    for route, contract in CONTRACTS.items()
}
BODIES["forecast"] = Body(json=ForecastRequest, form=ForecastFiles, files=dict.fromkeys(FILES, BINARY))
PATHS = {f"/{route}": route for route in CONTRACTS}

router = APIRouter(tags=["Inference"])


def inference_call(context: Context, scope: Scope, receive: Receive, send: Send) -> HttpCall | None:
    """The call that a request is, if it runs a model in any protocol."""
    if scope["method"] != "POST":
        return None
    if route := PATHS.get(scope["path"]):
        call = ForecastCall if route == "forecast" else NativeCall
        return call(context.pipeline, context.authenticator, route, scope, receive, send)
    return protocol_call(context, scope, receive, send)


for route, contract in CONTRACTS.items():
    formats = (CSV, NPY) if route == "predict" else (CSV, NPY, PNG)
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "query", "description": about, "schema": {"type": "string"}}
        for name, about in QUERY.items()
        if name in contract.request.model_fields
    ]
    router.post(
        f"/{route}",
        name=route,
        description=DESCRIPTIONS[route],
        response_model=contract.answer,
        responses={200: {"content": {media: {"schema": BINARY} for media in formats}}},
        openapi_extra={"parameters": [*parameters, MONITOR]} if contract.files else None,
    )(answered_by_pipeline)
