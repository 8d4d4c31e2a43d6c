"""A dataset as one file, and its summary.

The file is the line `modelkiln-dataset <version>`, a line of JSON, and then raw little-endian arrays: each
column in order, then the images. A column of strings is int32 positions in the `strings` of its JSON entry.
Stored datasets outlive releases, so a change to this layout takes a new version and keeps the old reader.
"""

import math
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Notice, Unavailable
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.distribution import numbers_distribution, strings_distribution
from modelkiln.models.dataset.table import Column, ColumnSummary, Dataset, DatasetSummary, HeldOutFolder

FIRST_LINE = b"modelkiln-dataset 1\n"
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
    entries: list[dict[str, Any]] = []
    arrays: list[Array] = []
    for column in dataset.columns:
        entry = {key: getattr(column, key) for key in ("name", "type", "spellings", "unnamed")}
        if column.type in STRING_TYPES:
            cells = column.values.tolist()
            positions = {text: position for position, text in enumerate(dict.fromkeys(cells))}
            entry["strings"] = list(positions)
            arrays.append(np.fromiter(map(positions.__getitem__, cells), "<i4", len(cells)))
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
    lines = FIRST_LINE + orjson.dumps(header, option=orjson.OPT_SORT_KEYS)
    with path.open("wb") as file:
        file.write(lines + b" " * (-(len(lines) + 1) % 8) + b"\n")  # which aligns the arrays
        for values in arrays:
            file.write(np.ascontiguousarray(values).data)


def load_dataset(path: Path) -> Dataset:
    """Open a stored dataset. Its arrays are mapped copy-on-write, so writing to them changes no file."""
    dataset, strings, _ = _open(path)
    return _with_strings(dataset, strings)


def load_in_chunks(path: Path, rows: int) -> Iterator[Dataset]:
    """A stored dataset, so many rows at a time. Only its distinct strings are in memory all along."""
    dataset, strings, mapped = _open(path)
    for start in range(0, dataset.rows, rows):
        yield _with_strings(dataset.take(slice(start, start + rows)), strings)
        mapped.madvise(mmap.MADV_DONTNEED)  # else every page that was read stays resident


def _with_strings(dataset: Dataset, strings: dict[str, Array]) -> Dataset:
    for column in dataset.columns:
        if column.name in strings:
            column.values = strings[column.name][column.values]
    return dataset


def _open(path: Path) -> tuple[Dataset, dict[str, Array], mmap.mmap]:
    """The dataset with positions in place of its strings; each such column's strings; and its file."""
    with path.open("rb") as file:
        if file.readline(64) != FIRST_LINE or not (line := file.readline()).endswith(b"\n"):
            raise Unavailable("The stored dataset is damaged, or is from a later release. Upload it again.")
        header = orjson.loads(line)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        mapped.seek(file.tell())
    columns = [_load_column(mapped, entry, header["rows"]) for entry in header["columns"]]
    images = header["images"] and _read(mapped, header["images"]["dtype"], header["images"]["shape"])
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
    return dataset, strings, mapped


def summarise(dataset: Dataset) -> DatasetSummary:
    shape = None if dataset.images is None else list(dataset.images.shape[1:])
    first_values = [_first_values(column, dataset.reading) for column in dataset.columns]
    return DatasetSummary(
        kind="table" if shape is None else "images",
        rows=dataset.rows,
        columns=[
            _summarise_column(column, with_distribution=position < _COLUMNS_WITH_DISTRIBUTIONS)
            for position, column in enumerate(dataset.columns)
        ],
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


def _load_column(file: mmap.mmap, entry: dict[str, Any], rows: int) -> Column:
    values = _read(file, "<i4" if "strings" in entry else "<f8", [rows])
    spellings = entry["spellings"] and tuple(entry["spellings"])
    return Column(entry["name"], entry["type"], values, spellings, entry["unnamed"])


def _read(file: mmap.mmap, dtype: str, shape: list[int]) -> Array:
    try:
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
        whole = column.type == "number" and present > 0 and bool((np.floor(ordered) == ordered).all())
        distribution = numbers_distribution(ordered, distinct) if with_distribution else []
    named_so = column.unnamed or named_as_identifier(column.name)
    if column.type == "category":
        identifier = distinct >= _NEARLY_ALL * present and present >= (2 if named_so else _ROWS_TO_TELL)
    else:
        identifier = whole and named_so and present > 1 and distinct >= _NEARLY_ALL * present
    return ColumnSummary(
        name=column.name,
        type=column.type,
        missing=rows - present,
        distinct=distinct,
        whole=whole,
        identifier=identifier,
        distribution=distribution,
    )
