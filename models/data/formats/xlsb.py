"""The records of an xlsb workbook, as far as sizes and number formats need them. calamine reads the values.

The record types and their layouts are those of Microsoft's [MS-XLSB], section 2.4.
"""

import struct
from collections.abc import Iterator
from typing import IO

ROW, FORMAT, STYLE, SHEET, BEGIN_CELL_STYLES = 0x00, 0x2C, 0x2F, 0x9C, 0x269
_CELLS_WITH_VALUES = range(0x02, 0x0C)


def records(part: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each record's type and content. Both the type and the size are written seven bits to a byte."""
    read = part.read

    def number(most_bytes: int) -> int:
        value = 0
        for place in range(most_bytes):
            if not (byte := read(1)):
                return -1
            value |= (byte[0] & 0x7F) << 7 * place
            if byte[0] < 0x80:
                break
        return value

    while (kind := number(2)) >= 0 and (size := number(4)) >= 0:
        yield kind, read(size)


def cells(sheet: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """The row, the column and the style of each cell that has a value, all counted from 0."""
    row = 0
    for kind, content in records(sheet):
        if kind == ROW:
            (row,) = struct.unpack_from("<I", content)
        elif kind in _CELLS_WITH_VALUES:
            column, style = struct.unpack_from("<II", content)
            yield row, column, style & 0xFFFFFF


def text_at(content: bytes, start: int) -> tuple[str, int]:
    """A string, and the position after it."""
    end = start + 4 + 2 * int.from_bytes(content[start : start + 4], "little")
    return content[start + 4 : end].decode("utf-16-le", "replace"), end
