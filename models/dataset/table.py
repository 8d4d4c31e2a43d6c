"""A decoded file, in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import BaseModel, Field

from modelkiln.models.artifact.read_options import Mark, Reading
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Array, ColumnType
from modelkiln.models.dataset.distribution import CountedBin


@dataclass
class Column:
    name: str
    type: ColumnType
    values: Array
    """float64 with NaN for missing: numbers, booleans as 0 and 1, dates as seconds since 1970 (UTC).
    Objects of `str` with "" for missing: categories and text."""
    spellings: tuple[str, str] | None = None
    """How a boolean column wrote false and true, such as ("No", "Yes"); None for `false` and `true`."""
    unnamed: bool = False
    """Whether the file's header left its name blank, as it does for a row index."""


@dataclass
class HeldOutFolder:
    """The rows that a zip keeps apart for testing."""

    name: str
    """The folder's name, such as `test`."""
    rows: list[int]
    """The positions of its rows in the dataset."""


class ReadAs(BaseModel):
    """How a file was read. What does not apply to its format is null."""

    encoding: str | None = None
    delimiter: str | None = None
    """One space stands for aligned text, and two for aligned text whose cells hold spaces."""
    quote: str | None = None
    """The character around cells, or `none`."""
    escape: str | None = None
    """What stands before a quote within a quoted cell."""
    header: bool | None = None
    """Whether the column names came from the file."""
    decimal: Mark | None = None
    """The decimal mark, if the numbers showed one."""


@dataclass
class Dataset:
    columns: list[Column]
    """Beside images, only what labels them, if anything does."""
    images: Array | None = None
    """(n, height, width, channels), uint8 or float32, in the file's own units."""
    pixel_range: tuple[float, float] | None = None
    """Black and white, in those units."""
    label: str | list[str] | None = None
    """The column that the file's format defines as the target, or the several."""
    reading: Reading = field(default_factory=Reading)
    warnings: list[Notice] = field(default_factory=list)
    test_folder: HeldOutFolder | None = None
    marked_totals: list[int] = field(default_factory=list)
    """The rows in which a word such as `Total` stood in place of a number, a date or a boolean."""
    read_as: ReadAs = field(default_factory=ReadAs)
    """For the summary. It is not stored with the rows, so the same table has the same hash."""

    @property
    def rows(self) -> int:
        return len(self.columns[0].values if self.images is None else self.images)

    def take(self, rows: slice | Array) -> "Dataset":
        """Some of its rows, without the notes that point to rows by their positions."""
        columns = [replace(column, values=column.values[rows]) for column in self.columns]
        images = None if self.images is None else self.images[rows]
        return replace(self, columns=columns, images=images, test_folder=None, marked_totals=[])

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class ColumnSummary(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int
    """Not counting the missing value."""
    whole: bool = False
    """Whether it is a number column of whole numbers alone."""
    identifier: bool = False
    """Whether it names the rows and says nothing about them."""
    spellings: tuple[str, str] | None = Field(None, exclude_if=lambda spellings: spellings is None)
    """How a boolean column wrote false and true, if not as those words."""
    distribution: list[CountedBin] = Field(default_factory=list, exclude_if=lambda bins: not bins)
    """Of the values that are not missing, for a dataset's first 200 columns."""


class DatasetSummary(BaseModel):
    """Enough of a dataset to check a training request without opening it."""

    kind: Literal["table", "images"]
    rows: int
    columns: list[ColumnSummary]
    image_shape: list[int] | None
    """[height, width] for grey images, [height, width, channels] for others."""
    label: str | list[str] | None
    warnings: list[Notice]
    test_folder: str | None = None
    """The folder of a zip whose pictures are the test rows."""
    read_as: ReadAs | None = None
    first_rows: list[list[bool | int | float | str | None]] = Field(default_factory=list)
    """The first rows as they were read, in the order of `columns`. Long texts are cut short."""
    memory_bytes: int | None = Field(None, exclude_if=lambda size: size is None)
    """For a table that was too long to be read whole: about the memory that all its rows would take."""


def check_joinable(summaries: Mapping[str, DatasetSummary]) -> None:
    """Refuse to join datasets, given by their names, whose columns or images differ."""
    (first_name, first), *others = summaries.items()
    wanted = dict.fromkeys(column.name for column in first.columns)
    for name, other in others:
        present = dict.fromkeys(column.name for column in other.columns)
        lacking = [column for column in wanted if column not in present]
        extra = [column for column in present if column not in wanted]
        if other.image_shape != first.image_shape:
            difference = f"holds images of shape {other.image_shape}." if other.image_shape else "is a table."
        elif lacking and extra:
            difference = f"lacks {listing(lacking)}, and has {listing(extra)}."
        elif lacking or extra:
            difference = f"lacks {listing(lacking)}." if lacking else f"has {listing(extra)}."
        else:
            continue
        raise Invalid(
            f"The datasets must have the same columns, in any order. Unlike {quote(first_name)}, "
            f"{quote(name)} {difference}",
            code="columns_differ",
        )
