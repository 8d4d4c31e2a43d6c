"""The types that the rest of the package is written in."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy.typing as npt
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, model_validator
from pydantic_core import CoreSchema

from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote

Array = npt.NDArray[Any]
Label = bool | int | float | str
ColumnType = Literal["number", "category", "boolean", "datetime", "text"]
TaskName = Literal["classification", "regression", "projection", "clustering", "generation", "forecasting"]
Operation = Literal["predict", "project", "reconstruct", "sample", "forecast"]
Device = Literal["auto", "cpu", "cuda"]

JSON, CSV, NPY, PNG = "application/json", "text/csv", "application/x-npy", "image/png"
PARQUET = "application/vnd.apache.parquet"

Batch = dict[str, Array]
"""Arrays under the names of an ONNX graph's inputs or outputs, all with the same number of rows."""


class Parsed(BaseModel):
    """Data that may come from a user. Only the first wrong item of a list or an object is reported."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type[BaseModel], handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        _stop_at_first_fault(schema := handler(source))
        return schema

    @classmethod
    def parse(cls, data: object, *, within: str | None = None) -> Self:
        """Validate a user's data, which stood under the field `within` if that is given."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise invalid_fields(error.errors(), within=within) from None


def _stop_at_first_fault(schema: Any) -> None:
    """Set `fail_fast` throughout a core schema. An error takes a kilobyte, and a wrong item two bytes."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        schema = [part for key, part in schema.items() if key != "default" or "type" not in schema]
    if isinstance(schema, list | tuple):
        for part in schema:
            _stop_at_first_fault(part)


class Record(Parsed):
    """Immutable, validated data without NaN or Infinity. A field that a later release adds is ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Strict(Record, extra="forbid"):
    """What a user sends: an unknown field is refused, as it is likely a typing error."""

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, data: Any) -> Any:
        known = cls.model_fields
        for name in data if isinstance(data, dict) else ():
            if name not in known:
                cure = f" The fields are {listing(known, 30)}." if known else " There are none."
                raise ValueError(f"unknown field {quote(name)}.{did_you_mean(str(name), known) or cure}")
        return data


def invalid_fields(errors: Sequence[Mapping[str, Any]], *, within: str | None = None) -> Invalid:
    """Word pydantic's errors for a user."""
    sentences = []
    for error in errors[:5]:
        path = ".".join(str(part) for part in (within, *error["loc"]) if part is not None)
        message = error["msg"].removeprefix("Value error, ").rstrip(".")
        if error["type"] == "model_type":
            message = "Input should be a JSON object"
        elif error["type"] == "string_pattern_mismatch" and "A-Za-z0-9" in message:
            message = "Use up to 64 letters, digits, '.', '_' and '-', starting with a letter or a digit"
        sentence = f"`{path[:100]}`: {message}" if path else message[0].upper() + message[1:]
        sentences.append(sentence if sentence.endswith("?") else sentence + ".")
    return Invalid(" ".join(sentences), code="invalid_request")


def as_names(names: str | list[str] | None) -> list[str]:
    """The columns of a field that names none, one or several."""
    return [names] if isinstance(names, str) else names or []


def count_rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def row_chunks(rows: int, width: int, *, copies: int = 1) -> Iterator[slice]:
    """Slices of so few rows that so many copies stay in the processor's cache, and add no peak memory."""
    step = max((1 << 18) // (copies * width), 16)
    return (slice(start, start + step) for start in range(0, rows, step))


def take_rows(batch: Batch, rows: slice | Array) -> Batch:
    return {name: values[rows] for name, values in batch.items()}
