import pickle
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPClassifier
from torch import nn

from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.common.errors import Invalid
from modelkiln.training.core.splits import hold_out
from support.fits import dataset, train

ACTIVATIONS = get_args(Mlp.model_fields["activation"].annotation)
XOR, XOR_Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
IRIS = load_iris()


def mlp(x, y, *, params=None, **fields):
    return train(dataset(x, y), algorithm="mlp", params=params or {}, **fields)


def noise(rows=300, columns=20):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, columns)), rng.integers(2, size=rows)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("copies", [1, 30])
def test_stopping_on_loss_solves_xor_under_every_seed(copies, seed):
    model = mlp(np.tile(XOR, (copies, 1)), np.tile(XOR_Y, copies), test_size=0, seed=seed)
    assert model.run(dataset(XOR))["probabilities"][range(4), XOR_Y].min() > 0.95
    assert (model.details["validation_loss"] is None) == (copies == 1)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_but_the_identity_solves_xor(activation):
    params = {"activation": activation, "hidden": [16], "epochs": 400, "learning_rate": 0.03}
    model = mlp(XOR, XOR_Y, params=params, test_size=0)
    right = model.run(dataset(XOR))["probabilities"][range(4), XOR_Y]
    assert right == pytest.approx([0.5 if activation == "identity" else 1] * 4, abs=0.05)


@pytest.mark.parametrize(
    ("activation", "formula"),
    {
        "identity": lambda z: z,
        "logistic": expit,
        "tanh": np.tanh,
        "arctan": np.arctan,
        "relu": lambda z: np.where(z > 0, z, 0),
        "prelu": lambda z: np.where(z > 0, z, z / 4),
        "elu": lambda z: np.where(z > 0, z, np.exp(z) - 1),
        "softplus": lambda z: np.log(1 + np.exp(z)),
    }.items(),
)
def test_the_graph_applies_the_activation_that_was_named(activation, formula):
    x = np.linspace(-1, 1, 40)[:, None]
    params = {"activation": activation, "hidden": [1], "epochs": 1, "learning_rate": 1e-9}
    model = mlp(x, x[:, 0], params=params, test_size=0)
    unit = formula(model.pipeline["hidden_1"][:2].transform(model.pipeline[:2].transform(x := 9 * x)))
    found = model.predict(x)
    np.testing.assert_allclose(
        LinearRegression().fit(unit, found).predict(unit), found, atol=1e-4 * found.std()
    )


def test_the_pickle_is_a_stock_pipeline_with_the_graphs_answers():
    cases = [(name, IRIS.target_names[IRIS.target]) for name in ACTIVATIONS]
    cases += [("prelu", IRIS.target == 1), ("elu", 1e6 + IRIS.data[:, 0] ** 2)]
    models = [
        mlp(IRIS.data, y, params={"activation": name, "epochs": 5, "dropout": 0.1}) for name, y in cases
    ]
    script = """
import pickle, sys
sys.modules["modelkiln"] = None
files, x = pickle.load(sys.stdin.buffer)
models = map(pickle.loads, files)
pickle.dump([(m.predict(x), getattr(m, "predict_proba", m.predict)(x)) for m in models], sys.stdout.buffer)
assert "torch" not in sys.modules
"""
    work = pickle.dumps(([model.artifacts.pickle for model in models], IRIS.data))
    answers = pickle.loads(subprocess.check_output([sys.executable, "-W", "error", "-c", script], input=work))
    for model, (labels, numbers) in zip(models, answers, strict=True):
        expected = model.run(dataset(IRIS.data))
        np.testing.assert_allclose(numbers, expected.get("probabilities", expected["prediction"]), 0, 1e-4)
        assert not model.classes or labels.tolist() == expected["prediction"].tolist()


def test_the_identity_finds_the_least_squares_line():
    x, _ = noise(columns=3)
    y = x @ [1, -2, 0.5] + np.random.default_rng(1).normal(size=300)
    model = mlp(x, y, params={"activation": "identity", "validation_size": 0}, test_size=0)
    np.testing.assert_allclose(model.predict(x), LinearRegression().fit(x, y).predict(x), atol=0.1)


def test_it_reads_digits_as_well_as_scikit_learns():
    digits = load_digits()
    x, y = digits.images, digits.target
    model = train(dataset(x[::2], y[::2]), dataset(x[1::2], y[1::2]), algorithm="mlp")
    theirs = MLPClassifier(learning_rate_init=0.01, random_state=0).fit(digits.data[::2] / 16, y[::2])
    assert model.metrics.test["accuracy"] >= theirs.score(digits.data[1::2] / 16, y[1::2]) - 0.015
    assert model.details["n_parameters"] == 65 * 128 + 129 * 64 + 65 * 10
    assert model.codes == []


def test_a_curve_in_awkward_units_is_fitted_without_scaling():
    t = np.random.default_rng(0).uniform(-3, 3, (500, 1))
    model = mlp(1.7e9 + 1e5 * t, 1e9 + np.sin(2 * t[:, 0]), preprocess={"scale": "none"})
    assert model.metrics.test["r2"] > 0.99


def test_noise_stops_it_early_and_the_best_epoch_is_kept():
    x, y = noise()
    stopped = mlp(x, y, params={"patience": 30})
    losses = [point["validation_loss"] for point in stopped.history]
    assert [point["epoch"] for point in stopped.history] == list(range(1, stopped.details["epochs"] + 1))
    assert stopped.details["epochs"] <= stopped.details["best_epoch"] + 30
    assert stopped.details["validation_loss"] == min(losses) == losses[stopped.details["best_epoch"] - 1]
    assert stopped.history[-1]["loss"] < 0.05
    shorter = mlp(x, y, params={"epochs": stopped.details["best_epoch"]})
    assert np.array_equal(shorter.run(dataset(x))["scores"], stopped.run(dataset(x))["scores"])


def test_a_freak_row_among_those_to_stop_by_does_not_end_the_fit():
    x, _ = noise(rows=500, columns=2)
    y = x.sum(axis=1)
    _, watched = hold_out(np.zeros(500, int), 0.1, seed=0)
    x[watched[0], 0] = 300
    model, ordinary = mlp(x, y, test_size=0), x[:, 0] < 300
    assert np.std((model.predict(x) - y)[ordinary]) < 0.2


def test_running_out_of_epochs_is_reported():
    assert "not_converged" in mlp(*make_moons(200, noise=0.1, random_state=0), params={"epochs": 2}).codes


def test_class_weights_move_the_odds():
    x, y = np.arange(400)[:, None] % 2, (np.arange(400) < 80).astype(int)

    def share(weights):
        model = mlp(x, y, params={"class_weight": weights, "hidden": [4], "validation_size": 0}, test_size=0)
        return model.run(dataset(x))["probabilities"][:, 1].mean()

    assert [share(None), share("balanced"), share({"1": 16})] == pytest.approx([0.2, 0.5, 0.8], abs=0.05)


@pytest.mark.parametrize("rate", [1e3, 1e12])
def test_a_fit_that_diverges_fails_and_says_so(rate):
    with pytest.raises(Invalid, match="learning_rate") as error:
        mlp(*noise(), params={"learning_rate": rate})
    assert error.value.code == "diverged"


def test_a_time_limit_publishes_what_there_is():
    model = mlp(*noise(), params={"epochs": 1_000_000, "patience": 1_000_000}, time_limit=1e-9)
    assert "time_limit" in model.codes
    assert model.parity.passed


def test_the_rows_to_stop_by_are_of_other_groups():
    x, y = noise(rows=60)
    data = dataset(np.repeat(x, 10, axis=0), np.repeat(y, 10), person=np.arange(600) // 10)
    common = {"algorithm": "mlp", "params": {"epochs": 15, "validation_size": 0.3}, "test_size": 0}
    leaked, honest = train(data, ignore=["person"], **common), train(data, group_by="person", **common)
    assert leaked.details["validation_loss"] < 0.1
    assert honest.details["validation_loss"] > 0.5


def test_self_training_learns_from_unlabelled_rows():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    x = rng.normal(size=(200, 60)) + 0.6 * y[:, None]
    labels = np.where(np.arange(200) < 8, y, np.nan)
    without, with_it = (
        np.mean(mlp(x, labels, params={"self_training": on, "epochs": 10}, test_size=0).predict(x) == y)
        for on in (False, True)
    )
    assert with_it >= max(without + 0.05, 0.9)


def test_the_newest_of_ordered_rows_are_learned_too():
    day = np.arange(300)
    promotion = (day >= 275) & (day % 2 == 0)
    x = np.random.default_rng(0).normal(size=300)
    data = dataset(y=x + 2 * promotion, price=x, promotion=promotion, day=day)
    model = train(data, algorithm="mlp", order_by="day", test_size=0)
    errors = model.run(data)["prediction"] - (x + 2 * promotion)
    assert np.abs(errors[promotion]).mean() < 0.5


def test_dropout_stays_on_while_the_newest_rows_are_learned(monkeypatch):
    dropped, forward = [], nn.Dropout.forward

    def recording(layer, x):
        if torch.is_grad_enabled():
            dropped.append(layer.training)
        return forward(layer, x)

    monkeypatch.setattr(nn.Dropout, "forward", recording)
    data, params = dataset(*noise(rows=200), day=np.arange(200)), {"dropout": 0.5, "hidden": [4], "epochs": 1}
    train(data, algorithm="mlp", params=params, order_by="day", test_size=0)
    assert dropped == [True] * (180 // 32 + 200 // 32)
