"""What the two kinds of tree model share."""

from collections import defaultdict

from modelkiln.models.catalog.base import ClassWeight, Size
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.features.base import Features


def size_of(data: TrainingSet) -> Size:
    return Size(len(data.x), data.x.shape[1], len(data.classes))


def row_weights(data: TrainingSet, class_weight: ClassWeight, target: Target) -> Weights:
    """Each row's own weight times its class's, with a mean of 1, so that no penalty depends on their unit."""
    weights = target.weights
    if class_weight:
        weights = target.row_weights * data.class_weights(class_weight)[target.y]
    return None if weights is None else weights / weights.mean()


def allowed_flips(features: Features) -> float:
    """The share of rows that may take another branch in the graph.

    A feature that mixes columns can differ in its last bit there, and a threshold can lie in that gap.
    """
    return 0.01 if any(feature.column is None for feature in features.layout) else 0


def importances(features: Features, gains: Array) -> dict[str, float] | None:
    """Each column's share of the loss that all the splits removed, the largest first; None for pixels."""
    if not features.layout:
        return None
    shares: dict[str, float] = defaultdict(float)
    for feature, share in zip(features.layout, (gains / (gains.sum() or 1)).tolist(), strict=True):
        shares[feature.column or feature.name] += share
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
