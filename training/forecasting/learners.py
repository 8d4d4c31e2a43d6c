"""The global models, which learn from the windows of all series at once: a regression, and boosted trees."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import lightgbm
import numpy as np
import onnx_ir as ir

from modelkiln.models.artifact.series import PAST, SeriesLayout
from modelkiln.models.common.types import Array
from modelkiln.models.forecasting.panel import Panel, spread
from modelkiln.models.forecasting.windows import Windows, mase_scale
from modelkiln.models.monitoring.metrics import MetricName
from modelkiln.models.trees.lightgbm_text import parse_lightgbm
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.forecasting.features import (
    CORRECTION,
    LEVEL,
    PLAIN,
    REGRESSION,
    View,
    analyse,
    views_for,
)
from modelkiln.training.forecasting.loss import Loss
from modelkiln.training.graph.tracing import Traced
from modelkiln.training.graph.trees import sum_of_leaves

MAX_WINDOWS, MAX_CELLS = 12_000, 20_000_000
MAX_TREE_EXAMPLES = 80_000
MIN_VALUES = 12
MAX_TARGET = 20  # in a view's units; past it lie the jumps of series that had been all but constant
LAG_PENALTY, KNOWN_PENALTY, REWEIGHTINGS = 100, 1, 3
MAX_TREE_VISITS, MIN_ROUNDS = 7_000_000, 40
"""The trees that a forecast of all series may visit, which bounds its time; and the fewest rounds."""
BOOSTING = {
    CORRECTION: (100, {"learning_rate": 0.08, "extra_trees": True}),
    LEVEL: (150, {"learning_rate": 0.08}),
    PLAIN: (150, {"learning_rate": 0.08}),
}
"""The rounds, and the settings. What the local methods miss is mostly noise, which random splits fit less."""


@dataclass
class Examples:
    """Some steps ahead of many windows, in one view. All but `lags` have a row for each."""

    lags: Array
    """A row for each window."""
    windows: Array
    steps: Array
    features: Array
    targets: Array
    series: Array
    positions: Array
    """Of each target in its series."""
    loss: Loss


def draw_examples(panel: Panel, layout: SeriesLayout, metric: MetricName, seed: int) -> dict[str, Examples]:
    """Each view's examples, from a sample of the origins that have some history before them."""
    first, rng = np.minimum(2 * layout.lookback, panel.lengths // 3).clip(2), np.random.default_rng(seed)
    series, positions = spread((panel.lengths - first).clip(0))
    width = max(layout.window, layout.horizon * (30 + 6 * len(layout.known)))
    drawn = np.sort(rng.permutation(len(series))[: min(MAX_WINDOWS, MAX_CELLS // width + 1)])
    windows = Windows(panel, layout, series[drawn], first[series[drawn]] + positions[drawn])
    tree_share, done = MAX_TREE_EXAMPLES / (len(windows) * layout.horizon), 0
    parts: dict[str, list[list[Array]]] = {name: [] for name in views_for(layout)}
    for chunk in windows.chunks():
        inputs, actual = chunk.inputs(), chunk.actual(0, layout.horizon)
        analysis, scales = analyse(inputs, layout, list(parts)), mase_scale(inputs[PAST], layout.seasons[0])
        # A gap at an origin was filled from the values after it.
        usable = ~np.isnan(actual + chunk.actual(-1, 0)) & (scales[:, None] > 0)
        for name, view in analysis.views.items():
            kept = usable if name == REGRESSION else usable & (rng.random(usable.shape) < tree_share)
            rows, steps = np.nonzero(kept)
            targets = ((actual / analysis.size - view.centre) / view.unit)[kept].clip(-MAX_TARGET, MAX_TARGET)
            lags = np.zeros((len(chunk), 0)) if view.lags is None else view.lags
            features = np.zeros((len(rows), 0)) if view.features is None else view.features[kept]
            places = chunk.series[rows], chunk.origins[rows] + steps
            facts = np.c_[view.unit * analysis.size, scales, analysis.zeros][rows]
            parts[name].append([lags, done + rows, steps, features, targets, *places, facts])
        done += len(chunk)
    examples = {}
    for name, chunks in parts.items():
        lags, owners, steps, features, targets, series, positions, facts = map(
            np.concatenate, zip(*chunks, strict=True)
        )
        if len(targets) >= MIN_VALUES:
            loss = Loss.of(metric, *facts.T)
            examples[name] = Examples(lags, owners, steps, features, targets, series, positions, loss)
    return examples


class Regression(NamedTuple):
    """A linear model for each step ahead, which all series share (Montero-Manso and Hyndman, 2021)."""

    of_lags: Array
    """(lags, horizon)."""
    of_known: Array
    """The same for every step."""

    def predict(self, view: View) -> Array:
        assert view.lags is not None
        predicted: Array = view.lags @ self.of_lags
        if view.features is None:
            return predicted
        effects: Array = (view.features * self.of_known).sum(2)
        return predicted + effects

    def portable(self) -> Any:
        return self._asdict()


class Trees(NamedTuple):
    booster: lightgbm.Booster

    def predict(self, view: View) -> Array:
        assert view.features is not None
        features: Array | Traced = view.features
        _, horizon, width = features.shape
        if not isinstance(features, Traced):
            predicted = self.booster.predict(features.reshape(-1, width), num_threads=1)
            return np.asarray(predicted).reshape(-1, horizon)
        graph = features.graph
        steps = graph.op.Reshape(features.value, graph.indexes([-1, width]))
        steps.shape = ir.Shape(["steps", width])  # the runtime shares buffers between axes of the same name
        leaves = sum_of_leaves(graph, steps, parse_lightgbm(self.portable()).forest)
        by_window = graph.op.Reshape(leaves, graph.indexes([-1, horizon]))
        return cast(Array, Traced(graph, by_window, np.ones((1, horizon))))

    def portable(self) -> Any:
        return self.booster.model_to_string()


Learners = dict[str, Regression | Trees | None]
"""By the name of their view. None stands for one that had too little to learn from."""


def learn(
    view: str, examples: Examples, cuts: Windows, seed: int, monitor: Monitor
) -> Regression | Trees | None:
    """Fit on the examples whose targets come before their series' origin in `cuts`, if they are enough."""
    rows = np.flatnonzero(examples.positions < cuts.origins[examples.series])
    values = len(np.unique(cuts.panel.starts[examples.series[rows]] + examples.positions[rows]))
    if values < MIN_VALUES:
        return None
    if view == REGRESSION:
        return _regress(examples, rows, cuts.layout.horizon, monitor)
    return _boost(view, examples, rows, values, cuts, seed, monitor)


def _regress(examples: Examples, rows: Array, horizon: int, monitor: Monitor) -> Regression:
    """Fit the effects of the columns known ahead and then, on what they leave, each step's own lags."""
    known, loss = examples.features[rows], examples.loss.take(rows)
    of_known = _ridge(known, examples.targets[rows], loss, KNOWN_PENALTY, monitor)
    rest, windows, steps = (
        examples.targets[rows] - known @ of_known,
        examples.windows[rows],
        examples.steps[rows],
    )
    by_step = np.split(
        np.argsort(steps, kind="stable"), np.cumsum(np.bincount(steps, minlength=horizon))[:-1]
    )
    of_lags = [
        _ridge(examples.lags[windows[own]], rest[own], loss.take(own), LAG_PENALTY, monitor)
        for own in by_step
    ]
    return Regression(np.column_stack(of_lags), of_known)


def _ridge(x: Array, y: Array, loss: Loss, penalty: float, monitor: Monitor) -> Array:
    """Ridge regression under the loss, by iteratively reweighted least squares."""
    coefficients, weights = np.zeros(x.shape[1]), loss.weights
    for _ in range(REWEIGHTINGS):
        coefficients = np.linalg.solve(
            (x.T * weights) @ x + penalty * np.eye(x.shape[1]), (x.T * weights) @ y
        )
        if monitor.out_of_time():
            break
        _, weights = loss.derivatives(x @ coefficients - y)
    return coefficients


def _boost(
    view: str, examples: Examples, rows: Array, values: int, cuts: Windows, seed: int, monitor: Monitor
) -> Trees:
    """`values` is how many true values the rows hold. Each is the target of many, from different origins."""
    layout, (most_rounds, own) = cuts.layout, BOOSTING[view]
    visits = len(cuts) * layout.horizon * (len(views_for(layout)) - 1)
    rounds = int(np.clip(MAX_TREE_VISITS // visits, MIN_ROUNDS, most_rounds))
    settings: dict[str, Any] = own | {
        "objective": "none",
        "learning_rate": own["learning_rate"] * most_rounds / rounds,
        "num_leaves": int(np.clip(values // 100, 4, 31)),
        "min_data_in_leaf": int(np.clip(values // 100, 3, 20) * len(rows) / values),
        "feature_fraction": 0.7,
        "max_bin": 63,
        "feature_pre_filter": False,
        "seed": seed % 2**31,
        "num_threads": 1,  # threads wait for each other at every split, and these trees are small
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    targets, loss = examples.targets[rows], examples.loss.take(rows)
    categorical = [position for position, column in enumerate(layout.known) if column.categories]
    data = lightgbm.Dataset(
        examples.features[rows], targets, categorical_feature=categorical, params=settings
    )
    booster = lightgbm.Booster(settings, data)
    for _ in range(rounds):
        booster.update(fobj=lambda predicted, _: loss.derivatives(predicted - targets))
        if monitor.out_of_time():
            break
    # Only a booster that is read back from its text lets go of the training rows.
    return Trees(lightgbm.Booster(model_str=booster.model_to_string()))
