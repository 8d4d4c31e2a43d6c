"""Foreign graphs under /predict, against what their own libraries answer."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from support.graphs import graph, people, publish, with_metadata
from support.service import codes, npy, ok, refused

X, Y = load_iris(return_X_y=True)
X = X.astype(np.float32)
NAMES = np.array(["setosa", "versicolor", "virginica"])


def ask(api, model, inputs, **fields):
    return api.http.post("/predict", json={"model": model, "inputs": inputs, **fields})


def send(api, model, body, media, accept="application/json", **query):
    headers = {"content-type": media, "accept": accept}
    return api.http.post("/predict", params={"model": model, **query}, content=body, headers=headers)


def exported(module, *example, **options):
    with warnings.catch_warnings(action="ignore"):  # the tracing exporter is deprecated, and much quicker
        torch.onnx.export(module, example, file := io.BytesIO(), dynamo=False, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def negate(api):
    return publish(api, "negate", graph("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    ("estimator", "labels"),
    [(RandomForestClassifier(5, random_state=0), Y * 10), (GaussianNB(), NAMES[Y])],
    ids=["forest", "bayes"],
)
def test_a_classifier_from_skl2onnx(api, estimator, labels, zipmap):
    estimator.fit(X, labels)
    model = publish(api, "iris", to_onnx(estimator, X[:1], options={"zipmap": zipmap}))
    answer = api.call("/predict", model, inputs=X[::7].tolist())
    assert answer["predictions"] == estimator.predict(X[::7]).tolist()
    assert answer["classes"] == estimator.classes_.tolist()
    np.testing.assert_allclose(answer["probabilities"], estimator.predict_proba(X[::7]), atol=1e-4)


def test_a_stored_file_keeps_its_classes_when_it_moves_on(api):
    first = publish(api, "zipped", to_onnx(LogisticRegression(max_iter=500).fit(X, NAMES[Y]), X[:1]))
    second = publish(api, "zipped", api.artifact({"model": "zipped", "version": 1}))
    here, there = (api.call("/predict", model, inputs=X[:1].tolist()) for model in (first, second))
    assert here == there | {"version": 1}
    assert there["classes"] == NAMES.tolist()


def test_margins_are_not_called_probabilities(api):
    svm = LinearSVC().fit(X, Y)
    answer = api.call(
        "/predict", publish(api, "svm", to_onnx(svm, X[:1])), inputs=X[:2].tolist(), scores=True
    )
    assert "probabilities" not in answer
    np.testing.assert_allclose(answer["scores"], svm.decision_function(X[:2]), atol=1e-4)


def test_a_regressor_gives_a_number_for_each_row_of_any_table_of_its_width(api):
    line = LinearRegression().fit(X, Y)
    model, expected = publish(api, "line", to_onnx(line, X[:1])), line.predict(X[:1]).tolist()
    assert api.predict(model, X[:1].tolist()) == pytest.approx(expected, abs=1e-5)
    named = "a;b;c;d\n5,1;3,5;1,4;0,2"
    for text, fields in ("5.1,3.5,1.4,0.2", {}), (named, {"header": True}):
        answer = ok(send(api, model, text, "text/csv", **fields))
        assert answer["predictions"] == pytest.approx(expected, abs=1e-5)
    refused(send(api, model, named, "text/csv"), 422, "`header`")
    refused(send(api, model, "a,b\n1,2", "text/csv"), 422)


def test_several_inputs_with_strings_that_an_encoder_must_know(api):
    frame, labels = people()
    columns = ColumnTransformer([("n", StandardScaler(), ["age"]), ("c", OneHotEncoder(), ["town"])])
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, labels)
    model, expected = publish(api, "people", to_onnx(pipeline, frame[:1])), pipeline.predict(frame).tolist()
    assert api.predict(model, frame.to_dict("records")) == expected
    assert api.predict(model, frame.to_numpy().tolist()) == expected
    assert ok(send(api, model, frame[["town", "age"]].to_csv(), "text/csv"))["predictions"] == expected
    version = api.get("/models/people/versions/1")
    assert version["inputs"] == [{"name": "age", "type": "number"}, {"name": "town", "type": "category"}]
    assert api.predict(model, [version["example"]])[0] in ("yes", "no")
    assert refused(ask(api, model, [{"age": 30, "town": "Ulm"}]), 422)["code"] == "model_failed"
    refused(ask(api, model, [{"age": 30, "twon": "Köln"}]), 422, "'town'", "'twon'")
    refused(ask(api, model, [[30, "Köln"], [30, 7]]), 422, "row 1", "not a string")


def test_text(api):
    texts, labels = ["Good film", "good plot", "bad film", "Bad plot"], [1, 1, 0, 0]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    model = publish(api, "reviews", to_onnx(pipeline, initial_types=[("text", StringTensorType([None]))]))
    for rows in texts, [[text] for text in texts], [{"text": text} for text in texts]:
        assert api.predict(model, rows) == labels


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_size_takes_any_number_of_rows(api, batch):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 2))
    model, images = (
        publish(api, "conv", exported(network, torch.ones(batch, 3, 4, 4))),
        torch.rand(7, 3, 4, 4),
    )
    expected = network(images).detach().numpy()
    np.testing.assert_allclose(api.predict(model, images.tolist()), expected, atol=1e-6)
    answer = ok(send(api, model, npy(images[0].numpy()), "application/x-npy"))
    np.testing.assert_allclose(answer["predictions"], expected[:1], atol=1e-6)
    refused(send(api, model, "a,b\n1,2", "text/csv"), 422, "[3, 4, 4]")


def test_tokens_of_any_length_and_a_second_output(api):
    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words = torch.nn.Embedding(5, 2)

        def forward(self, ids, mask):
            return (self.words(ids) * mask[..., None]).sum(1), mask.sum(1)

    bag, names = Bag(), ["ids", "mask"]
    file = exported(
        *(bag, torch.ones(1, 3, dtype=torch.long), torch.ones(1, 3)),
        input_names=names,
        output_names=["mean", "count"],
        dynamic_axes={name: {0: "n", 1: "length"} for name in names},
    )
    model = publish(api, "bag", file)
    answer = api.call("/predict", model, inputs={"ids": [4, 0], "mask": [1, 0]})
    np.testing.assert_allclose(answer["predictions"], bag.words.weight[4:].detach())
    assert answer["outputs"] == {"count": [1]}
    refused(ask(api, model, {"ids": [1.5], "mask": [1]}), 422, "1.5 is not a whole number")
    refused(ask(api, model, {"ids": [5], "mask": [1]}), 422, "out of data bounds")


def test_large_integers_stay_exact(api):
    model = publish(api, "ids", graph("(int64[n] x) => (int64[n] y) { y = Identity(x) }"))
    assert api.predict(model, [2**62 + 1] * 100) == [2**62 + 1] * 100
    refused(ask(api, model, [2**63]), 422, "not between")
    refused(ask(api, model, [None]), 422, "missing")


def test_requests_to_a_graph_that_mixes_rows_are_never_joined(api):
    text = "(float[n, 1] x) => (float[n, 1] y) { mean = ReduceMean(x, axes) y = Sub(x, mean) }"
    model = publish(api, "centre", graph(text, axes=[0]))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda i: api.predict(model, [[i], [i + 2]]), range(64)))
    assert answers == [[[-1], [1]]] * 64


def test_graphs_with_no_axis_for_rows(api):
    scaled = publish(api, "scaled", graph("(float[n, 2] x, float by) => (float[n, 2] y) { y = Mul(x, by) }"))
    assert api.predict(scaled, [{"x": [1, 2], "by": 2}, {"x": [1, 2], "by": 3}]) == [[2, 4], [3, 6]]
    total = publish(api, "total", graph("(float[3] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"))
    assert api.predict(total, [[1, 2, 3], [4, 5, 6]]) == [6, 15]
    turned = publish(api, "turned", graph("(float[2, 3] x) => (float[3, 2] y) { y = Transpose(x) }"))
    assert api.predict(turned, [[1, 2, 3], [4, 5, 6]]) == [[1, 4], [2, 5], [3, 6]]
    refused(ask(api, turned, [[1, 2, 3]]), 422, "exactly 2 rows")


def test_columns_may_be_named_in_the_metadata(api):
    named = graph("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
    model = publish(api, "named", with_metadata(named, **{"modelkiln.columns": '["a", "b"]'}))
    assert api.predict(model, [{"b": 2, "a": 1}]) == [[-1, -2]]
    reply = send(api, model, "id,b,a\nx,2,1", "text/csv", "text/csv", keep="id")
    assert reply.text.split() == ["id,prediction_1,prediction_2", "x,-1.0,-2.0"]
    assert onnx.load_from_string(api.artifact({"model": "named", "version": 1})) == named


@pytest.mark.parametrize("rows", [300, 60_000])
def test_larger_bodies_give_the_same(api, negate, rows):
    x = np.random.default_rng(0).integers(10**5, 10**6, (rows, 2)) / 8
    np.testing.assert_allclose(api.predict(negate, x.tolist()), -x, rtol=1e-7)


def test_a_missing_value_is_pointed_out(api, negate):
    answer = api.call("/predict", negate, inputs=[[1, None]])
    assert (answer["predictions"], codes(answer)) == ([[-1, None]], ["missing_value"])


@pytest.mark.parametrize(
    "inputs",
    [[], [[]], [1, 2], [[1]], [[1, 2], [3]], [[1, [2]]], [["1", 2]], [[1, 1e300]], [{}], [[{}, 1]], [None]],
    ids=str,
)
def test_bad_rows_are_refused(api, negate, inputs):
    refused(ask(api, negate, inputs), 422)


def test_rows_that_affect_each_other_only_past_a_threshold_are_not_joined(api):
    outliers = graph("""(float[n, 1] x) => (bool[n, 1] y) <float limit = {3}, int64[1] axes = {0}> {
        mean = ReduceMean(x, axes) gap = Sub(x, mean) y = Greater(gap, limit) }""")
    version = ok(
        api.http.post("/models/outliers/versions", files={"file": outliers.SerializeToString()}), 201
    )
    assert version["details"]["independent_rows"] is False


def test_refusals_name_their_cure(api, negate):
    refused(ask(api, negate, [{"a": 1, "b": 2}]), 422, "a list of 2 values")
    encoder = OneHotEncoder(sparse_output=False).fit([["a"], ["b"]])
    model = publish(api, "strict", to_onnx(encoder, initial_types=[("x", StringTensorType([None, 1]))]))
    refused(ask(api, model, [["c"]]), 422, "handle_unknown")
