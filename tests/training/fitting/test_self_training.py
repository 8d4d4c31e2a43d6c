import numpy as np
import pytest

from modelkiln.models.catalog import CATALOG
from modelkiln.models.common.errors import Invalid
from support.fits import dataset, record_problems, train

CLASSIFIERS = [kind for kind in CATALOG.values() if "classification" in kind.tasks]
ON = {"params": {"self_training": True}}


def clouds(rows=400, labelled=10):
    """Too few labels to find the direction between the two, along which the other rows show a gap."""
    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    x = rng.normal(size=(rows, 60)) + 0.5 * y[:, None]
    return x, y, np.where(np.arange(rows) < labelled, y, np.nan)


def test_unlabelled_rows_correct_what_few_labels_suggest():
    x, y, few = clouds()
    fields = {"algorithm": "logistic", "test_size": 0}
    without, with_it = train(dataset(x, few), **fields), train(dataset(x, few), **fields, **ON)
    assert np.mean(with_it.predict(x) == y) > np.mean(without.predict(x) == y) + 0.05
    assert "`params.self_training`" in without.warning("blank_target").message
    assert "blank_target" not in with_it.codes
    assert with_it.metrics.train["rows"] == 10


@pytest.mark.parametrize("kind", CLASSIFIERS, ids=lambda kind: kind.name)
def test_every_classifier_takes_it(kind):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).random((60, 8, 8)) + 2 * np.eye(8)[3 * y, None]
    params = {"self_training": True} | ({"epochs": 10} if "epochs" in kind.model_fields else {})
    data = dataset(x if kind().feature_spec.convolves else x[:, 0], np.where(np.arange(60) < 20, y, np.nan))
    model = train(data, algorithm=kind.name, params=params, target="y")
    assert model.details["self_training"] == {"unlabelled": 40, "adopted": 36}
    assert np.mean(model.run(data)["prediction"] == y) > 0.9


@pytest.mark.parametrize("field", ["group_by", "order_by"])
def test_unlabelled_rows_of_a_held_out_group_or_time_are_not_learned_from(monkeypatch, field):
    problems = record_problems(monkeypatch)
    unit, place = np.divmod(np.arange(120), 4)
    data = dataset(y=np.where(place < 2, place, np.nan), unit=unit, sign=place % 2)
    train(
        data,
        algorithm="logistic",
        tune={"grid": {"C": [1]}, "folds": 2},
        refit=False,
        **{field: "unit"},
        **ON,
    )
    for problem in problems:
        labelled, unlabelled = np.split(problem.splitter.units, [len(problem.y)])
        assert set(unlabelled) == set(labelled)
    assert [len(problem.x) for problem in problems][-1] == 96


def test_a_regression_refuses_it():
    x = np.arange(9.0)[:, None]
    with pytest.raises(Invalid, match="this is a regression"):
        train(dataset(x, x[:, 0] / 2), algorithm="svm", **ON)
