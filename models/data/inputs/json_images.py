"""Images in a request's `inputs`: nested lists of pixels, pixel columns, or picture files in base64."""

import base64
import io
from itertools import chain
from typing import Any

import numpy as np

from modelkiln.models.artifact.signature import IMAGES, Signature
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Invalid, Unreadable, invalid_rows, listing
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.data.images.pixels import images_from_array, require_image
from modelkiln.models.data.raw.limits import check_decoded_size
from modelkiln.models.data.values.cells import BadCell, CellReader

_PLAIN = frozenset({int, float})


class ImageRows:
    """Decodes rows for a model of images."""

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

        if not isinstance(text, str):
            raise BadCell("`b64` must be a string: a picture file in base64.")
        encoded = "".join((text.partition(",")[2] if text.startswith("data:") else text).split()).rstrip("=")
        try:
            data = base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
        except ValueError:
            raise BadCell("`b64` is not valid base64. Encode the bytes of a picture file.") from None
        return picture_for(io.BytesIO(data), self._signature, self._limits)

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
        while level and type(level[0]) is list and len(shape) < 4:
            if set(map(type, level)) != {list} or len(set(map(len, level))) > 1:
                raise BadCell("The image's lists differ in length. Give every row the same number of pixels.")
            shape.append(len(level[0]))
            level = list(chain.from_iterable(level))
        if not _PLAIN.issuperset(map(type, level)):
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
