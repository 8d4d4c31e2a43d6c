"""The trials that a search has finished: their leaderboard and, for `auto`, the best blend of them."""

import math
from typing import Any

from modelkiln.models.artifact.manifest import Scores
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.catalog.linear import LeastSquares, Logistic
from modelkiln.models.catalog.trees import GradientBoosting
from modelkiln.models.common.types import Array
from modelkiln.models.jobs.recipe import Candidate
from modelkiln.models.monitoring.metrics import METRICS, Metric
from modelkiln.training.model_selection.blending import Blend, Blender
from modelkiln.training.model_selection.budget import beats, best_of
from modelkiln.training.model_selection.cross_validation import CrossValidator, Trial
from modelkiln.training.model_selection.portfolio import PLAIN, Shape, shape_of

Kind = type[Algorithm] | tuple[type[Algorithm], ...]
LINEAR = Logistic, LeastSquares
SOLVED_R2, TRUSTED_ROWS = 0.9999, 300
SHOWN_COMBINATIONS = 10


class Standings:
    """Ranks trials by a smooth loss, also where the metric counts labels or ranks, and blends them by it."""

    def __init__(self, folds: CrossValidator, *, least_members: int) -> None:
        self._folds, self._least_members = folds, least_members
        smooth = METRICS["log_loss" if folds.task.classes else "rmse"]
        self._metric = folds.metric if folds.metric.name == "mae" else smooth
        self.trials: list[Trial] = []
        self.blend = self._unpruned = Blend({}, math.inf)

    def add(self, trials: list[Trial]) -> None:
        self.trials += [trial for trial in trials if trial.validation]
        if not self.trials:
            return
        predictions = [self.predictions(trial) for trial in self.trials]
        self._blender = Blender(self._folds.held_target, self._metric, predictions)
        self._unpruned = self._blender.greedy(list(range(len(predictions))))
        self.blend = self._blender.pruned(self._unpruned, self._least_members)
        kept = [*self.weights(self._unpruned), self.best_alone()]
        for trial in self.trials:
            if trial not in kept:  # should it return to the blend, it is fitted once more
                trial.models, trial.awaits_models = [], False

    def predictions(self, trial: Trial) -> Array:
        return trial.outputs[self._folds.task.outputs[0]]

    def weights(self, blend: Blend) -> dict[Trial, float]:
        return {self.trials[position]: weight for position, weight in blend.weights.items()}

    def blend_of(self, trials: list[Trial]) -> Blend:
        return self._blender.greedy(sorted(map(self.trials.index, trials)))

    def of(self, kind: Kind) -> list[Trial]:
        return [trial for trial in self.trials if isinstance(trial.candidate.entry, kind)]

    def members_of(self, kind: Kind) -> list[Trial]:
        """The blend's members of this kind, the heaviest first."""
        return [trial for trial in self.weights(self.blend) if isinstance(trial.candidate.entry, kind)]

    def loss(self, trial: Trial) -> float:
        return self._blender.losses[self.trials.index(trial)]

    def best(self, kind: Kind) -> Trial:
        return min(self.of(kind), key=self.loss)

    def best_loss(self, kind: Kind, shape: Shape = PLAIN) -> float:
        """The least loss of this kind of model with at least this shape; infinite if there is none."""
        shaped = (trial for trial in self.of(kind) if shape <= shape_of(trial.candidate))
        return min(map(self.loss, shaped), default=math.inf)

    def best_shape(self, kind: Kind) -> Shape:
        return shape_of(self.best(kind).candidate) if self.of(kind) else PLAIN

    def is_gain(self, loss: float, before: float) -> bool:
        """Whether a loss is lower than another by enough to be worth a larger model."""
        return bool(self.trials) and loss + self._blender.price(loss) < before

    def best_alone(self) -> Trial:
        """The best trial by the metric. A linear model, or else a kernel, wins unless it is really behind."""
        best, metric = best_of(sorted(self.trials, key=self.loss)), self._folds.metric
        goes_by_loss = metric is self._metric or metric.name == "r2"
        for kind in LINEAR, KernelMethod:
            is_close = self.of(kind) and not self.is_gain(self.loss(best), self.best_loss(kind))
            if is_close and (goes_by_loss or not beats(best, self.best(kind))):
                return self.best(kind)
        return best

    @property
    def linear_model_suffices(self) -> bool:
        """Whether other kinds of model have been tried, and add nothing."""
        return bool(self.of(GradientBoosting)) and not self.is_gain(
            self._unpruned.loss, self.best_loss(LINEAR)
        )

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to gain: the best model makes no error out of fold."""
        if len(self.trials) < self._least_members:
            return False
        best = self.best_alone()
        # Trees can be right on a few rows by a hair, where a smooth model would leave a margin.
        if best.candidate.entry.feature_spec.trees and len(self._folds.held) < TRUSTED_ROWS:
            return False
        scores = best.validation or {}
        return scores.get("accuracy") == 1 or (scores.get("r2") or 0) >= SOLVED_R2


def best_of_each_algorithm(trials: list[Trial], metric: Metric) -> list[Scores]:
    """The leaderboard of `auto`."""
    by_algorithm: dict[str, list[Trial]] = {}
    for trial in trials:
        if trial.validation or trial.error:
            by_algorithm.setdefault(trial.candidate.entry.name, []).append(trial)
    ranked = sorted(by_algorithm.values(), key=lambda alike: -best_of(alike).objective)
    return [leaderboard_row(best_of(alike), metric, len(alike)) for alike in ranked]


def best_combinations(trials: list[Trial], metric: Metric) -> list[Scores]:
    """The leaderboard of `tune`."""
    ranked = sorted((trial for trial in trials if trial.validation), key=lambda trial: -trial.objective)
    return [leaderboard_row(trial, metric, 1) for trial in ranked[:SHOWN_COMBINATIONS]]


def leaderboard_row(trial: Trial, metric: Metric, trials: int) -> Scores:
    return scored(trial, metric) | {"trials": trials}


def scored(trial: Trial, metric: Metric) -> Scores:
    return as_request(trial.candidate) | {metric.name: trial.validation and trial.validation[metric.name]}


def as_request(candidate: Candidate) -> dict[str, Any]:
    """A candidate as the fields of `/train` that ask for it."""
    fields = {"algorithm": candidate.entry.name, "params": candidate.entry.model_dump(exclude_defaults=True)}
    steps = candidate.preprocess.model_dump(exclude_defaults=True)
    return fields | {"preprocess": steps} if steps else fields
