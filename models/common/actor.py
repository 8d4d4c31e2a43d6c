"""On whose behalf the code runs, for the logs and the audit record."""

from contextvars import ContextVar
from typing import NamedTuple

ANONYMOUS = "anonymous"


class Actor(NamedTuple):
    name: str
    request_id: str | None = None


ACTOR = ContextVar("actor", default=Actor("command line"))  # noqa: B039  A tuple cannot change.
