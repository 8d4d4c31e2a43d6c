"""Answers the calls of a batch as one request: decoded, checked, counted, encoded and recorded once.

That is for calls that differ in nothing but their rows. Each still gets the answer that it would get alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, starmap
from typing import Any

import orjson

from modelkiln.models.common.errors import Invalid, Notice
from modelkiln.models.common.types import JSON, take_rows
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.encoding import JSON_HEADERS, encode_answer
from modelkiln.models.inference.options import ROUTES, RequestOptions, Route
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import OutputSet, Scorer
from modelkiln.service.inference.offloaded import Reply, run_request
from modelkiln.service.inference.recorder import Recorder

JOINED_ROUTES: tuple[Route, ...] = "predict", "project"
MAX_ANSWER_VALUES = 1000  # of one call, since a whole batch's answers are written at once

Rows = list[Any]
"""One call's rows as they were parsed: objects, or lists."""


def joined_rows(scorer: Scorer) -> dict[Route, int]:
    """For each route, the most rows of a call that is decoded together with others; 0 where none is.

    Pictures and texts take far longer than a call does, and an imported graph's rows may affect each other.
    """
    most, signature = dict.fromkeys(ROUTES, 0), scorer.manifest.signature
    if scorer.imported or signature.kind.is_image or any(c.type == "text" for c in signature.strings):
        return most
    for route in JOINED_ROUTES:
        if route in scorer.manifest.operations:
            output_set = scorer.output_set(route, DecodedRequest({}))
            most[route] = min(MAX_ANSWER_VALUES // output_set.row_values, output_set.max_rows)
    return most


@dataclass(frozen=True)
class JoinedCalls:
    """What some calls for a route's plain answer in JSON have in common."""

    scorer: Scorer
    output_set: OutputSet
    options: RequestOptions
    restricted: bool
    monitored: bool
    recorder: Recorder

    def answer(self, calls: list[Rows]) -> Sequence[Reply | Invalid]:
        """Each call's answer, or what is wrong with its rows. The good ones share one run in any case."""
        try:
            request = self._decode(calls)
        except Invalid as error:
            return [error] if len(calls) == 1 else self._answer_good_ones(calls)
        return self._answer(calls, request)

    def _answer_good_ones(self, calls: list[Rows]) -> list[Reply | Invalid]:
        errors = list(map(self._error_in, calls))
        good = [rows for rows, error in zip(calls, errors, strict=True) if not error]
        replies = iter(self._answer(good, self._decode(good)) if good else ())
        return [error or next(replies) for error in errors]

    def _error_in(self, rows: Rows) -> Invalid | None:
        try:
            self._decode([rows])
        except Invalid as error:
            return error
        return None

    def _decode(self, calls: list[Rows]) -> DecodedRequest:
        request = self.scorer.reader.rows(self.options, list(chain.from_iterable(calls)))
        request.monitored = self.monitored
        return request

    def _answer(self, calls: list[Rows], request: DecodedRequest) -> list[Reply]:
        result = run_request(self.scorer, self.output_set, request, self.restricted)
        replies: list[Reply] = (
            [encode_answer(result, JSON)] if len(calls) == 1 else self._encode(result, calls)
        )
        if request.ids and request.monitored:
            self.recorder.add(self.scorer, request.ids, result.tensors)
        return replies

    def _encode(self, result: Result, calls: list[Rows]) -> list[Reply]:
        """Write the answer's fields once, and give each call its own rows of them and its own warnings."""
        fields, replies = result.fields(), list[Reply]()
        by_row = [(output.field, fields[output.field]) for output in result.outputs]
        for rows in starmap(slice, pairwise(accumulate(map(len, calls), initial=0))):
            for name, values in by_row:
                fields[name] = values[rows]
            if result.request.warnings:
                fields["warnings"] = [each.model_dump() for each in self._warnings(result.request, rows)]
            replies.append((orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY), JSON_HEADERS))
        return replies

    def _warnings(self, request: DecodedRequest, rows: slice) -> list[Notice]:
        batch = take_rows(request.batch, rows)
        return self.scorer.reader.checker.check(batch, quote_ranges=not self.restricted)
