"""The encoders' graphs, beside torch's own layers, and with the published weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_sample_images
from torch import nn

from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.listing import find_encoder
from modelkiln.models.pretrained.store import EncoderStore, EncoderUnavailable
from modelkiln.models.pretrained.tokens import Tokenizer
from modelkiln.training.algorithms.neural.vision_transformer import as_torch, from_torch
from modelkiln.training.pretrained.embedder import Embedder
from modelkiln.training.pretrained.loading import load_network
from support.encoders import MAX_TOKENS, PICTURES, TEXT, WIDTH, WORDS, tiny_store


def network(name, store=None):
    store = store or tiny_store()
    return load_network(store, find_encoder(store.entries, name, "name"))


def embed_images(network, images, white=1):
    signature = Signature(image=ImageInput(shape=images.shape[1:], pixel_range=(0, white)))
    return Embedder(network, signature, threads=1).embed(images)


def embed_texts(network, texts):
    return Embedder(network, Signature(), threads=1).embed(np.array(texts, object))


@pytest.mark.parametrize("shape", [(48, 48, 3), (20, 70, 1)])
def test_the_picture_encoder_agrees_with_torch_also_once_trained(shape):
    images = np.random.default_rng(0).random((3, *shape), np.float32)
    tiny, x = network(PICTURES), torch.tensor(images).permute(0, 3, 1, 2)
    layers = as_torch(tiny, shape[:2])
    before = layers(x)
    assert np.allclose(embed_images(tiny, images), before.detach(), atol=1e-4)
    before[:, 0].sum().backward()
    torch.optim.SGD(layers.parameters(), lr=0.01).step()
    after = layers(x).detach()
    assert not np.allclose(after, before.detach(), atol=1e-2)
    assert np.allclose(embed_images(from_torch(tiny, layers), images), after, atol=1e-4)


def test_opacity_is_no_colour():
    images = np.random.default_rng(0).random((2, 16, 16, 4), np.float32)
    assert np.allclose(
        embed_images(network(PICTURES), images), embed_images(network(PICTURES), images[..., :3])
    )


@torch.no_grad()
def test_the_text_encoder_agrees_with_torchs_transformer_layer():
    tiny, text = network(TEXT), "my card was very late"
    weights = {name: torch.tensor(values, dtype=torch.float32) for name, values in tiny.weights.items()}
    ids = [1, *(3 + WORDS.index(word) for word in text.split()), 2]
    rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    norm = weights["embeddings.LayerNorm.weight"], weights["embeddings.LayerNorm.bias"]
    x = nn.functional.layer_norm(x, [WIDTH], *norm, eps=1e-12)
    names = {
        "self_attn.in_proj_": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "self_attn.out_proj.": ["attention.output.dense"],
        "norm1.": ["attention.output.LayerNorm"],
        "linear1.": ["intermediate.dense"],
        "linear2.": ["output.dense"],
        "norm2.": ["output.LayerNorm"],
    }
    for i in range(tiny.entry.layers):
        layer = nn.TransformerEncoderLayer(WIDTH, tiny.entry.heads, 4 * WIDTH, 0, "gelu", 1e-12)
        state = {
            theirs + kind: torch.cat([weights[f"encoder.layer.{i}.{name}.{kind}"] for name in ours])
            for theirs, ours in names.items()
            for kind in ("weight", "bias")
        }
        layer.load_state_dict(state)
        x = layer(x)
    assert np.allclose(embed_texts(tiny, [text])[0], x.mean(0) / x.mean(0).norm(), atol=1e-5)


@pytest.fixture(scope="module")
def tiny_text():
    return Embedder(network(TEXT), Signature(), threads=1)


@settings(max_examples=30)
@given(st.lists(st.text("abc é猫 .[]\n\0", max_size=40) | st.sampled_from(WORDS), min_size=1, max_size=5))
def test_a_text_has_the_same_features_to_the_bit_in_any_batch(tiny_text, texts):
    def run(some):
        return tiny_text._runtime.run({"strings": np.array(some, object)[:, None]})["embedding"]

    together = run(texts)
    assert np.array_equal(together, np.concatenate([run([text]) for text in texts]))
    assert set(np.linalg.norm(together, axis=1).round(3)) <= {0, 1}


def test_a_blank_text_is_zeros_and_a_long_one_is_its_start(tiny_text):
    start, tokenizer = "cat " * (MAX_TOKENS - 2), Tokenizer(tiny_text.network.tokenizer_json, MAX_TOKENS)
    blank, spaces, fitting, long = tiny_text.embed(
        np.array(["", " \n", start, start + "dog " * 10**6], object)
    )
    assert not blank.any()
    assert not spaces.any()
    assert np.array_equal(fitting, long)
    assert [tokenizer.cuts(text) for text in (start, start + "dog", "cat" + " " * 10**4 + "dog")] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("name", "wrong"), [(TEXT, {"layers": 1}), (TEXT, {"max_tokens": 99}), (PICTURES, {"features": 64})]
)
def test_weights_of_another_size_than_listed_are_refused(name, wrong):
    store = tiny_store()
    with pytest.raises(EncoderUnavailable, match="size that the list gives"):
        load_network(store, find_encoder(store.entries, name, "name").model_copy(update=wrong))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The built-in encoders. They are fetched, unless MODELKILN_ENCODER_DIR has them."""
    return EncoderStore.of(Settings(encoders=(), data_dir=tmp_path_factory.mktemp("published")))


def published_network(name, store):
    try:
        return network(name, store)
    except EncoderUnavailable as error:
        if "fetching" not in error.detail:
            raise
        pytest.skip(error.detail)


def test_the_published_text_encoder_goes_by_meaning(published):
    texts = [
        "This is an example sentence",
        "Where is my parcel?",
        "The delivery has not arrived",
        "Where is my password?",
    ]
    example, parcel, delivery, password = embed_texts(published_network("minilm", published), texts)
    # As the publisher's own ONNX file gives them.
    assert np.allclose(example[:4], [0.0677, 0.0635, 0.0487, 0.0793], atol=2e-4)
    assert parcel @ delivery > parcel @ password


def test_the_published_picture_encoder_goes_by_subject_and_not_by_colour(published):
    temple, flower = (image[100:420:2, 160:480:2] for image in load_sample_images().images)
    images = np.array([temple, flower, flower[:, ::-1, ::-1], temple[:, ::-1, ::-1]], np.float32)
    similarity = np.corrcoef(embed_images(published_network("vit-small", published), images, white=255))
    assert min(similarity[0, 3], similarity[1, 2]) > 0.3 + max(similarity[0, 1], similarity[2, 3])
