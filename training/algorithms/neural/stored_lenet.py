"""Reads a `lenet` back from its ONNX file, which reverses `export.translate`."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.artifact.signature import IMAGES
from modelkiln.models.common.types import Array


def read_layers(model: onnx.ModelProto) -> list[nn.Module]:
    """Return the layers from the first convolution up to the last dense one, which is left out."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = []
    for node in model.graph.node[_first_convolution(model) :]:
        tensors = [numpy_helper.to_array(weights[name]) for name in node.input[1:] if name in weights]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        layer = _layer(node.op_type, tensors, attributes)
        if layer is None:  # the outputs are made from here on
            break
        layers.append(layer)
    if not isinstance(layers.pop(), nn.Linear):
        raise ValueError("the network does not end in a dense layer")
    return layers


def first_layer_inputs(model: onnx.ModelProto, images: Array) -> Array:
    """Return what the first convolution gets for these images, once they are scaled: (n, c, h, w)."""
    graph, end = model.graph, _first_convolution(model)
    name = graph.node[end].input[0]
    output = helper.make_empty_tensor_value_info(name)
    start = helper.make_graph(graph.node[:end], "start", graph.input, [output], graph.initializer)
    part = helper.make_model(start, ir_version=model.ir_version, opset_imports=model.opset_import)
    return Runtime(part.SerializeToString(), row_bytes=images[0].nbytes).run({IMAGES: images})[name]


def _first_convolution(model: onnx.ModelProto) -> int:
    return [node.op_type for node in model.graph.node].index("Conv")


def _layer(operator: str, tensors: list[Array], attributes: dict[str, Any]) -> nn.Module | None:
    match operator:
        case "Conv":
            filters, depth = tensors[0].shape[:2]
            return _with_weights(nn.Conv2d(depth, filters, *_window(attributes)), *tensors)
        case "Gemm":
            units, inputs = tensors[0].shape
            return _with_weights(nn.Linear(inputs, units), *tensors)
        case "MaxPool":
            return nn.MaxPool2d(*_window(attributes), ceil_mode=bool(attributes["ceil_mode"]))
        case "AveragePool":
            return nn.AvgPool2d(*_window(attributes), ceil_mode=bool(attributes["ceil_mode"]))
        case "Relu":
            return nn.ReLU()
        case "Tanh":
            return nn.Tanh()
        case "Flatten":
            return nn.Flatten()
    return None


def _window(attributes: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return the kernel's size, the stride and the padding."""
    return tuple(attributes["kernel_shape"]), tuple(attributes["strides"]), tuple(attributes["pads"][:2])


def _with_weights(layer: nn.Module, weight: Array, bias: Array | None = None) -> nn.Module:
    bias = np.zeros(len(weight)) if bias is None else bias
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer
