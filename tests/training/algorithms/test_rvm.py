import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, make_moons
from sklearn.metrics.pairwise import rbf_kernel

from modelkiln.training.algorithms.kernel.likelihoods import Bernoulli, Gaussian
from modelkiln.training.algorithms.kernel.sparse_bayes import Posterior, maximise
from modelkiln.training.core.monitor import Monitor
from support.fits import dataset, train

RAW = {"test_size": 0, "preprocess": {"scale": "none"}}


def noisy_sinc(seed):
    x = np.linspace(-10, 10, 100)[:, None]
    truth = np.sinc(x[:, 0] / np.pi)
    return x, truth, truth + np.random.default_rng(seed).normal(scale=0.1, size=100)


def test_no_single_change_raises_the_marginal_likelihood_of_the_closed_form():
    x, _, y = noisy_sinc(0)
    design, target = rbf_kernel(x[::2], x, gamma=1 / 9), y / y.std()
    likelihood = Gaussian(design, target)
    found = maximise(likelihood, 1000, Monitor())
    variances = np.zeros(len(design))
    variances[found.active] = 1 / found.alphas

    def evidence(variances):
        covariance = np.eye(100) / likelihood.precision + design.T * variances @ design
        return multivariate_normal.logpdf(target, cov=covariance)

    assert found.converged
    assert found.evidence == pytest.approx(evidence(variances), abs=0.01)
    for place in range(0, len(design), 3):
        for variance in 0, 0.01, 0.3, 5:
            assert (
                evidence(np.where(np.arange(len(design)) == place, variance, variances))
                < found.evidence + 0.02
            )


def test_updates_of_rank_one_agree_with_a_fresh_posterior():
    x, _, y = noisy_sinc(1)
    design = rbf_kernel(x, gamma=1 / 9)
    likelihood = Gaussian(design, y / y.std())
    posterior, sizes = Posterior(likelihood, [], np.zeros(0), np.zeros(0)), [0]
    while posterior.step():
        chosen = design[posterior.active]
        hessian = likelihood.precision * chosen @ chosen.T + np.diag(posterior.alphas)
        expected = np.linalg.solve(hessian, likelihood.precision * chosen @ y / y.std())
        np.testing.assert_allclose(posterior.weights, expected, atol=1e-6)
        sizes.append(len(chosen))
    assert set(np.diff(sizes)) == {1, 0, -1}  # it added, reweighted and deleted


@pytest.mark.parametrize("functions", [12, 120])
def test_a_classifiers_weights_are_the_mode_of_their_posterior(functions):
    x, y = make_moons(120, noise=0.3, random_state=0)
    design = rbf_kernel(x[:functions], x, gamma=2)
    found = maximise(Bernoulli(design, y == 1), 1000, Monitor())
    chosen = design[found.active]
    np.testing.assert_allclose(
        chosen @ (y - expit(found.weights @ chosen)), found.alphas * found.weights, atol=1e-3
    )


def test_it_fits_the_noisy_sinc_with_few_vectors_and_finds_the_noise():
    x, truth, y = noisy_sinc(2)
    model = train(dataset(x, 1000 + 50 * y), algorithm="rvm", params={"gamma": 1 / 9}, **RAW)
    assert np.sqrt(np.mean(((model.predict(x) - 1000) / 50 - truth) ** 2)) < 0.045
    assert model.details["n_relevance_vectors"] <= 9
    assert model.details["noise"] == pytest.approx(5, rel=0.2)


def test_it_classifies_as_well_as_an_svm_with_a_fraction_of_the_vectors():
    data, test = (dataset(*make_moons(rows, noise=0.3, random_state=rows)) for rows in (250, 1000))
    rvm, svm = (train(data, test, algorithm=name, params={"gamma": 1}) for name in ("rvm", "svm"))
    assert rvm.metrics.test["accuracy"] > svm.metrics.test["accuracy"] - 0.015
    assert rvm.details["n_relevance_vectors"] < svm.details["n_support_vectors"] / 8


def test_many_classes():
    x, y = load_iris(return_X_y=True)
    model = train(dataset(x, y), algorithm="rvm")
    assert model.metrics.test["accuracy"] > 0.9
    np.testing.assert_allclose(
        model.pipeline.predict_proba(x), model.run(dataset(x))["probabilities"], atol=1e-9
    )


def test_a_wide_kernel_still_learns():
    x = np.random.default_rng(0).normal(size=(100, 3))
    model = train(dataset(x, x @ [1, 2, 3]), algorithm="rvm", params={"gamma": 1e-4})
    assert model.metrics.test["r2"] > 0.99


def test_a_target_that_no_function_explains_gets_its_mean():
    model = train(dataset([[0], [0], [1], [1]], [1.5, 2.5, 2.5, 1.5]), algorithm="rvm", task="regression")
    assert model.details["n_relevance_vectors"] == 0
    np.testing.assert_allclose(model.predict([[0], [7]]), 2)


def test_too_few_iterations_are_reported():
    x, _, y = noisy_sinc(0)
    model = train(dataset(x, y), algorithm="rvm", params={"max_iterations": 2}, **RAW)
    assert "not_converged" in model.codes
    assert model.details["n_relevance_vectors"] == 2
