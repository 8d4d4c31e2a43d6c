"""Everything known about a model. It travels in the metadata of the model's ONNX file."""

import math
from typing import Any, Self

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from modelkiln.models.artifact.census import Census
from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.drift_profile import Profile, monitored_columns
from modelkiln.models.artifact.imported_interface import ImportedGraph
from modelkiln.models.artifact.series import SeriesLayout
from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Conflict, Notice, quote
from modelkiln.models.common.labels import in_class_order
from modelkiln.models.common.types import Label, Operation, Record, TaskName
from modelkiln.models.pretrained.listing import UsedEncoder

METADATA_KEY = "modelkiln"
FORMAT_VERSIONS = 1, 2
"""Those that this release reads. An artifact has the lowest that can describe it."""

# The graph's inputs and outputs, beside those of `signature`.
NOISE, LABEL = "noise", "label"
PREDICTION, PROBABILITIES, SCORES = "prediction", "probabilities", "scores"
PROJECTION, RECONSTRUCTION, SAMPLE = "projection", "reconstruction", "sample"
ERROR_SCALE = "error_scale"


def restored(output: str, part: str) -> str:
    """The name of one part of an output that is laid out like the inputs, such as `sample_numbers`."""
    return f"{output}_{part}"


Scores = dict[str, Any]


class Point(BaseModel):
    """One setting's metric, on the rows that the folds were fitted on and on those that they held out."""

    params: dict[str, Any]
    train: float | None
    validation: float | None
    error: str | None = Field(description="Why it could not be fitted.")


class Tuning(BaseModel):
    metric: str
    folds: int
    best: dict[str, Any]
    trials: list[Point] = Field(description="In the order in which they ran.")
    curves: dict[str, list[Point]] = Field(description="Each parameter's values, with the others at `best`.")


class Metrics(BaseModel):
    train: Scores
    test: Scores | None
    baseline: Scores | None = Field(
        description="The majority class, the mean or the last season, on the test rows."
    )
    validation: Scores | None = Field(None, description="By cross-validation on the training rows.")
    tuning: Tuning | None = None


class Parity(BaseModel):
    """How closely the ONNX file agreed with the fitted model, alone and in a batch, before publishing."""

    passed: bool
    rows: int
    max_error: float = Field(description="The largest difference, as a share of its output's spread.")
    tolerance: float
    label_agreement: float | None


class Lineage(BaseModel):
    """Enough to train the same model again."""

    request: dict[str, Any]
    dataset_sha256: str
    joined_sha256: list[str] = Field(
        default_factory=list,
        exclude_if=lambda hashes: not hashes,
        description="For a list of datasets, each one's hash in order. `dataset_sha256` is then the whole's.",
    )
    test_dataset_sha256: str | None
    seed: int
    device: str
    libraries: dict[str, str]


class Sampler(Record):
    noise: int
    """The width of the graph's input of standard normal noise."""
    class_shares: list[float] | None
    """How often each class occurred in training, for a model that is conditional."""
    clips: bool = True
    """Whether samples that overshoot are set to a column's least or greatest training value."""


class Manifest(Record, serialize_by_alias=True):
    """A model's description. Unknown fields are ignored, so a release may add one that older servers can
    do without. A change that would make them answer wrongly needs a new `format_version`."""

    format_version: int = 1
    """2 where there are several `targets` or an `encoder`, or a foreign graph has a `profile`."""
    algorithm: str
    task: TaskName | None
    """None for an imported graph that is not plainly a classifier."""
    operations: list[Operation]
    params: dict[str, Any]
    signature: Signature
    imported: ImportedGraph | None = Field(None, alias="foreign", exclude_if=lambda graph: graph is None)
    """For a graph that was made elsewhere, which has neither `parity` nor `lineage`."""
    series: SeriesLayout | None = Field(None, exclude_if=lambda layout: layout is None)
    """For a forecast, whose `signature` is that of the table from which its windows are cut."""
    target: str | None
    """None where there is none, or there are several."""
    targets: list[str] | None = Field(None, min_length=2)
    """Several targets, in the order of the columns of `prediction`."""
    classes: list[Label] | None
    sampler: Sampler | None
    row_bytes: PositiveInt
    """The largest tensor that one row causes, which sets how many rows are run at once."""
    has_trees: bool = False
    """Whether the graph has a tree operator, which runs on the CPU alone."""
    encoder: UsedEncoder | None = Field(None, exclude_if=lambda encoder: encoder is None)
    example: Any
    metrics: Metrics
    details: dict[str, Any]
    parity: Parity | None
    lineage: Lineage | None
    calibration: Calibration | None = None
    """For intervals and sets, where there were test rows."""
    profile: Profile | None = None
    """For drift, where the model takes rows."""
    census: Census | None = None
    """Which values many training rows share. A `predict` key is shown no others."""
    warnings: list[Notice] = Field(default_factory=list)
    """Those of the job that trained it."""
    costs: dict[str, PositiveFloat] | None = None
    """What it costs to miss each class. The label is the class with the largest probability × cost."""
    refit: bool = False
    """Whether it was fitted again on the test rows too. If so, `metrics` come from the fit before that."""
    learned_until: dict[str, float] = Field(default_factory=dict)
    """The latest value that it learned from, under the name of the column by which its rows were ordered."""

    @property
    def target_names(self) -> list[str]:
        """The target columns, however many there are."""
        return self.targets or ([] if self.target is None else [self.target])

    @property
    def class_costs(self) -> list[float] | None:
        """`costs` in the order of `classes`."""
        return in_class_order(self.costs, self.classes or [])

    @property
    def latest_time(self) -> float:
        """The time of the latest row that it learned from, or -inf if that is not known."""
        return max(self.learned_until.values(), default=-math.inf)

    @property
    def learned_rows(self) -> int:
        """How many rows the published model learned from, or 0 if that is not known."""
        tested = self.metrics.test["rows"] if self.refit and self.metrics.test and not self.series else 0
        return int(self.metrics.train.get("rows", 0) + tested)

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_formats(cls, data: Any) -> Any:
        """Check the format first, since another one may lack or redefine any field."""
        if isinstance(data, dict) and data.get("format_version", 1) not in FORMAT_VERSIONS:
            raise Conflict(
                f"The model has `format_version` {quote(data['format_version'])}, and this release of "
                f"modelkiln reads up to {FORMAT_VERSIONS[-1]}. Upgrade modelkiln to use it.",
                code="unsupported_format",
            )
        return data

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.profile and len(self.profile.columns) != len(monitored_columns(self.signature)):
            raise ValueError("the `profile` is not that of the `signature`")
        if self.calibration and self.task not in ("classification", "regression", "forecasting"):
            raise ValueError("only a supervised model has a `calibration`")
        if len({self.task == "forecasting", "forecast" in self.operations, bool(self.series)}) > 1:
            raise ValueError("a forecast has `series`, and no other model does")
        return self
