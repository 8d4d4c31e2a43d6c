"""Files and JSON rows as datasets, and as a model's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Invalid, KilnError, Notice, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Batch
from modelkiln.models.data.formats.arrays import add_labels
from modelkiln.models.data.formats.detect import read_file
from modelkiln.models.data.formats.json_rows import from_records
from modelkiln.models.data.images.pixels import EIGHT_BIT, pixel_range_of
from modelkiln.models.data.infer.conventions import typed_table
from modelkiln.models.data.inputs.tables import conform, conform_column, require_columns, score_file
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.raw.table import LABEL, RawColumn, RawData, ReadContext, first_few, no_rows
from modelkiln.models.dataset.table import Dataset

__all__ = ["conform", "conform_column", "dataset_from_records", "read_dataset", "read_inputs"]


def read_dataset(path: Path, *, labels: Path | None, options: ReadOptions, limits: Limits) -> Dataset:
    guide = ReadContext(options, limits)
    data = read_file(path, guide)
    if labels is not None:
        listed = read_file(labels, ReadContext(ReadOptions(), limits))
        if listed.images is not None or len(listed.columns) != 1:
            raise Invalid("`labels` must hold one label for each row. Are `file` and `labels` swapped?")
        listed.columns[0].name = LABEL
        add_labels(data, listed.columns[0])
    return _typed(data, guide)


def dataset_from_records(rows: list[dict[str, Any]], *, options: ReadOptions, limits: Limits) -> Dataset:
    guide = ReadContext(options, limits)
    return _typed(from_records(rows, guide), guide)


def read_inputs(
    paths: Sequence[Source],
    signature: Signature,
    limits: Limits,
    *,
    options: ReadOptions,
    keep: list[str],
    warnings: list[Notice] | None = None,
) -> tuple[Batch, dict[str, list[Any]]]:
    """The files' rows one after another, and their `keep` columns as they were written.

    What was skipped or left unread in the files is appended to `warnings`.
    """
    if not paths:
        raise no_rows("The request")
    guide = ReadContext(options, limits, signature, keep)
    batches: list[Batch] = []
    kept: dict[str, list[Any]] = {name: [] for name in keep}
    size = 0
    for number, path in enumerate(paths, 1):
        try:
            data = read_file(path, guide)
            columns = {column.name: column for column in data.columns}
            batches.append(score_file(data, signature, guide))
            require_columns(keep, columns, "`keep` names")
        except KilnError as error:
            if len(paths) == 1:
                raise
            raise type(error)(
                f"File {number}: {error.detail}", code=error.code, faults=error.faults
            ) from error
        check_decoded_size(size := size + sum(values.nbytes for values in batches[-1].values()), limits)
        if warnings is not None:
            warnings += first_few(data.warnings)
        for name, values in kept.items():
            values += columns[name].written()
    if len(batches) == 1:
        return batches[0], kept
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, kept


def _typed(data: RawData, guide: ReadContext) -> Dataset:
    options = guide.options
    raws, names, warnings = _usable(data)
    require_columns(options.types, dict.fromkeys(names), "`types` names")
    table = typed_table(raws, data, guide)
    source = {
        "options": options,
        "columns": names,
        "target": data.label,
        "delimiter": data.delimiter,
        "code_page": data.code_page,
        "index_base": data.index_base,
        "image_size": None if data.images is None else data.images.shape[1:3],
        "pictures": data.pictures,
    }
    pixel_range = None if data.images is None else EIGHT_BIT if data.pictures else pixel_range_of(data.images)
    return replace(
        table,
        pixel_range=pixel_range,
        label=data.label,
        reading=table.reading.model_copy(update=source),
        warnings=first_few(warnings + table.warnings),
        test_folder=data.test_folder,
        read_as=data.read_as,
    )


def _usable(data: RawData) -> tuple[list[RawColumn], list[str], list[Notice]]:
    """The columns to keep; the names of all up to the last of those; and the warnings so far."""
    kept, warnings, last = [], list(data.warnings), 0
    for position, raw in enumerate(data.columns, 1):
        name = quote(raw.name)
        if (raw.unnamed or not data.headed) and raw.blank().all():
            continue
        last = position
        if any(isinstance(cell, list | dict) for cell in raw.cells or ()):
            message = f"{name} holds lists or objects, and was left out. Give each value a column of its own."
            warnings.append(Notice(code="nested_column", message=message, column=raw.name))
            continue
        if raw.unnamed:
            message = f"Column {position} has no name in the header, so it is named {name}."
            warnings.append(Notice(code="renamed_column", message=message, column=raw.name))
        kept.append(raw)
    if not kept and data.images is None:
        raise Invalid("No column holds single values. Send a flat table.", code="no_columns")
    return kept, [raw.name for raw in data.columns[:last]], warnings
