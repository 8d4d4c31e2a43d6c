"""How a file is to be read: what the user settled, and what training found."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from modelkiln.models.common.types import ColumnType, Record, Strict

Mark = Literal[".", ","]


class ReadOptions(Strict):
    """The form fields that settle what a file leaves open."""

    delimiter: str | None = Field(None, min_length=1, max_length=8)
    """The character between cells."""
    quote: Literal['"', "'", "none"] | None = None
    """The character around cells, or `none` where quotes are only characters."""
    decimal: Mark | None = None
    """The decimal mark."""
    encoding: str | None = Field(None, max_length=40)
    """The text encoding, where it is not Unicode and is guessed wrongly."""
    header: bool | None = None
    """Whether a row of column names comes first."""
    sheet: str | None = None
    """The name of the sheet to read in a workbook."""
    day_first: bool | None = None
    """Whether 03/04/2026 is the third of April."""
    year_first: bool | None = None
    """Whether 26-04-03 is in 2026."""
    latest_year: int | None = Field(None, ge=100, le=9999)
    """The latest year that two digits may mean: with 2030, 31 is 1931."""
    missing: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default_factory=list)
    """Values that stand for a missing one, such as `["-200"]`."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
    """The types of columns, by name."""

    def refuse_for_stored_data(self) -> None:
        """Raise, as a validator does, if a request for a dataset that was read long ago sets any of these."""
        if late := self.model_fields_set & ReadOptions.model_fields.keys():
            raise ValueError(f"`{min(late)}` says how to read a file. Send it with the upload to /datasets")


def read_options(fields: ReadOptions) -> ReadOptions:
    """The options for reading a file, from a request that has other fields too."""
    return ReadOptions(**fields.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True))


class Notation(Record):
    """How a column writes its values. The defaults are those of a column that has no entry."""

    latest_year: int = 2068
    """The latest year that two digits mean."""
    year_first: bool | None = False
    """Whether 26-04-03 is in 2026; None if the column did not show it."""
    duration: Literal["h:mm", "m:ss"] | None = None
    """What 27:30 means, in a column of durations."""
    bounds: bool = False
    """Whether `<0.5` and `>100` stand among its numbers."""
    truths: bool = Field(False, exclude_if=lambda truths: not truths)
    """Whether true and false may stand for 1 and 0, as an imported model's column may have been boolean."""
    composed: bool = False
    """Whether its free text is read with accents joined to their letters (NFC), and with plain spaces."""


class Reading(Record):
    """How the training file was read. It is kept with the model, for the files and rows that it scores."""

    options: ReadOptions = ReadOptions()
    columns: list[str] = Field(default_factory=list)
    """All the file's columns in order, for files without a header."""
    target: str | None = None
    """The column that the model predicts, which a file without a header may leave out."""
    beside_inputs: list[str] = Field(default_factory=list)
    """Further columns that such a file may leave out: several targets, and the weight."""
    delimiter: str | None = None
    """The one that was found. A file with another was saved another way, so its decimal mark may differ."""
    code_page: str | None = None
    """The encoding that was guessed, if the file was not Unicode."""
    decimal: Mark | None = None
    """The file's decimal mark, if its numbers showed one."""
    decimals: dict[str, Mark] = Field(default_factory=dict)
    """The marks of the columns that differ from the file's or that separate thousands."""
    day_first: dict[str, bool] = Field(default_factory=dict)
    """The day order of the date columns that showed one."""
    strays: dict[str, list[str]] = Field(default_factory=dict)
    """The few words among a column's numbers or dates, which were read as missing."""
    times: list[str] = Field(default_factory=list)
    """The date columns that hold a time of day alone."""
    notations: dict[str, Notation] = Field(default_factory=dict)
    """How the columns write their values, where that is not the default."""
    index_base: Literal[0, 1] | None = None
    """The first index of a LIBSVM file. Index i is always `column_i`, and `columns` gives the width."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width of the dataset's images, which a model may have shrunk."""
    pictures: bool = False
    """Whether the images came from picture files, stretched to that size, and not from arrays."""

    @field_validator("options", mode="before")
    @classmethod
    def _drop_unknown_options(cls, options: Any) -> Any:
        """`ReadOptions` refuses a user's unknown field, but stored ones may be from a later release."""
        if not isinstance(options, dict):
            return options
        return {name: value for name, value in options.items() if name in ReadOptions.model_fields}
