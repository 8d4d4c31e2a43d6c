"""A training request apart from its data, and the candidates that `tune` and `auto` choose among."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal, Union

from pydantic import AfterValidator, BeforeValidator, Field

from modelkiln.models.catalog import CATALOG, Auto
from modelkiln.models.catalog.base import Algorithm, Grid, Positive, either
from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote
from modelkiln.models.common.names import Name
from modelkiln.models.common.types import Device, Strict
from modelkiln.models.monitoring.metrics import MetricName
from modelkiln.models.pretrained.listing import NO_ENCODER

Promote = Literal["unless_worse", "if_compatible", "if_better", "always", "never"]
Scale = Literal["auto", "standard", "minmax", "symmetric", "none"]

AUTO_SECONDS = 60
SMALL_ROWS = 300  # on fewer, a network or a further boosted model that wins under `auto` does so by luck
MAX_TARGETS = 256
PREPROCESS = "preprocess."


def _known_algorithm(name: str) -> str:
    if name not in CATALOG:
        cure = did_you_mean(name, CATALOG) or f" Choose from {listing(CATALOG, 50)}."
        raise ValueError(f"there is no algorithm {quote(name)}.{cure}")
    return name


def _image_shape(shape: list[int]) -> list[int]:
    if len(shape) == 3 and shape[2] not in (1, 3):
        raise ValueError("an image has 1 channel or 3")
    return shape


Targets = Annotated[
    str | Annotated[list[str], Field(min_length=1)] | None,
    either("a column's name, or a list of names"),
    AfterValidator(lambda names: names[0] if isinstance(names, list) and len(names) == 1 else names),
]
AlgorithmName = Annotated[
    str, AfterValidator(_known_algorithm), Field(json_schema_extra={"enum": [*CATALOG]})
]
ImageShape = Annotated[
    list[Annotated[int, Field(ge=1, le=1024)]],
    Field(min_length=2, max_length=3),
    AfterValidator(_image_shape),
]
# Which class applies depends on `algorithm`, so the union only documents; `Recipe.entry` validates.
Params = Annotated[
    dict[str, Any],
    BeforeValidator(lambda params: params, json_schema_input_type=Union[*CATALOG.values()]),
]


class Preprocess(Strict):
    encoder: Name | None = None
    """A pretrained network, by a name from `/encoders`, that turns each picture or free text into features.
    Left out, `auto` tries one; `none` keeps it from that."""
    scale: Scale = "auto"
    """`minmax` maps to [0, 1] and `symmetric` to [-1, 1]. `auto` standardises columns (for `pca`, only
    centres them) and divides pixels by their range."""
    pca: int | None = Field(None, ge=1, le=1_000_000)
    """Replace the scaled features by this many principal components."""
    polynomial: int | None = Field(None, ge=1, le=30)
    """Add the features' powers and products up to this degree. It comes after `pca`."""
    target_encoding: bool = False
    """Replace a column of more than 32 categories by each one's effect on the target, learned out of fold."""
    log_skewed: bool = False
    """Put the skewed numbers on a logarithmic scale."""
    log_target: bool = False
    """Fit the logarithm of a target that is never below zero. Predictions are in the target's own units."""

    @property
    def encoder_name(self) -> str | None:
        return None if self.encoder == NO_ENCODER else self.encoder

    @property
    def mixes_columns(self) -> bool:
        return bool(self.pca) or (self.polynomial or 1) > 1


class Tune(Strict):
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None
    """The values to try for each parameter, such as `{"C": [1, 10]}` or `{"preprocess.polynomial": [1, 2]}`.
    Left out, the algorithm's own search space."""
    folds: Annotated[
        Annotated[int, Field(ge=2, le=100)] | Literal["loo"], either('a count from 2 to 100, or "loo"')
    ] = 5
    """`loo` leaves out one row, or one group, at a time."""


class Recipe(Strict):
    model: Name
    """The name to publish under."""
    algorithm: AlgorithmName = "auto"
    params: Params = Field(default_factory=dict)
    """The algorithm's parameters, as `/algorithms` lists them."""
    target: Targets = None
    """The column to predict or, for `gan`, to condition on. A list of numeric columns predicts them all."""
    weight: str | None = None
    """The column that says how many rows each row counts as, in fitting and in metrics. It is no feature."""
    task: Literal["classification", "regression"] | None = None
    """Left out, it follows from the algorithm, then from the target."""
    features: list[str] | None = Field(None, min_length=1)
    """The columns to use. Left out, all but constants, identifiers and free text that does not help."""
    ignore: list[str] | None = None
    """The columns to leave out."""
    image_shape: ImageShape | None = None
    """`[h, w]` or `[h, w, c]`: stretches images to that size, or reads a table's columns as pixels."""
    preprocess: Preprocess = Preprocess()
    test_size: float | None = Field(None, ge=0, lt=1)
    """The share of rows kept apart for the test: 0.2 for supervised work on 30 rows or more, else 0."""
    group_by: str | None = None
    """A column whose equal values stay on one side of every split, such as a patient's number."""
    order_by: str | None = None
    """A column of dates or numbers. The test, and every fold, is on rows later than those learned from."""
    shuffle: bool = False
    """Draw the test rows at random, even from a table in date order or a zip with a test folder."""
    refit: bool | None = None
    """Fit the measured model again on all rows. Left out, it is done where the test rows are the latest."""
    costs: dict[str, Positive] | None = None
    """What it costs to miss each class, 1 if left out. The label has the largest probability × cost."""
    tune: Tune | None = None
    """Choose parameters by cross-validation on the training rows. `{}` uses the algorithm's own grid."""
    metric: MetricName | None = None
    """What `tune`, `auto` and promotion compare: `log_loss` or `rmse` by default."""
    promote: Promote = "unless_worse"
    """When `live` moves to the new version. `if_compatible` moves it unless that would break a caller;
    `unless_worse` also holds back an evidently worse version, and `if_better` any that is not better."""
    seed: int = Field(0, ge=0, lt=2**32)
    device: Device = "auto"
    """Where networks train."""
    time_limit: float | None = Field(None, gt=0, le=1e7)
    """The seconds after which a search or an iterative fit keeps its best so far. For `auto`, 60."""

    @property
    def is_automatic(self) -> bool:
        """Whether the algorithms are chosen by validation, as under `auto` and `ensemble`."""
        return issubclass(CATALOG[self.algorithm], Auto)

    @property
    def seconds(self) -> float:
        return self.time_limit or (AUTO_SECONDS if self.is_automatic else math.inf)

    def entry(self) -> Algorithm:
        """The catalog's entry for `algorithm`, holding the validated `params`."""
        others = [name for name in self.params if name not in Auto.model_fields]
        if self.is_automatic and others:
            raise Invalid(
                f"`{self.algorithm}` chooses the `params` itself. To set {listing(others)}, name an "
                "`algorithm`.",
                code="invalid_request",
            )
        return CATALOG[self.algorithm].parse(self.params, within="params")


@dataclass
class Candidate:
    """An algorithm with its parameters and its preprocessing."""

    entry: Algorithm
    preprocess: Preprocess

    def value(self, name: str) -> Any:
        """The value of a parameter as a grid names it: `C`, or `preprocess.polynomial`."""
        owner = self.preprocess if name.startswith(PREPROCESS) else self.entry
        return getattr(owner, name.removeprefix(PREPROCESS))

    def changed(self, values: dict[str, Any]) -> "Candidate":
        params, steps = self.entry.model_dump(exclude_unset=True), self.preprocess.model_dump()
        for name, value in values.items():
            (steps if name.startswith(PREPROCESS) else params)[name.removeprefix(PREPROCESS)] = value
        return Candidate(
            self.entry.parse(params, within="tune.grid"),
            Preprocess.parse(steps, within="tune.grid.preprocess"),
        )

    def combinations(self, grid: Grid) -> list["Candidate"]:
        return [self.changed(dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
