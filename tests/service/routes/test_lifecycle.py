from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import numpy as np
import pytest

from support.folders import contents
from support.service import ENDLESS, LINE, fitting, ok, refused, table, version_path


def line(api, name, slope, **fields):
    x = np.linspace(0, 1, 50)[:, None]
    rows = table(x, slope * x[:, 0])
    return api.train(rows=rows, model=name, algorithm="least_squares", target="y", **fields)


def slope_of(api, reference):
    return round(api.predict(reference, [[1]])[0])


def ask(api, reference):
    return api.http.post("/predict", json={"model": reference, "inputs": [[1]]})


def point(api, name, alias, version):
    return api.http.put(f"/models/{name}/aliases/{alias}", json={"version": version})


def blobs(api):
    return {path.name for path in (api.data_dir / "blobs").iterdir()}


@pytest.fixture(scope="module")
def three(api):
    """Version n has the slope n. Tests leave `live` at 3."""
    for slope in 1, 2, 3:
        line(api, "three", slope)
    return "three"


def test_rollback_walks_back_and_never_returns_to_the_version_it_left(api, three):
    for expected in 2, 1:
        assert ok(api.http.post("/models/three/rollback"))["aliases"] == {"live": expected}
        assert slope_of(api, three) == expected
    assert refused(api.http.post("/models/three/rollback"), 409)["code"] == "nothing_to_roll_back"
    ok(point(api, three, "live", 3))
    assert slope_of(api, three) == 3


def test_an_alias_is_set_moved_and_removed(api, three):
    for version in 1, 2:
        assert ok(point(api, three, "staging", version))["aliases"] == {"live": 3, "staging": version}
        assert slope_of(api, "three@staging") == version
    refused(api.http.delete("/models/three/versions/2"), 409, "'staging'")
    assert api.http.delete("/models/three/aliases/staging").status_code == 204
    refused(ask(api, "three@staging"), 404, "no alias 'staging'")
    refused(api.http.delete("/models/three/aliases/staging"), 404, "'live'")


def test_a_wrong_alias_request_is_told_the_cause(api, three):
    path = "/models/three/aliases/live"
    refused(point(api, three, "live", 9), 404, "no version 9")
    refused(point(api, "thre", "live", 1), 404, "Did you mean 'three'?")
    refused(point(api, three, "_x", 1), 422, "alias")
    refused(point(api, three, "live", True), 422, "`version`")
    refused(api.http.put(path, json={"verison": 1}), 422, "Did you mean 'version'?")
    refused(api.http.put(path, data={"version": 1}), 415, "curl -d")
    refused(api.http.put(path, json={"version": " " * 100_000}), 413)
    assert api.get("/models/three")["aliases"]["live"] == 3


def test_moving_an_alias_under_load_fails_and_mixes_nothing(api, three):
    done, seen = Event(), set()

    def call(x):
        with httpx.Client(base_url=api.url, trust_env=False, timeout=60) as client:
            while not done.is_set():
                answer = ok(client.post("/predict", json={"model": "three@moving", "inputs": [[x]]}))
                assert answer["predictions"] == pytest.approx([x * answer["version"]])
                seen.add(answer["version"])

    ok(point(api, three, "moving", 1))
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call, x) for x in (1, 2, 3, 4)]
        try:
            for version in [2, 3, 1] * 8:
                ok(point(api, three, "moving", version))
                assert slope_of(api, "three@moving") == version
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert len(seen) > 1
    api.http.delete("/models/three/aliases/moving").raise_for_status()


def test_deleting_frees_the_disk_and_no_number_returns(api):
    before = blobs(api)
    first, _, _ = (line(api, "doomed", slope) for slope in (1, 2, 3))
    assert slope_of(api, "doomed:2") == 2
    assert api.http.delete("/models/doomed/versions/2").status_code == 204
    refused(ask(api, "doomed:2"), 404, "no version 2")
    refused(api.http.delete("/models/doomed/versions/2"), 404)
    assert ok(api.http.post("/models/doomed/rollback"))["aliases"] == {"live": 1}
    assert "doomed" in api.http.get("/metrics").text
    assert api.http.delete("/models/doomed").status_code == 204
    assert "doomed" not in api.http.get("/metrics").text
    for reply in ask(api, "doomed"), api.http.get(version_path(first)), api.http.delete("/models/doomed"):
        refused(reply, 404, "no model 'doomed'")
    assert blobs(api) <= before
    assert line(api, "doomed", 4)["version"] == 4
    assert slope_of(api, "doomed") == 4
    refused(api.http.post("/models/doomed/rollback"), 409)


@pytest.mark.parametrize("damage", ["corrupt", "missing", "corrupt once loaded"])
def test_no_alias_moves_to_a_damaged_version(api, damage):
    name = damage.replace(" ", "-")
    content = api.artifact(line(api, name, 1))
    if damage == "corrupt once loaded":
        assert slope_of(api, f"{name}:1") == 1
    line(api, name, 2, promote="always")
    (blob,) = (path for path, found in contents(api.data_dir, "blobs/*").items() if found == content)
    blob.unlink() if damage == "missing" else blob.write_bytes(b"?")
    for reply in (
        point(api, name, "live", 1),
        point(api, name, "old", 1),
        api.http.post(f"/models/{name}/rollback"),
        *(
            api.http.put(f"/models/{name}/aliases/live", json={"version": 2} | trial)
            for trial in ({"shadow": 1}, {"canary": {"version": 1, "share": 0.5}})
        ),
    ):
        assert refused(reply, 409, "Version 1 is damaged", damage.split()[0])["code"] == "damaged_blob"
    assert api.get(f"/models/{name}")["aliases"] == {"live": 2}
    assert slope_of(api, name) == 2
    assert api.http.delete(f"/models/{name}").status_code == 204


def test_deleting_a_model_stops_and_deletes_its_jobs(api):
    before = blobs(api)
    done = line(api, "busy", 1)
    running, first = (ok(api.submit(wait=0, model=name, **ENDLESS), 202) for name in ("busy", "unborn"))
    fitting(api, running)
    for name in "busy", "unborn":
        assert api.http.delete(f"/models/{name}").status_code == 204
    for job in done, running, first:
        refused(api.http.get(f"/jobs/{job['id']}"), 404)
    assert blobs(api) <= before
    assert line(api, "busy", 2)["version"] == 2
    assert api.get("/models/busy")["versions"] == [2]


def test_no_file_of_the_store_holds_a_deleted_cell_or_column(api):
    def holding():
        files = contents(api.data_dir, "*.sqlite*") | contents(api.data_dir, "blobs/*")
        return [file.name for file, content in files.items() if b"Zebedee" in content]

    rows = "".join(f"{row},7,{['Zebedee', 'other'][row % 2]}\n" for row in range(40))
    dataset = api.upload(f"x,Zebedee's,y\n{rows}".encode())["id"]
    job = api.train(dataset=dataset, algorithm="logistic", target="y", promote="never")
    assert "modelkiln.sqlite" in holding()
    for path in version_path(job), f"/datasets/{dataset}":
        assert api.http.delete(path).status_code == 204
    assert holding() == []


@pytest.mark.parametrize(
    "call",
    [
        {"json": {"inputs": [["soon"]]}},
        {"json": {"inputs": [["soon"]], "scores": True}},
        {"json": {"inputs": [[1]], "costs": {"a": 2}, "explain": 1}},
        {"files": {"file": b"x\nsoon\n"}},
    ],
    ids=["joined", "alone", "option", "file"],
)
def test_a_deleted_version_that_has_refused_a_call_leaves_no_copy_of_its_file(api, call):
    def copies():
        return [file for file, found in contents(api.data_dir, "scratch/*/*").items() if found == artifact]

    job = api.train(**LINE)
    artifact, name = api.artifact(job), {"model": job["model"]}
    call = call | ({"json": call["json"] | name} if "json" in call else {"data": name})
    refused(api.http.post("/predict", **call), 422)
    assert len(copies()) == 1
    assert api.http.delete(f"/models/{job['model']}").status_code == 204
    assert copies() == []


def test_versions_and_models_are_paged(api, three):
    page = api.get("/models/three/versions", limit=2)
    rest = api.get("/models/three/versions", limit=2, cursor=page["next"])
    assert [version["version"] for version in page["items"] + rest["items"]] == [3, 2, 1]
    assert rest["next"] is None
    names, page = [], {"next": ""}
    while page["next"] is not None:
        page = api.get("/models", limit=7, cursor=page["next"])
        names += [model["name"] for model in page["items"]]
    assert names == sorted(set(names))
    assert three in names
    refused(api.http.get("/models/three/versions?cursor=x"), 422, "`cursor`")
