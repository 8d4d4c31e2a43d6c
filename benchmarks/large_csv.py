"""A large CSV to a served logistic model, against pandas with scikit-learn.

    python benchmarks/large_csv.py [--rows 1000000] [--repeats 3]

The file has 29 columns of numbers and a label. modelkiln is timed from the start of the upload to its first
prediction, on a service that is already up. The peer is a script that reads the file, holds out a fifth,
standardises, fits and scores both parts; it is timed once its imports are done. Memory is the peak of the
summed proportional set size of the whole process tree (Linux), idle processes and libraries included. It is
taken in a run of its own, since sampling it slows the processes down.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from server import running_service, train

FEATURES = 29
PEER = """
import sys, time
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

start = time.perf_counter()
x = pd.read_csv(sys.argv[1])
y = x.pop("y")
x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x_train, y_train)
model.score(x_train, y_train)
accuracy = model.score(x_test, y_test)
print(time.perf_counter() - start, accuracy)
"""


def write_table(path, rows):
    random = np.random.default_rng(0)
    weights, x = random.normal(size=FEATURES), random.normal(size=(rows, FEATURES))
    y = x @ weights + random.logistic(size=rows) > 0
    pl.DataFrame(x).with_columns(y=y.astype(int)).write_csv(path, float_precision=6)


def peak_megabytes(pid, work, interval=0.05):
    """Of a process and its descendants, while `work` runs."""
    root, peak = psutil.Process(pid), 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while not wait([running], timeout=interval).done:
            with contextlib.suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in tree))
    running.result()
    return peak / 1e6


@contextlib.contextmanager
def peer(path):
    """The process to watch, and the work, which gives its seconds and its accuracy."""
    with subprocess.Popen([sys.executable, "-c", PEER, path], stdout=subprocess.PIPE) as script:
        yield script.pid, lambda: [float(word) for word in script.communicate()[0].split()]


@contextlib.contextmanager
def modelkiln(path, client, small):
    def work(table=path):
        start, fields = time.perf_counter(), {"model": "m", "target": "y", "algorithm": "logistic"}
        with table.open("rb") as file:
            job = train(client, files={"file": file}, data=fields)
        client.post("/predict", json={"model": "m", "inputs": [[0] * FEATURES]}).raise_for_status()
        return time.perf_counter() - start, job["metrics"]["test"]["accuracy"]

    work(small)  # which waits for the imports of the service's processes
    yield client.pid, work


def measure(sides, repeats):
    """Each side's median seconds, its accuracy and its peak megabytes. The sides take turns."""
    runs, peaks = [[] for _ in sides], []
    for side in sides:
        with side() as (pid, work):
            peaks.append(peak_megabytes(pid, work))
    for _ in range(repeats):
        for side, results in zip(sides, runs, strict=True):
            with side() as (_, work):
                results.append(work())
    return np.column_stack([np.median(runs, axis=1), peaks])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'median of ' + str(arguments.repeats):<34}{'seconds':>9}{'peak MB':>9}{'accuracy':>10}")
    with tempfile.TemporaryDirectory() as folder, running_service() as client:
        path, small = Path(folder, "large.csv"), Path(folder, "small.csv")
        write_table(small, 200)
        for rows in arguments.rows // 4, arguments.rows:
            write_table(path, rows)
            sides = [partial(peer, path), partial(modelkiln, path, client, small)]
            theirs, ours = measure(sides, arguments.repeats)
            for name, (seconds, accuracy, memory) in ("pandas, scikit-learn", theirs), ("modelkiln", ours):
                print(f"{rows:>11,}  {name:<21}{seconds:>9.2f}{memory:>9.0f}{accuracy:>10.4f}")
            print(f"{'':>13}{'ratio':<21}{ours[0] / theirs[0]:>9.2f}{ours[2] / theirs[2]:>9.2f}", flush=True)


if __name__ == "__main__":
    main()
