"""Warnings about inputs that are unlike those a model was trained on."""

import time

import numpy as np

from modelkiln.models.artifact.signature import IMAGES, NUMBERS, STRINGS, ImageInput, Signature
from modelkiln.models.common.errors import Notice, listing, quote
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.pretrained.tokens import TokenInputs

MAX_WARNINGS = 20
_DIM = 0.07
_FORESEEABLE_SECONDS = 25 * 365.2425 * 86_400


def contrast(images: Array, image: ImageInput) -> Array:
    """How much lighter each image's inside is than its one-pixel border, as a share of the pixel range."""
    height, width, channels = image.shape
    if min(height, width) < 3:
        return np.zeros(len(images))
    inside, inside_pixels = images[:, 1:-1, 1:-1].sum(axis=(1, 2, 3)), (height - 2) * (width - 2)
    border = (images.sum(axis=(1, 2, 3)) - inside) / (height * width - inside_pixels)
    black, white = image.pixel_range
    return np.asarray((inside / inside_pixels - border) / (channels * (white - black)))


def _rows(flags: Array, numbering: Array | None) -> str:
    rows = (np.flatnonzero(flags) if numbering is None else numbering[flags]).tolist()
    return f"{'rows' if len(rows) > 1 else 'row'} {listing(rows, 5)}"


class InputChecker:
    """Warns of inputs that are unlike the training rows of one model."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        low, high = np.reshape(signature.kind.ranges, (-1, 2)).T[:, None]
        # "Far" is further outside the training range than the range is wide.
        self._low, self._high = low - (high - low), high + (high - low)
        # Or, well clear of zero, under a tenth of the least value, as kilograms sent for grams are.
        self._low = np.where(low > (high - low) / 4, np.maximum(self._low, low / 10), self._low)
        # Time moves on, so a later date is usual. One such as 9999-12-31 is not.
        for i, column in enumerate(signature.numbers):
            if signature.is_date(column) and column.range:
                self._high[0, i] = max(self._high[0, i], time.time() + _FORESEEABLE_SECONDS)
        self._known = [frozenset(column.categories or ()) for column in signature.strings]

    def check(
        self, batch: Batch, *, quote_ranges: bool = True, numbering: Array | None = None
    ) -> list[Notice]:
        """The warnings for a batch. `quote_ranges` says whether they may give a column's training range.

        `numbering` has each row's number in the caller's file, where the batch is only some of that.
        """
        if self._signature.image:
            return self._check_images(batch[IMAGES], self._signature.image, numbering)
        warnings = []
        numbers, strings = batch.get(NUMBERS), batch.get(STRINGS)
        if numbers is None:
            if "" in batch[STRINGS][:, 0].tolist():
                warnings += _check_empty_rows(batch, numbering)
        # NaN fails both comparisons, so this one test clears nearly every request.
        elif np.count_nonzero((numbers >= self._low) & (numbers <= self._high)) < numbers.size:
            warnings += _check_empty_rows(batch, numbering) + self._check_ranges(
                numbers, quote_ranges, numbering
            )
        if strings is not None and not all(map(frozenset.issuperset, self._known, strings.T.tolist())):
            warnings += self._check_categories(strings, numbering)
        return warnings[:MAX_WARNINGS]

    def _check_ranges(self, numbers: Array, quote_ranges: bool, numbering: Array | None) -> list[Notice]:
        warnings = []
        far = (numbers < self._low) | (numbers > self._high)
        for i in np.flatnonzero(far.any(axis=0))[:MAX_WARNINGS]:
            column = self._signature.numbers[i]
            assert column.range is not None
            low, high = column.range
            first = numbers[far[:, i], i][0]
            against = f", against {low:g} to {high:g}" if quote_ranges else ""
            values = f" ({first:g}{against})" if column.type == "number" else ""
            rows = _rows(far[:, i], numbering)
            message = f"{quote(column.name)} is far outside the training range in {rows}{values}."
            warnings.append(Notice(code="out_of_range", message=message, column=column.name))
        return warnings

    def _check_categories(self, strings: Array, numbering: Array | None) -> list[Notice]:
        warnings = []
        columns = self._signature.strings
        for column, known, values in zip(columns, self._known, strings.T.tolist(), strict=True):
            if column.categories is not None and not known.issuperset(values):
                unseen = [value for value in dict.fromkeys(values) if value not in known]
                shown = [listing(filter(None, unseen), 5)] if any(unseen) else []
                if "" in unseen:
                    shown.append("a blank")
                rows = _rows(np.array([value not in known for value in values]), numbering)
                message = (
                    f"{quote(column.name)} has categories that the model did not learn, in {rows}: "
                    f"{' and '.join(shown)}. They count as none of those it did."
                )
                warnings.append(Notice(code="unseen_category", message=message, column=column.name))
        return warnings

    def _check_images(self, images: Array, image: ImageInput, numbering: Array | None) -> list[Notice]:
        warnings = []
        black, white = image.pixel_range
        if image.holes:
            missing = np.isnan(images)
            warnings += _check_holes(missing, numbering)
            images = np.where(missing, np.float32(black), images)
        brightest = images.max(axis=(1, 2, 3))
        unit_scaled = (brightest > 0) & (brightest <= 1)
        dim = (brightest > black) & (brightest < black + _DIM * (white - black))
        if images.min() < self._low[0, 0] or brightest.max() > self._high[0, 0]:
            message = f"Pixel values are far outside the training range, {black:g} to {white:g}."
            warnings.append(Notice(code="out_of_range", message=message))
        elif white >= 10 and unit_scaled.any():
            rows = _rows(unit_scaled, numbering)
            message = f"No pixel is above 1 in {rows}. Use the training units, {black:g} to {white:g}."
            warnings.append(Notice(code="out_of_range", message=message))
        # With so much contrast, the training images were brighter than a 12-bit picture in a 16-bit file is.
        elif abs(image.contrast or 0) > _DIM and dim.any():
            rows = _rows(dim, numbering)
            message = f"The image in {rows} is nearly black. Scale its pixels to {black:g} to {white:g}."
            warnings.append(Notice(code="out_of_range", message=message))
        if image.contrast and not image.holes:
            inverted = contrast(images, image) / image.contrast < -0.2
            if inverted.any():
                styles = ["light on dark", "dark on light"]
                trained, sent = styles if image.contrast > 0 else reversed(styles)
                rows = _rows(inverted, numbering)
                message = f"The training images are {trained}, but {rows} is {sent}. Invert the picture."
                warnings.append(Notice(code="inverted_image", message=message))
        return warnings


def check_text_lengths(
    inputs: TokenInputs, signature: Signature, batch: Batch, numbering: Array | None
) -> list[Notice]:
    """The warnings for texts that are longer than the model's encoder reads."""
    warnings, tokenizer = [], inputs.tokenizer
    for position in inputs.positions:
        cut, name = (
            np.array(list(map(tokenizer.cuts, batch[STRINGS][:, position]))),
            signature.strings[position].name,
        )
        if cut.any():
            message = (
                f"{quote(name)} is too long in {_rows(cut, numbering)}, so the encoder read only its first "
                f"{tokenizer.length} tokens, which are words or parts of words."
            )
            warnings.append(Notice(code="text_cut", message=message, column=name))
    return warnings


def _check_holes(missing: Array, numbering: Array | None) -> list[Notice]:
    whole, empty = np.asarray(~missing.any(axis=(1, 2, 3))), np.asarray(missing.all(axis=(1, 2, 3)))
    warnings = []
    if whole.any():
        message = (
            f"There is no hole to fill in {_rows(whole, numbering)}. Send its pixels as null, or make them "
            "transparent in a PNG file. A hole too thin to show at this size takes the colour around it."
        )
        warnings.append(Notice(code="no_holes", message=message))
    if empty.any():
        message = f"Every pixel is missing in {_rows(empty, numbering)}, so the answer says nothing about it."
        warnings.append(Notice(code="empty_row", message=message))
    return warnings


def _check_empty_rows(batch: Batch, numbering: Array | None) -> list[Notice]:
    blanks = [values == "" if name == STRINGS else np.isnan(values) for name, values in batch.items()]
    empty = np.asarray(np.hstack(blanks).all(axis=1))
    if not empty.any():
        return []
    rows = _rows(empty, numbering)
    message = f"Every input is missing in {rows}, so the answer says nothing about the row."
    return [Notice(code="empty_row", message=message)]
