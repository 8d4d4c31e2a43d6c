"""A weight is that many rows."""

import numpy as np
import pytest

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.errors import Invalid
from modelkiln.models.dataset.table import Column
from modelkiln.models.jobs.task import Target, make_task
from support.fits import dataset, plan, train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) * [1, 10, 0.1] + [0, 5, 0]
NUMBER = X[:, 0] + np.sin(X[:, 1] / 5) + 0.3 * RNG.normal(size=60)
LABEL = np.where(NUMBER > 0.5, "high", "low")
WEIGHTS = np.where(X[:, 0] > 0, 4, 1) * RNG.integers(0, 3, 60)
REPEATED = np.repeat(np.arange(60), WEIGHTS)
GAPPED = np.where(np.arange(60)[:, None] == [1, 2, 3], np.nan, X)


@pytest.mark.parametrize(
    ("y", "algorithm", "params", "tolerance"),
    [
        (NUMBER, "least_squares", {"ridge": 30}, 1e-9),
        (NUMBER, "lms", {"tolerance": 1e-9}, 1e-6),
        (NUMBER, "kernel_ridge", {"ridge": 1}, 1e-8),
        (NUMBER, "kernel_ridge", {"ridge": 1, "exact": False}, 1e-5),
        (NUMBER, "svm", {}, 0.01),
        (NUMBER, "svm", {"kernel": "linear", "exact": False}, 0.01),
        (NUMBER, "rvm", {}, 1e-4),
        (LABEL, "logistic", {"C": 0.1, "class_weight": "balanced"}, 1e-4),
        (LABEL, "logistic", {"C": 0.1, "solver": "gradient"}, 1e-4),
        (LABEL, "naive_bayes", {}, 1e-6),
        (LABEL, "svm", {}, 0.01),
        (LABEL, "rvm", {}, 1e-3),
        (None, "pca", {"whiten": True}, 1e-8),
    ],
)
def test_weights_give_the_model_of_repeated_rows(y, algorithm, params, tolerance):
    common = {"algorithm": algorithm, "params": params, "test_size": 0}
    weighted = train(dataset(GAPPED, y, w=WEIGHTS), weight="w", **common)
    repeated = train(dataset(GAPPED[REPEATED], None if y is None else y[REPEATED]), **common)
    assert [column.name for column in weighted.signature.inputs] == ["x0", "x1", "x2"]
    found, expected = weighted.run(dataset(X)), repeated.run(dataset(X))
    name = next(name for name in ("projection", "scores", "prediction") if name in found)
    assert found[name] == pytest.approx(expected[name], abs=tolerance)
    for metric in {"rmse", "accuracy", "reconstruction_rmse"} & repeated.metrics.train.keys():
        assert weighted.metrics.train[metric] == pytest.approx(repeated.metrics.train[metric], abs=tolerance)


@pytest.mark.parametrize(
    ("algorithm", "params", "labels"),
    [
        ("mlp", {"epochs": 30, "hidden": [8], "learning_rate": 0.02}, False),
        ("mlp", {"epochs": 30, "hidden": [8], "learning_rate": 0.02}, True),
        ("perceptron", {"epochs": 20}, True),
        ("lms", {"mode": "stochastic", "epochs": 20}, False),
    ],
)
def test_an_iterative_fit_follows_the_heavy_rows(algorithm, params, labels):
    x, heavy = np.linspace(-1, 1, 200), np.arange(200) % 3 == 0
    y = np.where(heavy, x, -x)
    data = dataset(x[:, None], y > 0 if labels else y, w=np.where(heavy, 50, 1))
    fitted = train(data, algorithm=algorithm, params=params, weight="w", test_size=0)
    assert fitted.predict([[-0.8], [0.8]]) * 1.0 == pytest.approx([0, 1] if labels else [-0.8, 0.8], abs=0.25)


@pytest.mark.parametrize("classes", [[], ["a", "b"], ["a", "b", "c"]])
def test_metrics_and_baselines_are_those_of_repeated_rows(classes):
    rng, task = np.random.default_rng(1), make_task("classification" if classes else "regression", classes)
    weights = rng.integers(1, 5, 50)
    rows = np.repeat(np.arange(50), weights)
    if classes:  # rounded, so that some rows tie
        y, name = rng.integers(len(classes), size=50), "probabilities"
        answers = rng.dirichlet(np.ones(len(classes)), 50).round(1)
    else:
        y, name, answers = rng.normal(size=50), "prediction", rng.normal(size=50)
    weighted, repeated = Target(task, y, weights.astype(float)), Target(task, y[rows])
    for found, expected in (
        (weighted.evaluate({name: answers}), repeated.evaluate({name: answers[rows]})),
        (task.baseline(weighted, weighted), task.baseline(repeated, repeated)),
    ):
        assert [found[m.name] for m in task.metrics] == pytest.approx(
            [expected[m.name] for m in task.metrics]
        )
        assert found["effective_rows"] < found["rows"] == 50


def test_preprocessing_counts_rows_by_their_weight():
    texts = np.array([f"{a} {b}" for a, b in zip(LABEL, ["red", "green", "blue"] * 20, strict=True)], object)

    def fit(rows, **fields):
        data = dataset(GAPPED[rows], NUMBER[rows], w=WEIGHTS[rows])
        data.columns.append(Column("note", "text", texts[rows]))
        steps, features = {"pca": 4, "polynomial": 2}, ["x0", "x1", "x2", "note"]
        fields |= {"preprocess": steps, "features": features, "params": {"ridge": 10}, "test_size": 0}
        return train(data, algorithm="least_squares", **fields)

    weighted, repeated = fit(slice(None), weight="w"), fit(REPEATED)
    assert weighted.details["coefficients"] == pytest.approx(repeated.details["coefficients"])


def test_intervals_cover_their_share_of_the_weight():
    heavy = np.arange(4000) % 10 == 0
    errors, weights = np.random.default_rng(0).normal(size=4000) * np.where(heavy, 10, 1), 1.0 + 29 * heavy
    limit = Calibration.of(errors, np.zeros(4000), weights).limit(0.9)
    assert np.average(np.abs(errors) <= limit, weights=weights) == pytest.approx(0.9, abs=0.01)


def test_the_comparison_with_live_is_weighted():
    x, heavy = np.random.default_rng(0).normal(size=(2, 400, 1)), np.arange(400) % 4 == 0
    old, new = (dataset(each, np.where(heavy, 1, -1) * each[:, 0], w=1 + 49 * heavy) for each in x)
    live = train(old, algorithm="least_squares", ignore=["w"])
    retrained = train(new, algorithm="least_squares", weight="w", live=live)
    comparison = retrained.promotion.comparison
    assert comparison.better
    assert comparison.new == retrained.metrics.test["rmse"] < comparison.live / 2


def test_shares_are_scaled_so_that_a_penalty_does_not_outweigh_them():
    common = {"algorithm": "logistic", "test_size": 0}
    shares = train(dataset(X, LABEL, w=np.full(60, 1 / 60)), weight="w", **common)
    plain = train(dataset(X, LABEL), **common)
    assert shares.details["coefficients"] == pytest.approx(plain.details["coefficients"], rel=1e-4)
    assert "weights_scaled" in shares.codes


def test_a_test_dataset_may_lack_the_weights():
    fitted = train(dataset(X, NUMBER, w=WEIGHTS), dataset(X, NUMBER), algorithm="least_squares", weight="w")
    assert fitted.metrics.test["rmse"] == pytest.approx(np.sqrt(np.mean((fitted.predict(X) - NUMBER) ** 2)))
    assert "unweighted_test" in fitted.codes


@pytest.mark.parametrize(
    ("weights", "fields", "words"),
    [
        (np.r_[1, 1, -2, np.ones(57)], {}, "holds -2 in row 2"),
        (np.r_[1, np.nan, np.nan, np.ones(57)], {}, "has no number in row 1, and 1 more"),
        (np.zeros(60), {}, "is 0 in every row"),
        (np.full(60, np.nan), {}, "is empty"),
        (LABEL, {}, "is of type category"),
        (LABEL == "high", {}, "a single class"),
        (WEIGHTS, {"features": ["x0", "w"]}, "holds the weight"),
        (WEIGHTS, {"target": "w"}, "names the target"),
        (WEIGHTS, {"params": {"self_training": True}}, "cannot weigh rows"),
    ],
)
def test_bad_weights_are_refused(weights, fields, words):
    with pytest.raises(Invalid, match=words):
        train(dataset(X, LABEL, w=weights), algorithm="logistic", weight="w", **fields)


@pytest.mark.parametrize("name", [name for name, entry in CATALOG.items() if not entry.weighs_rows])
def test_an_algorithm_that_cannot_weigh_rows_says_so_before_any_fit(name):
    shape = {} if CATALOG[name]().feature_spec.takes_tables else {"image_shape": [1, X.shape[1]]}
    with pytest.raises(Invalid, match=f"`{name}` cannot weigh rows"):
        plan(dataset(X, NUMBER, w=WEIGHTS), algorithm=name, weight="w", **shape)
