"""A model's outputs as the fields of an answer, and as the columns of a table."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from modelkiln.models.artifact import conformal
from modelkiln.models.artifact import manifest as names
from modelkiln.models.artifact.imported_interface import FURTHER
from modelkiln.models.artifact.manifest import Manifest, restored
from modelkiln.models.artifact.reconstruction import reconstruction_rmse
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array, Batch, count_rows
from modelkiln.service.inference.decoding import DecodedRequest, spell
from modelkiln.service.inference.schemas import Route

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Columns = list[tuple[str, list[Any]]]


class Result(NamedTuple):
    """All that an answer is made from."""

    route: Route
    model: str
    version: int
    manifest: Manifest
    work: DecodedRequest
    outputs: Batch

    def fields(self) -> dict[str, Any]:
        """Arrays are left as they are, for orjson to write."""
        work, outputs = self.work, self.outputs
        fields: dict[str, Any] = {"model": self.model, "version": self.version}
        if work.kept:
            fields["kept"] = work.kept
        if self.route == "predict":
            fields["predictions"] = writable(outputs[names.PREDICTION])
            if names.PROBABILITIES in outputs:
                fields["classes"] = self.manifest.classes
                fields["probabilities"] = outputs[names.PROBABILITIES]
            if work.scores:
                fields["scores"] = writable(self.scores())
            if work.allowed_miss is not None:
                fields |= {"sets": self._sets()} if self.manifest.classes else {"intervals": self.covered()}
            if self.manifest.imported and (further := self._further()):
                fields["outputs"] = {name: writable(values) for name, values in further.items()}
        elif self.route == "project":
            fields["projections"] = outputs[names.PROJECTION]
            if work.reconstruct:
                fields["reconstructions"] = self._rows(names.RECONSTRUCTION)
                fields["reconstruction_rmse"] = self._rmse()
        else:
            fields |= {"samples": self._rows(names.SAMPLE), "labels": self._labels(), "seed": work.seed}
        fields["warnings"] = [notice.model_dump() for notice in work.warnings] if work.warnings else []
        return fields

    def columns(self) -> Columns:
        work, outputs, classes = self.work, self.outputs, self.manifest.classes or []
        columns: Columns = list((work.kept or {}).items())
        if self.route == "predict":
            columns += _spread("prediction", outputs[names.PREDICTION])
            if names.PROBABILITIES in outputs:
                columns += _spread("probability", outputs[names.PROBABILITIES], classes)
            if work.scores:
                columns += _spread("score", self.scores(), classes)
            if work.allowed_miss is not None:
                title, suffixes = ("in_set", classes) if classes else ("interval", ["low", "high"])
                columns += _spread(title, self.covered(), suffixes)
            for name, output in self._further().items():
                columns += _spread(name, output)
            if len({len(values) for _, values in columns}) != 1:
                raise Invalid("The model's outputs differ in length, so they make no table. Ask for JSON.")
        elif self.route == "project":
            columns += _spread("projection", outputs[names.PROJECTION])
            if work.reconstruct:
                rebuilt = self.restored_columns(names.RECONSTRUCTION)
                columns += [(f"reconstruction_{name}", values) for name, values in rebuilt]
                columns += _spread("reconstruction_rmse", self._rmse())
        else:
            columns += self.restored_columns(names.SAMPLE)
            if labels := self._labels():
                columns.append((self.manifest.target or "label", labels))
        return columns

    def has_cells(self, as_table: bool) -> bool:
        """Whether writing it makes a Python object of every value."""
        restores = self.route == "sample" or self.work.reconstruct
        sets = self.work.allowed_miss is not None and bool(self.manifest.classes)
        return as_table or sets or (restores and self.manifest.signature.image is None)

    def scores(self) -> Array:
        """A regression's raw value is its prediction."""
        return self.outputs.get(names.SCORES, self.outputs[names.PREDICTION])

    def covered(self) -> Array:
        """A regression's intervals, or whether each class is in each row's set."""
        assert self.work.allowed_miss is not None
        if self.manifest.classes:
            probabilities = self.outputs[names.PROBABILITIES]
            return conformal.members(probabilities, self.work.allowed_miss, self.manifest.class_costs)
        return conformal.intervals(self.outputs[names.PREDICTION], self.work.allowed_miss)

    def _sets(self) -> list[list[Any]]:
        ranked = np.argsort(-self.outputs[names.PROBABILITIES], axis=1, kind="stable")
        labels, sizes = np.array(self.manifest.classes, object), self.covered().sum(axis=1)
        return [labels[order[:size]].tolist() for order, size in zip(ranked, sizes, strict=True)]

    def restored_columns(self, output: str) -> Columns:
        signature = self.manifest.signature
        if signature.image:
            pixels = self.outputs[restored(output, IMAGES)].reshape(count_rows(self.outputs), -1)
            columns = _spread("pixel", pixels)
            titles = signature.image.columns or [title for title, _ in columns]
            return [(title, values) for title, (_, values) in zip(titles, columns, strict=True)]
        found = {
            column.name: _cells(column, self.outputs[restored(output, part)][:, i], signature)
            for part, group in ((NUMBERS, signature.numbers), (STRINGS, signature.strings))
            for i, column in enumerate(group)
        }
        return [(column.name, found[column.name]) for column in signature.inputs]

    def images(self, output: str) -> Array:
        image, asked = self.manifest.signature.image, self.work.row_shape
        assert image is not None
        shape = asked if asked and math.prod(asked) == math.prod(image.shape) else image.shown_shape
        return self.outputs[restored(output, IMAGES)].reshape(-1, *shape)

    def _further(self) -> Batch:
        """A foreign graph's outputs beside its prediction."""
        return {k.removeprefix(FURTHER): v for k, v in self.outputs.items() if k.startswith(FURTHER)}

    def _rows(self, output: str) -> Any:
        if self.manifest.signature.image:
            return self.images(output)
        titles, columns = zip(*self.restored_columns(output), strict=True)
        rows = zip(*columns, strict=True)
        if self.work.row_shape is not None:
            return list(rows)
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def _rmse(self) -> Array:
        return reconstruction_rmse(self.manifest.signature, self.work.batch, self.outputs)

    def _labels(self) -> list[Any] | None:
        classes, drawn = self.manifest.classes, self.work.batch.get(names.LABEL)
        return None if classes is None or drawn is None else [classes[i] for i in drawn.tolist()]


def writable(values: Array) -> Any:
    """orjson writes arrays of numbers, but not of strings."""
    return values.tolist() if values.dtype.hasobject else values


def _spread(title: str, values: Array, classes: list[Any] | None = None) -> Columns:
    """A vector as one column; a matrix as one for each class, or numbered from 1."""
    if values.dtype == np.float32:  # by way of its shortest digits, which are those that JSON gets
        values = values.astype(str).astype(float)
    if values.ndim == 1:
        return [(title, values.tolist())]
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    named = classes and len(classes) == values.shape[1]
    suffixes = map(spell, classes if classes and named else range(1, values.shape[1] + 1))
    return [(f"{title}_{suffix}", column) for suffix, column in zip(suffixes, values.T.tolist(), strict=True)]


def _cells(column: Input, values: Array, signature: Signature) -> list[Any]:
    """A graph's numbers and strings as the values that a user would send."""
    if values.dtype.hasobject:
        return [text or None for text in values.tolist()]
    if column.type == "datetime":
        return [_moment(seconds, column.name in signature.reading.times) for seconds in values.tolist()]
    if column.type == "boolean":
        values = values > 0.5
    elif (np.abs(values) < 2**53).all() and (values == values.round()).all():
        values = values.astype(np.int64)
    return list(values.tolist())


def _moment(seconds: float, time_of_day: bool) -> str | None:
    try:
        moment = EPOCH + timedelta(seconds=round(seconds))
    except (OverflowError, ValueError):
        return None
    return moment.time().isoformat() if time_of_day else moment.isoformat().replace("+00:00", "Z")
