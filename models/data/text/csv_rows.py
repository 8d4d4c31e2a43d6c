"""The second step of reading delimited text: the rows of a layout, a block at a time, as columns of text.

`Dialect` defines how a row is read. polars is a shortcut, taken for the blocks that are so regular that the
two cannot differ; on its own it pads short rows and misplaces stray quotes in silence.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import polars as pl

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Notice, invalid_rows, quote
from modelkiln.models.common.settings import MIB
from modelkiln.models.data.text.dialect import ONE_COLUMN, Record
from modelkiln.models.data.text.encoding import read_line
from modelkiln.models.data.text.row_kinds import GAPS, SPACES, Row, is_value
from modelkiln.models.data.text.sniff import TextLayout
from modelkiln.models.data.values.cells import NO_VALUE

BLOCK_BYTES = 4 * MIB
_ROWS_IN_A_WIDE_BLOCK = 256
_BLANK_LINES = re.compile(rb"(?m)^[\r\n]+")


@dataclass
class Body:
    stream: IO[bytes]
    layout: TextLayout
    mark: Mark | None
    quote_is_settled: bool
    misfit: int | None = None
    """The byte at which the first row that the layout cannot read starts."""
    warnings: dict[str, Notice] = field(default_factory=dict)

    def blocks(self, fractional: set[int]) -> Iterator[list[pl.Series]]:
        """Each block's columns. Those that are in `fractional` by then come as numbers, if all are plain."""
        width, end = len(self.layout.table.names), self.layout.end
        self.warnings = {}
        size = max(BLOCK_BYTES, 4 * width * _ROWS_IN_A_WIDE_BLOCK * (width > 1000))
        position, row = self.layout.start, 0
        while position < end:
            self.stream.seek(position)
            data = self.stream.read(min(size, end - position))
            if not data.endswith(b"\n"):
                data += read_line(self.stream)
            data += self._rest_of_cell(data)
            block = self._regular(data, fractional)
            if block is None and b'"' not in data and (packed := _BLANK_LINES.sub(b"", data)) != data:
                block = self._regular(packed, fractional)
            if block is None:
                self.stream.seek(position)
                block = self._irregular(position + len(data), row)
            position = self.stream.tell()
            if block and len(block[0]):
                row += len(block[0])
                yield block

    def _rest_of_cell(self, data: bytes) -> bytes:
        """The lines that close a quoted cell in which a block ends, if a few do."""
        mark, rest = (self.layout.dialect.quote or "\0").encode(), b""
        is_open = mark in data and data.count(mark) % 2 == 1
        while is_open and len(rest) < MIB // 16 and self.stream.tell() < self.layout.end:
            rest += (line := read_line(self.stream))
            is_open = line.count(mark) % 2 == 0
        return rest

    def _regular(self, data: bytes, fractional: set[int]) -> list[pl.Series] | None:
        width, dialect, separator = len(self.layout.table.names), self.layout.dialect, self._separator
        mark, gap = dialect.quote, f"\\x{ord(separator):02x}"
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
        quoted = bool(mark and mark.encode() in data and _matches(data, f"(?:^|\\n|{gap}) *{mark}"))
        if quoted:
            if data is not written and data != written.replace(b"\r\n", b"\n"):
                return None  # The cells between quotes may have changed too.
            data, line_end = data.replace(b"\r\n", b"\n"), "" if dialect.escape else "\\n"
            cell = f"{mark}(?:[^{mark}{line_end}]|{mark}{mark})*{mark}"
            pad = "" if dialect.aligned else " *"
            if not _matches(data, f"^(?:(?:{pad}{cell}{pad}|[^{mark}\\n{gap}]*)(?:{gap}|\\n|$))*$"):
                return None
            padded = f"(?:^|\\n|{gap}) +{mark}|{mark} +(?:{gap}|\\n|$)"
            if pad and _matches(data, padded):
                data = pl.Series([data.decode()]).str.replace_all(f" *({cell}) *", "$1").item().encode()
        # With a decimal comma, polars would take the point of 1.234 for a decimal mark too.
        typed = fractional and (self.mark == "." or (b"." not in data and separator != ","))
        block = (typed and self._parse(data, fractional, quoted)) or self._parse(data, set(), quoted)
        texts = [column for column in block or () if quoted and column.dtype == pl.String]
        if block and block[-1].has_nulls():
            within = sum(column.str.count_matches(separator, literal=True).sum() for column in texts)
            if data.count(separator.encode()) != len(block[0]) * (width - 1) + within:
                return None
        if texts and not self.quote_is_settled and data.count(b"\n") > len(texts[0]):
            # A cell of several lines with a row's worth of delimiters may be rows between stray quotes.
            # A delimiter with a space after it is prose, unless the file's rows have such spaces too.
            spaced = written.count(f"{separator} ".encode()) > 0.9 * written.count(separator.encode())
            between_cells = gap if spaced else f"^{gap}|{gap}(?:[^ ]|$)"
            for column in texts:
                cells = column.filter(column.str.contains("\n", literal=True))
                if (cells.str.count_matches(between_cells) >= width // 2).any():
                    return None
        return block

    @property
    def _separator(self) -> str:
        """The delimiter for polars, which allows one byte."""
        delimiter = self.layout.dialect.delimiter
        return delimiter if len(delimiter.encode()) == 1 else ONE_COLUMN

    def _parse(self, data: bytes, numeric: set[int], quoted: bool) -> list[pl.Series] | None:
        width, separator = len(self.layout.table.names), self._separator
        schema = {f"c{at}": pl.Float64 if at in numeric else pl.String for at in range(width)}
        try:
            # The header keeps polars from taking the block's first bytes for a compressed file's.
            return pl.read_csv(
                (separator.join(schema) + "\n").encode() + data,
                separator=separator,
                quote_char=self.layout.dialect.quote if quoted else None,
                schema=schema,
                decimal_comma=bool(numeric) and self.mark == ",",
            ).get_columns()
        except pl.exceptions.PolarsError:
            return None

    def _irregular(self, until: int, first_row: int) -> list[pl.Series]:
        width, start = len(self.layout.table.names), self.stream.tell()
        rows: list[Row] = []
        faults: list[Fault] = []
        for record in self.layout.dialect.records(self.stream, until):
            cells, row = record.cells, first_row + len(rows) + len(faults)
            if len(cells) == width and not (
                record.stray or "\n" in record.text or self.layout.comment == "%"
            ):
                rows.append(cells)
            elif self._is_no_row(cells):
                pass
            elif fault := self._fault(record, row):
                self.misfit = self.misfit or start
                faults.append(Fault(row=row, message=f"{quote(record.text)} {fault}"))
                if len(faults) == MAX_FAULTS:
                    break
            else:
                rows.append(cells[:width] + [""] * (width - len(cells)))
            start = self.stream.tell()
        if faults:
            raise invalid_rows(faults)
        return [pl.Series(cells, dtype=pl.String) for cells in zip(*rows, strict=True)]

    def _is_no_row(self, cells: Row) -> bool:
        """Blank lines and comments. `#17,2` is a row that lacks a cell, and must not vanish."""
        complete = self.layout.table.least <= len(cells) <= len(self.layout.table.names)
        if cells[0].startswith(self.layout.comment):
            is_remark = len(cells) == 1 or not cells[0][1:2].isalnum()
            return self.layout.comment == "%" or (is_remark and not complete)
        return len(cells) < len(self.layout.table.names) and not "".join(cells).strip()

    def _fault(self, record: Record, row: int) -> str | None:
        """Why a record is no row of the table, if it is not. What is odd but readable gets a warning."""
        table, dialect, cells = self.layout.table, self.layout.dialect, record.cells
        width, short = len(table.names), len(record.cells) < table.least
        if record.stray and (dialect.escape or short or self._lacks_line_end()):
            return "opens a quote that is not closed. Close it, send the whole file, or set `quote` to none."
        if record.quoted and not self.quote_is_settled and dialect.swallows(record, width):
            return (
                "is one row if its quotes enclose a cell, and reads another way if they are inch or ditto "
                f"marks. Set `quote` to {dialect.quote} for the first, or to none for the second."
            )
        others = "the other rows have" if table.header is None else "the header has"
        count = f"has {len(cells)} cell{'s' * (len(cells) > 1)}, but {others} {width}."
        if len(cells) > width and "".join(cells[width:]).strip():
            return f"{count} Put quotes around values that hold the delimiter, or set `delimiter` or `quote`."
        if short and not self._omits_last_cells(cells, row):
            return f"{count} Complete it, or send the file again if it was cut off."
        if short and "short_rows" not in self.warnings:
            message = f"Row {row} {count} The last cells of such rows are read as empty."
            self.warnings["short_rows"] = Notice(code="short_rows", message=message)
        if record.stray and "stray_quotes" not in self.warnings:
            message = f"A quote in row {row} is not closed, and is kept as a character: {quote(record.text)}."
            self.warnings["stray_quotes"] = Notice(code="stray_quotes", message=message)
        return None

    def _omits_last_cells(self, cells: Row, row: int) -> bool:
        """Whether a short row has its cells in their columns, and is not where the file was cut off."""
        table = self.layout.table
        if table.header is None or self.layout.dialect.aligned or self.layout.comment == "%":
            return False
        is_first_of_its_kind = row > 1 and "short_rows" not in self.warnings
        if self._lacks_line_end() or (self.stream.tell() >= self.layout.end and is_first_of_its_kind):
            return False
        written = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip().lower() not in NO_VALUE}
        return all(
            is_value(cell) == table.holds_values[at]
            for at, cell in written.items()
            if at in table.holds_values
        )

    def _lacks_line_end(self) -> bool:
        """Whether the record just read ends the file in the middle of a line."""
        self.stream.seek(self.stream.tell() - 1)
        return self.stream.read(1) != b"\n"


def _matches(data: bytes, pattern: str) -> bool:
    """A search with polars' regular expressions, which take linear time."""
    return bool(pl.Series([data.decode()]).str.contains(pattern).item())
