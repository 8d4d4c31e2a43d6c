"""What the plots have in common: their rows, their look, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from modelkiln.models.artifact.manifest import PROBABILITIES, Manifest
from modelkiln.models.artifact.report_data import ReportData
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.labels import choose_classes, spell
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.imported.rows import ImportedRows
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.service.report.summary import counted

ACCENT, GREY = "#c2410c", "#8494a3"
COLOURS = [ACCENT, "#2563a8", "#2f8f5b", "#8b5fbf", "#c99700"]
COLOURS += ["#1b9aaa", "#d1558c", "#6b4f3a", "#7a8a1e", GREY]
LONGEST_LABEL = 24

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",  # text stays text, in any script that the reader's browser has
        "text.parse_math": False,
        "font.size": 9,
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": GREY,
        "legend.frameon": False,
    }
)


class Tile(NamedTuple):
    source: str
    label: str


class Panel(NamedTuple):
    title: str
    caption: str
    svg: Markup | None = None
    tiles: Sequence[Tile] = ()


def new_axes(x: str = "", y: str = "") -> Axes:
    return Figure((4.8, 3.6), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def to_panel(axes: Axes, title: str, caption: str) -> Panel:
    """The plot as inline SVG, which is safe since Matplotlib escapes the text that it writes."""
    assert isinstance(axes.figure, Figure)
    text, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with warnings.catch_warnings(action="ignore"):  # of letters that its own font lacks
        axes.figure.savefig(text, format="svg", metadata=no_metadata)
    return Panel(title, caption, Markup(text.getvalue()[text.getvalue().index("<svg") :]))


def legend(axes: Axes, labels: Sequence[str], **placing: Any) -> None:
    """Label the first lines or clouds of points. Given this way, a label may start with an underscore."""
    axes.legend([*(axes.collections or axes.lines)][: len(labels)], labels, **placing)


def short_label(label: Label) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in spell(label))
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"


def tile(image: Array, label: str = "", span: tuple[float, float] | None = None) -> Tile:
    """An image for the page. `span` is black and white; left out, the image's own extremes."""
    black, white = span or (image.min(), image.max())
    pixels = (255 * ((image - black) / (white - black or 1)).clip(0, 1)).round().astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")
    return Tile(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", label)


class Predictions:
    """A report's rows, with the model's outputs for them."""

    def __init__(self, manifest: Manifest, onnx: Path, data: ReportData) -> None:
        self.manifest, self.inputs, self.y = manifest, data.inputs, data.y
        model, graph, row_bytes = onnx.read_bytes(), manifest.imported, manifest.row_bytes
        self._foreign_rows = ImportedRows(graph, manifest.signature) if graph else None
        self._runtime: Runtime | ImportedRuntime = (
            ImportedRuntime(model, graph, row_bytes=row_bytes)
            if graph
            else Runtime(model, row_bytes=row_bytes)
        )
        self.published = {} if manifest.operations == ["sample"] else self.run(self.inputs)
        self.outputs = data.outputs or self.published
        """After a refit, the answers of the fit before it, which had not learned these rows."""
        self.classes = [short_label(label) for label in manifest.classes or ()]
        total = (manifest.metrics.test or manifest.metrics.train)["rows"]
        some = f"{len(self.y):,} of " if len(self.y) < total else ""
        if "effective_rows" in (manifest.metrics.test or manifest.metrics.train):
            some = f"{len(self.y):,} draws, by weight, from "
        self.rows = f"{some}the {counted(total, 'test row' if manifest.metrics.test else 'training row')}"
        """Which rows these are, in words."""

    def run(self, batch: Batch, outputs: list[str] | None = None) -> Batch:
        """Run the model on rows that are laid out as its signature says."""
        return self._runtime.run(self._foreign_rows.table(batch) if self._foreign_rows else batch, outputs)

    def predicted_classes(self) -> Array:
        """The position of each row's label among the classes."""
        return choose_classes(self.outputs[PROBABILITIES], self.manifest.class_costs)
