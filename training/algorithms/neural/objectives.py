"""A network's objective for each task: its loss, and the step from its last layer to the model's outputs."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LinearRegression
from torch import Tensor, nn

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES
from modelkiln.models.catalog.base import ClassWeight
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.core.estimators import linear_classifier, with_weights
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import softmax_head


class CrossEntropy:
    """A network's outputs as the logits of classes."""

    def __init__(self, data: TrainingSet, class_weight: ClassWeight) -> None:
        self.outputs = len(data.classes)
        self._y = torch.tensor(data.y, dtype=torch.int64)
        self._weights = _with_mean_one(data.class_weights(class_weight)[data.y] * data.target.row_weights)
        self.portable: dict[str, Any] = {}

    def loss(self, logits: Tensor, rows: Tensor | slice) -> Tensor:
        """The mean loss of the outputs for the rows at these positions."""
        losses = nn.functional.cross_entropy(logits, self._y[rows].to(logits.device), reduction="none")
        return (losses * self._weights[rows].to(logits.device)).mean()

    def clip(self, logits: Tensor) -> Tensor:
        return logits

    def predict(self, logits: Tensor) -> Batch:
        logits = logits.double()
        scores = logits[:, 1] - logits[:, 0] if self.outputs == 2 else logits
        return {PROBABILITIES: logits.softmax(dim=1).numpy(), SCORES: scores.numpy()}

    def build(self, graph: Graph, logits: Value) -> Tensors:
        if self.outputs == 2:
            logits = graph.op.MatMul(graph.cast(logits, np.float64), graph.constant([-1, 1]))
        return softmax_head(graph, logits)

    def estimator(self, weights: Array, biases: Array) -> Any:
        """Return a last layer, (inputs, outputs), as a stock estimator."""
        return linear_classifier(weights.T, biases)


class SquaredError:
    """A network's outputs as the standardised targets. Undoing that takes float64: offsets can be large."""

    def __init__(self, data: TrainingSet) -> None:
        target, deviation = data.target, data.target.deviation
        self.outputs, self._shape = len(target.columns()), target.y.shape[1:]
        self._mean, self._scale = target.mean, np.where(deviation > 0, deviation, 1.0)
        standard = (target.y - self._mean) / self._scale
        self._y = torch.tensor(standard.reshape(-1, self.outputs), dtype=torch.float32)
        self._weights = _with_mean_one(target.row_weights)
        self.portable = {"target_mean": self._mean.tolist(), "target_scale": self._scale.tolist()}

    def loss(self, outputs: Tensor, rows: Tensor | slice) -> Tensor:
        squares = (outputs - self._y[rows].to(outputs.device)).square().mean(dim=1)
        return (squares * self._weights[rows].to(outputs.device)).mean()

    def clip(self, outputs: Tensor) -> Tensor:
        """Keep outputs within the targets' range, so that one outlier does not decide when to stop."""
        return outputs.clamp(*self._y.aminmax(dim=0))

    def predict(self, outputs: Tensor) -> Batch:
        return {PREDICTION: outputs.double().numpy().reshape(-1, *self._shape) * self._scale + self._mean}

    def build(self, graph: Graph, outputs: Value) -> Tensors:
        standard = graph.cast(graph.reshape_rows(outputs, *self._shape), np.float64)
        stretched = graph.op.Mul(standard, graph.constant(self._scale))
        return {PREDICTION: graph.op.Add(stretched, graph.constant(self._mean))}

    def estimator(self, weights: Array, biases: Array) -> Any:
        slopes = (weights * self._scale).T.reshape(*self._shape, -1)
        return with_weights(
            LinearRegression(), slopes, biases.reshape(self._shape) * self._scale + self._mean
        )


def _with_mean_one(weights: Array) -> Tensor:
    """The rows' weights in the loss. Scaling them in each batch would undo them in a batch of light rows."""
    return torch.tensor(weights / weights.mean(), dtype=torch.float32)


Objective = CrossEntropy | SquaredError


def objective_of(data: TrainingSet, class_weight: ClassWeight) -> Objective:
    return SquaredError(data) if data.task.name == "regression" else CrossEntropy(data, class_weight)
