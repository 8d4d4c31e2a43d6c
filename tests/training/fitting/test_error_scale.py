"""`auto`'s floor at zero, and intervals as wide as each row needs."""

import numpy as np
import pytest

from modelkiln.models.artifact.signature import NUMBERS, Input, Signature
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.error_scale import fit_error_scale
from modelkiln.training.fitting.fitter import Fitter
from support.fits import dataset, train

FITTER = Fitter(Signature(inputs=[Input(name=name, type="number") for name in "ab"]), 0, "cpu")


def learn(x, y, predictions):
    task = make_task("regression", targets=["u", "v"] if y.ndim > 1 else None)
    rows = Rows({NUMBERS: x}, Target(task, y))
    return fit_error_scale(FITTER, rows, predictions, np.asarray(y.min(axis=0) >= 0))


def test_errors_of_one_size_get_no_scale():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    assert learn(x, x[:, 0] + rng.normal(size=2000), x[:, 0]) is None


def test_each_target_gets_the_scale_of_its_own_errors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    means = np.c_[np.exp(x[:, 0]), x[:, 0]]
    deviations = np.c_[0.1 * means[:, 0], np.where(x[:, 1] > 0, 4, 1)]
    found = learn(x, means + deviations * rng.normal(size=(3000, 2)), means).apply({NUMBERS: x}, means)
    mean_errors = np.sqrt(2 / np.pi) * deviations
    assert (np.median(np.abs(np.log(found / mean_errors)), axis=0) < 0.15).all()


def rentals(rows, seed):
    rng = np.random.default_rng(seed)
    hour, warmth = rng.integers(24, size=rows), rng.normal(size=rows)
    mean = np.maximum(20 * hour + 40 * warmth - 100, 0)
    return {"hour": hour, "warmth": warmth}, mean * rng.gamma(16, 1 / 16, rows) + rng.poisson(1, rows)


def test_auto_covers_nights_and_evenings_alike_and_never_goes_below_zero(api):
    (columns, y), (new, truth) = rentals(1500, 0), rentals(3000, 1)

    def records(**values):
        return [dict(zip(values, row, strict=True)) for row in np.array([*values.values()]).T.tolist()]

    job = api.train(rows=records(**columns, y=y), target="y", time_limit=3)
    inputs = [*records(**new), {"hour": 0, "warmth": -30}]
    answer = api.call("/predict", job, inputs=inputs, coverage=0.9)
    low, high = np.transpose(answer["intervals"])
    assert min(answer["predictions"]) >= 0
    assert low.min() == 0
    covered = (low[:-1] <= truth) & (truth <= high[:-1])
    for hours in new["hour"] < 6, new["hour"] >= 18:
        assert 0.8 < covered[hours].mean() < 0.99
    assert (high - low)[:-1][new["hour"] < 6].mean() < (high - low)[:-1][new["hour"] >= 18].mean() / 3


def test_the_floor_is_for_auto_and_for_targets_that_were_never_negative():
    x, asked = np.arange(20.0)[:, None], np.array([[-50.0]])
    model = train(dataset(x, 2 * x[:, 0], other=x[:, 0] - 5), target=["y", "other"])
    assert model.predict(asked)[0] == pytest.approx([0, -55], abs=0.5)
    assert model.pipeline.predict(asked) == pytest.approx(model.predict(asked))
    assert train(dataset(x, 2 * x[:, 0]), algorithm="least_squares").predict(asked) == pytest.approx([-100])
