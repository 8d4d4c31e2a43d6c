"""`kill -9` of the server, the worker or the fit at random moments under traffic, and what survives.

With MODELKILN_DATABASE_URL set to an empty database, it runs on PostgreSQL.
"""

import argparse
import contextlib
import itertools
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
from server import MODELKILN, free_port

MODELS, MOST_WAITING, LONGEST_PAUSE = 3, 3, 1.5
POLL_SECONDS = 0.15  # quicker polling would take the cores from a worker that is starting


class Killable:
    def __init__(self, *arguments):
        self._command = [MODELKILN, *map(str, arguments)]
        self.start()

    def start(self):
        self.process = psutil.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def fits(self):
        """The children of the worker's fork server."""
        return [fit for child in self.process.children() for fit in child.children()]


class Traffic:
    """Job number n fits y = n x, so an answer shows which job's version gave it."""

    def __init__(self, client):
        self.client, self.stopping = client, threading.Event()
        self.datasets, self.jobs, self.versions, self.predictions = {}, {}, {}, 0

    def insist(self, method, path, **request):
        """Repeats a request until a server answers it. An error's status fails the run."""
        while True:
            with contextlib.suppress(httpx.TransportError):
                return self.client.request(method, path, **request).raise_for_status().json()
            time.sleep(POLL_SECONDS)

    def submit(self):
        for slope in itertools.count(1):
            while len(self.jobs) - len(self.versions) >= MOST_WAITING and not self.stopping.wait(
                POLL_SECONDS
            ):
                self.note_finished()
            if self.stopping.is_set():
                return
            files = {"file": b"x,y\n" + b"".join(b"%d,%d\n" % (x, slope * x) for x in range(200))}
            fields = {"model": f"line{slope % MODELS}", "algorithm": "least_squares", "target": "y"}
            if slope % 2:
                self.datasets[slope] = self.insist("POST", "/datasets", files=files)
                body = {"json": fields | {"dataset": self.datasets[slope]["id"]}}
            else:
                body = {"files": files, "data": fields}
            self.jobs[slope] = self.insist("POST", "/train", headers={"Idempotency-Key": str(slope)}, **body)

    def note_finished(self):
        for slope in self.jobs.keys() - self.versions.keys():
            job = self.insist("GET", f"/jobs/{self.jobs[slope]['id']}")
            assert job["status"] in ("queued", "running", "succeeded"), job
            if job["version"]:
                self.versions[slope] = f"{job['model']}:{job['version']}"

    def check_version(self, slope):
        answer = self.insist("POST", "/predict", json={"model": self.versions[slope], "inputs": [[1]]})
        assert abs(answer["predictions"][0] - slope) < 0.1, (slope, answer)
        self.predictions += 1

    def predict(self):
        while not self.stopping.wait(POLL_SECONDS):
            if self.versions:
                self.check_version(random.choice(list(self.versions)))

    def listed(self, path):
        page = {"next": ""}
        while page["next"] is not None:
            page = self.insist("GET", path, params={"cursor": page["next"]} if page["next"] else {})
            yield from page["items"]

    def check(self):
        while len(self.versions) < len(self.jobs):
            time.sleep(POLL_SECONDS)
            self.note_finished()
        assert Counter(job["id"] for job in self.listed("/jobs")) == Counter(
            job["id"] for job in self.jobs.values()
        )
        stored = [
            f"{model['name']}:{number}" for model in self.listed("/models") for number in model["versions"]
        ]
        assert sorted(stored) == sorted(self.versions.values())
        for slope in self.versions:
            self.check_version(slope)
        for dataset in self.datasets.values():
            assert self.insist("GET", f"/datasets/{dataset['id']}") == dataset


def strike(victim, server, worker, traffic, pause):
    """Only once jobs flow again, or most kills would meet a worker that is still starting."""
    published, deadline = len(traffic.versions), time.monotonic() + 300
    while len(traffic.versions) == published:
        assert time.monotonic() < deadline, "No job ends any more."
        time.sleep(0.02)
    time.sleep(pause)
    if victim != "fit":
        (program := server if victim == "server" else worker).kill()
        program.start()
        return
    while time.monotonic() < deadline:
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            worker.fits()[0].kill()
            return
        time.sleep(0.005)
    raise AssertionError("No fit runs any more.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, port = random.Random(options.seed), free_port()
    victims = chance.choices(["server", "worker", "fit"], k=options.kills)
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        server = Killable("serve", "--no-worker", "--port", port, "--data-dir", folder)
        worker, traffic = Killable("worker", "--data-dir", folder), Traffic(client)
        try:
            assert not list(traffic.listed("/jobs")), "The store is not empty."
            callers = [pool.submit(traffic.submit), pool.submit(traffic.predict)]
            try:
                for count, victim in enumerate(victims, 1):
                    strike(victim, server, worker, traffic, chance.uniform(0, LONGEST_PAUSE))
                    print(f"{count} of {len(victims)}", end="\r", flush=True)
            finally:
                traffic.stopping.set()
                for caller in callers:
                    caller.result()
            server.kill()  # so that every version is read from the disk
            server.start()
            traffic.check()
            # It reads every file against its hash.
            subprocess.run([MODELKILN, "backup", f"{folder}/backup.zip", "--data-dir", folder], check=True)
        finally:
            server.kill()
            worker.kill()
    database = "PostgreSQL" if os.environ.get("MODELKILN_DATABASE_URL") else "SQLite"
    print(f"Kills on {database}: {dict(Counter(victims))}. Nothing was lost or published twice.")
    print(f"{len(traffic.datasets)} datasets, {len(traffic.jobs)} jobs, {traffic.predictions} predictions.")


if __name__ == "__main__":
    main()
