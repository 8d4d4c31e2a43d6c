"""Intervals, drift and the report, through the API."""

import csv
import io
import re

import numpy as np
import psutil
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.service.report.summary import rmse_range, wilson
from modelkiln.service.report.supervised import roc_curve
from support.load import register
from support.service import LINE, Service, command, eventually, npy, ok, refused, table, version_path

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1000, 3))
NPY = "application/x-npy"


@pytest.fixture(scope="module")
def line(api):
    return api.train(
        rows=table(X, 3 * X[:, 1] + RANDOM.normal(size=1000)), algorithm="least_squares", target="y"
    )


@pytest.fixture(scope="module")
def sign(api):
    labels = np.where(X[:, 0] + RANDOM.normal(size=1000) > 0, "up", "down")
    return api.train(rows=table(X, labels), algorithm="logistic", target="y")


def ask(api, job, accept):
    body = {"model": job["model"], "inputs": [[0, 0, 0], [-4, 1, 0]], "coverage": 0.9}
    return api.http.post("/predict", json=body, headers={"Accept": accept}).raise_for_status()


def test_intervals_come_in_every_format(api, line):
    answer = ask(api, line, "application/json").json()
    found = answer["intervals"]
    np.testing.assert_allclose(found, np.add.outer(answer["predictions"], [-1.645, 1.645]), atol=0.2)
    assert np.load(io.BytesIO(ask(api, line, NPY).content)).tolist() == found
    rows = csv.DictReader(io.StringIO(ask(api, line, "text/csv").text))
    assert [[float(row["interval_low"]), float(row["interval_high"])] for row in rows] == found


def test_sets_come_in_every_format(api, sign):
    unsure, sure = ask(api, sign, "application/json").json()["sets"]
    assert (sorted(unsure), sure) == (["down", "up"], ["down"])
    assert np.load(io.BytesIO(ask(api, sign, NPY).content)).tolist() == [[True, True], [True, False]]
    rows = csv.DictReader(io.StringIO(ask(api, sign, "text/csv").text))
    assert [row["in_set_up"] for row in rows] == ["true", "false"]


def test_a_coverage_that_cannot_be_given_is_refused_with_the_cause(api, line):
    clusters = api.train(rows=table(X[:20]), algorithm="kmeans", params={"clusters": 2})
    for job, coverage, words in [
        (line, 0.999, "needs 999 test rows, and this version had 200"),
        (line, 90, "less than 1"),
        (clusters, 0.9, "regressions, and classifiers that give probabilities"),
    ]:
        body = {"model": job["model"], "inputs": [[0, 0, 0]], "coverage": coverage}
        refused(api.http.post("/predict", json=body), 422, words)
    body = {"model": api.train(**LINE)["model"], "inputs": [[0]], "coverage": 0.9}
    refused(api.http.post("/predict", json=body), 422, "kept none")


def test_intervals_drift_and_a_summary_travel_with_the_artifact(api, line):
    copy = ok(api.http.post("/models/travelled/versions", files={"file": api.artifact(line)}), 201)
    assert ask(api, copy, "text/csv").text == ask(api, line, "text/csv").text
    assert api.get(f"{version_path(copy)}/drift")["rows"] == 2
    page = api.http.get(f"{version_path(copy)}/report").text
    assert "on 200 test rows" in page
    assert "was imported" in page


def test_drift_joins_processes_small_requests_and_large_ones(api, line, tmp_path):
    service, path = Service(tmp_path, "--no-worker", "--processes", "2"), "/models/watched/versions/1/drift"
    register(api, service.data_dir, line["model"], ["watched"])

    def send(rows):
        headers = {"Content-Type": NPY, "Connection": "close"}
        ok(service.http.post("/predict?model=watched", content=npy(rows), headers=headers))

    with service:
        assert service.get(path) | {"columns": 0} == {
            "rows": 0,
            "enough_rows": False,
            "drifted": False,
            "summary": "Cannot tell yet: drift needs 30 scored rows, and this version has 0.",
            "columns": 0,
            "last_seen": None,
        }
        for rows in np.split(X[:300], 30):
            send(rows)
        assert [service.get(path)[field] for field in ("rows", "drifted")] == [300, False]
        send(RANDOM.normal([0, 0, 1], size=(60_000, 3)))
        assert [column["drifted"] for column in service.get(path)["columns"]] == [False, False, True]
        gauges = service.http.get("/metrics").text
        assert 'modelkiln_drift_columns{model="watched",version="1"} 1.0' in gauges
        assert re.search(r'modelkiln_drift_score\{column="x2",model="watched",version="1"\} 0\.[34]', gauges)
        send(X)
        eventually(
            lambda: 'drift_columns{model="watched",version="1"} 0' in service.http.get("/metrics").text
        )
        assert service.http.delete("/models/watched").status_code == 204
        assert "modelkiln_drift_rows{" not in service.http.get("/metrics").text


def test_a_report_opens_with_its_figures_and_finds_the_column_that_matters(api, line):
    reply = api.http.get(f"{version_path(line)}/report")
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert f"(RMSE) is {line['metrics']['test']['rmse']:.3g} on 200 test rows" in reply.text
    assert "clearly better" in reply.text
    assert re.findall(r">(x\d)</text>", reply.text)[-1] == "x1"  # the last bar is drawn at the top
    assert not any("matplotlib" in part.path for part in psutil.Process(api.process.pid).memory_maps())


def test_a_report_keeps_text_as_text_and_gives_every_warning(api):
    labels = ["<script>a</script>", r"$\frac{$", "_日本\x01"]
    rows = [
        {"<b>": i % 7 or None, "</svg>": "<i>" * (i % 2), "one": 1, "y": labels[i % 3]} for i in range(90)
    ]
    job = api.train(rows=rows, algorithm="logistic", target="y", tune={"grid": {"C": [0.1, 1]}})
    page = api.http.get(f"{version_path(job)}/report").raise_for_status().text
    assert not re.search("<(script|b|i)>", page)
    assert page.count("<svg") == page.count("</svg>") >= 5
    for text in r">$\frac{$</text>", ">_日本  (", "filled with the mean", "Validation curve: C", "left out":
        assert text in page
    assert page.count("<li>") == len(job["warnings"]) > 0


def test_the_command_line_has_all_three(api, line, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("x0,x1,x2\n0,0,0\n")
    assert (
        "interval_low" in command("predict", rows, "-m", line["model"], "--coverage", 0.9, url=api.url).stdout
    )
    assert (
        api.get(f"{version_path(line)}/drift")["summary"]
        in command("models", "drift", line["model"], url=api.url).stdout
    )
    command("models", "report", line["model"], "-o", page := tmp_path / "page.html", url=api.url)
    assert "Residuals" in page.read_text()


def test_after_a_refit_the_report_shows_the_earlier_fits_labels_under_the_costs(api, tmp_path):
    """The latest fifth has the opposite rule, which only the published fit has seen."""
    x = np.tile([-2, -1, -0.1, 1, 2], 40)
    days = np.datetime64("2025-01-01") + np.arange(200)
    labels = np.where((x > 0) == (np.arange(200) < 160), "yes", "no")
    rows = "day,x,y\n" + "".join(
        f"{day},{value},{label}\n" for day, value, label in zip(days, x, labels, strict=True)
    )
    (file := tmp_path / "days.csv").write_text(rows)
    flags = "-m", "refitted", "-t", "y", "-a", "logistic", "--cost", "yes=50"
    assert "before the model was fitted again" in command("train", file, *flags, url=api.url).stdout
    version = api.get("/models/refitted/versions/1")
    assert (version["refit"], version["costs"]) == (True, {"no": 1, "yes": 50})
    page = api.http.get("/models/refitted/versions/1/report").text
    assert "fitted again on all rows" in page
    assert "with 95% confidence" not in page
    # The earlier fit calls -0.1 a yes for its cost, which is right for 8 rows, and gets the other 32 wrong.
    assert version["metrics"]["test"]["accuracy"] == 0.2
    confusion = page[page.index("Confusion matrix") : page.index("<h3>ROC")]
    assert re.findall(r">(\d+)</text>", confusion) == ["16", "16", "8"]


def test_the_reports_own_statistics_match_their_references():
    assert wilson(28 / 30, 30) == pytest.approx(binomtest(28, 30).proportion_ci(method="wilson"), abs=1e-4)
    scores, positive = X[:, 0].round(1), X[:, 0] + X[:, 1] > 0
    expected = metrics.roc_curve(positive, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(scores, positive), expected)


@pytest.mark.parametrize("rows", [10, 200, 5000])
def test_the_range_of_an_rmse_holds_the_true_one(rows):
    errors = np.random.default_rng(0).normal(size=(300, rows))
    ranges = [rmse_range(np.mean(each**2) ** 0.5, Calibration.of(each, np.zeros(rows))) for each in errors]
    assert 0.9 < np.mean([low < 1 < high for low, high in ranges]) < 0.99


def test_one_outlier_among_many_rows_weighs_as_one():
    errors = np.append(np.ones(19_999), 300)
    assert rmse_range(2.35, Calibration.of(errors, 0 * errors)) == pytest.approx((1.05, 5.24), abs=0.02)


def test_a_report_credits_a_rare_class_and_gives_no_range_for_groups(api):
    def report(y, **fields):
        rows = [row | {"shop": i // 100} for i, row in enumerate(table(X, y))]
        job = api.train(rows=rows, target="y", **fields)
        return api.http.get(f"{version_path(job)}/report").raise_for_status().text

    rare = X[:, 0] + np.random.default_rng(1).normal(size=1000) > 2.2
    page = report(rare, algorithm="logistic", params={"class_weight": "balanced"})
    assert "With every class counted alike" in page
    assert not re.search("no better|underfits", page)
    page = report(X[:, 1] * 2, algorithm="least_squares", group_by="shop")
    assert "They are whole groups" in page
    assert not re.search("confidence|clearly", page)
