"""Work that is spread over threads gives the very same numbers."""

import numpy as np

from modelkiln.models.common import threads
from support.fits import dataset, train


def test_a_model_does_not_depend_on_the_threads_that_prepared_its_rows(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, 60))
    data = dataset(np.where(rng.random(x.shape) < 0.01, np.nan, x), x[:, 0])
    alone = train(data, algorithm="least_squares")
    monkeypatch.setattr(threads, "_threads", 3)
    monkeypatch.setattr(threads, "MIN_PIECES", 2)
    spread = train(data, algorithm="least_squares")
    assert spread.artifacts.onnx == alone.artifacts.onnx
    np.testing.assert_array_equal(spread.artifacts.seen, alone.artifacts.seen)
