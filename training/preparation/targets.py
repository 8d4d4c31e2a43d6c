"""A target column as the numbers that a trainer takes."""

import pandas as pd

from modelkiln.models.common.types import Array, Label
from modelkiln.models.data.inputs.labels import as_labels
from modelkiln.models.dataset.table import Column


def encode_classes(values: Array, like: Column) -> tuple[Array, list[Label]]:
    """Each value's index among the sorted classes, and those classes in the type and spelling they had."""
    codes, distinct = pd.factorize(values, sort=True)
    return codes, as_labels(distinct.tolist(), like)
