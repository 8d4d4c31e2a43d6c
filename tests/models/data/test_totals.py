"""Rows of sums: which are found, which are not, and that they stay rows of the dataset."""

import numpy as np
import pytest

from modelkiln.models.data.inputs.tables import conform
from modelkiln.models.data.values.totals import total_rows
from modelkiln.models.dataset.table import Column, Dataset
from support.files import cells, read, score, signature_of, types, warned

ROWS = [(10 + at * 7 % 50, round(2.31 + at * 1.37 % 9, 2)) for at in range(12)]
ADS, SALES = (round(sum(column), 2) for column in zip(*ROWS, strict=True))
NAMES = {
    "category": lambda at: f"shop{at}",
    "number": lambda at: 2001 + at,
    "datetime": lambda at: f"2026-04-{1 + at:02}",
    "boolean": lambda at: ["yes", "no"][at % 2],
}


def table(first=(), last=(), kind="category", rows=ROWS):
    body = [f"{NAMES[kind](at)},{ads},{sales}" for at, (ads, sales) in enumerate(rows)]
    return "\n".join(["name,ads,sales", *first, *body, *last]) + "\n"


def found(content):
    return total_rows(read(content)).tolist()


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("label", ["Total", "Grand Total:", "Summe", "GESAMT", "合计", ""])
def test_a_row_of_sums_at_either_end(kind, label):
    sums = [f"{label},{ADS},{SALES}"]
    for content, row in (table(last=sums, kind=kind), 12), (table(first=sums, kind=kind), 0):
        dataset = read(content)
        assert (total_rows(dataset).tolist(), types(dataset)["name"]) == ([row], kind)
        assert list(warned(dataset)) == ["total_row"]
        signature = signature_of(dataset, "sales")
        assert len(score(signature, content)["numbers"]) == len(conform(dataset, signature)["numbers"]) == 13


@pytest.mark.parametrize("label", ["Total", "", "World"])
@pytest.mark.parametrize(
    "numbers", [f"{ADS},{round(SALES)}", f"{ADS + 1},{SALES}", f",{SALES}", f"{ADS},{SALES / 12:.1f}"]
)
def test_sums_may_be_rounded_or_stand_beside_blanks_and_means(label, numbers):
    assert found(table(last=[f"{label},{numbers}"])) == [12]


def test_a_row_with_no_label_needs_ten_others():
    def summed(count, label=""):
        ads, sales = map(sum, zip(*ROWS[:count], strict=True))
        return found(table(last=[f"{label},{ads},{sales:.2f}"], rows=ROWS[:count]))

    assert (summed(9), summed(10), summed(3, "Total")) == ([], [10], [3])


def test_several_summaries():
    assert found(table(last=[f"Total,{ADS},{SALES}", f"Average,{ADS / 12:.1f},{SALES / 12:.2f}"])) == [12, 13]


def test_a_total_that_includes_rows_not_shown():
    assert found(table(last=[f"Total,{3 * ADS},{3 * SALES}"])) == [12]


@pytest.mark.parametrize("label", ["Subtotal", "{} Total"])
def test_subtotals(label):
    lines = ["region,ads"]
    for region, start in ("East", 0), ("West", 4), ("North", 8):
        group = [ads for ads, _ in ROWS[start : start + 4]]
        lines += [f"{region},{ads}" for ads in group] + [f"{label.format(region)},{sum(group)}"]
    assert found("\n".join([*lines, f"Grand Total,{ADS}"])) == [4, 9, 14, 15]


def test_a_label_that_the_numbers_do_not_bear_out():
    assert found(table(last=["Total,31,4.5"])) == []  # the company
    assert found("rating,a\n" + "Good,3\nPoor,1\nGood,3\nPoor,1\nAverage,2\n" * 4) == []
    assert found("sex,a\n" + "Male,3\nFemale,4\nTotal,7\n" * 5) == []


def test_a_label_amid_numbers_that_sums_nothing_is_pointed_out():
    dataset = read("x,y\n1.5,1\n2.5,2\nTotal,9\n3.5,3\n4.5,4\n")
    assert cells(dataset)["x"] == [1.5, 2.5, None, 3.5, 4.5]
    assert list(warned(dataset)) == ["unreadable_values"]


def numbers(*columns):
    return Dataset([Column(str(at), "number", np.array(each, float)) for at, each in enumerate(columns)])


@pytest.mark.parametrize(
    "column",
    [
        [0] * 20,
        [5] * 20,
        [1, 2, 3],
        range(20),
        [2**n for n in range(20)],
        [1, *[0] * 18, 1],
        [1, -1] * 10 + [0],
    ],
)
def test_ordinary_series_have_no_totals(column):
    assert not len(total_rows(numbers(column)))
    assert not len(total_rows(numbers(list(column)[::-1], column)))


def test_random_tables_have_no_totals():
    random = np.random.default_rng(0)
    draws = (
        lambda size: random.normal(size=size).round(1),
        lambda size: random.integers(-5, 6, size),
        lambda size: random.poisson(0.4, size),
        lambda size: random.lognormal(3, 1, size).round(),
    )
    for at in range(1000):
        columns = draws[at % 4]((random.integers(1, 5), random.integers(11, 40)))
        assert not len(total_rows(numbers(*columns))), columns
