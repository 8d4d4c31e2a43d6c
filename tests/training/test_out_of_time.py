"""Whole jobs at their `time_limit`. The limit is tiny, or the clock moves only when a test says so."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.catalog import CATALOG, Auto
from modelkiln.models.common.types import count_rows
from modelkiln.models.dataset.table import Column
from modelkiln.training.algorithms.graphical import states, structure
from modelkiln.training.algorithms.neural import fine_tune, torch_utils
from modelkiln.training.algorithms.shared import solving
from modelkiln.training.algorithms.trees import random_forest
from modelkiln.training.core import monitor
from modelkiln.training.export import evaluation
from modelkiln.training.forecasting import job
from modelkiln.training.forecasting.features import CORRECTION, REGRESSION, VIEWS
from modelkiln.training.model_selection import select
from modelkiln.training.preparation import base, encoder
from modelkiln.training.pretrained.embedder import Embedder
from support.encoders import TEXT, messages, photographs
from support.fits import dataset, plan, record_problems, train

LIMIT = 1000
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
TABLE = dataset(X, X[:, 0] + RANDOM.normal(size=60) > 0)
PHOTOGRAPHS = dataset(*photographs(20))
TRACES = np.sin(RANDOM.uniform(0.3, 2, (60, 1)) * np.arange(16)) + RANDOM.normal(0, 0.1, (60, 16))
SERIES = dataset(
    s=np.repeat(list("abcd"), 60), t=np.tile(np.arange(60), 4), v=50 + RANDOM.normal(size=240).cumsum()
)
FORECAST = {"algorithm": "forecast", "target": "v", "order_by": "t", "group_by": "s"}

CANNOT_STOP = {"least_squares", "pca", "naive_bayes"}
NEED_MORE_ROWS = {"svm", "kernel_ridge", "kernel_pca", "tsne"}
"""They go by the size of the data, which `algorithms/test_time_limit.py` gives them."""


def texts():
    values, topics = messages(40)
    data = dataset(y=topics)
    data.columns.insert(0, Column("message", "text", np.array(values, object)))
    return data


@pytest.fixture
def charge(monkeypatch):
    """`charge(owner, name, *seconds)` makes a function's calls take so long in turn, and lists their results.

    Nothing else takes any time.
    """
    start, spent = time.monotonic(), []
    clock = SimpleNamespace(monotonic=lambda: start + sum(spent))
    for module in monitor, select, torch_utils:
        monkeypatch.setattr(module, "time", clock)

    def charge(owner, name, *seconds):
        function, results = getattr(owner, name), []

        def charged(*arguments):
            results.append(function(*arguments))
            spent.extend(seconds[len(results) - 1 : len(results)])
            return results[-1]

        monkeypatch.setattr(owner, name, charged)
        return results

    return charge


@pytest.mark.parametrize(
    "name",
    # `auto` has tests of its own for this.
    [n for n, e in CATALOG.items() if not issubclass(e, Auto) and n not in CANNOT_STOP | NEED_MORE_ROWS],
)
def test_every_algorithm_that_can_stop_publishes_with_a_warning(monkeypatch, name):
    monkeypatch.setattr(solving, "PRODUCTS_BETWEEN_CLOCK_CHECKS", 0)
    monkeypatch.setattr(random_forest, "VALUES_BETWEEN_CLOCK_CHECKS", 0)
    entry, data, fields = CATALOG[name], TABLE, {"algorithm": name}
    if entry.tasks[0] == "forecasting":
        data, fields = SERIES, FORECAST
    elif entry.default_features.traces:
        data = dataset(TRACES)
    elif not entry.default_features.takes_tables:
        data = dataset(*photographs(20, (8, 8)))
    elif name == "logistic":  # by default it converges before it looks at the clock
        data, fields = dataset(X, X[:, 0] > 0), fields | {"params": {"penalty": "l1", "C": 1e6}}
    elif entry.tasks == ("regression",):
        data = dataset(X, X[:, 0])
    model = train(data, time_limit=1e-9, **fields)
    assert "time_limit" in model.codes
    assert model.parity.passed


def test_a_fit_on_a_named_encoder_stops():
    model = train(texts(), algorithm="mlp", preprocess={"encoder": TEXT}, time_limit=1e-9)
    assert (model.encoder.name, model.parity.passed) == (TEXT, True)
    assert "time_limit" in model.codes


def test_a_named_encoder_leaves_the_fit_all_its_time(charge):
    charge(encoder, "load_network", 2 * LIMIT)
    charge(Embedder, "_encode", 2 * LIMIT)
    fields = {"preprocess": {"encoder": TEXT}, "params": {"epochs": 3}}
    model = train(texts(), algorithm="mlp", time_limit=LIMIT, **fields)
    assert "time_limit" not in model.codes
    assert len(model.history) == 3


@pytest.mark.parametrize(("time_limit", "left"), [(None, LIMIT), (LIMIT, 0)])
def test_auto_counts_encoding_only_towards_a_limit_that_it_is_given(charge, time_limit, left):
    watch = monitor.Monitor(deadline=monitor.time.monotonic() + LIMIT)
    work = SimpleNamespace(encode=lambda: None)
    charge(work, "encode", 2 * LIMIT)
    recipe, _ = plan(PHOTOGRAPHS, time_limit=time_limit)
    with encoder._extra_time(SimpleNamespace(recipe=recipe), watch):
        work.encode()
    assert watch.seconds_left == pytest.approx(left)


def test_fine_tune_has_all_its_time_for_its_fit_and_its_refit(charge, monkeypatch):
    charge(base, "load_network", 2 * LIMIT)
    outputs, problems = fine_tune._outputs, record_problems(monkeypatch)

    def slowly(network, x, prepare, *others):
        reading = SimpleNamespace(prepare=prepare)
        charge(reading, "prepare", 2 * LIMIT)
        return outputs(network, x, reading.prepare, *others)

    monkeypatch.setattr(fine_tune, "_outputs", slowly)
    fields = {"params": {"epochs": 2, "layers": 1}, "test_size": 0.3, "refit": True}
    model = train(PHOTOGRAPHS, algorithm="fine_tune", time_limit=LIMIT, **fields)
    assert "time_limit" not in model.codes
    _, refit = problems
    assert refit.monitor.seconds_left == pytest.approx(LIMIT, rel=0.5)


def test_a_part_of_a_fit_hands_on_the_time_for_which_its_clock_stopped(charge):
    watch = monitor.Monitor(deadline=monitor.time.monotonic() + 100)
    work = SimpleNamespace(encode=lambda: None)
    charge(work, "encode", 500)
    with watch.one_of(9), watch.clock_stopped():
        work.encode()
    assert watch.seconds_left == pytest.approx(100)


@pytest.mark.parametrize(
    ("fits", "learners", "backtests"),
    [(1, set(), 2), (3, {REGRESSION}, 2), (5, {REGRESSION, CORRECTION}, 2), (7, {REGRESSION, CORRECTION}, 3)],
)
def test_a_forecast_fits_nothing_after_its_limit(charge, fits, learners, backtests):
    fitted = charge(job, "learn", *[0] * (fits - 1), 2 * LIMIT)
    models = charge(job, "Model")
    model = train(SERIES, time_limit=LIMIT, **FORECAST)
    assert len(fitted) == fits
    assert "time_limit" in model.codes
    assert model.details["methods"].keys() & VIEWS == learners
    assert len(model.details["backtests"]) == backtests
    assert model.metrics.test["rows"] == sum(each["rows"] for each in model.details["backtests"])
    latest = dict(zip((REGRESSION, CORRECTION), fitted, strict=False))
    assert all(learner is latest[view] for view, learner in models[0].learners.items())


def test_a_slow_graph_is_checked_and_measured_on_a_sample(monkeypatch):
    fields = {"algorithm": "hankel", "params": {"components": 2}, "test_size": 0.5}
    whole = train(dataset(TRACES), **fields)
    monkeypatch.setattr(evaluation, "PASS_SECONDS", 1e-9)
    batches, run = [], Runtime.run
    monkeypatch.setattr(Runtime, "run", lambda *call: batches.append(count_rows(call[1])) or run(*call))
    sampled = train(dataset(TRACES), **fields)
    assert (whole.parity.rows, sampled.parity.rows, max(batches)) == (30, 8, 8)
    assert sampled.metrics.test == pytest.approx(whole.metrics.test, rel=0.3)
    assert sampled.metrics.test["rows"] == 30


def test_a_late_bayesian_network_compares_its_columns_on_fewer_rows(monkeypatch):
    monkeypatch.setattr(structure, "LATE_COUNTED_PAIRS", 0)
    counted, information = [], structure._PairCounter.information
    monkeypatch.setattr(
        structure._PairCounter,
        "information",
        lambda self, i: counted.append(self.rows) or information(self, i),
    )
    x = np.random.default_rng(0).integers(5, size=(2000, 4))
    x[:, 3] = x[:, 0]
    model = train(dataset(x), algorithm="bayesian_network", test_size=0, time_limit=1e-9)
    assert counted == [500] * 3
    assert set(model.details["edges"][0]) == {"x0", "x3"}


def test_the_folds_of_a_bayesian_network_prepare_no_sampling(charge):
    pieces = charge(states, "_pieces")
    model = train(TABLE, algorithm="bayesian_network", target="y")
    assert len(pieces) == sum(len(cuts) + 1 for cuts in model.pipeline["cuts"].values())
