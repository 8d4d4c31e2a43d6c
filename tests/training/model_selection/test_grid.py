import threading

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_circles
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from modelkiln.models.catalog import CATALOG
from modelkiln.models.catalog.base import SUPERVISED, Size
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.training.algorithms.linear import logistic
from support.fits import dataset, plan, record_problems, train

IRIS = dataset(*load_iris(return_X_y=True))


def test_leave_one_out_equals_the_librarys_with_its_scaler_refitted():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(25, 3))
    y = x @ [1, 2, 3] + rng.normal(size=25)
    tune = {"grid": {"ridge": [30, 3, 0.3]}, "folds": "loo"}
    model = train(dataset(x, y), algorithm="least_squares", tune=tune)
    expected = [
        np.std(
            y - cross_val_predict(make_pipeline(StandardScaler(), Ridge(ridge)), x, y, cv=LeaveOneOut()),
            mean=0,
        )
        for ridge in tune["grid"]["ridge"]
    ]
    assert [point.validation for point in model.metrics.tuning.trials] == pytest.approx(expected)
    assert model.params["ridge"] == tune["grid"]["ridge"][np.argmin(expected)]
    assert model.metrics.validation["rmse"] == pytest.approx(min(expected))


def test_the_curve_of_a_polynomial_shows_underfit_and_overfit():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (40, 1))
    data = dataset(x, x[:, 0] ** 3 - 2 * x[:, 0] + rng.normal(scale=0.3, size=40))
    model = train(data, algorithm="least_squares", tune={"grid": {"preprocess.polynomial": [1, 3, 15]}})
    line, cubic, wild = model.metrics.tuning.curves["preprocess.polynomial"]
    assert line.train > cubic.train > wild.train
    assert cubic.validation < min(line.validation, wild.validation)
    assert model.metrics.tuning.best == {"preprocess.polynomial": 3}
    assert list(model.details["coefficients"]) == ["x0", "x0^2", "x0^3"]


def test_the_test_rows_play_no_part():
    x, y = make_circles(160, noise=0.15, factor=0.5, random_state=0)
    first, second = (
        train(
            dataset(x[:100], y[:100]),
            dataset(x[100:] * stretch, labels),
            algorithm="svm",
            tune={},
            metric="accuracy",
        )
        for stretch, labels in ((1, y[100:]), (50, 1 - y[100:]))
    )
    assert first.metrics.tuning == second.metrics.tuning
    assert first.predict(x).tolist() == second.predict(x).tolist()
    assert first.metrics.test["accuracy"] > 0.85
    assert first.metrics.validation["log_loss"] is None  # its trials were not calibrated


def test_the_own_space_leaves_alone_what_params_sets():
    tuning = train(IRIS, algorithm="svm", params={"C": 3}, tune={}, metric="log_loss").metrics.tuning
    assert list(tuning.best) == ["gamma"]
    assert min(point.validation for point in tuning.trials) < 0.3


def test_folds_run_at_once_and_give_what_one_thread_gives(monkeypatch):
    fields = {"algorithm": "logistic", "tune": {"folds": 2}}
    alone, honest, meeting = train(IRIS, **fields), logistic.train, threading.Barrier(2, timeout=60)

    def together(params, problem):
        if threading.current_thread() is not threading.main_thread():
            meeting.wait()
            met.append(params.C)
        return honest(params, problem)

    met = []
    monkeypatch.setattr(logistic, "train", together)
    assert train(IRIS, threads=2, **fields).artifacts.onnx == alone.artifacts.onnx
    assert len(met) == 2 * len(alone.metrics.tuning.trials)


def test_a_setting_that_diverges_loses_and_says_why():
    x = np.linspace(0, 1, 40)[:, None]
    fields = {"data": dataset(x, 2 * x[:, 0]), "algorithm": "lms"}
    wild, tame = train(**fields, tune={"grid": {"learning_rate": [50, 0.5]}}).metrics.tuning.trials
    assert (wild.validation, "diverged" in wild.error, tame.validation < 1e-4) == (None, True, True)
    with pytest.raises(Invalid, match="diverged"):
        train(**fields, tune={"grid": {"learning_rate": [50]}})


def test_out_of_time_the_likeliest_setting_is_published_with_a_warning(monkeypatch):
    problems = record_problems(monkeypatch)
    model = train(IRIS, algorithm="logistic", tune={}, time_limit=1e-9)
    assert (model.params["C"], len(problems), model.metrics.validation) == (1, 1, None)
    assert "time_limit" in model.codes


@pytest.mark.parametrize("kind", [kind for kind in CATALOG.values() if {*kind.tasks} & {*SUPERVISED}])
def test_every_search_space_is_valid(kind):
    for task in {*kind.tasks} & {*SUPERVISED}:
        size = Size(500, 10, 3 * (task == "classification"))
        for candidate in Candidate(kind(), Preprocess()).combinations(kind().search_space(size)):
            candidate.entry.check(size)
            assert candidate.entry.seconds(size) > 0


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tune": {"grid": {"c": [1]}}}, "`tune.grid`: unknown field 'c'. Did you mean 'C'"),
        ({"tune": {"grid": {"C": [1, -1]}}}, "`tune.grid.C`: Input should be greater than 0"),
        ({"tune": {"grid": {"C": []}}}, "at least 1 item"),
        ({"tune": {"grid": {"C": 1}}}, "valid list"),
        ({"tune": {"grid": {"preprocess.pca": [2, 5]}}}, "at most 4 components"),
        ({"tune": {"grid": {"C": [1] * 30, "tolerance": [1] * 30}}}, "900 combinations"),
        ({"tune": {"folds": 1}}, 'from 2 to 100, or "loo"'),
        ({"tune": {}, "algorithm": "pca"}, "makes none"),
        ({"tune": {"grid": {"C": [1]}}, "algorithm": "auto"}, "Name it as `algorithm`"),
        ({"tune": {"folds": "loo"}, "data": dataset(np.arange(3000)[:, None], [0, 1] * 1500)}, "2,400 fits"),
    ],
)
def test_a_wrong_search_is_refused_before_it_is_queued(fields, words):
    with pytest.raises(Invalid) as caught:
        plan(**{"data": IRIS, "algorithm": "logistic"} | fields)
    assert words in caught.value.detail


def test_without_a_time_limit_no_trial_has_a_deadline(monkeypatch):
    problems = record_problems(monkeypatch)
    train(IRIS, algorithm="logistic", tune={"grid": {"C": [1, 2]}})
    assert {problem.monitor.deadline for problem in problems} == {np.inf}
