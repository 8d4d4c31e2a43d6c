"""Calibration, costs, and the warnings about both."""

import numpy as np
import pytest
from scipy.special import softmax

from modelkiln.models.artifact.conformal import members
from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.catalog.linear import NaiveBayes
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.errors import Invalid
from modelkiln.training.fitting.recalibration import fit_recalibration
from modelkiln.training.model_selection.portfolio import Portfolio
from modelkiln.training.model_selection.standings import Standings
from support.fits import dataset, train


def rare(rows, seed=0):
    """One telling column, eight times over: naive Bayes counts its evidence eightfold."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.uniform(size=rows) < 0.12, "Yes", "No")
    return (rng.normal(size=(rows, 1)) + (y == "Yes")[:, None]) + rng.normal(0, 0.05, (rows, 8)), y


def only(monkeypatch, entry):
    """Makes it `auto`'s winner."""
    monkeypatch.setattr(Portfolio, "linear", lambda self: self.candidate(entry()))
    monkeypatch.setattr(Standings, "is_settled", True)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_known_distortion_is_undone_and_true_probabilities_are_left(classes):
    rng = np.random.default_rng(0)
    logits = rng.normal(scale=1.5, size=(5000, classes))
    truth, y = softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    distorted = softmax(4 * logits + 2 * np.arange(classes), axis=1)
    recalibration = fit_recalibration(distorted, y)
    assert recalibration.slope == pytest.approx(0.25, rel=0.1)
    assert np.abs(recalibration.apply(distorted) - truth).mean() < 0.015
    assert fit_recalibration(truth, y) is None


@pytest.mark.parametrize("entry", [GradientBoosting, Svm])
def test_the_winner_of_auto_is_calibrated_in_the_graph_and_the_pickle(monkeypatch, entry):
    only(monkeypatch, entry)
    model, (x, y) = train(dataset(*rare(800))), rare(3000, seed=1)
    found = model.run(dataset(x))["probabilities"]
    assert found[:, 1].mean() == pytest.approx((y == "Yes").mean(), abs=0.025)
    assert model.pipeline.predict_proba(x) == pytest.approx(found, abs=1e-4)
    assert (model.algorithm, model.operations, model.costs) == (entry.name, ["predict"], None)
    assert "poor_probabilities" not in model.codes


def test_a_named_algorithm_keeps_its_probabilities_and_is_told_on():
    model = train(dataset(*rare(800)), algorithm="naive_bayes")
    assert model.run(dataset(rare(3000, seed=1)[0]))["probabilities"][:, 1].mean() > 0.25
    assert model.warning("poor_probabilities").level == "serious"
    assert model.artifacts.manifest.warnings == model.warnings


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1_macro"])
def test_a_balanced_metric_moves_the_label_and_not_the_probabilities(monkeypatch, metric):
    only(monkeypatch, NaiveBayes)
    plain, balanced = (train(dataset(*rare(2000)), metric=each) for each in (None, metric))
    rows = dataset(rare(100, seed=1)[0])
    assert balanced.run(rows)["probabilities"] == pytest.approx(plain.run(rows)["probabilities"])
    assert balanced.costs["Yes"] > balanced.costs["No"] == 1
    assert balanced.metrics.test[metric] > plain.metrics.test[metric] + 0.04


@pytest.mark.parametrize("algorithm", ["logistic", "svm", "naive_bayes", "auto"])
def test_costs_choose_the_label_everywhere(algorithm):
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = rng.normal(size=(90, 2)) + y[:, None]
    model = train(dataset(x, y), dataset(x, y), algorithm=algorithm, costs={"1": 5})
    outputs = model.run(dataset(x))
    labels = (outputs["probabilities"] * [1, 5, 1]).argmax(axis=1)
    assert (labels != outputs["probabilities"].argmax(axis=1)).any()
    assert outputs["prediction"].tolist() == model.pipeline.predict(x).tolist() == labels.tolist()
    assert model.metrics.test["accuracy"] == (labels == y).mean()
    assert model.costs == {"0": 1, "1": 5, "2": 1}
    assert members(outputs["probabilities"], -1, model.class_costs)[np.arange(90), labels].all()


def test_wrong_costs_are_refused_by_name():
    x, y = rare(100)
    with pytest.raises(Invalid, match=r"no class 'yes'\. Did you mean 'Yes'"):
        train(dataset(x, y), costs={"yes": 3})
    with pytest.raises(Invalid, match="this task is regression"):
        train(dataset(x, x[:, 0]), costs={"Yes": 3})
    with pytest.raises(Invalid, match="greater than 0"):
        train(dataset(x, y), costs={"Yes": 0})


def test_a_class_that_is_ranked_well_but_never_named_gets_a_note():
    model = train(dataset(*rare(2000)), algorithm="logistic", params={"C": 1e-4})
    assert "'Yes'" in model.warning("class_never_predicted").message
    assert "no_better_than_baseline" not in model.codes


def test_a_few_whole_numbers_are_said_to_be_a_guess():
    x, ratings = rare(100)[0], np.arange(100) % 5
    assert "set `task`" in train(dataset(x, ratings), algorithm="svm").warning("task_guessed").message
    assert "task_guessed" not in train(dataset(x, ratings), algorithm="svm", task="classification").codes


def test_a_rare_class_is_named_without_test_rows_too():
    y = np.array(["cat"] * 10 + ["dog"] * 10 + ["bird"])
    assert (
        "'bird'"
        in train(dataset(np.arange(21)[:, None], y), algorithm="logistic").warning("rare_class").message
    )
