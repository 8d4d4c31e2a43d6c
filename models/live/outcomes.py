"""Reads outcomes from a file or from JSON, in the terms of the versions that they judge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.series import TimeColumns
from modelkiln.models.artifact.signature import NUMBERS, Input, Signature
from modelkiln.models.common.errors import (
    MAX_FAULTS,
    Fault,
    Invalid,
    Notice,
    TooLarge,
    did_you_mean,
    invalid_rows,
    listing,
    quote,
)
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.settings import MIB, Limits
from modelkiln.models.common.types import Array, Label
from modelkiln.models.data.formats.detect import read_file
from modelkiln.models.data.inputs.labels import class_indexes
from modelkiln.models.data.inputs.tables import file_to_batch
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, cap_warnings
from modelkiln.models.data.values.cells import NO_VALUE, as_text
from modelkiln.models.data.values.ids import read_ids
from modelkiln.models.dataset.table import Column
from modelkiln.models.forecasting.rows import by_name, forecast_ids, series_rows
from modelkiln.models.live.answers import Outcomes, share_target

ID, ACTUAL, SERIES, TIME = "id", "actual", "series", "time"
BLANK, UNKNOWN = -1, -2
MAX_MISSES = 1000
"""After so many cells that are no class, no more are tried in other spellings: it is the wrong column."""
MAX_OUTCOMES = 1_000_000
"""The rows of one call. The serving process holds their ids while it finds the answers."""
UNCOUNTED_BYTES = 8 * MIB


def check_count(rows: int) -> None:
    if rows > MAX_OUTCOMES:
        raise TooLarge(f"One call takes at most {MAX_OUTCOMES:,} outcomes. Send them in several calls.")


class RowCounter:
    """A sink that refuses a long table at its first chunk past the limit, before it is read whole."""

    skips_bad_rows = False
    rows = 0

    def takes(self, size: int) -> bool:
        return size > UNCOUNTED_BYTES

    def restart(self) -> None:
        self.rows = 0

    def add(self, chunk: RawData) -> None:
        self.rows += chunk.rows
        check_count(self.rows)


class OutcomeColumns(NamedTuple):
    """The columns that a caller named, if any."""

    id: str | None
    actual: list[str] | None


def read_outcome_file(
    file: Source, named: OutcomeColumns, options: ReadOptions, limits: Limits, versions: dict[int, Manifest]
) -> Outcomes:
    """A table's outcomes. The first of the `versions` says what its columns may be called."""
    manifest = next(iter(versions.values()))
    expected = [named.id or ID, *(named.actual or [ACTUAL, *manifest.target_names])]
    context = ReadContext(options, limits, keep=expected)
    data = read_file(file, replace(context, sink=(counter := RowCounter())))
    if counter.rows:
        data = read_file(file, context)
    check_count(data.rows)
    if manifest.series and not named.id:
        timed = ReadContext(options, limits, manifest.signature, keep=[SERIES, TIME, *expected[1:]])
        if outcomes := _read_timed(read_file(file, timed), expected[1:], timed, versions, skip_blanks=True):
            return outcomes
    names = _choose_columns(data, named, manifest)
    if not set(names) <= set(expected):  # read again, now that it is known which must keep their spelling
        context = ReadContext(options, limits, keep=names)
        data = read_file(file, context)
    by_name = {column.name: column for column in data.columns}
    ids, *actual = (by_name[name] for name in names)
    return _read(ids, replace(data, columns=actual), context, versions, skip_blanks=True)


def read_outcome_lists(
    ids: list[object], actual: list[object], limits: Limits, versions: dict[int, Manifest]
) -> Outcomes:
    """Outcomes that came as JSON. With several targets, each of `actual` is a list."""
    targets = next(iter(versions.values())).targets
    for row, cell in enumerate(actual):
        parts = cell if targets and isinstance(cell, list) else [cell]
        if len(parts) != len(targets or [ACTUAL]) or any(isinstance(part, list | dict) for part in parts):
            expected = f"a list of the values of {listing(targets)}" if targets else "one value"
            raise invalid_rows([Fault(row=row, column=ACTUAL, message=f"Send {expected}.")])
    cells = dict(zip(targets, zip(*actual, strict=True), strict=True)) if targets else {ACTUAL: actual}
    data = RawData([RawColumn.of(name, values, quoted=True) for name, values in cells.items()])
    id_column = RawColumn(ID, np.arange(len(ids)), ids)
    return _read(id_column, data, ReadContext(ReadOptions(), limits), versions, skip_blanks=False)


def read_timed_lists(
    columns: dict[str, list[object]], limits: Limits, versions: dict[int, Manifest]
) -> Outcomes:
    """Outcomes that came as JSON, with the `series` and the `time` of their forecasts in place of ids."""
    data = RawData([RawColumn.of(name, values, quoted=True) for name, values in columns.items()])
    manifest = next(iter(versions.values()))
    context = ReadContext(ReadOptions(), limits)
    outcomes = _read_timed(data, [ACTUAL], context, versions, skip_blanks=False) if manifest.series else None
    if not outcomes:
        raise Invalid("Give each outcome an `id` or, for a forecast, its `time` and any `series`.")
    return outcomes


def _read_timed(
    data: RawData, actual: list[str], context: ReadContext, versions: dict[int, Manifest], skip_blanks: bool
) -> Outcomes | None:
    """A table's outcomes, if it has the series and the time, named as in training or as in an answer."""
    manifest, raws = next(iter(versions.values())), {column.name: column for column in data.columns}
    layout, trained = manifest.series, {column.name: column for column in manifest.signature.inputs}
    assert layout is not None
    columns = layout.columns
    if not raws.keys() >= set(columns.names):
        columns = TimeColumns(series=SERIES if columns.series else None, time=TIME)
        trained = {
            SERIES: trained[layout.columns.series or layout.columns.time].model_copy(update={"name": SERIES}),
            TIME: Input(name=TIME, type="datetime" if layout.step.is_dated else "number"),
        }
    values = next((raws[name] for name in actual if name in raws), None)
    if not (values and raws.keys() >= set(columns.names)):
        return None
    signature = Signature(
        inputs=[trained[name] for name in columns.names], reading=manifest.signature.reading
    )
    table = by_name(signature, file_to_batch(data, signature, replace(context, signature=signature, keep=())))
    # Each row's number stands as its value, which shows the rows that have a time.
    rows = series_rows(table | {"": np.arange(data.rows)}, columns, "", [], data.warnings)
    if not rows:
        raise Invalid(f"No outcome has a {quote(columns.time)}. Give each one.", code="no_rows")
    ids = RawColumn(ID, np.arange(len(rows)), list(forecast_ids(layout, rows.series, rows.times)))
    values = values.take(rows.values)
    return _read(ids, replace(data, columns=[values]), context, versions, skip_blanks)


def _choose_columns(data: RawData, named: OutcomeColumns, manifest: Manifest) -> list[str]:
    """The name of the ids' column, and then that of each target's."""
    names = [column.name for column in data.columns if not column.unnamed]
    count, by_fold = len(manifest.targets or [ACTUAL]), {folded(name): name for name in names}
    if named.actual and len(named.actual) != count:
        raise Invalid(f"`actual` names {len(named.actual)} columns, and the model predicts {count}.")
    if not data.headed and len(names) == count + 1 and not any(named):
        return names

    def find(field: str, *choices: Sequence[str]) -> list[str]:
        for choice in filter(None, choices):
            if all(name in names or folded(name) in by_fold for name in choice):
                return [name if name in names else by_fold[folded(name)] for name in choice]
        wanted = " or ".join(map(listing, filter(None, choices)))
        raise Invalid(
            f"The file has no column {wanted}. Its columns are {listing(names)}. Name the right one in the "
            f"field `{field}`.",
            code="missing_columns",
        )

    usual = [[] if manifest.targets else [ACTUAL], manifest.target_names]
    actual = find(ACTUAL, named.actual) if named.actual else find(ACTUAL, *usual)
    others = [name for name in names if name not in actual]
    ids = find(ID, [named.id]) if named.id else find(ID, others if len(others) == 1 else [ID])
    return ids + actual


def _read(
    ids: RawColumn, data: RawData, context: ReadContext, versions: dict[int, Manifest], skip_blanks: bool
) -> Outcomes:
    """`data` has a column for each target."""
    first = next(iter(versions.values()))
    # The model's name may once have stood for another target, of which these outcomes say nothing.
    alike = {number: each for number, each in versions.items() if share_target(each, first)}
    # As in training, -999 may stand for no value, and 1.250 for more than a thousand.
    inputs = [Input(name=column.name, type="number") for column in data.columns]
    signature = Signature(inputs=inputs, reading=first.signature.reading)
    context = replace(context, signature=signature, keep=())
    if first.classes:
        actual, blank = _classes(data.columns[0], alike, context)
    else:
        values = file_to_batch(data, signature, context)[NUMBERS]
        actual, blank = dict.fromkeys(alike, values), np.asarray(np.isnan(values).any(axis=1))
    name, warnings, cells = data.columns[0].name, cap_warnings(data.warnings), ids.written()
    if blank.any() and (blank.all() or not skip_blanks):
        message = "The outcome is blank. Leave a row out until its outcome is known."
        raise invalid_rows([Fault(row=int(blank.argmax()), column=name, message=message)])
    if blank.any():
        message = f"{blank.sum():,} of {len(blank):,} rows were left out: their {quote(name)} is blank."
        warnings.append(Notice(code="blank_target", message=message, column=name))
    # The ids of the rows that are left out are not judged, and the others keep their row in an error.
    texts = read_ids(
        [ID if skip else cell for cell, skip in zip(cells, blank.tolist(), strict=True)], ids.name
    )
    rows = np.flatnonzero(~blank).tolist()
    last = {texts[row]: row for row in rows}
    repeats = Counter(texts[row] for row in rows if last[texts[row]] != row)
    if repeats:
        message = f"The last outcome was taken for the ids that come again: {listing(repeats, 5)}."
        warnings.append(Notice(code="repeated_ids", message=message))
    kept = np.fromiter(last.values(), int, len(last))
    return Outcomes(list(last), {number: y[kept] for number, y in actual.items()}, warnings, repeats)


def _classes(
    column: RawColumn, versions: dict[int, Manifest], context: ReadContext
) -> tuple[dict[int, Array], Array]:
    """Each version's index for each row's class, (n, 1), and which rows are blank.

    A class has to be known to one version at least. For any other, it is a class that it failed to name.
    """
    cells, positions = column.distinct()
    texts = ["" if text in context.missing else text for text in map(as_text, cells)]
    indexes = {}
    for number, manifest in versions.items():
        indexes[number] = _class_indexes(texts, manifest.classes or [], column.name)
    best = np.max(list(indexes.values()), axis=0)
    if len(unknown := np.flatnonzero(best[positions] == UNKNOWN)):
        classes = next(iter(versions.values())).classes or []
        faults = [
            Fault(row=row, column=column.name, message=_no_such_class(texts[positions[row]], classes))
            for row in unknown[:MAX_FAULTS].tolist()
        ]
        error = invalid_rows(faults)
        error.code = "unknown_labels"
        raise error
    actual = {
        number: np.where(found < 0, len(versions[number].classes or []), found)[positions, None]
        for number, found in indexes.items()
    }
    return actual, best[positions] == BLANK


def _class_indexes(texts: list[str], classes: list[Label], name: str) -> Array:
    """For each of some distinct cells its class, BLANK or UNKNOWN."""
    exact = {label_text(label): index for index, label in enumerate(classes)}
    indexes = np.array([exact.get(text, BLANK if text.lower() in NO_VALUE else UNKNOWN) for text in texts])
    misses = 0
    for position in np.flatnonzero(indexes == UNKNOWN).tolist():
        try:
            cell = Column(name, "category", np.array([texts[position]], object))
            (index,), _ = class_indexes(cell, classes, "the outcomes")
            indexes[position] = BLANK if index < 0 else index
        except Invalid:
            misses += 1
            if misses > MAX_MISSES:
                break
    return indexes


def _no_such_class(text: str, classes: list[Label]) -> str:
    hint = did_you_mean(text, map(label_text, classes))
    return f"There is no class {quote(text)}. The classes are {listing(classes, 20)}.{hint}"
