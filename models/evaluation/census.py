"""Counts how many rows stand behind each value that a version could give away."""

import re
from collections import Counter

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS, Census, is_sparse
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.common.words import word_pattern
from modelkiln.models.evaluation.input_summary import SAMPLE_ROWS
from modelkiln.models.jobs.sizing import word_limit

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
