"""Rows that come as JSON: a list of objects, or JSON Lines."""

import io
import re
from typing import IO, Any

from modelkiln.models.common.errors import Fault, Invalid, Unreadable, invalid_rows
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.raw.column_names import header_names, positional_names
from modelkiln.models.data.raw.limits import check_decoded_size, check_width
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, no_rows

# A CSV header may start with a bracket too, as in `[kg],[m]`.
JSON_START = re.compile(
    rb"(?:\s*(?://|```).*\n)*\s*"  # not JSON, but then the parser is the one to say so
    rb'(?:\{\s*["}]|\[\s*(?:[\[{]|\]\s*$|(?:"[^"]*"|[-\d.eE+]+|null|true|false)\s*,))'
)
_PYTHON_OBJECTS = 5
"""Parsed JSON takes about this many times the bytes of its text."""


def read_json(stream: IO[bytes], context: ReadContext) -> RawData:
    start = stream.tell()
    check_decoded_size(_PYTHON_OBJECTS * (stream.seek(0, io.SEEK_END) - start), context.limits)
    stream.seek(start)
    data = stream.read()
    if not re.match(rb"\s*[\[{][^\n]*[\]}][ \t\r]*\n\s*[\[{]", data):
        return from_records(_rows_within(parse_json(data, context.limits)), context)
    rows = []
    for number, line in enumerate(io.BytesIO(data), 1):
        try:
            if line.strip():
                rows.append(parse_json(line.rstrip(), context.limits))
        except Unreadable as error:
            raise Unreadable(error.detail.replace("line 1,", f"line {number},"), code=error.code) from None
    return from_records(rows, context)


def from_records(rows: list[Any], context: ReadContext) -> RawData:
    if not rows:
        raise no_rows("The list")
    as_lists = isinstance(rows[0], list)
    expected = f"a list of {len(rows[0])} values, like the first" if as_lists else "an object of columns"
    for index, row in enumerate(rows):
        if not (isinstance(row, list) and len(row) == len(rows[0]) if as_lists else isinstance(row, dict)):
            raise invalid_rows([Fault(row=index, message=f"The row must be {expected}.")])
    data = _from_lists(rows, context) if as_lists else _from_objects(rows, context)
    if not data.columns:
        raise Invalid("The rows have no columns. Give each row at least one value.", code="no_columns")
    return data


def _from_lists(rows: list[list[Any]], context: ReadContext) -> RawData:
    check_width(len(rows[0]), context.limits)
    cells = zip(positional_names(len(rows[0]), context), zip(*rows, strict=True), strict=True)
    return RawData(
        [RawColumn.of(name, values, quoted=True) for name, values in cells], headed=False, is_array=True
    )


def _from_objects(rows: list[dict[str, Any]], context: ReadContext) -> RawData:
    keys: dict[str, Any] = {}
    for row in rows:
        keys |= row
        check_width(len(keys), context.limits)
    check_decoded_size(8 * len(rows) * len(keys), context.limits)
    names, warnings = header_names(list(keys), context)
    columns = []
    for key, name in zip(keys, names, strict=True):
        columns.append(RawColumn.of(name, [row.get(key) for row in rows], quoted=True))
        columns[-1].unnamed = not key.strip()
    return RawData(columns, warnings=warnings)


def _rows_within(document: Any) -> list[Any]:
    """The rows of a list; of an object that wraps one or holds columns, as pandas writes them; or one row."""
    if not isinstance(document, dict):
        return list(document)
    match document:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    parts = list(document.values())
    wrapped = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict | list)]
    if len(wrapped) == 1:
        return wrapped[0]
    if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if all(key.isdigit() for key in parts[0]):
            return [{name: part[key] for name, part in document.items()} for key in parts[0]]
        return parts
    return [document]
