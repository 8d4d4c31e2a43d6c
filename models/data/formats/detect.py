"""Recognising a file by its content, and handing it to its reader.

Readers are imported when needed: polars and Pillow each take longer to load than a small file does to read.
"""

import io
import re
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

from modelkiln.models.common.errors import Invalid, Unreadable, listing
from modelkiln.models.data.formats.archives import files_in, gunzip, open_member, open_zip
from modelkiln.models.data.formats.arrays import from_array, read_npz
from modelkiln.models.data.formats.json_rows import JSON_START, read_json
from modelkiln.models.data.formats.libsvm import is_libsvm, read_libsvm
from modelkiln.models.data.formats.npy_idx import read_idx, read_npy
from modelkiln.models.data.raw.source import Source
from modelkiln.models.data.raw.table import RawData, ReadContext
from modelkiln.models.data.text.encoding import as_utf8, find_encoding, scratch_file

_IDX = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]")
# Long enough that no CSV header, such as `BMI` or `P1,P2`, is taken for one.
_PICTURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|\0...ftyp|\0\0\0\x0cjP  "
    rb"|\0\0\x01\0|qoif\0|P[1-6]\s+(?:#[^\n]*\n\s*)*\d+\s+\d+\s",
    re.DOTALL,
)
_UNSUPPORTED = {
    "a PDF document": rb"%PDF-",
    "a tar archive": rb".{257}ustar",
    "an archive other than zip or gzip": rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
    "a pickle, which is never loaded": rb"\x80[\x02-\x05]",
    "a web page or XML": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml|table)",
}
_MAX_NESTING = 3


def read_file(path: Source, context: ReadContext) -> RawData:
    """Read a file of any format, unpacking it first if need be."""
    with ExitStack() as stack:
        return _read(stack.enter_context(path.open("rb")), context, stack, 0)


def _read(stream: IO[bytes], context: ReadContext, stack: ExitStack, depth: int) -> RawData:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    head = stream.read(1024)
    stream.seek(0)
    if not size:
        raise Invalid("The file is empty: it has no rows. Send one with data.", code="no_rows")
    if depth > _MAX_NESTING:
        raise Unreadable("The file is an archive within archives. Unpack it, and send the data.")
    if head.startswith(b"\x1f\x8b"):
        return _read(gunzip(stream, scratch_file(stack), context.limits), context, stack, depth + 1)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_zip(stream, context, stack, depth)
    if head.startswith(b"\x93NUMPY"):
        return from_array(read_npy(stream, size, context.limits), context)
    if _IDX.match(head):
        return from_array(read_idx(stream, size, context.limits), context)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        from modelkiln.models.data.formats.excel import read_workbook

        return read_workbook(stream, context)
    if head.startswith(b"PAR1") and not head[4:5].isalnum() and head[4:5] not in b",;\t|_ ":
        from modelkiln.models.data.formats.parquet import read_parquet

        return read_parquet(stream, context)
    if _PICTURE.match(head):
        return _read_picture(stream, context)
    for kind, signature in _UNSUPPORTED.items():
        if re.match(signature, head, re.DOTALL):
            raise Unreadable(
                f"The file is {kind}. Send a table as CSV, a spreadsheet or Parquet, or pictures in a zip.",
                code="unknown_format",
            )
    encoding, warnings = find_encoding(stream, context)
    data = _read_text(as_utf8(stream, encoding, stack), context)
    data.read_as.encoding = encoding
    data.code_page = encoding if warnings else None
    data.warnings += warnings
    return data


def _read_text(stream: IO[bytes], context: ReadContext) -> RawData:
    start = stream.tell()
    is_json = JSON_START.match(stream.read(4096))
    stream.seek(start)
    if is_json and not context.options.delimiter:
        return read_json(stream, context)
    from modelkiln.models.data.formats.arff import is_arff, read_arff
    from modelkiln.models.data.formats.csv import read_delimited
    from modelkiln.models.data.text.sniff import sample_lines

    lines = sample_lines(stream)
    if is_arff(lines):
        return read_arff(stream, context)
    return read_libsvm(stream, context) if is_libsvm(lines, context) else read_delimited(stream, context)


def _read_picture(stream: IO[bytes], context: ReadContext) -> RawData:
    if context.signature is None:
        raise Invalid(
            "The file is a single picture. To train on pictures, send a zip with a folder per class."
        )
    from modelkiln.models.data.images.files import picture_for

    return RawData([], picture_for(stream, context.signature, context.limits)[None])


def _read_zip(stream: IO[bytes], context: ReadContext, stack: ExitStack, depth: int) -> RawData:
    archive = stack.enter_context(open_zip(stream, context.limits))
    files = files_in(archive)
    if files.keys() & {"xl/workbook.xml", "xl/workbook.bin"} or files.keys() >= {"mimetype", "content.xml"}:
        from modelkiln.models.data.formats.excel import read_workbook

        return read_workbook(stream, context, archive)
    if "[Content_Types].xml" in files:
        raise Unreadable(
            "The file is an Office document other than xlsx. Send xlsx or CSV.", code="unknown_format"
        )
    if files and all(name.endswith(".npy") for name in files):
        return read_npz(archive, context)

    def read_member(member: zipfile.ZipInfo, member_context: ReadContext) -> RawData:
        copy = scratch_file(stack)
        with open_member(archive, member) as packed:
            shutil.copyfileobj(packed, copy)
        return _read(copy, member_context, stack, depth + 1)

    from modelkiln.models.data.formats.image_zip import PictureZip

    pictures = PictureZip(archive, files, context)
    if pictures.has_pictures() and context.signature:
        return pictures.for_scoring(context.signature)
    if pictures.has_pictures():
        options = context.options.model_copy(update={"header": False, "types": {}})
        labels_context = replace(
            context, options=options, sink=None, keep=["column_1", "column_2", "column_3"]
        )
        return pictures.for_training(lambda member: read_member(member, labels_context))
    tables = [name for name in files if not re.search(r"(?i)readme|licen[cs]e|\.(?:md|pdf|names)$", name)]
    if len(tables) != 1:
        found = f"no pictures, but {listing(files, 5)}" if files else "no files"
        raise Invalid(f"The zip holds {found}. Send a zip of pictures, or a single table.")
    return read_member(files[tables[0]], context)
