"""A booster as ONNX nodes, and as an artifact that is served like those that modelkiln trains."""

from collections import Counter
from statistics import median_low
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from modelkiln.models.artifact.manifest import PREDICTION, PROBABILITIES, SCORES, Manifest, Metrics
from modelkiln.models.artifact.read_options import Notation, Reading
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.common.labels import label_array
from modelkiln.models.data.values.cells import as_text
from modelkiln.models.imported.boosters import Booster, Feature
from modelkiln.models.imported.nodes import ML, Nodes, lookup_attributes
from modelkiln.models.trees.lightgbm_text import ZERO


def feature_matrix(
    nodes: Nodes, plain: str | None, encoded: dict[int, tuple[str, list[Any]]], width: int
) -> str:
    """The trees' input. `encoded` has the column and the categories of some features, and `plain` the rest.

    A value that is none of the categories is missing.
    """
    parts = [plain] if plain else []
    for column, known in encoded.values():
        codes = dict(zip(known, map(float, range(len(known))), strict=True))
        if isinstance(known[0], str):  # listed, so that a blank is not taken for an unknown category
            codes.setdefault("", np.nan)
        attributes = lookup_attributes(list(codes), np.array(list(codes.values())), np.nan)
        parts.append(nodes.add("LabelEncoder", column, domain=ML, **attributes))
    if not encoded:
        return parts[0]
    order = [place for place in range(width) if place not in encoded] + list(encoded)
    return nodes.columns(nodes.add("Concat", *parts, axis=1), np.argsort(order).tolist())


def add_margins(nodes: Nodes, booster: Booster, x: str) -> str:
    """The trees' sums, (rows, outputs), for a `feature_matrix`."""
    if booster.float32:
        x = nodes.add("Cast", nodes.add("Cast", x, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
    codes = [feature.is_categorical and not feature.categories for feature in booster.features]
    if any(codes):  # both libraries drop a code's fraction
        x = nodes.add("Where", codes, nodes.add("Floor", x), x)
    zeros = [feature.zero_is_missing for feature in booster.features]
    if any(zeros):
        largest = np.where(zeros, ZERO if booster.library == "lightgbm" else 0, -1.0)
        x = nodes.add("Where", nodes.add("LessOrEqual", nodes.add("Abs", x), largest), np.nan, x)
    return nodes.add("TreeEnsemble", x, domain=ML, **booster.forest.onnx_attributes())


def _apply_link(nodes: Nodes, booster: Booster, margins: str) -> str:
    x = margins if booster.slope == 1 else nodes.add("Mul", margins, float(booster.slope))
    match booster.link:
        case "identity":
            return x
        case "softplus":
            return nodes.add("Log", nodes.add("Add", nodes.add("Exp", x), 1.0))
        case "square":
            return nodes.add("Mul", x, nodes.add("Abs", x))
        case "step":
            return nodes.add("Cast", nodes.add("Greater", x, 0.0), to=TensorProto.DOUBLE)
        case "exp" | "sigmoid" | "softmax":
            return nodes.add(booster.link.capitalize(), x)


def add_answers(nodes: Nodes, booster: Booster, margins: str) -> None:
    """Add the outputs: `prediction`, and a classifier's `probabilities`."""
    values, outputs = _apply_link(nodes, booster, margins), booster.forest.outputs
    if not booster.classes:
        _add_vector_or_matrix(nodes, values, PREDICTION, outputs)
        return
    if outputs == 1:
        values = nodes.add("Concat", nodes.add("Sub", 1.0, values), values, axis=1)
    elif booster.link != "softmax":
        values = nodes.add("Div", values, nodes.add("ReduceSum", values, np.array([1])))
    labels = label_array(booster.classes)
    label = nodes.add("Gather", labels, nodes.add("ArgMax", values, axis=1, keepdims=0))
    nodes.output(label, PREDICTION, helper.np_dtype_to_tensor_dtype(labels.dtype))
    nodes.output(values, PROBABILITIES, TensorProto.DOUBLE, len(labels))


def _add_vector_or_matrix(nodes: Nodes, matrix: str, name: str, width: int) -> None:
    if width == 1:
        nodes.output(nodes.add("Reshape", matrix, np.array([-1])), name, TensorProto.DOUBLE)
    else:
        nodes.output(matrix, name, TensorProto.DOUBLE, width)


def booster_artifact(booster: Booster) -> tuple[onnx.ModelProto, Manifest]:
    """The graph, which takes `numbers` and `strings`, and its manifest."""
    signature, nodes, outputs = _signature(booster), Nodes(), booster.forest.outputs
    plain = nodes.input(NUMBERS, TensorProto.DOUBLE, len(signature.numbers)) if signature.numbers else None
    if signature.strings:
        nodes.input(STRINGS, TensorProto.STRING, len(signature.strings))
    encoded: dict[int, tuple[str, list[Any]]] = {}
    for place, feature in enumerate(booster.features):
        if feature.categories:
            encoded[place] = nodes.columns(STRINGS, [len(encoded)]), _spellings(feature)
    margins = add_margins(nodes, booster, feature_matrix(nodes, plain, encoded, len(booster.features)))
    add_answers(nodes, booster, margins)
    if booster.classes:
        _add_vector_or_matrix(nodes, margins, SCORES, outputs)
    several = outputs > 1 and not booster.classes
    return nodes.finish(), Manifest(
        format_version=2 if several else 1,
        algorithm=booster.library,
        task="classification" if booster.classes else "regression",
        operations=["predict"],
        params={"objective": booster.objective},
        signature=signature,
        target=None,
        targets=[f"output_{number + 1}" for number in range(outputs)] if several else None,
        classes=booster.classes,
        sampler=None,
        row_bytes=8 * max(len(booster.features), outputs + 1),
        example=_example(booster, signature),
        metrics=Metrics(train={}, test=None, baseline=None),
        details={"leaves": booster.forest.leaf_count},
        parity=None,
        lineage=None,
        warnings=booster.warnings + _warn_of_codes(booster),
    )


def _spellings(feature: Feature) -> list[str]:
    """A feature's categories as a cell that holds one is read."""
    spellings = list(map(as_text, feature.categories or ()))
    if repeated := [text for text, count in Counter(spellings).items() if count > 1]:
        raise Invalid(
            f"The column {quote(feature.name)} has several categories that read as {quote(repeated[0])}, "
            "since cells are trimmed. Merge them, and train the model again.",
            code="unsupported_model",
        )
    return spellings


def _signature(booster: Booster) -> Signature:
    names = [feature.name.strip() for feature in booster.features]
    if not all(names) or len(set(names)) < len(names):
        raise Invalid("The model's columns need names that differ, and are not blank.", code="damaged_model")
    inputs, notations = [], {}
    for name, feature in zip(names, booster.features, strict=True):
        if feature.categories:  # the trees know what to do with a blank
            inputs.append(Input(name=name, type="category", categories=sorted({"", *_spellings(feature)})))
        else:
            inputs.append(Input(name=name, type="boolean" if feature.is_boolean else "number"))
            if feature.is_boolean is None:
                notations[name] = Notation(truths=True)
    return Signature(inputs=inputs, unnamed=not booster.named, reading=Reading(notations=notations))


def _example(booster: Booster, signature: Signature) -> dict[str, Any]:
    """A made-up row: each column's first category, or a rounded value at which the trees split it."""
    row: dict[str, Any] = {}
    for column, thresholds in zip(signature.inputs, booster.thresholds(), strict=True):
        if column.categories:
            row[column.name] = next(filter(None, column.categories), None)
        elif column.type == "boolean":
            row[column.name] = False
        else:
            row[column.name] = round(float(f"{median_low(thresholds or [0]):.2g}"), 12)
    return row


def _warn_of_codes(booster: Booster) -> list[Notice]:
    names = [each.name for each in booster.features if each.is_categorical and not each.categories]
    message = (
        f"The file does not name the categories of {listing(names)}, so rows have to hold their codes: 0, "
        "1, 2 and so on. To send names, import it with `categories`."
    )
    if booster.library == "xgboost":
        message += " XGBoost saves them since its version 3.1, and whole only if they are in ASCII."
    return [Notice(code="category_codes", message=message)] if names else []
