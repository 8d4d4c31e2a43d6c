"""Which pretrained encoders a job may use, by what the dataset's summary shows."""

import math
from collections.abc import Sequence

from modelkiln.models.catalog.networks import FineTune
from modelkiln.models.common.errors import Invalid, quote
from modelkiln.models.dataset.table import ColumnSummary, DatasetSummary
from modelkiln.models.jobs.recipe import PREPROCESS, Recipe
from modelkiln.models.pretrained.listing import EncoderEntry, find_encoder

FIELD = f"{PREPROCESS}encoder"
MIN_COLOUR_SIDE, MIN_GREY_SIDE = 32, 64  # smaller pictures are digits or icons, and no photographs
BYTES_PER_VALUE = 20  # in float32: the rows, a sample of them, and the copies that two folds take


def choose_encoders(
    recipe: Recipe, data: DatasetSummary, features: list[ColumnSummary], listed: Sequence[EncoderEntry]
) -> list[EncoderEntry]:
    """The one that the request names, or else those of which `auto` may try one."""
    if recipe.tune and FIELD in (recipe.tune.grid or {}):
        raise Invalid(f"`tune.grid` cannot vary `{FIELD}`. Name one encoder in `preprocess`, or use `auto`.")
    has_images = bool(data.image_shape or recipe.image_shape)
    has_text = not has_images and any(column.type == "text" for column in features)
    if name := recipe.preprocess.encoder_name:
        named = find_encoder(listed, name, FIELD)
        _check_named(named, recipe, has_images=has_images, has_text=has_text)
        return [named]
    if isinstance(algorithm := recipe.entry(), FineTune):
        return _base_encoders(algorithm, recipe, data, listed)
    if recipe.preprocess.encoder or not recipe.is_automatic:
        return []
    takes = "text" if has_text else "pictures" if _has_photographs(recipe, data) else None
    return [entry for entry in listed if entry.automatic and entry.takes == takes]


def shape_for_encoder(
    recipe: Recipe, data: DatasetSummary, usual: tuple[int, int, int], encoder: EncoderEntry, memory: int
) -> tuple[int, int, int]:
    """The shape of the images, with all the detail that the encoder reads if the memory holds that."""
    if recipe.image_shape or not data.image_shape:
        return usual
    height, width = data.image_shape[:2]
    shape = min(height, encoder.side), min(width, encoder.side), usual[2]
    return shape if data.rows * math.prod(shape) * BYTES_PER_VALUE <= memory else usual


def _base_encoders(
    entry: FineTune, recipe: Recipe, data: DatasetSummary, listed: Sequence[EncoderEntry]
) -> list[EncoderEntry]:
    """The encoder that `fine_tune` starts from, unless it starts from a version."""
    if recipe.tune and "base" in (recipe.tune.grid or {}):
        raise Invalid("`tune.grid` cannot vary `base`. Train once from each.")
    if entry.base_version:
        return []
    if data.image_shape and data.image_shape[2:] == [4] and len(recipe.image_shape or ()) < 3:
        raise Invalid(
            "An encoder takes 1 channel or 3, and these images have 4. Set `image_shape` to [h, w, 3]."
        )
    if entry.base:
        named = find_encoder(listed, entry.base, "params.base")
        if named.takes != "pictures":
            raise Invalid(f"`params.base`: {quote(named.name)} takes text, and `fine_tune` pictures.")
        return [named]
    if first := next((encoder for encoder in listed if encoder.takes == "pictures"), None):
        return [first]
    raise Invalid("The operator allows no encoder of pictures. Name a `lenet` version as `params.base`.")


def _has_photographs(recipe: Recipe, data: DatasetSummary) -> bool:
    shape = (*(recipe.image_shape or data.image_shape or (0, 0)), *(data.image_shape or ())[2:], 1)
    height, width, channels = shape[:3]
    return min(height, width) >= (MIN_GREY_SIDE if channels == 1 else MIN_COLOUR_SIDE)


def _check_named(encoder: EncoderEntry, recipe: Recipe, *, has_images: bool, has_text: bool) -> None:
    entry, name = recipe.entry(), quote(encoder.name)
    spec = entry.feature_spec
    if spec.convolves or spec.gaps == "flagged" or "generation" in entry.tasks:
        raise Invalid(f"`{entry.name}` works on the pixels or cells themselves, so it takes no `{FIELD}`.")
    if encoder.takes == "pictures" and not has_images:
        raise Invalid(f"`{FIELD}`: {name} takes pictures, and this is a table.")
    if encoder.takes == "text" and not has_text:
        cause = "this dataset holds images" if has_images else "no column in use is free text"
        cure = "" if has_images else " If one is, say so in `types`."
        raise Invalid(f"`{FIELD}`: {name} takes text, and {cause}.{cure}")
