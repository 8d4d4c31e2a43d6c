"""Pickles to ONNX, and `modelkiln import`."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

from modelkiln.models.common.errors import Invalid
from modelkiln.service.cli import app
from modelkiln.training.conversion.checked import convert
from support.graphs import people, publish

# From skl2onnx's use of NumPy and scikit-learn; the program hides them too.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X, Y = load_iris(return_X_y=True)


def converted(estimator, folder, rows=None):
    (folder / "model.pkl").write_bytes(pickle.dumps(estimator))
    report = convert(folder / "model.pkl", folder / "model.onnx", rows)
    return (folder / "model.onnx").read_bytes(), report


def table_pipeline():
    frame, labels = people()
    frame = frame.rename(columns={"age": "age (years)"}).assign(note="unused")
    frame.loc[:4, "town"], frame.loc[3:8, "age (years)"] = np.nan, np.nan
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age (years)"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["town"]),
    )
    return make_pipeline(columns, LogisticRegression()).fit(frame, labels), frame


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(5, random_state=0),
        GradientBoostingRegressor(n_estimators=5),
        LinearRegression(),
        GridSearchCV(make_pipeline(StandardScaler(), LinearSVC()), {"linearsvc__C": [1]}, cv=2),
        PCA(2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_served_model_answers_as_the_original(api, estimator, tmp_path):
    estimator.fit(X, Y)
    expected = estimator.predict(X) if hasattr(estimator, "predict") else estimator.transform(X)
    model = publish(api, "converted", converted(estimator, tmp_path)[0])
    np.testing.assert_allclose(api.predict(model, X.tolist()), expected, atol=1e-4)


def test_a_table_with_gaps_is_checked_on_real_rows(api, tmp_path):
    pipeline, frame = table_pipeline()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    file, report = converted(pipeline, tmp_path, tmp_path / "rows.csv")
    assert report == {"rows": 60, "agreeing": 60, "warnings": []}
    answer = api.call(
        "/predict", publish(api, "table", file), inputs=json.loads(frame.to_json(orient="records"))
    )
    np.testing.assert_allclose(answer["probabilities"], pipeline.predict_proba(frame), atol=1e-5)


def test_the_order_of_named_columns_does_not_matter(api, tmp_path):
    line = LinearRegression().fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), X[:, :2] @ [100, 1])
    assert api.predict(publish(api, "ab", converted(line, tmp_path)[0]), [{"b": 2, "a": 1}]) == [
        pytest.approx(102)
    ]


def test_words_with_accents_count(api, tmp_path):
    texts, labels = ["café au lait", "thé au lait"], ["coffee", "tea"]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    assert api.predict(publish(api, "drinks", converted(pipeline, tmp_path)[0]), ["Café", "Thé"]) == labels


def test_a_conversion_that_loses_something_is_refused(tmp_path):
    gaps = np.where(np.arange(150)[:, None] % 3 == 0, np.nan, X)
    pipeline = make_pipeline(SimpleImputer(add_indicator=True), LinearRegression())
    with pytest.raises(Invalid, match="Nothing was imported"):
        converted(pipeline.fit(gaps, np.arange(150) % 3 == 0), tmp_path)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("thing", "words"),
    [([1], "holds a list"), (LinearRegression(), "after `fit`"), (KernelRidge().fit(X, Y), "KernelRidge")],
    ids=["list", "unfitted", "no converter"],
)
def test_what_cannot_be_converted_is_named(thing, words, tmp_path):
    with pytest.raises(Invalid, match=words):
        converted(thing, tmp_path)


def test_the_command_converts_only_when_trusted(api, tmp_path):
    pipeline, frame = table_pipeline()
    joblib.dump(pipeline, file := tmp_path / "model.joblib", compress=3)
    command = ["import", str(file), "--model", "trusted", "--url", api.url]
    untrusted = CliRunner().invoke(app, command)
    assert (untrusted.exit_code, "--trust" in untrusted.stderr) == (1, True)
    trusted = CliRunner().invoke(app, [*command, "--trust", "--json"])
    assert trusted.exit_code == 0, trusted.stderr
    assert "agrees with the original on 1,020 of 1,020" in trusted.stderr
    assert json.loads(trusted.stdout)["classes"] == ["no", "yes"]
    assert api.predict("trusted", frame[10:].to_dict("records")) == pipeline.predict(frame[10:]).tolist()


@pytest.mark.parametrize(
    "trees",
    [RandomForestClassifier(10, random_state=0), GradientBoostingRegressor(n_estimators=20, random_state=0)],
    ids=["forest", "boosting"],
)
def test_scaled_rows_that_lie_on_a_threshold_reach_the_same_leaf(trees, tmp_path):
    """The trees see even numbers, so the odd ones are their thresholds."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(2.0 * random.integers(0, 30, (200, 2)), columns=["a", "b"])
    frame.loc[:9, "a"] = np.nan
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), trees).fit(frame, random.integers(0, 2, 200))
    (frame + 1).to_csv(tmp_path / "rows.csv", index=False)
    assert converted(pipeline, tmp_path, tmp_path / "rows.csv")[1]["agreeing"] == 200
