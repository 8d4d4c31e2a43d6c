"""Content-Encoding, lengths and HEAD, which work alike on every route."""

import asyncio
import gzip
import json
import random
import zlib

import httpx
import pytest

from modelkiln.models.common.errors import Unreadable
from modelkiln.service.http.codings import STEP_OUTPUT_BYTES, decompressed
from support.load import Wire, body_of, head
from support.service import ENDLESS, LINE, npy, ok, refused

ROWS, CSV = [[1, 1, 1], [0, 0, 1]], b"x0,x1,x2\n1,1,1\n0,0,1\n"
TENSOR = {"name": "rows", "shape": [2, 3], "datatype": "FP64", "data": ROWS}
REQUESTS = {
    "json": ("POST", "/predict", {"json": {"model": "plane", "inputs": ROWS}}),
    "csv": ("POST", "/predict?model=plane", {"content": CSV, "headers": {"content-type": "text/csv"}}),
    "npy": (
        "POST",
        "/predict?model=plane",
        {"content": npy(ROWS), "headers": {"content-type": "application/x-npy"}},
    ),
    "form": ("POST", "/predict?model=plane", {"files": {"file": CSV}}),
    "v2": ("POST", "/v2/models/plane/infer", {"json": {"inputs": [TENSOR]}}),
    "mlflow": ("POST", "/models/plane/invocations", {"json": {"inputs": ROWS}}),
    "forecast": ("POST", "/forecast", {"data": {"model": "plane"}, "files": {"history": CSV}}),
    "evaluate": ("POST", "/evaluate", {"data": {"model": "plane", "target": "x0"}, "files": {"file": CSV}}),
    "score": ("POST", "/score", {"data": {"model": "absent"}, "files": {"file": CSV}}),
    "outcomes": ("POST", "/models/plane/outcomes", {"json": {"outcomes": [{"id": "nobody", "actual": 1}]}}),
    "dataset": ("POST", "/datasets", {"files": {"file": CSV}}),
    "train": ("POST", "/train", {"json": LINE | {"model": "packed", "target": "absent"}}),
    "import": (
        "POST",
        "/models/packed/versions",
        {"data": {"promote": "if_better"}, "files": {"file": b"x"}},
    ),
    "alias": ("PUT", "/models/plane/aliases/live", {"json": {"version": 99}}),
    "load": ("POST", "/v2/repository/models/plane/load", {"json": {}}),
}


def members(data):
    return gzip.compress(data[:-7]) + gzip.compress(b"") + gzip.compress(data[-7:])


@pytest.mark.parametrize("name", REQUESTS)
def test_every_route_takes_a_packed_body_as_the_plain_one(api, plane, name):
    method, path, content = REQUESTS[name]
    plain = httpx.Request(method, path, **content)

    def send(body, coding):
        headers = {"content-type": plain.headers["content-type"], "content-encoding": coding}
        reply = api.http.request(method, path, content=body, headers=headers)
        answer = {key: value for key, value in reply.json().items() if key not in ("id", "created_at")}
        return reply.status_code, answer

    body = plain.read()
    expected = send(body, "identity")
    assert expected[0] not in (400, 415)
    assert send(members(body), "gzip") == expected
    assert send(zlib.compress(body), "Deflate") == expected
    assert send(body, "br")[0] == 415
    for damaged in body, members(body)[:-1], members(body) + b"more":
        status, answer = send(damaged, "gzip")
        assert status == 400
        assert "Content-Encoding" in json.dumps(answer)


def test_every_member_of_a_gzip_file_is_read(api, plane):
    answer = ok(api.http.post("/predict?model=plane", files={"file": members(CSV)}))
    assert answer["predictions"] == pytest.approx([6, 3])
    refused(api.http.post("/predict?model=plane", files={"file": members(CSV)[:-12]}), 400, "cut off")


@pytest.mark.parametrize("seed", range(30))
def test_members_come_out_whole_however_the_body_is_cut(seed):
    rng = random.Random(seed)
    sizes = 0, 1, 5000, STEP_OUTPUT_BYTES, 2 * STEP_OUTPUT_BYTES + 1
    contents = [rng.choice([bytes, rng.randbytes])(rng.choice(sizes)) for _ in range(rng.randint(1, 3))]
    packed = b"".join(gzip.compress(content, 1) + bytes(rng.choice([0, 0, 9])) for content in contents)

    async def unpack(data):
        async def chunks():
            cuts = sorted(rng.choices(range(len(data)), k=4))
            for start, end in zip([0, *cuts], [*cuts, None], strict=True):
                yield data[start:end]

        return [piece async for piece in decompressed(chunks())]

    pieces = asyncio.run(unpack(packed))
    assert b"".join(pieces) == b"".join(contents)
    assert max(map(len, pieces)) <= STEP_OUTPUT_BYTES
    with pytest.raises(Unreadable):
        asyncio.run(unpack(packed + gzip.compress(b"last")[:-1]))


@pytest.mark.parametrize(("path", "status"), [(b"/predict?scores=false", 200), (b"/train", 422)])
def test_a_length_may_have_any_number_of_leading_zeros(api, plane, path, status):
    body = body_of(plane, ROWS)
    with Wire(api, head("0" * 5000 + str(len(body))).replace(b"/predict", path) + body) as wire:
        ok(wire.reply(), status)


def test_spaces_may_follow_a_length_and_a_coding(api, plane):
    with Wire(api, head("0 ")) as wire:
        assert "model" in ok(wire.reply(), 422)["detail"]
    body = gzip.compress(body_of(plane, ROWS))
    with Wire(api, head(f"{len(body)} \r\nContent-Encoding: gzip ") + body) as wire:
        ok(wire.reply())


def test_head_gives_the_headers_of_get(api, plane):
    version = f"/models/{plane}/versions/1"
    paths = "/", "/docs", "/console/main.js", "/health/live", "/v2/health/ready", "/models/absent", "/predict"
    for path in *paths, version, f"{version}/artifact", f"/models/{plane}/ping", f"/v2/models/{plane}/ready":
        headed, got = api.http.head(path), api.http.get(path)
        assert (headed.status_code, headed.content) == (got.status_code, b"")
        for name in "content-type", "content-length":
            assert headed.headers[name] == got.headers[name]


def test_head_of_an_event_stream_ends_and_frees_the_connection(api):
    job = ok(api.submit(wait=0, **ENDLESS), 202)
    try:
        assert (
            api.http.head(f"/jobs/{job['id']}/events").headers["content-type"].startswith("text/event-stream")
        )
        assert api.get(f"/jobs/{job['id']}")["status"] in ("queued", "running")
    finally:
        api.http.post(f"/jobs/{job['id']}/cancel")
