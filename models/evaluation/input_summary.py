"""What a version keeps of its training inputs: ranges and categories, an example, and the drift profile."""

import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from modelkiln.models.artifact.drift_profile import MAX_MARKS, ColumnProfile, Profile, lengths, to_measures
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import Notice, quote
from modelkiln.models.common.types import Array, Batch, count_rows, take_rows
from modelkiln.models.common.weights import Weights, draw_rows, effective_rows
from modelkiln.models.jobs.sizing import category_limit
from modelkiln.models.monitoring.input_warnings import contrast

SAMPLE_ROWS = 5000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DECILES = np.arange(1, 10) / 10


def commonest(values: Array) -> list[str]:
    """The categories that get a feature, the most frequent first."""
    counts = Counter(values.tolist())
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)[: category_limit(len(values))]


def describe_inputs(
    signature: Signature, inputs: Batch, target_encoded: dict[str, list[str]], warnings: list[Notice]
) -> Signature:
    """The signature with what the training rows show: ranges and categories, or the images' contrast."""
    if signature.image:
        contrasts = contrast(_sample(inputs[IMAGES]), signature.image)
        usual = float(np.median(contrasts))
        agreed = abs(usual) > 0.05 and np.mean(contrasts * usual > 0) >= 0.95
        image = signature.image.model_copy(update={"contrast": usual if agreed else None})
        return signature.model_copy(update={"image": image})
    learned: dict[str, dict[str, Any]] = {}
    if signature.numbers:
        lows, highs = np.fmin.reduce(inputs[NUMBERS]), np.fmax.reduce(inputs[NUMBERS])
        for column, low, high in zip(signature.numbers, lows, highs, strict=True):
            known = column.type != "boolean" and not column.unused and not math.isnan(low)
            learned[column.name] = {"range": _rounded_outwards(low, high) if known else None}
    for i, column in enumerate(signature.strings):
        if column.type == "text" or column.unused or column.categories:  # an imported model has its own
            continue
        values = inputs[STRINGS][:, i]
        categories = commonest(values)
        learned[column.name] = {"categories": sorted({*categories, *target_encoded.get(column.name, ())})}
        if column.name not in target_encoded and category_limit(len(values)) < len(set(values)):
            message = (
                f"{quote(column.name)} has many categories; the commonest {len(categories)} are told apart."
            )
            warnings.append(Notice(code="many_categories", message=message, column=column.name))
    columns = [column.model_copy(update=learned.get(column.name)) for column in signature.inputs]
    return Signature(inputs=columns, unnamed=signature.unnamed, reading=signature.reading)


def _sample(values: Array) -> Array:
    return values[:: math.ceil(len(values) / SAMPLE_ROWS)]


def digits_for(width: float) -> int:
    """The decimal places that resolve about a tenth of this width."""
    return min(1 - math.floor(math.log10(width)), 300) if 0 < width < math.inf else 0


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """A range around these extremes, which themselves are values from the user's rows."""
    digits = digits_for(high - low or abs(high))
    unit = 10.0**-digits
    return round(math.floor(low / unit) * unit, digits), round(math.ceil(high / unit) * unit, digits)


def make_example(signature: Signature, inputs: Batch) -> Any:
    """A made-up input: the mean image, with a hole if it may have one, or each column's typical value."""
    if signature.image:
        black, white = signature.image.pixel_range
        mean = _sample(inputs[IMAGES]).mean(axis=0, dtype=float).round(digits_for(white - black) + 1)
        if signature.image.holes:
            height, width, _ = mean.shape
            mean = mean.astype(object)
            mean[height // 3 : 2 * height // 3, width // 3 : 2 * width // 3] = None
        return mean.reshape(signature.image.shown_shape).tolist()
    typical = {
        c.name: _typical_number(c, _sample(inputs[NUMBERS])[:, i], clock=c.name in signature.reading.times)
        for i, c in enumerate(signature.numbers)
    }
    for i, column in enumerate(signature.strings):
        counts = Counter(value for value in _sample(inputs[STRINGS])[:, i] if value)
        typical[column.name] = counts.most_common(1)[0][0] if counts else None
        if column.type == "text":  # a real one could be private
            typical[column.name] = "Any text may stand here."
    return {column.name: None if column.unused else typical[column.name] for column in signature.inputs}


def _typical_number(column: Input, values: Array, *, clock: bool) -> Any:
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    middle = float(values.mean())
    if column.type == "boolean":
        return middle > 0.5
    if column.type == "datetime":
        moment = EPOCH + timedelta(seconds=middle)
        return moment.strftime("%H:%M") if clock else moment.date().isoformat()
    if abs(middle) < 2**53 and (values == values.round()).all():
        return round(middle)
    return round(middle, digits_for(np.ptp(values) or abs(middle)) + 1)


def profile_of(signature: Signature, inputs: Batch, weights: Weights = None) -> Profile:
    """The drift profile of a sample of the training rows. `signature` has its categories."""
    total = count_rows(inputs)
    count = total if weights is None else round(effective_rows(weights))
    drawn = draw_rows(total, min(count, SAMPLE_ROWS), weights)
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
