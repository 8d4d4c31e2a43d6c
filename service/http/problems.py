"""Errors as RFC 9457 problem documents."""

import logging
import math
from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.responses import Response

from modelkiln.models.common import errors
from modelkiln.models.common.errors import Fault, KilnError, Unavailable
from modelkiln.models.jobs.job import Job
from modelkiln.models.store.outage import outage_of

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


def problem_of(error: Exception) -> Problem:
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
