"""Training beside the same work done directly with pandas and scikit-learn, on generated tables.

python benchmarks/training.py [graph] [small] [logistic] [svm] [pca] [--rounds 3]
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import polars as pl
import psutil
from server import running_service, train
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from modelkiln.models.artifact.manifest import METADATA_KEY, Manifest
from modelkiln.models.artifact.runtime import Runtime

USUAL_SIZES = {"logistic": (100_000, 30), "svm": (2_000, 30), "pca": (10_000, 100)}
COMPONENTS = 10
MB = 1e6


def write_table(folder, rows, columns, classes=2):
    x, y = make_classification(rows, columns, n_informative=10, n_classes=classes, random_state=0)
    path = Path(folder, f"{rows}x{columns}x{classes}.csv")
    pl.DataFrame(x).with_columns(y=y).write_csv(path, float_precision=6)
    return path


def by_the_service(client, algorithm, path, **fields):
    """From the upload's first byte to the version being served."""
    if algorithm == "pca":
        fields["params"] = f'{{"components": {COMPONENTS}}}'
    with path.open("rb") as file:
        form = {"model": algorithm, "algorithm": algorithm, "target": "y", "promote": "always"} | fields
        return train(client, files={"file": file}, data=form)


def directly(algorithm, path):
    """The SVM is left uncalibrated here, so this side does less than a job."""
    x = pd.read_csv(path)
    y = x.pop("y")
    if algorithm == "pca":
        pca = PCA(COMPONENTS).fit(x)
        return metrics.root_mean_squared_error(x, pca.inverse_transform(pca.transform(x)))
    train_x, test_x, train_y, test_y = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    model = make_pipeline(StandardScaler(), SVC() if algorithm == "svm" else LogisticRegression())
    model.fit(train_x, train_y)
    return [model.score(train_x, train_y), model.score(test_x, test_y)]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def memory(pid):
    """The proportional set size of a process and its descendants: shared pages count once."""
    total = 0
    for process in psutil.Process(pid), *psutil.Process(pid).children(recursive=True):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:  # it has just ended
            continue
    return total


def peak_memory(pid, work):
    """Looking slows the work down, so this is a run of its own."""
    worker, peak = threading.Thread(target=work), 0
    worker.start()
    while worker.is_alive():
        peak = max(peak, memory(pid))
        time.sleep(0.005)
    return peak


def compare_jobs(algorithm, path, warm_up, rounds):
    """Each side starts afresh, and does one small fit before it is measured."""
    with (
        running_service() as client,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as library,
    ):
        sides = {
            client.pid: lambda file=path: by_the_service(client, algorithm, file),
            library.submit(os.getpid).result(): lambda file=path: library.submit(
                directly, algorithm, file
            ).result(),
        }
        growth = []
        for pid, work in sides.items():
            work(warm_up)
            idle = memory(pid)
            growth.append(peak_memory(pid, work) - idle)
        times = [[seconds(work) for work in sides.values()] for _ in range(rounds)]
    job, direct = np.median(times, axis=0)
    print(
        f"{algorithm} on {path.stem}: job {job:.2f} s, direct {direct:.2f} s; "
        f"peak memory above idle {growth[0] / MB:.0f} MB against {growth[1] / MB:.0f} MB"
    )


def compare_graph(client, folder, classes, rounds):
    """The published file in one thread, against the scaler and the `SVC` that the same rows give."""
    path = write_table(folder, 6000, 30, classes)
    table = pd.read_csv(path)
    y, x = table.pop("y").to_numpy(), np.ascontiguousarray(table)
    pd.read_csv(path, nrows=5000).to_csv(path, index=False)
    job = by_the_service(client, "svm", path, test_size="0")
    file = client.get(f"/models/svm/versions/{job['version']}/artifact").raise_for_status().content
    properties = {each.key: each.value for each in onnx.load_from_string(file).metadata_props}
    runtime = Runtime(file, row_bytes=Manifest.model_validate_json(properties[METADATA_KEY]).row_bytes)
    scaler = StandardScaler().fit(x[:5000])
    machine, rows = SVC().fit(scaler.transform(x[:5000]), y[:5000]), x[5000:]
    scaled = scaler.transform(rows)
    labels = copy.copy(machine).set_params(break_ties=True).predict(scaled)  # as the graph does, but slower
    agreement = np.mean(runtime.run({"numbers": rows})["prediction"] == labels)
    sides = lambda: runtime.run({"numbers": rows}), lambda: machine.predict(scaled)
    graph, library = np.median([[seconds(work) for work in sides] for _ in range(7 * rounds)], axis=0)
    print(
        f"RBF graph, {classes} classes, {len(machine.support_)} vectors, 1,000 rows: "
        f"{graph * 1000:.2f} ms against {library * 1000:.1f} ms, {library / graph:.1f} times; "
        f"{agreement:.1%} of the labels agree"
    )


def time_small_table(client, path, rounds):
    def train_and_predict():
        by_the_service(client, "logistic", path)
        client.post("/predict", json={"model": "logistic", "inputs": [[0] * 20]}).raise_for_status()

    first, *later = (seconds(train_and_predict) for _ in range(rounds + 1))
    usual = statistics.median(later)
    print(
        f"300 rows to a first prediction: {usual:.2f} s; "
        f"{first:.2f} s for the first job, sent the moment that the service is ready"
    )


def main():
    everything = ["small", "graph", *USUAL_SIZES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(everything)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(everything):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        small = write_table(folder, 300, 20)
        for part in options.parts or everything:
            if part in USUAL_SIZES:
                rows, columns = USUAL_SIZES[part]
                for factor in 1, 10:
                    compare_jobs(part, write_table(folder, factor * rows, columns), small, options.rounds)
                continue
            with running_service() as client:
                if part == "small":
                    time_small_table(client, small, options.rounds)
                    continue
                for classes in 2, 10:
                    compare_graph(client, folder, classes, options.rounds)


if __name__ == "__main__":
    main()
