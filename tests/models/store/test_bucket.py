"""What is sent to a bucket, and what is made of its answers. The bucket is a stand-in on loopback."""

import contextlib
import os
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.common.outage import Outage
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import bucket as buckets
from modelkiln.models.store.backup import back_up
from modelkiln.models.store.blobs import Blobs
from support.stores import open_store, unpack_released_store

KEYS = {"s3_access_key_id": "ours", "s3_secret_access_key": "secret"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        self.server.hesitate()
        body = b"<ListBucketResult></ListBucketResult>"
        self.send_response(self.server.statuses.get(self.command, 200))
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        with contextlib.suppress(ConnectionError):  # a client that timed out has hung up
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    """Even a client that lost its keys would ask this server for some, and no other."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses, server.hesitate = [], {}, lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.place = {"s3_url": "s3://kiln", "s3_endpoint": server.url}
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"{server.url}/metadata")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("A model.")
    return tmp_path / "file"


@pytest.mark.parametrize(
    ("settings", "signer", "token"),
    [
        (KEYS, "ours/us-east-1", None),
        (KEYS | {"s3_ambient_credentials": True}, "ours/eu-west-1", None),
        ({"s3_ambient_credentials": True}, "ambient/eu-west-1", "token"),
    ],
    ids=["keys", "keys and ambient", "ambient"],
)
def test_ambient_variables_count_only_where_they_were_asked_for(
    bucket, file, monkeypatch, settings, signer, token
):
    ambient = {
        "AWS_ACCESS_KEY_ID": "ambient",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_SESSION_TOKEN": "token",
        "AWS_REGION": "eu-west-1",
        "AWS_ENDPOINT_URL": f"{bucket.url}/elsewhere",
        "AWS_ENDPOINT_URL_S3": f"{bucket.url}/elsewhere",
    }
    if not settings.get("s3_ambient_credentials"):
        ambient |= {"AWS_SKIP_SIGNATURE": "true", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"}
    for name, value in ambient.items():
        monkeypatch.setenv(name, value)
    Blobs(Settings(**bucket.place, **settings), "mark").put(file)
    assert len(bucket.requests) == 2
    for path, headers in bucket.requests:
        key, _, region, *_ = headers["Authorization"].partition("Credential=")[2].split("/")
        assert (path[:5], f"{key}/{region}", headers["X-Amz-Security-Token"]) == ("/kiln", signer, token)
    assert ambient.items() <= os.environ.items()


@pytest.mark.parametrize(("status", "error"), [(401, Unavailable), (403, Unavailable), (503, Outage)])
def test_a_refusal_is_no_outage(bucket, file, caplog, status, error):
    blobs = Blobs(Settings(**bucket.place, **KEYS), "mark")
    for method, call in (
        ("GET", blobs.check),
        ("HEAD", lambda: blobs.read("a")),
        ("PUT", lambda: blobs.put(file)),
    ):
        bucket.statuses = {method: status}
        with pytest.raises(error, match="denies access" if error is Unavailable else "just now"):
            call()
    caplog.clear()
    bucket.statuses = {"POST": status, "DELETE": status}
    blobs.delete("a")
    assert ("denies access" in caplog.text) == (error is Unavailable)


def test_a_backup_does_not_take_a_refused_file_for_a_damaged_one(bucket, tmp_path):
    bucket.statuses = {"HEAD": 403}
    with (
        open_store(unpack_released_store(tmp_path), **bucket.place, **KEYS) as store,
        pytest.raises(Unavailable, match="denies access"),
    ):
        back_up(store, tmp_path / "backup.zip")


def test_an_upload_may_be_slow_but_a_silent_bucket_is_an_outage(bucket, file, monkeypatch):
    monkeypatch.setattr(buckets, "READ_TIMEOUT", timedelta(seconds=0.05))
    settings, woken = Settings(**bucket.place, **KEYS), threading.Event()
    bucket.hesitate = lambda: time.sleep(0.3)
    uploads = buckets.open_bucket(settings.s3_url, settings, for_uploads=True)
    assert uploads.put("a", file)["e_tag"] == '"1"'
    assert uploads.client_options["timeout"] == "10m"
    bucket.hesitate = woken.wait
    try:
        with pytest.raises(Outage):
            Blobs(settings, "mark").put(file)
    finally:
        woken.set()
