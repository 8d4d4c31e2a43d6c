"""From an uploaded file to a dataset file, in level memory however long a CSV or Parquet table is.

A long table is read twice, a chunk at a time: for its `Digest`, from which the types are inferred as they are
from any whole table, and then to store every row by those types.
"""

from dataclasses import replace
from pathlib import Path
from typing import IO

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Invalid, renumbered
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.formats.detect import read_file
from modelkiln.models.data.infer.conventions import ColumnReader
from modelkiln.models.data.infer.digest import Digest
from modelkiln.models.data.raw.table import RawData, ReadContext
from modelkiln.models.data.read import read_raw, to_dataset
from modelkiln.models.dataset.running_summary import RunningSummary
from modelkiln.models.dataset.storage import FIRST_LINE_OF_CHUNKS, save_dataset, summarise, write_chunk
from modelkiln.models.dataset.table import Dataset, DatasetSummary


def convert(
    path: Path, to: Path, *, labels: Path | None, options: ReadOptions, limits: Limits
) -> DatasetSummary:
    """Read a training file, and write it as a dataset."""
    digest = Digest(limits)
    context = ReadContext(options, limits, sink=None if labels else digest)
    data = read_raw(path, labels, context)
    if not digest.rows:
        dataset, _ = to_dataset(data, context)
        save_dataset(dataset, to)
        return summarise(dataset)

    data = digest.table(data)
    try:
        sample, readers = to_dataset(data, context)
    except Invalid as error:
        assert data.row_numbers is not None
        raise renumbered(error, data.row_numbers.tolist()) from None
    # The reader would otherwise start again on finding a column's first word.
    as_text = [column.name for column in data.columns if column.cells is not None]
    with to.open("wb") as file:
        writer = _ChunkWriter(file, sample, readers)
        read_file(path, ReadContext(options, limits, keep=as_text, sink=writer))
    return writer.summary.finish()


class _ChunkWriter:
    """A `ChunkSink` that stores each chunk by the types of the table's digest."""

    skips_bad_rows = False

    def __init__(self, file: IO[bytes], digest: Dataset, readers: dict[str, ColumnReader]) -> None:
        self._file, self._digest, self._readers = file, digest, readers
        self.restart()

    def takes(self, size: int) -> bool:
        return True

    def restart(self) -> None:
        self.summary = RunningSummary(self._digest)
        self._file.seek(0)
        self._file.truncate()
        self._file.write(FIRST_LINE_OF_CHUNKS)

    def add(self, chunk: RawData) -> None:
        start, pairs = self.summary.rows, [(self._readers.get(raw.name), raw) for raw in chunk.columns]
        try:
            columns = [reader.read_further(raw) for reader, raw in pairs if reader]
        except Invalid as error:
            raise renumbered(error, range(start, start + chunk.rows)) from None
        marked = {row for reader, raw in pairs if reader for row in reader.labelled_as_totals(raw)}
        rows = replace(self._digest, columns=columns) if not start else Dataset(columns)
        write_chunk(replace(rows, marked_totals=sorted(marked)), self._file)
        self.summary.add(columns)
