"""What recording answers costs: the same calls with `id` and without, under wrk, in turns.

The model is a small logistic regression, which answers quickly and so shows the cost at its worst. The
server's CPU time includes its writes to SQLite. Then outcomes are matched to all that was recorded.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families
from server import running_service, train

SCRIPT = Path(__file__).parent / "serving/load.lua"
COLUMNS, CONNECTIONS, OUTCOMES = 10, 32, 10_000
SAVED_WITHIN_SECONDS = 0.6


def random_rows(count):
    x = np.random.default_rng(0).normal(size=(count, COLUMNS)).round(3)
    return [{f"x{i}": value for i, value in enumerate(row)} for row in x.tolist()]


def load(client, request, seconds):
    """The calls a second, and the server's CPU microseconds for each."""
    server = psutil.Process(client.pid)
    before = sum(server.cpu_times()[:2])
    with tempfile.NamedTemporaryFile("w") as body:
        body.write(json.dumps(request))
        body.flush()
        wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", "--timeout=10", "-s", SCRIPT]
        target = [str(client.base_url.join("/predict")), "--", body.name, "application/json", "0"]
        output = subprocess.run([*wrk, *target], capture_output=True, text=True, check=True).stdout
    figures = json.loads(output.splitlines()[-1])
    if figures["errors"]:
        raise RuntimeError(output)
    time.sleep(SAVED_WITHIN_SECONDS)
    return figures["rate"], 1e6 * (sum(server.cpu_times()[:2]) - before) / figures["requests"]


def total(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="for each turn")
    parser.add_argument("--turns", type=int, default=4)
    options = parser.parse_args()
    with running_service() as client:
        rows = [row | {"y": "Yes" if row["x0"] > row["x1"] else "No"} for row in random_rows(500)]
        train(client, json={"model": "churn", "algorithm": "logistic", "target": "y", "rows": rows})
        print("| Rows a call | Calls a second | With `id` | Cost | CPU µs a call | With `id` |")
        print("| ---: " * 6 + "|")
        for count in 1, 100:
            inputs = [row | {"who": f"{n:04}-VHVEG"} for n, row in enumerate(random_rows(count))]
            plain = {"model": "churn", "inputs": inputs}
            client.post("/predict", json=plain).raise_for_status()
            turns = [
                [*load(client, plain, options.seconds), *load(client, plain | {"id": "who"}, options.seconds)]
                for _ in range(options.turns)
            ]
            rate, cpu, id_rate, id_cpu = map(statistics.median, zip(*turns, strict=True))
            rates = f"{rate:,.0f} | {id_rate:,.0f} | {1 - id_rate / rate:.1%}"
            print(f"| {count} | {rates} | {cpu:.1f} | {id_cpu:.1f} |")
        outcomes = [{"id": f"{n:04}-VHVEG", "actual": "No"} for n in range(OUTCOMES)]
        for _ in range(2):  # the first starts a helper process
            started = time.perf_counter()
            client.post("/models/churn/outcomes", json={"outcomes": outcomes}).raise_for_status()
            seconds = time.perf_counter() - started
        recorded, dropped = (
            total(client, f"modelkiln_answers_{fate}_total") for fate in ("recorded", "dropped")
        )
        print(f"\n{recorded:,.0f} answers were recorded, and {dropped:,.0f} dropped.")
        print(f"Matching {OUTCOMES:,} outcomes to them took {seconds:.2f} s.")


if __name__ == "__main__":
    main()
