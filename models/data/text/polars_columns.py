"""Columns of text in polars: reading the plain ones in bulk, and handing the rest to the cell reader."""

import numpy as np
import polars as pl

from modelkiln.models.artifact.read_options import Mark
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.table import RawColumn
from modelkiln.models.data.values.cells import NO_VALUE
from modelkiln.models.data.values.numbers import EXACT_INTEGERS

_ISO_DATE = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,6})?Z?)?$"


def parse_plain_numbers(cells: pl.Series, mark: Mark | None) -> tuple[Array, Array, Array]:
    """The cells as numbers; which of them are neither a plain number nor missing; and which are blank.

    With no decimal mark, only whole numbers are plain.
    """
    text = pl.col("text")
    with_point = text.str.replace(",", ".", literal=True) if mark == "," else text
    number = with_point.cast(pl.Float64, strict=False)
    # A leading zero or more digits than a double holds may be a code.
    odd = (text >= "00") & (text < "0:")
    if mark != ".":
        odd |= text.str.contains(".", literal=True)
    frame = pl.DataFrame({"text": cells})
    read = frame.select(number=number, odd=odd.fill_null(False))
    values, is_odd = read["number"].to_numpy(writable=True), read["odd"].to_numpy(writable=True)
    blank = np.zeros(len(values), bool)
    if len(unread := np.flatnonzero(np.isnan(values))):
        trimmed = frame[unread].select(text.str.strip_chars().fill_null(""))
        missing = text.str.to_lowercase().is_in(list(NO_VALUE))
        again = trimmed.select(number=number, odd=odd, blank=text == "", missing=missing)
        values[unread], blank[unread] = again["number"].to_numpy(), again["blank"].to_numpy()
        is_odd[unread] = (again["odd"].to_numpy() | np.isnan(values[unread])) & ~again["missing"].to_numpy()
    if len(huge := np.flatnonzero(np.abs(values) >= EXACT_INTEGERS)):
        is_odd[huge] |= ~cells.gather(huge).str.contains("[.,eE]").to_numpy() | np.isinf(values[huge])
    return values, is_odd, blank


def date_column(name: str, cells: pl.Series) -> RawColumn | None:
    """Parse a column of ISO dates in bulk, or return None if it holds anything else."""
    cells = cells.replace("", None)
    if not all(part.count() and part.str.contains(_ISO_DATE).all() for part in (cells[:100], cells)):
        return None
    try:
        moments = cells.str.strip_suffix("Z").fill_null("NaT").to_numpy().astype("datetime64[us]")
    except ValueError:
        return None
    return RawColumn.from_array(name, moments)


def text_column(name: str, cells: pl.Series, *, quoted: bool = False) -> RawColumn:
    cells = cells.fill_null("")
    distinct = cells.unique(maintain_order=True)
    positions = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return RawColumn(name, positions, distinct.to_list(), quoted=quoted)
