"""Gradient boosting and random forests. Every job also checks its graph against the library's own answers."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from modelkiln.models.common.errors import Invalid
from modelkiln.models.dataset.table import Column, Dataset
from support.fits import dataset, plan, train

BOOSTING = {"algorithm": "gradient_boosting", "params": {"learning_rate": 0.3}}
FOREST = {"algorithm": "random_forest", "params": {"trees": 20}}
EXTRA = {"algorithm": "random_forest", "params": {"trees": 20, "extra_trees": True}}
each_kind = pytest.mark.parametrize("kind", [BOOSTING, FOREST, EXTRA], ids=["boosting", "forest", "extra"])


def with_params(kind, **params):
    return kind | {"params": kind["params"] | params}


def boost(data, **params):
    return train(data, **with_params(BOOSTING, **params), task="regression")


@each_kind
def test_they_split_on_gaps_categories_and_the_last_digit_of_a_timestamp(kind):
    rng = np.random.default_rng(0)
    t, x, town = 1.7e9 + rng.integers(20, size=800), rng.normal(size=800), rng.choice([*"abcdefg", ""], 800)
    t[::50], x[::5] = 0, np.nan  # centring cannot bring both 0 and the timestamps within float32
    y = 1.7e9 + 1.5 * (t > 1.7e9 + 9) * np.isin(town, ["a", "d", ""]) + 2 * np.isnan(x)
    model = train(dataset(y=y, t=t, size=x, town=town, noise=rng.normal(size=800)), **kind, task="regression")
    assert model.metrics.test["r2"] > 0.93
    shares = model.details["importances"]
    assert list(shares)[::3] == ["size", "noise"]
    assert sum(shares.values()) == pytest.approx(1)
    # Nor do a new category, or a gap where there was none, set the graph and the pickle apart.
    new = {"t": [np.nan, 1.7e9 + 10], "size": [0.0, np.nan], "town": ["a", "new"], "noise": [np.nan, 0.0]}
    rows = np.array([*zip(*new.values(), strict=True)], object)
    np.testing.assert_allclose(model.predict(**new) - 1.7e9, model.pipeline.predict(rows) - 1.7e9, atol=1e-5)


@each_kind
def test_they_learn_the_hour_and_the_weekday_also_before_1970(kind):
    hours = np.random.default_rng(0).integers(-5000, 5000, 800)
    y = np.where((hours % 24 < 8) | (hours // 24 % 7 == 2), "shut", "open")
    model = train(dataset(y=y, when=np.datetime64(0, "h") + hours), **kind)
    assert model.metrics.test["accuracy"] > 0.95


@each_kind
def test_they_classify_texts(kind):
    rng = np.random.default_rng(0)
    y = rng.choice(["cat", "dog", "owl"], 200)
    filler = [f"word{i}" for i in range(12)]
    texts = np.array([" ".join([label, *rng.choice(filler, 4)]) for label in y], object)
    data = Dataset([Column("note", "text", texts), Column("y", "category", y.astype(object))], label="y")
    model = train(data, **kind, features=["note"])
    assert model.metrics.test["accuracy"] > 0.95
    np.testing.assert_allclose(
        model.run(data)["probabilities"], model.pipeline.predict_proba(texts[:, None]), atol=1e-9
    )


@each_kind
@pytest.mark.parametrize("y", [[0.5, 2.5], ["a", "b", "c"], ["a"] * 39 + ["b"]], ids=["2", "3", "rare"])
def test_a_handful_of_rows_is_enough_to_fit(kind, y):
    rows = np.arange(len(y))
    x = np.where(rows == 0, np.nan, rows)
    assert train(dataset(y=y, size=x, z=rows % 2), **kind, test_size=0).parity.passed


@each_kind
def test_a_column_that_is_constant_in_a_fold_does_no_harm(kind):
    model = train(dataset(y=np.sqrt(np.arange(40)), size=np.arange(40) == 0), **kind, test_size=0)
    assert model.predict(size=[False]) == pytest.approx(4.2, abs=0.2)


def test_a_forest_takes_a_category_that_only_unlabelled_rows_have():
    town = ["a"] * 30 + ["b"] * 25 + ["z"]
    data = dataset(y=["yes"] * 20 + [""] * 10 + ["no"] * 15 + [""] * 11, town=town)
    model = train(data, **with_params(FOREST, self_training=True), test_size=0)
    assert model.details["self_training"]["adopted"] < 21
    found = model.run(data)["probabilities"]
    np.testing.assert_allclose(found, model.pipeline.predict_proba(np.array(town, object)[:, None]))


@each_kind
def test_mixed_features_have_their_gaps_filled_first(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = x[:, 0] * x[:, 1]
    x[:3, 0] = np.nan
    model = train(dataset(x, y, town=rng.choice(["a", "b"], 300)), **kind, preprocess={"polynomial": 2})
    assert next(iter(model.details["importances"])) == "x0*x1"


@pytest.mark.parametrize(
    "kind", [BOOSTING, with_params(FOREST, min_leaf_rows=50)], ids=["boosting", "forest"]
)
def test_class_weights_move_the_probabilities(kind):
    rng = np.random.default_rng(0)
    data = dataset(rng.normal(size=(600, 1)), np.where(rng.random(600) < 0.2, "rare", "usual"))
    model = train(data, **with_params(kind, class_weight="balanced"))
    assert model.run(data)["probabilities"][:, 0].mean() == pytest.approx(0.5, abs=0.06)


@each_kind
def test_the_time_limit_keeps_the_trees_so_far(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 30))
    model = train(dataset(x, x[:, 0]), **with_params(kind, trees=200, leaves=4), time_limit=1e-3)
    assert "time_limit" in model.codes
    assert 1 <= model.details["trees"] < 200


@pytest.mark.parametrize(
    ("params", "statistic"),
    [
        ({"loss": "squared"}, 1),
        ({"loss": "poisson"}, 1),
        ({"loss": "absolute"}, np.log(2)),
        ({"loss": "quantile", "quantile": 0.9}, np.log(10)),
    ],
)
def test_each_loss_finds_its_statistic_of_an_exponential(params, statistic):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=4000)
    model = boost(dataset(y=rng.exponential(1000 + 4000 * x), size=x), **params)
    found = model.predict(size=[0, 1])
    np.testing.assert_allclose(found, statistic * np.array([1000, 5000]), rtol=0.15)
    np.testing.assert_allclose(model.pipeline.predict([[0], [1]]), found)
    assert not {"no_better_than_baseline", "underfit"} & set(model.codes)


def test_it_stops_where_the_held_out_loss_was_lowest():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    data = dataset(x, x[:, 0] + rng.normal(size=400))
    model = boost(data)
    best = min(model.history, key=lambda point: point["validation_loss"])
    assert (model.details["trees"], model.details["validation_loss"]) == tuple(best.values())
    assert model.history[-1]["epoch"] == best["epoch"] + 10
    unstopped = boost(data, trees=150, early_stopping=False)
    assert (unstopped.details["trees"], unstopped.details["validation_loss"]) == (150, None)
    assert model.metrics.test["rmse"] < unstopped.metrics.test["rmse"]


@pytest.mark.parametrize("kind", [with_params(BOOSTING, leaves=4), FOREST], ids=["boosting", "forest"])
def test_the_threads_change_no_answer(kind, monkeypatch):
    monkeypatch.setattr("modelkiln.training.algorithms.trees.gradient_boosting.MIN_THREADED_PRODUCTS", 0)
    x = np.random.default_rng(0).normal(size=(3000, 4))
    data, answers = dataset(x, x[:, 0] * x[:, 1]), []
    for threads in 1, 2:
        with threadpool_limits(threads):
            answers.append(train(data, **with_params(kind, trees=4)).predict(x))
    np.testing.assert_array_equal(*answers)


@each_kind
def test_rows_count_by_their_weight(kind):
    rng = np.random.default_rng(0)
    size, heavy = rng.integers(2, size=1000), rng.random(1000) < 0.5
    data = dataset(y=10.0 * size + heavy, size=size, w=np.where(heavy, 9e-9, 1e-9))
    model = train(data, **kind, weight="w", task="regression")
    np.testing.assert_allclose(model.predict(size=[0, 1]), [0.9, 10.9], atol=0.05)


@each_kind
def test_several_targets_by_a_hundred_categories(kind):
    rng = np.random.default_rng(0)
    street = rng.integers(100, size=1000)
    a, b = rng.normal(size=(2, 100))[:, street]
    data = dataset(a=a, b=1000 * b, street=street.astype(str))
    model = train(data, **with_params(kind, trees=20), target=["a", "b"])
    assert model.metrics.test["r2"] > 0.9
    assert model.predict(street=["7", "new"]).shape == (2, 2)


def test_monotone_columns_move_the_answer_one_way_only():
    rng = np.random.default_rng(0)
    x, days = rng.uniform(0, 10, 600), rng.integers(400, size=600)
    y = 2 * np.sin(2 * x) - x + days / 50 + 3 * (days % 7 == 0)
    x[::20] = np.nan
    epoch = np.datetime64(0, "D")
    model = boost(dataset(y=y, size=x, day=epoch + days), monotone={"size": "decreasing", "day": 1})
    along_x = model.predict(size=np.linspace(0, 10, 400), day=np.full(400, epoch + 100))
    along_days = model.predict(size=np.full(400, 5), day=epoch + np.arange(400))
    assert np.diff(along_x).max() <= 0 <= np.diff(along_days).min()
    assert min(np.ptp(along_x), np.ptp(along_days)) > 5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"params": {"monotone": {"sizes": 1}}}, "Did you mean 'size'"),
        ({"params": {"monotone": {"town": 1}}}, "has no order"),
        ({"params": {"monotone": {"size": "up"}}}, "`increasing` or 1"),
        ({"params": {"monotone": {"size": 1}}, "preprocess": {"pca": 1}}, "own columns"),
        ({"params": {"monotone": {"size": 1}, "loss": "absolute"}}, "`squared` or `poisson`"),
        ({"params": {"monotone": {"size": 1}}, "target": "town"}, "there are 3"),
        ({"params": {"loss": "poisson"}, "target": "town"}, "is for regression"),
        ({"params": {"quantile": 0.9}}, "needs `params.loss`"),
        ({"params": {"trees": 1_000_000}}, "leaves in all"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(fields, message):
    data = dataset(y=np.linspace(0, 1, 90), size=np.sqrt(np.arange(90)), town=[*"abc"] * 30)
    with pytest.raises(Invalid, match=message):
        plan(data, algorithm="gradient_boosting", **fields)


def test_poisson_refuses_a_negative_target():
    with pytest.raises(Invalid, match="never below zero"):
        boost(dataset(y=np.linspace(-1, 1, 50), size=np.sqrt(np.arange(50))), loss="poisson")
