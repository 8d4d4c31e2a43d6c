"""Marked cells are planted in the training data, and looked for in all that a `predict` key can get."""

import contextlib
import json

import numpy as np
import pytest

from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.artifact.signature import Input
from modelkiln.models.common.names import Reference
from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.service.access.scopes import ROUTES
from modelkiln.service.inference.disclosure import READING_FIELDS, Disclosure
from support.fits import dataset, train
from support.service import Service, codes, command, ok, refused

MARK, LEAST_PAY, LARGEST_PAY, LONERS_PAY, ONLY_BONUS = "zq", "30123.4", "987654.3", "71234.5", "4321.75"
SECRETS = [MARK, *(number[:-2] for number in (LEAST_PAY, LARGEST_PAY, LONERS_PAY)), ONLY_BONUS]
COLUMNS = ["pay", "age", "bonus", "town", "street", "note"]
ROW = {"pay": 50_000, "age": 40, "bonus": None, "town": "Bonn", "street": None, "note": "fine"}
SUPERVISED, UNSUPERVISED = {"target": "kind", "test_size": 0}, {"features": COLUMNS[:-1]}
PAYROLL = [
    {"year": 2000 + i, "pay": float(LONERS_PAY) if i == 19 else 60_000 + i % 3 * 900} for i in range(20)
]
RECIPES = {
    "logistic": SUPERVISED | {"tune": {"grid": {"C": [1, 10]}, "folds": 2}},
    "naive_bayes": SUPERVISED,
    "perceptron": SUPERVISED,
    "svm": SUPERVISED | {"params": {"kernel": "linear"}},
    "least_squares": {"target": "age", "features": ["pay", "town", "bonus"], "preprocess": {"polynomial": 2}},
    "kernel_ridge": {"target": "age", "features": ["pay", "town"], "params": {"kernel": "ard"}},
    "lms": {"target": "age", "features": ["pay", "town", "note"], "test_size": 0},
    "kmeans": UNSUPERVISED | {"params": {"clusters": 8}},
    "gradient_boosting": {"target": "age", "features": ["pay", "street"], "preprocess": {"log_target": True}},
    "gaussian_mixture": UNSUPERVISED | {"params": {"components": 4}},
    "pca": UNSUPERVISED | {"params": {"components": 12}},
    "low_rank": UNSUPERVISED,
    "dictionary": UNSUPERVISED,
    "bayesian_network": {"features": COLUMNS, "target": "kind", "test_size": 0},
    "gan": UNSUPERVISED | {"params": {"steps": 5}},
}


def people():
    rng = np.random.default_rng(0)
    rows = [
        [
            # Pays repeat, or no key at all would find one of them in a sample.
            *(f"{round(rng.normal(50_000, 5000), -3) + 0.5}", str(18 + i), ""),
            *(["Bonn", "Ulm"][i % 2], f"{MARK}street {i // 2}"),
            *(f"all is {['well', 'fine'][i % 2]} with us and with {MARK}name{i}", "ab"[i % 2]),
        ]
        for i in range(80)
    ]
    rows[0][0], rows[1][1], rows[2][2], rows[3][3] = LARGEST_PAY, f"{MARK}stray", ONLY_BONUS, f"{MARK}town"
    rows[5][0] = LEAST_PAY
    rows[4][0], rows[4][3], rows[4][-1] = LONERS_PAY, f"{MARK}village", "loner"
    return "\n".join(map(",".join, [[*COLUMNS, "kind"], *rows])).encode()


@pytest.fixture(scope="module")
def locked(api, tmp_path_factory):
    """Version 2 of each model is version 1 without the census, as older stores have it."""
    service = Service(tmp_path_factory.mktemp("private"), "--no-worker")
    dataset = api.upload(people(), types={"street": "category", "note": "text"})["id"]
    with (
        contextlib.closing(Store(Settings(data_dir=api.data_dir))) as origin,
        contextlib.closing(Store(Settings(data_dir=service.data_dir))) as store,
    ):
        for name, fields in RECIPES.items():
            job = api.train(dataset=dataset, algorithm=name, **{"features": COLUMNS} | fields)
            manifest = origin.registry.version(Reference(job["model"], 1)).manifest
            (file := service.data_dir.with_name(f"{name}.onnx")).write_bytes(api.artifact(job))
            for copy in manifest, manifest.model_copy(update={"census": None}):
                store.add_version(name, copy, file, "always")
        job = api.train(rows=PAYROLL, algorithm="forecast", target="pay", order_by="year")
        (file := service.data_dir.with_name("forecast.onnx")).write_bytes(api.artifact(job))
        store.add_version(
            "forecast", origin.registry.version(Reference(job["model"], 1)).manifest, file, "always"
        )
    service.keys = {
        scope: command("keys", "create", "--scope", scope, data_dir=service.data_dir).stdout.strip()
        for scope in ("predict", "train")
    }
    service.trainer = {"Authorization": f"Bearer {service.keys['train']}"}
    with service:
        service.http.headers["Authorization"] = f"Bearer {service.keys['predict']}"
        yield service
    assert "Traceback" not in service.log.read_text()


def every_answer(service, name, number, headers):
    """From each route of the scope, to good requests and to faulty ones."""
    model, http = f"{name}:{number}", service.http
    places = {"name": name, "number": number, "version": number, "reference": model}
    replies = [http.get(path.format(**places), headers=headers) for path in ROUTES["predict"]["GET"]]
    assert all(reply.is_success or "no drift" in reply.text for reply in replies)
    odd = [ROW | {"pay": 1e9, "age": -1e4, "town": "Zqtown"}, dict.fromkeys(ROW), ROW | {"pay": 9e5}]
    bodies = [
        ("/sample", {"n": 2000, "seed": 0}),
        ("/sample", {"label": "loner"}),
        ("/sample", {"label": "x"}),
    ]
    for inputs in [ROW], odd, [ROW | {"age": "ZQSTRAY"}], [{}]:
        bodies += [("/predict", {"inputs": inputs}), ("/project", {"inputs": inputs, "reconstruct": True})]
    bodies.append(("/predict", {"inputs": [dict.fromkeys(ROW)], "explain": 9}))
    for path, body in bodies:
        for accept in "application/json", "text/csv":
            replies.append(
                http.post(path, json={"model": model, **body}, headers=headers | {"Accept": accept})
            )
    draw = {"inputs": [{"name": "n", "datatype": "INT64", "shape": [1], "data": [20]}]}
    replies.append(http.post(f"/v2/models/{model}/infer", json=draw, headers=headers))
    replies.append(
        http.post(f"/models/{model}/invocations", json={"dataframe_records": odd}, headers=headers)
    )
    assert all(reply.status_code < 500 for reply in replies)
    return "\n".join(reply.text for reply in replies)


def secrets_in(text):
    """A number counts where it starts a figure, and not among another's digits."""
    return [each for each in SECRETS if any(f"{before}{each}" in text for before in ':,[\n " =')]


@pytest.mark.parametrize("number", [1, 2], ids=["new", "stored"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_predict_key_sees_no_planted_cell(locked, name, number):
    assert secrets_in(every_answer(locked, name, number, {})) == []


def test_a_train_key_sees_them_all(locked):
    answers = [every_answer(locked, name, 1, locked.trainer) for name in ("naive_bayes", "kmeans")]
    assert secrets_in("\n".join(answers)) == SECRETS


@pytest.mark.parametrize("number", [1, 2], ids=["new", "stored"])
def test_what_many_rows_share_is_shown(locked, number):
    path = f"/models/lms/versions/{number}"
    shown, whole = locked.get(path), ok(locked.http.get(path, headers=locked.trainer))
    assert (shown["withheld"], "withheld" in whole) == (True, False)
    assert shown["signature"]["inputs"][1]["categories"] == ["Bonn", "Ulm"]
    assert shown["details"]["coefficients"].items() < whole["details"]["coefficients"].items()
    assert {"pay", "town=Ulm"} < shown["details"]["coefficients"].keys() | {""}
    assert ("note: well" in shown["details"]["coefficients"]) == (number == 1)
    assert (shown["example"], shown["metrics"]) == (whole["example"], whole["metrics"])
    assert codes(shown) == codes(whole) != []


def test_a_class_of_one_has_no_mean_and_no_samples(locked):
    version = locked.get("/models/naive_bayes/versions/1")
    assert list(version["details"]["means"]) == list(version["metrics"]["train"]["per_class"]) == ["a", "b"]
    assert version["signature"]["inputs"][1]["range"] == [10, 100]  # of ages from 18 to 97
    assert "holds_training_rows" in codes(version)
    asked = {"model": "naive_bayes:1", "n": 1000, "seed": 0}
    refused(locked.http.post("/sample", json=asked | {"label": "loner"}), 403, "`train`")
    drawn = ok(locked.http.post("/sample", json=asked))
    assert (set(drawn["labels"]), codes(drawn)) == ({"a", "b"}, ["values_withheld"])
    assert {row["town"] for row in drawn["samples"]} == {"Bonn", "Ulm", None}


def test_a_warning_of_a_far_value_does_not_quote_the_range(locked):
    asked = {"model": "logistic", "inputs": [ROW | {"age": 999, "street": f"{MARK}street 3"}]}
    shown, whole = (ok(locked.http.post("/predict", json=asked, headers=h)) for h in ({}, locked.trainer))
    assert shown["warnings"][0]["message"].endswith("in row 0 (999).")
    assert whole["warnings"][0]["message"].endswith("(999, against 18 to 97).")
    assert shown["probabilities"] == whole["probabilities"]


def test_a_predict_key_may_forecast_but_not_read_the_stored_end(locked):
    asked, as_picture = {"model": "forecast"}, {"Accept": "image/png"}
    shown = [ok(locked.http.post("/forecast", json=asked)), locked.get("/models/forecast/versions/1")]
    assert LONERS_PAY not in json.dumps(shown)
    refused(locked.http.post("/forecast", json=asked | {"past": 1}), 403, "`train`")
    assert LONERS_PAY in locked.http.post("/forecast", json=asked | {"past": 1}, headers=locked.trainer).text
    charts = [locked.http.post("/forecast", json=asked | {"past": n}, headers=as_picture) for n in (1, 9)]
    assert charts[0].raise_for_status().content == charts[1].content


def test_a_large_request_is_screened_too(locked):
    body = json.dumps({"model": "pca:1", "inputs": [ROW] * 15_000, "reconstruct": True})
    assert len(body) > 2**20
    reply = locked.http.post("/project", content=body, headers={"Content-Type": "application/json"})
    assert (secrets_in(reply.text), "values_withheld" in codes(ok(reply))) == ([], True)


def test_the_command_line_scores_in_pieces_without_the_hidden_values(locked, tmp_path):
    (file := tmp_path / "people.csv").write_bytes(people())
    whole = locked.http.post("/predict?model=logistic", files={"file": people()}, headers=locked.trainer)
    arguments = "predict", file, "-m", "logistic", "--piece-rows", 30, "--json"
    ended = command(*arguments, url=locked.url, key=locked.keys["predict"])
    assert ended.returncode == 0, ended.stderr
    pieces = json.loads(ended.stdout)
    assert np.array(pieces["probabilities"]) == pytest.approx(np.array(ok(whole)["probabilities"]))
    assert pieces["warnings"] == ok(whole)["warnings"]


def test_each_field_of_a_signature_is_shown_or_hidden_on_purpose():
    assert Reading.model_fields.keys() - READING_FIELDS == {"strays"}
    assert Input.model_fields.keys() == {"name", "type", "categories", "range", "unused"}


def test_the_importances_of_products_name_no_rare_category():
    rng = np.random.default_rng(0)
    towns = [f"{MARK}town", *["Bonn", "Ulm"] * 15]
    data = dataset(y=rng.normal(size=31), pay=rng.normal(size=31), town=towns)
    fields = {"algorithm": "random_forest", "params": {"trees": 2}, "preprocess": {"polynomial": 2}}
    model = train(data, test_size=0, **fields)
    assert secrets_in(str(model.details["importances"]))
    assert Disclosure(model.artifacts.manifest).details()["importances"].keys() == {"pay", "town"}
