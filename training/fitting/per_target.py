"""Several targets for a trainer that takes one: a fit for each, side by side in one graph."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from modelkiln.models.common.types import Array, Batch
from modelkiln.training.core.contract import Fit, HeldOut, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value


def fit_each_target(train: Callable[[TrainingSet], Fit], data: TrainingSet) -> Fit:
    """Fit the targets in turn, on the same features."""
    fits, monitor, targets = {}, data.monitor, data.target.columns()
    held_targets = data.validation.target.columns() if data.validation else []
    for done, (name, target) in enumerate(zip(data.task.targets, targets, strict=True)):
        monitor.progress(done / len(targets), "fitting")
        with monitor.one_of(len(targets) - done):
            own = monitor.aside()
        held = data.validation and HeldOut(data.validation.x, held_targets[done])
        fits[name] = train(replace(data, target=target, validation=held, monitor=own))
        monitor.adopt(own)
    return _side_by_side(fits)


def _side_by_side(by_target: dict[str, Fit]) -> Fit:
    """One fit, each of whose outputs has a column for each target."""
    fits = list(by_target.values())

    def reference(x: Array) -> Batch:
        outputs = [fit.reference(x) for fit in fits]
        return {name: np.column_stack([each[name] for each in outputs]) for name in outputs[0]}

    def build(variant: int, graph: Graph, x: Value) -> Tensors:
        outputs = [fit.builders[min(variant, len(fit.builders) - 1)](graph, x) for fit in fits]
        return {
            name: graph.side_by_side([graph.reshape_rows(each[name], 1) for each in outputs])
            for name in outputs[0]
        }

    return Fit(
        reference=reference,
        builders=[partial(build, variant) for variant in range(max(len(fit.builders) for fit in fits))],
        portable=_portable(by_target),
        details={"per_target": {name: fit.details for name, fit in by_target.items()}},
        tolerance=max(fit.tolerance for fit in fits),
        allowed_flips=max(fit.allowed_flips for fit in fits),
    )


def _portable(by_target: dict[str, Fit]) -> Any:
    parts = [fit.portable for fit in by_target.values()]
    if any(isinstance(part, dict) for part in parts):
        return {"per_target": dict(zip(by_target, parts, strict=True))}
    joined = MultiOutputRegressor(parts[0])
    joined.estimators_ = parts
    return joined
