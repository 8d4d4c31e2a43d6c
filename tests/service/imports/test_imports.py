"""POST /models/{name}/versions, and the checks behind it."""

import asyncio
import gzip
import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.settings import MIB, Settings
from modelkiln.service.imports.onnx_check import check_model_file
from modelkiln.service.imports.spec import ImportSpec
from support.graphs import examined, graph, publish, with_metadata
from support.service import ok, refused

NEGATE = "(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"


def upload(api, name, file, **fields):
    return api.http.post(f"/models/{name}/versions", files={"file": file}, data=fields)


def refusal(model, folder):
    with pytest.raises(KilnError) as caught:
        examined(model, folder)
    return caught.value


@pytest.fixture(scope="module")
def artifact(api, signs):
    return api.artifact({"model": signs, "version": 1})


def test_our_artifact_is_the_same_model_elsewhere(api, signs, artifact):
    reply = upload(api, "moved", artifact)
    moved, home = ok(reply, 201), api.get(f"/models/{signs}/versions/1")
    assert reply.headers["location"] == "/models/moved/versions/1"
    assert {key for key in home if home[key] != moved[key]} == {"model", "created_at"}
    here, there = (api.call("/predict", name, inputs=[[-99], [None]]) for name in (signs, "moved"))
    assert here | {"model": "moved"} == there
    assert api.artifact(moved) == artifact


def test_every_kind_of_artifact_passes(api, houses, digits, tmp_path):
    rows = [{"a": i, "b": i % 3, "c": "xy"[i % 2]} for i in range(9)]
    for model in houses, digits, api.train(rows=rows, algorithm="pca")["model"]:
        manifest, _ = examined(api.artifact({"model": model, "version": 1}), tmp_path)
        assert manifest.algorithm == api.get(f"/models/{model}/versions/1")["algorithm"]


def test_a_foreign_version_that_would_break_callers_is_held_back(api):
    publish(api, "steady-graph", graph(NEGATE))
    wider = graph("(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    version = ok(upload(api, "steady-graph", wider.SerializeToString()), 201)
    assert (version["version"], version["promotion"]["promoted"]) == (2, False)
    assert version["inputs"] == [{"name": "x", "type": "number", "shape": [3]}]
    assert api.predict("steady-graph", [[1, 2]]) == [[-1, -2]]
    assert api.predict(version, [version["example"]]) == [[-1, -1, -1]]


def test_refusals_publish_nothing(api):
    refused(upload(api, "nothing", pickle.dumps([1])), 415, "modelkiln import", "--trust")
    refused(upload(api, "nothing", b"x", promote="if_better"), 422, "test rows")
    refused(upload(api, "nothing", b"x", promot="always"), 422, "promot")
    refused(upload(api, "-nothing", b"x"), 422, "name")
    refused(api.http.post("/models/nothing/versions", content=b"x"), 415, "-F file=@")
    refused(api.http.post("/models/nothing/versions", files={"promote": (None, "never")}), 422, "no `file`")
    refused(api.http.get("/models/nothing"), 404)


@pytest.mark.parametrize(
    "data",
    [b"", b"a,b\n1,2", pickle.dumps([1], 0), gzip.compress(pickle.dumps([1])), b"\x08\x08\x12\x04ORTM"],
    ids=["empty", "csv", "text pickle", "packed pickle", "runtime format"],
)
def test_other_files_are_told_the_command(data, tmp_path):
    assert "modelkiln import" in refusal(data, tmp_path).detail


def test_no_cut_or_damaged_file_escapes_as_another_error(tmp_path):
    data = graph(
        "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }", w=np.float32([1, 2])
    ).SerializeToString()
    random, passed = np.random.default_rng(0), 0
    for place in range(len(data)):
        for damaged in data[:place], data[:place] + random.bytes(1) + data[place + 1 :]:
            try:
                passed += bool(examined(damaged, tmp_path))
            except KilnError as error:
                assert error.detail  # noqa: PT017
    assert 0 < passed < len(data) / 2


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
def test_external_data_is_refused_wherever_it_is(place, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(8))
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=str(tmp_path / "weights"))
    model, constant = graph(NEGATE), helper.make_node("Constant", [], ["w"], value=tensor)
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "constant":
        model.graph.node.append(constant)
    else:
        branch = helper.make_graph([constant], "branch", [], [])
        model.graph.node.append(helper.make_node("If", ["c"], ["z"], then_branch=branch, else_branch=branch))
    assert refusal(model, tmp_path).code == "external_data"


@pytest.mark.parametrize("operator", ["com.example.Magic", "com.microsoft.Gelu", "Magic"])
def test_custom_operators_are_refused(operator, tmp_path):
    error = refusal(graph(NEGATE.replace("Neg", operator)), tmp_path)
    assert (error.code, operator in error.detail) == ("custom_operator", True)


def test_a_function_is_as_good_as_its_operators(tmp_path):
    def calling(operator):
        function = f'<domain: "my", opset_import: ["" : 21]> F (a) => (b) {{ b = {operator}(a) }}'
        model = graph(NEGATE.replace("Neg", "my.F") + function)
        model.opset_import.append(helper.make_opsetid("my", 1))
        return model

    assert examined(calling("Neg"), tmp_path)[0].imported.independent
    assert refusal(calling("com.example.Magic"), tmp_path).code == "custom_operator"


def test_a_graph_that_cannot_be_served_says_why(tmp_path):
    future = graph(NEGATE)
    future.opset_import[0].version = 99
    assert "99" in refusal(future, tmp_path).detail
    failing = graph("(float[n, 2] x) => (float[n, 7] y) { y = Reshape(x, shape) }", shape=[-1, 7])
    assert "does not run" in refusal(failing, tmp_path).detail
    sequence = graph("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }")
    assert refusal(sequence, tmp_path).code == "unsupported_input"
    for names in '["a"]', '["a", "a"]', "{":
        model = with_metadata(graph(NEGATE), **{"modelkiln.columns": names})
        assert refusal(model, tmp_path).code == "invalid_manifest"


@pytest.mark.parametrize(
    "change",
    [
        {"format_version": 99},
        {"row_bytes": 0},
        {"classes": ["one"]},
        {"classes": None},
        {"operations": ["predict", "sample"]},
        {"operations": ["project"]},
        {"operations": []},
        {"signature": {"inputs": []}},
        {"signature": {"inputs": [{"name": "x0", "type": "text"}]}},
        {"example": {"other": 1}},
        {"details": {"x": float("nan")}},
    ],
    ids=str,
)
def test_a_manifest_is_not_trusted(artifact, change, tmp_path):
    model = onnx.load_from_string(artifact)
    text = json.dumps(json.loads(model.metadata_props[0].value) | change)
    assert refusal(with_metadata(model, modelkiln=text), tmp_path).code == "invalid_manifest"


@pytest.mark.parametrize(
    ("body", "limit", "code"),
    [
        (
            "y = Loop(many, , x) <body = step (int64 i, bool go, float[n, 2] a) => (bool on, float[n, 2] b) "
            "{ on = Identity(go) b = Neg(a) }>",
            {"import_seconds": 3},
            "too_slow",
        ),
        (
            "top = ReduceMax<keepdims=0>(x) wide = Expand(top, shape) y = ReduceSum(wide)",
            {"import_memory_bytes": 400 * MIB, "import_seconds": 120},
            "out_of_memory",
        ),
    ],
    ids=["endless", "huge"],
)
def test_the_check_is_capped(body, limit, code, tmp_path):
    model = graph(f"(float[n, 2] x) => (float[?, ?] y) {{ {body} }}", many=2**62, shape=[1024, 200 * 1024])
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(KilnError) as caught:
        asyncio.run(check_model_file(path, Settings(**limit), ImportSpec()))
    assert caught.value.code == code
