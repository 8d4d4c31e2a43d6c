"""Tries an uploaded file: all that the server would do with it, done first in a process of its own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from modelkiln.models.artifact.manifest import METADATA_KEY, PROBABILITIES, Manifest
from modelkiln.models.artifact.runtime import CPU, open_session
from modelkiln.models.common.errors import Invalid, KilnError, quote
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import CSV, JSON, Label
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.dataset.storage import load_dataset
from modelkiln.models.dataset.table import Dataset
from modelkiln.models.evaluation.reference import measure
from modelkiln.models.evaluation.reference_columns import (
    check_labels,
    fitted_to_reference,
    reference_classes,
    reference_targets,
)
from modelkiln.models.imported.adapting import adapt, add_label
from modelkiln.models.imported.booster_graph import booster_artifact
from modelkiln.models.imported.boosters import is_booster_file, read_booster
from modelkiln.models.imported.describing import describe, gives_probabilities, unlabelled_classes
from modelkiln.models.imported.runtime import runtime_message
from modelkiln.models.imported.safety import parse_safely
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.encoding import encode_answer
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.scorer import Scorer
from modelkiln.models.inference.scorer_kinds import ForecastScorer, load_scorer
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.jobs.promotion import what_would_break
from modelkiln.models.store.records.registry import Files, Version
from modelkiln.service.imports.spec import REPORT_FILE, ImportSpec, Verdict
from modelkiln.service.inference.schemas import CONTRACTS, SampleRequest

ROWS = 2
DOWNLOAD_AGAIN = "Download the artifact again, or take the `modelkiln` entry out of its metadata."


def examine(path: Path, settings: Settings, spec: ImportSpec) -> Verdict:
    """Load, run and measure the model. If its ONNX file is not the one that came, that is written back."""
    onnxruntime.set_default_logger_severity(4)
    dataset = load_dataset(spec.reference) if spec.reference else None
    labels = _Labels(spec, dataset)
    model: onnx.ModelProto | None = None  # that of a booster
    if is_booster_file(path):
        model, manifest = _booster(path, settings, spec, labels)
        data = model.SerializeToString()
    else:
        data, manifest = _onnx_file(path, settings, spec, labels)
    verdict = Verdict(manifest=manifest)
    if dataset:
        verdict = _measured(path, data, manifest, dataset, settings, spec, labels.assumed)
    elif model:
        _try_operations(_load(manifest, data, settings))
    if model:  # it becomes an artifact of modelkiln's, which carries its manifest
        onnx.helper.set_model_props(model, {METADATA_KEY: verdict.manifest.model_dump_json()})
        onnx.save(model, path, "protobuf")
    return verdict


@dataclass
class _Labels:
    """Finds the labels of a classifier whose file only numbers its classes."""

    spec: ImportSpec
    dataset: Dataset | None
    assumed: bool = False
    """Whether they were taken from the reference, in sorted order."""

    def of(self, count: int) -> list[Label] | None:
        targets = reference_targets(self.dataset, self.spec.targets) if self.dataset else []
        if self.spec.classes or not self.dataset or len(targets) != 1:
            return self.spec.classes and check_labels(self.spec.classes, count)
        found = reference_classes(self.dataset, targets[0], count)
        self.assumed = found != list(range(count))
        return found


def _booster(
    path: Path, settings: Settings, spec: ImportSpec, labels: _Labels
) -> tuple[onnx.ModelProto, Manifest]:
    booster = read_booster(path, settings).with_categories(spec.categories)
    if booster.classes:
        booster = replace(booster, classes=labels.of(len(booster.classes)) or booster.classes)
    elif spec.classes:
        raise Invalid(f"`classes`: the objective {quote(booster.objective)} predicts numbers. Leave it out.")
    return booster_artifact(booster)


def _onnx_file(path: Path, settings: Settings, spec: ImportSpec, labels: _Labels) -> tuple[bytes, Manifest]:
    data = path.read_bytes()
    model = parse_safely(data)
    if spec.categories:
        raise Invalid("`categories` is for LightGBM's and XGBoost's files, and this is ONNX. Leave it out.")
    if texts := [entry.value for entry in model.metadata_props if entry.key == METADATA_KEY]:
        manifest = _own_manifest(texts[-1], data, settings)
    else:
        cure = (
            f"The server has ONNX Runtime {onnxruntime.__version__}; export the model so that it loads there."
        )
        with _refusing("The file cannot be loaded", cure, "invalid_model"):
            data = model.SerializeToString() if adapt(model) else data
            session = open_session(data, CPU, 1)
        with _refusing("The file loads, but cannot be served", "", "invalid_model", unless=KilnError):
            manifest = describe(model, session, settings)
            if (count := unlabelled_classes(manifest)) and (classes := labels.of(count)):
                add_label(model, classes, softmax=not gives_probabilities(model, session))
                data = model.SerializeToString()
                manifest = describe(model, open_session(data, CPU, 1), settings)
            del model, session
            _load(manifest, data, settings)
        path.write_bytes(data)
    if spec.classes and spec.classes != manifest.classes:
        cause = "the file has its own" if manifest.classes else "the graph gives no score for each class"
        raise Invalid(f"`classes`: {cause}. Leave it out.")
    return data, manifest


def _own_manifest(text: str, data: bytes, settings: Settings) -> Manifest:
    with _refusing("The file's manifest is not valid", DOWNLOAD_AGAIN, "invalid_manifest"):
        manifest = Manifest.parse(parse_json(text.encode(), settings))
        if manifest.imported or not (manifest.task and manifest.operations):
            raise Invalid("it needs a `task` and `operations`, and may not have `foreign`")
    with _refusing("The file's manifest does not fit its graph", DOWNLOAD_AGAIN, "invalid_manifest"):
        _try_operations(_load(manifest, data, settings))
    return manifest


def _measured(
    path: Path,
    data: bytes,
    manifest: Manifest,
    dataset: Dataset,
    settings: Settings,
    spec: ImportSpec,
    order_assumed: bool,
) -> Verdict:
    """Measure the model on its reference, compare it with the live version, and leave the report's rows."""
    manifest, dataset = fitted_to_reference(manifest, dataset, spec.targets)
    measurement, live, comparison = measure(_load(manifest, data, settings), dataset), spec.live, None
    if order_assumed:
        measurement.check_class_order()
    if live and not what_would_break(measurement.manifest, live.version.manifest):
        scorer = load_scorer(live.version, live.onnx.read_bytes(), _on_cpu(settings))
        comparison = measurement.compare(scorer, np.load(live.seen) if live.seen else None)
    if report_data := measurement.report_data():
        path.with_name(REPORT_FILE).write_bytes(report_data.packed())
    return Verdict(manifest=measurement.manifest, comparison=comparison)


def _on_cpu(settings: Settings) -> Settings:
    """A file is judged on the CPU, so that a full GPU is not taken for a fault in it."""
    return settings.model_copy(update={"provider": "cpu"})


@contextlib.contextmanager
def _refusing(what: str, cure: str, code: str, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Turn any error, but those of the class `unless`, into a refusal of the file."""
    try:
        yield
    except unless:
        raise
    except Exception as error:  # whatever the file causes here, it would cause in the server
        cause = error.detail.rstrip(".") if isinstance(error, KilnError) else runtime_message(error)
        raise Invalid(f"{what}: {cause or type(error).__name__}. {cure}".strip(), code=code) from None


def _load(manifest: Manifest, data: bytes, settings: Settings) -> Scorer:
    unpublished = Promotion(promoted=False, reason="It is being checked.")
    version = Version("uploaded", 0, manifest, Files("", len(data)), unpublished, datetime.now(UTC))
    scorer = load_scorer(version, data, _on_cpu(settings))
    scorer.warm_up()
    return scorer


def _example_request(scorer: Scorer, route: Route) -> DecodedRequest:
    if route == "sample":
        return scorer.reader.noise(SampleRequest(model="uploaded", n=ROWS))
    options = {"reconstruct": "reconstruct" in scorer.manifest.operations} if route == "project" else {}
    rows = [scorer.manifest.example] * ROWS
    fields = CONTRACTS[route].request.parse({"model": "uploaded", "inputs": rows, **options})
    return scorer.reader.rows(fields, rows)


def _try_operations(scorer: Scorer) -> None:
    """Send the example through each operation, and write the answers as JSON and CSV."""
    manifest, probabilities = scorer.manifest, scorer.trial_outputs.get(PROBABILITIES)
    if probabilities is not None and probabilities.size != len(manifest.classes or ()):
        raise Invalid("`classes` does not name each column of the probabilities")
    if isinstance(scorer, ForecastScorer):
        scorer.forecaster.check()
        return
    routes = [route for route in CONTRACTS if route in manifest.operations]
    if not routes:
        raise Invalid("`operations` has none that a route serves")
    for route in routes:
        request = _example_request(scorer, route)
        output_set = scorer.output_set(route, request)
        (tensors,) = scorer.run([request], output_set)
        if {len(values) for values in tensors.values()} != {ROWS}:
            raise Invalid(f"the graph does not give a row for each row that it is to {route}")
        for media in JSON, CSV:
            encode_answer(scorer.result(output_set, request, tensors), media)
