"""Checks how a recipe wants its rows split and its parameters tuned, before anything is queued."""

import math

from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.base import Size
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.dataset.table import ColumnSummary
from modelkiln.models.jobs.candidates import Candidate
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.jobs.sizing import check_size

MAX_COMBINATIONS = 500
MAX_LEFT_OUT = 2000  # each costs a fit of every combination


def check_ties(group: ColumnSummary | None, order: ColumnSummary | None, target: str | None) -> None:
    for field, column in ("group_by", group), ("order_by", order):
        if column and column.name == target:
            raise Invalid(f"`{field}` names the target {quote(target)}. Name another column.")
        if column and column.distinct < 2:
            raise Invalid(f"`{field}`: {quote(column.name)} needs two values or more to split the rows by.")
    if order and order.type not in ("number", "datetime"):
        raise Invalid(
            f"`order_by`: {quote(order.name)} is of type {order.type}, and only numbers and dates have an "
            "order. If it holds those, say so in `types`, and list any other values in `missing`."
        )


def check_tune(recipe: Recipe, size: Size, ties: ColumnSummary | None, memory: int) -> None:
    """Every combination has to be one that could be trained on its own."""
    asked, tune = Candidate(recipe.entry(), recipe.preprocess), recipe.tune
    grid = (tune and tune.grid) or {}
    if tune and not asked.entry.supervised():
        raise Invalid(f"`tune` compares predictions with a target, and `{recipe.algorithm}` makes none.")
    if grid and isinstance(asked.entry, Auto):
        raise Invalid("`tune.grid` holds the parameters of one algorithm. Name it as `algorithm`.")
    if (count := math.prod(map(len, grid.values()))) > MAX_COMBINATIONS:
        raise Invalid(f"`tune.grid` has {count:,} combinations, and at most {MAX_COMBINATIONS} are tried.")
    for candidate in asked.combinations(grid):
        check_size(candidate.entry, candidate.preprocess, size, memory)
    units = min(ties.distinct + ties.missing, size.rows) if ties else size.rows
    if tune and tune.folds == "loo" and units > MAX_LEFT_OUT:
        raise Invalid(
            f'`tune.folds` "loo" would take {units:,} fits for each combination, and at most '
            f"{MAX_LEFT_OUT:,} are made. Give a number of folds, such as 10."
        )
