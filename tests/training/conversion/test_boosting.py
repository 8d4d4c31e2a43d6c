"""Pickles of boosted trees, of the pipelines that end in them, and of wrappers around any model."""

import pickle

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC
from xgboost import XGBClassifier, XGBRegressor

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.labels import choose_classes
from modelkiln.models.imported.rows import ImportedRows
from modelkiln.models.imported.runtime import ImportedRuntime
from modelkiln.training.conversion.checked import convert
from support.boosters import as_rows, customers
from support.graphs import examined

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

FRAME, Y = customers(300)
NEW, _ = customers(200, seed=1)
WORDS, NUMBERS = ["town", "size"], ["monthly fee", "since", "calls"]
LABELS, THREE = np.where(Y > 4, "yes", "no"), np.digitize(Y, [3, 5])
HIST = {"max_iter": 8, "min_samples_leaf": 5}
LIGHTGBM = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
XGBOOST = {"n_estimators": 8, "n_jobs": 1}


def served(estimator, rows, folder):
    (folder / "model.pkl").write_bytes(pickle.dumps(estimator))
    convert(folder / "model.pkl", folder / "model.onnx", None)
    manifest, path = examined((folder / "model.onnx").read_bytes(), folder)
    batch = ImportedRows(manifest.imported, manifest.signature).rows(as_rows(rows))
    return ImportedRuntime(path.read_bytes(), manifest.imported, row_bytes=manifest.row_bytes).run(
        batch
    ), manifest


def columns(*steps, **options):
    return make_column_transformer(*steps, **{"remainder": "passthrough"} | options)


def ordinal(unknown=np.nan):
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=unknown)


CASES = {
    "native categories": (HistGradientBoostingClassifier(**HIST), LABELS),
    "three classes": (HistGradientBoostingClassifier(**HIST), THREE),
    "poisson": (HistGradientBoostingRegressor(**HIST, loss="poisson"), np.exp(Y / 4)),
    "lightgbm": (LGBMClassifier(**LIGHTGBM), LABELS),
    "xgboost": (XGBRegressor(**XGBOOST, enable_categorical=True, missing=0), Y),
    "ordinal codes": (
        make_pipeline(
            columns((ordinal(), make_column_selector(dtype_include="category"))),
            HistGradientBoostingRegressor(**HIST, categorical_features=[0, 1, 2]),
        ),
        Y,
    ),
    "categories passed through": (
        make_pipeline(
            columns((StandardScaler(), NUMBERS), verbose_feature_names_out=False).set_output(
                transform="pandas"
            ),
            LGBMRegressor(**LIGHTGBM),
        ),
        Y,
    ),
    "one-hot and scaled": (
        make_pipeline(
            columns(
                (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first")), WORDS),
                (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), MinMaxScaler()), NUMBERS),
                remainder="drop",
            ),
            XGBClassifier(**XGBOOST),
        ),
        THREE,
    ),
    "sparse": (
        make_pipeline(
            columns((OneHotEncoder(handle_unknown="ignore"), [*WORDS, "tariff"]), sparse_threshold=1),
            XGBRegressor(**XGBOOST),
        ),
        Y,
    ),
    "target encoding and a step of skl2onnx's": (
        make_pipeline(
            columns(
                (TargetEncoder(), WORDS), (make_pipeline(SimpleImputer(), PCA(1)), ["monthly fee", "calls"])
            ),
            HistGradientBoostingClassifier(**HIST),
        ),
        THREE,
    ),
    "log target": (
        TransformedTargetRegressor(
            make_pipeline(columns((ordinal(-1), WORDS)), HistGradientBoostingRegressor(**HIST)),
            func=np.log1p,
            inverse_func=np.expm1,
        ),
        np.exp(Y / 4),
    ),
    "threshold": (FixedThresholdClassifier(HistGradientBoostingClassifier(**HIST), threshold=0.3), LABELS),
    "tuned threshold": (
        make_pipeline(
            columns((ordinal(), WORDS)),
            TunedThresholdClassifierCV(HistGradientBoostingClassifier(**HIST), cv=2),
        ),
        Y > 5,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_converted_model_answers_as_the_original(case, tmp_path):
    estimator, y = CASES[case]
    answers, _ = served(estimator.fit(FRAME, y), NEW, tmp_path)
    if hasattr(estimator, "predict_proba"):
        assert answers["prediction"].tolist() == estimator.predict(NEW).tolist()
        np.testing.assert_allclose(answers["probabilities"], estimator.predict_proba(NEW), atol=1e-6)
    else:
        np.testing.assert_allclose(answers["prediction"], estimator.predict(NEW), atol=1e-5)


@pytest.mark.parametrize(
    ("inner", "options"),
    [
        (RandomForestClassifier(10, random_state=0), {"threshold": 0.3, "pos_label": "no"}),
        (LogisticRegression(), {"threshold": -0.5, "response_method": "decision_function"}),
        (SVC(), {"threshold": 0.5}),
    ],
    ids=["forest", "logistic", "margins"],
)
def test_a_threshold_moves_the_label_and_the_costs_say_so(inner, options, tmp_path):
    x, new = (frame[["monthly fee", "calls"]].fillna(0) for frame in (FRAME, NEW))
    estimator = FixedThresholdClassifier(FrozenEstimator(inner.fit(x, LABELS)), **options).fit(x, LABELS)
    answers, manifest = served(estimator, new, tmp_path)
    assert answers["prediction"].tolist() == estimator.predict(new).tolist() != inner.predict(new).tolist()
    if "probabilities" in answers:
        chosen = choose_classes(answers["probabilities"], manifest.class_costs)
        assert np.array(manifest.classes)[chosen].tolist() == answers["prediction"].tolist()


@pytest.mark.parametrize("share", [1.0, 0.7])
def test_an_isolation_forest_gives_its_labels_and_scores(share, tmp_path):
    forest = IsolationForest(n_estimators=10, max_features=share, contamination=0.1).fit(FRAME[NUMBERS])
    answers, _ = served(forest, NEW[NUMBERS], tmp_path)
    assert answers["prediction"].tolist() == forest.predict(NEW[NUMBERS]).tolist()
    np.testing.assert_allclose(
        answers["prediction:scores"], forest.decision_function(NEW[NUMBERS]), atol=1e-9
    )


def test_a_refusal_names_the_step_or_the_cure(tmp_path):
    own_step = make_pipeline(FunctionTransformer(np.cos), HistGradientBoostingRegressor(**HIST))
    with pytest.raises(Invalid, match="FunctionTransformer"):
        served(own_step.fit(FRAME[NUMBERS], Y), NEW, tmp_path)
    with pytest.raises(Invalid, match="save_model"):
        served(LGBMRegressor(**LIGHTGBM).fit(FRAME, Y).booster_, NEW, tmp_path)
