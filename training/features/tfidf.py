"""Free text as the TF-IDF weights of its words."""

import unicodedata
from functools import cache
from itertools import groupby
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
from modelkiln.models.jobs.sizing import word_limit
from modelkiln.training.features.base import Feature
from modelkiln.training.features.encoders import Encoder
from modelkiln.training.graph import Graph, Value

LETTERS_END = 0x32400  # Unicode has none past this
UNSPACED = (
    range(0x3041, 0x3097),
    range(0x30A1, 0x30FB),
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
)  # kana and Chinese characters


@cache
def word_pattern() -> str:
    """Two or more letters, marks, digits or underscores; or one character of a script without spaces.

    Python's `\\w` breaks Hindi at each vowel sign, and the runtime's is ASCII. Both read ranges alike.
    """
    unspaced = set[int]().union(*UNSPACED)

    def in_words(code: int) -> bool:
        return unicodedata.category(chr(code))[0] in "LMN" and code not in unspaced

    runs = (list(run) for wanted, run in groupby(range(LETTERS_END), in_words) if wanted)
    alone, together = ("".join(f"{chr(run[0])}-{chr(run[-1])}" for run in each) for each in (UNSPACED, runs))
    return f"[{alone}]|[_{together}]{{2,}}"


@cache
def _lower_case() -> dict[int, str]:
    """Letter by letter, as the runtime does it. `str.lower` has a final sigma, and makes two of "İ"."""
    letters = map(chr, range(LETTERS_END))
    return {ord(letter): lower[0] for letter in letters if (lower := letter.lower()) != letter}


class Words(Encoder):
    """A text column's TF-IDF weights, of length 1 in each row. Unseen words count for nothing."""

    source = STRINGS

    def __init__(self, column: Input, texts: Array) -> None:
        self.columns = [column]
        self._weights = TfidfVectorizer(
            preprocessor=methodcaller("translate", _lower_case()),
            token_pattern=word_pattern(),
            max_features=word_limit(len(texts)),
        )
        try:
            self._weights.fit(texts)
        except ValueError:  # its report of an empty vocabulary
            raise Invalid(
                f"{quote(column.name)} has no words of two letters or more. Leave it out, or make it a "
                "category in `types`."
            ) from None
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
        unit: Value = op.Div(weights, lengths)
        return unit

    def _counts(self, graph: Graph, texts: Value) -> Value:
        """A row at a time, for the tokenizer would pad every row of a batch to the longest."""
        assert texts.graph is not None
        assert texts.shape is not None
        texts.graph.opset_imports["com.microsoft"] = 1
        row = ir.val(f"{texts.name}_row", ir.DataType.INT64, [])
        more = ir.val(f"{texts.name}_more", ir.DataType.BOOL, [])
        steps = [ir.node("Gather", [texts, row])]
        steps += self._count(steps[0].outputs[0])
        steps.append(ir.node("Identity", [more]))
        for i, step in enumerate(steps):
            step.name = step.outputs[0].name = f"{texts.name}_step_{i}"
        one_row, still_more = steps[-2].outputs[0], steps[-1].outputs[0]
        one_row.dtype, one_row.shape = ir.DataType.FLOAT, ir.Shape([len(self._words)])
        still_more.type, still_more.shape = more.type, more.shape
        body = ir.Graph([row, more], [still_more, one_row], nodes=steps, name="count_words")
        rows = graph.op.Squeeze(graph.op.Shape(texts, end=1))
        loop = ir.node("Loop", [rows, graph.constant(True, bool)], {"body": body}, graph=texts.graph)
        counts = loop.outputs[0]
        counts.name, counts.dtype = f"{texts.name}_counts", ir.DataType.FLOAT
        counts.shape = ir.Shape([texts.shape[0], len(self._words)])
        return counts

    def _count(self, text: Value) -> list[ir.Node]:
        # The default locale is en_US, which slim images lack.
        lower = ir.node("StringNormalizer", [text], {"case_change_action": "LOWER", "locale": "C.UTF-8"})
        splitting: dict[str, Any] = {"tokenexp": word_pattern(), "mark": 0, "mincharnum": 1, "pad_value": "#"}
        words = ir.node("Tokenizer", lower.outputs, splitting, domain="com.microsoft")
        counting: dict[str, Any] = {
            "mode": "TF",
            "pool_strings": self._words,
            "ngram_indexes": list(range(len(self._words))),
            "ngram_counts": [0],
            "min_gram_length": 1,
            "max_gram_length": 1,
            "max_skip_count": 0,
        }
        counts = ir.node("TfIdfVectorizer", words.outputs, counting)
        shape = ir.node("Constant", [], {"value_ints": [len(self._words)]})
        return [lower, words, counts, shape, ir.node("Reshape", [*counts.outputs, *shape.outputs])]
