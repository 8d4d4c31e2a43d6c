"""Decodes a request into a batch of the graph's inputs, and what the answer is to hold."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import LABEL, NOISE, Manifest
from modelkiln.models.artifact.read_options import read_options
from modelkiln.models.common.errors import (
    Fault,
    Invalid,
    Notice,
    TooLarge,
    did_you_mean,
    invalid_rows,
    listing,
    quote,
)
from modelkiln.models.common.labels import Costs, check_class_names, for_each_class, spell
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch, Label, count_rows
from modelkiln.models.data.images.holes import SentPicture
from modelkiln.models.data.inputs.json import RowDecoder, picture_bytes
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.values.ids import read_ids
from modelkiln.models.forecasting.forecaster import Query
from modelkiln.models.imported.rows import ImportedRows
from modelkiln.models.inference.options import PredictOptions, ProjectOptions, RequestOptions, SampleOptions
from modelkiln.models.live.answers import require_recordable
from modelkiln.models.monitoring.input_warnings import InputChecker

OUTPUT_OPTIONS = {*PredictOptions.model_fields, *ProjectOptions.model_fields} - {
    "model",
    "keep",
    "id",
    "costs",
}
"""The fields of a request that ask for an optional output."""


@dataclass(slots=True)
class DecodedRequest:
    """A valid request, with its rows decoded."""

    batch: Batch
    options: frozenset[str] = frozenset()
    """The optional outputs that it asks for, by the names of their fields, such as `scores`."""
    allowed_miss: float | Array | None = None
    """For the `coverage` that was asked for."""
    costs: Costs = None
    """Those of this call, if it gave any."""
    reasons: int = 0
    """How many each answer is to have, with `explain`."""
    booleans: dict[str, list[Any]] | None = None
    """With `explain`, the cells of the boolean columns as they were written, such as `Yes`."""
    row_shape: tuple[int, ...] | None = None
    """The shape of the caller's rows, if they were lists."""
    picture: SentPicture | None = None
    """The file, where the request is one picture for a model that fills holes."""
    row_numbers: Array | None = None
    """Each row's number in the caller's file, where these are only some of its rows."""
    kept: dict[str, list[Any]] | None = None
    ids: list[str] | None = None
    """Each row's id, for a call that names their column."""
    monitored: bool = True
    """Whether it counts for drift and, if it has ids, is recorded."""
    seed: int | None = None
    """That of a request for samples. No other has one."""
    label_given: bool = False
    """Whether the caller named the class to sample."""
    forecast: Query | None = None
    """What a request for forecasts asks."""
    digest: bytes = b""
    """Of its forecasts, by which those that were last recorded are known."""
    restricted: bool = False
    """Whether the caller may see no cell of the training data."""
    warnings: list[Notice] = field(default_factory=list)
    writer: Callable[[Any], tuple[bytes, list[tuple[bytes, bytes]]]] | None = None
    """From the result to the answer's body and headers, for a request in another protocol."""

    def size(self) -> int:
        """The bytes of its rows. Each text counts in full: a run or an answer copies even a repeated one."""
        size = sum(values.nbytes for values in self.batch.values())
        cells = [values.flat for values in self.batch.values() if values.dtype.hasobject]
        size += len(self.picture.data) if self.picture else 0
        size += self.forecast.size() if self.forecast else 0
        columns = [*(self.kept or {}).values(), self.ids or []]
        texts = (cell for cell in chain(*cells, *columns) if isinstance(cell, str))
        return size + sum(map(len, texts)) + 8 * sum(map(len, columns))


class Reader:
    """Decodes the requests for a version that modelkiln trained. Use `make_reader` to make one."""

    tensor_names: frozenset[str] = frozenset()
    """The graph's own inputs, if a request may send them as they are."""

    def __init__(self, manifest: Manifest, limits: Limits) -> None:
        self.manifest, self.limits, self._signature = manifest, limits, manifest.signature
        self.names = self._signature.table.column_names
        self.all_numbers = all(column.type == "number" for column in self._signature.inputs)
        self._booleans = [c.name for c in self._signature.inputs if c.type == "boolean" and not c.unused]
        self._fills_holes = bool(self._signature.image and self._signature.image.holes)
        self._decoder, self.checker = self._decoder_and_checker()

    def _decoder_and_checker(self) -> tuple[RowDecoder | ImportedRows, InputChecker | ImportedRows]:
        return RowDecoder(self._signature, self.limits), InputChecker(self._signature)

    def takes_block(self, values: Array) -> bool:
        """Whether JSON lists mean the same to this model once they are an array of floats.

        They do not where a number is a category's code, or in the shapes that only an npy array may have.
        """
        return values.shape[1:] in self._signature.kind.array_shapes

    def is_slow(self, inputs: Any, large: bool) -> bool:
        """Whether decoding would hold the event loop for long: picture files, or much of it cell by cell."""
        if isinstance(inputs, np.ndarray):
            return large and not self.all_numbers
        if not self._signature.kind.is_image:
            return False
        rows = inputs if isinstance(inputs, list) else [inputs]
        return any(isinstance(row, dict) and "b64" in row for row in rows)

    def as_rows(self, values: list[Any] | Array) -> list[Any] | Array:
        """Other protocols' looser inputs as rows: bare values for a model of one column, or a single row."""
        one_column = len(self.names) == 1
        if isinstance(values, np.ndarray):
            return values if values.ndim >= 2 else values.reshape((-1, 1) if one_column else (1, -1))
        return [row if isinstance(row, list | dict) else [row] for row in values] if one_column else values

    def rows(self, fields: Any, inputs: list[Any] | dict[str, Any] | Array) -> DecodedRequest:
        """Decode the rows of a request to predict or to project."""
        batch = self._decoder.array(inputs) if isinstance(inputs, np.ndarray) else self._decoder.rows(inputs)
        request = self.request(fields, batch)
        rows: Any = [inputs] if isinstance(inputs, dict) else inputs
        if "reconstruct" in request.options and not isinstance(rows[0], dict):
            request.row_shape = np.array(rows[0], object).shape
        if self._fills_holes and len(rows) == 1 and isinstance(rows[0], dict) and "b64" in rows[0]:
            request.picture = SentPicture(picture_bytes(rows[0]["b64"]), self.limits)
        if fields.keep:
            names = self.names_to_keep(fields.keep)
            request.kept = {name: self._column("keep", name, rows, batch) for name in names}
        if id_column := fields.__dict__.get("id"):
            request.ids = self.ids(id_column, self._column("id", id_column, rows, batch))
        if request.reasons and not isinstance(rows, np.ndarray):
            named = [
                row if isinstance(row, dict) else dict(zip(self.names, _cells(row), strict=False))
                for row in rows
            ]
            request.booleans = {name: [row.get(name) for row in named] for name in self._booleans}
        return request

    def from_table(self, table: Batch) -> Batch:
        """The graph's inputs, from rows that are laid out as the signature says."""
        return table

    def to_table(self, batch: Batch) -> Batch:
        """The reverse of `from_table`."""
        return batch

    def tensors(self, fields: RequestOptions, tensors: Batch) -> DecodedRequest:
        """Decode a request that sends each of `tensor_names`."""
        raise NotImplementedError

    def request(self, fields: RequestOptions, batch: Batch) -> DecodedRequest:
        """The request for the graph's own inputs, with what its fields ask for."""
        values = fields.__dict__
        request = DecodedRequest(batch, frozenset(filter(values.get, OUTPUT_OPTIONS)))
        if "coverage" in request.options:
            request.allowed_miss = self._calibration().limit(values["coverage"])
        if values.get("costs") is not None:
            request.costs = self.costs(values["costs"])
        if "explain" in request.options:
            request.reasons = values["explain"]
        return request

    def costs(self, named: dict[str, float] | None) -> Costs:
        """A call's `costs` in the order of the classes or, if it gave none, the version's own."""
        if named is None:
            return self.manifest.class_costs
        if self.manifest.task != "classification" or not self.manifest.classes:
            raise Invalid("`costs` is for classifiers. Leave it out.", code="unsupported_operation")
        check_class_names(named, self.manifest.classes, "costs")
        return for_each_class(named, self.manifest.classes)

    def _calibration(self) -> Calibration:
        if calibration := self.manifest.calibration:
            return calibration
        if not self.manifest.lineage and not self.manifest.metrics.test:
            raise Invalid(
                "`coverage` needs test rows. Import the model with a `reference` dataset and its `target`.",
                code="unsupported_operation",
            )
        if self.manifest.imported or self.manifest.task not in ("classification", "regression"):
            raise Invalid(
                "`coverage` is for regressions, and classifiers that give probabilities. Leave it out.",
                code="unsupported_operation",
            )
        raise Invalid(
            "`coverage` needs test rows, and this version kept none. Train with a `test_size`.",
            code="too_few_test_rows",
        )

    def files(self, fields: Any, sources: Sequence[Source]) -> DecodedRequest:
        """Decode a request whose rows come as files."""
        from modelkiln.models.data.read import read_inputs  # polars and Pillow: in a helper process alone

        options, wanted, warnings = read_options(fields), self.written_columns(fields), list[Notice]()
        table, kept = read_inputs(
            sources, self._signature, self.limits, options=options, keep=wanted, warnings=warnings
        )
        request = self.table(fields, table, kept)
        request.warnings = warnings
        if self._fills_holes and count_rows(table) == 1:
            from modelkiln.models.data.images.files import is_picture

            sent = SentPicture(sources[0].read_bytes(), self.limits)
            request.picture = sent if is_picture(sent) else None
        return request

    def written_columns(self, fields: Any) -> list[str]:
        """The columns of a file that a request needs as they were written."""
        id_column = fields.__dict__.get("id")
        names = self.names_to_keep(fields.keep or []) + ([id_column] if id_column else [])
        if fields.__dict__.get("explain") and not self._signature.unnamed:
            names += self._booleans
        return list(dict.fromkeys(names))

    def table(self, fields: Any, table: Batch, kept: dict[str, list[Any]]) -> DecodedRequest:
        """The request for a file's decoded rows, and its `written_columns`."""
        request, id_column = self.request(fields, self.from_table(table)), fields.__dict__.get("id")
        request.kept = {name: kept[name] for name in self.names_to_keep(fields.keep or [])} or None
        request.booleans = {name: kept[name] for name in self._booleans if name in kept}
        if id_column:
            request.ids = self.ids(id_column, kept[id_column])
        return request

    def noise_values(self, request: SampleOptions) -> int:
        """How many random numbers a request needs. One that is past a limit is refused."""
        sampler = self.manifest.sampler
        assert sampler is not None
        if request.n > self.limits.max_samples:
            raise TooLarge(
                f"`n` is over the limit of {self.limits.max_samples:,} samples a call (the `max_samples` "
                "setting). Ask again with other seeds for more."
            )
        most = self.limits.max_answer_values // self._signature.kind.row_size
        if request.n > most:
            raise TooLarge(
                "The answer would be past the limit of the `max_answer_values` setting. Ask for at most "
                f"{most:,} samples at a time."
            )
        return request.n * sampler.noise

    def noise(self, request: SampleOptions) -> DecodedRequest:
        """Draw the noise and the labels for a request to sample."""
        sampler = self.manifest.sampler
        assert sampler is not None
        check_decoded_size(4 * self.noise_values(request), self.limits)
        seed = secrets.randbits(32) if request.seed is None else request.seed
        # A stream each, so that a sample is the same however many follow it.
        for_noise, for_labels = np.random.default_rng(seed).spawn(2)
        batch: Batch = {NOISE: for_noise.standard_normal((request.n, sampler.noise), np.float32)}
        if request.label is not None:
            batch[LABEL] = np.full(request.n, self._class_index(request.label))
        elif shares := sampler.class_shares:
            batch[LABEL] = for_labels.choice(len(shares), request.n, p=np.divide(shares, math.fsum(shares)))
        return DecodedRequest(batch, seed=seed, label_given=request.label is not None)

    def _class_index(self, label: Label) -> int:
        classes = self.manifest.classes
        if not classes:
            raise Invalid("`label`: this model is not conditional. Leave it out, or train with a `target`.")
        spellings = list(map(spell, classes))
        if spell(label) not in spellings:
            cure = did_you_mean(spell(label), spellings) or f" The classes are {listing(classes, 20)}."
            raise Invalid(f"`label`: there is no class {quote(label)}.{cure}", code="unknown_label")
        return spellings.index(spell(label))

    def names_to_keep(self, keep: list[str]) -> list[str]:
        """Commas separate names, except in the name of a training column."""
        known = self._signature.reading.columns
        names = (name.strip() for text in keep for name in ([text] if text in known else text.split(",")))
        return list(dict.fromkeys(names))

    def ids(self, column: str, cells: list[Any]) -> list[str]:
        """The cells of the column that a request names as its `id`."""
        require_recordable(self.manifest, "`id`")
        return read_ids(cells, column)

    def _column(self, field: str, name: str, rows: Any, batch: Batch) -> list[Any]:
        """The values of the column that a field names, as the caller sent them."""
        if isinstance(rows, np.ndarray):
            rows = rows.reshape(count_rows(batch), -1).tolist() if self.names else [[]]
        values = []
        for index, row in enumerate(rows):
            cells = row if isinstance(row, dict) else dict(zip(self.names, _cells(row), strict=False))
            if name not in cells:
                message = f"`{field}` names it, but the row has no such column.{did_you_mean(name, cells)}"
                raise invalid_rows([Fault(row=index, column=name, message=message)])
            values.append(cells[name])
        return values


class ImportedReader(Reader):
    """Decodes the requests for a graph that was made elsewhere, into the graph's own inputs."""

    def _decoder_and_checker(self) -> tuple[ImportedRows, ImportedRows]:
        assert self.manifest.imported is not None
        self._rows = ImportedRows(self.manifest.imported, self._signature)
        self.tensor_names = self._rows.names
        return self._rows, self._rows

    def takes_block(self, values: Array) -> bool:
        return self._rows.takes_block(values)

    def as_rows(self, values: list[Any] | Array) -> list[Any] | Array:
        return values

    def from_table(self, table: Batch) -> Batch:
        return self._rows.table(table) if self.names else table

    def to_table(self, batch: Batch) -> Batch:
        return self._rows.columns(batch)

    def tensors(self, fields: RequestOptions, tensors: Batch) -> DecodedRequest:
        return self.request(fields, self._rows.tensors(tensors))

    def files(self, fields: Any, sources: Sequence[Source]) -> DecodedRequest:
        if not self.names:
            return self.rows(fields, self._rows.npy_file(sources, self.limits))
        return super().files(fields, sources)


def make_reader(manifest: Manifest, limits: Limits) -> Reader:
    return ImportedReader(manifest, limits) if manifest.imported else Reader(manifest, limits)


def _cells(row: Any) -> list[Any]:
    return row if isinstance(row, list) else [row]
