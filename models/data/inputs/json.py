"""The `inputs` of a request as a graph's inputs. This is on the path of every prediction."""

import base64
import io
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from operator import getitem, itemgetter
from typing import Any

import numpy as np

from modelkiln.models.artifact.read_options import Notation, Reading
from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, Input, Signature
from modelkiln.models.common.errors import (
    MAX_FAULTS,
    Fault,
    Invalid,
    Unreadable,
    did_you_mean,
    invalid_rows,
    listing,
    quote,
)
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.images.pixels import images_from_array, require_image
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.data.raw.limits import check_decoded_size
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
            values = np.fromiter(numbers, np.float64, len(numbers))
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


class ImageRows:
    """Decodes images: nested lists of pixels, pixel columns, or picture files in base64."""

    def __init__(self, signature: Signature, limits: Limits) -> None:
        self._signature, self._limits, self._image = signature, limits, require_image(signature)

    def array(self, values: Array) -> Batch:
        check_decoded_size(4 * values.size, self._limits)
        return {IMAGES: images_from_array(values, self._image, self._signature.reading.image_size)}

    def rows(self, rows: list[Any]) -> Batch:
        check_decoded_size(4 * len(rows) * self._image.row_size, self._limits)
        images, faults = [], []
        for index, row in enumerate(rows):
            try:
                is_file = isinstance(row, dict) and "b64" in row
                images.append(self._picture(row["b64"]) if is_file else self._pixels(row))
            except (BadCell, Unreadable) as error:
                faults.append(Fault(row=index, message=str(error)))
                if len(faults) == MAX_FAULTS:
                    break
        if faults:
            raise invalid_rows(faults)
        return {IMAGES: np.array(images)}

    def _picture(self, text: object) -> Array:
        from modelkiln.models.data.images.files import picture_for

        return picture_for(io.BytesIO(picture_bytes(text)), self._signature, self._limits)

    def _pixels(self, row: Any) -> Array:
        image = self._image
        if isinstance(row, dict) and image.columns:
            if absent := [name for name in image.columns if name not in row]:
                raise BadCell(f"The pixel columns {listing(absent, 3)} are absent. Add them, or send `b64`.")
            row = [row[name] for name in image.columns]
        if isinstance(row, str | dict):
            row = None
        shape: list[int] = []
        level = [row]
        while level and len(shape) < 4:
            if image.holes and len(shape) == 2 and list in map(type, level):  # one null for a colour pixel
                blank = [None] * len(next(pixel for pixel in level if type(pixel) is list))
                level = [blank if pixel is None else pixel for pixel in level]
            if type(level[0]) is not list:
                break
            if set(map(type, level)) != {list} or len(set(map(len, level))) > 1:
                raise BadCell("The image's lists differ in length. Give every row the same number of pixels.")
            shape.append(len(level[0]))
            level = list(chain.from_iterable(level))
        if not {int, float}.issuperset(map(type, level)):
            level = list(map(CellReader("number", plain_points=True).read, level))
        try:
            return np.asarray(self.array(np.array(level, np.float64).reshape(1, *shape))[IMAGES][0])
        except OverflowError:
            raise BadCell("A pixel is too large. Send pixels in the training data's units.") from None
        except Invalid as error:
            if error.faults:
                raise BadCell(error.faults[0].message) from None
        found = f"has shape {tuple(shape)}" if shape else "is not a list of pixels"
        raise BadCell(
            f"The image {found}, but the model takes {image.shown_shape}. `inputs` is a list of images, "
            'each nested lists of that shape or {"b64": ...} holding a picture file of any size.'
        )


def picture_bytes(text: object) -> bytes:
    """The file in a row's `b64`."""
    if not isinstance(text, str):
        raise BadCell("`b64` must be a string: a picture file in base64.")
    encoded = "".join((text.partition(",")[2] if text.startswith("data:") else text).split()).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
    except ValueError:
        raise BadCell("`b64` is not valid base64. Encode the bytes of a picture file.") from None


def _picker(keys: Sequence[str] | Sequence[int], optional: Collection[str] = ()) -> Picker:
    if optional:
        return lambda row: [None if key in optional else row[key] for key in keys]
    # `itemgetter` gives a tuple only for two keys or more.
    return itemgetter(*keys) if len(keys) > 1 else lambda row: [row[key] for key in keys]
