import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from modelkiln.models.common.errors import Invalid
from modelkiln.models.dataset.table import Column
from support.fits import dataset, train

FILLER = ["the", "a", "you", "to", "today", "and", "please", "for", "we", "this", "No_1", "£50"]
TELLING = {"spam": ["prize", "Winner", "gewinn"], "ham": ["lunch", "meeting", "café"]}
SCRIPTS = {
    "spam": ["ΟΔΟΣ", "İstanbul", "हिन्दी", "今天免费领取"],
    "ham": ["Straße", "ДОМ", "हिसाब", "明日の会議"],
}


def messages(telling=TELLING):
    rng, y = np.random.default_rng(0), ["spam", "ham"] * 60
    return [" ".join([*rng.choice(FILLER, 6), rng.choice(telling[label])]) for label in y], y


def table(texts, y=None, **columns):
    data = dataset(y=y, **columns)
    data.columns.insert(0, Column("body", "text", np.array(texts, object)))
    return data


@pytest.fixture(scope="module")
def polyglot():
    return train(table(*messages(SCRIPTS)), algorithm="logistic")


def test_the_graph_gives_the_librarys_tf_idf():
    texts, y = messages()
    model = train(table(texts, y), algorithm="logistic", test_size=0)
    asked = ["You, WINNER!!!", "See you at the CAFÉ?", "", "?", "unheard of", "prize " * 5000 + "lunch"]
    expected = (
        make_pipeline(TfidfVectorizer(), LogisticRegression(tol=1e-6)).fit(texts, y).predict_proba(asked)
    )
    np.testing.assert_allclose(model.run(table(asked))["probabilities"], expected, atol=1e-9)
    assert model.details["coefficients"]["body: prize"] > 0 > model.details["coefficients"]["body: café"]
    assert model.example["body"] not in texts
    assert model.signature.inputs[0].categories is None
    assert b"modelkiln" not in model.artifacts.pickle


def test_words_of_other_scripts_count(polyglot):
    asked = ["οδοσ", "ISTANBUL", "हिन्दी", "免费", "straße", "дом", "हिसाब", "会議です"]
    assert polyglot.run(table(asked))["prediction"].tolist() == ["spam"] * 4 + ["ham"] * 4


words = st.sampled_from([*SCRIPTS["spam"], *SCRIPTS["ham"], *FILLER, " ", "\0", "\n"])


@given(st.lists(st.lists(words | st.text(max_size=2)).map("".join), min_size=1, max_size=4))
def test_the_graph_and_the_pickle_agree_on_any_text(polyglot, texts):
    expected = polyglot.pipeline.predict_proba(np.array(texts, object)[:, None])
    np.testing.assert_allclose(polyglot.run(table(texts))["probabilities"], expected)


def test_the_graph_names_a_locale_that_slim_images_have_and_takes_a_text_at_a_time(polyglot):
    nodes = onnx.load_from_string(polyglot.artifacts.onnx).graph.node
    body = next(node for node in nodes if node.op_type == "Loop").attribute[0].g
    lower = next(node for node in body.node if node.op_type == "StringNormalizer")
    assert onnx.helper.get_node_attr_value(lower, "locale") == b"C.UTF-8"
    assert [node.op_type for node in body.node if node.domain] == ["Tokenizer"]


@pytest.mark.parametrize("algorithm", ["svm", "naive_bayes", "pca"])
def test_text_stands_beside_other_columns_when_it_is_named(algorithm):
    texts, y = messages()
    data = table(texts, y, size=np.arange(120) % 7, town=["a", "b", "c"] * 40)
    data.columns.append(Column("title", "text", np.array(texts[::-1], object)))
    said = train(data, algorithm=algorithm).warning("column_left_out" if algorithm == "pca" else "text_used")
    assert said.column == "body"
    model = train(data, algorithm=algorithm, features=["title", "size", "town", "body"])
    rows = np.array([[texts[0], 1.0, "a", texts[0]]], object)
    if algorithm == "pca":
        assert set(model.run(data)["reconstruction_strings"][:, [0, 2]].ravel()) == {""}
    else:
        assert model.pipeline.predict_proba(rows).shape == (1, 2)
        assert model.metrics.test["roc_auc"] > 0.9


def test_a_word_of_the_test_rows_alone_is_not_learned():
    texts, y = messages()
    model = train(table(texts, y), table(["zebra prize"], ["spam"]), algorithm="logistic")
    assert "body: zebra" not in model.details["coefficients"]


def test_text_without_words_or_for_a_generator_is_refused():
    with pytest.raises(Invalid, match="'body' has no words"):
        train(table(["a ?", "b !"] * 3, [0, 1] * 3), algorithm="logistic")
    with pytest.raises(Invalid, match="cannot generate"):
        train(table(*messages()), algorithm="gan", features=["body"])
