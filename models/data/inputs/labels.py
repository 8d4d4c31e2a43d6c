"""True values from another file than the training set, matched to that one's type and spelling."""

from dataclasses import replace
from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Array, Label
from modelkiln.models.data.inputs.tables import conform_column
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.values.cells import TRUTH
from modelkiln.models.dataset.table import Column

MAX_WEIGHT = 1e15


def has_value(column: Column) -> Array:
    """Whether each cell is filled."""
    present: Array = column.values != "" if column.values.dtype == object else ~np.isnan(column.values)
    return present


def read_weights(column: Column, rows: Array, source: str) -> Array:
    """A column's weights, which must be numbers of 0 or more in these rows. `source` names the data."""
    place, weights = f"{quote(column.name)} of {source}", column.values
    if column.type not in ("number", "boolean"):
        fault = f"is of type {column.type}, and weights are numbers"
    elif len(wrong := rows[~((weights[rows] >= 0) & (weights[rows] <= MAX_WEIGHT))]):
        first = weights[wrong[0]]
        found = "has no number" if np.isnan(first) else f"holds {first:g}"
        others = f", and {len(wrong) - 1:,} more rows have no usable weight" if len(wrong) > 1 else ""
        fault = (
            f"{found} in row {wrong[0]}{others}. Give each row a weight from 0, which leaves it out, to "
            f"{MAX_WEIGHT:g}"
        )
    elif not weights[rows].any():
        fault = "is 0 in every row, which leaves no rows"
    else:
        return weights
    raise Invalid(f"`weight`: {place} {fault}.", code="invalid_weight")


def as_labels(values: list[Any], like: Column) -> list[Label]:
    """A column's distinct values in the type and the spelling that they had in its file."""
    if like.type == "boolean":
        return [(like.spellings or (False, True))[int(value)] for value in values]
    if like.type == "number" and all(value.is_integer() and abs(value) < 2**63 for value in values):
        return [int(value) for value in values]
    return values


def class_indexes(column: Column, classes: list[Label], source: str) -> tuple[Array, list[Notice]]:
    """Each cell's index among a model's classes, and a warning if some were respelled.

    A class that the model lacks gets `len(classes)`, and a blank cell -1. `source` names the data in errors.
    """
    trained = _column_of(classes, column.name)
    conformed, warnings = conform_target(column, trained, classes=True, source=source)
    index = {value: i for i, value in enumerate(trained.values.tolist())}
    indexes = np.array([index.get(value, len(classes)) for value in conformed.values.tolist()], int)
    return np.where(has_value(conformed), indexes, -1), warnings


def _column_of(classes: list[Label], name: str) -> Column:
    """The column of which these would be the labels."""
    words = [label for label in classes if isinstance(label, str)]
    if not words:
        return Column(name, "boolean" if isinstance(classes[0], bool) else "number", np.array(classes, float))
    sides = [TRUTH.get(word.lower()) for word in words]
    if sides in ([False, True], [True, False]):
        spellings = words[sides.index(False)], words[sides.index(True)]
        return Column(name, "boolean", np.array(sides, float), spellings)
    return Column(name, "category", np.array(words, object))


def conform_target(
    test: Column, trained: Column, *, classes: bool, source: str = "`test_dataset`"
) -> tuple[Column, list[Notice]]:
    """A test set's target in the type and the spelling of the training set's, and a warning if respelled.

    With `classes`, a test set that has none of the training set's is refused.
    """
    matches: dict[str, str] = {}
    place = f"{quote(test.name)} of {source}"
    if test.type in STRING_TYPES and (trained.type in STRING_TYPES or trained.type == "boolean"):
        known = set(TRUTH) if trained.type == "boolean" else set(trained.values.tolist())
        unknown = set(test.values.tolist()) - known - {""}
        if trained.type == "boolean":  # which is read in any case
            unknown = {text for text in unknown if text.lower() not in known}
        matches = _matches(unknown, known - {""}, place)
        test = replace(test, values=np.array([matches.get(text, text) for text in test.values], object))
    conformed = conform_column(test, trained)
    if trained.type in STRING_TYPES and test.type == "boolean":
        # `Yes` and `No` were read as booleans, and training has `yes`, `no` and `maybe`.
        return conform_target(conformed, trained, classes=classes, source=source)
    if classes:
        _require_known_label(conformed, trained, place)
    pairs = ", ".join(f"{quote(label)} as {quote(match)}" for label, match in list(matches.items())[:5])
    message = f"The test labels are spelled another way than the training labels, and were read so: {pairs}."
    return conformed, [Notice(code="respelled_labels", message=message, column=test.name)] if matches else []


def _require_known_label(test: Column, trained: Column, place: str) -> None:
    tested, learned = (set(column.values[has_value(column)].tolist()) for column in (test, trained))
    if tested and tested.isdisjoint(learned):
        found, known = (listing(as_labels(sorted(values), trained), 5) for values in (tested, learned))
        raise Invalid(
            f"The {place} holds {found}, and none of those is among the training labels {known}. Spell them "
            "alike.",
            code="unknown_labels",
        )


def _matches(unknown: set[str], known: set[str], place: str) -> dict[str, str]:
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
                f"In the {place}, {quote(label)} may be any of the training labels "
                f"{listing(candidates)}. Spell it as one of them.",
                code="unknown_labels",
            )
        if candidates:
            matches[label] = candidates[0]
    return matches


def _bare(label: str) -> str:
    return folded(label).replace(" ", "").rstrip(".") or label
