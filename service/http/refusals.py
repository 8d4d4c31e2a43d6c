"""Errors in the shape that a route's clients expect."""

import re

import orjson
from pydantic import BaseModel
from starlette.responses import Response

from modelkiln.service.http.bodies import JSON
from modelkiln.service.http.openapi_examples import example
from modelkiln.service.http.problems import Problem

MLFLOW_PATH = re.compile(r"/models/[^/]+/(invocations|ping)")
MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}


class V2Error(BaseModel):
    model_config = example({"error": "There is no model 'friut'. Did you mean 'fruit'?"})
    error: str


class MlflowError(BaseModel):
    model_config = example({"error_code": "BAD_REQUEST", "message": "`instances` has no rows."})
    error_code: str
    message: str


def refusal(problem: Problem, path: str) -> Response:
    ours = problem.response()
    message = problem.detail.removesuffix(" See `errors` for more.")
    if path == "/v2" or path.startswith("/v2/"):
        body = {"error": message}
    elif MLFLOW_PATH.fullmatch(path):
        body = {"error_code": MLFLOW_CODES.get(problem.status, "BAD_REQUEST"), "message": message}
    else:
        return ours
    headers = {name: value for name, value in ours.headers.items() if not name.startswith("content-")}
    return Response(orjson.dumps(body), 400 if problem.status == 422 else problem.status, headers, JSON)
