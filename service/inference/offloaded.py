"""The parts of a request that run in a helper process. A large body or answer travels as a file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import TooLarge
from modelkiln.models.common.settings import MIB, Limits, Settings
from modelkiln.models.common.types import count_rows
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.raw.limits import DecodedTooLarge, check_decoded_size
from modelkiln.models.data.raw.source import InMemory, Source
from modelkiln.models.monitoring.drift_window import Slice
from modelkiln.models.store.records.registry import Version
from modelkiln.service.http.bodies import JSON, NPY
from modelkiln.service.inference import parsing
from modelkiln.service.inference.answers import Result
from modelkiln.service.inference.decoding import DecodedRequest, Reader
from modelkiln.service.inference.encoding import written
from modelkiln.service.inference.schemas import Question, Route
from modelkiln.service.inference.scorer import Scorer, too_many_rows
from modelkiln.service.inference.screening import screen_request, screen_result

MEDIUM_BYTES = MIB
"""A body or an answer up to this size never touches the disk."""

Reply = tuple[bytes | Path, list[tuple[bytes, bytes]]]
"""An answer's body, or the file that holds it, and its headers."""


class Sent(NamedTuple):
    """A request whose body is still to be decoded."""

    route: Route
    media: str
    files: Sequence[Source]
    query: dict[str, Any]
    question: Question | None
    """None while it stands in a JSON body."""
    decoder: Callable[[Reader, Source], DecodedRequest] | None = None
    """For a body in another protocol."""
    room: int = 0
    """The bytes that it may take once decoded."""

    def size(self) -> int:
        return sum(len(f.data) if isinstance(f, InMemory) else f.stat().st_size for f in self.files)


class Asked(NamedTuple):
    """What a request asks of its answer."""

    route: Route
    media: str
    restricted: bool
    """Whether the caller may see no cell of the training data."""


class NeedsRoom(Exception):
    """A request decodes to more than the room that it was given, though perhaps not past the limit."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


def named_model(sent: Sent, limits: Limits) -> str:
    return parsing.named_model(sent.route, sent.files[0].read_bytes(), sent.query, limits)


def decode(sent: Sent, manifest: Manifest, limits: Limits) -> tuple[DecodedRequest, int]:
    """A request's work, and its size.

    The reader of every format checks `max_unpacked_bytes` before it spends memory. With that limit lowered
    to the request's room, the same checks find a request that is larger than it looks, at little cost.
    """
    lowered = limits.model_copy(update={"max_unpacked_bytes": min(sent.room, limits.max_unpacked_bytes)})
    try:
        work = _read(sent, Reader(manifest, lowered))
        size = work.size()
        check_decoded_size(size, lowered)
    except TooLarge as error:
        needed = _needed_size(error)
        if not needed or sent.room >= limits.max_unpacked_bytes:
            raise
        check_decoded_size(needed, limits)
        raise NeedsRoom(needed) from None
    return work, size


def _needed_size(error: BaseException | None) -> int:
    """The size that a check refused, even if its error was reworded to name a file. Else 0."""
    while error and not (isinstance(error, DecodedTooLarge) and error.size):
        error = error.__context__
    return error.size if isinstance(error, DecodedTooLarge) else 0


def _read(sent: Sent, reader: Reader) -> DecodedRequest:
    if sent.decoder:
        return sent.decoder(reader, sent.files[0])
    if sent.media == JSON:
        return reader.json(sent.route, sent.files[0].read_bytes(), sent.query)
    if sent.media == NPY:
        return reader.rows(sent.question, load_npy(sent.files[0].read_bytes(), reader.limits))
    return reader.files(sent.question, sent.files)


def write(result: Result, media: str, path: Path) -> Reply:
    body, headers = written(result, media)
    if len(body) <= MEDIUM_BYTES:
        return body, headers
    path.write_bytes(body)
    return path, headers


def answer(
    request: Sent | DecodedRequest, asked: Asked, version: Version, onnx: Path, settings: Settings, path: Path
) -> tuple[Reply, int, list[Slice]]:
    """A large request's answer, rows and counts for drift. The serving process never holds its arrays."""
    work = request if isinstance(request, DecodedRequest) else decode(request, version.manifest, settings)[0]
    scorer = Scorer(version, onnx.read_bytes(), settings, all_cores=True)
    outputs, rows = scorer.outputs_for(asked.route, work), count_rows(work.batch)
    if rows > scorer.most_rows(outputs):
        raise too_many_rows(scorer.most_rows(outputs))
    if asked.restricted:
        screen_request(scorer, work)
    result = scorer.result(asked.route, work, *scorer.score([work], outputs))
    if asked.restricted:
        result = screen_result(scorer, result)
    return write(result, asked.media, path), rows, scorer.recent.take() if scorer.recent else []
