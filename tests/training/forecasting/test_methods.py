"""The forecasts themselves: the local methods against closed forms, and whole jobs on made-up series."""

import numpy as np
import pandas as pd
import pytest

from modelkiln.models.artifact.series import PAST
from modelkiln.models.common.settings import Limits
from modelkiln.models.forecasting.forecaster import Forecaster, Query
from modelkiln.models.forecasting.rows import SeriesRows
from modelkiln.training.forecasting import local
from modelkiln.training.forecasting.features import VIEWS
from support.fits import dataset, train

MONTHS = pd.date_range("2015-01-01", periods=120, freq="MS").values
SECONDS = MONTHS.astype("datetime64[s]").astype(float)
PATTERN = 1 + 0.4 * np.sin(np.arange(120) * np.pi / 6)


def fit(series, *, live=None, first=0, **params):
    """Monthly series by name, which all end together."""
    end = first + max(map(len, series.values()))
    data = dataset(
        s=np.concatenate([[name] * len(values) for name, values in series.items()]),
        t=np.concatenate([MONTHS[end - len(values) : end] for values in series.values()]),
        v=np.concatenate(list(series.values())),
    )
    return train(data, algorithm="forecast", target="v", order_by="t", group_by="s", params=params, live=live)


def forecasts(trained):
    forecaster = Forecaster(trained.artifacts.manifest, trained.runtime, Limits())
    answer = pd.DataFrame(forecaster.forecast(Query(trained.series.horizon, coverage=0.9), []))
    return dict(list(answer.groupby("series")))


@pytest.fixture(scope="module")
def noisy():
    """A forecaster that has learned the first five years of 100 series, and all their values."""
    rng = np.random.default_rng(0)
    values = {f"s{number:02}": 100 * np.resize(PATTERN, 123) + rng.normal(0, 5, 123) for number in range(100)}
    trained = fit({name: each[:60] for name, each in values.items()}, horizon=3)
    return Forecaster(trained.artifacts.manifest, trained.runtime, Limits()), values


@pytest.mark.parametrize("sent", [[89], [109], [*range(60, 70), 119], list(range(60, 120, 2))])
def test_filled_values_do_not_narrow_an_interval(noisy, sent):
    """After the gaps of four years the forecast itself is worse, so a 90% interval covers about 77%."""
    forecaster, values = noisy
    names = np.array(list(values), object).repeat(len(sent))
    times, table = np.tile(SECONDS[sent], len(values)), np.array(list(values.values()))
    history = SeriesRows(names, times, table[:, sent].ravel(), known=np.zeros((len(names), 0)))
    said, truth = (
        forecaster.forecast(Query(3, coverage=0.9, history=history), []),
        table[:, sent[-1] + 1 :][:, :3],
    )
    assert 0.7 < np.mean((said["low"] < truth.ravel()) & (truth.ravel() < said["high"])) < 0.99


def test_evaluating_runs_no_window_that_lies_within_a_gap(monkeypatch):
    trained = fit({"a": 100 * PATTERN[:48]}, horizon=3)
    forecaster = Forecaster(trained.artifacts.manifest, trained.runtime, Limits())
    run, windows = trained.runtime.run, []
    monkeypatch.setattr(trained.runtime, "run", lambda x: windows.append(len(x[PAST])) or run(x))
    rows = SeriesRows(np.full(2, "a", object), SECONDS[[48, 119]], values=np.ones(2), known=np.zeros((2, 0)))
    metrics, _ = forecaster.evaluate(rows, [])
    assert (metrics["rows"], sum(windows)) == (2, 2)  # of the 24 windows in those six years


def test_the_smoothing_filters_are_holts_recursion():
    y, (alpha, beta, damping) = np.random.default_rng(0).normal(size=96).cumsum(), (0.55, 0.2, 0.9)
    level, trend = y[0], 0.0
    for value in y:
        error = value - level - damping * trend
        level, trend = level + damping * trend + alpha * error, damping * trend + beta * error
    _, to_level, to_trend = local.smoothing_filters(((alpha, beta, damping),), 96)
    np.testing.assert_allclose([y @ to_level[:, 0], y @ to_trend[:, 0]], [level, trend], atol=1e-8)


@pytest.mark.parametrize("present", [36, 108])
@pytest.mark.parametrize("multiplies", [False, True])
def test_a_trend_and_its_season_are_carried_on(present, multiplies):
    line = 100 + 2.0 * np.arange(120)
    truth, seen = (
        (line * PATTERN if multiplies else line + 50 * PATTERN)[None],
        np.arange(108)[None] >= 108 - present,
    )
    seasonality = local.seasonality(truth[:, :108] * seen, seen * 1.0, 12, 12)
    smoothed = local.smooth(seasonality.remove(truth[:, :108] * seen), seen * 1.0, 12)
    np.testing.assert_allclose(seasonality.restore(smoothed.smoothing), truth[:, 108:], rtol=0.02)


def test_series_of_every_kind_get_sensible_forecasts_from_one_model():
    rng = np.random.default_rng(0)
    growing = 1e9 * np.exp(0.01 * np.arange(84)) * PATTERN[:84]
    series = {
        "growing": growing[:72] * rng.normal(1, 0.02, 72),
        "falling": np.linspace(150, 4, 72) + rng.random(72),
        "cold": np.r_[-5, np.linspace(150, 4, 71)],
        "rare": (rng.random(72) < 0.2) * 10.0,
        "constant": np.full(72, 7.0),
        "zero": np.zeros(72),
        "one": [5.0],
        "three": [1e-6, 1.2e-6, 0.9e-6],
    }
    said = forecasts(fit(series))
    np.testing.assert_allclose(said["growing"].prediction, growing[72:], rtol=0.08)
    assert said["falling"].prediction.iloc[-1] == said["falling"].low.iloc[-1] == 0
    assert said["cold"].prediction.iloc[-1] < 0
    assert 0.7 < said["rare"].prediction.mean() < 4
    np.testing.assert_allclose(said["constant"].prediction, 7, rtol=1e-4)
    np.testing.assert_allclose(said["zero"].prediction, 0, atol=1e-4)
    assert said["one"].prediction.between(3, 7).all()
    assert said["three"].prediction.between(0.6e-6, 1.5e-6).all()
    assert all((np.diff(each.high - each.prediction) > 0).all() for each in said.values())


def test_three_rows_are_enough():
    trained = fit({"a": [10.0, 12.0, 11.0]}, horizon=4)
    assert "short_series" in trained.codes
    assert forecasts(trained)["a"].prediction.between(9, 14).all()


def test_a_retraining_with_a_stray_day_is_compared_without_it():
    days = np.busday_offset("2024-01-01", np.arange(80))
    times = np.r_[np.datetime64("2024-01-06"), days]
    data = dataset(t=times, v=np.random.default_rng(0).normal(100, 1, 81))
    fields = {"algorithm": "forecast", "target": "v", "order_by": "t", "params": {"horizon": 5}}
    model = train(data, live=train(data.take(np.arange(71)), **fields), **fields)
    assert "stray_times" in model.codes
    assert model.promotion.comparison.rows == 10


def test_a_retraining_is_compared_on_what_the_live_version_had_not_learned():
    rng = np.random.default_rng(0)
    walks = 100 * PATTERN[:84] + rng.normal(size=(60, 84)).cumsum(1) + rng.normal(0, 3, (60, 84))
    live = fit({f"s{i:02}": values[:60] for i, values in enumerate(walks)}, horizon=6)
    said = pd.concat(forecasts(live).values())
    assert (
        0.82 < np.mean(np.abs(said.prediction - walks[:, 60:66].ravel()) < said.high - said.prediction) < 0.97
    )
    assert live.metrics.test["mase"] < live.metrics.baseline["mase"]

    later = fit({f"s{i:02}": values for i, values in enumerate(walks[:8])}, horizon=6, live=live)
    assert later.promotion.promoted
    assert (later.promotion.comparison.rows, later.promotion.comparison.rows_left_out) == (48, 0)
    cut_off = fit({"s00": walks[0, :40]}, horizon=6, live=live)
    assert (cut_off.promotion.promoted, cut_off.promotion.comparison.rows) == (False, 0)
    assert "end before" in cut_off.promotion.reason


def test_methods_that_are_blind_to_known_columns_get_little_say():
    rng = np.random.default_rng(0)
    heat = rng.normal(size=200)
    days, sold = np.datetime64("2024-01-01") + np.arange(200), 100 + 2 * heat + rng.normal(0, 4, 200)
    fields = {"algorithm": "forecast", "target": "sold", "order_by": "day"}
    model = train(
        dataset(day=days, heat=heat, sold=sold), params={"horizon": 14, "known": ["heat"]}, **fields
    )
    assert sum(model.details["mix"].get(name, 0) for name in VIEWS) > 0.8


def test_a_series_too_short_to_learn_from_its_known_column_is_forecast_by_the_local_methods():
    rng = np.random.default_rng(0)
    data = dataset(day=np.datetime64("2024-01-01") + np.arange(10), heat=rng.random(10), sold=rng.random(10))
    fields = {"algorithm": "forecast", "target": "sold", "order_by": "day"}
    mix = train(data, params={"horizon": 1, "known": ["heat"]}, **fields).details["mix"]
    assert sum(mix.values()) == pytest.approx(1)
    assert mix.keys().isdisjoint(VIEWS)
