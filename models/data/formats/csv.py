"""CSV and its relatives. Columns of plain numbers go straight to arrays; the rest are kept as text."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO

import numpy as np
import polars as pl

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.common.errors import Invalid, Notice
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import (
    RawColumn,
    RawData,
    ReadContext,
    drop_empty_rows,
    empty_end_notice,
    no_rows,
    repeated_header_notice,
    repeated_headers,
    trailing,
)
from modelkiln.models.data.text.csv_rows import RowReader
from modelkiln.models.data.text.dialect import ONE_COLUMN
from modelkiln.models.data.text.polars_columns import date_column, parse_plain_numbers, text_column
from modelkiln.models.data.text.sniff import sniff
from modelkiln.models.dataset.table import ReadAs


def read_delimited(stream: IO[bytes], context: ReadContext) -> RawData:
    """Sniff the file's layout, and read its rows by that."""
    start, size = stream.tell(), stream.seek(0, io.SEEK_END)
    stream.seek(start)
    read = _read_in_chunks if context.sink and context.sink.takes(size) else read_rows
    skips = bool(context.sink and context.sink.skips_bad_rows)
    reader = RowReader(stream, sniff(stream, context), context)
    try:
        return read(reader, context)
    except Invalid:
        if reader.failed_at is None:
            raise
        # How a file quotes may first show far into it, so the sample grows by the lines that did not fit.
        stream.seek(start)
        layout = sniff(stream, context, reader.failed_at)
        if layout.dialect == reader.layout.dialect and not skips:
            raise
    return read(RowReader(stream, layout, context, skips), context)


def read_rows(reader: RowReader, context: ReadContext, as_text: Collection[str] = ()) -> RawData:
    """The reader's rows as columns. Those named in `as_text` are never parsed as numbers."""
    textual = _positions(reader, {*context.as_written, *as_text})
    while True:
        fractional: set[int] = set()
        if table := _table(
            reader, reader.blocks_read_ahead(fractional), textual, fractional, context, reader.expected_rows
        ):
            data, blank = table
            data.warnings = [*reader.layout.table.warnings, *reader.warnings.values()]
            return drop_empty_rows(data, context, blank)


def _read_in_chunks(reader: RowReader, context: ReadContext) -> RawData:
    """Give the sink the rows that `read_rows` would return, a block at a time."""
    assert context.sink is not None
    textual = _positions(reader, context.as_written)
    while True:
        context.sink.restart()
        rows, fractional, known_textual = _ChunkedRows(context), set[int](), None
        for block in reader.blocks(fractional):
            table = _table(reader, [block], textual, fractional, context)
            assert table is not None
            if known_textual is None:
                known_textual = len(textual)
            if len(textual) == known_textual:  # else this pass only finds the other columns of text
                table[0].faults = reader.skipped
                rows.add(*table)
        if known_textual is None:
            raise no_rows()
        if len(textual) == known_textual:
            warnings = [*reader.layout.table.warnings, *reader.warnings.values(), *rows.finish()]
            return RawData([], warnings=warnings)


class _ChunkedRows:
    """Passes chunks on without the rows that `drop_empty_rows` would drop from the whole file."""

    def __init__(self, context: ReadContext) -> None:
        assert context.sink is not None
        self._sink, self._rows, self._any_filled = context.sink, 0, False
        self._is_scored = context.signature is not None
        self._warnings: list[Notice] = []
        self._blanks: list[RawData] = []
        """The empty rows since the last filled one. They get answers only if another follows."""

    def add(self, chunk: RawData, blank: Array) -> None:
        blank[list(chunk.faults)] = False
        repeats, at_end = repeated_headers(chunk), trailing(blank) if self._is_scored else blank
        if repeats.any() and not self._warnings:
            self._warnings.append(repeated_header_notice(self._rows + int(np.argmax(repeats))))
        if not at_end.all():
            self._pass_on_blanks()
            self._any_filled, kept = True, ~(repeats | at_end)
            if kept.any():
                self._sink.add(chunk if kept.all() else chunk.take(kept))
        if at_end.any() and self._is_scored:
            self._blanks.append(chunk.take(at_end))
        self._rows += chunk.rows

    def finish(self) -> list[Notice]:
        """Note the file's end, and return the warnings."""
        if not (self._any_filled or self._is_scored):
            raise no_rows()
        if not self._any_filled:
            self._pass_on_blanks()
        blanks = sum(chunk.rows for chunk in self._blanks)
        return self._warnings + ([empty_end_notice(self._rows - blanks)] if blanks else [])

    def _pass_on_blanks(self) -> None:
        while self._blanks:
            self._sink.add(self._blanks.pop(0))


def _positions(reader: RowReader, names: Collection[str]) -> set[int]:
    return {at for at, name in enumerate(reader.layout.table.names) if name in names}


def _table(
    reader: RowReader,
    blocks: Iterable[list[pl.Series]],
    textual: set[int],
    fractional: set[int],
    context: ReadContext,
    expected_rows: Callable[[int], int] = lambda rows: rows,
) -> tuple[RawData, Array] | None:
    """The blocks as one table, and which of its rows are blank.

    The columns that turn out to be text are added to `textual`. If the earlier rows of one were read as
    numbers, it returns None, and the blocks have to be read again. `expected_rows` takes the rows so far.
    """
    layout, names = reader.layout, reader.layout.table.names
    numbers = [np.empty(0) for _ in names]
    texts: list[list[pl.Series]] = [[] for _ in names]
    blanks, rows, known_textual = [], 0, len(textual)
    for block in blocks:
        end = rows + len(block[0])
        check_decoded_size(8 * len(names) * end, context.limits)
        blank = np.ones(len(block[0]), bool)
        for at, values, is_odd, is_blank in _numbers_in(block, textual, reader.decimal):
            # Whether `NA` is missing or a category depends on what else the column holds.
            if is_odd.any() or (not rows and np.isnan(values).all() and not is_blank.all()):
                textual.add(at)
                fractional.discard(at)
                continue
            if len(numbers[at]) < end:
                numbers[at] = _with_room(numbers[at][:rows], expected_rows(end))
            numbers[at][rows:end] = values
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
    if len(textual) > known_textual:
        return None
    columns = []
    for at, name in enumerate(names):
        if at in textual:
            cells, texts[at] = pl.concat(texts[at]), []
            dates = None if name in context.as_written else date_column(name, cells)
            columns.append(dates or text_column(name, cells))
        else:
            columns.append(RawColumn(name, numbers[at][:rows]))
        columns[-1].unnamed = layout.table.unnamed(at)
    dialect, headed = layout.dialect, layout.table.header is not None
    delimiter = None if dialect.delimiter == ONE_COLUMN else dialect.delimiter
    read_as = ReadAs(delimiter=delimiter, quote=dialect.quote or "none", escape=dialect.escape, header=headed)
    return RawData(columns, headed=headed, decimal=layout.decimal, read_as=read_as), np.concatenate(blanks)


def _with_room(values: Array, rows: int) -> Array:
    """A longer copy. Room that is never written to takes no memory."""
    longer = np.empty(rows)
    longer[: len(values)] = values
    return longer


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
