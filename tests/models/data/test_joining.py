"""Datasets, one after another."""

import numpy as np
import pytest

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.joining import join_datasets
from modelkiln.models.data.raw.source import InMemory
from modelkiln.models.data.read import read_dataset

FEES = [f"{20 + row * 1.25}" for row in range(60)]


def read(text):
    return read_dataset(InMemory(text.encode()), labels=None, options=ReadOptions(), limits=Limits())


def joined(first, second):
    months = {
        "january": read("x,kind\n" + "".join(f"{cell},a\n" for cell in first)),
        "february": read("kind,x\n" + "".join(f"b,{cell}\n" for cell in second)),
    }
    return join_datasets(months, Limits())


@pytest.mark.parametrize(
    ("first", "second", "kind", "last"),
    [
        (FEES, ["1", "2", "soon"], "number", [1, 2, np.nan]),
        (["", ""], ["red", "blue"], "category", ["", "", "red", "blue"]),
        (["red", "blue"], ["", ""], "category", ["red", "blue", "", ""]),
        (["1", "2", "3"], ["1", "2", "4+"], "category", ["3", "1", "2", "4+"]),
        (["12345", "1234"], ["01234", "12345"], "category", ["12345", "01234", "01234", "12345"]),
        (["Yes", "No"], ["No", "Maybe", "Yes"], "category", ["Yes", "No", "No", "Maybe", "Yes"]),
        (["No", "No"], ["Maybe", "No"], "category", ["No", "No", "Maybe", "No"]),
        (["1", "0"], ["No", "Yes"], "boolean", [1, 0, 0, 1]),
    ],
)
def test_a_column_gets_one_type(first, second, kind, last):
    column = joined(first, second).columns[0]
    assert (column.name, column.type, len(column.values)) == ("x", kind, len(first) + len(second))
    np.testing.assert_equal(column.values[-len(last) :].tolist(), last)


def test_a_word_among_numbers_stays_missing_for_the_model_and_is_warned_of():
    whole = joined(FEES, ["1", "2", "soon"])
    assert whole.reading.strays == {"x": ["soon"]}
    assert any(warning.column == "x" and "soon" in warning.message for warning in whole.warnings)


def test_a_month_of_one_answer_takes_the_others_spellings():
    assert joined(["No", "No"], ["Yes", "No"]).columns[0].spellings == ("No", "Yes")


@pytest.mark.parametrize(
    "second", [["low", "high", "none at all", "some"] * 9, ["2026-01-05", "2026-01-06"], ["Yes", "No"]]
)
def test_measurements_never_become_something_else(second):
    with pytest.raises(Invalid, match=r"'x' holds numbers in 'january' and \w+ in 'february'"):
        joined(FEES, second)


def test_each_months_total_is_left_out():
    month = "shop,sales\n" + "".join(f"s{row},{row * row}\n" for row in range(10)) + "Total,285\n"
    whole = join_datasets({"a": read(month), "b": read(month)}, Limits())
    assert whole.column("sales").values.tolist() == [row * row for row in range(10)] * 2


def test_a_day_order_on_which_the_months_differ_is_not_assumed():
    assert joined(["25/04/2026", "26/04/2026"], ["25/05/2026", "26/05/2026"]).reading.day_first == {"x": True}
    assert joined(["25/04/2026", "26/04/2026"], ["05/25/2026", "05/26/2026"]).reading.day_first == {}
