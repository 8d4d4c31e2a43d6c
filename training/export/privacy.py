"""What a job tells its user about the training data that its version could give away."""

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.signature import NUMBERS, STRINGS
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.common.errors import quote
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.features.identifiers import identifies_rows, withheld_categories
from modelkiln.training.fitting.ensemble import parts_of
from modelkiln.training.fitting.fitter import Model


def warn_of_training_rows(model: Model, learned: Rows, monitor: Monitor) -> None:
    """Say so when rows that the model was fitted on can be read from its artifact."""
    if held := next(filter(None, (_rows_held(part, learned) for part in parts_of(model))), None):
        monitor.warn(
            "holds_training_rows",
            f"This version's ONNX file or pickle holds training rows: {held}. Share them only with those "
            "who may read the data.",
        )


def warn_of_blank_identifiers(model: Model, learned: Rows, monitor: Monitor) -> None:
    """Say which columns a generator leaves blank, wholly or in part."""
    if not model.fit.generator:
        return
    for part, columns in (NUMBERS, model.signature.numbers), (STRINGS, model.signature.strings):
        for position, column in enumerate(columns):
            values, name = learned.inputs[part][:, position], quote(column.name)
            if column.unused:
                message = (
                    f"The values of {name} point to single rows. It is not learned, and blank in samples."
                )
            elif column.type == "text":
                continue
            elif identifies_rows(column, values):
                message = f"The values of {name} point to single rows, so it is blank in samples."
            elif part == STRINGS and (rare := withheld_categories(column, values)):
                message = (
                    f"{len(rare):,} values of {name} are each held by fewer than {MIN_ROWS} rows. "
                    "Samples have a blank in their place."
                )
            else:
                continue
            monitor.warn("identifier_withheld", message, column.name)


def _rows_held(model: Model, learned: Rows) -> str | None:
    entry, rows = model.entry, len(learned)
    if isinstance(entry, KernelMethod):
        if entry.name == "rvm":
            return "its relevance vectors"
        details = next(iter(model.fit.details.get("per_target", {}).values()), model.fit.details)
        if "landmarks" in details:
            return "its Nyström landmarks"
        if entry.kernel == "linear" and not entry.is_exact(rows, len(model.classes)):
            return None
        return "its support vectors" if entry.name == "svm" else "all of them"
    if entry.name == "tsne":
        return "those on its map"
    if model.fit.clusters and min(filter(None, model.fit.clusters)) * rows < 1.5:
        return "the centre of a cluster of one row is that row"
    if entry.name == "naive_bayes" and 1 in np.bincount(learned.target.y):
        return "the mean of a class of one row is that row"
    if entry.name == "dictionary" and rows < MIN_ROWS * model.fit.details["atoms"]:
        return "with so few rows for each atom, an atom can be one row"
    if entry.feature_spec.traces:  # its components come from each row anew
        return None
    if "reconstruct" in model.operations and model.fit.details.get("components", 0) >= rows - 1:
        return "its components span them all"
    return None
