import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, make_circles, make_moons

from modelkiln.training.diagnostics.fit_warnings import _overfits
from modelkiln.training.model_selection.standings import Standings
from support.fits import dataset, train


def wave(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows, 1))
    return dataset(x, np.cos(1.5 * np.pi * x[:, 0]) + rng.normal(scale=0.15, size=rows))


def verdict(model):
    return [code for code in model.codes if code.endswith("fit")]


@pytest.mark.parametrize(("degree", "expected"), [(1, ["underfit"]), (4, []), (20, ["overfit"])])
def test_polynomials_underfit_fit_and_overfit(degree, expected):
    model = train(wave(30), wave(100, seed=1), algorithm="least_squares", preprocess={"polynomial": degree})
    assert verdict(model) == expected


def test_the_advice_turns_each_parameter_the_right_way():
    moons = dataset(*make_moons(300, noise=0.3, random_state=0))
    memorised = train(moons, algorithm="svm", params={"gamma": 1000, "C": 100}).warning("overfit").message
    assert "a lower `params.C`, a lower `params.gamma`" in memorised
    stiff = train(wave(200), algorithm="least_squares", params={"ridge": 1e5}).warning("underfit").message
    assert "a lower `params.ridge`" in stiff
    line = train(wave(200), algorithm="least_squares").warning("underfit").message
    assert line.endswith("Try `preprocess.polynomial` or another algorithm.")


def test_advice_on_the_winner_of_auto_names_the_algorithm_that_takes_its_parameters(monkeypatch):
    monkeypatch.setattr(Standings, "is_settled", True)
    model = train(dataset(*make_circles(200, noise=0.05, random_state=0)))
    assert "`algorithm` logistic with a higher `params.C`" in model.warning("underfit").message


def test_a_plane_underfits_circles():
    model = train(dataset(*make_circles(200, noise=0.05, random_state=0)), algorithm="logistic")
    assert "misses a pattern" in model.warning("underfit").message


def test_without_test_rows_the_folds_show_an_overfit():
    rng = np.random.default_rng(0)
    data = dataset(rng.normal(size=(100, 80)), np.arange(100) % 2)
    model = train(data, algorithm="logistic", test_size=0, tune={"grid": {"C": [100]}})
    assert "in validation" in model.warning("overfit").message


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("load", "algorithm"), [(load_diabetes, "least_squares"), (load_breast_cancer, "svm")]
)
def test_noise_that_no_model_explains_is_neither(load, algorithm, seed):
    assert verdict(train(dataset(*load(return_X_y=True)), algorithm=algorithm, seed=seed)) == []


def test_a_class_that_training_lacked_is_no_overfitting():
    train = {"rows": 300, "accuracy": 1}
    test = {"rows": 300, "accuracy": 2 / 3, "per_class": {"a": {"rows": 100}, "b": {"rows": 100}}}
    assert not _overfits(train, test)
    assert _overfits(train, test | {"accuracy": 0.5})
