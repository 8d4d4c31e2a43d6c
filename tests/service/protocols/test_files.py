"""Files through the HTTP service, from upload to answer."""

import csv
import io

import numpy as np
import pytest

from support.files import idx, parquet, picture, xlsx, zipped
from support.folders import contents
from support.service import Service, codes, ok, reference, refused

CLEAN = "size,town,price\n1.5,Köln,15\n2.5,Bonn,35\n3.5,Köln,35\n4.5,Bonn,55\n6.5,Köln,65\n"
ASKED = {"town": ["Köln", "Bonn"], "size": [5.5, 5]}


def send(api, job, *files, **query):
    parts = [("file", file) for file in files]
    return api.http.post("/predict", params={"model": reference(job), **query}, files=parts)


@pytest.fixture(scope="module")
def prices(api):
    """price = 10 × size, and 10 more in Bonn, from a file as Excel saves it in German."""
    saved = ("Preise;;\n;;\n" + CLEAN.replace(",", ";").replace(".", ",")).replace("\n", "\r\n")
    return api.train(saved.encode("cp1252"), algorithm="least_squares", target="price")


@pytest.mark.parametrize(
    "file",
    [
        "town,size\nKöln,5.5\nBonn,5\n".encode("utf-16"),
        "5,5;Köln\n5;Bonn\n".encode(),
        xlsx([list(ASKED), *zip(*ASKED.values(), strict=True)]),
        parquet(ASKED | {"size": [5.5, 5.0]}),
    ],
    ids=["utf-16", "no header", "xlsx", "parquet"],
)
def test_a_file_is_scored_however_it_was_saved(api, prices, file):
    assert ok(send(api, prices, file))["predictions"] == pytest.approx([55, 60])


def test_warnings_reach_the_job_and_the_answer(api, prices):
    assert "skipped_rows" in codes(prices)
    answer = ok(send(api, prices, b"Next week\n\nsize,town\n900,Bonn\n,\n2,Ulm\n"))
    assert len(answer["predictions"]) == 3
    assert set(codes(answer)) == {"skipped_rows", "out_of_range", "empty_row", "unseen_category"}


def test_kept_cells_stay_as_written_and_are_no_formulas(api, prices):
    reply = api.http.post(
        "/predict",
        params={"model": reference(prices), "keep": "id"},
        content=b"id,size,town\n007,1,Bonn\n=1+1,1,Bonn\n-5,1,Bonn\n",
        headers={"Content-Type": "text/csv", "Accept": "text/csv"},
    )
    assert [row["id"] for row in csv.DictReader(io.StringIO(reply.text))] == ["007", "'=1+1", "-5"]


def test_what_the_form_settled_is_kept_for_scoring(api):
    rows = "".join(f"{day:02}/01/2026,c,{day % 3},{day + day % 3}\n" for day in range(1, 13))
    file = f"day,constant,x,y\n{rows}".encode()
    assert refused(api.submit(file, target="y"), 422, "'day'", "`day_first`")["code"] == "ambiguous"
    job = api.train(file, algorithm="least_squares", target="y", day_first=True, missing=["-200"])
    expected = api.predict(job, [{"day": "2026-01-05", "x": None}])
    assert expected == pytest.approx([6])
    assert api.predict(job, [{"day": "05/01/2026", "x": -200}]) == expected
    # No header, and the training file's columns without its target.
    assert ok(send(api, job, b"05/01/2026,c,-200\n"))["predictions"] == expected


def test_a_dataset_describes_its_columns(api):
    dataset = api.upload(b"zip,mass\n2134,1\n10115,?\n2134,3\n", types={"zip": "category"})
    described = [(c["name"], c["type"], c["missing"], c["distinct"]) for c in dataset["columns"]]
    assert described == [("zip", "category", 0, 2), ("mass", "number", 1, 2)]
    images = api.upload(idx(np.zeros((2, 3, 4))), idx([1, 2]))
    assert (images["kind"], images["rows"], images["image_shape"]) == ("images", 2, [3, 4])


def test_pictures(api):
    bar = np.zeros((12, 12))
    bar[2:10, 5:7] = 255
    classes = {"7": bar, "8": bar.T}
    members = {
        f"set/{name}/{n}.png": picture(pixels * (1 - n / 40))
        for name, pixels in classes.items()
        for n in range(8)
    }
    job = api.train(zipped(members), algorithm="logistic")
    answer = ok(send(api, job, picture(np.kron(bar.T, np.ones((3, 5))), "JPEG"), picture(bar, "BMP")))
    assert (answer["predictions"], answer["warnings"]) == (["8", "7"], [])
    assert codes(ok(send(api, job, picture(255 - bar)))) == ["inverted_image"]


def test_bad_files_are_refused_and_leave_nothing_behind(tmp_path):
    cases = [
        (b"a,b\n1,2\n3,4\n5\n", 422, "row 2"),
        (b"a,b\n1,inf\n", 422, "'b'"),
        (b"a,b\n", 422, "no rows"),
        (zipped({"a/1.png": picture(np.eye(9))})[:-9], 400, "cut off"),
        (b"a,b,c,d\n1,2,3,4\n", 413, "max_columns"),
    ]
    with Service(tmp_path, "--no-worker", max_columns=3) as service:

        def stored():
            return {path for path in contents(service.data_dir) if not path.name.endswith("-journal")}

        before = stored()
        for file, status, words in cases:
            refused(service.http.post("/datasets", files={"file": file}), status, words)
        assert service.get("/datasets")["items"] == []
        assert stored() == before
