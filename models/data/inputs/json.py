"""The `inputs` of a request as a graph's inputs. This is on the path of every prediction."""

from collections.abc import Callable, Collection, Sequence
from operator import getitem, itemgetter
from typing import Any

import numpy as np

from modelkiln.models.artifact.read_options import Notation, Reading
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import (
    MAX_FAULTS,
    Fault,
    Invalid,
    did_you_mean,
    invalid_rows,
    listing,
    quote,
)
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.inputs.json_images import ImageRows
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.values.cells import TRUTH, BadCell, CellReader, blank_out

_PLAIN_OR_NULL = frozenset({int, float, type(None)})
Picker = Callable[[Any], Sequence[Any]]


def reader_for(column: Input, reading: Reading) -> CellReader:
    """A reader for values that come with no file around them, set as for the training file's column."""
    return CellReader(
        column.type,
        reading.options.missing + reading.strays.get(column.name, []),
        decimal=reading.decimals.get(column.name, reading.decimal),
        plain_points=reading.decimals.get(column.name) != ",",
        day_first=reading.day_first.get(column.name, reading.options.day_first),
        time_of_day=column.name in reading.times,
        categories=column.categories or (),
        notation=reading.notations.get(column.name, Notation()),
        unused=column.unused,
    )


class _Lookup(dict[object, float | str]):
    """A column's usual values, read ahead of time. Any other is read when asked for, and not kept."""

    def __init__(self, reader: CellReader) -> None:
        usual = (True, False, *TRUTH) if reader.type == "boolean" else reader.categories
        super().__init__({value: reader.read(value) for value in (*usual, None)})
        self._read = reader.read

    def __missing__(self, value: object) -> float | str:
        return self._read(value)


class RowDecoder:
    """Turns a request's rows into a batch, for either kind of input."""

    def __init__(self, signature: Signature, limits: Limits) -> None:
        self._decoder = ImageRows(signature, limits) if signature.image else TableRows(signature)

    def rows(self, inputs: list[Any] | dict[str, Any]) -> Batch:
        rows = [inputs] if isinstance(inputs, dict) else inputs
        if not isinstance(rows, list) or not rows:
            raise Invalid("`inputs` has no rows. Send a list of rows, or one object.", code="no_rows")
        return self._decoder.rows(rows)

    def array(self, values: Array) -> Batch:
        """What `rows` gives for the same numbers as lists, so the first axis always counts the rows."""
        if values.dtype.kind not in "biuf":
            message = f"The array has dtype {values.dtype}. Send numbers, or send the rows as JSON or CSV."
            raise Invalid(message)
        if values.size == 0:
            raise Invalid("The array has no rows. Send at least one.", code="no_rows")
        return self._decoder.array(values)


class TableRows:
    """Decodes rows for a model of a table."""

    def __init__(self, signature: Signature) -> None:
        self._names = signature.kind.column_names
        self._readers = {column.name: reader_for(column, signature.reading) for column in signature.inputs}
        self._numbers = [column.name for column in signature.numbers]
        self._strings = [column.name for column in signature.strings]
        reading = signature.reading
        self._missing = CellReader("number", reading.options.missing, reading.decimal).missing_numbers
        unused = {column.name for column in signature.inputs if column.unused}
        position = {name: at for at, name in enumerate(self._names)}
        self._pickers: dict[type, list[Picker]] = {
            dict: [_picker(names, unused) for names in (self._numbers, self._strings)],
            list: [_picker([position[name] for name in names]) for names in (self._numbers, self._strings)],
        }
        self._categories = [_Lookup(self._readers[name]) for name in self._strings]
        self._dates_and_booleans = [
            (at, _Lookup(self._readers[column.name]))
            for at, column in enumerate(signature.numbers)
            if column.type != "number" or column.unused
        ]

    def rows(self, rows: list[Any]) -> Batch:
        try:
            return self._decode_plain(rows)
        except (LookupError, TypeError, BadCell, OverflowError):
            return self._decode_any(rows)

    def array(self, values: Array) -> Batch:
        width = len(self._names)
        if values.shape[1:] != (width,):
            raise Invalid(
                f"The array has shape {values.shape}, but the model takes rows of {width} values: "
                f"{listing(self._names)}. Send shape (n, {width}).",
                code="wrong_shape",
            )
        too_wide = values.dtype.itemsize > 8
        if self._strings or self._dates_and_booleans or too_wide or np.count_nonzero(np.isinf(values)):
            return self.rows((values.astype(float) if too_wide else values).tolist())
        return {NUMBERS: blank_out(np.ascontiguousarray(values, np.float64), self._missing)}

    def _decode_plain(self, rows: list[Any]) -> Batch:
        """Decode rows of ordinary values quickly. Raises at anything unusual, without saying what."""
        numbers: list[Any] = []
        strings: list[Any] = []
        width = len(self._names)
        for row in rows:
            pick_numbers, pick_strings = self._pickers[type(row)]
            if type(row) is list and len(row) != width:
                raise IndexError
            start = len(numbers)
            if self._strings:
                strings += map(getitem, self._categories, pick_strings(row))
            numbers += row if type(row) is list and not self._strings else pick_numbers(row)
            for at, lookup in self._dates_and_booleans:
                numbers[start + at] = lookup[numbers[start + at]]
        batch = {}
        if numbers:
            if not _PLAIN_OR_NULL.issuperset(map(type, numbers)):
                raise TypeError
            values = np.array(numbers, np.float64)
            if np.count_nonzero(np.isinf(values)):
                raise TypeError
            if self._missing and any(map(numbers.__contains__, self._missing)):
                raise TypeError
            batch[NUMBERS] = values.reshape(len(rows), -1)
        if strings:
            batch[STRINGS] = np.array(strings, object).reshape(len(rows), -1)
        return batch

    def _decode_any(self, rows: list[Any]) -> Batch:
        """Decode cell by cell, and name each fault."""
        faults: list[Fault] = []
        numbers, strings = [], []
        for index, row in enumerate(rows):
            values = self._row(index, row, faults)
            if len(faults) >= MAX_FAULTS:
                break
            if not faults:
                numbers.append([values[name] for name in self._numbers])
                strings.append([values[name] for name in self._strings])
        if faults:
            raise invalid_rows(faults)
        batch: Batch = {NUMBERS: np.array(numbers, np.float64), STRINGS: np.array(strings, object)}
        return {name: values for name, values in batch.items() if values.size}

    def _row(self, index: int, row: Any, faults: list[Fault]) -> dict[str, float | str]:
        if isinstance(row, list) and len(row) == len(self._names):
            row = dict(zip(self._names, row, strict=True))
        if not isinstance(row, dict):
            found = f"has {len(row)} values" if isinstance(row, list) else f"is the single value {quote(row)}"
            message = (
                f"The row {found}, but the model takes {len(self._names)}. `inputs` is a list of rows, each "
                f"an object or a list in the order {listing(self._names)}."
            )
            faults.append(Fault(row=index, message=message))
            return {}
        if not row.keys() >= self._readers.keys():
            retyped = {folded(key): value for key, value in row.items() if key not in self._readers}
            row = {name: retyped[folded(name)] for name in self._names if folded(name) in retyped} | row
        values = {}
        for name, reader in self._readers.items():
            if len(faults) >= MAX_FAULTS:
                break
            try:
                if name not in row and not reader.unused:
                    hint = did_you_mean(name, [key for key in row if key not in self._readers][:200])
                    hint = hint.replace("Did you mean", "Is it misspelled as")
                    raise BadCell(f"The key is absent. Add it, with null if the value is unknown.{hint}")
                values[name] = reader.read(row.get(name))
            except BadCell as error:
                faults.append(Fault(row=index, column=name, message=str(error)))
        return values


def _picker(keys: Sequence[str] | Sequence[int], optional: Collection[str] = ()) -> Picker:
    if optional:
        return lambda row: [None if key in optional else row[key] for key in keys]
    # `itemgetter` gives a tuple only for two keys or more.
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]
