"""One server with the default limits, asked by many clients at once."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from support.folders import paths_in
from support.load import (
    Wire,
    arriving_together,
    await_metric,
    body_of,
    children,
    head,
    message,
    metric,
    paused,
    register,
    samples,
    serving,
)
from support.service import ENDLESS, codes, eventually, npy, npz, ok, reach, refused, table

MB = 1e6
JSON = {"content-type": "application/json"}
ROW = [[1, 1, 1]]
H2C = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA"


@pytest.fixture(scope="module")
def server(api, tmp_path_factory, plane, houses):
    with serving(api, tmp_path_factory.mktemp("load"), [plane, houses]) as service:
        service.predict(plane, ROW)
        yield service


def predictions(wire):
    return pytest.approx(ok(wire.reply())["predictions"])


def test_a_batch_gives_each_request_its_own_rows_warnings_and_errors(server):
    towns = ["Bonn"] * 12
    towns[3], towns[7] = "Ulm", "Kiel"
    requests = [[{"size": 2 + i / 10, "town": town}] * (1 + i % 3) for i, town in enumerate(towns)]
    requests[5] = [{"size": "large", "town": "Bonn"}]
    alone = [server.http.post("/predict", json={"model": "houses", "inputs": rows}) for rows in requests]
    runs = metric(server, "batch_rows_count")
    with arriving_together(server, [message("houses", rows) for rows in requests]) as wires:
        together = [wire.reply() for wire in wires]
    assert metric(server, "batch_rows_count") - runs <= 2
    assert refused(together.pop(5), 422) == alone.pop(5).json()
    for reply, expected in zip(together, map(ok, alone), strict=True):
        assert ok(reply) == expected | {"predictions": pytest.approx(expected["predictions"])}
    assert [i for i, reply in enumerate(together) if codes(reply.json())] == [3, 6]


def test_an_answer_comes_from_one_version_while_live_moves(api, server, plane):
    x = np.random.default_rng(0).normal(size=(20, 3))
    negated = api.train(rows=table(x, -x @ [1, 2, 3]), algorithm="least_squares", target="y")["model"]
    register(api, server.data_dir, plane, ["moving"])

    def ask_until_it_moves(_):
        def ask():
            answer = server.call("/predict", "moving", inputs=ROW * 3)
            assert answer["predictions"] == pytest.approx([{1: 6, 2: -6}[answer["version"]]] * 3)
            return answer["version"] == 2

        return eventually(ask)

    assert server.predict("moving", ROW) == pytest.approx([6])
    with ThreadPoolExecutor(8) as pool:
        askers = pool.map(ask_until_it_moves, range(8))
        register(api, server.data_dir, negated, ["moving"])
        assert all(askers)


def test_clients_that_hang_up_harm_no_one(server):
    whole, large = message("plane", ROW), message("plane", ROW * 200_000)
    with Wire(server) as stayer:
        with paused(psutil.Process(server.process.pid)):
            for part in whole, whole[:-5], whole[:20], whole * 3:
                Wire(server, part).close()
            stayer.sendall(whole)
        assert predictions(stayer) == [6]
    for part in large[:-5], large:
        with Wire(server, part):
            eventually(lambda part=part: part is large or metric(server, "queued_bytes"))
    await_metric(server, "queued_requests", 0)
    assert metric(server, "queued_bytes") == 0
    eventually(lambda: not paths_in(server.data_dir, "scratch/*/*/*"))


def test_small_requests_and_health_answer_while_a_large_one_is_scored(server):
    assert len(server.predict("plane", ROW * 200_000)) == 200_000
    with Wire(server) as wire:
        with paused(*children(server)):
            wire.sendall(message("plane", ROW * 200_000))
            assert server.predict("plane", ROW) == pytest.approx([6])
            server.get("/health/ready")
            assert metric(server, "queued_requests") == 1
        np.testing.assert_allclose(ok(wire.reply())["predictions"], np.full(200_000, 6))


def test_small_requests_and_health_answer_during_a_fit(api, plane):
    job = ok(api.submit(wait=0, **ENDLESS), 202)
    try:
        reach(api, job, "running")
        assert api.predict(plane, ROW) == pytest.approx([6])
        api.get("/health/ready")
        assert metric(api, "jobs", status="running") == 1
    finally:
        api.http.post(f"/jobs/{job['id']}/cancel")


def test_a_kernel_model_never_builds_the_whole_gram_matrix(api, server):
    random = np.random.default_rng(0)
    job = api.train(npz(x=random.normal(size=(900, 2)), y=random.integers(2, size=900)), algorithm="svm")
    register(api, server.data_dir, job["model"], ["kernel"])
    rows = random.normal(size=(100_000, 2))
    expected = server.predict("kernel", rows[-50:].tolist())
    for process in server.process, *children(server):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak of earlier tests
    for dtype in np.float32, np.float64:  # one is scored by the server, and the other by a helper process
        headers = {"content-type": "application/x-npy"}
        reply = server.http.post("/predict?model=kernel", content=npy(rows.astype(dtype)), headers=headers)
        assert ok(reply)["predictions"][-50:] == expected
    # Random labels make over 600 support vectors, so the matrix would take 480 MB.
    for process in server.process, *children(server):
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        assert int(peak[1]) * 1024 < 300 * MB


def test_new_categories_and_made_up_names_are_not_kept(server):
    def ask(numbers):
        with Wire(server) as wire:
            for number in numbers:
                wire.sendall(message("houses", {"size": 2, "town": f"{number:>30000}x"}))
                assert codes(ok(wire.reply())) == ["unseen_category"]
                wire.sendall(message(f"{number:>30000}", ROW))
                refused(wire.reply(), 422)
        return psutil.Process(server.process.pid).memory_info().rss

    assert -ask(range(100)) + ask(range(100, 700)) < 5 * MB  # of 36 MB in new strings


def test_metrics_count_by_model_and_operation_and_take_no_label_from_a_caller(api, server, plane):
    register(api, server.data_dir, plane, ["counted"])
    for reference in "counted", "counted:1", "counted@live":
        server.predict(reference, ROW * 2)
    refused(server.http.post("/predict", content=body_of("counted", [[1]]), headers=JSON), 422)
    refused(server.http.post("/project", content=body_of("counted", ROW), headers=JSON), 422)
    for reference in "invented", "counted@invented", "invented/../":
        assert server.http.post("/predict", content=body_of(reference, ROW), headers=JSON).is_client_error
    refused(server.http.get("/invented"), 404)

    labels = {"model": "counted", "operation": "predict"}
    assert metric(server, "requests_total", **labels) == 4
    assert metric(server, "errors_total", **labels, status="422") == 1
    assert metric(server, "errors_total", model="counted", operation="project") == 1
    assert metric(server, "request_seconds_bucket", **labels, le="+Inf") == 3
    assert metric(server, "request_seconds_sum", **labels) > 0
    assert [metric(server, "batch_rows_bucket", **labels, le=le) for le in ("1.0", "2.0", "4.0")] == [0, 3, 3]
    assert metric(server, "errors_total", model="", status="404") == 2
    assert "invented" not in str(samples(server))


def test_a_models_errors_start_at_zero_and_its_series_go_with_it(api, server, plane):
    def errors(model):
        found = (sample for sample in samples(server) if sample.name == "modelkiln_errors_total")
        return {
            sample.labels["status"]: sample.value
            for sample in found
            if (sample.labels["model"], sample.labels["operation"]) == (model, "predict")
        }

    register(api, server.data_dir, plane, ["passing"])
    server.get("/models/passing/ping")
    assert errors("passing") == dict.fromkeys(["400", "403", "413", "415", "422", "500", "503"], 0)
    assert errors("")["401"] == 0
    server.predict("passing", ROW)
    refused(server.http.post("/predict", content=body_of("passing", [[1]]), headers=JSON), 422)
    assert errors("passing")["422"] == 1
    assert server.http.delete("/models/passing").status_code == 204
    assert "passing" not in server.http.get("/metrics").text
    assert errors(plane)


@pytest.mark.parametrize("cut", [1, 60, -40, -3, None])
def test_an_offer_of_http2_is_ignored_and_the_body_read(server, cut):
    data = message("plane", ROW, *H2C)
    with Wire(server, data[:cut]) as wire:
        server.get("/health/live")  # so that the first part is read by itself
        wire.sendall(data[cut:] if cut else b"")
        assert predictions(wire) == [6]
        body = body_of("plane", ROW * 2)
        wire.sendall(
            head(0, *H2C, "Transfer-Encoding: chunked") + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        )
        assert predictions(wire) == [6, 6]


def test_pipelined_requests_are_answered_in_order(server):
    data = [message("plane", ROW * 2000), message("plane", ROW, *H2C), message("none", ROW)]
    with Wire(server, b"".join(data) + message("plane", ROW, "Connection: close")) as wire:
        found = re.findall(rb"HTTP/1.1 (\d+).*?content-length: (\d+)", wire.rest(), re.DOTALL)
    assert [(int(status), int(size) > 2000) for status, size in found] == [
        (200, True),
        (200, False),
        (404, False),
        (200, False),
    ]


def test_a_client_that_expects_to_continue_is_told_to(server):
    body = body_of("plane", ROW)
    with Wire(server, head(len(body), "Expect: 100-continue")) as wire:
        assert wire.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.sendall(body)
        assert predictions(wire) == [6]


@pytest.mark.parametrize(
    "data",
    [b"hello\r\n\r\n", b"CONNECT test:80 HTTP/1.1\r\n\r\n", b"GET / HTTP/1.1\r\nLong: " + b"x" * 270_000],
    ids=["no HTTP", "CONNECT", "endless header"],
)
def test_what_cannot_be_a_request_is_refused(server, data):
    with Wire(server, data) as wire:
        assert wire.rest().startswith(b"HTTP/1.1 400")
