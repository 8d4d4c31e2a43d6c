"""The spreadsheet formats other than xlsx, and codes that a number format pads with zeros."""

import io
import struct

import pytest
import xlwt

from modelkiln.models.common.errors import TooLarge, Unreadable
from support.files import cells, ods, read, refusal, score, signature_of, warned, zipped

ROWS = [(2134, 7), (10115, 8), (501, 9)]


def as_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sales")
    for row, values in enumerate([("zip", "n"), *ROWS], 1):
        sheet.write(row, 1, values[0], xlwt.easyxf(num_format_str="00000"))
        sheet.write(row, 2, values[1])
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_ods():
    def cell(value, shown):
        kind = "string" if isinstance(value, str) else f'float" office:value="{value}'
        return f'<table:table-cell office:value-type="{kind}"><text:p>{shown}</text:p></table:table-cell>'

    rows = [cell("zip", "zip") + cell("n", "n"), *(cell(code, f"{code:05}") + cell(n, n) for code, n in ROWS)]
    gap = '<table:table-cell table:number-columns-repeated="2"/>'
    above = f'<table:table-row table:number-rows-repeated="3">{gap}</table:table-row>'
    return ods(above + "".join(f"<table:table-row>{gap}{row}</table:table-row>" for row in rows))


def record(kind, content=b""):
    assert len(content) < 128
    return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(content)]) + content


def wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def as_xlsb(more=b""):
    """The fewest records of [MS-XLSB] that make a workbook."""
    sheet = record(0x81) + record(0x94, struct.pack("<4I", 0, 3, 0, 1)) + record(0x91)
    for row, values in enumerate([("zip", "n"), *ROWS]):
        sheet += record(0, struct.pack("<I", row) + bytes(13))
        for column, value in enumerate(values):
            place = struct.pack("<II", column, column == 0)
            sheet += record(5, place + struct.pack("<d", value)) if row else record(6, place + wide(value))
    styles = record(0x267, struct.pack("<I", 1)) + record(0x2C, struct.pack("<H", 164) + wide("00000"))
    styles += record(0x269, struct.pack("<I", 2))
    styles += b"".join(record(0x2F, struct.pack("<HH", 0, format) + bytes(12)) for format in (0, 164))
    return zipped(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": '<Relationships><Relationship Id="rId1" Target="xl/workbook.bin" Type="http://'
            'schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
            "xl/workbook.bin": record(0x9C, bytes(8) + wide("rId1") + wide("Sales"))
            + record(0x90)
            + record(0x84),
            "xl/_rels/workbook.bin.rels": '<Relationships><Relationship Id="rId1" Type="http://schemas.'
            'openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/sheet1.bin"/>'
            "</Relationships>",
            "xl/styles.bin": styles,
            "xl/worksheets/sheet1.bin": sheet + more + record(0x92),
        }
    )


@pytest.mark.parametrize("save", [as_xls, as_ods, as_xlsb])
def test_padded_codes_keep_their_zeros(save):
    assert cells(read(save())) == {"zip": ["02134", "10115", "00501"], "n": [7, 8, 9]}


def test_an_xls_whose_formats_cannot_be_read_says_so(monkeypatch):
    monkeypatch.setattr("xlrd.open_workbook", lambda **_: 1 / 0)
    assert "02134" in warned(read(as_xls()))["unread_formats"]


def test_a_model_that_learned_codes_without_zeros_gets_them_so():
    signature = signature_of(read("zip,n\n2134,1\n10115,2\n501,3\n", types={"zip": "category"}), "n")
    assert score(signature, as_xls()) == {"strings": [["2134"], ["10115"], ["501"]]}


def test_an_xlsb_sheet_is_measured_before_it_is_laid_out():
    far = record(0, struct.pack("<I", 1_000_000) + bytes(13)) + record(5, struct.pack("<IId", 16_000, 0, 1))
    with refusal("max_unpacked_bytes", kind=TooLarge):
        read(as_xlsb(far))
    with refusal("damaged", kind=Unreadable):
        read(as_xlsb(record(5, b"\0")))
