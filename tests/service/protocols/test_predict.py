"""`/predict`: the ways to send rows, the ways to get answers, and wrong requests."""

import base64
import csv
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from modelkiln.models.inference.encoding import csv_cell, negotiate
from modelkiln.service.inference.schemas import PredictAnswer
from support.service import codes, npy, ok, refused

JSON = {"Content-Type": "application/json"}


def send(api, model, body, media, accept="*/*", **query):
    headers = {"Content-Type": media, "Accept": accept}
    return api.http.post("/predict", params={"model": model, **query}, content=body, headers=headers)


def csv_rows(reply):
    assert reply.headers["content-type"] == "text/csv; charset=utf-8", reply.text
    return list(csv.reader(io.StringIO(reply.text)))


def test_objects_lists_and_one_object_agree(api, houses):
    assert api.predict(houses, [{"town": "Bonn", "extra": 1, "size": 5}, [5, "Köln"]]) == pytest.approx(
        [70, 50]
    )
    assert api.predict(houses, {"size": 5, "town": "Bonn"}) == pytest.approx([70])


def test_an_answer_follows_its_schema(api, signs):
    answer = PredictAnswer(**api.call("/predict", signs, inputs=[[-2], [2]], scores=True))
    assert (answer.model, answer.version, answer.predictions) == ("signs", 1, ["=SUM(A1)", "-1"])
    assert [answer.classes[i] for i in np.argmax(answer.probabilities, axis=1)] == answer.predictions
    assert len(answer.scores) == 2
    assert "scores" not in api.call("/predict", signs, inputs=[[-2]])


# Each size takes another way: the event loop, a helper process, the bulk helper.
@pytest.mark.parametrize("count", [1, 100, 5_000, 60_000])
@pytest.mark.parametrize("form", ["lists", "objects", "npy", "csv", "multipart", "chunked"])
def test_every_body_of_every_size_gives_the_same_answer(api, plane, form, count):
    x = np.random.default_rng(count).uniform(-1, 1, size=(count, 3))
    rows = [dict(zip(("x0", "x1", "x2"), row, strict=True)) for row in x.tolist()]
    text = "x0,x1,x2\n" + "".join(",".join(map(repr, row)) + "\n" for row in x.tolist())
    body = json.dumps({"inputs": rows if form == "objects" else x.tolist(), "model": plane}).encode()
    if form == "multipart":
        reply = api.http.post("/predict", data={"model": plane}, files={"file": text.encode()})
    elif form in ("npy", "csv"):
        reply = send(api, plane, *((text, "text/csv") if form == "csv" else (npy(x), "application/x-npy")))
    else:
        content = iter([body[:9], body[9:]]) if form == "chunked" else body
        reply = api.http.post("/predict", content=content, headers=JSON)
    answer = ok(reply)
    np.testing.assert_allclose(answer["predictions"], x @ [1, 2, 3], atol=1e-9)
    assert (answer["model"], answer["version"], answer["warnings"]) == (plane, 1, [])


def test_a_large_request_gets_its_warnings_and_its_errors(api, houses):
    rows = [[2, "Bonn"]] * 150_000
    assert codes(api.call("/predict", houses, inputs=[*rows, [2, "Ulm"]])) == ["unseen_category"]
    reply = api.http.post("/predict", json={"model": houses, "inputs": [*rows, ["big", "Bonn"]]})
    assert [(fault["row"], fault["column"]) for fault in refused(reply, 422)["errors"]] == [(150_000, "size")]
    refused(api.http.post("/predict", json={"model": "hoses", "inputs": rows}), 404, "houses")


def test_pixels_pictures_and_base64_agree(api, digits):
    data = load_digits()
    pixels, labels = data.images[:3], data.target[:3].tolist()
    pictures = []
    for image in pixels:
        Image.fromarray((image * 255 / 16).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        pictures.append(file.getvalue())
    assert api.predict(digits, pixels.tolist()) == labels
    assert (
        api.predict(digits, [{"b64": base64.b64encode(picture).decode()} for picture in pictures]) == labels
    )
    assert ok(send(api, digits, npy(pixels), "application/x-npy"))["predictions"] == labels
    assert ok(send(api, digits, pictures[2], "image/png"))["predictions"] == labels[2:]
    files = [("file", picture) for picture in pictures]
    assert ok(api.http.post("/predict", params={"model": digits}, files=files))["predictions"] == labels


def test_csv_keeps_columns_and_holds_no_formula(api, signs):
    reply = send(api, signs, "id,note,x0\n007,@cmd,-2\n-5,+1+1,2\n", "text/csv", "text/csv", keep="id,note")
    header, *rows = csv_rows(reply)
    assert header == ["id", "note", "prediction", "probability_-1", "probability_=SUM(A1)"]
    assert [row[:3] for row in rows] == [["007", "'@cmd", "'=SUM(A1)"], ["-5", "'+1+1", "-1"]]
    assert (reply.headers["modelkiln-model"], reply.headers["modelkiln-version"]) == (signs, "1")


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (" =1", "' =1"),
        ("\tx", "'\tx"),
        ("-2+3", "'-2+3"),
        ("-", "'-"),
        ("-1.5e-3", "-1.5e-3"),
        ("-1.234,5", "-1.234,5"),
        (-2.5, -2.5),
        (float("nan"), None),
        (True, "true"),
    ],
)
def test_csv_cells(value, cell):
    assert csv_cell(value) == cell


def test_keep_works_on_json_too(api, houses):
    body = {"model": houses, "inputs": [{"id": 7, "size": 1, "town": "Köln"}]}
    assert ok(api.http.post("/predict?keep=id&keep=town", json=body))["kept"] == {"id": [7], "town": ["Köln"]}
    refused(api.http.post("/predict?keep=idd", json=body), 422, "'id'")


def test_an_npy_answer_has_its_warnings_in_a_header(api, houses, signs):
    reply = send(api, houses, "size,town\n2,Düren\n", "text/csv", "application/x-npy")
    assert np.load(io.BytesIO(reply.content)).shape == (1,)
    assert "Düren" in json.loads(reply.headers["modelkiln-warnings"])[0]["message"]
    reply = send(api, signs, npy([[2.0]]), "application/x-npy", "application/x-npy")
    assert np.load(io.BytesIO(reply.content)).tolist() == ["-1"]


@pytest.mark.parametrize(
    ("accept", "media"),
    [
        (b"", "application/json"),
        (b"application/json, text/plain, */*", "application/json"),
        (b"application/json;q=0.5, Text/CSV", "text/csv"),
        (b"text/csv;q=0", "application/json"),
    ],
)
def test_accept(accept, media):
    assert negotiate(accept) == media


def test_an_overflowing_answer_is_null_with_a_warning(api, plane):
    answer = api.call("/predict", plane, inputs=[[1.7e308] * 3])
    assert (answer["predictions"], set(codes(answer))) == ([None], {"out_of_range"})


@pytest.mark.parametrize(
    ("body", "status", "word"),
    [
        ('{"model": "plane", "inputs": [[1, 2, 3]]', 400, "JSON"),
        ('{"model": "plane", "inputs": [[1, 2, NaN]]}', 400, "null"),
        ('{"model": "plane", "input": [[1, 2, 3]]}', 422, "Did you mean 'inputs'"),
        ('{"model": "plane", "inputs": []}', 422, "no rows"),
        ('{"model": "plane", "inputs": "1,2,3"}', 422, "list of rows"),
        ('{"model": "plane", "inputs": [1, 2, 3]}', 422, "list of rows"),
        ('{"model": "plane", "inputs": [[1, 2]]}', 422, "3"),
        ('{"inputs": [[1, 2, 3]]}', 422, "`model`"),
        ('{"model": "a/b", "inputs": [[1]]}', 422, "name:3"),
        ('{"model": "plan", "inputs": [[1]]}', 404, "Did you mean 'plane'"),
        ('{"model": "plane:9", "inputs": [[1]]}', 404, "plane:1"),
        ('{"model": "plane@staging", "inputs": [[1]]}', 404, "staging"),
        ("[]", 422, "object"),
        ("", 422, "`model`"),
    ],
)
def test_a_wrong_body_is_told_the_cause(api, plane, body, status, word):
    refused(api.http.post("/predict", content=body, headers=JSON), status, word)


def test_a_wrong_request_is_told_the_cure(api, plane):
    body = {"model": plane, "inputs": [[1, 2, 3]]}
    refused(api.http.post("/predict", data={"model": plane}), 415, "curl -d", "application/json")
    refused(api.http.post("/predict", content="1,2,3", headers={"Content-Type": "text/csv"}), 415, "?model=")
    refused(api.http.post("/project", json=body), 422, "cannot project", "/predict")
    refused(api.http.post("/predict?model=other", json=body), 422, "Name one")
    refused(api.http.post("/predict?score=true", json=body), 422, "Did you mean 'scores'")
    refused(api.http.post("/predict", json=body, headers={"Accept": "image/png"}), 422, "image/png")
    refused(api.http.post("/predict", files={"data": b"1,2,3"}), 422, "'file'")
    refused(api.http.get("/predict"), 405, "GET")
    refused(api.http.post("/predicts"), 404, "/docs")
