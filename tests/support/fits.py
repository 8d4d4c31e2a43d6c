"""A job's steps run in this process, from a dataset to its artifacts."""

import pickle
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.names import Reference
from modelkiln.models.common.settings import GIB
from modelkiln.models.data.read import conform
from modelkiln.models.dataset.storage import save_dataset, summarise
from modelkiln.models.dataset.table import Column, Dataset
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.jobs.plan import plan_training
from modelkiln.models.jobs.promotion import decide_promotion
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.training.core.job_spec import JobSpec, LiveVersion, LocalDataset
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.fitting import fitter as fitting
from modelkiln.training.pipeline import Artifacts, train_model
from support.encoders import tiny_store


def column(name, values):
    """Typed by its values: strings are categories, with "" for missing, and datetime64 are dates."""
    values = np.asarray(values)
    if values.dtype.kind in "UO":
        return Column(name, "category", values.astype(object))
    if values.dtype.kind == "M":
        return Column(name, "datetime", (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    return Column(name, "boolean" if values.dtype == bool else "number", values.astype(float))


def dataset(x=(), y=None, **columns):
    """A matrix is the columns x0, x1, ... and (n, h, w) or (n, h, w, c) is images. `y` is the label."""
    x, target = np.asarray(x), {} if y is None else {"y": y}
    label = None if y is None else "y"
    if x.ndim > 2:
        images = x.reshape(*x.shape[:3], -1).astype(np.float32)
        return Dataset([column(*item) for item in target.items()], images, (0, float(x.max())), label)
    columns = {f"x{i}": values for i, values in enumerate(x.T)} | columns | target
    return Dataset([column(*item) for item in columns.items()], label=label)


def plan(data, test=None, *, memory=8 * GIB, encoders=None, **fields):
    recipe = Recipe.parse({"model": "m", **fields})
    return recipe, plan_training(
        recipe,
        summarise(data),
        test and summarise(test),
        memory=memory,
        encoders=(encoders or tiny_store()).entries,
    )


@dataclass
class Trained:
    artifacts: Artifacts
    warnings: list
    history: list
    promotion: Promotion

    def __getattr__(self, name):
        return getattr(self.artifacts.manifest, name)

    @property
    def codes(self):
        return [warning.code for warning in self.warnings]

    def warning(self, code):
        return next(warning for warning in self.warnings if warning.code == code)

    @cached_property
    def pipeline(self):
        return pickle.loads(self.artifacts.pickle)

    @cached_property
    def runtime(self):
        return Runtime(self.artifacts.onnx, row_bytes=self.row_bytes)

    def run(self, data):
        return self.runtime.run(conform(data, self.signature))

    def predict(self, x=(), **columns):
        return self.run(dataset(x, **columns))["prediction"]

    def sample(self, rows, label=None):
        """A table's samples as the graph gives them. Without a `label`, the classes take turns."""
        asked = {"noise": np.random.default_rng(0).standard_normal((rows, self.sampler.noise), np.float32)}
        if self.classes:
            asked["label"] = np.arange(rows) % len(self.classes) if label is None else np.full(rows, label)
        outputs = self.runtime.run(asked)
        parts = {part: outputs.get(f"sample_{part}") for part in ("numbers", "strings")}
        return pd.DataFrame(self.signature.table.to_columns(parts, lambda _, values: values))


def record_problems(monkeypatch):
    """A list that fills with the problem of every fit: each fold's, and then the final one."""
    problems, run_trainer = [], fitting.run_trainer

    def recording(entry, problem):
        problems.append(problem)
        return run_trainer(entry, problem)

    monkeypatch.setattr(fitting, "run_trainer", recording)
    return problems


def train(data, test=None, *, threads=1, live=None, encoders=None, **fields):
    """`live` is an earlier result, which stands as the live version."""
    recipe, planned = plan(data, test, encoders=encoders, **fields)
    # `auto` plans for its default time, but the machine's load must not decide what it tries.
    monitor = Monitor(deadline=time.monotonic() + (recipe.time_limit or recipe.seconds * 1000))
    with tempfile.TemporaryDirectory() as folder:

        def stored(rows, name):
            save_dataset(rows, path := Path(folder, name))
            return LocalDataset(path=path, sha256=name)

        live_version = None
        if live:
            live_version = LiveVersion(
                number=1,
                manifest=live.artifacts.manifest,
                onnx=Path(folder, "live"),
                seen=Path(folder, "seen.npy"),
            )
            live_version.onnx.write_bytes(live.artifacts.onnx)
            np.save(live_version.seen, live.artifacts.seen)
        order = JobSpec(
            live=live_version,
            recipe=recipe,
            plan=planned,
            dataset=stored(data, "train"),
            test_dataset=test and stored(test, "test"),
            encoders=encoders or tiny_store(),
            threads=threads,
            folder=folder,
        )
        artifacts = train_model(order, monitor)
    before = live and (1, live.artifacts.manifest)
    promotion = decide_promotion(
        recipe.promote, Reference("m", 2), artifacts.manifest, before, artifacts.comparison
    )
    return Trained(artifacts, planned.warnings + monitor.warnings, monitor.history, promotion)
