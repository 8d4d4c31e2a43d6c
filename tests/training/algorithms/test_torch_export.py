import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.training.algorithms.neural.export import channels_first, channels_last, translate
from modelkiln.training.graph import Graph


def exported(build, x):
    """The operators that `build` adds, and what the runtime makes of `x` with them."""
    graph = Graph()
    proto = graph.finish({"y": build(graph, graph.input("x", np.float32, *x.shape[1:]))})
    operators = [node.op_type for node in proto.graph.node if node.op_type != "Identity"]
    return operators, Runtime(proto.SerializeToString(), row_bytes=graph.row_bytes()).run({"x": x})["y"]


@torch.no_grad()
def check(layers, *row_shape, scale=(0.5, 2)):
    """Holds the graph to torch's own answer, with statistics as after training, and gives its operators."""
    torch.manual_seed(0)
    network = nn.Sequential(*layers).eval()
    for layer in network:
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_()
            layer.running_var.uniform_(0.5, 2)
            if layer.affine:
                layer.weight.uniform_(*scale)
                layer.bias.normal_()
    x = torch.randn(3, *row_shape)
    expected = network(x).numpy()
    operators, found = exported(lambda graph, value: translate(graph, network, value), x.numpy())
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_array_equal(network(x), expected, "exporting changed the network")
    return operators


@settings(max_examples=40)
@given(
    size=st.tuples(st.integers(5, 13), st.integers(5, 13)),
    kernel=st.sampled_from([1, 3, 5]),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padded=st.booleans(),
    pool=st.sampled_from([nn.MaxPool2d, nn.AvgPool2d]),
    window=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    bias=st.booleans(),
)
def test_a_stage_of_any_geometry_gives_torchs_answer(size, kernel, stride, padded, pool, window, bias):
    filters = nn.Conv2d(3, 16, kernel, stride, kernel // 2 * padded, bias=bias)
    window = tuple(map(min, window, filters(torch.zeros(1, 3, *size)).shape[2:]))
    stage = [filters, pool(window, ceil_mode=True), nn.BatchNorm2d(16), nn.ReLU()]
    check([nn.BatchNorm2d(3, affine=False), *stage, nn.Flatten()], 3, *size)


def test_normalisation_is_folded_away_and_relu_moves_beside_its_convolution():
    stage = [nn.Conv2d(2, 4, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.ReLU()]
    dense = [nn.Flatten(), nn.Dropout(), nn.Linear(36, 5, bias=False), nn.BatchNorm1d(5)]
    operators = check([nn.BatchNorm2d(2, affine=False), *stage, *dense], 2, 8, 8)
    assert operators == ["Conv", "Relu", "MaxPool", "Flatten", "Gemm"]


def test_a_negative_factor_is_not_folded_across_max_pooling():
    layers = [nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.BatchNorm2d(4)]
    assert "BatchNormalization" in check(layers, 1, 8, 8, scale=(-2, -1))


def test_centring_is_not_folded_into_filters_that_pad():
    layers = [nn.BatchNorm2d(1, affine=False), nn.Conv2d(1, 4, 3, padding=1)]
    assert check(layers, 1, 8, 8) == ["BatchNormalization", "Conv"]


def test_a_generator_gives_torchs_answer():
    double = nn.ConvTranspose2d(4, 3, (4, 3), stride=2, padding=1)
    layers = [nn.Linear(5, 24), nn.Unflatten(1, (4, 2, 3)), double, nn.BatchNorm2d(3), nn.Tanh()]
    assert check(layers, 5) == ["Gemm", "Reshape", "ConvTranspose", "Tanh"]


@pytest.mark.parametrize(("colours", "operator"), [(1, "Reshape"), (3, "Transpose")])
def test_only_colour_is_transposed(colours, operator):
    images = np.random.default_rng(0).random((2, 4, 5, colours), np.float32)
    operators, planes = exported(channels_first, images)
    assert operators == [operator]
    np.testing.assert_array_equal(planes, images.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(exported(channels_last, planes)[1], images)


def test_an_unknown_layer_is_refused_and_not_skipped():
    with pytest.raises(NotImplementedError, match="Softsign"):
        check([nn.Softsign()], 3)
