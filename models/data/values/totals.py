"""Finding the rows that sum up other rows, and so are no observations."""

import re

import numpy as np

from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Notice, listing
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.table import Column, Dataset

_SUM_WORDS = (
    r"(?:sub-?|sous-|grand)?tota(?:l|ls|le|li|les|ux|al)|sum|sums|overall|(?:gesamt|zwischen|end)?summen?"
    r"|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|somme|suma|soma|summa|razem|ogółem|celkem|összesen|toplam"
    r"|totalt|yhteensä|итого|всего|合计|合計|总计|總計|総計|小计|小計|합계|σ|∑"
)
_MEAN_WORDS = r"average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio|media|ø"
_LABEL = re.compile(rf"(?i)\W*(?:\S+ ){{0,3}}(?:{_SUM_WORDS}|{_MEAN_WORDS})\W*(?: \S+){{0,3}}")
_MARGINS = {"All", "ALL", "all"}
"""What pandas calls the sums of a pivot table. Among numbers, it is more likely a category."""
_LONGEST_LABEL = 60
_FEWEST_UNLABELLED = 10
"""Beside fewer rows than this, a row with no label may be their sum by chance."""
_MOST_COLUMNS = 100
_LABEL_COLUMNS = 3
_MOST_LABELS = 10_000
MOST_TOTALS = 0.3
"""A label on a greater share of the rows is a category like any other."""


def is_total_label(text: str) -> bool:
    """Whether a cell reads like `Total`, `Summe:`, `East subtotal` or `Average`."""
    return len(text) <= _LONGEST_LABEL and _LABEL.fullmatch(text) is not None


def total_rows(dataset: Dataset) -> Array:
    """The positions of the rows of sums or means, in ascending order.

    A label alone proves little, since Total is also a company and Average a rating. The row's numbers must
    bear it out, unless it is at an end of the table and the label stood in place of a number or a date.
    """
    if dataset.images is not None or dataset.rows < 3:
        return np.empty(0, int)
    numbers = [column.values for column in dataset.columns if column.type == "number"][:_MOST_COLUMNS]
    labelled = _labelled_rows(dataset)
    inner = np.flatnonzero(~labelled)
    if len(inner) < 2:
        return np.empty(0, int)
    totals = np.zeros(dataset.rows, bool)
    outer = [*range(inner[0]), *range(inner[-1] + 1, dataset.rows)]
    with np.errstate(all="ignore"):
        amid = labelled.copy()
        amid[outer] = False
        if amid.any():
            totals[_subtotals(numbers, labelled)] = True
        # Where such labels stand on ordinary rows too, a value near the mean is no evidence.
        ordinary = amid & ~totals
        if len(outer) <= _FEWEST_UNLABELLED:
            for row in outer:
                totals[row] |= row in dataset.marked_totals or _numbers_confirm_label(
                    numbers, row, ~labelled | ordinary, sums_only=bool(ordinary.any())
                )
        if len(inner) > _FEWEST_UNLABELLED:
            for row in inner[0], inner[-1]:
                totals[row] = _is_unlabelled_sum(dataset.columns[:_MOST_COLUMNS], row, ~totals)
    return np.flatnonzero(totals)


def totals_notice(rows: Array) -> Notice:
    which = f"Row {rows[0]} sums up" if len(rows) == 1 else f"Rows {listing(rows.tolist(), 5)} sum up"
    message = f"{which} other rows. Such a row is left out of training, and still answered in scoring."
    return Notice(code="total_row", message=message)


def _labelled_rows(dataset: Dataset) -> Array:
    labelled = np.zeros(dataset.rows, bool)
    labelled[dataset.marked_totals] = True
    for column in [column for column in dataset.columns if column.type in STRING_TYPES][:_LABEL_COLUMNS]:
        # Subtotals come at intervals, so in a long table the rows at its ends show their labels.
        texts = {*column.values[:_MOST_LABELS].tolist(), *column.values[-_MOST_LABELS:].tolist()}
        if labels := set(filter(is_total_label, texts)) | (texts & _MARGINS):
            rows = np.fromiter(map(labels.__contains__, column.values), bool, dataset.rows)
            if np.count_nonzero(rows) <= max(2, MOST_TOTALS * dataset.rows):
                labelled |= rows
    return labelled


def _subtotals(numbers: list[Array], labelled: Array) -> Array:
    """The labelled rows that sum the rows back to the last one, or on to the next, if nearly all do."""
    rows = np.flatnonzero(labelled)
    starts = np.r_[0, rows]
    sizes = np.add.reduceat(~labelled, starts, dtype=int)
    for blocks in (slice(None, -1), slice(1, None)):
        fits = np.zeros(len(rows), bool)
        for values in numbers:
            sums = np.add.reduceat(np.where(labelled, 0, np.nan_to_num(values)), starts)[blocks]
            fits |= (sums != 0) & np.isclose(values[rows], sums, rtol=0.002, atol=0)
        if np.any(fits & (sizes[blocks] > 1)) and fits.sum() >= 0.8 * np.count_nonzero(sizes[blocks]):
            return np.asarray(rows[fits])
    return rows[:0]


def _numbers_confirm_label(numbers: list[Array], row: int, others: Array, *, sums_only: bool) -> bool:
    """Whether a labelled row has a sum, or mostly means, or more than the sums, as under a top ten."""
    sums, means, beyond = [], [], []
    for values in numbers:
        cell, rest = values[row], values[others & ~np.isnan(values)]
        if cell and not np.isnan(cell) and len(rest) > 1:
            sums.append(_rounds_to(rest.sum(), cell, rest))
            beyond.append(len(rest) > 4 and rest.min() >= 0 and cell > rest.sum())
            if rest.min() < rest.max():
                means.append(_is_mean_or_median(cell, rest))
    return any(sums) or (not sums_only and any(2 * sum(each) > len(each) for each in (means, beyond)))


def _is_unlabelled_sum(columns: list[Column], row: int, others: Array) -> bool:
    """Whether a row holds a sum that chance would not give, and sums or means in half of its numbers."""
    filled = [c.values for c in columns if c.type == "number" and abs(c.values[row]) > 0]
    others = others.copy()
    others[row] = False
    # This first pass copies nothing, and is the only one for an ordinary table.
    sums = [_sum_of(values, others) for values in filled]
    near = [v for v, total in zip(filled, sums, strict=True) if np.isclose(total, v[row], rtol=0.05, atol=0)]
    if not any(_is_unlikely_by_chance(values[row], values[others & (values == values)]) for values in near):
        return False
    rests = [(values[row], values[others & (values == values)]) for values in filled]
    agreeing = sum(
        len(rest) == 0 or _rounds_to(rest.sum(), cell, rest) or _is_mean_or_median(cell, rest)
        for cell, rest in rests
    )
    # A blank where every other row has a name or a date is a sign in itself.
    blanks = (c.values == "" if c.type in STRING_TYPES else np.isnan(c.values) for c in columns)
    unnamed = any(blank[row] and not blank[others].any() for blank in blanks)
    return (4 if unnamed else 2) * agreeing >= len(filled)


def _sum_of(values: Array, rows: Array) -> float:
    """The sum of these rows' numbers. Where they are nearly all, subtracting the others is far quicker."""
    total = values.sum() - values[~rows].sum()
    return float(total if np.isfinite(total) else np.sum(values, where=rows & (values == values)))


def _is_unlikely_by_chance(cell: float, rest: Array) -> bool:
    """Whether a cell is the sum of the rest, and not as a few ones among zeros or a doubling series are."""
    if np.count_nonzero(rest) < 5 or not _rounds_to(rest.sum(), cell, rest):
        return False
    exact_to_many_digits = np.isclose(cell, rest.sum(), rtol=1e-9, atol=0) and abs(cell) >= 100 * _unit(rest)
    far_above_all = abs(cell) > 2.1 * np.abs(rest).max()
    return bool(far_above_all or (rest.min() < 0 < rest.max() and exact_to_many_digits))


def _is_mean_or_median(cell: float, rest: Array) -> bool:
    """Whether a cell shows the mean or the median, perhaps rounded."""
    slack = 0.51 * min(1, _unit(np.array([cell])))
    return any(abs(cell - middle) <= slack for middle in (rest.mean(), np.median(rest)))


def _rounds_to(exact: float, cell: float, parts: Array) -> bool:
    """Whether a cell shows a sum, given that it and each of the parts may have been rounded."""
    # Each part is off by a standard deviation of 0.29 units; this allows for three of their sum's.
    slack = 0.51 * _unit(np.array([cell])) + 0.87 * _unit(parts) * np.sqrt(len(parts))
    return bool(abs(cell - exact) <= min(slack, 0.02 * abs(exact)) + 1e-6 * abs(exact))


def _unit(values: Array) -> float:
    """The place of the last digit that the values need, from thousands down."""
    values = values[:1000]
    for digits in range(-3, 9):
        if np.allclose(values, np.round(values, digits), rtol=1e-12, atol=0):
            return float(10.0**-digits)
    return 1e-9
