"""A million rows through /score, beside reading and running them in this process.

python benchmarks/scoring.py [--rows 1000000] [--algorithm gradient_boosting] [--trees 100] [--memory]
"""

import argparse
import contextlib
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from onnx import load_model_from_string
from server import running_service, train

from modelkiln.models.artifact.manifest import METADATA_KEY, Manifest
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.resources import cpu_quota
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.data.read import read_inputs

NUMBERS, CATEGORIES, TRAINING_ROWS = 14, 6, 10_000


def make_table(rows):
    """An id, 20 inputs, and a class that depends on them in a way that is not linear."""
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(rows, NUMBERS)).round(3), rng.integers(0, 6, (rows, CATEGORIES))
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:].sum(axis=1) / 4 + (codes[:, 0] < 2)
    names = np.array(["north", "south", "east", "west", "centre", "abroad"])
    return pl.DataFrame(
        {"id": np.char.add("C", np.arange(rows).astype(str))}
        | {f"x{at}": x[:, at] for at in range(NUMBERS)}
        | {f"c{at}": names[codes[:, at]] for at in range(CATEGORIES)}
        | {"churn": np.where(signal + rng.normal(0, 0.5, rows) > 0.5, "left", "stayed")}
    )


def directly(client, file):
    """The seconds to read the file whole and run it on all cores. Nothing is checked, written or stored."""
    onnx = client.get("/models/churn/versions/1/artifact").content
    metadata = {entry.key: entry.value for entry in load_model_from_string(onnx).metadata_props}
    manifest = Manifest.model_validate_json(metadata[METADATA_KEY])
    started = time.perf_counter()
    batch, _ = read_inputs([file], manifest.signature, Limits(), options=ReadOptions(), keep=["id"])
    Runtime(onnx, row_bytes=manifest.row_bytes, threads=cpu_quota()).run(batch)
    return time.perf_counter() - started


def through_the_service(client, file, rows):
    """The seconds from the upload's first byte to the result's last."""
    started = time.perf_counter()
    with file.open("rb") as content:
        reply = client.post("/score?wait=600", files={"file": content}, data={"model": "churn", "keep": "id"})
    with client.stream("GET", f"/jobs/{reply.raise_for_status().json()['id']}/result") as result:
        lines = sum(chunk.count(b"\n") for chunk in result.raise_for_status().iter_bytes())
    assert lines == rows + 1
    return time.perf_counter() - started


def peak_memory(client, work):
    """The most resident memory, in MiB, that any one process which starts during the work has to itself."""
    server, done, peak = psutil.Process(client.pid), threading.Event(), [0]
    standing = set(server.children(recursive=True))

    def sample():
        while not done.wait(0.05):
            for process in set(server.children(recursive=True)) - standing:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak.append(process.memory_full_info().uss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    work()
    done.set()
    sampler.join()
    return max(peak) / MIB


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--algorithm", default="gradient_boosting")
    parser.add_argument("--trees", type=int, default=100, help="the most that gradient_boosting grows")
    parser.add_argument("--memory", action="store_true", help="also watch the memory, in one more run")
    options = parser.parse_args()
    table = make_table(options.rows)
    with tempfile.TemporaryDirectory() as folder, running_service() as client:
        table.write_csv(file := Path(folder, "rows.csv"))
        fields = {"model": "churn", "target": "churn", "algorithm": options.algorithm}
        if options.algorithm == "gradient_boosting":
            fields["params"] = f'{{"trees": {options.trees}}}'
        train(client, files={"file": table.head(TRAINING_ROWS).write_csv()}, data=fields)
        direct, job = directly(client, file), through_the_service(client, file, options.rows)
        print(f"{options.rows:,} rows, {file.stat().st_size / MIB:.0f} MiB, {options.algorithm}")
        print(
            f"directly {direct:.1f} s; /score {job:.1f} s, which is {job / direct:.2f} times that", flush=True
        )
        if options.memory:
            peak = peak_memory(client, lambda: through_the_service(client, file, options.rows))
            print(f"its largest process had {peak:.0f} MiB to itself")


if __name__ == "__main__":
    main()
