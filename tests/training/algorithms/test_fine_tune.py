import pickle

import numpy as np
import onnx
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.training.algorithms.neural.backbones import backbone_of
from modelkiln.training.algorithms.neural.torch_utils import as_tensor
from modelkiln.training.core.job_spec import BaseVersion
from support.encoders import PICTURES, TEXT, photographs
from support.files import picture, refusal, zipped
from support.fits import dataset, plan, train
from support.service import codes, npz, reference, refused

DIGITS = load_digits()
LOW = DIGITS.target < 5


def fine_tune(data, **params):
    return train(data, algorithm="fine_tune", params=params)


def changed_layers(model, base):
    tuned, frozen = model.pipeline["weights"], base.pipeline["weights"]
    return {name[:8] for name in tuned if name.startswith("blocks") and (tuned[name] != frozen[name]).any()}


def test_only_the_last_layers_of_an_encoder_learn():
    data = dataset(*photographs(40))
    untouched = fine_tune(data, epochs=1, learning_rate=1e-30)
    last, both = fine_tune(data, layers=1, epochs=2), fine_tune(data, epochs=2, mirror=True)
    assert changed_layers(last, untouched) == {"blocks.1"}
    assert changed_layers(both, untouched) == {"blocks.0", "blocks.1"}
    assert (last.encoder.name, last.details["base"], last.format_version) == (PICTURES, PICTURES, 2)
    # The head is fitted before any step is taken.
    assert untouched.metrics.test["accuracy"] == last.metrics.test["accuracy"] == 1


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((28, 28, 1), {"params": {"variant": "classic"}}),
        ((9, 70, 3), {"params": {"hidden": [8, 6]}, "preprocess": {"scale": "standard"}}),
        ((24, 24, 1), {"params": {}, "preprocess": {"scale": "symmetric"}}),
    ],
)
def test_a_stored_lenet_is_read_back_whole(tmp_path, shape, fields):
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, (20, *shape)).astype(np.float32)
    fields = fields | {"params": fields["params"] | {"epochs": 1}}
    model = train(dataset(images, np.arange(20) % 2), algorithm="lenet", **fields)
    (file := tmp_path / "model.onnx").write_bytes(model.artifacts.onnx)
    version = BaseVersion(name="m:1", manifest=model.artifacts.manifest, onnx=file, seen=None)
    saved = model.pipeline
    fitted = nn.Sequential(*(eval(layer, dict(vars(nn))) for layer in saved["layers"])).eval()
    fitted.load_state_dict(saved["state_dict"])
    expected = fitted[:-1](
        as_tensor(saved["preprocess"].transform(images.reshape(20, -1)).reshape(images.shape))
    )
    for white in float(images.max()), 1:  # its own units, and others
        backbone = backbone_of(version, Signature(image=ImageInput(shape=shape, pixel_range=(0, white))))
        found = nn.Sequential(*backbone.blocks)(backbone.scaled(as_tensor(images * white / images.max())))
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)

    graph = onnx.load(file)
    next(node for node in graph.graph.node if node.op_type == "Flatten").op_type = "Identity"
    onnx.save(graph, file)
    with refusal("is not that of a `lenet`"):
        backbone_of(version, model.signature)


@pytest.fixture(scope="module")
def base(api):
    return api.train(npz(x=DIGITS.images[LOW], y=DIGITS.target[LOW]), algorithm="lenet", params={"epochs": 3})


def test_a_lenet_learns_new_classes_from_a_few_images(api, base):
    x, y = DIGITS.images[~LOW], DIGITS.target[~LOW]
    job = api.train(
        npz(x=x[:150], y=y[:150]), algorithm="fine_tune", params={"base": base["model"], "epochs": 8}
    )
    version, served = api.version(job), api.predict(job, x[150:].tolist())
    assert version["params"]["base"] == version["details"]["base"] == reference(base)
    assert np.mean(served == y[150:]) > 0.85

    saved = pickle.loads(api.artifact(job, "pickle"))
    network = nn.Sequential(*(eval(layer, dict(vars(nn))) for layer in saved["layers"]))
    network.load_state_dict(saved["state_dict"])
    logits = network(as_tensor(x[150:, :, :, None] * saved["pixel_scale"] + saved["pixel_shift"]))
    assert [saved["classes"][i] for i in logits.argmax(dim=1)] == served


def test_pictures_of_another_size_with_several_numbers(api, base):
    places, images = np.random.default_rng(0).integers(2, 12, (150, 2)), np.zeros((150, 16, 16, 3))
    for image, (down, across) in zip(images, places, strict=True):
        image[down : down + 3, across : across + 3] = 255
    labels = "file,down,across\n" + "".join(f"{i}.png,{a},{b}\n" for i, (a, b) in enumerate(places))
    file = zipped({f"{i}.png": picture(image) for i, image in enumerate(images)} | {"labels.csv": labels})
    job = api.train(file, algorithm="fine_tune", params={"base": reference(base), "epochs": 20})
    assert api.version(job)["signature"]["image"]["shape"] == [8, 8, 1]
    assert list(job["metrics"]["test"]["per_target"]) == ["down", "across"]
    assert min(each["r2"] for each in job["metrics"]["test"]["per_target"].values()) > 0.8


def test_images_that_the_base_learned_from_are_not_tested_on(api, base):
    file = npz(x=DIGITS.images[LOW], y=DIGITS.target[LOW])
    first = api.train(file, algorithm="fine_tune", params={"base": reference(base), "epochs": 1}, seed=1)
    assert "seen_by_base" in codes(first)
    assert first["metrics"]["test"]["rows"] < 0.3 * base["metrics"]["test"]["rows"]
    # These are the base's own test rows, of which most have since been learned from.
    again = api.train(file, algorithm="fine_tune", params={"base": reference(first), "epochs": 1})
    assert again["metrics"]["test"]["rows"] == first["metrics"]["test"]["rows"]


def test_an_unsuitable_base_is_refused_before_the_job_is_queued(api, base):
    file = npz(x=DIGITS.images[:20], y=DIGITS.target[:20])
    linear = api.train(file, algorithm="logistic")
    for name, fields, words in [
        ("tiny-picture", {}, f"Did you mean '{PICTURES}'"),
        (f"{base['model']}:9", {}, "has no version 9"),
        ("../weights.pt", {}, "params.base"),
        (TEXT, {}, "takes text"),
        (linear["model"], {}, "is a version of `logistic`"),
        (base["model"], {"image_shape": [9, 9]}, "takes images of shape [8, 8, 1]"),
    ]:
        refused(api.submit(file, algorithm="fine_tune", params={"base": name}, **fields), 422, words)
    with refusal("cannot vary `base`"):
        plan(dataset(*photographs(40)), algorithm="fine_tune", tune={"grid": {"base": [PICTURES]}})
    with refusal("these images have 4"):
        plan(dataset(np.ones((4, 8, 8, 4)), list("abab")), algorithm="fine_tune")
