"""Where a table's header and data begin, and what its columns are called."""

from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from modelkiln.models.common.errors import Notice, listing, quote
from modelkiln.models.data.raw.column_names import folded, header_names, positional_names
from modelkiln.models.data.text.row_kinds import NOTE, Row, Sample, extent, filled, is_value
from modelkiln.models.data.values.dates import parse_date
from modelkiln.models.data.values.numbers import parse_numeral


@dataclass
class TableLayout:
    """A table's column names, and where its data begins."""

    names: list[str]
    header: Row | None
    start: int
    """The first row of data."""
    min_cells: int
    """The cells of a complete row: those up to the last name."""
    warnings: list[Notice]
    holds_values: dict[int, bool] = field(default_factory=dict)
    """By position, whether a column holds values or words, for those that show it clearly."""

    def unnamed(self, position: int) -> bool:
        return self.header is not None and not self.header[position]


def find_layout(sample: Sample) -> TableLayout:
    """Find the header, if there is one, and the first row of data."""
    at = None if sample.context.options.header is False else _header(sample)
    if at is None:
        start = sample.first_row()
        min_cells = max(extent(row) for row in sample.rows[start:] if len(row) <= sample.width)
        names = positional_names(sample.width, sample.context, min_cells)
        return TableLayout(
            names, None, start, min_cells, skipped_warning(sample.rows[:start], "above the table")
        )
    header, start = _header_cells(sample, at), at + 1
    while start < min(at + 3, len(sample.rows) - 1) and sample.is_subheading(start):
        start += 1
    min_cells = extent(header)
    if all(extent(row) <= len(header) for row in sample.body):  # The rows may end in spare delimiters.
        header += [""] * (sample.width - len(header))
    names, warnings = header_names(header, sample.context)
    prose = not sample.typed and len(header) <= 3 and any(name.count(" ") >= 3 for name in header)
    doubtful = prose or 2 * sample.count_values(header) > len(sample.typed)
    if doubtful and sample.context.options.header is None and not sample.context.signature:
        message = (
            f"The first row is read as column names, though it looks like data: {listing(header, 5)}. If it "
            "is, set `header` to false."
        )
        warnings.append(Notice(code="doubtful_header", message=message))
    warnings += skipped_warning(sample.rows[:at], "above the header")
    warnings += skipped_warning(sample.rows[at + 1 : start], "of units or notes below the header")
    holds_values = dict.fromkeys(sample.typed, True)
    complete = [row[:40] for row in sample.rows[start:] if len(row) >= min_cells][:50]
    for position, cells in enumerate(zip_longest(*complete, fillvalue="")):
        words = set(cells) - {""}
        if len(words) > 1 and not any(map(is_value, words)):
            holds_values[position] = False
    return TableLayout(names, header, start, min_cells, warnings, holds_values)


def _header(sample: Sample) -> int | None:
    if (at := _known_header(sample)) is not None:
        return at
    if sample.typed and (at := _header_above_values(sample)) is not None:
        return at
    first = sample.first_row()
    row = sample.rows[first]
    if sample.context.options.header or sample.count_words(row) or _names_are_values(sample, first):
        return first
    if not sample.typed:
        return _header_of_text(sample, first)
    above = sample.rows[first - 1] if first else []
    half_named = len(above) == sample.width and (2 * filled(above) >= sample.used or above[-1])
    # Fewer names than cells: the rows are then refused, which is better than splitting 1,5 in two.
    too_few = sample.delimiter == "," and 1 < filled(above) == len(above) and 2 * len(above) >= sample.width
    is_header = (half_named or too_few) and not sample.count_values(above) and not NOTE.match(above[0])
    return first - 1 if is_header else None


def _known_header(sample: Sample) -> int | None:
    """For scoring: the row that has most of the model's names."""
    known = set(map(folded, sample.context.inputs))
    if not known:
        return None
    candidates = sample.rows[: None if sample.width < 500 else 5]
    hits = [len(known.intersection(map(folded, row))) for row in candidates]
    return hits.index(max(hits)) if 2 * max(hits) > len(known) else None


def _header_above_values(sample: Sample) -> int | None:
    """The best of the rows of words that come before the data."""
    ranks: dict[int, tuple[int, ...]] = {}
    data_rows = fullest = gaps = 0
    for at, row in enumerate(sample.rows[:-1]):
        names = _header_cells(sample, at) if any(row) else row
        if not any(row):
            gaps += 1
        if sample.is_names(names) and not any(row == sample.rows[other] for other in ranks):
            # Details such as `Year,2026` can look like data, but they are narrow or set apart.
            set_apart = at > 0 and not any(sample.rows[at - 1]) and fullest <= 2 and 0 not in sample.typed
            above_data = not data_rows or filled(row) > fullest or set_apart
            fits = len(names) == sample.width or not (sample.aligned or row[0].startswith("#"))
            fits = fits and not (NOTE.match(row[0]) and row[0].count(" ") > 1 and sample.is_sentence(at))
            if above_data and fits and not (ranks and sample.recurring(at)):
                is_units = at - 1 in ranks and sample.is_units(row) and _heads_units(sample, at - 1)
                ranks[at] = (  # in order of weight
                    not is_units,
                    len(names) >= sample.width,  # as wide as the table
                    min(len(set(names) - {""}), sample.used),  # more distinct names
                    sample.aligned or not sample.is_title(at),
                    at if sample.aligned else gaps,  # nearer to the data
                    sample.count_words(row) > 1 and 2 * sum(" " in cell for cell in row) <= len(row),
                    not _is_title_above_names(row, sample.rows[at + 1]),
                    -sum(map(is_value, row[:50])),  # fewer numbers and dates
                )
        elif sample.is_data(row) and len(row) == sample.width and sample.is_wide(row):
            data_rows += 1
            if data_rows > 10 or (ranks and len(row) > 2 and not sample.aligned):
                break
        fullest = max(fullest, filled(row))
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_title_above_names(row: Row, below: Row) -> bool:
    """Whether a row starts with a phrase, as `Sales report,Q1,North` does, above single words."""
    return " " in row[0] and not any(" " in cell for cell in below)


def _heads_units(sample: Sample, at: int) -> bool:
    row = sample.rows[at]
    return filled(row) >= sample.used - 1 and len(row) >= len(sample.rows[at + 1]) and not sample.is_title(at)


def _header_of_text(sample: Sample, first: int) -> int | None:
    """The header of a table with no numbers or dates: its first row, unless that is like the others."""
    for at in range(first + 1, min(first + 10, len(sample.rows) - 1)):
        narrow = max(map(filled, sample.rows[:at])) <= min(2, filled(sample.rows[at]))
        titles = all(
            sample.is_title(above) or any(map(parse_date, sample.rows[above]))
            for above in range(first, at)
            if any(sample.rows[above])
        )
        after_gap, names = not any(sample.rows[at - 1]), sample.names_a_column(at)
        below_titles = (titles and (after_gap or names)) or (narrow and after_gap and names)
        repeated = sample.rows[at] == sample.rows[first]
        if below_titles and sample.is_wide(sample.rows[at]) and not (repeated or sample.recurring(at)):
            first = at
    row = sample.rows[first]
    if sample.context.signature is not None:
        known = {text for column in sample.context.signature.inputs for text in column.categories or ()}
        unnamed = all(name.startswith("column_") for name in sample.context.inputs)
        if known.intersection(row) - {""} or (unnamed and any(cell.count(" ") > 1 for cell in row)):
            return None
    # Beside free text, a label that comes again is enough to tell data by. So is a long sentence, unless a
    # name beside it shows that it is a question in a infer_format.
    recurring = sample.recurring(first)
    sentence = len(row) <= 3 and any(cell.count(" ") >= 5 and not cell.endswith("?") for cell in row)
    # Chinese and Japanese have no spaces, but several bytes for each character.
    free_text = any(" " in cell or len(cell.encode()) > 20 for each in sample.body for cell in each)
    like_the_rest = free_text and (recurring or sentence) and not sample.names_a_column(first)
    return None if like_the_rest or 2 * recurring > filled(row) else first


def _names_are_values(sample: Sample, at: int) -> bool:
    """Whether a row is a header of dates, years or wavelengths, or the 0, 1, 2 that pandas writes."""
    if len(sample.rows) < at + 3:
        return False
    row, *below = (row[:50] for row in sample.rows[at : at + 3])
    dates = [sum(parse_date(cell) is not None for cell in each) for each in (row, *below)]
    if dates[0] > 1 + max(dates[1:]):
        return True
    columns = zip(row, *below, strict=False)
    dated = sum(bool(parse_date(name)) and all(map(parse_numeral, cells)) for name, *cells in columns)
    if 0 < dated == sample.count_values(row):  # as in `region,Jan-24`
        return True
    first, *others = map(_rising, (row, *below))
    if len(first) > 2 and not any(others) and not sample.context.signature and sample.names_a_column(at):
        return True
    if not _counts_up(first) or any(map(_counts_up, others)):
        return False
    fractions = any("." in cell for each in sample.body[-5:] for cell in each[:50])
    has_text = len(first) < filled(row) and not sample.recurring(at)
    from_pandas = first[:2] == [0, 1] and (fractions or len(first) >= 5)
    measured_at = 1900 <= first[0] <= 2100 or (fractions and len(first) > 2)
    return from_pandas or (has_text and measured_at)


def _header_cells(sample: Sample, at: int) -> Row:
    header = list(sample.rows[at])
    if sample.aligned and len(header) == sample.width + 1 and header[0].endswith(("#", ":")):
        return header[1:]  # as in `# x y` and `Data: y x`
    if header[0].startswith("# ") and not sample.aligned and 0 in sample.typed and header[0].count(" ") == 1:
        header[0] = header[0][2:]  # as numpy.savetxt writes it
    # R and pandas give row names no place in the header. With commas, the extra cell may be half of 1,234;
    # and if it is mostly empty, the rows only end in a delimiter.
    last_is_used = 2 * sum(bool(row[-1]) for row in sample.body) > len(sample.body)
    if sample.delimiter == "," or len(header) != sample.width - 1 or not last_is_used:
        return header
    row_names = [row[0] for row in sample.rows[at + 1 :] if any(row)]
    counted = any(row_names == [str(base + n) for n in range(len(row_names))] for base in (0, 1))
    named = 0 not in sample.typed and len(set(row_names)) == len(row_names)
    return ["", *header] if counted or named else header


def skipped_warning(rows: list[Row], where: str) -> list[Notice]:
    texts = [" ".join(filter(None, row)) for row in rows if any(row)]
    if not texts:
        return []
    count = "1 row" if len(texts) == 1 else f"{len(texts)} rows"
    return [Notice(code="skipped_rows", message=f"Skipped {count} {where}, starting {quote(texts[0])}.")]


def _rising(row: Row) -> list[float]:
    """A row's numbers, if there are at least two and each is greater than the last."""
    numbers = [numeral.value(".") for numeral in map(parse_numeral, row) if numeral]
    return numbers if len(numbers) > 1 and all(a < b for a, b in pairwise(numbers)) else []


def _counts_up(rising: list[float]) -> bool:
    steps = {after - before for before, after in pairwise(rising)}
    even = steps == {1} or (len(rising) > 2 and len(steps) == 1)
    return even and all(number.is_integer() and 0 <= number < 100_000 for number in rising)
