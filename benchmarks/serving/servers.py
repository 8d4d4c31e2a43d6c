"""Starts each server on loopback, held to one core, with its telemetry and its access log off."""

import contextlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks.server import MODELKILN, free_port
from benchmarks.serving.paths import BENCH, HERE, MODELS, STORE

HOST = "127.0.0.1"
CLIENT_CORE, SERVER_CORE = sorted(os.sched_getaffinity(0))[:2]
START_SECONDS, REST_SECONDS = 120, 0.5
WAKING_SECONDS = 0.2  # every timer that came due while a server was suspended fires at once
MB = 1e6
OWN_STORE = "store"  # within a server's folder, since a suspended server may hold its database's lock


def modelkiln(*flags):
    def command(port, _, folder):
        shutil.copytree(STORE, folder / OWN_STORE)
        return [MODELKILN, "serve", "--port", port, "--data-dir", OWN_STORE, *flags]

    return command


def granian(port, _, folder):
    shutil.copytree(STORE, folder / OWN_STORE)
    flags = "--interface", "asgi", "--loop", "uvloop", "--http", "1", "--no-ws", "--log-level", "warning"
    return [sys.executable, "-m", "granian", *flags, "--host", HOST, "--port", port, "on_granian:app"]


def mosec(port, *_):
    flags = "--address", HOST, "--port", port, "--log-level", "warning"
    return [BENCH / "mosec/bin/python", HERE / "peers/on_mosec.py", *flags]


def mlserver(port, model, folder):
    # Parallel workers only add a hop between processes when there is one core.
    ports = {"http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
    settings = {"host": HOST, "debug": False, "parallel_workers": 0, **ports}
    (folder / "settings.json").write_text(json.dumps(settings))
    runtime = {"name": model, "implementation": "on_mlserver.Predict"}
    (folder / "model-settings.json").write_text(json.dumps(runtime))
    return [BENCH / "mlserver/bin/mlserver", "start", folder]


def bentoml(port, *_):
    flags = "--host", HOST, "--port", port, "--working-dir", HERE / "peers"
    return [BENCH / "bentoml/bin/bentoml", "serve", "on_bentoml:Predict", *flags]


def uvicorn(app):
    flags = "--no-access-log", "--no-proxy-headers", "--no-server-header", "--lifespan", "off"
    return lambda port, *_: [BENCH / "fastapi/bin/uvicorn", app, "--host", HOST, "--port", port, *flags]


class Server(NamedTuple):
    title: str
    protocol: str
    command: Callable[[int, str, Path], list]
    """From a port, the model's name and an empty folder."""
    variables: tuple[tuple[str, str], ...] = ()


SERVERS = {
    "mosec": Server("mosec", "plain", mosec),
    "modelkiln": Server("modelkiln", "modelkiln", modelkiln()),
    "mosec-batching": Server("mosec, batching", "plain", mosec, (("BENCH_BATCHING", "1"),)),
    "mlserver": Server("MLServer", "v2", mlserver),
    "bentoml": Server("BentoML", "plain", bentoml),
    "fastapi": Server("Plain FastAPI", "plain", uvicorn("on_fastapi:app")),
    "asgi": Server("Bare ASGI", "plain", uvicorn("on_asgi:app")),
    "no-worker": Server("modelkiln --no-worker", "modelkiln", modelkiln("--no-worker")),
    "granian": Server(
        "modelkiln on granian",
        "modelkiln",
        granian,
        (("PYTHONPATH", f"{HERE / 'peers'}:{BENCH / 'granian'}"), ("MODELKILN_DATA_DIR", OWN_STORE)),
    ),
}


class Running:
    def __init__(self, process, client, folder):
        self.process, self.client, self.url, self.folder = process, client, str(client.base_url), folder
        self._started = time.perf_counter()

    def ask(self, request):
        # As a file, since httpx copies a body of bytes again and again, and stalls this process's threads.
        body, headers = io.BytesIO(request.body), {"content-type": request.media}
        return self.client.post(request.path, content=body, headers=headers).raise_for_status()

    def await_answer(self, request):
        """The seconds from the process's start to its first answer."""
        deadline = time.perf_counter() + START_SECONDS
        while self.process.poll() is None and time.perf_counter() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                self.ask(request)
                return time.perf_counter() - self._started
            time.sleep(0.01)
        raise RuntimeError("The server gave no answer.")

    def await_rest(self):
        """Some processes go on importing after the first answer."""
        while True:
            before = self.cpu_seconds()
            time.sleep(REST_SECONDS)
            if self.cpu_seconds() - before < 0.1 * REST_SECONDS:
                return

    def cpu_seconds(self):
        """So far, over all its processes."""
        return self._sum(lambda process: sum(process.cpu_times()[:2]))

    def megabytes(self):
        """Resident, over all its processes."""
        return self._sum(lambda process: process.memory_info().rss) / MB

    @contextlib.contextmanager
    def awake(self):
        """It is suspended afterwards."""
        self.send_all(signal.SIGCONT)
        time.sleep(WAKING_SECONDS)
        yield
        self.send_all(signal.SIGSTOP)

    def send_all(self, number):
        """One by one, since BentoML's workers leave the process group."""
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _processes(self):
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def _sum(self, measure):
        total = 0
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total


@contextlib.contextmanager
def running(server, model, cores=(SERVER_CORE,)):
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        open(Path(folder, "log"), "w+") as log,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=300, trust_env=False) as client,
    ):
        variables = {
            "PYTHONPATH": str(HERE / "peers"),
            "BENCH_ONNX": str(MODELS / f"{model}.onnx"),
            "BENCH_BATCHING": "0",
            "BENTOML_DO_NOT_TRACK": "true",
            "BENTOML_HOME": folder,
            "ORT_DISABLE_TELEMETRY": "1",
            "OTEL_SDK_DISABLED": "true",
        }
        command = ["taskset", "-c", ",".join(map(str, cores)), *server.command(port, model, Path(folder))]
        process = psutil.Popen(
            list(map(str, command)),
            env=os.environ | variables | dict(server.variables),
            cwd=folder,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        target = Running(process, client, Path(folder))
        try:
            yield target
        except Exception as error:
            error.add_note(f"The log of {server.title} ends:\n{Path(log.name).read_text()[-3000:]}")
            raise
        finally:
            target.send_all(signal.SIGKILL)
            process.wait()
