"""LightGBM's and XGBoost's files answer as the libraries do."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from xgboost import XGBClassifier, XGBRegressor

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.settings import MIB, Limits, Settings
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.imported.boosters import read_booster
from support.boosters import as_rows, customers, file_of
from support.graphs import examined

FRAME, Y = customers()
NEW, _ = customers(200, seed=1)
POSITIVE, SHARE = np.exp(Y / 4), (Y - Y.min()) / np.ptp(Y)
TWO, THREE = np.median(Y) < Y, np.digitize(Y, np.quantile(Y, [0.3, 0.6]))
LIGHTGBM = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "min_child_samples": 5}
XGBOOST = {"n_estimators": 6, "enable_categorical": True, "n_jobs": 1}


def served(file, rows, folder, **spec):
    manifest, path = examined(file, folder, **spec)
    batch = RowDecoder(manifest.signature, Limits()).rows(rows)
    return Runtime(path.read_bytes(), row_bytes=manifest.row_bytes).run(batch), manifest


def refusal(file, folder, **spec):
    with pytest.raises(KilnError) as caught:
        examined(file, folder, **spec)
    return caught.value


def assert_same(model, answers, rows=NEW, tolerance=1e-9):
    np.testing.assert_allclose(answers["prediction"], model.predict(rows), rtol=tolerance, atol=tolerance)
    if "probabilities" in answers:
        expected = model.predict_proba(rows)
        np.testing.assert_allclose(
            answers["probabilities"], expected / expected.sum(1)[:, None], atol=tolerance
        )


@pytest.mark.parametrize(
    ("kind", "y", "params"),
    [
        *(
            (LGBMRegressor, POSITIVE, {"objective": name})
            for name in ("l1", "quantile", "poisson", "tweedie")
        ),
        (LGBMRegressor, Y - 3, {"reg_sqrt": True}),
        (LGBMRegressor, Y, {"zero_as_missing": True}),
        (LGBMRegressor, Y, {"use_missing": False}),
        (LGBMRegressor, Y, {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        (LGBMRegressor, Y * 0 + 3, {}),
        (LGBMRegressor, SHARE, {"objective": "cross_entropy"}),
        (LGBMRegressor, SHARE, {"objective": "cross_entropy_lambda"}),
        (LGBMClassifier, TWO, {"sigmoid": 0.7, "boosting_type": "dart"}),
        (LGBMClassifier, THREE, {}),
        (LGBMClassifier, THREE, {"objective": "multiclassova"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_lightgbm(kind, y, params, tmp_path):
    model = kind(**LIGHTGBM, **params).fit(FRAME, y)
    assert_same(model, served(file_of(model), as_rows(NEW), tmp_path)[0])


@pytest.mark.parametrize(
    ("kind", "y", "params"),
    [
        *(
            (XGBRegressor, POSITIVE, {"objective": name})
            for name in ("count:poisson", "reg:gamma", "survival:cox")
        ),
        (XGBRegressor, Y, {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.9])}),
        (XGBRegressor, Y, {"booster": "dart", "rate_drop": 0.5}),
        (XGBRegressor, Y, {"num_parallel_tree": 2, "subsample": 0.5, "max_cat_to_onehot": 1}),
        (XGBRegressor, np.c_[Y, -2 * Y], {}),
        (XGBRegressor, SHARE, {"objective": "reg:logistic"}),
        (XGBRegressor, Y > 2, {"objective": "binary:logitraw"}),
        (XGBClassifier, Y > 2, {}),
        (XGBClassifier, Y > 2, {"objective": "binary:hinge"}),
        (XGBClassifier, THREE, {}),
        (XGBClassifier, THREE, {"objective": "multi:softmax"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_xgboost(kind, y, params, tmp_path):
    model = kind(**XGBOOST, **params).fit(FRAME, y)
    for encoding in "json", "ubj":
        assert_same(model, served(file_of(model, encoding), as_rows(NEW), tmp_path)[0], tolerance=1e-5)


def test_pruned_trees_of_an_array_take_columns_by_position(tmp_path):
    x = FRAME[["monthly fee", "calls"]].to_numpy()
    model = XGBRegressor(n_estimators=3, tree_method="exact", gamma=8, n_jobs=1).fit(x, Y)
    assert re.search(rb'"num_deleted":"[1-9]', file_of(model))
    answers, manifest = served(file_of(model), x.tolist(), tmp_path)
    assert manifest.signature.unnamed
    assert_same(model, answers, x, 1e-5)


def test_early_stopping_counts_as_in_whatever_saved_the_file(tmp_path):
    model = XGBRegressor(**XGBOOST, early_stopping_rounds=2).fit(
        FRAME, Y, eval_set=[(FRAME, -Y)], verbose=False
    )
    model.save_model(tmp_path / "best.json")
    assert_same(
        model, served((tmp_path / "best.json").read_bytes(), as_rows(NEW), tmp_path)[0], tolerance=1e-5
    )
    answers, manifest = served(file_of(model), as_rows(NEW), tmp_path)
    whole = model.get_booster().predict(xgboost.DMatrix(NEW, enable_categorical=True))
    np.testing.assert_allclose(answers["prediction"], whole, atol=1e-5)
    assert "booster[:1]" in manifest.warnings[0].message


def test_an_unknown_category_is_missing(tmp_path):
    model = LGBMRegressor(**LIGHTGBM).fit(FRAME, Y)
    rows = NEW.assign(town=pd.Categorical(["Kiel"] * len(NEW)))
    answers, _ = served(file_of(model), as_rows(rows), tmp_path)
    assert_same(model, answers, NEW.assign(town=NEW.town.where(np.zeros(len(NEW), bool))))


def test_codes_are_taken_as_they_are_or_get_their_names(tmp_path):
    x = np.c_[FRAME.town.cat.codes, FRAME.calls]
    model = LGBMRegressor(**LIGHTGBM).fit(x.clip(0), Y, categorical_feature=[0])
    odd = np.r_[x, [[1.5, 0], [-1, 0], [99, 0], [np.nan, 0]]]
    answers, manifest = served(file_of(model), odd.tolist(), tmp_path)
    assert_same(model, answers, odd)
    assert [warning.code for warning in manifest.warnings] == ["category_codes"]
    answers, _ = served(file_of(model), [["c", 1]], tmp_path, categories={"Column_0": list("abcd")})
    assert_same(model, answers, np.array([[2, 1]]))
    assert "List them all" in refusal(file_of(model), tmp_path, categories={"Column_0": ["a"]}).detail
    assert "no column" in refusal(file_of(model), tmp_path, categories={"x": ["a"]}).detail


def test_categories_that_xgboost_garbles_are_not_guessed(tmp_path):
    frame = FRAME[["town", "calls"]].assign(town=FRAME.town.cat.rename_categories({"Mainz": "Köln"}))
    model = XGBRegressor(**XGBOOST).fit(frame, Y)
    assert examined(file_of(model), tmp_path)[0].warnings[0].code == "category_codes"
    names = {"town": frame.town.cat.categories.tolist()}
    assert_same(model, served(file_of(model), as_rows(frame), tmp_path, categories=names)[0], frame, 1e-5)


def test_classes_get_their_labels(tmp_path):
    model = LGBMClassifier(**LIGHTGBM).fit(FRAME, np.array(["a", "b", "c"])[THREE])
    answers, _ = served(file_of(model), as_rows(NEW), tmp_path, classes=["a", "b", "c"])
    assert answers["prediction"].tolist() == model.predict(NEW).tolist()
    assert "3 different" in refusal(file_of(model), tmp_path, classes=["a", "b"]).detail


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (LGBMRegressor(**LIGHTGBM, linear_tree=True), Y, "linear_tree"),
        (XGBRegressor(n_estimators=1, booster="gblinear"), Y, "gblinear"),
        (XGBRegressor(n_estimators=1, multi_strategy="multi_output_tree"), np.c_[Y, Y], "multi_strategy"),
    ],
    ids=["linear leaves", "linear", "vector leaves"],
)
def test_a_refusal_gives_its_cause(model, y, words, tmp_path):
    error = refusal(file_of(model.fit(FRAME[["calls"]], y)), tmp_path)
    assert (error.code, words in error.detail) == ("unsupported_model", True)


def test_dumps_and_configurations_are_told_to_save_the_model(tmp_path):
    booster = XGBRegressor(n_estimators=1).fit(FRAME[["calls"]], Y).get_booster()
    booster.dump_model(tmp_path / "dump.json", dump_format="json")
    dumped = json.dumps(LGBMRegressor(**LIGHTGBM).fit(FRAME, Y).booster_.dump_model())
    for file in booster.save_config(), (tmp_path / "dump.json").read_text(), dumped:
        assert "save_model" in refusal(file.encode(), tmp_path).detail


@pytest.mark.parametrize("kind", ["text", "json", "ubj"])
def test_no_cut_or_damaged_file_escapes_as_another_error(kind, tmp_path):
    small = {"n_estimators": 1, "max_depth": 2}
    model = LGBMClassifier(**LIGHTGBM | small) if kind == "text" else XGBClassifier(**XGBOOST | small)
    data, random, refused = file_of(model.fit(FRAME, TWO), kind), np.random.default_rng(0), 0
    end = data.index(b"end of trees") if kind == "text" else len(data)
    for place in random.integers(20, end, 24).tolist():
        assert refusal(data[:place], tmp_path).code == "damaged_model"
        try:
            examined(
                data[:place] + random.choice(list(b"0179-e ")).astype("u1").tobytes() + data[place + 1 :],
                tmp_path,
            )
        except KilnError:
            refused += 1
    assert 0 < refused < 24


def test_a_file_that_is_too_large_is_refused_unread(tmp_path):
    (path := tmp_path / "model.txt").write_bytes(b"tree\n" + bytes(MIB))
    with pytest.raises(KilnError, match="import_memory_bytes"):
        read_booster(path, Settings(import_memory_bytes=16 * MIB))
