"""Errors as RFC 9457 problem documents, and in the shapes that /v2 and MLflow clients expect."""

import logging
import math
import re
from http import HTTPStatus

import orjson
from pydantic import BaseModel, Field
from starlette.responses import Response

from modelkiln.models.common import errors
from modelkiln.models.common.errors import Fault, KilnError, Unavailable
from modelkiln.models.common.outage import outage_of
from modelkiln.models.common.types import JSON
from modelkiln.models.jobs.job import Job
from modelkiln.service.http.openapi_examples import example

PROBLEM_JSON = "application/problem+json"
STATUSES: dict[type[KilnError], int] = {
    errors.Unreadable: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.UnsupportedMedia: 415,
    errors.Invalid: 422,
    errors.RateLimited: 429,
    errors.Busy: 503,
    errors.Unavailable: 503,
}
MLFLOW_PATH = re.compile(r"/models/[^/]+/(invocations|ping)")
MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
}

log = logging.getLogger("modelkiln")


class Problem(BaseModel):
    title: str
    status: int
    detail: str = Field(description="The cause and the cure.")
    code: str = Field(description="Stable, for programs to match on.")
    errors: list[Fault] = Field([], description="Faults in the data.", exclude_if=lambda faults: not faults)
    job: Job | None = Field(None, description="The job that failed.", exclude_if=lambda job: job is None)
    _retry_seconds: float = 1

    @classmethod
    def of(cls, status: int, code: str, detail: str) -> "Problem":
        # A user's text can hold half of a surrogate pair, which UTF-8 cannot.
        detail = detail.encode(errors="backslashreplace").decode()
        return cls(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)

    def response(self) -> Response:
        retry = {"Retry-After": str(math.ceil(self._retry_seconds))}
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: retry, 503: retry}.get(self.status)
        return Response(self.model_dump_json(), self.status, headers, PROBLEM_JSON)


class V2Error(BaseModel):
    model_config = example({"error": "There is no model 'friut'. Did you mean 'fruit'?"})
    error: str


class MlflowError(BaseModel):
    model_config = example({"error_code": "BAD_REQUEST", "message": "`instances` has no rows."})
    error_code: str
    message: str


def problem_of(error: Exception) -> Problem:
    """An exception as a problem. An outage or an unexpected error is logged too."""
    if outage := outage_of(error):
        log.warning(outage.detail, extra={"cause": outage.cause})
        error = Unavailable(f"{outage.detail} The server's log has the cause.")
    if not isinstance(error, KilnError):
        log.error("A request failed unexpectedly", exc_info=error)
        return Problem.of(500, "internal_error", "The server failed unexpectedly. Its log has the details.")
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    problem = Problem.of(status, error.code, error.detail)
    problem.errors = error.faults
    if isinstance(error, errors.RateLimited):
        problem._retry_seconds = error.retry_seconds
    return problem


def error_response(problem: Problem, path: str) -> Response:
    """A problem in the shape of the protocol that the path belongs to."""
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
