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
        self.targets = torch.tensor(data.y, dtype=torch.int64)
        weights = data.class_weights(class_weight)
        self._weights = torch.tensor(weights / weights[data.y].mean(), dtype=torch.float32)
        self.portable: dict[str, float] = {}

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        # torch's own mean divides by the batch's weights, which would undo them in a batch of one class.
        weights = self._weights.to(logits.device)
        return nn.functional.cross_entropy(logits, targets, weights, reduction="sum") / len(targets)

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
    """A network's one output as the standardised target. Undoing that takes float64: offsets can be large."""

    outputs = 1

    def __init__(self, data: TrainingSet) -> None:
        self._mean, self._scale = float(data.y.mean()), float(data.y.std()) or 1.0
        self.targets = torch.tensor((data.y - self._mean) / self._scale, dtype=torch.float32)
        self.portable = {"target_mean": self._mean, "target_scale": self._scale}

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(outputs[:, 0], targets)

    def clip(self, outputs: Tensor) -> Tensor:
        """Keep outputs within the targets' range, so that one outlier does not decide when to stop."""
        return outputs.clamp(*self.targets.aminmax())

    def predict(self, outputs: Tensor) -> Batch:
        return {PREDICTION: outputs[:, 0].double().numpy() * self._scale + self._mean}

    def build(self, graph: Graph, outputs: Value) -> Tensors:
        standard = graph.cast(graph.reshape_rows(outputs), np.float64)
        stretched = graph.op.Mul(standard, graph.constant(self._scale))
        return {PREDICTION: graph.op.Add(stretched, graph.constant(self._mean))}

    def estimator(self, weights: Array, biases: Array) -> Any:
        bias = biases[0] * self._scale + self._mean
        return with_weights(LinearRegression(), weights[:, 0] * self._scale, bias)


Objective = CrossEntropy | SquaredError


def objective_of(data: TrainingSet, class_weight: ClassWeight) -> Objective:
    return SquaredError(data) if data.task.name == "regression" else CrossEntropy(data, class_weight)
