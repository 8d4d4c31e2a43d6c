"""Arrays as datasets: two axes are a table, and three or four are images."""

import zipfile

import numpy as np

from modelkiln.models.common.errors import Invalid, Notice, listing
from modelkiln.models.common.types import Array
from modelkiln.models.data.formats.archives import open_member
from modelkiln.models.data.formats.npy_idx import read_npy
from modelkiln.models.data.images.pixels import as_float32, images_from_array
from modelkiln.models.data.raw.column_names import header_names, positional_names
from modelkiln.models.data.raw.limits import check_decoded_size, check_width, too_many_pixels
from modelkiln.models.data.raw.table import RawColumn, RawData, ReadContext, label_names

_INPUTS, _LABELS = ("x", "X", "images"), ("y", "Y", "labels")
_CHANNELS = (1, 3, 4)


def read_npz(archive: zipfile.ZipFile, context: ReadContext) -> RawData:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    x = next((name for name in (members if len(members) == 1 else _INPUTS) if name in members), None)
    y = next((name for name in _LABELS if name in members and name != x), None)
    if x is None:
        raise Invalid(
            f"The npz file holds {listing(members)}. Name the inputs `x` and any labels `y`, as in "
            "numpy.savez(file, x=..., y=...)."
        )

    def load(name: str) -> Array:
        with open_member(archive, members[name]) as stream:
            return read_npy(stream, members[name].file_size, context.limits)

    data = from_array(load(x), context)
    if y is not None:
        add_labels(data, _label_columns(load(y), context))
    if others := [name for name in members if name not in (x, y)]:
        message = f"Only `x` and `y` are read from an npz file, so {listing(others)} went unused."
        data.warnings.append(Notice(code="unused_arrays", message=message))
    return data


def from_array(values: Array, context: ReadContext) -> RawData:
    signature = context.signature
    if signature and signature.image and values.dtype.kind in "biuf":
        check_decoded_size(4 * values.size, context.limits)
        return RawData([], images_from_array(values, signature.image, signature.reading.image_size))
    if values.ndim in (3, 4) and values.dtype.kind in "biuf":
        return RawData([], _images(values, context))
    if values.dtype.names and values.ndim == 1 and all(values[name].ndim == 1 for name in values.dtype.names):
        names, warnings = header_names(values.dtype.names, context)
        fields = [values[field] for field in values.dtype.names]
        return RawData(list(map(RawColumn.from_array, names, fields)), warnings=warnings)
    if values.ndim not in (1, 2):
        raise Invalid(
            f"An array of shape {values.shape} and dtype {values.dtype} cannot be read. Send a table as "
            "(rows, columns), or images as numbers of shape (n, height, width[, channels]).",
            code="wrong_shape",
        )
    if values.ndim == 1:
        values = values[None] if len(values) == len(context.inputs) else values[:, None]
    check_width(values.shape[1], context.limits)
    check_decoded_size(8 * values.size, context.limits)
    names = positional_names(values.shape[1], context)
    return RawData(list(map(RawColumn.from_array, names, values.T)), headed=False, is_array=True)


def _label_columns(labels: Array, context: ReadContext) -> list[RawColumn]:
    """One column for labels of shape (n,), and one for each of several targets, (n, k)."""
    if labels.ndim == 0 or (labels.ndim > 2 and labels.size != len(labels)):
        raise Invalid(
            f"The labels have shape {labels.shape}. Send one for each row, or (rows, targets) for several "
            "numbers.",
            code="wrong_shape",
        )
    matrix = labels.reshape(len(labels), -1)
    check_width(matrix.shape[1], context.limits)
    check_decoded_size(8 * matrix.size, context.limits)
    return list(map(RawColumn.from_array, label_names(matrix.shape[1]), matrix.T))


def add_labels(data: RawData, labels: list[RawColumn]) -> None:
    count, names = len(labels[0].values), [column.name for column in labels]
    if count != data.rows:
        kind = "rows" if data.images is None else "images"
        raise Invalid(
            f"There are {data.rows:,} {kind} but {count:,} labels. Send one label for each.",
            code="wrong_shape",
        )
    if len(labels) > 1 and _are_one_hot(labels):
        message = f"The {len(labels)} labels of each row are one-hot. For classes, send their argmax."
        raise Invalid(message, code="wrong_shape")
    data.columns = [column for column in data.columns if column.name not in names] + labels
    data.label = names if len(names) > 1 else names[0]


def _are_one_hot(labels: list[RawColumn]) -> bool:
    ones = np.zeros(len(labels[0].values), int)
    for column in labels:
        cells, positions = column.distinct()
        if not all(cell in (0, 1) for cell in cells):
            return False
        ones += np.array(cells, int)[positions]
    return bool((ones == 1).all())


def _images(values: Array, context: ReadContext) -> Array:
    if values.ndim == 3:
        values = values[..., None]
    elif values.shape[3] not in _CHANNELS and values.shape[1] in _CHANNELS:
        values = values.transpose(0, 2, 3, 1)  # PyTorch puts the channels first
    if values.shape[3] not in _CHANNELS:
        raise Invalid(
            f"Images of shape {values.shape[1:]} cannot be read. Send (n, height, width, channels) with 1, 3 "
            "or 4 channels.",
            code="wrong_shape",
        )
    if values.shape[1] * values.shape[2] > context.limits.max_image_pixels:
        raise too_many_pixels(context.limits)
    if values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 255:
        return np.ascontiguousarray(values, np.uint8)
    check_decoded_size(4 * values.size, context.limits)
    return as_float32(values)
