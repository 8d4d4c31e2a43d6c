"""The summary of a table that is never in memory whole."""

import math

import numpy as np
import polars as pl

from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.types import Array
from modelkiln.models.dataset.distribution import LONGEST_VALUE, CountedBin
from modelkiln.models.dataset.storage import is_identifier, summarise
from modelkiln.models.dataset.table import Column, ColumnSummary, Dataset, DatasetSummary

MIN_HASHES, MAX_HASHES, HASHES_OF_A_TABLE = 2**10, 2**14, 2**23
STRING_BYTES = 56  # of a Python string, beside its characters


class RunningSummary:
    """Counts chunks of rows. Only a count of very many distinct values is an estimate."""

    def __init__(self, digest: Dataset) -> None:
        """`digest` has some of the rows, the first ones among them. It sets the bins of the distributions."""
        self._outline = summarise(digest)
        hashes = min(max(HASHES_OF_A_TABLE // len(digest.columns), MIN_HASHES), MAX_HASHES)
        pairs = zip(self._outline.columns, digest.columns, strict=True)
        self._columns = [_RunningColumn(outline, column.unnamed, hashes) for outline, column in pairs]
        self.rows = 0

    def add(self, chunk: list[Column]) -> None:
        for running, column in zip(self._columns, chunk, strict=True):
            running.add(column.values)
        self.rows += len(chunk[0].values)

    def finish(self) -> DatasetSummary:
        totals = {
            "rows": self.rows,
            "columns": [running.finish(self.rows) for running in self._columns],
            "memory_bytes": sum(8 * self.rows + running.string_bytes for running in self._columns),
        }
        return self._outline.model_copy(update=totals)


class _RunningColumn:
    def __init__(self, outline: ColumnSummary, unnamed: bool, hashes: int) -> None:
        self._outline, self._unnamed, self._most_hashes = outline, unnamed, hashes
        self._bins = [each for each in outline.distribution if each.kind != "other"]
        self._counts = np.zeros(len(self._bins), int)
        self._least_hashes = np.zeros(0, np.uint64)
        self._present, self._whole, self.string_bytes = 0, outline.type == "number", 0

    def add(self, values: Array) -> None:
        if self._outline.type in STRING_TYPES:
            present = pl.Series(values[values != ""].tolist(), dtype=pl.String)
            distinct = present.unique()
            self.string_bytes += int(distinct.str.len_bytes().sum()) + STRING_BYTES * len(distinct)
            shown = present.str.head(LONGEST_VALUE)
            self._counts += np.array([(shown == each.value).sum() for each in self._bins], int)
        else:
            numbers = np.sort(values[~np.isnan(values)])
            present = pl.Series(numbers)
            self._whole = self._whole and bool((np.floor(numbers) == numbers).all())
            self._counts += self._count_numbers(numbers)
        self._present += len(present)
        hashes = present.hash().to_numpy()
        if len(self._least_hashes) == self._most_hashes:
            hashes = hashes[hashes < self._least_hashes[-1]]
        if len(hashes):
            merged = pl.Series(np.r_[self._least_hashes, hashes]).sort().unique(maintain_order=True)
            self._least_hashes = merged.head(self._most_hashes).to_numpy()

    def _count_numbers(self, ordered: Array) -> Array:
        if self._bins and self._bins[0].kind == "range":
            edges = np.array([each.high for each in self._bins[:-1]], float)
            return np.diff([0, *np.searchsorted(ordered, edges, "right"), len(ordered)])
        values = np.array([each.value for each in self._bins], float)
        return np.asarray(np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values))

    def _distinct(self) -> int:
        """Exact while all hashes are kept. Past that, the k-minimum-values estimate from the least ones."""
        kept = len(self._least_hashes)
        if kept < self._most_hashes:
            return kept
        estimate = (kept - 1) * 2**64 / int(self._least_hashes[-1])
        all_may_differ = estimate * (1 + 3 / math.sqrt(kept)) >= self._present  # within three deviations
        return self._present if all_may_differ else round(estimate)

    def finish(self, rows: int) -> ColumnSummary:
        bins = [
            b.model_copy(update={"rows": n}) for b, n in zip(self._bins, self._counts.tolist(), strict=True)
        ]
        others = self._present - int(self._counts.sum())
        summary = self._outline.model_copy(
            update={
                "missing": rows - self._present,
                "distinct": self._distinct(),
                "whole": self._whole and self._present > 0,
                "distribution": [*bins, CountedBin(kind="other", rows=others)]
                if bins and others > 0
                else bins,
            }
        )
        summary.identifier = is_identifier(summary, self._present, unnamed=self._unnamed)
        return summary
