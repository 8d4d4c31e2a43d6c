"""What a model remembers of its training inputs, in order to warn of unusual ones and to show an example."""

import math
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.jobs.sizing import category_limit
from modelkiln.models.monitoring.input_warnings import contrast
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.features.table import commonest

SAMPLE_ROWS = 5000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def describe_inputs(signature: Signature, inputs: Batch, monitor: Monitor) -> Signature:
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
        if column.type == "text" or column.unused:
            continue
        values = inputs[STRINGS][:, i]
        categories = commonest(values)
        learned[column.name] = {"categories": sorted(categories)}
        if len(categories) == category_limit(len(values)) < len(set(values)):
            message = (
                f"{quote(column.name)} has many categories; the commonest {len(categories)} are told apart."
            )
            monitor.warn("many_categories", message, column.name)
    columns = [column.model_copy(update=learned.get(column.name)) for column in signature.inputs]
    return Signature(inputs=columns, reading=signature.reading)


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
    """A made-up input: the mean image, or each column's typical value."""
    if signature.image:
        black, white = signature.image.pixel_range
        mean = _sample(inputs[IMAGES]).mean(axis=0, dtype=float).round(digits_for(white - black) + 1)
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
