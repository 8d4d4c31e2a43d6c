"""`auto` beside scikit-learn's default HistGradientBoosting, on the same splits of tables given by path.

python benchmarks/choosing.py --table titanic.csv Survived --table wine.csv quality '{"task": "regression"}'

A table's third value is JSON: `missing`, and any fields of `/train`. Both sides get the columns as modelkiln
decodes them, and the same choice of columns.
"""

import argparse
import io
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from server import running_service, train
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.read import read_dataset

MAX_CATEGORIES = 255  # the most that the trees take; rarer ones count as missing


def read(path, target, missing):
    options = ReadOptions.parse({"missing": missing} if missing else {})
    columns = read_dataset(path, labels=None, options=options, limits=Limits()).columns
    table = pd.DataFrame(
        {c.name: pd.to_datetime(c.values, unit="s") if c.type == "datetime" else c.values for c in columns}
    )
    return table[table[target].notna() & (table[target] != "")]


def upload(client, table):
    file = io.BytesIO()
    pl.DataFrame({name: values.to_numpy() for name, values in table.items()}, nan_to_null=True).write_parquet(
        file
    )
    return client.post("/datasets", files={"file": file.getvalue()}).raise_for_status().json()["id"]


def for_the_trees(table, inputs):
    """Native categories and gaps. Dates get their calendar, as modelkiln gives its models their cycles."""
    columns = {}
    for name, kind in ((each["name"], each["type"]) for each in inputs):
        values = table[name]
        if kind == "datetime":
            columns[name] = (values - pd.Timestamp(0)).dt.total_seconds()
            columns |= {
                f"{name} {part}": getattr(values.dt, part) for part in ("hour", "day_of_week", "day_of_year")
            }
        elif kind == "category":
            columns[name] = values.where(values.isin(values.value_counts().index[:MAX_CATEGORIES])).astype(
                "category"
            )
        else:
            columns[name] = values
    return pd.DataFrame(columns)


def boost(x, y, fitted, tested, *, classes):
    model = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(random_state=0)
    truth, answers = y[tested], model.fit(x.loc[fitted], y[fitted]).predict(x.loc[tested])
    if not classes:
        return {"r2": metrics.r2_score(truth, answers)}
    return {
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, answers),
        "accuracy": metrics.accuracy_score(truth, answers),
    }


def compare(client, path, target, fields, splits):
    table = read(path, target, fields.pop("missing", None))
    ours, theirs, winners, seconds, hurried = [], [], [], [], 0
    for seed in range(splits):
        fitted, tested = train_test_split(table.index, test_size=0.2, random_state=seed)
        data = {
            "dataset": upload(client, table.loc[fitted]),
            "test_dataset": upload(client, table.loc[tested]),
        }
        start = time.perf_counter()
        job = train(client, json={"model": "chosen", "target": target, **data, **fields})
        seconds.append(time.perf_counter() - start)
        version = client.get(f"/models/chosen/versions/{job['version']}").raise_for_status().json()
        x = for_the_trees(table, version["inputs"])
        theirs.append(boost(x, table[target], fitted, tested, classes=version["classes"]))
        ours.append(job["metrics"]["test"])
        winners.append(version["algorithm"])
        hurried += any(warning["code"] == "time_limit" for warning in job["warnings"])
    for metric in theirs[0]:
        auto, trees = np.array([[each[metric] for each in side] for side in (ours, theirs)])
        record = "–".join(str(np.sum(outcome)) for outcome in (auto > trees, auto == trees, auto < trees))
        print(
            f"| {path.name} | {len(table):,} | {metric} | {auto.mean():.3f} | {trees.mean():.3f} | {record} "
            f"| {', '.join(dict.fromkeys(winners))} | {np.median(seconds):.0f} | {hurried} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--table", nargs="+", action="append", required=True, metavar="PATH TARGET [JSON]")
    parser.add_argument("--splits", type=int, default=3)
    options = parser.parse_args()
    if any(len(table) not in (2, 3) for table in options.table):
        parser.error("--table takes a path, a target and perhaps JSON")
    print("| Table | Rows | Metric | `auto` | Boosting | Won–tied–lost | Winners | Seconds | Out of time |")
    print("| --- " * 9 + "|")
    with running_service() as client:
        for path, target, *fields in options.table:
            compare(client, Path(path), target, json.loads(fields[0]) if fields else {}, options.splits)


if __name__ == "__main__":
    main()
