"""The tasks, each with its outputs, metrics, baseline and calibration, and the target that rows carry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES, Metrics, Scores
from modelkiln.models.common.labels import Costs, choose_classes, label_text
from modelkiln.models.common.types import Array, Batch, Label, TaskName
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


@dataclass(frozen=True)
class Task:
    """What a model is asked to do. Projection and generation predict nothing, and use this class itself."""

    name: TaskName
    classes: list[Label]
    """The labels that a classifier predicts, or on which a generator is conditioned."""

    supervised: ClassVar[bool] = False
    default_metric: ClassVar[Metric | None] = None
    outputs: ClassVar[list[str]] = []
    """The graph's outputs that `evaluate` reads."""

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in METRICS.values() if metric.task == self.name]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        """Every metric of a model's outputs for these rows."""
        return {"rows": len(target)}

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
        y, probabilities = target.y, outputs[PROBABILITIES]
        predicted = choose_classes(probabilities, costs)
        scores: Scores = {"rows": len(y)}
        for metric in self.metrics:
            scores[metric.name] = metric.function(
                y, probabilities if metric.needs_probabilities else predicted
            )
        actual, called, correct = class_counts(y, predicted, len(self.classes))
        scores["per_class"] = {
            label_text(label): {
                "precision": float(correct[i] / called[i]) if called[i] else None,
                "recall": float(correct[i] / actual[i]) if actual[i] else None,
                "rows": int(actual[i]),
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
        return Skill(2 * test["roc_auc"] - 1, 2 * math.sqrt(sum(variances)) / len(compared))

    def calibrate(self, target: "Target", outputs: Batch) -> Calibration | None:
        return Calibration.of(outputs[PROBABILITIES], target.y)


class Regression(Task):
    """Predicts a number for each row."""

    supervised = True
    default_metric = METRICS["rmse"]
    outputs: ClassVar = [PREDICTION]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        scores: Scores = {"rows": len(target)}
        return scores | {
            metric.name: metric.function(target.y, outputs[PREDICTION]) for metric in self.metrics
        }

    def baseline(self, train: "Target", test: "Target") -> Scores:
        return self.evaluate(test, {PREDICTION: np.full(len(test), train.y.mean())})

    def skill(self, metrics: Metrics) -> Skill | None:
        """The correlation that the error implies."""
        test, baseline = metrics.test, metrics.baseline
        if not test or not baseline or not baseline["rmse"]:
            return None
        unexplained = min(test["rmse"] / baseline["rmse"], 1) ** 2
        return Skill(math.sqrt(1 - unexplained), 1 / math.sqrt(test["rows"]))

    def calibrate(self, target: "Target", outputs: Batch) -> Calibration | None:
        return Calibration.of(outputs[PREDICTION], target.y)


class Clustering(Task):
    """Finds groups of rows, and scores how well each row fits them."""

    outputs: ClassVar = [SCORES]

    def evaluate(self, target: "Target", outputs: Batch, costs: Costs = None) -> Scores:
        return {"rows": len(target), "mean_score": float(outputs[SCORES].mean())}


def make_task(name: TaskName, classes: Sequence[Label] | None = None) -> Task:
    """The task that a plan or a manifest names."""
    kinds = {"classification": Classification, "regression": Regression, "clustering": Clustering}
    return kinds.get(name, Task)(name, list(classes or ()))


@dataclass(frozen=True)
class Target:
    """The truth for some rows, and the task that says how to read it."""

    task: Task
    y: Array
    """Indexes into the task's classes, or a regression's values; zeros where there is no target column.
    A class that the task lacks has the index `len(task.classes)`."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Array) -> "Target":
        return replace(self, y=self.y[rows])

    def followed_by(self, other: "Target") -> "Target":
        return replace(self, y=np.r_[self.y, other.y])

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
        return np.asarray(np.bincount(self.y, minlength=len(self.task.classes)) / len(self))

    def evaluate(self, outputs: Batch, costs: Costs = None) -> Scores:
        """Every metric of the task, for a model's outputs on these rows."""
        return self.task.evaluate(self, outputs, costs)
