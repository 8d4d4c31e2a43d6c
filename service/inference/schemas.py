"""The contract of the inference routes."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, PlainValidator

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Notice
from modelkiln.models.common.types import Label
from modelkiln.models.inference.options import (
    ForecastOptions,
    PredictOptions,
    ProjectOptions,
    RequestOptions,
    Route,
    SampleOptions,
)
from modelkiln.service.http.openapi_examples import FRUIT, example

Cell = Label | None
Row = dict[str, Cell] | list[Any]


def _rows(inputs: Any) -> Any:
    """What a row must hold depends on the model, whose decoder checks it and names the row and column."""
    if not isinstance(inputs, list | dict | np.ndarray):
        raise ValueError("send a list of rows, or one object")
    return inputs


Inputs = Annotated[
    Any,
    PlainValidator(_rows, json_schema_input_type=list[Row] | dict[str, Cell]),
    Field(
        description="Rows: each an object, a list in the order of the version's `inputs`, nested pixel "
        'lists, or {"b64": ...} holding a picture file.'
    ),
]


class PredictRequest(PredictOptions):
    model_config = example({"model": "fruit", "inputs": [FRUIT]})
    inputs: Inputs


class ProjectRequest(ProjectOptions):
    model_config = example({"model": "fruit-pca", "inputs": [FRUIT], "reconstruct": True})
    inputs: Inputs


class PredictFiles(PredictOptions, ReadOptions):
    """The query, and a form's fields, beside a body that is a file."""


class ProjectFiles(ProjectOptions, ReadOptions):
    """The query, and a form's fields, beside a body that is a file."""


class SampleRequest(SampleOptions):
    model_config = example({"model": "fruit-gan", "n": 2, "seed": 0, "label": "plum"})


class ForecastRequest(ForecastOptions):
    model_config = example({"model": "plums-sold", "horizon": 2, "coverage": 0.9})
    history: list[dict[str, Any]] | None = Field(None, fail_fast=True)
    """Newer rows, like those of training. They replace the stored end of their series, or begin a new one."""
    future: list[dict[str, Any]] | None = Field(None, fail_fast=True)
    """A row for each series and time to forecast, with the columns that are known ahead."""


class ForecastFiles(ForecastOptions, ReadOptions):
    """A form's fields, beside the files `history` and `future`."""


class Answer(BaseModel, extra="forbid"):
    model: str
    version: int
    warnings: list[Notice]


class RowsAnswer(Answer):
    kept: dict[str, list[Any]] | None = Field(None, description="The columns named by `keep`.")


class Reason(BaseModel):
    column: str
    value: Cell = Field(description="The row's value or, in a text, the word.")
    effect: float | None


class Explanation(BaseModel):
    """`base`, the effects and `other` add up to the probability or the prediction."""

    of: Label | None = Field(description="The class that is explained, or the target.")
    base: float | None = Field(description="The mean answer for made-up rows like the training data.")
    reasons: list[Reason] = Field(description="The largest effects first.")
    other: float | None = Field(description="The sum of the remaining effects.")


class PredictAnswer(RowsAnswer):
    model_config = example(
        {
            "model": "fruit",
            "version": 1,
            "predictions": ["apple"],
            "classes": ["apple", "plum"],
            "probabilities": [[0.98, 0.02]],
            "warnings": [],
        }
    )
    targets: list[str] | None = Field(None, description="If there are several: each prediction's order.")
    predictions: list[Cell | list[Any]]
    classes: list[Label] | None = None
    probabilities: list[list[float | None]] | None = Field(None, description="In the order of `classes`.")
    scores: list[Any] | None = None
    intervals: list[list[float | list[float | None] | None]] | None = Field(
        None, description="`[low, high]`, with `coverage`; with several `targets`, one for each."
    )
    sets: list[list[Label]] | None = Field(None, description="With `coverage`; the likeliest class first.")
    explanations: list[Explanation | list[Explanation]] | None = Field(
        None, description="With `explain`. For several targets, each row has a list."
    )
    outputs: dict[str, list[Any]] | None = Field(None, description="A foreign graph's further outputs.")


class ProjectAnswer(RowsAnswer):
    model_config = example(
        {
            "model": "fruit-pca",
            "version": 1,
            "projections": [[49.4, 0.0]],
            "reconstructions": [FRUIT],
            "reconstruction_rmse": [0.0],
            "warnings": [],
        }
    )
    projections: list[list[float | None]]
    reconstructions: list[Row] | None = Field(None, description="Shaped like the inputs, in their units.")
    reconstruction_rmse: list[float | None] | None = None


class SampleAnswer(Answer):
    model_config = example(
        {
            "model": "fruit-gan",
            "version": 1,
            "samples": [FRUIT],
            "labels": ["apple"],
            "seed": 0,
            "warnings": [],
        }
    )
    samples: list[Row] = Field(description="Objects for a table, nested pixel lists for images.")
    labels: list[Label] | None
    seed: int


class SeriesPoint(BaseModel):
    series: str | int | None = Field(None, description="Null for a model of one series.")
    time: str | int | float = Field(description="ISO 8601, or a number where the times are years or numbers.")


class ForecastPoint(SeriesPoint):
    prediction: float
    low: float | None = Field(None, description="With `coverage`.")
    high: float | None = None


class PastPoint(SeriesPoint):
    value: float


class ForecastAnswer(Answer):
    model_config = example(
        {
            "model": "plums-sold",
            "version": 1,
            "forecasts": [
                {"series": None, "time": "2026-01-22", "prediction": 33.0, "low": 30.5, "high": 35.5}
            ],
            "warnings": [],
        }
    )
    forecasts: list[ForecastPoint] = Field(description="By series, and then by time.")
    past: list[PastPoint] | None = Field(None, description="With `past`.")


class Contract(NamedTuple):
    request: type[RequestOptions]
    files: type[RequestOptions] | None
    answer: type[Answer]


CONTRACTS: dict[Route, Contract] = {
    "predict": Contract(PredictRequest, PredictFiles, PredictAnswer),
    "project": Contract(ProjectRequest, ProjectFiles, ProjectAnswer),
    "sample": Contract(SampleRequest, None, SampleAnswer),
    "forecast": Contract(ForecastRequest, ForecastFiles, ForecastAnswer),
}
