"""`time_limit` for solvers that cannot be interrupted. The clock moves only when a solver has run."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC, SVR

from modelkiln.training.algorithms.decomposition import tsne
from modelkiln.training.algorithms.kernel import svm
from modelkiln.training.algorithms.shared import solving
from modelkiln.training.core import monitor
from support.fits import dataset, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2))
NOISE = RANDOM.normal(size=300)


@pytest.fixture
def costs(monkeypatch):
    """`costs(solver, seconds_of)` makes each fit of a solver take that long, and lists the durations."""
    spent = []
    # The job's deadline is on the real clock, so this one starts with its first reading.
    clock = SimpleNamespace(start=None)

    def now():
        clock.start = clock.start or time.monotonic()
        return clock.start + sum(spent)

    monkeypatch.setattr(monitor, "time", SimpleNamespace(monotonic=now))

    def charge(solver, seconds_of):
        fit = solver.fit

        def charged(self, *arguments, **keywords):
            fit(self, *arguments, **keywords)
            spent.append(seconds_of(self))
            return self

        monkeypatch.setattr(solver, "fit", charged)
        return spent

    return charge


@pytest.mark.parametrize(("solver", "y"), [(SVC, NOISE > 0), (SVR, NOISE)])
def test_an_exact_svm_stops_with_its_best_so_far(costs, monkeypatch, solver, y):
    monkeypatch.setattr(svm, "SLOWEST_KERNEL_VALUE", 1e-3)
    spent = costs(solver, lambda machine: 0.01 * np.sum(machine.n_iter_))
    how = {"algorithm": "svm", "params": {"kernel": "poly", "C": 1e6}, "test_size": 0}
    model = train(dataset(X, y), time_limit=1000, **how)
    assert 500 < sum(spent) <= 1000
    assert "time_limit" in model.codes
    assert "not_converged" not in model.codes
    assert not model.details["converged"]


def test_a_linear_svm_that_libsvm_cannot_finish_is_solved_in_the_primal(costs, monkeypatch):
    monkeypatch.setattr(svm, "SLOWEST_KERNEL_VALUE", 1e-3)
    costs(SVC, lambda machine: 0.2 * np.sum(machine.n_iter_))
    y = X[:, 0] + NOISE > 0
    how = {"algorithm": "svm", "params": {"kernel": "linear", "C": 1e6}, "test_size": 0}
    model = train(dataset(X, y), time_limit=1000, **how)
    assert "time_limit" in model.codes
    assert model.details["converged"]
    plane = SVC(kernel="linear", C=10).fit(X, y).coef_[0]  # on so few columns a larger C changes little
    np.testing.assert_allclose(list(model.details["coefficients"].values()), plane, atol=0.05)


@pytest.mark.parametrize("algorithm", ["svm", "kernel_ridge", "rvm", "kernel_pca"])
def test_a_kernel_method_that_would_take_too_long_is_approximated(algorithm):
    x = np.random.default_rng(0).uniform(-3, 3, (25_000 if algorithm == "svm" else 10_000, 2))
    params = {"exact": True, "landmarks": 100} | ({"ridge": 0.01} if algorithm == "kernel_ridge" else {})
    model = train(dataset(x, np.sin(x[:, 0])), algorithm=algorithm, params=params, time_limit=1e-9)
    assert "time_limit" in model.codes
    assert model.details["landmarks"] == 100
    assert algorithm == "kernel_pca" or model.metrics.test["r2"] > 0.5


def test_tsne_maps_as_many_rows_as_there_is_time_for(costs, monkeypatch):
    monkeypatch.setattr(tsne, "FIRST_ROWS", 20)
    spent = costs(TSNE, lambda solver: len(solver.embedding_) * solver.max_iter / 100)
    model = train(dataset(X), algorithm="tsne", time_limit=400, test_size=0)
    assert sum(spent) <= 400
    assert 20 < model.details["mapped_rows"] < len(X)
    assert f"{model.details['mapped_rows']} of 300 rows" in model.warning("time_limit").message


@pytest.mark.parametrize(
    ("algorithm", "solver", "params"),
    [("kmeans", KMeans, {"clusters": 8}), ("gaussian_mixture", GaussianMixture, {"components": 8})],
)
def test_a_single_start_of_a_clustering_stops(costs, monkeypatch, algorithm, solver, params):
    monkeypatch.setattr(solving, "PRODUCTS_BETWEEN_CLOCK_CHECKS", 0)
    spent = costs(solver, lambda model: 1000 * model.n_iter_)
    model = train(dataset(X), algorithm=algorithm, params=params | {"restarts": 1}, time_limit=500)
    assert spent == [1000 * solving.MIN_ITERATIONS_PER_CALL]
    assert "time_limit" in model.codes
    assert not model.details["converged"]


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [("svm", {}), ("tsne", {"steps": 300}), ("kmeans", {}), ("gaussian_mixture", {"components": 3})],
)
def test_an_ample_limit_changes_nothing(monkeypatch, algorithm, params):
    monkeypatch.setattr(tsne, "FIRST_ROWS", 20)
    monkeypatch.setattr(solving, "PRODUCTS_BETWEEN_CLOCK_CHECKS", 0)
    data = dataset(X[:60], NOISE[:60] > 0 if algorithm == "svm" else None)
    free, limited = (train(data, algorithm=algorithm, params=params, time_limit=t) for t in (None, 1e6))
    assert "time_limit" not in limited.codes
    for name, values in free.run(data).items():
        np.testing.assert_allclose(limited.run(data)[name], values, atol=1e-9)


@pytest.mark.usefixtures("costs")
def test_each_part_of_a_fit_leaves_time_for_the_others():
    watch = monitor.Monitor(deadline=monitor.time.monotonic() + 100)
    with watch.one_of(9):
        assert watch.seconds_left == pytest.approx(20)
    with watch.one_of(1):
        assert watch.seconds_left == pytest.approx(100)
