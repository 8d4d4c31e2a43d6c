"""Writes an answer as JSON, CSV, npy or PNG."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import CSV, JSON, NPY, PNG
from modelkiln.models.inference.cells import Columns
from modelkiln.models.inference.outputs import RestoredOutput, Result

MAX_HEADER_BYTES = 3000  # nginx refuses an answer whose headers pass 4 KiB
JSON_HEADERS = [(b"content-type", JSON.encode())]
TILE_PIXELS, GRID_PIXELS, GAP = 64, 2048, 2
# A spreadsheet skips leading blanks before it looks for a formula. No function can be spelled as a number.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
SIGNED_NUMBER = re.compile(r"\s*[+-][$€£]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?\s*%?")


@lru_cache(maxsize=64)
def negotiate(accept: bytes) -> str:
    """The type that an Accept header prefers of those that we write; JSON where it names none."""
    return preferred(accept.decode("latin-1"), list(ENCODERS))


def preferred(accept: str, offered: Sequence[str]) -> str:
    """The offered type that an Accept header prefers; the first where it names none."""
    best, best_quality = offered[0], 0.0
    for offer in accept.lower().split(","):
        weight = re.search(r";\s*q=(\d(\.\d*)?)", offer)
        media, quality = offer.partition(";")[0].strip(), float(weight[1]) if weight else 1
        if media in offered and quality > best_quality:
            best, best_quality = media, quality
    return best


def encode_answer(result: Result, media: str) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """The answer's body and headers."""
    if result.request.writer:
        return result.request.writer(result)
    return ENCODERS[media](result), JSON_HEADERS if media == JSON else headers_of(result, media)


def headers_of(result: Result, media: str) -> list[tuple[bytes, bytes]]:
    """Headers with the model, the version and the warnings, for a body that has no place for them."""
    warnings = [notice.model_dump() for notice in result.request.warnings]
    while len(json.dumps(warnings)) > MAX_HEADER_BYTES:
        warnings.pop()
    headers = {
        "content-type": f"{CSV}; charset=utf-8" if media == CSV else media,
        "modelkiln-model": result.model,
        "modelkiln-version": result.version,
        "modelkiln-warnings": json.dumps(warnings).replace("\x7f", "\\u007f"),
        "modelkiln-seed": result.request.seed,
    }
    return [(name.encode(), str(value).encode()) for name, value in headers.items() if value is not None]


def _json(result: Result) -> bytes:
    return orjson.dumps(result.fields(), option=orjson.OPT_SERIALIZE_NUMPY)


def _csv(result: Result) -> bytes:
    return csv_table(result.columns())


def csv_table(columns: Columns, *, header: bool = True) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(csv_cell(title) for title, _ in columns)
    writer.writerows(zip(*(_csv_column(cells) for _, cells in columns), strict=True))
    return text.getvalue().encode()


def _csv_column(cells: list[Any]) -> list[Any]:
    """Each value as `csv_cell` gives it. Columns of floats and of harmless text need no call for each."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {float}:  # orjson is far quicker than `repr`, and writes NaN and Infinity as null
        return orjson.dumps(cells)[1:-1].replace(b"null", b"").decode().split(",")
    if kinds <= {int} or (kinds == {str} and not any(map(FORMULA.match, set(filter(None, cells))))):
        return cells
    return list(map(csv_cell, cells))


def csv_cell(value: Any) -> Any:
    """A value as a CSV cell. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return "'" + value if FORMULA.match(value) and not SIGNED_NUMBER.fullmatch(value) else value
    return orjson.dumps(value).decode() if isinstance(value, bool | list | dict) else value


def _npy(result: Result) -> bytes:
    values, file = result.array(), io.BytesIO()
    np.save(file, values.astype(str) if values.dtype.hasobject else values, allow_pickle=False)
    return file.getvalue()


def _png(result: Result) -> bytes:
    """The images as one grid, enlarged if they are small. One with its holes filled keeps its size."""
    from PIL import Image  # in a helper process alone

    from modelkiln.models.data.images.files import filled_picture

    image, output = result.manifest.signature.image, result.outputs[-1]
    if image is None or not isinstance(output, RestoredOutput):
        raise Invalid(
            "Only images that were sampled or reconstructed come as image/png. Ask for JSON or CSV."
        )
    black, white = image.pixel_range
    tiles = ((output.array(result).reshape(-1, *image.shape) - black) * (255 / (white - black))).clip(0, 255)
    across = math.ceil(math.sqrt(len(tiles)))
    down = math.ceil(len(tiles) / across)
    height, width, channels = image.shape
    spare = [(0, across * down - len(tiles)), (0, GAP), (0, GAP), (0, 0)]
    tiles = np.pad(np.nan_to_num(tiles).round().astype(np.uint8), spare)
    grid = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    grid = grid.reshape(down * (height + GAP), -1, channels)[:-GAP, :-GAP]
    if not image.holes or len(tiles) > 1:
        zoom = max(1, min(TILE_PIXELS // max(height, width), GRID_PIXELS // max(grid.shape)))
        grid = grid.repeat(zoom, axis=0).repeat(zoom, axis=1)
    picture, file = Image.fromarray(grid[..., 0] if channels == 1 else grid), io.BytesIO()
    if result.request.picture:
        picture = filled_picture(result.request.picture, picture)
    picture.save(file, "PNG")
    return file.getvalue()


ENCODERS: dict[str, Callable[[Result], bytes]] = {JSON: _json, CSV: _csv, NPY: _npy, PNG: _png}
