"""Texts as the tokens that a text encoder reads.

A graph with such an encoder has an input `tokens_<i>`, int64 (n, length), for the text in column i of
`strings`. Its metadata holds the tokenizer, with the vocabulary, so the file needs no other.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from modelkiln.models.common.types import Array, Batch

METADATA_KEY = "tokenizer"
PREFIX = "tokens_"
PADDING = -1
MARKS = 2
"""The tokens that stand for a text's start and end."""
MAX_CHARACTERS_PER_TOKEN = 32  # on average; it bounds the work on a text of any length


def tokens_input(position: int) -> str:
    return f"{PREFIX}{position}"


class Tokenizer:
    """Splits texts into at most `length` tokens."""

    def __init__(self, definition: str, length: int) -> None:
        """`definition` is the text of a `tokenizer.json`."""
        import tokenizers  # most models have none

        self.length = length
        self._compiled = tokenizers.Tokenizer.from_str(definition).compile()
        self._truncations = {most: tokenizers.Truncation(most) for most in (length, length + 1)}

    def _ids(self, text: str, most: int) -> list[int]:
        # "[SEP]" in a user's text is three words, and no mark.
        return self._compiled.encode(
            text[: MAX_CHARACTERS_PER_TOKEN * most],
            encode_special_tokens=True,
            padding=None,
            truncation=self._truncations[most],
        ).ids

    def tokens(self, texts: Sequence[str]) -> Array:
        """The texts' tokens, (n, length), each row filled up with `PADDING`."""
        tokens = np.full((len(texts), self.length), PADDING, np.int64)
        for row, text in zip(tokens, texts, strict=True):
            ids = self._ids(text, self.length)
            row[: len(ids)] = ids
        return tokens

    def cuts(self, text: str) -> bool:
        """Whether the text is too long to be read to its end."""
        if len(text) > MAX_CHARACTERS_PER_TOKEN * self.length:
            return True
        return 2 * len(text) > self.length and len(self._ids(text, self.length + 1)) > self.length

    def knows(self, word: str) -> bool:
        """Whether the vocabulary has this word whole."""
        return len(self._ids(word, self.length)) == MARKS + 1


class TokenInputs:
    """Makes a graph's inputs of tokens from its `strings`."""

    def __init__(self, tokenizer: Tokenizer, positions: list[int]) -> None:
        self.tokenizer, self.positions = tokenizer, positions

    @classmethod
    def of(cls, session: Any) -> Self | None:
        """Those of the graph that an ONNX Runtime session runs; None if it has no text encoder."""
        nodes = [node for node in session.get_inputs() if node.name.startswith(PREFIX)]
        if not nodes:
            return None
        tokenizer = Tokenizer(session.get_modelmeta().custom_metadata_map[METADATA_KEY], nodes[0].shape[1])
        return cls(tokenizer, [int(node.name.removeprefix(PREFIX)) for node in nodes])

    def made_from(self, strings: Array) -> Batch:
        return {tokens_input(i): self.tokenizer.tokens(strings[:, i].tolist()) for i in self.positions}
