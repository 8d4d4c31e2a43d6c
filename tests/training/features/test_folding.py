"""Scaling that is folded into a linear map, and imputing that runs only where there are gaps."""

import numpy as np
import onnx
import pytest

from support.fits import dataset, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 3))
Y = X @ [1, -2, 3] + RANDOM.normal(size=80)
TOWNS = RANDOM.choice(["Ulm", "Gera"], 80)


@pytest.mark.parametrize(
    ("x", "others", "left"),
    [
        (X * [1e-9, 1, 1e9] + [0, 50, -1e10], {}, set()),
        (X + 3, {"town": TOWNS}, set()),
        (X + np.array([0, 0, 1.7e12]), {}, {"Add"}),
        (X * [1, 1e-120, 1], {}, {"Add", "Div"}),
    ],
)
def test_scaling_is_folded_where_that_costs_no_digits(x, others, left):
    model = train(dataset(x, Y, **others), algorithm="least_squares")
    operators = {node.op_type for node in onnx.load_from_string(model.artifacts.onnx).graph.node}
    assert operators & {"Add", "Div"} == left
    gapped = np.where(np.random.default_rng(1).random(x.shape) < 0.3, np.nan, x)
    for rows in x, gapped:
        expected = model.pipeline.predict(np.c_[rows.astype(object), *others.values()])
        np.testing.assert_allclose(model.predict(rows, **others), expected, rtol=0, atol=1e-12)
