"""What a request may ask of a model, besides sending its rows."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.catalog.base import Positive
from modelkiln.models.common.types import Label, Strict

Route = Literal["predict", "project", "sample", "forecast"]
ROUTES: tuple[Route, ...] = get_args(Route)
ClassCosts = dict[str, Positive]


class RequestOptions(Strict):
    model: str
    """`name` for the live version, `name:3` or `name@staging`."""


class RowsOptions(RequestOptions):
    keep: list[str] | None = None
    """Input columns to copy into the answer, such as an id."""


class PredictOptions(RowsOptions):
    scores: bool = False
    """Whether to add the raw values, such as a classifier's discriminants."""
    coverage: float | None = Field(None, gt=0, lt=1)
    """Adds intervals, or sets of classes, that hold the truth for this share of rows, such as 0.9."""
    id: str | None = Field(None, min_length=1, max_length=1000)
    """The column that identifies each row. The answers are then recorded, so that outcomes can judge them."""
    costs: ClassCosts | None = None
    """What it costs to miss each class, 1 if left out, in place of the version's own `costs`."""
    explain: int | None = Field(None, ge=1, le=100_000)
    """Adds this many reasons for each answer: the columns or words with the largest effects."""

    @field_validator("explain", mode="before")
    @classmethod
    def _refuse_booleans(cls, count: Any) -> Any:
        if isinstance(count, bool):
            raise ValueError("give the number of reasons, such as 3")
        return count


class ScoreOptions(PredictOptions, ReadOptions):
    dataset: str | None = None
    """The id or name of a stored dataset, in place of `file`."""
    on_error: Literal["fail", "skip"] = "fail"
    """With `skip`, a row that cannot be read gets a blank answer, and its cause in the column `error`."""

    @model_validator(mode="after")
    def _check_reading(self) -> Self:
        if self.dataset is not None:
            self.refuse_for_stored_data()
        return self


class ProjectOptions(RowsOptions):
    reconstruct: bool = False
    """Whether to add the inputs as rebuilt from their projections."""


class SampleOptions(RequestOptions):
    n: int = Field(1, ge=1)
    seed: int | None = Field(None, ge=0, lt=2**63)
    """The same seed gives the same samples. Left out, one is drawn and returned."""
    label: Label | None = None
    """The class to draw, for a conditional model. Left out, classes come as often as in training."""


class ForecastOptions(RequestOptions):
    horizon: int | None = Field(None, ge=1)
    """How many steps to forecast. Left out, all that the model was trained for."""
    coverage: float | None = Field(None, gt=0, le=0.999)
    """Adds `low` and `high`, between which this share of the true values is expected, such as 0.9."""
    series: list[Label] | None = Field(None, min_length=1)
    """The series to forecast. Left out, all: those of training, and the new ones in `history`."""
    past: int | None = Field(None, ge=1)
    """Adds this many of each series' last values, to draw beside its forecast. It needs the scope `train`."""
