"""Chooses the members of an ensemble, and their weights, by their out-of-fold predictions."""

import math
from typing import NamedTuple

import numpy as np

from modelkiln.models.common.types import Array
from modelkiln.models.jobs.task import Target
from modelkiln.models.monitoring.metrics import Metric

STEPS = 25  # so the weights are multiples of 4%
MAX_VALUES = 50_000  # of one model's predictions: a few weights need no more
MIN_GAIN = 0.001  # of the loss, for each member after the first


class Blend(NamedTuple):
    weights: dict[int, float]
    """By the model's position, the heaviest first."""
    loss: float


class Blender:
    """Finds the weighted mean of some models' predictions that has the least loss on these rows."""

    def __init__(self, target: Target, loss: Metric, predictions: list[Array]) -> None:
        """Of equal `predictions`, the first wins."""
        rows = slice(None, None, math.ceil(predictions[0].size / MAX_VALUES))
        self._target, self._metric = target.take(rows), loss
        self._predictions = [each[rows] for each in predictions]
        self.losses = [self._loss(each) for each in self._predictions]

    def _loss(self, predictions: Array) -> float:
        loss = self._metric.function(self._target.y, predictions, self._target.weights)
        return math.inf if loss is None or math.isnan(loss) else loss

    def price(self, loss: float, luck: float = 1) -> float:
        """How far a further member has to lower this loss to be worth having.

        On few rows that is what a further parameter gains by luck: a unit of log-likelihood (Akaike).
        """
        by_luck = luck * (1 if self._metric.needs_probabilities else loss) / len(self._target)
        return max(MIN_GAIN * loss, by_luck)

    def pruned(self, blend: Blend, least: int = 1) -> Blend:
        """The blend without each member that is not worth its price, down to `least` members."""
        while len(blend.weights) > least:
            options = [self.greedy(sorted(blend.weights.keys() - {member})) for member in blend.weights]
            smaller = min(options, key=lambda option: option.loss)
            saved = len(blend.weights) - len(smaller.weights)
            # Once there is an ensemble anyway, a member is likelier to help than to fit noise.
            price = self.price(blend.loss, luck=1 if len(smaller.weights) == 1 else 0.5)
            if len(smaller.weights) < least or smaller.loss > blend.loss + saved * price:
                break
            blend = smaller
        return blend

    def greedy(self, allowed: list[int]) -> Blend:
        """Forward selection with replacement (Caruana and others, 2004), to the step of least loss."""
        total, counts = np.zeros_like(self._predictions[0]), dict.fromkeys(allowed, 0)
        best = Blend({allowed[0]: 1}, math.inf)
        for step in range(1, STEPS + 1):
            loss, chosen = min((self._loss((total + self._predictions[i]) / step), i) for i in allowed)
            total += self._predictions[chosen]
            counts[chosen] += 1
            if loss < best.loss:
                heaviest_first = sorted(allowed, key=lambda i: -counts[i])
                best = Blend({i: counts[i] / step for i in heaviest_first if counts[i]}, loss)
        return best
