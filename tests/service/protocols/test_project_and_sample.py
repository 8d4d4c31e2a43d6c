import csv
import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from modelkiln.service.inference.schemas import ProjectAnswer, SampleAnswer
from support.service import npz, refused

PEOPLE = [
    {"town": town, "age": age, "joined": f"2026-01-{day:02}", "member": age > 40, "plan": plan}
    for town, plan in (("Köln", 1), ("Bonn", 2))
    for age, day in ((21, 13), (35, 28), (47, 15), (62, 20))
]


@pytest.fixture(scope="module")
def people_gan(api):
    return api.train(rows=PEOPLE, algorithm="gan", target="plan", params={"steps": 5})


@pytest.fixture(scope="module")
def digits_gan(api):
    data = load_digits()
    return api.train(npz(x=data.images[:100]), algorithm="gan", params={"steps": 2})


def accepting(api, media, route, job, **body):
    return api.http.post(route, json={"model": job["model"], **body}, headers={"Accept": media})


def test_reconstructions_are_shaped_like_the_inputs(api):
    fields = {"features": ["age", "town", "member", "joined"], "preprocess": {"scale": "standard"}}
    job = api.train(rows=PEOPLE, algorithm="pca", params={"components": 4}, **fields)
    names = [column["name"] for column in api.version(job)["inputs"]]
    wanted = {"town": "Köln", "age": pytest.approx(21), "joined": "2026-01-13T00:00:00Z", "member": False}
    answer = ProjectAnswer(**api.call("/project", job, inputs=PEOPLE[:1], reconstruct=True))
    assert answer.reconstructions == [wanted]
    assert answer.reconstruction_rmse == pytest.approx([0], abs=1e-9)
    as_list = api.call("/project", job, inputs=[[PEOPLE[0][name] for name in names]], reconstruct=True)
    assert as_list["reconstructions"] == [[wanted[name] for name in names]]
    assert "reconstructions" not in api.call("/project", job, inputs=PEOPLE[:1])
    header = accepting(api, "text/csv", "/project", job, inputs=PEOPLE[:1]).text.splitlines()[0]
    assert header == "projection_1,projection_2,projection_3,projection_4"


def test_images_are_reconstructed_as_images(api):
    images = load_digits().images[:30]
    job = api.train(npz(x=images), algorithm="pca", params={"components": 29})
    for inputs in images[:2], images[:2].reshape(2, 64):
        answer = api.call("/project", job, inputs=inputs.tolist(), reconstruct=True)
        np.testing.assert_allclose(answer["reconstructions"], inputs, atol=1e-3)


def test_samples_of_a_table_have_its_types(api, people_gan):
    answer = SampleAnswer(**api.call("/sample", people_gan, n=50))
    assert set(answer.labels) == {1, 2}
    for row in answer.samples:
        assert {name: type(value) for name, value in row.items()} == {
            "town": str,
            "age": int,
            "joined": str,
            "member": bool,
        }
        assert 21 <= row["age"] <= 62
    assert api.call("/sample", people_gan, n=50, seed=answer.seed)["samples"] == answer.samples


def test_a_label_may_come_as_text(api, people_gan):
    assert api.call("/sample", people_gan, n=2, label="2")["labels"] == [2, 2]
    reply = api.http.post("/sample", params={"model": people_gan["model"], "n": 3, "label": 1})
    assert reply.json()["labels"] == [1, 1, 1]


def test_samples_as_csv_and_npy(api, people_gan):
    ages = [row["age"] for row in api.call("/sample", people_gan, n=3, seed=1)["samples"]]
    reply = accepting(api, "text/csv", "/sample", people_gan, n=3, seed=1)
    rows = list(csv.DictReader(io.StringIO(reply.text)))
    assert (list(rows[0]), [int(row["age"]) for row in rows]) == (list(PEOPLE[0]), ages)
    reply = accepting(api, "application/x-npy", "/sample", people_gan, n=3, seed=1)
    assert np.load(io.BytesIO(reply.content))["age"].tolist() == ages
    assert reply.headers["modelkiln-seed"] == "1"


def test_a_grid_shows_the_samples_in_reading_order(api, digits_gan):
    samples = np.array(api.call("/sample", digits_gan, n=5, seed=3)["samples"])
    grid = Image.open(io.BytesIO(accepting(api, "image/png", "/sample", digits_gan, n=5, seed=3).content))
    assert grid.size == (3 * 64 + 2 * 16, 2 * 64 + 16)
    np.testing.assert_allclose(np.asarray(grid)[80:144:8, 80:144:8], samples[4] * 255 / 16, atol=0.51)


def test_the_most_samples_come_in_one_answer(api, digits_gan):
    assert np.shape(api.call("/sample", digits_gan, n=10_000)["samples"]) == (10_000, 8, 8)


def test_wrong_sampling_is_refused(api, people_gan, digits_gan):
    refused(accepting(api, "*/*", "/sample", people_gan, label=3), 422, "no class 3", "1, 2")
    refused(accepting(api, "*/*", "/sample", digits_gan, label=3), 422, "not conditional")
    refused(accepting(api, "*/*", "/sample", people_gan, n=0), 422, "`n`")
    refused(accepting(api, "*/*", "/sample", people_gan, n=10_001), 413, "max_samples")
    refused(accepting(api, "image/png", "/sample", people_gan), 422, "image/png")
