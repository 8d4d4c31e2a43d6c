"""What a connection does with unusual HTTP, on a transport that the test drives and a clock that it turns."""

import asyncio
import re

import pytest
import uvicorn
from uvicorn.server import ServerState

from modelkiln.models.common.settings import Settings
from modelkiln.service.server.uvicorn_protocol import CHECKS_PER_TIMEOUT, Connection

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
TIMEOUT = Settings.model_fields["client_timeout"].default


class Link(asyncio.Transport):
    """A connection to an application that reads a body and then answers with its path, once it may."""

    def __init__(self):
        super().__init__()
        self.written, self.closed, self.reading, self.requests, self.ended = b"", False, True, [], 0
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        config = uvicorn.Config(
            self.app, interface="asgi3", proxy_headers=False, log_config=None, timeout_keep_alive=TIMEOUT
        )
        self.connection = Connection(config, ServerState(), {})
        self.connection.connection_made(self)

    async def app(self, scope, receive, send):
        self.requests.append(scope)
        while (await receive()).get("more_body"):
            pass
        if scope["path"] == "/stream":
            await receive()
        else:
            await self.may_answer.wait()
            headers = [(b"content-length", b"%d" % len(scope["raw_path"]))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": scope["raw_path"]})
        self.ended += 1

    async def feed(self, data):
        self.connection.data_received(data)
        for _ in range(5):
            await asyncio.sleep(0)

    def seconds_until_closed(self):
        checks = 0
        while not self.closed:
            self.connection._check()
            checks += 1
        return (checks - 1) * TIMEOUT / CHECKS_PER_TIMEOUT  # the first check may come at once

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    abort = close

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def get_write_buffer_size(self):
        return 0


def run(scenario):
    async def with_link():
        await scenario(Link())

    asyncio.run(with_link())


@pytest.mark.parametrize("target", [b"/", b"/%41"])
def test_trailers_are_no_headers(target):
    async def scenario(link):
        trailers = b"Authorization: Bearer x\r\nHost: other\r\n"
        await link.feed(CHUNKED.replace(b"/", target, 1) + b"1\r\nx\r\n0\r\n" + trailers + b"\r\n")
        assert link.requests[0]["headers"] == [(b"host", b"localhost"), (b"transfer-encoding", b"chunked")]
        assert link.written.startswith(b"HTTP/1.1 200")

    run(scenario)


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (CHUNKED + b"0\r\n", b"a: b\r\n"),
        (CHUNKED + b"0\r\na: ", b"b"),
        (CHUNKED + b"1;", b"a"),
        (GET[:-2], b"a:\r\n"),
    ],
    ids=["trailers", "one trailer", "chunk extension", "headers"],
)
def test_endless_framing_is_refused(start, piece):
    async def scenario(link):
        await link.feed(start)
        await link.feed(piece * 300_000)
        assert link.closed
        assert b"too large" in link.written
        assert len(link.connection.headers) < 5000

    run(scenario)


def test_a_body_of_many_small_chunks_is_not_taken_for_a_long_head():
    async def scenario(link):
        await link.feed(CHUNKED + b"1\r\nx\r\n" * 60_000 + b"0\r\n\r\n")
        assert link.written.startswith(b"HTTP/1.1 200")

    run(scenario)


@pytest.mark.parametrize("first_read", [20, 5000, 20_000, 70_000])
def test_what_follows_a_long_body_is_parsed_no_further_than_needed(first_read):
    async def scenario(link):
        link.may_answer.clear()
        data = (
            b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99000\r\n\r\n"
            + b"x" * 99_000
            + GET * 2000
        )
        await link.feed(data[:first_read])
        await link.feed(data[first_read:])
        assert 0 < len(link.connection.pipeline) < 300

    run(scenario)


def test_pipelined_requests_are_read_no_faster_than_they_are_answered():
    async def scenario(link):
        link.may_answer.clear()
        await link.feed(b"".join(GET.replace(b"/", b"/%d" % number, 1) for number in range(2000)))
        link.may_answer.set()
        while link.ended < 2000:
            assert len(link.connection.pipeline) < 300
            assert not link.reading or link.ended > 1700
            await asyncio.sleep(0)
        assert link.reading
        assert list(map(int, re.findall(rb"\r\n\r\n/(\d+)", link.written))) == list(range(2000))

    run(scenario)


def test_a_request_with_others_behind_it_hears_of_a_lost_connection():
    async def scenario(link):
        await link.feed(GET.replace(b"/", b"/stream", 1) + GET)
        assert link.ended == 0
        link.connection.connection_lost(None)
        await asyncio.sleep(0)
        assert link.ended == 1

    run(scenario)


@pytest.mark.parametrize(
    ("sent", "least", "most"), [(b"", 90, 100), (GET, 90, 100), (GET[:-1], 30, 40), (CHUNKED, 30, 40)]
)
def test_an_idle_connection_outlasts_a_load_balancers_and_a_stalled_one_does_not(sent, least, most):
    async def scenario(link):
        await link.feed(sent)
        assert least <= link.seconds_until_closed() <= most

    run(scenario)


def test_a_request_after_a_long_rest_gets_its_whole_time():
    async def scenario(link):
        for _ in range(8):
            link.connection._check()
        await link.feed(GET[:10])
        assert link.seconds_until_closed() >= TIMEOUT

    run(scenario)
