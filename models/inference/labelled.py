"""A dataset as a version's inputs and their true values, on which the version can then be measured."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Array, Batch, take_rows
from modelkiln.models.data.inputs.labels import class_indexes
from modelkiln.models.data.inputs.tables import conform, conform_column, require_columns
from modelkiln.models.data.values.totals import total_rows
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.task import Target, make_task


class LabelledRows(NamedTuple):
    inputs: Batch
    """Laid out as the signature says, which an imported graph's own inputs are not."""
    target: Target
    warnings: list[Notice]


def labelled_dataset(
    dataset: Dataset, manifest: Manifest, source: str, weight: str | None = None
) -> LabelledRows:
    """The rows that have a true value and are no totals. `source` names the data in errors."""
    assert manifest.task is not None
    task, names = make_task(manifest.task, manifest.classes, manifest.targets), manifest.target_names
    present = [column.name for column in dataset.columns]
    require_columns(names, present, "the model predicts")
    require_columns([weight] if weight else [], present, "`weight` names")
    inputs, totals, warnings = conform(dataset, manifest.signature), total_rows(dataset), list[Notice]()
    if len(totals):
        message = f"Rows that sum up other rows were left out: {listing(totals.tolist(), 5)}."
        warnings.append(Notice(code="total_row", message=message))
    columns = [_blanked(dataset.column(name), totals) for name in names]
    if task.classes:
        y, respelled = class_indexes(columns[0], task.classes, source)
        usable = y >= 0
        warnings += respelled + _unknown_labels(columns[0], y == len(task.classes))
    else:
        y = np.column_stack(list(map(_numbers, columns)))
        usable, y = np.asarray(~np.isnan(y).any(axis=1)), y if task.targets else y[:, 0]
    if not usable.any():
        raise Invalid(f"No row of {source} has a value in {listing(names)}.", code="no_rows")
    if blank := int((~usable).sum()) - len(totals):
        message = f"{blank:,} of {dataset.rows:,} rows were left out: their {listing(names)} is blank."
        warnings.append(Notice(code="blank_target", message=message, column=names[0]))
    weights = _weights(_blanked(dataset.column(weight), totals), usable) if weight else None
    if weights is not None:
        usable &= weights > 0
    kept = slice(None) if usable.all() else usable
    return LabelledRows(take_rows(inputs, kept), Target(task, y, weights).take(kept), warnings)


def _blanked(column: Column, rows: Array) -> Column:
    values = column.values.copy()
    values[rows] = "" if values.dtype.hasobject else np.nan
    return replace(column, values=values)


def _numbers(column: Column) -> Array:
    return conform_column(column, replace(column, type="number")).values


def _unknown_labels(column: Column, unknown: Array) -> list[Notice]:
    if not unknown.any():
        return []
    found = listing(sorted(set(column.values[unknown].tolist())), 5)
    message = f"{unknown.sum():,} rows have a class that the model lacks, and count as mistakes: {found}."
    return [Notice(code="unknown_labels", message=message, column=column.name)]


def _weights(column: Column, used: Array) -> Array:
    weights = _numbers(column)
    wrong = np.flatnonzero(used & ~(weights >= 0))
    if len(wrong):
        raise Invalid(f"In row {wrong[0]}, the weight {quote(column.name)} is blank or below 0. Correct it.")
    if not weights[used].any():
        raise Invalid(f"The weight {quote(column.name)} is 0 in every row.", code="no_rows")
    return weights
