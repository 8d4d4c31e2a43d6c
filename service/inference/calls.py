"""A request as the pipeline sees it: from a transport, or as a shadow's repetition of one."""

from abc import ABC, abstractmethod

from modelkiln.models.common.names import Reference
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.scorer import Scorer
from modelkiln.service.inference.admission import Ticket
from modelkiln.service.inference.metrics import UNKNOWN_VERSION
from modelkiln.service.inference.offloaded import RawRequest, Reply


class Work:
    """What the pipeline has to know to run some rows. A shadow's run is this alone: nobody is answered."""

    route: Route = "predict"
    media: str | None = None
    """The media type that the caller wants for the answer."""
    restricted = False
    """Whether the caller may see no cell of the training data."""
    monitored = True
    """Whether it counts for drift, and is recorded if it has ids."""
    # The pipeline sets these.
    version: Reference = UNKNOWN_VERSION
    raw: RawRequest
    ticket: Ticket
    started: float
    recorded_rows = 0


class Call(Work, ABC):
    """One request as its transport presents it. The pipeline calls these methods in their order."""

    shadow: Reference | None = None
    """The version that is to score it too, once it has been answered."""

    @abstractmethod
    def check_headers(self) -> None:
        """Refuse a caller who may not run models, and set `restricted` and `monitored`."""

    @abstractmethod
    async def reference(self) -> str:
        """The model that is asked for, such as `name@staging`."""

    @abstractmethod
    async def read(self, scorer: Scorer) -> RawRequest:
        """The whole request, once its model is known."""

    @abstractmethod
    def error_reply(self, error: Exception) -> tuple[int, Reply]:
        """An error's status and answer, in the protocol's shape."""

    @abstractmethod
    async def respond(self, status: int, reply: Reply) -> None:
        """Send the answer."""
