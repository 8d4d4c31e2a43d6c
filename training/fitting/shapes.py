"""What `auto` makes of the data's shape: the `preprocess` to try, a floor at zero, and the errors' scale."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.jobs.sizing import MANY_CATEGORIES
from modelkiln.models.jobs.task import Target
from modelkiln.training.core.rows import Rows
from modelkiln.training.features.logarithms import SAMPLE_ROWS, skewed_columns, skewness
from modelkiln.training.fitting.error_scale import ErrorScale, ModelWithErrorScale, fit_error_scale
from modelkiln.training.fitting.fitter import Fitter, Model
from modelkiln.training.fitting.postprocessing import floored

MIN_TARGET_SKEWNESS = 0.5


def applicable(signature: Signature, rows: Rows) -> set[str]:
    """The fields of `Preprocess` that are worth a trial on these rows."""
    fields, target = set(), rows.target
    for position, column in enumerate(signature.strings):
        used = column.type == "category" and not column.unused
        if used and len(pd.unique(rows.inputs[STRINGS][:, position])) > MANY_CATEGORIES:
            fields.add("target_encoding")
    if signature.numbers:
        skewed = skewed_columns(signature.numbers, rows.inputs[NUMBERS])
        if not all(signature.numbers[position].unused for position in skewed):
            fields.add("log_skewed")
    if target.task.name == "regression" and target.y.min() >= 0:
        sample = target.take(slice(None, None, math.ceil(len(target) / SAMPLE_ROWS)))
        if any(skewness(each.y) >= MIN_TARGET_SKEWNESS for each in sample.columns()):
            fields.add("log_target")
    return fields


@dataclass
class TargetShape:
    """What `auto` adds to whichever regression it chooses."""

    never_negative: Array
    """A flag for each target."""
    error_scale: ErrorScale | None

    @classmethod
    def learn(cls, fitter: Fitter, target: Target, out_of_fold: tuple[Rows, Batch] | None) -> "TargetShape":
        """`target` is that of all rows: one negative test row is enough to rule the floor out."""
        never_negative = np.asarray(target.y.min(axis=0) >= 0)
        if out_of_fold is None:
            return cls(never_negative, None)
        rows, outputs = out_of_fold
        return cls(never_negative, fit_error_scale(fitter, rows, outputs[PREDICTION], never_negative))

    def added_to(self, model: Model) -> Model:
        model = replace(model, fit=floored(model.fit, self.never_negative))
        return ModelWithErrorScale(**vars(model), error_scale=self.error_scale) if self.error_scale else model
