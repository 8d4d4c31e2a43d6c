"""Translates `nn.Sequential` networks to ONNX operators.

`torch.onnx.export` takes seconds to trace a network, and records the server's paths in its nodes. These
networks are plain lists of stock layers, most of which are one operator each.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from modelkiln.training.algorithms.neural.activations import Arctan
from modelkiln.training.algorithms.neural.embeddings import Limits, Waves
from modelkiln.training.graph import Graph, Value

ELEMENTWISE: dict[type, str] = {nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Sigmoid: "Sigmoid", Arctan: "Atan"}


def translate(graph: Graph, network: nn.Sequential, x: Value) -> Value:
    """Add the network to the graph, in evaluation mode and float32. Images are (n, c, h, w), as in torch."""
    x = graph.cast(x, np.float32)
    for layer in _fold_batch_norm(network):
        x = _translate_layer(graph, layer, x)
    return x


def channels_first(graph: Graph, images: Value) -> Value:
    return _move_channels(graph, images, 3, [0, 3, 1, 2])


def channels_last(graph: Graph, images: Value) -> Value:
    return _move_channels(graph, images, 1, [0, 2, 3, 1])


def _move_channels(graph: Graph, images: Value, axis: int, order: list[int]) -> Value:
    sizes: Any = images.shape
    if sizes[axis] == 1:  # grey pixels lie in the same order either way
        return graph.reshape_rows(images, *(sizes[i] for i in order[1:]))
    return graph.op.Transpose(images, perm=order)


def _fold_batch_norm(network: nn.Sequential) -> list[nn.Module]:
    """Return the layers, with batch normalisation merged into the weights beside it where it can be."""
    layers: list[nn.Module] = []
    for layer in network:
        match layers, layer:
            case [*_, nn.Linear() as dense], nn.BatchNorm1d(affine=True) as norm:
                layers[-1] = fuse_linear_bn_eval(dense, norm)
            case [*_, nn.Conv2d() | nn.ConvTranspose2d() as filters], nn.BatchNorm2d() as norm:
                layers[-1] = fuse_conv_bn_eval(filters, norm, transpose=filters.transposed)
            # A positive factor leaves the same value the largest.
            case [*_, nn.Conv2d() as filters, nn.MaxPool2d()], nn.BatchNorm2d(affine=True) as norm if (
                norm.weight > 0
            ).all():
                layers[-2] = fuse_conv_bn_eval(filters, norm)
            case [*_, nn.BatchNorm2d(affine=False) as norm], nn.Conv2d(padding=(0, 0)) as filters:
                layers[-1] = _fuse_norm_into_conv(filters, norm)
            # The two commute, and the runtime applies an activation for free as it convolves.
            case [*_, nn.Conv2d(), nn.MaxPool2d()], nn.ReLU():
                layers.insert(-1, layer)
            case _:
                layers.append(layer)
    return layers


@torch.no_grad()
def _fuse_norm_into_conv(filters: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    """Merge a normalisation into the filters after it. They must not pad, as zero changes its meaning."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    weight = filters.weight.double() / (norm.running_var.double() + norm.eps).sqrt()[:, None, None]
    bias = -weight.sum(dim=(2, 3)) @ norm.running_mean.double()
    merged = copy.deepcopy(filters)
    merged.weight = nn.Parameter(weight)
    merged.bias = nn.Parameter(bias if filters.bias is None else bias + filters.bias)
    return merged


def _translate_layer(graph: Graph, layer: nn.Module, x: Value) -> Any:
    op = graph.op
    match layer:
        case nn.Linear():
            return op.Gemm(x, *_constants(graph, layer.weight, layer.bias), transB=1)
        case Limits() | Waves():
            return layer.build(graph, x)
        case nn.Conv2d() | nn.ConvTranspose2d():
            convolve = op.ConvTranspose if layer.transposed else op.Conv
            return convolve(x, *_constants(graph, layer.weight, layer.bias), **_window(layer))
        case nn.MaxPool2d() | nn.AvgPool2d() if _pair(layer.kernel_size) == [1, 1]:
            return x
        case nn.MaxPool2d():
            return op.MaxPool(x, ceil_mode=int(layer.ceil_mode), **_window(layer))
        case nn.AvgPool2d() if layer.padding == 0:
            return op.AveragePool(x, ceil_mode=int(layer.ceil_mode), **_window(layer))
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            mean, variance = layer.running_mean, layer.running_var
            assert mean is not None
            scale, shift = (layer.weight, layer.bias) if layer.affine else (mean * 0 + 1, mean * 0)
            return op.BatchNormalization(
                x, *_constants(graph, scale, shift, mean, variance), epsilon=layer.eps
            )
        case _ if type(layer) in ELEMENTWISE:
            return getattr(op, ELEMENTWISE[type(layer)])(x)
        case nn.LeakyReLU():
            return op.LeakyRelu(x, alpha=layer.negative_slope)
        case nn.PReLU(num_parameters=1):
            return op.LeakyRelu(x, alpha=layer.weight.item())
        case nn.ELU():
            return op.Elu(x, alpha=layer.alpha)
        case nn.Softplus(beta=1):
            return op.Softplus(x)
        case nn.Flatten():
            return op.Flatten(x)
        case nn.Unflatten():
            return graph.reshape_rows(x, *layer.unflattened_size)
        case nn.Dropout() | nn.Identity():
            return x
    raise NotImplementedError(f"There is no translation of {layer}.")


def _constants(graph: Graph, *tensors: Tensor | None) -> list[Value]:
    """Add tensors to the graph. Only the last may be None: a bias that the layer does without."""
    return [graph.constant(tensor.detach().numpy(), np.float32) for tensor in tensors if tensor is not None]


def _window(layer: Any) -> dict[str, list[int]]:
    return {
        "kernel_shape": _pair(layer.kernel_size),
        "strides": _pair(layer.stride),
        "pads": 2 * _pair(layer.padding),  # top, left, bottom, right
    }


def _pair(sizes: int | tuple[int, ...]) -> list[int]:
    return [sizes, sizes] if isinstance(sizes, int) else list(sizes)
