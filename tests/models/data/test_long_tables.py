"""A table that is read in chunks is stored as it would be if it were read whole."""

import gzip
import io

import numpy as np
import polars as pl
import pytest

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Invalid, TooLarge
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.conversion import convert
from modelkiln.models.data.formats import parquet
from modelkiln.models.data.infer import digest
from modelkiln.models.data.raw.table import RawColumn, RawData
from modelkiln.models.data.text import csv_rows
from modelkiln.models.dataset import running_summary
from modelkiln.models.dataset.storage import FIRST_LINE_OF_CHUNKS, load_dataset, load_in_chunks

ROWS, LATE = 3000, 2777
AMOUNTS = [f"{row * 37 % 1009}.5" for row in range(ROWS)]


def but_late(cells, **late):
    """The cells, with `_0` in the row LATE, `_1` in the next, and so on."""
    return cells[:LATE] + list(late.values()) + cells[LATE + len(late) :]


COLUMNS = {
    "a code with a leading zero": but_late([str(row % 900 + 100) for row in range(ROWS)], _0="007"),
    "words among numbers": but_late(AMOUNTS, _0="NA", _1="broken", _2="lost"),
    "numbers that turn into words": AMOUNTS[:2000] + [f"state {chr(97 + row % 26)}" for row in range(1000)],
    "a late day that settles the order": but_late(
        [f"0{row % 9 + 1}/03/2026" for row in range(ROWS)], _0="25/03/2026"
    ),
    "a late decimal comma": but_late([f"{row % 9 + 1},{row % 900 + 100}" for row in range(ROWS)], _0="2,5"),
    "one date that is written out": but_late(
        [f"2026-01-{row % 28 + 1:02}" for row in range(ROWS)], _0="3 May 2026"
    ),
    "sorted booleans": ["No"] * LATE + ["Yes"] * (ROWS - LATE),
    "a third answer": but_late(["No", "Yes"] * (ROWS // 2), _0="Maybe"),
    "a column that starts empty": [""] * LATE + ["red"] * (ROWS - LATE),
    "a placeholder": but_late(AMOUNTS, _0="-9999"),
    "free text": [f"the {row}th remark of many words" for row in range(ROWS)],
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(parquet, "_CHUNK_ROWS", 700)
    monkeypatch.setattr(digest, "SAMPLE_BYTES", 8000)


@pytest.fixture
def stored(tmp_path):
    def store(file, **limits):
        (upload := tmp_path / "upload").write_bytes(file)
        to = tmp_path / ("chunks" if limits else "whole")
        return to, convert(upload, to, labels=None, options=ReadOptions(), limits=Limits(**limits))

    return store


def as_csv(cells):
    return ("n\tcell\n" + "".join(f"{row}\t{cell}\n" for row, cell in enumerate(cells))).encode()


def assert_alike(stored, file):
    (whole, expected), (chunks, summary) = stored(file), stored(file, max_whole_bytes=1)
    assert chunks.read_bytes().startswith(FIRST_LINE_OF_CHUNKS)
    found, wanted = load_dataset(chunks), load_dataset(whole)
    np.testing.assert_equal(list(map(vars, found.columns)), list(map(vars, wanted.columns)))
    assert found.reading == wanted.reading
    assert [(w.code, w.column) for w in found.warnings] == [(w.code, w.column) for w in wanted.warnings]
    unlike = {"warnings": True, "memory_bytes": True, "columns": {"__all__": {"distribution"}}}
    assert summary.model_dump(exclude=unlike) == expected.model_dump(exclude=unlike)
    for column in summary.columns:
        assert sum(each.rows for each in column.distribution) == summary.rows - column.missing
    assert sum(chunk.rows for chunk in load_in_chunks(chunks, 100)) == wanted.rows
    return found


@pytest.mark.parametrize("case", COLUMNS)
def test_what_a_column_shows_late_holds_for_all_of_it(stored, case):
    assert_alike(stored, as_csv(COLUMNS[case]))


def test_empty_rows_repeated_headers_and_a_code_page(stored):
    half = "n;town\n" + "".join(f"{row},5;Köln\n;\n" for row in range(ROWS))
    assert assert_alike(stored, gzip.compress((half * 2).encode("cp1252"))).rows == 2 * ROWS


def test_parquet(stored):
    table = pl.DataFrame(
        {
            "flag": [None] * 1000 + [True, False] * 1000,
            "id": but_late(list(range(ROWS)), _0=2**60),
            "day": np.datetime64("2026-01-01") + np.arange(ROWS),
            "code": [str(row % 3) for row in range(ROWS)],
            "nested": [[1]] * ROWS,
        }
    )
    table.write_parquet(file := io.BytesIO(), row_group_size=1000)
    assert_alike(stored, file.getvalue())


def test_rows_are_named_by_their_place_in_the_file(stored):
    _, summary = stored(as_csv(but_late(AMOUNTS, _0="broken")), max_whole_bytes=1)
    assert f"first in row {LATE}" in summary.warnings[0].message
    with pytest.raises(Invalid) as refusal:
        stored(as_csv(but_late(AMOUNTS, _0="1e999")), max_whole_bytes=1)
    assert refusal.value.faults[0].row == LATE


def test_a_row_of_totals_stays_marked(stored):
    path, _ = stored(as_csv([*AMOUNTS, "Total"]), max_whole_bytes=1)
    assert load_dataset(path).marked_totals == [ROWS]


def test_very_many_distinct_values_are_estimated(stored, monkeypatch):
    monkeypatch.setattr(running_summary, "MAX_HASHES", 400)
    _, summary = stored(as_csv(AMOUNTS), max_whole_bytes=1)
    assert [column.distinct for column in summary.columns] == [ROWS, pytest.approx(1009, rel=0.15)]


def test_a_wide_tables_digest_stays_short_and_has_a_value_of_each_column(monkeypatch):
    monkeypatch.setattr(digest, "RANGED_COLUMNS", 2)
    x, kept = np.random.default_rng(0).normal(size=(2000, 300)), digest.Digest(Limits())
    x[:-1, -1] = np.nan
    kept.takes(2**40)
    for chunk in np.split(x, 20):
        kept.add(RawData([RawColumn(str(at), values) for at, values in enumerate(chunk.T)]))
    table = kept.table(RawData([]))
    assert table.rows < 130
    assert table.columns[-1].values[-1] == x[-1, -1]


def test_the_limit_of_a_long_table(stored):
    with pytest.raises(TooLarge, match="max_table_bytes"):
        stored(as_csv(AMOUNTS), max_whole_bytes=1, max_table_bytes=16 * ROWS - 1)
