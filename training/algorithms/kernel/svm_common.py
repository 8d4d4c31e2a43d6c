"""What the exact and the approximate support vector machines share."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from modelkiln.models.catalog.kernels import Svm
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import label_text
from modelkiln.models.common.types import Array
from modelkiln.training.algorithms.shared.details import coefficients, one_or_named
from modelkiln.training.algorithms.shared.solving import warn_not_converged
from modelkiln.training.core.contract import TrainingSet
from modelkiln.training.graph.one_vs_one import tally

MAX_DESCRIBED_CLASSES = 50  # there is a plane for each pair, and every copy of the manifest would hold them
CHUNK_DECISIONS = 2_000_000


def one_vs_one_scores(decision_function: Callable[[Array], Array], x: Array, classes: int) -> Array:
    """Score rows by one-vs-one voting, in chunks, as a row has a decision for each pair of classes."""
    if classes == 2:
        return decision_function(x).ravel()
    rows = max(1, 2 * CHUNK_DECISIONS // classes**2)
    return np.vstack([tally(decision_function(x[i : i + rows]), classes) for i in range(0, len(x), rows)])


def scaled_epsilon(params: Svm, data: TrainingSet) -> float:
    """Return epsilon for a standardised target, the only kind that C and the solvers' tolerances suit."""
    return 0.1 if params.epsilon is None else float(params.epsilon / (data.target.deviation or 1))


def nothing_learned() -> Invalid:
    return Invalid("Every row lies within `params.epsilon` of a constant, so nothing was learned. Lower it.")


def details(
    data: TrainingSet, support_vectors: int, planes: tuple[Array, Array] | None, *, converged: bool
) -> dict[str, Any]:
    """Describe a fitted SVM. `planes` are a linear one's normals and biases, for each pair of classes."""
    if not converged:
        warn_not_converged(data, "Lower `params.C`, or scale the columns.")
    summary = {
        "n_support_vectors": support_vectors,
        "loo_error_bound": support_vectors / len(data.x),
        "converged": converged,
    }
    if planes is None or len(data.classes) > MAX_DESCRIBED_CLASSES:
        return summary
    names = [" vs ".join(map(label_text, pair)) for pair in combinations(data.classes, 2)]
    lengths = np.hypot.reduce(data.features.in_own_units(*planes).slopes, axis=1, initial=0)
    has_margin = data.task.name == "classification"
    margins = [1 / length if length and has_margin else None for length in lengths.tolist()]
    return summary | coefficients(data, *planes, names) | {"margin": one_or_named(margins, names)}
