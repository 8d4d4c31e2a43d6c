"""How far a reconstruction is from its input."""

import numpy as np

from modelkiln.models.artifact.manifest import RECONSTRUCTION, restored
from modelkiln.models.artifact.signature import NUMBERS, Signature
from modelkiln.models.common.types import Array, Batch, count_rows


def reconstruction_rmse(signature: Signature, inputs: Batch, outputs: Batch) -> Array:
    """Each row's RMSE, over its pixels or its numbers that are not missing; NaN where it has none."""
    part, rows = signature.kind.numeric_input, count_rows(inputs)
    if part not in inputs:
        return np.full(rows, np.nan)
    errors = (outputs[restored(RECONSTRUCTION, part)] - inputs[part]).reshape(rows, -1)
    if part == NUMBERS:  # errors in seconds would swamp the rest
        errors = errors[:, [column.type != "datetime" for column in signature.numbers]]
    with np.errstate(all="ignore"):
        present, gaps = errors.shape[1], np.isnan(errors)
        if gaps.any():
            errors[gaps], present = 0, present - gaps.sum(axis=1)
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", errors, errors, dtype=float) / present))
