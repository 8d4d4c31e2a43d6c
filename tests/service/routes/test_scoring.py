"""`/score`, and a list of datasets for `/train`."""

import csv
import io

import numpy as np
import polars as pl
import pytest

from modelkiln.client import Client
from modelkiln.models.common.types import PARQUET
from support.files import picture, zipped
from support.graphs import graph, publish
from support.service import ENDLESS, codes, form, npy, ok, reach, reference, refused, version_path

HEADER = "who,size,kind,label\n"
LINES = [
    f"=c{row},{row % 17}.5,{'abc'[row % 3]},{'yes' if row % 17 + row % 5 > 10 else 'no way'}\n"
    for row in range(200)
]
FILE = (HEADER + "".join(LINES)).encode()
FIT = {"algorithm": "logistic", "target": "label"}


@pytest.fixture(scope="module")
def model(api):
    return api.train(FILE, **FIT)


def submit(api, job, file=None, headers=None, wait=240, **fields):
    fields["model"] = reference(job)
    body = {"json": fields} if file is None else {"files": {"file": file}, "data": form(fields)}
    return api.http.post("/score", params={"wait": wait}, headers=headers, **body)


def result(api, job, accept="*/*"):
    return api.http.get(f"/jobs/{job['id']}/result", headers={"Accept": accept})


def test_a_file_and_a_dataset_get_the_answers_of_predict(api, model):
    options = {"keep": ["who", "size"], "coverage": 0.8, "costs": {"yes": 3}, "explain": 2}
    request = {"files": {"file": FILE}, "data": form({"model": reference(model), **options})}
    expected = api.http.post("/predict", headers={"Accept": "text/csv"}, **request).raise_for_status().content
    assert b"'=c7" in expected
    for data in {"file": FILE}, {"dataset": api.upload(FILE)["id"]}:
        job = ok(submit(api, model, **data, **options), 201)
        assert (job["kind"], job["version"], job["rows"], job["skipped_rows"]) == ("score", 1, 200, 0)
        assert result(api, job).content == expected
    table = pl.read_parquet(result(api, job, PARQUET).content)
    assert table["who"][7] == "=c7"
    assert table.drop("who").equals(pl.read_csv(expected).drop("who"))


def test_a_bad_cell_fails_the_job_or_loses_its_row(api, model):
    lines = [*LINES[:5], "x,soon,a,yes\n", ",1,a,yes\n", "y,1,new,yes\n", *LINES[5:]]
    file = (HEADER + "".join(lines)).encode()
    problem = refused(submit(api, model, file), 422, "row 5", "'size'", "'soon'")
    assert problem["errors"][0]["row"] == 5
    refused(result(api, problem["job"]), 409, "failed")

    job = ok(submit(api, model, file, on_error="skip", keep="who", id="who"), 201)
    rows = list(csv.DictReader(io.StringIO(result(api, job).text)))
    assert [at for at, row in enumerate(rows) if row["error"]] == [5, 6]
    assert [at for at, row in enumerate(rows) if not row["prediction"]] == [5, 6]
    assert (rows[5]["who"], len(rows), job["skipped_rows"]) == ("x", 203, 2)
    assert "id is blank" in rows[6]["error"]
    assert codes(job) == ["unanswered_rows", "unseen_category"]
    assert "row 7" in job["warnings"][1]["message"]
    outcomes = {"outcomes": [{"id": "y", "actual": "yes"}, {"id": "x", "actual": "yes"}]}
    counts = ok(api.http.post(f"/models/{model['model']}/outcomes", json=outcomes))
    assert (counts["matched"], counts["unmatched"]) == (1, 1)


def test_a_file_of_bad_rows_alone_has_the_usual_columns(api, model):
    job = ok(submit(api, model, (HEADER + "x,soon,a,yes\n").encode(), on_error="skip"), 201)
    table = pl.read_parquet(result(api, job, PARQUET).content)
    assert table.columns == ["prediction", "probability_no way", "probability_yes", "error"]
    assert table.row(0)[:3] == (None, None, None)


def test_a_report_with_bad_rows_in_several_parts(api, model):
    """It has a title, semicolons and decimal commas. With `explain`, a part has 2,000 rows."""
    lines = [
        f"c{row};{row % 17},5;a\r\n" if row % 100 == 0 else f";{row % 17},5;a\r\n" for row in range(4100)
    ]
    lines[1000], lines[2000], lines[4000] = "c1000;soon;a\r\n", "c2000;1,5;a;b\r\n", "c4000;later;a\r\n"
    file = "".join(["Customers in March\r\n\r\nwho;size;kind\r\n", *lines]).encode()
    job = ok(submit(api, model, file, on_error="skip", keep="who", id="who", explain=1), 201)
    table = pl.read_parquet(result(api, job, PARQUET).content)
    assert table.equals(pl.read_csv(result(api, job).content, schema=table.schema).with_columns(table["who"]))
    answered = table.filter(pl.col("error").is_null())
    rows = [row for row in range(0, 4100, 100) if row not in (1000, 2000, 4000)]
    assert (len(table), answered["who"].to_list()) == (4100, [f"c{row}" for row in rows])
    expected = api.call("/predict", model, inputs=[[row % 17 + 0.5, "a"] for row in rows])["probabilities"]
    assert answered["probability_yes"].to_list() == pytest.approx([yes for _, yes in expected])
    assert ["'later'" in table["error"][4000], "4 cells" in table["error"][2000]] == [True, True]


def test_a_damaged_picture_loses_its_row(api):
    pictures = {f"{'ab'[n % 2]}/{n}.png": picture(np.full((4, 4), 200 * (n % 2) + n)) for n in range(12)}
    model = api.train(zipped(pictures), algorithm="logistic")
    file = zipped({"0.png": pictures["a/0.png"], "empty.png": b"", "1.png": pictures["b/1.png"]})
    refused(submit(api, model, file), 422, "'empty.png'")
    job = ok(submit(api, model, file, on_error="skip", keep="file", id="file"), 201)
    table = pl.read_csv(result(api, job).content)
    assert table.select("file", "prediction").rows() == [("0.png", "a"), ("empty.png", None), ("1.png", "b")]
    assert "'empty.png'" in table["error"][1]
    job = ok(submit(api, model, dataset=api.upload(zipped(pictures))["id"], keep=["label"]), 201)
    assert set(pl.read_csv(result(api, job).content).select("label", "prediction").rows()) == {
        ("a", "a"),
        ("b", "b"),
    }


def test_an_imported_graph_loses_the_rows_that_it_refuses(api):
    lookup = graph("(int64[n] x) => (float[n] y) { y = Gather(w, x) }", w=np.float32([1.5, 2.5, 3.5]))
    model, file = publish(api, "scored-lookup", lookup), b"who,x\na,2\nb,7\nc,0.5\nd,0\n"
    refused(submit(api, model, file), 422, "row 2")
    job = ok(submit(api, model, file, on_error="skip", keep="who"), 201)
    table = pl.read_csv(result(api, job).content)
    assert table["prediction"].to_list() == [3.5, None, None, 1.5]
    assert table["error"].is_null().to_list() == [True, False, False, True]

    sums = graph("(float[n, 2, 2] x) => (float[n] y) { y = ReduceSum<keepdims=0>(x, a) }", a=[1, 2])
    job = ok(submit(api, publish(api, "scored-sums", sums), npy(np.arange(8.0).reshape(2, 2, 2))), 201)
    assert result(api, job).text.split() == ["prediction", "6.0", "22.0"]


def test_a_wrong_request_makes_no_job(api, model):
    before = api.get("/jobs")["items"][0]["id"]
    refused(submit(api, model), 422, "exactly one way")
    refused(submit(api, "no-such-model", FILE), 404)
    refused(submit(api, model, dataset="no-such-dataset"), 404)
    refused(submit(api, model, FILE, on_error="ignore"), 422, "'skip'")
    refused(submit(api, model, FILE, costs={"perhaps": 2}), 422, "perhaps")
    refused(submit(api, model, dataset="any", delimiter=";"), 422, "/datasets")
    refused(result(api, model), 404, "trains")
    assert api.get("/jobs")["items"][0]["id"] == before


def test_it_passes_its_models_training_and_its_result_goes_with_its_data(api):
    model, dataset = api.train(FILE, **FIT), api.upload(FILE)["id"]
    training = reach(api, ok(api.submit(wait=0, model=model["model"], **ENDLESS), 202), "running")
    quiet = {"Modelkiln-Monitor": "off", "Idempotency-Key": dataset}
    first, again = (ok(submit(api, model, dataset=dataset, headers=quiet), 201) for _ in range(2))
    ok(api.http.post(f"/jobs/{training['id']}/cancel"))
    assert first["id"] == again["id"]
    assert api.get(f"{version_path(model)}/drift")["rows"] == 0
    with Client(api.url) as client:
        second = client.score(model["model"], FILE)
        assert client.result(second["id"]) == result(api, first).content
    assert api.get(f"{version_path(model)}/drift")["rows"] == 200

    api.http.delete(f"/datasets/{dataset}").raise_for_status()
    refused(result(api, first), 404, "deleted")
    blobs = set((api.data_dir / "blobs").iterdir())
    api.http.delete(f"/jobs/{second['id']}").raise_for_status()
    assert len(blobs - set((api.data_dir / "blobs").iterdir())) == 2


def test_months_join_with_their_lineage(api):
    backwards = [",".join(line.strip().split(",")[::-1]) + "\n" for line in [HEADER, *LINES[120:]]]
    months = [api.upload("".join(lines).encode()) for lines in ([HEADER, *LINES[:120]], backwards)]
    ids = [month["id"] for month in months]
    job, whole = api.train(dataset=ids, **FIT), api.train(FILE, **FIT)
    assert job["metrics"] == whole["metrics"]
    assert api.version(job)["lineage"]["joined_sha256"] == [month["sha256"] for month in months]

    other = api.upload(FILE.replace(b"size", b"weight"), name="renamed")
    refused(
        api.submit(dataset=[ids[0], other["name"]], **FIT), 422, "'renamed' lacks 'size', and has 'weight'"
    )
    refused(api.submit(dataset=[ids[0], ids[0]], **FIT), 422, "the same rows")
    refused(api.submit(dataset=[], **FIT), 422, "dataset")
    api.http.delete(f"/datasets/{ids[1]}").raise_for_status()
    assert api.get(f"/jobs/{job['id']}")["metrics"] is None
