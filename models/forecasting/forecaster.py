"""Runs a forecasting graph: from the stored ends and a request's rows to forecasts, or to their errors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION, Manifest, Scores
from modelkiln.models.artifact.runtime import Runtime, join_batches
from modelkiln.models.artifact.series import ENDS_KEY, FLOOR, KNOWN, MASE_SCALE, PAST, SeriesLayout
from modelkiln.models.common.errors import Invalid, Notice, TooLarge, did_you_mean, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.forecasting.assembly import continued, distances, in_order
from modelkiln.models.forecasting.panel import Panel, spread
from modelkiln.models.forecasting.rows import SeriesRows, forecast_ids, series_labels, the_series
from modelkiln.models.forecasting.steps import advance, describe_step, steps_between, write_time
from modelkiln.models.forecasting.windows import Windows, mase_scale, seasonal_naive, truth_of

# What `Forecaster.forecast` gives, beside `prediction` and `mase_scale`: a row for each series and time.
SERIES, TIME, LOW, HIGH = "series", "time", "low", "high"
PAST_SERIES, PAST_TIME, PAST_VALUE = "past_series", "past_time", "past_value"
BASELINE = "baseline"


@dataclass
class Query:
    """A request for forecasts, with its rows decoded."""

    horizon: int
    coverage: float | None = None
    series: list[str] | None = None
    """Those to answer. None for all."""
    history: SeriesRows | None = None
    future: SeriesRows | None = None
    past: int = 0
    """How many of each series' last values to give too."""
    charted: int | None = None
    """The most series, if the answer is a chart."""


class Forecaster:
    """One version's graph, with the end of each series that it learned from."""

    def __init__(self, manifest: Manifest, runtime: Runtime, threads: int = 1) -> None:
        """`threads` share the chunks of a forecast of many series."""
        assert manifest.series is not None
        assert manifest.calibration is not None
        self._layout: SeriesLayout = manifest.series
        self._calibration, self._runtime, self._threads = manifest.calibration, runtime, threads
        self._ends = Panel.unpack(runtime.metadata()[ENDS_KEY])

    def check(self) -> None:
        """Raise unless every stored series can be forecast, as that of an uploaded file may not."""
        layout, panel = self._layout, self._ends.take(np.arange(len(self._ends)), self._layout.window)
        windows = Windows.at_ends(panel, layout)
        forecast_ids(layout, panel.names, windows.times(0, 1)[:, 0])
        outputs = self._run(windows)
        if {outputs[name].shape for name in (PREDICTION, ERROR_SCALE)} != {(len(panel), layout.horizon)}:
            raise Invalid("the graph does not give a value for each series and step")

    def forecast(self, query: Query, most: int, warnings: list[Notice]) -> Batch:
        """The forecasts by series and then by time. More than `most` are refused."""
        layout, horizon, panel = self._layout, query.horizon, self._ends
        if query.history:
            newer = continued(panel, query.history, layout, warnings, layout.window)
            panel = panel.take(np.flatnonzero(newer.find(panel.names) < 0), layout.window).followed_by(newer)
        series, past = self._choose(panel, query, warnings), min(query.past, layout.window)
        if len(series) * (horizon + past) > most:
            raise TooLarge(
                "The answer would be past the limit of the `max_answer_values` setting. Name at most "
                f"{most // (horizon + past):,} `series` at a time."
            )
        panel = panel.take(series, layout.window)
        windows = Windows.at_ends(panel, layout)
        outputs = self._run(windows, self._known_ahead(panel, query) if layout.known else None)
        predictions = outputs[PREDICTION][:, :horizon]
        answer = {
            SERIES: panel.names.repeat(horizon),
            TIME: windows.times(0, horizon).ravel(),
            PREDICTION: predictions.ravel(),
            MASE_SCALE: outputs[MASE_SCALE].repeat(horizon),
        }
        if query.coverage:
            widths = self._calibration.limit(query.coverage) * outputs[ERROR_SCALE][:, :horizon]
            answer[LOW] = np.maximum(predictions - widths, outputs[FLOOR]).ravel()
            answer[HIGH] = (predictions + widths).ravel()
        if past:
            values = windows.actual(-past, 0)
            seen = ~np.isnan(values)
            answer[PAST_SERIES] = panel.names[np.nonzero(seen)[0]]
            answer[PAST_TIME], answer[PAST_VALUE] = windows.times(-past, 0)[seen], values[seen]
        return answer

    def _choose(self, panel: Panel, query: Query, warnings: list[Notice]) -> Array:
        """The indexes of the series to answer, in the order of their names or numbers."""
        series = np.arange(len(panel)) if query.series is None else panel.find(query.series)
        if query.series and series.min() < 0:
            name = query.series[int(series.argmin())]
            raise Invalid(
                f"`series`: there is no series {quote(name)}.{did_you_mean(name, panel.names[:5000])} To "
                "forecast a new one, send its rows as `history`.",
                code="unknown_series",
            )
        labels = series_labels(self._layout, panel.names)
        series = np.array(sorted(set(series.tolist()), key=lambda i: (isinstance(labels[i], str), labels[i])))
        if query.charted and len(series) > query.charted:
            message = f"The chart shows {query.charted} of {len(series):,} series. Name others in `series`."
            warnings.append(Notice(code="series_not_drawn", message=message))
        return series[: query.charted]

    def _known_ahead(self, panel: Panel, query: Query) -> Array:
        """The values of `future` for each series and step: (series, horizon, columns)."""
        layout, step = self._layout, self._layout.step
        ahead = np.full((len(panel), query.horizon, len(layout.known)), np.nan)
        if query.future:
            rows, _, owners = in_order(query.future.take(panel.find(query.future.series) >= 0))
            series = panel.find(rows.series)
            steps, whole = steps_between(step, panel.last_times[series], rows.times)
            wanted = whole & (steps >= 1) & (steps <= query.horizon)
            # Other rows, such as the weekends of a calendar, are not needed, and so need not be regular.
            if wanted.any():
                distances(rows.take(wanted), owners[wanted], step)
            ahead[series[wanted], steps[wanted] - 1] = rows.known[wanted]
        if len(lacking := np.argwhere(np.isnan(ahead[:, :, 0]))):
            index, position = lacking[0]
            times = advance(step, panel.last_times[[index]], np.array([1, query.horizon, position + 1]))
            first, last, missing = (write_time(step, time) for time in times)
            names = [*layout.columns.names, *(column.name for column in layout.known)]
            fewer = (
                "a shorter `horizon` or fewer `series`" if layout.columns.series else "a shorter `horizon`"
            )
            raise Invalid(
                f"{the_series(panel.names[index])} has no row in `future` for {missing}, and the model needs "
                f"the columns known ahead. Send {listing(names, 30)} for each step of {describe_step(step)} "
                f"from {first} to {last}, or ask for {fewer}.",
                code="missing_future",
            )
        return ahead

    def _run(self, windows: Windows, known_ahead: Array | None = None) -> Batch:
        """The graph's outputs for these windows, with the floor, the baseline and the scale of MASE."""
        layout, chunks = self._layout, windows.chunks()

        def run(chunk: Windows, start: int) -> Batch:
            inputs = chunk.inputs()
            if known_ahead is not None:
                steps = slice(layout.lookback, layout.lookback + known_ahead.shape[1])
                inputs[KNOWN][:, steps] = known_ahead[start : start + len(chunk)]
            return self._runtime.run(inputs) | {
                FLOOR: inputs[FLOOR],
                BASELINE: seasonal_naive(inputs[PAST], layout.naive_season, layout.horizon),
                MASE_SCALE: mase_scale(inputs[PAST], layout.seasons[0]),
            }

        with ThreadPoolExecutor(self._threads) as pool:
            return join_batches(list(pool.map(run, chunks, accumulate(map(len, chunks), initial=0))))

    def evaluate(self, rows: SeriesRows, warnings: list[Notice]) -> tuple[Scores, Scores]:
        """The model's metrics and the baseline's, on the rows that come after the stored ends.

        They are forecast a horizon at a time, each time from all that came before. Of a series that is new,
        or has no such rows, the last horizon is forecast.
        """
        layout, ends, horizon = self._layout, self._ends, self._layout.horizon
        panel = continued(ends, rows, layout, warnings)
        stored = ends.find(panel.names)
        later, _ = steps_between(layout.step, ends.last_times[stored], panel.last_times)
        learned = (stored >= 0) & (later <= 0)
        last_horizon = np.minimum(horizon, panel.lengths // 2)
        tested = np.where((stored >= 0) & (later > 0) & (later < panel.lengths), later, last_horizon)
        if not learned.all():
            tested[learned] = 0
        if learned.any():
            done = (
                "their last rows were forecast, which flatters it" if learned.all() else "they were left out"
            )
            message = f"The model has learned from all rows of {learned.sum():,} series, so {done}."
            warnings.append(Notice(code="learned_rows", message=message))
        series, repeats = spread(-(-tested // horizon))
        windows = Windows(panel, layout, series, (panel.lengths - tested)[series] + horizon * repeats)
        actual = windows.actual(0, horizon)
        if np.isnan(actual).all():
            raise Invalid(
                "No row of the data can be forecast. Send rows that follow the training data's, or two or "
                "more of a series.",
                code="no_rows",
            )
        outputs = self._run(windows)
        truth, known = truth_of(actual, outputs[MASE_SCALE])
        model, baseline = (
            truth.evaluate({PREDICTION: outputs[name][known]}) for name in (PREDICTION, BASELINE)
        )
        return model, baseline
