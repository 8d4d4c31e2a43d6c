"""What a trainer gets and what it gives back: `train(params, data) -> Fit`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.catalog.base import ClassWeight
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import check_class_names, for_each_class
from modelkiln.models.common.types import Array, Batch, Label
from modelkiln.models.common.weights import Weights
from modelkiln.models.jobs.task import Target, Task
from modelkiln.models.pretrained.listing import UsedEncoder
from modelkiln.training.core.job_spec import BaseVersion
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.splits import Splitter
from modelkiln.training.features.base import Features
from modelkiln.training.graph import Tensors
from modelkiln.training.pretrained.pictures import VisionTransformer

Base = VisionTransformer | BaseVersion
"""A network that has been trained before."""


class HeldOut(NamedTuple):
    """A fold's held-out rows, preprocessed like its training rows."""

    x: Array
    target: Target


@dataclass
class TrainingSet:
    """The rows that a trainer learns from, and the settings of the fit."""

    x: Array
    """The preprocessed rows: (n, features) in float64, or (n, h, w, c) in float32 for a convolution."""
    target: Target
    signature: Signature
    features: Features
    seed: int
    device: str
    """`cpu` or `cuda`."""
    monitor: Monitor
    splitter: Splitter
    """What a trainer holds rows out with, so that groups and time order are respected."""
    labels_only: bool = False
    """Whether calibrating can be skipped: nobody reads the probabilities, or they are calibrated later."""
    validation: HeldOut | None = None
    """Rows to stop early by. A trainer that gets them holds out none of `x`."""
    log_target: bool = False
    """Whether `run_trainer` hands the trainer the logarithm of the target."""
    base: Base | None = None
    """What `fine_tune` starts from."""

    @property
    def y(self) -> Array:
        """Indexes into `classes`, or a regression's target in its own units; zeros where there is none.

        It is (n, targets) only for an entry with `joint_targets`.
        """
        return self.target.y

    @property
    def weights(self) -> Weights:
        """How many rows each row counts as, like `sample_weight`. None unless the entry `weighs_rows`."""
        return self.target.weights

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def classes(self) -> list[Label]:
        """Empty unless the model classifies or is conditional."""
        return self.task.classes

    def class_weights(self, asked: ClassWeight) -> Array:
        """A weight for each class."""
        if asked == "balanced":
            shares = self.target.class_shares
            return np.asarray(1 / (len(shares) * np.where(shares > 0, shares, 1 / len(self.y))))
        weights = asked or {}
        check_class_names(weights, self.classes, "params.class_weight")
        return np.array(for_each_class(weights, self.classes), float)


Builder = Callable[..., Tensors]


@dataclass
class Fit:
    """A fitted model from preprocessed features to outputs, which are named as in `manifest`:

    - classification: `probabilities` (n, classes), and `scores`, (n,) for two classes or else (n, classes);
    - regression: `prediction`, shaped like `y` and in its units;
    - projection: `projection` and perhaps `reconstruction`, which is shaped like `x`;
    - clustering: `scores` (n,), low for outliers, and `probabilities` or else `prediction` (n,) in int64;
    - generation: `sample`, shaped like `x`, from `noise` and, if there are classes, `label` in place of `x`.
    """

    reference: Callable[..., Batch]
    """`reference(x)`: the fitted model's own outputs, with which the graph must agree."""
    builders: Sequence[Builder]
    """`build(graph, x)`: the same in ONNX operators. The first builder that agrees is published."""
    portable: Any
    """For the pickle: a fitted stock scikit-learn estimator, or else a dict of plain arrays and values."""
    details: dict[str, Any] = field(default_factory=dict)
    noise: int = 0
    """The width of the standard normal noise that a generator takes."""
    clips: bool = True
    """Whether a generator's numbers can overshoot the training range, and so be clipped to its ends."""
    tolerance: float = 1e-4
    """How far the graph may be from the reference, as a share of each output's spread."""
    allowed_flips: float = 0
    """The share of rows that may exceed it, because rounding tipped a vote or a choice of category."""
    row_seconds: float = 0
    """Roughly what a row costs a slow graph on one core, which bounds the rows that are reconstructed to
    check and measure it. It is an estimate, since a measured time would make the metrics vary."""
    clusters: list[float] | None = None
    """The share of the rows in each cluster that was found. They become the model's classes, from 0."""
    sampler: "Fit | None" = None
    """The generator of a model that also has another operation."""
    encoder: UsedEncoder | None = None
    """The pretrained encoder that it was trained from."""

    @property
    def generator(self) -> "Fit | None":
        """The fit that draws samples: this one, its `sampler`, or none."""
        return self if self.noise else self.sampler


def diverged(rate: float) -> Invalid:
    """The error for a loss that grew without bound at this learning rate."""
    return Invalid(
        f"The fit diverged: its loss grew without bound at a `learning_rate` of {rate:g}. "
        "Lower `params.learning_rate`, or leave it out.",
        code="diverged",
    )
