"""A dataset as one file, and its summary.

The file is the line `modelkiln-dataset <version>`, a line of JSON, and then raw little-endian arrays: each
column in order, then the images. A column of strings is int32 positions in the `strings` of its JSON entry.
That is version 1. In version 2, for long tables, the JSON and the arrays repeat for each chunk of rows, and
the first chunk's JSON says how the table was read.
Stored datasets outlive releases, so a change to this layout takes a new version and keeps the old reader.
"""

import contextlib
import math
import mmap
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.array_files import number_strings
from modelkiln.models.common.errors import Notice, Unavailable
from modelkiln.models.common.threads import map_pieces
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.distribution import numbers_distribution, strings_distribution
from modelkiln.models.dataset.table import Column, ColumnSummary, Dataset, DatasetSummary, HeldOutFolder

FIRST_LINE, FIRST_LINE_OF_CHUNKS = b"modelkiln-dataset 1\n", b"modelkiln-dataset 2\n"
_DAMAGED = "The stored dataset is damaged, or is from a later release. Upload it again."
_File = mmap.mmap | IO[bytes]
_ROWS_SHOWN = 5
_LONGEST_SHOWN = 200
_COLUMNS_WITH_DISTRIBUTIONS = 200
_ROWS_TO_TELL = 20
_NEARLY_ALL = 0.95
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid|guid|idx|identifier)|(?:id|unnamed)[\W_].*|#|no\.?|nr\.?|key|level_0"
    r"|__index_level_\d+__|(?:row|record|line|serial|case|sample|obs)?[\W_]*(?:index|id|no\.?|num|number)"
    r"|row|rownames?|(?:customer|user|passenger|patient|order|account|client|item|product)[\W_]*(?:id|no|number))"
    r"|.*[a-z](?:Id|ID)"
)


def save_dataset(dataset: Dataset, path: Path) -> None:
    with path.open("wb") as file:
        file.write(FIRST_LINE)
        write_chunk(dataset, file)


def write_chunk(dataset: Dataset, file: IO[bytes]) -> None:
    """Write rows as their line of JSON and their arrays."""
    entries: list[dict[str, Any]] = []
    arrays: list[Array] = []
    for column in dataset.columns:
        entry = {key: getattr(column, key) for key in ("name", "type", "spellings", "unnamed")}
        if column.type in STRING_TYPES:
            entry["strings"], positions = number_strings(column.values)
            arrays.append(positions)
        else:
            arrays.append(np.asarray(column.values, "<f8"))
        entries.append(entry)
    images = None
    if dataset.images is not None:
        arrays.append(np.asarray(dataset.images, "u1" if dataset.images.dtype == np.uint8 else "<f4"))
        images = {"shape": dataset.images.shape, "dtype": arrays[-1].dtype.str}
    header: dict[str, Any] = {
        "rows": dataset.rows,
        "columns": entries,
        "images": images,
        "pixel_range": dataset.pixel_range and [float(bound) for bound in dataset.pixel_range],
        "label": dataset.label,
        "reading": dataset.reading.model_dump(exclude_defaults=True),
        "warnings": [notice.model_dump(exclude={"level"}) for notice in dataset.warnings],
    }
    if dataset.test_folder is not None:
        header["test_folder"] = dataset.test_folder
    if dataset.marked_totals:
        header["marked_totals"] = dataset.marked_totals
    line = orjson.dumps(header, option=orjson.OPT_SORT_KEYS)
    file.write(line + b" " * (-(file.tell() + len(line) + 1) % 8) + b"\n")  # which aligns the arrays
    for values in arrays:
        file.write(np.ascontiguousarray(values).data)


def load_dataset(path: Path) -> Dataset:
    """Open a stored dataset. Writing to its arrays changes no file."""
    with _opened(path) as file:
        if isinstance(file, mmap.mmap):
            return _with_strings(*_read_chunk(file))
    return concatenate(load_in_chunks(path, sys.maxsize))


def load_in_chunks(path: Path, rows: int) -> Iterator[Dataset]:
    """A stored dataset, at most so many rows at a time."""
    with _opened(path) as file:
        while file.tell() < path.stat().st_size:
            stored, strings = _read_chunk(file)
            for start in range(0, stored.rows, rows):
                chunk = _with_strings(stored.take(slice(start, start + rows)), strings)
                chunk.marked_totals = [
                    row - start for row in stored.marked_totals if start <= row < start + rows
                ]
                yield chunk
                if isinstance(file, mmap.mmap):
                    file.madvise(mmap.MADV_DONTNEED)  # else every page that was read stays resident


def concatenate(chunks: Iterator[Dataset]) -> Dataset:
    """The chunks of a table as one. Its columns grow in place, so that it is never held twice."""
    first = next(chunks)
    stores: list[Any] = [[] if column.type in STRING_TYPES else bytearray() for column in first.columns]
    rows, marked_totals = 0, []
    for chunk in chain([first], chunks):
        for store, column in zip(stores, chunk.columns, strict=True):
            store += column.values.tolist() if isinstance(store, list) else column.values.data
        marked_totals += [rows + row for row in chunk.marked_totals]
        rows += chunk.rows
    columns = [
        replace(column, values=np.array(store, object) if isinstance(store, list) else np.frombuffer(store))
        for column, store in zip(first.columns, stores, strict=True)
    ]
    return replace(first, columns=columns, marked_totals=marked_totals)


def _with_strings(dataset: Dataset, strings: dict[str, Array]) -> Dataset:
    for column in dataset.columns:
        if column.name in strings:
            column.values = strings[column.name][column.values]
    return dataset


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_File]:
    """The file past its first line. A single chunk is mapped copy-on-write, and stays so while it is used."""
    with path.open("rb") as file:
        first_line = file.readline(64)
        if first_line == FIRST_LINE_OF_CHUNKS:
            yield file
            return
        if first_line != FIRST_LINE:
            raise Unavailable(_DAMAGED)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        mapped.seek(file.tell())
    yield mapped


def _read_chunk(file: _File) -> tuple[Dataset, dict[str, Array]]:
    """The next rows, with positions in place of their strings; and each such column's strings."""
    line = file.readline()
    if not line.endswith(b"\n"):
        raise Unavailable(_DAMAGED)
    header = orjson.loads(line)
    columns = [_load_column(file, entry, header["rows"]) for entry in header["columns"]]
    images = header["images"] and _read(file, header["images"]["dtype"], header["images"]["shape"])
    strings = {
        each["name"]: np.array(each["strings"], object) for each in header["columns"] if "strings" in each
    }
    dataset = Dataset(
        columns,
        images,
        header["pixel_range"] and tuple(header["pixel_range"]),
        header["label"],
        Reading.model_validate(header["reading"]),
        [Notice.model_validate(notice) for notice in header["warnings"]],
        HeldOutFolder(**header["test_folder"]) if "test_folder" in header else None,
        header.get("marked_totals", []),
    )
    return dataset, strings


def summarise(dataset: Dataset) -> DatasetSummary:
    shape = None if dataset.images is None else list(dataset.images.shape[1:])
    first_values = [_first_values(column, dataset.reading) for column in dataset.columns]

    def summarise_column(position: int) -> ColumnSummary:
        shown = position < _COLUMNS_WITH_DISTRIBUTIONS
        return _summarise_column(dataset.columns[position], with_distribution=shown)

    return DatasetSummary(
        kind="table" if shape is None else "images",
        rows=dataset.rows,
        columns=map_pieces(summarise_column, range(len(dataset.columns))),
        image_shape=shape[:2] if shape and shape[2] == 1 else shape,
        label=dataset.label,
        warnings=dataset.warnings,
        test_folder=dataset.test_folder.name if dataset.test_folder else None,
        read_as=dataset.read_as.model_copy(update={"decimal": dataset.reading.decimal}),
        first_rows=list(map(list, zip(*first_values, strict=True))),
    )


def named_as_identifier(name: str) -> bool:
    """Whether a column's name says that it identifies rows, as `id`, `PassengerId` and `index` do."""
    return _IDENTIFIER.fullmatch(name[-100:]) is not None


def _load_column(file: _File, entry: dict[str, Any], rows: int) -> Column:
    values = _read(file, "<i4" if "strings" in entry else "<f8", [rows])
    spellings = entry["spellings"] and tuple(entry["spellings"])
    return Column(entry["name"], entry["type"], values, spellings, entry["unnamed"])


def _read(file: _File, dtype: str, shape: list[int]) -> Array:
    try:
        if not isinstance(file, mmap.mmap):
            return np.frombuffer(file.read(np.dtype(dtype).itemsize * math.prod(shape)), dtype).reshape(shape)
        values = np.frombuffer(file, dtype, math.prod(shape), file.tell())
    except ValueError:
        raise Unavailable("The stored dataset is cut off. Upload it again.") from None
    file.seek(file.tell() + values.nbytes)
    return np.require(values, requirements="A").reshape(shape)


def _first_values(column: Column, reading: Reading) -> list[Any]:
    values = json_values(replace(column, values=column.values[:_ROWS_SHOWN]), reading)
    return [value[:_LONGEST_SHOWN] if isinstance(value, str) else value for value in values]


def json_values(column: Column, reading: Reading) -> list[Any]:
    """The column's values as JSON holds them, with null for a missing one."""

    def shown(value: Any) -> Any:
        if isinstance(value, str):
            return value or None
        if math.isnan(value):
            return None
        if column.type == "datetime":
            moment = str(np.datetime64(round(value * 1000), "ms")).removesuffix(".000")
            return moment.removeprefix("1970-01-01T") if column.name in reading.times else f"{moment}Z"
        if column.type == "boolean":
            return bool(value)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    return [shown(value) for value in column.values.tolist()]


def _summarise_column(column: Column, *, with_distribution: bool) -> ColumnSummary:
    rows, whole = len(column.values), False
    if column.type in STRING_TYPES:
        counts = Counter(column.values.tolist())
        present, distinct = rows - counts.pop("", 0), len(counts)
        distribution = strings_distribution(counts) if with_distribution else []
    else:
        ordered = np.sort(column.values)  # NaN sorts last
        present = int(np.searchsorted(ordered, np.nan))
        ordered = ordered[:present]
        distinct = int(np.count_nonzero(ordered[1:] != ordered[:-1])) + 1 if present else 0
        stretches = column.values[:_ROWS_TO_TELL], ordered  # the first rows mostly spare a pass
        whole = (
            column.type == "number" and present > 0 and not any((np.floor(s) < s).any() for s in stretches)
        )
        distribution = numbers_distribution(ordered, distinct) if with_distribution else []
    summary = ColumnSummary(
        name=column.name,
        type=column.type,
        missing=rows - present,
        distinct=distinct,
        whole=whole,
        spellings=column.spellings,
        distribution=distribution,
    )
    summary.identifier = is_identifier(summary, present, unnamed=column.unnamed)
    return summary


def is_identifier(column: ColumnSummary, present: int, *, unnamed: bool) -> bool:
    """Whether a column with so many values names the rows, and says nothing about them."""
    named_so, all_differ = (
        unnamed or named_as_identifier(column.name),
        column.distinct >= _NEARLY_ALL * present,
    )
    if column.type == "category":
        return all_differ and present >= (2 if named_so else _ROWS_TO_TELL)
    return column.whole and named_so and present > 1 and all_differ
