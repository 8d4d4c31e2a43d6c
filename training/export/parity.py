"""Whether an exported graph gives the fitted model's answers."""

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES, Parity
from modelkiln.models.artifact.runtime import Runtime, join_batches
from modelkiln.models.artifact.signature import NUMBERS
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.training.fitting.fitter import Model

ROWS_ALONE = 8
LEAST_SPREAD = 0.01  # of an output's natural unit: a model that learned nothing has none of its own


def check_parity(runtime: Runtime, inputs: Batch, expected: Batch, model: Model) -> Parity:
    fit, rows = model.fit, count_rows(inputs)
    lone = np.arange(min(rows, ROWS_ALONE))
    found = join_batches([runtime.run(inputs), *(runtime.run(take_rows(inputs, lone[[i]])) for i in lone)])
    expected = join_batches([expected, take_rows(expected, lone)])
    same_label = None
    if PROBABILITIES in expected:
        same_label = found.pop(PREDICTION) == expected.pop(PREDICTION)
        costs = np.array(model.costs or [1])
        weighed = expected[PROBABILITIES] * costs / costs.max()
        ranked = np.sort(np.c_[np.zeros(len(same_label)), weighed])  # one cluster has no rival
        runner_up, best = ranked[:, -2:].T
        labels_pass = (same_label | (best - runner_up <= fit.tolerance)).all()  # a tie may fall either way
    units = {SCORES: 1, PREDICTION: model.target_deviation}
    by_output = [_row_errors(name, found[name], expected[name], units.get(name, 0)) for name in expected]
    errors = np.sort(np.max(by_output, axis=0))
    error = errors[-1 - int(fit.allowed_flips * rows)]
    return Parity(
        passed=error <= fit.tolerance and (same_label is None or labels_pass),
        rows=rows,
        max_error=error,
        tolerance=fit.tolerance,
        label_agreement=None if same_label is None else same_label.mean(),
    )


def _row_errors(name: str, found: Array, expected: Array, unit: float) -> Array:
    if found.shape != expected.shape:
        return np.full(len(expected), np.inf)
    found, expected = found.reshape(len(found), -1), expected.reshape(len(expected), -1)
    errors: Array
    if expected.dtype.kind != "f":
        errors = (found != expected).astype(float)
    elif name == PROBABILITIES:
        errors = np.abs(found - expected)
    else:
        axis = 0 if name.endswith(NUMBERS) else None  # a table's columns each have their own units
        size = np.abs(expected).max(axis=axis) + (0 if unit else 1e-12)
        spread = size * (expected / np.where(size > 0, size, 1)).std(axis=axis)  # squares could overflow
        # An output that hardly varies is held to its size instead.
        errors = np.abs(found - expected) / np.maximum(spread, 1e-6 * size).clip(LEAST_SPREAD * unit)
    worst: Array = np.nan_to_num(errors, nan=np.inf).max(axis=1)
    return worst
