"""Dictionary learning (Mairal et al. 2009) and sparse coding."""

from typing import Any

import numpy as np
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.pipeline import make_pipeline

from modelkiln.models.artifact.manifest import PROJECTION, RECONSTRUCTION
from modelkiln.models.catalog.projections import Dictionary
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch
from modelkiln.training.algorithms.shared.details import by_name
from modelkiln.training.algorithms.shared.solving import POOLS, sample_rows
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.features.scaling import Scaling
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.graph.affine import affine
from modelkiln.training.graph.solvers import lasso

BATCH_ROWS, EVALUATED_ROWS = 256, 1000
LEARNING_SWEEPS, CODING_SWEEPS = 30, 100_000  # of coordinate descent: rough codes teach the same atoms


def train(params: Dictionary, data: TrainingSet) -> Fit:
    x = data.x
    if not np.ptp(x, axis=0).any():
        raise Invalid("All training rows are the same, so there is no atom to learn.")
    # One scale for all features, so that the penalties mean the same in any units.
    scaling = Scaling(x.mean(axis=0), np.full(x.shape[1], np.sqrt(x.var(axis=0).mean())))
    with POOLS.limit(limits=1):  # rows are coded one by one
        learner = _learn_atoms(params, data, scaling)
    atoms = learner.components_
    coder = make_pipeline(scaling.scaler(), learner)
    codes = coder.transform(x[sample_rows(len(x), EVALUATED_ROWS, data.seed)])
    if not codes.any():
        raise Invalid("Every code is zero. Lower `params.transform_alpha`.")

    def reference(x: Array) -> Batch:
        codes = coder.transform(x)
        return {PROJECTION: codes, RECONSTRUCTION: codes @ atoms * scaling.scale + scaling.shift}

    def build(graph: Graph, x: Value) -> Tensors:
        codes = lasso(graph, scaling.apply(graph, x), atoms, params.transform_alpha)
        return {PROJECTION: codes, RECONSTRUCTION: affine(graph, codes, atoms * scaling.scale, scaling.shift)}

    details: dict[str, Any] = {"atoms": len(atoms), "atoms_per_row": np.count_nonzero(codes) / len(codes)}
    if data.features.names:
        details["loadings"] = by_name(data.features.names, atoms)
    # Where a row's atoms are nearly dependent, both solvers creep, and very different codes fit it alike.
    return Fit(reference, [build], portable=coder, details=details, tolerance=1e-3, allowed_flips=0.01)


def _learn_atoms(params: Dictionary, data: TrainingSet, scaling: Scaling) -> MiniBatchDictionaryLearning:
    x, rng = data.x, np.random.default_rng(data.seed)
    learner = MiniBatchDictionaryLearning(
        params.atoms or min(x.shape[1], 64, len(x) // 2),
        alpha=params.alpha,
        fit_algorithm="cd",
        transform_algorithm="lasso_cd",
        transform_alpha=params.transform_alpha,
        transform_max_iter=LEARNING_SWEEPS,
        random_state=data.seed,
    )
    for step in range(1, params.steps + 1):
        batch = x[rng.choice(len(x), min(len(x), BATCH_ROWS), replace=False)]
        learner.partial_fit((batch - scaling.shift) / scaling.scale)
        data.monitor.progress(step / params.steps)
        if step < params.steps and data.monitor.out_of_time():
            break
    return learner.set_params(transform_max_iter=CODING_SWEEPS)
