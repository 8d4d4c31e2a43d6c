"""The first step of reading delimited text: choosing the layout that gives the most regular table."""

import io
import re
from dataclasses import dataclass
from operator import attrgetter
from statistics import mode
from typing import IO, NamedTuple

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.settings import MIB
from modelkiln.models.data.raw.limits import check_width
from modelkiln.models.data.raw.table import ReadContext
from modelkiln.models.data.text.dialect import ONE_COLUMN, Dialect, Record
from modelkiln.models.data.text.encoding import LONGEST_LINE, read_line
from modelkiln.models.data.text.header import TableLayout, find_layout, skipped_warning
from modelkiln.models.data.text.row_kinds import GAPS, SAMPLE_ROWS, SPACES, Row, Sample, is_value
from modelkiln.models.data.values.cells import NO_VALUE
from modelkiln.models.data.values.numbers import marks_shown, parse_numeral

_SAMPLE_BYTES = MIB // 4
_FEWEST_SAMPLE_ROWS = 12
_DELIMITERS = ("\t", ";", "|", ",", SPACES, GAPS)
_SPELLED = {"\\t": "\t", "tab": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
# What it costs a layout to leave each of these in a cell, where it looks like a missed delimiter.
_MISSED_DELIMITERS = {r"[,;]$": 0.6, r"\t": 0.5, r"[;|]\S": 0.25, r",\S": 0.2, r"^[-\d.,]+ +[-\d.,]+$": 0.1}
_COMMENTS = ("# ", "##", "#\r", "#\n")
_NEAR_TIE = 0.06


@dataclass
class TextLayout:
    """All that is needed to read a file's rows without a guess."""

    dialect: Dialect
    table: TableLayout
    start: int
    end: int
    """The bytes that hold the rows of data."""
    decimal: Mark | None
    """The decimal mark that the sample's numbers need."""
    comment: str = "#"


class _Attempt(NamedTuple):
    """The sample as one dialect reads it."""

    dialect: Dialect
    records: list[Record]
    quote_faults: int
    cost: tuple[bool, int]
    """Whether most records have no quotes, and then how many are broken."""


def sample_lines(stream: IO[bytes]) -> list[str]:
    """Some lines from where the stream stands. It is left there, or past any empty lines that come first."""
    start = stream.tell()
    while (line := read_line(stream)) and not line.strip(b" \r\n"):
        start = stream.tell()
    lines: list[str] = []
    comments = 0
    while line and len(lines) - comments < SAMPLE_ROWS:
        lines.append(line.decode())
        if lines[-1].startswith(_COMMENTS):
            comments += 1
        if stream.tell() - start > (_SAMPLE_BYTES if len(lines) >= _FEWEST_SAMPLE_ROWS else LONGEST_LINE):
            break
        line = read_line(stream)
    stream.seek(start)
    return lines


def sniff(stream: IO[bytes], context: ReadContext, failed_at: int | None = None) -> TextLayout:
    """The layout that suits the first lines, and those at the byte `failed_at`, where another one failed."""
    lines, named = sample_lines(stream), context.options.delimiter
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        read_line(stream)
        lines, named = sample_lines(stream), hint[1]
    # A quick bound, which spares splitting lines of millions of cells.
    counts = (0 if '"' in line else max(map(line.count, ",;\t|")) // 2 for line in lines[-3:])
    check_width(0 if named else min(counts, default=0), context.limits)
    start = stream.tell()
    # Many comments alike would pass for a table, so the delimiter is chosen on the lines after them.
    comments = next((at for at, line in enumerate(lines) if not line.startswith(_COMMENTS)), 0)
    preamble = lines[: comments - 1] if comments > _FEWEST_SAMPLE_ROWS else []
    spans = [(start + len("".join(preamble).encode()), start + len("".join(lines).encode()))]
    if failed_at is not None and failed_at >= spans[0][1]:
        spans.append((stream.seek(failed_at), failed_at + len("".join(sample_lines(stream)).encode())))
    candidates = [_best_quoting(stream, spans, each, context) for each in _delimiters(lines, named, context)]
    dialect = _most_regular(candidates, context)
    rows, starts = [], [stream.seek(start)]
    for record in dialect.records(stream, spans[0][1]):
        rows.append(record.cells)
        starts.append(stream.tell())
    sample = Sample(rows, context, dialect.delimiter)
    table = find_layout(sample)
    check_width(len(table.names), context.limits)
    end, footer = _footer(stream, starts[table.start], dialect, sample)
    table.warnings += skipped_warning(footer, "of notes below the table")
    return TextLayout(dialect, table, starts[table.start], end, _mark_shown(sample.rows[table.start :]))


def settled_quote(delimiter: str, context: ReadContext) -> str | None:
    """The `quote` that the user chose or, for tab-separated text, its default of none."""
    return context.options.quote or context.trained.options.quote or ("none" if delimiter == "\t" else None)


def _delimiters(lines: list[str], named: str | None, context: ReadContext) -> list[str]:
    """The delimiters to try. Ties go to the earlier, since commas and spaces are often part of a value."""
    if named and set(named) & set('"\r\n\0'):
        raise Invalid(f"`delimiter` cannot be {quote(named)}. Use the character between cells, such as ;.")
    if named:
        return [_SPELLED.get(named.lower(), named)]
    name, *cells = [line.strip() for line in lines if line.strip()] or [""]
    # The commas and spaces may be those within values, such as 1,5 or 3 Apr 2026, below one name. A name of
    # several words may be the header of aligned values, but not of values that hold no space.
    one_name = not re.search(r"[,;|\t]", name) and not (" " in name and any(" " in cell for cell in cells))
    one_column = one_name and cells and all(map(is_value, cells))
    if len(context.inputs) == 1:
        fractions = context.trained.decimal == "," and all(map(parse_numeral, (name, *cells)))
        one_column = one_column or fractions or name.strip('"') == context.inputs[0]
    trained = context.trained.options.delimiter or ","
    usual = (_SPELLED.get(trained.lower(), trained), *_DELIMITERS) if trained != "," else _DELIMITERS
    text = "" if one_column else "".join(lines)
    return [ONE_COLUMN, *(delimiter for delimiter in dict.fromkeys(usual) if delimiter in text)]


def _best_quoting(
    stream: IO[bytes], spans: list[tuple[int, int]], delimiter: str, context: ReadContext
) -> _Attempt:
    """The way of quoting that leaves the fewest broken records, and the sample as it reads it."""
    text = b""
    for start, end in spans:
        stream.seek(start)
        text += stream.read(end - start)
    named, as_characters = context.options.quote, settled_quote(delimiter, context) == "none"
    quotes = [each for each in "\"'" if each == named or (not named and (each == '"' or b"'" in text))]
    escapes = ["\\"] if re.search(rb"\\[\"',;|]", text) else []
    strict = [Dialect(delimiter, each, escape) for each in quotes for escape in (each, *escapes)]
    lenient = [Dialect(delimiter, each, None) for each in quotes[:1]]
    if named in (None, "none"):
        lenient.insert(0 if as_characters else 1, Dialect(delimiter, None, None))

    def attempt(dialect: Dialect) -> _Attempt:
        records = [record for start, end in spans for record in _records(stream, dialect, start, end)]
        widths = [len(record.cells) for record in records] or [1]
        width = mode(widths)
        if dialect.escape:
            faults = sum(record.unclosed and len(record.cells) >= width for record in records)
            faults += sum(as_characters and dialect.may_hide_rows(record, width) for record in records)
        else:
            faults = sum('"' in record.text and len(record.cells) < width for record in records)
        broken = faults + sum(each > width for each in widths) + (1 if widths[0] != width else 0)
        mostly_quoted = 2 * sum(record.quoted for record in records) > len(records)
        return _Attempt(dialect, records, faults, (not mostly_quoted, broken))

    by_cost, attempts = attrgetter("cost"), list(map(attempt, strict))
    # Quotes are characters only where they cannot be quoting.
    if not attempts or min(attempts, key=by_cost).quote_faults:
        attempts += map(attempt, lenient)
    return min(attempts, key=by_cost)


def _records(stream: IO[bytes], dialect: Dialect, start: int, end: int) -> list[Record]:
    stream.seek(start)
    return [record for record in dialect.records(stream, end) if "".join(record.cells).strip()]


def _most_regular(candidates: list[_Attempt], context: ReadContext) -> Dialect:
    """The dialect that gives the most regular table, or the first if no other gives one."""
    scores = [0.0, *(_regularity(each.dialect, each.records, context) for each in candidates[1:])]
    best = candidates[scores.index(max(scores))].dialect
    for score, (other, *_) in zip(scores, candidates, strict=True):
        is_alternative = other is not best and not (other.aligned or best.aligned)
        if (
            is_alternative
            and score > max(max(scores) - _NEAR_TIE, 0.7)
            and not context.trained.options.delimiter
        ):
            raise Invalid(
                f"The file is a table with {quote(best.delimiter)} between cells, and another with "
                f"{quote(other.delimiter)}. Set `delimiter` to the right one.",
                code="ambiguous",
            )
    return best


def _regularity(dialect: Dialect, records: list[Record], context: ReadContext) -> float:
    """About 1 where all rows are equally wide and no cell looks like two; 0 for what is no table."""
    rows = [record.cells for record in records]
    if all(len(row) == 1 for row in rows):
        return 0
    sample = Sample(rows, context, dialect.delimiter)
    uneven = 0 if dialect.aligned else 0.5  # Spaces split any line of prose.
    fits = [0 if len(row) == 1 else 1 if len(row) == sample.width else uneven for row in rows]
    # The end is weighed apart, since a preamble may be longer than the table.
    whole, later, end = (sum(part) / len(part) for part in (fits, fits[len(fits) // 2 :], fits[-8:]))
    usual = [row[:50] for row in rows if len(row) == sample.width][-10:]
    body = [[cell for cell in row if not is_value(cell.strip(" "))] for row in usual]
    signs = _MISSED_DELIMITERS.items()
    costs = ([cost for sign, cost in signs for cell in row if re.search(sign, cell)] for row in body)
    leftovers = sum(max(each, default=0) for each in costs)
    # Sentences have commas and spaces too, but not equally many in each, nor values in the same place.
    spaced = dialect.aligned or not any(re.search(r"[,;]\S|[\t|]", record.text) for record in records[-8:])
    one_text = context.signature is not None and [column.type for column in context.signature.inputs] == [
        "text"
    ]
    if spaced and (one_text or not (sample.typed or whole == 1 or (later == 1 and not dialect.aligned))):
        return 0
    if dialect.aligned and any(re.search("[,;|]", cell) for row in body for cell in row[:1]):
        return 0
    if (dialect.delimiter == GAPS and whole < 1) or (not fits[0] and later < 0.5 and end < 0.8):
        return 0
    score = (whole + end) / 2 - leftovers / len(body) + 0.1 * len(sample.typed) / min(sample.width, 50)
    return score + (0.15 if fits[0] == 1 else 0) - (0.08 if dialect.aligned else 0)


def _footer(stream: IO[bytes], start: int, dialect: Dialect, sample: Sample) -> tuple[int, list[Row]]:
    """Where the data ends, and the rows after that."""
    end = stream.seek(0, io.SEEK_END)
    begin = stream.seek(max(start, end - _SAMPLE_BYTES // 4))
    lines = io.BytesIO(stream.read()).readlines()
    lines = (lines[1:] if begin > start else lines)[-20:]  # The first may be cut.
    # A line with an odd number of quotes is part of a cell.
    lines = lines[max((at for at, line in enumerate(lines) if line.count(b'"') % 2), default=-1) + 1 :]
    tail = [[cell.strip() for cell in dialect.split(line.decode()).cells] for line in lines]
    kept = len(tail) - sample.footer(tail)
    return end - sum(map(len, lines[kept:])), tail[kept:]


def _mark_shown(rows: list[Row]) -> Mark | None:
    """The decimal mark that the sample's columns of numbers need; the point, if they need both."""
    width = max(map(len, rows), default=0)
    marks: set[Mark] = set()
    for cells in zip(*(row for row in rows if len(row) == width), strict=True):
        texts = {cell for cell in cells if not cell.isdigit() and cell.lower() not in NO_VALUE}
        if all(map(parse_numeral, texts)):
            # Several points and no comma may be a code, such as 192.168.100.101.
            marks |= marks_shown(parse_numeral(text) for text in texts if text.count(".") < 2 or "," in text)
        if "." in marks:
            return "."
    return "," if marks else None
