"""What a forecasting job keeps for its report: a few series with their backtests and forecasts."""

import numpy as np

from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION, Manifest
from modelkiln.models.artifact.report_data import Notes, ReportData
from modelkiln.models.artifact.signature import STRINGS
from modelkiln.models.common.types import Array
from modelkiln.models.forecasting.lines import BAND, LINES, SHOWN_SERIES, Line, pack_lines, shown_steps
from modelkiln.models.forecasting.windows import Windows
from modelkiln.training.forecasting.backtests import Backtest
from modelkiln.training.forecasting.model import Model

SHOWN_BACKTESTS = 3


def report_data_of(
    manifest: Manifest, model: Model, backtests: list[Backtest], forecasts: list[Array]
) -> ReportData:
    """The lines of the largest series and, as `y`, the model's and the baseline's MASE at each step."""
    assert manifest.calibration is not None
    layout, panel, limit = model.layout, backtests[0].windows.panel, manifest.calibration.limit(BAND)
    tested = np.unique(backtests[0].windows.series)
    totals = np.add.reduceat(np.abs(panel.values), panel.starts)[tested]
    shown = tested[np.argsort(-totals, kind="stable")[:SHOWN_SERIES]]
    steps, lines = shown_steps(layout, SHOWN_BACKTESTS + 1), []
    for number, series in enumerate(shown):
        end = Windows.at_ends(panel, layout).take(np.array([series]))
        past = min(steps, panel.lengths[series])
        lines.append(Line(number, "actual", end.times(-past, 0)[0], end.actual(-past, 0)[0]))
        tried = []
        for each, forecast in zip(backtests, forecasts, strict=True):
            widths = limit * model.errors.scale(each.deviation, each.change, each.growth)
            for row in np.flatnonzero(each.windows.series == series):
                times = each.windows.take(np.array([row])).times(0, layout.horizon)[0]
                line = Line.with_band(number, "backtest", times, forecast[row], widths[row], each.floor[row])
                tried.append(line.until(panel.last_times[series]))
        lines += sorted(tried, key=lambda line: line.times[0])[-SHOWN_BACKTESTS:]
        inputs = end.inputs()
        outputs, times = model.answer(inputs), end.times(0, layout.horizon)[0]
        widths, floor = limit * outputs[ERROR_SCALE][0], np.where(panel.never_negative[series], 0, -np.inf)
        lines.append(Line.with_band(number, "forecast", times, outputs[PREDICTION][0], widths, floor))

    by_step = [_mase_by_step(backtests, each) for each in (forecasts, [each.baseline for each in backtests])]
    treatments = dict.fromkeys(layout.columns.time_names, "the time")
    treatments |= {column.name: "known ahead" for column in layout.known}
    if layout.columns.series:
        treatments[layout.columns.series] = "names the series"
    return ReportData(
        notes=Notes(warnings=manifest.warnings, history=[], treatments=treatments),
        inputs={LINES: pack_lines(lines), STRINGS: panel.names[shown, None]},
        y=np.column_stack(by_step),
    )


def _mase_by_step(backtests: list[Backtest], forecasts: list[Array]) -> Array:
    scales = np.concatenate([each.scales for each in backtests])
    errors = np.abs(np.concatenate(forecasts) - np.concatenate([each.actual for each in backtests]))
    return np.asarray(
        np.ma.masked_invalid(errors[scales > 0] / scales[scales > 0, None]).mean(0).filled(np.nan)
    )
