from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_circles

from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.catalog.linear import NaiveBayes
from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.common.errors import Invalid
from modelkiln.training.algorithms.kernel import svm
from modelkiln.training.model_selection import auto, select
from support.fits import dataset, train

X, Y = make_circles(150, factor=0.3, noise=0.05, random_state=0)
CIRCLES = dataset(X, Y)


def tried(model):
    return [row["algorithm"] for row in model.details["leaderboard"]]


def test_easy_data_stops_at_the_linear_model():
    model = train(dataset(X + 10 * Y[:, None], Y))
    assert model.details["leaderboard"] == [
        {"algorithm": "logistic", "log_loss": pytest.approx(0, abs=0.03), "params": {}, "trials": 1}
    ]
    assert model.metrics.validation["rows"] == model.metrics.train["rows"]


@pytest.mark.parametrize("metric", ["balanced_accuracy", "roc_auc", "log_loss"])
def test_curved_classes_get_a_curved_model(metric):
    model = train(CIRCLES, metric=metric)
    assert model.algorithm == tried(model)[0] != "logistic" == tried(model)[-1]
    assert model.metrics.validation[metric] == model.details["leaderboard"][0][metric]
    assert model.metrics.test["accuracy"] == 1


@pytest.mark.parametrize("metric", ["rmse", "mae", "r2"])
def test_regressions_are_compared_the_right_way_round(metric):
    x = np.linspace(-3, 3, 80)[:, None]
    assert train(dataset(x, np.cos(x[:, 0])), metric=metric).metrics.test["r2"] > 0.99
    assert train(dataset(x, 2 * x[:, 0]), metric=metric).algorithm == "least_squares"


def test_the_best_are_refined_and_none_validates_worse_than_the_linear_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (120, 1))
    data = dataset(x, np.sin(7 * x[:, 0]) + rng.normal(scale=0.2, size=120))
    model, again = train(data), train(data, threads=2)
    linear = train(data, algorithm="least_squares", tune={"grid": {"ridge": [0]}})
    figures = [row["rmse"] for row in model.details["leaderboard"]]
    assert figures == sorted(figures)
    assert (
        figures[0] < 0.3 < figures[tried(model).index("least_squares")] <= linear.metrics.validation["rmse"]
    )
    assert model.metrics.tuning.best["gamma"] == model.params["gamma"] > 1
    assert model.artifacts.onnx == again.artifacts.onnx


def test_a_kernel_is_refined_towards_wider_too():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 1))
    model = train(dataset(x, x[:, 0] ** 2 + rng.normal(scale=0.3, size=100)))
    assert 0.25 in [trial.params["gamma"] for trial in model.metrics.tuning.trials]


def test_the_linear_model_finishes_however_short_the_time():
    x, y = load_digits(return_X_y=True)
    model = train(dataset(x[:300], y[:300]), time_limit=1e-9)
    assert (tried(model), model.details["converged"]) == (["logistic"], True)
    assert model.metrics.validation["accuracy"] > 0.9
    assert "time_limit" in model.codes


def test_a_contender_that_is_too_slow_is_skipped_and_one_that_fails_loses(monkeypatch):
    def fail(params, problem):
        raise Invalid("no")

    data = dataset(*make_circles(35, noise=0.3, random_state=0))
    monkeypatch.setattr(svm, "train", fail)
    assert train(data).details["leaderboard"][-1] == {
        "algorithm": "svm",
        "log_loss": None,
        "params": {},
        "trials": 1,
    }
    monkeypatch.setattr(Svm, "seconds", lambda self, size: 31)
    model = train(data)
    assert "svm" not in tried(model)
    assert {"algorithm": "svm", "params": {}} in model.details["skipped"]


def test_a_network_is_tried_before_refining_can_use_up_the_time(monkeypatch):
    before_refining = []
    monkeypatch.setattr(auto, "MIN_NETWORK_ROWS", 0)
    monkeypatch.setattr(Mlp, "contenders", lambda size: [Mlp(epochs=1)])
    monkeypatch.setattr(Mlp, "seconds", lambda self, size: 1)  # as on some thousands of rows
    monkeypatch.setattr(auto, "_refine", lambda _, search: before_refining.append([*search.trials]))
    train(dataset(*make_circles(40, noise=0.3, random_state=0)))
    assert "mlp" in [trial.candidate.entry.name for trial in before_refining[0]]


def test_a_large_table_is_compared_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr(select, "COMPARED_ROWS", 60)
    metrics = train(CIRCLES).metrics
    assert (metrics.validation["rows"], metrics.train["rows"]) == (60, 120)


def test_a_rare_class_is_never_weighted():
    y = np.arange(180) % 10 == 0
    data = dataset(np.random.default_rng(0).normal(size=(180, 1)) + 1.5 * y[:, None], y)
    model = train(data, metric="balanced_accuracy")
    assert not any("class_weight" in row["params"] for row in model.details["leaderboard"])
    assert model.costs["true"] > 2


def test_images_get_a_convolution_as_a_candidate():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    lines = rng.choice([-1, 1], (60, 8, 1)) * np.ones(8)
    model = train(dataset(1 + np.where(y[:, None, None], lines, lines.transpose(0, 2, 1)), y))
    assert tried(model) == ["lenet", "logistic"]


def test_a_winner_that_is_cut_short_behind_the_linear_model_gives_way_to_it(monkeypatch):
    honest = svm.train

    def hurried(params, problem):
        if len(problem.y) == 120:  # the final fit
            problem.monitor.warn_of_time()
            problem = replace(problem, target=replace(problem.target, y=1 - problem.y))
        return honest(params, problem)

    monkeypatch.setattr(svm, "train", hurried)
    monkeypatch.setattr(NaiveBayes, "contenders", lambda size: [])
    model = train(CIRCLES)
    assert (tried(model)[0], model.algorithm) == ("svm", "logistic")
    assert "published instead" in model.warning("time_limit").message
