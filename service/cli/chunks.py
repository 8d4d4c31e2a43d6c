"""Scores files that are too large for one request.

A file cannot be cut as bytes: its encoding, header, closing totals and decimal mark show only in the whole.
So it is decoded here, by the code that the server would use, and the chunks are rows of plain values.
"""

import contextlib
import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson
import psutil
from numpy.lib.format import MAGIC_PREFIX

from modelkiln.client import Client, Refused
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import STRINGS, Input, Signature
from modelkiln.models.common.errors import KilnError, Notice
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import CSV, JSON, Array, Batch, count_rows, take_rows
from modelkiln.models.data.formats.npy_idx import load_npy
from modelkiln.models.data.inputs.json import reader_for
from modelkiln.models.data.read import read_inputs
from modelkiln.models.data.values.cells import BadCell
from modelkiln.models.inference.encoding import csv_cell
from modelkiln.models.monitoring.drift_window import WINDOW_ROWS
from modelkiln.models.monitoring.input_warnings import InputChecker
from modelkiln.service.cli import terminal

CHUNK_VALUES = 250_000
MAX_STRAYS = 100  # as many as a version remembers of one column
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TENSOR = "tensor"
SHARED_FIELDS = ("model", "version", "targets", "classes", "warnings")


class ChunkedInput:
    """Files that `read` decodes, and whose answer `csv` or `json` then fetches chunk by chunk."""

    def __init__(
        self, client: Client, operation: str, model: str, options: dict[str, Any], max_rows: int | None
    ) -> None:
        self._version = version = client.version(model)
        # By its number, so that an alias that moves meanwhile cannot mix two versions' answers.
        self._model = f"{version['model']}:{version['version']}"
        self._signature = Signature.model_validate(version["signature"])
        self._client, self._operation, self._max_rows = client, operation, max_rows
        self._options = {name: value for name, value in options.items() if name != "keep"}
        known = self._signature.reading.columns
        names = (
            name
            for text in options.get("keep", [])
            for name in ([text] if text in known else text.split(","))
        )
        self._keep = list(dict.fromkeys(map(str.strip, names)))
        self._batch: Batch = {}
        self._kept: dict[str, list[Any]] = {}
        self._warnings: list[dict[str, Any]] = []
        self._imported = version["lineage"] is None
        self._withheld = version.get("withheld", False)
        """Whether the signature lacks the training file's stray words and rare categories."""

    def read(self, paths: list[Path], reading: dict[str, Any]) -> bool:
        """Decode the files. Return False if the model's input cannot be cut into chunks of rows."""
        if self._version["details"].get("independent_rows") is False:
            return False
        # What the model cannot do is refused now, not after minutes of reading.
        example = self._version["example"]
        if example is not None:  # a large tensor has none
            unmonitored: dict[str, Any] = self._options | {"monitor": False}
            self._client.ask(self._operation, self._model, [example], **unmonitored)
        memory = psutil.virtual_memory().total
        limits = Limits(max_unpacked_bytes=memory, max_archive_members=memory)
        try:
            with terminal.progress() as advance:
                advance(0, "reading", "")
                if not (self._signature.inputs or self._signature.image):
                    return self._read_tensor(paths, limits)
                options, warnings = ReadOptions.parse(reading), list[Notice]()
                self._batch, self._kept = self._decode(paths, limits, options, warnings)
        except KilnError as error:
            faults: Any = [fault.model_dump() for fault in error.faults]
            raise Refused(error.detail, httpx.codes.UNPROCESSABLE_ENTITY, error.code, faults) from None
        # Found here, since the server would number the rows of each chunk from 0. It names no rows for an
        # imported graph, and it alone knows what was withheld.
        if not (self._imported or self._withheld):
            warnings += InputChecker(self._signature).check(self._batch)
        self._warnings = [warning.model_dump() for warning in warnings]
        return True

    def _decode(
        self, paths: list[Path], limits: Limits, options: ReadOptions, warnings: list[Notice]
    ) -> tuple[Batch, dict[str, list[Any]]]:
        while True:
            try:
                warnings.clear()
                return read_inputs(
                    paths, self._signature, limits, options=options, keep=self._keep, warnings=warnings
                )
            except KilnError as error:
                may_be_strays = self._withheld and not self._imported and error.code == "invalid_rows"
                faulty = {fault.column for fault in error.faults}
                if not (may_be_strays and self._learn_strays(paths, limits, options, faulty)):
                    raise

    def _learn_strays(
        self, paths: list[Path], limits: Limits, options: ReadOptions, faulty: set[str | None]
    ) -> bool:
        """Ask the server about the words in these columns. Return whether it reads any more as missing."""
        signature, learned = self._signature, {}
        as_text = [Input(name=column.name, type="text", unused=column.unused) for column in signature.inputs]
        plain = Signature(inputs=as_text, unnamed=signature.unnamed, reading=signature.reading)
        cells = read_inputs(paths, plain, limits, options=options, keep=self._keep)[0].get(STRINGS)
        for position, column in enumerate(signature.inputs):
            if column.name in faulty and cells is not None:
                words = _unreadable(dict.fromkeys(cells[:, position].tolist()), column, signature)
                if strays := [
                    word for word in islice(words, MAX_STRAYS) if self._server_accepts(column, word)
                ]:
                    learned[column.name] = signature.reading.strays.get(column.name, []) + strays
        reading = signature.reading.model_copy(update={"strays": signature.reading.strays | learned})
        self._signature = signature.model_copy(update={"reading": reading})
        return bool(learned)

    def _server_accepts(self, column: Input, cell: str) -> bool:
        try:
            self._client.ask(
                self._operation, self._model, [self._version["example"] | {column.name: cell}], monitor=False
            )
        except Refused as error:
            if error.code != "invalid_rows":
                raise
            return False
        return True

    def _read_tensor(self, paths: list[Path], limits: Limits) -> bool:
        """Read the one npy file of an imported graph that takes no table. Return whether it is one."""
        if len(paths) > 1 or self._keep:
            return False
        content = paths[0].read_bytes()
        if not content.startswith(MAGIC_PREFIX):
            return False
        values = load_npy(content, limits)
        self._batch = {TENSOR: values}
        return values.size > 0 and values.ndim == 1 + len(self._version["inputs"][0]["shape"])

    def csv(self) -> Iterator[bytes]:
        for rows, reply in self._replies(CSV):
            self._add_warnings(orjson.loads(reply.headers["modelkiln-warnings"]), rows)
            csv.field_size_limit(len(reply.content))
            titles, *answers = csv.reader(io.StringIO(reply.text, newline=""))
            text = io.StringIO()
            writer = csv.writer(text)
            if rows.start == 0:
                writer.writerow([*map(csv_cell, self._kept), *titles])
            kept = (map(csv_cell, column[rows]) for column in self._kept.values())
            writer.writerows([*front, *answer] for *front, answer in zip(*kept, answers, strict=True))
            yield text.getvalue().encode()
        terminal.warn(self._warnings)

    def json(self) -> Iterator[bytes]:
        whole: dict[str, Any] = {"kept": self._kept} if self._kept else {}
        for rows, reply in self._replies(JSON):
            answer = orjson.loads(reply.content)
            self._add_warnings(answer["warnings"], rows)
            _extend(whole, {field: value for field, value in answer.items() if field not in SHARED_FIELDS})
        shared = {field: answer[field] for field in SHARED_FIELDS if field in answer}
        yield orjson.dumps(
            shared | whole | {"warnings": self._warnings},
            default=lambda items: orjson.Fragment(b"[%b]" % items[:-1]),
        )

    def _add_warnings(self, warnings: list[dict[str, Any]], rows: slice) -> None:
        """Keep the first of the server's warnings of each kind, for each column."""
        seen = {(warning["code"], warning.get("column")) for warning in self._warnings}
        offset = f"Counting from row {rows.start}: " if rows.start and not self._imported else ""
        self._warnings += [
            warning | {"message": offset + warning["message"]}
            for warning in warnings
            if (warning["code"], warning.get("column")) not in seen
        ]

    def _replies(self, media: str) -> Iterator[tuple[slice, httpx.Response]]:
        """Send the rows in order, and halve the chunks whenever the server finds one too large."""
        total, start = count_rows(self._batch), 0
        size = self._max_rows or max(1, CHUNK_VALUES // sum(part[0].size for part in self._batch.values()))
        with terminal.progress() as advance:
            while start < total:
                advance(start / total, "scoring", f"{start:,} of {total:,} rows")
                rows = slice(start, min(start + size, total))
                inputs = self._inputs(take_rows(self._batch, rows))
                try:
                    reply = self._client.ask(
                        self._operation, self._model, inputs, accept=media, **self._options
                    )
                except Refused as error:
                    size = (rows.stop - start) // 2
                    if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or not size:
                        raise
                    continue
                yield rows, reply
                start = rows.stop
        if total > max(size, WINDOW_ROWS) and self._options.get("monitor", True) and not self._imported:
            # Drift is judged on the latest rows, and those of a sorted file are not like the whole.
            drawn = np.random.default_rng(0).choice(total, WINDOW_ROWS, replace=False)
            for start in range(0, WINDOW_ROWS, size):
                inputs = self._inputs(take_rows(self._batch, drawn[start : start + size]))
                with contextlib.suppress(Refused):  # every row has its answer already
                    self._client.ask(self._operation, self._model, inputs)

    def _inputs(self, batch: Batch) -> Any:
        """A chunk in the form in which the client sends it."""
        if TENSOR in batch:
            return batch[TENSOR]
        kind = self._signature.kind
        # Reconstructions come shaped like the inputs, and a table's are objects.
        as_objects = "reconstruct" in self._options
        if kind.is_image or (kind.array_shapes and not as_objects):
            return batch[kind.numeric_input].reshape(-1, *kind.shown_shape)
        rows = kind.to_rows(batch, self._cells)
        # A file's cells are trimmed, and an imported graph's categories may not have been. The server matches
        # the two only in a file.
        if self._imported and any(column.categories is not None for column in self._signature.inputs):
            return orjson.dumps(rows)
        return rows if as_objects else [list(row.values()) for row in rows]

    def _cells(self, column: Input, array: Array) -> list[Any]:
        """Values that the server reads back as they are, whatever the training file's conventions."""
        values: list[Any] = array.tolist()
        if column.type == "boolean":
            return [None if value != value else bool(value) for value in values]
        if column.type == "datetime":
            clock = column.name in self._signature.reading.times
            moments = (None if value != value else EPOCH + timedelta(seconds=value) for value in values)
            return [
                moment and (moment.time() if clock and moment.date() == EPOCH.date() else moment)
                for moment in moments
            ]
        if column.type == "number":
            return [None if value != value else value for value in values]
        return values


def _unreadable(cells: Iterable[str], column: Input, signature: Signature) -> Iterator[str]:
    read = reader_for(column, signature.reading).read
    for cell in cells:
        try:
            read(cell)
        except BadCell:
            yield cell


def _extend(whole: dict[str, Any], chunk: dict[str, Any]) -> None:
    """Add each field's rows as JSON text, which takes a fraction of the memory of their objects."""
    for field, rows in chunk.items():
        if isinstance(rows, dict):
            _extend(whole.setdefault(field, {}), rows)
        else:
            whole.setdefault(field, bytearray()).extend(orjson.dumps(rows)[1:-1] + b",")
