"""Spreadsheets: xlsx, xls and ods."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any
from xml.parsers import expat

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from modelkiln.models.common.errors import (
    Invalid,
    KilnError,
    Notice,
    Unreadable,
    did_you_mean,
    listing,
    quote,
)
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.data.formats import xlsb
from modelkiln.models.data.formats.archives import open_member
from modelkiln.models.data.formats.excel_formats import column_number, restore_zeros
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.limits import check_decoded_size, check_width
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, drop_empty_rows, no_rows
from modelkiln.models.data.text.header import find_layout, skipped_warning
from modelkiln.models.data.text.row_kinds import SAMPLE_ROWS, Sample, is_value
from modelkiln.models.data.values.cells import NO_VALUE, as_text

_CELL_BYTES = 64
"""The memory of a cell in calamine's grid and then in Python's lists."""
_LONGEST_COVER = 30
_COLUMN_LETTERS = re.compile(rb"""\sr=["']([A-Za-z]+)\d+["'][^>]*(?<!/)>""")
_ROW_NUMBER = re.compile(rb"""\sr=["'][A-Za-z]+(\d{1,12})["'][^>]*(?<!/)>""")
_UNCALCULATED = re.compile(rb'(?<!t="str")><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>)')


def _check_sizes(archive: zipfile.ZipFile, limits: Limits) -> list[Notice]:
    """Refuse sheets past the limits before calamine, which fills a sheet's whole rectangle, opens them."""
    uncalculated = False
    for member in archive.infolist():
        with open_member(archive, member) as stream:
            if member.filename == "content.xml":
                _check_ods(stream, limits)
            elif "worksheets/" in member.filename and member.filename.endswith(".bin"):
                _check_xlsb(stream, limits)
            elif "worksheets/" in member.filename:
                uncalculated |= _check_xlsx(stream, limits)
            while stream.read(4 * MIB):
                pass
    message = "Some formulas have no stored result, and count as blank. Open the workbook and save it again."
    return [Notice(code="uncalculated_formulas", message=message)] if uncalculated else []


def _check_xlsx(sheet: IO[bytes], limits: Limits) -> bool:
    """Check a sheet's size, and return whether it has formulas with no stored result."""
    rows, columns, tail, uncalculated = 0, 0, b"", False
    while chunk := sheet.read(4 * MIB):
        chunk, tail = tail + chunk, chunk[-200:]
        rows = max([rows, *map(int, set(_ROW_NUMBER.findall(chunk)))])
        columns = max([columns, *map(column_number, set(_COLUMN_LETTERS.findall(chunk)))])
        check_decoded_size(_CELL_BYTES * rows * columns, limits)
        uncalculated |= b"</f>" in chunk and _UNCALCULATED.search(chunk) is not None
    return uncalculated


def _check_xlsb(sheet: IO[bytes], limits: Limits) -> None:
    rows = columns = 0
    with _refuse_if_damaged():
        for row, column, _ in xlsb.cells(sheet):
            if row >= rows or column >= columns:
                rows, columns = max(rows, row + 1), max(columns, column + 1)
                check_decoded_size(_CELL_BYTES * rows * columns, limits)


def _check_ods(content: IO[bytes], limits: Limits) -> None:
    """Check each sheet's size. One element may stand for any number of rows or cells."""
    rows = cells = widest = 0

    def count(element: str, attributes: dict[str, str]) -> None:
        nonlocal rows, cells, widest
        if element == "table:table-row":
            rows, cells = rows + abs(int(attributes.get("table:number-rows-repeated", 1))), 0
        elif element == "table:table":
            rows = widest = 0
        elif element.endswith("table-cell"):
            cells += abs(int(attributes.get("table:number-columns-repeated", 1)))
            if any(name.startswith(("office:", "table:formula")) for name in attributes):
                widest = max(widest, cells)
                check_decoded_size(_CELL_BYTES * rows * widest, limits)

    parser = expat.ParserCreate()
    parser.StartElementHandler = count
    with _refuse_if_damaged():
        parser.ParseFile(content)


def read_workbook(stream: IO[bytes], context: ReadContext, archive: zipfile.ZipFile | None = None) -> RawData:
    """Read one sheet. `archive` is the same file as a zip, unless it is xls."""
    formula_warnings = _check_sizes(archive, context.limits) if archive else []
    stream.seek(0)
    with _refuse_if_damaged(), CalamineWorkbook.from_filelike(stream) as workbook:
        sheet, warnings = _choose_sheet(workbook, context)
        check_width(sheet.width, context.limits)
        check_decoded_size(_CELL_BYTES * sheet.height * sheet.width, context.limits)
        rows: list[list[Any]] = sheet.to_python()
        warnings += restore_zeros(rows, sheet.start or (0, 0), sheet.name, archive or stream, context)
        _fill_merged(rows, sheet)
    sample_rows = max(12, min(SAMPLE_ROWS, 50_000 // max(1, sheet.width)))
    sample = Sample([list(map(as_text, row)) for row in rows[:sample_rows]], context)
    layout = find_layout(sample)
    rows = rows[layout.start :]
    tail = [list(map(as_text, row)) for row in rows[-20:]]
    footer = sample.footer(tail)
    if len(rows) == footer:
        raise no_rows(f"The sheet {quote(sheet.name)}")
    columns = []
    for position, cells in enumerate(zip(*rows[: len(rows) - footer], strict=True)):
        columns.append(RawColumn.of(layout.names[position], [None if cell == "" else cell for cell in cells]))
        columns[-1].unnamed = layout.unnamed(position)
    warnings += layout.warnings + skipped_warning(
        tail[len(tail) - footer :], "of notes or totals below the table"
    )
    warnings += formula_warnings
    return drop_empty_rows(RawData(columns, headed=layout.header is not None, warnings=warnings), context)


@contextmanager
def _refuse_if_damaged() -> Iterator[None]:
    try:
        yield
    except (KilnError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is no `Exception`.
        raise Unreadable(
            "The spreadsheet cannot be opened: it is damaged, cut off or has a password. Save it again as "
            "xlsx or CSV."
        ) from error


def _choose_sheet(workbook: CalamineWorkbook, context: ReadContext) -> tuple[CalamineSheet, list[Notice]]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    trained = context.trained.options.sheet
    if wanted := context.options.sheet or (trained if trained in names else None):
        if wanted not in names:
            raise Invalid(
                f"The workbook has no `sheet` {quote(wanted)}; it has {listing(names)}."
                + did_you_mean(wanted, names)
            )
        return workbook.get_sheet_by_name(wanted), []
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    best, best_rank = None, None
    for name in visible:
        sheet = workbook.get_sheet_by_name(name)
        rank = (_looks_like_table(sheet, context), min(sheet.height, sheet.width) > 1, sheet.height)
        if best_rank is None or rank > best_rank:
            best, best_rank = sheet, rank
        if rank[0]:
            break
    if best is None:
        raise no_rows("The workbook")
    others = [name for name in visible if name != best.name and workbook.get_sheet_by_name(name).height]
    message = f"Read the sheet {quote(best.name)}, and not {listing(others)}. Set `sheet` to read another."
    return best, [Notice(code="several_sheets", message=message)] if others else []


def _looks_like_table(sheet: CalamineSheet, context: ReadContext) -> bool:
    """Whether a sheet has the model's columns or, for training, is more than a short cover page."""
    if sheet.width > context.limits.max_columns:
        return True
    rows = [list(map(as_text, row)) for row in sheet.to_python(nrows=_LONGEST_COVER)]
    if known := {folded(name) for name in context.inputs if not name.startswith("column_")}:
        return any(2 * len(known.intersection(map(folded, row))) > len(known) for row in rows)
    if min(sheet.height, sheet.width) < 2:
        return False
    columns = ([c for c in cells if c.lower() not in NO_VALUE][1:] for cells in zip(*rows, strict=True))
    return sheet.height > _LONGEST_COVER or any(
        len(cells) >= len(rows) // 4 and sum(map(is_value, cells)) > 0.75 * len(cells) for cells in columns
    )


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """Copy a cell that is merged down a column to each of its rows. One merged across is a heading."""
    top, left = sheet.start or (0, 0)
    for (first, column), (last, right) in sheet.merged_cell_ranges or ():
        at = column - left
        if column == right and first >= top and 0 <= at < sheet.width:
            for row in range(first - top + 1, min(last - top + 1, len(rows))):
                if rows[row][at] != "" or rows[row - 1][at] == "":
                    break
                rows[row][at] = rows[row - 1][at]
