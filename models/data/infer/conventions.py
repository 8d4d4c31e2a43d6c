"""Reading a file's columns, and settling what a cell leaves open, as 1,234 and 03/04/26 do."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from modelkiln.models.artifact.read_options import Mark, Notation, Reading
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Fault, invalid_rows, listing
from modelkiln.models.data.infer.column_types import ColumnFormat, infer_format
from modelkiln.models.data.infer.warnings import column_warnings, kept_total_warnings, table_warnings
from modelkiln.models.data.raw.table import Faults, RawColumn, RawData, ReadContext
from modelkiln.models.data.values.cells import CellReader
from modelkiln.models.data.values.totals import total_rows, totals_notice
from modelkiln.models.data.values.years import century_around, latest_year, years_of
from modelkiln.models.dataset.table import Column, Dataset

_MOST_STRAYS = 100
_MOST_TABLES = 3
Choice = TypeVar("Choice")


@dataclass
class ColumnReader:
    """How a column of a training file is read."""

    format: ColumnFormat
    cells: CellReader

    def read(self, raw: RawColumn, faults: Faults | None = None) -> Column:
        return Column(
            raw.name, self.format.type, raw.read(self.cells, faults), self.format.spellings, raw.unnamed
        )

    def read_further(self, raw: RawColumn) -> Column:
        """Read other rows than those that showed the format. If those had stray words, so may these."""
        return self.read(raw, {} if self.format.strays else None)

    def labelled_as_totals(self, raw: RawColumn) -> list[int]:
        """The rows in which a word such as `Total` stands in place of a value."""
        labels = self.format.total_labels
        return np.flatnonzero(raw.holds(labels)).tolist() if labels and raw.cells else []


def infer_table(
    raws: list[RawColumn], data: RawData, context: ReadContext
) -> tuple[Dataset, dict[str, ColumnReader]]:
    """A training file's columns in their types, with warnings and a record of how they were read."""
    options = context.options
    formats = [infer_format(raw, options.missing, options.types.get(raw.name)) for raw in raws]
    _find_dotted_codes(raws, formats, data, context)
    _refuse_second_header(raws, formats)
    conventions = Conventions(formats, data, context)
    table, readers = Dataset([], data.images, reading=Reading(decimal=conventions.decimal)), {}
    for raw, found in zip(raws, formats, strict=True):
        cells = conventions.resolve(_first_reader(raw, found, options.missing), found)
        readers[raw.name] = ColumnReader(found, cells)
        column = readers[raw.name].read(raw)
        table.columns.append(column)
        table.warnings += column_warnings(column, raw, found, cells, options, data.row_numbers)
        _record(table.reading, column, found, cells, options.latest_year)
    if data.row_numbers is None:  # a digest's rows sum to nothing
        _find_totals(table, raws, readers)
    table.warnings += table_warnings(table.columns)
    return table, readers


def _find_totals(table: Dataset, raws: list[RawColumn], readers: dict[str, ColumnReader]) -> None:
    labelled = {raw.name: readers[raw.name].labelled_as_totals(raw) for raw in raws}
    table.marked_totals = sorted({row for rows in labelled.values() for row in rows})
    totals = total_rows(table)
    if len(totals):
        table.warnings.append(totals_notice(totals))
    table.warnings += kept_total_warnings(raws, labelled, set(totals.tolist()))


def _refuse_second_header(raws: list[RawColumn], formats: list[ColumnFormat]) -> None:
    """Refuse a second table, whose header is a row with a different word in each column of values."""
    valued = [pair for pair in zip(raws, formats, strict=True) if pair[1].type not in STRING_TYPES]
    if len(valued) < 2 or not all(found.strays and not raw.quoted for raw, found in valued):
        return
    worded = np.logical_and.reduce([raw.holds(found.strays) for raw, found in valued])
    # Words that stand for no value come again and again, as a header's do not.
    rows = np.flatnonzero(worded[:-2]).tolist()
    if len(rows) > _MOST_TABLES:
        return
    for row in rows:
        words = [raw.texts[raw.values[row]] for raw, _ in valued]
        if len(set(words)) == len(words):
            message = (
                f"{listing(words)} look like the header of a second table. Send one table in a file, or list "
                "these words in `missing` if they stand for no value."
            )
            raise invalid_rows([Fault(row=row, message=message)])


def _find_dotted_codes(
    raws: list[RawColumn], formats: list[ColumnFormat], data: RawData, context: ReadContext
) -> None:
    """Make columns such as 123.456.789 categories, unless the file has a decimal comma."""
    marks = {mark for found in formats if not found.dotted for mark in found.marks} | {data.decimal}
    marks = {context.options.decimal} if context.options.decimal else marks
    for at, found in enumerate(formats):
        if found.dotted and raws[at].name not in context.options.types and "," not in marks:
            one_length = len(set(map(len, found.dotted))) == 1 and data.read_as.delimiter != ";"
            if "." in marks or one_length:
                formats[at] = ColumnFormat("category", dotted=found.dotted)


def _first_reader(raw: RawColumn, found: ColumnFormat, missing: list[str]) -> CellReader:
    """A reader that knows only what the column's own cells show."""
    notation = Notation(duration=found.duration, bounds=bool(found.bounds), composed=found.type == "text")
    if found.type == "datetime" and not found.time_of_day:
        notation = Notation(year_first=None, latest_year=latest_year(raw.name, years_of(found.short_years)))
    return CellReader(
        found.type,
        missing + ([] if found.partly_numbers else found.strays),
        time_of_day=found.time_of_day,
        categories=() if all(map(str.isascii, raw.texts)) else raw.texts,
        notation=notation,
    )


def _record(
    reading: Reading, column: Column, found: ColumnFormat, reader: CellReader, stated_year: int | None
) -> None:
    """Record how a column was read, for the files and rows that a model of it will score."""
    name, notation = column.name, reader.notation
    if found.type == "number" and reader.decimal and (found.grouped or reader.decimal != reading.decimal):
        reading.decimals[name] = reader.decimal
    if found.type == "datetime" and reader.day_first is not None:
        reading.day_first[name] = reader.day_first
    if found.strays and not found.partly_numbers:
        reading.strays[name] = found.strays[:_MOST_STRAYS]
    if found.time_of_day:
        reading.times.append(name)
    elif found.type == "datetime" and not (found.short_years or stated_year):
        some = column.values[:: 1 + len(column.values) // 1000]
        latest = century_around(years_of(some[~np.isnan(some)]))
        notation = notation.model_copy(update={"latest_year": latest})
    if notation != Notation():
        reading.notations[name] = notation


class Conventions:
    """What all of a file's columns show, which settles the columns that show nothing themselves."""

    def __init__(self, formats: Collection[ColumnFormat], data: RawData, context: ReadContext) -> None:
        self._context, self._delimiter = context, data.read_as.delimiter
        self._marks = {mark for found in formats for mark in found.marks}
        self._marks |= {data.decimal} if data.decimal else set()
        self._orders = {order for found in formats for order in found.orders}
        self.decimal: Mark | None = context.options.decimal or _only(self._marks)

    def resolve(self, reader: CellReader, found: ColumnFormat) -> CellReader:
        """The reader for a column of this file, from one that knows only what training found."""
        day_first = self._context.options.day_first
        if day_first is None:
            day_first = reader.day_first
        # With both orders in one column, either choice makes the reader name a row that does not fit.
        if day_first is None:
            day_first = max(found.orders) if found.orders else _only(self._orders)
        reader = replace(reader, day_first=day_first, notation=self._years(reader.notation, found))

        # A file that was saved another way than the training file may have another decimal mark.
        trained = self._context.trained
        marks_alike = self._marks <= {trained.decimal, *trained.decimals.values()}
        if self._context.options.decimal or found.marks:
            decimal = self._context.options.decimal or _only(found.marks)
        elif reader.decimal and not self._marks and self._delimiter is None:
            return reader
        elif reader.decimal and marks_alike and self._delimiter == trained.delimiter:
            decimal = reader.decimal
        else:
            decimal = self.decimal
        # Semicolons are the sign of a locale that writes 1.234 for a thousand and more.
        plain_points = decimal is None and self._delimiter != ";" and not found.doubtful_points
        return replace(reader, decimal=decimal, plain_points=plain_points)

    def _years(self, notation: Notation, found: ColumnFormat) -> Notation:
        options = self._context.options
        # Whoever says that the day comes first, or the month, says that the year does not.
        implied = None if options.day_first is None else False
        answers = (options.year_first, notation.year_first, found.year_first, implied)
        settled = {
            "year_first": next((answer for answer in answers if answer is not None), None),
            "latest_year": options.latest_year or notation.latest_year,
        }
        return notation.model_copy(update=settled) if found.type == "datetime" else notation


def _only(choices: set[Choice]) -> Choice | None:
    return next(iter(choices)) if len(choices) == 1 else None
