"""Picture files to 8-bit pixels, as a viewer would show them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from modelkiln.models.artifact.signature import Signature
from modelkiln.models.common.errors import KilnError, Unreadable
from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array
from modelkiln.models.data.images.holes import SentPicture, resized_holes
from modelkiln.models.data.images.pixels import EIGHT_BIT, fit_images, require_image
from modelkiln.models.data.raw.limits import check_decoded_size, too_many_pixels

pillow_heif.register_heif_opener()
Image.init()
# EPS would start Ghostscript; the others are stubs, or have no signature and claim text files.
_NOT_PICTURES = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IM", "IMT", "IPTC", "SPIDER"}
_FORMATS = [name for name in Image.ID if name not in _NOT_PICTURES]
EXTENSIONS = tuple(ext for ext, name in Image.registered_extensions().items() if name in _FORMATS)
_QUARTER_TURNS = (5, 6, 7, 8)
_HALF_OPAQUE = 128


class NotAPicture(Unreadable):
    """The file is in no picture format, as opposed to being a damaged picture."""


def picture_size(stream: IO[bytes], limits: Limits) -> tuple[int, int]:
    """Height and width once upright, from the header."""
    with _opened(stream, limits) as picture:
        # Pillow's TIFF reader has already turned the size, and a PNG would be decoded to find its EXIF data.
        known = picture.format != "TIFF" and "exif" in picture.info
        turned = known and picture.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return picture.size if turned else (picture.height, picture.width)


def read_picture(stream: IO[bytes], size: tuple[int, int], limits: Limits, *, holes: bool = False) -> Array:
    """uint8 (height, width, channels), with one channel if the picture is grey and three if not.

    With `holes`, a picture that has transparency is float32, and NaN where it is transparent.
    """
    with _opened(stream, limits) as picture:
        # A JPEG decodes several times faster at a fraction of its size.
        picture.draft(None, (2 * max(size), 2 * max(size)))
        check_decoded_size(picture.width * picture.height * len(picture.getbands()), limits)
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        missing = None
        if holes and picture.has_transparency_data:
            layer = _cut_out(picture)
            transparency = ImageOps.invert(layer.getchannel("A")).convert("F")
            missing = resized_holes(np.asarray(transparency.resize(size[::-1], Image.Resampling.BOX)) / 255)
            # Pillow weighs colours by their opacity, so none spreads from a hole. Bicubic would ring there.
            resized = layer.resize(size[::-1], Image.Resampling.BILINEAR)
        else:
            resized = _flattened(picture).resize(size[::-1], Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(resized))[..., :3]
    if (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    return pixels if missing is None else np.where(missing[..., None], np.float32(np.nan), pixels)


def picture_for(stream: IO[bytes], signature: Signature, limits: Limits) -> Array:
    """A picture as one row of the graph's input, resized by the same steps as the training pictures."""
    image = require_image(signature)
    stored = signature.reading.image_size if signature.reading.pictures else None
    pixels = read_picture(stream, stored or image.shape[:2], limits, holes=image.holes)
    return np.asarray(fit_images(pixels[None], image, EIGHT_BIT)[0])


def is_picture(sent: SentPicture) -> bool:
    """Whether a file that has been decoded was a picture, and not an array, a table or an archive."""
    try:
        return bool(picture_size(io.BytesIO(sent.data), sent.limits))
    except Unreadable:
        return False


def filled_picture(sent: SentPicture, filling: Image.Image) -> Image.Image:
    """The picture at its own size, with its holes taken from `filling`, which is stretched to fit."""
    with _opened(io.BytesIO(sent.data), sent.limits) as picture:
        ImageOps.exif_transpose(picture, in_place=True)
        if not picture.has_transparency_data:
            return _flattened(picture)
        known = _cut_out(picture)
        is_grey = filling.mode == "L" and Image.getmodebase(picture.mode) == "L"
    filled = filling.convert("L" if is_grey else "RGB").resize(known.size, Image.Resampling.BICUBIC)
    filled.paste(known, mask=known)
    return filled


@contextmanager
def _opened(stream: IO[bytes], limits: Limits) -> Iterator[Image.Image]:
    # Pillow checks this itself for the frames inside some formats, at twice the value.
    Image.MAX_IMAGE_PIXELS = limits.max_image_pixels
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(stream, formats=_FORMATS) as picture:
            if picture.width * picture.height > limits.max_image_pixels:
                raise too_many_pixels(limits)
            yield picture
    except Image.DecompressionBombError:
        raise too_many_pixels(limits) from None
    except UnidentifiedImageError:
        raise NotAPicture(
            "This is not a picture that can be read. Send PNG, JPEG, GIF, BMP, TIFF, WebP, HEIC or PGM."
        ) from None
    except (KilnError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data.
        raise Unreadable("The picture is damaged or cut off. Save it and send it again.") from error


def _cut_out(picture: Image.Image) -> Image.Image:
    """The picture in mode RGBA, with each pixel either opaque or a hole."""
    if picture.mode.startswith("I"):  # converting would clip its 16 bits. One value stands for a hole.
        layer = _flattened(picture).convert("RGBA")
        layer.putalpha(Image.fromarray(np.asarray(picture) != picture.info["transparency"]))
        return layer
    layer = picture.convert("RGBA")
    layer.putalpha(layer.getchannel("A").point(lambda opacity: 255 if opacity >= _HALF_OPAQUE else 0))
    return layer


def _flattened(picture: Image.Image) -> Image.Image:
    """The picture in mode L or RGB."""
    if picture.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
        highest = float(values.max())
        # Floats and 32-bit integers have no fixed white; Pillow scales a deep PGM to 16 bits in mode I.
        sixteen_bit = picture.mode.startswith("I;16") or (picture.format == "PPM" and picture.mode == "I")
        white = 65535 if sixteen_bit else next((top for top in (1, 255, 65535) if highest <= top), highest)
        return Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    if not picture.has_transparency_data:
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")
    layer = picture.convert("RGBA")
    opacity = layer.getchannel("A")
    # White strokes on nothing were drawn for a dark page, and would vanish on a white one.
    all_light = not any(layer.convert("L").histogram(opacity)[:240])
    page = Image.new("RGB", layer.size, "black" if all_light and opacity.getbbox() else "white")
    page.paste(layer, mask=opacity)
    return page
