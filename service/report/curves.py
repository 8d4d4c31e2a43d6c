"""How training went: its loss, and its search."""

from collections.abc import Iterator

import numpy as np

from modelkiln.models.artifact.manifest import Tuning
from modelkiln.service.report.plotting import Panel, legend, new_axes, short_label, to_panel

MAX_TICKS = 10


def loss_panels(history: list[dict[str, float | None]]) -> Iterator[Panel]:
    if len(history) < 2:
        return
    series, axes = [name for name in history[0] if "loss" in name], new_axes("Epoch")
    for name in series:
        axes.plot(*np.array([(point["epoch"], point.get(name)) for point in history], float).T)
    axes.locator_params("x", integer=True)
    legend(axes, [name.replace("_", " ") for name in series])
    yield to_panel(axes, "Loss", "As the fit went on.")


def validation_panels(tuning: Tuning) -> Iterator[Panel]:
    for parameter, points in tuning.curves.items():
        axes = new_axes(parameter, tuning.metric)
        axes.plot(np.array([(point.train, point.validation) for point in points], float), ".-")
        values = [point.params.get(parameter) for point in points]
        labels = [f"{value:.3g}" if isinstance(value, float) else short_label(str(value)) for value in values]
        step = 1 + len(points) // MAX_TICKS
        axes.set_xticks(range(0, len(points), step), labels[::step])
        legend(axes, ["training", "validation"])
        caption = f"Over {tuning.folds} folds of the training rows. A wide gap means overfitting."
        yield to_panel(axes, f"Validation curve: {parameter}", caption)
