"""Writes an answer's columns as Parquet."""

import io
import json
from pathlib import Path
from typing import Any

import polars as pl

from modelkiln.models.inference.cells import Columns


def write_parquet(columns: Columns, path: Path) -> None:
    """Write a table. Parquet allows a name once, so a repeated one gets a number, as in `prediction_2`."""
    series: dict[str, pl.Series] = {}
    for title, cells in columns:
        name, count = title, 1
        while name in series:
            count += 1
            name = f"{title}_{count}"
        series[name] = _series(cells)
    path.write_bytes(_packed(pl.DataFrame(series)))


def _packed(table: pl.DataFrame) -> bytes:
    """In memory, since polars reports a full disk as any other failure."""
    table.write_parquet(file := io.BytesIO(), compression="lz4", statistics=False)
    return file.getvalue()


def _series(cells: list[Any]) -> pl.Series:
    """A column of the type that its cells share, or else of text."""
    kinds = set(map(type, cells)) - {type(None)}
    if float in kinds and kinds <= {int, float}:
        return pl.Series(cells, dtype=pl.Float64, strict=False).fill_nan(None)
    if kinds in (set(), {str}, {bool}) or (kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)):
        return pl.Series(cells)
    return pl.Series([cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells])


def join_parquet(parts: list[Path], path: Path) -> None:
    """Write several files' rows as one. A column's type is one that holds the values of every part."""
    table = pl.concat([pl.scan_parquet(part, glob=False) for part in parts], how="vertical_relaxed")
    table.cast({pl.Null: pl.String}).sink_parquet(path)
