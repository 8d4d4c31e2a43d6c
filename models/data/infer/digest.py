"""A long table's digest: few enough rows to hold, which show all that its columns' types are inferred from.

A random sample gives the shares of words, gaps and repeats. But one late `007` makes a column of numbers one
of codes, and one 25/04 settles all its dates. So the digest also has the first row in which a column shows
each pattern of cell, and the rows of its least and greatest number, which the warnings look at.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.common.types import Array
from modelkiln.models.data.raw.limits import check_table_size
from modelkiln.models.data.raw.table import RawColumn, RawData

SAMPLE_BYTES = 16 * MIB  # of the file
FIRST_ROWS = 100
MAX_PATTERNS = 2000  # numbers and dates have far fewer, so a column with more is one of names or text
PATTERN_LENGTH = 40
RANGED_COLUMNS = 200  # each adds whole rows, so those of all columns would grow as the square of the width


class Digest:
    """A `ChunkSink` that keeps the digest of a table, if that is too long to be read whole."""

    skips_bad_rows = False

    def __init__(self, limits: Limits) -> None:
        self._limits, self._share = limits, 1.0
        self.restart()

    def takes(self, size: int) -> bool:
        self._share = SAMPLE_BYTES / size
        return size > self._limits.max_whole_bytes

    def restart(self) -> None:
        self.rows = 0
        self._rng = np.random.default_rng(0)
        self._pieces: list[RawData] = []
        self._row_numbers: list[Array] = []
        self._patterns: dict[str, set[str]] = {}
        self._ranges: dict[str, tuple[float, float]] = {}

    def add(self, chunk: RawData) -> None:
        kept = self._rng.random(chunk.rows) < self._share
        kept[: max(FIRST_ROWS - self.rows, 0)] = True
        for position, column in enumerate(chunk.columns):
            if column.cells is not None:
                kept[self._new_patterns(column)] = True
            elif position < RANGED_COLUMNS or column.name not in self._ranges:  # none is to seem empty
                kept[self._new_extremes(column)] = True
        if kept.any():
            self._pieces.append(chunk.take(kept))
            self._row_numbers.append(self.rows + np.flatnonzero(kept))
        self.rows += chunk.rows
        check_table_size(8 * self.rows * len(chunk.columns), self._limits)

    def table(self, file: RawData) -> RawData:
        """The kept rows. `file` is what the reader returned: its warnings and its encoding."""
        first = self._pieces[0]
        stretches = zip(*(piece.columns for piece in self._pieces), strict=True)
        return replace(
            first,
            columns=[_concatenated(list(each)) for each in stretches],
            warnings=file.warnings,
            code_page=file.code_page,
            read_as=first.read_as.model_copy(update={"encoding": file.read_as.encoding}),
            row_numbers=np.concatenate(self._row_numbers),
        )

    def _new_extremes(self, column: RawColumn) -> list[int]:
        least, greatest = self._ranges.get(column.name, (np.inf, -np.inf))
        low, high = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
        if np.isnan(low):
            return []
        self._ranges[column.name] = min(least, low), max(greatest, high)
        ends = [end for end, is_new in ((low, low < least), (high, high > greatest)) if is_new]
        return [int(np.argmax(column.values == end)) for end in ends]

    def _new_patterns(self, column: RawColumn) -> Array:
        seen, new = self._patterns.setdefault(column.name, set()), []
        if len(seen) < MAX_PATTERNS:
            for position, pattern in _first_of_each_pattern(column.texts):
                if pattern not in seen and len(seen) < MAX_PATTERNS:
                    seen.add(pattern)
                    new.append(position)
        if not new:
            return np.zeros(0, int)
        positions, first_rows = np.unique(column.values, return_index=True)
        return first_rows[np.isin(positions, new)]


def _first_of_each_pattern(texts: list[str]) -> list[tuple[int, str]]:
    """The texts' patterns, each with the position of its first text.

    A pattern keeps all but the digits. Of those it tells how many there are, whether the first is a zero, and
    whether two could be a month, a day, or neither.
    """
    text = pl.col("text")
    pattern = (
        text.str.head(PATTERN_LENGTH)
        .str.replace_all(r"\b(?:1[3-9]|2[0-9]|3[01])\b", "<day>")
        .str.replace_all(r"\b[3-9][0-9]\b", "<year>")
        .str.replace_all(r"\B0|[1-9]", "9")
    )
    patterns = pl.DataFrame({"text": texts}, {"text": pl.String}).select(
        pl.when(text.str.len_bytes() > 1).then(pattern).otherwise(text)  # 0 and 1 may be false and true
    )
    return patterns.with_row_index().unique("text", keep="first", maintain_order=True).rows()


def _concatenated(stretches: list[RawColumn]) -> RawColumn:
    first = stretches[0]
    if all(each.cells is None and each.type == first.type for each in stretches):
        return replace(first, values=np.concatenate([each.values for each in stretches]))
    rows = []
    for each in stretches:
        cells, positions = each.distinct()
        rows += [cells[position] for position in positions.tolist()]
    quoted = any(each.quoted for each in stretches)
    return replace(RawColumn.of(first.name, rows, quoted=quoted), unnamed=first.unnamed)
