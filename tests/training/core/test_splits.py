import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.common.errors import Invalid
from modelkiln.training.core.splits import Splitter, folds, hold_out
from support.fits import dataset, record_problems, train

strata = st.lists(st.integers(0, 4), min_size=2, max_size=60).map(
    lambda y: np.unique(y, return_inverse=True)[1]
)


@given(strata, st.floats(0, 0.9), st.integers(0, 9))
def test_a_hold_out_keeps_every_class_and_its_share(y, share, seed):
    kept, held = hold_out(y, share, seed)
    assert sorted([*kept, *held]) == list(range(len(y)))
    assert set(y[kept]) == set(y)
    assert np.abs(np.bincount(y[held], minlength=y.max() + 1) - share * np.bincount(y)).max() <= 1 + 1e-9


@given(strata, st.integers(2, 6))
def test_folds_validate_each_row_once_and_fit_on_every_class(y, count):
    splits = list(folds(y, count, 0))
    assert sorted(row for _, held in splits for row in held) == np.flatnonzero(np.bincount(y)[y] > 1).tolist()
    assert all(set(y[kept]) == set(y) and not set(kept) & set(held) for kept, held in splits)


@given(strata, st.booleans(), st.floats(0.01, 0.9), st.integers(2, 70), st.integers(0, 99))
def test_no_split_parts_a_group_or_looks_ahead(y, ordered, share, count, seed):
    units = np.random.default_rng(seed).integers(-1, seed % 12, len(y))
    ties = Splitter(units, ordered)
    parts = ties.folds(y, count, seed)
    validated = [row for _, held in parts for row in held]
    assert len(validated) == len(set(validated))
    assert len(parts) <= count
    if ordered and not np.ptp(units):  # rows of a single time are validated at random
        assert [held.tolist() for _, held in parts] == [
            held.tolist() for _, held in Splitter().folds(y, count, seed)
        ]
        parts = []
    for kept, held in [*parts, ties.hold_out(y, share, seed)]:
        assert len(kept)
        assert not set(units[kept]) & set(units[held])
        assert not (ordered and len(held)) or units[kept].max() < units[held].min()


@pytest.mark.parametrize("seed", range(5))
def test_groups_of_any_size_give_the_test_its_share_and_every_class(seed):
    units = np.repeat(np.arange(41), [500, *range(1, 41)])
    _, held = Splitter(units).hold_out(units % 2, 0.2, seed)
    assert len(held) / len(units) == pytest.approx(0.2, abs=0.02)
    assert set(units[held] % 2) == {0, 1}


def patients():
    """Each has a fingerprint and a diagnosis, and the one says nothing of the other."""
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(100), 6)
    x = rng.normal(size=(100, 8))[who] + rng.normal(scale=0.01, size=(600, 8))
    return dataset(x, rng.integers(2, size=100)[who], patient=[f"p{i}" for i in who])


def test_group_by_stops_a_model_from_scoring_by_recognition():
    fields = {"algorithm": "svm", "tune": {"grid": {"C": [100]}}}
    flattered = train(patients(), ignore=["patient"], **fields).metrics
    honest = train(patients(), group_by="patient", **fields)
    assert flattered.test["accuracy"] == flattered.validation["accuracy"] == 1
    assert max(honest.metrics.test["accuracy"], honest.metrics.validation["accuracy"]) < 0.7
    assert honest.warning("column_left_out").column == "patient"


def test_leave_one_out_leaves_out_a_group():
    model = train(
        patients(), algorithm="logistic", group_by="patient", tune={"grid": {"C": [1]}, "folds": "loo"}
    )
    assert model.metrics.tuning.folds == 80


def test_order_by_tests_and_validates_on_later_rows(monkeypatch):
    problems = record_problems(monkeypatch)
    day = np.random.default_rng(0).permutation(np.repeat(np.arange(60), 2))
    data = dataset(y=day + 0.5, when=np.datetime64("2026-01-01") + day)
    model = train(data, algorithm="least_squares", order_by="when", tune={"grid": {"ridge": [0]}, "folds": 3})
    assert [sorted(problem.y) for problem in problems] == [
        np.repeat(np.arange(days) + 0.5, 2).tolist() for days in (36, 24, 12, 48, 60)
    ]
    assert model.metrics.baseline["mae"] == pytest.approx(30)
    assert model.metrics.validation["rows"] == 72


def test_with_both_the_groups_that_began_last_are_tested():
    who, visit = np.repeat(np.arange(10), 4), np.tile([0, 50, 60, 70], 10)
    data = dataset(y=who + 0.5, who=who, time=who + visit, noise=np.arange(40) % 3)
    model = train(data, algorithm="least_squares", group_by="who", order_by="time")
    assert model.metrics.baseline["mae"] == pytest.approx(5)


def test_rows_without_a_time_train_with_a_warning():
    time = np.r_[np.arange(45.0), [np.nan] * 5]
    model = train(dataset(y=np.arange(50) + 0.5, time=time), algorithm="least_squares", order_by="time")
    assert model.warning("blank_order").message.startswith("5 rows")
    assert model.metrics.baseline["mae"] == pytest.approx(40 - np.r_[0:35, 45:50].mean() - 0.5)


@pytest.mark.parametrize("algorithm", ["logistic", "svm"])
def test_a_class_that_comes_late_counts_as_errors_in_a_fold_and_in_the_test(algorithm):
    y = np.array([*"bc" * 30, *"bcd" * 6, "b", "c", *"ab" * 10])
    data = dataset(y=y, time=np.arange(100), code=[ord(label) for label in y])
    grid = {"class_weight": [{"d": 2}], "C": [100]}
    model = train(
        data, algorithm=algorithm, order_by="time", features=["code"], tune={"grid": grid, "folds": 3}
    )
    assert (model.classes, list(model.metrics.test["per_class"])) == ([*"abcd"], [*"bcd"])
    assert (model.metrics.test["accuracy"], "unseen_class" in model.codes) == (0.5, True)
    assert model.metrics.validation["per_class"]["d"] == {"precision": None, "recall": 0, "rows": 6}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"group_by": "twon"}, "Did you mean 'town'"),
        ({"group_by": "y"}, "names the target"),
        ({"group_by": "same"}, "two values"),
        ({"order_by": "town"}, "only numbers and dates"),
        ({"order_by": "time"}, "a single class"),
    ],
)
def test_a_split_that_cannot_work_is_refused(fields, words):
    data = dataset(y=[0] * 36 + [1] * 4, time=np.arange(40), town=["a", "b"] * 20, same=np.ones(40))
    with pytest.raises(Invalid, match=words):
        train(data, algorithm="logistic", **fields)
