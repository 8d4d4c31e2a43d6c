"""`explain`, `costs` and /evaluate, through the API."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from modelkiln.client import Client
from support.service import codes, command, form, ok, reference, refused, version_path

RANDOM = np.random.default_rng(0)
CUSTOMERS = pd.DataFrame(
    {
        "months": RANDOM.integers(1, 72, 600),
        "partner": RANDOM.choice(["Yes", "No"], 600),
        "plan": RANDOM.choice(["=monthly", "yearly"], 600),
    }
)
RISK = 2 * (CUSTOMERS.plan != "yearly") - CUSTOMERS.months / 15 + RANDOM.logistic(size=600)
CUSTOMERS["churn"] = np.where(RISK > 0, "Yes", "No")
LATER = CUSTOMERS[400:]
ROWS = LATER.to_dict("records")


def as_csv(frame):
    return frame.to_csv(index=False).encode()


@pytest.fixture(scope="module")
def churn(api):
    return api.train(as_csv(CUSTOMERS[:400]), algorithm="logistic", target="churn", costs={"Yes": 2})


def evaluate(api, job, file=None, **fields):
    fields["model"] = reference(job)
    body = {"json": fields} if file is None else {"files": {"file": file}, "data": form(fields)}
    return api.http.post("/evaluate", **body)


def test_reasons_are_the_same_from_json_and_a_file_and_in_csv(api, churn):
    answer = api.call("/predict", churn, inputs=ROWS[:3], explain=5)
    for row, found, (_, risk) in zip(ROWS, answer["explanations"], answer["probabilities"], strict=False):
        assert {each["column"]: each["value"] for each in found["reasons"]} | {"churn": row["churn"]} == row
        assert found["base"] + sum(each["effect"] for each in found["reasons"]) == pytest.approx(
            risk, abs=1e-6
        )
        assert (found["of"], found["base"]) == ("Yes", pytest.approx(np.mean(RISK[:400] > 0), abs=0.06))
    request = {"params": {"model": reference(churn), "explain": 5}, "files": {"file": as_csv(LATER[:3])}}
    assert ok(api.http.post("/predict", **request))["explanations"] == answer["explanations"]
    table = api.http.post("/predict", headers={"Accept": "text/csv"}, **request).text
    for cells, found in zip(csv.DictReader(io.StringIO(table)), answer["explanations"], strict=True):
        last = found["reasons"][-1]
        assert (cells["reason_3"], float(cells["effect_3"])) == (last["column"], last["effect"])
        assert (cells["explained"], float(cells["base"]), "reason_4" in cells) == (
            "Yes",
            found["base"],
            False,
        )


def test_a_body_too_large_for_the_server_to_decode_is_explained_too(api, churn):
    padded = api.call("/predict", churn, inputs=[ROWS[0] | {"note": "x" * 2**21}], explain=1)
    assert padded == api.call("/predict", churn, inputs=ROWS[:1], explain=1)


def test_a_whole_class_among_halves_is_named_with_or_without_its_point(api):
    rows = [{"x": i % 9, "stars": 1.5 if i % 4 else 1} for i in range(90)]
    recipe = {"rows": rows, "algorithm": "logistic", "target": "stars", "task": "classification", "tune": {}}
    plain = api.train(**recipe)
    assert api.predict(plain, [[3]]) == [1.5]
    for name in "1", "1.0":
        assert api.call("/predict", plain, inputs=[[3]], costs={name: 100})["predictions"] == [1]
    assert api.predict(api.train(**recipe, params={"class_weight": {"1": 100}}), [[3]]) == [1]


def test_a_calls_costs_replace_the_versions_own(api, churn):
    for costs, threshold in (None, 1 / 3), ({"Yes": 9}, 0.1), ({"No": 3}, 0.75), ({}, 0.5):
        answer = api.call("/predict", churn, inputs=ROWS, costs=costs, coverage=0.5)
        assert answer["predictions"] == [
            "Yes" if yes > threshold else "No" for _, yes in answer["probabilities"]
        ]
        assert all(label in found for label, found in zip(answer["predictions"], answer["sets"], strict=True))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"costs": {"yes": 2}}, "Did you mean 'Yes'"),
        ({"costs": {"Yes": 0}}, "greater than 0"),
        ({"explain": 0}, "`explain`"),
        ({"explain": True}, "number of reasons"),
    ],
)
def test_wrong_options_are_refused(api, churn, fields, words):
    refused(
        api.http.post("/predict", json={"model": reference(churn), "inputs": ROWS[0], **fields}), 422, words
    )


def test_options_that_do_not_suit_the_model_or_the_format_are_refused(api, plane, digits):
    def ask(model, row, accept="*/*", **fields):
        body = {"model": model, "inputs": [row], **fields}
        return api.http.post("/predict", json=body, headers={"Accept": accept})

    refused(ask(plane, [1, 2, 3], costs={"1": 2}), 422, "classifiers")
    refused(ask(digits, [0] * 64, explain=1), 422, "tables")
    refused(ask(plane, [1, 2, 3], "application/x-npy", explain=1), 422, "npy")


def test_evaluation_agrees_with_the_predictions_and_counts_for_no_drift(api, churn):
    drift = f"{version_path(churn)}/drift"
    answer, before = api.call("/predict", churn, inputs=ROWS), api.get(drift)
    found = ok(evaluate(api, churn, rows=ROWS))
    risk, left = np.array(answer["probabilities"])[:, 1], LATER.churn == "Yes"
    assert found["metrics"]["accuracy"] == pytest.approx(np.mean(answer["predictions"] == LATER.churn))
    assert found["metrics"]["average_precision"] == pytest.approx(metrics.average_precision_score(left, risk))
    assert found["baseline"]["accuracy"] == pytest.approx(1 - left.mean())
    assert (found["version"], found["warnings"]) == (churn["version"], [])
    resaved = LATER.assign(churn=left).iloc[:, ::-1]
    assert ok(evaluate(api, churn, as_csv(resaved))) == found
    assert ok(evaluate(api, churn, dataset=api.upload(as_csv(resaved))["id"])) == found
    assert api.get(drift) == before
    wary = ok(evaluate(api, churn, rows=ROWS, costs={"Yes": 9}))
    assert wary["metrics"]["accuracy"] == pytest.approx(np.mean((risk > 0.1) == left))


def test_evaluation_leaves_out_blanks_and_totals_and_takes_weights(api, plane):
    file = b"who,x0,x1,x2,truth,w\na,1,0,0,2,1\nb,0,1,0,5,3\nc,0,0,1,,1\nd,1,1,1,6,0\nTotal,2,2,2,13,5\n"
    found = ok(evaluate(api, plane, file, target="truth", weight="w"))
    assert (found["metrics"]["rows"], found["metrics"]["mae"]) == (2, pytest.approx((1 + 3 * 3) / 4))
    assert codes(found) == ["total_row", "blank_target"]


def test_evaluation_names_what_is_wrong(api, churn):
    refused(evaluate(api, churn), 422, "exactly one")
    refused(evaluate(api, churn, rows=ROWS, dataset="some"), 422, "exactly one")
    refused(evaluate(api, churn, rows=[]), 422, "no rows")
    refused(evaluate(api, churn, dataset="absent"), 404, "absent")
    refused(evaluate(api, churn, as_csv(LATER.drop(columns="churn"))), 422, "lacks 'churn'")
    refused(evaluate(api, churn, as_csv(LATER.drop(columns="plan"))), 422, "lacks 'plan'")
    refused(evaluate(api, churn, rows=[ROWS[0] | {"churn": "Maybe"}]), 422, "Maybe")
    refused(evaluate(api, churn, rows=[ROWS[0] | {"churn": None}]), 422, "No row")


def test_the_report_plots_the_thresholds_and_marks_the_versions_own(api, churn):
    page = api.http.get(f"{version_path(churn)}/report").raise_for_status().text
    for words in "Precision and recall", "<h3>Lift", "The label changes at 0.333", "average_precision":
        assert words in page


def test_the_client_and_the_command_line_have_them(api, churn, tmp_path):
    (file := tmp_path / "later.csv").write_bytes(as_csv(LATER))
    with Client(api.url) as kiln:
        found = kiln.evaluate(churn["model"], LATER)
        assert kiln.evaluate(churn["model"], file) == found
    printed = command("evaluate", file, "-m", churn["model"], url=api.url).stdout
    assert f"{found['metrics']['log_loss']:.5g}" in printed
    printed = command(
        "predict", file, "-m", churn["model"], "--explain", "1", "--cost", "No=1e9", url=api.url
    ).stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert {(row["prediction"], row["reason_1"] in LATER) for row in rows} == {("No", True)}
