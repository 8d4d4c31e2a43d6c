"""An answer as JSON, CSV, npy or PNG."""

import csv
import io
import json
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from modelkiln.models.artifact.manifest import PREDICTION, PROJECTION, RECONSTRUCTION, SAMPLE, restored
from modelkiln.models.artifact.signature import IMAGES, NUMBERS
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array
from modelkiln.service.http.bodies import CSV, JSON, NPY, PNG
from modelkiln.service.inference.answers import Result

MAX_HEADER_BYTES = 3000  # nginx refuses an answer whose headers pass 4 KiB
JSON_HEADERS = [(b"content-type", JSON.encode())]
TILE_PIXELS, GRID_PIXELS, GAP = 64, 2048, 2
# A spreadsheet skips leading blanks before it looks for a formula. No function can be spelled as a number.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
SIGNED_NUMBER = re.compile(r"\s*[+-][$€£]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?\s*%?")


@lru_cache(maxsize=64)
def negotiate(accept: bytes) -> str:
    """The type that an Accept header likes best of those that we write; JSON where it names none."""
    best, liking = JSON, 0.0
    for offer in accept.decode("latin-1").lower().split(","):
        weight = re.search(r";\s*q=(\d(\.\d*)?)", offer)
        media, quality = offer.partition(";")[0].strip(), float(weight[1]) if weight else 1
        if media in ENCODERS and quality > liking:
            best, liking = media, quality
    return best


def written(result: Result, media: str) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """The answer's body and headers."""
    if result.work.writer:
        return result.work.writer(result)
    return ENCODERS[media](result), JSON_HEADERS if media == JSON else headers_of(result, media)


def headers_of(result: Result, media: str) -> list[tuple[bytes, bytes]]:
    """The other formats have no place for the model, the version and the warnings."""
    warnings = [notice.model_dump() for notice in result.work.warnings or ()]
    while len(json.dumps(warnings)) > MAX_HEADER_BYTES:
        warnings.pop()
    headers = {
        "content-type": f"{CSV}; charset=utf-8" if media == CSV else media,
        "modelkiln-model": result.model,
        "modelkiln-version": result.version,
        "modelkiln-warnings": json.dumps(warnings).replace("\x7f", "\\u007f"),
        "modelkiln-seed": result.work.seed,
    }
    return [(name.encode(), str(value).encode()) for name, value in headers.items() if value is not None]


def _json(result: Result) -> bytes:
    return orjson.dumps(result.fields(), option=orjson.OPT_SERIALIZE_NUMPY)


def _csv(result: Result) -> bytes:
    titles, columns = zip(*result.columns(), strict=True)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(csv_cell, titles))
    writer.writerows(zip(*(map(csv_cell, column) for column in columns), strict=True))
    return text.getvalue().encode()


def csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return "'" + value if FORMULA.match(value) and not SIGNED_NUMBER.fullmatch(value) else value
    return orjson.dumps(value).decode() if isinstance(value, bool | list | dict) else value


def _npy(result: Result) -> bytes:
    if result.work.kept:
        raise Invalid("An npy answer has no place for `keep`. Ask for text/csv or application/json.")
    values = _main_array(result)
    np.save(
        file := io.BytesIO(), values.astype(str) if values.dtype.hasobject else values, allow_pickle=False
    )
    return file.getvalue()


def _main_array(result: Result) -> Array:
    if result.work.allowed_miss is not None:
        if result.work.scores:
            raise Invalid("An npy answer holds one array. Ask for `scores` or `coverage`, or for JSON.")
        return result.covered()
    if result.route == "predict":
        return result.scores() if result.work.scores else result.outputs[PREDICTION]
    if result.route == "project" and not result.work.reconstruct:
        return result.outputs[PROJECTION]
    output, signature = SAMPLE if result.route == "sample" else RECONSTRUCTION, result.manifest.signature
    if signature.image:
        return result.images(output)
    if not signature.strings:
        return result.outputs[restored(output, NUMBERS)]
    titles, columns = zip(*result.restored_columns(output), strict=True)
    arrays = [np.array(["" if cell is None else cell for cell in column]) for column in columns]
    return np.array(
        list(zip(*arrays, strict=True)), [(t, a.dtype) for t, a in zip(titles, arrays, strict=True)]
    )


def _png(result: Result) -> bytes:
    from PIL import Image  # in a helper process alone

    image, drawn = result.manifest.signature.image, SAMPLE if result.route == "sample" else RECONSTRUCTION
    if image is None or restored(drawn, IMAGES) not in result.outputs:
        raise Invalid(
            "Only images that were sampled or reconstructed come as image/png. Ask for JSON or CSV."
        )
    black, white = image.pixel_range
    tiles = ((result.outputs[restored(drawn, IMAGES)] - black) * (255 / (white - black))).clip(0, 255)
    across = math.ceil(math.sqrt(len(tiles)))
    down = math.ceil(len(tiles) / across)
    height, width, channels = image.shape
    spare = [(0, across * down - len(tiles)), (0, GAP), (0, GAP), (0, 0)]
    tiles = np.pad(np.nan_to_num(tiles).round().astype(np.uint8), spare)
    grid = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    grid = grid.reshape(down * (height + GAP), -1, channels)[:-GAP, :-GAP]
    zoom = max(1, min(TILE_PIXELS // max(height, width), GRID_PIXELS // max(grid.shape)))
    grid = grid.repeat(zoom, axis=0).repeat(zoom, axis=1)
    Image.fromarray(grid[..., 0] if channels == 1 else grid).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


ENCODERS: dict[str, Callable[[Result], bytes]] = {JSON: _json, CSV: _csv, NPY: _npy, PNG: _png}
