import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from modelkiln.models.common.errors import Invalid
from modelkiln.training.features.scaling import ColumnStats
from support.fits import dataset, train

EXACT = {"algorithm": "least_squares", "test_size": 0}
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 10)


def plane(rows=100):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    return x, 2 * x[:, 0] - 3 * x[:, 1] + 1


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 8), st.integers(1, 3)),
        elements=st.sampled_from([np.nan, -2, 0, 0.1, 7e3]),
    )
)
def test_column_stats_describe_the_filled_columns(values):
    filled = pd.DataFrame(values).fillna(pd.DataFrame(values).mean()).fillna(0).to_numpy()
    expected = filled.min(0), filled.max(0), filled.mean(0), filled.std(0), np.isnan(values).sum(0)
    np.testing.assert_allclose(ColumnStats.of(values), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        ("auto", [-(1.5**0.5), 0, 1.5**0.5]),
        ("standard", [-(1.5**0.5), 0, 1.5**0.5]),
        ("minmax", [0, 0.5, 1]),
        ("symmetric", [-1, 0, 1]),
        ("none", [10, 20, 30]),
    ],
)
def test_each_scale(scale, expected):
    x = np.array([[10.0], [20], [30]])
    model = train(dataset(x, [1.5, 2, 4]), preprocess={"scale": scale}, **EXACT)
    np.testing.assert_allclose(model.pipeline[0].transform(x)[:, 0], expected, atol=1e-12)


def test_preprocessing_never_sees_the_test_rows():
    x, y = plane()
    model = train(dataset(x, y), dataset(x + 1000, y), algorithm="least_squares")
    np.testing.assert_allclose(model.pipeline[0].transform(x).mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("algorithm", ["least_squares", "lms", "svm"])
@pytest.mark.parametrize(("unit", "offset", "y_unit"), [(1e-200, 0, 1e-30), (1e250, 0, 1e60), (1, 1e13, 1)])
def test_units_change_nothing(algorithm, unit, offset, y_unit):
    x, y = plane()
    x = np.round(x * 64) / 64
    usual = train(dataset(x, y), algorithm=algorithm)
    extreme = train(dataset(x * unit + offset, y * y_unit), algorithm=algorithm)
    np.testing.assert_allclose(extreme.predict(x * unit + offset) / y_unit, usual.predict(x), atol=0.02)
    assert extreme.codes == usual.codes


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "scale", "words"),
    [
        (1e305, 1, "auto", "'x0' holds .* `missing`"),
        (1, 1e200, "auto", "'y' holds"),
        (1, 1e-200, "auto", "'y' are too small"),
        (1e200, 1, "none", "preprocess.scale"),
    ],
)
def test_numbers_beyond_arithmetic_are_refused(x_unit, y_unit, scale, words):
    x, y = plane()
    with pytest.raises(Invalid, match=words):
        train(dataset(x * x_unit, y * y_unit), preprocess={"scale": scale}, **EXACT)


@pytest.mark.parametrize("values", [[1e-200, 3e-200], [-1e-9, 1]])
def test_the_runtimes_optimiser_keeps_a_lone_columns_scaling(values):
    x = np.reshape(values, (2, 1))
    model = train(dataset(x, [0, 1.5]), preprocess={"scale": "minmax"}, **EXACT)
    np.testing.assert_allclose(model.predict(x), [0, 1.5], rtol=1e-12, atol=1e-12)


def test_a_missing_number_is_the_training_mean():
    x, y = plane()
    model = train(dataset(x, y), **EXACT)
    np.testing.assert_allclose(model.predict([[np.nan, 1], [np.nan] * 2]), [2 * x[:, 0].mean() - 2, y.mean()])


def test_frequent_gaps_have_an_effect_of_their_own():
    x, y = plane()
    x[:20, 0], y[:20] = np.nan, 50 - 3 * x[:20, 1]
    model = train(dataset(x, y), **EXACT)
    np.testing.assert_allclose(model.predict(x), y)
    assert list(model.details["coefficients"]) == ["x0", "x1", "x0 is missing"]


def test_a_box_that_is_ticked_or_blank_is_a_feature():
    x, y = plane()
    ticked = np.where(np.arange(100) < 30, 1, np.nan)
    model = train(dataset(x, y + 5 * (ticked == 1), ticked=ticked), **EXACT)
    assert model.details["coefficients"]["ticked is missing"] == pytest.approx(-5)
    assert model.codes == []


@pytest.mark.parametrize("algorithm", ["least_squares", "lms", "logistic", "svm", "pca", "auto"])
def test_constant_and_empty_columns_do_no_harm_when_asked_for(algorithm):
    x, y = plane(40)
    useless = {"same": np.full(40, 0.1), "empty": np.full(40, np.nan), "blank": [""] * 40}
    y = y > 0 if algorithm == "logistic" else y
    lean = train(dataset(x, y), algorithm=algorithm, params={"gamma": 1} if algorithm == "svm" else {})
    padded = train(
        dataset(x, y, **useless),
        algorithm=algorithm,
        params={"gamma": 1} if algorithm == "svm" else {},
        features=["x0", "x1", *useless],
    )
    name = "projection" if algorithm == "pca" else "prediction"
    found = padded.run(dataset(x, **useless))[name]
    np.testing.assert_allclose(found, lean.run(dataset(x))[name], atol=0.01)


def test_categories_keep_their_spelling_and_an_unseen_one_is_none_of_them():
    kinds = ["", "NA", "Köln", "köln", "東京", "a\nb", "a\0b", "a"]
    model = train(dataset(y=np.tile(np.arange(8) + 0.5, 3), kind=kinds * 3), **EXACT)
    np.testing.assert_allclose(model.predict(kind=[*kinds, "new"]), [*np.arange(8) + 0.5, 4])
    assert model.codes == []


def test_only_the_commonest_of_very_many_categories_get_a_feature():
    kinds = [f"rare{i}" for i in range(1100)] + ["common"] * 300
    model = train(dataset(y=np.arange(1400) >= 1100, kind=kinds), algorithm="logistic", test_size=0)
    assert len(model.signature.inputs[0].categories) == 1000
    assert model.warning("many_categories").column == "kind"
    assert model.predict(kind=["common", "rare999"]).tolist() == [True, False]


def test_columns_may_have_any_name():
    names = ["", "numbers", "prediction", "a b/c", "温度 (°C)", "0", "x__y", "'\"", "remainder"]
    x = np.random.default_rng(0).normal(size=(40, len(names)))
    columns = dict(zip(names, x.T, strict=True)) | {"kind=": ["a", "b"] * 20}
    model = train(dataset(y=x @ np.arange(len(names)), **columns), **EXACT)
    assert [model.details["coefficients"][name] for name in names] == pytest.approx(
        range(len(names)), abs=1e-9
    )


def test_dates_give_elapsed_time_and_their_place_in_the_week():
    days = np.arange("2024-01-01", "2024-07-01", dtype="datetime64[D]")
    sales = 0.5 * np.arange(len(days)) + 30 * ~np.is_busday(days)
    model = train(dataset(y=sales[:150], day=days[:150]), **EXACT)
    np.testing.assert_allclose(model.predict(day=days[150:]), sales[150:], atol=1e-6)
    assert model.details["coefficients"]["day"] == pytest.approx(0.5 / 86_400)
    assert model.codes == []


def test_hours_give_their_place_in_the_day_and_a_missing_date_is_filled():
    hours = np.datetime64("2024-03-01T00") + np.arange(96)
    load = np.cos(2 * np.pi * np.arange(96) / 24)
    model = train(dataset(y=load, at=hours), **EXACT)
    np.testing.assert_allclose(model.predict(at=hours + 2400), load, atol=1e-6)
    assert np.isfinite(model.predict(at=np.array(["NaT"], "datetime64[s]"))).all()


@pytest.mark.parametrize("scale", ["auto", "minmax", "none"])
def test_polynomial_coefficients_are_in_the_users_units(scale):
    a, b = np.random.default_rng(0).normal([[5], [-20]], [[2], [9]], (2, 60))
    data = dataset(y=7 + 2 * a - a * b + 0.5 * b**2, a=a, b=b)
    details = train(data, preprocess={"polynomial": 2, "scale": scale}, **EXACT).details
    expected = {"a": 2, "b": 0, "a^2": 0, "a*b": -1, "b^2": 0.5}
    assert details["coefficients"] == pytest.approx(expected, abs=1e-8)
    assert details["intercept"] == pytest.approx(7)


@pytest.mark.parametrize(
    "cells", [XOR, XOR == 1, np.where(XOR, "on", "off")], ids=["number", "boolean", "category"]
)
def test_products_solve_xor(cells):
    y = XOR.sum(axis=1) % 2
    model = train(dataset(cells, y), algorithm="logistic", preprocess={"polynomial": 2})
    np.testing.assert_array_equal(model.predict(cells), y)
    np.testing.assert_array_equal(model.pipeline.predict(cells.astype(object)), y)


def test_a_polynomial_crosses_categories_with_numbers_and_skips_empty_terms():
    x, kind, flag = np.linspace(0, 1, 60), np.tile(["a", "b", "c"], 20), np.arange(60) % 2 == 0
    y = x * np.where(kind == "b", 5, 1)
    model = train(dataset(y=y, t=x, kind=kind, flag=flag), preprocess={"polynomial": 2}, **EXACT)
    np.testing.assert_allclose(model.predict(t=x, kind=kind, flag=flag), y, atol=1e-9)
    assert "t*kind=b" in model.details["coefficients"]
    assert not {"flag^2", "kind=a^2", "kind=a*kind=b"} & set(model.details["coefficients"])
    assert model.codes == []


def test_regression_on_principal_components_has_coefficients_of_the_columns():
    table = load_iris().data
    x, y = table[:, :3], table[:, 3]
    model = train(dataset(x, y), preprocess={"pca": 2}, **EXACT)
    expected = make_pipeline(StandardScaler(), PCA(2), LinearRegression()).fit(x, y).predict(x)
    np.testing.assert_allclose(model.predict(x), expected)
    np.testing.assert_allclose(model.pipeline.predict(x), expected)
    np.testing.assert_allclose(
        x @ list(model.details["coefficients"].values()) + model.details["intercept"], expected
    )


def test_reconstruction_goes_back_through_components_and_products():
    x = load_iris().data
    model = train(
        dataset(x), algorithm="pca", params={"components": 14}, preprocess={"pca": 4, "polynomial": 2}
    )
    np.testing.assert_allclose(model.run(dataset(x))["reconstruction_numbers"], x)


@pytest.mark.parametrize(
    ("algorithm", "preprocess"),
    [
        ("logistic", {}),
        ("svm", {"scale": "standard"}),
        ("logistic", {"pca": 12, "polynomial": 2}),
        ("auto", {"pca": 15}),
    ],
)
def test_table_algorithms_take_images(algorithm, preprocess):
    digits = load_digits(n_class=3)
    images, y = digits.images[:120], digits.target[:120]
    model = train(dataset(images, y), algorithm=algorithm, preprocess=preprocess)
    assert model.metrics.test["accuracy"] > 0.9
    np.testing.assert_array_equal(model.pipeline.predict(digits.data[:120]), model.predict(images))


def test_a_tables_columns_as_pixels_give_the_model_of_the_images():
    digits = load_digits()
    images, y = digits.images[:200], digits.target[:200]
    of_images = train(dataset(images, y), algorithm="logistic")
    of_table = train(dataset(digits.data[:200], y), algorithm="logistic", image_shape=[8, 8])
    assert of_table.metrics == of_images.metrics
    assert np.shape(of_table.example) == (8, 8)


def test_image_shape_stretches_images():
    digits = load_digits()
    model = train(dataset(digits.images[:300], digits.target[:300]), algorithm="svm", image_shape=[6, 5, 3])
    assert model.signature.image.shape == (6, 5, 3)
    assert model.metrics.test["accuracy"] > 0.85
