"""A classifier's labels: how they are written as keys, and how one is chosen from the probabilities."""

import json
from collections.abc import Iterable, Sequence

import numpy as np

from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote
from modelkiln.models.common.types import Array, Label

Costs = Sequence[float] | None
"""What it costs to miss each class, in the order of the classes. None if all cost the same."""


def label_text(label: Label) -> str:
    """A class as the key of a JSON object."""
    return label if isinstance(label, str) else json.dumps(label)


def spell(label: Label) -> str:
    """A label as a query or a CSV file writes it."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def class_names(classes: Iterable[Label]) -> set[str]:
    """The names by which a request may mean these classes. Both `1.0` and `1` name the class 1.0."""
    return {write(label) for label in classes for write in (label_text, spell)}


def label_array(classes: list[Label]) -> Array:
    """The classes as an array. numpy's own string type would drop a trailing NUL, and pad every label."""
    return np.array(classes, dtype=object if isinstance(classes[0], str) else None)


def check_class_names(names: Iterable[str], classes: list[Label], field: str) -> None:
    """Refuse a request whose `field` names something that is no class."""
    known = class_names(classes)
    for name in names:
        if name not in known:
            shown = [label_text(label) for label in classes]
            hint = did_you_mean(name, shown) or f" The classes are {listing(shown)}."
            raise Invalid(f"`{field}`: there is no class {quote(name)}.{hint}")


def for_each_class(named: dict[str, float], classes: list[Label]) -> list[float]:
    """A cost or a weight for each class. One that is not named gets 1."""
    return [named.get(label_text(label), named.get(spell(label), 1)) for label in classes]


def in_class_order(costs: dict[str, float] | None, classes: list[Label]) -> list[float] | None:
    """The cost of each class, or None if no class has its own."""
    return for_each_class(costs, classes) if costs else None


def choose_classes(probabilities: Array, costs: Costs) -> Array:
    """Each row's label, as a position among the classes: the largest probability × cost."""
    return np.asarray((probabilities if costs is None else probabilities * costs).argmax(axis=1))
