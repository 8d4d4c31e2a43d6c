"""The one number format that changes a cell's meaning: `00000`, which shows 2134 as the code 02134.

calamine gives no formats, so each kind of workbook is asked for them in its own way.
"""

import io
import re
import zipfile
from collections.abc import Callable
from typing import IO, Any
from xml.parsers import expat

import xlrd

from modelkiln.models.common.errors import Notice
from modelkiln.models.data.formats import xlsb
from modelkiln.models.data.formats.archives import open_member
from modelkiln.models.data.raw.table import ReadContext

_PADDED = re.compile(r"(0{2,30})(?:;.*)?")
_ADDRESS = re.compile(r"([A-Z]{1,3})(\d{1,9})")
_SHOWN_PADDED = re.compile(r"0\d{1,29}", re.ASCII)
Pad = Callable[[int, int, int], None]
"""Takes a cell's row and column, counted from 0, and the digits that it shows."""
Visitor = Callable[[str, dict[str, str]], None]


def column_number(letters: bytes) -> int:
    """The number of a column such as AB, where A is 1."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[:8].upper()[::-1]))


def restore_zeros(
    rows: list[list[Any]],
    start: tuple[int, int],
    sheet: str,
    book: zipfile.ZipFile | IO[bytes],
    context: ReadContext,
) -> list[Notice]:
    """Spell out the padded numbers in `rows`, whose first cell lies at `start`, counted from 0."""
    inputs = context.signature.inputs if context.signature else []
    known = {category for column in inputs for category in column.categories or ()}

    def pad(row: int, column: int, width: int) -> None:
        row, at = row - start[0], column - start[1]
        cell = rows[row][at] if 0 <= row < len(rows) and 0 <= at < len(rows[row]) else None
        if type(cell) in (int, float) and cell is not None and cell >= 0 and cell % 1 == 0:
            code = f"{int(cell):0{width}}"
            # A model that learned the code without its zeros gets it so.
            if code in known or str(int(cell)) not in known:
                rows[row][at] = code

    if not isinstance(book, zipfile.ZipFile):
        try:
            _pad_xls(book, sheet, pad)
        except Exception:  # xlrd is stricter than calamine, which has read the values already.
            message = (
                "The workbook's number formats cannot be read, so a code shown as 02134 is read as 2134. If "
                "it has such codes, save it again as xlsx."
            )
            return [Notice(code="unread_formats", message=message)]
    elif "content.xml" in book.namelist():
        _pad_ods(book, sheet, pad)
    elif "xl/workbook.bin" in book.namelist():
        _pad_xlsb(book, sheet, pad)
    else:
        _pad_xlsx(book, sheet, pad)
    return []


def _digits(number_format: str) -> int:
    """How many a format pads to; 0 for any other format."""
    zeros = _PADDED.fullmatch(number_format)
    return len(zeros[1]) if zeros else 0


def _pad_xls(stream: IO[bytes], name: str, pad: Pad) -> None:
    stream.seek(0)
    # On demand, the cells are read a second time only if some style pads.
    with xlrd.open_workbook(
        file_contents=stream.read(),
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
        logfile=io.StringIO(),
    ) as book:
        formats = {key: _digits(each.format_str or "") for key, each in book.format_map.items()}
        if any(widths := [formats.get(style.format_key, 0) for style in book.xf_list]):
            sheet = book.sheet_by_name(name)
            for row in range(sheet.nrows):
                for column in range(sheet.row_len(row)):
                    if width := widths[sheet.cell_xf_index(row, column)]:
                        pad(row, column, width)


def _pad_ods(book: zipfile.ZipFile, sheet: str, pad: Pad) -> None:
    """Pad by the text that each ods cell holds beside its value, so the styles need not be read."""
    table, row, rows, column, columns, is_number = None, 0, 0, 0, 0, False

    def note(element: str, attributes: dict[str, str]) -> None:
        nonlocal table, row, rows, column, columns, is_number
        if element == "table":
            table, row, rows = attributes.get("table:name"), 0, 0
        elif element == "table-row":
            row, rows = row + rows, int(attributes.get("table:number-rows-repeated", 1))
            column = columns = 0
        elif element.endswith("table-cell"):
            column, columns = column + columns, int(attributes.get("table:number-columns-repeated", 1))
            is_number = table == sheet and attributes.get("office:value-type") == "float"

    def shown(text: str) -> None:
        if is_number and _SHOWN_PADDED.fullmatch(text):
            for place in range(rows * columns):
                pad(row + place // columns, column + place % columns, len(text))

    _visit(book, "content.xml", note, shown)


def _pad_xlsb(book: zipfile.ZipFile, sheet: str, pad: Pad) -> None:
    def records(part: str) -> list[tuple[int, bytes]]:
        return list(xlsb.records(io.BytesIO(book.read(part)))) if part in book.namelist() else []

    formats: dict[bytes, int] = {}
    widths: list[int] = []
    for kind, content in records("xl/styles.bin"):
        if kind == xlsb.FORMAT:
            formats[content[:2]] = _digits(xlsb.text_at(content, 2)[0])
        elif kind == xlsb.BEGIN_CELL_STYLES:
            widths.clear()  # those so far were the named styles'
        elif kind == xlsb.STYLE:
            widths.append(formats.get(content[2:4], 0))
    for kind, content in records("xl/workbook.bin") if any(widths) else ():
        link, end = xlsb.text_at(content, 8)
        if kind == xlsb.SHEET and xlsb.text_at(content, end)[0] == sheet:
            with open_member(book, book.getinfo(_linked_part(book, "workbook.bin", link))) as part:
                for row, column, style in xlsb.cells(part):
                    if style < len(widths) and widths[style]:
                        pad(row, column, widths[style])


def _pad_xlsx(book: zipfile.ZipFile, sheet: str, pad: Pad) -> None:
    if not (widths := _padded_styles(book)):
        return

    def note_cell(element: str, attributes: dict[str, str]) -> None:
        width = widths.get(attributes.get("s", "")) if element == "c" else None
        if width and (address := _ADDRESS.fullmatch(attributes.get("r", ""))):
            pad(int(address[2]) - 1, column_number(address[1].encode()) - 1, width)

    def note_sheet(element: str, attributes: dict[str, str]) -> None:
        if element == "sheet" and attributes.get("name") == sheet:
            link = next((value for key, value in attributes.items() if key.endswith(":id")), "")
            _visit(book, _linked_part(book, "workbook.xml", link), note_cell)

    _visit(book, "xl/workbook.xml", note_sheet)


def _padded_styles(book: zipfile.ZipFile) -> dict[str, int]:
    """The digits that each padding style shows, by the style's position."""
    formats: dict[str | None, int] = {}
    widths: dict[str, int] = {}
    position = None

    def note(element: str, attributes: dict[str, str]) -> None:
        nonlocal position
        if element == "numFmt":
            formats[attributes.get("numFmtId", "")] = _digits(attributes.get("formatCode", ""))
        elif element in ("cellXfs", "cellStyleXfs"):
            position = 0 if element == "cellXfs" else None
        elif element == "xf" and position is not None:
            if width := formats.get(attributes.get("numFmtId")):
                widths[str(position)] = width
            position += 1

    _visit(book, "xl/styles.xml", note)
    return widths


def _linked_part(book: zipfile.ZipFile, workbook: str, link: str) -> str:
    targets: dict[str | None, str] = {}
    links = f"xl/_rels/{workbook}.rels"
    _visit(book, links, lambda _, attrs: targets.update({attrs.get("Id"): attrs.get("Target", "")}))
    part = targets.get(link, "")
    return part[1:] if part.startswith("/") else f"xl/{part}"


def _visit(
    book: zipfile.ZipFile, part: str, visitor: Visitor, text: Callable[[str], None] | None = None
) -> None:
    if part in book.namelist():
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = lambda name, attributes: visitor(name.rpartition(":")[2], attributes)
        parser.CharacterDataHandler = text
        with open_member(book, book.getinfo(part)) as stream:
            parser.ParseFile(stream)
