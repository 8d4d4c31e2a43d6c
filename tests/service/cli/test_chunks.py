"""A file that is scored in chunks gets the answers of the same file sent whole."""

import csv
import gzip
import io
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits

from support.files import parquet, xlsx
from support.graphs import graph, publish
from support.service import Service, npy, table

HEADER = ["id", "size", "when", "at", "town", "paid"]
TOWNS = ["Köln", "Bad\nEms", 'the "old", town', "@Mainz", "007"]
ROWS = [
    [
        f"{i:03}",
        None if i == 4 else -200.0 if i == 5 else 1.125 + i if i < 22 else 2.5,
        datetime(1969, 3, 1, 8) + timedelta(days=i % 12 + 40 * (i == 22)),
        f"{i:02}:30:00",
        "Atlantis" if i == 17 else None if i == 6 else TOWNS[i % 5],
        ["yes", "no", None][i % 3],
    ]
    for i in range(23)
]


def as_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def german(rows):
    """Only the last row shows that the comma is a decimal mark, and that the day comes first."""
    return [
        [row[0], str(row[1] or "").replace(".", ","), f"{row[2]:%d/%m/%Y %H:%M}", *row[3:]] for row in rows
    ]


SAVED = {
    "plain": as_csv([HEADER, *ROWS]).encode(),
    "title": as_csv([["Sales, spring"], [], HEADER, *ROWS, [], []]).encode("utf-8-sig"),
    "no header": as_csv(ROWS).encode(),
    "german": as_csv([HEADER, *german(ROWS)], ";").encode("cp1252"),
    "utf-16": as_csv([HEADER, *ROWS], "\t").encode("utf-16"),
    "gzip": gzip.compress(as_csv([HEADER, *ROWS]).encode()),
    "xlsx": xlsx([["Sales"], [], HEADER, *ROWS]),
    "parquet": parquet(dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))),
    "json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], default=str).encode(),
}


@pytest.fixture(scope="module")
def sales(api):
    rows = [[*row, "=ab"[i % 3]] for i, row in enumerate(ROWS * 2) if row[4] != "Atlantis"]
    file = as_csv([[*HEADER, "y"], *rows]).encode()
    fields = {"features": HEADER[1:], "missing": ["-200"], "target": "y"}
    return api.train(file, model="cli-sales", algorithm="logistic", **fields)["model"]


def to_nine_places(text):
    """The last digits of a sum may depend on how many rows are run at once."""
    return json.loads(text, parse_float=lambda number: round(float(number), 9))


@pytest.mark.parametrize("saved", SAVED)
def test_however_the_file_was_saved(run, api, sales, saved):
    Path("file").write_bytes(SAVED[saved])
    whole = api.http.post(f"/predict?model={sales}&keep=id,town&scores=true", files={"file": SAVED[saved]})
    chunks = run(f"predict file -m {sales} --keep id,town --scores --piece-rows 5 --json")
    assert to_nine_places(chunks.stdout) == to_nine_places(whole.text)
    assert whole.json()["kept"]["id"] == [row[0] for row in ROWS]
    assert "unseen_category" in [warning["code"] for warning in whole.json()["warnings"]]


def test_csv_has_one_header_and_the_same_cells_and_warnings(run, sales):
    Path("file").write_bytes(SAVED["title"])
    command = f"predict file -m {sales} --keep town --keep when -o"
    assert run(command, "whole.csv").stderr == run(command, "chunks.csv", "--piece-rows", "4").stderr != ""
    whole, chunks = (
        pl.read_csv(name).with_columns(pl.col(float).round(9)) for name in ("whole.csv", "chunks.csv")
    )
    assert chunks.equals(whole)
    assert chunks["town"][:4].to_list() == [*TOWNS[:3], "'@Mainz"]


def test_a_fault_is_named_by_its_row_in_the_file(run, plane):
    Path("file").write_text("x0,x1,x2\n" + "1,2,3\n" * 30 + "1,two,3\n1,too,3\n")
    result = run(f"predict file -m {plane} --piece-rows 4", code=1)
    assert result.stderr == run(f"predict file -m {plane}", code=1).stderr
    assert ("In row 30, column 'x1'" in result.stderr, "row 31, column 'x1'" in result.stderr) == (True, True)
    assert result.stdout == ""


def test_chunks_shrink_until_the_server_takes_them(run, api, plane):
    Path("file").write_text("x0,x1,x2\n" + "".join(f"{i},0,0\n" for i in range(100_001)))
    with Service(api.data_dir.parent, "--no-worker", max_body_bytes=200_000) as strict:
        answer = json.loads(run(f"predict file -m {plane} --json --url {strict.url}").stdout)
    np.testing.assert_allclose(answer["predictions"], range(100_001), atol=1e-6)


def test_images_and_reconstructions(run, api, digits):
    Path("images").write_bytes(npy(load_digits().images[:10]))
    command = f"predict images -m {digits} --json"
    whole, chunks = (json.loads(run(command + flags).stdout) for flags in ("", " --piece-rows 3"))
    assert chunks["predictions"] == whole["predictions"]
    np.testing.assert_allclose(chunks["probabilities"], whole["probabilities"], atol=1e-6)

    rows = table(np.random.default_rng(0).normal(size=(10, 3)))
    api.train(rows=rows, model="cli-pca", algorithm="pca", params={"components": 2})
    Path("rows").write_text(json.dumps(rows))
    command = "project rows -m cli-pca --reconstruct --json"
    whole, chunks = (to_nine_places(run(command + flags).stdout) for flags in ("", " --piece-rows 3"))
    assert chunks == whole
    assert list(chunks["reconstructions"][9]) == ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    ("text", "file"),
    [
        (
            "(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Neg(x) z = Abs(x) }",
            "1,2\n3,-4\n5,6",
        ),
        (
            "(int64[n] age, string[n] town) => (int64[n] y, string[n] z) { y = Neg(age) z = Identity(town) }",
            "town,age\nBonn,3\nKöln,4\nEms,5",
        ),
        ("(float[n, 2, 2] x) => (float[n, 2, 2] y) { y = Neg(x) }", np.arange(12.0).reshape(3, 2, 2)),
        ("(float[n, 1] x) => (float[n, 1] y) { y = Softmax <axis = 0> (x) }", "x\n1\n2\n3"),
    ],
    ids=["further outputs", "several inputs", "tensors", "rows that affect each other"],
)
def test_foreign_graphs(run, api, text, file):
    model = publish(api, "cli-foreign", graph(text))
    Path("file").write_bytes(file.encode() if isinstance(file, str) else npy(file))
    for command in f"predict file -m {model}", f"predict file -m {model} --json":
        whole, chunks = (run(command + flags).stdout for flags in ("", " --piece-rows 2"))
        read = json.loads if command.endswith("json") else str
        assert read(chunks) == read(whole)


def test_a_graph_too_large_for_an_example_is_scored_in_chunks(run, api):
    text = """(float[n, 150, 150] x) => (float[n] y) <int64[2] axes = {1, 2}> {
        y = ReduceMax <keepdims = 0> (x, axes) }"""
    model = publish(api, "cli-large-rows", graph(text))
    Path("file").write_bytes(npy(np.arange(3.0)[:, None, None] * np.ones((150, 150))))
    assert json.loads(run(f"predict file -m {model} --json --piece-rows 2").stdout)["predictions"] == [
        0,
        1,
        2,
    ]


def test_a_sorted_file_in_chunks_is_no_drift(run, api):
    x = np.random.default_rng(0).normal(size=(2000, 1))
    model = api.train(rows=table(x, x[:, 0]), algorithm="least_squares", target="y")["model"]
    Path("file").write_bytes(npy(np.sort(x, axis=0)))
    assert "Cannot tell yet" in run(f"models drift {model}").stdout
    run(f"predict file -m {model} --piece-rows 600")
    assert "show no drift" in run(f"models drift {model}").stdout
