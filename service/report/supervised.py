"""The plots of a classifier and of a regression."""

import time
from collections.abc import Iterator

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch
from modelkiln.service.report.plotting import COLOURS, GREY, Panel, legend, new_axes, plotted, short, tile
from modelkiln.service.report.predictions import Trial
from modelkiln.service.report.summary import number

MOST_CLASSES, MOST_COLUMNS, MOST_IMAGES, BINS = 12, 15, 18, 10
SHUFFLED_ROWS, SHUFFLING_SECONDS = 1000, 10


def supervised_panels(trial: Trial) -> Iterator[Panel]:
    if trial.classes:
        yield _confusion(trial)
        yield from _roc(trial)
        yield _calibration(trial)
    else:
        yield from _residuals(trial)
    yield _worst_images(trial) if trial.manifest.signature.image else _importance(trial)


def _commonest(trial: Trial, most: int) -> Array:
    counts = np.bincount(trial.y, minlength=len(trial.classes))[: len(trial.classes)]
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def _confusion(trial: Trial) -> Panel:
    shown, predicted = _commonest(trial, MOST_CLASSES), trial.predicted_classes()
    places = np.full(len(trial.classes) + 1, len(shown))
    places[shown] = range(len(shown))
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (places[trial.y], places[predicted]), 1)
    names = [trial.classes[i] for i in shown] + ["(others)"] * bool(counts[-1].any() or counts[:, -1].any())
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
    return plotted(axes, "Confusion matrix", f"For {trial.rows}. Those off the diagonal are mistakes.")


def roc_curve(scores: Array, positive: Array) -> tuple[Array, Array]:
    """The shares of the negative and of the positive rows that reach each score, from the highest."""
    steps = np.unique(-scores, return_inverse=True)[1] + 1
    false, true = (
        np.bincount(steps[rows], minlength=steps.max() + 1).cumsum() for rows in (~positive, positive)
    )
    return false / false[-1], true / true[-1]


def _roc(trial: Trial) -> Iterator[Panel]:
    axes, labels = new_axes("Share of other rows taken for it", "Share of its rows found"), []
    for i in [1] if len(trial.classes) == 2 else _commonest(trial, len(COLOURS)):
        if 0 < (positive := trial.y == i).sum() < len(positive):
            false, true = roc_curve(trial.outputs[PROBABILITIES][:, i], positive)
            axes.plot(false, true)
            labels.append(f"{trial.classes[i]} ({np.trapezoid(true, false):.3f})")
    if labels:
        axes.plot([0, 1], [0, 1], ":", color=GREY)
        legend(axes, labels, loc="lower right")
        yield plotted(
            axes, "ROC", "A class against the rest, with the area under its curve. Chance is dotted."
        )


def _calibration(trial: Trial) -> Panel:
    probabilities = trial.outputs[PROBABILITIES]
    sure, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == trial.y
    bins = (sure * BINS).astype(int).clip(max=BINS - 1)
    rows, stated, found = np.transpose(
        [((at := bins == each).sum(), sure[at].mean(), right[at].mean()) for each in np.unique(bins)]
    )
    axes = new_axes("Probability given to the likeliest class", "Share that was right")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.scatter(stated, found, 12 + 300 * rows / rows.sum(), clip_on=False)
    caption = "On the dotted line, probabilities mean what they say. Larger dots hold more rows."
    return plotted(axes, "Calibration", caption)


def _residuals(trial: Trial) -> Iterator[Panel]:
    predicted = trial.outputs[PREDICTION]
    axes = new_axes("Predicted", "True")
    axes.scatter(predicted, trial.y, 10, alpha=0.5, linewidths=0)
    axes.axline((predicted[0], predicted[0]), slope=1, linestyle=":", color=GREY)
    yield plotted(axes, "True against predicted", f"For {trial.rows}. A perfect model is on the dotted line.")
    axes = new_axes("Predicted", "True − predicted")
    axes.scatter(predicted, trial.y - predicted, 10, alpha=0.5, linewidths=0)
    axes.axhline(0, linestyle=":", color=GREY)
    caption = "A curve means that the model misses a pattern; a funnel, that its errors grow."
    yield plotted(axes, "Residuals", caption)


def _losses(outputs: Batch, y: Array) -> Array:
    if PROBABILITIES not in outputs:
        return np.asarray(np.abs(outputs[PREDICTION] - y))
    return np.asarray(1 - np.pad(outputs[PROBABILITIES], [(0, 0), (0, 1)])[np.arange(len(y)), y])


def importances(trial: Trial) -> dict[str, float]:
    """The rise in the mean loss when a column is shuffled (Breiman, 2001), for as many as time allows."""
    rows = np.resize(np.random.default_rng(0).permutation(len(trial.y)), SHUFFLED_ROWS)
    others, y = np.random.default_rng(1).permutation(rows), trial.y[rows]
    batch, signature = {name: part[rows] for name, part in trial.inputs.items()}, trial.manifest.signature
    usual, deadline = _losses(trial.published, trial.y)[rows].mean(), time.monotonic() + SHUFFLING_SECONDS
    rises: dict[str, float] = {}
    for part, columns in (STRINGS, signature.strings), (NUMBERS, signature.numbers):
        for i, column in enumerate(columns):
            if rises and time.monotonic() > deadline:
                return rises
            batch[part][:, i] = trial.inputs[part][others, i]
            rises[column.name] = float(_losses(trial.runtime.run(batch), y).mean() - usual)
            batch[part][:, i] = trial.inputs[part][rows, i]
    return rises


def _importance(trial: Trial) -> Panel:
    rises, total = importances(trial), len(trial.manifest.signature.inputs)
    names = sorted(rises, key=rises.__getitem__)[-MOST_COLUMNS:]
    axes = new_axes("Probability lost by the true class" if trial.classes else "Rise in the mean error")
    axes.barh(range(len(names)), [rises[name] for name in names], tick_label=[short(name) for name in names])
    caption = "What shuffling each column costs. Columns that say the same thing share their credit."
    tried = f" Only {len(rises):,} of the {total:,} were tried." * (len(rises) < total)
    learned = " This is for the published fit, which has learned these rows." * trial.manifest.refit
    return plotted(axes, "Which columns matter", caption + tried + learned)


def _worst_images(trial: Trial) -> Panel:
    image, outputs, tiles = trial.manifest.signature.image, trial.outputs, []
    assert image is not None
    names = [*trial.classes, "(unseen)"]
    predicted = trial.predicted_classes() if trial.classes else outputs[PREDICTION]
    for row in np.argsort(-_losses(outputs, trial.y), kind="stable")[:MOST_IMAGES]:
        if trial.classes:
            label = f"{names[trial.y[row]]} → {names[predicted[row]]}"
        else:
            label = f"{number(trial.y[row])} → {number(predicted[row])}"
        tiles.append(tile(trial.inputs[IMAGES][row], label, image.pixel_range))
    return Panel("The hardest images", f"True → predicted, among {trial.rows}.", tiles=tiles)
