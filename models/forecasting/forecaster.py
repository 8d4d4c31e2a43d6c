"""Runs a forecasting graph: from the stored ends and a request's rows to forecasts, or to their errors."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION, Manifest, Scores
from modelkiln.models.artifact.runtime import Runtime, join_batches
from modelkiln.models.artifact.series import ENDS_KEY, FLOOR, KNOWN, MASE_SCALE, PAST, SeriesLayout
from modelkiln.models.common.errors import Invalid, Notice, TooLarge, did_you_mean, listing, quote
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.forecasting.assembly import continued, distances, in_order, values_of_a_step
from modelkiln.models.forecasting.panel import Panel, spread
from modelkiln.models.forecasting.rows import SeriesRows, forecast_ids, series_labels, the_series
from modelkiln.models.forecasting.steps import advance, describe_step, steps_between, write_time
from modelkiln.models.forecasting.windows import Windows, mase_scale, seasonal_naive, truth_of

# What `Forecaster.forecast` gives, beside `prediction` and `mase_scale`: a row for each series and time.
SERIES, TIME, LOW, HIGH = "series", "time", "low", "high"
PAST_SERIES, PAST_TIME, PAST_VALUE = "past_series", "past_time", "past_value"
BASELINE = "baseline"
VALUES_OF_A_FORECAST = 32  # as an object with its id, it takes the memory of so many numbers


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

    def size(self) -> int:
        """The bytes of its rows, and of the names that it asks for."""
        names = sum(8 + len(name) for name in self.series or ())
        return names + sum(rows.size() for rows in (self.history, self.future) if rows)


class Forecaster:
    """One version's graph, with the end of each series that it learned from."""

    def __init__(self, manifest: Manifest, runtime: Runtime, limits: Limits, threads: int = 1) -> None:
        """`threads` share the chunks of a forecast of many series."""
        assert manifest.series is not None
        assert manifest.calibration is not None
        self._layout: SeriesLayout = manifest.series
        self._calibration, self._runtime, self._threads = manifest.calibration, runtime, threads
        self._ends, self._limits = Panel.unpack(runtime.metadata()[ENDS_KEY]), limits

    def check(self) -> None:
        """Raise unless every stored series can be forecast, as that of an uploaded file may not."""
        layout, panel = self._layout, self._ends.take(np.arange(len(self._ends)), self._layout.window)
        windows = Windows.at_ends(panel, layout)
        forecast_ids(layout, panel.names, windows.times(0, 1)[:, 0])
        outputs = self._run(windows)
        if {outputs[name].shape for name in (PREDICTION, ERROR_SCALE)} != {(len(panel), layout.horizon)}:
            raise Invalid("the graph does not give a value for each series and step")

    def values(self, query: Query) -> int:
        """About how many numbers a query makes at most: its assembled steps, its windows and its answer."""
        layout, sent = self._layout, query.history.names() if query.history else set()
        series = len(self._ends) + len(sent) if query.series is None else len(query.series)
        series = min(series, query.charted or series)
        assembled = min(len(sent), series) * layout.window * values_of_a_step(layout)
        windows = series * (layout.window + layout.horizon) * (1 + len(layout.known))
        return assembled + windows + self._answer_values(query, series, query.series or sent)

    def _answer_values(self, query: Query, series: int, names: Iterable[str]) -> int:
        """Those of an answer for so many series. Long names count, since each forecast has four copies."""
        steps = query.horizon + min(query.past, self._layout.window)
        return steps * max(series * VALUES_OF_A_FORECAST, sum(map(len, names)) // 2)

    def forecast(self, query: Query, warnings: list[Notice]) -> Batch:
        """The forecasts by series and then by time."""
        layout, horizon = self._layout, query.horizon
        names, past = self._choose(query, warnings), min(query.past, layout.window)
        most, needed = self._limits.max_answer_values, self._answer_values(query, len(names), names)
        if needed > most:
            raise TooLarge(
                "The answer would be past the limit of the `max_answer_values` setting. Name at most "
                f"{len(names) * most // needed:,} `series` at a time."
            )
        panel = self._panel(names, query.history, warnings)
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

    def _choose(self, query: Query, warnings: list[Notice]) -> list[str]:
        """The series to answer, in the order of their names or numbers."""
        stored, sent = self._ends.names, query.history.names() if query.history else set()
        if query.series is None:
            chosen = sent.union(stored.tolist())
        else:
            chosen = set(query.series)
            for name, index in zip(query.series, self._ends.find(query.series), strict=True):
                if index < 0 and name not in sent:
                    hint = did_you_mean(name, [*stored[:5000], *sorted(sent)][:5000])
                    raise Invalid(
                        f"`series`: there is no series {quote(name)}.{hint} To forecast a new one, send its "
                        "rows as `history`.",
                        code="unknown_series",
                    )
        labels = dict(zip(chosen, series_labels(self._layout, np.array([*chosen], object)), strict=True))
        names = sorted(chosen, key=lambda name: (isinstance(labels[name], str), labels[name]))
        if query.charted and len(names) > query.charted:
            message = f"The chart shows {query.charted} of {len(names):,} series. Name others in `series`."
            warnings.append(Notice(code="series_not_drawn", message=message))
        return names[: query.charted]

    def _panel(self, names: list[str], history: SeriesRows | None, warnings: list[Notice]) -> Panel:
        """The last window of these series, in this order. The rows of any other cost no more work."""
        layout, panel = self._layout, self._ends
        if history and (rows := history.of(set(names))):
            newer = continued(panel, rows, layout, self._limits, warnings, layout.window)
            panel = panel.take(panel.find(names)[newer.find(names) < 0], layout.window).followed_by(newer)
        return panel.take(panel.find(names), layout.window)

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
        panel = continued(ends, rows, layout, self._limits, warnings)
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
        # A window within a gap has nothing to be measured against.
        judged = np.flatnonzero(~np.isnan(actual).all(axis=1))
        if not len(judged):
            raise Invalid(
                "No row of the data can be forecast. Send rows that follow the training data's, or two or "
                "more of a series.",
                code="no_rows",
            )
        outputs = self._run(windows.take(judged))
        truth, known = truth_of(actual[judged], outputs[MASE_SCALE])
        model, baseline = (
            truth.evaluate({PREDICTION: outputs[name][known]}) for name in (PREDICTION, BASELINE)
        )
        return model, baseline
