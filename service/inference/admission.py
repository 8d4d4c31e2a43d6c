"""Bounds the inference requests in progress, in number and in bytes."""

from modelkiln.models.common.errors import Busy
from modelkiln.models.common.settings import Settings
from modelkiln.service.inference.metrics import Metrics


class Admission:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._most_requests, self._most_bytes = settings.max_queued_requests, settings.max_queued_bytes
        self._requests = self._bytes = 0
        metrics.queued_requests.set_function(lambda: self._requests)
        metrics.queued_bytes.set_function(lambda: self._bytes)

    def enter(self) -> None:
        """Every call is followed by `leave`, a refused one too."""
        self._requests += 1
        if self._requests > self._most_requests:
            raise Busy("The server has too many requests in progress. Try again in a moment.")

    def check_room(self, size: int, held: int) -> None:
        """Refuses more bytes for a request. One that is alone passes, since it could fare no better later."""
        if self._bytes + size > self._most_bytes and self._bytes > held:
            raise Busy("The server has too many large requests in progress. Try again in a moment.")

    def reserve(self, size: int, held: int) -> None:
        self.check_room(size, held)
        self._bytes += size

    def leave(self, held: int) -> None:
        self._requests -= 1
        self._bytes -= held
