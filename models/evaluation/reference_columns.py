"""What a reference dataset tells of an imported model: its task, and the names of its columns and classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from modelkiln.models.artifact.imported_interface import GraphOutput
from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import STRING_TYPES, Input, Signature
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.types import Label
from modelkiln.models.data.inputs.labels import as_labels, has_value
from modelkiln.models.data.inputs.tables import require_columns
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.values.numbers import parse_numeral
from modelkiln.models.dataset.table import Dataset


def reference_targets(dataset: Dataset, named: list[str]) -> list[str]:
    """The target columns: those that were named, or else those that the dataset's format defines."""
    return named or ([dataset.label] if isinstance(dataset.label, str) else dataset.label or [])


def check_labels(labels: list[Label], count: int) -> list[Label]:
    """A request's `classes`, for a model that has so many."""
    if not count == len(labels) == len(set(labels)) or len(set(map(type, labels))) > 1:
        raise Invalid(f"`classes` needs {count} different labels of one type, in the model's order.")
    return labels


def reference_classes(dataset: Dataset, target: str, count: int) -> list[Label]:
    """The labels for a model that knows its classes only as 0 to `count` - 1.

    They are sorted, as scikit-learn, LightGBM and pandas number them.
    """
    require_columns([target], [column.name for column in dataset.columns], "`target` names")
    column = dataset.column(target)
    values = sorted(set(column.values[has_value(column)].tolist()))
    if column.type == "boolean":
        values = [0, 1]
    elif set(values) <= set(range(count)):
        return list(range(count))
    if len(values) != count:
        raise Invalid(
            f"The model has {count} classes, and the {quote(target)} of `reference` has {len(values):,} "
            f"values: {listing(as_labels(values, column), 5)}. If that is the right column, name the model's "
            "classes in `classes`.",
            code="unknown_labels",
        )
    return as_labels(values, column)


def fitted_to_reference(manifest: Manifest, dataset: Dataset, targets: list[str]) -> tuple[Manifest, Dataset]:
    """The manifest with its task, target and column names, and the dataset under the names that it uses."""
    if not manifest.signature.inputs and not manifest.signature.image:
        raise Invalid(
            "`reference` is for a model of a table's columns, and this one takes other tensors.",
            code="unsupported_operation",
        )
    targets = reference_targets(dataset, targets or manifest.target_names)
    require_columns(targets, [column.name for column in dataset.columns], "`target` names")
    if manifest.lineage:  # a model of modelkiln's keeps its own names
        _require_targets(manifest, targets, len(manifest.target_names))
        renamed = dict(zip(targets, manifest.target_names, strict=True))
        others = [c for c in dataset.columns if c.name in renamed or c.name not in manifest.target_names]
        return manifest, replace(
            dataset, columns=[replace(c, name=renamed.get(c.name, c.name)) for c in others]
        )
    manifest = _with_targets(manifest, targets)
    signature, warnings = _named_inputs(manifest.signature, dataset, targets)
    example = manifest.example
    if isinstance(example, dict) and list(example) == manifest.signature.table.column_names:
        example = dict(zip(signature.table.column_names, example.values(), strict=True))
    changes: dict[str, Any] = {
        "signature": signature,
        "example": example,
        "warnings": manifest.warnings + warnings,
    }
    if manifest.imported:  # a server that reads only the first format refuses a profile for such a graph
        changes["format_version"] = 2
    return manifest.model_copy(update=changes), dataset


def _require_targets(manifest: Manifest, targets: list[str], count: int) -> None:
    if manifest.series:
        raise Invalid("`reference`: a forecast brings its own backtests. Leave it out, and use /evaluate.")
    if manifest.lineage and manifest.task not in ("classification", "regression"):
        raise Invalid(f"`reference`: this {manifest.algorithm} model predicts no target. Leave it out.")
    if not targets:
        raise Invalid("`reference` needs `target`: the column of it that the model predicts.")
    if len(set(targets)) != count or len(targets) != count:
        raise Invalid(f"The model predicts {count} for each row, and `target` names {listing(targets)}.")


def _with_targets(manifest: Manifest, targets: list[str]) -> Manifest:
    changes: dict[str, Any] = {}
    if manifest.imported and not manifest.classes:
        first, *others = manifest.imported.outputs
        predicts_numbers = np.dtype(first.dtype).kind == "f" and first.width and manifest.imported.independent
        if not targets and not (predicts_numbers and first.width == 1):
            return manifest  # such as outliers or clusters, which still have drift and explanations
        if not predicts_numbers:
            raise _no_task(first)
        _require_targets(manifest, targets, first.width or 0)
        outputs = [first.model_copy(update={"flattened": first.row_shape == (1,)}), *others]
        changes = {
            "task": "regression",
            "imported": manifest.imported.model_copy(update={"outputs": outputs}),
        }
    else:
        _require_targets(manifest, targets, len(manifest.targets or [None]))
    several = len(targets) > 1
    names = {"targets": targets, "format_version": 2} if several else {"target": targets[0]}
    return manifest.model_copy(update=changes | names)


def _no_task(output: GraphOutput) -> Invalid:
    return Invalid(
        f"The graph's output {quote(output.name)} is neither a number for each row nor a label with a "
        "score for each class, so it cannot be compared with `target`. Leave that out, for drift and "
        "explanations alone.",
        code="unsupported_operation",
    )


def _named_inputs(
    signature: Signature, dataset: Dataset, targets: list[str]
) -> tuple[Signature, list[Notice]]:
    """The signature with the dataset's spelling of each name or, where it has no names, the dataset's."""
    own, warnings = signature.table.column_names, []
    present = [column.name for column in dataset.columns if column.name not in targets]
    spellings = {folded(name): name for name in present}
    names = [name if name in present else spellings.get(folded(name), name) for name in own]
    if signature.unnamed and not set(names) <= set(present):
        if len(present) != len(own):
            raise Invalid(
                f"The model takes {len(own):,} columns that have no names, and `reference` has "
                f"{len(present):,} beside its target. Upload one with the model's columns, in its order.",
                code="wrong_shape",
            )
        names = present
        message = f"The model's columns have no names, and were taken to be {listing(names)}, in that order."
        warnings.append(Notice(code="columns_named", message=message))
    if leaked := [name for name in names if name not in present and folded(name) in map(folded, targets)]:
        raise Invalid(f"`target`: {listing(leaked)} is one of the model's inputs. Name what it predicts.")
    require_columns(names, present, "the model takes")
    inputs = [_like(column, name, dataset) for column, name in zip(signature.inputs, names, strict=True)]
    renamed = dict(zip(own, names, strict=True))
    notations = {renamed[name]: notation for name, notation in signature.reading.notations.items()}
    reading = signature.reading.model_copy(update={"notations": notations})
    return Signature(inputs=inputs, unnamed=signature.unnamed, reading=reading), warnings


def _like(column: Input, name: str, dataset: Dataset) -> Input:
    """The input under the dataset's name. That also shows a number to be a boolean, or a text a category."""
    stored = dataset.column(name)
    words = set(stored.values.tolist()) - {""} if stored.type in STRING_TYPES else set()
    if column.type == "number" and (stored.type == "datetime" or not all(map(parse_numeral, words))):
        raise Invalid(
            f"The model takes {quote(name)} as a number, and in `reference` it is a {stored.type}. Upload "
            "the columns as the model takes them. For LightGBM and XGBoost, `categories` can say which "
            "category each number stands for.",
            code="wrong_type",
        )
    is_narrower = (column.type, stored.type) in (("number", "boolean"), ("text", "category"))
    return column.model_copy(update={"name": name, "type": stored.type if is_narrower else column.type})
