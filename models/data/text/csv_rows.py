"""The second step of reading delimited text: the rows of a layout, a block at a time, as columns of text.

`Dialect` defines how a row is read. polars is a shortcut, taken for the blocks that are so regular that the
two cannot differ; on its own it pads short rows and misplaces stray quotes in silence.
"""

import math
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import IO

import polars as pl

from modelkiln.models.common.errors import MAX_FAULTS, Fault, Notice, invalid_rows, quote
from modelkiln.models.common.settings import MIB
from modelkiln.models.data.raw.table import Faults, ReadContext
from modelkiln.models.data.text.dialect import ONE_COLUMN, Record
from modelkiln.models.data.text.encoding import read_line
from modelkiln.models.data.text.row_kinds import GAPS, SPACES, Row, is_value
from modelkiln.models.data.text.sniff import TextLayout, settled_quote
from modelkiln.models.data.values.cells import NO_VALUE

BLOCK_BYTES = 4 * MIB
_ROWS_IN_A_WIDE_BLOCK = 256
_BLANK_LINES = re.compile(rb"(?m)^[\r\n]+")


class RowReader:
    """Reads the rows of a text file whose layout is known."""

    def __init__(
        self, stream: IO[bytes], layout: TextLayout, context: ReadContext, skips: bool = False
    ) -> None:
        """With `skips`, a line of too many or too few cells is no error. Only its `keep` cells are read."""
        self.stream, self.layout, self._skips = stream, layout, skips
        self._kept = [name in context.keep for name in layout.table.names]
        self.skipped: Faults = {}
        """Those lines of the latest block, by their positions in it."""
        self.warnings: dict[str, Notice] = {}
        self.failed_at: int | None = None
        """The byte at which the first row that the layout cannot read starts."""
        self.decimal = context.options.decimal or layout.decimal
        """The mark by which numbers are parsed in bulk. With None, only whole numbers are."""
        delimiter, trained = layout.dialect.delimiter, context.trained
        if delimiter in (",", SPACES, GAPS) and "," not in (trained.decimal, *trained.decimals.values()):
            self.decimal = self.decimal or "."
        self._width = len(layout.table.names)
        self._quote_is_settled = settled_quote(delimiter, context) == layout.dialect.quote
        self._separator = delimiter if len(delimiter.encode()) == 1 else ONE_COLUMN  # polars allows one byte

    def blocks(self, fractional: set[int]) -> Iterator[list[pl.Series]]:
        """Each block's columns. Those that are in `fractional` by then come as numbers, if all are plain."""
        width, end = self._width, self.layout.end
        self.warnings = {}
        size = max(BLOCK_BYTES, 4 * width * _ROWS_IN_A_WIDE_BLOCK if width > 1000 else 0)
        position, row = self.layout.start, 0
        while position < end:
            self.skipped = {}
            data = self._lines_from(position, min(size, end - position))
            data += self._rest_of_cell(data)
            block = self._read_with_polars(data, fractional)
            if block is None and b'"' not in data and _BLANK_LINES.search(data):
                block = self._read_with_polars(_BLANK_LINES.sub(b"", data), fractional)
            if block is None:
                self.stream.seek(position)
                block = self._read_by_record(position + len(data), row)
            position = self.stream.tell()
            if block and len(block[0]):
                row += len(block[0])
                yield block

    def blocks_read_ahead(self, fractional: set[int]) -> Iterator[list[pl.Series]]:
        """`blocks`, each parsed in a thread while the caller has the one before. `skipped` runs ahead too."""
        known: set[int] = set()  # the thread's own copy, so that no timing decides how a block is parsed
        blocks = self.blocks(known)
        yield from islice(blocks, 1)
        if self.stream.tell() >= self.layout.end:
            return
        with ThreadPoolExecutor(1) as thread:

            def read_next() -> Future[list[pl.Series] | None]:
                known.clear()
                known.update(fractional)
                return thread.submit(lambda: next(blocks, None))

            coming = read_next()
            while block := coming.result():
                coming = read_next()
                yield block

    def expected_rows(self, rows: int) -> int:
        """Generously, the file's rows, if the blocks so far have had so many."""
        read, whole = (position - self.layout.start for position in (self.stream.tell(), self.layout.end))
        return rows if read >= whole else math.ceil(1.25 * rows * whole / read)

    def _lines_from(self, position: int, size: int) -> bytes:
        """At least so many bytes, to the end of a line. Finding that first spares a copy of them all."""
        self.stream.seek(position + size - 1)
        if self.stream.read(1) != b"\n":
            size += len(read_line(self.stream))
        self.stream.seek(position)
        return self.stream.read(size)

    def _rest_of_cell(self, data: bytes) -> bytes:
        """The lines that close a quoted cell in which a block ends, if a few do."""
        quotes, rest = (self.layout.dialect.quote or "\0").encode(), b""
        is_open = quotes in data and data.count(quotes) % 2 == 1
        while is_open and len(rest) < MIB // 16 and self.stream.tell() < self.layout.end:
            line = read_line(self.stream)
            rest += line
            is_open = line.count(quotes) % 2 == 0
        return rest

    def _read_with_polars(self, data: bytes, fractional: set[int]) -> list[pl.Series] | None:
        """A block's columns, or None if polars might read it otherwise than `Dialect` does."""
        width, dialect, separator = self._width, self.layout.dialect, self._separator
        quotes, gap = dialect.quote, f"\\x{ord(separator):02x}"
        if width == 1 or dialect.delimiter == GAPS:
            return None
        if (dialect.escape == "\\" and b"\\" in data) or (self.layout.comment == "%" and b"%" in data):
            return None
        written = data
        if dialect.delimiter == SPACES:
            text = pl.Series([data.decode()]).str.replace_all(r"(?m)^[ \t]+|[ \t\r]+$", "")
            data = text.str.replace_all(r"[ \t]{2,}|\t", " ").item().encode()
        elif separator != dialect.delimiter:
            data = data.replace(dialect.delimiter.encode(), separator.encode())
        quoted = bool(quotes and quotes.encode() in data and _matches(data, f"(?:^|\\n|{gap}) *{quotes}"))
        if quoted:
            if data is not written and data != written.replace(b"\r\n", b"\n"):
                return None  # The cells between quotes may have changed too.
            data, line_end = data.replace(b"\r\n", b"\n"), "" if dialect.escape else "\\n"
            cell = f"{quotes}(?:[^{quotes}{line_end}]|{quotes}{quotes})*{quotes}"
            pad = "" if dialect.aligned else " *"
            if not _matches(data, f"^(?:(?:{pad}{cell}{pad}|[^{quotes}\\n{gap}]*)(?:{gap}|\\n|$))*$"):
                return None
            padded = f"(?:^|\\n|{gap}) +{quotes}|{quotes} +(?:{gap}|\\n|$)"
            if pad and _matches(data, padded):
                data = pl.Series([data.decode()]).str.replace_all(f" *({cell}) *", "$1").item().encode()
        # With a decimal comma, polars would take the point of 1.234 for a decimal mark too.
        typed = fractional and (self.decimal == "." or (b"." not in data and separator != ","))
        block = (typed and self._parse(data, fractional, quoted)) or self._parse(data, set(), quoted)
        texts = [column for column in block or () if quoted and column.dtype == pl.String]
        if block and block[-1].has_nulls():
            within = sum(column.str.count_matches(separator, literal=True).sum() for column in texts)
            if data.count(separator.encode()) != len(block[0]) * (width - 1) + within:
                return None
        if texts and not self._quote_is_settled and data.count(b"\n") > len(texts[0]):
            # A cell of several lines with a row's worth of delimiters may be rows between stray quotes.
            # A delimiter with a space after it is prose, unless the file's rows have such spaces too.
            spaced = written.count(f"{separator} ".encode()) > 0.9 * written.count(separator.encode())
            between_cells = gap if spaced else f"^{gap}|{gap}(?:[^ ]|$)"
            for column in texts:
                cells = column.filter(column.str.contains("\n", literal=True))
                if (cells.str.count_matches(between_cells) >= width // 2).any():
                    return None
        return block

    def _parse(self, data: bytes, numeric: set[int], quoted: bool) -> list[pl.Series] | None:
        width, separator = self._width, self._separator
        schema = {f"c{at}": pl.Float64 if at in numeric else pl.String for at in range(width)}
        try:
            # The header keeps polars from taking the block's first bytes for a compressed file's.
            return pl.read_csv(
                (separator.join(schema) + "\n").encode() + data,
                separator=separator,
                quote_char=self.layout.dialect.quote if quoted else None,
                schema=schema,
                decimal_comma=bool(numeric) and self.decimal == ",",
            ).get_columns()
        except pl.exceptions.PolarsError:
            return None

    def _read_by_record(self, until: int, first_row: int) -> list[pl.Series]:
        width, start = self._width, self.stream.tell()
        rows: list[Row] = []
        faults: list[Fault] = []
        for record in self.layout.dialect.records(self.stream, until):
            cells, row = record.cells, first_row + len(rows) + len(faults)
            is_odd = record.unclosed or "\n" in record.text or self.layout.comment == "%"
            if len(cells) == width and not is_odd:
                rows.append(cells)
            elif self._is_no_row(cells):
                pass
            elif not (fault := self._fault(record, row)):
                rows.append(cells[:width] + [""] * (width - len(cells)))
            elif self._skips and "\n" not in record.text:  # several lines may be several rows
                self.skipped[len(rows)] = Fault(message=f"{quote(record.text)} {fault}")
                padded = zip(cells + [""] * width, self._kept, strict=False)
                rows.append([cell if kept else "" for cell, kept in padded])
            else:
                self.failed_at = self.failed_at or start
                faults.append(Fault(row=row, message=f"{quote(record.text)} {fault}"))
                if len(faults) == MAX_FAULTS:
                    break
            start = self.stream.tell()
        if faults:
            raise invalid_rows(faults)
        return [pl.Series(cells, dtype=pl.String) for cells in zip(*rows, strict=True)]

    def _is_no_row(self, cells: Row) -> bool:
        """Whether a line is blank or a comment. `#17,2` is a row that lacks a cell, and must not vanish."""
        complete = self.layout.table.min_cells <= len(cells) <= self._width
        if cells[0].startswith(self.layout.comment):
            is_remark = len(cells) == 1 or not cells[0][1:2].isalnum()
            return self.layout.comment == "%" or (is_remark and not complete)
        return len(cells) < self._width and not "".join(cells).strip()

    def _fault(self, record: Record, row: int) -> str | None:
        """Why a record is no row of the table, if it is not. What is odd but readable gets a warning."""
        table, dialect, cells = self.layout.table, self.layout.dialect, record.cells
        width, short = len(table.names), len(record.cells) < table.min_cells
        if record.unclosed and (dialect.escape or short or self._lacks_line_end()):
            return "opens a quote that is not closed. Close it, send the whole file, or set `quote` to none."
        if record.quoted and not self._quote_is_settled and dialect.may_hide_rows(record, width):
            return (
                "is one row if its quotes enclose a cell, and reads another way if they are inch or ditto "
                f"marks. Set `quote` to {dialect.quote} for the first, or to none for the second."
            )
        others = "the other rows have" if table.header is None else "the header has"
        count = f"has {len(cells)} {'cells' if len(cells) > 1 else 'cell'}, but {others} {width}."
        if len(cells) > width and "".join(cells[width:]).strip():
            return f"{count} Put quotes around values that hold the delimiter, or set `delimiter` or `quote`."
        if short and not self._omits_last_cells(cells, row):
            return f"{count} Complete it, or send the file again if it was cut off."
        if short:
            self._warn_once("short_rows", f"Row {row} {count} The last cells of such rows are read as empty.")
        if record.unclosed:
            message = f"A quote in row {row} is not closed, and is kept as a character: {quote(record.text)}."
            self._warn_once("stray_quotes", message)
        return None

    def _warn_once(self, code: str, message: str) -> None:
        if code not in self.warnings:
            self.warnings[code] = Notice(code=code, message=message)

    def _omits_last_cells(self, cells: Row, row: int) -> bool:
        """Whether a short row has its cells in their columns, and is not where the file was cut off."""
        table = self.layout.table
        if table.header is None or self.layout.dialect.aligned or self.layout.comment == "%":
            return False
        is_first_of_its_kind = row > 1 and "short_rows" not in self.warnings
        if self._lacks_line_end() or (self.stream.tell() >= self.layout.end and is_first_of_its_kind):
            return False
        written = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip().lower() not in NO_VALUE}
        known = table.holds_values
        return all(is_value(cell) == known[at] for at, cell in written.items() if at in known)

    def _lacks_line_end(self) -> bool:
        """Whether the record just read ends the file in the middle of a line."""
        self.stream.seek(self.stream.tell() - 1)
        return self.stream.read(1) != b"\n"


def _matches(data: bytes, pattern: str) -> bool:
    """A search with polars' regular expressions, which take linear time."""
    return bool(pl.Series([data.decode()]).str.contains(pattern).item())
