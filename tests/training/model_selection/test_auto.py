from dataclasses import replace

import numpy as np
import onnx
import pytest
from sklearn.datasets import load_digits, make_circles

from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.models.monitoring.metrics import METRICS
from modelkiln.training.algorithms.kernel import svm
from modelkiln.training.model_selection import portfolio, schedule, select
from modelkiln.training.model_selection.blending import Blender
from support.fits import dataset, record_problems, train

X, Y = make_circles(150, factor=0.3, noise=0.05, random_state=0)
CIRCLES = dataset(X, Y)


def tried(model):
    return [row["algorithm"] for row in model.details["leaderboard"]]


def slope_and_step(rows=200, seed=0):
    """A target of which a linear model finds one half, and trees the other."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6))
    return x, x[:, 1:].sum(axis=1) + 4 * (np.abs(x[:, 0]) < 0.6) + rng.normal(scale=0.2, size=rows)


@pytest.fixture
def without_kernels(monkeypatch):
    monkeypatch.setattr(portfolio.Portfolio, "kernels", lambda *_, **__: [])


def test_easy_data_stops_at_the_linear_model():
    model = train(dataset(X + 10 * Y[:, None], Y))
    assert model.details["leaderboard"] == [
        {"algorithm": "logistic", "log_loss": pytest.approx(0, abs=0.03), "params": {}, "trials": 1}
    ]
    assert model.metrics.validation["rows"] == model.metrics.train["rows"]


def test_a_noisy_line_gets_the_linear_model_and_no_long_search():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    model = train(dataset(x, x @ [1, 2, 3] + rng.normal(size=500)))
    assert model.algorithm == "least_squares"
    assert "coefficients" in model.details
    assert {"gradient_boosting", "kernel_ridge"} <= set(tried(model))
    assert "mlp" not in tried(model)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "roc_auc", "log_loss"])
def test_curved_classes_get_a_curved_model(metric):
    model = train(CIRCLES, metric=metric)
    assert model.algorithm == tried(model)[0] != "logistic" == tried(model)[-1]
    assert model.metrics.validation[metric] == model.details["leaderboard"][0][metric]
    assert model.metrics.test["accuracy"] == 1


@pytest.mark.parametrize("metric", ["mae", "r2"])
def test_regressions_are_compared_the_right_way_round(metric):
    x = np.linspace(-3, 3, 80)[:, None]
    assert train(dataset(x, np.cos(x[:, 0])), metric=metric).metrics.test["r2"] > 0.99
    assert train(dataset(x, 2 * x[:, 0]), metric=metric).algorithm == "least_squares"


def test_a_kernel_is_tuned_for_as_long_as_that_gains():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (120, 1))
    model = train(dataset(x, np.sin(3 * x[:, 0]) + rng.normal(scale=0.1, size=120)))
    best = next(row for row in model.details["leaderboard"] if row["algorithm"] == "kernel_ridge")
    assert best["params"]["gamma"] >= 1
    assert best["trials"] > 2
    assert best["rmse"] < 0.15


def test_an_ensemble_beats_its_members_and_is_the_same_with_more_threads(without_kernels):
    data = dataset(*slope_and_step())
    model, again = train(data), train(data, threads=2)
    members = model.details["members"]
    assert model.algorithm == "ensemble"
    assert {"least_squares", "gradient_boosting"} == {member["algorithm"] for member in members}
    assert sum(member["weight"] for member in members) == pytest.approx(1)
    assert model.metrics.validation["rmse"] < min(member["rmse"] for member in members)
    assert (model.details, model.metrics.validation) == (again.details, again.metrics.validation)
    x = slope_and_step(20, seed=1)[0]
    assert model.pipeline.predict(x) == pytest.approx(model.predict(x))


def test_members_are_fitted_once_where_their_folds_have_too_many_trees(without_kernels, monkeypatch):
    def count(model):
        nodes = onnx.load_from_string(model.artifacts.onnx).graph.node
        boosted = [each for each in model.details["members"] if each["algorithm"] == "gradient_boosting"]
        return sum(node.op_type == "TreeEnsemble" for node in nodes) / len(boosted)

    monkeypatch.setattr(schedule, "MAX_TREES", 10**6)
    assert count(train(dataset(*slope_and_step()))) == 5 + 1
    monkeypatch.setattr(schedule, "MAX_TREES", 10)
    assert count(train(dataset(*slope_and_step()))) == 1


def test_an_ensemble_of_classes_has_one_answer_in_graph_and_pickle_and_names_held_rows():
    x, y = slope_and_step(150)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [0.5, 3])]
    model = train(dataset(x, labels), algorithm="ensemble", costs={"mid": 2})
    outputs = model.run(dataset(x))
    assert len(model.details["members"]) > 1
    assert model.pipeline.predict_proba(x) == pytest.approx(outputs["probabilities"], abs=1e-5)
    assert model.pipeline.predict(x).tolist() == outputs["prediction"].tolist()
    has_kernel = any(member["algorithm"] == "svm" for member in model.details["members"])
    assert ("holds_training_rows" in model.codes) == has_kernel


def test_an_ensemble_takes_weights_and_several_targets_and_is_refitted_in_time_order(
    without_kernels, monkeypatch
):
    problems, (x, y) = record_problems(monkeypatch), slope_and_step(150)
    data = dataset(x, a=y, b=1000 * x[:, 1] - y, w=1.0 + np.arange(150) % 3, day=np.arange(150.0))
    model = train(data, algorithm="ensemble", target=["a", "b"], weight="w", order_by="day")
    assert model.metrics.test["r2"] > 0.7
    assert [len(problem.x) for problem in problems].count(150) == len(model.details["members"])


def test_a_network_stops_by_its_fold_and_joins_as_the_mean_of_its_folds(without_kernels, monkeypatch):
    problems, x = record_problems(monkeypatch), np.random.default_rng(0).normal(size=(150, 2))
    network = portfolio.Mlp(clipped=True, gated=True, waves=2, hidden=[16], epochs=30, learning_rate=0.03)
    monkeypatch.setattr(portfolio.Portfolio, "kernels", lambda self, _: [self.candidate(network)])
    model = train(dataset(x, x[:, 0] * x[:, 1]))
    assert model.details["members"][0]["algorithm"] == "mlp"
    assert all(len(problem.validation.x) == 24 for problem in problems)
    assert model.pipeline.predict(x) == pytest.approx(model.predict(x), abs=1e-4)
    assert abs(model.predict([[1e4, 1]])[0]) < 10  # a mistyped number


def test_however_short_the_time_a_linear_and_a_boosted_model_finish():
    model = train(CIRCLES, time_limit=1e-9)
    assert tried(model) == ["gradient_boosting", "logistic"]
    assert model.metrics.test["accuracy"] > 0.9
    assert "time_limit" in model.codes


def test_the_linear_model_converges_however_short_the_time():
    x, y = load_digits(return_X_y=True)
    model = train(dataset(x[:300].reshape(-1, 8, 8), y[:300]), time_limit=1e-9)
    assert (tried(model), model.details["converged"]) == (["logistic"], True)


def test_a_candidate_that_is_too_slow_is_skipped_and_one_that_fails_loses(monkeypatch):
    def fail(params, problem):
        raise Invalid("no")

    data = dataset(*make_circles(35, noise=0.3, random_state=0))
    monkeypatch.setattr(svm, "train", fail)
    last = train(data).details["leaderboard"][-1]
    assert (last["algorithm"], last["log_loss"]) == ("svm", None)
    monkeypatch.setattr(Svm, "seconds", lambda self, size: 31)
    model = train(data)
    assert "svm" not in tried(model)
    assert [row["algorithm"] for row in model.details["skipped"]] == ["svm", "svm"]


def test_a_large_table_is_compared_on_a_sample_and_fitted_whole(monkeypatch):
    problems = record_problems(monkeypatch)
    monkeypatch.setattr(select, "COMPARED_ROWS", 60)
    monkeypatch.setattr(select, "ROW_SECONDS", 1)
    metrics = train(CIRCLES).metrics
    assert (metrics.validation["rows"], metrics.train["rows"], len(problems[-1].x)) == (24, 120, 120)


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


def test_a_final_fit_that_is_cut_short_behind_its_folds_gives_way_to_one_of_them(monkeypatch):
    honest = svm.train

    def hurried(params, problem):
        if len(problem.y) == 120:  # the final fit
            problem.monitor.warn_of_time()
            problem = replace(problem, target=replace(problem.target, y=1 - problem.y))
        return honest(params, problem)

    monkeypatch.setattr(svm, "train", hurried)
    monkeypatch.setattr(portfolio.Portfolio, "_boosting", lambda self, *_, **__: self.linear())
    model = train(CIRCLES)
    assert (model.algorithm, model.metrics.test["accuracy"]) == ("svm", 1)
    assert "time_limit" in model.codes


@pytest.mark.parametrize("seed", range(3))
def test_a_blend_weighs_by_precision_and_leaves_out_copies_and_noise(seed):
    y, first, second, noise = np.random.default_rng(seed).normal(size=(4, 5000))
    predictions = [y + first, y + 2 * second, y + first + 0.01 * noise, 10 * noise]
    blender = Blender(Target(make_task("regression"), y), METRICS["rmse"], predictions)
    blend = blender.pruned(blender.greedy([0, 1, 2, 3]))
    assert list(blend.weights) in ([0, 1], [2, 1])
    assert list(blend.weights.values()) == pytest.approx([0.8, 0.2], abs=0.04)
