"""Learning from few examples, with nothing but the file: accuracy, time, memory, and one answer's latency.

python benchmarks/encoders.py FOLDER [--sets ants cifar banking] [--encoder none] [--latency-only]

FOLDER holds ants_and_bees.zip (train/ and val/), cifar10_train.zip and cifar10_test.zip (a folder for each
class), and banking77_train.csv.gz and banking77_test.csv.gz. Fetching the weights counts as training time,
unless MODELKILN_ENCODER_DIR has them.
"""

import argparse
import contextlib
import io
import json
import statistics
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import pandas as pd
import psutil
from server import running_service, train

CALLS, CONNECTIONS = 64, 16


def first_of_each_class(path, count):
    taken = Counter()
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(buffer := io.BytesIO(), "w") as some:
        for name in sorted(name for name in whole.namelist() if not name.endswith("/")):
            taken.update([folder := PurePosixPath(name).parent])
            if taken[folder] <= count:
                some.writestr(name, whole.read(name))
    return buffer.getvalue()


def picture_calls(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as pictures:
        names = [name for name in pictures.namelist() if not name.endswith("/")][-CALLS:]
        return [{"files": {"file": pictures.read(name)}} for name in names]


def ants(folder, few):
    """Each of these returns the training file, the test file, further fields, and calls of one row."""
    archive = first_of_each_class(folder / "ants_and_bees.zip", 4 if few else 1000)
    return archive, None, {}, picture_calls((folder / "ants_and_bees.zip").read_bytes())


def cifar(folder, few):
    counts = {"train": 2 if few else 50, "test": 7 if few else 50}
    learn, test = (first_of_each_class(folder / f"cifar10_{part}.zip", n) for part, n in counts.items())
    return learn, test, {}, picture_calls(test)


def banking(folder, few):
    learn, test = (pd.read_csv(folder / f"banking77_{part}.csv.gz") for part in ("train", "test"))
    calls = [
        {"json": {"model": "m", "inputs": [{"text": text}]}}
        for text in test.text.sample(CALLS, random_state=0)
    ]
    learn, test = learn.groupby("category").head(2 if few else 20), test[:: 20 if few else 1]
    return *(rows.to_csv(index=False).encode() for rows in (learn, test)), {"target": "category"}, calls


SETS = {each.__name__: each for each in (ants, cifar, banking)}


@contextlib.contextmanager
def measured(pid):
    """Yield a dict that gets the seconds, and the CPU seconds and peak memory of the whole service."""
    usage, cpu, done, server = {"peak": 0}, {}, threading.Event(), psutil.Process(pid)

    def sample():
        memory = 0
        for process in server, *server.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                memory += process.memory_full_info().pss
                cpu[process.pid] = sum(process.cpu_times()[:2])
        usage["peak"] = max(usage["peak"], memory)

    def watch():
        while not done.wait(0.25):
            sample()

    sample()
    before, started = sum(cpu.values()), time.perf_counter()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield usage
    finally:
        done.set()
        watcher.join()
    usage.update(seconds=time.perf_counter() - started, cpu=sum(cpu.values()) - before)


def milliseconds(call):
    started = time.perf_counter()
    call().raise_for_status()
    return 1000 * (time.perf_counter() - started)


def serving(client, calls):
    def ask(call):
        return milliseconds(
            lambda: client.post("/predict", params=None if "json" in call else {"model": "m"}, **call)
        )

    ask(calls[0])  # loads the model
    alone, health, started = statistics.median(map(ask, calls)), [], time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        asked = [pool.submit(ask, call) for call in calls]
        while not all(each.done() for each in asked):
            health.append(milliseconds(lambda: client.get("/health/live")))
            time.sleep(0.02)
    rate = len([each.result() for each in asked]) / (time.perf_counter() - started)
    return (
        f"one row {alone:.1f} ms; {CONNECTIONS} connections {rate:.0f} rows/s, "
        f"with /health/live at {statistics.median(health):.1f} ms"
    )


def run(name, options):
    learn, test, fields, calls = SETS[name](options.folder, options.latency_only)
    fields["model"] = "m"
    if options.encoder:
        fields["preprocess"] = json.dumps({"encoder": options.encoder})
    with running_service() as client:
        if test:
            fields["test_dataset"] = client.post("/datasets", files={"file": test}).json()["id"]
        with measured(client.pid) as usage:
            job = train(client, files={"file": learn}, data=fields)
        version = client.get("/models/m/versions/1").json()
        print(f"{name}: {version['algorithm']} on {(version['encoder'] or {}).get('name', 'no encoder')}")
        if not options.latency_only:
            scores, size = job["metrics"], len(client.get("/models/m/versions/1/artifact").content)
            print(
                f"  accuracy {scores['test']['accuracy']:.3f} of {scores['test']['rows']:,} rows "
                f"({scores['validation']['accuracy']:.3f} in validation); {usage['seconds']:.0f} s, "
                f"{usage['cpu']:.0f} s of CPU, {usage['peak'] / 1e9:.2f} GB; a file of {size / 1e6:.0f} MB; "
                f"warnings {[warning['code'] for warning in job['warnings']]}"
            )
        print(f"  {serving(client, calls)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--encoder", help="in place of the one that `auto` takes")
    parser.add_argument("--latency-only", action="store_true", help="train on a handful of rows")
    options = parser.parse_args()
    for name in options.sets:
        run(name, options)


if __name__ == "__main__":
    main()
