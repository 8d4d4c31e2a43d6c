"""The ids by which an outcome finds its answer, in one spelling however a file or a program wrote them."""

import re
from collections.abc import Sequence

from modelkiln.models.common.errors import Fault, invalid_rows, quote
from modelkiln.models.data.values.cells import BadCell, as_text, canonical
from modelkiln.models.data.values.numbers import EXACT_INTEGERS

MAX_ID_LENGTH = 256
_WHOLE_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def read_id(cell: object) -> str:
    """A cell as an id. 7590, "7590", 7590.0 and "7590.0" are one id, and "07590" is another."""
    if isinstance(cell, str):
        text = cell.strip()
        if "." in text and (whole := _WHOLE_AS_FLOAT.fullmatch(text)):
            text = whole[1]
        elif not text.isascii():
            text = canonical(text)
            if _SURROGATE.search(text):
                raise BadCell("The id holds half of a character, which cannot be stored.")
    elif type(cell) is int:
        text = str(cell)
    elif isinstance(cell, bool | list | dict):
        raise BadCell(f"An id is a string or a number, and {quote(cell)} is neither.")
    elif isinstance(cell, float) and abs(cell) >= EXACT_INTEGERS:
        raise BadCell(f"{cell!r} is too large to be exact, as an id must be. Send it as a string.")
    else:
        text = as_text(cell)
    if not text:
        raise BadCell("The id is blank. Give every row one.")
    if len(text) > MAX_ID_LENGTH:
        raise BadCell(f"The id is longer than {MAX_ID_LENGTH} characters.")
    return text


def read_ids(cells: Sequence[object], column: str) -> list[str]:
    """A column's cells as ids."""
    ids: list[str] = []
    try:
        ids.extend(map(read_id, cells))
    except BadCell as error:  # `ids` holds those before the bad one
        raise invalid_rows([Fault(row=len(ids), column=column, message=str(error))]) from None
    return ids


def bad_ids(cells: Sequence[object], column: str) -> dict[int, Fault]:
    """The cells of a column that are no ids, by their positions."""
    faults = {}
    for row, cell in enumerate(cells):
        try:
            read_id(cell)
        except BadCell as error:
            faults[row] = Fault(column=column, message=str(error))
    return faults
