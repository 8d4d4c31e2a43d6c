"""Which options of `preprocess` the shape of some rows calls for, so that `auto` tries no others."""

import math

import pandas as pd

from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.jobs.sizing import MANY_CATEGORIES
from modelkiln.training.core.rows import Rows
from modelkiln.training.features.logarithms import SAMPLE_ROWS, skewed_columns, skewness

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
