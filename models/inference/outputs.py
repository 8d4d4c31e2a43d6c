"""The table of outputs: all that an answer can hold, and how each is written as JSON, columns or an array.

A new output is one subclass of `Output`, listed in `OUTPUTS`, beside its fields in `schemas`.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from modelkiln.models.artifact import conformal
from modelkiln.models.artifact.imported_interface import FURTHER
from modelkiln.models.artifact.manifest import (
    ERROR_SCALE,
    LABEL,
    PREDICTION,
    PROBABILITIES,
    PROJECTION,
    RECONSTRUCTION,
    SAMPLE,
    SCORES,
    Manifest,
    restored,
)
from modelkiln.models.artifact.reconstruction import reconstruction_rmse
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, Operation
from modelkiln.models.explanation.explainer import Explanation, check_explainable
from modelkiln.models.explanation.players import most_players
from modelkiln.models.forecasting.forecaster import (
    HIGH,
    LOW,
    PAST_SERIES,
    PAST_TIME,
    PAST_VALUE,
    SERIES,
    TIME,
)
from modelkiln.models.forecasting.rows import series_labels
from modelkiln.models.forecasting.steps import write_times
from modelkiln.models.inference.cells import Columns, to_cells, to_columns, writable
from modelkiln.models.inference.decoding import DecodedRequest
from modelkiln.models.inference.options import Route

Fields = dict[str, Any]


class Result(NamedTuple):
    """A request and what the graph gave for it: all that an answer is made from."""

    route: Route
    model: str
    version: int
    manifest: Manifest
    request: DecodedRequest
    outputs: list["Output"]
    tensors: Batch
    explanations: list[list[Explanation]] | None = None
    """With `explain`: for each row, one for each target."""

    def fields(self) -> Fields:
        """The answer as a JSON object. Arrays are left as they are, for orjson to write."""
        fields: Fields = {"model": self.model, "version": self.version}
        if self.request.kept:
            fields["kept"] = self.request.kept
        for output in self.outputs:
            fields |= output.fields(self)
        fields["warnings"] = [warning.model_dump() for warning in self.request.warnings]
        return fields

    def columns(self) -> Columns:
        """The answer as a table."""
        columns: Columns = list((self.request.kept or {}).items())
        for output in self.outputs:
            columns += output.columns(self)
        if len({len(values) for _, values in columns}) != 1:
            raise Invalid("The model's outputs differ in length, so they make no table. Ask for JSON.")
        return columns

    def array(self) -> Array:
        """The answer as one array: the optional output that was asked for, or else the route's first."""
        if self.request.kept:
            raise Invalid("An npy answer has no place for `keep`. Ask for text/csv or application/json.")
        optional = [output for output in self.outputs if output.option]
        if len(optional) > 1:
            options = " or ".join(f"`{output.option}`" for output in optional)
            raise Invalid(f"An npy answer holds one array. Ask for {options}, or for JSON.")
        return (optional or self.outputs)[0].array(self)

    def size(self) -> int:
        """How many values the graph gave."""
        return sum(values.size for values in self.tensors.values())

    def has_cells(self, as_table: bool) -> bool:
        """Whether writing it makes a Python object of every value."""
        return as_table or any(output.has_cells(self.manifest) for output in self.outputs)

    def scores(self) -> Array:
        """The raw values. A regression's are its predictions."""
        return self.tensors.get(SCORES, self.tensors[PREDICTION])


class Output:
    """One part of an answer. The defaults write one of the graph's outputs as it is."""

    route: ClassVar[Route]
    tensor: ClassVar[str]
    """It is made from the graph's outputs whose names start with this."""
    field: ClassVar[str]
    """Its key in JSON, under which it has a value for each row."""
    column: ClassVar[str]
    """The title of its columns in a table."""
    option: ClassVar[str | None] = None
    """The request's field that asks for it. Without one, it is in every answer of its route."""
    operation: ClassVar[Operation | None] = None
    """What the model must be able to do, besides the route."""
    only_if_present: ClassVar[bool] = False
    """Whether a graph may lack it, and the answer then does too."""

    def is_in(self, graph_outputs: Collection[str]) -> bool:
        return any(name.startswith(self.tensor) for name in graph_outputs)

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        """Raise `Invalid` if the model cannot give it."""
        if not self.is_in(graph_outputs):
            raise Invalid(f"The graph has no output `{self.tensor}`.")

    def array(self, result: Result) -> Array:
        return result.tensors[self.tensor]

    def fields(self, result: Result) -> Fields:
        return {self.field: writable(self.array(result))}

    def columns(self, result: Result) -> Columns:
        return to_columns(self.column, self.array(result))

    def has_cells(self, manifest: Manifest) -> bool:
        """Whether writing it as JSON makes a Python object of every value."""
        return False


class Prediction(Output):
    route, tensor, field, column = "predict", PREDICTION, "predictions", "prediction"

    def fields(self, result: Result) -> Fields:
        targets = result.manifest.targets
        return {"targets": targets, **super().fields(result)} if targets else super().fields(result)

    def columns(self, result: Result) -> Columns:
        return to_columns(self.column, self.array(result), result.manifest.targets)


class Probabilities(Output):
    route, tensor, field, only_if_present = "predict", PROBABILITIES, "probabilities", True

    def fields(self, result: Result) -> Fields:
        return {"classes": result.manifest.classes, self.field: result.tensors[PROBABILITIES]}

    def columns(self, result: Result) -> Columns:
        return to_columns("probability", self.array(result), result.manifest.classes)


class RawScores(Output):
    """The values from which the prediction is made, such as a classifier's discriminants."""

    route, tensor, field, option = "predict", SCORES, "scores", "scores"

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        if SCORES not in graph_outputs and manifest.task not in ("regression", None):
            raise Invalid(f"`scores`: this {manifest.algorithm} model has none. Leave the field out.")

    def array(self, result: Result) -> Array:
        return result.scores()

    def columns(self, result: Result) -> Columns:
        return to_columns("score", result.scores(), result.manifest.classes or result.manifest.targets)


class Coverage(Output):
    """Conformal prediction: a regression's intervals, or a classifier's sets."""

    route, tensor, option = "predict", PREDICTION, "coverage"

    def is_in(self, graph_outputs: Collection[str]) -> bool:
        return super().is_in(graph_outputs) or ERROR_SCALE in graph_outputs

    def array(self, result: Result) -> Array:
        """[low, high] for each row and target, or whether each class is in its set."""
        limit, manifest = result.request.allowed_miss, result.manifest
        assert limit is not None
        if manifest.task == "regression":
            assert manifest.calibration is not None
            half_widths = limit * result.tensors.get(ERROR_SCALE, 1)
            return manifest.calibration.intervals(result.tensors[PREDICTION], half_widths)
        return conformal.members(
            result.tensors[PROBABILITIES], limit, result.request.costs or manifest.class_costs
        )

    def fields(self, result: Result) -> Fields:
        if result.manifest.task == "regression":
            return {"intervals": self.array(result)}
        ranked = np.argsort(-result.tensors[PROBABILITIES], axis=1, kind="stable")
        labels, sizes = np.array(result.manifest.classes, object), self.array(result).sum(axis=1)
        return {"sets": [labels[order[:size]].tolist() for order, size in zip(ranked, sizes, strict=True)]}

    def columns(self, result: Result) -> Columns:
        if result.manifest.task == "regression":
            ends, targets = ["low", "high"], result.manifest.targets
            titles = [f"{end}_{target}" for target in targets for end in ends] if targets else ends
            return to_columns("interval", self.array(result), titles)
        return to_columns("in_set", self.array(result), result.manifest.classes)

    def has_cells(self, manifest: Manifest) -> bool:
        return manifest.task == "classification"


class Explanations(Output):
    """The reasons for each prediction."""

    route, tensor, option = "predict", PREDICTION, "explain"

    def check(self, manifest: Manifest, graph_outputs: Collection[str]) -> None:
        check_explainable(manifest)

    def array(self, result: Result) -> Array:
        raise Invalid("An npy answer has no place for `explain`. Ask for text/csv or application/json.")

    def fields(self, result: Result) -> Fields:
        assert result.explanations is not None
        rows = [[explanation.fields() for explanation in row] for row in result.explanations]
        return {"explanations": [row if len(row) > 1 else row[0] for row in rows]}

    def columns(self, result: Result) -> Columns:
        """The same titles for any rows, so a text of few words leaves some cells blank."""
        assert result.explanations is not None
        count = min(result.request.reasons, most_players(result.manifest.signature))
        by_target, columns = list(zip(*result.explanations, strict=True)), Columns()
        for position, rows in enumerate(by_target, 1):
            suffix = f"_{rows[0].of or position}" if len(by_target) > 1 else ""
            for i in range(count):
                reasons = [row.reasons[i] if i < len(row.reasons) else None for row in rows]
                columns.append((f"reason_{i + 1}{suffix}", [each and each.title for each in reasons]))
                columns.append((f"effect_{i + 1}{suffix}", [each and each.effect for each in reasons]))
            columns.append((f"other{suffix}", [row.other for row in rows]))
            columns.append((f"base{suffix}", [row.base for row in rows]))
            if result.manifest.classes:
                columns.append(("explained", [row.of for row in rows]))
        return columns

    def has_cells(self, manifest: Manifest) -> bool:
        return True


class FurtherOutputs(Output):
    """What an imported graph gives besides its prediction, under the graph's own names."""

    route, tensor, only_if_present = "predict", FURTHER, True

    def _by_name(self, result: Result) -> Batch:
        roles = [role for role in result.tensors if role.startswith(FURTHER)]
        return {role.removeprefix(FURTHER): result.tensors[role] for role in roles}

    def fields(self, result: Result) -> Fields:
        return {"outputs": {name: writable(values) for name, values in self._by_name(result).items()}}

    def columns(self, result: Result) -> Columns:
        return [each for name, values in self._by_name(result).items() for each in to_columns(name, values)]


class Projection(Output):
    route, tensor, field, column = "project", PROJECTION, "projections", "projection"


class RestoredOutput(Output):
    """Rows in the data's own terms, laid out like the model's inputs."""

    def _batch(self, result: Result) -> Batch:
        names = {part: restored(self.tensor, part) for part in (NUMBERS, STRINGS, IMAGES)}
        return {part: result.tensors[name] for part, name in names.items() if name in result.tensors}

    def rows(self, result: Result) -> Any:
        """Objects, lists or images, in the form of the caller's own rows unless those had another size."""
        signature, sent_shape = result.manifest.signature, result.request.row_shape
        rows = signature.kind.to_rows(self._batch(result), partial(to_cells, signature))
        if sent_shape is None or math.prod(sent_shape) != signature.kind.row_size:
            return rows
        return (
            [list(row.values()) for row in rows] if isinstance(rows, list) else rows.reshape(-1, *sent_shape)
        )

    def row_columns(self, result: Result) -> Columns:
        signature, batch = result.manifest.signature, self._batch(result)
        if IMAGES not in batch:
            return list(signature.table.to_columns(batch, partial(to_cells, signature)).items())
        columns = to_columns("pixel", batch[IMAGES])
        titles = signature.kind.column_names or [title for title, _ in columns]
        return [(title, values) for title, (_, values) in zip(titles, columns, strict=True)]

    def array(self, result: Result) -> Array:
        """Images, a matrix of numbers or, if any column holds strings, a structured array."""
        batch = self._batch(result)
        if STRINGS not in batch:
            return np.asarray(self.rows(result)) if IMAGES in batch else batch[NUMBERS]
        titles, columns = zip(*self.row_columns(result), strict=True)
        arrays = [np.array(["" if cell is None else cell for cell in cells]) for cells in columns]
        dtype = [(title, values.dtype) for title, values in zip(titles, arrays, strict=True)]
        return np.array(list(zip(*arrays, strict=True)), dtype)

    def has_cells(self, manifest: Manifest) -> bool:
        return not manifest.signature.kind.is_image


class Reconstruction(RestoredOutput):
    route, tensor, option, operation = "project", RECONSTRUCTION, "reconstruct", "reconstruct"

    def _rmse(self, result: Result) -> Array:
        return reconstruction_rmse(result.manifest.signature, result.request.batch, result.tensors)

    def fields(self, result: Result) -> Fields:
        return {"reconstructions": self.rows(result), "reconstruction_rmse": self._rmse(result)}

    def columns(self, result: Result) -> Columns:
        columns = [(f"reconstruction_{title}", values) for title, values in self.row_columns(result)]
        return columns + to_columns("reconstruction_rmse", self._rmse(result))


class Samples(RestoredOutput):
    route, tensor = "sample", SAMPLE

    def _labels(self, result: Result) -> list[Any] | None:
        classes, drawn = result.manifest.classes, result.request.batch.get(LABEL)
        return None if classes is None or drawn is None else [classes[i] for i in drawn.tolist()]

    def fields(self, result: Result) -> Fields:
        return {"samples": self.rows(result), "labels": self._labels(result), "seed": result.request.seed}

    def columns(self, result: Result) -> Columns:
        columns = self.row_columns(result)
        if labels := self._labels(result):
            columns.append((result.manifest.target or "label", labels))
        return columns


class Forecasts(Output):
    """A row for each series and time. In JSON, the past values that were asked for stand beside them."""

    route, tensor = "forecast", PREDICTION

    def _table(self, result: Result, series: str, time: str, values: dict[str, str]) -> Columns:
        layout, tensors = result.manifest.series, result.tensors
        assert layout is not None
        columns: Columns = [("series", series_labels(layout, tensors[series]))]
        columns.append(("time", write_times(layout.step, tensors[time]).tolist()))
        return columns + [
            (title, tensors[name].tolist()) for title, name in values.items() if name in tensors
        ]

    def columns(self, result: Result) -> Columns:
        return self._table(result, SERIES, TIME, {"prediction": PREDICTION, "low": LOW, "high": HIGH})

    def fields(self, result: Result) -> Fields:
        tables = {"forecasts": self.columns(result)}
        if PAST_VALUE in result.tensors:
            tables["past"] = self._table(result, PAST_SERIES, PAST_TIME, {"value": PAST_VALUE})
        return {name: self._objects(columns) for name, columns in tables.items()}

    def _objects(self, columns: Columns) -> list[Fields]:
        """An object for each row. Filling them a column at a time is quicker than zipping each."""
        objects: list[Fields] = [{} for _ in columns[0][1]]
        for title, cells in columns:
            for row, cell in zip(objects, cells, strict=True):
                row[title] = cell
        return objects

    def has_cells(self, manifest: Manifest) -> bool:
        return True


OUTPUTS = [
    Prediction(),
    Probabilities(),
    RawScores(),
    Coverage(),
    Explanations(),
    FurtherOutputs(),
    Projection(),
    Reconstruction(),
    Samples(),
    Forecasts(),
]
"""In the order in which an answer holds them."""


def options_for(route: Route, graph_outputs: Collection[str]) -> frozenset[str]:
    """The options that add these outputs of the graph to a route's answer."""
    outputs = [output for output in OUTPUTS if output.route == route and output.is_in(graph_outputs)]
    anyway = {output.tensor for output in outputs if not output.option}
    return frozenset(output.option for output in outputs if output.option and output.tensor not in anyway)
