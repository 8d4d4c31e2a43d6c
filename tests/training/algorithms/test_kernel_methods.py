"""Kernel ridge regression, kernel PCA and the ARD kernel."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from modelkiln.models.common.errors import Invalid
from modelkiln.training.algorithms.kernel.ard import log_marginal_likelihood
from support.fits import dataset, plan, train

RAW = {"test_size": 0, "preprocess": {"scale": "none"}}
SIGMA = np.array([[2, 0.9, 0], [0.9, 1, 0.2], [0, 0.2, 4]])
KERNELS = {
    "linear": ({"kernel": "linear"}, lambda x, z: x @ z.T),
    "poly": ({"kernel": "poly", "degree": 2, "gamma": 0.5}, lambda x, z: (x @ z.T / 2 + 1) ** 2),
    "rbf": ({"gamma": 0.3}, lambda x, z: np.exp(-0.3 * cdist(x, z) ** 2)),
    "sigmoid": ({"kernel": "sigmoid", "gamma": 0.05}, lambda x, z: np.tanh(0.05 * x @ z.T)),
    "diagonal": (
        {"kernel": "ard", "length_scales": [1, 2, 5]},
        lambda x, z: np.exp(-(cdist(x, z, "seuclidean", V=[1, 4, 25]) ** 2) / 2),
    ),
    "full": (
        {"kernel": "ard", "covariance": SIGMA.tolist()},
        lambda x, z: np.exp(-(cdist(x, z, "mahalanobis", VI=np.linalg.inv(SIGMA)) ** 2) / 2),
    ),
}
X, FRESH = np.random.default_rng(0).normal(size=(2, 80, 3)) * [1, 1.5, 2]
Y = 500 + 100 * np.sin(X[:, 0]) + 10 * X[:, 1]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_ridge_is_the_dual_solution(name):
    params, kernel = KERNELS[name]
    model = train(dataset(X, Y), algorithm="kernel_ridge", params=params | {"ridge": 0.5}, **RAW)
    expected = Y.mean() + kernel(FRESH, X) @ np.linalg.solve(kernel(X, X) + 0.5 * np.eye(80), Y - Y.mean())
    np.testing.assert_allclose(model.predict(FRESH), expected, rtol=1e-8)
    np.testing.assert_allclose(model.pipeline.predict(FRESH), expected, rtol=1e-8)


@pytest.mark.parametrize("ridge", [1e-6, 0])
def test_a_tiny_ridge_keeps_its_digits(ridge):
    """The weights reach 1e4 and cancel, which float32 could not bear."""
    x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    model = train(
        dataset(x, np.sinc(x[:, 0])), algorithm="kernel_ridge", params={"gamma": 1, "ridge": ridge}, **RAW
    )
    np.testing.assert_allclose(model.predict(x), np.sinc(x[:, 0]), atol=1e-3)
    assert model.parity.max_error < 1e-6


@pytest.mark.parametrize("field", ["group_by", "order_by"])
def test_the_default_ridge_is_not_flattered_by_the_rows_of_a_group(field):
    """Leaving out single rows chooses 1e-6 here, and an R² of -1 on new groups."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    x = rng.normal(size=(60, 3))[groups]
    data = dataset(x, x[:, 0] + rng.normal(size=60)[groups], g=groups)
    model = train(data, algorithm="kernel_ridge", features=["x0", "x1", "x2"], **{field: "g"})
    assert 1 <= model.details["ridge"] <= 10


def test_the_default_ridge_has_the_least_leave_one_out_error():
    y = Y + np.random.default_rng(1).normal(scale=20, size=80)
    gram = KERNELS["rbf"][1](X, X)

    def error(ridge):
        inverse = np.linalg.inv(gram + ridge * np.eye(80))
        return np.square(inverse @ (y - y.mean()) / np.diag(inverse)).sum()

    ridge = train(dataset(X, y), algorithm="kernel_ridge", params={"gamma": 0.3}, **RAW).details["ridge"]
    assert ridge == pytest.approx(min(10 ** np.arange(-6, 4, 0.5), key=error))


def test_the_default_ridge_outweighs_the_sigmoid_kernels_negative_eigenvalues():
    model = train(dataset(X, Y), algorithm="kernel_ridge", params={"kernel": "sigmoid", "gamma": 0.3}, **RAW)
    assert model.details["ridge"] > -np.linalg.eigvalsh(np.tanh(0.3 * X @ X.T))[0]


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_pca_is_the_eigenvectors_of_the_centred_gram_matrix(name):
    params, kernel = KERNELS[name]
    model = train(dataset(X), algorithm="kernel_pca", params=params, **RAW)
    gram, centring = kernel(X, X), np.eye(80) - 1 / 80
    values, vectors = (part[..., :-3:-1] for part in np.linalg.eigh(centring @ gram @ centring))
    expected = (kernel(FRESH, X) - gram.mean(axis=0)) @ centring @ vectors / np.sqrt(values)
    found = model.run(dataset(FRESH))["projection"]
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-7)
    np.testing.assert_allclose(model.pipeline.transform(FRESH), found, atol=1e-7)
    np.testing.assert_allclose(model.details["eigenvalues"], values)


def test_linear_kernel_pca_keeps_the_digits_of_timestamps():
    near, far = (
        train(dataset(X + shift), algorithm="kernel_pca", params={"kernel": "linear"}, **RAW)
        for shift in (0, 1.7e9)
    )
    assert far.details["eigenvalues"] == pytest.approx(near.details["eigenvalues"], rel=1e-5)


def test_kernel_pca_unrolls_circles():
    x, y = make_circles(600, factor=0.3, noise=0.05, random_state=0)
    z = train(dataset(x), algorithm="kernel_pca", params={"gamma": 2}, **RAW).run(dataset(x))["projection"]
    assert LogisticRegression(C=100).fit(z, y).score(z, y) == 1


@pytest.mark.parametrize("exact", [True, False])
def test_more_components_than_directions_are_refused(exact):
    with pytest.raises(Invalid, match="components"):
        train(
            dataset(X), algorithm="kernel_pca", params={"kernel": "linear", "components": 4, "exact": exact}
        )


@pytest.mark.parametrize("name", ["diagonal", "full"])
def test_an_ard_svm_is_libsvm_on_that_gram_matrix_whatever_the_scaling(name):
    params, kernel = KERNELS[name]
    model = train(dataset(X, Y > 500), algorithm="svm", params=params, test_size=0)
    expected = SVC(kernel="precomputed").fit(kernel(X, X), Y > 500).decision_function(kernel(FRESH, X))
    outputs = model.run(dataset(FRESH))
    np.testing.assert_allclose(outputs["scores"], expected, atol=2e-3)
    np.testing.assert_array_equal(model.pipeline.predict(FRESH), outputs["prediction"])


def test_the_evidence_is_a_gaussian_processs():
    logs, targets = np.log([1, 2, 5, 1.5, 0.1]), np.c_[np.sin(X[:, 0]), X[:, 1]]
    process = GaussianProcessRegressor(1.5 * RBF([1, 2, 5]) + WhiteKernel(0.1), optimizer=None).fit(
        X, targets
    )
    value, gradient = log_marginal_likelihood(logs, X, targets)
    assert value == pytest.approx(process.log_marginal_likelihood_value_)
    np.testing.assert_allclose(
        gradient, approx_fprime(logs, lambda at: log_marginal_likelihood(at, X, targets)[0]), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("algorithm", "seed"), [*(("kernel_ridge", seed) for seed in range(4)), ("svm", 4), ("rvm", 5)]
)
def test_ard_finds_the_one_column_that_matters_on_every_split(algorithm, seed):
    x = np.random.default_rng(seed).normal(size=(300, 12))
    model = train(dataset(x, np.sin(3 * x[:, 0])), algorithm=algorithm, params={"kernel": "ard"}, seed=seed)
    first, *others = model.details["length_scales"].values()
    assert 20 * first < min(others)
    assert model.metrics.test["r2"] > 0.85


def test_learned_scales_are_in_the_users_units_and_can_be_given_back():
    data, fields = dataset(X * [1000, 1, 1], Y), {"algorithm": "kernel_ridge", "test_size": 0}
    learned = train(data, params={"kernel": "ard"}, **fields)
    scales = learned.details["length_scales"]
    given = train(data, params={"kernel": "ard", "length_scales": scales}, **fields)
    assert 500 < scales["x0"] < 5000
    np.testing.assert_allclose(given.predict(FRESH), learned.predict(FRESH), rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"length_scales": [1, 1, 1]}, "belongs to the `ard` kernel"),
        ({"kernel": "ard", "gamma": 1}, "in place of `gamma`"),
        ({"kernel": "ard", "length_scales": [1, 0, 1]}, "above 0"),
        ({"kernel": "ard", "length_scales": [1, 1]}, "for 2 features, and there are 3"),
        ({"kernel": "ard", "length_scales": [1] * 4}, "for 4 features, and there are 3"),
        ({"kernel": "ard", "length_scales": {"x9": 1}}, "no feature .x9"),
        ({"kernel": "ard", "length_scales": [1], "covariance": [[1]]}, "not both"),
        ({"kernel": "ard", "covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"kernel": "ard", "covariance": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"kernel": "ard", "covariance": [[1, 0], [0]]}, "square"),
        ({"kernel": "poly", "degree": 20, "gamma": 1e9}, "overflowed"),
    ],
)
def test_a_wrong_kernel_is_refused(params, words):
    with pytest.raises(Invalid, match=words):
        train(dataset(X, Y), algorithm="kernel_ridge", params=params)


def test_an_exact_solution_that_cannot_fit_is_refused_before_it_is_queued():
    data = dataset(x := np.random.default_rng(0).normal(size=(60_000, 2)), x[:, 0])
    assert plan(data, algorithm="kernel_ridge")
    with pytest.raises(Invalid, match="GiB"):
        plan(data, algorithm="kernel_ridge", params={"exact": True})
