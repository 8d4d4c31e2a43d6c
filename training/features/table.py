"""A table's columns as features."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from modelkiln.models.artifact.signature import NUMBERS, STRING_TYPES, STRINGS, Input, Signature
from modelkiln.models.catalog.base import FeatureSpec
from modelkiln.models.common.threads import map_pieces
from modelkiln.models.common.types import Array, Batch, count_rows, row_chunks, take_rows
from modelkiln.models.common.weights import Weights
from modelkiln.models.evaluation.input_summary import commonest
from modelkiln.models.jobs.recipe import Preprocess
from modelkiln.models.jobs.sizing import MANY_CATEGORIES, gaps_matter
from modelkiln.training.features.base import Features, Supervision
from modelkiln.training.features.embeddings import TextEmbeddings
from modelkiln.training.features.encoders import Categories, Cycles, Encoder, Gaps, Numbers
from modelkiln.training.features.for_trees import QUICK_CODES, Calendar, Codes, InFloat32, NumbersWithGaps
from modelkiln.training.features.identifiers import identifies_rows, withheld_categories
from modelkiln.training.features.logarithms import Logarithms, skewed_columns
from modelkiln.training.features.scaling import ColumnStats, Method, Scaling
from modelkiln.training.features.snapping import Snapping
from modelkiln.training.features.target_encoding import Effects, Factor, encode_by_target
from modelkiln.training.features.tfidf import Words
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.pretrained.embedder import Embedder


def in_use(signature: Signature) -> Signature:
    """The signature without the inputs that the model ignores."""
    inputs = [column for column in signature.inputs if not column.unused]
    return Signature(inputs=inputs, image=signature.image, reading=signature.reading)


def _frequent_gaps(values: Array, stats: ColumnStats, weights: Weights) -> Array:
    """Whether each column is missing often enough for a feature that says so."""
    if weights is None:
        return np.array([gaps_matter(gaps, len(values)) for gaps in stats.gaps])
    return np.array([gaps_matter(weights[np.isnan(column)].sum(), weights.sum()) for column in values.T])


class TableFeatures(Features):
    """The features of a table's encoders side by side: the numbers first, in order, and categories last."""

    def __init__(
        self,
        signature: Signature,
        method: Method,
        spec: FeatureSpec,
        preprocess: Preprocess,
        embedder: Embedder | None = None,
    ) -> None:
        """With an `embedder`, free text becomes its embeddings, and not the weights of its words."""
        self._embedder, self._scale = embedder, preprocess.scale
        self._signature, self._used, self._method, self._spec = signature, in_use(signature), method, spec
        self._places = {
            c.name: i for part in (signature.numbers, signature.strings) for i, c in enumerate(part)
        }
        self._ticked_boxes = 0
        self._skewed: dict[int, float] = {}
        # What samples leave blank: some columns of numbers, and some categories of each column.
        self._withheld_numbers: set[str] = set()
        self._withheld_categories: dict[str, set[str]] = {}
        # A model that draws rows has to turn its features back into cells.
        self._preprocess = Preprocess() if spec.sampled else preprocess

    @property
    def redundant(self) -> int:
        # A column of one value and gaps is a constant once it is filled.
        return super().redundant + self._ticked_boxes

    @property
    def target_encoded(self) -> dict[str, list[str]]:
        return {each.columns[0].name: each.categories for each in self._effects}

    def fit_transform(self, batch: Batch, supervision: Supervision) -> Array:
        weights = supervision.weights(count_rows(batch))
        numbers = self._fit_numbers(batch, weights)
        self._effects = self._fit_effects(batch, supervision)
        self._encoders: list[Encoder] = [*numbers, *self._effects, *self._fit_strings(batch, weights)]
        self.layout = [feature for encoder in self._encoders for feature in encoder.layout]
        scalings = (encoder.scaling() for encoder in self._encoders)
        self.scaling = Scaling(*map(np.concatenate, zip(*scalings, strict=True)))
        features, start = self.transform(batch), sum(len(encoder.layout) for encoder in numbers)
        for effects in self._effects:
            rows, width = effects.out_of_fold.shape
            features[:rows, start : start + width] = effects.out_of_fold
            start += width
        return features

    def _fit_numbers(self, batch: Batch, weights: Weights) -> list[Encoder]:
        columns, spec = self._used.numbers, self._spec
        if not columns:
            return []
        values = batch[NUMBERS][:, self._index(columns, batch[NUMBERS])]
        stats = ColumnStats.of(values, weights)
        if spec.sampled:
            self.missing, self._snapping = np.isnan(values), Snapping(columns, values, stats)
            self._withheld_numbers = {
                c.name for i, c in enumerate(columns) if identifies_rows(c, values[:, i])
            }
        if spec.trees:
            return self._fit_numbers_for_trees(values, stats)
        self._skewed = skewed = skewed_columns(columns, values) if self._preprocess.log_skewed else {}
        encoders: list[Encoder] = []
        if plain := [i for i in range(len(columns)) if i not in skewed]:
            encoders.append(Numbers([columns[i] for i in plain], stats.take(plain), self._method, spec))
        if skewed:
            encoders.append(Logarithms(skewed, columns, values, weights, self._method, spec))
        if spec.gaps == "flagged":
            encoders.append(Gaps(columns))
        if spec.derived:
            frequent = _frequent_gaps(values, stats, weights)
            self._ticked_boxes = int((frequent & ~stats.varies).sum())
            if frequent.any():
                encoders.append(Gaps([columns[i] for i in np.flatnonzero(frequent)]))
            dates = [i for i, column in enumerate(columns) if column.type == "datetime"]
            encoders += [Cycles(columns[i], values[:, i], stats.mean[i]) for i in dates]
        return [encoder for encoder in encoders if encoder.layout]

    def _fit_numbers_for_trees(self, values: Array, stats: ColumnStats) -> list[Encoder]:
        """Trees learn nothing of gaps from a column that has none, so a later gap in it is its mean."""
        columns = self._used.numbers
        encoders: list[Encoder] = []
        if whole := np.flatnonzero(stats.gaps == 0).tolist():
            encoders.append(Numbers([columns[i] for i in whole], stats.take(whole), self._method, self._spec))
        if gapped := np.flatnonzero(stats.gaps).tolist():
            encoders.append(NumbersWithGaps([columns[i] for i in gapped], stats.take(gapped), self._method))
        dates = (Calendar(c, values[:, i]) for i, c in enumerate(columns) if c.type == "datetime")
        return encoders + [encoder for encoder in dates if encoder.layout]

    def _fit_effects(self, batch: Batch, supervision: Supervision) -> list[Effects]:
        # Trees overfit sets of very many categories, and the runtime is slow to test them.
        if not (self._preprocess.target_encoding or self._spec.trees):
            return []
        labelled = take_rows(batch, slice(len(supervision.target)))
        categorical = [column for column in self._used.strings if column.type == "category"]
        factors = {c.name: Factor.of(labelled[STRINGS][:, self._places[c.name]]) for c in categorical}
        many = [column for column in categorical if len(factors[column.name].categories) > MANY_CATEGORIES]
        if not many:
            return []
        numbers = [labelled[NUMBERS][:, position] for position in self._positions(self._used.numbers)]
        for i, small in self._skewed.items():
            numbers[i] = np.arcsinh(numbers[i] / small)
        keep_origin = self._spec.origin == "fixed"
        return encode_by_target(many, factors, numbers, supervision, self._method, keep_origin=keep_origin)

    def _fit_strings(self, batch: Batch, weights: Weights) -> list[Encoder]:
        encoders: list[Encoder] = []
        categorical, self._categories = [], []
        for column in self._used.strings:
            if column.name in self.target_encoded and self._preprocess.target_encoding:
                continue
            values = batch[STRINGS][:, self._places[column.name]]
            if column.type == "text" and self._embedder:
                place = self._places[column.name]
                encoders.append(
                    TextEmbeddings(column, place, values, weights, self._embedder, self._scale, self._spec)
                )
                continue
            if column.type == "text":
                words = Words(column, values, weights)
                encoders.append(InFloat32(words) if self._spec.trees else words)
                continue
            known = commonest(values) if self._spec.trees else sorted(commonest(values))
            if column.name in self.target_encoded:
                known = known[:QUICK_CODES]  # an effect alone says nothing of how a category interacts
            if self._spec.gaps == "flagged" and any(known):
                known = [category for category in known if category]
            if self._spec.sampled:
                self._withheld_categories[column.name] = withheld_categories(column, values)
            categorical.append(column)
            self._categories.append(known)
        encode = Codes if self._spec.trees else Categories
        return [*encoders, encode(categorical, self._categories)] if categorical else encoders

    def _positions(self, columns: list[Input]) -> list[int]:
        return [self._places[column.name] for column in columns]

    def _index(self, columns: list[Input], values: Array) -> slice | list[int]:
        """Where the columns are in `values`. If they are all of them, a slice spares a copy."""
        return slice(None) if len(columns) == values.shape[1] else self._positions(columns)

    def transform(self, batch: Batch) -> Array:
        features, start = np.empty((count_rows(batch), len(self.layout))), 0
        for encoder in self._encoders:
            end = start + len(encoder.layout)
            self._encode(encoder, batch[encoder.source], features[:, start:end])
            start = end
        return features

    def _encode(self, encoder: Encoder, values: Array, features: Array) -> None:
        columns = self._index(encoder.columns, values)

        def encode(rows: slice) -> None:
            encoder.transform_into(features[rows], values[rows, columns])

        if encoder.source == NUMBERS:
            map_pieces(encode, row_chunks(*features.shape))
        else:  # work on strings holds the interpreter's lock
            for rows in row_chunks(*features.shape):
                encode(rows)

    def treatments(self) -> dict[str, str]:
        steps: dict[str, list[str]] = {column.name: [] for column in self._signature.inputs}
        for encoder in self._encoders:
            for position, column in enumerate(encoder.columns):
                steps[column.name].append(encoder.treatment(position))
        return {name: "; ".join(each) or "not used" for name, each in steps.items()}

    def portable(self) -> Any:
        inputs, encoders = self._signature.inputs, self._encoders
        if len(encoders) == 1 and len(encoders[0].columns) == len(inputs):
            return encoders[0].transformer
        positions = {column.name: i for i, column in enumerate(inputs)}
        steps = [
            (
                f"{type(each).__name__.lower()}_{i}",
                each.transformer,
                [positions[c.name] for c in each.columns],
            )
            for i, each in enumerate(encoders)
        ]
        # A ColumnTransformer only fits clones, so fit it on a made-up row and then put the real steps in.
        row = np.array([["made up" if column.type in STRING_TYPES else 0.0 for column in inputs]], object)
        for each in encoders:
            if isinstance(each, TextEmbeddings):
                row[0, positions[each.columns[0].name]] = np.zeros(len(each.layout))
        transformer = ColumnTransformer(steps).fit(row)
        transformer.transformers_ = steps
        return transformer

    def build(self, graph: Graph, inputs: Tensors) -> Value:
        parts = [
            encoder.build(graph, graph.columns(inputs[encoder.source], self._positions(encoder.columns)))
            for encoder in self._encoders
        ]
        return graph.side_by_side(parts)

    def _number_sources(self, *, snap: bool) -> tuple[list[int], list[bool]]:
        """For each number column, its place among those in use (else 0), and whether it comes back blank."""
        used = {column.name: place for place, column in enumerate(self._used.numbers)}
        names = [column.name for column in self._signature.numbers]
        blank = [name not in used or (snap and name in self._withheld_numbers) for name in names]
        return [used.get(name, 0) for name in names], blank

    def _choices(self, *, snap: bool) -> list[tuple[list[str], slice]]:
        """Each string column's values, and the features that choose among them. Text comes back blank."""
        groups, choices = zip(self._categories, self.one_hot, strict=True), []
        for column in self._signature.strings:
            known, group = ([""], slice(0, 1)) if column.type == "text" or column.unused else next(groups)
            withheld = self._withheld_categories.get(column.name, set()) if snap else set()
            choices.append((["" if category in withheld else category for category in known], group))
        return choices

    def restore(self, features: Array, *, snap: bool) -> Batch:
        restored, draws_gaps = {}, snap and self._spec.gaps == "flagged"
        if self._signature.numbers:
            width = len(self._used.numbers)
            values = features[:, : width or 1].astype(np.float64)
            if width:
                values = self._encoders[0].transformer[-1].inverse_transform(values)
                values = self._snapping.apply(values) if snap else values
                values = np.where(features[:, self.gaps] > 0.5, np.nan, values) if draws_gaps else values
            sources, blank = self._number_sources(snap=snap)
            restored[NUMBERS] = np.where(blank, np.nan, values[:, sources])
        chosen = []
        for known, group in self._choices(snap=snap):
            scores = features[:, group]
            if draws_gaps:  # a blank wins where no category is on
                scores = np.pad(scores, [(0, 0), (0, 1)], constant_values=0.5)
            chosen.append(np.array([*known, ""], object)[scores.argmax(axis=1)])
        if chosen:
            restored[STRINGS] = np.stack(chosen, axis=1)
        return restored

    def build_restore(self, graph: Graph, features: Value, *, snap: bool) -> Tensors:
        op, restored, draws_gaps = graph.op, {}, snap and self._spec.gaps == "flagged"
        features, positions = graph.cast(features, np.float64), list(range(len(self.layout)))
        if self._signature.numbers:
            width = len(self._used.numbers)
            values = graph.columns(features, positions[: width or 1])
            if width:
                values = self._encoders[0].scaling().undo(graph, values)
                values = self._snapping.build(graph, values) if snap else values
            if width and draws_gaps:
                missing = op.Greater(graph.columns(features, positions[self.gaps]), graph.constant(0.5))
                values = op.Where(missing, graph.constant(np.nan), values)
            sources, blank = self._number_sources(snap=snap)
            if any(blank):
                values = graph.columns(values, sources)
                values = op.Where(graph.constant(blank, bool), graph.constant(np.nan), values)
            restored[NUMBERS] = values
        chosen = []
        for known, group in self._choices(snap=snap):
            scores = graph.columns(features, positions[group])
            if draws_gaps:
                scores = op.Pad(scores, graph.indexes([0, 0, 0, 1]), graph.constant(0.5))
            chosen.append(op.Gather(graph.constant([*known, ""], object), op.ArgMax(scores, axis=1)))
        if chosen:
            restored[STRINGS] = graph.side_by_side(chosen)
        return restored
