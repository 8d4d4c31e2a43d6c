"""Tries an uploaded file: all that the server would do with it, done first in a process of its own."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import onnx
import onnxruntime

from modelkiln.models.artifact.manifest import METADATA_KEY, PROBABILITIES, Manifest
from modelkiln.models.artifact.runtime import CPU, open_session
from modelkiln.models.common.errors import Invalid, KilnError
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import CSV, JSON
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.imported.adapting import adapt
from modelkiln.models.imported.describing import describe
from modelkiln.models.imported.runtime import runtime_message
from modelkiln.models.imported.safety import parse_safely
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.encoding import encode_answer
from modelkiln.models.inference.options import Route
from modelkiln.models.inference.scorer import Scorer, load_scorer
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.store.records.registry import Files, Version
from modelkiln.service.inference.schemas import CONTRACTS, SampleRequest

ROWS = 2
DOWNLOAD_AGAIN = "Download the artifact again, or take the `modelkiln` entry out of its metadata."


def examine(path: Path, settings: Settings) -> Manifest:
    """Load and run the file, and return its manifest. A graph that had to be adapted is written back."""
    data = path.read_bytes()
    model = parse_safely(data)
    onnxruntime.set_default_logger_severity(4)
    texts = [entry.value for entry in model.metadata_props if entry.key == METADATA_KEY]
    if texts:
        with _refusing("The file's manifest is not valid", DOWNLOAD_AGAIN, "invalid_manifest"):
            manifest = Manifest.parse(parse_json(texts[-1].encode(), settings))
            if manifest.imported or not (manifest.task and manifest.operations):
                raise Invalid("it needs a `task` and `operations`, and may not have `foreign`")
        with _refusing("The file's manifest does not fit its graph", DOWNLOAD_AGAIN, "invalid_manifest"):
            _try_operations(_load(manifest, data, settings))
        return manifest
    cure = f"The server has ONNX Runtime {onnxruntime.__version__}; export the model so that it loads there."
    with _refusing("The file cannot be loaded", cure, "invalid_model"):
        if adapt(model):
            onnx.save(model, path, "protobuf")
            data = path.read_bytes()
        session = open_session(data, CPU, 1)
    with _refusing("The file loads, but cannot be served", "", "invalid_model", unless=KilnError):
        manifest = describe(model, session, settings)
        del model, session
        _load(manifest, data, settings)
    return manifest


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
    # The file is judged on the CPU, so that a full GPU is not taken for a fault in it.
    scorer = load_scorer(version, data, settings.model_copy(update={"provider": "cpu"}))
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
