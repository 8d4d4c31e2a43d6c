"""What the plots have in common: their look, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from modelkiln.models.common.types import Array, Label
from modelkiln.service.inference.decoding import spell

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
