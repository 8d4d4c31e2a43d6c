"""Which of a table's columns a model learns from, by what the dataset's summary shows."""

import re
from dataclasses import dataclass, field
from unicodedata import normalize

from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.errors import Invalid, Notice, did_you_mean, listing, quote
from modelkiln.models.common.types import as_names
from modelkiln.models.dataset.storage import named_as_identifier
from modelkiln.models.dataset.table import ColumnSummary, DatasetSummary
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.jobs.sizing import gaps_matter

USE_ANYWAY = "To use it anyway, list it in `features`"
MAX_ROWS_OF_A_GROUP = 11
"""On average. An identifier with more rows a value, such as a store's, is a category."""
# These name a row index where their values are all different. Where they repeat, they are mostly counts.
_VAGUE_NAME = re.compile(r"(?i)#|key|row|index|no\.?|nr\.?|num|number")


@dataclass
class ColumnChoice:
    """The columns that a model learns from, and warnings for those left out."""

    features: list[ColumnSummary] = field(default_factory=list)
    """A number column that is to be read as a category has that type here."""
    optional_texts: list[ColumnSummary] = field(default_factory=list)
    """The free text among `features` that stays only if it improves validation."""
    identifier: ColumnSummary | None = None
    """A column that is no feature, and names groups of a few rows."""
    warnings: list[Notice] = field(default_factory=list)


def find_columns(data: DatasetSummary, names: list[str], field: str) -> list[ColumnSummary]:
    """The named columns, each once. An accented letter may be typed as one character or as two."""
    exact = {column.name: column for column in data.columns}
    composed = {normalize("NFC", name): column for name, column in exact.items()}
    found = {}
    for name in names:
        column = exact.get(name) or composed.get(normalize("NFC", name.strip()))
        if not column:
            cure = did_you_mean(name, exact) or f" The columns are {listing(exact, 20)}."
            cure = cure if exact else " These images have no labels."
            raise Invalid(f"`{field}`: there is no column {quote(name)}.{cure}", code="unknown_column")
        found[column.name] = column
    return list(found.values())


def left_out(name: str, reason: str) -> Notice:
    return Notice(code="column_left_out", message=f"{quote(name)} was left out: {reason}.", column=name)


def choose_columns(
    recipe: Recipe,
    data: DatasetSummary,
    targets: list[ColumnSummary],
    weight: ColumnSummary | None,
    group: ColumnSummary | None,
) -> ColumnChoice:
    """The columns that `features` names or, without it, all the useful ones that `ignore` leaves."""
    if recipe.features and recipe.ignore:
        raise Invalid("Give `features` or `ignore`, not both.")
    if data.kind == "images":
        if recipe.features or recipe.ignore:
            raise Invalid("`features` and `ignore` choose a table's columns, and this dataset holds images.")
        return ColumnChoice()
    entry = recipe.entry()
    labels = as_names(data.label)
    roles = dict.fromkeys([target.name for target in targets] or labels, "target")
    if weight:
        roles[weight.name] = "weight"
    others = [column for column in data.columns if column.name not in roles and column.name not in labels]
    if recipe.features:
        choice = ColumnChoice(_named_features(recipe.features, entry, data, roles))
    else:
        ignored = {column.name for column in find_columns(data, recipe.ignore or [], "ignore")}
        choice = _useful_features([c for c in others if c.name not in ignored], recipe, data.rows, group)
    used = {column.name for column in choice.features}
    identifiers = [column for column in others if column.name not in used and names_groups(column, data.rows)]
    # Of orders within customers, the customers are the ones to keep whole.
    choice.identifier = min(identifiers, key=lambda column: column.distinct, default=None)
    return choice


def _named_features(
    names: list[str], entry: Algorithm, data: DatasetSummary, roles: dict[str, str]
) -> list[ColumnSummary]:
    chosen = find_columns(data, names, "features")
    for column in chosen:
        if column.name in roles:
            raise Invalid(f"`features` holds the {roles[column.name]} {quote(column.name)}. Take it out.")
    if "generation" in entry.tasks and all(column.type == "text" for column in chosen):
        raise Invalid(
            f"`features` holds only free text, which `{entry.name}` cannot generate. If its values are "
            "categories, say so in `types`."
        )
    return chosen


def _useful_features(
    columns: list[ColumnSummary], recipe: Recipe, rows: int, group: ColumnSummary | None
) -> ColumnChoice:
    entry, reasons = recipe.entry(), {}
    spec = entry.feature_spec
    numbers = [place for place, c in enumerate(columns) if c.type == "number" and not c.identifier]
    for place, column in enumerate(columns):
        # A box that is ticked or left blank has one value, and says something by its gaps.
        learns_gaps = entry.supervised() or (spec.sampled and spec.gaps == "flagged")
        telling_gaps = learns_gaps and gaps_matter(column.missing, rows)
        values = column.distinct + 1 if column.type == "category" and column.missing else column.distinct
        if column.identifier:
            reasons[column.name] = f"it identifies the rows. {USE_ANYWAY}"
        elif column is group or names_groups(column, rows):
            reasons[column.name] = f"it names groups of rows, and those of new rows are new. {USE_ANYWAY}"
        elif spec.traces:
            # Leaving out a column within the trace, even an empty one, would shift the samples after it.
            if numbers and not numbers[0] <= place <= numbers[-1]:
                reasons[column.name] = "it is no number, and so no sample of the trace"
        elif values < 2 and not (recipe.image_shape or telling_gaps):
            reasons[column.name] = "it has one value only" if column.distinct else "it is empty"
    texts = [column for column in columns if column.type == "text" and column.name not in reasons]
    # Whoever names an encoder wants the text read, whatever stands beside it.
    beside_others = len(texts) + len(reasons) < len(columns) and not recipe.preprocess.encoder_name
    optional_texts = []
    if "generation" in entry.tasks:
        reasons |= {column.name: "it is free text" for column in texts}
    elif beside_others and entry.supervised() and not recipe.image_shape:
        optional_texts = texts
    elif beside_others:
        reasons |= {column.name: f"it is free text. {USE_ANYWAY}" for column in texts}
    warnings = [left_out(name, reason) for name, reason in reasons.items()]
    features = [_as_learned(column) for column in columns if column.name not in reasons]
    if not features:
        raise Invalid(
            " ".join(["No column is left to learn from.", *(each.message for each in warnings[:5])])
        )
    return ColumnChoice(features, optional_texts, warnings=warnings)


def _holds_identifiers(column: ColumnSummary) -> bool:
    named = named_as_identifier(column.name) and not _VAGUE_NAME.fullmatch(column.name)
    return named and column.distinct > 1 and (column.whole or column.type in ("category", "text"))


def names_groups(column: ColumnSummary, rows: int) -> bool:
    """Whether it is an identifier that repeats, with a few rows for each value."""
    present = rows - column.missing
    return _holds_identifiers(column) and column.distinct < present <= MAX_ROWS_OF_A_GROUP * column.distinct


def _as_learned(column: ColumnSummary) -> ColumnSummary:
    """The column, as a category if it is a numbered identifier: store 12 is not twice store 6."""
    numbered = column.type == "number" and _holds_identifiers(column)
    return column.model_copy(update={"type": "category"}) if numbered else column
