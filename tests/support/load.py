"""Servers with models already in their store, and connections that a test controls byte by byte."""

import contextlib
import http.client
import json
import socket

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from modelkiln.models.common.names import Reference
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.models.store.records.registry import Files
from modelkiln.models.store.records.registry_changes import add_version
from support.service import Service, eventually


def register(api, data_dir, source, names=None):
    """Copies a model of the shared service into another store, as the live version of each name."""
    with (
        contextlib.closing(Store(Settings(data_dir=api.data_dir))) as origin,
        contextlib.closing(Store(Settings(data_dir=data_dir))) as store,
    ):
        version = origin.registry.version(Reference.parse(source))
        origin.blobs.download(version.files.onnx_blob, file := data_dir.with_name("model.onnx"))
        with store.blobs.putting(file) as blob, store.database.write() as connection:
            for name in names or [source]:
                add_version(connection, name, version.manifest, Files(blob, file.stat().st_size), "always")


@contextlib.contextmanager
def serving(api, folder, models, *flags, **settings):
    service = Service(folder, "--no-worker", *flags, **settings)
    for model in models:
        register(api, service.data_dir, model)
    with service:
        yield service
    assert "Traceback" not in service.log.read_text()


def samples(service):
    families = text_string_to_metric_families(service.http.get("/metrics").raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def metric(service, name, **labels):
    """The sum of the series that have those labels."""
    found = (sample for sample in samples(service) if sample.name == f"modelkiln_{name}")
    return sum(sample.value for sample in found if labels.items() <= sample.labels.items())


def await_metric(service, name, value):
    eventually(lambda: metric(service, name) == value)


def children(service):
    """The processes that `multiprocessing` started to do work."""
    found = psutil.Process(service.process.pid).children()
    return [child for child in found if "--multiprocessing-fork" in child.cmdline()]


@contextlib.contextmanager
def paused(*processes):
    for process in processes:
        process.suspend()
    try:
        # The signal is only sent. On a busy machine, a process may go on reading for a moment.
        eventually(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
        yield
    finally:
        for process in processes:
            process.resume()


def head(length, *headers):
    lines = ["POST /predict HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    return "\r\n".join(
        [*lines, *([f"Content-Length: {length}"] if length else []), *headers, "", ""]
    ).encode()


def body_of(model, inputs):
    return json.dumps({"model": model, "inputs": inputs}).encode()


def message(model, inputs, *headers):
    return head(len(body := body_of(model, inputs)), *headers) + body


class Wire(socket.socket):
    def __init__(self, service, first=b""):
        super().__init__()
        self.settimeout(60)  # only ends a test that would hang
        self.connect(("127.0.0.1", service.port))
        self.sendall(first)

    def reply(self):
        with http.client.HTTPResponse(self) as reply:
            reply.begin()
            return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())

    def rest(self):
        """All that comes until the server closes the connection."""
        parts = []
        with contextlib.suppress(ConnectionResetError):
            while part := self.recv(1 << 20):
                parts.append(part)
        return b"".join(parts)


@contextlib.contextmanager
def arriving_together(service, messages):
    """Connections whose messages the server finds all at once."""
    with contextlib.ExitStack() as stack:
        greeting = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
        wires = [stack.enter_context(Wire(service, greeting)) for _ in messages]
        for wire in wires:
            wire.reply()
        with paused(psutil.Process(service.process.pid)):
            for wire, data in zip(wires, messages, strict=True):
                wire.sendall(data)
        yield wires
