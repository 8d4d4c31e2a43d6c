"""With every row a landmark, the approximation has to be the exact method."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

X, FRESH = np.random.default_rng(0).normal(size=(2, 300, 3))
Y = 500 + 100 * np.sin(2 * X[:, 0]) + np.random.default_rng(1).normal(scale=20, size=300)
KERNELS = pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])


def both(data, algorithm, **params):
    return [
        train(data, algorithm=algorithm, params=params | {"exact": exact}, test_size=0)
        for exact in (True, False)
    ]


@KERNELS
def test_kernel_ridge(kernel):
    exact, near = both(dataset(X, Y), "kernel_ridge", kernel=kernel, ridge=0.1)
    np.testing.assert_allclose(near.predict(FRESH), exact.predict(FRESH), atol=0.05)
    np.testing.assert_allclose(near.pipeline.predict(FRESH), near.predict(FRESH))


@KERNELS
def test_kernel_pca(kernel):
    exact, near = both(dataset(X), "kernel_pca", kernel=kernel)
    expected, found = (model.run(dataset(FRESH))["projection"] for model in (exact, near))
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-4)
    np.testing.assert_allclose(near.details["eigenvalues"], exact.details["eigenvalues"])
    np.testing.assert_allclose(near.pipeline.transform(FRESH), found, atol=1e-8)


@KERNELS
def test_svm_regression(kernel):
    exact, near = both(dataset(X, Y), "svm", kernel=kernel)
    assert np.abs(near.predict(X) - exact.predict(X)).mean() < 0.02 * Y.std()
    assert near.details["n_support_vectors"] == pytest.approx(exact.details["n_support_vectors"], rel=0.1)
    np.testing.assert_allclose(near.pipeline.predict(FRESH), near.predict(FRESH))


@KERNELS
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_classification(kernel, classes):
    x, y = make_blobs(300, 3, centers=classes, cluster_std=5, random_state=0)
    data = dataset(x, np.array(list("abcd"))[y])
    exact, near = both(data, "svm", kernel=kernel, C=3, class_weight={"a": 3})
    expected, found = exact.run(data), near.run(data)
    assert np.mean(found["prediction"] == expected["prediction"]) > 0.98
    assert np.median(np.abs(found["scores"] - expected["scores"])) < 0.05
    np.testing.assert_allclose(near.pipeline.predict_proba(x), found["probabilities"], atol=1e-3)
    np.testing.assert_array_equal(near.pipeline.predict(x), found["prediction"])
    if kernel == "linear":
        first = [
            m.details["coefficients"] if classes == 2 else m.details["coefficients"]["a vs b"]
            for m in (exact, near)
        ]
        assert first[1] == pytest.approx(first[0], abs=0.02)


def test_the_approximate_svm_is_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    truth = 1 / (1 + np.exp(-2 * x[:, 0]))
    model = train(
        dataset(x, rng.random(4000) < truth), algorithm="svm", params={"kernel": "linear", "exact": False}
    )
    assert np.abs(model.run(dataset(x))["probabilities"][:, 1] - truth).mean() < 0.03


def test_the_approximate_svm_refuses_an_epsilon_wider_than_the_target():
    with pytest.raises(Invalid, match="epsilon"):
        train(dataset(X, Y), algorithm="svm", params={"exact": False, "epsilon": 1000})


@pytest.mark.parametrize("algorithm", ["svm", "kernel_ridge", "rvm", "kernel_pca"])
def test_it_starts_past_the_stated_rows_with_a_warning(algorithm):
    rows = CATALOG[algorithm].exact_rows
    assert CATALOG[algorithm]().is_exact(rows)
    x = np.random.default_rng(0).uniform(-3, 3, (rows + 1, 2))
    params = {"landmarks": 60} | ({"ridge": 0.01} if algorithm == "kernel_ridge" else {})
    model = train(dataset(x, np.sin(x[:, 0])), algorithm=algorithm, params=params, test_size=0)
    assert f"{rows:,}" in model.warning("approximate").message
    assert model.details["landmarks"] == 60
    assert len(model.artifacts.onnx) < 20_000
    assert algorithm == "kernel_pca" or model.metrics.train["r2"] > 0.98
