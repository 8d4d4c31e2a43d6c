"""The first rows of a text file or a sheet, and what kind of row each one is."""

import re
from functools import cached_property, lru_cache
from statistics import mode

from modelkiln.models.data.raw.limits import check_width
from modelkiln.models.data.raw.table import ReadContext, no_rows
from modelkiln.models.data.values.cells import NO_VALUE
from modelkiln.models.data.values.dates import parse_date, parse_time
from modelkiln.models.data.values.numbers import parse_numeral

Row = list[str]
SAMPLE_ROWS = 400
SPACES = " "
"""The delimiter of aligned text."""
GAPS = "  "
"""The same, where cells hold single spaces."""
_UNIT = re.compile(
    r"[\[(].*[\])]|[-–%°$€£]|°[CFK]|[kcmµμnMG]?(?:m|g|s|l|L|Pa|W|Wh|V|A|Hz|J|N)[23²³]?(?:/\S+)?"
    r"|(?i:units?|min|h|hours?|days?|years?|lbs?|ft|in|mph|ppm|ppb|deg\w*|usd|eur|gbp|pcs|count)"
)
_RULE = re.compile(r"[-=:+_ ]*[-=_]{3}[-=:+_ ]*")
NOTE = re.compile(
    r"[#*©\x1a]|```|\+-{3}|\(?\d+ rows?\b|.*:$"
    r"|(?:source|notes?|exported|generated|created|printed|report|copyright)\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, and so unlikely to be a name."""
    if cell.lower() in ("true", "false", "yes", "no"):
        return True
    return parse_numeral(cell) is not None or parse_date(cell) is not None or parse_time(cell) is not None


def extent(row: Row) -> int:
    """The cells up to the last that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def filled(row: Row) -> int:
    return len(row) - row.count("")


class Sample:
    """The first rows, with trimmed cells. Its later half shows what a row of data looks like."""

    def __init__(self, rows: list[Row], context: ReadContext, delimiter: str | None = None) -> None:
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self.context, self.delimiter, self.aligned = context, delimiter, delimiter == SPACES
        self._spaced = [len(row) > 1 and all(cell.startswith(" ") for cell in row[1:]) for row in rows]
        written = [row for row in self.rows if any(row)]
        if not written:
            raise no_rows()
        # A row of one cell is a title or a note, if there are enough others to make a table.
        several = [row for row in written if filled(row) > 1]
        written = several if len(several) > 2 or 2 * len(several) >= len(written) else written
        body = written[len(written) // 2 :]
        check_width(max(map(extent, body)), context.limits)
        # Later rows have more votes, since a preamble may be longer than the table.
        self.width = mode(len(row) for votes, row in enumerate(body[-20:], 3) for _ in range(votes))
        self.body = [row for row in body if len(row) == self.width]
        self.used = sum(map(any, zip(*self.body, strict=True)))
        self._missing = NO_VALUE | {text.strip().lower() for text in context.missing}

    @cached_property
    def typed(self) -> list[int]:
        """The columns that mostly hold values. Those at both ends are enough to judge a wide table by."""
        typed = []
        for position in sorted({*range(self.width)[:40], *range(self.width)[-10:]}):
            cells = [row[position] for row in self.body[-25:] if row[position].lower() not in self._missing]
            if cells and 2 * sum(map(is_value, cells)) >= len(cells):
                typed.append(position)
        return typed

    def footer(self, tail: list[Row]) -> int:
        """How many of the last rows are notes."""
        count = 0
        for back in range(1, len(tail)):
            row, above = tail[-back], tail[-back - 1]
            if self._is_note(row, after_gap=not any(above)):
                count = back
            elif any(row):
                break
        return count

    def _is_note(self, row: Row, *, after_gap: bool) -> bool:
        split_prose = self.aligned and self.count_words(row) and not self.count_values(row)
        text = " ".join(row if split_prose else row[:1])
        if not text or is_value(text) or (filled(row) > 1 and text == row[0] and len(row) >= self.width):
            return False
        if self.used < 2:
            return text.startswith("```")
        out_of_place = len(row) < self.width or 0 in self.typed
        sentence = text.count(" ") >= 2 and (filled(row) == 1 or self.aligned)
        if NOTE.match(text) and (out_of_place or after_gap or ": " in text):
            return True
        if after_gap:
            return sentence or (out_of_place and filled(row) == 1)
        return sentence and 0 in self.typed

    def count_values(self, row: Row) -> int:
        return sum(is_value(row[position]) for position in self.typed if position < len(row))

    def count_words(self, row: Row) -> int:
        """The cells that hold a word where the rows of data hold values."""
        cells = (row[position] for position in self.typed if position < len(row))
        return sum(cell.lower() not in self._missing and not is_value(cell) for cell in cells)

    def is_wide(self, row: Row) -> bool:
        with_index = len(row) == self.width and not row[0] and filled(row) == self.used - 1
        return any(row) and (2 * filled(row) > self.used or with_index) and not row[0].startswith("```")

    def is_data(self, row: Row) -> bool:
        return len(row) >= self.width - 1 and self.count_values(row) > 0 and not self.count_words(row)

    def is_names(self, row: Row) -> bool:
        wordy = self.count_words(row) > 2 * self.count_values(row)
        return self.is_wide(row) and wordy and not _RULE.fullmatch("".join(row)[:200])

    def is_units(self, row: Row) -> bool:
        return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row) >= filled(row) > 0

    def is_sentence(self, at: int) -> bool:
        """Whether a row has a space after each delimiter, as prose has and the rows below have not."""
        return self._spaced[at] and not any(self._spaced[at + 1 :])

    def is_title(self, at: int) -> bool:
        first = self.rows[at][0]
        return bool(NOTE.match(first) and (" " in first or first.endswith(":"))) or self.is_sentence(at)

    def is_subheading(self, at: int) -> bool:
        """Whether a row below the header is a rule, or gives units or descriptions."""
        row = self.rows[at]
        if any(row) and all(_RULE.fullmatch(cell) for cell in row if cell):
            return True
        if len(row) > 1 and set(row) - {""} == {"-"}:  # no units
            return True
        if self.count_values(row) or not self.count_words(row):
            return False
        if self.context.signature is None:
            return self.is_units(row) or (self.count_words(row) >= 2 and not self.recurring(at))
        # A skipped row gets no answer, so it must not be one with mistyped values.
        return self.is_units([cell for position, cell in enumerate(row) if position in self.typed])

    def names_a_column(self, at: int) -> bool:
        """Whether a row has a word that never comes again, above words that nearly all do."""
        below = [row for row in self.rows[at + 1 :] if len(row) == len(self.rows[at]) and any(row)]
        for name, *cells in zip(self.rows[at], *below, strict=True):
            if name and name not in cells and 2 * len(set(cells)) <= len(cells) > 0 and not is_value(name):
                return True
        return False

    def recurring(self, at: int) -> int:
        """How many of a row's words come again further down their columns, as a header's do not."""
        names = self.rows[at]
        below = [row for row in self.rows[at + 1 :] if len(row) == len(names) and row != names]
        return sum(any(row[i] == name for row in below) for i, name in enumerate(names[:50]) if name)

    def first_row(self) -> int:
        """The first row that is more than a title."""
        for at, row in enumerate(self.rows):
            comment = (
                any(row) and row[0].startswith("#") and (len(row) != self.width or self.count_words(row))
            )
            prose = self.aligned and len(row) != self.width and self.count_words(row)
            in_table = self.is_wide(row) or (self.is_data(row) and len(row) == self.width)
            if in_table and not (comment or prose):
                return at
        return next(at for at, row in enumerate(self.rows) if any(row))
