"""MLflow's scoring protocol."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, PROJECTION
from modelkiln.models.common.errors import Fault, Invalid, Notice, invalid_rows, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import CSV, JSON, PARQUET, Parsed
from modelkiln.models.data.raw.limits import DecodedTooLarge, check_decoded_size
from modelkiln.models.inference.cells import writable
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.encoding import headers_of
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.outputs import Result
from modelkiln.service.http import bodies
from modelkiln.service.http.bodies import SMALL_BYTES, Headers
from modelkiln.service.http.openapi_examples import FRUIT, example
from modelkiln.service.inference.offloaded import NeedsHelper
from modelkiln.service.protocols.call import BodyRequest, as_source
from modelkiln.service.protocols.tensor_inputs import (
    default_options,
    from_frame,
    from_rows,
    from_tensors,
    parse_json_with_nan,
)

FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
# Pixels are numbers, so a long string that is no key may be a picture file. A shorter one declares no size.
LONG_STRING = re.compile(rb'"[^"]{16,}+"\s*+[,\]}]')
CELL_BYTES = 64  # as an entry of a dict
ON_EVENT_LOOP = Limits(max_unpacked_bytes=10_000 * CELL_BYTES)


class SplitFrame(Parsed):
    columns: list[str | int] | None = None
    data: list[Any]


class ScoringParams(BaseModel, extra="allow"):
    predict_method: Literal["predict", "predict_proba"] = "predict"
    id: str | None = Field(None, description="The column that identifies each row, as for /predict.")


class ScoringRequest(Parsed):
    """Exactly one of the four forms of rows."""

    model_config = example({"dataframe_records": [FRUIT]})
    dataframe_split: SplitFrame | None = None
    dataframe_records: list[Any] | None = None
    instances: list[Any] | dict[str, Any] | None = Field(None, description="Rows, or tensors by name.")
    inputs: list[Any] | dict[str, Any] | None = Field(None, description="The same as `instances`.")
    params: ScoringParams | None = None


class ScoringAnswer(BaseModel):
    model_config = example({"predictions": ["apple"]})
    predictions: list[Any]


class MlflowRequest(BodyRequest):
    """A body of JSON, CSV or Parquet."""

    def __init__(
        self, route: Route, body: bytes | Path, headers: Headers, id_column: str | None = None
    ) -> None:
        if route == "sample":
            raise Invalid("The model generates rows, and scores none. Use /sample.")
        self.route, self.body, self._media = route, body, bodies.media_type(headers)
        self._id_column = id_column
        if self._media not in (JSON, CSV, PARQUET):
            raise bodies.unsupported(self._media, f"Send {JSON}, {CSV} or {PARQUET}.")

    def decode(self, reader: Reader, inline: bool) -> DecodedRequest:
        if inline:
            return self._decode_inline(reader)
        if self._media == JSON:
            return self._json(reader, self.content(inline), reader.limits)
        decoded = reader.files(default_options(self.route, self._id_column), [as_source(self.body)])
        decoded.writer = Writer(ScoringParams())
        return decoded

    def _decode_inline(self, reader: Reader) -> DecodedRequest:
        body = self.content(inline=True)
        if self._media != JSON or len(body) > SMALL_BYTES:
            raise NeedsHelper
        if reader.manifest.signature.kind.is_image and LONG_STRING.search(body):
            raise NeedsHelper
        try:
            return self._json(reader, body, ON_EVENT_LOOP)
        except DecodedTooLarge:
            raise NeedsHelper from None

    def _json(self, reader: Reader, body: bytes, limits: Limits) -> DecodedRequest:
        fields = parse_json_with_nan(body, reader.limits)
        sent = [form for form in FORMS if fields.get(form) is not None] if isinstance(fields, dict) else []
        if len(sent) != 1:
            raise Invalid(f"Send a JSON object with exactly one of {listing(FORMS)}.", code="invalid_request")
        request = ScoringRequest.parse(fields)
        rows = getattr(request, sent[0])
        if sent == ["dataframe_records"]:
            rows = _with_every_key(rows, limits)
        params = request.params or ScoringParams()
        decoded = _decode_rows(reader, default_options(self.route, params.id or self._id_column), rows)
        decoded.writer = Writer(params)
        return decoded


def _with_every_key(records: list[Any], limits: Limits) -> list[Any]:
    """Fill the keys that some records omit with missing values, as MLflow's pandas frame does."""
    if not all(isinstance(record, dict) for record in records):
        return records
    blank = dict.fromkeys(chain.from_iterable(records))
    if all(len(record) == len(blank) for record in records):
        return records
    check_decoded_size(CELL_BYTES * len(records) * len(blank), limits)
    return [blank | record for record in records]


def _decode_rows(
    reader: Reader, options: Any, rows: SplitFrame | list[Any] | dict[str, Any]
) -> DecodedRequest:
    if isinstance(rows, dict):
        try:
            tensors = {name: np.array(values, object) for name, values in rows.items()}
        except ValueError:  # more axes than NumPy has
            raise Invalid("The lists are nested too deeply.") from None
        return from_tensors(reader, options, tensors)
    if isinstance(rows, SplitFrame):
        if rows.columns is None:
            return from_rows(reader, options, rows.data)
        _check_frame(rows.columns, rows.data)
        return from_frame(reader, options, rows.columns, rows.data)
    if rows and all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        columns = list(rows[0])
        if set(columns) - {options.__dict__.get("id")} != {"b64"}:
            return from_frame(reader, options, columns, [[row[name] for name in columns] for row in rows])
    return from_rows(reader, options, rows)


def _check_frame(columns: list[str | int], rows: list[Any]) -> None:
    if len(set(map(str, columns))) < len(columns):
        raise Invalid("`dataframe_split.columns` repeats a name.", code="invalid_request")
    for index, row in enumerate(rows):
        if not isinstance(row, list) or len(row) != len(columns):
            message = f"The row is not a list with a value for each of the {len(columns)} `columns`."
            raise invalid_rows([Fault(row=index, message=message)])


@dataclass(slots=True)
class Writer:
    """Encodes a result as MLflow's answer."""

    params: ScoringParams

    def __call__(self, result: Result) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        output = PREDICTION if result.route == "predict" else PROJECTION
        if self.params.predict_method == "predict_proba":
            output = PROBABILITIES
        if output not in result.tensors:
            raise Invalid(f"`predict_method`: the model {quote(result.model)} gives no probabilities.")
        if self.params.model_extra:
            message = (
                f"The only `params` are `predict_method` and `id`, not {listing(self.params.model_extra)}."
            )
            ignored = Notice(code="ignored_params", message=message)
            result.request.warnings.append(ignored)
        answer = {"predictions": writable(result.tensors[output])}
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), headers_of(result, JSON)
