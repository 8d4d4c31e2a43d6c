"""The summary of the training columns that traffic is compared with."""

from collections import Counter

import numpy as np

from modelkiln.models.artifact.drift_profile import MAX_MARKS, ColumnProfile, Profile, lengths, to_measures
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.training.export.input_summary import SAMPLE_ROWS, digits_for

DECILES = np.arange(1, 10) / 10


def profile_of(signature: Signature, inputs: Batch) -> Profile:
    """The drift profile of a sample of the training rows. `signature` has its categories."""
    total = count_rows(inputs)
    drawn = np.sort(np.random.default_rng(0).choice(total, min(total, SAMPLE_ROWS), replace=False))
    sample = to_measures(take_rows(inputs, drawn))
    columns = list(map(_of_numbers, sample[NUMBERS].T)) if NUMBERS in sample else []
    for position, column in enumerate(signature.strings):
        values = sample[STRINGS][:, position]
        if column.type == "text":
            columns.append(_of_numbers(lengths(values)))
        else:
            columns.append(_of_categories(column, values, inputs[STRINGS][:, position]))
    return Profile(rows=len(drawn), columns=columns)


def _of_numbers(column: Array) -> ColumnProfile:
    """A histogram, cut at the deciles and beyond both ends. No cut is one of the user's values."""
    missing = int(np.isnan(column).sum())
    values = np.sort(column[np.isfinite(column)])
    if not len(values):
        return ColumnProfile(counts=[missing, 0])
    low, high = values[0], values[-1]
    margin = (high - low or abs(low) or 1) / 10
    padded = np.concatenate([[low - margin], values, [high + margin]])
    marks = np.unique([padded[0], *values[(DECILES * len(values)).astype(int)], high])
    following = padded[np.searchsorted(padded, marks, "right").clip(max=len(padded) - 1)]
    pairs = zip(marks.tolist(), following.tolist(), strict=True)
    cuts = [round(below / 2 + above / 2, digits_for(above - below)) for below, above in pairs]
    return ColumnProfile(cuts=cuts, counts=[missing, 0, *np.searchsorted(values, cuts, "right").tolist()])


def _of_categories(column: Input, sample: Array, whole: Array) -> ColumnProfile:
    known, counts, totals = set(column.categories or ()), Counter(sample.tolist()), Counter(whole.tolist())
    missing = counts.pop("", 0)
    # New rows bring new categories about as often as the training rows had one that stood alone (Good, 1953).
    unseen = sum(count for value, count in counts.items() if value not in known or totals[value] == 1)
    common = {value: count for value, count in counts.most_common(MAX_MARKS) if value in known}
    return ColumnProfile(categories=list(common), counts=[missing, unseen, *common.values()])
