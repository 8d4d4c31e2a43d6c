import numpy as np
import onnx
import pytest
from sklearn.datasets import load_iris, make_blobs
from sklearn.svm import SVC, SVR

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

RAW = {"algorithm": "svm", "test_size": 0, "preprocess": {"scale": "none"}}
KERNELS = [
    ({"kernel": "linear"}, {}),
    ({"kernel": "rbf", "gamma": 0.3}, {}),
    ({"kernel": "rbf"}, {"gamma": "scale"}),
    ({"kernel": "poly", "degree": 2, "gamma": 0.5}, {"coef0": 1}),
    ({"kernel": "sigmoid", "gamma": 0.05, "coef0": -0.5}, {}),
]


def blobs(classes, rows=150):
    x, y = make_blobs(rows, 3, centers=classes, cluster_std=4, random_state=0)
    return x / 4, y


def weight_types(model):
    graph = onnx.load_from_string(model.artifacts.onnx).graph
    return {onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in graph.initializer}


@pytest.mark.parametrize(("params", "implied"), KERNELS)
@pytest.mark.parametrize("classes", [2, 5])
def test_each_kernel_classifies_like_libsvm(params, implied, classes):
    x, y = blobs(classes)
    model = train(dataset(x, y), params=params | {"C": 3}, **RAW)
    expected = SVC(**params, **implied, C=3, break_ties=True).fit(x, y)
    fresh = np.random.default_rng(1).normal(size=(300, 3)) * 2
    outputs = model.run(dataset(fresh))
    np.testing.assert_array_equal(outputs["prediction"], expected.predict(fresh))
    np.testing.assert_array_equal(outputs["prediction"], outputs["probabilities"].argmax(axis=1))
    np.testing.assert_allclose(outputs["scores"], expected.decision_function(fresh), atol=1e-3)
    np.testing.assert_allclose(model.pipeline.predict_proba(fresh), outputs["probabilities"], atol=1e-3)
    assert model.details["n_support_vectors"] == len(expected.support_)
    assert model.details["loo_error_bound"] == len(expected.support_) / len(x)


@pytest.mark.parametrize(("params", "implied"), KERNELS)
def test_each_kernel_regresses_like_libsvm_on_the_standardised_target(params, implied):
    x, _ = blobs(2)
    y = 1e6 + 1e5 * np.sin(x[:, 0])
    model = train(dataset(x, y), params=params | {"epsilon": 5000}, **RAW)
    expected = SVR(**params, **implied, epsilon=5000 / y.std()).fit(x, (y - y.mean()) / y.std())
    np.testing.assert_allclose(model.predict(x), expected.predict(x) * y.std() + y.mean(), rtol=1e-3)
    assert model.details["epsilon"] == pytest.approx(5000)


def test_regression_works_on_a_raw_target_by_default():
    x, _ = blobs(2, rows=300)
    assert train(dataset(x, 1e6 + 1e5 * np.sin(x[:, 0])), algorithm="svm").metrics.test["r2"] > 0.85


def test_the_hard_margin_is_half_the_gap_in_the_users_units():
    data = dataset(y=["near"] * 3 + ["remote"] * 3, metres=[0, 50, 100, 500, 700, 900])
    details = train(data, algorithm="svm", params={"kernel": "linear", "C": 1e6}).details
    assert details["margin"] == pytest.approx(200, rel=1e-3)
    assert details["coefficients"] == pytest.approx({"metres": 1 / 200}, rel=1e-3)
    assert details["intercept"] == pytest.approx(-1.5, rel=1e-3)
    assert details["n_support_vectors"] == 2


def test_a_linear_machine_of_many_classes_has_a_plane_for_each_pair():
    x, y = load_iris(return_X_y=True)
    details = train(dataset(x, y), params={"kernel": "linear"}, **RAW).details
    expected = SVC(kernel="linear").fit(x, y)
    assert list(details["margin"]) == ["0 vs 1", "0 vs 2", "1 vs 2"]
    np.testing.assert_allclose([list(w.values()) for w in details["coefficients"].values()], expected.coef_)


def test_many_classes_that_are_far_apart_get_sure_probabilities():
    y = np.arange(200) % 20
    x = 10 * np.eye(20)[y] + np.random.default_rng(0).normal(size=(200, 20))
    test = train(dataset(x, y), algorithm="svm").metrics.test
    assert test["accuracy"] == 1
    assert test["log_loss"] < 0.05


def test_probabilities_are_calibrated_out_of_fold():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    truth = 1 / (1 + np.exp(-2 * x[:, 0]))
    model = train(dataset(x, rng.random(1500) < truth), algorithm="svm", params={"kernel": "linear"})
    assert np.abs(model.run(dataset(x))["probabilities"][:, 1] - truth).mean() < 0.04


def test_a_machine_that_memorises_noise_claims_no_certainty():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 10)), rng.integers(2, size=300)
    model = train(dataset(x, y), algorithm="svm", params={"C": 1000})
    assert model.metrics.train["accuracy"] == 1
    assert model.metrics.test["log_loss"] < 0.75


def test_class_weights_raise_the_recall_of_a_rare_class():
    rng = np.random.default_rng(0)
    y = np.arange(400) < 30
    data = dataset(rng.normal(size=(400, 2)) + y[:, None], y)
    plain, balanced, named = (
        train(data, params={"class_weight": weight}, **RAW).metrics.train["per_class"]["true"]["recall"]
        for weight in (None, "balanced", {"true": 12})
    )
    assert plain < 0.3 < 0.6 < min(balanced, named)


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_timestamps_are_centred_before_float32(scale):
    x, y = 1.7e9 + np.arange(60.0)[:, None], np.arange(60) >= 30
    model = train(dataset(x, y), algorithm="svm", preprocess={"scale": scale}, test_size=0)
    np.testing.assert_array_equal(model.predict(x), y)


def test_the_graph_falls_back_to_float64_where_float32_is_not_enough():
    x, y = blobs(2)
    assert "float32" in weight_types(train(dataset(x, y), **RAW))
    model = train(dataset(x * [1000, 1, 1], y), params={"gamma": 1}, **RAW)
    assert "float32" not in weight_types(model)
    assert model.parity.passed


def test_float32_is_enough_for_many_support_vectors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 10))
    model = train(dataset(x, x[:, 0] + rng.normal(size=1500) > 0), algorithm="svm")
    assert "float32" in weight_types(model)


def test_an_exactly_tied_duel_falls_the_same_way_in_both_files():
    x, y = np.array([[-1.0], [0], [1]]) * 0.7, [0, 1, 2]
    between = np.array([[-0.35], [0], [0.35], [50]])
    model = train(dataset(x, y), dataset(between, [0, 1, 2, 2]), algorithm="svm")
    np.testing.assert_array_equal(model.predict(between), model.pipeline.predict(between))


def test_a_row_far_from_all_others_gets_finite_probabilities():
    for kernel in "rbf", "poly", "sigmoid", "linear":
        model = train(dataset(*blobs(3)), algorithm="svm", params={"kernel": kernel})
        answer = model.run(dataset([[1e30, -1e30, 0], [1e50, -1e50, 0]]))["probabilities"]
        np.testing.assert_allclose(answer.sum(axis=1), 1)


def test_an_epsilon_wider_than_the_target_is_refused():
    x, _ = blobs(2)
    with pytest.raises(Invalid, match="epsilon"):
        train(dataset(x, x[:, 0]), params={"epsilon": 100}, **RAW)


def test_an_overflowing_kernel_is_refused():
    x, y = blobs(2, rows=20)
    with pytest.raises(Invalid, match="gamma"):
        train(dataset(x * 1e9, y), params={"kernel": "poly", "degree": 20, "gamma": 1e6}, **RAW)
