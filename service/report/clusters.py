"""What sets each cluster apart from the others, in the user's own columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from modelkiln.models.artifact.manifest import PREDICTION
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.types import Array, Batch
from modelkiln.service.report.plotting import Panel, Predictions, short_label, tile
from modelkiln.service.report.summary import number

MAX_CLUSTERS, MAX_TRAITS, MAX_VALUES = 30, 4, 100
MIN_DISTANCE = 0.4  # standard deviations
WORD = re.compile(r"\w\w+")


class Measure(NamedTuple):
    """A number for each row, in whose mean a cluster may differ."""

    column: str
    values: Array
    """NaN where it is not known."""
    in_words: Callable[[float, float], str]
    """Takes the mean in the cluster, and that elsewhere."""


def cluster_table(run: Predictions) -> list[tuple[int, str, str]]:
    """Each cluster's number, its share of the rows, and what sets it apart. Empty for other models."""
    signature, found = run.manifest.signature, run.outputs.get(PREDICTION)
    if run.manifest.task != "clustering" or signature.image or found is None or not np.ptp(found):
        return []
    measures, rows = list(_measures(signature, run.inputs)), []
    for cluster in np.unique(found)[:MAX_CLUSTERS].tolist():
        share, traits = np.mean(found == cluster), _traits(measures, found == cluster)
        words = "; ".join(traits) or "No single column does"
        rows.append((cluster, f"{share:.0%}" if share >= 0.01 else "under 1%", f"{words}."))
    return rows


def mean_images(run: Predictions) -> Iterator[Panel]:
    if image := run.manifest.signature.image:
        found = run.outputs[PREDICTION]
        tiles = [
            tile(run.inputs[IMAGES][found == cluster].mean(axis=0), str(cluster), image.pixel_range)
            for cluster in np.unique(found)[:MAX_CLUSTERS]
        ]
        yield Panel("What sets each cluster apart", f"Each cluster's mean image, of {run.rows}.", tiles=tiles)


def _traits(measures: list[Measure], inside: Array) -> list[str]:
    """The columns in which these rows differ most from the others, each by its most telling measure."""
    ranked = []
    for measure in measures:
        known = ~np.isnan(measure.values)
        own, others = measure.values[known & inside], measure.values[known & ~inside]
        if len(own) and len(others) and np.ptp(measure.values[known]):
            distance = (own.mean() - others.mean()) / measure.values[known].std()
            # Of two that are as telling, what the cluster has says more than what it lacks.
            rank = round(abs(distance), 6), distance
            ranked.append((rank, measure.column, measure.in_words(own.mean(), others.mean())))
    traits: dict[str, str] = {}
    for (distance, _), column, words in sorted(ranked, reverse=True):
        if distance >= MIN_DISTANCE:
            traits.setdefault(column, words)
    return list(traits.values())[:MAX_TRAITS]


def _measures(signature: Signature, inputs: Batch) -> Iterator[Measure]:
    for position, column in enumerate(signature.numbers):
        values, name = inputs[NUMBERS][:, position], short_label(column.name)
        if column.type == "boolean":
            yield _share(column, values, f"{name} is true")
        elif column.type == "datetime":
            yield Measure(column.name, values, partial(_moments, name, signature.is_date(column)))
        else:
            yield Measure(column.name, values, partial(_amounts, name))
        yield _share(column, np.isnan(values), f"{name} is missing")
    for position, column in enumerate(signature.strings):
        values, name = inputs[STRINGS][:, position], short_label(column.name)
        if column.type == "text":
            texts = [set(WORD.findall(text.lower())) for text in values]
            for word, _ in Counter(word for text in texts for word in sorted(text)).most_common(MAX_VALUES):
                has_it = np.array([word in text for text in texts])
                yield _share(column, has_it, f"{name} has “{short_label(word)}”")._replace(
                    column=f"{name}: {word}"
                )
        else:
            for value, _ in Counter(values.tolist()).most_common(MAX_VALUES):
                yield _share(
                    column,
                    values == value,
                    f"{name} is " + (f"“{short_label(value)}”" if value else "missing"),
                )


def _share(column: Input, flags: Array, claim: str) -> Measure:
    return Measure(
        column.name, flags.astype(float), lambda own, others: f"{claim} in {own:.0%}, against {others:.0%}"
    )


def _amounts(name: str, own: float, others: float) -> str:
    shown = number(own), number(others)
    if shown[0] == shown[1]:  # far from zero, they differ only in later digits
        shown = f"{own:.8g}", f"{others:.8g}"
    return f"{name} is {'higher' if own > others else 'lower'}: {shown[0]}, against {shown[1]}"


def _moments(name: str, with_date: bool, own: float, others: float) -> str:
    def written(seconds: float) -> str:
        day, _, time = str(np.datetime64(round(seconds), "s").astype("datetime64[m]")).partition("T")
        return time if not with_date else day if abs(own - others) > 2 * 86_400 else f"{day} {time}"

    return f"{name} is {'later' if own > others else 'earlier'}: {written(own)}, against {written(others)}"
