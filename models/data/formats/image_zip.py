"""A zip of pictures: a folder for each class, or a labels.csv, or no labels."""

import io
import math
import posixpath
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import Fault, Invalid, Notice, TooLarge, Unreadable, listing, quote
from modelkiln.models.common.settings import MIB
from modelkiln.models.common.types import Array
from modelkiln.models.data.formats.archives import open_member
from modelkiln.models.data.images import files as picture_files
from modelkiln.models.data.images.folders import find_test_folder, places
from modelkiln.models.data.images.pixels import require_image
from modelkiln.models.data.raw.column_names import header_names
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.raw.table import LABEL, RawColumn, RawData, ReadContext, label_names
from modelkiln.models.data.values.cells import NO_VALUE, as_text
from modelkiln.models.data.values.numbers import parse_numeral

LONGEST_SIDE = 256
_DARK = 16
"""The white of a 12-bit camera in a 16-bit file, once that is 8 bits deep."""
FILE_NAME = "file"
"""The column by which `keep` gives the names of the pictures in a zip."""
_LABEL_TITLE = re.compile(r"(?i)(?:label|class|category|target)(?:[\W_]?(?:id|index|idx))?")
_LABELS_FILE = re.compile(r"(?i)(?:.*/)?labels\.(?:csv|tsv|xlsx)")


class PictureZip:
    """A zip's members, sorted into pictures, damaged pictures and other files."""

    def __init__(
        self, archive: zipfile.ZipFile, files: dict[str, zipfile.ZipInfo], context: ReadContext
    ) -> None:
        self._archive, self._files, self._context = archive, files, context
        self._sizes: dict[str, tuple[int, int]] = {}
        self._damaged: dict[str, str] = {}
        """What is wrong with each."""
        self.others: list[str] = []
        for name in files:
            with self._picture(name) as stream:
                self._sizes[name] = picture_files.picture_size(stream, context.limits)

    def has_pictures(self) -> bool:
        return bool(self._sizes or self._damaged)

    def for_scoring(self, signature: Signature) -> RawData:
        """The pictures in the archive's order, fitted to the model."""
        names = [name for name in self._files if name in self._sizes or name in self._damaged]
        shape, limits = (len(names), *require_image(signature).shape), self._context.limits
        check_decoded_size(4 * math.prod(shape), limits)
        images, faults = np.zeros(shape, np.float32), {}
        for row, name in enumerate(names):
            with self._picture(name) as stream:
                images[row] = picture_files.picture_for(stream, signature, limits)
            if name in self._damaged:
                faults[row] = Fault(message=self._damaged[name])
        labels = [place.label for place in places(names)]
        return RawData([RawColumn.of(FILE_NAME, names), RawColumn.of(LABEL, labels)], images, faults=faults)

    def for_training(self, read_table: Callable[[zipfile.ZipInfo], RawData]) -> RawData:
        # Sorted, so that the same pictures give the same model whatever zipped them.
        names, images = self._decode(sorted(self._sizes, key=_natural_order))
        data = RawData([], images, pictures=True)
        tables = list(filter(_LABELS_FILE.fullmatch, self.others))
        found = places(names)
        values: dict[str, list[Any]] = {LABEL: [place.label for place in found]}
        if tables:
            listed: dict[str, dict[str, Any]] = {}
            for name in tables:
                table = read_table(self._files[name])
                header, rows = _listed_rows(table, posixpath.dirname(name), names, data.warnings)
                for title, cells in _label_columns(header, rows, self._context).items():
                    listed.setdefault(title, {}).update(cells)
                data.decimal, data.read_as.delimiter = table.decimal, table.read_as.delimiter
            values = {title: [cells.get(name) for name in names] for title, cells in listed.items()}
        labels = next(iter(values.values()))
        data.test_folder = find_test_folder(
            [place.part for place in found], [as_text(label) != "" for label in labels]
        )
        unlabelled = [name for name, label in zip(names, labels, strict=True) if as_text(label) == ""]
        if len(unlabelled) < len(names):
            data.columns = [RawColumn.of(title, cells) for title, cells in values.items()]
            data.label = LABEL if LABEL in values else list(values)
            data.columns[0].type = None if tables else "category"
            data.warnings += _files_warning("unlabelled_pictures", "These pictures have no label", unlabelled)
        not_pictures = [name for name in self.others if name not in tables]
        data.warnings += _files_warning(
            "stray_files", "These files are not pictures, and were left out", not_pictures
        )
        damaged = "These pictures are damaged, and were left out"
        data.warnings += _files_warning("damaged_pictures", damaged, list(self._damaged))
        if len(set(self._sizes.values())) > 1 or images.shape[1:3] not in self._sizes.values():
            message = (
                f"The pictures were resized to {images.shape[2]} pixels wide and {images.shape[1]} high."
            )
            data.warnings.append(Notice(code="resized_pictures", message=message))
        if images.max() <= _DARK:
            message = (
                f"No pixel is above {images.max()} of 255, so most detail is lost. If the pictures hold 12 "
                "bits or fewer in a 16-bit file, scale them to its full range, or send them as npz."
            )
            data.warnings.append(Notice(code="dark_pictures", message=message))
        return data

    def _decode(self, names: list[str]) -> tuple[list[str], Array]:
        size = usual_size(list(self._sizes.values()) or [(1, 1)])
        check_decoded_size(len(names) * math.prod(size), self._context.limits)
        images = np.empty((len(names), *size, 1), np.uint8)
        read: list[str] = []
        for name in names:
            with self._picture(name) as stream:
                pixels = picture_files.read_picture(stream, size, self._context.limits)
                if pixels.shape[2] > images.shape[3]:
                    check_decoded_size(3 * images.size, self._context.limits)
                    grey, images = images[: len(read)], np.empty((len(names), *size, 3), np.uint8)
                    images[: len(read)] = grey
                images[len(read)] = pixels
                read.append(name)
        if len(read) <= len(self._damaged):
            raise Unreadable(f"The zip's pictures are damaged: {listing(self._damaged, 3)}. Save them again.")
        return read, images[: len(read)]

    @contextmanager
    def _picture(self, name: str) -> Iterator[IO[bytes]]:
        """Open a member, and record it in place of raising if it is no picture or a damaged one."""
        member, sink = self._files[name], self._context.sink
        with open_member(self._archive, member) as stream:
            # Seeking backwards in a member unpacks it again.
            buffered = io.BytesIO(stream.read()) if member.file_size < 64 * MIB else stream
            try:
                yield buffered
            except TooLarge as error:
                raise TooLarge(f"At {quote(name)}: {error.detail}") from error
            except Unreadable as error:
                named_as_picture = name.lower().endswith(picture_files.EXTENSIONS)
                if isinstance(error, picture_files.NotAPicture) and not named_as_picture:
                    self.others.append(name)
                elif self._context.signature is None or (sink and sink.skips_bad_rows):
                    self._damaged[name] = f"At {quote(name)}: {error.detail}"
                else:
                    raise Unreadable(f"At {quote(name)}: {error.detail}") from None


def usual_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    """The size of most of the pictures, or else their median, shrunk to LONGEST_SIDE."""
    size, count = Counter(sizes).most_common(1)[0]
    height, width = size if 2 * count > len(sizes) else np.median(sizes, axis=0).tolist()
    scale = min(1, LONGEST_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def _listed_rows(
    table: RawData, folder: str, names: list[str], warnings: list[Notice]
) -> tuple[list[str], dict[str, list[Any]]]:
    """The titles of a labels.csv's values, if it has any, and those values by picture.

    `table` was read as having no header: if it has one, that names no picture.
    """
    if len(table.columns) < 2:
        raise Invalid("labels.csv needs two columns: a picture's file name, then its label.")
    pictures: dict[str, list[str]] = {}
    for name in names:
        inner = name.removeprefix(f"{folder}/")
        base = posixpath.basename(name)
        for key in {name, inner, base, posixpath.splitext(inner)[0], posixpath.splitext(base)[0]}:
            if inner != name or not folder:
                pictures.setdefault(_file_key(key), []).append(name)
    labels: dict[str, list[Any]] = {}
    header, absent = [], []
    columns = [column.written() for column in table.columns]
    indexed = len(columns) > 2 and not as_text(columns[0][0])  # pandas leaves its index without a name
    for row, (file, *label) in enumerate(zip(*(columns[1:] if indexed else columns), strict=True)):
        key = _file_key(as_text(file))
        found = pictures.get(key) or pictures.get(posixpath.basename(key), [])
        if len(found) > 1:
            raise Invalid(
                f"In labels.csv, {quote(file)} may be any of {listing(found, 3)}. Give its full path."
            )
        if found and labels.setdefault(found[0], label) != label:
            raise Invalid(f"labels.csv gives {quote(file)} two labels. Keep one.")
        if not found and row:
            absent.append(as_text(file))
        elif not found and not all(parse_numeral(as_text(cell)) for cell in label):
            header = list(map(as_text, label))
    if not labels:
        raise Invalid(
            f"The first column of labels.csv names none of the pictures, such as {quote(names[0])}."
        )
    warnings += _files_warning("absent_pictures", "labels.csv names pictures that the zip lacks", absent)
    return header, labels


def _label_columns(
    header: list[str], rows: dict[str, list[Any]], context: ReadContext
) -> dict[str, dict[str, Any]]:
    """The values to keep, by title and then by picture.

    Several numbers are several targets, unless the header calls the first one the label. Beside a single
    label, the numbers that the header names are kept too, for `weight`.
    """
    columns = list(zip(*rows.values(), strict=True))
    numeric = [position for position, cells in enumerate(columns) if _holds_numbers(cells)]
    if len(numeric) > 1 and numeric[0] == 0 and not (header and _LABEL_TITLE.fullmatch(header[0])):
        kept, titles = numeric, [header[i] for i in numeric] if header else label_names(len(numeric))
    else:
        kept = [0, *(i for i in numeric if i and header)]
        titles = [LABEL, *(header[i] for i in kept[1:])]
    titles, _ = header_names(titles, context)
    return {title: dict(zip(rows, columns[i], strict=True)) for title, i in zip(titles, kept, strict=True)}


def _holds_numbers(cells: tuple[Any, ...]) -> bool:
    """Whether most filled cells are numbers. One mistyped value must not make a target vanish."""
    filled = [text for text in map(as_text, cells) if text.lower() not in NO_VALUE]
    return 2 * sum(parse_numeral(text) is not None for text in filled) > len(filled)


def _file_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def _files_warning(code: str, text: str, names: list[str]) -> list[Notice]:
    return [Notice(code=code, message=f"{text}: {listing(names, 5)}.")] if names else []
