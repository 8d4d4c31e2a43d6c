"""Measures a version on rows whose true values are known. These functions run in a helper process."""

from pathlib import Path
from typing import Any, Self

import orjson
from pydantic import Field, model_validator

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Manifest, Scores
from modelkiln.models.artifact.read_options import ReadOptions, read_options
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.errors import Invalid, Notice, quote
from modelkiln.models.common.settings import Limits, Settings
from modelkiln.models.common.types import Batch
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import no_rows
from modelkiln.models.forecasting.rows import by_name, series_rows
from modelkiln.models.inference.options import ClassCosts, RequestOptions
from modelkiln.models.inference.scorer_kinds import ForecastScorer, load_scorer
from modelkiln.models.jobs.task import Target
from modelkiln.models.store.records.registry import Version
from modelkiln.service.http.openapi_examples import FRUITS, example
from modelkiln.service.inference.schemas import Answer


class EvaluateRequest(RequestOptions, ReadOptions):
    model_config = example({"model": "fruit", "rows": FRUITS})
    dataset: str | None = None
    """The id or name of a stored dataset."""
    rows: list[dict[str, Any]] | None = None
    """The data, as one object for each row."""
    target: str | None = None
    """The column of the true values, if it is not the one that the model was trained on."""
    weight: str | None = None
    """The column that weighs the rows. Left out, it is the one that training used, if the data has it."""
    costs: ClassCosts | None = None
    """What it costs to miss each class, in place of the version's own `costs`."""

    @model_validator(mode="after")
    def _check_reading(self) -> Self:
        if self.dataset is not None and (late := self.model_fields_set & ReadOptions.model_fields.keys()):
            raise ValueError(f"`{min(late)}` says how to read a file. Send it with the upload to /datasets")
        return self


class EvaluateAnswer(Answer):
    model_config = example(
        {
            "model": "fruit",
            "version": 1,
            "metrics": {"rows": 6, "accuracy": 1.0},
            "baseline": {"rows": 6, "accuracy": 0.5},
            "warnings": [],
        }
    )
    metrics: Scores
    baseline: Scores = Field(
        description="Of always answering these rows' commonest class or their mean, or of the last season."
    )


def parse_request(body: Path, limits: Limits, rows_file: Path) -> EvaluateRequest:
    return without_rows(EvaluateRequest.parse(parse_json(body.read_bytes(), limits)), rows_file)


def without_rows(request: EvaluateRequest, rows_file: Path) -> EvaluateRequest:
    """Move any `rows` into a file, which is then read like an upload."""
    if request.rows is None:
        return request
    if not request.rows:
        raise no_rows("`rows`")
    rows_file.write_bytes(orjson.dumps(request.rows))
    return request.model_copy(update={"rows": None})


def evaluate(
    request: EvaluateRequest, data: Path, version: Version, onnx: Path, settings: Settings
) -> EvaluateAnswer:
    """`data` is the stored dataset if the request names one, and otherwise a file in any format."""
    from modelkiln.models.data.read import read_labelled  # polars and Pillow: in a helper process alone
    from modelkiln.models.dataset.storage import load_dataset
    from modelkiln.models.inference.labelled import labelled_dataset

    scorer = load_scorer(version, onnx.read_bytes(), settings, all_cores=True)
    if isinstance(scorer, ForecastScorer):
        return _evaluate_forecasts(request, data, scorer, settings)
    manifest = _with_target(version.manifest, request.target)
    costs = scorer.reader.costs(request.costs)
    weight = request.weight or (manifest.lineage.request.get("weight") if manifest.lineage else None)
    if request.dataset is None:
        kind: Any = "category" if manifest.classes else "number"
        truth = [Input(name=name, type=kind) for name in manifest.target_names]
        truth += [Input(name=weight, type="number")] if weight else []
        dataset = read_labelled(
            data, manifest.signature, truth, options=read_options(request), limits=settings
        )
    else:
        check_decoded_size(data.stat().st_size, settings)
        dataset = load_dataset(data)
    warnings = dataset.warnings if request.dataset is None else []
    if weight and not request.weight and weight not in (column.name for column in dataset.columns):
        message = f"Training weighed its rows by {quote(weight)}. The data lacks it, so all rows count alike."
        warnings, weight = [*warnings, Notice(code="unweighted", message=message)], None

    inputs, target, about_labels = labelled_dataset(dataset, manifest, "the data", weight)
    tensors = [name for name in target.task.outputs if name in scorer.trial_outputs] or [PREDICTION]
    outputs = scorer.run_table(inputs, tensors)
    return EvaluateAnswer(
        model=version.model,
        version=version.number,
        metrics=target.evaluate(_comparable(outputs, target, request), costs),
        baseline=target.task.baseline(target, target),
        warnings=warnings + about_labels + scorer.reader.checker.check(scorer.reader.from_table(inputs)),
    )


def _evaluate_forecasts(
    request: EvaluateRequest, data: Path, scorer: ForecastScorer, limits: Limits
) -> EvaluateAnswer:
    from modelkiln.models.data.read import conform, read_labelled
    from modelkiln.models.dataset.storage import load_dataset

    manifest, layout = scorer.manifest, scorer.manifest.series
    assert layout is not None
    assert manifest.target is not None
    if request.weight or request.costs:
        raise Invalid("A forecast is measured without `weight` and `costs`. Leave them out.")
    target = request.target or manifest.target
    inputs = [
        Input(name=target, type=c.type) if c.name == manifest.target else c for c in manifest.signature.inputs
    ]
    signature, warnings = Signature(inputs=inputs, reading=manifest.signature.reading), list[Notice]()
    if request.dataset is None:
        dataset = read_labelled(data, signature, [], options=read_options(request), limits=limits)
        warnings += dataset.warnings
    else:
        check_decoded_size(data.stat().st_size, limits)
        dataset = load_dataset(data)
    rows = series_rows(
        by_name(signature, conform(dataset, signature)), layout.columns, target, layout.known, warnings
    )
    if not rows:
        raise no_rows("The data")
    metrics, baseline = scorer.forecaster.evaluate(rows, warnings)
    model, number = scorer.version.model, scorer.version.number
    return EvaluateAnswer(model=model, version=number, metrics=metrics, baseline=baseline, warnings=warnings)


def _comparable(outputs: Batch, target: Target, request: EvaluateRequest) -> Batch:
    """The outputs in the shape of the true values. An imported graph may give what cannot be measured."""
    if target.task.classes:
        if request.costs and PROBABILITIES not in outputs:
            raise Invalid(
                "`costs` needs probabilities, and the model gives none.", code="unsupported_operation"
            )
        return outputs
    predictions = outputs[PREDICTION]
    if predictions.dtype.kind != "f" or predictions.size != target.y.size:
        raise Invalid(
            "The model gives neither a class nor one number for each row, so it cannot be measured.",
            code="unsupported_operation",
        )
    return {PREDICTION: predictions.reshape(target.y.shape)}


def _with_target(manifest: Manifest, target: str | None) -> Manifest:
    """The manifest with the column of the true values. A model that cannot be measured is refused."""
    if manifest.task not in ("classification", "regression", None):
        raise Invalid(
            f"/evaluate is for classifiers and regressions. This {manifest.algorithm} model has no true "
            "values to be measured against.",
            code="unsupported_operation",
        )
    if target and manifest.targets:
        raise Invalid("`target`: the model has several targets. Name the columns as in training.")
    if not (target or manifest.target_names):
        raise Invalid(
            "The model was imported without a target. Name the column of the true values in `target`."
        )
    return manifest.model_copy(
        update={"target": target or manifest.target, "task": manifest.task or "regression"}
    )
