"""Fits one peer of choosing.py on a folder's train.csv, and writes its answers for test.csv as JSON.

It imports nothing of modelkiln, so that it also runs in AutoGluon's environment.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import pandas as pd

CALLS = 21


def median_milliseconds(call):
    def once():
        start = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(CALLS))


def fit_lightgbm(rows, target, classifies, folder, seconds):
    """Its defaults, with its own handling of categories and gaps. Returns `predict` and the classes."""
    import lightgbm

    inputs = rows.drop(columns=target)
    words = inputs.select_dtypes(exclude="number")
    categories = {name: pd.CategoricalDtype(words[name].dropna().unique()) for name in words}

    def encoded(frame):  # it refuses some characters in names
        return frame.astype(categories).set_axis(range(frame.shape[1]), axis=1)

    model = (lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor)(verbosity=-1)
    model.fit(encoded(inputs), rows[target])
    method = model.predict_proba if classifies else model.predict
    return lambda frame: method(encoded(frame)), model.classes_.tolist() if classifies else None


def fit_autogluon(rows, target, classifies, folder, seconds):
    """Its default preset, aiming at the error that is compared, with its models kept in memory."""
    from autogluon.tabular import TabularPredictor

    kind = ("binary" if rows[target].nunique() == 2 else "multiclass") if classifies else "regression"
    metric = "log_loss" if classifies else "rmse"
    model = TabularPredictor(target, kind, metric, str(folder / "autogluon"), verbosity=0)
    model.fit(rows, time_limit=seconds)
    model.persist()
    if classifies:
        return lambda frame: model.predict_proba(frame)[model.class_labels].to_numpy(), model.class_labels
    return lambda frame: model.predict(frame).to_numpy(), None


def main(peer, path, target, task, seconds):
    folder, fit = Path(path), {"LightGBM": fit_lightgbm, "AutoGluon": fit_autogluon}[peer]
    __import__("autogluon.tabular" if peer == "AutoGluon" else "lightgbm")  # outside the timing
    rows, unseen = pd.read_csv(folder / "train.csv"), pd.read_csv(folder / "test.csv")
    start = time.perf_counter()
    predict, classes = fit(rows, target, task == "classification", folder, float(seconds))
    result = {"fit_seconds": time.perf_counter() - start, "classes": classes}
    result["answers"] = predict(unseen).tolist()
    result["row_milliseconds"] = median_milliseconds(lambda: predict(unseen[:1]))
    (folder / f"{peer}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
