"""The step, the seasons and the gaps that are found in a table, before anything is fitted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.series import Step
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.read import dataset_from_records
from modelkiln.models.forecasting.steps import DAY, HOUR, advance, describe_step, steps_between, write_times
from modelkiln.models.forecasting.windows import Windows
from modelkiln.training.forecasting.preparation import prepare
from support.fits import dataset, plan

DAYS = pd.date_range("2024-01-01", periods=60).values


def prepared(data, **fields):
    recipe, planned = plan(data, **{"algorithm": "forecast", "target": "v", "order_by": "t"} | fields)
    found = prepare(data, planned, recipe.entry(), warnings := [])
    return found.layout, found.panel, {warning.code: warning.message for warning in warnings}


def series(times, **columns):
    return dataset(**{"t": np.asarray(times), "v": 100 + np.arange(len(times)) % 5} | columns)


def typed(**columns):
    return dataset_from_records(
        pd.DataFrame(columns).to_dict("records"), options=ReadOptions(), limits=Limits()
    )


def next_times(layout, panel, count=2):
    return write_times(layout.step, Windows.at_ends(panel, layout).times(0, count)[0]).tolist()


@pytest.mark.parametrize(
    ("frequency", "count", "step", "seasons"),
    [
        ("15min", 300, "15 minutes", [96]),
        ("h", 400, "1 hour", [24, 168]),
        ("bh", 200, "1 working hour", [8, 40]),
        ("D", 30, "1 day", [7]),
        ("B", 30, "1 working day", [5]),
        ("W-WED", 120, "1 week", [52]),
        ("4W", 30, "4 weeks", [13]),
        ("MS", 25, "1 month", [12]),
        ("ME", 26, "1 month", [12]),
        ("QE", 9, "3 months", [4]),
        ("YE", 5, "1 year", [1]),
    ],
)
def test_the_step_is_found_and_carried_on(frequency, count, step, seasons):
    times = pd.date_range("2020-01-01", periods=count + 7, freq=frequency)
    layout, panel, warnings = prepared(series(np.random.default_rng(0).permutation(times[:count].values)))
    assert (describe_step(layout.step), layout.seasons, warnings.keys() - {"short_series"}) == (
        step,
        seasons,
        set(),
    )
    assert list(pd.to_datetime(next_times(layout, panel, 7), utc=True)) == list(
        times[count:].tz_localize("UTC")
    )


@given(
    st.sampled_from(
        [
            Step(unit="second", size=DAY, slots=[0, 1, 2, 3, 6]),
            Step(unit="second", size=HOUR),
            Step(unit="month", size=3, month_end=True),
            Step(unit="year", size=5),
        ]
    ),
    st.integers(-500, 500),
    st.integers(-500, 500),
)
def test_counting_steps_undoes_advancing(step, first, second):
    start = np.array([1706659200.0])  # 2024-01-31, a Wednesday
    steps, whole = steps_between(step, *(advance(step, start, np.array([n])) for n in (first, second)))
    assert (steps[0], whole[0]) == (second - first, True)


@pytest.mark.parametrize(
    ("extra", "season"),
    [
        (["2023-03-04"], 5),
        (["2023-03-04", "2023-09-10", "2024-12-28"], 5),
        (["2024-12-07", "2024-12-14", "2024-12-21"], 6),  # a new habit
    ],
)
def test_stray_days_do_not_lengthen_the_week(extra, season):
    days = pd.bdate_range("2023-01-02", "2024-12-27").union(pd.to_datetime(extra))
    layout, panel, warnings = prepared(series(days.values))
    assert layout.seasons == [season]
    if season == 5:
        assert (len(panel.values), next_times(layout, panel, 1)) == (520, ["2024-12-30"])
        assert list(warnings) == ["stray_times"]
        assert all(day in warnings["stray_times"] for day in extra)


def test_days_stay_days_when_the_clocks_change():
    local = pd.date_range("2024-03-10", periods=40, tz="Europe/Berlin")
    layout, panel, warnings = prepared(series(local.tz_convert(None).values))
    assert (layout.seasons, warnings, next_times(layout, panel, 1)) == ([7], {}, ["2024-04-18T22:00:00Z"])


@pytest.mark.parametrize(
    ("columns", "following"),
    [
        ({"t": range(2001, 2025)}, [2025, 2026]),
        ({"t": [2023] * 12 + [2024] * 12, "Month": [*range(1, 13)] * 2}, ["2025-01-01", "2025-02-01"]),
        (
            {"t": np.repeat(range(2019, 2025), 4), "quarter": ["Q1", "Q2", "Q3", "Q4"] * 6},
            ["2025-01-01", "2025-04-01"],
        ),
        ({"t": ["13/01/2024"] * 24, "Hour": range(24)}, ["2024-01-14T00:00:00Z", "2024-01-14T01:00:00Z"]),
        (
            {"t": ["2024-01-13"] * 24, "Hour (UTC)": [f"{hour:02}" for hour in range(24)]},
            ["2024-01-14T00:00:00Z", "2024-01-14T01:00:00Z"],
        ),
        (
            {"t": ["2024-01-13"] * 24, "when": [f"{half // 2}:{half % 2 * 3}0" for half in range(24)]},
            ["2024-01-13T12:00:00Z", "2024-01-13T12:30:00Z"],
        ),
    ],
)
def test_a_time_may_be_a_bare_year_or_stand_in_two_columns(columns, following):
    layout, panel, warnings = prepared(typed(**columns, v=np.arange(24) + 0.5))
    assert next_times(layout, panel) == following
    assert ("time_joined" in warnings) == (len(columns) == 2)


@pytest.mark.parametrize(
    "form",
    [
        "%b %Y",
        "%Y %b",
        "%b%Y",
        "%b '%y",
        "%Y-%m",
        "%m-%Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%Y%m",
        "%Y%m%d",
        "%b-%y",
    ],
)
def test_months_are_read_as_people_write_them(form):
    months = pd.date_range("2021-01-01", periods=26, freq="MS").strftime(form)
    assert next_times(*prepared(typed(t=months, v=np.arange(26) + 0.5))[:2]) == ["2023-03-01", "2023-04-01"]


@pytest.mark.parametrize(
    "forms",
    [{"t": "%Y%m%d"}, {"t": "%Y", "Month": "%m", "Day": "%d"}, {"t": "%Y", "month": "%b", "day": "%d"}],
)
def test_a_day_may_be_one_number_or_stand_in_three_columns(forms):
    columns = {name: pd.DatetimeIndex(DAYS).strftime(form) for name, form in forms.items()}
    columns["t"] = columns["t"].astype(int)
    assert next_times(*prepared(typed(**columns, v=np.arange(60) + 0.5))[:2]) == ["2024-03-01", "2024-03-02"]


def test_a_day_that_its_month_lacks_is_refused():
    with pytest.raises(Invalid, match="no such day"):
        prepared(typed(t=[2023] * 4, month=[2] * 4, day=[26, 27, 28, 29], v=[1.5, 2, 3, 4]))


def test_numbers_that_may_be_weeks_are_months_only_by_their_name():
    numbers, values = range(202401, 202411), np.arange(10) + 0.5
    with pytest.raises(Invalid, match="look like dates"):
        prepared(typed(t=numbers, v=values))
    assert next_times(*prepared(typed(month=numbers, v=values), order_by="month")[:2], 1) == ["2024-11-01"]


def test_years_that_span_two_are_not_taken_for_months():
    with pytest.raises(Invalid, match="years such as 2009-10"):
        prepared(typed(t=[f"{year}-{year - 1999:02}" for year in range(2001, 2012)], v=np.arange(11) + 0.5))


def test_rare_sales_are_daily_whichever_distance_is_the_commonest():
    layout, panel, _ = prepared(series(DAYS[[0, 4, 8, 9, 13, 20, 23, 27, 38]], v=[1, 2, 1] * 3))
    assert (describe_step(layout.step), layout.fill, len(panel.values)) == ("1 day", "zero", 39)


def test_a_repeated_time_names_the_column_that_tells_its_rows_apart():
    columns = {"price": np.arange(240) / 7, "shop": np.repeat([1, 2], 120), "item": np.repeat([*"abab"], 60)}
    data = series(np.tile(DAYS, 4), **columns)
    with pytest.raises(Invalid, match="set `group_by` to 'item'"):
        prepared(data.take(np.arange(120)))
    with pytest.raises(Invalid, match=r"differ in 'item'.* join it and 'shop'"):
        prepared(data, group_by="shop")


def test_the_season_of_a_counter_comes_from_its_values():
    rng, count = np.random.default_rng(0), np.arange(1, 200)
    noise = rng.normal(size=199)
    assert prepared(series(count, v=3 * np.sin(count * 2 * np.pi / 9) + noise))[0].seasons == [9]
    assert prepared(series(count, v=noise))[0].seasons == [1]


def test_a_gap_is_filled_by_the_season_and_the_trend():
    truth = 50 + np.arange(60) + 20.0 * (np.arange(60) % 7 == 5)
    values, kept = np.where(np.arange(60) == 40, np.nan, truth), ~np.isin(np.arange(60), [25, 26, 27])
    _, panel, warnings = prepared(series(DAYS[kept], v=values[kept], s=["a"] * 57), group_by="s")
    np.testing.assert_allclose(panel.values, truth)
    assert np.flatnonzero(~panel.observed).tolist() == [25, 26, 27, 40]
    assert "2024-01-26 in the series 'a'" in warnings["gaps_filled"]


def test_the_days_that_a_list_of_sales_lacks_are_zeros_up_to_its_last_day():
    days = [0, 1, 2, 5, 6, 10, 11, 18, 3, 4, 9]
    data = series(DAYS[days], v=[1, 2, 1, 1, 3, 1, 1, 2, 1, 1, 4], s=["a"] * 8 + ["b"] * 3)
    layout, panel, _ = prepared(data, group_by="s")
    assert layout.fill == "zero"
    assert panel.values[19:].tolist() == [1, 1, 0, 0, 0, 0, 4] + [0] * 9


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (np.r_[DAYS, DAYS[9]], "'b' has two values for 2024-01-10. Sum or average"),
        (
            np.r_[DAYS, DAYS[9] + np.timedelta64(7, "h")],
            "'b' has irregular times: from 2024-01-10 to 2024-01-10T07",
        ),
        (
            DAYS[0] + np.arange(2, 30).cumsum() * np.timedelta64(1, "D"),
            "'b' has irregular times: few of its rows",
        ),
        (np.r_[DAYS, np.datetime64("2204-01-01")], "'b' has no row between 2024-02-29 and 2204-01-01"),
    ],
)
def test_times_that_make_no_series_are_refused_by_its_name(times, words):
    with pytest.raises(Invalid, match=words):
        prepared(series(np.r_[DAYS, times], s=["a"] * 60 + ["b"] * len(times)), group_by="s")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"order_by": None}, "`order_by` is missing: name the column of the times, one of 't'"),
        ({"order_by": "s"}, "is of type category"),
        ({"order_by": "coded"}, "202341, which look like dates"),
        ({"target": ["v", "coded"]}, "name one column"),
        ({"params": {"known": ["v"]}}, "`params.known` names 'v', as `target` does"),
        ({"params": {"season": 30}}, "only 24 steps"),
        ({"features": ["s"]}, "`params.known`"),
        ({"test_size": 0.2}, "backtests"),
        ({"metric": "r2"}, "does not measure forecasting"),
    ],
)
def test_a_request_that_cannot_work_says_why(fields, words):
    coded = [year * 100 + month for year in (2023, 2024) for month in range(41, 53)]
    with pytest.raises(Invalid, match=words):
        prepared(series(DAYS[:24], s=["a"] * 24, coded=coded), **fields)
