"""A request in another protocol. Only reading its body and writing its answer are the protocol's own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from starlette.types import Receive, Scope

from modelkiln.models.data.raw.source import Source
from modelkiln.service.context import Context
from modelkiln.service.http.bodies import Headers
from modelkiln.service.inference.cache import Served
from modelkiln.service.inference.decoding import DecodedRequest, Reader
from modelkiln.service.inference.offloaded import Reply, Sent
from modelkiln.service.inference.schemas import CONTRACTS, Question, Route
from modelkiln.service.protocols.native import SMALL_BYTES, Call, NotAtOnce, as_source


class Decoder(ABC):
    """What a request's headers say of its body. It travels to a helper process with a large one."""

    @abstractmethod
    def __init__(self, route: Route, headers: Headers) -> None: ...

    @abstractmethod
    def quickly(self, reader: Reader, body: bytes, large: bool) -> DecodedRequest | None:
        """On the event loop. None if that would hold it for long."""

    @abstractmethod
    def __call__(self, reader: Reader, file: Source) -> DecodedRequest: ...


def main_route(operations: Sequence[str]) -> Route:
    """These protocols have one call for a model, so it is the first that the model has."""
    return next(route for route in CONTRACTS if route in operations)


class ProtocolCall(Call):
    def __init__(
        self, context: Context, decoder: type[Decoder], reference: str, scope: Scope, receive: Receive
    ) -> None:
        super().__init__(context, "predict", scope, receive)
        self._decoder, self._reference = decoder, reference

    def _decoder_for(self, served: Served) -> Decoder:
        if self.route not in (operations := served.scorer.manifest.operations):
            self.route = main_route(operations)
        self._use(served)
        return self._decoder(self.route, self.headers)

    def work_at_once(self, body: bytes) -> tuple[Served, DecodedRequest]:
        decoder = self._decoder_for(served := self._loaded(self._reference))
        if work := decoder.quickly(served.scorer.reader, body, large=False):
            return served, work
        raise NotAtOnce

    async def reply(self) -> Reply:
        body = await self._body()
        decoder = self._decoder_for(served := await self.context.cache.get(self._reference))
        if isinstance(body, bytes):
            work = decoder.quickly(served.scorer.reader, body, len(body) > SMALL_BYTES)
            if work:
                return await self._score(served, work)
        question = Question(model=self._reference)
        return await self._offload(Sent(self.route, "", [as_source(body)], {}, question, decoder))
