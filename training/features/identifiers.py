"""Which columns and values point to single rows. No generator's samples repeat them."""

import re

import numpy as np
import pandas as pd

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.signature import Input
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.storage import summarise
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.columns import names_groups

MIN_NAMES = 5  # fewer different values are ordinary categories, however few the rows
MIN_RARE_CATEGORIES = 10
MIN_UNIQUE_NUMBERS, NEARLY_ALL, MIN_CONSECUTIVE = 20, 0.95, 0.7
_PERSONAL_NAME = re.compile(
    r"(?i)(?:customer|client|user|member|patient|employee|student|person|passenger|account|card|phone|passport)"
    r"[\W_]*(?:id|no|nr|number)|ssn|iban"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+")


def identifies_rows(column: Input, values: Array) -> bool:
    """Whether a column holds free text, names, tickets, serial numbers or the like."""
    if column.type not in ("number", "category"):
        return column.type == "text"
    (summary,) = summarise(Dataset([Column(column.name, column.type, values)])).columns
    present = len(values) - summary.missing
    if summary.identifier or names_groups(summary, len(values)):
        return True
    if summary.distinct >= MIN_NAMES and _names_people(column, values):
        return True
    if column.type == "category":
        return summary.distinct >= MIN_NAMES and 2 * summary.distinct > present
    # Whole numbers that follow one another and never meet were counted off, not measured.
    numbers = near_unique(values) if summary.whole else None
    return numbers is not None and bool(np.mean(np.diff(numbers) == 1) >= MIN_CONSECUTIVE)


def _names_people(column: Input, values: Array) -> bool:
    """Whether a column holds people's numbers or email addresses, however many rows each person has."""
    if _PERSONAL_NAME.fullmatch(column.name):
        return True
    texts = set(values.tolist()) - {""} if column.type == "category" else set()
    return 2 * sum(bool(_EMAIL.fullmatch(text)) for text in texts) > len(texts)


def near_unique(values: Array) -> Array | None:
    """A column's different numbers in order, if nearly every row has its own."""
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    return distinct if len(distinct) >= max(MIN_UNIQUE_NUMBERS, NEARLY_ALL * len(present)) else None


def withheld_categories(column: Input, values: Array) -> set[str]:
    """All the values of a column that identifies rows, or else its rare ones if it has many of those."""
    counts = pd.Series(values[values != ""]).value_counts()
    if identifies_rows(column, values):
        return set(counts.index)
    rare = counts.index[counts < MIN_ROWS]
    return set(rare) if len(rare) >= MIN_RARE_CATEGORIES else set()
