"""Artifacts and memory grow with what a model learned, and not with the zeros between."""

import tracemalloc

import numpy as np
import onnx
import pytest
from sklearn.multiclass import _ovr_decision_function
from sklearn.svm import SVC

from modelkiln.models.artifact.runtime import MAX_CHUNK_BYTES, chunk_rows
from modelkiln.models.catalog.kernels import Svm
from modelkiln.training.graph.one_vs_one import tally
from support.fits import dataset, train


def clusters(classes, each, width):
    random, y = np.random.default_rng(0), np.arange(classes * each) % classes
    return 3 * random.normal(size=(classes, width))[y] + random.normal(size=(len(y), width)), y


def labelled(x, y):
    return dataset(x, np.char.mod("c%03d", y))


def weights(model):
    tensors = onnx.load_from_string(model.artifacts.onnx).graph.initializer
    return sum(int(np.prod(tensor.dims)) for tensor in tensors)


def test_an_svm_of_200_classes_has_a_weight_for_each_vector_and_class():
    x, y = clusters(200, 3, 5)
    model = train(labelled(x, y), algorithm="svm", test_size=0, preprocess={"scale": "none"})
    assert len(model.artifacts.onnx) < 1_500_000  # a weight for each vector and pair would take 48 MB
    expected = SVC(break_ties=True).fit(x, y).decision_function(x[:20] + 0.5)
    np.testing.assert_allclose(model.run(dataset(x[:20] + 0.5))["scores"], expected, atol=1e-3)


def test_a_linear_svm_of_many_classes_and_columns_keeps_its_vectors_and_not_its_planes():
    x, y = clusters(60, 2, 100)
    how = {"params": {"kernel": "linear"}, "test_size": 0, "preprocess": {"scale": "none"}}
    model = train(labelled(x, y), algorithm="svm", **how)
    assert weights(model) < 30_000  # the planes have 177,000
    assert "margin" not in model.details
    expected = SVC(kernel="linear", break_ties=True).fit(x, y).decision_function(x + 0.5)
    np.testing.assert_allclose(model.run(dataset(x + 0.5))["scores"], expected, atol=1e-6)


@pytest.mark.parametrize("classes", [3, 4, 11])
def test_votes_are_counted_as_scikit_learn_does_with_ties(classes):
    duels = np.random.default_rng(classes).integers(-2, 3, (50, classes * (classes - 1) // 2)) / 2
    np.testing.assert_allclose(tally(duels, classes), _ovr_decision_function(duels < 0, -duels, classes))


def test_many_classes_stay_exact_while_that_is_the_smaller_machine():
    assert Svm().is_exact(50_000, classes=200)
    assert not Svm().is_exact(50_000, classes=10)
    assert not Svm(exact=False).is_exact(50_000, classes=200)


@pytest.mark.parametrize(
    ("algorithm", "params"), [("kernel_ridge", {}), ("svm", {"exact": False})], ids=["ridge", "svm"]
)
def test_a_linear_kernel_on_many_pixels_builds_no_identity_matrix(algorithm, params):
    images = np.random.default_rng(0).random((30, 64, 64))
    data = dataset(images, images[:, :8].mean(axis=(1, 2)))
    tracemalloc.start()
    try:
        model = train(data, algorithm=algorithm, params={"kernel": "linear", **params}, test_size=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100_000_000  # one such matrix takes 134 MB
    assert len(model.artifacts.pickle) < 3_000_000
    assert model.parity.passed


def test_a_tied_covariance_is_held_once():
    x, _ = clusters(20, 20, 40)
    model = train(dataset(x), algorithm="gaussian_mixture", params={"components": 20, "covariance": "tied"})
    assert weights(model) < 8000  # one for each component would be 64,000


def test_low_rank_grows_with_the_categories_and_not_their_product_with_the_columns():
    random = np.random.default_rng(0)
    columns = {f"c{i}": random.choice(list("abcde"), 60) for i in range(100)}
    model = train(dataset(**columns), algorithm="low_rank", params={"max_iterations": 2})
    assert weights(model) < 15_000  # the product is 50,000


def test_rows_with_large_tensors_are_run_a_few_at_a_time():
    assert chunk_rows(8_000_000, threads=4) * 8_000_000 <= MAX_CHUNK_BYTES
    assert chunk_rows(10 * MAX_CHUNK_BYTES, threads=1) == 1
