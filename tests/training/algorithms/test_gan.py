import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.svm import SVC
from torch import nn

from modelkiln.models.artifact.manifest import LABEL, NOISE, SAMPLE, restored
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.errors import Invalid
from modelkiln.training.algorithms.neural.adversarial import gan as trainer
from modelkiln.training.diagnostics.sample_quality import MEASURES
from support.fits import dataset, train

ANGLES = np.arange(8) * np.pi / 4
MODES = 2 * np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def gaussians(rows, *, modes=8, seed=0):
    rng = np.random.default_rng(seed)
    return MODES[rng.integers(modes, size=rows)] + rng.normal(scale=0.05, size=(rows, 2))


def gan(data, *, params=None, **fields):
    return train(data, algorithm="gan", params=params or {}, **fields)


def noise(model, rows):
    return np.random.default_rng(0).standard_normal((rows, model.sampler.noise), np.float32)


def sample(model, part, rows, labels=None):
    asked = {} if labels is None else {LABEL: np.resize(labels, rows).astype(np.int64)}
    return model.runtime.run({NOISE: noise(model, rows), **asked})[restored(SAMPLE, part)]


def test_the_defaults_find_all_eight_gaussians():
    model = gan(dataset(gaussians(4000)))
    near = np.linalg.norm(sample(model, NUMBERS, 2000)[:, None] - MODES, axis=2) < 0.15
    assert near.sum(axis=0).min() >= 100
    assert near.any(axis=1).mean() >= 0.75
    assert model.details["steps"] == 4000
    assert model.codes == []


def test_a_small_distant_cluster_keeps_its_share():
    rows = np.random.default_rng(0).normal(size=(1000, 2)) + 40 * (np.arange(1000) < 30)[:, None]
    drawn = sample(gan(dataset(rows), params={"steps": 400, "batch_size": 64, "width": 64}), NUMBERS, 4000)
    assert np.mean((drawn > 30).all(axis=1)) == pytest.approx(0.03, abs=0.01)


def test_colour_images_of_cifars_shape_follow_their_label():
    y, images = np.arange(60) % 3, np.random.default_rng(0).uniform(0, 30, (60, 32, 32, 3))
    images[np.arange(60), :16, :, y] += 225  # the upper half is red, green or blue
    model = gan(
        dataset(images, y),
        target="y",
        params={"steps": 600, "width": 32, "batch_size": 8, "learning_rate": 0.003},
    )
    drawn = sample(model, IMAGES, 60, y)
    assert np.array_equal(drawn[:, :16].mean(axis=(1, 2)).argmax(axis=1), y)
    assert drawn[:, :16].mean() > drawn[:, 16:].mean() + 30


@pytest.mark.parametrize(("has_amx", "precision"), [(False, "float32"), (True, "bfloat16")])
def test_only_photographs_train_in_bfloat16_and_only_where_that_is_fast(monkeypatch, has_amx, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_amx})
    for shape, expected in ((32, 32, 3), precision), ((28, 28, 1), "float32"):
        data = dataset(np.random.default_rng(0).uniform(0, 255, (8, *shape)))
        first, again = (gan(data, params={"steps": 2, "width": 8, "batch_size": 4}) for _ in range(2))
        assert first.details["dtype"] == expected
        assert np.array_equal(sample(first, IMAGES, 2), sample(again, IMAGES, 2))


def test_a_gan_stopped_early_is_not_passed_off_as_trained():
    x = np.random.default_rng(0).normal(size=(1000, 10))
    assert gan(dataset(x), params={"steps": 5}).codes == ["mode_collapse"]


def test_digits_are_those_asked_for_and_vary():
    digits = load_digits()
    model = gan(dataset(digits.images, digits.target), target="y", params={"steps": 700, "width": 64})
    labels = np.arange(500) % 10
    drawn = sample(model, IMAGES, 500, labels).reshape(500, 64)
    assert np.mean(SVC(gamma=0.001).fit(digits.data, digits.target).predict(drawn) == labels) >= 0.85
    assert 0 <= drawn.min() < 1 < 15 < drawn.max() <= 16
    assert model.details["spread"] > 0.5
    assert model.details["label_agreement"] > 0.85
    assert model.details["copied"] == 0
    assert [point["step"] for point in model.history] == list(range(25, 701, 25))


def test_a_table_keeps_its_categories_their_ties_and_its_units():
    rng = np.random.default_rng(0)
    kind = rng.choice(["cat", "dog", "émeu"], 1000, p=[0.6, 0.3, 0.1])
    grams = np.select([kind == "cat", kind == "dog"], [4000, 20_000], 40_000) + rng.normal(0, 1000, 1000)
    data = dataset(kind=kind, grams=grams, legs=np.where(kind == "émeu", 2, 4), seen=1.7e9 + rng.random(1000))
    model = gan(data, preprocess={"scale": "none"}, params={"steps": 1200, "batch_size": 128})
    kinds, (grams, legs, seen) = sample(model, STRINGS, 2000)[:, 0], sample(model, NUMBERS, 2000).T
    for name, share, weight, stands_on in (
        ("cat", 0.6, 4000, 4),
        ("dog", 0.3, 20_000, 4),
        ("émeu", 0.1, 40_000, 2),
    ):
        assert np.mean(kinds == name) == pytest.approx(share, abs=0.07)
        assert np.median(grams[kinds == name]) == pytest.approx(weight, abs=2500)
        assert np.mean(legs[kinds == name] == stands_on) > 0.9
    assert np.array_equal(legs, legs.round())
    assert (seen - 1.7e9).std() == pytest.approx(0.29, abs=0.08)


def test_a_table_of_categories_alone_follows_its_label_and_is_not_called_copied():
    rng = np.random.default_rng(0)
    y = rng.choice(["land", "sea"], 400)
    data = dataset(y=y, moves=np.where(y == "sea", "swims", "walks"), coat=rng.choice(list("abc"), 400))
    model = gan(data, target="y", params={"steps": 300, "batch_size": 64})
    moves, coats = sample(model, STRINGS, 500, 1).T
    assert np.mean(moves == "swims") > 0.9
    assert set(coats) == set("abc")
    assert model.codes == []


def test_a_generator_that_learned_a_few_images_by_heart_is_reported():
    images = 255.0 * (np.random.default_rng(0).random((4, 4, 4)) < 0.5)
    model = gan(dataset(images), params={"steps": 500, "width": 32, "batch_size": 32})
    assert "copies_training_rows" in model.codes


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 19, 1), (28, 28, 1), (32, 32, 3), (65, 40, 3)])
def test_images_of_any_size(shape):
    images = np.random.default_rng(0).uniform(0, 255, (20, *shape))
    model = gan(dataset(images), params={"steps": 2, "width": 16, "batch_size": 4, "latent_dim": 3})
    assert model.sampler.noise == 3 + 1
    assert sample(model, IMAGES, 2).shape == (2, *shape)
    assert set(MEASURES) <= model.details.keys()


def test_a_seed_repeats_the_fit_and_noise_alone_decides_the_sample():
    data = dataset(gaussians(100))
    first, again, other = (gan(data, params={"steps": 10}, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(sample(first, NUMBERS, 5), sample(again, NUMBERS, 5))
    assert np.allclose(sample(first, NUMBERS, 5)[:1], sample(first, NUMBERS, 1), atol=1e-6)
    assert not np.allclose(sample(first, NUMBERS, 5), sample(other, NUMBERS, 5))


def test_the_pickle_rebuilds_the_generator_from_stock_torch():
    model = gan(dataset(load_digits().images[:50]), params={"steps": 5, "width": 16})
    saved = model.pipeline
    network = nn.Sequential(*(eval(layer, dict(vars(nn))) for layer in saved["layers"])).eval()
    network.load_state_dict(saved["state_dict"])
    latent, pick = np.hsplit(noise(model, 3), [saved["latent_dim"]])
    cluster = (saved["bounds"][0, :-1] <= pick) & (pick < saved["bounds"][0, 1:])
    rows = network(torch.tensor(np.c_[latent, cluster])).detach().numpy().reshape(3, 64)
    pixels = saved["preprocess"].inverse_transform(rows * saved["scale"] + saved["shift"])
    np.testing.assert_allclose(pixels, sample(model, IMAGES, 3).reshape(3, 64), atol=1e-3)


def test_a_fit_that_diverges_fails_and_says_so():
    with pytest.raises(Invalid, match="learning_rate"):
        gan(dataset(gaussians(100)), params={"learning_rate": 1e12, "steps": 50})


def test_a_time_limit_publishes_what_there_is():
    model = gan(dataset(gaussians(100)), params={"steps": 1_000_000}, time_limit=1e-9)
    assert "time_limit" in model.codes
    assert model.details["steps"] == model.history[-1]["step"] < 1_000_000


def test_missing_numbers_are_learned_from_similar_rows_and_not_as_the_mean(monkeypatch):
    rng, learned, fit = np.random.default_rng(0), [], trainer._fit
    monkeypatch.setattr(trainer, "_fit", lambda *given: learned.append(given[2]) or fit(*given))
    side = rng.choice([-1.0, 1.0], 200)
    x = side[:, None] + rng.normal(scale=0.05, size=(200, 2))
    x[::2, 1] = np.nan
    gan(dataset(x), params={"steps": 1})
    rows = learned[0].numpy()
    np.testing.assert_allclose(rows[:, 1], rows[:, 0], atol=0.4)
    assert len(np.unique(rows[::2, 1])) > 20
