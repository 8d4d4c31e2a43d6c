"""Tiny encoders with random weights, listed and laid out as an operator's own would be."""

import atexit
import hashlib
import json
import shutil
import string
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.store import EncoderStore

PICTURES, TEXT = "tiny-pictures", "tiny-text"
WIDTH, LAYERS, MAX_TOKENS = 32, 2, 16
WORDS = "the a is my was cat dog bird fish card bank loan cash lost late good bad and very".split()  # noqa: SIM905


def _weights(shapes, matrices, norms):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name, shape in matrices.items():
        weights[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.05, shape[0])
    for name in norms:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = rng.normal([[1], [0]], 0.05, (2, WIDTH))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _vision_transformer():
    matrices, norms = {"patch_embed.proj": (WIDTH, 3, 16, 16)}, ["norm"]
    for block in (f"blocks.{i}" for i in range(LAYERS)):
        sizes = {"attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
        matrices |= {f"{block}.{name}": WIDTH * np.array(size) for name, size in sizes.items()}
        norms += [f"{block}.norm1", f"{block}.norm2"]
    return _weights({"cls_token": (1, 1, WIDTH), "pos_embed": (1, 17, WIDTH)}, matrices, norms)


def _bert(tokens):
    matrices, norms = {}, ["embeddings.LayerNorm"]
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        sizes = {
            f"attention.{name}": (1, 1) for name in ("self.query", "self.key", "self.value", "output.dense")
        }
        sizes |= {"intermediate.dense": (4, 1), "output.dense": (1, 4)}
        matrices |= {f"{layer}.{name}": WIDTH * np.array(size) for name, size in sizes.items()}
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    rows = {"word": tokens, "position": MAX_TOKENS, "token_type": 2}
    return _weights(
        {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in rows.items()}, matrices, norms
    )


def _tokenizer(vocabulary):
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: i for i, token in enumerate(vocabulary)},
        },
    }


def write_encoder(folder, name, takes, **fields):
    """Write an encoder's files to `folder/name`, and return the path of the JSON file that lists it."""
    (own := folder / name).mkdir(parents=True)
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    vocabulary = list(dict.fromkeys(["[UNK]", "[CLS]", "[SEP]", *WORDS, *letters]))
    save_file(_bert(len(vocabulary)) if takes == "text" else _vision_transformer(), own / "model.safetensors")
    if takes == "text":
        (own / "tokenizer.json").write_text(json.dumps(_tokenizer(vocabulary)))
    entry = {
        "name": name,
        "takes": takes,
        "licence": "CC0-1.0",
        "repository": f"example/{name}",
        "files": {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in own.iterdir()},
        "features": WIDTH,
        "layers": LAYERS,
        "heads": 4,
        "side": 48,
        "max_tokens": MAX_TOKENS,
    }
    (listed := folder / f"{name}.json").write_text(json.dumps(entry | fields))
    return listed


@cache
def tiny_settings(*, automatic=False):
    """The settings that list the two tiny encoders alone, and fetch nothing."""
    folder = Path(tempfile.mkdtemp(prefix="encoders-"))
    atexit.register(shutil.rmtree, folder)
    kinds = {PICTURES: "pictures", TEXT: "text"}
    listed = [write_encoder(folder, name, takes, automatic=automatic) for name, takes in kinds.items()]
    return {"encoders": ",".join(map(str, listed)), "encoder_dir": folder}


def tiny_store(*, automatic=False):
    return EncoderStore.of(Settings(**tiny_settings(automatic=automatic)))


def messages(rows):
    """Texts, and their topics: pets or money."""
    rng, topics = np.random.default_rng(0), np.resize(["pets", "money"], rows)
    words = {"pets": ["cat", "dog", "bird", "fish"], "money": ["card", "bank", "loan", "cash"]}
    texts = [
        f"my {' and '.join(rng.choice(words[topic], 3))} was {rng.choice(WORDS[-6:-2])}" for topic in topics
    ]
    return texts, topics


def photographs(rows, size=(32, 32)):
    """Noisy pictures in uint8, and their labels: red or blue."""
    images, labels = (
        np.random.default_rng(0).integers(0, 128, (rows, *size, 3), np.uint8),
        np.resize(["red", "blue"], rows),
    )
    images[labels == "red", ..., 0] += 127
    images[labels == "blue", ..., 2] += 127
    return images, labels
