"""Files and stored datasets as the inputs of a trained model."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.read_options import Notation
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRING_TYPES, STRINGS, Input, Signature
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Invalid, Notice, did_you_mean, listing
from modelkiln.models.common.threads import map_pieces
from modelkiln.models.common.types import Array, Batch, as_names
from modelkiln.models.data.images.pixels import as_float32, fit_images, require_image
from modelkiln.models.data.infer.column_types import ColumnFormat, infer_format
from modelkiln.models.data.infer.conventions import Conventions
from modelkiln.models.data.inputs.json import reader_for
from modelkiln.models.data.raw.table import LABEL, Faults, RawColumn, RawData, ReadContext
from modelkiln.models.data.values.cells import CellReader
from modelkiln.models.dataset.table import Column, Dataset


def file_to_batch(
    data: RawData,
    signature: Signature,
    context: ReadContext,
    formats: dict[str, ColumnFormat] | None = None,
    faults: Faults | None = None,
) -> Batch:
    """A file's rows as the graph's inputs, read as the training file's were.

    For a chunk, `formats` is what the file's other chunks have shown, and gains what this one shows. With
    `faults`, the rows that cannot be read are noted there, and are no error.
    """
    if data.images is not None:
        require_image(signature)
        return {IMAGES: data.images}
    columns = {column.name: column for column in data.columns}
    candidates = [name for name in columns if name not in context.keep]
    names = context.inputs
    if signature.unnamed and len(candidates) == len(names) and columns.keys().isdisjoint(names):
        if data.headed and not (context.options.header or context.any_names) and by_position(candidates):
            raise Invalid(
                f"The file names its columns {listing(candidates)}, but the model has no names to match. If "
                "they are in the order of its training data, set `header` to true. Or import the model with "
                "the metadata `modelkiln.columns`.",
                code="ambiguous",
            )
        columns = {name: columns[candidate] for name, candidate in zip(names, candidates, strict=True)}
    inputs = _inputs(signature, candidates, columns)
    formats = {} if formats is None else formats
    for column in inputs:
        found = infer_format(columns[column.name], context.missing, column.type)
        formats[column.name] = formats.get(column.name, found).joined(found)
    conventions = Conventions(formats.values(), data, context)

    def read(column: Input) -> Array:
        trained = reader_for(column, signature.reading)
        trained.missing = [*context.options.missing, *trained.missing]
        return columns[column.name].read(conventions.resolve(trained, formats[column.name]), faults)

    return _batch(signature, inputs, data.rows, read)


def by_position(names: list[str]) -> list[Notice]:
    """The warning for named columns that go to a model whose own have no names."""
    if len(names) == 1 or names == list(map(str, range(len(names)))):
        return []
    message = (
        f"The model has no column names, so it took {listing(names)} by position, in that order. To have "
        "them matched by name, import the model with the metadata `modelkiln.columns`."
    )
    return [Notice(code="by_position", message=message)]


def conform(dataset: Dataset, signature: Signature, faults: Faults | None = None) -> Batch:
    """A stored dataset as the graph's inputs. `faults` is as for `file_to_batch`."""
    if dataset.images is not None:
        image, units = require_image(signature), dataset.pixel_range
        same_units = units and not dataset.reading.pictures and image.in_same_units(units)
        return {IMAGES: fit_images(dataset.images, image, None if same_units else units)}
    columns = {column.name: column for column in dataset.columns}
    if dataset.reading.index_base is not None:
        if (dataset.reading.index_base, signature.reading.index_base) == (0, 1):
            raise Invalid(
                "The LIBSVM file uses index 0, but the training file's start at 1. Add 1 to each index."
            )
        zeros = np.zeros(dataset.rows)
        sparse = signature.reading.columns if signature.reading.index_base is not None else []
        columns = {name: Column(name, "number", zeros) for name in sparse} | columns
    inputs = _inputs(signature, [name for name in columns if name not in as_names(dataset.label)], columns)
    settled = dataset.reading.options.missing == signature.reading.options.missing

    def read(column: Input) -> Array:
        stored = columns[column.name]
        if settled and _same_kind(stored.type, column.type):
            return stored.values
        return _converted(stored, reader_for(column, signature.reading), faults)

    return _batch(signature, inputs, dataset.rows, read)


def conform_column(column: Column, like: Column) -> Column:
    """A test set's column in the type of the training set's."""
    if _same_kind(column.type, like.type):
        return replace(like, values=column.values)
    categories = sorted(set(like.values.tolist())) if like.type in STRING_TYPES else []
    reader = CellReader(
        like.type, categories=categories, plain_points=True, notation=Notation(duration="h:mm")
    )
    return replace(like, values=_converted(column, reader))


def require_columns(wanted: Collection[str], present: Collection[str], lacking: str) -> None:
    if not (absent := [name for name in wanted if name not in present]):
        return
    known = set(wanted)
    spare = [name for name in present if name not in known]
    hint = did_you_mean(absent[0], spare[:1000])
    faults = [Fault(column=name, message="The column is absent.") for name in absent[:MAX_FAULTS]]
    others = f" Its other columns are {listing(spare)}." if spare else ""
    raise Invalid(
        f"The data lacks {listing(absent)}, which {lacking}.{others}{hint}",
        code="missing_columns",
        faults=faults,
    )


def _inputs(signature: Signature, candidates: list[str], present: Collection[str]) -> list[Input]:
    """The columns to read. A model of images takes a table's columns as its pixels."""
    inputs = signature.inputs
    if signature.image is not None:
        names = signature.image.columns or [name for name in candidates if name != LABEL]
        if len(names) != signature.image.row_size:
            raise Invalid(
                f"The table has {len(names)} columns, but the model takes images of shape "
                f"{signature.image.shown_shape}. Send pictures, or a column for each pixel.",
                code="wrong_shape",
            )
        inputs = [Input.model_construct(name=name, type="number") for name in names]
    inputs = [column for column in inputs if not column.unused]
    require_columns([column.name for column in inputs], present, "the model takes")
    return inputs


def _batch(signature: Signature, inputs: list[Input], rows: int, read: Callable[[Input], Array]) -> Batch:
    if signature.image is not None:
        with np.errstate(over="ignore"):
            pixels = _stack_columns([read(column) for column in inputs], rows, np.float32)
        return {IMAGES: as_float32(pixels, holes=signature.image.holes).reshape(rows, *signature.image.shape)}
    batch = {}
    for name, columns, blank in (NUMBERS, signature.numbers, math.nan), (STRINGS, signature.strings, ""):
        if columns:
            values = [np.full(rows, blank) if column.unused else read(column) for column in columns]
            batch[name] = _stack_columns(values, rows, np.float64 if name == NUMBERS else object)
    return batch


def _stack_columns(columns: list[Array], rows: int, dtype: type) -> Array:
    table: Array = np.empty((rows, len(columns)), dtype)

    def fill(start: int) -> None:
        """A band of rows stays in the cache while each column is written into it."""
        band = table[start : start + 4096]
        for position, values in enumerate(columns):
            band[:, position] = values[start : start + 4096]

    map_pieces(fill, range(0, rows, 4096))
    return table


def _same_kind(one: str, other: str) -> bool:
    return one == other or (one in STRING_TYPES and other in STRING_TYPES)


def _converted(column: Column, reader: CellReader, faults: Faults | None = None) -> Array:
    raw = RawColumn(column.name, column.values)
    if column.type in STRING_TYPES:
        raw = RawColumn.of(column.name, column.values.tolist())
    elif column.type == "boolean" and reader.type in STRING_TYPES:
        sides = column.spellings or (False, True)
        raw = RawColumn.of(column.name, [None if x != x else sides[int(x)] for x in column.values.tolist()])
    elif column.type == "datetime":
        # Durations that all stay within a day were stored as times of day, which are seconds too.
        as_seconds = reader.notation.duration == "h:mm" and 0 <= np.fmax.reduce(column.values) <= 86400
        raw.type = None if as_seconds and reader.type == "number" else "datetime"
    return raw.read(reader, faults)
