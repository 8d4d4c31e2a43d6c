"""The version of the caller's from which `fine_tune` starts."""

from collections.abc import Callable, Sequence
from typing import Protocol

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.catalog.networks import FineTune, LeNet
from modelkiln.models.common.errors import Invalid, NotFound, did_you_mean, listing, quote
from modelkiln.models.common.names import Reference
from modelkiln.models.jobs.recipe import Recipe
from modelkiln.models.pretrained.listing import EncoderEntry


class StoredVersion(Protocol):
    number: int
    manifest: Manifest


def pin_base(
    recipe: Recipe, encoders: Sequence[EncoderEntry], find_version: Callable[[Reference], StoredVersion]
) -> Recipe:
    """The recipe with a `params.base` that names a model as `name:3`, and with that version's image shape.

    The job then starts from the same weights however aliases move. An encoder's name comes before a model's.
    """
    entry = recipe.entry()
    if not isinstance(entry, FineTune) or entry.base in (None, *(encoder.name for encoder in encoders)):
        return recipe
    assert entry.base is not None
    reference = Reference.parse(entry.base)
    try:
        version = find_version(reference)
    except NotFound as error:
        names = [encoder.name for encoder in encoders if encoder.takes == "pictures"]
        others = did_you_mean(entry.base, names) or (f" The encoders are {listing(names)}." if names else "")
        message = f"`params.base` names neither an encoder nor a version. {error.detail}{others}"
        raise Invalid(message, code="unknown_base") from None
    pinned = f"{reference.model}:{version.number}"
    shape = list(base_image_shape(pinned, version.manifest))
    if recipe.image_shape and recipe.image_shape != shape[: len(recipe.image_shape)]:
        raise Invalid(f"`image_shape`: {quote(pinned)} takes images of shape {shape}. Leave the field out.")
    if shape[2] == 4:  # only a dataset can have opacity
        del shape[2]
    return recipe.model_copy(update={"params": recipe.params | {"base": pinned}, "image_shape": shape})


def base_image_shape(name: str, manifest: Manifest) -> tuple[int, int, int]:
    """The shape of the images that a version takes. Raises `Invalid` if it cannot be trained further."""
    is_lenet = manifest.algorithm in (LeNet.name, FineTune.name) and not manifest.encoder
    if not (is_lenet and manifest.signature.image):
        kind = "holds an encoder" if manifest.encoder else f"is a version of `{manifest.algorithm}`"
        raise Invalid(
            f"`params.base`: {quote(name)} {kind}. Name a version of `lenet`, or an encoder of pictures.",
            code="unsuitable_base",
        )
    return manifest.signature.image.shape
