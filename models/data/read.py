"""Files and JSON rows as datasets, and as a model's inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import NUMBERS, Input, Signature
from modelkiln.models.common.errors import Invalid, KilnError, Notice, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Batch
from modelkiln.models.data.formats.arrays import add_labels
from modelkiln.models.data.formats.detect import read_file
from modelkiln.models.data.formats.json_rows import from_records
from modelkiln.models.data.images.pixels import EIGHT_BIT, pixel_range_of
from modelkiln.models.data.infer.conventions import ColumnReader, infer_table
from modelkiln.models.data.inputs.tables import conform, conform_column, file_to_batch, require_columns
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.raw.table import (
    RawColumn,
    RawData,
    ReadContext,
    cap_warnings,
    label_names,
    no_rows,
)
from modelkiln.models.dataset.table import Column, Dataset

__all__ = [
    "conform",
    "conform_column",
    "dataset_from_records",
    "read_dataset",
    "read_inputs",
    "read_labelled",
    "read_raw",
    "to_dataset",
]


def read_dataset(path: Source, *, labels: Path | None, options: ReadOptions, limits: Limits) -> Dataset:
    """Read a training file, and the file of its labels if they come apart."""
    context = ReadContext(options, limits)
    return to_dataset(read_raw(path, labels, context), context)[0]


def read_raw(path: Source, labels: Path | None, context: ReadContext) -> RawData:
    """A training file's cells, with its labels beside them."""
    data = read_file(path, context)
    if labels is not None:
        listed = read_file(labels, ReadContext(ReadOptions(), context.limits))
        # Of a text file's several columns, one is likely an identifier.
        may_be_several = listed.read_as.delimiter is None and len(data.columns) != 1
        if listed.images is not None or not (len(listed.columns) == 1 or may_be_several):
            raise Invalid("`labels` must hold one label for each row. Are `file` and `labels` swapped?")
        if len(listed.columns) == 1 or not listed.headed:
            for column, name in zip(listed.columns, label_names(len(listed.columns)), strict=True):
                column.name = name
        add_labels(data, listed.columns)
    return data


def dataset_from_records(rows: list[dict[str, Any]], *, options: ReadOptions, limits: Limits) -> Dataset:
    context = ReadContext(options, limits)
    return to_dataset(from_records(rows, context), context)[0]


def read_inputs(
    paths: Sequence[Source],
    signature: Signature,
    limits: Limits,
    *,
    options: ReadOptions,
    keep: list[str],
    warnings: list[Notice] | None = None,
    any_names: bool = False,
) -> tuple[Batch, dict[str, list[Any]]]:
    """The files' rows one after another, and their `keep` columns as they were written.

    What was skipped or left unread in the files is appended to `warnings`.
    """
    if not paths:
        raise no_rows("The request")
    context = ReadContext(options, limits, signature, keep, any_names)
    batches: list[Batch] = []
    kept: dict[str, list[Any]] = {name: [] for name in keep}
    size = 0
    for number, path in enumerate(paths, 1):
        try:
            data = read_file(path, context)
            columns = {column.name: column for column in data.columns}
            batches.append(file_to_batch(data, signature, context))
            require_columns(keep, columns, "`keep` or `id` names")
        except KilnError as error:
            if len(paths) == 1:
                raise
            detail = f"File {number}: {error.detail}"
            raise type(error)(detail, code=error.code, faults=error.faults) from error
        size += sum(values.nbytes for values in batches[-1].values())
        check_decoded_size(size, limits)
        if warnings is not None:
            warnings += cap_warnings(data.warnings)
        for name, values in kept.items():
            values += columns[name].written()
    if len(batches) == 1:
        return batches[0], kept
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, kept


def read_labelled(
    path: Source, signature: Signature, truth: list[Input], *, options: ReadOptions, limits: Limits
) -> Dataset:
    """A model's inputs as `read_inputs` reads them, together with those of the `truth` columns that exist."""
    if signature.kind.is_image:
        return read_dataset(path, labels=None, options=options, limits=limits)
    context = ReadContext(options, limits, signature, [column.name for column in truth])
    data = read_file(path, context)
    raws = {column.name: column for column in data.columns}
    columns = []
    for part in signature, Signature(inputs=[c for c in truth if c.name in raws], reading=signature.reading):
        for name, values in file_to_batch(data, part, context).items():
            inputs = part.numbers if name == NUMBERS else part.strings
            columns += [Column(column.name, column.type, values[:, i]) for i, column in enumerate(inputs)]
    # A row of totals is often named in a column that the model leaves out.
    others = [raw for name, raw in raws.items() if raw.cells and name not in (*context.inputs, *context.keep)]
    columns[:0] = [
        Column(raw.name, "category", np.array(raw.texts, object)[raw.values]) for raw in others[:1]
    ]
    return Dataset(columns, reading=signature.reading, warnings=cap_warnings(data.warnings))


def to_dataset(data: RawData, context: ReadContext) -> tuple[Dataset, dict[str, ColumnReader]]:
    """A training file's cells in their types, and the readers that gave them those."""
    options = context.options
    raws, names, warnings = _usable_columns(data)
    require_columns(options.types, dict.fromkeys(names), "`types` names")
    table, readers = infer_table(raws, data, context)
    source: dict[str, Any] = {
        "options": options,
        "columns": names,
        "target": data.label if isinstance(data.label, str) else None,
        "delimiter": data.read_as.delimiter,
        "code_page": data.code_page,
        "index_base": data.index_base,
    }
    if data.images is not None:
        source |= {"image_size": data.images.shape[1:3], "pictures": data.pictures}
        table.pixel_range = EIGHT_BIT if data.pictures else pixel_range_of(data.images)
    table.reading = table.reading.model_copy(update=source)
    table.warnings = cap_warnings(warnings + table.warnings)
    table.label, table.test_folder, table.read_as = data.label, data.test_folder, data.read_as
    return table, readers


def _usable_columns(data: RawData) -> tuple[list[RawColumn], list[str], list[Notice]]:
    """The columns to keep; the names of all up to the last of those; and the warnings so far."""
    kept, warnings, last = [], list(data.warnings), 0
    margins = _margins(data)
    for position, raw in enumerate(data.columns, 1):
        name = quote(raw.name)
        if position in margins or (raw.unnamed and raw.blank().all()):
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


def _margins(data: RawData) -> set[int]:
    """The positions, from 1, of the empty columns around a table without a header.

    Those within it stay, since a column's place is all that tells what it is. An array has no margins.
    """
    if data.headed:
        return set()
    filled = [position for position, raw in enumerate(data.columns, 1) if not raw.blank().all()]
    everything = set(range(1, len(data.columns) + 1))
    if not filled:
        return everything
    return set() if data.is_array else everything - set(range(filled[0], filled[-1] + 1))
