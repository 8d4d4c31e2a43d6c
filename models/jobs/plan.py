"""Checks a recipe against a dataset's summary before anything is queued, and fills in what it left open."""

import math
from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel, Field

from modelkiln.models.catalog import Auto
from modelkiln.models.catalog.base import SUPERVISED, Algorithm, Size
from modelkiln.models.catalog.series import Forecast
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import ColumnType, TaskName, as_names
from modelkiln.models.dataset.table import ColumnSummary, DatasetSummary
from modelkiln.models.jobs.columns import choose_columns, find_columns, left_out
from modelkiln.models.jobs.encoders import choose_encoders, shape_for_encoder
from modelkiln.models.jobs.recipe import SMALL_ROWS, Candidate, Recipe
from modelkiln.models.jobs.sample_size import sample_notices, sample_share, share_of_test_rows
from modelkiln.models.jobs.series import find_series_columns
from modelkiln.models.jobs.sizing import check_size, table_width
from modelkiln.models.jobs.targets import check_target, choose_task, find_targets, find_weight
from modelkiln.models.jobs.task import make_task
from modelkiln.models.monitoring.metrics import METRICS, MetricName
from modelkiln.models.pretrained.listing import EncoderEntry

MIN_ROWS_FOR_A_TEST = 30
MAX_IMAGE_SIDE = 128
MAX_COMBINATIONS = 500
MAX_LEAVE_ONE_OUT = 2000  # each row left out costs a fit of every combination


class Plan(BaseModel):
    """What a recipe comes to for one dataset."""

    task: TaskName
    target: str | None
    """None where there is none, or there are several."""
    targets: list[str] = Field(default_factory=list)
    """The targets, if there are several."""
    weight: str | None = None
    features: list[str]
    """A table's columns in use; with `image_shape`, they are the pixels."""
    categories: list[str] = Field(default_factory=list)
    """Those of `features` that are learned as categories, even if they hold numbers."""
    optional_texts: list[str] = Field(default_factory=list)
    """Those of `features` that are free text, and stay only if they improve validation."""
    image_shape: tuple[int, int, int] | None
    encoders: list[str] = Field(default_factory=list)
    """The pretrained encoder that the request names, or those of which `auto` may try one."""
    test_size: float
    group_by: str | None
    order_by: str | None
    identifier: str | None = None
    """The column that groups the rows, unless they are split by `group_by` or by time."""
    metric: MetricName | None
    memory: int
    """The bytes that the fits may use together."""
    sample_share: float = 1
    """The share of the dataset's rows that the job takes. It is less where they do not fit that memory."""
    test_sample_share: float = 1
    may_fit_network: bool = True
    """Only then does the worker load PyTorch, and look for a GPU."""
    warnings: list[Notice]

    @property
    def target_names(self) -> list[str]:
        """The target columns, however many there are."""
        return self.targets or as_names(self.target)


def plan_training(
    recipe: Recipe,
    data: DatasetSummary,
    test: DatasetSummary | None,
    *,
    memory: int,
    encoders: Sequence[EncoderEntry] = (),
) -> Plan:
    """The plan for a recipe. Raises `Invalid` where the summaries show that it cannot work.

    `encoders` are those that the operator allows.
    """
    entry = recipe.entry()
    if isinstance(entry, Forecast):
        return _plan_forecast(recipe, entry, data, test, memory)
    warnings = list(data.warnings)
    weight = find_weight(recipe, data)
    named = find_targets(recipe, entry, data, weight)
    task = choose_task(recipe, entry, named, data, warnings)
    targets = [] if task in ("projection", "clustering") else named
    for target in targets:
        check_target(target, task, data.rows)
    names = [target.name for target in targets]
    rows = data.rows - max((target.missing for target in targets), default=0)
    if rows < 2:
        raise Invalid(f"Training needs at least 2 rows, and this dataset has {rows}.")
    if recipe.costs and task != "classification":
        raise Invalid(f"`costs` weighs classes, and this task is {task}. Leave it out.")
    if recipe.tune and task not in SUPERVISED:
        raise Invalid(f"`tune` compares predictions with a target, and `{recipe.algorithm}` makes none here.")
    if entry.feature_spec.unlabelled_rows and task not in SUPERVISED:
        raise Invalid(f"`params.self_training` is for classification, and this task is {task}. Leave it out.")
    if recipe.shuffle and recipe.order_by is not None:
        raise Invalid("Give `shuffle` or `order_by`, not both.")
    group, order = (
        None if name is None else find_columns(data, [name], field)[0]
        for field, name in (("group_by", recipe.group_by), ("order_by", recipe.order_by))
    )
    _check_split_columns(group, order, names)
    columns = choose_columns(recipe, data, named, weight, group)
    warnings += columns.warnings
    image_shape = _image_shape(recipe, entry, data, columns.features)
    encoders = choose_encoders(recipe, data, columns.features, encoders)
    embedding = encoders[0].features if recipe.preprocess.encoder_name else 0
    test_size = _test_size(recipe, task, rows, test)
    fitted_rows = data.rows if entry.feature_spec.unlabelled_rows else rows
    if not _may_refit(recipe, data):
        fitted_rows -= round(rows * test_size)

    def check_features(features: list[ColumnSummary], share: float, room: int) -> None:
        classes = targets[0].distinct if targets and task != "regression" else 0
        trees = entry.feature_spec.trees and not recipe.preprocess.mixes_columns
        effects = (classes or len(targets)) if trees or recipe.preprocess.target_encoding else 0
        width = table_width(
            features,
            math.ceil(share * data.rows),
            supervised=entry.supervised(),
            effects=effects,
            trees=trees,
            embedding=embedding,
        )
        size = Size(fitted_rows, (embedding or math.prod(image_shape)) if image_shape else width, classes)
        size = size._replace(targets=len(targets) or 1, weighted=weight is not None)
        size = size._replace(rows=math.ceil(share * size.rows))
        types = {} if image_shape else {column.name: column.type for column in features}
        _check_size_and_tune(recipe, size, types, group or order, room)
        if test:
            _check_test_dataset(features, targets, data, test)

    features, texts = columns.features, columns.optional_texts
    try:
        if texts:  # they are left out sooner than rows are
            check_features(features, 1, memory)
    except Invalid as error:
        features = [column for column in features if column not in texts]
        reason = f"it is free text, and with it the job would be refused. {error.detail.rstrip('.')}"
        warnings += [left_out(column.name, reason) for column in texts]
        texts = []
    share = sample_share(data, memory, partial(check_features, features))
    test_share = share_of_test_rows(test, memory)
    warnings += sample_notices(data, share, test, test_share, memory)
    if image_shape and encoders:
        image_shape = shape_for_encoder(recipe, data, image_shape, encoders[0], memory)
    elif not any(column.type == "text" for column in features):
        encoders = []
    auto_tries_networks = image_shape is not None or rows >= SMALL_ROWS
    return Plan(
        task=task,
        target=names[0] if len(names) == 1 else None,
        targets=names if len(names) > 1 else [],
        weight=weight and weight.name,
        features=[column.name for column in features],
        categories=[column.name for column in features if column.type == "category"],
        optional_texts=[column.name for column in texts],
        image_shape=image_shape,
        encoders=[encoder.name for encoder in encoders],
        test_size=test_size,
        group_by=group and group.name,
        order_by=order and order.name,
        identifier=columns.identifier and columns.identifier.name,
        metric=_metric(recipe, task),
        memory=memory,
        sample_share=share,
        test_sample_share=test_share,
        may_fit_network=entry.is_network or (recipe.is_automatic and auto_tries_networks),
        warnings=warnings,
    )


def _plan_forecast(
    recipe: Recipe, entry: Forecast, data: DatasetSummary, test: DatasetSummary | None, memory: int
) -> Plan:
    columns = find_series_columns(recipe, entry, data, test is not None, memory)
    return Plan(
        task="forecasting",
        target=columns.target,
        features=columns.known,
        image_shape=None,
        test_size=0,
        group_by=columns.series,
        order_by=columns.time,
        metric=_metric(recipe, "forecasting"),
        memory=memory,
        may_fit_network=False,
        warnings=data.warnings,
    )


def _may_refit(recipe: Recipe, data: DatasetSummary) -> bool:
    """Whether a fit may get all the rows. Only the worker sees whether a table is in date order."""
    if recipe.refit is not None:
        return recipe.refit
    dated = any(column.type == "datetime" for column in data.columns)
    return recipe.order_by is not None or (dated and not recipe.shuffle)


def _image_shape(
    recipe: Recipe, entry: Algorithm, data: DatasetSummary, features: list[ColumnSummary]
) -> tuple[int, int, int] | None:
    asked = recipe.image_shape
    if entry.feature_spec.traces and (asked or data.image_shape):
        raise Invalid(f"`{entry.name}` takes a table with a trace in each row, and no images.")
    if data.image_shape:
        height, width, channels = (*data.image_shape, 1)[:3]
        if asked:
            return asked[0], asked[1], (*asked, channels)[2]
        shrink = min(1, MAX_IMAGE_SIDE / max(height, width))
        return max(1, round(height * shrink)), max(1, round(width * shrink)), channels
    if not asked:
        if not entry.feature_spec.takes_tables:
            raise Invalid(
                f"`{entry.name}` takes images. To read this table's columns as pixels, give `image_shape`, "
                "such as [28, 28]."
            )
        return None
    if math.prod(asked) != len(features):
        raise Invalid(
            f"`image_shape` {asked} needs {math.prod(asked)} columns of pixels, and the table has "
            f"{len(features)}. Name the label as `target`, and any other column in `ignore`."
        )
    for column in features:
        if column.type != "number" or column.missing:
            raise Invalid(f"`image_shape`: pixels are numbers with no gaps, unlike {quote(column.name)}.")
    return asked[0], asked[1], (*asked, 1)[2]


def _test_size(recipe: Recipe, task: TaskName, rows: int, test: DatasetSummary | None) -> float:
    if test and recipe.test_size:
        raise Invalid("Give `test_size` or `test_dataset`, not both.")
    if recipe.test_size is not None:
        if rows - round(rows * recipe.test_size) < 2:
            raise Invalid(f"`test_size` {recipe.test_size} leaves under 2 of {rows} rows to train on.")
        if recipe.test_size and not round(rows * recipe.test_size):
            raise Invalid(f"`test_size` {recipe.test_size} of {rows} rows is no row. Raise it, or give 0.")
        return recipe.test_size
    return 0.2 if task in SUPERVISED and not test and rows >= MIN_ROWS_FOR_A_TEST else 0


def _metric(recipe: Recipe, task: TaskName) -> MetricName | None:
    if recipe.metric and METRICS[recipe.metric] not in make_task(task).metrics:
        raise Invalid(f"`metric`: {recipe.metric} does not measure {task}.")
    default = make_task(task).default_metric
    return recipe.metric or (default.name if default else None)


def _check_split_columns(
    group: ColumnSummary | None, order: ColumnSummary | None, targets: list[str]
) -> None:
    for field, column in ("group_by", group), ("order_by", order):
        if column and column.name in targets:
            raise Invalid(f"`{field}` names the target {quote(column.name)}. Name another column.")
        if column and column.distinct < 2:
            raise Invalid(f"`{field}`: {quote(column.name)} needs two values or more to split the rows by.")
    if order and order.type not in ("number", "datetime"):
        raise Invalid(
            f"`order_by`: {quote(order.name)} is of type {order.type}, and only numbers and dates have an "
            "order. If it holds those, say so in `types`, and list any other values in `missing`."
        )


def _check_size_and_tune(
    recipe: Recipe, size: Size, types: dict[str, ColumnType], split_by: ColumnSummary | None, memory: int
) -> None:
    """Refuse a request, or any combination of its grid, that could not be trained on its own."""
    asked, tune = Candidate(recipe.entry(), recipe.preprocess), recipe.tune
    grid = (tune and tune.grid) or {}
    if grid and isinstance(asked.entry, Auto):
        raise Invalid("`tune.grid` holds the parameters of one algorithm. Name it as `algorithm`.")
    if (count := math.prod(map(len, grid.values()))) > MAX_COMBINATIONS:
        raise Invalid(f"`tune.grid` has {count:,} combinations, and at most {MAX_COMBINATIONS} are tried.")
    for candidate in asked.combinations(grid):
        check_size(candidate.entry, candidate.preprocess, size, memory)
        candidate.entry.check_columns({} if candidate.preprocess.mixes_columns else types)
    units = min(split_by.distinct + split_by.missing, size.rows) if split_by else size.rows
    if tune and tune.folds == "loo" and units > MAX_LEAVE_ONE_OUT:
        raise Invalid(
            f'`tune.folds` "loo" would take {units:,} fits for each combination, and at most '
            f"{MAX_LEAVE_ONE_OUT:,} are made. Give a number of folds, such as 10."
        )


def _check_test_dataset(
    features: list[ColumnSummary], targets: list[ColumnSummary], data: DatasetSummary, test: DatasetSummary
) -> None:
    if test.kind != data.kind:
        raise Invalid(f"`test_dataset` is of kind {test.kind!r}, and the training data of {data.kind!r}.")
    # A sparse (LIBSVM) test file may end before the last features, which `conform` settles.
    needed = [] if test.label else features
    present = {column.name for column in test.columns}
    if absent := [column.name for column in (*needed, *targets) if column.name not in present]:
        raise Invalid(f"`test_dataset` lacks the columns {listing(absent)}.", code="unknown_column")
