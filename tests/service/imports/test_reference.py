"""Imports that come with a reference dataset."""

import json

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from typer.testing import CliRunner

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.settings import Settings
from modelkiln.models.data.read import read_dataset
from modelkiln.models.dataset.storage import save_dataset
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.service.cli import app
from support.boosters import as_rows, customers, file_of
from support.graphs import examined, graph, with_metadata
from support.service import ok, refused

FRAME, Y = customers(600)
HELD, HELD_Y = customers(300, seed=1)
SETTINGS = {"n_estimators": 30, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
X = np.random.default_rng(0).normal(size=(200, 2))
LINE = graph("(float[n, 2] x) => (float[n, 1] y) { y = MatMul(x, w) }", w=np.float32([[3], [-1]]))
LINE_ROWS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X @ [3, -1] + np.tile([-0.5, 0.5], 100)})


def upload(api, name, file, **fields):
    return api.http.post(f"/models/{name}/versions", files={"file": file}, data=fields)


def measured(file, frame, folder, *targets, **spec):
    frame.to_csv(folder / "rows.csv", index=False)
    dataset = read_dataset(folder / "rows.csv", labels=None, options=ReadOptions(), limits=Settings())
    save_dataset(dataset, folder / "reference")
    return examined(file, folder, reference=folder / "reference", targets=list(targets), **spec)[0]


def test_a_booster_gets_all_that_a_trained_model_has(api, tmp_path):
    model = LGBMClassifier(**SETTINGS).fit(FRAME, np.where(Y > 4, "left", "stayed"))
    truth = np.where(HELD_Y > 4, "left", "stayed")
    HELD.assign(churn=truth, who=range(300)).to_csv(tmp_path / "held.csv", index=False)
    (tmp_path / "model.txt").write_bytes(file_of(model))
    flags = ["--model", "boosted", "--reference", str(tmp_path / "held.csv"), "--target", "churn", "--json"]
    done = CliRunner().invoke(app, ["import", str(tmp_path / "model.txt"), *flags, "--url", api.url])
    assert done.exit_code == 0, done.stderr
    version, labels = json.loads(done.stdout), model.predict(HELD)
    assert [column["name"] for column in version["inputs"]] == list(FRAME)
    assert (version["algorithm"], version["classes"]) == ("lightgbm", ["left", "stayed"])
    assert version["metrics"]["test"]["accuracy"] == pytest.approx(np.mean(labels == truth))

    rows = as_rows(HELD.assign(calls=HELD.calls + 5, who=range(300)))
    answer = api.call("/predict", "boosted", inputs=as_rows(HELD)[:2], coverage=0.9, explain=2)
    assert answer["predictions"] == labels[:2].tolist()
    why = answer["explanations"][0]
    total = why["base"] + why["other"] + sum(reason["effect"] for reason in why["reasons"])
    assert total == pytest.approx(model.predict_proba(HELD)[0, 1])
    api.call("/predict", "boosted", inputs=rows, id="who")
    drift = api.get("/models/boosted/versions/1/drift")
    assert [column["name"] for column in drift["columns"] if column["drifted"]] == ["calls"]
    assert "reference dataset" in api.http.get("/models/boosted/versions/1/report").text

    reference = {"reference": api.get("/datasets")["items"][0]["id"], "target": "churn"}
    weak = LGBMClassifier(**SETTINGS | {"n_estimators": 2}).fit(FRAME, Y <= 4)
    promotion = ok(upload(api, "boosted", file_of(weak), **reference), 201)["promotion"]
    assert (promotion["promoted"], promotion["comparison"]["worse"]) == (False, True)
    assert promotion["comparison"]["live"] == pytest.approx(version["metrics"]["test"]["log_loss"])


def test_a_foreign_graph_gets_it_too(api):
    dataset = api.upload(LINE_ROWS.to_csv(index=False).encode())["id"]
    refused(upload(api, "sloped", b"x", target="y"), 422, "`reference`")
    refused(upload(api, "sloped", b"x", reference="nowhere", target="y"), 404, "no dataset")
    version = ok(upload(api, "sloped", LINE.SerializeToString(), reference=dataset, target="y"), 201)
    assert (version["task"], version["metrics"]["test"]["rmse"]) == ("regression", pytest.approx(0.5))
    answer = api.call("/predict", "sloped", inputs=[[1, 0]], coverage=0.9, explain=1)
    assert answer["intervals"] == [pytest.approx([2.5, 3.5], abs=0.01)]
    (reason,) = answer["explanations"][0]["reasons"]
    assert (reason["column"], reason["effect"]) == ("a", pytest.approx(3, abs=0.6))
    api.predict("sloped", np.add(X, [0, 3]).tolist())
    drift = api.get("/models/sloped/versions/1/drift")
    assert [column["name"] for column in drift["columns"] if column["drifted"]] == ["b"]
    assert "<svg" in api.http.get("/models/sloped/versions/1/report").text


@pytest.mark.parametrize(
    ("frame", "targets", "words"),
    [
        (LINE_ROWS, [], "needs `target`"),
        (LINE_ROWS, ["z"], "lacks 'z'"),
        (LINE_ROWS.assign(c=1), ["y"], "has 3 beside its target"),
        (LINE_ROWS.assign(c=1), ["y", "c"], "predicts 1 for each row"),
        (LINE_ROWS.assign(b="red"), ["y"], "as a number"),
        (LINE_ROWS.assign(b=LINE_ROWS.b.where(LINE_ROWS.a > 0)), ["y"], "no finite number"),
    ],
    ids=["no target", "absent", "wider", "two targets", "words", "gaps"],
)
def test_a_reference_that_does_not_fit_is_refused(frame, targets, words, tmp_path):
    with pytest.raises(KilnError, match=words):
        measured(LINE, frame, tmp_path, *targets)


def test_a_target_is_no_input(tmp_path):
    file = file_of(LGBMRegressor(**SETTINGS).fit(FRAME, Y))
    with pytest.raises(KilnError, match="one of the model's inputs"):
        measured(file, HELD, tmp_path, "calls")


@pytest.mark.parametrize("named", [True, False])
def test_a_reference_breaks_no_caller_of_the_same_model_without_one(named, tmp_path):
    columns = ["monthly fee", "member", "calls"]
    x = FRAME[columns] if named else FRAME[columns].to_numpy(float)
    file = file_of(LGBMRegressor(**SETTINGS).fit(x, Y))
    plain = examined(file, tmp_path)[0]
    assert what_would_break(measured(file, HELD[columns].assign(y=HELD_Y), tmp_path, "y"), plain) is None


def test_a_networks_logits_become_classes_unless_their_order_is_wrong(tmp_path):
    logits = graph("(float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }")
    frame = LINE_ROWS.assign(y=np.where(X[:, 0] > X[:, 1], "cat", "dog"))
    manifest = measured(logits, frame, tmp_path, "y")
    assert (manifest.classes, manifest.metrics.test["accuracy"]) == (["cat", "dog"], 1)
    swapped = frame.replace({"cat": "wolf"})
    with pytest.raises(KilnError, match="but 'wolf'"):
        measured(logits, swapped, tmp_path, "y")
    assert measured(logits, swapped, tmp_path, "y", classes=["wolf", "dog"]).metrics.test["accuracy"] == 1


def test_a_classifier_without_probabilities_is_judged_by_its_labels(tmp_path):
    text = "(float[n, 2] x) => (int64[n] y, float[n, 2] s) { y = ArgMax<axis=1, keepdims=0>(x) s = Neg(x) }"
    margins = with_metadata(graph(text), **{"modelkiln.classes": "[0, 1]"})
    manifest = measured(margins, LINE_ROWS.assign(y=X.argmax(axis=1)), tmp_path, "y")
    assert (manifest.metrics.test["accuracy"], manifest.metrics.test["log_loss"]) == (1, None)
    assert manifest.calibration is None


def test_a_model_without_a_target_gets_a_profile_alone(tmp_path):
    manifest = measured(
        graph("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"), LINE_ROWS[["a", "b"]], tmp_path
    )
    assert (manifest.task, manifest.metrics.test, manifest.profile.rows) == (None, None, 200)


def test_our_artifact_is_measured_again(api, signs, tmp_path):
    home = api.get(f"/models/{signs}/versions/1")
    rows = [[-5], [-4], [4], [5]]
    frame = pd.DataFrame(
        {home["inputs"][0]["name"]: np.ravel(rows), "truth": api.predict(f"{signs}:1", rows)}
    )
    manifest = measured(api.artifact(home), frame, tmp_path, "truth")
    assert (manifest.target, manifest.metrics.test["rows"]) == (home["target"], 4)
    assert manifest.metrics.test["accuracy"] == 1
