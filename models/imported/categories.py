"""Finds the values that each column of an imported graph knows. Its encoders may fail on any other."""

import contextlib
from typing import Any

import numpy as np
import onnx

from modelkiln.models.artifact.imported_interface import Tensor
from modelkiln.models.artifact.runtime import CPU, open_session
from modelkiln.models.common.errors import Invalid
from modelkiln.models.imported.adapting import attribute_values
from modelkiln.models.imported.runtime import run_graph

FIRST_MARK = 1_000_000  # unlike any constant, and exact in float32

Categories = dict[tuple[str, int], list[Any]]
"""By the input's name and the column's place in it."""


def find_categories(model: onnx.ModelProto, inputs: list[Tensor], rows: int) -> Categories:
    """Find each column's categories: send a mark into it, and see at which encoder that arrives."""
    nodes = [node for node in model.graph.node if node.op_type in ("OneHotEncoder", "LabelEncoder")]
    encoders = {node.input[0]: attribute_values(node, "cats_", "keys_") for node in nodes}
    encoders = {name: known for name, known in encoders.items() if known}
    if not encoders or not all(tensor.width and tensor.stacked for tensor in inputs):
        return {}
    columns: dict[Any, tuple[str, int]] = {}
    feeds = {}
    for tensor in inputs:
        numbers = FIRST_MARK + len(columns) + np.arange(tensor.width or 0)
        marks = numbers.astype(str).astype(object) if tensor.dtype == "object" else numbers
        columns |= {mark: (tensor.name, place) for place, mark in enumerate(marks.tolist())}
        feeds[tensor.name] = np.tile(marks, (rows, 1)).reshape(rows, *filter(None, tensor.row_shape))
        feeds[tensor.name] = feeds[tensor.name].astype(tensor.dtype)
    found: Categories = {}
    with contextlib.suppress(Invalid):  # the graph may still run on ordinary values
        session = open_session(_subgraph(model, set(encoders)), CPU, 1)
        for known, arrived in zip(encoders.values(), run_graph(session, [*encoders], feeds), strict=True):
            found |= {columns[mark]: known for mark in arrived.ravel().tolist() if mark in columns}
    return found


def _subgraph(model: onnx.ModelProto, tensors: set[str]) -> bytes:
    """The part of the graph that computes those tensors."""
    part = onnx.ModelProto()
    part.CopyFrom(model)
    needed, nodes = set(tensors), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    del part.graph.node[:], part.graph.output[:]
    part.graph.node.extend(reversed(nodes))
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    return bytes(part.SerializeToString())
