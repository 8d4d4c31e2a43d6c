"""Arrays of pixels, (n, height, width, channels): their units, and fitting them to a model."""

import numpy as np

from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.common.errors import MAX_FAULTS, Fault, Invalid, invalid_rows, listing
from modelkiln.models.common.types import Array
from modelkiln.models.data.images.holes import resized_holes

EIGHT_BIT = (0.0, 255.0)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def pixel_range_of(pixels: Array) -> tuple[float, float]:
    """Black and white for pixels that came as numbers."""
    low, high = min(0.0, float(pixels.min())), float(pixels.max())
    if low == 0 and 127 < high <= 255:
        return EIGHT_BIT
    return (low, high) if high > low else (low, low + max(1.0, -low))


def as_float32(pixels: Array, *, holes: bool = False) -> Array:
    """The pixels as float32, or the faults of the rows that hold Infinity or, unless `holes`, NaN."""
    known = np.where(np.isnan(pixels), 0, pixels) if holes else pixels
    if float(known.min()) >= -_FLOAT32_MAX and float(known.max()) <= _FLOAT32_MAX:
        return np.ascontiguousarray(pixels, np.float32)
    bad = [row for row, image in enumerate(known) if not float(np.abs(image).max()) <= _FLOAT32_MAX]
    message = "The image has a pixel that is missing, NaN or Infinity. Give every pixel a number."
    if holes:
        message = "The image has a pixel that is Infinity. Give each a number, or null where it is missing."
    raise invalid_rows([Fault(row=row, message=message) for row in bad[:MAX_FAULTS]])


def require_image(signature: Signature) -> ImageInput:
    """The model's image input. A model of tables refuses the images that were sent to it."""
    if signature.image is None:
        names = listing(signature.kind.column_names)
        raise Invalid(f"The model takes rows of a table, not images. Send the columns {names}.")
    return signature.image


def images_from_array(values: Array, image: ImageInput, stored: tuple[int, int] | None) -> Array:
    """Numbers in the training data's units, as the graph's input. `stored` is the dataset's own size."""
    height, width, channels = image.shape
    if values.shape[1:] in image.array_shapes:
        return as_float32(values.reshape(-1, *image.shape), holes=image.holes)
    if values.shape[1:] == (channels, height, width):
        return as_float32(values.transpose(0, 2, 3, 1), holes=image.holes)
    if stored and values.shape[1:3] == stored and values.shape[3:] in ((), (1,), (3,), (4,)):
        pixels = as_float32(values.reshape(len(values), *stored, -1), holes=image.holes)
        if image.holes and pixels.shape[3] == 4 != channels:
            opacity = np.nan_to_num(pixels[..., 3:])
            pixels = np.where(opacity > opacity.max(axis=(1, 2), keepdims=True) / 2, pixels, np.nan)
        return fit_images(pixels, image)
    raise Invalid(
        f"The array has shape {values.shape}, but the model takes images of shape {image.shown_shape}. Send "
        f"(n, {', '.join(map(str, image.shown_shape))}), or picture files, which are resized.",
        code="wrong_shape",
    )


def fit_images(images: Array, image: ImageInput, units: tuple[float, float] | None = None) -> Array:
    """Images in the model's size and channels, as float32, mapped from `units` onto its own if given."""
    height, width, channels = image.shape
    white = (units or image.pixel_range)[1]
    if images.shape[1:] == image.shape:
        fitted = images.astype(np.float32, copy=units not in (None, image.pixel_range))
    else:
        fitted = np.empty((len(images), *image.shape), np.float32)
        for row, pixels in enumerate(images):
            fitted[row] = _stretch(_with_channels(pixels, channels, white), height, width)
    if units is not None and units != image.pixel_range:
        fitted -= units[0]
        fitted *= (image.pixel_range[1] - image.pixel_range[0]) / (units[1] - units[0])
        fitted += image.pixel_range[0]
    return fitted


def _with_channels(pixels: Array, channels: int, white: float) -> Array:
    if pixels.shape[2] == channels:
        return pixels
    if channels == 1:
        return (pixels[..., :3] @ _LUMA if pixels.shape[2] >= 3 else pixels[..., 0])[..., None]
    # A fourth channel is opacity.
    fitted = np.full((*pixels.shape[:2], channels), white, np.float32)
    fitted[..., :3] = pixels[..., : min(channels, 3)] if pixels.shape[2] >= 3 else pixels[..., :1]
    return fitted


def _stretch(pixels: Array, height: int, width: int, method: str = "BICUBIC") -> Array:
    if pixels.shape[:2] == (height, width):
        return pixels
    if (missing := np.isnan(pixels)).any():
        # A new pixel is the weighted mean of the known ones that it covers.
        sums = _stretch(np.where(missing, 0, pixels), height, width, "BOX")
        shares = _stretch(missing.astype(np.float32), height, width, "BOX")
        return np.where(resized_holes(shares), np.nan, sums / (1 - shares).clip(0.5))
    from PIL import Image

    planes = (Image.fromarray(pixels[..., plane].astype(np.float32)) for plane in range(pixels.shape[2]))
    resized = [np.asarray(plane.resize((width, height), Image.Resampling[method])) for plane in planes]
    # Bicubic weights overshoot at sharp edges.
    return np.asarray(np.stack(resized, axis=2).clip(pixels.min(), pixels.max()))
