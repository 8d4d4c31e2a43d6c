"""Thousands of categories, skewed numbers and the logarithm of a target."""

import numpy as np
import pytest

from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input, Signature
from modelkiln.models.catalog.linear import LeastSquares
from modelkiln.models.common.errors import Invalid
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.core.splits import Splitter
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.fitting.shapes import applicable
from support.fits import dataset, plan, train

ALL = {"target_encoding": True, "log_skewed": True, "log_target": True}
SIGNATURE = Signature(inputs=[Input(name="area", type="number"), Input(name="shop", type="category")])


def sales(rows, shops, seed=0):
    rng = np.random.default_rng(seed)
    shop, area = rng.integers(shops, size=rows), rng.lognormal(4, 0.7, rows)
    level = np.random.default_rng(9).normal(0, 0.5, shops)
    mean = 30 * np.exp(level[shop]) * area**0.8
    return {"area": area, "shop": np.char.add("s", shop.astype(str))}, mean * rng.lognormal(-0.045, 0.3, rows)


def as_rows(columns, y, splitter=None):
    inputs = {NUMBERS: columns["area"][:, None], STRINGS: columns["shop"].astype(object)[:, None]}
    return Rows(inputs, Target(make_task("regression"), y), splitter or Splitter())


def effects(rows):
    candidate = Candidate(LeastSquares(), Preprocess(target_encoding=True, scale="none"))
    data = Fitter(SIGNATURE, 0, "cpu").prepare(candidate, rows, Monitor())
    assert data.features.names == ["area", "shop: effect"]
    return data.x[:, 1], data.features


def test_a_power_law_over_many_shops_is_found_and_its_mean_kept():
    (columns, y), (new, truth) = sales(8000, 1200), sales(20_000, 1200, seed=1)
    model = train(dataset(y=y, **columns), algorithm="least_squares", preprocess=ALL)
    slopes, predicted = model.details["coefficients"], model.predict(**new)
    assert sorted(slopes.values()) == pytest.approx([0.8, 1], abs=0.06)
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.02)
    assert np.std(np.log(predicted / truth)) < 0.36  # the noise alone is 0.3
    assert len(model.signature.strings[0].categories) > 1100
    assert "many_categories" not in model.codes

    odd = {"area": np.array([0, -5, np.nan, 1e200, 50]), "shop": np.array(["s1", "s2", "s3", "", "new"])}
    answers = model.predict(**odd)
    assert answers.min() >= 0
    assert answers.max() < 5 * y.max()
    assert model.pipeline.predict(np.array([*odd.values()], object).T) == pytest.approx(answers)


@pytest.mark.parametrize("split", ["random", "groups", "time"])
def test_a_row_is_encoded_without_its_own_target_its_groups_or_a_later_one(split):
    columns, y = sales(600, 50)
    units, row = np.arange(600) // 4, 400
    splitter = Splitter() if split == "random" else Splitter(units, ordered=split == "time")
    hidden = {"random": np.arange(600) == row, "groups": units == units[row], "time": units >= units[row]}
    before, _ = effects(as_rows(columns, y, splitter))
    after, _ = effects(as_rows(columns, np.where(hidden[split], 3 * y, y), splitter))
    assert before[row] != 0
    assert after[row] == pytest.approx(before[row], rel=1e-4)
    assert after != pytest.approx(before, rel=1e-4)


def test_a_category_of_one_row_is_treated_as_unseen():
    columns, y = sales(600, 50)
    columns["shop"][0], y[0] = "only", 5 * y[0]
    _, features = effects(as_rows(columns, y))
    asked = as_rows({"area": np.ones(3), "shop": np.array(["only", "unseen", "s1"])}, np.zeros(3))
    only, unseen, known = features.transform(asked.inputs)[:, 1]
    assert only == unseen != known
    assert "only" not in features.target_encoded["shop"]


def test_categories_that_lie_within_groups_get_no_effect():
    columns, y = sales(600, 50)
    rows = as_rows(columns, y, Splitter(np.unique(columns["shop"], return_inverse=True)[1]))
    fitted, features = effects(rows)
    assert not fitted.any()
    assert not features.transform(rows.inputs)[:, 1].any()


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_are_encoded_too(classes):
    shop = np.random.default_rng(0).integers(200, size=1500)
    data = dataset(y=(shop % classes).astype(str), shop=shop.astype(str))
    model = train(data, algorithm="logistic", preprocess={"target_encoding": True})
    assert model.metrics.test["accuracy"] > 0.95


def test_a_model_that_memorises_its_rows_still_gets_the_mean_of_a_log_target():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 300)), rng.lognormal(0, 0.6, 1000)
    model = train(dataset(x, y), algorithm="least_squares", preprocess={"log_target": True}, test_size=0)
    # Its errors on new rows have a variance of 0.36 / 0.7, and on its own of 0.36 × 0.7.
    assert 1.22 < model.details["log_target"]["factor"] < 1.45


def test_only_what_the_rows_call_for_is_applicable():
    columns, y = sales(600, 50)
    assert applicable(SIGNATURE, as_rows(columns, y)) == set(ALL)
    columns = sales(600, 20)[0] | {"area": np.log(columns["area"])}
    assert applicable(SIGNATURE, as_rows(columns, y - y.mean())) == set()


def test_a_refund_among_the_latest_rows_does_not_fail_the_refit():
    x = np.random.default_rng(0).normal(size=(60, 1))
    data = dataset(x, np.r_[np.exp(x[:-1, 0]), -1], day=np.datetime64("2020-01-01") + np.arange(60))
    assert "log_target" in train(data, refit=False).details
    refitted = train(data)
    assert refitted.refit
    assert "log_target" not in refitted.details


def test_options_that_cannot_apply_are_refused():
    columns, y = sales(60, 5)
    with pytest.raises(Invalid, match="never below zero"):
        train(dataset(y=y - y.mean(), **columns), algorithm="least_squares", preprocess={"log_target": True})
    with pytest.raises(Invalid, match="is for a regression"):
        plan(dataset(y=y > y.mean(), **columns), algorithm="logistic", preprocess={"log_target": True})
    poisson = {"algorithm": "gradient_boosting", "params": {"loss": "poisson"}}
    with pytest.raises(Invalid, match="fits a logarithm itself"):
        plan(dataset(y=y, **columns), preprocess={"log_target": True}, **poisson)
    with pytest.raises(Invalid, match=r"takes no `preprocess\.log_skewed`"):
        plan(dataset(**columns), algorithm="pca", preprocess={"log_skewed": True})


def test_least_squares_fits_thousands_of_categories():
    columns, y = sales(4000, 3000)
    model = train(dataset(y=y, **columns), algorithm="least_squares")
    assert model.details["rank"] == 1001
    assert "many_categories" in model.codes
