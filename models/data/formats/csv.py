"""CSV and its relatives. Columns of plain numbers go straight to arrays; the rest are kept as text."""

from collections.abc import Collection, Iterator
from typing import IO

import numpy as np
import polars as pl

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, drop_empty_rows, no_rows
from modelkiln.models.data.text.csv_rows import RowReader
from modelkiln.models.data.text.dialect import ONE_COLUMN
from modelkiln.models.data.text.polars_columns import date_column, parse_plain_numbers, text_column
from modelkiln.models.data.text.sniff import sniff
from modelkiln.models.dataset.table import ReadAs


def read_delimited(stream: IO[bytes], context: ReadContext) -> RawData:
    """Sniff the file's layout, and read its rows by that."""
    start = stream.tell()
    reader = RowReader(stream, sniff(stream, context), context)
    try:
        return read_rows(reader, context)
    except Invalid:
        if reader.failed_at is None:
            raise
        # How a file quotes may first show far into it, so the sample grows by the lines that did not fit.
        stream.seek(start)
        layout = sniff(stream, context, reader.failed_at)
        if layout.dialect == reader.layout.dialect:
            raise
    return read_rows(RowReader(stream, layout, context), context)


def read_rows(reader: RowReader, context: ReadContext, as_text: Collection[str] = ()) -> RawData:
    """The reader's rows as columns. Those named in `as_text` are never parsed as numbers."""
    table, dialect = reader.layout.table, reader.layout.dialect
    textual = {at for at, name in enumerate(table.names) if name in context.as_written or name in as_text}
    columns, blank = _columns(reader, textual, context)
    headed = table.header is not None
    delimiter = None if dialect.delimiter == ONE_COLUMN else dialect.delimiter
    read_as = ReadAs(delimiter=delimiter, quote=dialect.quote or "none", escape=dialect.escape, header=headed)
    data = RawData(columns, headed=headed, decimal=reader.layout.decimal, read_as=read_as)
    data.warnings = [*table.warnings, *reader.warnings.values()]
    return drop_empty_rows(data, context, blank)


def _columns(reader: RowReader, textual: set[int], context: ReadContext) -> tuple[list[RawColumn], Array]:
    """The columns, with those at the `textual` positions as text at least; and which rows are blank."""
    names = reader.layout.table.names
    numbers = [bytearray() for _ in names]  # grown in place, so that the table is never held twice
    texts: list[list[pl.Series]] = [[] for _ in names]
    fractional: set[int] = set()
    blanks, rows, known_textual = [], 0, len(textual)
    for block in reader.blocks(fractional):
        check_decoded_size(8 * len(names) * (rows + len(block[0])), context.limits)
        blank = np.ones(len(block[0]), bool)
        for at, values, is_odd, is_blank in _numbers_in(block, textual, reader.decimal):
            # Whether `NA` is missing or a category depends on what else the column holds.
            if is_odd.any() or (not rows and np.isnan(values).all() and not is_blank.all()):
                textual.add(at)
                fractional.discard(at)
                continue
            numbers[at] += values.data
            blank &= is_blank
            # A column with a fraction holds no codes, so its spelling no longer matters.
            if at not in fractional and (np.floor(values) < values).any():
                fractional.add(at)
        for at in textual:
            texts[at].append(block[at].cast(pl.String).fill_null(""))
            if blank.any():
                blank &= (texts[at][-1].str.strip_chars() == "").to_numpy()
        if not rows:
            known_textual = len(textual)
        blanks.append(blank)
        rows += len(blank)
    if not rows:
        raise no_rows()
    if len(textual) > known_textual:  # A column's earlier rows were read as numbers.
        del numbers, texts
        return _columns(reader, textual, context)
    columns = []
    for at, name in enumerate(names):
        if at in textual:
            cells, texts[at] = pl.concat(texts[at]), []
            dates = None if name in context.as_written else date_column(name, cells)
            columns.append(dates or text_column(name, cells))
        else:
            columns.append(RawColumn(name, np.frombuffer(numbers[at])))
        columns[-1].unnamed = reader.layout.table.unnamed(at)
    return columns, np.concatenate(blanks)


def _numbers_in(
    block: list[pl.Series], textual: set[int], mark: Mark | None
) -> Iterator[tuple[int, Array, Array, Array]]:
    """Each other column's position, with what `parse_plain_numbers` tells of it."""
    unread = []
    for at, column in enumerate(block):
        if column.dtype == pl.Float64:
            values = column.to_numpy()
            is_blank = column.is_null().to_numpy() if column.null_count() else np.zeros(1, bool)
            yield at, values, np.isinf(values), is_blank
        elif at not in textual:
            unread.append(at)
    if unread:
        # Working on the columns as one keeps wide tables quick.
        read = parse_plain_numbers(pl.concat([block[at] for at in unread], rechunk=False), mark)
        yield from zip(unread, *(part.reshape(len(unread), -1) for part in read), strict=True)
