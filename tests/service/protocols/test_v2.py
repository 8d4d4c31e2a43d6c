"""The Open Inference Protocol, through Triton's own client and in MLServer's shapes."""

import gzip
import io
import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from tritonclient import http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support.graphs import graph, publish
from support.service import ok

WEIGHTS = [1, 2, 3]


@pytest.fixture(scope="module")
def triton(api):
    with http.InferenceServerClient(api.url.removeprefix("http://")) as client:
        yield client


def tensors(binary=True, **arrays):
    return [
        http.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in arrays.items()
    ]


def tensor(data, shape, datatype="FP64", name="input-0", **more):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data, **more}


def infer(api, model, *inputs, **fields):
    return api.http.post(f"/v2/models/{model}/infer", json={"inputs": inputs, **fields})


def error(reply, status=400):
    (message,) = ok(reply, status).values()
    assert reply.json() == {"error": message}
    return message


def test_health_metadata_and_the_index(triton, houses, signs):
    assert (triton.is_server_live(), triton.is_server_ready()) == (True, True)
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    ready = [triton.is_model_ready(houses, version) for version in ("", "1", "live", "2")]
    assert [*ready, triton.is_model_ready("absent")] == [True, True, True, False, False]
    described = triton.get_model_metadata(houses, "1")
    assert (described["name"], described["versions"]) == (houses, ["1"])
    assert described["inputs"] == [
        {"name": "size", "datatype": "FP64", "shape": [-1, 1]},
        {"name": "town", "datatype": "BYTES", "shape": [-1, 1]},
    ]
    assert triton.get_model_metadata(signs)["outputs"] == [
        {"name": "prediction", "datatype": "BYTES", "shape": [-1]},
        {"name": "probabilities", "datatype": "FP64", "shape": [-1, 2]},
    ]
    assert {"name": houses, "version": "1", "state": "READY", "reason": ""} in (
        triton.get_model_repository_index()
    )
    with pytest.raises(InferenceServerException, match="Did you mean 'houses'"):
        triton.get_model_metadata("huoses")


def test_loading_takes_no_files_or_configuration(api, triton, plane):
    def loads():
        series = f'modelkiln_model_loads_total{{model="{plane}"}} '
        return float(api.http.get("/metrics").text.split(series)[1].split()[0])

    triton.load_model(plane)
    before = loads()
    triton.unload_model(plane)
    triton.load_model(plane)
    assert loads() == before + 1
    with pytest.raises(InferenceServerException, match="no files or configuration"):
        triton.load_model(plane, config="{}")
    body = {"parameters": {"file:1/model.onnx": "A" * 100_000}}
    assert "no files" in error(api.http.post(f"/v2/repository/models/{plane}/load", json=body))


@pytest.mark.parametrize("binary", [True, False])
def test_columns_of_numbers_and_strings(api, triton, houses, binary):
    size, town = np.array([[2], [np.nan]]), np.array(["Köln", "Ulm"], object)
    wanted = [http.InferRequestedOutput("prediction", binary)]
    result = triton.infer(houses, tensors(binary, town=town, size=size), "1", wanted, request_id="r1")
    ours = api.call("/predict", houses, inputs=[[2, "Köln"], [None, "Ulm"]])
    assert result.as_numpy("prediction").tolist() == ours["predictions"]
    answer = result.get_response()
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ("r1", houses, "1")
    assert json.loads(answer["parameters"]["warnings"]) == ours["warnings"] != []


def test_binary_and_json_mix_in_one_request(triton, signs, plane):
    wanted = [http.InferRequestedOutput(*each) for each in [("scores", False), ("prediction", True)]]
    result = triton.infer(signs, tensors(x0=np.float32([-2, 2])), outputs=wanted)
    assert result.as_numpy("prediction").tolist() == [b"=SUM(A1)", b"-1"]
    assert len(result.get_output("scores")["data"]) in (2, 4)
    inputs = tensors(x2=np.array([3.0])) + tensors(False, x0=np.array([1])) + tensors(x1=np.int8([2]))
    np.testing.assert_allclose(triton.infer(plane, inputs).as_numpy("prediction"), [14])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.uint8, np.int64, bool])
def test_every_datatype(triton, plane, dtype):
    result = triton.infer(plane, tensors(rows=np.array([[1, 0, 1]], dtype)))
    np.testing.assert_allclose(result.as_numpy("prediction"), [4])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("rows", [100, 5000, 50_000])
def test_bodies_of_every_size(triton, plane, rows, binary):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    for inputs in tensors(binary, rows=x), tensors(binary, x0=x[:, 0], x1=x[:, 1], x2=x[:, 2]):
        np.testing.assert_allclose(triton.infer(plane, inputs).as_numpy("prediction"), x @ WEIGHTS, atol=1e-9)


def test_many_strings(triton, houses):
    inputs = tensors(size=np.ones(10_000), town=np.array(["Köln", "Bonn"] * 5000, object))
    np.testing.assert_allclose(triton.infer(houses, inputs).as_numpy("prediction"), [10, 30] * 5000)


@pytest.mark.parametrize("packing", ["gzip", "deflate"])
def test_compressed_requests(triton, plane, packing):
    options = {"request_compression_algorithm": packing, "response_compression_algorithm": packing}
    result = triton.infer(plane, tensors(rows=np.ones((1, 3))), **options)
    np.testing.assert_allclose(result.as_numpy("prediction"), [6])


def test_compression_hides_nothing_from_the_limit(api, plane):
    def send(body, packing="gzip"):
        return api.http.post(f"/v2/models/{plane}/infer", content=body, headers={"content-encoding": packing})

    assert "max_body_bytes" in error(send(gzip.compress(bytes(65 * 2**20), 1)), 413)
    assert "cut off" in error(send(gzip.compress(b"{}")[:-4]))
    assert "gzip" in error(send(b"{}", "br"), 415)


def test_images_as_pixels_and_as_files(api, triton, digits):
    images = load_digits().images[:3]
    expected = api.predict(digits, images.tolist())
    assert triton.get_model_metadata(digits)["inputs"][0]["shape"] == [-1, 8, 8]
    for binary in True, False:
        result = triton.infer(digits, tensors(binary, images=images.astype(np.uint8)))
        assert result.as_numpy("prediction").tolist() == expected
    Image.fromarray((images[0] * 255 / 16).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    result = triton.infer(digits, tensors(images=np.array([file.getvalue()], object)))
    assert result.as_numpy("prediction").tolist() == expected[:1]


def test_a_projection_and_a_generator(api, triton):
    rows = [{"a": i, "b": i * i % 7, "kind": "xy"[i % 2]} for i in range(12)]
    pca = api.train(rows=rows, algorithm="pca", ignore=["kind"])["model"]
    wanted = [http.InferRequestedOutput(name) for name in ("projection", "reconstruction_numbers")]
    result = triton.infer(pca, tensors(rows=np.array([[1.0, 2]])), outputs=wanted)
    ours = api.call("/project", pca, inputs=[[1, 2]], reconstruct=True)
    assert result.as_numpy("projection").tolist() == ours["projections"]
    np.testing.assert_allclose(result.as_numpy("reconstruction_numbers"), ours["reconstructions"])
    gan = api.train(rows=rows, algorithm="gan", target="kind", params={"steps": 5})["model"]
    result = triton.infer(gan, tensors(n=np.array([2]), seed=np.array([7]), label=np.array(["y"], object)))
    ours = api.call("/sample", gan, n=2, seed=7, label="y")["samples"]
    np.testing.assert_allclose(result.as_numpy("sample_numbers"), [[row["a"], row["b"]] for row in ours])
    assert "/sample" in ok(api.http.post(f"/models/{gan}/invocations", json={"inputs": [1]}), 400)["message"]


def test_a_foreign_graph_keeps_its_own_names_and_types(api, triton):
    text = """(int64[n] ids, string[n, 1] words, int64 step) => (int64[n] next, string[n, 1] same) {
        next = Add(ids, step) same = Identity(words) }"""
    model = publish(api, "counter", graph(text))
    shapes = [(each["name"], each["shape"]) for each in triton.get_model_metadata(model)["inputs"]]
    assert shapes == [("ids", [-1]), ("words", [-1, 1]), ("step", [])]
    arrays = {"ids": np.array([2**62, 5]), "words": np.array([[" é"], [""]], object), "step": np.array(1)}
    for binary in True, False:
        result = triton.infer(model, tensors(binary, **arrays))
        assert result.as_numpy("next").tolist() == [2**62 + 1, 6]
        assert result.as_numpy("same").tolist() == [[" é".encode()], [b""]]


def test_mlservers_shapes(api, plane, houses, signs):
    for data in [1, 0, 0, 0, 1, None], [[1, 0, 0], [0, 1, None]]:
        answer = ok(infer(api, plane, tensor(data, [2, 3], parameters={"content_type": "np"})))
        assert answer["outputs"][0]["data"] == api.predict(plane, [[1, 0, 0], [0, 1, None]])
    frame = tensor([2], [1, 1], "INT64", "size"), tensor(["Bonn"], [1, 1], "BYTES", "town")
    answer = ok(infer(api, houses, *frame, tensor([9], [1], name="id"), parameters={"content_type": "pd"}))
    assert answer["outputs"][0]["data"] == pytest.approx([40])
    answer = ok(infer(api, signs, tensor([2], [1]), outputs=[{"name": "predict"}, {"name": "predict_proba"}]))
    assert [(o["name"], o["shape"]) for o in answer["outputs"]] == [
        ("predict", [1, 1]),
        ("predict_proba", [1, 2]),
    ]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "empty"),
        ([tensor([1, 2], [1, 3])], "2 values"),
        ([tensor([1, 2], [1, 2])], "rows of 3 values"),
        ([tensor([[1, 2], [3, 4, 5, 6]], [2, 3])], "nested"),
        ([tensor([[0.125, 0.125], [0.125] * 4] * 100, [200, 3])], "nested"),
        ([tensor([1, "2", 3], [1, 3])], "no FP64"),
        ([tensor([1, 2, 3], [-1, 3])], "shape"),
        ([tensor([], [0, 3])], "no values"),
        ([tensor([1, 2, 3], [1, 3], "FLOAT")], "datatype"),
        ([tensor([1, 2, 3], [3], name="x0")], "'x1'"),
        ([tensor([1], [1], name="x0"), tensor([1, 2], [2], name="x1")], "number of rows"),
        ([tensor([1, 2, 3], [1, 3])] * 2, "twice"),
        ([tensor(None, [1, 3], parameters={"binary_data_size": 24})], "Inference-Header-Content-Length"),
        ([tensor(None, [1, 3], parameters={"shared_memory_region": "r"})], "shared memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tensors_are_named(api, plane, inputs, words):
    assert words in error(infer(api, plane, *inputs))


def test_other_errors_have_the_protocols_shape_and_are_counted(api, plane):
    good = tensor([1, 2, 3], [1, 3])
    assert "'prediction'" in error(infer(api, plane, good, outputs=[{"name": "output-0"}]))
    assert "no model" in error(infer(api, "absent", good), 404)
    assert "no route" in error(api.http.get("/v2/models/a/b/c"), 404)
    assert "GET" in error(api.http.get(f"/v2/models/{plane}/infer"), 405)
    assert (
        f'errors_total{{model="{plane}",operation="predict",status="400"}}' in api.http.get("/metrics").text
    )


@given(data=st.data())
def test_no_damaged_body_is_a_server_error(api, houses, data):
    inputs = tensors(size=np.ones(2), town=np.array(["Köln", "Bonn"], object))
    body, length = http.InferenceServerClient.generate_request_body(inputs)
    at = data.draw(st.integers(0, len(body)))
    body = body[:at] + data.draw(st.binary(max_size=2) | st.sampled_from([b"9", b"-"])) + body[at + 1 :]
    headers = {"inference-header-content-length": data.draw(st.sampled_from([str(length)] * 5 + ["-1", "9"]))}
    assert api.http.post(f"/v2/models/{houses}/infer", content=body, headers=headers).status_code in (
        200,
        400,
    )
