"""Recorded answers, outcomes, canaries and shadows, through the API."""

import gzip
import itertools
import json

import numpy as np
import pytest
from sklearn import metrics

from support.load import metric
from support.service import codes, command, npy, ok, refused, table

CSV = {"Content-Type": "text/csv"}


@pytest.fixture(scope="module")
def slopes(api):
    """The artifacts of y = x0, y = 2 x0 and y = 3 x0, so that an answer shows its version."""
    x = np.linspace(0, 1, 50)[:, None]
    jobs = [api.train(rows=table(x, n * x[:, 0]), algorithm="least_squares", target="y") for n in (1, 2, 3)]
    return list(map(api.artifact, jobs))


@pytest.fixture(scope="module")
def tried(api, slopes):
    for artifact in slopes:
        ok(api.http.post("/models/tried/versions", files={"file": artifact}), 201)
    return "tried"


def point(api, version=1, model="tried", **trials):
    return api.http.put(f"/models/{model}/aliases/live", json={"version": version, **trials})


def send(api, model, ids, actual):
    outcomes = [{"id": each, "actual": value} for each, value in zip(ids, actual, strict=False)]
    return api.http.post(f"/models/{model}/outcomes", json={"outcomes": outcomes})


def matched(api, model, ids, actual=3):
    return ok(send(api, model, ids, itertools.repeat(actual)))["matched"]


def rows_of(api, model="tried"):
    return np.array([api.get(f"/models/{model}/versions/{n}/performance")["rows"] for n in (1, 2, 3)])


def test_a_classifier_is_judged_on_what_it_answered(api):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 2))
    y = np.where(x[:, 0] + 0.5 * rng.normal(size=900) > 0, "Yes", "No")
    name = api.train(rows=table(x[:600], y[:600]), algorithm="logistic", target="y")["model"]
    path, y = f"/models/{name}/versions/1", y[600:]
    assert api.get(f"{path}/performance")["rows"] == 0
    rows = [row | {"who": number, "note": "an-input-cell"} for number, row in enumerate(table(x[600:]))]
    said = api.call("/predict", name, inputs=rows, id="who")
    assert "kept" not in said

    refused(send(api, name, range(2), ["Yes", "Maybe"]), 422, "row 1", "'Maybe'")
    assert api.get(f"{path}/performance")["rows"] == 0
    counts = ok(send(api, name, [*map(float, range(300)), "007"], [*y.tolist(), "No"]))
    assert (counts["matched"], counts["unmatched"]) == (300, 1)
    found, accuracy = api.get(f"{path}/performance"), np.mean(y == said["predictions"])
    assert (found["rows"], found["degraded"], found["metrics"]["accuracy"]) == (300, False, accuracy)
    assert found["metrics"]["log_loss"] == pytest.approx(metrics.log_loss(y, said["probabilities"]))
    assert metric(api, "live_metric", model=name, version="1", window="all", metric="accuracy") == accuracy
    assert metric(api, "answers_recorded_total", model=name, version="1") == 300
    assert b"an-input-cell" not in (api.data_dir / "modelkiln.sqlite").read_bytes()

    flipped = "who,y\n" + "".join(f"{row},{'no' if each == 'Yes' else 'yes'}\n" for row, each in enumerate(y))
    assert ok(api.http.post(f"/models/{name}/outcomes", files={"file": flipped.encode()}))["matched"] == 300
    found = api.get(f"{path}/performance")
    assert (found["rows"], found["degraded"]) == (300, True)
    assert found["metrics"]["accuracy"] == pytest.approx(1 - accuracy)
    assert metric(api, "live_degraded", model=name, version="1") == 1
    page = api.http.get(f"{path}/report").text
    assert "Degraded." in page
    assert "Live accuracy" in page
    api.http.delete(f"/models/{name}").raise_for_status()
    assert f'model="{name}"' not in api.http.get("/metrics").text


def test_several_targets_are_answered_in_pieces_recorded_by_a_job_and_judged(api, tmp_path):
    rows = [{"x": x, "a": 2 * x, "b": -x} for x in range(50)]
    name = api.train(rows=rows, algorithm="least_squares", target=["a", "b"])["model"]
    lines = (f"c{x},{x},{2 * x + 1},{-x - 3}\n" for x in range(40))
    (file := tmp_path / "later.csv").write_text("who,x,a,b\n" + "".join(lines))
    printed = command("predict", file, "-m", name, "--piece-rows", 30, "--json", url=api.url).stdout
    assert json.loads(printed)["targets"] == ["a", "b"]

    upload = {"files": {"file": file.read_bytes()}}
    ok(api.http.post("/score?wait=240", **upload, data={"model": name, "id": "who", "explain": 1}), 201)
    assert ok(api.http.post(f"/models/{name}/outcomes", **upload, data={"id": "who"}))["matched"] == 40
    found = api.get(f"/models/{name}/versions/1/performance")
    errors = {target: scores["mae"] for target, scores in found["metrics"]["per_target"].items()}
    assert (errors, found["degraded"]) == (pytest.approx({"a": 1, "b": 3}), True)


def tensor(name, datatype, value):
    return {"name": name, "datatype": datatype, "shape": [1], "data": [value]}


def calls(who):
    """One row with that id, in each protocol and format."""
    row, file = {"x0": 1, "who": who}, f"who,x0\n{who},1\n".encode()
    inputs = [tensor("x0", "FP64", 1), tensor("who", "BYTES", who)]
    return {
        "json": ("/predict", {"json": {"model": "tried", "inputs": [row], "id": "who"}}),
        "csv": ("/predict?model=tried@live&id=who", {"content": file, "headers": CSV}),
        "form": ("/predict", {"files": {"file": file}, "data": {"model": "tried", "id": "who"}}),
        "v2": ("/v2/models/tried/infer", {"json": {"inputs": inputs, "parameters": {"id": "who"}}}),
        "mlflow": (
            "/models/tried/invocations",
            {"json": {"dataframe_records": [row], "params": {"id": "who"}}},
        ),
        "mlflow csv": ("/models/tried/invocations?id=who", {"content": file, "headers": CSV}),
    }


def answered_by(api, path, request):
    answer = ok(api.http.post(path, **request))
    return round((answer["predictions"] if "predictions" in answer else answer["outputs"][0]["data"])[0])


def test_an_id_meets_one_version_and_the_shadow_in_every_protocol(api, tried):
    trials = {"canary": {"version": 2, "share": 0.5}, "shadow": 3}
    assert ok(point(api, **trials))["trials"] == api.get("/models/tried")["trials"] == {"live": trials}
    ids, before = [f"0{number}" for number in range(8)], metric(api, "requests_total", model=tried)
    versions = [answered_by(api, *calls(who)["json"]) for who in ids]
    assert set(versions) == {1, 2}
    for count, form in enumerate(calls(""), 1):
        assert [answered_by(api, *calls(who)[form]) for who in ids] == versions, form
        assert matched(api, tried, ids) == 8
        assert rows_of(api).tolist() == [count * versions.count(1), count * versions.count(2), count * 8], (
            form
        )
    assert metric(api, "requests_total", model=tried) == before + 7 * 8
    assert metric(api, "version_requests_total", model=tried, version="2") == 7 * versions.count(2)
    assert metric(api, "answers_dropped_total", model=tried) == 0
    assert api.get("/models/tried/versions/3/performance")["metrics"]["rmse"] == pytest.approx(0, abs=1e-6)
    assert {api.call("/predict", tried, inputs=[[1]])["version"] for _ in range(40)} == {1, 2}
    assert {api.call("/predict", "tried:1", inputs=[[1]])["version"] for _ in range(20)} == {1}


def test_a_large_file_is_recorded_for_the_canary_and_the_shadow(api, tried):
    ok(point(api, canary={"version": 2, "share": 1}, shadow=3))
    ids, before = [f"{number:0200}" for number in range(6000)], rows_of(api)
    file = "who,x0\n" + "".join(f"{who},1\n" for who in ids)
    assert answered_by(api, "/predict?model=tried&id=who", {"content": file, "headers": CSV}) == 2
    assert matched(api, tried, ids[::100]) == 60
    assert (rows_of(api) - before).tolist() == [0, 60, 60]
    found = api.get("/models/tried/versions/2/comparison", against=3)
    assert (found["better"], found["confidence"]) == (3, pytest.approx(1))


def test_a_call_that_the_canary_cannot_meet_stays_with_the_alias(api, slopes):
    x = np.linspace(0, 1, 50)[:, None]
    ok(api.http.post("/models/untested/versions", files={"file": slopes[0]}), 201)
    fit = {"algorithm": "least_squares", "target": "y", "test_size": 0, "promote": "never"}
    api.train(model="untested", rows=table(x, x[:, 0]), **fit)
    ok(point(api, 1, "untested", canary={"version": 2, "share": 1}))
    answers = [api.call("/predict", "untested", inputs=[[1]], coverage=each) for each in (None, 0.5)]
    assert [answer["version"] for answer in answers] == [2, 1]


def test_a_call_can_stay_out_of_drift_and_of_the_record(api, tried):
    ok(point(api, shadow=3))
    (path, request), drift = calls("unseen")["json"], "/models/tried/versions/1/drift"
    before = api.get(drift)["rows"]
    ok(api.http.post(path, **request, headers={"Modelkiln-Monitor": "Off"}))
    refused(api.http.post(path, **request, headers={"Modelkiln-Monitor": "no"}), 422, "off or on")
    assert (matched(api, tried, ["unseen"]), api.get(drift)["rows"]) == (0, before)
    ok(api.http.post(path, **request))
    assert (matched(api, tried, ["unseen"]), api.get(drift)["rows"]) == (1, before + 1)


def test_the_last_outcome_of_an_id_holds_and_every_row_is_counted(api, slopes):
    ok(api.http.post("/models/twice/versions", files={"file": slopes[0]}), 201)
    api.call("/predict", "twice", inputs=[{"x0": 1, "who": "a"}, {"x0": 2, "who": "b"}], id="who")
    counts = ok(send(api, "twice", "abcaca", [9, 2, 9, 9, 9, 4]))
    assert (counts["matched"], counts["unmatched"]) == (4, 2)
    assert codes(counts) == ["repeated_ids", "unmatched_ids"]
    found = api.get("/models/twice/versions/1/performance")
    assert (found["rows"], found["metrics"]["mae"]) == (2, pytest.approx(1.5))


def test_too_many_outcomes_are_refused(api, tried):
    """The longer file is refused before its last line, which is no row, has been read."""
    for rows in b"1,1\n" * 1_000_001, b"1,1\n" * 10_000_000 + b"1,1,1\n":
        file = gzip.compress(b"id,actual\n" + rows, 1)
        refused(api.http.post(f"/models/{tried}/outcomes", files={"file": file}), 413, "at most 1,000,000")


def test_a_long_file_of_outcomes_is_read_after_it_is_counted(api, tried):
    file = b"id,actual,note\n" + (b"nobody,1," + b"x" * 1000 + b"\n") * 9000
    assert ok(api.http.post(f"/models/{tried}/outcomes", files={"file": file}))["unmatched"] == 9000


def test_ids_come_from_an_array_and_bad_ones_are_refused(api, tried):
    array = {"content": npy([[7590.0]]), "headers": {"Content-Type": "application/x-npy"}}
    ok(api.http.post("/predict?model=tried:1&id=x0", **array))
    rows = [{"x0": 1, "who": "fine"}, {"x0": 1, "who": None}]
    refused(
        api.http.post("/predict", json={"model": tried, "inputs": rows, "id": "who"}), 422, "row 1", "blank"
    )
    refused(
        api.http.post("/predict", json={"model": tried, "inputs": rows, "id": "Who"}), 422, "`id`", "'who'"
    )
    assert matched(api, tried, ["7590", "fine"]) == 1


def test_trials_through_a_models_life(api, slopes, plane):
    for artifact in slopes[0], slopes[1], api.artifact({"model": plane, "version": 1}):
        ok(api.http.post("/models/life/versions", files={"file": artifact}, data={"promote": "never"}), 201)
    canary = {"version": 2, "share": 1}
    running = ok(point(api, 1, "life", canary=canary))
    for trials, status, words in [
        ({"canary": {"version": 2, "share": 1.5}}, 422, "`canary.share`"),
        ({"canary": {"version": 2, "share": -0.1}}, 422, "`canary.share`"),
        ({"canary": {"version": 3, "share": 0.1}}, 422, "'x1'"),
        ({"shadow": 3}, 422, "'x1'"),
        ({"shadow": 1}, 422, "another version"),
        ({"shadow": 9}, 404, "no version 9"),
    ]:
        refused(point(api, 1, "life", **trials), status, words)
    refused(api.http.delete("/models/life/versions/2"), 409, "canary")
    refused(api.http.post("/models/life/rollback"), 409, "end its trials")
    assert api.get("/models/life") == running
    assert api.call("/predict", "life", inputs=[[1]])["version"] == 2

    assert ok(point(api, 2, "life", shadow=1))["trials"] == {"live": {"canary": None, "shadow": 1}}
    assert ok(api.http.post("/models/life/rollback"))["trials"] == {}
    assert api.call("/predict", "life", inputs=[[1]])["version"] == 1
    ok(point(api, 1, "life", canary=canary))
    newest = ok(api.http.post("/models/life/versions", files={"file": slopes[0]}), 201)
    assert "ended the trial of version 2 as the canary" in newest["promotion"]["reason"]
    assert api.call("/predict", "life", inputs=[[1]])["version"] == 4

    api.http.delete("/models/life/versions/2").raise_for_status()
    assert metric(api, "requests_total", model="life") == 3
    assert metric(api, "version_requests_total", model="life") == 2
    ok(point(api, 4, "life", canary={"version": 1, "share": 0.5}))
    api.http.delete("/models/life").raise_for_status()
    refused(api.http.post("/predict", json={"model": "life", "inputs": [[1]]}), 404)
