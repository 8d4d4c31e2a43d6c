"""Images with holes, which are pixels that are NaN."""

from typing import NamedTuple

import numpy as np

from modelkiln.models.common.settings import Limits
from modelkiln.models.common.types import Array

BOXES, BOX_SIDES = 3, (0.1, 0.55)  # at most so many, with sides of these shares of the image's
STROKES, STROKE_WIDTHS = 4, (0.02, 0.12)
SHARE_OF_STROKES, SHARE_OF_EDGES, SHARE_OF_SPECKS = 0.2, 0.1, 0.1  # of the images; the others get boxes


class SentPicture(NamedTuple):
    """A picture file of a request, kept so that it can be given back filled and at its own size."""

    data: bytes
    limits: Limits


def resized_holes(shares: Array) -> Array:
    """The holes of a resized image, from the share of each new pixel that was missing.

    They are the pixels that a hole touches, so that a thin scratch is filled too. Where that would lose over
    half of what is known, as with dust all over a picture, they are those that were mostly missing.
    """
    touched, mostly = shares > 0, shares >= 0.5
    return np.asarray(touched if 2 * (~touched).sum() >= (~mostly).sum() else mostly)


def random_holes(count: int, height: int, width: int, random: np.random.Generator) -> Array:
    """Return (count, height, width, 1), true in the holes: boxes, strokes, a cut-off side or specks."""
    down, across = (np.mgrid[:height, :width] + 0.5) / np.reshape([height, width], (2, 1, 1))

    def box() -> Array:
        (tall, wide), (y, x) = random.uniform(*BOX_SIDES, 2), random.uniform(0.1, 0.9, 2)
        return np.asarray((abs(down - y) <= tall / 2) & (abs(across - x) <= wide / 2))

    def stroke() -> Array:
        (y, x), angle = random.random(2), random.uniform(0, np.pi)
        along = (down - y) * np.sin(angle) + (across - x) * np.cos(angle)
        aside = (down - y) * np.cos(angle) - (across - x) * np.sin(angle)
        return np.asarray((abs(along) <= 0.4) & (abs(aside) <= random.uniform(*STROKE_WIDTHS) / 2))

    holes = np.empty((count, height, width), bool)
    for hole, kind in zip(holes, random.random(count), strict=True):
        if kind < SHARE_OF_SPECKS:
            hole[:] = random.random((height, width)) < random.uniform(0.1, 0.8)
        elif kind < SHARE_OF_SPECKS + SHARE_OF_EDGES:
            from_an_edge = (down, across, 1 - down, 1 - across)[random.integers(4)]
            hole[:] = from_an_edge < random.uniform(*BOX_SIDES)
        else:
            is_stroke = kind < SHARE_OF_SPECKS + SHARE_OF_EDGES + SHARE_OF_STROKES
            shape, most = (stroke, STROKES) if is_stroke else (box, BOXES)
            hole[:] = np.any([shape() for _ in range(random.integers(1, most + 1))], axis=0)
        if not hole.any():  # in a tiny image, a shape can fall between the pixels
            hole.flat[random.integers(hole.size)] = True
    return holes[..., None]


def with_random_holes(images: Array, seed: int = 0) -> Array:
    """Return a copy of the images with `random_holes` cut into them."""
    count, height, width, _ = images.shape
    holes = random_holes(count, height, width, np.random.default_rng(seed))
    return np.where(holes, np.float32(np.nan), images)
