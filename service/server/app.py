"""The ASGI application: the inference routes, in front of FastAPI for everything else."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelkiln.models.common.errors import Invalid, KilnError, did_you_mean, listing, quote
from modelkiln.models.common.loading import loading_for_good
from modelkiln.models.common.outage import Outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import invalid_fields
from modelkiln.service.access.authentication import permit
from modelkiln.service.access.scopes import PUBLIC, needed_scope
from modelkiln.service.context import Context
from modelkiln.service.http.problems import Problem, error_response, problem_of
from modelkiln.service.http.tracing import Trace
from modelkiln.service.routes import (
    console,
    datasets,
    evaluation,
    imports,
    inference,
    jobs,
    lifecycle,
    models,
    openapi,
    operations,
    outcomes,
    protocols,
    scoring,
    training,
)
from modelkiln.service.server.fast_path import FastPath

DESCRIPTION = """A file in, a served model out.

To try it here, send the examples of `/train` with `wait` set to 60. They make the models that the examples of
`/predict`, `/project`, `/sample` and `/forecast` call."""


def create_app(settings: Settings, sockets: Path | None = None) -> ASGIApp:
    """The application. `sockets` is the folder through which the processes of one server reach each other."""
    api = create_api(settings, sockets)
    state, prefix = api.state, settings.root_path

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await api(scope, receive, send)
        if prefix and scope["path"].startswith(f"{prefix}/"):  # some proxies strip it, and some do not
            scope["path"] = scope["path"].removeprefix(prefix)
        context: Context = state.context
        if call := inference.inference_call(context, scope, receive, send):
            return await context.pipeline.serve(call)
        return await _serve_api(api, scope, receive, send)

    state.cors = None
    if settings.cors_origins:
        origins = [origin.rstrip("/") for origin in settings.cors_origins]
        state.cors = CORSMiddleware(
            app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
        )
    return state.cors or app


async def _serve_api(api: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
    """Check a request's key, and pass it on to FastAPI."""
    context: Context = api.state.context
    path, prefix = scope["path"], context.settings.root_path
    trace = Trace(scope)
    send = trace.sending(send, prefix)
    if scope["method"] == "HEAD":  # FastAPI does not derive it from GET
        scope, send = {**scope, "method": "GET"}, _headers_only(send)
    try:
        needed = needed_scope(scope["method"], path)
        if needed != PUBLIC:
            key = context.authenticator.authenticate(dict(scope["headers"]))
            trace.by(key)
            permit(key, needed)
    except KilnError as error:
        await error_response(problem_of(error), path)(scope, receive, send)
    else:
        await api({**scope, "root_path": prefix, "path": prefix + path}, receive, send)


def _headers_only(send: Send) -> Send:
    """Ends an answer after its headers. An event stream takes that for a disconnection, and stops."""

    async def send_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            await send(message)
            await send({"type": "http.response.body"})

    return send_headers


def create_api(settings: Settings, sockets: Path | None) -> FastAPI:
    """The FastAPI application, which describes every route and answers all but those of inference."""

    @contextlib.asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with loading_for_good():
            api.state.context = context = Context(settings, sockets)
        async with context.running():
            yield {"stopping": context.stopping, "fast_path": FastPath(context, api.state.cors)}

    api = FastAPIOffline(
        title="modelkiln",
        version=version("modelkiln"),
        description=DESCRIPTION,
        redoc_url=None,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    known_query = [Depends(_refuse_unknown_query)]
    api.include_router(training.router, dependencies=known_query)
    api.include_router(inference.router)
    for module in scoring, evaluation, jobs, datasets, models, lifecycle, imports, outcomes:
        api.include_router(module.router, dependencies=known_query)
    for router in protocols.v2_router, protocols.mlflow_router, operations.router, console.router:
        api.include_router(router)
    for kind in KilnError, Outage, OSError, RequestValidationError, HTTPException, Exception:
        api.add_exception_handler(kind, _answer_error)
    bodies = (
        training.BODIES
        | scoring.BODIES
        | evaluation.BODIES
        | datasets.BODIES
        | lifecycle.BODIES
        | imports.BODIES
        | outcomes.BODIES
        | protocols.BODIES
        | {str(name): body for name, body in inference.BODIES.items()}
    )
    api.openapi = partial(openapi.complete, api, bodies)  # type: ignore[method-assign]
    return api


async def _refuse_unknown_query(request: Request) -> None:
    """Refuse a query parameter that the route lacks. FastAPI has no documented list of a route's own."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            cure = did_you_mean(name, known) or f" This route's query takes {listing(known) or 'nothing'}."
            raise Invalid(f"Unknown query parameter {quote(name)}.{cure}", code="invalid_request")


async def _answer_error(request: Request, error: Exception) -> Response:
    path = request.scope["path"].removeprefix(request.app.state.context.settings.root_path)
    if isinstance(error, RequestValidationError):
        error = invalid_fields([found | {"loc": found["loc"][1:]} for found in error.errors()])
    if not isinstance(error, HTTPException):
        return error_response(problem_of(error), path)
    code, detail = {
        404: ("unknown_route", f"There is no route {quote(path)}. /docs lists them."),
        405: ("method_not_allowed", f"This route does not take {request.method}. /docs lists what it takes."),
    }.get(error.status_code, ("unreadable", error.detail))
    response = error_response(Problem.of(error.status_code, code, detail), path)
    response.headers.update(error.headers or {})
    return response
