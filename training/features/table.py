"""A table's columns as features."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from modelkiln.models.artifact.signature import NUMBERS, STRING_TYPES, STRINGS, Signature
from modelkiln.models.catalog.base import Algorithm
from modelkiln.models.common.types import Array, Batch, count_rows
from modelkiln.models.jobs.sizing import category_limit, gaps_matter
from modelkiln.training.features.base import Features
from modelkiln.training.features.encoders import Block, Categories, Cycles, Gaps, Numbers
from modelkiln.training.features.scaling import IN_WORDS, Extent, Method, Scaling, pieces
from modelkiln.training.features.tfidf import Words
from modelkiln.training.graph import Graph, Value


def commonest(values: Array) -> list[str]:
    """The categories that get a feature, the most frequent first."""
    codes, distinct = pd.factorize(values, sort=True)
    order = np.argsort(-np.bincount(codes), kind="stable")
    return list(distinct[order[: category_limit(len(values))]])


def in_use(signature: Signature) -> Signature:
    """The signature without the inputs that the model ignores."""
    inputs = [column for column in signature.inputs if not column.unused]
    return Signature(inputs=inputs, image=signature.image, reading=signature.reading)


class TableFeatures(Features):
    """The numbers come first, in their order, and the categories last."""

    def __init__(self, signature: Signature, method: Method, entry: Algorithm) -> None:
        self._signature, self._method, self._entry = in_use(signature), method, entry
        self._inputs = signature.inputs
        self._parts = {NUMBERS: signature.numbers, STRINGS: signature.strings}
        self._places = {c.name: i for group in self._parts.values() for i, c in enumerate(group)}
        self._ticked_boxes = 0

    @property
    def redundant(self) -> int:
        """A column of one value and gaps is a constant once it is filled."""
        return super().redundant + self._ticked_boxes

    def fit_transform(self, batch: Batch) -> Array:
        self._blocks = self._number_blocks(self._numbers(batch)) if self._signature.numbers else []
        strings = [
            (column, batch[STRINGS][:, self._places[column.name]]) for column in self._signature.strings
        ]
        self._blocks += [Words(column, values) for column, values in strings if column.type == "text"]
        self._named = [column for column, _ in strings if column.type == "category"]
        self._categories = [
            sorted(commonest(values)) for column, values in strings if column.type == "category"
        ]
        if self._entry.sees_gaps:
            self._categories = [[each for each in known if each] or known for known in self._categories]
        if self._categories:
            self._blocks.append(Categories(self._named, self._categories))
        self.names = [name for block in self._blocks for name in block.names]
        scalings = (block.scaling() for block in self._blocks)
        self.scaling = Scaling(*map(np.concatenate, zip(*scalings, strict=True)))
        spans = pairwise(accumulate((len(block.names) for block in self._blocks), initial=0))
        self.words = [slice(*at) for b, at in zip(self._blocks, spans, strict=True) if isinstance(b, Words)]
        sizes = [len(known) for known in self._categories]
        ends = accumulate(sizes, initial=len(self.names) - sum(sizes))
        self.one_hot = [slice(*pair) for pair in pairwise(ends)]
        return self.transform(batch)

    def _numbers(self, batch: Batch) -> Array:
        """The number columns in use, with no copy where those are all."""
        positions = [self._places[column.name] for column in self._signature.numbers]
        return batch[NUMBERS] if len(positions) == batch[NUMBERS].shape[1] else batch[NUMBERS][:, positions]

    def _number_blocks(self, values: Array) -> list[Block]:
        columns = self._signature.numbers
        self._extent = extent = Extent.of(values)
        self.missing = np.isnan(values) if "generation" in self._entry.tasks else None
        self._whole = np.ones(len(columns), bool)
        if "sample" in self._entry.operations:
            self._whole = ((values == values.round()) | np.isnan(values)).all(axis=0)
        scaling = Scaling.choose(extent, self._method, keep_origin=self._entry.keeps_origin)
        blocks: list[Block] = [Numbers(columns, extent.mean, scaling)]
        self.flags = [i for i, column in enumerate(columns) if column.type == "boolean"]
        if self._entry.sees_gaps:
            self.gaps = slice(len(columns), 2 * len(columns))
            blocks.append(Gaps(columns))
        # The other algorithms give features back as columns, which derived features would only blur.
        if not self._entry.supervised():
            return blocks
        often = np.array([gaps_matter(gaps, len(values)) for gaps in extent.gaps])
        self._ticked_boxes = int((often & ~extent.varies).sum())
        if gappy := [columns[i] for i in np.flatnonzero(often)]:
            blocks.append(Gaps(gappy))
            self.flags += range(len(columns), len(columns) + len(gappy))
        blocks += [
            Cycles(c, values[:, i], extent.mean[i]) for i, c in enumerate(columns) if c.type == "datetime"
        ]
        return [block for block in blocks if block.names]

    def _positions(self, block: Block) -> list[int]:
        return [self._places[column.name] for column in block.columns]

    def transform(self, batch: Batch) -> Array:
        features, start = np.empty((count_rows(batch), len(self.names))), 0
        for block in self._blocks:
            values, own = batch[block.source], slice(start, start + len(block.names))
            positions = slice(None) if len(block.columns) == values.shape[1] else self._positions(block)
            for rows in pieces(len(values), len(block.names)):
                block.fill(features[rows, own], values[rows, positions])
            start = own.stop
        return features

    def treatments(self) -> dict[str, str]:
        steps: dict[str, list[str]] = {column.name: [] for column in self._inputs}
        for block in self._blocks:
            for position, column in enumerate(block.columns):
                steps[column.name].append(self._treatment(block, position))
        return {name: "; ".join(each) or "not used" for name, each in steps.items()}

    def _treatment(self, block: Block, position: int) -> str:
        match block:
            case Numbers():
                kind = {"datetime": "elapsed time, ", "boolean": "0 or 1, "}.get(
                    block.columns[position].type, ""
                )
                gaps = 0 if self._entry.sees_gaps else int(self._extent.gaps[position])
                filled = f"{gaps:,} gap{'s' * (gaps > 1)} filled with the mean, " if gaps else ""
                return f"{kind}{filled}{IN_WORDS[self._method]}"
            case Gaps():
                return "being missing is a feature too"
            case Categories():
                return f"a feature for each of {len(block.categories[position]):,} categories"
            case Cycles():
                return f"{len(block.names)} waves for its place in the day, week or year"
        return f"the TF-IDF weights of {len(block.names):,} words"

    def portable(self) -> Any:
        inputs = self._inputs
        if len(self._blocks) == 1 and len(self._blocks[0].columns) == len(inputs):
            return self._blocks[0].transformer
        order = {column.name: position for position, column in enumerate(inputs)}
        steps = [
            (f"{type(block).__name__.lower()}_{i}", block.transformer, [order[c.name] for c in block.columns])
            for i, block in enumerate(self._blocks)
        ]
        # It only fits clones, so they are fitted on a made-up row and then replaced by the real steps.
        row = ["made up" if column.type in STRING_TYPES else 0.0 for column in inputs]
        transformer = ColumnTransformer(steps).fit(np.array([row], object))
        transformer.transformers_ = steps
        return transformer

    def build(self, graph: Graph) -> Value:
        inputs = {
            part: graph.input(part, np.float64 if part == NUMBERS else object, len(columns))
            for part, columns in self._parts.items()
            if columns
        }
        return graph.side_by_side(
            [b.build(graph, graph.columns(inputs[b.source], self._positions(b))) for b in self._blocks]
        )

    def _choices(self) -> list[tuple[list[str], slice]]:
        """Each string column's values, and the features that choose among them. Text comes back blank."""
        groups = zip(self._categories, self.one_hot, strict=True)
        return [([""], slice(0, 1)) if c.type == "text" else next(groups) for c in self._signature.strings]

    def restore(self, features: Array, *, snap: bool) -> Batch:
        restored = {}
        if width := len(self._signature.numbers):
            scaler = self._blocks[0].transformer[-1]
            values = scaler.inverse_transform(features[:, :width].astype(np.float64))
            if snap:
                values = np.where(self._whole, values.round(), values).clip(
                    self._extent.low, self._extent.high
                )
            restored[NUMBERS] = values
        if choices := self._choices():
            chosen = [np.array(known, object)[features[:, group].argmax(axis=1)] for known, group in choices]
            restored[STRINGS] = np.stack(chosen, axis=1)
        return restored

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> dict[str, Value]:
        op, restored = graph.op, {}
        features = graph.cast(features, np.float64)
        if width := len(self._signature.numbers):
            values = self._blocks[0].scaling().undo(graph, graph.columns(features, list(range(width))))
            if snap:
                values = op.Where(graph.constant(self._whole, bool), op.Round(values), values)
                low, high = graph.constant(self._extent.low), graph.constant(self._extent.high)
                values = op.Min(op.Max(values, low), high)
            restored[NUMBERS] = values
        chosen = []
        for known, group in self._choices():
            best = op.ArgMax(graph.columns(features, list(range(group.start, group.stop))), axis=1)
            chosen.append(op.Gather(graph.constant(known, object), best))
        if chosen:
            restored[STRINGS] = graph.side_by_side(chosen)
        return restored
