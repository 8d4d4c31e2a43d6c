"""The perceptron and naive Bayes."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

from modelkiln.models.dataset.table import Column, Dataset
from support.fits import column, dataset, train

XOR, XOR_Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 10), [0, 1, 1, 0] * 10


@pytest.mark.parametrize("classes", [2, 3])
def test_the_perceptron_stops_when_no_row_is_wrong(classes):
    x, y = make_blobs(120, centers=[[0, 9], [9, 0], [-7, -7]][:classes], random_state=0)
    model = train(dataset(x, y), algorithm="perceptron", test_size=0)
    assert (model.details["converged"], model.details["errors"]) == (True, 0)
    assert "not_converged" not in model.codes
    assert model.details["epochs"] < 10
    np.testing.assert_array_equal(model.predict(x), y)


def test_the_perceptrons_plane_is_in_the_users_units():
    metres = np.array([0, 50, 100, 500, 700, 900])
    model = train(dataset(y=metres > 300, metres=metres), algorithm="perceptron")
    expected = metres * model.details["coefficients"]["metres"] + model.details["intercept"]
    np.testing.assert_allclose(model.run(dataset(metres=metres))["scores"], expected)


def test_xor_defeats_the_perceptron_until_it_gets_products():
    fields = {"algorithm": "perceptron", "test_size": 0, "params": {"epochs": 50}}
    plain = train(dataset(XOR, XOR_Y), **fields)
    assert (plain.details["converged"], plain.details["epochs"]) == (False, 50)
    assert "polynomial" in plain.warning("not_converged").message
    assert train(dataset(XOR, XOR_Y), preprocess={"polynomial": 2}, **fields).predict(XOR).tolist() == XOR_Y


def test_the_perceptron_keeps_its_best_epoch():
    x, y = make_blobs(300, centers=2, cluster_std=2, random_state=0)
    model = train(dataset(x, y), algorithm="perceptron", params={"epochs": 30}, test_size=0)
    losses = [point["loss"] for point in model.history]
    assert 1 - model.metrics.train["accuracy"] == pytest.approx(min(losses))
    assert min(losses) < losses[-1]


def test_naive_bayes_on_numbers_is_the_stock_estimator():
    x, y = load_iris(return_X_y=True)
    model = train(dataset(x, y), algorithm="naive_bayes", test_size=0)
    expected = GaussianNB().fit(x, y).predict_proba(x)
    np.testing.assert_allclose(model.run(dataset(x))["probabilities"], expected, atol=1e-6)
    assert isinstance(model.pipeline[-1], GaussianNB)
    assert model.details["means"]["0"]["x0"] == pytest.approx(5.006)


def mixed(classes, rows=600):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    colour = (y + rng.choice(3, rows, p=[0.7, 0.2, 0.1])) % 3
    columns = {"size": rng.normal(100 + 10 * y, 5 + y), "new": rng.random(rows) < 0.2 + 0.3 * y}
    return y, colour, columns | {"colour": np.array(["blue", "green", "red"])[colour]}


@pytest.mark.parametrize("classes", [2, 3])
def test_mixed_columns_multiply_their_likelihoods(classes):
    y, colour, columns = mixed(classes)
    model = train(dataset(y=y, **columns), algorithm="naive_bayes", params={"alpha": 2}, test_size=0)
    parts = [
        (GaussianNB(), columns["size"]),
        (BernoulliNB(alpha=2), columns["new"]),
        (CategoricalNB(alpha=2), colour),
    ]
    joint = np.prod([each.fit(v[:, None], y).predict_proba(v[:, None]) for each, v in parts], axis=0)
    joint /= np.bincount(y) ** 2  # each part has the prior
    expected = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.run(dataset(**columns))["probabilities"], expected, atol=1e-6)
    rows = np.array([values.tolist() for values in columns.values()], object).T
    np.testing.assert_allclose(model.pipeline.predict_proba(rows), expected, atol=1e-6)


def test_an_unseen_category_says_nothing():
    y, _, columns = mixed(3)
    model = train(dataset(y=y, colour=columns["colour"]), algorithm="naive_bayes", test_size=0)
    np.testing.assert_allclose(
        model.run(dataset(colour=["mauve"]))["probabilities"][0], np.bincount(y) / len(y)
    )


def test_words_are_multinomial():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    texts = np.array(
        [" ".join(rng.choice(["to", "you", "now", "prize", "lunch"][i : 4 + i], 9)) for i in y], object
    )
    data = Dataset([Column("text", "text", texts), column("y", y)], label="y")
    weights = TfidfVectorizer().fit_transform(texts)
    found = train(data, algorithm="naive_bayes", test_size=0).run(data)["probabilities"]
    np.testing.assert_allclose(found, MultinomialNB().fit(weights, y).predict_proba(weights))


def test_samples_follow_their_class():
    y, _, columns = mixed(3)
    model = train(dataset(y=y, **columns), algorithm="naive_bayes", test_size=0)
    noise = np.random.default_rng(0).standard_normal((5000, model.sampler.noise), np.float32)
    samples = model.runtime.run({"noise": noise, "label": np.full(5000, 1)})
    (size, new), colour, own = samples["sample_numbers"].T, samples["sample_strings"][:, 0], y == 1
    assert (size.mean(), size.std()) == pytest.approx(
        (columns["size"][own].mean(), columns["size"][own].std()), abs=0.3
    )
    assert set(new) == {0, 1}
    assert new.mean() == pytest.approx(columns["new"][own].mean(), abs=0.03)
    for name in "blue", "green", "red":
        assert np.mean(colour == name) == pytest.approx(np.mean(columns["colour"][own] == name), abs=0.03)


def test_pixels_that_never_vary_in_a_class_do_not_rule_it_out():
    digits = load_digits()
    assert (
        train(dataset(digits.images, digits.target), algorithm="naive_bayes").metrics.test["accuracy"] > 0.88
    )


def test_a_perceptron_that_separates_noise_claims_no_certainty():
    rng = np.random.default_rng(0)
    model = train(dataset(rng.normal(size=(200, 150)), rng.integers(2, size=200)), algorithm="perceptron")
    assert model.metrics.train["accuracy"] == 1
    assert model.metrics.test["log_loss"] < 0.8
