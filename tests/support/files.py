"""Files made in memory, and the decoders called on them as the service calls them."""

import io
import struct
import tempfile
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from PIL import Image

from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.artifact.signature import STRING_TYPES, ImageInput, Input, Signature
from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.read import read_dataset, read_inputs


@contextmanager
def on_disk(*files):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file.encode() if isinstance(file, str) else file)
        yield paths


def read(file, labels=None, *, limits=None, **options):
    """The dataset in a file, which is bytes or text."""
    with on_disk(file, labels or b"") as paths:
        return read_dataset(
            paths[0],
            labels=labels and paths[1],
            options=ReadOptions(**options),
            limits=Limits(**limits or {}),
        )


def score(signature, *files, keep=(), **options):
    """The files as a model's inputs, in lists; with `keep`, also the kept columns."""
    with on_disk(*files) as paths:
        batch, kept = read_inputs(paths, signature, Limits(), options=ReadOptions(**options), keep=list(keep))
    return (lists(batch), kept) if keep else lists(batch)


def signature_of(dataset, target=None):
    """What a model trained on all of the dataset would take."""
    target = target or dataset.label
    reading = dataset.reading.model_copy(update={"target": target})
    if dataset.images is not None:
        image = ImageInput(shape=dataset.images.shape[1:], pixel_range=dataset.pixel_range)
        return Signature(image=image, reading=reading)
    inputs = [
        Input(name=c.name, type=c.type, categories=sorted(set(c.values)) if c.type in STRING_TYPES else None)
        for c in dataset.columns
        if c.name != target
    ]
    return Signature(inputs=inputs, reading=reading)


def lists(arrays):
    """Arrays as lists with None for NaN, which can be compared."""
    return {name: np.where(values != values, None, values).tolist() for name, values in arrays.items()}


def cells(dataset):
    return lists({column.name: column.values for column in dataset.columns})


def types(dataset):
    return {column.name: column.type for column in dataset.columns}


def warned(dataset):
    return {warning.code: warning.message for warning in dataset.warnings}


@contextmanager
def refusal(*words, kind=KilnError):
    """Expects an error whose detail holds the words."""
    with pytest.raises(kind) as caught:
        yield caught
    for word in words:
        assert word in caught.value.detail


def seconds(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def picture(image, format="PNG", **options):
    """A picture file of a Pillow image or of pixels."""
    image = image if isinstance(image, Image.Image) else Image.fromarray(np.asarray(image, np.uint8))
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def idx(values):
    values = np.asarray(values, np.uint8)
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()


def xlsx(rows=None, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, content in (sheets or {"Sheet1": rows}).items():
        sheet = workbook.create_sheet(name)
        for row in content:
            sheet.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def ods(content):
    """A spreadsheet from the XML of its one table's rows."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet1">{content}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def parquet(columns):
    pl.DataFrame(columns).write_parquet(file := io.BytesIO())
    return file.getvalue()
