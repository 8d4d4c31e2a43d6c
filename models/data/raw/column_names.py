"""Column names: tidying a header's, making up the rest, and matching both to a model's."""

import unicodedata
from collections.abc import Sequence

from modelkiln.models.common.errors import Invalid, Notice, listing, quote
from modelkiln.models.data.raw.table import ReadContext


def folded(name: str) -> str:
    """A name without what retyping or resaving changes. LightGBM, for one, writes `_` for a space."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()) or name.strip()


def header_names(header: Sequence[str], context: ReadContext) -> tuple[list[str], list[Notice]]:
    """Distinct names, one for each cell of the header."""
    written = [name.strip().lstrip("\ufeff") for name in header]
    taken, seen, names, warnings = set(written), set(), [], []
    copies: dict[str, int] = {}
    for position, name in enumerate(written):
        stem = name or f"column_{position + 1}"
        unique = stem
        while unique in seen or (unique != name and unique in taken):
            copies[stem] = copies.get(stem, 1) + 1
            unique = f"{stem}_{copies[stem]}"
        if name and unique != name:
            message = f"The header repeats {quote(name)}, so column {position + 1} is named {quote(unique)}."
            warnings.append(Notice(code="renamed_column", message=message, column=unique))
        seen.add(unique)
        names.append(unique)
    wanted = {folded(name): name for name in (*context.keep, *context.inputs) if name not in seen}
    if wanted:
        inputs = set(context.inputs)
        names = [name if name in inputs else wanted.pop(folded(name), name) for name in names]
    return names, warnings


def positional_names(width: int, context: ReadContext, filled: int | None = None) -> list[str]:
    """The names for a file without a header, whose columns after the first `filled` look empty."""
    numbered = [f"column_{position + 1}" for position in range(width)]
    if not context.inputs:
        return numbered
    reading, inputs = context.trained, context.inputs
    orders = [inputs]
    if set(reading.columns) >= set(inputs):
        without_target = [name for name in reading.columns if name != reading.target]
        without_others = [name for name in without_target if name not in reading.beside_inputs]
        orders = [without_others, without_target, inputs, reading.columns]
    for count in range(width, (width if filled is None else filled) - 1, -1):
        for order in orders:
            if len(order) == count:
                return order + [f"(empty column {position + 1})" for position in range(count, width)]
    raise Invalid(
        f"The file has {width} columns and no header with the model's names, and the model takes "
        f"{len(inputs)}: {listing(inputs)}. Add a header, or send those columns in that order.",
        code="wrong_shape",
    )
