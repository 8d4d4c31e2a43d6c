"""k-means and Gaussian mixtures."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

RAW = {"preprocess": {"scale": "none"}}
X, Y = make_blobs([60, 200, 120], centers=[[0, 0], [10, 0], [0, 12]], random_state=0)
X = X @ [[1, 0.6], [0, 1]]
BY_SIZE = [1, 2, 0]


def test_centres_are_the_means_of_their_rows_in_the_users_units_largest_first():
    model = train(dataset(X * [1000, 1]), algorithm="kmeans", params={"clusters": 3})
    assert model.details["sizes"] == [200, 120, 60]
    found = [[centre["x0"] / 1000, centre["x1"]] for centre in model.details["centers"]]
    np.testing.assert_allclose(found, [X[label == Y].mean(axis=0) for label in BY_SIZE])
    np.testing.assert_array_equal(np.take(BY_SIZE, model.predict(X * [1000, 1])), Y)


@pytest.mark.parametrize(("count", "columns"), [(2, 8), (3, 1), (5, 2), (12, 6)])
def test_kmeans_finds_the_number_of_clusters(count, columns):
    centres = 15 * np.random.default_rng(3).permuted(np.tile(np.arange(count), (columns, 1)), axis=1).T
    model = train(dataset(make_blobs(300, centers=centres, random_state=0)[0]), algorithm="kmeans")
    assert model.details["sizes"] == [300 // count] * count
    assert model.details["silhouette"] > 0.7


def test_rows_without_structure_get_few_clusters_and_equal_rows_one():
    model = train(dataset(np.random.default_rng(0).normal(size=(400, 2))), algorithm="kmeans")
    assert len(model.classes) <= 4
    assert model.details["silhouette"] < 0.4
    assert train(dataset([[1.0]] * 5), algorithm="kmeans", features=["x0"]).classes == [0]


def test_a_weight_pulls_a_centre():
    data = dataset([[0], [1], [10], [11]], w=[3, 1, 1, 1])
    model = train(data, algorithm="kmeans", weight="w")
    assert sorted(centre["x0"] for centre in model.details["centers"]) == pytest.approx([0.25, 10.5])


def test_kmeans_projects_to_the_distances():
    model = train(dataset(X), algorithm="kmeans", params={"clusters": 3}, **RAW)
    outputs, expected = model.run(dataset(X)), cdist(X, [X[label == Y].mean(axis=0) for label in BY_SIZE])
    np.testing.assert_allclose(outputs["projection"], expected)
    np.testing.assert_allclose(outputs["scores"], -expected.min(axis=1))
    assert model.details["inertia"] == pytest.approx(np.square(expected.min(axis=1)).sum())


def test_a_centre_has_dates_and_categories_as_users_write_them():
    days = np.array(["2024-01-01", "2024-01-03", "2025-06-01"], "datetime64[D]")
    model = train(dataset(day=days, town=["Bonn", "Bonn", ""]), algorithm="kmeans", params={"clusters": 2})
    assert model.details["centers"] == [
        {"day": "2024-01-02T00:00:00Z", "town": "Bonn"},
        {"day": "2025-06-01T00:00:00Z", "town": None},
    ]


def test_a_row_exactly_between_centres_goes_to_the_first():
    model = train(dataset(town=list("aaabbc")), algorithm="kmeans", params={"clusters": 3})
    assert model.details["sizes"] == [3, 2, 1]
    assert model.predict(town=["unseen", "c"]).tolist() == [0, 2]


@pytest.mark.parametrize(("algorithm", "field"), [("kmeans", "clusters"), ("gaussian_mixture", "components")])
def test_more_groups_than_different_rows_are_refused(algorithm, field):
    for count, words in (3, "only 2 of the training rows differ"), (9, "only 8 training rows"):
        with pytest.raises(Invalid, match=words):
            train(dataset([[0], [1]] * 4), algorithm=algorithm, params={field: count})


def test_bic_finds_the_components_and_the_score_is_the_log_density():
    model = train(dataset(X), algorithm="gaussian_mixture", **RAW)
    assert model.details["weights"] == pytest.approx(np.array([200, 120, 60]) / 380)
    assert model.classes == [0, 1, 2]
    parts = [X[label == Y] for label in BY_SIZE]
    joint = np.array(
        [len(p) / 380 * multivariate_normal.pdf(X, p.mean(axis=0), np.cov(p.T, ddof=0)) for p in parts]
    )
    outputs = model.run(dataset(X))
    np.testing.assert_allclose(outputs["scores"], np.log(joint.sum(axis=0)), atol=1e-3)
    np.testing.assert_allclose(outputs["probabilities"], (joint / joint.sum(axis=0)).T, atol=1e-6)
    assert model.details["bic"] == pytest.approx(-2 * outputs["scores"].sum() + 17 * np.log(380))


def test_one_gaussian_gets_one_component():
    model = train(dataset(X[Y == 1]), algorithm="gaussian_mixture")
    assert model.details["weights"] == [1]
    assert model.predict([[1e50, -1e50]]).tolist() == [0]


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
def test_each_form_of_covariance_scores_and_samples(form):
    model = train(
        dataset(X), algorithm="gaussian_mixture", params={"components": 3, "covariance": form}, **RAW
    )
    expected = GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
    np.testing.assert_allclose(model.run(dataset(X))["scores"], expected.score_samples(X), atol=1e-3)
    noise = np.random.default_rng(0).standard_normal((4000, 2), np.float32)
    samples = model.runtime.run({"noise": noise, "label": np.zeros(4000, int)})["sample_numbers"]
    theirs, labels = expected.sample(8000)
    theirs = theirs[labels == expected.weights_.argmax()]
    np.testing.assert_allclose(samples.mean(axis=0), theirs.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(np.cov(samples.T), np.cov(theirs.T), atol=0.15)


def test_a_stray_row_scores_lowest_as_it_gets_no_component_of_its_own():
    x = np.r_[X[Y == 1], [[40, -30]]]
    model = train(dataset(x), algorithm="gaussian_mixture")
    assert model.run(dataset(x))["scores"].argmin() == 200
