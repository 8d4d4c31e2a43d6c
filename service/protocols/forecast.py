"""/forecast, with a body of JSON or a form with the files `history` and `future`."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import JSON, PNG
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.raw.source import Source
from modelkiln.models.forecasting.lines import BAND, SHOWN_SERIES, shown_steps
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.encoding import headers_of
from modelkiln.models.inference.forecasts import ForecastReader
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import Scorer
from modelkiln.service.http import bodies
from modelkiln.service.http.bodies import MULTIPART, SMALL_BYTES
from modelkiln.service.http.forms import field_values
from modelkiln.service.inference.offloaded import NeedsHelper, RawRequest
from modelkiln.service.inference.parsing import model_field, validate_fields
from modelkiln.service.inference.schemas import ForecastFiles, ForecastRequest
from modelkiln.service.protocols.call import BodyRequest, HttpCall
from modelkiln.service.protocols.native import SEND_JSON, receive_parts, size_of

FILES = "history", "future"


def _write_chart(result: Result) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    from modelkiln.service.report.forecasts import chart  # Matplotlib: in a helper process alone

    return chart(result), headers_of(result, PNG)


def _as_chart(request: DecodedRequest, reader: Reader) -> DecodedRequest:
    """The request for a picture, which shows a few series with their past and their bands."""
    query, layout = request.forecast, reader.manifest.series
    assert query is not None
    assert layout is not None
    query.charted, query.coverage = SHOWN_SERIES, query.coverage or BAND
    query.past, request.writer = query.past or shown_steps(layout, 3), _write_chart
    return request


class JsonForecast(BodyRequest):
    """A JSON body, whose fields the query may complete."""

    def __init__(self, body: bytes | Path, query: dict[str, Any], is_chart: bool) -> None:
        super().__init__("forecast", body)
        self._query, self._is_chart = query, is_chart

    def _fields(self, limits: Limits, inline: bool) -> ForecastRequest:
        if inline and self.size() > SMALL_BYTES:
            raise NeedsHelper
        fields = validate_fields(self.route, parse_json(self.content(inline) or b"{}", limits), self._query)
        assert isinstance(fields, ForecastRequest)
        return fields

    def reference(self, limits: Limits, inline: bool) -> str:
        """The model that it names. In a helper process, no rows are built where that can be avoided."""
        name = None if inline else model_field(self.content(inline))
        return name or self._fields(limits, inline).model

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        fields = self._fields(reader.limits, inline)
        decoder = ForecastReader(reader.manifest, reader.limits, ReadOptions())
        request = decoder.request(fields, fields.history, fields.future)
        return _as_chart(request, reader) if self._is_chart else request


class FormForecast(RawRequest):
    """A form's fields, and its files in any format that can be trained on."""

    def __init__(self, fields: ForecastFiles, files: list[Source | None], is_chart: bool) -> None:
        self._fields, self._files, self._is_chart = fields, files, is_chart

    def size(self) -> int:
        return sum(size_of(file) for file in self._files if file)

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        if inline and any(self._files):
            raise NeedsHelper
        decoder = ForecastReader(reader.manifest, reader.limits, read_options(self._fields))
        request = decoder.request(self._fields, *self._files)
        return _as_chart(request, reader) if self._is_chart else request


class ForecastCall(HttpCall):
    """A call whose body, form or query names the model."""

    _request: RawRequest

    async def reference(self) -> str:
        media, query_text = bodies.media_type(self.headers), self.scope["query_string"]
        query = field_values(ForecastFiles, parse_qsl(query_text.decode(errors="replace")))
        if media == MULTIPART:
            return await self._reference_of_form(query)
        has_body = bodies.declared_length(self.headers) or b"transfer-encoding" in self.headers
        if media != JSON and (has_body or not query):
            raise bodies.unsupported(media, f"{SEND_JSON}, or files as a form: -F history=@rows.csv.")
        limits, body = self.pipeline.settings, self.short_body or await self.read_body()
        self._request = request = JsonForecast(body, query, self.media == PNG)
        try:
            return request.reference(limits, inline=True)
        except NeedsHelper:
            pool = self.pipeline.pool_for(request.size())
        return await pool.run(request.reference, limits, False)

    async def _reference_of_form(self, query: dict[str, Any]) -> str:
        form = await receive_parts(self, *FILES)
        fields = ForecastFiles.parse(query | field_values(ForecastFiles, form.fields))
        self._request = FormForecast(fields, list(map(form.single_file, FILES)), self.media == PNG)
        return fields.model

    async def read(self, scorer: Scorer) -> RawRequest:
        scorer.require(self.route)
        return self._request
