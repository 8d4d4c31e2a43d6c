"""A file in chunks gives what it gives whole."""

import gzip
import io
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.chunks import read_dataset_in_chunks, read_file_in_chunks
from modelkiln.models.data.formats import parquet
from modelkiln.models.data.raw.source import InMemory
from modelkiln.models.data.read import read_dataset, read_inputs
from modelkiln.models.data.text import csv_rows
from modelkiln.models.dataset.storage import save_dataset

TYPES = {"size": "number", "day": "datetime", "kind": "category"}
SIGNATURE = Signature(inputs=[Input(name=name, type=kind) for name, kind in TYPES.items()])
HEADER = "id,size,day,kind"
PLAIN = [f"r{row},{row}.125,2026-01-05,a" for row in range(12)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 60)
    monkeypatch.setattr(parquet, "_CHUNK_ROWS", 5)


class Chunks(list):
    restart, add = list.clear, list.append


def in_chunks(content, skip=False):
    chunks = Chunks()
    warnings = read_file_in_chunks(
        InMemory(content), SIGNATURE, Limits(), chunks, options=ReadOptions(), keep=["id"], skip=skip
    )
    assert len(chunks) > 1
    ids = [cell for chunk in chunks for cell in chunk.kept["id"]]
    faults = {chunk.kept["id"][row]: fault for chunk in chunks for row, fault in chunk.faults.items()}
    return join_batches([chunk.batch for chunk in chunks]), ids, warnings, faults


def csv(lines):
    return "\n".join([HEADER, *lines, ""]).encode()


def assert_as_whole(content):
    warnings = []
    try:
        batch, kept = read_inputs(
            [InMemory(content)], SIGNATURE, Limits(), options=ReadOptions(), keep=["id"], warnings=warnings
        )
    except Invalid:
        with pytest.raises(Invalid):
            in_chunks(content)
        return None
    np.testing.assert_equal(in_chunks(content), (batch, kept["id"], warnings, {}))
    return batch


SIZES = st.sampled_from(["1", "2.5", "1.234", '"1,234"', '"1,234.5"', "", "NA", "007"])
DAYS = st.sampled_from(["2026-01-05", "03/04/2026", "25/04/2026", ""])
KINDS = st.sampled_from(["a", "7", '"two\nlines"', ""])
LINES = st.tuples(st.just("x"), SIZES, DAYS, KINDS).map(",".join) | st.sampled_from([",,,", "", HEADER])


@settings(max_examples=15)
@given(st.lists(LINES, max_size=25))
def test_any_lines(lines):
    assert_as_whole(csv(PLAIN + lines))


def test_a_late_row_settles_the_early_ones():
    early = [f"r{row},1.234,03/04/2026,a" for row in range(12)]
    numbers = assert_as_whole(csv([*early, 'late,"2.345,5",25/04/2026,a']))["numbers"]
    assert numbers[0].tolist() == [1234, np.datetime64("2026-04-03", "s").astype(int)]


def test_only_the_empty_rows_at_the_end_get_no_answer():
    batch = assert_as_whole(gzip.compress(csv(PLAIN + [",,,"] * 40 + PLAIN + [",,,"] * 40)))
    assert len(batch["numbers"]) == 64


def test_parquet():
    pl.read_csv(csv(PLAIN), try_parse_dates=True).write_parquet(file := io.BytesIO())
    assert len(assert_as_whole(file.getvalue())["numbers"]) == 12


def test_an_error_names_the_row_of_the_file():
    with pytest.raises(Invalid, match="In row 12, column 'size': 'soon' is not a number"):
        in_chunks(csv([*PLAIN, "bad,soon,2026-01-05,a", *PLAIN]))


def test_skipping_loses_the_bad_rows_alone():
    bad = ["cell,soon,2026-01-05,a", "wide,1,2026-01-05,a,b"]
    batch, ids, _, faults = in_chunks(csv([*PLAIN, *bad, *PLAIN]), skip=True)
    assert (faults["cell"].column, "has 5 cells" in faults["wide"].message, len(faults)) == ("size", True, 2)
    assert ids[11:15] == ["r11", "cell", "wide", "r0"]
    np.testing.assert_equal(batch["numbers"][:12], batch["numbers"][14:])


def test_a_stored_dataset_whose_column_holds_words(tmp_path):
    words = [f"w{row},word {row},2026-01-05,b" for row in range(6)]
    dataset = read_dataset(
        InMemory(csv(PLAIN + words)),
        labels=None,
        options=ReadOptions(types={"size": "category"}),
        limits=Limits(),
    )
    save_dataset(dataset, tmp_path / "dataset")
    read = partial(read_dataset_in_chunks, tmp_path / "dataset", SIGNATURE, chunk_rows=5, keep=["id", "day"])
    with pytest.raises(Invalid, match="In row 12, column 'size'"):
        read(Chunks(), skip=False)
    read(chunks := Chunks(), skip=True)
    assert [list(chunk.faults) for chunk in chunks] == [[], [], [2, 3, 4], [0, 1, 2]]
    assert chunks[1].batch["numbers"][:, 0].tolist() == [row + 0.125 for row in range(5, 10)]
    assert (chunks[3].kept["id"][0], chunks[0].kept["day"][0]) == ("w3", "2026-01-05T00:00:00Z")
