"""A request becomes the work to run: a batch of the graph's inputs, and what the answer is to hold."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from modelkiln.models.artifact.conformal import Calibration
from modelkiln.models.artifact.manifest import LABEL, NOISE, Manifest
from modelkiln.models.artifact.signature import IMAGES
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
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch, Label, count_rows
from modelkiln.models.data.images.pixels import image_shapes
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.source import Source
from modelkiln.models.imported.rows import ImportedRows
from modelkiln.models.monitoring.input_warnings import InputChecker
from modelkiln.service.inference.schemas import Question, SampleRequest
from modelkiln.service.processes.dataset_upload import read_options

FEW_PIXELS, FLOAT32_MAX = 65_536, float(np.finfo(np.float32).max)


@dataclass(slots=True)
class DecodedRequest:
    """A valid request, with its rows decoded."""

    batch: Batch
    scores: bool = False
    reconstruct: bool = False
    allowed_miss: float | None = None
    """For the `coverage` that was asked for."""
    row_shape: tuple[int, ...] | None = None
    """The shape of the caller's rows, if they were lists."""
    kept: dict[str, list[Any]] | None = None
    seed: int | None = None
    label_given: bool = False
    """Whether the caller named the class to sample."""
    warnings: list[Notice] | None = None
    skipped: tuple[Notice, ...] = ()
    """The warnings that arose in decoding, such as about what its files held besides rows."""
    writer: Callable[[Any], tuple[bytes, list[tuple[bytes, bytes]]]] | None = None
    """From the result to the answer's body and headers, for a request in another protocol."""

    def size(self) -> int:
        """The bytes of its rows. Each text counts in full: a run or an answer copies even a repeated one."""
        size = sum(values.nbytes for values in self.batch.values())
        cells = [values.flat for values in self.batch.values() if values.dtype.hasobject]
        texts = (cell for cell in chain(*cells, *(self.kept or {}).values()) if isinstance(cell, str))
        return size + sum(map(len, texts)) + 8 * sum(map(len, (self.kept or {}).values()))


class Reader:
    """Reads the requests for one version."""

    def __init__(self, manifest: Manifest, limits: Limits) -> None:
        self.manifest, self.limits = manifest, limits
        self._signature = signature = manifest.signature
        self.foreign = foreign = ImportedRows(manifest.imported, signature) if manifest.imported else None
        self._decoder = foreign or RowDecoder(signature, limits)
        self.names = [column.name for column in signature.inputs]
        self.all_numbers = all(column.type == "number" for column in signature.inputs)
        self.cautions = foreign or InputChecker(signature)
        self._block_rows: set[tuple[int, ...]] = set()
        if signature.image:
            self._block_rows = image_shapes(signature.image)
        elif self.all_numbers:
            self._block_rows = {(len(signature.inputs),)}

    def takes_block(self, values: Array) -> bool:
        """Whether JSON lists mean the same to this model once they are an array of floats.

        They do not where a number is a category's code, or in the shapes that only an npy array may have.
        """
        return self.foreign.takes_block(values) if self.foreign else values.shape[1:] in self._block_rows

    def is_slow(self, inputs: Any, large: bool) -> bool:
        """Whether decoding would hold the event loop for long: picture files, or much of it cell by cell."""
        if isinstance(inputs, np.ndarray):
            return large and not self.all_numbers
        if self._signature.image is None:
            return False
        rows = inputs if isinstance(inputs, list) else [inputs]
        return any(isinstance(row, dict) and "b64" in row for row in rows)

    def rows(self, request: Any, inputs: list[Any] | dict[str, Any] | Array) -> DecodedRequest:
        """For a request to predict or to project."""
        is_array = isinstance(inputs, np.ndarray)
        batch = self._array(inputs) if isinstance(inputs, np.ndarray) else self._decoder.rows(inputs)
        work = self.work(request, batch)
        rows: Any = [inputs] if isinstance(inputs, dict) else inputs
        if work.reconstruct and (is_array or isinstance(rows[0], list)):
            work.row_shape = np.array(rows[0], object).shape
        if request.keep:
            work.kept = {name: self._kept(name, rows, batch) for name in self._names_to_keep(request.keep)}
        return work

    def work(self, request: Question, batch: Batch) -> DecodedRequest:
        fields = request.__dict__
        work = DecodedRequest(batch, fields.get("scores", False), fields.get("reconstruct", False))
        if coverage := fields.get("coverage"):
            work.allowed_miss = self._calibration().limit(coverage)
        return work

    def _calibration(self) -> Calibration:
        if calibration := self.manifest.calibration:
            return calibration
        if self.foreign or self.manifest.task not in ("classification", "regression"):
            raise Invalid(
                "`coverage` is for the classifiers and regressions that modelkiln trained. Leave it out.",
                code="unsupported_operation",
            )
        raise Invalid(
            "`coverage` needs test rows, and this version kept none. Train with a `test_size`.",
            code="too_few_test_rows",
        )

    def _array(self, values: Array) -> Batch:
        """The decoder's checks, row by row, take as long as a LeNet does. One test clears most images."""
        image = self._signature.image
        if (
            image
            and values.dtype == np.float64
            and 0 < values.size <= FEW_PIXELS
            and values.shape[1:] == image.shown_shape
            and np.abs(values).max() < FLOAT32_MAX
        ):
            return {IMAGES: values.astype(np.float32, order="C").reshape(-1, *image.shape)}
        return self._decoder.array(values)

    def files(self, request: Any, paths: Sequence[Source]) -> DecodedRequest:
        from modelkiln.models.data.read import read_inputs  # polars and Pillow: in a helper process alone

        if self.foreign and not self._signature.inputs:
            return self.rows(request, self.foreign.npy_file(paths, self.limits))
        options = read_options(request)
        keep = self._names_to_keep(request.keep or [])
        skipped: list[Notice] = []
        batch, kept = read_inputs(
            paths, self._signature, self.limits, options=options, keep=keep, warnings=skipped
        )
        work = self.work(request, self.foreign.table(batch) if self.foreign else batch)
        work.kept, work.warnings, work.skipped = kept or None, skipped, tuple(skipped)
        return work

    def noise_values(self, request: SampleRequest) -> int:
        """How many random numbers a request needs. One that is past a limit is refused."""
        sampler, image = self.manifest.sampler, self._signature.image
        assert sampler is not None
        if request.n > self.limits.max_samples:
            raise TooLarge(
                f"`n` is over the limit of {self.limits.max_samples:,} samples a call (the `max_samples` "
                "setting). Ask again with other seeds for more."
            )
        most = self.limits.max_answer_values // (math.prod(image.shape) if image else len(self.names))
        if request.n > most:
            raise TooLarge(
                "The answer would be past the limit of the `max_answer_values` setting. Ask for at most "
                f"{most:,} samples at a time."
            )
        return request.n * sampler.noise

    def noise(self, request: SampleRequest) -> DecodedRequest:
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
        if not (classes := self.manifest.classes):
            raise Invalid("`label`: this model is not conditional. Leave it out, or train with a `target`.")
        spellings = list(map(spell, classes))
        if spell(label) not in spellings:
            cure = did_you_mean(spell(label), spellings) or f" The classes are {listing(classes, 20)}."
            raise Invalid(f"`label`: there is no class {quote(label)}.{cure}", code="unknown_label")
        return spellings.index(spell(label))

    def _names_to_keep(self, keep: list[str]) -> list[str]:
        """Commas separate names, except in the name of a training column."""
        known = self._signature.reading.columns
        names = (name.strip() for text in keep for name in ([text] if text in known else text.split(",")))
        return list(dict.fromkeys(names))

    def _kept(self, name: str, rows: Any, batch: Batch) -> list[Any]:
        if isinstance(rows, np.ndarray):
            rows = rows.reshape(count_rows(batch), -1).tolist() if self.names else [[]]
        values = []
        for index, row in enumerate(rows):
            cells = row if isinstance(row, dict) else dict(zip(self.names, _cells(row), strict=False))
            if name not in cells:
                message = f"`keep` names it, but the row has no such column.{did_you_mean(name, cells)}"
                raise invalid_rows([Fault(row=index, column=name, message=message)])
            values.append(cells[name])
        return values


def _cells(row: Any) -> list[Any]:
    return row if isinstance(row, list) else [row]


def spell(label: Label) -> str:
    """A label as a query or a CSV file writes it."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
