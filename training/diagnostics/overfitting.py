"""Says in plain words when a model overfits or underfits, and what to try."""

import math

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Metrics, Scores
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.catalog.base import Algorithm, Size
from modelkiln.models.common.types import Array
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Examples
from modelkiln.training.fitting.fitter import Model

LEAST_GAP = 0.1  # of accuracy, or of R²
LUCK = 2.33  # standard errors: chance stays below this 99 times in 100
LITTLE_R2 = 0.1
PROBED_ROWS, PROBE_WORK, MIN_PROBED_ROWS = 1000, 1e9, 20
LEAST_GAIN, LEAST_RELATIVE_GAIN = 0.05, 0.3


def warn_of_fit(model: Model, runtime: Runtime, train: Examples, metrics: Metrics, monitor: Monitor) -> None:
    entry, classes = model.entry, bool(model.classes)
    name = "accuracy" if classes else "rmse"
    own = f"`{name}` is {metrics.train[name]:.3g} on the training rows"
    unseen = metrics.test or metrics.validation
    if _misses_a_pattern(model, runtime, train):
        cures = [*["`preprocess.polynomial`"] * (not entry.feature_spec.convolves), "another algorithm"]
        monitor.warn(
            "underfit",
            f"The model underfits: {own} themselves, and similar rows have similar errors, so it misses a "
            f"pattern. {_advice(cures, entry, classes, stiffer=False)}",
        )
    elif unseen and _overfits(metrics.train, unseen):
        later = " Or the latest rows may differ from the earlier ones." * train.ties.ordered
        monitor.warn(
            "overfit",
            f"The model overfits: it does much better on the rows that it learned from than on new ones. "
            f"{own} and {unseen[name]:.3g} {'on the test rows' if metrics.test else 'in validation'}. "
            f"{_advice(['more rows', 'fewer features'], entry, classes, stiffer=True)}{later}",
        )
    elif _learned_little(metrics.train):
        monitor.warn(
            "underfit",
            f"The model underfits, or the columns say little about the target: {own} themselves, hardly "
            "better than one answer for all. "
            + _advice(["other columns", "another algorithm"], entry, classes, stiffer=False),
        )


def _advice(cures: list[str], entry: Algorithm, classes: bool, *, stiffer: bool) -> str:
    """A search space runs from the stiffest model to the most flexible, so it shows which way to turn."""
    space = entry.search_space(Size(1000, 10, 2 * classes))
    turns = [
        f"{'a lower' if (values[0] < values[-1]) == stiffer else 'a higher'} `params.{name}`"
        for name, values in space.items()
        if all(isinstance(value, int | float) for value in values) and (stiffer or getattr(entry, name) != 0)
    ]
    *others, last = cures + turns + ["`tune: {}`"] * bool(turns)
    return f"Try {', '.join(others)} or {last}." if others else f"Try {last}."


def _overfits(train: Scores, unseen: Scores) -> bool:
    if "accuracy" in train:
        # No stiffer model would find a class that training lacked.
        known = sum(each["rows"] for each in unseen.get("per_class", {"": unseen}).values())
        if not known:
            return False
        accuracy = min(1, unseen["accuracy"] * unseen["rows"] / known)
        right = (train["accuracy"] + accuracy) / 2
        error = math.sqrt(right * (1 - right) * (1 / train["rows"] + 1 / known))
        return bool(train["accuracy"] - accuracy > max(LEAST_GAP, LUCK * error))
    if unseen["r2"] is None or unseen["r2"] == 1:
        return False
    variance = unseen["rmse"] ** 2 / (1 - unseen["r2"])
    # By the absolute errors, which one stray row sways less. Normal ones vary by 0.76 of their mean.
    by_luck = LUCK * 0.76 * math.sqrt(1 / train["rows"] + 1 / unseen["rows"])
    return bool(
        unseen["mae"] > train["mae"] * (1 + max(by_luck, 0.4))
        and unseen["rmse"] ** 2 - train["rmse"] ** 2 > LEAST_GAP * variance
    )


def _learned_little(train: Scores) -> bool:
    if "r2" in train:
        return train["r2"] is not None and train["r2"] < LITTLE_R2
    chance = 1 / len(train["per_class"])
    # A rare class may be ranked well and yet never be the answer.
    return bool(train["balanced_accuracy"] < chance + 0.05 and (train["roc_auc"] or 0) < 0.6)


def _misses_a_pattern(model: Model, runtime: Runtime, train: Examples) -> bool:
    """Whether the answers improve much when each is corrected by the errors of its nearest neighbours."""
    width = len(model.features.scaling.scale)
    count = min(PROBED_ROWS, int(math.sqrt(PROBE_WORK / width)), len(train))
    if (
        count < MIN_PROBED_ROWS or train.ties.ordered
    ):  # neighbours in time share errors that nothing foretells
        return False
    rows = train.take(np.sort(np.random.default_rng(0).choice(len(train), count, replace=False)))
    x = model.features.transform(rows.inputs).reshape(count, -1).astype(float)
    distances = euclidean_distances(x - x.mean(axis=0), squared=True)
    units = np.arange(count) if rows.ties.units is None else rows.ties.units
    distances[units[:, None] == units] = np.inf
    near = np.argpartition(distances, k := round(math.sqrt(count) / 2) + 1, axis=1)[:, :k]
    usable = np.isfinite(np.take_along_axis(distances, near, axis=1))
    outputs = runtime.run(rows.inputs)
    if model.classes:
        answers, wanted = outputs[PROBABILITIES], np.eye(len(model.classes))[rows.y]
    else:
        answers, wanted = outputs[PREDICTION][:, None], rows.y[:, None]
    weights = np.ones(count)
    if getattr(model.entry, "class_weight", None):  # such a model errs towards the rare classes on purpose
        weights = count / len(np.unique(rows.y)) / np.bincount(rows.y)[rows.y]
    shares = usable * weights[near] / weights[near].sum(axis=1, keepdims=True)
    corrections = np.einsum("ik,ikc->ic", shares, (wanted - answers)[near])

    def losses(found: Array) -> Array:
        if model.classes:
            return np.asarray(weights * (found.argmax(axis=1) != rows.y))
        return np.asarray(np.square((found[:, 0] - rows.y) / (rows.y.std() or 1)))

    gains = (before := losses(answers)) - losses(answers + corrections)
    least = max(LEAST_GAIN, LEAST_RELATIVE_GAIN * before.mean(), LUCK * gains.std() / math.sqrt(count))
    return bool(gains.mean() > least)
