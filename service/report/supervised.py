"""The plots of a classifier and of a regression."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.monitoring.metrics import precision_recall
from modelkiln.service.report.plotting import (
    COLOURS,
    GREY,
    Panel,
    Predictions,
    legend,
    new_axes,
    short_label,
    tile,
    to_panel,
)
from modelkiln.service.report.summary import number

MAX_CLASSES, MAX_COLUMNS, MAX_IMAGES, BINS = 12, 15, 18, 10
MAX_TARGETS, MAX_THRESHOLD_CLASSES = 8, 5
SHUFFLED_ROWS, SHUFFLING_SECONDS = 1000, 10


def classification_panels(run: Predictions) -> Iterator[Panel]:
    yield _confusion(run)
    yield from _roc(run)
    yield from _thresholds(run)
    yield _calibration(run)
    names = [*run.classes, "(unseen)"]
    yield _error_panel(run, run.predicted_classes(), names.__getitem__, "Probability lost by the true class")


def regression_panels(run: Predictions) -> Iterator[Panel]:
    predicted, targets = run.outputs[PREDICTION], run.manifest.targets
    if not targets:
        yield from _residuals(run.y, predicted, run.rows, "")
        yield _error_panel(run, predicted, number, "Rise in the mean error")
        return
    for i, name in enumerate(targets[:MAX_TARGETS]):
        yield from _residuals(run.y[:, i], predicted[:, i], run.rows, f": {name}")
    yield _error_panel(run, predicted, _numbers, "Rise in the mean error, in standard deviations")


def _numbers(values: Array) -> str:
    return ", ".join(map(number, values[:3])) + (", …" if len(values) > 3 else "")


def _commonest(run: Predictions, most: int) -> Array:
    counts = np.bincount(run.y, minlength=len(run.classes))[: len(run.classes)]
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _confusion(run: Predictions) -> Panel:
    shown, predicted = _commonest(run, MAX_CLASSES), run.predicted_classes()
    places = np.full(len(run.classes) + 1, len(shown))
    places[shown] = range(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (places[run.y], places[predicted]), 1)
    names = [run.classes[i] for i in shown]
    if counts[-1].any() or counts[:, -1].any():
        names.append("(others)")
    counts = counts[: len(names), : len(names)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes, places = new_axes("Predicted", "True"), np.arange(len(names))
    axes.pcolormesh(places, places, shares, cmap="Oranges", vmin=0, vmax=1, edgecolors="white")
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    slanted = {"rotation": 35, "ha": "right"} if len("".join(names)) > 36 else {}
    axes.set_xticks(places, names, **slanted)  # type: ignore[arg-type]
    axes.set_yticks(places, names)
    axes.invert_yaxis()
    return to_panel(axes, "Confusion matrix", f"For {run.rows}. Those off the diagonal are mistakes.")


def roc_curve(scores: Array, positive: Array) -> tuple[Array, Array]:
    """The shares of the negative and of the positive rows that reach each score, from the highest."""
    steps = np.unique(-scores, return_inverse=True)[1] + 1
    false, true = (
        np.bincount(steps[rows], minlength=steps.max() + 1).cumsum() for rows in (~positive, positive)
    )
    return false / false[-1], true / true[-1]


def _roc(run: Predictions) -> Iterator[Panel]:
    axes, labels = new_axes("Share of other rows taken for it", "Share of its rows found"), []
    for i in [1] if len(run.classes) == 2 else _commonest(run, len(COLOURS)):
        positive = run.y == i
        if 0 < positive.sum() < len(positive):
            false, true = roc_curve(run.outputs[PROBABILITIES][:, i], positive)
            axes.plot(false, true)
            labels.append(f"{run.classes[i]} ({np.trapezoid(true, false):.3f})")
    if labels:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        legend(axes, labels, loc="lower right")
        yield to_panel(
            axes, "ROC", "A class against the rest, with the area under its curve. Chance is dotted."
        )


def _thresholds(run: Predictions) -> Iterator[Panel]:
    """Precision, recall and lift, if the rows at or above each probability are taken for a class."""
    binary = len(run.classes) == 2
    shown = [i for i in ([1] if binary else _commonest(run, MAX_THRESHOLD_CLASSES)) if (run.y == i).any()]
    if not shown:
        return
    threshold = f"Threshold on the probability of {run.classes[1] if binary else 'the class'}"
    shares, lifts = new_axes(threshold), new_axes(threshold, "Lift")
    for colour, i in zip(COLOURS, shown, strict=False):
        cuts, precision, recall = precision_recall(run.y == i, run.outputs[PROBABILITIES][:, i])
        cuts, precision, recall = np.r_[cuts, 0], np.r_[precision, precision[-1]], np.r_[recall, 1]
        shares.step(cuts, precision, where="post", color=colour)
        shares.step(cuts, recall, "--", where="post", color=COLOURS[1] if binary else colour)
        lifts.step(cuts, precision / precision[-1], where="post", color=colour)
    about_shares = (
        "Precision: how many flagged rows have the class. Recall: how many of its rows are flagged."
    )
    if binary:
        legend(shares, ["precision", "recall"], loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        costs = run.manifest.class_costs or [1, 1]
        own = costs[0] / sum(costs)
        for axes in shares, lifts:
            axes.axvline(own, linestyle=":", color=GREY)
        about_shares += (
            f" The label changes at {number(own)}. To cut at t, give the class a cost of (1 − t) / t."
        )
    else:
        legend(lifts, [run.classes[i] for i in shown])
        about_shares += " Recall is dashed, and the colours are those of the lift."
    lifts.axhline(1, linestyle=":", color=GREY)
    shares.set(xlim=(0, 1), ylim=(0, 1.02))
    lifts.set(xlim=(0, 1), ylim=(0, None))
    yield to_panel(shares, "Precision and recall", about_shares)
    caption = (
        "How many times as common the class is among the flagged rows as among all. Few rows reach the "
        "highest thresholds, so the curves are rough there."
    )
    yield to_panel(lifts, "Lift", caption)


def _calibration(run: Predictions) -> Panel:
    probabilities = run.outputs[PROBABILITIES]
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == run.y
    bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
    members = [bins == each for each in np.unique(bins)]
    rows, stated, found = np.transpose(
        [(at.sum(), confidence[at].mean(), right[at].mean()) for at in members]
    )
    axes = new_axes("Probability given to the likeliest class", "Share that was right")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.scatter(stated, found, 12 + 300 * rows / rows.sum(), clip_on=False)
    caption = "On the dotted line, probabilities mean what they say. Larger dots hold more rows."
    return to_panel(axes, "Calibration", caption)


def _residuals(y: Array, predicted: Array, rows: str, suffix: str) -> Iterator[Panel]:
    axes = new_axes("Predicted", "True")
    axes.scatter(predicted, y, 10, alpha=0.5, linewidths=0)
    axes.locator_params("x", nbins=5)  # long numbers would run into each other
    axes.axline((predicted[0], predicted[0]), slope=1, linestyle=":", color=GREY)
    yield to_panel(
        axes, f"True against predicted{suffix}", f"For {rows}. A perfect model is on the dotted line."
    )
    axes = new_axes("Predicted", "True − predicted")
    axes.scatter(predicted, y - predicted, 10, alpha=0.5, linewidths=0)
    axes.locator_params("x", nbins=5)
    axes.axhline(0, linestyle=":", color=GREY)
    caption = "A curve means that the model misses a pattern; a funnel, that its errors grow."
    yield to_panel(axes, f"Residuals{suffix}", caption)


def _losses(outputs: Batch, y: Array) -> Array:
    """Each row's absolute error, or the probability that its true class did not get."""
    if y.ndim > 1:  # several targets count alike
        deviations = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.inf)
        return np.asarray(np.abs((outputs[PREDICTION] - y) / deviations).mean(axis=1))
    if PROBABILITIES not in outputs:
        return np.asarray(np.abs(outputs[PREDICTION] - y))
    return np.asarray(1 - np.pad(outputs[PROBABILITIES], [(0, 0), (0, 1)])[np.arange(len(y)), y])


def importances(run: Predictions) -> dict[str, float]:
    """The rise in the mean loss when a column is shuffled (Breiman, 2001), for as many as time allows."""
    rows = np.resize(np.random.default_rng(0).permutation(len(run.y)), SHUFFLED_ROWS)
    others, y = np.random.default_rng(1).permutation(rows), run.y[rows]
    batch, signature = {name: part[rows] for name, part in run.inputs.items()}, run.manifest.signature
    usual, deadline = _losses(run.published, run.y)[rows].mean(), time.monotonic() + SHUFFLING_SECONDS
    rises: dict[str, float] = {}
    for part, columns in (STRINGS, signature.strings), (NUMBERS, signature.numbers):
        for i, column in enumerate(columns):
            if rises and time.monotonic() > deadline:
                return rises
            batch[part][:, i] = run.inputs[part][others, i]
            rises[column.name] = float(_losses(run.run(batch), y).mean() - usual)
            batch[part][:, i] = run.inputs[part][rows, i]
    return rises


def _importance(run: Predictions, measure: str) -> Panel:
    rises, total = importances(run), len(run.manifest.signature.inputs)
    names = sorted(rises, key=rises.__getitem__)[-MAX_COLUMNS:]
    axes = new_axes(measure)
    axes.barh(range(len(names)), [rises[name] for name in names], tick_label=list(map(short_label, names)))
    caption = "What shuffling each column costs. Columns that say the same thing share their credit."
    if len(rises) < total:
        caption += f" Only {len(rises):,} of the {total:,} were tried."
    if run.manifest.refit:
        caption += " This is for the published fit, which has learned these rows."
    return to_panel(axes, "Which columns matter", caption)


def _error_panel(run: Predictions, predicted: Array, show: Callable[[Any], str], measure: str) -> Panel:
    """The images that the model got most wrong or, for a table, the columns that matter."""
    image = run.manifest.signature.image
    if image is None:
        return _importance(run, measure)
    tiles = [
        tile(run.inputs[IMAGES][row], f"{show(run.y[row])} → {show(predicted[row])}", image.pixel_range)
        for row in np.argsort(-_losses(run.outputs, run.y), kind="stable")[:MAX_IMAGES]
    ]
    return Panel("The hardest images", f"True → predicted, among {run.rows}.", tiles=tiles)
