import numpy as np
import onnxruntime
import pytest

from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.catalog import CATALOG
from modelkiln.models.jobs.recipe import Candidate, Preprocess
from modelkiln.models.jobs.task import Target, make_task
from modelkiln.training.core.monitor import Monitor
from modelkiln.training.core.rows import Rows
from modelkiln.training.fitting.fitter import Fitter
from modelkiln.training.graph import Graph

NOTES = ["late again", "very good", "good but late", ""]


def table(**types):
    """A signature, and 60 rows of two classes. A third of each number column is missing."""
    random = np.random.default_rng(0)
    signature = Signature(inputs=[Input(name=name, type=kind) for name, kind in types.items()])
    numbers = random.integers(0, 2, (60, len(signature.numbers))).astype(float)
    numbers[::3] = np.nan
    strings = random.choice(np.array(NOTES, object), (60, len(signature.strings)))
    target = Target(make_task("classification", ["no", "yes"]), random.integers(0, 2, 60))
    return signature, Rows({"numbers": numbers, "strings": strings}, target)


def fit(signature, rows, algorithm, **preprocess):
    candidate = Candidate(CATALOG[algorithm](), Preprocess(**preprocess))
    return Fitter(signature, seed=0, device="cpu").fit(candidate, rows, Monitor())


@pytest.mark.parametrize("strings", [{"note": "text"}, {"note": "text", "mood": "category"}])
def test_models_with_their_own_features_share_one_graph(strings):
    signature, rows = table(age="number", paid="boolean", **strings)
    age, *others = signature.inputs
    without_age = Signature(inputs=[age.model_copy(update={"unused": True}), *others])
    models = [
        fit(signature, rows.take(slice(40)), "logistic", polynomial=2),
        fit(without_age, rows.take(slice(20, 60)), "naive_bayes", scale="minmax"),
    ]

    graph = Graph()
    inputs = graph.declare_inputs(signature)
    first, second = (model.build(graph, inputs)["probabilities"] for model in models)
    proto = graph.finish(
        {
            "first": first,
            "second": second,
            "mean": graph.op.Mul(graph.op.Add(first, second), graph.constant(0.5)),
        }
    )
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    assert [each.name for each in session.get_inputs()] == ["numbers", "strings"]
    expected = [model.answer(rows.inputs)["probabilities"] for model in models]
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    np.testing.assert_allclose(session.run(None, rows.inputs), [*expected, np.mean(expected, 0)], atol=1e-9)


def test_each_feature_knows_its_column():
    signature, rows = table(mood="category", paid="boolean", note="text")
    features = fit(signature, rows, "logistic").features
    assert [(feature.column, feature.kind) for feature in features.layout] == [
        ("paid", "boolean"),
        ("paid", "gap"),
        *[("note", "word")] * 5,
        *[("mood", "category")] * 4,
    ]
    assert (features.flags, features.words, features.one_hot) == ([0, 1], [slice(2, 7)], [slice(7, 11)])


def test_a_feature_that_mixes_columns_has_none():
    signature, rows = table(age="number", mood="category")
    products = {
        each.name: each.column for each in fit(signature, rows, "logistic", polynomial=2).features.layout
    }
    assert (products["age^2"], products["age*mood=very good"]) == ("age", None)
    assert fit(signature, rows, "logistic", pca=1).features.layout == [("pc1", None, "number")]
