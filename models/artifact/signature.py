"""What a model takes, and how that is laid out as the inputs of its ONNX graph.

A table is `numbers`, float64 (n, k), with its number, boolean and date columns in order, and `strings`
(n, m) with the others; an input with no columns is left out. Images are `images`, float32 (n, h, w, c).
`Signature.kind` answers the questions whose answer differs between the two.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.common.errors import listing
from modelkiln.models.common.types import Array, Batch, ColumnType, Record

NUMBERS, STRINGS, IMAGES = "numbers", "strings", "images"
STRING_TYPES = ("category", "text")
_OTHER_UNITS = 8
"""Pixel ranges are measured, so they differ a little between files. Past this factor, the units differ."""


class Input(Record):
    name: str
    type: ColumnType
    categories: list[str] | None = None
    """The categories that the model tells apart; "" is the missing one."""
    range: tuple[float, float] | None = None
    """Bounds on the training values of a number or a date."""
    unused: bool = Field(False, exclude_if=lambda unused: not unused)
    """Whether the model ignores it. It is an input because the version before took it, and is optional."""


CellWriter = Callable[[Input, Array], list[Any]]
"""Turns one column of a batch into the values that users see."""


class InputKind(ABC):
    """What a model's rows are: those of a table, or images."""

    numeric_input: ClassVar[str]
    """The name of the graph input that holds the numbers."""
    is_image: ClassVar[bool]

    @property
    @abstractmethod
    def shown_shape(self) -> tuple[int, ...]:
        """The shape of one row as users see it."""

    @property
    def row_size(self) -> int:
        """How many values one row holds."""
        return math.prod(self.shown_shape)

    @property
    @abstractmethod
    def array_shapes(self) -> set[tuple[int, ...]]:
        """The shapes in which one row may be sent as plain numbers. Empty if it holds anything else."""

    @property
    @abstractmethod
    def column_names(self) -> list[str]:
        """The columns that are read from a table: the inputs, or the pixels if they were columns."""

    @property
    @abstractmethod
    def ranges(self) -> list[tuple[float, float]]:
        """The training range of each position on the last axis of `numeric_input`, or one for them all."""

    @abstractmethod
    def to_rows(self, batch: Batch, cells: CellWriter) -> Any:
        """The batch as users send it: an object for each row of a table, or an array of images."""

    @abstractmethod
    def breaking_change(self, old: "InputKind") -> str | None:
        """Why a request written for `old` would not suit this, if it would not."""


class TableInput(InputKind):
    """The columns of a model that takes a table."""

    numeric_input, is_image = NUMBERS, False

    def __init__(self, inputs: list[Input]) -> None:
        self.inputs = inputs
        self.numbers = [column for column in inputs if column.type not in STRING_TYPES]
        self.strings = [column for column in inputs if column.type in STRING_TYPES]

    @property
    def shown_shape(self) -> tuple[int, ...]:
        return (len(self.inputs),)

    @cached_property
    def array_shapes(self) -> set[tuple[int, ...]]:
        return {self.shown_shape} if all(column.type == "number" for column in self.inputs) else set()

    @cached_property
    def column_names(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [column.range or (-math.inf, math.inf) for column in self.numbers]

    def to_columns(self, batch: Batch, cells: CellWriter) -> dict[str, list[Any]]:
        """The batch's columns by name, in the order of the inputs."""
        columns = {
            column.name: cells(column, batch[part][:, position])
            for part, group in ((NUMBERS, self.numbers), (STRINGS, self.strings))
            for position, column in enumerate(group)
        }
        return {name: columns[name] for name in self.column_names}

    def to_rows(self, batch: Batch, cells: CellWriter) -> list[dict[str, Any]]:
        columns = self.to_columns(batch, cells)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def breaking_change(self, old: InputKind) -> str | None:
        if not isinstance(old, TableInput):
            return "it does not take images of the same shape"
        now, before = ([(column.name, column.type) for column in each.inputs] for each in (self, old))
        if changed := {name for name, _ in set(now) ^ set(before)}:
            return f"these inputs are new, gone or of another type: {listing(sorted(changed))}"
        return "its inputs are in another order" if now != before else None


class ImageInput(Record, InputKind):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """Height, width and channels."""
    pixel_range: tuple[float, float]
    """Black and white in the training data's units; a picture file's are mapped onto them."""
    columns: list[str] | None = None
    """The columns that held the pixels, row by row, if the training file was a table."""
    contrast: float | None = None
    """How much lighter the training images' middle is than their border, as a share of the pixel range,
    where nearly all of them agree on the sign."""
    holes: bool = Field(False, exclude_if=lambda holes: not holes)
    """Whether a pixel may be missing. It is then NaN, and so are a picture file's transparent ones."""

    numeric_input: ClassVar[str] = IMAGES
    is_image: ClassVar[bool] = True

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """Grey images are shown with no channel axis."""
        return self.shape[:2] if self.shape[2] == 1 else self.shape

    @property
    def array_shapes(self) -> set[tuple[int, ...]]:
        return {self.shape, self.shown_shape, (self.row_size,)}

    @property
    def column_names(self) -> list[str]:
        return self.columns or []

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [self.pixel_range]

    def in_same_units(self, pixel_range: tuple[float, float]) -> bool:
        """Whether pixels that run over that range are in the units of these."""
        ratio = (pixel_range[1] - pixel_range[0]) / (self.pixel_range[1] - self.pixel_range[0])
        return 1 / _OTHER_UNITS <= ratio <= _OTHER_UNITS

    def to_rows(self, batch: Batch, cells: CellWriter) -> Array:
        return batch[IMAGES].reshape(-1, *self.shown_shape)

    def breaking_change(self, old: InputKind) -> str | None:
        if not isinstance(old, ImageInput) or (self.shape, self.columns) != (old.shape, old.columns):
            return "it does not take images of the same shape"
        if old.holes and not self.holes:
            return "it does not take images with holes"
        if self.in_same_units(old.pixel_range):
            return None
        (low, high), (old_low, old_high) = self.pixel_range, old.pixel_range
        return f"its pixels run from {low:g} to {high:g}, not from {old_low:g} to {old_high:g}"


class Signature(Record):
    inputs: list[Input] = Field(default_factory=list)
    """A table's columns, in the order of a row sent as a list. Empty for images."""
    image: ImageInput | None = None
    unnamed: bool = Field(False, exclude_if=lambda unnamed: not unnamed)
    """Whether the columns' names are made up, so that a table of the same width is read by position."""
    reading: Reading = Reading()

    @cached_property
    def table(self) -> TableInput:
        """The columns, of which a model of images has none."""
        return TableInput(self.inputs)

    @property
    def kind(self) -> InputKind:
        return self.image or self.table

    @property
    def numbers(self) -> list[Input]:
        return self.table.numbers

    @property
    def strings(self) -> list[Input]:
        return self.table.strings

    def is_date(self, column: Input) -> bool:
        """Whether a column holds dates, and not times of day alone."""
        return column.type == "datetime" and column.name not in self.reading.times
