"""Queues, timeouts, the model cache and the processor's quota, each at its bound."""

import contextlib
import gzip
import os
import random

import pytest

from modelkiln.models.common.resources import cpu_quota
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
    serving,
)
from support.service import eventually, ok, refused

ROW = [[1, 1, 1]]
REQUESTS, BYTES, LOADED = 20, 1_000_000, 3


@pytest.fixture(scope="module")
def server(api, tmp_path_factory, plane):
    folder = tmp_path_factory.mktemp("limits")
    register(api, folder / "store", plane, [f"copy{number}" for number in range(1000)])
    limits = {"max_queued_requests": REQUESTS, "max_queued_bytes": BYTES, "cache_bytes": 1_800_000}
    with serving(api, folder, [plane], **limits) as service:
        service.loaded_at_start = metric(service, "model_loads_total")
        yield service


def assert_busy(reply):
    refused(reply, 503, "Try again")
    assert reply.headers["retry-after"] == "1"


def test_past_the_bound_on_requests_the_answer_is_503(server):
    whole = message("plane", ROW)
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(Wire(server, whole[:-1])) for _ in range(REQUESTS)]
        await_metric(server, "queued_requests", REQUESTS)
        with Wire(server, whole) as late:
            assert_busy(late.reply())
            server.get("/health/ready")
            for wire in waiting:
                wire.sendall(whole[-1:])
                ok(wire.reply())
            late.sendall(whole)
            ok(late.reply())


def test_past_the_bound_on_bytes_a_large_body_is_refused_unread_and_a_small_one_served(server):
    with Wire(server, head(BYTES + 1) + b" " * BYTES):
        await_metric(server, "queued_bytes", BYTES)
        with Wire(server, head(100_000)) as declared:
            assert_busy(declared.reply())
        chunks = iter([body_of("plane", ROW * 10_000)])
        assert_busy(
            server.http.post("/predict", content=chunks, headers={"content-type": "application/json"})
        )
        assert server.predict("plane", ROW) == pytest.approx([6])
    await_metric(server, "queued_bytes", 0)
    assert len(server.predict("plane", ROW * 10_000)) == 10_000


def test_bodies_that_are_only_declared_take_no_room(server):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(Wire(server, head(BYTES) + b"{"))
        await_metric(server, "queued_requests", 4)
        assert len(server.predict("plane", ROW * 10_000)) == 10_000
    await_metric(server, "queued_requests", 0)


def test_a_packed_body_that_stalls_takes_only_the_room_of_what_it_has_sent(server):
    packed = gzip.compress(random.Random(0).randbytes(70_000) + b" " * 4 * BYTES)
    with Wire(server, head(f"{len(packed) + 1}\r\nContent-Encoding: gzip") + packed):
        await_metric(server, "queued_bytes", len(packed))
        assert len(server.predict("plane", ROW * 10_000)) == 10_000
    await_metric(server, "queued_requests", 0)


@pytest.mark.parametrize("rows", [100_000, 400_000], ids=["for a quick helper", "for a bulk helper"])
def test_a_small_packed_file_is_admitted_by_its_decoded_size(server, rows):
    def send():
        return server.http.post("/predict?model=plane", files={"file": gzip.compress(b"1,1,1\n" * rows)})

    with Wire(server, head(100_001) + b" " * 100_000):
        await_metric(server, "queued_bytes", 100_000)
        assert_busy(send())
    await_metric(server, "queued_bytes", 0)
    assert len(ok(send())["predictions"]) == rows


def test_a_thousand_models_load_only_when_asked_for_and_each_once(server):
    assert server.loaded_at_start == 0
    references = ["copy999", "copy999:1", "copy999@live"] * 5
    with arriving_together(server, [message(reference, ROW) for reference in references]) as wires:
        assert {ok(wire.reply())["model"] for wire in wires} == {"copy999"}
    assert metric(server, "model_loads_total", model="copy999") == 1


def test_the_cache_drops_the_model_that_was_used_longest_ago(server):
    for number in 0, 1, 2, 0, 3, 0, 4, 0, 1:
        assert server.predict(f"copy{number}", ROW) == pytest.approx([6])
    assert metric(server, "loaded_models") == LOADED
    assert [metric(server, "model_loads_total", model=f"copy{number}") for number in (0, 1)] == [1, 2]


def test_slow_and_idle_connections_are_closed_and_a_patient_one_is_not(api, tmp_path, plane):
    whole = message("plane", ROW)
    with serving(api, tmp_path, [plane], client_timeout=0.75) as server, contextlib.ExitStack() as stack:
        patient = stack.enter_context(Wire(server, message("plane", ROW * 200_000)))
        with paused(*eventually(lambda: children(server))):
            parts = b"", whole[:20], whole[:-1], whole
            wires = [stack.enter_context(Wire(server, part)) for part in parts]
            assert [wire.rest()[:12] for wire in wires] == [b"", b"", b"", b"HTTP/1.1 200"]
        assert len(ok(patient.reply())["predictions"]) == 200_000

        dripping = stack.enter_context(Wire(server, head(5000)))
        with pytest.raises(ConnectionError):
            eventually(lambda: dripping.sendall(b" "))

        deaf = stack.enter_context(Wire(server, message("plane", [[0.1, 0, 0.7]] * 500_000)))
        assert deaf.recv(12) == b"HTTP/1.1 200"
        await_metric(server, "queued_requests", 0)


def test_two_processes_share_the_work_and_their_metrics(api, tmp_path, plane):
    with serving(api, tmp_path, [plane], "--processes", "2") as server:
        first, second = eventually(lambda: len(found := children(server)) == 2 and found)
        for resting, count in (first, 3), (second, 4):
            with paused(resting), Wire(server) as wire:
                for _ in range(count):
                    wire.sendall(message("plane", ROW))
                    ok(wire.reply())
        assert metric(server, "requests_total", model="plane") == 7
        assert metric(server, "request_seconds_bucket", le="+Inf") == 7
        assert metric(server, "loaded_models") == 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "12800000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_the_containers_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores
