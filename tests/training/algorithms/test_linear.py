from fractions import Fraction

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

WHOLE = {"test_size": 0}
RAW = WHOLE | {"preprocess": {"scale": "none"}}


def houses():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(800, 4500, 120), rng.integers(1, 6, 120)]
    return x, x @ [140, -8000] + 90_000 + rng.normal(scale=30_000, size=120)


def line(model):
    return np.array([*model.details["coefficients"].values(), model.details["intercept"]])


def direct(x, y):
    return np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]


def exact_least_squares(x, y):
    """The normal equations, solved in rational numbers."""
    rows = np.array([[Fraction(value) for value in row] for row in np.c_[x, np.ones(len(x)), y]])
    system = rows[:, :-1].T @ rows
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize(("mode", "tolerance"), [("batch", 1e-4), ("minibatch", 0.02), ("stochastic", 0.02)])
def test_lms_reaches_least_squares_on_raw_prices(mode, tolerance):
    x, y = houses()
    model = train(dataset(x, y), algorithm="lms", params={"mode": mode}, **WHOLE)
    assert model.details["converged"]
    assert model.codes == []
    np.testing.assert_allclose(line(model), direct(x, y), rtol=5 * tolerance)
    np.testing.assert_allclose(model.predict(x), np.c_[x, np.ones(len(x))] @ direct(x, y), rtol=tolerance)
    assert model.history[-1]["loss"] < model.history[0]["loss"]


def test_one_epoch_of_lms_is_the_widrow_hoff_step():
    x, y = np.array([[1.0], [2], [4]]), np.array([1.0, 5, 9])
    model = train(dataset(x, y), algorithm="lms", params={"epochs": 1, "learning_rate": 0.1}, **RAW)
    np.testing.assert_allclose(line(model), [0.1 * np.mean((y - 5) * x[:, 0]), 5])
    assert not model.details["converged"]
    assert "not_converged" in model.codes


def test_lms_stops_sooner_with_a_looser_tolerance():
    loose, tight = (
        train(dataset(*houses()), algorithm="lms", params={"tolerance": step}).details["epochs"]
        for step in (1e-2, 1e-10)
    )
    assert loose < tight


@pytest.mark.parametrize("mode", ["batch", "minibatch", "stochastic"])
def test_a_diverging_lms_fails_and_names_the_rate(mode):
    with pytest.raises(Invalid, match="learning_rate"):
        train(dataset(*houses()), algorithm="lms", params={"mode": mode, "learning_rate": 50})


@pytest.mark.parametrize("mode", ["batch", "stochastic"])
def test_lms_on_unscaled_columns_stays_sane_and_says_that_it_is_not_done(mode):
    x, y = houses()
    model = train(dataset(x, y), algorithm="lms", params={"mode": mode}, **RAW)
    assert "not_converged" in model.codes
    assert np.abs(model.predict(x)).max() < 2 * y.max()


@pytest.mark.parametrize("mode", ["batch", "stochastic"])
@pytest.mark.parametrize("outlier", [200, 1e7])
def test_the_huber_loss_resists_outliers(mode, outlier):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    y = 3 * x[:, 0] + rng.normal(scale=0.1, size=200)
    y[np.argsort(x[:, 0])[-6:]] += outlier
    model = train(dataset(x, y), algorithm="lms", params={"loss": "huber", "mode": mode}, **WHOLE)
    assert direct(x, y)[0] > 10
    np.testing.assert_allclose(line(model), [3, 0], atol=0.1)
    assert model.details["converged"]


@pytest.mark.parametrize("algorithm", ["lms", "logistic"])
def test_an_iterative_fit_keeps_its_best_when_time_runs_out(algorithm):
    x, y = load_iris(return_X_y=True)
    params = {"penalty": "l1", "C": 1e6} if algorithm == "logistic" else {}
    model = train(dataset(x, y), algorithm=algorithm, params=params, time_limit=1e-9)
    assert "time_limit" in model.codes
    assert "not_converged" not in model.codes


@pytest.mark.parametrize("by_hand", [True, False])
def test_least_squares_keeps_its_digits_on_a_polynomial_of_degree_ten(by_hand):
    rng = np.random.default_rng(0)
    x = np.round(rng.uniform(-9, -3, (80, 1)) * 4) / 4  # its powers are exact in float64
    y, powers = np.tanh(x[:, 0] + 6) + rng.normal(scale=0.01, size=80), x ** np.arange(1, 11)
    data, preprocess = (powers, {}) if by_hand else (x, {"polynomial": 10})
    model = train(dataset(data, y), algorithm="least_squares", preprocess=preprocess, **WHOLE)
    assert model.details["rank"] == 10
    np.testing.assert_allclose(line(model), exact_least_squares(powers, y), rtol=1e-5)
    assert np.abs(model.predict(data) - y).max() < 0.05  # float32 loses this to cancellation


def test_dependent_columns_get_the_pseudo_inverse_and_a_warning():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)) * [1, 100, 0.01], rng.normal(size=40)
    x = np.c_[x, x[:, 0] + 2 * x[:, 1]]
    model = train(dataset(x, y), algorithm="least_squares", params={"intercept": False}, **RAW)
    assert model.details["rank"] == 3
    assert "dependent_columns" in model.codes
    np.testing.assert_allclose(line(model), [*np.linalg.pinv(x) @ y, 0], rtol=1e-7)


def test_a_column_in_two_units_shares_its_effect_equally_after_scaling():
    metres = np.arange(20.0)
    model = train(dataset(y=2 * metres, m=metres, mm=1000 * metres), algorithm="least_squares")
    assert model.details["coefficients"] == pytest.approx({"m": 1, "mm": 0.001})


def test_more_columns_than_rows_are_interpolated():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 15)), rng.normal(size=6)
    model = train(dataset(x, y), algorithm="least_squares")
    assert model.details["rank"] == 5
    np.testing.assert_allclose(model.predict(x), y)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_matches_the_library(intercept):
    x, y = houses()
    model = train(
        dataset(x, y), algorithm="least_squares", params={"ridge": 30, "intercept": intercept}, **RAW
    )
    expected = Ridge(30, fit_intercept=intercept).fit(x, y)
    np.testing.assert_allclose(line(model), [*expected.coef_, expected.intercept_])


@pytest.mark.parametrize("scale", ["auto", "standard", "minmax", "symmetric", "none"])
def test_no_intercept_holds_under_every_scaling(scale):
    x, y = houses()
    fields = {"params": {"intercept": False}, "preprocess": {"scale": scale}}
    model = train(dataset(x, y), algorithm="least_squares", **fields, **WHOLE)
    np.testing.assert_allclose(line(model), [*np.linalg.lstsq(x, y)[0], 0])


@pytest.mark.parametrize("solver", ["lbfgs", "gradient"])
def test_unpenalised_logistic_finds_the_log_odds(solver):
    x, y = np.repeat([0, 10], 20)[:, None], np.r_[np.arange(20) < 5, np.arange(20) < 16]
    model = train(dataset(x, y), algorithm="logistic", params={"penalty": "none", "solver": solver}, **WHOLE)
    np.testing.assert_allclose(line(model), [np.log(4 * 3) / 10, np.log(1 / 3)], rtol=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "gradient"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"2": 5}])
def test_logistic_matches_the_library_on_three_classes(solver, class_weight):
    x, y = (values[30:] for values in load_iris(return_X_y=True))
    params = {"solver": solver, "C": 0.5, "class_weight": class_weight}
    model = train(dataset(x, y), algorithm="logistic", params=params, **WHOLE)
    scaled, weights = (
        (x - x.mean(axis=0)) / x.std(axis=0),
        {2: 5} if class_weight == {"2": 5} else class_weight,
    )
    expected = LogisticRegression(C=0.5, class_weight=weights, tol=1e-10).fit(scaled, y).predict_proba(scaled)
    outputs = model.run(dataset(x))
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-3)
    slopes = np.array([list(model.details["coefficients"][label].values()) for label in "012"])
    np.testing.assert_allclose(x @ slopes.T + list(model.details["intercept"].values()), outputs["scores"])
    assert model.details["converged"]


@pytest.mark.parametrize("solver", ["lbfgs", "gradient"])
def test_the_l1_penalty_zeroes_noise_columns(solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6))
    y = x[:, 0] + rng.normal(scale=0.5, size=300) > 0
    model = train(dataset(x, y), algorithm="logistic", params={"penalty": "l1", "C": 0.03, "solver": solver})
    assert np.flatnonzero(line(model)[:-1]).tolist() == [0]
    assert model.details["converged"]


def test_logistic_says_when_it_ran_out_of_iterations():
    model = train(dataset(*load_iris(return_X_y=True)), algorithm="logistic", params={"max_iterations": 2})
    assert "not_converged" in model.codes


def test_logistic_learns_from_unscaled_timestamps():
    seconds, late = 1.7e9 + np.arange(100.0)[:, None], np.arange(100) >= 50
    np.testing.assert_array_equal(
        train(dataset(seconds, late), algorithm="logistic", **RAW).predict(seconds), late
    )


def test_logistic_says_when_a_huge_unscaled_column_stalls_it():
    x = np.random.default_rng(0).normal(size=(100, 2))
    model = train(dataset(x * [1, 1e12], x[:, 0] > 0), algorithm="logistic", **RAW)
    assert "not_converged" in model.codes


def test_logistic_on_unscaled_columns_that_it_can_handle_has_no_warning():
    x, y = houses()
    assert train(dataset(x, y > 300_000), algorithm="logistic", **RAW).codes == []


def test_gradient_ascent_with_too_long_a_step_fails():
    x, _ = houses()
    params = {"solver": "gradient", "learning_rate": 1e4, "max_iterations": 200, "penalty": "none"}
    with pytest.raises(Invalid, match="learning_rate"):
        train(dataset(x, np.arange(120) % 2), algorithm="logistic", params=params)


def test_a_weight_for_an_unknown_class_suggests_the_nearest():
    data = dataset(np.arange(6)[:, None], ["spam", "ham"] * 3)
    with pytest.raises(Invalid, match="Did you mean 'spam'"):
        train(data, algorithm="logistic", params={"class_weight": {"Spam": 2}})
