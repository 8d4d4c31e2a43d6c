import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

IRIS = load_iris().data


def pca(data, scale="auto", **params):
    return train(data, algorithm="pca", params=params, preprocess={"scale": scale})


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_components_are_the_eigenvectors_of_the_covariance_with_fixed_signs(scale, offset):
    model = pca(dataset(IRIS + offset), scale, components=3)
    values, vectors = np.linalg.eigh(np.cov(IRIS.T))
    vectors = vectors.T[:0:-1]
    vectors = vectors * np.sign(vectors[range(3), np.abs(vectors).argmax(axis=1)])[:, None]
    np.testing.assert_allclose([list(row.values()) for row in model.details["loadings"]], vectors, atol=1e-6)
    np.testing.assert_allclose(model.details["explained_variance_ratio"], values[:0:-1] / values.sum(), 1e-5)
    projection = model.run(dataset(IRIS + offset))["projection"]
    np.testing.assert_allclose(projection, (IRIS - IRIS.mean(axis=0)) @ vectors.T, atol=1e-5)


def test_a_fraction_keeps_the_fewest_components_that_reach_it():
    assert [pca(dataset(IRIS), components=share).details["components"] for share in (0.9, 0.99)] == [1, 3]


@pytest.mark.parametrize("scale", ["auto", "standard", "minmax", "symmetric", "none"])
def test_whitened_projections_have_unit_variance_and_all_of_them_reconstruct_exactly(scale):
    outputs = pca(dataset(IRIS), scale, components=4, whiten=True).run(dataset(IRIS))
    np.testing.assert_allclose(np.cov(outputs["projection"].T), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(outputs["reconstruction_numbers"], IRIS)


def test_a_dwarfed_column_still_has_its_component():
    x = IRIS * [1e6, 1, 1, 1e-3]
    expected = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2 / (len(x) - 1)
    np.testing.assert_allclose(pca(dataset(x), components=4).details["explained_variance"], expected, 1e-5)


def test_a_column_that_dominates_by_its_units_is_named():
    data = dataset(IRIS * [1, 1000, 1, 1])
    assert pca(data).warning("dominant_column").column == "x1"
    assert pca(data, "standard").codes == pca(dataset(IRIS)).codes == []


def test_categories_and_gaps_are_reconstructed():
    x = np.where(np.arange(4) == 0, np.nan, IRIS[:1])
    kinds = np.repeat(["a", "b", "c"], 50)
    outputs = pca(dataset(IRIS, kind=kinds), components=6).run(dataset(x, kind=["b"]))
    assert outputs["reconstruction_strings"].tolist() == [["b"]]
    np.testing.assert_allclose(outputs["reconstruction_numbers"], [[IRIS[:, 0].mean(), *IRIS[0, 1:]]])


def test_images_are_reconstructed_in_their_own_shape_and_units_and_their_label_is_no_feature():
    digits = load_digits()
    model = pca(dataset(digits.images[:300], digits.target[:300]), components=40)
    rebuilt = model.run(dataset(digits.images[:300]))["reconstruction_images"]
    error = np.sqrt(np.mean((rebuilt[..., 0] - digits.images[:300]) ** 2))
    assert error == pytest.approx(model.metrics.train["reconstruction_rmse"], rel=1e-4)
    assert error < 0.6
    assert (model.target, model.classes, model.metrics.test) == (None, None, None)


def test_components_without_variance_cannot_be_whitened():
    with pytest.raises(Invalid, match="fewer"):
        pca(dataset(np.c_[IRIS, IRIS[:, 0]]), components=5, whiten=True)


def test_identical_rows_are_refused():
    with pytest.raises(Invalid, match="same"):
        pca(dataset(np.ones((5, 4, 4))))
