"""Free text as the TF-IDF weights of its words."""

from functools import cache
from operator import methodcaller
from typing import Any

import numpy as np
import onnx_ir as ir
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from modelkiln.models.artifact.signature import STRINGS, Input
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.common.types import Array
from modelkiln.models.common.weights import Weights
from modelkiln.models.common.words import LETTERS_END, word_pattern
from modelkiln.models.jobs.sizing import word_limit
from modelkiln.training.features.base import Feature
from modelkiln.training.features.encoders import Encoder
from modelkiln.training.graph import Graph, Value, placeholder

CONTRIB = "com.microsoft"  # ONNX Runtime's own operators


@cache
def _lower_case() -> dict[int, str]:
    """A table that lowers letter by letter, as the runtime does.

    `str.lower` differs: it has a final sigma, and makes two characters of "İ".
    """
    letters = map(chr, range(LETTERS_END))
    return {ord(letter): letter.lower()[0] for letter in letters if letter.lower() != letter}


class Words(Encoder):
    """A text column's TF-IDF weights, of length 1 in each row. Unseen words count for nothing."""

    source = STRINGS

    def __init__(self, column: Input, texts: Array, row_weights: Weights = None) -> None:
        self.columns = [column]
        self._weights = TfidfVectorizer(
            preprocessor=methodcaller("translate", _lower_case()),
            token_pattern=word_pattern(),
            max_features=word_limit(len(texts)),
        )
        try:
            found = self._weights.fit_transform(texts)
        except ValueError:  # its report of an empty vocabulary
            raise Invalid(
                f"{quote(column.name)} has no words of two letters or more. Leave it out, or make it a "
                "category in `types`."
            ) from None
        if row_weights is not None:  # the same smoothed formula, with each text counted by its weight
            self._weights.idf_ = 1 + np.log((1 + row_weights.sum()) / (1 + row_weights @ (found > 0)))
        self._words = self._weights.get_feature_names_out().tolist()
        self.layout = [Feature(f"{column.name}: {word}", column.name, "word") for word in self._words]
        flat, dense = FunctionTransformer(np.ravel), FunctionTransformer(methodcaller("toarray"))
        self.transformer = make_pipeline(flat, self._weights, dense)

    def treatment(self, position: int) -> str:
        return f"the TF-IDF weights of {len(self._words):,} words"

    def build(self, graph: Graph, values: Value) -> Value:
        op = graph.op
        counts = self._counts(graph, values)
        weights = op.Mul(graph.cast(counts, np.float64), graph.constant(self._weights.idf_))
        # A row with a known word has a length of at least 1, which is the least IDF.
        lengths = op.Max(op.ReduceL2(weights, graph.indexes([1])), graph.constant(1))
        return op.Div(weights, lengths)

    def _counts(self, graph: Graph, texts: Value) -> Value:
        """Count the words a row at a time, since the tokenizer would pad every row to the longest."""
        assert texts.graph is not None
        texts.graph.opset_imports[CONTRIB] = 1
        width = len(self._words)
        shape = graph.indexes([width])

        def count_row(op: Any, row: Value, running: Value) -> tuple[Value, Value]:
            # The default locale is en_US, which slim images lack.
            text = op.StringNormalizer(op.Gather(texts, row), case_change_action="LOWER", locale="C.UTF-8")
            words = op.Tokenizer(
                text, tokenexp=word_pattern(), mark=0, mincharnum=1, pad_value="#", _domain=CONTRIB
            )
            counts = op.TfIdfVectorizer(
                words,
                mode="TF",
                pool_strings=self._words,
                ngram_indexes=list(range(width)),
                ngram_counts=[0],
                min_gram_length=1,
                max_gram_length=1,
                max_skip_count=0,
            )
            return op.Identity(running), op.Reshape(counts, shape)

        body = graph.loop_body(count_row, [], [placeholder("counts", np.float32, width)])
        rows = graph.op.Squeeze(graph.op.Shape(texts, end=1))
        counts = graph.op.Loop(rows, graph.constant(True, bool), body=body)
        counts.dtype, counts.shape = ir.DataType.FLOAT, ir.Shape(["rows", width])
        return counts
