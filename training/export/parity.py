"""Whether an exported graph gives the fitted model's answers."""

import numpy as np

from modelkiln.models.artifact.manifest import (
    ERROR_SCALE,
    PREDICTION,
    PROBABILITIES,
    RECONSTRUCTION,
    SCORES,
    Parity,
    restored,
)
from modelkiln.models.artifact.runtime import Runtime, join_batches
from modelkiln.models.artifact.signature import NUMBERS
from modelkiln.models.common.labels import Costs
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.training.fitting.fitter import Model

SINGLE_ROWS = 8  # also run one at a time, since a row's answer must not depend on its batch
LEAST_SPREAD = 0.01  # of an output's natural unit: a model that learned nothing has none of its own
ERROR_SCALE_LEEWAY = 100  # it magnifies a prediction's rounding, and is calibrated from the graph itself


def check_parity(runtime: Runtime, inputs: Batch, expected: Batch, model: Model) -> Parity:
    """Run the graph on the inputs, and compare each output with the model's own."""
    fit, rows = model.fit, count_rows(inputs)
    singles = [runtime.run(take_rows(inputs, slice(i, i + 1))) for i in range(min(rows, SINGLE_ROWS))]
    found = join_batches([runtime.run(inputs), *singles])
    expected = join_batches([expected, take_rows(expected, slice(len(singles)))])
    labels_pass, agreement = True, None
    if PROBABILITIES in expected:
        same = found.pop(PREDICTION) == expected.pop(PREDICTION)
        tied = _lead(expected[PROBABILITIES], model.costs) <= fit.tolerance  # a tie may fall either way
        labels_pass, agreement = (same | tied).all(), same.mean()
    units: dict[str, Array | float] = {SCORES: 1, PREDICTION: model.target_deviation}
    if model.entry.feature_spec.traces:  # the samples share one unit, and some may be 0 in every row
        traces = restored(RECONSTRUCTION, NUMBERS)
        units[traces] = np.abs(expected[traces]).mean()
    by_output = [_row_errors(name, found[name], expected[name], units.get(name, 0)) for name in expected]
    errors = np.sort(np.max(by_output, axis=0))
    error = errors[-1 - int(fit.allowed_flips * rows)]
    passed = error <= fit.tolerance and labels_pass
    return Parity(
        passed=passed, rows=rows, max_error=error, tolerance=fit.tolerance, label_agreement=agreement
    )


def _lead(probabilities: Array, costs: Costs) -> Array:
    """How far each row's chosen class is ahead of the runner-up, or of 0 if there is only one."""
    weights = np.array(costs or [1])
    ranked = np.sort(np.c_[np.zeros(len(probabilities)), probabilities * weights / weights.max()])
    return np.asarray(ranked[:, -1] - ranked[:, -2])


def _row_errors(name: str, found: Array, expected: Array, unit: Array | float) -> Array:
    """Each row's largest error in one output, as a share of that output's spread."""
    if found.shape != expected.shape:
        return np.full(len(expected), np.inf)
    found, expected = found.reshape(len(found), -1), expected.reshape(len(expected), -1)
    errors: Array
    if expected.dtype.kind != "f":
        errors = (found != expected).astype(float)
    elif name == ERROR_SCALE:
        errors = np.abs(found / expected - 1) / ERROR_SCALE_LEEWAY
    elif name == PROBABILITIES:
        errors = np.abs(found - expected)
    else:
        gaps = np.isnan(expected) & np.isnan(found)
        found, expected = np.where(gaps, 0, found), np.where(gaps, 0, expected)
        # A table's columns each have their own units, and so do several targets.
        axis = 0 if name.endswith(NUMBERS) or name == PREDICTION else None
        size = np.abs(expected).max(axis=axis) + np.where(unit, 0, 1e-12)
        spread = size * (expected / np.where(size > 0, size, 1)).std(axis=axis)  # squares could overflow
        # An output that hardly varies is held to its size instead.
        errors = np.abs(found - expected) / np.maximum(spread, 1e-6 * size).clip(LEAST_SPREAD * unit)
    worst: Array = np.nan_to_num(errors, nan=np.inf).max(axis=1)
    return worst
