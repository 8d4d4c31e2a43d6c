"""The Python client against a real service."""

import io
import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from modelkiln.client import Client, JobFailed, Refused, calls, shapes
from modelkiln.service.processes.dataset_upload import TrainFields
from support.service import ENDLESS


@pytest.fixture(scope="module")
def kiln(api):
    with Client(api.url) as client:
        yield client


def line(slope):
    return [{"x": x, "y": slope * x} for x in range(40)]


def test_importing_it_loads_no_heavy_library():
    code = "import sys, modelkiln.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "httpx" in loaded.split()
    assert not {"numpy", "pandas", "polars", "pydantic", "fastapi", "onnxruntime"} & set(loaded.split())


def test_its_types_name_the_servers_fields(api):
    schemas = api.get("/openapi.json")["components"]["schemas"]
    assert shapes.TrainOptions.__annotations__.keys() == TrainFields.model_fields.keys() - {"model", "rows"}
    for shape, name in [
        (shapes.Dataset, "StoredDataset"),
        (shapes.Job, "Job"),
        (shapes.Model, "RegisteredModel"),
        (shapes.OutcomeCounts, "OutcomeCounts"),
        (shapes.Performance, "Performance"),
        (shapes.LiveComparison, "LiveComparison"),
        (shapes.Version, "VersionView"),
        (shapes.Predictions, "PredictAnswer"),
        (shapes.Projections, "ProjectAnswer"),
        (shapes.Samples, "SampleAnswer"),
    ]:
        assert shape.__annotations__.keys() <= schemas[name]["properties"].keys()


def test_a_models_whole_life(kiln, monkeypatch):
    def at_ten(reference):
        return round(kiln.predict(reference, {"x": 10})["predictions"][0])

    fit = {"algorithm": "least_squares", "target": "y"}
    assert kiln.train("py-life", line(2), **fit)["version"] == 1
    stored = kiln.upload(line(3), name="py-lines")
    assert kiln.dataset("py-lines") == stored
    assert not kiln.train("py-life", dataset="py-lines", promote="never", **fit)["promotion"]["promoted"]
    assert kiln.set_alias("py-life", "staging", 2)["aliases"] == {"live": 1, "staging": 2}
    assert (at_ten("py-life"), at_ten("py-life@staging")) == (20, 30)
    kiln.set_alias("py-life", "live", 2)
    assert (at_ten("py-life"), kiln.version("py-life")["version"]) == (30, 2)
    assert kiln.rollback("py-life")["aliases"]["live"] == 1

    monkeypatch.setattr(calls, "PAGE", 1)
    assert [version["version"] for version in kiln.versions("py-life")] == [2, 1]
    assert kiln.import_model("py-copy", kiln.export("py-life@staging"))["version"] == 1
    assert at_ten("py-copy") == 30
    assert type(pickle.loads(kiln.export("py-life:1", "pickle"))).__name__ == "Pipeline"

    with pytest.raises(Refused, match="staging") as refusal:
        kiln.delete_version("py-life", 2)
    assert refusal.value.status == 409
    kiln.delete_alias("py-life", "staging")
    kiln.delete_version("py-life", 2)
    assert kiln.model("py-life") == {"name": "py-life", "versions": [1], "aliases": {"live": 1}, "trials": {}}
    kiln.delete_model("py-life")
    kiln.delete_dataset("py-lines")
    monkeypatch.undo()
    assert {"py-life", "py-copy"} & {model["name"] for model in kiln.models()} == {"py-copy"}
    assert stored["id"] not in [dataset["id"] for dataset in kiln.datasets()]


def test_a_job_is_followed_and_cancelled(kiln):
    fields = dict(ENDLESS)
    rows = fields.pop("rows")
    job = kiln.train("py-endless", rows, wait=False, idempotency_key="py-once", **fields)
    try:
        assert (
            kiln.train("py-endless", rows, wait=False, idempotency_key="py-once", **fields)["id"] == job["id"]
        )
        assert next(kiln.jobs())["id"] == job["id"]
        with pytest.raises(TimeoutError, match="still"):
            kiln.wait(job["id"], timeout=0.05)
        events = kiln.events(job["id"])
        assert next(event for event in events if event["history"])["status"] == "running"
    finally:
        kiln.cancel(job["id"])
    assert list(events)[-1]["status"] == "cancelled"
    with pytest.raises(JobFailed, match="was cancelled") as failure:
        kiln.wait(job["id"])
    assert failure.value.job == kiln.job(job["id"])


def test_every_kind_of_rows_gets_the_same_answer(kiln, plane, tmp_path):
    x, names = np.array([[1e-14, 2, 3], [4, 5, 6.5]]), ["x0", "x1", "x2"]
    frame = pd.DataFrame(x, columns=names)
    frame.to_csv(path := tmp_path / 'a "row".csv', index=False)
    for rows in (
        x,
        np.asfortranarray(x),
        x.astype(object),
        x.tolist(),
        list(x),
        tuple(map(tuple, x)),
        frame[names[::-1]],
        frame.to_records(index=False),
        frame.map(lambda value: Decimal(str(value))),
        pl.DataFrame(x, schema=names),
        path,
        str(path),
        path.read_bytes(),
    ):
        assert kiln.predict(plane, rows)["predictions"] == pytest.approx(x @ [1, 2, 3])
    assert kiln.predict(plane, frame[names[::-1]].iloc[1])["predictions"] == pytest.approx([33.5])
    assert len(kiln.predict(plane, [path, path])["predictions"]) == 4


def test_every_kind_of_gap_is_missing_and_infinity_is_not(kiln, plane):
    expected = kiln.predict(plane, [[None, 1, 1]])["predictions"]
    for rows in (
        [[float("nan"), 1, 1]],
        [[np.float32("nan"), np.int64(1), 1]],
        np.ma.array([[99, 1, 1]], mask=[[1, 0, 0]]),
        pd.DataFrame({"x0": pd.array([None], "Int64"), "x1": 1, "x2": 1}),
    ):
        assert kiln.predict(plane, rows)["predictions"] == expected
    with pytest.raises(Refused, match="infinite") as refusal:
        kiln.predict(plane, [[0, 1, 1], [0, float("inf"), 1]])
    assert [(fault["row"], fault["column"]) for fault in refusal.value.errors] == [(1, "x1")]
    assert pickle.loads(pickle.dumps(refusal.value)).code == "invalid_rows"


def test_a_frame_keeps_its_types(kiln):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2026-04-03 10:00", None, "2026-04-05 11:30"]).tz_localize("UTC"),
            "day": [date(2026, 4, 3), date(2026, 4, 4), None],
            "zone": pd.Categorical([1, 2, 1]),
            "zip": ["02134", "10115", None],
            "paid": [True, False, True],
            7: [0.5, np.nan, 2],
        }
    )
    found = [(column["name"], column["type"], column["missing"]) for column in kiln.upload(frame)["columns"]]
    assert found == [
        ("when", "datetime", 1),
        ("day", "datetime", 1),
        ("zone", "category", 0),
        ("zip", "category", 1),
        ("paid", "boolean", 0),
        ("7", "number", 1),
    ]
    with pytest.raises(ValueError, match="several columns named 'zip'"):
        kiln.upload(frame[["zip", "zip"]])


@pytest.mark.parametrize("labels", [["a", None, "b"], np.array([1, np.nan, 2]), pd.Series(["a", None, "b"])])
@pytest.mark.parametrize("data", [np.eye(3), np.eye(3).tolist(), np.ones((3, 4, 4)).tolist()])
def test_labels_come_beside_their_rows(kiln, data, labels):
    stored = kiln.upload(data, labels)
    label = stored["columns"][-1]
    assert (stored["rows"], label["name"], label["missing"], label["distinct"]) == (3, "label", 1, 2)


def test_pictures_are_sent_as_files_or_as_pixels(kiln, digits):
    pixels = np.zeros((8, 8), np.uint8)
    pixels[:, 3:5] = 255
    Image.fromarray(pixels).save(picture := io.BytesIO(), "PNG")
    assert kiln.predict(digits, [picture.getvalue()] * 2)["predictions"] == [1, 1]
    assert kiln.predict(digits, pixels[None] / 255 * 16)["predictions"] == [1]


def test_it_projects_and_samples(kiln):
    x = np.random.default_rng(0).normal(size=(60, 2))
    kiln.train("py-pca", x, algorithm="pca", params={"components": 2})
    np.testing.assert_allclose(kiln.project("py-pca", x, reconstruct=True)["reconstructions"], x, atol=1e-6)
    kiln.train("py-bayes", x, np.where(x[:, 0] > 0, "right", "left"), algorithm="naive_bayes")
    drawn = kiln.sample("py-bayes", 3, seed=4, label="left")
    assert (drawn["labels"], drawn["seed"], len(drawn["samples"])) == (["left"] * 3, 4, 3)


@pytest.mark.parametrize("name", ["", "..", "plane/versions/1", "plane?x", "plane#"])
def test_a_name_cannot_turn_one_call_into_another(kiln, plane, name):
    with pytest.raises(ValueError, match="not a name"):
        kiln.delete_alias(plane, name)
    assert kiln.model(plane)["versions"] == [1]
