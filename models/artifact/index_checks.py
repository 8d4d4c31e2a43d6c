"""Checks the indexes in an imported graph that is to run on a GPU.

On the CPU, ONNX Runtime refuses an index past the end of a table. Its CUDA `Gather` answers with zeros.
"""

from graphlib import TopologicalSorter
from typing import Any

import onnx
from onnx import helper

from modelkiln.models.artifact.onnx_walk import walk

INDEXING = {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
PREFIX = "modelkiln.in_range"


def with_index_checks(data: bytes) -> tuple[bytes, list[str]] | None:
    """The model with a further output for each `Gather` whose indexes a request can set, and those outputs'
    names. Each is true where an index is in range.

    None if a request can set other indexes too, or any in a loop, a branch or a function. Such a graph has to
    run on the CPU.
    """
    model = onnx.ModelProto.FromString(data)
    graph = model.graph
    if any(node.op_type in INDEXING for each in model.functions for node in walk(each, onnx.NodeProto)):
        return None
    from_request = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    gathers = []
    for node in _topological_order(graph):
        _, *inner = walk(node, onnx.NodeProto)
        if any(each.op_type in INDEXING for each in inner):
            return None
        if node.op_type in INDEXING and node.input[1] in from_request:
            if node.op_type != "Gather":
                return None
            gathers.append(node)
        # A request sets the length of an open axis too, as of a text that is longer than a model's positions.
        if inner or from_request.intersection(node.input):
            from_request.update(node.output)
    names = [f"{PREFIX}.{number}" for number in range(len(gathers))]
    for gather, name in zip(gathers, names, strict=True):
        _add_check(graph, gather, name)
    return model.SerializeToString(), names


def _topological_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads from. ONNX Runtime also takes a file that is unsorted."""
    nodes = list(graph.node)
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {
        place: [makers[name] for name in node.input if name in makers] for place, node in enumerate(nodes)
    }
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]


def _add_check(graph: onnx.GraphProto, gather: onnx.NodeProto, name: str) -> None:
    """Add an output for −length ≤ index < length, in float64, which every opset can compare."""

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{name}.{len(graph.node)}"
        graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    table, indexes = gather.input
    axis = next((attribute.i for attribute in gather.attribute if attribute.name == "axis"), 0)
    place = add("Constant", value=helper.make_tensor("axis", onnx.TensorProto.INT64, [], [axis]))
    length = add("Cast", add("Gather", add("Shape", table), place), to=onnx.TensorProto.DOUBLE)
    index = add("Cast", indexes, to=onnx.TensorProto.DOUBLE)
    too_low = add("Less", index, add("Neg", length))
    graph.node.append(helper.make_node("And", [add("Not", too_low), add("Less", index, length)], [name]))
    graph.output.add(name=name)
