"""Inputs past a limit are refused with the setting's name."""

import gzip
import io
import struct
import zlib

import numpy as np
import openpyxl
import pytest

from modelkiln.models.common.errors import TooLarge, Unreadable
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.formats.npy_idx import load_npy
from support.files import idx, ods, parquet, picture, read, refusal, xlsx, zipped
from support.service import npy, npz

WIDE = {
    "csv": "a,b,c,d\n1,2,3,4\n",
    "json": '[{"a": 1, "b": 2}, {"c": 3, "d": 4}]',
    "libsvm": "1 1:1 4:1\n",
    "npy": npy(np.eye(4)),
    "xlsx": xlsx([list("abcd"), [1, 2, 3, 4]]),
    "parquet": parquet(dict.fromkeys("abcd", 1)),
}
LONG = {
    "gzip": gzip.compress(b"x\n" + b"1\n" * 60_000),
    "zip": zipped({"t.csv": "x\n" + "1\n" * 60_000}),
    "npz": npz(x=np.zeros((5000, 4))),
    "csv": "a,b\n" + "1,2\n" * 7000,
    "libsvm": "1 1:1 5000:1\n" * 3,
    "parquet": parquet({"x": np.zeros(20_000)}),
    "pictures": zipped({f"{name}.png": picture(np.zeros((250, 250))) for name in "ab"}),
}


@pytest.mark.parametrize("format", WIDE)
def test_columns(format):
    assert read(WIDE[format], limits={"max_columns": 4}).rows
    with refusal("`max_columns`", kind=TooLarge):
        read(WIDE[format], limits={"max_columns": 3})


@pytest.mark.parametrize("format", LONG)
def test_unpacked_size(format):
    with refusal("`max_unpacked_bytes`", kind=TooLarge):
        read(LONG[format], limits={"max_unpacked_bytes": 100_000})


def test_archive_members():
    with refusal("`max_archive_members`", kind=TooLarge):
        read(zipped(dict.fromkeys("abcd", "")), limits={"max_archive_members": 3})


def test_a_spreadsheet_with_two_far_cells_is_refused_before_its_grid_is_made():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(file := io.BytesIO())
    with refusal("`max_unpacked_bytes`", kind=TooLarge):
        read(file.getvalue())


def test_a_spreadsheet_that_repeats_one_cell_is_refused_before_its_grid_is_made():
    cell = (
        '<table:table-cell office:value-type="float" office:value="1" table:number-columns-repeated="9000"/>'
    )
    with refusal("`max_unpacked_bytes`", kind=TooLarge):
        read(ods(f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'))


def test_a_picture_is_refused_by_its_header():
    png = bytearray(picture(np.zeros((1, 1))))
    png[16:24] = struct.pack(">II", 8000, 7000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with refusal("'a/big.png'", "`max_image_pixels`", kind=TooLarge):
        read(zipped({"a/big.png": bytes(png)}))


def test_an_array_is_not_allocated_on_its_header_alone():
    with refusal("cut off", kind=Unreadable):
        load_npy(npy(np.zeros((9, 9))).replace(b"(9, 9), }      ", b"(9999, 9999), }"), Limits())
    with refusal(kind=TooLarge):
        read(idx(np.zeros((1, 1, 1)))[:4] + b"\xff" * 12)


def test_json_depth():
    assert parse_json(b"[" * 64 + b"]" * 64, Limits())
    assert parse_json(b'["\\"' + b"[" * 100 + b'", "\\\\"]', Limits()) == ['"' + "[" * 100, "\\"]
    for text in b"[" * 65 + b"]" * 65, b'{"a":' * 100_000:
        with refusal("`max_json_depth`", kind=TooLarge):
            parse_json(text, Limits())
