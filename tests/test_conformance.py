"""What every algorithm has to do, through HTTP. Cases come from the catalog, so a new entry is covered."""

import json
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_digits

from modelkiln.models.catalog import CATALOG
from modelkiln.models.catalog.base import SUPERVISED
from support.service import Service, npz, ok, version_path

ROWS, ASKED, SEED = 120, 12, 7
QUICK = {"epochs": 3, "steps": 20, "trees": 30}
"""For every algorithm that has a parameter of the name."""
FIELDS = {"predictions": "prediction", "probabilities": "probabilities", "projections": "projection"}
"""An answer's fields, and the graph's outputs that they hold."""

USE_PICKLES = """
import pickle, sys
sys.modules["modelkiln"] = None
def use(file, rows):
    model = pickle.loads(file)
    if isinstance(model, dict):
        return None
    methods = {"predictions": "predict", "probabilities": "predict_proba", "projections": "transform"}
    offered = {field: getattr(model, name) for field, name in methods.items() if hasattr(model, name)}
    return {field: method(rows).tolist() for field, method in offered.items()}
def attempt(arguments):
    try:
        return use(*arguments)
    except Exception as error:
        return repr(error)
pickle.dump([attempt(arguments) for arguments in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


@dataclass
class Data:
    source: dict
    """How `/train` is given it."""
    inputs: list
    feed: dict
    """The same inputs for the ONNX file."""
    matrix: np.ndarray
    """And for the pickle."""


def make_table(task):
    rng = np.random.default_rng(0)
    size, towns = rng.normal(50, 10, ROWS), rng.choice(["Köln", "Bonn", ""], ROWS).astype(object)
    y = size + 8 * (towns == "Bonn") + rng.normal(scale=4, size=ROWS)
    y = y if task == "regression" else np.array(["low", "mittel", "très haut"])[np.digitize(y, [47, 57])]
    size[::9] = np.nan
    days, new = np.datetime64("2024-01-01") + rng.integers(200, size=ROWS), rng.random(ROWS) < 0.5
    cells = zip(size.tolist(), towns, days.astype(str).tolist(), new.tolist(), y.tolist(), strict=True)
    rows = [
        {"size (m²)": None if np.isnan(s) else s, "town": town or None, "day": day, "new": flag, "label": t}
        for s, town, day, flag, t in cells
    ]
    numbers = np.c_[size, days.astype("datetime64[s]").astype(float), new][:ASKED]
    feed = {"numbers": numbers, "strings": towns[:ASKED, None]}
    return Data(
        {"rows": rows}, rows[:ASKED], feed, np.insert(numbers.astype(object), 1, towns[:ASKED], axis=1)
    )


def make_images(task):
    digits = load_digits(n_class=3)
    x, y = digits.images[:ROWS], digits.target[:ROWS]
    file = npz(x=x, y=x.sum(axis=(1, 2)) / 7 if task == "regression" else y)
    feed = {"images": x[:ASKED, :, :, None].astype(np.float32)}
    return Data({"file": file}, x[:ASKED].tolist(), feed, digits.data[:ASKED])


def make_traces(task):
    rng = np.random.default_rng(0)
    x = np.sin(rng.uniform(0.3, 2, (ROWS, 1)) * np.arange(24)) + rng.normal(scale=0.1, size=(ROWS, 24))
    x[::2, 7] = np.nan
    inputs = np.where(np.isnan(x), None, x)[:ASKED].tolist()
    return Data({"file": npz(x=x, y=np.zeros(ROWS))}, inputs, {"numbers": x[:ASKED]}, x[:ASKED])


def make_series(task):
    """Ten years of each of twelve series. The rows that are asked for are their names."""
    values = np.random.default_rng(0).normal(2, 1, (ASKED, ROWS // ASKED)).cumsum(axis=1) + 50
    names = [f"s{number:02}" for number in range(ASKED)]
    rows = [{"name": names[i], "year": 2010 + j, "label": value} for (i, j), value in np.ndenumerate(values)]
    past = np.pad(values, [(0, 0), (24 - values.shape[1], 0)], constant_values=np.nan)
    source = {"rows": rows, "order_by": "year", "group_by": "name"}
    inputs = {"past": past, "observed": np.isfinite(past).astype(float), "floor": np.zeros((ASKED, 1))}
    return Data(source, names, inputs, past)


MAKERS = {"table": make_table, "images": make_images, "traces": make_traces, "series": make_series}


def kinds_of(entry, task):
    spec = entry().feature_spec
    if task == "forecasting":
        return ["series"]
    if spec.traces:
        return ["traces"]
    if entry.name == "ensemble":  # `auto` covers images, on which a whole search would take half a minute
        return ["table"]
    return ["table"] * spec.takes_tables + ["images"] * (task == entry.tasks[0] or not spec.takes_tables)


@dataclass(frozen=True)
class Case:
    algorithm: str
    task: str
    kind: str

    def __str__(self):
        return f"{self.algorithm}-{self.task}-{self.kind}"

    @property
    def data(self):
        return MAKERS[self.kind](self.task)

    def train(self, service):
        params = {
            name: value for name, value in QUICK.items() if name in CATALOG[self.algorithm].model_fields
        }
        if self.algorithm == "mlp":  # it starts more slowly, and its epochs cost next to nothing
            params["epochs"] = 30
        fields = {"algorithm": self.algorithm, "params": params, "target": "label", "seed": SEED}
        if self.algorithm in ("auto", "ensemble"):
            fields["time_limit"] = 200  # or the machine's load would decide what it has time to try
        if self.task in SUPERVISED:
            fields["task"] = self.task
        elif "classification" in CATALOG[self.algorithm].tasks:  # which a target would ask for
            del fields["target"]
        return service.train(**self.data.source, **fields)


CASES = [
    Case(name, task, kind)
    for name, entry in CATALOG.items()
    for task in entry.tasks
    for kind in kinds_of(entry, task)
]
pytestmark = pytest.mark.parametrize("case", CASES, ids=str)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("conformance")) as service:
        yield service
    assert "Traceback" not in service.log.read_text()


@pytest.fixture(scope="module")
def job_of(service):
    return cache(lambda case: case.train(service))


@pytest.fixture(scope="module")
def chosen(request):
    """The cases of this run, so that `-k` trains no others."""
    items = (item for item in request.session.items if item.path == request.path)
    return list(dict.fromkeys(item.callspec.params["case"] for item in items))


def ask(service, job, inputs):
    """The answers of all of a model's operations, as one object."""
    operations, answer = service.version(job)["operations"], {}
    if "predict" in operations:
        answer |= service.call("/predict", job, inputs=inputs, scores=True)
    if "project" in operations:
        answer |= service.call("/project", job, inputs=inputs, reconstruct="reconstruct" in operations)
    if "sample" in operations:
        answer |= service.call("/sample", job, n=len(inputs), seed=SEED)
    if "forecast" in operations:
        asked = {"series": inputs} if isinstance(inputs[0], str) else {"history": inputs}
        points = service.call("/forecast", job, **asked)["forecasts"]
        answer["predictions"] = np.reshape([point["prediction"] for point in points], (-1, 10)).tolist()
    return {name: value for name, value in answer.items() if name not in ("model", "version", "warnings")}


def assert_alike(found, expected):
    """Numbers up to float32's rounding, and everything else exactly."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)
    else:
        assert found == expected


def test_it_trains_and_agrees_with_its_fit(service, job_of, case):
    job = job_of(case)
    version, entry = service.version(job), CATALOG[service.version(job)["algorithm"]]
    assert case.algorithm in (entry.name, "auto")
    assert job["status"] == "succeeded"
    operations = ["predict"] if case.algorithm == "auto" else list(entry.operations)
    if case.task == "generation":
        operations = ["sample"]
    assert (version["task"], version["operations"]) == (case.task, operations)
    assert version["parity"]["passed"]
    assert version["parity"]["max_error"] <= version["parity"]["tolerance"] <= 1e-3
    metrics = job["metrics"]
    assert metrics["train"]["rows"] + (metrics["test"]["rows"] if case.task in SUPERVISED else 0) == ROWS
    if case.task == "classification":
        assert metrics["test"]["accuracy"] > metrics["baseline"]["accuracy"]
    elif case.task in ("regression", "forecasting"):
        assert metrics["test"]["rmse"] < metrics["baseline"]["rmse"]


def test_it_answers_its_own_example(service, job_of, case):
    example = service.version(job_of(case))["example"]
    answer = ask(service, job_of(case), [example])
    assert answer
    assert "null" not in json.dumps([answer.get(field) for field in FIELDS if field in answer])


def test_a_row_alone_is_answered_as_in_a_batch(service, job_of, case):
    inputs = case.data.inputs
    together, alone = (ask(service, job_of(case), rows) for rows in (inputs, inputs[:1]))
    by_row = [name for name, value in together.items() if isinstance(value, list) and len(value) == ASKED]
    assert by_row
    assert_alike({name: alone[name] for name in by_row}, {name: together[name][:1] for name in by_row})
    if "probabilities" in together:
        likeliest = [together["classes"][i] for i in np.argmax(together["probabilities"], axis=1)]
        assert likeliest == together["predictions"]
        np.testing.assert_allclose(np.sum(together["probabilities"], axis=1), 1)


def test_the_bare_onnx_file_gives_the_services_answers(service, job_of, case):
    job, data = job_of(case), case.data
    file = service.artifact(job)
    assert {node.domain for node in onnx.load_from_string(file).graph.node} <= {"", "ai.onnx.ml"}
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    manifest = json.loads(session.get_modelmeta().custom_metadata_map["modelkiln"])
    answer, feed = ask(service, job, data.inputs), data.feed
    if sampler := manifest["sampler"]:
        noise = np.random.default_rng(SEED).spawn(1)[0].standard_normal((ASKED, sampler["noise"]), np.float32)
        labels = [manifest["classes"].index(label) for label in answer["labels"] or ()]
        feed |= {"noise": noise, "label": np.array(labels)}
    values = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    outputs = {each.name: value for each, value in zip(session.get_outputs(), values, strict=True)}
    expected = {field: outputs[name].tolist() for field, name in FIELDS.items() if field in answer}
    found = {field: answer[field] for field in expected}
    for field in {"reconstructions", "samples"} & answer.keys():
        if case.kind == "images":
            found[field], expected[field] = answer[field], outputs[f"{field[:-1]}_images"][..., 0].tolist()
        elif case.kind == "traces":
            found[field], expected[field] = answer[field], outputs["reconstruction_numbers"].tolist()
        else:
            found[field] = [(row["size (m²)"], row["town"] or "") for row in answer[field]]
            numbers, strings = (
                outputs[f"{field[:-1]}_{part}"][:, 0].tolist() for part in ("numbers", "strings")
            )
            expected[field] = [[None if np.isnan(n) else n, s] for n, s in zip(numbers, strings, strict=True)]
    assert expected
    assert_alike(found, expected)


@pytest.fixture(scope="module")
def pickles_answers(service, job_of, chosen):
    """From one process, since importing the libraries takes seconds."""
    work = pickle.dumps([(service.artifact(job_of(case), "pickle"), case.data.matrix) for case in chosen])
    written = subprocess.check_output([sys.executable, "-W", "error", "-c", USE_PICKLES], input=work)
    return dict(zip(chosen, pickle.loads(written), strict=True))


def test_the_pickle_works_without_this_package(service, job_of, pickles_answers, case):
    found = pickles_answers[case]
    assert not isinstance(found, str), found
    if found is not None:  # a pipeline, and not plain arrays
        answer = ask(service, job_of(case), case.data.inputs)
        shared = found.keys() & answer.keys()
        assert shared
        assert_alike({field: found[field] for field in shared}, {field: answer[field] for field in shared})


def test_the_same_seed_gives_the_same_model(service, job_of, case):
    first, again = job_of(case), case.train(service)
    assert again["metrics"] == first["metrics"]
    assert ask(service, again, case.data.inputs) == ask(service, first, case.data.inputs)


@pytest.fixture(scope="module")
def before_a_crash(service, job_of, chosen):
    answers = {case: ask(service, job_of(case), case.data.inputs) for case in chosen}
    service.kill()
    service.start()
    return answers


def test_it_survives_a_restart(service, job_of, before_a_crash, case):
    assert ask(service, job_of(case), case.data.inputs) == before_a_crash[case]
    assert ok(service.http.get(f"/jobs/{job_of(case)['id']}"))["status"] == "succeeded"


def test_its_report_is_drawn_with_plots(service, job_of, case):
    page = service.http.get(f"{version_path(job_of(case))}/report").raise_for_status().text
    assert ">step</text>" not in page  # a GAN's history counts its steps beside its losses
    assert "<svg" in page or "data:image/png" in page
    assert not re.search(r"\bnan\b|\bNone\b", re.sub(r'"data:image/png.*?"', "", page))
