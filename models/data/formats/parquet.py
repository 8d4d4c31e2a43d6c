"""Reading a Parquet file."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from modelkiln.models.common.errors import Unreadable
from modelkiln.models.data.raw.column_names import header_names
from modelkiln.models.data.raw.limits import check_decoded_size, check_table_size, check_width
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, no_rows
from modelkiln.models.data.text.polars_columns import text_column
from modelkiln.models.data.values.numbers import EXACT_INTEGERS

_CHUNK_ROWS, _CHUNK_VALUES = 50_000, 1_000_000
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError, OverflowError)


def read_parquet(stream: IO[bytes], context: ReadContext) -> RawData:
    with _reporting_damage():
        table = pl.scan_parquet(stream if isinstance(stream, io.BufferedReader) else stream.read())
        schema = table.collect_schema()
        check_width(len(schema), context.limits)
        rows = table.select(pl.len()).collect().item()
    if not rows or not schema:
        raise no_rows()
    names, warnings = header_names(schema.names(), context)
    decoded = 8 * rows * len(schema)
    if not (context.sink and context.sink.takes(max(decoded, stream.seek(0, io.SEEK_END)))):
        return RawData(_columns(table, names, rows, context), warnings=warnings)
    check_table_size(decoded, context.limits)
    step = max(1, min(_CHUNK_ROWS, _CHUNK_VALUES // len(names)))
    for start in range(0, rows, step):
        context.sink.add(RawData(_columns(table.slice(start, step), names, min(step, rows - start), context)))
    return RawData([], warnings=warnings)


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Unreadable("The Parquet file is damaged or cut off. Write it and send it again.") from error


@_reporting_damage()
def _columns(table: pl.LazyFrame, names: list[str], rows: int, context: ReadContext) -> list[RawColumn]:
    schema = table.collect_schema()
    check_decoded_size(8 * rows * len(schema), context.limits)
    # Lists and bytes are never read: the row count does not bound their size.
    flat = [at for at, kind in enumerate(schema.dtypes()) if not kind.is_nested() and kind != pl.Binary]
    series = dict(zip(flat, table.select(pl.nth(flat)).collect(), strict=True)) if flat else {}
    # One long string, repeated, is small in the file.
    texts = (each.cast(pl.String) for each in series.values() if each.dtype in _TEXT_TYPES)
    text_bytes = sum(int(each.str.len_bytes().cast(pl.Int64).sum()) for each in texts)
    check_decoded_size(8 * rows * len(schema) + text_bytes, context.limits)
    columns = [
        _column(name, series.pop(at)) if at in series else RawColumn(name, np.zeros(rows, np.int8), [[]])
        for at, name in enumerate(names)
    ]
    for column, written in zip(columns, schema, strict=True):
        column.unnamed = not written.strip()
    return columns


def _column(name: str, series: pl.Series) -> RawColumn:
    if series.dtype in _TEXT_TYPES:
        return text_column(name, series.cast(pl.String), quoted=True)
    if series.dtype == pl.Duration:
        series = series.dt.total_microseconds() / 1e6
    elif series.dtype == pl.Datetime:
        return RawColumn.from_array(name, series.to_numpy())  # in UTC
    elif series.dtype in (pl.Float32, pl.Decimal):
        series = series.cast(pl.String).cast(pl.Float64)  # 0.1 as it was typed, not 0.10000000149
    if series.dtype.is_numeric() or series.dtype == pl.Null:
        values = series.cast(pl.Float64).to_numpy()
        if not series.dtype.is_integer() or not (np.abs(values) >= EXACT_INTEGERS).any():
            return RawColumn(name, values)
    return RawColumn.of(name, series.to_list())
