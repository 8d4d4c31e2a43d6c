"""Versions that hold a pretrained encoder, through the service."""

import base64
import io
import zipfile

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from modelkiln.client import Client
from modelkiln.service.cli import app
from support.encoders import PICTURES, TEXT, messages, photographs
from support.service import LINE, codes, ok, reference, refused, version_path

TEXTS = [{"message": "my cat and dog"}, {"message": "the bank and the loan"}]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def moved(api, job):
    """The version that its artifact makes when it is uploaded under another name."""
    return ok(api.http.post(f"/models/{job['model']}-moved/versions", files={"file": api.artifact(job)}), 201)


@pytest.fixture(scope="module")
def of_text(api):
    rows = [{"message": text, "topic": topic} for text, topic in zip(*messages(60), strict=True)]
    fields = {"types": {"message": "text"}, "algorithm": "logistic", "preprocess": {"encoder": TEXT}}
    return api.train(rows=rows, target="topic", **fields)


def test_the_list_is_the_operators_and_no_other_name_is_taken(api):
    with Client(api.url) as client:
        assert [(each["name"], each["takes"]) for each in client.encoders()] == [
            (PICTURES, "pictures"),
            (TEXT, "text"),
        ]
    assert TEXT in CliRunner().invoke(app, ["encoders", "--url", api.url]).output
    reply = api.submit(**LINE, preprocess={"encoder": "minilm"})
    refused(reply, 422, "no encoder 'minilm'", TEXT)


def test_a_text_model_answers_alike_once_it_has_moved(api, of_text):
    answer = api.call("/predict", of_text, inputs=TEXTS)
    assert answer["predictions"] == ["pets", "money"]
    assert api.version(of_text)["encoder"]["name"] == TEXT
    assert api.call("/predict", moved(api, of_text), inputs=TEXTS)["probabilities"] == answer["probabilities"]


@pytest.mark.parametrize(
    ("text", "code"),
    [("", "empty_row"), (None, "empty_row"), ("cat " * 250_000, "text_cut")],
    ids=["empty", "null", "long"],
)
def test_an_empty_or_a_long_text_is_answered_with_a_warning(api, of_text, text, code):
    answer = api.call("/predict", of_text, inputs=[TEXTS[0], {"message": text}])
    assert codes(answer) == [code]
    assert "row 1" in answer["warnings"][0]["message"]


def test_a_text_model_gives_reasons_and_has_a_report(api, of_text):
    answer = api.call("/predict", of_text, inputs=TEXTS[:1], explain=4)
    (explanation,), effects = answer["explanations"], answer["explanations"][0]["reasons"]
    assert {reason["value"] for reason in effects} == {"my", "cat", "and", "dog"}
    total = explanation["base"] + sum(reason["effect"] for reason in effects)
    assert total == pytest.approx(answer["probabilities"][0][1])
    assert f"features from the encoder {TEXT}" in api.http.get(f"{version_path(of_text)}/report").text


def test_unlabelled_photographs_are_sorted_and_a_damaged_one_is_refused(api):
    images, labels = photographs(20, (40, 60))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as pictures:
        for i, image in enumerate(images):
            pictures.writestr(f"{i}.png", png(image))
    job = api.train(
        archive.getvalue(), algorithm="kmeans", params={"clusters": 2}, preprocess={"encoder": PICTURES}
    )
    files = [{"b64": base64.b64encode(png(image)).decode()} for image in images]
    clusters = api.predict(job, files)
    assert len(set(zip(clusters, labels, strict=True))) == len(np.unique(clusters)) == 2
    assert api.predict(moved(api, job), files) == clusters
    assert api.http.get(f"{version_path(job)}/report").is_success
    reply = api.http.post("/predict", params={"model": reference(job)}, files={"file": png(images[0])[:200]})
    refused(reply, 400, "damaged")
