"""Jobs whose features come from an encoder: named, and tried by `auto`."""

import hashlib
import pickle
from dataclasses import replace

import numpy as np
import onnx
import pytest

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import Settings
from modelkiln.models.dataset.table import Column
from modelkiln.models.pretrained.store import EncoderStore, EncoderUnavailable
from modelkiln.training.pretrained.embedder import Embedder
from support.encoders import PICTURES, TEXT, WIDTH, messages, photographs, tiny_store, write_encoder
from support.fits import dataset, plan, train

AUTOMATIC = tiny_store(automatic=True)


def with_text(data, **texts):
    return replace(
        data, columns=[Column(n, "text", np.array(t, object)) for n, t in texts.items()] + data.columns
    )


def labelled_messages(rows=60):
    texts, topics = messages(rows)
    return with_text(dataset(y=topics), message=texts)


def by_word_order(rows=90):
    """Both classes have the same words, so only an encoder can tell them apart."""
    first = np.arange(rows) % 2 == 0
    texts = [("cat bank " if each else "bank cat ") + "is " * (i % 3) for i, each in enumerate(first)]
    return with_text(dataset(y=first), message=texts)


@pytest.fixture
def encoded(monkeypatch):
    """A list that fills with every picture's or text's hash, each time that a job encodes it."""
    seen, encode = [], Embedder._encode

    def recording(self, values, rows, progress):
        seen.extend(hashlib.md5(np.array(values[row]).tobytes()).digest() for row in rows)
        return encode(self, values, rows, progress)

    monkeypatch.setattr(Embedder, "_encode", recording)
    return seen


def large_weights(trained):
    """The feed-forward matrices in a version's file, of which each of an encoder's layers has one."""
    graph = onnx.load_model_from_string(trained.artifacts.onnx).graph
    return sum(list(tensor.dims) == [WIDTH, 4 * WIDTH] for tensor in graph.initializer)


def test_auto_encodes_each_photograph_once_and_an_ensemble_holds_one_encoder(encoded):
    x, y = photographs(60)
    trained = train(dataset(x, y), algorithm="ensemble", encoders=AUTOMATIC)
    assert (trained.encoder.name, trained.format_version) == (PICTURES, 2)
    assert trained.metrics.test["accuracy"] == 1
    assert len(encoded) == len(set(encoded)) == 60
    assert large_weights(trained) == 2
    assert trained.parity.rows == 12
    assert (trained.predict(x) == y).all()


@pytest.mark.parametrize(
    ("shape", "fields", "expected"),
    [
        ((32, 32, 3), {}, [PICTURES]),
        ((112, 92), {}, [PICTURES]),
        ((28, 28), {}, []),
        ((8, 8, 3), {}, []),
        ((32, 32, 3), {"image_shape": [16, 16]}, []),
        ((32, 32, 3), {"preprocess": {"encoder": "none"}}, []),
        ((32, 32, 3), {"algorithm": "logistic"}, []),
    ],
)
def test_auto_tries_an_encoder_on_photographs_alone(shape, fields, expected):
    data = dataset(np.random.default_rng(0).random((4, *shape)), [True, False] * 2)
    assert plan(data, encoders=AUTOMATIC, **fields)[1].encoders == expected


def test_photographs_keep_the_detail_that_the_encoder_reads_unless_live_takes_less(tmp_path):
    store = EncoderStore.of(
        Settings(encoders=str(write_encoder(tmp_path, "large", "pictures", side=160)), encoder_dir=tmp_path)
    )
    data, fields = dataset(*photographs(8, (150, 200))), {"algorithm": "logistic", "encoders": store}
    named = fields | {"preprocess": {"encoder": "large"}}
    assert plan(data, **named)[1].image_shape == (150, 160, 3)
    retrained = train(data, live=train(data, **fields), **named)
    assert retrained.signature.image.shape == (96, 128, 3)
    assert retrained.promotion.promoted


def test_auto_keeps_a_text_encoder_only_where_it_beats_words(encoded):
    kept = train(by_word_order(), encoders=AUTOMATIC)
    assert kept.encoder.name == TEXT
    assert kept.metrics.test["accuracy"] == 1
    assert len(encoded) == 6

    # To this encoder, every word in another alphabet is the same unknown one.
    texts = [f"{'кошка' if i % 2 else 'собака'} {'и' * (i % 5)}" for i in range(60)]
    dropped = train(with_text(dataset(y=np.arange(60) % 2 == 0), message=texts), encoders=AUTOMATIC)
    assert dropped.encoder is None
    assert "encoder_dropped" in dropped.codes
    assert dropped.metrics.test["accuracy"] == 1


def test_text_beside_other_columns_stays_if_only_the_encoder_makes_use_of_it():
    data = by_word_order()
    data.columns.insert(0, Column("noise", "number", np.random.default_rng(0).normal(size=data.rows)))
    trained = train(data, encoders=AUTOMATIC)
    assert [column.name for column in trained.signature.inputs] == ["noise", "message"]
    assert (trained.encoder.name, trained.metrics.test["accuracy"]) == (TEXT, 1)


@pytest.mark.parametrize(
    ("texts", "expected"), [("my card was lost", "first"), ("meine Karte ist weg", "many")]
)
def test_auto_takes_the_multilingual_encoder_for_other_languages(tmp_path, texts, expected):
    listed = (
        write_encoder(tmp_path, "first", "text"),
        write_encoder(tmp_path, "many", "text", multilingual=True),
    )
    store = EncoderStore.of(Settings(encoders=tuple(map(str, listed)), encoder_dir=tmp_path))
    data = by_word_order(30)
    data.columns[0].values[:] = [f"{text[:8]} {texts} {texts}" for text in data.columns[0].values]
    assert train(data, encoders=store).encoder.name == expected


def test_without_its_weights_auto_goes_on_and_a_named_encoder_fails(tmp_path):
    empty = AUTOMATIC.model_copy(update={"folder": tmp_path})
    trained = train(labelled_messages(), encoders=empty)
    assert trained.encoder is None
    assert "is missing" in trained.warning("encoder_unavailable").message
    with pytest.raises(EncoderUnavailable, match="modelkiln encoders fetch"):
        train(labelled_messages(), encoders=empty, preprocess={"encoder": TEXT})


def test_auto_skips_an_encoder_that_its_time_does_not_allow(encoded):
    slow = [entry.model_copy(update={"layers": 10**7}) for entry in AUTOMATIC.entries]
    trained = train(labelled_messages(), encoders=AUTOMATIC.model_copy(update={"entries": slow}))
    assert "preprocess.encoder" in trained.warning("encoder_skipped").message
    assert not encoded


def test_trees_take_two_texts_beside_other_columns_through_one_encoder():
    texts, topics = messages(80)
    rng = np.random.default_rng(0)
    data = dataset(y=topics, size=rng.normal(size=80), shop=rng.choice(["a", "b"], 80))
    data = with_text(data, other=rng.permutation(texts), message=texts)
    trained = train(data, algorithm="gradient_boosting", preprocess={"encoder": TEXT})
    assert trained.metrics.test["accuracy"] > 0.8
    assert large_weights(trained) == 2
    assert (trained.run(data)["prediction"] == topics).mean() > 0.9


@pytest.mark.parametrize(
    ("algorithm", "params", "operations"),
    [
        ("kmeans", {"clusters": 2}, ["predict", "project"]),
        ("gaussian_mixture", {"components": 2}, ["predict"]),
        ("pca", {}, ["project"]),
        ("tsne", {}, ["project"]),
        ("naive_bayes", {}, ["predict"]),
    ],
)
def test_no_picture_comes_back_from_an_embedding(algorithm, params, operations):
    x, y = photographs(40)
    data = dataset(x, y if algorithm == "naive_bayes" else None)
    trained = train(data, algorithm=algorithm, params=params, preprocess={"encoder": PICTURES})
    outputs = trained.run(data)
    assert trained.operations == operations
    assert not any(name.endswith("images") for name in outputs)
    if "predict" in operations:
        assert len(set(zip(outputs["prediction"], y, strict=True))) == 2


def test_a_model_of_text_still_samples_its_other_columns():
    data = labelled_messages()
    data.columns.insert(0, Column("size", "number", np.random.default_rng(0).normal(50, 1, data.rows)))
    trained = train(data, algorithm="naive_bayes", preprocess={"encoder": TEXT})
    draws = {"noise": np.zeros((2, trained.sampler.noise), np.float32), "label": np.arange(2)}
    assert np.allclose(trained.runtime.run(draws, ["sample_numbers"])["sample_numbers"], 50, atol=1)


def test_the_pickle_has_the_parts_that_follow_the_encoder():
    trained = train(labelled_messages(), algorithm="logistic", preprocess={"encoder": TEXT})
    parts, cells = pickle.loads(trained.artifacts.pickle), np.empty((1, 1), object)
    cells[0, 0] = np.zeros(WIDTH)  # the embedding of a blank text
    expected = trained.runtime.run({"strings": np.array([[""]], object)})["probabilities"]
    assert parts["encoder"] == TEXT
    assert np.allclose(parts["model"].predict_proba(parts["preprocess"].transform(cells)), expected)


@pytest.mark.parametrize(
    ("data", "fields", "words"),
    [
        ("text", {"preprocess": {"encoder": "tiny-txt"}}, "Did you mean"),
        ("text", {"preprocess": {"encoder": "google/vit-base"}}, "preprocess.encoder"),
        ("text", {"preprocess": {"encoder": PICTURES}}, "takes pictures"),
        ("pictures", {"preprocess": {"encoder": TEXT}}, "holds images"),
        ("numbers", {"preprocess": {"encoder": TEXT}}, "no column in use is free text"),
        ("pictures", {"algorithm": "lenet", "preprocess": {"encoder": PICTURES}}, "takes no"),
        ("pictures", {"algorithm": "gan", "preprocess": {"encoder": PICTURES}}, "takes no"),
        ("text", {"algorithm": "svm", "tune": {"grid": {"preprocess.encoder": [TEXT]}}}, "cannot vary"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_before_the_job_is_queued(data, fields, words):
    sets = {
        "text": labelled_messages(),
        "pictures": dataset(*photographs(4)),
        "numbers": dataset(np.eye(4), [True, False] * 2),
    }
    with pytest.raises(Invalid, match=words):
        plan(sets[data], **fields)
