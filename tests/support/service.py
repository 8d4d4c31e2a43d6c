"""A real `modelkiln serve` on loopback, and the calls that tests make of it."""

import atexit
import contextlib
import io
import itertools
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from support.encoders import tiny_settings

MODELKILN = str(Path(sys.executable).with_name("modelkiln"))
_names = (f"m{number}" for number in itertools.count())
ENDLESS = {
    "rows": [{"x": i % 7, "y": i % 5} for i in range(2000)],
    "algorithm": "lms",
    "target": "y",
    "params": {"mode": "stochastic", "epochs": 1_000_000, "tolerance": 0},
}
"""A fit that runs until it is stopped."""
SLOW = ENDLESS | {"params": ENDLESS["params"] | {"epochs": 800}}
"""A fit that a test can interrupt. On a busy machine a `time_limit` would run out before the test acts."""
PATIENCE = 240
_reserved_ports = []

LINE = {"rows": [{"x": x, "y": 2 * x} for x in range(5)], "algorithm": "least_squares", "target": "y"}


def variables(settings):
    return {f"MODELKILN_{name.upper()}": str(value) for name, value in settings.items()}


def with_hooks(folder):
    """The variable that makes every Python process run the folder's sitecustomize.py first."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def command(*arguments, **settings):
    """`modelkiln`, run to its end."""
    environment = os.environ | variables(settings)
    return subprocess.run(
        [MODELKILN, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=PATIENCE
    )


class Program:
    """A `modelkiln` command that keeps running."""

    def __init__(self, folder, *arguments, **settings):
        folder.mkdir(exist_ok=True)
        self.data_dir, self.log = folder / "store", folder / "service.log"
        self.command = [MODELKILN, *arguments, "--data-dir", str(self.data_dir)]
        self.settings = variables(tiny_settings() | settings)  # so no test fetches an encoder

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        self.kill()

    def launch(self):
        with self.log.open("ab") as log:
            self._logged = log.tell()
            self.process = subprocess.Popen(
                self.command, env=os.environ | self.settings, stdout=log, stderr=log, start_new_session=True
            )

    def await_ready(self):
        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return self._ready()

        try:
            eventually(ready)
        except BaseException:
            self.kill()
            raise

    def start(self):
        self.launch()
        self.await_ready()

    def _ready(self):
        return any(line["message"] == "The worker is ready." for line in self.lines())

    def lines(self):
        """The log since the last start."""
        whole = self.log.read_bytes()[self._logged :].split(b"\n")[:-1]
        return [json.loads(line) for line in whole if line.startswith(b"{")]

    def signal(self, number):
        """To the program and to all that it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        """Waits for its children too, which hold the port and the worker's seat until they have ended."""
        family = []
        with contextlib.suppress(psutil.NoSuchProcess):
            family = psutil.Process(self.process.pid).children(recursive=True)
        self.signal(signal.SIGKILL)
        self.process.wait()
        eventually(lambda: not any(map(alive, family)))

    def fit(self):
        """The process of the latest fit: a child of the fork server."""
        return eventually(self.fits)[-1]

    def fits(self):
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "multiprocessing.forkserver" in " ".join(process.cmdline()):
                    found.append(process)
        # A fit keeps the command line of the fork server.
        with contextlib.suppress(psutil.NoSuchProcess):
            return sorted((fit for fit in found if fit.parent() in found), key=psutil.Process.create_time)
        return self.fits()


class Worker(Program):
    def __init__(self, folder, **settings):
        super().__init__(folder, "worker", **settings)

    def took(self, job):
        return any(line.get("job") == job["id"] for line in self.lines())


class Service(Program):
    def __init__(self, folder, *flags, **settings):
        self.port = free_port()
        super().__init__(folder, "serve", "--port", str(self.port), *flags, **settings)
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()

    def _ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/health/ready").is_success

    def get(self, path, **query):
        return ok(self.http.get(path, params=query))

    def call(self, path, job, **body):
        return ok(self.http.post(path, json={"model": reference(job), **body}))

    def predict(self, job, inputs):
        return self.call("/predict", job, inputs=inputs)["predictions"]

    def upload(self, file, labels=None, **fields):
        """Files are bytes."""
        files = {"file": file} | ({"labels": labels} if labels else {})
        return ok(self.http.post("/datasets", files=files, data=form(fields)), 201)

    def submit(self, file=None, *, wait=240, **fields):
        """The reply of `/train`: multipart with a file, JSON without."""
        fields.setdefault("model", next(_names))
        body = {"json": fields} if file is None else {"files": {"file": file}, "data": form(fields)}
        return self.http.post("/train", params={"wait": wait}, **body)

    def train(self, file=None, **fields):
        return ok(self.submit(file, **fields), 201)

    def version(self, job):
        return self.get(version_path(job))

    def artifact(self, job, format="onnx"):
        return self.http.get(f"{version_path(job)}/artifact?format={format}").raise_for_status().content


def free_port():
    """A port that the system gives to no other socket, though its server starts late or restarts.

    A socket that is bound but does not listen keeps it, and a server with SO_REUSEADDR can still bind it.
    """
    _reserved_ports.append(keeper := socket.socket())
    keeper.bind(("127.0.0.1", 0))
    keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return keeper.getsockname()[1]


@atexit.register
def _release_ports():
    for keeper in _reserved_ports:
        keeper.close()


def alive(process):
    """A process whose first thread has ended reads as a zombie, while the others still hold its files."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=PATIENCE):
    """The condition's first true value. The limit only ends a test that would hang."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never held"
        time.sleep(min(0.05 + waited / 20, 0.25))  # asking takes time from the work that is waited for
    return value


def reach(service, job, status):
    def reached():
        now = service.get(f"/jobs/{job['id']}")
        assert now["status"] in (status, "queued", "running"), now
        return now["status"] == status and now

    return eventually(reached)


def fitting(service, job):
    """Waits until an iterative fit is under way."""
    return eventually(lambda: (now := service.get(f"/jobs/{job['id']}"))["history"] and now)


def workflows(service):
    """The ids of DBOS's workflows."""
    with contextlib.closing(sqlite3.connect(service.data_dir / "queue.sqlite", timeout=PATIENCE)) as queue:
        return [row[0] for row in queue.execute("SELECT workflow_uuid FROM workflow_status")]


def ok(reply, status=200):
    assert reply.status_code == status, reply.text[:1000]
    return reply.json()


def refused(reply, status, *words):
    """The problem document, whose `detail` has to hold the words."""
    problem = ok(reply, status)
    assert reply.headers["content-type"] == "application/problem+json"
    for word in words:
        assert word in problem["detail"]
    return problem


def codes(answer):
    return [warning["code"] for warning in answer["warnings"]]


def reference(job):
    return job if isinstance(job, str) else f"{job['model']}:{job['version']}"


def version_path(job):
    return f"/models/{job['model']}/versions/{job['version']}"


def form(fields):
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}


def table(x, y=None):
    """JSON rows with the columns x0, x1, ... and y."""
    rows = [{f"x{i}": value for i, value in enumerate(row)} for row in np.asarray(x).tolist()]
    return (
        rows if y is None else [row | {"y": t} for row, t in zip(rows, np.asarray(y).tolist(), strict=True)]
    )


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
