"""Plots how a version has done since it went live."""

from collections.abc import Iterator

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.live.performance import Performance
from modelkiln.service.report.plotting import GREY, Panel, legend, new_axes, to_panel

MARGIN_DAYS = 3  # with a shorter span, the ticks would be hours


def live_panels(manifest: Manifest, performance: Performance) -> Iterator[Panel]:
    """The plainest metric over time, and the version's own if that is another."""
    plainest = "accuracy" if manifest.classes else "mae"
    days = date2num([period.start for period in performance.periods])  # type: ignore[no-untyped-call]
    for name in dict.fromkeys([plainest, performance.metric]):
        axes = new_axes("", name)
        axes.plot(days, np.array([period.metrics[name] for period in performance.periods], float), "o-")
        tested = (manifest.metrics.test or {}).get(name)
        if tested is not None:
            axes.axhline(tested, color=GREY, linestyle="--")
            legend(axes, ["live", "test rows"])
        axes.set_xlim(days[0] - MARGIN_DAYS, days[-1] + MARGIN_DAYS)
        axes.margins(y=0.3)
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        caption = f"By the {performance.period} of the answer, over the answers that have an outcome."
        yield to_panel(axes, f"Live {name}", caption)
