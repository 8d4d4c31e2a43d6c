"""Values that a column's other cells explain. Training files, scored files and JSON rows must agree."""

import json
from datetime import date, datetime, time, timedelta

import pytest

from modelkiln.models.common.settings import Limits
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.data.inputs.tables import conform
from support.files import cells, lists, read, refusal, score, seconds, signature_of, types, warned, xlsx

HOUR = 3600
THIS_YEAR = date.today().year


def table(texts, name="x"):
    return f"{name},n\n" + "".join(f'"{text}",{at % 7}\n' for at, text in enumerate(texts))


def agreed(texts, name="x", **options):
    """The column's values, which every way of sending them must give."""
    dataset = read(table(texts, name), **options)
    signature, values = signature_of(dataset, "n"), cells(dataset)[name]
    expected = {"numbers": [[value] for value in values]}
    assert score(signature, table(texts, name)) == expected
    assert lists(conform(dataset, signature)) == expected
    decoder = RowDecoder(signature, Limits())
    assert [lists(decoder.rows([{name: text}]))["numbers"][0][0] for text in texts] == values
    assert cells(read(json.dumps([{name: text} for text in texts]), **options))[name] == values
    return values


def sent(dataset, value, *, as_released=False):
    signature = signature_of(dataset, "n")
    if as_released:  # whose readings had no notations
        reading = signature.reading.model_copy(update={"notations": {}})
        signature = signature.model_copy(update={"reading": reading})
    return lists(RowDecoder(signature, Limits()).rows([[value]]))["numbers"][0][0]


MEASURED = [0.75 + at / 4 for at in range(12)]


@pytest.mark.parametrize(
    ("text", "value", "code"),
    [
        ("<0.5", 0.5, "bounded_numbers"),
        ("≤ 0.5", 0.5, "bounded_numbers"),
        (">100", 100, "bounded_numbers"),
        ("90+", 90, "bounded_numbers"),
        ("ND", None, "unreadable_values"),
        ("<LOD", None, "unreadable_values"),
        ("not measured", None, "unreadable_values"),
    ],
)
def test_measurements_stay_numbers_however_many_are_out_of_range(text, value, code):
    texts = [*MEASURED, *[text] * 30]
    assert agreed(texts) == [*MEASURED, *[value] * 30]
    assert text in warned(read(table(texts)))[code]


def test_bounds_follow_the_decimal_mark_and_the_missing_field():
    assert agreed(["<0,5", "1,5", "2,25", "3", "n.d.", "BDL"]) == [0.5, 1.5, 2.25, 3, None, None]
    assert agreed(["<0.5", *MEASURED], missing=["<0.5"])[0] is None
    assert agreed([*range(20), *range(20), *["ND"] * 40])[-1] is None


@pytest.mark.parametrize("texts", [["1", "2", ">2"] * 5, ["<5", ">5"] * 5, ["<=50K", ">50K"]])
def test_a_few_ranges_are_categories(texts):
    assert types(read(table(texts)))["x"] == "category"


@pytest.mark.parametrize("formatted", [1, 5, 11])
def test_day_counts_among_dates(formatted):
    texts = [f"{13 + at}/06/2026" if at < formatted else 46186 + at for at in range(12)]
    assert agreed(texts) == [seconds(2026, 6, 13 + at) for at in range(12)]
    assert "day_counts" in warned(read(table(texts)))


def test_day_counts_in_a_sheet_and_on_their_own():
    sheet = read(xlsx([["x", "n"], [datetime(2026, 6, 1), 1], [46175.75, 2]]))
    assert cells(sheet)["x"] == [seconds(2026, 6, 1), seconds(2026, 6, 2, 18)]
    assert score(signature_of(sheet, "n"), "x\n46174\n") == {"numbers": [[seconds(2026, 6, 1)]]}
    assert agreed([46174], types={"x": "datetime"}) == [seconds(2026, 6, 1)]


def test_a_date_among_salaries_does_not_make_them_dates():
    assert agreed([*range(21000, 33000, 1000), "2026-06-01"])[-2:] == [32000, None]


@pytest.mark.parametrize(
    ("texts", "hours"),
    [
        (["7:30", "27:15", "-0:30"], [7.5, 27.25, -0.5]),
        ([*(f"{hour}:00:00" for hour in range(24)), "125:30:00"], [*range(24), 125.5]),
        (["3:00:00", "1 day, 3:00:00", "2 days 00:30:00", "-1 days +23:00:00"], [3, 27, 48.5, -1]),
        (["PT1H30M", "P1DT3H", "1h 30m", "45 min", "2d 1h"], [1.5, 27, 1.5, 0.75, 49]),
        (["45:00", "1:15:00", "30:00"], [0.75, 1.25, 0.5]),
        (["7:30.0", "45:00"], [0.125, 0.75]),
    ],
)
def test_durations_are_seconds(texts, hours):
    assert agreed(texts) == [each * HOUR for each in hours]
    assert "seconds" in warned(read(table(texts)))["durations"]


@pytest.mark.parametrize(
    "spans",
    [
        [timedelta(hours=3), timedelta(hours=24), timedelta(hours=27)],
        [time(3), date(1900, 1, 1), datetime(1900, 1, 1, 3)],  # as the format h:mm gives them
    ],
)
def test_durations_in_a_sheet(spans):
    sheet = xlsx([["x", "n"], *([span, 1] for span in spans)])
    dataset = read(sheet)
    assert cells(dataset)["x"] == [3 * HOUR, 24 * HOUR, 27 * HOUR]
    assert score(signature_of(dataset, "n"), sheet) == {"numbers": [[3 * HOUR], [24 * HOUR], [27 * HOUR]]}
    assert sent(dataset, "30:00") == 30 * HOUR


def test_a_stored_set_of_short_durations_is_scored_as_durations():
    signature = signature_of(read(table(["7:30", "27:15"])), "n")
    assert lists(conform(read(table(["2:00", "3:00"])), signature)) == {"numbers": [[2 * HOUR], [3 * HOUR]]}


def test_a_slip_among_times_of_day_is_missing():
    assert agreed(["8:00", "9:00", "10:00", "late"]) == [8 * HOUR, 9 * HOUR, 10 * HOUR, None]


@pytest.mark.parametrize(
    "content",
    [
        "x,n\n192.168.100.101,1\n192.168.120.200,2\n",
        "x;n\n192.168.100.101;0,5\n10.100.120.200;2\n",
        "x,n\n" + "".join(f"192.168.100.{100 + at},1\n" for at in range(40)) + "10.0.0.1,1\n",
        "x,n\n410.300.500,0.5\n12.345.678,2\n",
        "x,n\n410.300.500,1\n412.345.678,2\n",
        "x,n\n" + "".join(f"{at}.1,1\n" for at in range(1, 60)) + "1.2.1,1\n1.2.2,1\n",
    ],
)
def test_dotted_codes_keep_their_spelling(content):
    assert cells(read(content))["x"][0] == content.splitlines()[1].replace(";", ",").split(",")[0]


def test_points_separate_thousands_where_the_file_shows_it():
    assert cells(read("x;n\n410.300.500;0,5\n412.345.678;2\n"))["x"] == [410300500, 412345678]
    assert cells(read("x;n\n1.234.567;1\n12.345;2\n"))["x"] == [1234567, 12345]
    assert cells(read("x,n\n410.300.500,0.5\n", types={"x": "number"}))["x"] == [410300500]
    assert "`types`" in warned(read("x,n\n410.300.500,0.5\n"))["dotted_codes"]


def test_an_address_says_nothing_of_the_decimal_mark():
    assert cells(read("x,n\n192.168.100.101,1.234\n192.168.100.102,2.345\n"))["n"] == [1.234, 2.345]


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("x", [1955, 1968, 1980, 2004]),
        ("x", [1945, 1950, 1962]),
        ("x", list(range(THIS_YEAR - 98, THIS_YEAR - 10))),
        ("x", [THIS_YEAR - 3, THIS_YEAR + 1, THIS_YEAR + 12]),
        ("birth_date", [THIS_YEAR - 98, THIS_YEAR - 90]),
        ("expires", [2050, 2060]),
    ],
)
def test_the_century_of_a_short_year(name, years):
    assert agreed([f"3/25/{year % 100:02}" for year in years], name) == [seconds(y, 3, 25) for y in years]


def test_a_doubtful_century_names_the_field_that_settles_it():
    texts = ["12/25/55", "3/4/60"]
    message = warned(read(table(texts)))["two_digit_years"]
    assert "1955 to 1960" in message
    assert "`latest_year`" in message
    assert agreed(texts, latest_year=2099) == [seconds(2055, 12, 25), seconds(2060, 3, 4)]
    assert not warned(read(table(["12/25/20", "3/4/80"])))


def test_a_short_year_at_scoring_lands_near_the_training_dates():
    assert sent(read(table(["1950-01-01", "1990-01-01"])), "25 Dec 55") == seconds(1955, 12, 25)


@pytest.mark.parametrize("separator", "-/.")
def test_the_year_is_at_the_end_that_keeps_the_dates_together(separator):
    days = [date(2024, 4, day) for day in range(1, 31)]
    expected = [seconds(*day.timetuple()[:3]) for day in days]
    assert agreed([day.strftime(separator.join(["%y", "%m", "%d"])) for day in days]) == expected
    assert agreed([day.strftime(separator.join(["%d", "%m", "%y"])) for day in days]) == expected
    assert agreed([separator.join(["98", "04", "03"])]) == [seconds(1998, 4, 3)]


@pytest.mark.parametrize("texts", [["26-04-03"], [f"{year}-04-01" for year in range(13, 24)]])
def test_a_year_that_may_be_at_either_end_names_the_field_that_settles_it(texts):
    with refusal(texts[0], "`year_first`") as caught:
        read(table(texts))
    assert caught.value.code == "ambiguous"
    first, month, last = map(int, texts[0].split("-"))
    assert agreed(texts, year_first=True)[0] == seconds(2000 + first, month, last)
    assert agreed(texts, year_first=False)[0] == seconds(2000 + last, month, first)


def test_a_short_year_that_training_never_saw_is_not_guessed():
    with refusal("`year_first`"):
        sent(read(table(["2026-04-01"])), "26-04-03")


PERIODS = (
    "2024Q3|2024-Q3|2024 q3|Q3 2024|Q3/2024|Q3-24|Q3'24|3Q24|3Q2024|3rd quarter 2024|3. Quartal 2024|T3 2024"
    "|2024H2|2024-S2|2024M07|2024-W27"
)


@pytest.mark.parametrize("text", PERIODS.split("|"))
def test_a_period_is_its_first_day(text):
    assert agreed([text, text]) == [seconds(2024, 7, 1)] * 2


@pytest.mark.parametrize("text", ["Q1", "2024Q5", "2024M13", "1234Q1", "H1-24"])
def test_codes_like_periods_are_categories(text):
    assert types(read(table([text, text])))["x"] == "category"


def test_a_version_from_before_notations_reads_as_it_did():
    dates = read(table(["25/12/55", "13/01/80"]))
    assert sent(dates, "25/12/55", as_released=True) == seconds(2055, 12, 25)
    assert sent(dates, "26-04-03", as_released=True) == seconds(2003, 4, 26)
    with refusal("not a number"):
        sent(read(table(["<0.5", *MEASURED])), "<0.5", as_released=True)


@pytest.mark.parametrize("content", ["date,y\n20260423,1\n,2\n", '[{"date": "20260423"}, {"date": "NA"}]'])
def test_eight_digits_are_a_date_in_a_column_that_is_named_so(content):
    dataset, expected = read(content), [seconds(2026, 4, 23), None]
    assert cells(dataset)["date"] == expected
    assert score(signature_of(dataset, "y"), "date\n20260423\n") == {"numbers": [expected[:1]]}
    assert types(read(content.replace("date", "order")))["order"] != "datetime"
    assert types(read(content.replace("0423", "1323")))["date"] != "datetime"
