"""`params.self_training`: any classifier learns from unlabelled rows, by adopting its own surest answers.

Each round labels all of them afresh, keeps a growing share of each class and fits from scratch
(curriculum labelling, Cascante-Bonilla et al. 2021). A share, unlike a threshold on the probability, suits
a classifier that is too sure and one that is too timid alike.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from modelkiln.models.artifact.manifest import PROBABILITIES
from modelkiln.models.common.types import Array
from modelkiln.training.core.contract import Fit, TrainingSet

ADOPTED_SHARES = 0, 0.25, 0.5, 0.75, 0.9


def self_train(train: Callable[[TrainingSet], Fit], data: TrainingSet) -> Fit:
    """Fit round by round. `data.x` has the labelled rows first, and then those that have no target."""
    labelled, monitor = len(data.y), data.monitor
    unlabelled = len(data.x) - labelled
    fit, rows, y = None, np.arange(labelled), data.y
    for done, share in enumerate(ADOPTED_SHARES):
        if fit:
            probabilities = fit.reference(data.x[labelled:])[PROBABILITIES]
            adopted = _most_confident(probabilities, share)
            rows = np.r_[:labelled, labelled + adopted]
            y = np.r_[data.y, probabilities[adopted].argmax(axis=1)]
        monitor.progress(done / len(ADOPTED_SHARES), "self-training")
        own = monitor.aside()
        weights = None if data.weights is None else np.pad(data.weights, (0, len(y) - labelled), "mean")
        target, splitter = replace(data.target, y=y, weights=weights), data.splitter.take(rows)
        latest = train(replace(data, x=data.x[rows], target=target, splitter=splitter, monitor=own))
        if not (fit and own.was_cut_short):
            fit, kept = latest, own
            fit.details["self_training"] = {"unlabelled": unlabelled, "adopted": len(rows) - labelled}
        if share < ADOPTED_SHARES[-1] and monitor.out_of_time():
            break
    assert fit is not None
    monitor.adopt(kept)
    return fit


def _most_confident(probabilities: Array, share: float) -> Array:
    """The most confident share of the rows that each class was given."""
    # The runner-up still tells rows apart when the best probability has rounded to 1.
    ranked = np.argsort(np.partition(probabilities, -2, axis=1)[:, -2], kind="stable")
    labels = probabilities.argmax(axis=1)[ranked]
    by_class = (ranked[labels == label] for label in np.unique(labels))
    return np.sort(np.concatenate([rows[: round(share * len(rows))] for rows in by_class]))
