"""Bounds the inference requests in progress, in number and in bytes."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from modelkiln.models.common.errors import Busy
from modelkiln.models.common.settings import Settings
from modelkiln.models.store.folder import Scratch
from modelkiln.service.http.bodies import SMALL_BYTES


class Admission:
    """The requests in progress in one process, and their bytes."""

    def __init__(self, settings: Settings, scratch: Scratch) -> None:
        self.settings, self.scratch = settings, scratch
        self.requests = self.bytes = 0


class Ticket:
    """One request's share of those bounds, and its temporary files. Even a refused one must be released."""

    _bytes = 0
    _files: ExitStack | None = None

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        admission.requests += 1

    def admit(self) -> None:
        if self._admission.requests > self._admission.settings.max_queued_requests:
            raise Busy("The server has too many requests in progress. Try again in a moment.")

    def check_room(self, more: int) -> None:
        """Refuse that many more bytes, unless the request is alone and so could fare no better later."""
        total = self._admission.bytes
        if total + more > self._admission.settings.max_queued_bytes and total > self._bytes:
            raise Busy("The server has too many large requests in progress. Try again in a moment.")

    def reserve(self, size: int) -> None:
        """Count the request as that many bytes.

        Small ones are bounded by their number alone, so that large ones cannot shut them out. None counts
        for more than the largest body does, so that one cannot shut out all others, nor they it.
        """
        size = min(size, self._admission.settings.max_body_bytes)
        if size > max(self._bytes, SMALL_BYTES):
            self.check_room(size - self._bytes)
            self._admission.bytes += size - self._bytes
            self._bytes = size

    def new_path(self) -> Path:
        """A place for a temporary file. Nothing is written yet, since the disk may be full."""
        path = self._admission.scratch.root / secrets.token_hex(8)
        self._files = self._files or ExitStack()
        self._files.callback(path.unlink, missing_ok=True)
        return path

    def new_folder(self) -> Path:
        self._files = self._files or ExitStack()
        return self._files.enter_context(self._admission.scratch.folder())

    def take_files(self, other: "Ticket") -> None:
        """Become the owner of another request's files, so that they outlive it."""
        self._files, other._files = other._files, None

    def release(self) -> None:
        self._admission.requests -= 1
        self._admission.bytes -= self._bytes
        if self._files:
            self._files.close()
