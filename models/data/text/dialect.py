"""How a text file's lines are split into cells.

The csv module is not used: it drops stray quotes in silence, and every backslash once that is the escape.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from modelkiln.models.data.text.encoding import LONGEST_LINE, read_line
from modelkiln.models.data.text.row_kinds import GAPS, SPACES, Row

ONE_COLUMN = "\x1f"
"""The delimiter of a file that has none."""


class Record(NamedTuple):
    cells: Row
    text: str
    quoted: bool = False
    """Whether a cell is enclosed in quotes."""
    unclosed: bool = False
    """Whether a cell begins with a quote that nothing closes. That quote is kept as a character."""


@dataclass
class Dialect:
    delimiter: str
    quote: str | None = '"'
    escape: str | None = '"'
    """What stands before a quote within a cell. With None, a quoted cell must end on its line."""

    def __post_init__(self) -> None:
        self.aligned = self.delimiter in (SPACES, GAPS)
        gap = {SPACES: r"[ \t]++", GAPS: " {2,}+"}.get(self.delimiter, re.escape(self.delimiter))
        quote, pad = self.quote or "(?!)", "" if self.aligned else " *+"
        plain, inside = ".*?", f"(?>{quote}{quote}|(?!{gap}{quote}).)*?"
        if len(self.delimiter) == 1:  # The same, and quicker.
            plain = r"[^ \t]*+" if self.aligned else f"[^{gap}]*+"
        if self.escape == "\\":
            plain, inside = r"(?>\\.(?!\Z)|.)*?", rf"(?:[^{quote}\\]++|\\.|{quote}{quote})*+"
            self._escaped = re.compile(rf"\\({quote}|\\|{gap})")
        elif self.escape:
            inside = f"(?:[^{quote}]++|{quote}{quote})*+"
        self._gap = re.compile(gap)
        self._cell = re.compile(f"(?s)(?:{pad}({quote})({inside}){quote}{pad}|({plain})){gap}")
        # Whole cells, and then a quoted one that runs on into the next line.
        whole = f"(?:{pad}{quote}{inside}{quote}{pad}|(?!{pad}{quote}){plain}){gap}"
        self._open = re.compile(f"(?s)(?>{whole})*+{pad}{quote}{inside}")

    def split(self, text: str) -> Record:
        text = text.strip() if self.aligned else text.rstrip("\r\n")
        quote, backslashes = self.quote, self.escape == "\\" and "\\" in text
        if not quote or not (backslashes or quote in text):
            return Record(self._gap.split(text) if self.aligned else text.split(self.delimiter), text)
        cells, quoted, unclosed = [], False, False
        for opened, inside, plain in self._cell.findall(text + self.delimiter):
            if opened:
                quoted = True
                cells.append(inside if backslashes else inside.replace(quote + quote, quote))
            else:
                unclosed = unclosed or (quote in plain and plain.lstrip(" ")[0] == quote)
                cells.append(plain)
        if backslashes:
            cells = [self._escaped.sub(r"\1", cell) for cell in cells]
        return Record(cells, text, quoted, unclosed)

    def records(self, stream: IO[bytes], until: int) -> Iterator[Record]:
        """The records that start before a position. After each, the stream stands at the next."""
        position = stream.tell()
        while position < until and (line := read_line(stream)):
            record, position = self.split(line.decode()), position + len(line)
            if record.unclosed and self.escape and self._open.fullmatch(line.decode()):
                record = self._continued(line.decode(), stream) or record
                position = stream.tell()
            yield record

    def _continued(self, line: str, stream: IO[bytes]) -> Record | None:
        """The record whose quoted cell is open at the end of a line, if a later line closes it properly."""
        lines, start = [line], stream.tell()
        while stream.tell() - start < LONGEST_LINE and (line := read_line(stream).decode()):
            lines.append(line)
            if not self._open.fullmatch(f"{self.quote}{line}"):
                break
        record = self.split("".join(lines).replace("\r\n", "\n"))
        if not record.unclosed:
            return record
        stream.seek(start)
        return None

    def may_hide_rows(self, record: Record, width: int) -> bool:
        """Whether a record is also whole rows if its quotes are characters, such as inch or ditto marks."""
        if "\n" not in record.text:
            dittos = record.quoted and self.delimiter in record.cells
            return dittos and len(record.cells) < width == record.text.count(self.delimiter) + 1
        if width == 1:
            return re.fullmatch(r'(?s)"\n.*\n"|"[^"]*\s\d+"', record.text) is not None
        by_line = Dialect(self.delimiter, self.quote, None)
        rows = [by_line.split(line).cells for line in record.text.split("\n") if line.strip()]
        # A comma in prose has a space after it, which tells `Springfield, IL` from a row.
        shapes = [(len(row), sum(cell.startswith(" ") for cell in row)) for row in rows]
        return len(rows[0]) >= width and 2 * shapes.count((width, shapes[0][1])) > len(rows)
