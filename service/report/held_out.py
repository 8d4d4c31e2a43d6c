"""A classifier's probabilities for the test rows that its version keeps."""

from pathlib import Path

from pydantic import BaseModel, Field

from modelkiln.models.artifact.manifest import PROBABILITIES, Manifest
from modelkiln.models.artifact.report_data import load_report_data
from modelkiln.models.common.types import Label


class HeldOutRows(BaseModel):
    """Enough to count the confusion matrix under any `costs`."""

    classes: list[Label]
    actual: list[int] = Field(description="Positions in `classes`. One past them is a class never learned.")
    probabilities: list[list[float]] = Field(description="After a refit, those of the fit before it.")


def read_held_out(manifest: Manifest, onnx: Path, data_file: Path) -> HeldOutRows:
    from modelkiln.service.report.plotting import Predictions  # Matplotlib stays out of the serving process

    run, classes = Predictions(manifest, onnx, load_report_data(data_file)), manifest.classes or []
    actual = run.y.clip(max=len(classes)).tolist()
    return HeldOutRows(classes=classes, actual=actual, probabilities=run.outputs[PROBABILITIES].tolist())
