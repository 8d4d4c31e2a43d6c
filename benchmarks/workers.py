"""The time in which one worker, and two, clear a queue of single-threaded jobs."""

import contextlib
import os
import subprocess
import tempfile
import time
from statistics import median

from server import MODELKILN, running_service, upload
from sklearn.datasets import make_classification

JOBS, ROUNDS = 8, 3


@contextlib.contextmanager
def ready_worker(folder):
    command = [MODELKILN, "worker", "--data-dir", folder]
    one_core = {"MODELKILN_THREADS": "1", "MODELKILN_CONCURRENT_JOBS": "1"}
    environment = os.environ | one_core | {"MODELKILN_LOG_LEVEL": "info"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as worker:
        try:
            next(line for line in worker.stderr if "The worker is ready." in line)
            yield
        finally:
            worker.terminate()


def clear_queue(workers):
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        client = stack.enter_context(running_service("--no-worker", data_dir=folder))
        for _ in range(workers):
            stack.enter_context(ready_worker(folder))
        dataset = upload(client, *make_classification(6000, 30, random_state=0))
        requests = [{"model": f"queued{n}", "algorithm": "svm", "dataset": dataset} for n in range(JOBS)]
        started = time.perf_counter()
        for job in [client.post("/train", json=request).raise_for_status().json() for request in requests]:
            assert client.get(f"/jobs/{job['id']}", params={"wait": 600}).json()["status"] == "succeeded"
        return time.perf_counter() - started


def main():
    rounds = [(clear_queue(1), clear_queue(2)) for _ in range(ROUNDS)]
    for one, two in rounds:
        print(f"{JOBS} jobs: {one:.1f} s with one worker, {two:.1f} s with two")
    print(f"Ratio: {median(two / one for one, two in rounds):.2f}")


if __name__ == "__main__":
    main()
