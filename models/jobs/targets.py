"""The columns that a job predicts, the task that they make, and the column that weighs its rows."""

from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import TaskName, as_names
from modelkiln.models.dataset.table import ColumnSummary, DatasetSummary
from modelkiln.models.jobs.columns import find_columns
from modelkiln.models.jobs.recipe import MAX_TARGETS, Recipe

MAX_CLASSES = 1000
NUMERIC = "number", "boolean"


def find_weight(recipe: Recipe, data: DatasetSummary) -> ColumnSummary | None:
    if recipe.weight is None:
        return None
    (column,) = find_columns(data, [recipe.weight], "weight")
    if not column.distinct:
        raise Invalid(f"`weight`: {quote(column.name)} is empty.", code="invalid_weight")
    if column.type not in NUMERIC:
        raise Invalid(
            f"`weight`: {quote(column.name)} is of type {column.type}, and weights are numbers of 0 or more. "
            "Correct the cells that are not numbers, or name another column.",
            code="invalid_weight",
        )
    return column


def find_targets(
    recipe: Recipe, entry: Algorithm, data: DatasetSummary, weight: ColumnSummary | None
) -> list[ColumnSummary]:
    """The columns that `target` names or, for an algorithm that needs one, the dataset's own labels."""
    names = as_names(recipe.target)
    needed = entry.supervised() or recipe.task in entry.tasks
    if isinstance(recipe.target, str) and all(column.name != recipe.target for column in data.columns):
        listed = [name.strip() for name in recipe.target.split(",")]  # as a form or a command line has them
        names = listed if set(listed) <= {column.name for column in data.columns} else names
    if not names and needed:
        names = [name for name in as_names(data.label) if not (weight and name == weight.name)]
    targets = find_columns(data, names, "target")
    if len(targets) < len(names):
        raise Invalid("`target` names a column twice. Name each once.")
    if len(targets) > MAX_TARGETS:
        raise Invalid(f"There are {len(targets):,} targets, and a model predicts at most {MAX_TARGETS}.")
    if weight in targets:
        raise Invalid(f"`weight` names the target {quote(recipe.weight)}. Name another column.")
    if targets or not needed:
        return targets
    if data.kind == "images":
        raise Invalid(
            f"`{entry.name}` needs a `target`, and these images have no labels. Put each class in a folder, "
            "add a labels.csv, or choose `pca` or `gan`."
        )
    columns = listing((column.name for column in data.columns), 20)
    raise Invalid(f"`target` is missing: name the column to predict, one of {columns}.")


def choose_task(
    recipe: Recipe,
    entry: Algorithm,
    targets: list[ColumnSummary],
    data: DatasetSummary,
    warnings: list[Notice],
) -> TaskName:
    """The task that was named, else the algorithm's only one, else the one that the target suggests."""
    if recipe.task and recipe.task not in entry.tasks:
        raise Invalid(f"`task`: `{entry.name}` does {' or '.join(entry.tasks)}, not {recipe.task}.")
    if len(targets) > 1 and entry.tasks[0] not in ("projection", "clustering"):
        _check_several(recipe, entry, targets)
        return "regression"
    if recipe.task or not targets or len(entry.tasks) == 1:
        return recipe.task or entry.tasks[0]
    if "regression" not in entry.tasks:
        return "classification"
    (target,) = targets
    # A few whole numbers, each often repeated, are the codes of classes. Image sets have more of them.
    few = target.distinct <= (MAX_CLASSES if data.kind == "images" else 20)
    repeated = target.distinct * (2 if target.distinct <= 20 else 5) <= data.rows - target.missing
    coded = target.whole and (target.distinct == 2 or (few and repeated))
    if coded and target.distinct > 2 and data.kind == "table" and not recipe.image_shape:
        message = (
            f"The target {quote(target.name)} has {target.distinct} whole numbers, which were taken for "
            "classes. If they are a quantity, such as a count or a rating, set `task` to regression."
        )
        warnings.append(Notice(code="task_guessed", message=message, column=target.name))
    return "classification" if target.type != "number" or coded else "regression"


def _check_several(recipe: Recipe, entry: Algorithm, targets: list[ColumnSummary]) -> None:
    names = listing(target.name for target in targets)
    if recipe.task == "classification" or "regression" not in entry.tasks:
        asked = "classification" if recipe.task else f"`{entry.name}`"
        raise Invalid(
            f"Several targets ({names}) make a regression, and {asked} takes one target. Name one as "
            "`target`, or choose a regression such as `least_squares` or `mlp`.",
            code="unsupported_targets",
        )
    for target in targets:
        if target.type not in NUMERIC and target.distinct:
            raise Invalid(
                f"Several targets must all be numbers, and {quote(target.name)} is of type {target.type}. "
                "Train a model of its own for it, or list the values that are not numbers in `missing`.",
                code="unsupported_targets",
            )


def check_target(target: ColumnSummary, task: TaskName, rows: int) -> None:
    name = f"The target {quote(target.name)}"
    if target.type == "datetime":
        raise Invalid(f"{name} holds dates, which cannot be predicted. Use a number of days instead.")
    if task == "regression" and target.type not in NUMERIC:
        raise Invalid(
            f"{name} is of type {target.type}, and regression needs numbers. Choose a classifier such as "
            "`logistic`, or list the values that are not numbers in `missing`."
        )
    if target.distinct < 2:
        found = "only one class or value" if target.distinct else "no values"
        raise Invalid(f"{name} has {found}; there must be at least two to learn from.")
    scattered = target.distinct > max(20, (rows - target.missing) / 2)
    if task != "regression" and (scattered or target.distinct > MAX_CLASSES):
        quantity = target.type == "number" and task == "classification"
        cure = "For a quantity, use regression." if quantity else "Is it the right column?"
        raise Invalid(f"{name} has {target.distinct} values in {rows} rows: too many to be classes. {cure}")
