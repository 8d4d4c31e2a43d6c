"""Formats other than delimited text and pictures."""

import gzip
import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pytest

from modelkiln.models.common.errors import Unreadable
from support.files import cells, idx, ods, parquet, read, refusal, seconds, types, warned, xlsx, zipped
from support.service import npy, npz

COLUMNS = {"x": [1.5, None, 3], "zip": ["02134", "10115", "NA"], "paid": [True, False, True]}
ROWS = [list(row) for row in zip(*COLUMNS.values(), strict=True)]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
SAVED = {
    "records": json.dumps(RECORDS),
    "indented UTF-16": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "lines": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "gzipped lines": gzip.compress("\r\n".join(map(json.dumps, RECORDS)).encode()),
    "wrapped": json.dumps({"count": 3, "items": RECORDS}),
    "columns": json.dumps(COLUMNS),
    "pandas' default": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "pandas' split": json.dumps({"columns": list(COLUMNS), "index": [0, 1, 2], "data": ROWS}),
    "xlsx": xlsx([list(COLUMNS), *ROWS]),
    "xlsx with a title": xlsx([["Orders"], [], [None, *COLUMNS], *([None, *row] for row in ROWS)]),
    "parquet": parquet(COLUMNS),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_in_every_format(way):
    dataset = read(SAVED[way])
    assert cells(dataset) == COLUMNS
    assert list(types(dataset).values()) == ["number", "category", "boolean"]


def test_json_rows_may_lack_keys_and_nested_values_are_left_out():
    dataset = read('[{"a": 1, "tags": [1]}, {"b": "x", "a": "2.5"}]')
    assert cells(dataset) == {"a": [1, 2.5], "b": ["", "x"]}
    assert "'tags'" in warned(dataset)["nested_column"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": 1}\n{"a": 2}\n{"a": \n', "line 3"),
        ('[{"a": NaN}]', "null"),
        ('[{"a": 1}, 5]', "row 1"),
        ("[]", "no rows"),
        ('// exported\n[\n{"a": 1,\n"b": 2}\n]', "JSON"),
        ('```json\n{"a": 1}\n{"a": 2}\n```', "JSON"),
    ],
)
def test_wrong_json(text, words):
    with refusal(words):
        read(text)


def test_a_spreadsheet_keeps_dates_and_times():
    dataset = read(xlsx([["d", "t"], [date(2026, 4, 3), time(18, 30)], [datetime(2026, 4, 3, 6), None]]))
    assert cells(dataset) == {"d": [seconds(2026, 4, 3), seconds(2026, 4, 3, 6)], "t": [66600, None]}


def test_the_sheet_with_the_table_is_read_unless_another_is_named():
    book = xlsx(Cover=[["About this file"]], Sales=[["a", "b"], [1, 2]], Costs=[["c", "d"], [3, 4]])
    assert cells(read(book)) == {"a": [1], "b": [2]}
    assert "'Costs'" in warned(read(book))["several_sheets"]
    assert cells(read(book, sheet="Costs")) == {"c": [3], "d": [4]}
    with refusal("Did you mean 'Costs'"):
        read(book, sheet="cost")


def test_ods():
    name = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    twice = (
        '<table:table-cell office:value-type="float" office:value="1.5" table:number-columns-repeated="2"/>'
    )
    padding = '<table:table-cell table:number-columns-repeated="16382"/>'
    rows = f"<table:table-row>{name('a')}{name('b')}{padding}</table:table-row>"
    rows += f'<table:table-row table:number-rows-repeated="2">{twice}{padding}</table:table-row>'
    rows += f'<table:table-row table:number-rows-repeated="1048570">{padding}</table:table-row>'
    assert cells(read(ods(rows))) == {"a": [1.5, 1.5], "b": [1.5, 1.5]}


def test_parquet_types():
    columns = {
        "when": [datetime(2026, 4, 3, 6, tzinfo=UTC), None],
        "day": [date(2026, 4, 3), None],
        "cost": [Decimal("0.10"), None],
        "single": np.float32([0.1, 2]),
    }
    assert cells(read(parquet(columns))) == {
        "when": [seconds(2026, 4, 3, 6), None],
        "day": [seconds(2026, 4, 3), None],
        "cost": [0.1, None],
        "single": [0.1, 2],
    }
    assert cells(read(parquet(columns), types={"when": "category"}))["when"] == ["2026-04-03 06:00:00", ""]


def test_libsvm():
    dataset = read("+1 1:0.5 3:2 # a comment\n-1 qid:4 2:1e-1\n-1\n")
    assert dataset.label == "label"
    assert cells(dataset) == {
        "label": [1, -1, -1],
        "column_1": [0.5, 0, 0],
        "column_2": [0, 0.1, 0],
        "column_3": [2, 0, 0],
    }
    assert list(cells(read("1 0:5 1:6\n"))) == ["label", "column_0", "column_1"]
    with refusal("row 1", "'2:x'"):
        read("1 1:1 2:2\n1 1:1 2:x\n")


def test_arrays_are_tables_or_images_by_their_axes():
    table = read(npz(X=np.asfortranarray([[1, 2], [3, 4]]), y=["a", "b"]))
    assert (cells(table), table.label) == (
        {"column_1": [1, 3], "column_2": [2, 4], "label": ["a", "b"]},
        "label",
    )
    assert cells(read(npy(np.array([(1, "a")], [("n", "i4"), ("s", "U1")])))) == {"n": [1], "s": ["a"]}
    pixels = np.arange(2 * 5 * 6 * 3).reshape(2, 5, 6, 3)
    for saved in pixels, pixels.transpose(0, 3, 1, 2):
        np.testing.assert_array_equal(read(npz(images=saved, labels=[0, 1])).images, pixels)
    assert read(npy(pixels[..., 0] / 177)).pixel_range == (0, 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_idx_pair(pack):
    pixels = np.arange(200, 224).reshape(2, 3, 4)
    dataset = read(pack(idx(pixels)), pack(idx([7, 9])))
    np.testing.assert_array_equal(dataset.images[..., 0], pixels)
    assert (cells(dataset), dataset.pixel_range) == ({"label": [7, 9]}, (0, 255))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([npy(np.array([{}], object))], "pickled"),
        ([npz(a=[1], b=[2])], "`x`"),
        ([npz(x=np.eye(3), y=[1, 2])], "3 rows but 2 labels"),
        ([npz(x=np.eye(3), y=np.eye(3))], "argmax"),
        ([npy(np.zeros((2, 2, 2, 2, 2)))], "shape"),
        ([npy(np.zeros((0, 3)))], "no rows"),
        ([npy(np.zeros((2, 2), complex))], "complex"),
        ([npy(np.full((2, 3, 3), np.nan))], "NaN"),
        ([npy([[1, np.inf]])], "column_2"),
        ([idx([1, 2]), idx(np.zeros((2, 3, 3)))], "swapped"),
        ([zipped({"a.csv": "x\n1", "b.csv": "x\n2"})], "single table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_arrays_and_archives(files, words):
    with refusal(words):
        read(*files)


WHOLE = {
    "npy": npy(np.eye(9)),
    "npz": npz(x=np.eye(9)),
    "idx": idx(np.ones((9, 3, 3))),
    **{way: SAVED[way] for way in ("xlsx", "parquet", "gzipped lines")},
}


@pytest.mark.parametrize("format", WHOLE)
def test_a_cut_off_file(format):
    with refusal("cut off", kind=Unreadable):
        read(WHOLE[format][:-20])


def test_a_cell_merged_down_a_column_holds_for_its_rows():
    workbook = openpyxl.Workbook()
    for row in [], [None, "town", "x"], [None, "Bonn", 1], [None, None, 2], [None, None, 3], [None, "Ulm", 4]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save(file := io.BytesIO())
    assert cells(read(file.getvalue()))["town"] == ["Bonn", "Bonn", "", "Ulm"]


def test_formulas_that_were_never_calculated_are_pointed_out():
    assert "uncalculated_formulas" in warned(read(xlsx([["a", "b"], [1, "=A2*2"], [2, 4]])))


def test_a_cover_page_of_details_is_passed_over():
    cover = [["Author", "Ann"], ["Saved", date(2026, 4, 3)], ["Source", "Survey"], ["Rows", 2]]
    assert cells(read(xlsx(About=cover, Data=[["a", "b"], [1, 2], [3, 4]]))) == {"a": [1, 3], "b": [2, 4]}


def test_a_number_formatted_as_a_code_keeps_its_zeros():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row, cell_values in enumerate([("zip", "n"), (2134, 1), (10115, 2)], 3):
        sheet.cell(row, 2, cell_values[0]).number_format = "00000"
        sheet.cell(row, 3, cell_values[1]).number_format = "0.00"
    book.save(file := io.BytesIO())
    assert cells(read(file.getvalue())) == {"zip": ["02134", "10115"], "n": [1, 2]}
