"""A request's id and actor, and its line in the log. Neither its query nor its body is logged."""

import logging
import re
import secrets
from time import perf_counter
from typing import Self

from starlette.types import Message, Scope, Send

from modelkiln.models.common.logs import ACTOR, ANONYMOUS, Actor
from modelkiln.models.store.records.keys import KEY_PATTERN, Key

REQUEST_ID = b"x-request-id"
PLAIN_ID = re.compile(rb"[\w.:=-]{1,128}")
ROUTINE = ("/health/", "/v2/health/", "/metrics")

log = logging.getLogger("modelkiln")


class Trace:
    """Gives a request its id, and logs its answer."""

    def __init__(self, scope: Scope, started: float | None = None) -> None:
        self._method, self._path, self._started = scope["method"], scope["path"], started or perf_counter()
        given = dict(scope["headers"]).get(REQUEST_ID, b"")
        usable = PLAIN_ID.fullmatch(given) and not KEY_PATTERN.search(given.decode())
        self._id: str = given.decode() if usable else secrets.token_hex(8)
        self.by(None)

    def by(self, key: Key | None) -> Self:
        """Name the key's holder as the actor, for the log and the audit record."""
        ACTOR.set(Actor(f"{key.id} {key.name or ''}".strip() if key else ANONYMOUS, self._id))
        return self

    def sending(self, send: Send, prefix: str = "") -> Send:
        """Wrap `send` to log the answer, and add the id to it and the proxy's prefix to its `Location`."""

        async def traced(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [
                    (name, prefix.encode() + value if name == b"location" and value[:1] == b"/" else value)
                    for name, value in message.get("headers", ())
                ]
                message = {**message, "headers": [*headers, (REQUEST_ID, self._id.encode())]}
                self._log(message["status"])
            await send(message)

        return traced

    def _log(self, status: int) -> None:
        if status == 200 and self._path.startswith(ROUTINE):
            return
        path = KEY_PATTERN.sub("[key]", self._path)[:300]
        milliseconds = (perf_counter() - self._started) * 1000
        about = {"method": self._method, "path": path, "status": status, "ms": round(milliseconds, 1)}
        log.info("A request was answered.", extra=about)
