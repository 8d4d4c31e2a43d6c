"""/forecast, and the rest of the service on a forecasting version."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from modelkiln.client import Client
from modelkiln.service.cli import app
from support.load import samples
from support.service import codes, eventually, ok, refused, version_path

TRAINED, HORIZON = 140, 7
FIELDS = {"algorithm": "forecast", "target": "sold", "order_by": "day", "group_by": "shop"}


def made_up_sales():
    """Two numbered shops, which sell more on Saturdays and twice as much during an offer."""
    rng, days, shops = np.random.default_rng(0), pd.date_range("2024-01-01", periods=TRAINED + 14), []
    for shop, level in (10, 300), (9, 100):
        offer = rng.random(len(days)) < 0.25
        sold = level * (1 + 0.5 * (days.day_of_week == 5)) * (1 + offer) * rng.normal(1, 0.03, len(days))
        columns = {
            "shop": shop,
            "day": days.astype(str),
            "sold": sold.round(1),
            "offer": np.where(offer, "on", "off"),
        }
        shops.append(pd.DataFrame(columns))
    return pd.concat(shops)


SALES = made_up_sales()
PAST, NEXT, LATER = (SALES[SALES.index.isin(range(*ends))] for ends in [(TRAINED,), (140, 147), (147, 154)])


def csv(frame):
    return frame.to_csv(index=False).encode()


def rows(frame):
    return frame.to_dict("records")


@pytest.fixture(scope="module")
def job(api):
    return api.train(csv(PAST.sample(frac=1, random_state=0)), **FIELDS, params={"known": ["offer"]})


def ask(api, job, headers=None, **fields):
    return api.http.post(
        "/forecast", json={"model": job["model"], "future": rows(NEXT)} | fields, headers=headers
    )


def forecasts(api, job, **fields):
    return pd.DataFrame(ok(ask(api, job, **fields))["forecasts"])


def test_its_counts_of_answers_start_at_zero(api):
    model = api.train(csv(PAST[:30]), **FIELDS)["model"]
    api.get(f"/models/{model}/ping")
    counts = {each.name: each.value for each in samples(api) if each.labels.get("model") == model}
    assert counts["modelkiln_answers_recorded_total"] == counts["modelkiln_answers_dropped_total"] == 0


def test_it_forecasts_by_series_and_time_from_what_is_known_ahead(api, job):
    said, truth = forecasts(api, job, coverage=0.9), NEXT.sort_values(["shop", "day"])
    assert list(said) == ["series", "time", "prediction", "low", "high"]
    assert (said.series.tolist(), said.time.tolist()) == (truth.shop.tolist(), truth.day.tolist())
    np.testing.assert_allclose(said.prediction, truth.sold, rtol=0.2)
    shorter = forecasts(api, job, horizon=2, series=["10"], future=rows(NEXT[7:9]) + rows(NEXT[:2]))
    assert shorter.prediction.tolist() == pytest.approx(said.prediction[7:9].tolist())
    details = api.version(job)["details"]
    assert (details["step"], details["season"], details["horizon"]) == ("1 day", 7, HORIZON)
    assert job["metrics"]["test"]["rmse"] < job["metrics"]["baseline"]["rmse"] / 2


def test_history_moves_a_series_on_or_begins_a_new_one(api, job):
    history, future = pd.concat([PAST, NEXT]), rows(LATER) + rows(LATER[:7].assign(shop=11))
    copy = rows(history[history.shop == 10].assign(shop=11))
    said = forecasts(api, job, history=rows(NEXT) + copy, future=future).groupby("series")
    assert said.time.first().to_dict() == dict.fromkeys([9, 10, 11], LATER.day.min())
    assert said.get_group(11).prediction.tolist() == pytest.approx(said.get_group(10).prediction.tolist())
    late = ok(ask(api, job, history=rows(NEXT[2:7].drop(columns="offer")), future=rows(LATER), series=[10]))
    assert codes(late) == ["blank_known", "gaps_filled"]


def test_history_that_stops_short_of_the_stored_end_does_not_draw_on_it(api, job):
    history, future = rows(PAST[100:101].assign(sold=1)), rows(PAST[101:108])
    answer = ok(ask(api, job, history=history, future=future, series=[10], past=50))
    assert answer["past"] == [{"series": 10, "time": history[0]["day"], "value": 1}]
    assert codes(answer) == ["stored_end_unused"]


def test_rows_of_future_that_are_no_step_ahead_are_passed_over(api, job):
    future = rows(NEXT) + rows(NEXT[:1].assign(day="2024-05-20T09:00"))
    pd.testing.assert_frame_equal(forecasts(api, job, future=future), forecasts(api, job))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"future": None}, ["'9' has no row in `future` for 2024-05-20", "'offer'"]),
        ({"future": rows(NEXT[1:])}, ["'10' has no row in `future` for 2024-05-20"]),
        ({"future": rows(NEXT) + rows(NEXT[:1])}, ["'10' has two values for 2024-05-20"]),
        ({"future": rows(NEXT.drop(columns="offer"))}, ["`future`", "'offer'"]),
        ({"horizon": 8}, ["at most 7", "`params.horizon`"]),
        ({"series": [99]}, ["no series '99'"]),
        ({"history": rows(NEXT[:1]) * 2}, ["'10' has two values"]),
        ({"history": rows(NEXT[:1].assign(day="2024-05-20T09:00"))}, ["'10' has irregular times"]),
        ({"history": rows(NEXT[:1].assign(sold=None))}, ["'10' has no value"]),
        ({"history": rows(NEXT[:1].assign(sold="many"))}, ["`history`", "'many' is not a number"]),
    ],
)
def test_a_wrong_request_names_the_series_and_the_cure(api, job, fields, words):
    refused(ask(api, job, **fields), 422, *words)


def test_other_routes_refuse_it_clearly(api, job):
    name, example = job["model"], api.version(job)["example"]
    refused(api.http.post("/predict", json={"model": name, "inputs": [example]}), 422, "/forecast")
    refused(api.http.post("/score", data={"model": name}, files={"file": csv(NEXT)}), 422, "/forecast")
    refused(api.http.get(f"{version_path(job)}/drift"), 422, "outcomes")
    assert api.get(f"/v2/models/{name}")["name"] == name
    for path in f"/v2/models/{name}/infer", f"/models/{name}/invocations":
        reply = api.http.post(path, json={"inputs": []})
        assert (reply.is_client_error, "/forecast" in reply.text) == (True, True)


def test_it_answers_as_csv_and_as_a_chart(api, job):
    table = pd.read_csv(io.BytesIO(ask(api, job, {"Accept": "text/csv"}).content))
    pd.testing.assert_frame_equal(table, forecasts(api, job))
    assert Image.open(io.BytesIO(ask(api, job, {"Accept": "image/png"}).content)).width == 1100


def test_evaluating_rolls_on_from_the_stored_ends(api, job):
    later = pd.concat([NEXT, LATER])
    answer = ok(api.http.post("/evaluate", data={"model": job["model"]}, files={"file": csv(SALES)}))
    said = pd.concat([forecasts(api, job), forecasts(api, job, history=rows(NEXT), future=rows(LATER))])
    errors = (
        said.sort_values(["series", "time"]).prediction.to_numpy() - later.sort_values(["shop", "day"]).sold
    )
    assert (answer["metrics"]["rows"], answer["metrics"]["mae"]) == (28, pytest.approx(errors.abs().mean()))
    week_before = SALES.groupby("shop").sold.diff(7)[SALES.index >= TRAINED]
    assert answer["baseline"]["mae"] == pytest.approx(week_before.abs().mean())
    assert codes(api.call("/evaluate", job, rows=rows(PAST))) == ["learned_rows"]


def test_a_mistyped_year_is_refused_by_its_series_and_times(api, job):
    mistyped = rows(NEXT[:1]) + rows(NEXT[1:2].assign(day="2204-05-21"))
    reply = api.http.post("/evaluate", json={"model": job["model"], "rows": mistyped})
    refused(reply, 422, "'10' has no row between 2024-05-20 and 2204-05-21")


def test_a_history_with_a_mistyped_year_is_refused_or_warned_of(api, job):
    def forecast(first_day):
        history = rows(NEXT[:1].assign(day=first_day)) + rows(NEXT[1:2])
        body = {"model": job["model"], "history": history, "future": rows(pd.concat([NEXT, LATER]))}
        return api.http.post("/forecast", json=body)

    refused(forecast("1924-05-20"), 422, "'10' has no row between 1924-05-20 and 2024-05-21")
    assert "gaps_filled" in codes(ok(forecast("2014-05-20")))


def test_what_training_filled_in_stays_filled_when_a_history_continues_it(api):
    shop = PAST[PAST.shop == 9]
    sparse = shop[(shop.index < 60) | (shop.index > 120)]
    job, newer = api.train(csv(sparse), **FIELDS), rows(NEXT[NEXT.shop == 9][:1])
    past = ok(ask(api, job, history=newer, future=None, past=30))["past"]
    assert [each["time"] for each in past] == [*shop.day[121:], newer[0]["day"]]


def test_a_long_gap_before_the_last_window_is_not_filled(api, job):
    long_ago = rows(PAST[:1].assign(day="1924-01-01"))
    answer = ok(ask(api, job, history=long_ago + rows(PAST)))
    assert (answer["forecasts"], codes(answer)) == (ok(ask(api, job))["forecasts"], [])


def test_evaluating_measures_the_rows_on_both_sides_of_a_gap(api, job):
    far = rows(NEXT[:1]) + rows(NEXT[1:2].assign(day="2034-05-21"))
    answer = api.call("/evaluate", job, rows=far)
    assert (answer["metrics"]["rows"], codes(answer)) == (2, ["gaps_filled"])
    assert "3,652 missing times had no value, the first 2024-05-21" in answer["warnings"][0]["message"]


def test_a_list_of_rare_sales_is_trained_continued_and_evaluated(api):
    """Each of 100 new items is sold twice in a year, which leaves 36,400 days to fill."""
    days = pd.date_range("2024-01-01", periods=120).astype(str)
    sold = pd.DataFrame({"shop": "a", "day": days, "sold": 1})[np.arange(120) % 5 < 2]
    job = api.train(csv(sold), **FIELDS, params={"fill": "zero", "horizon": 7})
    rare = [{"shop": f"n{n}", "day": f"{year}-01-01", "sold": 1} for n in range(100) for year in (2024, 2025)]
    assert len(forecasts(api, job, history=rare, future=None)) == 101 * 7
    assert api.call("/evaluate", job, rows=rare)["metrics"]["rows"] == 100 * 7
    year = pd.date_range("2024-01-01", "2025-01-01").astype(str)
    with_zeros = [{"shop": "n0", "day": day, "sold": int(day.endswith("01-01"))} for day in year]
    listed, spelled_out = (
        forecasts(api, job, history=history, future=None, series=["n0"]) for history in (rare, with_zeros)
    )
    assert listed.prediction.tolist() == spelled_out.prediction.tolist()


def test_an_imported_copy_answers_alike_and_outcomes_judge_it_and_its_shadow(api, job):
    copy = {"model": f"{job['model']}-copy", "version": 1}
    for _ in range(2):
        ok(api.http.post(f"/models/{copy['model']}/versions", files={"file": api.artifact(job)}), 201)
    ok(api.http.put(f"/models/{copy['model']}/aliases/live", json={"version": 1, "shadow": 2}))
    pd.testing.assert_frame_equal(forecasts(api, copy), forecasts(api, job))

    route, first = f"/models/{copy['model']}/outcomes", rows(NEXT)[0]
    counts = ok(api.http.post(route, files={"file": csv(pd.concat([NEXT, LATER[:1]]))}))
    assert (counts["matched"], counts["unmatched"]) == (14, 1)
    for name in {"series": 10, "time": first["day"]}, {"id": f"10/{first['day']}"}:
        assert ok(api.http.post(route, json={"outcomes": [name | {"actual": first["sold"]}]}))["matched"] == 1
    measured = api.call("/evaluate", job, rows=rows(NEXT))["metrics"]
    assert api.get(f"{version_path(copy)}/performance")["metrics"] == pytest.approx(measured)
    assert eventually(lambda: api.get(f"/models/{copy['model']}/versions/2/comparison")["rows"], 20) == 14
    assert "In use" in api.http.get(f"{version_path(copy)}/report").text


def test_the_client_and_the_command_take_frames_and_files(api, job, tmp_path):
    expected = forecasts(api, job, history=rows(NEXT), future=rows(LATER))
    with Client(api.url) as kiln:
        assert kiln.forecast(job["model"], NEXT, LATER)["forecasts"] == rows(expected)
    (history := tmp_path / "history.csv").write_text(NEXT.to_csv(index=False, sep=";", decimal=","))
    arguments = ["forecast", "-m", job["model"], "--url", api.url, "--history", str(history), "--future", "-"]
    printed = CliRunner().invoke(app, arguments, input=csv(LATER), catch_exceptions=False).stdout
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)
