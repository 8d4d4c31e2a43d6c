"""How long reasons take over HTTP, what they cost plain predictions, and how near the exact values they are.

python benchmarks/explaining.py [--rows 10000] [--time-limit 15] [--algorithms auto logistic ...]
"""

import argparse
import threading
import time

import httpx
import numpy as np
import onnxruntime
from server import details, running_service, train, upload
from sklearn.datasets import make_friedman1

COLUMNS, CALLS, COMPARED_ROWS, REFERENCE_ORDERS = 20, 100, 10, 300


def milliseconds(client, model, rows, **options):
    """The median and the 99th percentile of one-row calls."""
    seconds = []
    for row in rows.tolist():
        started = time.perf_counter()
        client.post("/predict", json={"model": model, "inputs": [row], **options}).raise_for_status()
        seconds.append(time.perf_counter() - started)
    return "{:.1f} ms (p99 {:.1f})".format(*1000 * np.percentile(seconds, [50, 99]))


def beside_explanations(client, model, rows):
    """Plain calls, while one caller explains single rows and another explains batches."""
    done = threading.Event()

    def explain(count):
        body = {"model": model, "inputs": rows[:count].tolist(), "explain": 3}
        with httpx.Client(base_url=client.base_url, timeout=120, trust_env=False) as own:
            while not done.is_set():
                own.post("/predict", json=body).raise_for_status()

    callers = [threading.Thread(target=explain, args=[count]) for count in (1, CALLS)]
    for caller in callers:
        caller.start()
    try:
        time.sleep(3)  # for the helper processes to start
        return milliseconds(client, model, np.tile(rows, (5, 1)))
    finally:
        done.set()
        for caller in callers:
            caller.join()


def reference_values(session, row, x):
    """Shapley values against the training rows themselves, from many pairs of orders."""
    rng = np.random.default_rng(0)
    places = np.repeat(rng.permuted(np.tile(np.arange(COLUMNS), (REFERENCE_ORDERS, 1)), axis=1), 2, axis=0)
    places[1::2] = COLUMNS - 1 - places[1::2]
    members = places[:, None, :] < np.arange(COLUMNS + 1)[:, None]
    mixed = np.where(members, row, x[rng.integers(len(x), size=len(places)), None])
    worth = session.run(["probabilities"], {"numbers": mixed.reshape(-1, COLUMNS)})[0][:, 1]
    return np.take_along_axis(np.diff(worth.reshape(len(places), -1)), places, axis=1).mean(axis=0)


def agreement(client, model, rows, x):
    session = onnxruntime.InferenceSession(client.get(f"/models/{model}/versions/1/artifact").content)
    names = [column["name"] for column in client.get(f"/models/{model}/versions/1").json()["inputs"]]
    answer = client.post(
        "/predict", json={"model": model, "inputs": rows.tolist(), "explain": COLUMNS}
    ).json()
    effects = [{each["column"]: each["effect"] for each in row["reasons"]} for row in answer["explanations"]]
    found = np.array([[row[name] for name in names] for row in effects])
    reference = np.array([reference_values(session, row, x) for row in rows])
    return f"effects off by {np.linalg.norm(found - reference) / np.linalg.norm(reference):.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--time-limit", type=float, default=15)
    parser.add_argument("--algorithms", nargs="+", default=["auto", "logistic"])
    arguments = parser.parse_args()
    x, y = make_friedman1(arguments.rows + CALLS, COLUMNS, noise=1, random_state=0)
    rows, x, y = x[:CALLS], x[CALLS:], y[CALLS:] > np.median(y)
    with running_service() as client:
        request = {"dataset": upload(client, x, y), "time_limit": arguments.time_limit}
        for model in arguments.algorithms:
            job = train(client, json=request | {"model": model, "algorithm": model})
            members = [member["algorithm"] for member in details(client, job).get("members", [])]
            print(f"{model} {members or ''}: {agreement(client, model, rows[:COMPARED_ROWS], x)}")
            print(f"  one row with reasons: {milliseconds(client, model, rows, explain=3)}")
            print(f"  one row without: {milliseconds(client, model, rows)}")
            print(f"  the same, while others explain: {beside_explanations(client, model, rows)}", flush=True)


if __name__ == "__main__":
    main()
