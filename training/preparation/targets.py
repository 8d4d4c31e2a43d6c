"""A target column as the numbers that a trainer takes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Array, Label
from modelkiln.models.data.inputs.tables import conform_column
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.values.cells import TRUTH
from modelkiln.models.dataset.table import Column


def has_value(column: Column) -> Array:
    """Whether each cell is filled."""
    present: Array = column.values != "" if column.values.dtype == object else ~np.isnan(column.values)
    return present


def encode_classes(values: Array, like: Column) -> tuple[Array, list[Label]]:
    """Each value's index among the sorted classes, and those classes in the type and spelling they had."""
    codes, distinct = pd.factorize(values, sort=True)
    if like.type == "boolean":
        return codes, [(like.spellings or (False, True))[int(value)] for value in distinct]
    if like.type == "number" and all(value.is_integer() and abs(value) < 2**63 for value in distinct):
        return codes, [int(value) for value in distinct]
    return codes, distinct.tolist()


def conform_target(test: Column, trained: Column, *, classes: bool) -> tuple[Column, list[Notice]]:
    """A test set's target in the type and the spelling of the training set's, and a warning if respelled.

    With `classes`, a test set that has none of the training set's is refused.
    """
    matches: dict[str, str] = {}
    if test.type in STRING_TYPES and (trained.type in STRING_TYPES or trained.type == "boolean"):
        known = set(TRUTH) if trained.type == "boolean" else set(trained.values.tolist())
        matches = _matches(set(test.values.tolist()) - known - {""}, known - {""}, test.name)
        test = replace(test, values=np.array([matches.get(text, text) for text in test.values], object))
    conformed = conform_column(test, trained)
    if trained.type in STRING_TYPES and test.type == "boolean":
        # `Yes` and `No` were read as booleans, and training has `yes`, `no` and `maybe`.
        return conform_target(conformed, trained, classes=classes)
    test_values, train_values = (
        pd.unique(column.values[has_value(column)]) for column in (conformed, trained)
    )
    if classes and len(test_values) and set(test_values.tolist()).isdisjoint(train_values.tolist()):
        tested, learned = (
            listing(encode_classes(values, trained)[1], 5) for values in (test_values, train_values)
        )
        raise Invalid(
            f"The {quote(test.name)} of `test_dataset` holds {tested}, and none of those is among the "
            f"training labels {learned}. Spell them alike in both files.",
            code="unknown_labels",
        )
    pairs = ", ".join(f"{quote(label)} as {quote(match)}" for label, match in list(matches.items())[:5])
    message = f"The test labels are spelled another way than the training labels, and were read so: {pairs}."
    return conformed, [Notice(code="respelled_labels", message=message, column=test.name)] if matches else []


def _matches(unknown: set[str], known: set[str], column: str) -> dict[str, str]:
    """The known label that each unknown one is, but for case, spaces and a full stop at its end."""
    alike: dict[str, list[str]] = {}
    for label in sorted(known):
        alike.setdefault(_bare(label), []).append(label)
    matches = {}
    for label in sorted(unknown):
        candidates = alike.get(_bare(label), [])
        # `A.` is `A`, even if there is a class `a` too.
        candidates = [each for each in candidates if each.rstrip(". ") == label.rstrip(". ")] or candidates
        if len(candidates) > 1:
            raise Invalid(
                f"In the {quote(column)} of `test_dataset`, {quote(label)} may be any of the training labels "
                f"{listing(candidates)}. Spell it as one of them.",
                code="unknown_labels",
            )
        if candidates:
            matches[label] = candidates[0]
    return matches


def _bare(label: str) -> str:
    return folded(label).replace(" ", "").rstrip(".") or label
