"""What is measured: a model, rows, connections, and the form that the request takes for each server."""

import io
import json
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import onnxruntime

from benchmarks.serving import models
from benchmarks.serving.paths import MODELS


class Request(NamedTuple):
    path: str
    body: bytes
    media: str = "application/json"


def _json(path, **fields):
    return Request(path, json.dumps(fields, separators=(",", ":")).encode())


def as_ours(model, rows):
    return _json("/predict", model=model, inputs=rows)


def as_plain(_, rows):
    return _json("/predict", inputs=rows)


def as_v2(model, rows):
    values = np.array(rows)
    datatype = "FP64" if values.dtype.kind == "f" else "UINT8"
    tensor = {"name": "inputs", "shape": values.shape, "datatype": datatype, "data": values.ravel().tolist()}
    return _json(f"/v2/models/{model}/infer", inputs=[tensor])


def as_npy(model, rows):
    np.save(file := io.BytesIO(), rows)
    return Request(f"/predict?model={model}", file.getvalue(), "application/x-npy")


@cache
def _session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a pool's threads would spin on through the next turn
    return onnxruntime.InferenceSession(MODELS / f"{model}.onnx", options)


class Work(NamedTuple):
    title: str
    model: str
    rows: list
    connections: int
    forms: dict[str, Callable[[str, list], Request]]
    """By a server's `protocol`. A server whose protocol is absent sits the work out."""

    def request(self, protocol):
        return self.forms[protocol](self.model, self.rows)

    def check(self, answer):
        """Against ONNX Runtime on its own."""
        if "outputs" in answer:
            labels, shares = (output["data"] for output in answer["outputs"])
            answer = {"predictions": labels, "probabilities": shares}
        predictions, probabilities = _session(self.model).run(["prediction", "probabilities"], self._feed())
        np.testing.assert_array_equal(answer["predictions"], predictions, strict=True)
        np.testing.assert_allclose(np.ravel(answer["probabilities"]), probabilities.ravel(), atol=1e-5)

    def _feed(self):
        if self.model == "lenet":
            return {"images": np.array(self.rows, np.float32)[..., None]}
        if self.model != "mixed":
            return {"numbers": np.array(self.rows)}
        cells = np.array([list(row.values()) for row in self.rows], object)
        strings, numbers = np.hsplit(cells, [models.CATEGORY_COLUMNS])
        return {"strings": strings, "numbers": numbers.astype(float)}


ROWS, IMAGE = models.numbers()[0][:1000].tolist(), models.images()[0][:1].tolist()
REAL_ROWS = np.resize(models.real_numbers()[0], (1000, models.FEATURES)).tolist()
JSON = {"modelkiln": as_ours, "plain": as_plain, "v2": as_v2}
V2 = {"modelkiln": as_v2, "v2": as_v2}


def main_works(prefix, model, rows):
    return {
        f"{prefix}row-1": Work("One row, 1 connection", model, rows[:1], 1, JSON),
        f"{prefix}row-32": Work("One row, 32 connections", model, rows[:1], 32, JSON),
        f"{prefix}json": Work("1,000 rows as JSON, 4 connections", model, rows, 4, JSON),
        f"{prefix}npy": Work("1,000 rows as npy, 4 connections", model, rows, 4, {"modelkiln": as_npy}),
    }


WORKS = {
    **main_works("", "logistic", ROWS),
    **main_works("real-", "cancer", REAL_ROWS),
    "v2-1": Work("/v2: one row, 1 connection", "logistic", ROWS[:1], 1, V2),
    "v2-32": Work("/v2: one row, 32 connections", "logistic", ROWS[:1], 32, V2),
    "v2-json": Work("/v2: 1,000 rows, 4 connections", "logistic", ROWS, 4, V2),
    "lenet": Work("LeNet, one image, 32 connections", "lenet", IMAGE, 32, JSON),
    "lightgbm": Work("LightGBM, one row, 32 connections", "boosting", ROWS[:1], 32, JSON),
    "object": Work("One object, 32 connections", "mixed", models.objects()[:1], 32, {"modelkiln": as_ours}),
}
