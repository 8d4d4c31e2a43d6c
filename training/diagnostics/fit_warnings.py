"""Warnings about a supervised fit: that it is no better than its baseline, overfits or underfits."""

import math
from functools import partial

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, Metrics, Scores
from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.catalog.base import Algorithm, Size
from modelkiln.models.common.errors import listing
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Classification, Task, counted_rows
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.ensemble import parts_of
from modelkiln.training.fitting.fitter import Model

MIN_GAP = 0.1  # of accuracy, or of R²
Z_99 = 2.33  # standard errors: chance stays below this 99 times in 100
LITTLE_R2 = 0.1
PROBED_ROWS, PROBE_OPERATIONS, MIN_PROBED_ROWS = 1000, 1e9, 20
MIN_GAIN, MIN_RELATIVE_GAIN = 0.05, 0.3
MIN_MISSED_ROWS, MIN_EXCESS_LOSS = 3, 0.005


def warn_of_fit(
    model: Model, runtime: Runtime, train: Rows, metrics: Metrics, monitor: Monitor, *, automatic: bool
) -> None:
    """Warn as a model's metrics and errors call for. `automatic` is whether `auto` chose it."""
    task = train.target.task
    # These go by squared errors, which a model of a quantile does not try to keep small.
    if task.supervised and not getattr(model.entry, "quantile", None):
        _warn_of_baseline(task, metrics, monitor)
        _warn_of_over_or_underfit(model, runtime, train, metrics, monitor, automatic)


def _warn_of_baseline(task: Task, metrics: Metrics, monitor: Monitor) -> None:
    """Warn where the test metrics are no better than those of one prediction for all rows."""
    test, baseline, skill = metrics.test, metrics.baseline, task.skill(metrics)
    if not test or not baseline:
        return
    classifies = isinstance(task, Classification)
    missed = [
        label
        for label, each in test.get("per_class", {}).items()
        if each["precision"] is None and each["rows"] >= MIN_MISSED_ROWS
    ]
    if skill and not skill.beats_baseline:
        metric, guess = ("roc_auc", "the commonest class") if classifies else ("rmse", "the mean")
        monitor.warn(
            "no_better_than_baseline",
            f"The model is not clearly better than the baseline, which always answers {guess}: "
            f"`{metric}` is {test[metric]:.4g} against {baseline[metric]:.4g}. Try other columns or another "
            "algorithm.",
        )
    elif missed:
        monitor.warn(
            "class_never_predicted",
            f"No test row was labelled {listing(missed)}, as another class was always likelier. To find such "
            "rows, go by `probabilities`, or train with `costs`.",
        )
    if classifies and test["log_loss"] > (1 + MIN_EXCESS_LOSS) * baseline["log_loss"]:
        monitor.warn(
            "poor_probabilities",
            "The probabilities are worse than the classes' plain shares: `log_loss` is "
            f"{test['log_loss']:.4g} against {baseline['log_loss']:.4g}. Do not read them as chances. Those "
            "of `auto` are calibrated.",
        )


def _warn_of_over_or_underfit(
    model: Model, runtime: Runtime, train: Rows, metrics: Metrics, monitor: Monitor, automatic: bool
) -> None:
    entry, classifies = model.entry, isinstance(train.target.task, Classification)
    name = "accuracy" if classifies else "rmse"
    advice = partial(_advice, entry, Size(1000, 10, 2 if classifies else 0), automatic=automatic)
    own = f"`{name}` is {metrics.train[name]:.3g} on the training rows"
    unseen = metrics.test or metrics.validation
    # A forest's trees are meant to learn their rows by heart, and so are those that validation preferred.
    # An encoder's hundreds of features separate any few rows, also at the penalty that validates best.
    memorises = any(
        part.entry.name == "random_forest" or (automatic and (part.entry.feature_spec.trees or part.embedder))
        for part in parts_of(model)
    )
    if _misses_a_pattern(model, runtime, train):
        cures = [] if entry.feature_spec.convolves else ["`preprocess.polynomial`"]
        monitor.warn(
            "underfit",
            f"The model underfits: {own} themselves, and similar rows have similar errors, so it misses a "
            f"pattern. {advice([*cures, 'another algorithm'], stiffer=False)}",
        )
    elif unseen and not memorises and _overfits(metrics.train, unseen):
        later = " Or the latest rows may differ from the earlier ones." if train.splitter.ordered else ""
        monitor.warn(
            "overfit",
            f"The model overfits: it does much better on the rows that it learned from than on new ones. "
            f"{own} and {unseen[name]:.3g} {'on the test rows' if metrics.test else 'in validation'}. "
            f"{advice(['more rows', 'fewer features'], stiffer=True)}{later}",
        )
    elif _learned_little(metrics.train):
        monitor.warn(
            "underfit",
            f"The model underfits, or the columns say little about the target: {own} themselves, hardly "
            "better than one answer for all. "
            + advice(["other columns", "another algorithm"], stiffer=False),
        )


def _advice(entry: Algorithm, size: Size, cures: list[str], *, stiffer: bool, automatic: bool) -> str:
    """What to try. A search space runs from stiff to flexible, so it shows which way to turn."""
    turns = [
        f"{'a lower' if (values[0] < values[-1]) == stiffer else 'a higher'} `params.{name}`"
        for name, values in entry.search_space(size).items()
        if all(type(value) in (int, float) for value in values) and (stiffer or getattr(entry, name) != 0)
    ]
    if turns and automatic:  # `auto` itself takes none of its winner's parameters
        turns = [f"`algorithm` {entry.name} with {' or '.join(turns)}"]
    elif turns:
        turns.append("`tune: {}`")
    *others, last = cures + turns
    return f"Try {', '.join(others)} or {last}." if others else f"Try {last}."


def _overfits(train: Scores, unseen: Scores) -> bool:
    """Whether the training metrics are better than those on unseen rows, by a large and significant gap."""
    if "accuracy" in train:
        # No stiffer model would find a class that training lacked.
        known = sum(each["rows"] for each in unseen.get("per_class", {"": unseen}).values())
        if not known:
            return False
        accuracy = min(1, unseen["accuracy"] * unseen["rows"] / known)
        right = (train["accuracy"] + accuracy) / 2
        error = math.sqrt(
            right * (1 - right) * (1 / counted_rows(train) + unseen["rows"] / counted_rows(unseen) / known)
        )
        return bool(train["accuracy"] - accuracy > max(MIN_GAP, Z_99 * error))
    if unseen["r2"] is None or unseen["r2"] == 1:
        return False
    variance = unseen["rmse"] ** 2 / (1 - unseen["r2"])
    # By the absolute errors, which one stray row sways less. Normal ones vary by 0.76 of their mean.
    by_chance = Z_99 * 0.76 * math.sqrt(1 / counted_rows(train) + 1 / counted_rows(unseen))
    return bool(
        unseen["mae"] > train["mae"] * (1 + max(by_chance, 0.4))
        and unseen["rmse"] ** 2 - train["rmse"] ** 2 > MIN_GAP * variance
    )


def _learned_little(train: Scores) -> bool:
    if "r2" in train:
        return train["r2"] is not None and train["r2"] < LITTLE_R2
    chance = 1 / len(train["per_class"])
    # A rare class may be ranked well and yet never be the answer.
    return bool(train["balanced_accuracy"] < chance + 0.05 and (train["roc_auc"] or 0) < 0.6)


def _misses_a_pattern(model: Model, runtime: Runtime, train: Rows) -> bool:
    """Whether the predictions improve much when each is corrected by the errors of its nearest neighbours."""
    width = len(model.features.scaling.scale)
    count = min(PROBED_ROWS, int(math.sqrt(PROBE_OPERATIONS / width)), len(train))
    # Neighbours in time share errors that nothing foretells. Trees' codes and gaps have no distances.
    if count < MIN_PROBED_ROWS or train.splitter.ordered or model.entry.feature_spec.trees:
        return False
    rows = train.take(np.sort(np.random.default_rng(0).choice(len(train), count, replace=False)))
    x = model.features.transform(rows.inputs).reshape(count, -1).astype(float)
    distances = euclidean_distances(x - x.mean(axis=0), squared=True)
    units = np.arange(count) if rows.splitter.units is None else rows.splitter.units
    distances[units[:, None] == units] = np.inf
    k = round(math.sqrt(count) / 2) + 1
    near = np.argpartition(distances, k, axis=1)[:, :k]
    usable = np.isfinite(np.take_along_axis(distances, near, axis=1))
    outputs, y = runtime.run(rows.inputs), rows.target.y
    classifies = isinstance(rows.target.task, Classification)
    if classifies:
        predicted, wanted = outputs[PROBABILITIES], np.eye(len(model.classes))[y]
    else:
        predicted, wanted = outputs[PREDICTION].reshape(count, -1), y.reshape(count, -1)
    weights = rows.target.row_weights
    if getattr(model.entry, "class_weight", None):  # such a model errs towards the rare classes on purpose
        weights = weights / np.bincount(y, weights)[y]
    weights = weights / weights.mean()
    shares = usable * weights[near] / weights[near].sum(axis=1, keepdims=True)
    corrections = np.einsum("ik,ikc->ic", shares, (wanted - predicted)[near])

    def losses(found: Array) -> Array:
        if classifies:
            return np.asarray(weights * (found.argmax(axis=1) != y))
        deviations = np.where(wanted.std(axis=0) > 0, wanted.std(axis=0), 1)
        return np.asarray(weights * np.square((found - wanted) / deviations).mean(axis=1))

    before = losses(predicted)
    gains = before - losses(predicted + corrections)
    least = max(MIN_GAIN, MIN_RELATIVE_GAIN * before.mean(), Z_99 * gains.std() / math.sqrt(count))
    return bool(gains.mean() > least)
