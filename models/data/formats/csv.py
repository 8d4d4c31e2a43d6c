"""CSV and its relatives. Columns of plain numbers go straight to arrays; the rest are kept as text."""

from collections.abc import Collection, Iterator
from typing import IO

import numpy as np
import polars as pl

from modelkiln.models.artifact.read_options import Mark, Reading
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.data.formats.arff import arff_layout
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, drop_empty_rows, no_rows
from modelkiln.models.data.text.csv_rows import Body
from modelkiln.models.data.text.dialect import ONE_COLUMN
from modelkiln.models.data.text.polars_columns import date_column, plain_numbers, text_column
from modelkiln.models.data.text.row_kinds import GAPS, SPACES
from modelkiln.models.data.text.sniff import TextLayout, settled_quote, sniff
from modelkiln.models.dataset.table import ReadAs


def read_delimited(stream: IO[bytes], guide: ReadContext) -> RawData:
    start = stream.tell()
    body = _body(stream, sniff(stream, guide), guide)
    try:
        return _read(body, guide)
    except Invalid:
        if body.misfit is None:
            raise
        # How a file quotes may first show far into it, so the sample grows by the lines that did not fit.
        stream.seek(start)
        layout = sniff(stream, guide, body.misfit)
        if layout.dialect == body.layout.dialect:
            raise
    return _read(_body(stream, layout, guide), guide)


def read_arff(stream: IO[bytes], guide: ReadContext) -> RawData:
    layout, nominal = arff_layout(stream, guide)
    data = _read(_body(stream, layout, guide), guide, nominal)
    for column in data.columns:
        if column.name in nominal and column.cells is not None:
            column.cells = ["" if cell.strip() == "?" else cell for cell in column.cells]
            column.type = "category"
    return data


def _body(stream: IO[bytes], layout: TextLayout, guide: ReadContext) -> Body:
    dialect = layout.dialect
    mark = _quick_mark(guide.options.decimal or layout.decimal, dialect.delimiter, guide.trained)
    return Body(stream, layout, mark, settled_quote(dialect.delimiter, guide) == dialect.quote)


def _read(body: Body, guide: ReadContext, spelled: Collection[str] = ()) -> RawData:
    table, dialect = body.layout.table, body.layout.dialect
    textual = {at for at, name in enumerate(table.names) if name in guide.as_written or name in spelled}
    columns, blank = _columns(body, textual, guide)
    delimiter, headed = (
        None if dialect.delimiter == ONE_COLUMN else dialect.delimiter,
        table.header is not None,
    )
    data = RawData(
        columns,
        headed=headed,
        delimiter=delimiter,
        decimal=body.layout.decimal,
        warnings=[*table.warnings, *body.warnings.values()],
        read_as=ReadAs(
            delimiter=delimiter, quote=dialect.quote or "none", escape=dialect.escape, header=headed
        ),
    )
    return drop_empty_rows(data, guide, blank)


def _quick_mark(mark: Mark | None, delimiter: str, trained: Reading) -> Mark | None:
    """The mark to read plain numbers by. With None, only whole numbers are plain."""
    if "," in (trained.decimal, *trained.decimals.values()):
        return mark
    return mark or ("." if delimiter in (",", SPACES, GAPS) else None)


def _columns(body: Body, textual: set[int], guide: ReadContext) -> tuple[list[RawColumn], Array]:
    """The columns, with those at the `textual` positions as text at least; and which rows are blank."""
    names = body.layout.table.names
    numbers = [bytearray() for _ in names]  # grown in place, so that the table is never held twice
    texts: list[list[pl.Series]] = [[] for _ in names]
    fractional: set[int] = set()
    blanks, rows, settled = [], 0, len(textual)
    for block in body.blocks(fractional):
        check_decoded_size(8 * len(names) * (rows + len(block[0])), guide.limits)
        blank = np.ones(len(block[0]), bool)
        for at, values, is_odd, is_blank in _numbers_in(block, textual, body.mark):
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
        settled = settled if rows else len(textual)
        blanks.append(blank)
        rows += len(blank)
    if not rows:
        raise no_rows()
    if len(textual) > settled:  # A column's earlier rows were read as numbers.
        del numbers, texts
        return _columns(body, textual, guide)
    columns = []
    for at, name in enumerate(names):
        if at in textual:
            cells, texts[at] = pl.concat(texts[at]), []
            dates = None if name in guide.as_written else date_column(name, cells)
            columns.append(dates or text_column(name, cells))
        else:
            columns.append(RawColumn(name, np.frombuffer(numbers[at])))
        columns[-1].unnamed = body.layout.table.unnamed(at)
    return columns, np.concatenate(blanks)


def _numbers_in(
    block: list[pl.Series], textual: set[int], mark: Mark | None
) -> Iterator[tuple[int, Array, Array, Array]]:
    """Each other column's position, with what `plain_numbers` tells of it."""
    unread = []
    for at, column in enumerate(block):
        if column.dtype == pl.Float64:
            values = column.to_numpy()
            yield (
                at,
                values,
                np.isinf(values),
                column.is_null().to_numpy() if column.null_count() else np.zeros(1, bool),
            )
        elif at not in textual:
            unread.append(at)
    if unread:
        # Working on the columns as one keeps wide tables quick.
        read = plain_numbers(pl.concat([block[at] for at in unread], rechunk=False), mark)
        yield from zip(unread, *(part.reshape(len(unread), -1) for part in read), strict=True)
