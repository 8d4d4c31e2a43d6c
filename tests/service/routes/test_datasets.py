import socket

import pytest

from support.folders import paths_in
from support.service import eventually, ok, refused

CSV = b"size,town,price\n1.5,Bonn,10\n2,,21\n4,Mainz,39\n"


def scratch_files(api):
    """Those of work in progress. One level up are the copies of loaded models."""
    return paths_in(api.data_dir, "scratch/*/*/*")


def test_a_dataset_is_described_listed_and_deleted(api):
    blobs = set((api.data_dir / "blobs").iterdir())
    reply = api.http.post("/datasets", files={"file": ("../../any.name", CSV)})
    dataset = ok(reply, 201)
    assert (dataset["kind"], dataset["rows"]) == ("table", 3)
    assert [(c["name"], c["type"], c["missing"]) for c in dataset["columns"]] == [
        ("size", "number", 0),
        ("town", "category", 1),
        ("price", "number", 0),
    ]
    assert dataset["first_rows"] == [[1.5, "Bonn", 10], [2, None, 21], [4, "Mainz", 39]]
    assert (dataset["read_as"]["delimiter"], dataset["read_as"]["encoding"]) == (",", "utf-8")
    assert api.get(reply.headers["location"]) == dataset
    assert api.get("/datasets", limit=1)["items"] == [dataset]
    assert api.http.delete(reply.headers["location"]).status_code == 204
    refused(api.http.get(reply.headers["location"]), 404)
    assert set((api.data_dir / "blobs").iterdir()) == blobs


def test_the_quote_field_settles_ditto_marks(api):
    file = b'n,town,y\n1,Bonn,5\n2,",6\n3,",7\n'
    refused(api.http.post("/datasets", files={"file": file}), 422, "`quote`")
    assert api.upload(file, quote="none")["first_rows"] == [[1, "Bonn", 5], [2, '"', 6], [3, '"', 7]]
    assert api.upload(file, quote='"')["rows"] == 2


def test_uploading_to_a_used_name_moves_the_name(api):
    old, new = api.upload(CSV, name="prices"), api.upload(CSV + b"5,Bonn,52\n", name="prices")
    assert api.get("/datasets/prices")["id"] == new["id"]
    assert api.get(f"/datasets/{old['id']}") == old | {"name": None}
    refused(api.http.get("/datasets/price"), 404, "Did you mean 'prices'?")


def test_a_list_field_may_be_json_or_repeated(api):
    for features in '["size", "town"]', ["size", "town"]:
        data = {"model": "listed", "algorithm": "least_squares", "target": "price", "features": features}
        job = ok(api.http.post("/train?wait=60", files={"file": CSV}, data=data), 201)
        assert [column["name"] for column in api.version(job)["inputs"]] == ["size", "town"]


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": CSV}, 415, "curl -F"),
        ({"data": {"file": "a.csv"}}, 415, "curl -d"),
        ({"files": {"file": (None, "a.csv")}}, 422, "put @ before the path"),
        ({"files": {"upload": CSV}}, 422, "Send it as 'file'"),
        ({"files": {"name": (None, "x")}}, 422, "no `file`"),
        ({"files": [("file", CSV), ("file", CSV)]}, 422, "2 times"),
        ({"files": {"file": CSV}, "data": {"nmae": "x"}}, 422, "Did you mean 'name'?"),
        ({"files": {"file": CSV}, "data": {"types": "{town: number}"}}, 422, "must be JSON text"),
        ({"files": {"file": CSV}, "params": {"name": "x"}}, 422, "Unknown query parameter 'name'"),
        ({"content": CSV, "headers": {"content-type": "multipart/form-data"}}, 400, "cannot be read"),
    ],
)
def test_a_wrong_upload_is_told_the_cure(api, request_, status, words):
    refused(api.http.post("/datasets", **request_), status, words)
    assert not scratch_files(api)


def test_an_upload_that_is_cut_off_leaves_nothing(api):
    before = api.get("/datasets", limit=1)
    request = api.http.build_request("POST", "/datasets", files={"file": CSV * 100_000})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", api.port)) as connection:
        connection.sendall(f"POST /datasets HTTP/1.1\r\n{head}\r\n".encode() + request.read()[:-1000])
        eventually(lambda: scratch_files(api))
    eventually(lambda: not scratch_files(api))
    assert api.get("/datasets", limit=1) == before


def test_unknown_routes_and_methods_get_problem_documents(api):
    assert refused(api.http.get("/nope"), 404)["code"] == "unknown_route"
    assert refused(api.http.get("/predict"), 405).get("code") == "method_not_allowed"
