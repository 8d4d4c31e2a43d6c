"""A request that arrives whole skips the application, and must fare as one whose body comes later does."""

import asyncio
import json
import operator

import pytest
import uvicorn
from uvicorn.lifespan.on import LifespanOn
from uvicorn.server import ServerState

from modelkiln.models.common.settings import Settings
from modelkiln.service.server.app import create_app
from modelkiln.service.server.uvicorn_protocol import Connection
from support.load import Wire, await_metric, head, message, metric, register, serving
from support.service import command, eventually, ok, refused

ROW = [1, 1, 1]
HOUSE = {"size": 2, "town": "Ulm"}
TENSOR = {"name": "rows", "shape": [1, 3], "datatype": "FP64", "data": ROW}
REQUESTS = [
    ("/predict", {"model": "plane", "inputs": [ROW]}),
    ("/predict", {"model": "plane", "inputs": [ROW] * 300}),
    ("/predict", {"model": "plane", "inputs": [ROW] * 5500}),
    ("/predict", {"model": "plane", "inputs": [[1, 1]] * 300}),
    ("/predict", {"model": "plane", "inputs": [[1e9, None, 1]], "scores": True, "coverage": 0.5}),
    ("/predict", {"model": "houses", "inputs": [HOUSE], "keep": ["town"]}),
    ("/predict", {"model": "houses", "inputs": [HOUSE | {"size": "large"}]}),
    ("/predict", {"model": "plain", "inputs": [ROW]}),
    ("/predict?model=houses", {"model": "plane", "inputs": [ROW]}),
    ("/project", {"model": "plane", "inputs": [ROW]}),
    ("/v2/models/plane/infer", {"inputs": [TENSOR]}),
    ("/v2/models/plane/infer", {"inputs": [TENSOR], "parameters": {"binary_data_output": True}}),
    ("/v2/models/plane/infer", {"inputs": [TENSOR], "outputs": [{"name": "nothing"}]}),
    ("/models/houses/invocations", {"dataframe_records": [HOUSE]}),
]


@pytest.fixture(scope="module")
def server(api, tmp_path_factory, plane, houses):
    with serving(api, tmp_path_factory.mktemp("fast_path"), [plane, houses]) as service:
        service.predict(plane, [ROW])
        service.predict(houses, [HOUSE])
        yield service


def outcome(server, path, body, header, whole):
    """The answer, and how far it moved the counts of requests and of errors."""

    def counts():
        return metric(server, "requests_total"), metric(server, "errors_total")

    start = head(len(body), header, "X-Request-ID: same", "Expect: 100-continue")
    before = counts()
    with Wire(server, start.replace(b"/predict", path.encode()) + body * whole) as wire:
        if not whole:
            assert wire.recv(100).startswith(b"HTTP/1.1 100")
            wire.sendall(body)
        reply = wire.reply()
    reply.headers.pop("date")
    return reply.status_code, dict(reply.headers), reply.content, [*map(operator.sub, counts(), before)]


@pytest.mark.parametrize("header", ["Accept: */*", "Accept: text/csv"])
def test_the_answer_and_the_metrics_are_the_same(server, header):
    for path, fields in REQUESTS:
        body = json.dumps(fields).encode()
        assert outcome(server, path, body, header, True) == outcome(server, path, body, header, False)
    await_metric(server, "queued_requests", 0)


def test_keys_hold_and_a_faulty_request_counts_once(api, tmp_path, plane):
    def ask(row, *headers):
        with Wire(server, message(plane, [row], *headers)) as wire:
            return wire.reply()

    def new_key(*flags):
        made = command("keys", "create", "--scope", "predict", *flags, data_dir=server.data_dir)
        return f"Authorization: Bearer {made.stdout.strip()}"

    with serving(api, tmp_path, [plane]) as server:
        ok(ask(ROW))
        refused(ask(ROW, "Origin: https://elsewhere.example"), 403)
        once, once_faulty, free = new_key("--rate", "0.001"), new_key("--rate", "0.001"), new_key()
        eventually(lambda: ask(ROW).status_code == 401 and ask(ROW, free).is_success)
        refused(ask(ROW, "Authorization: Bearer wrong"), 401)
        assert [ask(ROW, once).status_code for _ in range(2)] == [200, 429]
        assert [ask([1], once_faulty).status_code for _ in range(2)] == [422, 429]


class Recorder(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.answers = asyncio.Queue()

    def write(self, data):
        self.answers.put_nowait(data)

    def is_closing(self):
        return False


@pytest.mark.parametrize("settings", [{}, {"cors_origins": "https://app.example"}, {"log_inference": True}])
def test_a_whole_request_skips_the_application_whatever_the_settings(api, tmp_path, plane, settings):
    register(api, tmp_path / "data", plane)
    app = create_app(Settings(data_dir=tmp_path / "data", worker=False, **settings))
    headers = ["Origin: https://app.example"] if "cors_origins" in settings else []

    async def lifespan_only(scope, receive, send):
        assert scope["type"] == "lifespan"
        await app(scope, receive, send)

    async def answers():
        config = uvicorn.Config(
            lifespan_only, proxy_headers=False, access_log=False, log_config=None, timeout_keep_alive=600
        )
        lifespan = LifespanOn(config)
        await lifespan.startup()
        connection, transport, found = Connection(config, ServerState(), lifespan.state), Recorder(), []
        connection.connection_made(transport)
        for row in ROW, ROW, [1]:  # the first waits for the model to load
            connection.data_received(message(plane, [row], *headers))
            found.append(await asyncio.wait_for(transport.answers.get(), 60))
        await lifespan.shutdown()
        return found

    found = asyncio.run(answers())
    assert [answer.split()[1] for answer in found] == [b"200", b"200", b"422"]
    for answer in found[:2]:
        assert json.loads(answer.partition(b"\r\n\r\n")[2])["predictions"] == pytest.approx([6], abs=1e-3)
        assert (b"access-control-allow-origin: https://app.example" in answer) == bool(headers)
        assert (b"x-request-id" in answer) == ("log_inference" in settings)
