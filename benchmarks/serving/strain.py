"""Small requests beside heavy work, scaling over processes, the cost of keys and drift, and memory."""

import argparse
import contextlib
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import onnx

from benchmarks.server import MODELKILN, train
from benchmarks.serving import models
from benchmarks.serving.load import load
from benchmarks.serving.paths import MODELS
from benchmarks.serving.results import save
from benchmarks.serving.servers import CLIENT_CORE, MB, OWN_STORE, SERVER_CORE, SERVERS, modelkiln, running
from benchmarks.serving.works import ROWS, WORKS, as_ours
from modelkiln.models.artifact.manifest import METADATA_KEY

CONNECTIONS, REST_MILLISECONDS = 8, 5
LARGE_MB, LARGE_REQUESTS = 50, 3
MILLION, TURNS = 1_000_000, 24


def ours(*flags):
    return SERVERS["modelkiln"]._replace(command=modelkiln(*flags))


def beside(target, heavy):
    """The small requests' figures while `heavy` runs, with the slowest health check's milliseconds."""
    health = []

    def watch():
        with ThreadPoolExecutor(1) as pool, httpx.Client(base_url=target.url, trust_env=False) as client:
            work = pool.submit(heavy)
            while not work.done():
                health.append(client.get("/health/ready").raise_for_status().elapsed.total_seconds())
                time.sleep(0.1)
            work.result()

    small, started = WORKS["row-1"].request("modelkiln"), time.perf_counter()
    figures = load(target, small, CONNECTIONS, 600, rest=REST_MILLISECONDS, during=watch)
    return figures | {"health": max(health) * 1000, "seconds": time.perf_counter() - started}


def latency():
    """The server, its helper processes and its training worker all share one core."""
    copies = round(LARGE_MB * MB / len(as_ours("logistic", ROWS).body))
    large = as_ours("logistic", ROWS * copies)
    lenet = models.upload(*models.images(), model="another", algorithm="lenet", params='{"epochs": 5}')
    with running(ours(), "logistic") as target:

        def score():
            for _ in range(LARGE_REQUESTS):
                target.ask(large)

        target.await_answer(WORKS["row-1"].request("modelkiln"))
        target.await_rest()
        target.client.get("/health/ready")
        figures = {
            "Nothing": beside(target, lambda: time.sleep(3)),
            f"{LARGE_REQUESTS} requests of {LARGE_MB} MB, one after another": beside(target, score),
            "A LeNet in training": beside(target, lambda: train(target.client, **lenet)),
        }
        assert target.ask(large).json()["predictions"] == (
            target.ask(as_ours("logistic", ROWS)).json()["predictions"] * copies
        )
        return figures


def scaling():
    """Requests a second on 32 connections, in each round. The server may use wrk's core too."""
    rates = {WORKS[key].title.rpartition(",")[0]: ([], []) for key in ("json", "lenet")}
    for processes in [1, 2] * 3:
        server = ours("--no-worker", "--processes", processes)
        with running(server, "logistic", (CLIENT_CORE, SERVER_CORE)) as target:
            for key, by_processes in zip(("json", "lenet"), rates.values(), strict=True):
                target.await_answer(request := WORKS[key].request("modelkiln"))
                target.await_rest()
                WORKS[key].check(target.ask(request).json())
                load(target, request, 32, 1)
                by_processes[processes - 1].append(load(target, request, 32, 2)["rate"])
    return rates


def in_turns(plain, burdened, *keys):
    """Each work's requests a second on two servers, in each round. Both stay up, and swap their order."""
    rates = {}
    for work in (WORKS[key] for key in keys):
        rates[work.title], request = ([], []), work.request("modelkiln")
        turns = list(zip((plain, burdened), rates[work.title], strict=True))
        for target, _ in turns:
            work.check(target.ask(request).json())
        for target, found in (turns + turns[::-1]) * (TURNS // 2):
            found.append(load(target, request, work.connections, 1)["rate"])
    return rates


@contextlib.contextmanager
def twins():
    with running(ours("--no-worker"), "logistic") as one, running(ours("--no-worker"), "logistic") as other:
        for target in one, other:
            target.await_answer(WORKS["row-1"].request("modelkiln"))
        yield one, other


def keys():
    with twins() as (keyless, keyed):
        making = [MODELKILN, "keys", "create", "--scope=predict", "--rate=1e9", "--data-dir", OWN_STORE]
        key = subprocess.check_output(making, text=True, cwd=keyed.folder).strip()
        time.sleep(1)  # a server finds a new key within a quarter of a second
        assert keyed.client.post("/predict").status_code == 401
        keyed.client.headers["Authorization"] = f"Bearer {key}"
        return in_turns(keyless, keyed, "row-1", "row-32")


def without_profile(model):
    """The same file, less the summary of the training columns, so that its traffic is not counted."""
    graph = onnx.load(MODELS / f"{model}.onnx")
    (entry,) = (each for each in graph.metadata_props if each.key == METADATA_KEY)
    entry.value = json.dumps(json.loads(entry.value) | {"profile": None})
    return graph.SerializeToString()


def drift():
    with twins() as (blind, watching):
        for model in "logistic", "lenet":
            form = {"files": {"file": without_profile(model)}, "data": {"promote": "always"}}
            blind.client.post(f"/models/{model}/versions", **form).raise_for_status()
        rates = in_turns(blind, watching, "row-1", "row-32", "json", "lenet")
        assert watching.client.get("/models/lenet/versions/1/drift").json()["rows"]
        return rates


def memory():
    """Megabytes, by the count of requests so far."""
    request = as_ours("mixed", [models.objects()[0] | {"feature_0": "NEW-CATEGORY"}])
    with running(ours("--no-worker"), "mixed") as target:
        target.await_answer(request)
        assert target.ask(request).json()["warnings"][0]["code"] == "unseen_category"
        sizes = [(0, target.megabytes())]
        while (count := sizes[-1][0]) < MILLION:
            sizes.append((count + load(target, request, 32, 5)["requests"], target.megabytes()))
        return sizes


def main():
    trials = {trial.__name__: trial for trial in (latency, scaling, keys, drift, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", nargs="+", choices=trials, default=list(trials))
    parser.add_argument("--save", action="store_true", help="replace these figures among the report's")
    options = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    for name in options.trials:
        print(name, json.dumps(figures := trials[name]()), flush=True)
        if options.save:
            save(name, figures)


if __name__ == "__main__":
    main()
