"""The parts of the answers of `/project` and `/sample`: rows in the model's space, or in the data's."""

import math
from functools import partial
from typing import Any

import numpy as np

from modelkiln.models.artifact.manifest import LABEL, PROJECTION, RECONSTRUCTION, SAMPLE, Manifest, restored
from modelkiln.models.artifact.reconstruction import reconstruction_rmse
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.inference.cells import Columns, to_cells, to_columns
from modelkiln.models.inference.outputs.base import Fields, Output, Result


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
