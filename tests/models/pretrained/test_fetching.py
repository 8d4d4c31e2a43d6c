"""The operator's list, and fetching from a stand-in for the hub on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained import store as storing
from modelkiln.models.pretrained.listing import BUILT_IN, WEIGHTS, listed_encoders
from modelkiln.models.pretrained.store import EncoderStore, EncoderUnavailable
from modelkiln.service.cli import app
from support.encoders import write_encoder

REVISION = "a" * 40
PINNED, MAIN = (f"/example/own/resolve/{revision}/{WEIGHTS}" for revision in (REVISION, "main"))


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        content = self.server.files.get(self.path, b"")
        if isinstance(content, str):  # the hub sends its clients to another host for a large file
            self.send_response(302)
            self.send_header("Location", content)
            content = b""
        else:
            self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def aim_at(monkeypatch):
    """Points the hub's client at a port on loopback, as HF_ENDPOINT does before it is imported."""
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    from huggingface_hub import constants

    def aim_at(port):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return aim_at


@pytest.fixture
def listed(tmp_path):
    return write_encoder(tmp_path / "published", "own", "pictures", revision=REVISION)


@pytest.fixture
def hub(aim_at, listed):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests = {PINNED: (listed.parent / "own" / WEIGHTS).read_bytes()}, []
        aim_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def weights(tmp_path, listed, monkeypatch):
    monkeypatch.delenv("MODELKILN_ENCODER_DIR", raising=False)

    def weights(progress=lambda *_: None, **settings):
        store = EncoderStore.of(Settings(encoders=str(listed), data_dir=tmp_path / "data", **settings))
        return store.file(store.entries[0], WEIGHTS, progress)

    return weights


def test_weights_are_fetched_once_with_progress_and_without_a_token(hub, weights, tmp_path):
    reported = []
    path = weights(lambda fraction, _: reported.append(fraction))
    assert path == tmp_path / "data/encoders/own" / WEIGHTS
    assert path.read_bytes() == hub.files[PINNED]
    assert (reported[0], reported[-1]) == (0, 1)
    assert set(hub.requests) == {(PINNED, None)}

    hub.requests.clear()
    assert weights() == path
    assert not hub.requests
    path.write_bytes(b"damaged")
    assert weights().read_bytes() == hub.files[PINNED]


def test_a_file_with_another_hash_is_not_kept(hub, weights, tmp_path):
    hub.files[PINNED] += b"changed"
    with pytest.raises(EncoderUnavailable, match="another hash"):
        weights()
    assert {file.name for file in tmp_path.glob("data/encoders/own/*")} <= {".lock"}


def test_a_mirror_that_has_only_the_main_branch_serves(hub, weights):
    hub.files = {MAIN: "/stored", "/stored": hub.files[PINNED]}
    assert weights().read_bytes() == hub.files["/stored"]


def test_a_file_that_the_hub_lacks_is_reported(hub, weights):
    hub.files.clear()
    with pytest.raises(EncoderUnavailable, match="status 404"):
        weights()


@pytest.mark.parametrize(("listens", "cause"), [(False, "ConnectError"), (True, "ReadTimeout")])
def test_a_hub_that_refuses_or_never_answers_is_given_up(aim_at, weights, monkeypatch, listens, cause):
    monkeypatch.setattr(storing, "SILENT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        aim_at(silent.getsockname()[1])
        with pytest.raises(EncoderUnavailable, match=cause):
            weights()


def test_a_hub_that_answers_while_the_host_of_its_files_does_not_is_given_up(hub, weights, monkeypatch):
    monkeypatch.setattr(storing, "SILENT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub.files[PINNED] = f"http://127.0.0.1:{silent.getsockname()[1]}/file"
        with pytest.raises(EncoderUnavailable, match="ReadTimeout"):
            weights()


def test_nothing_is_fetched_with_a_folder_or_with_fetching_off(hub, weights, listed, tmp_path):
    assert weights(encoder_dir=listed.parent) == listed.parent / "own" / WEIGHTS
    for settings in {"encoder_dir": tmp_path / "empty"}, {"fetch_encoders": False}:
        with pytest.raises(EncoderUnavailable, match="is missing"):
            weights(**settings)
    (listed.parent / "own" / WEIGHTS).write_bytes(b"swapped")
    with pytest.raises(EncoderUnavailable, match="another hash"):
        weights(encoder_dir=listed.parent)
    assert not hub.requests


def test_the_command_fetches_ahead_into_a_folder(hub, weights, listed, tmp_path):
    def fetch(*names):
        arguments = ["encoders", "fetch", *names, "--to", str(tmp_path / "ahead")]
        return CliRunner().invoke(app, arguments, env={"MODELKILN_ENCODERS": str(listed)})

    unlisted = fetch("minilm")
    assert (unlisted.exit_code, hub.requests) == (1, [])
    assert "Choose from 'own'" in unlisted.output
    assert fetch().exit_code == 0
    assert weights(encoder_dir=tmp_path / "ahead").read_bytes() == hub.files[PINNED]


def test_the_operator_sets_the_list(listed):
    def names(setting):
        return [entry.name for entry in listed_encoders(Settings(encoders=setting))]

    assert names(()) == [entry.name for entry in BUILT_IN]
    assert names("none") == []
    assert names(f"{listed},minilm") == ["own", "minilm"]
    with pytest.raises(Invalid, match="Did you mean 'minilm'"):
        names("minlm")
    with pytest.raises(Invalid, match="cannot be read"):
        names(str(listed.with_name("absent.json")))


@pytest.mark.parametrize(
    "wrong",
    [
        {"files": {"pytorch_model.bin": "0" * 64}},
        {"files": {}},
        {"name": "../own"},
        {"repository": "http://a/b"},
    ],
)
def test_an_entry_names_safetensors_in_a_repository_and_nothing_else(listed, wrong):
    listed.write_text(json.dumps(json.loads(listed.read_text()) | wrong))
    with pytest.raises(Invalid, match=next(iter(wrong))):
        listed_encoders(Settings(encoders=str(listed)))
