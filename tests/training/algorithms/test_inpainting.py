import base64
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from modelkiln.models.artifact.drift_profile import to_measures
from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.images.files import filled_picture, picture_for
from modelkiln.models.data.images.holes import SentPicture, random_holes, with_random_holes
from modelkiln.models.data.images.pixels import images_from_array
from modelkiln.service.cli import app
from support.files import picture, refusal
from support.fits import dataset, plan, train
from support.service import codes, npy, npz, ok, reference, refused, version_path

SIDE, HOLE = 12, np.s_[:, 4:8, 3:9]
QUICK = {"steps": 2, "width": 16, "batch_size": 2}


def fades(count, seed):
    """Images that fade from one colour on the left to another on the right."""
    left, right = np.random.default_rng(seed).uniform(0, 255, (2, count, 1, 1, 3))
    return (left + (right - left) * np.linspace(0, 1, SIDE)[:, None]).repeat(SIDE, axis=1).astype(np.uint8)


def holed(images):
    images = images.astype(float)
    images[HOLE] = np.nan
    return images


def with_nulls(images):
    return json.loads(json.dumps(images.tolist()).replace("NaN", "null"))


def cut_out(image, hole):
    """RGBA pixels, with something loud hidden under the hole."""
    pixels = np.dstack([image, np.full(image.shape[:2], 255)])
    pixels[hole] = 255, 0, 255, 0
    return pixels


NEW = fades(8, seed=1)


@pytest.fixture(scope="module")
def job(api):
    params = {"steps": 150, "width": 32, "learning_rate": 0.02}
    return api.train(npz(x=fades(200, seed=0)), algorithm="inpainting", params=params, test_size=0.1)


def fill(api, job, inputs):
    return api.call("/project", job, inputs=inputs, reconstruct=True)


def send(api, job, file, accept="application/json"):
    query = {"model": reference(job), "reconstruct": True}
    return api.http.post("/project", params=query, files={"file": file}, headers={"Accept": accept})


def test_holes_are_filled_and_known_pixels_come_back_exactly(api, job):
    answer = fill(api, job, with_nulls(holed(NEW)))
    errors = np.abs(np.array(answer["reconstructions"]) - NEW)
    assert not errors[~np.isnan(holed(NEW))].any()
    assert errors[HOLE].mean() < 0.4 * np.abs(127.5 - NEW)[HOLE].mean()
    assert codes(answer) == []
    assert 1 < job["metrics"]["test"]["reconstruction_rmse"] < NEW.std()
    assert "Filled holes" in api.http.get(f"{version_path(job)}/report").text


def test_every_way_to_send_a_hole_gives_the_same_filling(api, job):
    nested, file = with_nulls(holed(NEW[:1])), picture(cut_out(NEW[0], HOLE[1:]))
    one_null = [[[None if None in pixel else pixel for pixel in row] for row in nested[0]]]
    table = "\n".join(
        [
            ",".join(f"p{i}" for i in range(NEW[0].size)),
            ",".join(map(str, holed(NEW[:1]).flat)).replace("nan", ""),
        ]
    )
    answers = [
        fill(api, job, one_null),
        fill(api, job, [cut_out(NEW[0], HOLE[1:]).tolist()]),
        fill(api, job, [{"b64": base64.b64encode(file).decode()}]),
        *(ok(send(api, job, each)) for each in (file, npy(holed(NEW[:1])), table.encode())),
    ]
    expected = fill(api, job, nested)["reconstructions"]
    for answer in answers:
        np.testing.assert_allclose(answer["reconstructions"], expected, atol=1e-3)


@pytest.mark.parametrize("size", [(SIDE, SIDE), (90, 60)])
def test_one_picture_comes_back_as_a_png_of_its_own_size(api, job, size):
    whole = np.asarray(Image.fromarray(NEW[0]).resize(size))
    hole = np.zeros(whole.shape[:2], bool)
    hole[size[1] // 3 : size[1] // 2, size[0] // 3 : size[0] // 2] = True
    reply = send(api, job, picture(cut_out(whole, hole)), "image/png").raise_for_status()
    errors = np.abs(np.asarray(Image.open(io.BytesIO(reply.content)), int) - whole)
    assert not errors[~hole].any()
    assert errors[hole].mean() < 30


def test_the_command_writes_the_filled_picture(api, job, tmp_path):
    torn, filled = tmp_path / "torn.png", tmp_path / "filled.png"
    torn.write_bytes(picture(cut_out(NEW[0], HOLE[1:])))
    arguments = ["project", torn, "--model", reference(job), "-o", filled, "--url", api.url]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    assert filled.read_bytes() == send(api, job, torn.read_bytes(), "image/png").content


def test_doubtful_and_bad_images_get_a_clear_answer(api, job):
    assert codes(fill(api, job, NEW[:1].tolist())) == ["no_holes"]
    blank = fill(api, job, [[[None] * SIDE] * SIDE])
    assert codes(blank) == ["empty_row"]
    assert np.isfinite(blank["reconstructions"]).all()
    assert codes(fill(api, job, with_nulls(holed(NEW) / 255))) == ["out_of_range"]
    assert codes(fill(api, job, [api.version(job)["example"]])) == []
    refused(send(api, job, npy(np.nan_to_num(holed(NEW), nan=np.inf))), 422, "Infinity")


def test_holes_are_not_drift():
    images = np.full((2, 4, 4, 1), 10, np.float32)
    images[1, :2] = np.nan
    assert to_measures({"images": images})["numbers"].tolist() == [[10, 0], [10, 0]]


def test_resizing_neither_spreads_a_hole_nor_what_it_hides():
    image = ImageInput(shape=(6, 6, 3), pixel_range=(0, 255), holes=True)
    pixels = cut_out(np.full((24, 24, 3), 80), np.s_[:12, :8])
    from_file = picture_for(io.BytesIO(picture(pixels)), Signature(image=image), Limits())
    expected = np.full((6, 6, 3), 80.0)
    expected[:3, :2] = np.nan
    np.testing.assert_allclose(from_file, expected, atol=2)
    np.testing.assert_allclose(images_from_array(pixels[None], image, (24, 24))[0], expected)


@pytest.mark.parametrize(
    ("hole", "columns"), [(np.s_[:, 250], [2]), (np.s_[::50, ::50], [])], ids=["scratch", "dust"]
)
def test_a_thin_hole_is_one_for_the_model_unless_little_would_be_left(hole, columns):
    image = ImageInput(shape=(6, 6, 3), pixel_range=(0, 255), holes=True)
    pixels = cut_out(np.full((600, 600, 3), 80), hole)
    file, expected = picture(pixels), np.full((6, 6, 3), 80.0)
    expected[:, columns] = np.nan
    np.testing.assert_allclose(
        picture_for(io.BytesIO(file), Signature(image=image), Limits()), expected, atol=2
    )
    np.testing.assert_allclose(images_from_array(pixels[None], image, (600, 600))[0], expected, atol=0.01)
    filled = np.asarray(filled_picture(SentPicture(file, Limits()), Image.new("RGB", (6, 6), (9, 9, 9))))
    np.testing.assert_array_equal(filled[..., 0], np.where(pixels[..., 3], 80, 9))


def test_a_picture_of_sixteen_bits_keeps_its_greys_around_a_hole():
    pixels = np.array([[0, 100 * 257], [1000, 65535]], np.uint16)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", transparency=1000)
    image = ImageInput(shape=(2, 2, 1), pixel_range=(0, 255), holes=True)
    read = picture_for(io.BytesIO(file.getvalue()), Signature(image=image), Limits())
    np.testing.assert_array_equal(read[..., 0], [[0, 100], [np.nan, 255]])


def test_only_a_model_that_takes_holes_can_replace_one():
    plain = ImageInput(shape=(6, 6, 1), pixel_range=(0, 255))
    filling = plain.model_copy(update={"holes": True})
    assert plain.breaking_change(filling) == "it does not take images with holes"
    assert filling.breaking_change(plain) is None


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (32, 32)])
def test_every_image_gets_a_hole(size):
    assert random_holes(200, *size, np.random.default_rng(0)).any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("shape", [(2, 2, 1), (5, 19, 3), (65, 40, 4)])
def test_the_pickle_fills_images_of_any_size_with_stock_torch(shape):
    images = np.random.default_rng(0).uniform(0, 255, (6, *shape)).astype(np.float32)
    model = train(dataset(images), algorithm="inpainting", params=QUICK)
    saved, asked = model.pipeline, with_random_holes(images)
    assert model.format_version == 2

    def run(part, maps):
        network = nn.Sequential(*(eval(layer, dict(vars(nn))) for layer in part["layers"])).eval()
        network.load_state_dict(part["state_dict"])
        return network(maps).detach()

    x = (torch.tensor(asked).permute(0, 3, 1, 2) - saved["mean"]) / saved["deviation"]
    maps = [torch.cat([x.nan_to_num(), x[:, :1].isnan()], dim=1)]
    for part in saved["down"]:
        maps.append(run(part, maps[-1]))
    drawn = run(saved["decode"], run(saved["encode"], maps[-1]))
    for part in saved["up"]:
        drawn = run(part, drawn + maps.pop())
    pixels = (drawn * saved["deviation"] + saved["mean"]).permute(0, 2, 3, 1).clamp(0, images.max())
    served = model.runtime.run({"images": asked})["reconstruction_images"]
    np.testing.assert_allclose(served, np.where(np.isnan(asked), pixels, asked), atol=0.01)


def test_what_it_cannot_learn_from_is_refused():
    with refusal("takes images"):
        plan(dataset(np.eye(4)), algorithm="inpainting")
    with refusal("own units"):
        plan(dataset(NEW), algorithm="inpainting", preprocess={"scale": "standard"})
