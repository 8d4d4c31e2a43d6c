"""What cells mean: numbers, codes, booleans, dates and missing values, and the warnings about them."""

import pytest

from support.files import cells, read, refusal, seconds, types, warned


def column(*texts, delimiter=",", **options):
    """The dataset of a file whose column `x` holds the texts."""
    rows = "".join(f'"{text}"{delimiter}{at}\n' for at, text in enumerate(texts))
    return read(f"x{delimiter}n\n{rows}", **options)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234,5", "1\u202f000", "1'234"], [1234.5, 1000, 1234]),
        (["12,34,567", "5"], [1234567, 5]),
        (["$1,234", "-$5", "$-5.50", "($20)"], [1234, -5, -5.5, -20]),
        ([" $-   ", " $  1,200.50 ", " $(3.00)"], [0, 1200.5, -3]),
        (["1,50 €", "12 €"], [1.5, 12]),
        (["7%", "12.5 %"], [0.07, 0.125]),
        (["−3", "+4", "5.5-", "1E3", ".5", "１２"], [-3, 4, -5.5, 1000, 0.5, 12]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["0", "0.5", "00.5"], [0, 0.5, 0.5]),
        (["1", "NA", "?", " ", "n/a", "NULL", "#DIV/0!", "NaN", "-"], [1] + [None] * 8),
    ],
)
def test_numbers(texts, numbers):
    assert cells(column(*texts))["x"] == numbers


@pytest.mark.parametrize(("text", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_number_names_the_field_that_settles_it(text, delimiter):
    with refusal("'x'", text, "`decimal`") as caught:
        column(text, "5", delimiter=delimiter)
    assert caught.value.code == "ambiguous"
    other = {",": ".", ".": ","}[text[1]]
    assert cells(column(text, "5", delimiter=delimiter, decimal=text[1]))["x"] == [1.234, 5]
    assert cells(column(text, "5", delimiter=delimiter, decimal=other))["x"] == [1234, 5]


@pytest.mark.parametrize("texts", [["1.234 €", "987 €"], ["12.500", "987"]])
def test_a_point_that_may_separate_thousands_is_not_guessed(texts):
    with refusal("'x'", texts[0], "`decimal`"):
        column(*texts, delimiter="\t")


def test_another_column_settles_the_decimal_mark():
    assert cells(read('a,b\n"1,234",0.5\n"2,345",1.5\n'))["a"] == [1234, 2345]
    assert cells(read("a;b\n1,234;0,5\n2,345;1,5\n"))["a"] == [1.234, 2.345]


@pytest.mark.parametrize("text", ["inf", "-Infinity", "1e999"])
def test_infinity_is_refused_unless_listed_as_missing(text):
    with refusal("row 1", "'x'", "infinite"):
        column("1.5", text)
    assert cells(column("1.5", text, missing=[text]))["x"] == [1.5, None]


@pytest.mark.parametrize(
    "texts",
    [
        ["02134", "2134", "10115"],
        ["NA", "EU", "None", ""],
        ["NA", "None"],
        ["1", "2", "3"] * 10 + ["4+"],
        ["F", "M"],
        ["yes", "no", "maybe"],
        ["12345678901234567890", "12345678901234567891"],
        ["1.2.10", "3.1.12"],
        ["=1+1", "@x"],
    ],
)
def test_categories_keep_their_spelling(texts):
    dataset = column(*texts)
    assert (types(dataset)["x"], cells(dataset)["x"]) == ("category", texts)


def test_texts_that_look_the_same_are_one_category():
    assert set(cells(column("Ko\u0308ln", "Köln", "Köln\u200b"))["x"]) == {"Köln"}
    assert set(cells(column("New\u00a0York", "New York"))["x"]) == {"New York"}


def test_sentences_are_text():
    assert types(column(*(f"this is remark {word}" for word in "abcdefghij")))["x"] == "text"


@pytest.mark.parametrize(
    ("false", "true", "spelled"),
    [
        ("false", "true", False),
        ("FALSE", "TRUE", False),
        ("No", "Yes", True),
        ("f", "t", True),
        ("N", "Y", True),
    ],
)
def test_booleans(false, true, spelled):
    dataset = column(false, true, "", "NA")
    assert cells(dataset)["x"] == [0, 1, None, None]
    assert (dataset.columns[0].type, dataset.columns[0].spellings) == (
        "boolean",
        (false, true) if spelled else None,
    )


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-23",
        "2026/4/23",
        "23/04/2026",
        "4/23/2026",
        "23.04.26",
        "23-Apr-26",
        "23 April 2026",
        "Apr 23, 2026",
        "Thursday, April 23rd, 2026",
        "2026年4月23日",
        "2026-04-23 00:00:00",
    ],
)
def test_dates(text):
    dataset = column(text, "", "NaT")
    assert (types(dataset)["x"], cells(dataset)["x"]) == ("datetime", [seconds(2026, 4, 23), None, None])
    assert cells(column(text, ""))["x"] == [seconds(2026, 4, 23), None]


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-23T18:30:00Z",
        "2026-04-23 20:30:00+02:00",
        "4/23/2026 6:30 PM",
        "23.04.2026 18:30",
        "2026-04-23 18:30:00 UTC",
        "Thu Apr 23 18:30:00 UTC 2026",
        "23APR2026:18:30:00",
        "4/23/2026 6:30:00 p.m.",
        "Thu, 23 Apr 2026 18:30:00 GMT",
        "2026-04-23 18:30:00.000000",
    ],
)
def test_timestamps(text):
    assert cells(column(text))["x"] == [seconds(2026, 4, 23, 18, 30)]


def test_times_of_day():
    assert cells(column("18:30", "6:30 am", "18.30.05", "6 PM"))["x"] == [66600, 23400, 66605, 64800]


def test_the_day_order_comes_from_the_whole_column():
    assert cells(column("03/04/2026", "23/04/2026"))["x"][0] == seconds(2026, 4, 3)
    assert cells(column("03/04/2026", "04/23/2026"))["x"][0] == seconds(2026, 3, 4)
    with refusal("row 1", "`day_first`"):
        column("23/04/2026", "04/23/2026")


def test_an_ambiguous_date_names_the_field_that_settles_it():
    with refusal("'x'", "03/04/2026", "`day_first`"):
        column("03/04/2026", "05/06/2026")
    assert cells(column("03/04/2026", day_first=True))["x"] == [seconds(2026, 4, 3)]
    assert cells(column("03/04/2026", day_first=False))["x"] == [seconds(2026, 3, 4)]


def test_the_types_field():
    assert cells(column("1", "2.0", types={"x": "category"}))["x"] == ["1", "2.0"]
    assert cells(column("02134", types={"x": "number"}))["x"] == [2134]
    assert cells(column("0", "1", types={"x": "boolean"}))["x"] == [0, 1]
    assert cells(column("20260423", types={"x": "datetime"}))["x"] == [seconds(2026, 4, 23)]
    assert cells(column("2026-04-23", types={"x": "category"}))["x"] == ["2026-04-23"]
    with refusal("row 1", "'x'", "heavy"):
        column("1", "heavy", types={"x": "number"})
    with refusal("'xx'", "Did you mean 'x'"):
        column("1", types={"xx": "number"})


def test_the_missing_field():
    assert cells(column("-200", "5", missing=[-200]))["x"] == [None, 5]
    assert cells(column("-200", "-200.0", "5", missing=["-200"]))["x"] == [None, None, 5]
    assert cells(column("-200,0", "5,5", missing=["-200"], delimiter=";"))["x"] == [None, 5.5]
    assert cells(column("-9,9", "5,5", missing=["-9,9"], delimiter=";"))["x"] == [None, 5.5]
    assert cells(column("NA", "EU", missing=["NA"]))["x"] == ["", "EU"]
    assert cells(column("1", "unknown", missing=["unknown"]))["x"] == [1, None]
    assert cells(column("9999-12-31", "2026-04-23", missing=["9999-12-31"]))["x"][0] is None
    assert cells(column("01/01/1900", "23/04/2026", missing=["1900-01-01"]))["x"][0] is None


@pytest.mark.parametrize(
    ("texts", "code", "words"),
    [
        ([3, 5, 9, -200], "placeholder", '["-200"]'),
        ([3, 5, 9, 9999], "placeholder", '["9999"]'),
        ([-3, 5, 9, -999, 9999], "placeholder", '["-999", "9999"]'),
        ([100, 3000, 6000, 9999, 9999, 9999], "placeholder", "in 3 of its rows"),
        (["1900-01-01", "2026-01-05", "2026-02-01", "2026-03-01"], "placeholder", '["1900-01-01"]'),
        ([f"{mass} kg" for mass in range(12)], "values_as_categories", "'0 kg'"),
        (["NA", "EU"], "missing_or_category", "`missing`"),
        (["Red", "red", "blue"], "similar_categories", "'Red', 'red'"),
        ([1.5, 2.5, "about 3", 4.5], "unreadable_values", "'about 3' (first in row 2)"),
        ([*range(20), *range(20), "refused", "refused", "unknown"], "mixed_column", "'refused', 'unknown'"),
        (["5%", "7%"], "percentages", "0.12"),
        (["$5", "7 €"], "mixed_units", "'$', '€'"),
    ],
)
def test_warnings(texts, code, words):
    dataset = column(*texts)
    assert words in warned(dataset)[code]
    assert [warning.column for warning in dataset.warnings] == ["x"]


@pytest.mark.parametrize(
    "texts", [[-1, 0, 1, 0, -1], [20, 60, 85, 99], [-200, -150, 30, 200], ["a", "A", "b"]]
)
def test_ordinary_values_give_no_warning(texts):
    assert not column(*texts).warnings


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("Apr-26", (2026, 4, 1)),
        ("3. März 2026", (2026, 3, 3)),
        ("3 de septiembre de 2026", (2026, 9, 3)),
        ("3 juil. 2026", (2026, 7, 3)),
        ("23.04.2026, 18:30 Uhr", (2026, 4, 23, 18, 30)),
        ("4/23/2026 6:30 PM EDT", (2026, 4, 23, 22, 30)),
        ("2026-04-23 18:30:00 +0200 CEST", (2026, 4, 23, 16, 30)),
        ("Thu Apr 23 2026 18:30:00 GMT+0200 (Central European Summer Time)", (2026, 4, 23, 16, 30)),
    ],
)
def test_dates_with_named_months_and_zones(text, moment):
    assert cells(column(text, text))["x"] == [seconds(*moment)] * 2


def test_codes_that_begin_like_a_month_are_no_dates():
    assert types(column("Set-01", "Set-02", "Gen-10"))["x"] == "category"


def test_prices_without_cents_are_not_negative():
    assert cells(column("1.234,-", "12,- €", "15,50", delimiter=";"))["x"] == [1234, 12, 15.5]
    assert cells(column("Fr. 12.-", "Fr. 13.50"))["x"] == [12, 13.5]


def test_a_missing_value_is_spelled_as_in_the_file():
    assert cells(read("a;b\n-99,999;1\n2,5;2\n-99999;3\n", missing=["-99,999"]))["a"] == [None, 2.5, -99999]
