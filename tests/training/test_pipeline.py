import dataclasses
import json

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.datasets import load_iris

from modelkiln.models.common.errors import Invalid, Unavailable
from modelkiln.models.dataset.table import Column
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.training.algorithms.linear import least_squares
from modelkiln.training.graph.affine import affine
from support.fits import dataset, train

STEPS = np.array([[0], [1], [2], [7], [8], [9]])


@pytest.mark.parametrize("algorithm", ["logistic", "svm"])
@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1, 1], [7, 2**53], [0.5, 2.0], ["007", "7"], ["Köln ", "東京"], ["false", "true"]],
)
def test_labels_keep_their_type_and_spelling(algorithm, labels):
    y = [label for label in labels for _ in range(3)]
    model = train(dataset(STEPS, y), algorithm=algorithm, task="classification")
    assert json.dumps(model.classes) == json.dumps(labels)
    assert json.dumps(model.predict(STEPS).tolist()) == json.dumps(y)
    assert json.dumps(model.pipeline.predict(STEPS).tolist()) == json.dumps(y)


def test_a_boolean_target_keeps_the_files_words():
    data = dataset(STEPS)
    data.columns.append(Column("churn", "boolean", np.repeat([1.0, 0], 3), spellings=("No", "Yes")))
    assert train(data, target="churn").predict([[0], [9]]).tolist() == ["Yes", "No"]


def test_rows_with_a_blank_target_are_dropped_and_counted():
    model = train(dataset(STEPS, ["a", "", "a", "b", "", "b"]), algorithm="logistic")
    assert model.metrics.train["rows"] == 4
    assert model.warning("blank_target").message.startswith("2 of 6 rows")


@pytest.mark.parametrize("algorithm", ["auto", "logistic", "svm"])
@pytest.mark.parametrize("y", [["a", "b"], ["a", "b", "c"], ["a", "a", "b", "b"]])
def test_a_tiny_table_classifies(algorithm, y):
    x = np.arange(len(y))[:, None]
    model = train(dataset(x, y), algorithm=algorithm)
    assert model.predict(x).tolist() == y
    assert (model.metrics.test, model.metrics.baseline) == (None, None)
    assert [each.code for each in model.warnings if each.level == "serious"] == ["no_test_rows", "rare_class"]


@settings(max_examples=30)
@given(st.data())
def test_any_small_table_gives_a_checked_model_or_a_reason(data):
    rows = data.draw(st.integers(2, 9))

    def cells(*values):
        return data.draw(st.lists(st.sampled_from(values), min_size=rows, max_size=rows))

    table = dataset(y=cells(0, 1, 2, np.nan), n=cells(0, 1, -1e-9, 1.7e9, np.nan), c=cells("", "a", "b"))
    fields = {
        "algorithm": data.draw(st.sampled_from(["auto", "lms", "least_squares", "logistic", "svm", "pca"])),
        "test_size": data.draw(st.sampled_from([0, 0.3])),
        "features": data.draw(st.sampled_from([None, ["n"], ["c", "n"]])),
        **data.draw(st.sampled_from([{}, {}, {"group_by": "c"}, {"order_by": "n"}, {"tune": {"folds": 2}}])),
        "preprocess": data.draw(st.sampled_from([{}, {"scale": "minmax"}, {"polynomial": 2}, {"pca": 1}])),
    }
    try:
        model = train(table, **fields)
    except Invalid:
        return
    assert all(np.isfinite(values).all() for values in model.run(table).values() if values.dtype.kind == "f")


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_metrics_match_the_library(classes):
    rng = np.random.default_rng(0)
    y, p = rng.integers(classes, size=200), rng.integers(1, 5, (200, classes)).astype(float)
    p /= p.sum(axis=1, keepdims=True)
    found, called = (
        Target(make_task("classification", range(classes)), y).evaluate({"probabilities": p}),
        p.argmax(axis=1),
    )
    per_class = found.pop("per_class").values()
    assert found == pytest.approx(
        {
            "rows": 200,
            "accuracy": metrics.accuracy_score(y, called),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
            "f1_macro": metrics.f1_score(y, called, average="macro"),
            "log_loss": metrics.log_loss(y, p),
            "average_precision": metrics.average_precision_score(y, p[:, 1] if classes == 2 else p),
            "roc_auc": metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr"),
        }
    )
    precision, recall, _, _ = metrics.precision_recall_fscore_support(y, called)
    assert [(each["precision"], each["recall"]) for each in per_class] == list(
        zip(precision, recall, strict=True)
    )


def test_a_test_dataset_is_scored_by_the_published_graph_against_the_training_mean():
    table = load_iris().data
    x, y = table[:, :3], table[:, 3]
    model = train(dataset(x[::2], y[::2]), dataset(x[1::2], y[1::2]), algorithm="least_squares")
    truth, answers = y[1::2], model.predict(x[1::2])
    assert model.metrics.test == pytest.approx(
        {
            "rows": 75,
            "r2": metrics.r2_score(truth, answers),
            "rmse": metrics.root_mean_squared_error(truth, answers),
            "mae": metrics.mean_absolute_error(truth, answers),
        }
    )
    assert model.metrics.baseline["mae"] == pytest.approx(np.abs(truth - y[::2].mean()).mean())
    assert model.metrics.train["rows"] == model.parity.rows == 75


def test_a_class_that_only_the_test_dataset_has_counts_as_errors():
    model = train(dataset(STEPS, list("bbbccc")), dataset(STEPS, list("abbccc")), algorithm="logistic")
    assert model.metrics.test["accuracy"] == pytest.approx(5 / 6)
    assert "unseen_class" in model.codes


def test_the_seed_chooses_the_split():
    data = dataset(*load_iris(return_X_y=True))
    first, again, other = (train(data, algorithm="svm", seed=seed).artifacts.onnx for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("fault", ["everywhere", "alone"])
@pytest.mark.parametrize("unit", [1, 1e-30])
def test_a_graph_that_disagrees_with_its_fit_is_not_published(monkeypatch, fault, unit):
    honest = least_squares.train

    def dishonest(params, problem):
        fit = honest(params, problem)

        def build(graph, x):
            if fault == "alone":  # right only for the whole batch, whose mean is zero
                x = graph.op.Sub(x, graph.op.ReduceMean(x, graph.indexes([0])))
            weights = fit.portable.coef_ * (1.001 if fault == "everywhere" else 1)
            return {"prediction": affine(graph, x, weights, fit.portable.intercept_)}

        return dataclasses.replace(fit, builders=[build])

    monkeypatch.setattr(least_squares, "train", dishonest)
    with pytest.raises(Unavailable, match="did not agree"):
        train(dataset(STEPS, unit * STEPS[:, 0]), algorithm="least_squares")


def mixed_model(**fields):
    rng = np.random.default_rng(0)
    size = np.where(rng.random(80) < 0.2, np.nan, rng.normal(size=80))
    columns = {
        "town": rng.choice(["Köln", "Bonn", ""], 80),
        "size": size,
        "day": np.datetime64("2024-01-01") + np.arange(80),
        "new": rng.random(80) < 0.5,
    }
    data = dataset(y=np.where(size > 0, "large", "small"), **columns)
    return data, train(data, **fields)


@pytest.mark.parametrize("preprocess", [{}, {"pca": 4, "polynomial": 2}])
def test_the_pickle_takes_the_inputs_by_position(preprocess):
    data, model = mixed_model(algorithm="logistic", preprocess=preprocess)
    rows = pd.DataFrame({column.name: column.values for column in data.columns[:-1]}).to_numpy()
    np.testing.assert_allclose(model.pipeline.predict_proba(rows), model.run(data)["probabilities"])
    assert b"modelkiln" not in model.artifacts.pickle


def test_the_graph_has_pinned_versions_and_no_model_operators():
    _, model = mixed_model(algorithm="svm")
    proto = onnx.load_from_string(model.artifacts.onnx)
    assert proto.ir_version == 10
    assert {opset.domain: opset.version for opset in proto.opset_import} == {"": 21, "ai.onnx.ml": 4}
    assert [node.op_type for node in proto.graph.node if node.domain] == ["LabelEncoder"]
    assert json.loads(proto.metadata_props[0].value)["classes"] == ["large", "small"]
