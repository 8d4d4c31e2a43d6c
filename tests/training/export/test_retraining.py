"""Which retrained versions go live by default."""

from dataclasses import replace

import numpy as np
import pytest

from modelkiln.models.dataset.table import Column
from modelkiln.models.jobs.promotion import what_would_break
from support.fits import dataset, train

LOGISTIC, LINEAR = {"algorithm": "logistic"}, {"algorithm": "least_squares"}


def churn(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.where(x @ [2, 1, 0] + rng.logistic(size=rows) > 1.5, "Yes", "No")


def prices(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, x @ [3, 1, 0] + rng.normal(size=rows)


@pytest.fixture(scope="module")
def live():
    return train(dataset(*churn(2000)), **LOGISTIC)


@pytest.mark.parametrize("seed", range(1, 11))
def test_an_ordinary_retraining_goes_live_and_shuffled_labels_do_not(live, seed):
    assert train(dataset(*churn(2000, seed % 2 * seed)), live=live, seed=seed, **LOGISTIC).promotion.promoted
    x, y = churn(2000)
    shuffled = train(dataset(x, np.random.default_rng(seed).permutation(y)), live=live, **LOGISTIC).promotion
    assert not shuffled.promoted
    assert "not clearly better than its baseline" in shuffled.reason


def test_a_shuffled_quantity_is_held_back_unless_the_live_version_was_as_bad():
    x, y = prices(300)
    noise = dataset(x, np.random.default_rng(0).permutation(y))
    assert not train(noise, live=train(dataset(x, y), **LINEAR), **LINEAR).promotion.promoted
    assert train(noise, live=train(noise, **LINEAR), **LINEAR).promotion.promoted


def test_other_classes_are_not_compatible(live):
    x, y = churn(2000)
    renamed = dataset(x, np.where(y == "Yes", "churned", "stayed"))
    promotion = train(renamed, live=live, promote="if_compatible", **LOGISTIC).promotion
    assert not promotion.promoted
    assert "its classes are 'churned', 'stayed', not 'No', 'Yes'" in promotion.reason


def test_a_cut_off_export_is_held_back(live):
    x, y = churn(2000)
    promotion = train(dataset(x[:300], y[:300]), live=live, **LOGISTIC).promotion
    assert (promotion.promoted, "from 240 rows and the live version from 1,600" in promotion.reason) == (
        False,
        True,
    )
    assert train(dataset(x[:300], y[:300]), live=live, promote="if_compatible", **LOGISTIC).promotion.promoted
    # With enough new rows to compare on, the comparison decides.
    assert train(dataset(*churn(300, seed=1)), live=live, **LOGISTIC).promotion.promoted


@pytest.mark.parametrize("metric", ["log_loss", "accuracy", "balanced_accuracy", "f1_macro"])
def test_an_evidently_worse_version_is_held_back(live, metric):
    promotion = train(
        dataset(*churn(2000)), live=live, params={"C": 1e-4}, metric=metric, **LOGISTIC
    ).promotion
    assert (promotion.promoted, promotion.comparison.worse, promotion.comparison.rows) == (False, True, 400)


@pytest.mark.parametrize("metric", ["rmse", "mae", "r2"])
def test_two_exact_fits_tie_and_a_stiff_one_loses(metric):
    x = prices(200)[0]
    data = dataset(x, x @ [3, 1, 2])
    exact = train(data, **LINEAR)
    assert train(data, live=exact, params={"ridge": 1e-7}, metric=metric, **LINEAR).promotion.promoted
    assert not train(data, live=exact, params={"ridge": 100}, metric=metric, **LINEAR).promotion.promoted


def test_after_a_refit_only_a_fit_that_learned_as_late_is_compared():
    x, y = prices(1000)
    day = np.datetime64("2020-01-01") + np.arange(1000)

    def until(rows, **fields):
        return train(dataset(x[:rows], y[:rows], day=day[:rows]), **LINEAR, **fields)

    stiff = {"params": {"ridge": 1000}}
    as_late = until(1000, live=until(800), **stiff).promotion
    assert (as_late.promoted, as_late.comparison.rows) == (False, 200)
    for later in until(801), until(900, shuffle=True):
        promotion = until(1000, live=later, **stiff).promotion
        assert (promotion.promoted, promotion.comparison) == (True, None)
    assert "from 200 rows and the live version from 1,000" in until(200, live=until(1000)).promotion.reason
    assert until(600, live=until(1000)).warning("ends_before_live").level == "serious"
    assert "ends_before_live" not in until(1000, live=until(1000)).codes


@pytest.mark.parametrize("algorithm", ["least_squares", "kernel_ridge", "auto"])
@pytest.mark.parametrize("way", ["constant", "empty", "absent", "ignored"])
def test_a_version_that_needs_fewer_columns_takes_the_live_inputs(algorithm, way):
    x = prices(60)[0]
    shop, y = np.array(["a", "b"] * 30), x @ [3, 0, 1]
    first = train(dataset(x, y, shop=shop), **LINEAR)
    changed = {
        "constant": {"x1": np.ones(60), "shop": np.full(60, "a")},
        "empty": {"x1": np.full(60, np.nan), "shop": np.full(60, "")},
        "absent": {},
        "ignored": {"x1": x[:, 1], "shop": shop},
    }[way]
    fields = {"ignore": ["x1", "shop"]} if way == "ignored" else {}
    data = dataset(y=y, x2=x[:, 2], x0=x[:, 0], **changed)
    model = train(data, live=first, algorithm=algorithm, promote="if_compatible", **fields)
    assert model.promotion.promoted
    assert [(c.name, c.unused) for c in model.signature.inputs] == [
        ("x0", False),
        ("x1", True),
        ("x2", False),
        ("shop", True),
    ]
    alone = train(data, algorithm=algorithm, **fields).predict(x)
    wild = {"numbers": x * [1, 1e6, 1], "strings": np.full((60, 1), "new", object)}
    assert model.runtime.run(wild)["prediction"] == pytest.approx(alone)
    assert model.pipeline.predict(np.c_[wild["numbers"].astype(object), wild["strings"]]) == pytest.approx(
        alone
    )


def test_a_projection_keeps_a_column_that_is_constant_this_time():
    x = prices(60)[0]
    first = train(dataset(x), algorithm="pca", params={"components": 2})
    model = train(dataset(x * [1, 0, 1]), live=first, algorithm="pca", params={"components": 2})
    assert (model.promotion.promoted, len(model.signature.inputs)) == (True, 3)


def test_an_export_that_lost_a_telling_column_is_held_back_and_an_idle_one_is_not_missed():
    x, y = prices(500)
    first = train(dataset(x, y), **LINEAR)
    assert train(dataset(x[:, :2], y), live=first, **LINEAR).promotion.promoted
    promotion = train(dataset(x * [np.nan, 1, 1], y), live=first, **LINEAR).promotion
    assert (promotion.promoted, promotion.comparison.lacking) == (False, ["x0"])
    forced = train(dataset(x[:, :2], y), live=first, promote="always", **LINEAR)
    assert len(forced.signature.inputs) == 2


def test_an_operation_that_only_the_winner_of_auto_had_does_not_count(live):
    bayes = train(dataset(*churn(200)), algorithm="naive_bayes").artifacts.manifest
    assert what_would_break(live.artifacts.manifest, bayes) == "it cannot sample"
    bayes.lineage.request["algorithm"] = "auto"
    assert what_would_break(live.artifacts.manifest, bayes) is None


def messages(telling):
    rng = np.random.default_rng(0)
    y = np.array(["ham", "spam"])[np.arange(200) % 2]
    cues = np.where(y == "spam", "prize", "dinner") if telling else rng.choice(["prize", "dinner"], 200)
    texts = [f"{cue} word{rng.integers(40)} word{rng.integers(40)}" for cue in cues]
    data = dataset(y=y, hour=rng.integers(24, size=200), channel=rng.choice(["sms", "mail"], 200))
    return replace(data, columns=[Column("message", "text", np.array(texts, object)), *data.columns])


@pytest.mark.parametrize("algorithm", ["logistic", "auto"])
def test_free_text_is_used_where_it_improves_validation(algorithm):
    model = train(messages(telling=True), algorithm=algorithm)
    assert (model.metrics.test["accuracy"], model.warning("text_used").column) == (1, "message")


def test_free_text_that_says_nothing_is_left_out_and_a_retraining_adds_none():
    first = train(messages(telling=False), **LOGISTIC)
    assert [column.name for column in first.signature.inputs] == ["hour", "channel"]
    assert "did not improve validation" in first.warning("column_left_out").message
    again = train(messages(telling=True), live=first, **LOGISTIC)
    assert again.signature.inputs == first.signature.inputs
    assert "the live version does not take" in again.warning("column_left_out").message
    named = train(messages(telling=True), live=first, features=["message", "hour"], **LOGISTIC)
    assert named.metrics.test["accuracy"] == 1


def test_free_text_that_stops_helping_stays_an_input():
    first = train(messages(telling=True), **LOGISTIC)
    again = train(messages(telling=False), live=first, promote="if_compatible", **LOGISTIC)
    assert (again.promotion.promoted, again.signature.inputs[0].unused) == (True, True)
