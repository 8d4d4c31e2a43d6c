"""The splits that a table or a zip calls for by itself, and the refit."""

from dataclasses import replace

import numpy as np
import pytest

from modelkiln.models.artifact.read_options import Reading, ReadOptions
from modelkiln.models.common.errors import Invalid
from modelkiln.models.dataset.table import HeldOutFolder
from modelkiln.training.algorithms.linear import least_squares
from support.fits import dataset, train

LINEAR = {"algorithm": "least_squares"}
DAYS = np.datetime64("2025-01-01") + np.arange(300)
X = np.random.default_rng(0).normal(size=(300, 1))
CHANGING = np.where(np.arange(300) < 240, 1, 6) * X[:, 0]  # the latest fifth follows another slope


def days(rows=slice(None)):
    return dataset(X[rows], CHANGING[rows], day=DAYS[rows])


def inputs(model):
    return {column.name: column.type for column in model.signature.inputs}


@pytest.mark.parametrize(
    "rows",
    [np.arange(300), np.arange(300)[::-1], np.r_[:50, 53, 52, 51, 50, 54:300]],
    ids=["rising", "falling", "entered late"],
)
def test_a_table_in_date_order_is_tested_on_its_latest_rows_and_learns_them(rows):
    model = train(days(rows), **LINEAR)
    assert model.metrics.test["rmse"] == pytest.approx(np.sqrt(np.mean((5 * X[240:]) ** 2)))
    assert (model.refit, model.metrics.train["rows"], model.learned_rows) == (True, 240, 300)
    whole = train(days(rows), test_size=0, **LINEAR)
    assert model.predict(X, day=DAYS) == pytest.approx(whole.predict(X, day=DAYS))
    assert (model.warning("split_by_time").column, model.warning("split_by_time").level) == ("day", "note")
    assert model.signature.inputs[1].range[1] >= days().column("day").values.max()
    # The report shows the answers of the fit that had not seen these rows.
    report_data = model.artifacts.report_data
    assert report_data.outputs["prediction"] == pytest.approx(report_data.y / 6)


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (days(), {"shuffle": True}),
        (days(np.random.default_rng(0).permutation(300)), {}),
        (dataset(X, CHANGING, day=np.r_[np.repeat(DAYS[0], 299), DAYS[1]]), {}),
        (replace(days(), reading=Reading(times=["day"])), {}),
    ],
    ids=["shuffle", "unordered", "one late row", "times of day"],
)
def test_other_tables_are_split_at_random(data, fields):
    model = train(data, **LINEAR, **fields)
    assert (model.refit, model.metrics.test["rows"]) == (False, 60)
    assert "split_by_time" not in model.codes


def test_refit_can_be_set_either_way():
    assert train(days(), refit=False, **LINEAR).details["coefficients"]["x0"] == pytest.approx(1)
    plain, test = dataset(X[:240], CHANGING[:240]), dataset(X[240:], CHANGING[240:])
    model = train(plain, test, refit=True, **LINEAR)
    assert model.details["coefficients"]["x0"] == pytest.approx(np.polyfit(X[:, 0], CHANGING, 1)[0])
    assert model.metrics.test == train(plain, test, **LINEAR).metrics.test


def test_shuffle_and_order_by_exclude_each_other():
    with pytest.raises(Invalid, match="`shuffle` or `order_by`"):
        train(days(), shuffle=True, order_by="day")


@pytest.mark.parametrize("fields", [{"algorithm": "logistic", "costs": {"a": 2}}, {"metric": "f1_macro"}])
def test_a_refit_learns_a_class_that_came_late(fields):
    y = np.where(np.arange(300) >= 280, "a", np.where(X[:, 0] > 0, "c", "b"))
    x = np.c_[X + 3 * np.sign(X), y == "a"]
    model = train(dataset(x, y, day=DAYS), **fields)
    assert (model.classes, model.metrics.test["accuracy"]) == (["a", "b", "c"], pytest.approx(2 / 3))
    assert (model.predict(x, day=DAYS) == y).all()
    assert model.artifacts.report_data.outputs["probabilities"][:, 0].max() == 0


def test_a_refit_that_is_cut_short_while_behind_is_dropped(monkeypatch):
    honest = least_squares.train

    def hurried(params, data):
        if len(data.y) == 300:
            data.monitor.warn_of_time()
            data = replace(data, target=replace(data.target, y=-data.y))
        return honest(params, data)

    monkeypatch.setattr(least_squares, "train", hurried)
    model = train(days(), **LINEAR)
    assert (model.refit, model.details["coefficients"]["x0"]) == (False, pytest.approx(1))
    assert model.warning("refit_dropped").level == "serious"


@pytest.mark.parametrize(
    "ids", [np.arange(100), np.array([f"c{i}" for i in range(100)])], ids=["numbers", "codes"]
)
def test_a_repeated_identifier_is_no_feature_and_keeps_its_rows_together(ids):
    data = dataset(np.tile(X[:100], (3, 1)), np.tile(X[100:200, 0], 3), customerID=np.tile(ids, 3))
    model = train(data, **LINEAR)
    assert list(inputs(model)) == ["x0"]
    assert model.warning("split_by_group").column == "customerID"
    assert set(np.unique(model.artifacts.report_data.y, return_counts=True)[1]) == {3}
    named = train(data, features=["x0", "customerID"], **LINEAR)
    assert "customerID" in inputs(named)
    assert "split_by_group" not in named.codes


def test_the_copies_in_a_doubled_export_stay_on_one_side():
    noise = np.random.default_rng(0).normal(size=(100, 4))
    doubled = dataset(np.tile(noise[:, 1:], (2, 1)), np.tile(noise[:, 0], 2))
    memorising = {"algorithm": "kernel_ridge", "params": {"gamma": 100, "ridge": 1e-6}}
    model = train(doubled, **memorising)
    assert (model.metrics.test["rows"], model.metrics.test["r2"] < 0.1) == (40, True)
    assert "kept together" in model.warning("repeated_rows").message
    shuffled = train(doubled, shuffle=True, **memorising)
    assert shuffled.metrics.test["r2"] > 0.3
    assert "flatter" in shuffled.warning("repeated_rows").message


def test_two_months_of_the_same_customers_are_split_by_time_and_still_validated():
    months = np.repeat(DAYS[[0, 31]], 150)
    model = train(dataset(X, 2 * X[:, 0], month=months, patient_id=np.tile(np.arange(150), 2)))
    assert "patient_id" not in inputs(model)
    assert ("split_by_time" in model.codes, "split_by_group" in model.codes) == (True, False)
    assert model.metrics.test["rows"] == model.metrics.validation["rows"] == 150


def test_an_identifier_with_many_rows_is_a_category_and_a_count_is_not():
    stores, effects = np.arange(300) % 5, np.array([3, -1, 4, -1, 5])
    data = dataset(X, effects[stores], store_id=stores, number=np.arange(300) % 50)
    model = train(data, **LINEAR)
    assert inputs(model) == {"x0": "number", "store_id": "category", "number": "number"}
    assert model.signature.inputs[1].categories == ["0", "1", "2", "3", "4"]
    assert model.predict(X[:5], store_id=np.arange(5), number=np.zeros(5)) == pytest.approx(effects)
    typed = replace(data, reading=Reading(options=ReadOptions(types={"store_id": "number"})))
    as_number = train(typed, **LINEAR)
    assert inputs(as_number)["store_id"] == "number"
    assert train(data, live=as_number, **LINEAR).promotion.promoted


def test_a_test_folder_is_the_test_set_unless_the_request_sets_the_split():
    y = np.arange(100) % 2
    images = np.random.default_rng(0).uniform(size=(100, 3, 3)) + y[:, None, None]
    data = replace(dataset(images, y), test_folder=HeldOutFolder("val", list(range(40))))

    def sizes(test=None, **fields):
        model = train(data, test, algorithm="logistic", **fields)
        assert "'val'" in model.warning("split_by_folder").message
        return model.metrics.train["rows"], model.metrics.test["rows"]

    assert sizes() == (60, 40)
    assert sizes(shuffle=True) == sizes(test_size=0.2) == (80, 20)
    assert sizes(dataset(images[:10], y[:10])) == (100, 10)


def test_a_row_of_sums_is_neither_learned_nor_tested():
    x = 10 + np.arange(60) * 7 % 50
    data = dataset(np.r_[x, x.sum()][:, None], np.r_[230 + 3 * x, (230 + 3 * x).sum()])
    model = train(data, data, **LINEAR)
    assert model.details["coefficients"]["x0"] == pytest.approx(3)
    assert (model.metrics.train["rows"], model.metrics.test["rows"]) == (60, 60)
    assert "total_row" in model.codes
