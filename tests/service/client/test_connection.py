"""What a healthy service never does, played by a scripted one on loopback."""

import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from modelkiln.client import Client, Refused, Unreachable, calls, connection
from support.service import free_port

HANG_UP = None
QUEUED = (202, {}, '{"id": "_1", "status": "queued"}')
MODEL = (200, {}, '{"name": "m"}')


def busy(retry_after, status=503):
    return status, {"Retry-After": retry_after}, '{"detail": "The queue is full.", "code": "busy"}'


@pytest.fixture
def scripted(monkeypatch):
    """It gives its `replies` in turn. Pauses are recorded in place of being slept."""
    script = SimpleNamespace(replies=[], requests=[], pauses=[])

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            script.requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
            if reply := script.replies.pop(0):
                status, headers, body = reply
                self.send_response(status)
                for name, value in ({"Content-Length": len(body.encode())} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body.encode())

        do_GET = do_POST = answer

    clock = SimpleNamespace(sleep=script.pauses.append, monotonic=lambda: sum(script.pauses), time=time.time)
    for module in connection, calls:
        monkeypatch.setattr(module, "time", clock)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        with Client(f"127.0.0.1:{server.server_port}", "secret\n", patience=10) as script.client:
            yield script
        server.shutdown()


def test_it_waits_as_long_as_it_is_told_and_sends_the_same_again(scripted, tmp_path):
    (file := tmp_path / "rows.csv").write_text("x,y\n1,2\n")
    scripted.replies += [busy("3", 429), busy(formatdate(time.time() + 6, usegmt=True)), QUEUED]
    assert scripted.client.train("m", file, wait=False)["id"] == "_1"
    assert scripted.pauses[0] == 3
    assert 0 < scripted.pauses[1] <= 6
    assert [b"x,y\n1,2\n" in body for _, body in scripted.requests] == [True] * 3
    assert len({headers["Idempotency-Key"] for headers, _ in scripted.requests}) == 1
    assert scripted.requests[0][0]["Authorization"] == "Bearer secret"


def test_its_patience_ends_with_the_servers_words(scripted):
    scripted.replies += [busy("4")] * 3
    with pytest.raises(Refused, match="The queue is full"):
        scripted.client.model("m")
    assert scripted.pauses == [4, 4]


def test_a_lost_answer_is_asked_for_again_only_where_that_is_harmless(scripted):
    scripted.replies += [MODEL, HANG_UP, (502, {}, "<html>"), MODEL, HANG_UP]
    assert scripted.client.model("m") == scripted.client.model("m")
    with pytest.raises(Unreachable, match="No answer"):
        scripted.client.rollback("m")
    assert len(scripted.requests) == 5


def test_events_resume_after_the_last_whole_one(scripted):
    def event(number, status):
        data = json.dumps({"status": status, "note": "a\u2028b\x85"}, ensure_ascii=False)
        return f"event: job\r\nid: {number}\r\ndata: {data}\r\n\r\n"

    stream = {"Content-Type": "text/event-stream"}
    cut_off = f": ping\n\n{event(1, 'queued')}{event(2, 'running')[:-12]}"
    rest = event(2, "running") + event(3, "succeeded")
    scripted.replies += [(200, stream | {"Content-Length": 10_000}, cut_off), HANG_UP, (200, stream, rest)]
    assert [job["status"] for job in scripted.client.events("_1")] == ["queued", "running", "succeeded"]
    assert [headers["Last-Event-ID"] for headers, _ in scripted.requests] == [None, "1", "1"]


@pytest.mark.parametrize(
    "reply", [(200, {}, "<html>"), (404, {}, '{"detail": "Not Found"}'), (200, {}, "[]")]
)
def test_another_program_at_the_address_is_named_as_such(scripted, reply):
    scripted.replies += [reply] * 2
    with pytest.raises(Unreachable, match="not as modelkiln does"):
        list(scripted.client.models())
    with pytest.raises(Unreachable, match="not as modelkiln does"):
        list(scripted.client.events("_1"))


def test_a_wrong_address_fails_at_once_and_shows_no_password(scripted):
    with Client(f"http://me:hunter2@127.0.0.1:{free_port()}") as client, pytest.raises(Unreachable) as error:
        client.model("m")
    assert "modelkiln serve" in str(error.value)
    assert "hunter2" not in str(error.value)
    assert scripted.pauses == []
