"""What a job records, and tells its user, about the training data that its version could give away."""

import re
from collections import Counter

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS, Census, is_sparse
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.catalog.kernels import KernelMethod
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.words import word_pattern
from modelkiln.models.jobs.sizing import word_limit
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.export.input_summary import SAMPLE_ROWS
from modelkiln.training.fitting.fitter import Model

MAX_TEXTS = 20_000


def take_census(signature: Signature, inputs: Batch) -> Census:
    """Count the training rows behind each value. `signature` has its categories."""
    common = {}
    for position, column in enumerate(signature.strings):
        values = inputs[STRINGS][:, position]
        if column.type == "text":
            common[column.name] = _common_words(values)
        else:
            counts = Counter(values.tolist())
            common[column.name] = [each for each in column.categories or () if counts[each] >= MIN_ROWS]
    sparse = [
        column.name
        for position, column in enumerate(signature.numbers)
        if _is_sparse(inputs[NUMBERS][:, position])
    ]
    return Census(common=common, sparse=sparse)


def _common_words(texts: Array) -> list[str]:
    """Counted in a sample, where a word can only seem rarer than it is."""
    find_words, counts = re.compile(word_pattern()).findall, Counter[str]()
    for text in texts[:: len(texts) // MAX_TEXTS + 1].tolist():
        counts.update(set(find_words(text.lower())))
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[: word_limit(len(texts))]
    return sorted(word for word in commonest if counts[word] >= MIN_ROWS)


def _is_sparse(column: Array) -> bool:
    # The first rows clear nearly every column, which saves a pass over a large table.
    return _count_values(column[:SAMPLE_ROWS])[1] < MIN_ROWS and is_sparse(*_count_values(column))


def _count_values(column: Array) -> tuple[int, int]:
    """How many values a column has, and how many of them differ from the commonest."""
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    return int(counts.sum()), int(counts.sum() - counts.max(initial=0))


def warn_of_training_rows(model: Model, learned: Rows, monitor: Monitor) -> None:
    """Say so when rows that the model was fitted on can be read from its artifact."""
    if held := _rows_held(model, learned):
        monitor.warn(
            "holds_training_rows",
            f"This version's ONNX file or pickle holds training rows: {held}. Share them only with those "
            "who may read the data.",
        )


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
    if "reconstruct" in entry.operations and model.fit.details.get("components", 0) >= rows - 1:
        return "its components span them all"
    return None
