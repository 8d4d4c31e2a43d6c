"""The published file, run again on the rows that its job kept."""

from pathlib import Path

from modelkiln.models.artifact.manifest import PROBABILITIES, Manifest
from modelkiln.models.artifact.report_data import ReportData
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.labels import choose_classes
from modelkiln.models.common.types import Array
from modelkiln.service.report.plotting import short_label
from modelkiln.service.report.summary import counted


class Predictions:
    """A report's rows, with the model's outputs for them."""

    def __init__(self, manifest: Manifest, onnx: Path, data: ReportData) -> None:
        self.manifest, self.inputs, self.y = manifest, data.inputs, data.y
        self.runtime = Runtime(onnx.read_bytes(), row_bytes=manifest.row_bytes)
        self.published = {} if manifest.operations == ["sample"] else self.runtime.run(self.inputs)
        self.outputs = data.outputs or self.published
        """After a refit, the answers of the fit before it, which had not learned these rows."""
        self.classes = [short_label(label) for label in manifest.classes or ()]
        total = (manifest.metrics.test or manifest.metrics.train)["rows"]
        some = f"{len(self.y):,} of " if len(self.y) < total else ""
        self.rows = f"{some}the {counted(total, 'test row' if manifest.metrics.test else 'training row')}"
        """Which rows these are, in words."""

    def predicted_classes(self) -> Array:
        """The position of each row's label among the classes."""
        return choose_classes(self.outputs[PROBABILITIES], self.manifest.class_costs)
