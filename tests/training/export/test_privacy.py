import numpy as np
import pytest

from support.fits import dataset, train

X = np.random.default_rng(0).normal(size=(40, 2))
Y = np.where(X[:, 0] > 0, "a", "b")


@pytest.mark.parametrize(
    ("algorithm", "params", "held"),
    [
        ("svm", {}, "support vectors"),
        ("svm", {"kernel": "linear"}, "support vectors"),  # in the pickle
        ("svm", {"exact": False}, "landmarks"),
        ("svm", {"kernel": "linear", "exact": False}, None),
        ("rvm", {}, "relevance vectors"),
        ("naive_bayes", {}, None),
        ("logistic", {}, None),
    ],
)
def test_a_job_says_when_its_artifact_holds_rows(algorithm, params, held):
    trained = train(dataset(X, Y), algorithm=algorithm, params=params)
    assert ("holds_training_rows" in trained.codes) == bool(held)
    assert not held or held in trained.warning("holds_training_rows").message


@pytest.mark.parametrize("outlier", [False, True])
def test_a_cluster_of_one_is_a_row(outlier):
    x = np.vstack([X, [[100 * outlier, 0]]])
    trained = train(dataset(x), algorithm="kmeans", params={"clusters": 2})
    assert ("holds_training_rows" in trained.codes) == outlier


def test_five_rows_make_a_value_common():
    towns = ["Bonn"] * 31 + ["Ulm"] * 5 + ["Aue"] * 4
    four, five = (np.where(np.arange(40) < count, X[:, 1], 0) for count in (4, 5))
    census = train(dataset(y=X[:, 0], town=towns, four=four, five=five), algorithm="lms", test_size=0).census
    assert (census.common, census.sparse) == ({"town": ["Bonn", "Ulm"]}, ["four"])
