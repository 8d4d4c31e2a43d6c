"""Stored datasets with the same columns as one, their rows one after another."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.read_options import Reading, ReadOptions
from modelkiln.models.artifact.signature import STRING_TYPES
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.infer.conventions import infer_table
from modelkiln.models.data.inputs.tables import conform_column
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, cap_warnings
from modelkiln.models.data.values.cells import TRUTH
from modelkiln.models.data.values.totals import total_rows
from modelkiln.models.dataset.table import Column, Dataset, HeldOutFolder

MOST_CODES = 20
"""Whole numbers of no more values than this may be codes, beside which any word is one too."""
_HOLDS = {
    "number": "numbers",
    "category": "categories",
    "boolean": "booleans",
    "datetime": "dates",
    "text": "text",
}


def join_datasets(datasets: Mapping[str, Dataset], limits: Limits) -> Dataset:
    """Join datasets that `check_joinable` has passed. The first gives the order of the columns."""
    parts = {name: _without_totals(dataset) for name, dataset in datasets.items()}
    first = next(iter(parts.values()))
    arrays = (each.values for part in parts.values() for each in part.columns)
    images = [part.images for part in parts.values() if part.images is not None]
    check_decoded_size(sum(values.nbytes for values in (*arrays, *images)), limits)
    whole = replace(
        first, columns=[], warnings=[], reading=_joined_reading([p.reading for p in parts.values()])
    )
    by_name = {name: {column.name: column for column in part.columns} for name, part in parts.items()}
    for column in first.columns:
        stretches = {name: columns[column.name] for name, columns in by_name.items()}
        _require_one_kind_of_time(stretches, parts)
        whole.columns.append(_joined_column(stretches, whole, limits))
    if images:
        if len({part.pixel_range for part in parts.values()}) > 1:
            ranges = ", ".join(f"{quote(name)} {part.pixel_range}" for name, part in parts.items())
            raise Invalid(
                f"The datasets' pixels have other ranges: {ranges}. Scale them alike.", code="columns_differ"
            )
        whole.images = np.concatenate(images)
    _join_row_notes(list(parts.values()), whole)
    own = [
        w.model_copy(update={"message": f"In {quote(name)}: {w.message}"})
        for name, p in parts.items()
        for w in p.warnings
    ]
    whole.warnings = cap_warnings(whole.warnings + own)
    return whole


def _without_totals(dataset: Dataset) -> Dataset:
    """A row of sums is told by its place at an end of the table, which it would lose in the joined one."""
    totals = total_rows(dataset)
    return dataset.take(np.delete(np.arange(dataset.rows), totals)) if len(totals) else dataset


def _join_row_notes(parts: list[Dataset], whole: Dataset) -> None:
    whole.marked_totals, whole.test_folder, start = [], None, 0
    for part in parts:
        whole.marked_totals += [start + row for row in part.marked_totals]
        if part.test_folder:
            whole.test_folder = whole.test_folder or HeldOutFolder(part.test_folder.name, [])
            whole.test_folder.rows += [start + row for row in part.test_folder.rows]
        start += part.rows


def _joined_reading(readings: list[Reading]) -> Reading:
    """How a model is to read files: as the first was, but with every word that any took for no value."""
    whole = readings[0].model_copy(deep=True)
    for later in readings[1:]:
        whole.options.missing[:] = dict.fromkeys(whole.options.missing + later.options.missing)
        whole.options.types.update(later.options.types | whole.options.types)
        whole.times[:] = dict.fromkeys(whole.times + later.times)
        whole.day_first.update(later.day_first)
        whole.notations.update(later.notations | whole.notations)
        for name, strays in later.strays.items():
            whole.strays[name] = list(dict.fromkeys(whole.strays.get(name, []) + strays))
    # Where the files differ, 03/04/2026 has no safe reading, and a caller has to say which is meant.
    for name, order in list(whole.day_first.items()):
        if any(reading.day_first.get(name, order) != order for reading in readings):
            del whole.day_first[name]
            whole = whole.model_copy(update={"options": whole.options.model_copy(update={"day_first": None})})
    return whole


def _require_one_kind_of_time(stretches: Mapping[str, Column], parts: Mapping[str, Dataset]) -> None:
    dated = {name: column for name, column in _filled(stretches).items() if column.type == "datetime"}
    sources = {column.name in parts[name].reading.times: name for name, column in dated.items()}
    if len(sources) > 1:
        column = quote(dated[sources[True]].name)
        detail = (
            f"{column} holds times of day in {quote(sources[True])}, and dates in {quote(sources[False])}."
        )
        raise Invalid(f"{detail} Make them alike.", code="columns_differ")


def _filled(stretches: Mapping[str, Column]) -> dict[str, Column]:
    """Those that hold a value. The type of an empty one says nothing."""
    return {
        name: column
        for name, column in stretches.items()
        if (column.values != "" if column.type in STRING_TYPES else ~np.isnan(column.values)).any()
    }


def _joined_column(stretches: Mapping[str, Column], whole: Dataset, limits: Limits) -> Column:
    """One column of all the datasets. What is learned on the way goes into `whole`'s warnings and reading."""
    filled = _filled(stretches) or dict(stretches)
    types = {column.type for column in filled.values()}
    like = next(iter(filled.values()))
    if types == {"number", "category"} and (numbers := _as_numbers(stretches, whole, limits)):
        return numbers
    strings = [column for column in filled.values() if column.type in STRING_TYPES]
    # A dataset in which only `No` occurs has it as a category.
    if strings and not ("boolean" in types and all(map(_holds_truths, strings))):
        values = np.concatenate([column.values for column in strings])
        like = replace(strings[0], type="text" if "text" in types else "category", values=values)
        if not all(_can_be_categories(column, like) for column in filled.values()):
            raise _types_differ(filled)
        if not types <= set(STRING_TYPES):
            message = f"{_types_of(filled)} All are read as {_HOLDS[like.type]}."
            whole.warnings.append(Notice(code="joined_types", message=message, column=like.name))
            whole.reading.strays.pop(like.name, None)
    elif booleans := [column for column in filled.values() if column.type == "boolean"]:
        like = next((column for column in booleans if column.spellings), booleans[0])
    elif len(types) > 1:
        raise _types_differ(filled)
    blank = "" if like.type in STRING_TYPES else np.nan
    try:
        converted = [
            conform_column(column, like).values
            if name in filled
            else np.full(len(column.values), blank, like.values.dtype)
            for name, column in stretches.items()
        ]
    except Invalid:
        raise _types_differ(filled) from None
    return replace(like, values=np.concatenate(converted))


def _as_numbers(stretches: Mapping[str, Column], whole: Dataset, limits: Limits) -> Column | None:
    """The column as numbers, if it would be that in one file: a word weighs more in a short dataset."""
    name = next(iter(stretches.values())).name
    cells = [
        cell if cell == cell else None for column in stretches.values() for cell in column.values.tolist()
    ]
    raw, stated = RawColumn.of(name, cells), whole.reading.options
    options = ReadOptions(missing=stated.missing, decimal=stated.decimal, types=stated.types)
    try:
        table, _ = infer_table([raw], RawData([raw]), ReadContext(options, limits))
    except Invalid:
        return None
    if table.columns[0].type != "number":
        return None
    whole.warnings += [warning for warning in table.warnings if warning.column == name]
    if strays := table.reading.strays.get(name):
        whole.reading.strays[name] = list(dict.fromkeys(whole.reading.strays.get(name, []) + strays))
    whole.reading.notations.update(table.reading.notations)
    return table.columns[0]


def _holds_truths(column: Column) -> bool:
    return all(text.lower() in TRUTH for text in set(column.values.tolist()) if text)


def _can_be_categories(column: Column, strings: Column) -> bool:
    """Whether its values are labels or codes. Dates and measurements would lose their order."""
    if column.type != "number":
        return column.type != "datetime"
    numbers = np.unique(column.values[~np.isnan(column.values)])
    words = (text for text in set(strings.values.tolist()) if text and not any(map(str.isdigit, text)))
    return bool((numbers == numbers.round()).all()) and (len(numbers) <= MOST_CODES or not any(words))


def _types_of(filled: Mapping[str, Column]) -> str:
    sources = {column.type: name for name, column in reversed(list(filled.items()))}
    held = " and ".join(f"{_HOLDS[kind]} in {quote(name)}" for kind, name in reversed(sources.items()))
    return f"{quote(next(iter(filled.values())).name)} holds {held}."


def _types_differ(filled: Mapping[str, Column]) -> Invalid:
    cells = {
        cell for column in filled.values() if column.type in STRING_TYPES for cell in column.values.tolist()
    }
    words = sorted(cells - {""}, key=lambda text: (text[0].isdigit(), text))
    examples = f" Among its values are {listing(words[:3])}." if words else ""
    return Invalid(
        f"{_types_of(filled)}{examples} Upload one again, with the column's type in `types`, or with the "
        "words that stand for no value in `missing`.",
        code="columns_differ",
    )
