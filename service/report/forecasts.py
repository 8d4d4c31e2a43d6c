"""Plots series with their backtests and forecasts: for a report, and as /forecast's picture."""

import io
import math
import warnings
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from modelkiln.models.artifact.manifest import PREDICTION, Manifest
from modelkiln.models.artifact.report_data import ReportData
from modelkiln.models.artifact.series import Step
from modelkiln.models.artifact.signature import STRINGS
from modelkiln.models.forecasting.forecaster import (
    HIGH,
    LOW,
    PAST_SERIES,
    PAST_TIME,
    PAST_VALUE,
    SERIES,
    TIME,
)
from modelkiln.models.forecasting.lines import BAND, LINES, Kind, Line, unpack_lines
from modelkiln.models.forecasting.steps import DAY
from modelkiln.models.inference.outputs import Result
from modelkiln.service.report.plotting import (
    ACCENT,
    COLOURS,
    GREY,
    Panel,
    legend,
    new_axes,
    short_label,
    to_panel,
)

LINE_COLOURS: dict[Kind, str] = {"actual": "#3e4c59", "backtest": COLOURS[1], "forecast": ACCENT}
MAX_MARKED = 12  # points of a line; a single one would not show without its mark


def _draw(axes: Axes, lines: list[Line], step: Step) -> None:
    """Draw one series' lines, with a legend."""
    drawn = {}
    for line in lines:
        x, colour = line.times / DAY if step.is_dated else line.times, LINE_COLOURS[line.kind]
        marker = "." if len(x) <= MAX_MARKED else ""
        (drawn[line.kind],) = axes.plot(x, line.values, color=colour, linewidth=1.1, marker=marker)
        if line.band is not None:
            axes.fill_between(x, *line.band, color=colour, alpha=0.18, linewidth=0 if len(x) > 1 else 6)
    if step.is_dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axes.locator_params("x", integer=step.size % 1 == 0)
    axes.legend(drawn.values(), drawn.keys(), loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderpad=0)


def forecast_panels(manifest: Manifest, data: ReportData) -> Iterator[Panel]:
    layout, lines = manifest.series, unpack_lines(data.inputs[LINES])
    assert layout is not None
    caption = f"The latest backtests and the forecast, with bands of {BAND:.0%}."
    if layout.known:
        caption += " This forecast takes the columns known ahead at their usual values."
    for number, (name,) in enumerate(data.inputs[STRINGS].tolist()):
        axes = new_axes("", short_label(str(manifest.target)))
        _draw(axes, [line for line in lines if line.series == number], layout.step)
        yield to_panel(axes, f"Forecast: {short_label(name)}" if name else "Forecast", caption)

    axes = new_axes("Steps ahead", "MASE")
    for errors, colour in zip(data.y.T, (ACCENT, GREY), strict=True):
        marker = "." if len(errors) <= 2 * MAX_MARKED else ""
        axes.plot(np.arange(1, len(errors) + 1), errors, color=colour, marker=marker)
    axes.locator_params("x", integer=True)
    axes.set_ylim(0)
    legend(axes, ["model", "seasonal naive"])
    yield to_panel(axes, "Error by horizon", "Over all series and backtests.")

    methods, mix = manifest.details["methods"], manifest.details["mix"]
    axes, metric = new_axes(), "mase" if methods["theta"]["mase"] is not None else "mae"
    colours = [ACCENT if name in mix else GREY for name in methods]
    labels = [name.replace("_", " ") + (f" ({mix[name]:.0%})" if name in mix else "") for name in methods]
    axes.barh(labels, [scores[metric] for scores in methods.values()], color=colours)
    axes.set_xlabel(metric.upper())
    axes.invert_yaxis()
    yield to_panel(axes, "Each method alone", "In the backtests, with its weight in the mix.")


def chart(result: Result) -> bytes:
    """An answer's series as a PNG file."""
    layout, tensors, query = result.manifest.series, result.tensors, result.request.forecast
    assert layout is not None
    assert query is not None
    names = list(dict.fromkeys(tensors[SERIES].tolist()))
    across = 1 if len(names) < 4 else 2
    down = math.ceil(len(names) / across)
    figure = Figure((10, 1.5 + 2.3 * down), layout="constrained")
    figure.suptitle(
        f"{short_label(str(result.manifest.target))}, with a band of {100 * (query.coverage or 0):g}%"
    )
    for number, name in enumerate(names):
        ahead, lines = tensors[SERIES] == name, []
        if PAST_SERIES in tensors:
            before = tensors[PAST_SERIES] == name
            lines.append(Line(number, "actual", tensors[PAST_TIME][before], tensors[PAST_VALUE][before]))
        band = np.array([tensors[LOW][ahead], tensors[HIGH][ahead]])
        lines.append(Line(number, "forecast", tensors[TIME][ahead], tensors[PREDICTION][ahead], band))
        axes = figure.add_subplot(down, across, number + 1)
        axes.set_title(short_label(name), loc="left")
        _draw(axes, lines, layout.step)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figure.savefig(file, format="png", dpi=110, metadata={"Software": None})
    return file.getvalue()
