"""A CSV or Parquet file of some gigabytes: the time and the memory to upload it, train on it and score it.

    python benchmarks/long_file.py [--gigabytes 5] [--format csv] [--algorithm logistic] [--fit-gigabytes 4]

The file has an id, a date in rising order, a category, 27 numbers and a label, of which one class has 20
rows. One column of numbers has a word near the end. Memory is the peak of the summed proportional set size of
all the service's processes. The temporary folder needs room for five times the file.
"""

import argparse
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from large_csv import peak_megabytes
from server import running_service, train

FEATURES, PIECE_ROWS, RARE_ROWS = 27, 100_000, 20
ROW_BYTES = {"csv": 290, "parquet": 215}


def piece(number, pieces):
    random, start = np.random.default_rng(number), number * PIECE_ROWS
    x, rows = random.normal(size=(PIECE_ROWS, FEATURES)), np.arange(start, start + PIECE_ROWS)
    labels = np.where(x @ np.linspace(-1, 1, FEATURES) + random.logistic(size=PIECE_ROWS) > 0, "high", "low")
    amounts = x[:, 0].round(2).astype(str)
    if number == pieces // 2:
        labels[:RARE_ROWS] = "rare"
    if number == pieces - 1:
        amounts[-100] = "broken"
    return pl.DataFrame(x).with_columns(
        column_0=amounts,
        id=rows,
        day=np.datetime64("2020-01-01") + rows * 2000 // (pieces * PIECE_ROWS),
        shop=np.array(["north", "south", "east", "west"])[rows % 4],
        y=labels,
    )


def write_file(path, pieces, format):
    """A piece at a time, so that the benchmark itself needs little memory."""
    if format == "csv":
        with path.open("wb") as file:
            for number in range(pieces):
                piece(number, pieces).write_csv(file, include_header=not number, float_precision=6)
        return
    (folder := path.with_name("pieces")).mkdir()
    for number in range(pieces):
        piece(number, pieces).write_parquet(folder / f"{number:06}.parquet")
    pl.scan_parquet(folder / "*.parquet").sink_parquet(path)
    shutil.rmtree(folder)


def upload(client, path, rows):
    with path.open("rb") as file:
        reply = client.post("/datasets", files={"file": file}, data={"name": "long"}, timeout=None)
    dataset = reply.raise_for_status().json()
    assert dataset["rows"] == rows
    return f"{rows:,} rows, {[warning['code'] for warning in dataset['warnings']]}"


def fit(client, algorithm):
    job = train(client, json={"model": "long", "dataset": "long", "target": "y", "algorithm": algorithm})
    learned, tested = job["metrics"]["train"], job["metrics"]["test"]
    assert "rare" in learned["per_class"]
    codes = [warning["code"] for warning in job["warnings"]]
    return f"{learned['rows'] + tested['rows']:,} rows, accuracy {tested['accuracy']:.4f}, {codes}"


def score(client, rows):
    job = client.post("/score", json={"model": "long", "dataset": "long"}).raise_for_status().json()
    while job["status"] in ("queued", "running"):
        job = client.get(f"/jobs/{job['id']}", params={"wait": 600}).json()
    with client.stream("GET", f"/jobs/{job['id']}/result") as result:
        answers = sum(chunk.count(b"\n") for chunk in result.raise_for_status().iter_bytes()) - 1
    assert answers == rows
    return f"{answers:,} answers"


def measure(name, client, step):
    start, said = time.perf_counter(), []
    megabytes = peak_megabytes(client.pid, lambda: said.append(step()), interval=0.5)
    print(f"{name:<8}{time.perf_counter() - start:>7.1f} s{megabytes:>7.0f} MB  {said[0]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--format", choices=list(ROW_BYTES), default="csv")
    parser.add_argument("--algorithm", default="logistic")
    parser.add_argument("--fit-gigabytes", type=float, default=4, help="the memory that a fit may use")
    arguments = parser.parse_args()
    os.environ["MODELKILN_FIT_MEMORY_BYTES"] = str(round(arguments.fit_gigabytes * 2**30))
    pieces = round(arguments.gigabytes * 1e9 / ROW_BYTES[arguments.format] / PIECE_ROWS)
    with tempfile.TemporaryDirectory() as folder, running_service() as client:
        if shutil.disk_usage(folder).free < 5e9 * arguments.gigabytes:
            raise SystemExit(f"{folder} has too little room. Set TMPDIR.")
        path, rows = Path(folder, "long"), pieces * PIECE_ROWS
        write_file(path, pieces, arguments.format)
        print(f"{arguments.format}: {path.stat().st_size / 1e9:.2f} GB")
        measure("idle", client, lambda: time.sleep(1) or "")
        measure("upload", client, partial(upload, client, path, rows))
        measure("train", client, partial(fit, client, arguments.algorithm))
        measure("score", client, partial(score, client, rows))


if __name__ == "__main__":
    main()
