"""The process behind `modelkiln import --trust`."""

import json
import warnings
from pathlib import Path

import onnxruntime

from modelkiln.models.common.errors import KilnError
from modelkiln.training.conversion.checked import convert


def convert_and_report(pickle: str, onnx: str, report: str, rows: str | None = None) -> None:
    """Convert, and write the outcome to `report`: a file, since the pickle's own code may print."""
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    try:
        outcome = convert(Path(pickle), Path(onnx), Path(rows) if rows else None)
    except KilnError as error:
        outcome = {"error": error.detail}
    Path(report).write_text(json.dumps(outcome), encoding="ascii")
