"""What the service costs to start and to leave idle, and how long its first jobs take.

python benchmarks/starting.py [--runs 3] [--idle-seconds 20]
"""

import argparse
import statistics
import time

import psutil
from server import running_service, train
from sklearn.datasets import load_iris

SETTLING_SECONDS = 5


def cpu_seconds(pid):
    """Of the server and all its descendants, living or ended."""
    server = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in (server, *server.children(recursive=True)))


def seconds_to_train(client, rows, algorithm):
    started = time.perf_counter()
    train(client, json={"model": algorithm, "algorithm": algorithm, "target": "target", "rows": rows})
    return time.perf_counter() - started


def measure(rows, idle_seconds):
    started = time.perf_counter()
    with running_service() as client:
        figures = {"seconds until ready": time.perf_counter() - started}
        figures["seconds for a logistic job sent at that moment"] = seconds_to_train(client, rows, "logistic")
        figures["CPU seconds up to its end"] = cpu_seconds(client.pid)
        client.post("/predict", json={"model": "logistic", "inputs": [[1, 2, 3, 4]]}).raise_for_status()

        time.sleep(SETTLING_SECONDS)
        before = cpu_seconds(client.pid)
        time.sleep(idle_seconds)
        figures["idle, % of a core"] = 100 * (cpu_seconds(client.pid) - before) / idle_seconds

        figures["seconds for a logistic job after idling"] = seconds_to_train(client, rows, "logistic")
        figures["seconds for the first mlp, which loads torch"] = seconds_to_train(client, rows, "mlp")
        figures["seconds for the second mlp"] = seconds_to_train(client, rows, "mlp")
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--idle-seconds", type=float, default=20)
    options = parser.parse_args()
    rows = load_iris(as_frame=True).frame.to_dict("records")
    runs = [measure(rows, options.idle_seconds) for _ in range(options.runs)]
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:50}{statistics.median(values):6.2f}   ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
