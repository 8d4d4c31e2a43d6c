"""The steps before boosted trees, as nodes that give scikit-learn's values to the last bit.

XGBoost's thresholds are values that training rows have, so a rounding moves real rows to another leaf. And
skl2onnx rounds: it joins columns in the type of the first, which after an encoder is float32. So the usual
steps are written here, and only the others are left to it.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, compose, helper
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.models.imported.nodes import ML, Nodes, lookup_attributes
from modelkiln.training.conversion.columns import chosen_places, passes_through

UNKNOWN_TEXT, UNKNOWN_NUMBER = "\x01unknown", -1.25e30


class Slot(NamedTuple):
    """Where a column is in the graph."""

    matrix: str
    place: int
    width: int
    """That of the matrix."""
    is_string: bool = False


def slots_of(matrix: str, width: int, is_string: bool = False) -> list[Slot]:
    return [Slot(matrix, place, width, is_string) for place in range(width)]


class Steps:
    """Adds fitted transformers to a graph. `convert(step, is_string, width)` gives a graph for any other."""

    def __init__(self, nodes: Nodes, convert: Callable[[Any, bool, int], onnx.ModelProto]) -> None:
        self._nodes, self._convert = nodes, convert

    def matrix(self, slots: Sequence[Slot]) -> str:
        """These columns side by side."""
        if len({slot.is_string for slot in slots}) > 1:
            raise Invalid("A step takes strings and numbers as one matrix.", code="unsupported_model")
        parts = []
        for (matrix, width), run in groupby(slots, lambda slot: (slot.matrix, slot.width)):
            places = [slot.place for slot in run]
            parts.append(matrix if places == list(range(width)) else self._nodes.columns(matrix, places))
        return parts[0] if len(parts) == 1 else self._nodes.add("Concat", *parts, axis=1)

    def apply(self, step: Any, slots: list[Slot]) -> list[Slot]:
        """Add a step that takes these columns, and return those that it gives."""
        if step == "drop" or not slots:
            return []
        if passes_through(step):
            return slots
        match step:
            case Pipeline():
                for _, each in step.steps:
                    slots = self.apply(each, slots)
                return slots
            case ColumnTransformer() if not step.transformer_weights:
                parts = [(each, chosen_places(step, chosen)) for _, each, chosen in step.transformers_]
                return [out for each, places in parts for out in self.apply(each, [slots[i] for i in places])]
            case FeatureUnion() if not step.transformer_weights:
                return [out for _, each in step.transformer_list for out in self.apply(each, slots)]
            case SimpleImputer() if pd.isna(step.missing_values):
                return self._impute(step, slots)
            case (
                preprocessing.OneHotEncoder() | preprocessing.OrdinalEncoder() | preprocessing.TargetEncoder()
            ):
                return [out for place, slot in enumerate(slots) for out in self._encode(step, place, slot)]
        if arithmetic := _arithmetic(step):
            x = self.matrix(slots)
            for operator, values in arithmetic:
                x = self._nodes.add(operator, x, np.asarray(values, float))
            return slots_of(x, len(slots))
        return self._inline(step, slots)

    def _impute(self, step: Any, slots: list[Slot]) -> list[Slot]:
        add, filled, gaps = self._nodes.add, [], []
        for slot, fill in zip(slots, step.statistics_.tolist(), strict=True):
            x = self.matrix([slot])
            gaps.append(add("Equal", x, np.array("", object)) if slot.is_string else add("IsNaN", x))
            if not pd.isna(fill):  # a column that had no value is dropped
                value = np.array(str(fill), object) if slot.is_string else float(fill)
                filled += slots_of(add("Where", gaps[-1], value, x), 1, slot.is_string)
        marked = step.indicator_.features_ if step.add_indicator else []
        return filled + [Slot(add("Cast", gaps[i], to=TensorProto.DOUBLE), 0, 1) for i in marked]

    def _encode(self, step: Any, place: int, slot: Slot) -> list[Slot]:
        """Look up what the encoder itself gives for each category, for a gap, and for any other value."""
        known = [value for value in step.categories_[place].tolist() if not pd.isna(value) and value != ""]
        gap = next((value for value in step.categories_[place].tolist() if value not in known), np.nan)
        is_one_hot = isinstance(step, preprocessing.OneHotEncoder)
        encoded = _encoded(step, place, known)
        # What the encoder refuses counts as missing.
        nothing = sparse.csr_array(np.full((1, encoded.shape[1]), 0 if is_one_hot else np.nan))
        rest = []
        for value in gap, UNKNOWN_TEXT if slot.is_string else UNKNOWN_NUMBER:
            try:
                rest.append(_encoded(step, place, [value]))
            except (ValueError, TypeError):
                rest.append(nothing)
        table, x = sparse.vstack([encoded, *rest]), self.matrix([slot])
        keys, width = [*known, "" if slot.is_string else np.nan], encoded.shape[1]

        def look_up(values: Array) -> str:
            attributes = lookup_attributes(keys, values[:-1], values[-1])
            return self._nodes.add("LabelEncoder", x, domain=ML, **attributes)

        if not is_one_hot:
            return [Slot(look_up(values), 0, 1) for values in table.toarray().T]
        positions = np.arange(1.0, width + 1)  # 0 is for a row of zeros
        is_set = self._nodes.add("Equal", look_up(table @ positions), positions)
        return slots_of(self._nodes.add("Cast", is_set, to=TensorProto.DOUBLE), width)

    def _inline(self, step: Any, slots: list[Slot]) -> list[Slot]:
        x = self.matrix(slots)
        part = self._convert(step, slots[0].is_string, len(slots))
        whole = self._nodes.model
        part = compose.add_prefix(part, f"step{len(whole.graph.node)}.")
        whole.graph.node.append(helper.make_node("Identity", [x], [part.graph.input[0].name]))
        whole.graph.node.extend(part.graph.node)
        whole.graph.initializer.extend(part.graph.initializer)
        whole.opset_import.extend(part.opset_import)
        output = self._nodes.add("Cast", part.graph.output[0].name, to=TensorProto.DOUBLE)
        return slots_of(output, len(step.get_feature_names_out()))


def _encoded(encoder: Any, place: int, values: list[Any]) -> Any:
    """The encoder's columns for these values of one of its inputs, as a sparse matrix."""
    names = getattr(encoder, "feature_names_in_", range(encoder.n_features_in_))
    columns = [np.repeat(known[:1], len(values)) for known in encoder.categories_]
    columns[place] = np.array(values, object if columns[place].dtype.kind in "OU" else float)
    rows = pd.DataFrame(
        {name: pd.Series(each, dtype=each.dtype) for name, each in zip(names, columns, strict=True)}
    )
    encoded = encoder.transform(rows)
    encoded = sparse.csr_array(encoded if sparse.issparse(encoded) else np.asarray(encoded), dtype=float)
    widths = getattr(encoder, "_n_features_outs", [encoded.shape[1] // len(columns)] * len(columns))
    return encoded[:, sum(widths[:place]) : sum(widths[: place + 1])]


def _arithmetic(step: Any) -> list[tuple[str, Any]] | None:
    """A scaler's operations, in scikit-learn's order."""
    match step:
        case preprocessing.StandardScaler():
            return [
                ("Sub", step.mean_ if step.with_mean else 0),
                ("Div", step.scale_ if step.with_std else 1),
            ]
        case preprocessing.RobustScaler():
            centre = step.center_ if step.with_centering else 0
            return [("Sub", centre), ("Div", step.scale_ if step.with_scaling else 1)]
        case preprocessing.MinMaxScaler() if not step.clip:
            return [("Mul", step.scale_), ("Add", step.min_)]
        case preprocessing.MaxAbsScaler() if not step.clip:
            return [("Div", step.scale_)]
    return None
