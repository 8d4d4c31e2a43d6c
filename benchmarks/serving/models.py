"""Trains the benchmark's models, and keeps their ONNX files for the peers."""

import io
import json
import shutil
from functools import cache

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, make_classification

from benchmarks.server import running_service, train
from benchmarks.serving.paths import MODELS, STORE

FEATURES, CATEGORY_COLUMNS = 30, 5
BOOSTING = {"trees": 100, "learning_rate": 0.1, "early_stopping": False}  # as large as LightGBM's default
TOWNS = ["Aachen", "Bonn", "Celle", "Dessau", "Essen", "Fulda", "Gera", "Halle"]


@cache
def numbers():
    return make_classification(2000, FEATURES, n_informative=10, random_state=0)


@cache
def real_numbers():
    """scikit-learn's breast cancer table: 569 rows of 30 measurements, each of about four digits."""
    return load_breast_cancer(return_X_y=True)


def objects():
    """The same rows by name, with the first few columns cut into categories."""
    x, _ = numbers()
    towns = np.take(TOWNS, x[:, :CATEGORY_COLUMNS].round().astype(int), mode="wrap")
    names = [f"feature_{i}" for i in range(FEATURES)]
    rows = zip(towns.tolist(), x[:, CATEGORY_COLUMNS:].tolist(), strict=True)
    return [dict(zip(names, words + values, strict=True)) for words, values in rows]


@cache
def images():
    """scikit-learn's digits, enlarged to MNIST's 28 × 28 pixels of 0 to 255."""
    digits = load_digits()
    large = np.kron(digits.images * 255 / 16, np.ones((3, 3)))
    return np.pad(large, [(0, 0), (2, 2), (2, 2)]).astype(np.uint8), digits.target


def upload(x, y, **form):
    np.savez(file := io.BytesIO(), x=x, y=y)
    return {"files": {"file": file.getvalue()}, "data": form}


def main():
    shutil.rmtree(MODELS, ignore_errors=True)
    rows = [row | {"y": y} for row, y in zip(objects(), numbers()[1].tolist(), strict=True)]
    requests = [
        upload(*numbers(), model="logistic", algorithm="logistic"),
        upload(*real_numbers(), model="cancer", algorithm="logistic"),
        upload(*numbers(), model="boosting", algorithm="gradient_boosting", params=json.dumps(BOOSTING)),
        upload(*images(), model="lenet", algorithm="lenet", params='{"epochs": 2}'),
        {"json": {"model": "mixed", "algorithm": "logistic", "rows": rows, "target": "y"}},
    ]
    with running_service(data_dir=STORE) as client:
        for request in requests:
            name = train(client, **request)["model"]
            onnx = client.get(f"/models/{name}/versions/1/artifact").raise_for_status()
            (MODELS / f"{name}.onnx").write_bytes(onnx.content)


if __name__ == "__main__":
    main()
