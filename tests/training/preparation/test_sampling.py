"""A table that a fit cannot hold is sampled, fairly."""

from functools import partial

import numpy as np
import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import MIB
from modelkiln.models.dataset.storage import save_dataset
from modelkiln.training.preparation import sampling
from support import fits
from support.fits import dataset, plan, train

ROWS = 40_000
X = np.random.default_rng(0).normal(size=(ROWS, 4))


def test_a_sorted_file_keeps_its_shares_its_order_and_its_rare_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "CHUNK_ROWS", 3000)
    labels = np.repeat(["first", "", "second", "rare", "last"], [10_000, 4000, 25_996, 3, 1])
    save_dataset(dataset(y=labels, row=np.arange(ROWS)), path := tmp_path / "data")
    sample, weights = sampling.load_sample(path, 0.1, seed=0, label="y")
    rows, drawn = sample.column("row").values.astype(int), sample.column("y").values.tolist()
    assert drawn == labels[rows].tolist()
    assert (np.diff(rows) > 0).all()
    assert np.histogram(rows, 4)[0] == pytest.approx([1000] * 4, rel=0.1)
    assert (drawn.count("rare"), drawn.count("last")) == (3, 1)
    assert drawn.count("") == pytest.approx(400, rel=0.15)
    assert weights.tolist() == [0.1 if label in ("rare", "last") else 1 for label in drawn]


def test_a_last_row_of_sums_is_never_drawn(tmp_path):
    save_dataset(dataset(amount=[*[1] * 99, 99]), path := tmp_path / "data")
    assert sampling.load_sample(path, 0.999, seed=0).data.column("amount").values.max() == 1


def test_a_dated_table_trains_on_a_sample_and_is_tested_on_its_latest_rows(monkeypatch):
    monkeypatch.setattr(fits, "plan", partial(plan, memory=8 * MIB))
    days = np.datetime64("2020-01-01") + np.arange(ROWS) // 100
    model = train(dataset(X, X[:, 0] > 0, day=days), algorithm="logistic")
    assert {"sampled_rows", "split_by_time"} <= set(model.codes)
    assert "40,000 rows" in model.warning("sampled_rows").message
    assert 1000 < model.metrics.train["rows"] < ROWS / 4
    assert model.metrics.test["accuracy"] > 0.97
    assert model.learned_until["day"] == days[-1].astype("datetime64[s]").astype(float)


def test_the_test_rows_count_a_rare_class_as_the_table_does(monkeypatch):
    monkeypatch.setattr(fits, "plan", partial(plan, memory=8 * MIB))
    model = train(dataset(X, np.arange(ROWS) % 400 == 0), algorithm="logistic")
    assert model.metrics.test["accuracy"] == pytest.approx(1 - 1 / 400, abs=2e-4)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"test_size": 0},
        {"params": {"self_training": True}, "tune": {"grid": {"C": [1, 10]}, "folds": 2}},
        {"algorithm": "auto", "time_limit": 3},
    ],
)
def test_a_rare_class_is_as_likely_as_in_the_table(monkeypatch, fields):
    monkeypatch.setattr(fits, "plan", partial(plan, memory=8 * MIB))
    labels = np.where(np.arange(ROWS) % 400 == 0, "rare", "usual")
    labels[1::50] = ""
    model = train(dataset(X, labels), **{"algorithm": "logistic"} | fields)
    assert "sampled_rows" in model.codes
    assert model.run(dataset(X))["probabilities"][:, 0].mean() == pytest.approx(1 / 400, rel=0.3)


def test_copies_stay_together_though_a_sample_has_few_of_them(monkeypatch):
    monkeypatch.setattr(fits, "plan", partial(plan, memory=8 * MIB))
    twice = np.tile(X[: ROWS // 2], (2, 1))
    model = train(dataset(twice, twice[:, 0]), algorithm="least_squares")
    assert {"sampled_rows", "repeated_rows"} <= set(model.codes)


def test_only_the_rows_are_a_reason_to_sample():
    data = dataset(X, X[:, 0])
    assert plan(data, algorithm="least_squares")[1].sample_share == 1
    _, planned = plan(data, data, algorithm="least_squares", memory=8 * MIB)
    assert max(planned.sample_share, planned.test_sample_share) < 1
    with pytest.raises(Invalid, match="polynomial"):
        plan(data, algorithm="least_squares", preprocess={"polynomial": 9}, memory=8 * MIB)
