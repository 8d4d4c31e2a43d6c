"""What every format's reader is told, and what it returns: cells that have no types yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from modelkiln.models.artifact.read_options import Mark, Reading, ReadOptions
from modelkiln.models.artifact.signature import STRING_TYPES, Signature
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Invalid, Notice, invalid_rows
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, ColumnType
from modelkiln.models.data.values.cells import AmbiguousCell, BadCell, CellReader, as_text, blank_out
from modelkiln.models.data.values.numbers import EXACT_INTEGERS
from modelkiln.models.dataset.table import HeldOutFolder, ReadAs

LABEL = "label"


Faults = dict[int, Fault]
"""Why rows cannot be read, by their positions: the first cause of each."""


class ChunkSink(Protocol):
    """Takes a file's rows a chunk at a time, so that the whole is never in memory.

    A reader that can work so gives all its rows to the sink, and returns its warnings with no columns.
    """

    skips_bad_rows: bool
    """Whether a line with too many or too few cells, or a damaged picture, is one of a chunk's `faults`."""

    def takes(self, size: int) -> bool:
        """Whether it wants a table of so many bytes in chunks. If not, the reader returns it whole."""

    def restart(self) -> None:
        """Forget the chunks so far, since the file is read from its start."""

    def add(self, chunk: "RawData") -> None: ...


@dataclass
class ReadContext:
    """What is known before a file is opened."""

    options: ReadOptions
    limits: Limits
    signature: Signature | None = None
    """The model that will score the file; None for a training file."""
    keep: Sequence[str] = ()
    any_names: bool = False
    """Whether a model with no column names takes named columns by position, without being told to."""
    sink: ChunkSink | None = None

    @cached_property
    def inputs(self) -> list[str]:
        """The names of the columns that the model reads."""
        return self.signature.kind.column_names if self.signature else []

    @cached_property
    def as_written(self) -> set[str]:
        """The columns whose spelling matters, even if they hold only numbers or dates."""
        types = {column.name: column.type for column in self.signature.inputs} if self.signature else {}
        spelled = (name for name, type in (self.options.types | types).items() if type in STRING_TYPES)
        return {*spelled, *self.keep}

    @property
    def trained(self) -> Reading:
        """How the model's training file was read."""
        return self.signature.reading if self.signature else Reading()

    @cached_property
    def missing(self) -> list[str]:
        return self.options.missing + self.trained.options.missing


@dataclass
class RawColumn:
    """A column's cells as the file holds them."""

    name: str
    values: Array
    """float64 for plain numbers or dates, with NaN for missing; otherwise each row's position in `cells`."""
    cells: list[Any] | None = None
    """The distinct cells."""
    unnamed: bool = False
    quoted: bool = False
    """Whether the format tells strings from numbers, so that "1" was meant as a string."""
    type: ColumnType | None = None
    """The type that the format gives it. Dates come without `cells`, as seconds since 1970."""

    @classmethod
    def of(cls, name: str, values: Sequence[Any], *, quoted: bool = False) -> "RawColumn":
        """A column of Python values."""
        kinds = set(map(type, values))
        if kinds <= {float, type(None)} or (
            kinds <= {int, float, type(None)} and all(abs(value or 0) < EXACT_INTEGERS for value in values)
        ):
            return cls(name, np.array(values, np.float64))
        if kinds & {list, dict}:
            return cls(name, np.arange(len(values)), list(values))
        # True equals 1, so the type is part of the key.
        positions: dict[tuple[type, Any], int] = {}
        codes = [positions.setdefault((type(value), value), len(positions)) for value in values]
        return cls(name, np.array(codes, np.int32), [value for _, value in positions], quoted=quoted)

    @classmethod
    def from_array(cls, name: str, values: Array) -> "RawColumn":
        if values.dtype.kind in "iu" and max(-int(values.min()), int(values.max())) >= EXACT_INTEGERS:
            return cls.of(name, values.tolist())
        if values.dtype.kind in "iuf":
            with np.errstate(over="ignore", invalid="ignore"):
                return cls(name, values.astype(np.float64))
        if values.dtype.kind == "M":
            seconds = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
            return cls(name, seconds, type="datetime")
        if values.dtype.kind == "S":
            return cls.of(name, [text.decode(errors="replace") for text in values.tolist()], quoted=True)
        if values.dtype.kind in "bUO":
            return cls.of(name, values.tolist(), quoted=True)
        raise Invalid(f"An array of dtype {values.dtype} cannot be read. Save real numbers or strings.")

    def distinct(self) -> tuple[list[Any], Array]:
        """The distinct cells, and each row's position among them."""
        if self.cells is not None:
            return self.cells, self.values
        numbers, positions = np.unique(self.values, return_inverse=True)
        if self.type == "datetime":
            numbers = (numbers * 1e6).round().astype("datetime64[us]")
        return numbers.tolist(), positions

    def take(self, rows: slice | Array) -> "RawColumn":
        """Some of its rows, with only the cells that they hold."""
        if self.cells is None:
            return replace(self, values=self.values[rows])
        used, positions = np.unique(self.values[rows], return_inverse=True)
        return replace(self, values=positions, cells=[self.cells[position] for position in used.tolist()])

    @cached_property
    def texts(self) -> list[str]:
        """`cells`, spelled out."""
        return list(map(as_text, self.cells or ()))

    def holds(self, texts: Sequence[str]) -> Array:
        """Whether each row's cell is one of these."""
        return np.asarray(np.isin(self.texts, texts)[self.values])

    def blank(self) -> Array:
        if self.cells is None:
            return np.asarray(np.isnan(self.values))
        return np.asarray(np.array([not as_text(cell) for cell in self.cells], bool)[self.values])

    def written(self) -> list[Any]:
        """Each row's cell, as a value that JSON can hold."""
        cells, positions = self.distinct()
        return list(map(list(map(_for_json, cells)).__getitem__, positions.tolist()))

    def read(self, reader: CellReader, faults: Faults | None = None) -> Array:
        """The column's values in the reader's type. Rows that cannot be read are an error; with `faults`
        they are noted there, and their values are missing."""
        if self.cells is None and reader.type == self.type == "datetime" and not reader.missing:
            return self.values
        if self.cells is None and reader.type == "number" and self.type is None:
            values = blank_out(self.values, reader.missing_numbers)
            if not np.isinf(values).any():
                return values
        cells, positions = self.distinct()
        read: list[float | str] = []
        errors: dict[int, BadCell] = {}
        for position, cell in enumerate(cells):
            try:
                read.append(reader.read(cell))
            except BadCell as error:
                errors[position] = error
                read.append(reader.read(None))
                if faults is None and len(errors) == MAX_FAULTS:
                    break
        if errors and faults is not None:
            for row in np.flatnonzero(np.isin(positions, list(errors))).tolist():
                faults.setdefault(row, Fault(column=self.name, message=str(errors[positions[row]])))
        elif errors:
            rows = np.flatnonzero(np.isin(positions, list(errors)))[:MAX_FAULTS].tolist()
            refusal = invalid_rows(
                [Fault(row=row, column=self.name, message=str(errors[positions[row]])) for row in rows]
            )
            if isinstance(errors[positions[rows[0]]], AmbiguousCell):
                refusal.code = "ambiguous"
            raise refusal
        return np.asarray(np.array(read, object if reader.type in STRING_TYPES else np.float64)[positions])


@dataclass
class RawData:
    """A file's columns or images, and what its reader found out about it."""

    columns: list[RawColumn]
    images: Array | None = None
    """(n, height, width, channels)."""
    pictures: bool = False
    label: str | list[str] | None = None
    headed: bool = True
    """Whether the names came from the file."""
    is_array: bool = False
    """Whether its width is exact, and no stray delimiter or cell can have added a column."""
    decimal: Mark | None = None
    """The decimal mark shown by the columns that are already numbers."""
    code_page: str | None = None
    """The encoding that was guessed for text that is not Unicode."""
    index_base: Literal[0, 1] | None = None
    warnings: list[Notice] = field(default_factory=list)
    test_folder: HeldOutFolder | None = None
    read_as: ReadAs = field(default_factory=ReadAs)
    faults: Faults = field(default_factory=dict)
    """The lines that are no rows of the table, or the damaged pictures, for a sink that skips them."""
    row_numbers: Array | None = None
    """Where its rows stand in the file, if it is the digest of a long table."""

    @property
    def rows(self) -> int:
        return len(self.columns[0].values if self.images is None else self.images)

    def take(self, kept: Array) -> "RawData":
        """The rows of a table that a mask keeps."""
        positions = np.cumsum(kept) - 1
        faults = {int(positions[row]): fault for row, fault in self.faults.items() if kept[row]}
        return replace(self, columns=[column.take(kept) for column in self.columns], faults=faults)


def label_names(count: int) -> list[str]:
    """The names of labels that the file does not name."""
    return [LABEL] if count == 1 else [f"{LABEL}_{number}" for number in range(1, count + 1)]


def no_rows(what: str = "The file") -> Invalid:
    return Invalid(f"{what} has no rows of data. Send at least one.", code="no_rows")


def drop_empty_rows(data: RawData, context: ReadContext, blank: Array | None = None) -> RawData:
    """Remove repeated headers and empty rows.

    For scoring, only the empty rows at the end go, so that the answers line up with the file's rows.
    """
    if blank is None:
        blank = np.ones(data.rows, bool)
        for column in data.columns:
            if blank.any():
                blank &= column.blank()
    repeats = repeated_headers(data)
    if repeats.any():
        data.warnings.append(repeated_header_notice(int(np.argmax(repeats))))
    if context.signature is not None:
        blank = trailing(blank) & ~blank.all()
        if blank.any():
            data.warnings.append(empty_end_notice(int(np.argmax(blank))))
    dropped = blank | repeats
    if dropped.all():
        raise no_rows()
    if dropped.any():
        for at, column in enumerate(data.columns):  # one by one, so that the table is never held twice
            data.columns[at] = column.take(~dropped)
    return data


def trailing(flags: Array) -> Array:
    """The flags that run unbroken to the end."""
    return np.logical_and.accumulate(flags[::-1])[::-1]


def empty_end_notice(row: int) -> Notice:
    return Notice(code="empty_row", message=f"The empty rows at the end, from row {row} on, get no answer.")


def repeated_header_notice(row: int) -> Notice:
    return Notice(
        code="skipped_rows", message=f"Skipped the header where it comes again, first in row {row}."
    )


def repeated_headers(data: RawData) -> Array:
    """Which rows repeat the header, as in files that were joined end to end."""
    repeats = np.full(data.rows, len(data.columns) > 1)
    for column in sorted(data.columns, key=lambda column: len(column.cells or ())):
        name, cells = column.name.casefold(), enumerate(column.cells or ())
        alike = [at for at, cell in cells if as_text(cell).lstrip("\ufeff").casefold() == name]
        if not alike:
            return np.zeros_like(repeats)
        repeats &= np.isin(column.values, alike)
    return repeats


def cap_warnings(warnings: Iterable[Notice], most: int = 20) -> list[Notice]:
    """At most so many of each code, since a wide table could give thousands."""
    by_code: dict[str, list[Notice]] = {}
    for notice in warnings:
        by_code.setdefault(notice.code, []).append(notice)
    kept = []
    for code, alike in by_code.items():
        kept += alike[:most]
        if len(alike) > most:
            kept.append(Notice(code=code, message=f"The same holds for {len(alike) - most} more columns."))
    return kept


def _for_json(cell: object) -> object:
    if isinstance(cell, float):
        if not np.isfinite(cell):
            return as_text(cell) or None
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_INTEGERS else cell
    return cell if cell is None or isinstance(cell, str | int | list | dict) else as_text(cell)
