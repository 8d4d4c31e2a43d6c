"""The tasks, each with its outputs, metrics, baseline and calibration, and the target that rows carry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import ERROR_SCALE, PREDICTION, PROBABILITIES, SCORES, Metrics, Scores
from modelkiln.models.common.labels import Costs, choose_classes, label_text
from modelkiln.models.common.types import Array, Batch, Label, TaskName
from modelkiln.models.common.weights import Weights, deviation, effective_rows, mean, take_weights
from modelkiln.models.monitoring.metrics import METRICS, Metric, class_counts

Z_95 = 1.645  # standard errors: chance stays below this 19 times in 20
STRONG_SKILL = 0.7  # it counts even on a handful of rows


class Skill(NamedTuple):
    """How far a model's test metrics are above its baseline's."""

    value: float
    """0 for predictions that are unrelated to the target, and 1 for perfect ones."""
    standard_error: float
    """Of the value, for unrelated predictions."""

    @property
    def beats_baseline(self) -> bool:
        return self.value >= min(Z_95 * self.standard_error, STRONG_SKILL)


def counted_rows(scores: Scores) -> float:
    """The number of rows that sets how certain these metrics are. Unequal weights lower it."""
    return float(scores["effective_rows" if "effective_rows" in scores else "rows"])


@dataclass(frozen=True)
class Task:
    """What a model is asked to do. Projection and generation predict nothing, and use this class itself."""

    name: TaskName
    classes: list[Label]
    """The labels that a classifier predicts, or on which a generator is conditioned."""
    targets: list[str] = field(default_factory=list)
    """The columns that a regression predicts, if there are several."""

    supervised: ClassVar[bool] = False
    default_metric: ClassVar[Metric | None] = None
    outputs: ClassVar[list[str]] = []
    """The graph's outputs that `evaluate` reads."""

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in METRICS.values() if metric.task == self.name]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        """Every metric of a model's outputs for these rows."""
        if target.weights is None:
            return {"rows": len(target)}
        return {"rows": len(target), "effective_rows": round(effective_rows(target.weights), 1)}

    def baseline(self, train: "Target", test: "Target") -> Scores | None:
        """The test metrics of one prediction for all rows, chosen on the training rows."""
        return None

    def skill(self, metrics: Metrics) -> Skill | None:
        """The lead over the baseline; None where there are no test rows, or all of them are alike."""
        return None

    def calibrate(self, target: "Target", outputs: Batch) -> Calibration | None:
        """The conformal calibration for intervals or sets, from the outputs for held-out rows."""
        return None


class Classification(Task):
    """Predicts each row's class, and the probability of every class."""

    supervised = True
    default_metric = METRICS["log_loss"]
    outputs: ClassVar = [PROBABILITIES]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        if PROBABILITIES not in outputs:  # an imported classifier may give labels alone
            indexes = {label: index for index, label in enumerate(self.classes)}
            predicted = np.array([indexes[label] for label in outputs[PREDICTION].ravel().tolist()])
            return self.evaluate_labels(target, predicted, None)
        probabilities = outputs[PROBABILITIES]
        return self.evaluate_labels(target, choose_classes(probabilities, costs), probabilities)

    def evaluate_labels(self, target: "Target", predicted: Array, probabilities: Array | None) -> Scores:
        """Every metric, for labels that are chosen already. Without `probabilities`, some are None."""
        y, scores = target.y, super().evaluate(target, {})
        for metric in self.metrics:
            judged = probabilities if metric.needs_probabilities else predicted
            scores[metric.name] = None if judged is None else metric.function(y, judged, target.weights)
        actual, called, correct = class_counts(y, predicted, len(self.classes), target.weights)
        rows = np.bincount(y, minlength=len(self.classes))
        scores["per_class"] = {
            label_text(label): {
                "precision": float(correct[i] / called[i]) if called[i] else None,
                "recall": float(correct[i] / actual[i]) if actual[i] else None,
                "rows": int(rows[i]),
            }
            for i, label in enumerate(self.classes)
        }
        return scores

    def baseline(self, train: "Target", test: "Target") -> Scores:
        return self.evaluate(test, {PROBABILITIES: np.tile(train.class_shares, (len(test), 1))})

    def skill(self, metrics: Metrics) -> Skill | None:
        """The Gini coefficient. It goes by ranks, as a model can rank a rare class well and never name it."""
        test = metrics.test
        if not test or not metrics.baseline or test["roc_auc"] is None:
            return None
        rows, counts = test["rows"], [each["rows"] for each in test["per_class"].values()]
        compared = [count for count in (counts[1:] if len(counts) == 2 else counts) if 0 < count < rows]
        # The variance of each class's area under the ROC curve (Mann and Whitney, 1947).
        variances = [(rows + 1) / (12 * count * (rows - count)) for count in compared]
        variance = sum(variances) * rows / counted_rows(test)
        return Skill(2 * test["roc_auc"] - 1, 2 * math.sqrt(variance) / len(compared))

    def calibrate(self, target: "Target", outputs: Batch) -> Calibration | None:
        if PROBABILITIES not in outputs:
            return None
        return Calibration.of(outputs[PROBABILITIES], target.y, target.weights)


class Regression(Task):
    """Predicts a number for each row, or one for each of several `targets`."""

    supervised = True
    default_metric = METRICS["rmse"]
    outputs: ClassVar = [PREDICTION]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        def measure(y: Array, predicted: Array) -> Scores:
            return {metric.name: metric.function(y, predicted, target.weights) for metric in self.metrics}

        y, predicted = target.y, outputs[PREDICTION]
        scores = super().evaluate(target, outputs) | measure(y, predicted)
        if self.targets:
            scores["per_target"] = {
                name: measure(y[:, i], predicted[:, i]) for i, name in enumerate(self.targets)
            }
        return scores

    def baseline(self, train: "Target", test: "Target") -> Scores:
        return self.evaluate(test, {PREDICTION: np.full(test.y.shape, train.mean)})

    def skill(self, metrics: Metrics) -> Skill | None:
        """The correlation that the error implies."""
        test, baseline = metrics.test, metrics.baseline
        if not test or not baseline or not baseline["rmse"]:
            return None
        unexplained = min(test["rmse"] / baseline["rmse"], 1) ** 2
        return Skill(math.sqrt(1 - unexplained), 1 / math.sqrt(counted_rows(test)))

    def calibrate(self, target: "Target", outputs: Batch) -> Calibration | None:
        return Calibration.of(outputs[PREDICTION], target.y, target.weights, outputs.get(ERROR_SCALE))


class Forecasting(Task):
    """Predicts the next values of series. A row is one time of one forecast."""

    default_metric = METRICS["mase"]
    outputs: ClassVar = [PREDICTION]

    @property
    def metrics(self) -> list[Metric]:
        return [METRICS["mase"], METRICS["rmse"], METRICS["mae"]]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        """MASE (Hyndman and Koehler, 2006) leaves out the series that had never changed."""
        assert target.scales is not None
        y, predicted, scaled = target.y, outputs[PREDICTION], target.scales > 0
        scales = target.scales[scaled]
        mase, *others = self.metrics
        scores: Scores = {"rows": len(target), mase.name: None}
        if scaled.any():
            scores[mase.name] = mase.function(y[scaled] / scales, predicted[scaled] / scales, None)
        return scores | {metric.name: metric.function(y, predicted, None) for metric in others}


class Clustering(Task):
    """Finds groups of rows, and scores how well each row fits them."""

    outputs: ClassVar = [SCORES]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        mean_score = float(mean(outputs[SCORES], target.weights))
        return super().evaluate(target, outputs) | {"mean_score": mean_score}


def make_task(
    name: TaskName, classes: Sequence[Label] | None = None, targets: Sequence[str] | None = None
) -> Task:
    """The task that a plan or a manifest names."""
    kinds = {
        "classification": Classification,
        "regression": Regression,
        "clustering": Clustering,
        "forecasting": Forecasting,
    }
    return kinds.get(name, Task)(name, list(classes or ()), list(targets or ()))


@dataclass(frozen=True)
class Target:
    """The truth for some rows, and the task that says how to read it."""

    task: Task
    y: Array
    """Indexes into the task's classes, or a regression's values; zeros where there is no target column.
    A class that the task lacks has the index `len(task.classes)`. Several targets are (n, targets)."""
    weights: Weights = None
    scales: Array | None = None
    """For a forecast, the usual change of each row's series, by which MASE divides its error."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "Target":
        scales = None if self.scales is None else self.scales[rows]
        return replace(self, y=self.y[rows], weights=take_weights(self.weights, rows), scales=scales)

    def followed_by(self, other: "Target") -> "Target":
        weights = None if self.weights is None else np.r_[self.weights, other.row_weights]
        return replace(self, y=np.r_[self.y, other.y], weights=weights)

    def columns(self) -> list["Target"]:
        """Each of several targets on its own; or else this one."""
        if not self.task.targets:
            return [self]
        task = replace(self.task, targets=[])
        return [Target(task, np.ascontiguousarray(y), self.weights) for y in self.y.T]

    @property
    def row_weights(self) -> Array:
        """`weights`, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def mean(self) -> Array:
        """A regression's weighted mean: one number, or one for each target."""
        return mean(self.y, self.weights)

    @property
    def deviation(self) -> Array:
        """The standard deviation around `mean`."""
        return deviation(self.y, self.weights)

    @property
    def is_learnable(self) -> bool:
        """Whether there are two classes or more or, for a task that has none, two rows."""
        return bool(np.ptp(self.y)) if self.task.classes else len(self) > 1

    @property
    def present_classes(self) -> Array:
        """The indexes of the classes that occur among these rows."""
        return np.flatnonzero(np.bincount(self.y)) if self.task.classes else np.zeros(0, int)

    def with_only(self, classes: Array) -> "Target":
        """The same rows, for a task that knows only the classes with these indexes."""
        if len(classes) == len(self.task.classes):
            return self
        codes = np.full(len(self.task.classes), len(classes))
        codes[classes] = np.arange(len(classes))
        task = replace(self.task, classes=[self.task.classes[i] for i in classes])
        return replace(self, task=task, y=codes[self.y])

    @property
    def strata(self) -> Array:
        """The group of each row whose share a split keeps: its class, if there are classes."""
        return self.y if self.task.classes else np.zeros(len(self), int)

    @property
    def class_shares(self) -> Array:
        counts = np.bincount(self.y, self.weights, len(self.task.classes))
        return np.asarray(counts / counts.sum())

    def evaluate(self, outputs: Batch, costs: Costs = None) -> Scores:
        """Every metric of the task, for a model's outputs on these rows."""
        return self.task.evaluate(self, outputs, costs)
