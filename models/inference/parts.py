"""Scoring a file of any length: cutting its decoded rows into parts, and answering one part.

The steps are those of `/predict`, by the same reader, scorer and writer.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.artifact.read_options import read_options
from modelkiln.models.artifact.runtime import join_batches
from modelkiln.models.common.array_files import load_arrays, save_arrays
from modelkiln.models.common.errors import Fault, Invalid, Notice, quote, renumbered
from modelkiln.models.common.types import Array, take_rows
from modelkiln.models.data.chunks import Chunk, read_dataset_in_chunks, read_file_in_chunks
from modelkiln.models.data.raw.table import Faults
from modelkiln.models.data.values.ids import bad_ids
from modelkiln.models.inference.cells import Columns
from modelkiln.models.inference.decoding import DecodedRequest, Reader
from modelkiln.models.inference.options import ScoreOptions
from modelkiln.models.inference.outputs import Result
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.jobs.job import ScoringPlan

PART_CHUNKS = 8
"""The most chunks of a part. A chunk is a few MiB of a file, so this bounds the rows of long texts too."""
ERROR_COLUMN = "error"


def cut_into_parts(
    source: Path, reader: Reader, options: ScoreOptions, plan: ScoringPlan, folder: Path
) -> tuple[list[tuple[Path, int]], list[Notice]]:
    """Decode the data into files in the folder. Return each with its number of rows, and the warnings."""
    skip, keep = options.on_error == "skip", reader.written_columns(options)
    signature, warnings = reader.manifest.signature, list[Notice]()
    # A wrong row fails the job before any part has been scored, and so before any answer is recorded.
    check = None if skip else lambda part: reader.table(options, part.batch, part.kept)
    writer = _PartWriter(folder, plan.part_rows, check)
    if reader.manifest.imported and not reader.names:
        if plan.from_dataset:
            raise Invalid("The model takes tensors, and no table. Send one npy `file`.", code="wrong_shape")
        writer.add(Chunk(reader.files(options, [source]).batch, {}, {}))
    elif plan.from_dataset:
        read_dataset_in_chunks(
            source, signature, writer, chunk_rows=plan.part_rows or sys.maxsize, keep=keep, skip=skip
        )
    else:
        reading = read_options(options)
        warnings = read_file_in_chunks(
            source, signature, reader.limits, writer, options=reading, keep=keep, skip=skip
        )
    writer.flush()
    return writer.parts, warnings


class _PartWriter:
    """Gathers chunks into parts, and writes each to a file once it is full."""

    def __init__(self, folder: Path, part_rows: int | None, check: Callable[[Chunk], object] | None) -> None:
        self._folder, self._part_rows, self._check = folder, part_rows, check
        self.restart()

    def restart(self) -> None:
        self.parts: list[tuple[Path, int]] = []
        self._pending: list[Chunk] = []
        self._written_rows = 0

    def add(self, chunk: Chunk) -> None:
        start = 0
        while start < chunk.rows:
            room = (self._part_rows or sys.maxsize) - sum(each.rows for each in self._pending)
            self._pending.append(chunk.between(start, start + room))
            start += room
            if start <= chunk.rows or (self._part_rows and len(self._pending) == PART_CHUNKS):
                self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        part, self._pending = _joined(self._pending), []
        try:
            if self._check:
                self._check(part)
        except Invalid as error:
            raise renumbered(error, range(self._written_rows, self._written_rows + part.rows)) from None
        file = self._folder / f"part-{len(self.parts)}"
        save_part(part, file)
        self.parts.append((file, part.rows))
        self._written_rows += part.rows


def _joined(chunks: list[Chunk]) -> Chunk:
    whole, start = Chunk(join_batches([chunk.batch for chunk in chunks]), {}, {}), 0
    for chunk in chunks:
        for name, cells in chunk.kept.items():
            whole.kept.setdefault(name, []).extend(cells)
        whole.faults |= {start + row: fault for row, fault in chunk.faults.items()}
        start += chunk.rows
    return whole


def save_part(part: Chunk, path: Path) -> None:
    faults = [(row, fault.column, fault.message) for row, fault in part.faults.items()]
    save_arrays(path, {"kept": part.kept, "faults": faults}, part.batch)


def load_part(path: Path) -> Chunk:
    notes, batch = load_arrays(path)
    faults = {row: Fault(column=column, message=message) for row, column, message in notes["faults"]}
    return Chunk(batch, notes["kept"], faults)


class ScoredPart(NamedTuple):
    columns: Columns
    """The answer, with a row for each of the part's."""
    result: Result | None
    """That of the rows that were not skipped, if there are any."""
    skipped_rows: int


def score_part(part: Chunk, first_row: int, scorer: Scorer, options: ScoreOptions) -> ScoredPart:
    """Answer a part's rows. With `skip`, one that cannot be read or run gets blanks, and its cause."""
    skip, faults = options.on_error == "skip", dict(part.faults)
    if skip and options.id:
        faults = bad_ids(part.kept[options.id], options.id) | faults

    def run(request: DecodedRequest) -> Result:
        output_set = scorer.output_set("predict", request)
        return scorer.result(output_set, request, *scorer.run([request], output_set))

    def answer(rows: Array, *, monitored: bool = True) -> Result:
        chosen = part if len(rows) == part.rows else _take(part, rows)
        request = scorer.reader.table(options, chosen.batch, chosen.kept)
        request.kept, request.row_numbers, request.monitored = None, first_row + rows, monitored
        return run(request)

    rows = np.delete(np.arange(part.rows), list(faults))
    try:
        result = answer(rows) if len(rows) else None
    except Invalid as error:
        imported = scorer.manifest.imported
        if (
            not skip
            or error.code not in ("invalid_rows", "model_failed")
            or (imported and not imported.independent)
        ):
            raise renumbered(error, (first_row + rows).tolist()) from None
        faults |= _refused_rows(rows, lambda some: answer(some, monitored=False))
        rows = np.delete(np.arange(part.rows), list(faults))
        result = answer(rows) if len(rows) else None

    columns = (result or run(scorer.trial_request(options))).columns()
    if faults:
        columns = [(title, _spread(cells[: len(rows)], rows, part.rows)) for title, cells in columns]
    kept = [(name, part.kept[name]) for name in scorer.reader.names_to_keep(options.keep or [])]
    causes = [(ERROR_COLUMN, _causes(faults, part.rows))] if skip else []
    return ScoredPart(kept + columns + causes, result, len(faults))


def _take(part: Chunk, rows: Array) -> Chunk:
    positions = rows.tolist()
    kept = {name: [cells[row] for row in positions] for name, cells in part.kept.items()}
    return Chunk(take_rows(part.batch, rows), kept, {})


def _refused_rows(rows: Array, attempt: Callable[[Array], object]) -> Faults:
    """Find by halving the rows that an imported graph refuses."""
    try:
        attempt(rows)
    except Invalid as error:
        if len(rows) == 1:
            return {int(rows[0]): error.faults[0] if error.faults else Fault(message=error.detail)}
        middle = len(rows) // 2
        return _refused_rows(rows[:middle], attempt) | _refused_rows(rows[middle:], attempt)
    return {}


def _spread(cells: list[Any], rows: Array, length: int) -> list[Any]:
    """A column of that length, with the cells in these rows and None in the others."""
    column = np.full(length, None)
    column[rows] = np.fromiter(cells, object, len(cells))
    return list(column.tolist())


def _causes(faults: Faults, length: int) -> list[str | None]:
    causes: list[str | None] = [None] * length
    for row, fault in faults.items():
        causes[row] = f"In column {quote(fault.column)}: {fault.message}" if fault.column else fault.message
    return causes
