"""The changes that other people's graphs need, and the labels that a graph holds."""

import copy
import json
from typing import Any

import onnx
from onnx import helper, numpy_helper
from pydantic import PositiveFloat, TypeAdapter, ValidationError

from modelkiln.models.artifact.imported_interface import CLASSES_KEY, COSTS_KEY
from modelkiln.models.artifact.onnx_walk import walk
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import check_class_names, label_array
from modelkiln.models.imported.nodes import Nodes


def attribute_values(node: onnx.NodeProto, *prefixes: str) -> list[Any]:
    """The strings or integers in the attribute that has one of the prefixes, such as `classlabels_`."""
    for attribute in node.attribute:
        if attribute.name.startswith(prefixes):
            return [text.decode(errors="replace") for text in attribute.strings] or list(attribute.ints)
    return []


def metadata_list(model: onnx.ModelProto, key: str, kinds: tuple[type, ...]) -> list[Any] | None:
    """The list of distinct names that the file's metadata holds under a key."""
    for entry in model.metadata_props:
        if entry.key == key:
            try:
                values = json.loads(entry.value)
            except (ValueError, RecursionError):
                values = None
            fit = isinstance(values, list) and all(isinstance(value, kinds) for value in values)
            if not fit or len(set(values)) < len(values):
                raise Invalid(
                    f"The metadata `{key}` must be a JSON list of distinct names.", code="invalid_manifest"
                )
            return list(values)
    return None


def metadata_costs(model: onnx.ModelProto, classes: list[Any]) -> dict[str, float] | None:
    """The costs by which the file's metadata says that the graph chooses its label."""
    for entry in model.metadata_props:
        if entry.key == COSTS_KEY:
            try:
                costs = TypeAdapter(dict[str, PositiveFloat]).validate_json(entry.value)
            except ValidationError:
                message = f"The metadata `{COSTS_KEY}` must be a JSON object of positive numbers."
                raise Invalid(message, code="invalid_manifest") from None
            check_class_names(costs, classes, COSTS_KEY)
            return costs
    return None


def add_label(model: onnx.ModelProto, classes: list[Any], *, softmax: bool) -> None:
    """Make a classifier of a graph whose first output has a score for each class, as a network's has."""
    nodes, others = Nodes(model), [copy.copy(output) for output in model.graph.output]
    values = nodes.add("Cast", others[0].name, to=onnx.TensorProto.FLOAT)
    values, labels = nodes.add("Softmax", values, axis=1) if softmax else values, label_array(classes)
    label = nodes.add("Gather", labels, nodes.add("ArgMax", values, axis=1, keepdims=0))
    del model.graph.output[:]
    nodes.output(label, "modelkiln.label", helper.np_dtype_to_tensor_dtype(labels.dtype))
    nodes.output(values, "modelkiln.probabilities", onnx.TensorProto.FLOAT, len(classes))
    model.graph.output.extend(others)
    model.metadata_props.add(key=CLASSES_KEY, value=json.dumps(classes))


def class_labels(model: onnx.ModelProto) -> list[Any] | None:
    """The graph's labels: those of its last classifier, since an ensemble's members come before that."""
    if labels := metadata_list(model, CLASSES_KEY, (str, int)):
        return labels
    tables = {table.name: table for table in model.graph.initializer if len(table.dims) == 1}
    for node in reversed(model.graph.node):
        # Where no operator is a classifier, skl2onnx looks the best column up in a table of labels.
        if node.op_type == "ArrayFeatureExtractor" and node.input and node.input[0] in tables:
            return list(numpy_helper.to_array(tables[node.input[0]]).tolist())
        if labels := attribute_values(node, "classlabels_"):
            return labels
    return None


def adapt(model: onnx.ModelProto) -> bool:
    """Make the model servable, in place. Returns whether anything had to change."""
    return any([_unzip_maps(model), _set_locale(model)])


def _unzip_maps(model: onnx.ModelProto) -> bool:
    """Remove each final ZipMap, which slowly turns a matrix of probabilities into a dict for each row."""
    outputs = {output.name: output for output in model.graph.output}
    zips = [node for node in model.graph.node if node.op_type == "ZipMap" and {*node.output} & {*outputs}]
    if zips and not metadata_list(model, CLASSES_KEY, (str, int)):
        model.metadata_props.add(key=CLASSES_KEY, value=json.dumps(attribute_values(zips[0], "classlabels_")))
    for node in zips:
        shape = [None, len(attribute_values(node, "classlabels_"))]
        outputs[node.output[0]].type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
        node.CopyFrom(helper.make_node("Cast", node.input, node.output, node.name, to=onnx.TensorProto.FLOAT))
    if zips and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 13))
    return bool(zips)


def _set_locale(model: onnx.ModelProto) -> bool:
    """Give each StringNormalizer a locale. Without one it asks for en_US, which slim images lack."""
    nodes = [
        node
        for node in walk(model, onnx.NodeProto)
        if node.op_type == "StringNormalizer" and all(each.name != "locale" for each in node.attribute)
    ]
    for node in nodes:
        node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    return bool(nodes)
