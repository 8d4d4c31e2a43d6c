"""The time that one worker takes, and two, each on a core of its own.

    python benchmarks/workers.py [tune] [auto] [queue] [--rounds 1]

`tune` and `auto` are one long search each, whose two models have to answer alike. `queue` is eight jobs.
"""

import argparse
import contextlib
import os
import subprocess
import tempfile
import time
from statistics import median

from server import MODELKILN, running_service, upload
from sklearn.datasets import make_classification, make_friedman1

CLASSES = make_classification(6000, 30, random_state=0)
WORK = {
    "tune": (
        CLASSES,
        [{"algorithm": "svm", "tune": {"grid": {"C": [1, 2, 4, 8], "gamma": [0.01, 0.02, 0.03, 0.04]}}}],
    ),
    "auto": (make_friedman1(8000, 20, noise=1, random_state=0), [{"time_limit": 600}]),
    "queue": (CLASSES, [{"algorithm": "svm"}] * 8),
}


@contextlib.contextmanager
def ready_worker(folder, core):
    log = tempfile.NamedTemporaryFile("w+", dir=folder)  # noqa: SIM115
    command = ["taskset", "-c", str(core), MODELKILN, "worker", "--data-dir", folder]
    environment = os.environ | {"MODELKILN_CONCURRENT_JOBS": "1", "MODELKILN_LOG_LEVEL": "info"}
    with log, open(log.name) as lines, subprocess.Popen(command, env=environment, stderr=log) as worker:
        try:
            while "The worker is ready." not in lines.readline():
                assert worker.poll() is None
                time.sleep(0.02)
            yield
        finally:
            worker.terminate()


def run(name, workers):
    """The seconds until all the work's jobs have ended, and the last model's answers."""
    (x, y), requests = WORK[name]
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        client = stack.enter_context(running_service("--no-worker", data_dir=folder))
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            stack.enter_context(ready_worker(folder, core))
        dataset, started = upload(client, x, y), time.perf_counter()
        jobs = [
            client.post(
                "/train", json=request | {"model": f"m{number}", "dataset": dataset}
            ).raise_for_status()
            for number, request in enumerate(requests)
        ]
        for job in jobs:
            ended = client.get(f"/jobs/{job.json()['id']}", params={"wait": 600}).json()
            assert ended["status"] == "succeeded", ended
        seconds = time.perf_counter() - started
        request = {"model": ended["model"], "inputs": x[:200].tolist()}
        return seconds, client.post("/predict", json=request).raise_for_status().json()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", nargs="*", default=list(WORK))
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.work:
        ratios = []
        for _ in range(arguments.rounds):
            (one, first), (two, second) = run(name, 1), run(name, 2)
            answers = "the same answers" if first == second else "OTHER ANSWERS"
            print(f"{name}: {one:.1f} s with one worker, {two:.1f} s with two, and {answers}", flush=True)
            ratios.append(two / one)
        print(f"{name}: ratio {median(ratios):.2f}")


if __name__ == "__main__":
    main()
