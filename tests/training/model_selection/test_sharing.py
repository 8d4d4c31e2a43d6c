"""A search whose trials were run by other workers, or by an earlier attempt, publishes the same model."""

import numpy as np
import pytest

from modelkiln.training.core.search_folder import SearchFolder, TrialSpec
from modelkiln.training.model_selection import select
from modelkiln.training.model_selection.sharing import run_offered_trial
from support.fits import dataset, record_problems, train

RNG = np.random.default_rng(0)
X, COLOURS = RNG.normal(size=(120, 3)), RNG.choice(["red", "green", ""], 120)
Y = np.where(X[:, 0] > 0, 3, -3) * np.sign(X[:, 1]) + 2 * X[:, 2] + RNG.normal(size=120)
LABELS = np.where(np.arange(120) % 10, np.where(Y > 0, "high", "low"), "")
TABLE = {"colour": COLOURS, "w": RNG.integers(1, 4, 120), "ward": np.arange(120) // 3}
SEARCHES = {
    "auto": (
        dataset(X, Y, **TABLE),
        {"algorithm": "ensemble", "weight": "w", "group_by": "ward", "tune": {"folds": 2}},
    ),
    "tune": (
        dataset(X, LABELS, **TABLE),
        {
            "algorithm": "logistic",
            "params": {"self_training": True},
            "order_by": "ward",
            "tune": {"grid": {"C": [0.01, 10], "preprocess.scale": ["auto", "minmax"]}, "folds": 2},
        },
    ),
}


def same(first, second, data):
    assert (first.params, first.details) == (second.params, second.details)
    assert first.metrics.model_dump_json() == second.metrics.model_dump_json()
    np.testing.assert_equal(first.run(data), second.run(data))


@pytest.mark.parametrize("search", SEARCHES)
def test_other_workers_and_a_second_attempt_change_nothing(search, monkeypatch, tmp_path):
    data, fields = SEARCHES[search]
    fits, elsewhere = record_problems(monkeypatch), []
    alone = train(data, **fields)
    fits_alone = len(fits)

    class Helped(SearchFolder):
        wants_offers = True

        def offer(self, offers):
            for offer in offers:
                run_offered_trial(TrialSpec(offer=offer, threads=1, folder=tmp_path))
                elsewhere.append(offer)

    monkeypatch.setattr(select, "SearchFolder", lambda _: Helped(tmp_path))
    same(train(data, **fields), alone, data)
    assert len(elsewhere) >= 3

    fits.clear()
    monkeypatch.setattr(select, "SearchFolder", lambda _: SearchFolder(tmp_path))
    same(train(data, **fields), alone, data)
    assert len(fits) < fits_alone / 2


def test_the_trials_of_other_folds_are_not_taken(monkeypatch, tmp_path):
    data, fields = dataset(X, Y), {"algorithm": "least_squares", "tune": {"grid": {"ridge": [0, 9]}}}
    fresh = train(data, **fields, test_size=0.5)
    monkeypatch.setattr(select, "SearchFolder", lambda _: SearchFolder(tmp_path))
    train(data, **fields)
    same(train(data, **fields, test_size=0.5), fresh, data)
