import json
import re

import pytest
from starlette.routing import Mount

from modelkiln.models.common.errors import Forbidden
from modelkiln.models.common.settings import Settings
from modelkiln.service.access.locality import check_caller
from modelkiln.service.access.scopes import ROUTES
from modelkiln.service.server.app import create_api
from support.folders import contents
from support.load import register
from support.service import LINE, Service, command, eventually, free_port, ok, refused

SCOPES = ["predict", "train", "admin"]
ROW = {"model": "plane", "inputs": [[1, 1, 1]]}


def new_key(service, scope, *flags):
    ended = command("keys", "create", "--scope", scope, *flags, data_dir=service.data_dir)
    assert re.fullmatch(r"\S+\n", ended.stdout)
    header = {"Authorization": f"Bearer {ended.stdout.strip()}"}
    eventually(lambda: service.http.get("/audit", headers=header).status_code != 401)
    return header


@pytest.fixture(scope="module")
def locked(api, plane, tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("locked"), root_path="/ml/", cors_origins="https://app.example")
    register(api, service.data_dir, plane)
    with service:
        service.keys = {scope: new_key(service, scope, "--name", f"the {scope}") for scope in SCOPES}
        yield service
    everything = b"".join(contents(service.log.parent).values())
    assert not any(key["Authorization"][-64:].encode() in everything for key in service.keys.values())


def every_route():
    """Those of the document, and those that it leaves out."""
    app = create_api(Settings(), None)
    found = {(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods}
    for route in app.routes:
        for each in getattr(getattr(route, "original_router", None), "routes", [route]):
            if isinstance(each, Mount):
                found.add(("GET", f"{each.path}/{{file:path}}"))
            else:
                found |= {(method, each.path) for method in each.methods - {"HEAD"}}
    return found


def test_every_route_declares_a_scope_and_is_held_to_it(locked):
    declared = {
        (method, path): scope
        for scope, methods in ROUTES.items()
        for method in methods
        for path in methods[method]
    }
    assert declared.keys() == every_route()
    for (method, path), needed in declared.items():
        url = re.sub(r"\{.*?\}", "1", path)
        callers = [{}, {"Authorization": "Bearer wrong"}, *locked.keys.values()]
        statuses = [locked.http.request(method, url, headers=header).status_code for header in callers]
        wanted = [] if needed == "public" else [401, 401] + [403] * SCOPES.index(needed)
        assert statuses[: len(wanted)] == wanted, (method, path)
        assert not {401, 403, 500} & set(statuses[len(wanted) :]), (method, path)


def test_a_refusal_says_what_is_needed_in_the_routes_own_shape(locked):
    reply = locked.http.post("/predict", json=ROW)
    refused(reply, 401, "Authorization: Bearer")
    assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert "needs a key" in ok(locked.http.post("/v2/models/plane/infer"), 401)["error"]
    assert ok(locked.http.post("/models/plane/invocations"), 401)["error_code"] == "UNAUTHENTICATED"
    refused(locked.http.delete("/models/plane", headers=locked.keys["train"]), 403, "`admin`")
    refused(locked.http.get("/modles", headers=locked.keys["predict"]), 404)
    refused(locked.http.get("/modles"), 401)


def test_a_rate_limit_holds_one_key_alone(locked):
    slow = new_key(locked, "predict", "--rate", "0.001")  # which has spent its one request
    reply = locked.http.post("/predict", json=ROW, headers=slow)
    refused(reply, 429, "0.001 requests a second")
    assert 900 < int(reply.headers["Retry-After"]) <= 1000
    assert ok(locked.http.post("/predict", json=ROW, headers=locked.keys["predict"]))["predictions"]


def test_the_audit_record_and_the_log_say_who_did_what(locked):
    trainer, admin = locked.keys["train"] | {"X-Request-ID": "trace-1"}, locked.keys["admin"]
    secret_rows = [row | {"who": f"patient-{row['x'] % 2}"} for row in LINE["rows"]]
    reply = locked.http.post(
        "/train?wait=240", json=LINE | {"model": "a", "rows": secret_rows}, headers=trainer
    )
    job = ok(reply, 201)
    assert reply.headers["X-Request-ID"] == "trace-1"
    wrong = locked.http.post("/predict", json={"model": "a", "inputs": [["patient-7", 1]]}, headers=admin)
    refused(wrong, 422)
    assert locked.http.delete("/models/a", headers=admin).status_code == 204
    entries = ok(locked.http.get("/audit?limit=4", headers=admin))["items"]
    assert [(each["action"], each["subject"], each["actor"][9:], each["job"]) for each in entries] == [
        ("delete_model", "a", "the admin", None),
        ("promote", "a:1", "the train", job["id"]),
        ("publish", "a:1", "the train", job["id"]),
        ("train", "a", "the train", job["id"]),
    ]
    assert {each["request_id"] for each in entries[1:]} == {"trace-1"}
    eventually(lambda: any(line.get("outcome") for line in locked.lines()))
    traced = [line for line in locked.lines() if line.get("request_id") == "trace-1"]
    assert {(line.get("status"), line.get("outcome")) for line in traced} >= {
        (201, None),
        (None, "succeeded"),
    }
    (failure,) = (line for line in locked.lines() if line.get("request_id") == wrong.headers["X-Request-ID"])
    assert (failure["path"], failure["status"], failure["actor"][9:]) == ("/predict", 422, "the admin")
    assert "patient" not in locked.log.read_text()


@pytest.mark.parametrize("sent", ["/ml", ""], ids=["kept", "stripped"])
def test_it_works_under_a_proxys_prefix(locked, sent):
    admin = locked.keys["admin"]
    assert ok(locked.http.post(f"{sent}/predict", json=ROW, headers=admin))["predictions"] == pytest.approx(
        [6]
    )
    refused(locked.http.get(f"{sent}/models"), 401)
    assert "error" in ok(locked.http.get(f"{sent}/v2/models/none", headers=admin), 404)
    reply = locked.http.post(f"{sent}/datasets", files={"file": b"a,b\n1,2\n"}, headers=admin)
    assert reply.headers["Location"] == f"/ml/datasets/{ok(reply, 201)['id']}"
    assert ok(locked.http.get(f"{sent}/openapi.json"))["servers"] == [{"url": "/ml"}]
    links = re.findall(r"""(?:src=|href=|url: )["'](.*?)["']""", locked.http.get(f"{sent}/docs").text)
    assert len(links) >= 3
    for link in links:
        assert link.startswith("/ml/")
        assert locked.http.get(sent + link.removeprefix("/ml")).is_success


def test_cors_is_for_the_listed_origins(locked):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in ("https://app.example", True), ("https://other.example", False):
        for reply in (
            locked.http.options("/predict", headers=asking | {"Origin": origin}),
            locked.http.post("/predict", json=ROW, headers=locked.keys["predict"] | {"Origin": origin}),
        ):
            assert reply.headers.get("Access-Control-Allow-Origin") == (origin if allowed else None)


def test_revoking_needs_no_restart_and_the_last_key_leaves_the_service_locked(locked):
    def keys():
        return json.loads(command("keys", "list", "--json", data_dir=locked.data_dir).stdout)["items"]

    assert command(
        "keys", "revoke", locked.keys["admin"]["Authorization"][7:], data_dir=locked.data_dir
    ).stdout
    for key in keys():
        if not key["revoked_at"]:
            command("keys", "revoke", key["id"], data_dir=locked.data_dir)
    assert all(key["revoked_at"] for key in keys())
    for header in locked.keys.values():
        eventually(
            lambda header=header: locked.http.post("/predict", json=ROW, headers=header).status_code == 401
        )
    refused(locked.http.get("/models"), 401)


def test_without_a_key_it_listens_on_loopback_alone(tmp_path):
    ended = command("serve", "--host", "0.0.0.0", data_dir=tmp_path, port=free_port())
    assert (ended.returncode, "--no-auth" in ended.stderr) == (1, True)


@pytest.mark.parametrize("path", ["/predict", "/train", "/v2/models/plane/infer"])
def test_without_a_key_other_sites_are_refused(api, path):
    for header in {"Origin": "https://other.example"}, {"Host": "other.example"}:
        assert api.http.post(path, json=ROW, headers=header).status_code == 403


@pytest.mark.parametrize(
    ("host", "origin", "settings", "admitted"),
    [
        ("LocalHost:8000", None, {}, True),
        ("[::1]:8000", "http://[::1]:8000", {}, True),
        ("localhost.other.example", None, {}, False),
        ("127.0.0.1@other.example", None, {}, False),
        ("localhost:8000", "http://localhost:3000", {}, False),
        ("localhost:8000", "null", {}, False),
        ("localhost:8000", "http://localhost:3000", {"cors_origins": "http://localhost:3000/"}, True),
        ("modelkiln:8000", None, {}, False),
        ("modelkiln:8000", None, {"no_auth": True}, True),
        ("10.0.0.5", None, {"no_auth": True}, True),
        ("other.example", "http://other.example", {"no_auth": True}, False),
        ("ml.example:443", None, {"allowed_hosts": "a.example, ML.example"}, True),
        ("localhost:8000", "https://ml.example", {"allowed_hosts": '["ml.example"]'}, True),
    ],
)
def test_which_callers_are_foreign(host, origin, settings, admitted):
    try:
        check_caller(host, origin, Settings(**settings))
    except Forbidden:
        assert not admitted
    else:
        assert admitted
