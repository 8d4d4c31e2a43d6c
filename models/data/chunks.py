"""A file or a stored dataset as a model's inputs, a chunk of rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from modelkiln.models.artifact.read_options import Reading, ReadOptions
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Invalid, KilnError, Notice, renumbered
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Batch, count_rows, take_rows
from modelkiln.models.data.formats.detect import read_file
from modelkiln.models.data.infer.column_types import ColumnFormat
from modelkiln.models.data.inputs.tables import conform, file_to_batch, require_columns
from modelkiln.models.data.raw.table import Faults, RawData, ReadContext, cap_warnings, no_rows
from modelkiln.models.dataset.storage import json_values, load_in_chunks
from modelkiln.models.dataset.table import Column


@dataclass
class Chunk:
    """Consecutive rows, decoded."""

    batch: Batch
    kept: dict[str, list[Any]]
    """The columns that were asked for, as they were written."""
    faults: Faults
    """The rows that could not be read, where such rows are skipped."""

    @property
    def rows(self) -> int:
        return count_rows(self.batch)

    def between(self, start: int, end: int) -> "Chunk":
        kept = {name: cells[start:end] for name, cells in self.kept.items()}
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < end}
        return Chunk(take_rows(self.batch, slice(start, end)), kept, faults)


class Consumer(Protocol):
    def restart(self) -> None:
        """Forget the chunks so far."""

    def add(self, chunk: Chunk) -> None: ...


def read_file_in_chunks(
    path: Path,
    signature: Signature,
    limits: Limits,
    consumer: Consumer,
    *,
    options: ReadOptions,
    keep: list[str],
    skip: bool,
) -> list[Notice]:
    """Give a consumer the rows that `read_inputs` would return, and return the file's warnings.

    A late row may show how the early ones were meant, as 25/04 does for 03/04. The file is then read again.
    """
    context = ReadContext(options, limits, signature, keep)
    context.sink = sink = _Decoding(context, consumer, skip)
    while True:
        sink.restart()
        data = read_file(path, context)
        if data.columns or data.images is not None:  # its format can only be read whole
            sink.add(data)
        if not sink.outdated:
            break
    if sink.ambiguity:
        raise sink.ambiguity
    if not sink.rows:
        raise no_rows()
    return cap_warnings(data.warnings)


class _Decoding:
    """Decodes a file's chunks by the notation that the file has shown so far."""

    def __init__(self, context: ReadContext, consumer: Consumer, skip: bool) -> None:
        self._context, self._consumer, self.skips_bad_rows = context, consumer, skip
        self._formats: dict[str, ColumnFormat] = {}
        self.restart()

    def takes(self, size: int) -> bool:
        return True

    def restart(self) -> None:
        self._consumer.restart()
        self.rows = 0
        self.outdated = False
        """Whether a chunk has shown more than was known when the ones before it were decoded."""
        self.ambiguity: KilnError | None = None
        """The first cell with two readings. It is no error yet, since a later chunk may settle it."""

    def add(self, data: RawData) -> None:
        context, known = self._context, dict(self._formats)
        assert context.signature is not None
        try:
            faults = data.faults if self.skips_bad_rows else None
            batch = file_to_batch(data, context.signature, context, self._formats, faults)
        except Invalid as error:
            placed = renumbered(error, range(self.rows, self.rows + data.rows))
            if error.code != "ambiguous" or not error.faults:
                raise placed from None
            self.ambiguity = self.ambiguity or placed
        self.outdated |= self.rows > 0 and self._formats != known
        self.rows += data.rows
        if not (self.outdated or self.ambiguity):
            columns = {column.name: column for column in data.columns}
            require_columns(context.keep, columns, "`keep` or `id` names")
            self._consumer.add(
                Chunk(batch, {name: columns[name].written() for name in context.keep}, data.faults)
            )


def read_dataset_in_chunks(
    path: Path, signature: Signature, consumer: Consumer, *, chunk_rows: int, keep: Sequence[str], skip: bool
) -> None:
    """Give a consumer the rows of a stored dataset."""
    start = 0
    for rows in load_in_chunks(path, chunk_rows):
        require_columns(keep, [column.name for column in rows.columns], "`keep` or `id` names")
        faults: Faults = {}
        try:
            batch = conform(rows, signature, faults if skip else None)
        except Invalid as error:
            raise renumbered(error, range(start, start + rows.rows)) from None
        start += rows.rows
        consumer.add(Chunk(batch, {name: _written(rows.column(name), rows.reading) for name in keep}, faults))


def _written(column: Column, reading: Reading) -> list[Any]:
    values = json_values(column, reading)
    if column.spellings:
        return [None if value is None else column.spellings[value] for value in values]
    return values
