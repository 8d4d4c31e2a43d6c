"""Reads an encoder's files. They hold numbers and a vocabulary, and no code."""

import numpy as np
from safetensors import SafetensorError, safe_open

from modelkiln.models.pretrained.listing import PATCH, TOKENIZER, WEIGHTS, EncoderEntry
from modelkiln.models.pretrained.store import EncoderStore, EncoderUnavailable, Progress
from modelkiln.training.pretrained.layers import Weights
from modelkiln.training.pretrained.pictures import VisionTransformer
from modelkiln.training.pretrained.text import VOCABULARY, SentenceTransformer

Network = VisionTransformer | SentenceTransformer
UNUSED = "head.", "pooler."


def load_network(store: EncoderStore, entry: EncoderEntry, progress: Progress = lambda *_: None) -> Network:
    """The encoder, fetched if need be. Raises `EncoderUnavailable` if it cannot be had."""
    path = store.file(entry, WEIGHTS, progress)
    try:
        with safe_open(path, "numpy") as file:
            # The vocabulary is most of a text encoder. It is only looked up, so half precision will do.
            weights = {
                name: file.get_tensor(name).astype(
                    np.float16 if name == VOCABULARY else np.float32, copy=False
                )
                for name in file.keys()  # noqa: SIM118  It is no dict.
                if not name.startswith(UNUSED)
            }
    except (SafetensorError, TypeError) as error:
        raise EncoderUnavailable(entry.name, f"{WEIGHTS} cannot be read ({error})") from error
    _check_architecture(entry, weights)
    if entry.takes == "pictures":
        return VisionTransformer(entry, weights)
    return SentenceTransformer(entry, weights, store.file(entry, TOKENIZER, progress).read_text("utf-8"))


def _check_architecture(entry: EncoderEntry, weights: Weights) -> None:
    """Refuse an operator's entry whose weights would be misread, as those of further layers would be."""
    width, layers = entry.features, entry.layers
    if entry.takes == "pictures":
        count, first = 6 + 12 * layers, weights.get("patch_embed.proj.weight")
        fits = first is not None and first.shape == (width, 3, PATCH, PATCH)
        last = f"blocks.{layers - 1}.attn.qkv.weight"
    else:
        weights.pop("embeddings.position_ids", None)
        count, first = 5 + 16 * layers, weights.get("embeddings.position_embeddings.weight")
        fits = first is not None and first.shape[1] == width and len(first) >= entry.max_tokens
        last = f"encoder.layer.{layers - 1}.attention.self.query.weight"
    if not (fits and last in weights and len(weights) == count):
        kind = f"timm's ViT/{PATCH}" if entry.takes == "pictures" else "a BERT"
        raise EncoderUnavailable(
            entry.name, f"its weights are not those of {kind} of the size that the list gives"
        )
