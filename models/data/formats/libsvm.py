"""LIBSVM text: a label, then `index:value` for each value that is not zero."""

import math
import re
from array import array
from typing import IO, Literal

import numpy as np

from modelkiln.models.common.errors import Fault, invalid_rows, quote
from modelkiln.models.data.raw.limits import check_decoded_size, check_width
from modelkiln.models.data.raw.table import LABEL, RawColumn, RawData, ReadContext, no_rows
from modelkiln.models.data.text.encoding import read_line

_PAIR = r"\d+:[^\s:,;|]+"
# One pair after a word, as in `Mon 12:30`, is too little to go by.
_START = re.compile(rf"(?:[^\s:,;|]+\s+)?(?:qid:\d+\s+)?{_PAIR}\s+\d+:|[-+\d.eE]+\s+(?:qid:\d+\s+)?{_PAIR}$")


def is_libsvm(lines: list[str], context: ReadContext) -> bool:
    if context.options.delimiter or context.options.header:
        return False
    rows = [row for line in lines if (row := line.partition("#")[0].strip())]
    # A row of zeros is its label alone.
    with_values = [row for row in rows if not re.fullmatch(r"[-+\d.eE]+", row)]
    if context.trained.index_base is not None and len(context.inputs) > 1:
        return all(_START.match(row) or re.match(r"\d+:", row) for row in with_values[:1])
    matching = [_START.match(row) is not None for row in with_values]
    return bool(matching) and matching[0] and 2 * sum(matching) >= len(matching)


def read_libsvm(stream: IO[bytes], context: ReadContext) -> RawData:
    labels: list[str] = []
    counts, indices, values = array("q"), array("q"), array("d")
    while line := read_line(stream):
        if not (words := line.partition(b"#")[0].decode().split()):
            continue
        label = "" if ":" in words[0] else words.pop(0)
        pairs = _pairs(words, len(labels))
        if context.signature is None:
            check_width(max(pairs, default=0), context.limits)
        else:
            pairs = {index: value for index, value in pairs.items() if index <= context.limits.max_columns}
        labels.append(label)
        counts.append(len(pairs))
        indices.extend(pairs)
        values.extend(pairs.values())
    if not labels:
        raise no_rows()
    rows, columns = np.repeat(np.arange(len(labels)), counts), np.frombuffer(indices, np.int64)
    base: Literal[0, 1] = 0 if 0 in columns else 1
    names = [f"column_{index}" for index in range(base, int(columns.max(initial=1)) + 1)]
    if context.signature is not None:
        reading = context.signature.reading
        if reading.index_base == 1 and base == 0:
            message = "Index 0 is used, but the training file's indices start at 1. Add 1 to each index."
            raise invalid_rows([Fault(row=int(rows[columns == 0][0]), message=message)])
        if reading.index_base is None:
            names = context.inputs or names
        else:
            base, names = reading.index_base, [name for name in reading.columns if name != LABEL]
    check_decoded_size(8 * len(labels) * len(names), context.limits)
    table = np.zeros((len(names), len(labels)))
    known = columns - base < len(names)
    table[columns[known] - base, rows[known]] = np.frombuffer(values)[known]
    read = [RawColumn(name, column) for name, column in zip(names, table, strict=True)]
    labelled = any(labels) and LABEL not in names
    if labelled:
        read.insert(0, RawColumn.of(LABEL, labels))
    return RawData(read, label=LABEL if labelled else None, index_base=base, decimal=".")


def _pairs(words: list[str], row: int) -> dict[int, float]:
    pairs = {}
    for word in words:
        index, _, value = word.partition(":")
        if index == "qid":
            continue
        try:
            if not index.isdigit() or int(index) in pairs or math.isinf(float(value)):
                raise ValueError
            pairs[int(index)] = float(value)
        except ValueError:
            message = f"{quote(word)} is not `index:value` with a new index and a finite value. Correct it."
            raise invalid_rows([Fault(row=row, message=message)]) from None
    return pairs
