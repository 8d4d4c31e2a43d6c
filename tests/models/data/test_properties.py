"""Generated tables read back as they were written, and no bytes raise anything but a KilnError."""

import contextlib
import csv
import gzip
import io
import json
from datetime import date
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from modelkiln.models.common.errors import KilnError, TooLarge
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.data.text import csv_rows as blocks
from modelkiln.models.dataset.storage import summarise
from support.files import (
    cells,
    idx,
    lists,
    parquet,
    picture,
    read,
    score,
    seconds,
    signature_of,
    xlsx,
    zipped,
)
from support.service import npy, npz

WORDS = ["Köln", "a, b", 'say "x"', "x;y", "two\nlines", "NA", "a|b", "#1", "New York", "@x", "€uro", "Total"]
# Each column starts with a value that settles how it is written.
KINDS = [
    (12.25, st.integers(-(10**9), 10**9).map(lambda cents: cents / 100)),
    (1_234_567, st.integers(-9999, 99_999)),
    ("Bonn", st.sampled_from(WORDS)),
    ("02134", st.sampled_from(["2134", "007", "10115"])),
    (True, st.booleans()),
    (date(2026, 4, 23), st.dates(date(1970, 1, 1), date(2025, 12, 31))),
]
NAMES = ["size", "Größe (m²)", "a, b", "price €", "x", "the town", "y_2", "note"]


@st.composite
def tables(draw):
    """Columns by name. The first is a number that is never missing, so that no row is empty."""
    height, names = draw(st.integers(0, 12)), draw(st.permutations(NAMES))
    kinds = [
        (first, st.none() | rest)
        for first, rest in draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=5))
    ]
    columns = [
        [first, *draw(st.lists(rest, min_size=height, max_size=height))] for first, rest in [KINDS[0], *kinds]
    ]
    return dict(draw(st.permutations(list(zip(names, columns, strict=False)))))


def rows_of(table):
    return [list(row) for row in zip(*table.values(), strict=True)]


def expected(table):
    def meaning(value, first):
        if isinstance(value, date):
            return seconds(value.year, value.month, value.day)
        return "" if value is None and isinstance(first, str) else value

    return {name: [meaning(value, column[0]) for value in column] for name, column in table.items()}


@st.composite
def as_text(draw, table):
    def choose(*choices):
        return draw(st.sampled_from(choices))

    marks, numbers = choose({}, str.maketrans(".,", ",.")), choose("{}", "{:,}", "{:,} €")
    dates, truth = choose("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %y"), choose("false true", "No Yes")
    if any(set(column) <= {True, None} for column in table.values()):
        truth = "false true"  # Yes without No is a category
    absent, padding = choose("", "NA", "?", " "), choose("{}", " {} ")

    def written(value, first):
        if value is None or isinstance(value, str):
            return value or ("" if isinstance(first, str) else absent)
        if isinstance(value, bool):
            return truth.split()[value]
        return f"{value:{dates}}" if isinstance(value, date) else numbers.format(value).translate(marks)

    firsts, empty = rows_of(table)[0], [""] * len(table)
    rows = [
        list(table),
        *([padding.format(text) for text in map(written, row, firsts)] for row in rows_of(table)),
    ]
    rows = (
        choose([], [["Sales report"], []], [["Sales report", *empty[1:]], empty])
        + rows
        + choose([], [empty, []])
    )
    dialect = {"delimiter": choose(*",;\t|"), "quoting": choose(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)}
    csv.writer(file := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    text = file.getvalue().replace("\n", choose("\n", "\r\n", "\r"))
    return choose(bytes, gzip.compress)(text.encode(choose("utf-8", "utf-8-sig", "utf-16", "cp1252")))


@given(tables(), st.data(), st.sampled_from([1, 60, 10**6]))
def test_a_table_reads_the_same_however_its_text_was_saved(table, data, block_bytes):
    with mock.patch.object(blocks, "BLOCK_BYTES", block_bytes):
        assert cells(read(data.draw(as_text(table)))) == expected(table)


@settings(max_examples=15)
@given(tables())
def test_every_format_trains_and_scores_alike(table):
    records = json.dumps([dict(zip(table, row, strict=True)) for row in rows_of(table)], default=str)
    signature = signature_of(read(records))
    batch = lists(RowDecoder(signature, Limits()).rows(json.loads(records)))
    csv.writer(text := io.StringIO()).writerows([list(table), *rows_of(table)])
    for file in records, text.getvalue(), xlsx([list(table), *rows_of(table)]), parquet(table):
        assert cells(read(file)) == expected(table)
        assert score(signature, file) == batch


TABLE = {"x": [1.5, None], "town": ["Köln", "a"], "day": [date(2026, 4, 23), None]}
SAMPLES = [
    'x,town,day\n1.5,"Köln",2026-04-23\n2,a,\n'.encode(),
    b'[{"x": 1.5, "town": "a", "day": null}]',
    b"1 1:0.5 2:1\n-1 3:2\n",
    gzip.compress(b"x\n1\n", mtime=0),
    npy(np.eye(3)),
    npz(x=np.ones((2, 3, 3)), y=["a", "b"]),
    idx(np.ones((2, 3, 3))),
    xlsx([list(TABLE), *rows_of(TABLE)]),
    parquet(TABLE),
    zipped({"a.png": picture(np.eye(3)), "labels.csv": "a.png,1\n"}, compression=0),
    *(picture(np.eye(3), format) for format in ("PNG", "JPEG", "GIF", "TIFF", "BMP")),
]
SIGNATURES = [signature_of(read(SAMPLES[at])) for at in (0, 2, 6)]
PIECES = [
    *',;\t| \n\n\r"#:-.%$[]{}\0é\ufeff',
    "1",
    "0",
    "1,234",
    "NA",
    "x",
    "town",
    "day",
    "1e999",
    "3/4/26",
    "9" * 400,
]


@st.composite
def damaged(draw):
    file = bytearray(SAMPLES[draw(st.integers(0, len(SAMPLES) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        at, patch = draw(st.integers(0, len(file))), draw(st.binary(max_size=4))
        file[at : at + draw(st.sampled_from([len(patch), len(patch), 0, len(file)]))] = patch
    return bytes(file)


@settings(max_examples=150)
@given(
    st.one_of(st.binary(), damaged(), st.lists(st.sampled_from(PIECES), max_size=40).map("".join)),
    st.integers(0, 2),
)
def test_any_bytes_give_data_or_a_refusal(file, model):
    with contextlib.suppress(KilnError):
        assert summarise(read(file)).rows > 0
    with contextlib.suppress(KilnError):
        assert all(score(SIGNATURES[model], file).values())
    with contextlib.suppress(KilnError):
        RowDecoder(SIGNATURES[model], Limits()).array(
            load_npy(file if isinstance(file, bytes) else b"", Limits())
        )


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(PIECES)
KEYS = st.sampled_from(["x", "town", "day", "b64", "", '"[{\\'])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))


@settings(max_examples=80)
@given(st.lists(VALUES | st.lists(SCALARS, min_size=3, max_size=3), max_size=3), st.integers(0, 2))
def test_any_json_gives_data_or_a_refusal(rows, model):
    with contextlib.suppress(KilnError):
        assert {len(values) for values in RowDecoder(SIGNATURES[model], Limits()).rows(rows).values()} == {
            len(rows)
        }
    with contextlib.suppress(KilnError):
        summarise(read(json.dumps(rows)))


def depth(value):
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(inner, list) else 0


@given(VALUES, st.integers(1, 3))
def test_the_depth_of_json_is_measured_exactly(value, limit):
    refused = False
    try:
        parse_json(json.dumps(value).encode(), Limits(max_json_depth=limit))
    except KilnError as error:
        refused = isinstance(error, TooLarge)
    assert refused == (depth(value) > limit)
