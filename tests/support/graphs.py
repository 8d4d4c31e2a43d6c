"""Small ONNX files such as other people make, and a quick way to publish them."""

import contextlib

import numpy as np
import pandas as pd
from onnx import helper, numpy_helper, parser

from modelkiln.models.common.settings import Settings
from modelkiln.models.store import Store
from modelkiln.service.imports.onnx_trial import examine
from modelkiln.service.imports.spec import ImportSpec


def graph(text, **weights):
    """A file from ONNX's text format: `(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }`."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v), name) for name, v in weights.items())
    return model


def with_metadata(model, **entries):
    helper.set_model_props(model, entries)
    return model


def examined(model, folder, **spec):
    """The manifest and the file to store. No child process is started, which saves a second or two."""
    (path := folder / "model.onnx").write_bytes(
        model if isinstance(model, bytes) else model.SerializeToString()
    )
    return examine(path, Settings(), ImportSpec(**spec)).manifest, path


def publish(api, name, model):
    manifest, path = examined(model, api.data_dir.parent)
    with contextlib.closing(Store(Settings(data_dir=api.data_dir))) as store:
        return f"{name}:{store.add_version(name, manifest, path, 'always').number}"


def people(rows=60):
    """A frame with a number and a category, and a label that depends on both."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"age": random.uniform(20, 70, rows), "town": random.choice(["Köln", " Bonn", "Mainz"], rows)}
    )
    return frame, np.where(frame["age"] + 20 * (frame["town"] == "Köln") > 55, "yes", "no")
