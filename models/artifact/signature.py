"""What a model takes, and how that is laid out as the inputs of its ONNX graph.

A table is `numbers`, float64 (n, k), with its number, boolean and date columns in order, and `strings`
(n, m) with the others; an input with no columns is left out. Images are `images`, float32 (n, h, w, c).
"""

from functools import cached_property

from pydantic import Field, PositiveInt

from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.common.types import ColumnType, Strict

NUMBERS, STRINGS, IMAGES = "numbers", "strings", "images"
STRING_TYPES = ("category", "text")


class Input(Strict):
    name: str
    type: ColumnType
    categories: list[str] | None = None
    """The categories that the model tells apart; "" is the missing one."""
    range: tuple[float, float] | None = None
    """Bounds on the training values of a number or a date."""
    unused: bool = Field(False, exclude_if=lambda unused: not unused)
    """Whether the model ignores it. It is an input because the version before took it, and is optional."""


class ImageInput(Strict):
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """Height, width and channels."""
    pixel_range: tuple[float, float]
    """Black and white in the training data's units; a picture file's are mapped onto them."""
    columns: list[str] | None = None
    """The columns that held the pixels, row by row, if the training file was a table."""
    contrast: float | None = None
    """How much lighter the training images' middle is than their border, as a share of the pixel range,
    where nearly all of them agree on the sign."""

    @property
    def shown_shape(self) -> tuple[int, ...]:
        """The shape that users see: grey images have no channel axis."""
        return self.shape[:2] if self.shape[2] == 1 else self.shape


class Signature(Strict):
    inputs: list[Input] = Field(default_factory=list)
    """A table's columns, in the order of a row sent as a list. Empty for images."""
    image: ImageInput | None = None
    unnamed: bool = Field(False, exclude_if=lambda unnamed: not unnamed)
    """Whether the columns' names are made up, so that a table of the same width is read by position."""
    reading: Reading = Reading()

    @cached_property
    def numbers(self) -> list[Input]:
        return [column for column in self.inputs if column.type not in STRING_TYPES]

    @cached_property
    def strings(self) -> list[Input]:
        return [column for column in self.inputs if column.type in STRING_TYPES]

    def is_date(self, column: Input) -> bool:
        """Whether a column holds dates, and not times of day alone."""
        return column.type == "datetime" and column.name not in self.reading.times
