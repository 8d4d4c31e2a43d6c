"""The steps of a request that run in a helper process. A large body or answer travels as a file."""

import time
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import TooLarge
from modelkiln.models.common.settings import Limits, Settings
from modelkiln.models.common.types import count_rows
from modelkiln.models.data.raw.limits import DecodedTooLarge, check_decoded_size
from modelkiln.models.explanation.explainer import values_per_row
from modelkiln.models.inference.decoding import DecodedRequest, Reader, make_reader
from modelkiln.models.inference.encoding import encode_answer
from modelkiln.models.inference.options import RequestOptions, Route
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import OutputSet, Scorer
from modelkiln.models.inference.scorer_kinds import load_scorer
from modelkiln.models.live.answers import Answers, Block
from modelkiln.models.live.trials import Canary
from modelkiln.models.monitoring.drift_window import Slice
from modelkiln.models.store.records.registry import Version
from modelkiln.service.http.bodies import MEDIUM_BYTES
from modelkiln.service.inference.redaction import redact_result, restrict_request

Reply = tuple[bytes | Path, list[tuple[bytes, bytes]]]
"""An answer's body, or the file that holds it, and its headers."""
NO_REPLY: Reply = b"", []
EXPLAINED_VERSIONS = 8

_explaining: dict[Path, Scorer] = {}
"""The versions that this process last explained, by their files, the latest last."""


class RawRequest(ABC):
    """A request that has been received and is still to be decoded. It can be sent to a helper process."""

    room = 0
    """The bytes that it may take once a helper has decoded it."""
    plain: tuple[RequestOptions, list[Any]] | None = None
    """Its options and parsed rows, if it is small and asks for no optional output, so that it can be decoded
    together with others."""

    @abstractmethod
    def size(self) -> int:
        """The bytes that were received."""

    @abstractmethod
    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        """Decode it. With `inline`, which means on the event loop, slow work raises `NeedsHelper`."""


class NeedsHelper(Exception):
    """Decoding a request would hold the event loop for too long."""


class NeedsRoom(Exception):
    """A request decodes to more than the room that it was given, though perhaps not past the limit."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


class ForCanary(Exception):
    """A request has been drawn for the canary, which has to decode it again by its own signature."""


class NeedsExplainer(Exception):
    """A large request turns out to ask for reasons, which have helper processes of their own."""


class BulkTask(NamedTuple):
    """A large request, with what its call asks of the answer."""

    request: RawRequest | DecodedRequest
    route: Route
    media: str | None
    restricted: bool
    monitored: bool
    canary: Canary | None
    explains: bool
    """Whether it was sent to a process that gives reasons."""


class BulkAnswer(NamedTuple):
    reply: Reply
    rows: int
    drift_counts: list[Slice]
    recorded: list[Block]
    digest: bytes


def settle(request: DecodedRequest, monitored: bool, canary: Canary | None, answered: bool) -> None:
    """Apply to a decoded request what its call says. The draw for a canary needs its first id."""
    if canary and canary.takes(request.ids):
        raise ForCanary
    request.monitored = monitored
    if not answered:
        request.options, request.reasons = frozenset(), 0


def decode(raw: RawRequest, manifest: Manifest, limits: Limits) -> tuple[DecodedRequest, int]:
    """The decoded request, and its size.

    The reader of every format checks `max_unpacked_bytes` before it spends memory. With that limit lowered
    to the request's room, the same checks find a request that is larger than it looks, at little cost.
    """
    lowered = limits.model_copy(update={"max_unpacked_bytes": min(raw.room, limits.max_unpacked_bytes)})
    try:
        request = raw.decode(make_reader(manifest, lowered), inline=False)
        size = request.size()
        check_decoded_size(size, lowered)
    except TooLarge as error:
        needed = _needed_size(error)
        if not needed or raw.room >= limits.max_unpacked_bytes:
            raise
        check_decoded_size(needed, limits)
        raise NeedsRoom(needed) from None
    return request, size


def _needed_size(error: BaseException | None) -> int:
    """The size that a check refused, even if its error was reworded to name a file. Else 0."""
    while error and not (isinstance(error, DecodedTooLarge) and error.size):
        error = error.__context__
    return error.size if isinstance(error, DecodedTooLarge) else 0


def run_request(scorer: Scorer, output_set: OutputSet, request: DecodedRequest, restricted: bool) -> Result:
    """Run one request here and now. A `restricted` one is shown no cell of the training data."""
    if restricted:
        restrict_request(scorer, request)
    result = scorer.result(output_set, request, *scorer.run([request], output_set))
    return redact_result(scorer, result) if restricted else result


def encode(result: Result, media: str, path: Path) -> Reply:
    """Encode an answer, into the file if it is large."""
    body, headers = encode_answer(result, media)
    if len(body) <= MEDIUM_BYTES:
        return body, headers
    path.write_bytes(body)
    return path, headers


def _scorer_to_explain(version: Version, onnx: Path, settings: Settings) -> Scorer:
    """The version on one core. It stays loaded, since loading takes far longer than one row's reasons."""
    scorer = _explaining.pop(onnx, None)
    for file in list(_explaining):
        if not file.exists() or len(_explaining) >= EXPLAINED_VERSIONS:  # the file goes with its version
            del _explaining[file]
    one_core = settings.model_copy(update={"threads": 1})
    _explaining[onnx] = scorer or load_scorer(version, onnx.read_bytes(), one_core, all_cores=True)
    return _explaining[onnx]


def answer(task: BulkTask, version: Version, onnx: Path, settings: Settings, path: Path) -> BulkAnswer:
    """Decode, run and encode a large request, or one that asks for reasons."""
    request = task.request
    if isinstance(request, RawRequest):
        request, _ = decode(request, version.manifest, settings)
        settle(request, task.monitored, task.canary, task.media is not None)
    if task.explains:
        scorer = _scorer_to_explain(version, onnx, settings)
    elif request.reasons:
        raise NeedsExplainer
    else:
        scorer = load_scorer(version, onnx.read_bytes(), settings, all_cores=True)
    output_set, rows = scorer.output_set(task.route, request), count_rows(request.batch)
    output_set.check_rows(rows)
    if task.explains:
        values = output_set.row_values + values_per_row(version.manifest, request.reasons)
        replace(output_set, max_rows=settings.max_answer_values // values).check_rows(rows)
        scorer.explainer.check_work(scorer.reader.to_table(request.batch), settings.max_explain_seconds)
    result = run_request(scorer, output_set, request, task.restricted)
    recorded = []
    if request.ids and request.monitored:
        recorded = Answers.of(version.manifest, request.ids, result.tensors, time.time()).blocks()
    reply = encode(result, task.media, path) if task.media else NO_REPLY
    return BulkAnswer(reply, rows, scorer.recent.take() if scorer.recent else [], recorded, request.digest)
