"""Checks a request for a forecast against its dataset's summary."""

from typing import NamedTuple

from modelkiln.models.catalog.base import Size
from modelkiln.models.catalog.series import Forecast
from modelkiln.models.common.errors import Invalid, listing, quote
from modelkiln.models.common.types import as_names
from modelkiln.models.dataset.table import ColumnSummary, DatasetSummary
from modelkiln.models.jobs.columns import find_columns
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.jobs.sizing import check_size
from modelkiln.models.jobs.targets import NUMERIC

BACKTESTS = "It is tested by rolling backtests, and then learns from all rows."
UNUSED_FIELDS = {
    "features": "List the columns whose values are known ahead in `params.known`.",
    "test_size": BACKTESTS,
    "shuffle": BACKTESTS,
    "tune": "Its backtests choose the methods.",
    **dict.fromkeys(["task", "costs", "image_shape", "preprocess"], ""),
}


class SeriesColumns(NamedTuple):
    target: str
    time: str
    series: str | None
    known: list[str]


def find_series_columns(
    recipe: Recipe, entry: Forecast, data: DatasetSummary, has_test_dataset: bool, memory: int
) -> SeriesColumns:
    """The columns of a forecast by their roles. Raises `Invalid` where the request cannot work."""
    _refuse_unused_fields(recipe, has_test_dataset)
    if data.kind != "table":
        raise Invalid("`forecast` takes a table with a time and a value in each row, and these are images.")
    size = Size(data.rows, len(data.columns), classes=0, weighted=recipe.weight is not None)
    check_size(entry, recipe.preprocess, size, memory)
    names = listing((column.name for column in data.columns), 20)
    if not isinstance(recipe.target, str):
        several = " For several, put them one below another, and name each in a column for `group_by`."
        raise Invalid(f"`target`: name one column to forecast, of {names}.{several if recipe.target else ''}")
    if recipe.order_by is None:
        dates = listing(column.name for column in data.columns if column.type == "datetime")
        raise Invalid(f"`order_by` is missing: name the column of the times, one of {dates or names}.")
    roles = {"target": recipe.target, "order_by": recipe.order_by, "group_by": recipe.group_by}
    found = {field: find_columns(data, as_names(name), field) for field, name in roles.items()}
    found["params.known"] = find_columns(data, entry.known, "params.known")
    taken: dict[str, str] = {}
    for field, columns in found.items():
        for column in columns:
            if taken.setdefault(column.name, field) != field:
                raise Invalid(
                    f"`{field}` names {quote(column.name)}, as `{taken[column.name]}` does. Take it out."
                )
            _check_type(field, column)
    (target,), (time,), series, known = ([column.name for column in columns] for columns in found.values())
    return SeriesColumns(target, time, series[0] if series else None, known)


def _refuse_unused_fields(recipe: Recipe, has_test_dataset: bool) -> None:
    given = {
        field: cure
        for field, cure in UNUSED_FIELDS.items()
        if getattr(recipe, field) != Recipe.model_fields[field].default
    }
    if recipe.refit is False:
        given["refit"] = BACKTESTS
    if has_test_dataset:
        given["test_dataset"] = "To measure it on later rows, send those to /evaluate."
    for field, cure in given.items():
        raise Invalid(f"`forecast` takes no `{field}`. {cure or 'Leave it out.'}", code="invalid_request")


def _check_type(field: str, column: ColumnSummary) -> None:
    allowed, wanted = {
        "target": (NUMERIC, "numbers"),
        "order_by": (("datetime", "number"), "dates, years or numbers"),
        "group_by": (("category", "text", *NUMERIC), "names or numbers"),
        "params.known": (("category", *NUMERIC), "numbers, booleans or categories"),
    }[field]
    if not column.distinct:
        raise Invalid(f"`{field}`: {quote(column.name)} is empty.")
    if column.type not in allowed:
        raise Invalid(
            f"`{field}`: {quote(column.name)} is of type {column.type}, and a forecast needs {wanted}. If it "
            "holds those, say so in `types`, and list any other values in `missing`."
        )
