"""Made-up rows that stand for the training data, drawn from each column's summary alone.

Each column gets evenly spaced quantiles of its histogram, or its categories in their proportions, and the
columns are shuffled apart. Any key can probe these values through the effects, so none of them rests on fewer
than `MIN_ROWS` training rows.
"""

import math

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS
from modelkiln.models.artifact.drift_profile import FIRST_MARK, MISSING, ColumnProfile, monitored_columns
from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import NUMBERS, STRINGS, Input
from modelkiln.models.common.types import Array, Batch

BIN_SHARE = 0.1  # the profile cuts at the deciles
TAIL_WIDTH = 3  # of the next bin's: this gives an exponential tail its mean, and a normal one nearly
SHUFFLES, COMPARED_COLUMNS = 64, 32
RARE_CATEGORY = "(a rare category)"


def make_background(manifest: Manifest, rows: int) -> Batch:
    """That many rows, laid out as the signature says. A text has no words in them."""
    signature, profile = manifest.signature, manifest.profile
    columns = monitored_columns(signature)
    summaries = profile.columns if profile else [ColumnProfile(counts=[1, 0])] * len(columns)
    total = profile.rows if profile else 1
    numbers, strings = list[Array](), list[Array]()
    for column, summary, levels in zip(columns, summaries, _levels(rows, len(columns)), strict=True):
        if column.type == "text":
            strings.append(np.full(rows, "", object))
        elif column.type == "category":
            strings.append(_categories(manifest, column, summary, total, levels))
        else:
            # Our own graphs fill in a missing value. Others may have no answer for one.
            unknown = 0 if manifest.imported and not summary.counts[MISSING] else math.nan
            numbers.append(_numbers(column, summary, total, levels, unknown))
    return {name: np.column_stack(part) for name, part in ((NUMBERS, numbers), (STRINGS, strings)) if part}


def _levels(rows: int, columns: int) -> Array:
    """For each column, the midpoints of `rows` equal steps from 0 to 1, in an order of its own.

    Of several shuffles, each column takes the one that is least correlated with the columns before it.
    """
    rng, centred = np.random.default_rng(0), (np.arange(rows) + 0.5) / rows - 0.5
    chosen = np.tile(centred, (columns, 1))
    for i in range(1, columns):
        shuffles = rng.permuted(np.tile(centred, (SHUFFLES, 1)), axis=1)
        covariances = shuffles @ chosen[max(0, i - COMPARED_COLUMNS) : i].T
        chosen[i] = shuffles[(covariances**2).sum(axis=1).round(9).argmin()]
    return chosen + 0.5


def _categories(
    manifest: Manifest, column: Input, summary: ColumnProfile, total: int, levels: Array
) -> Array:
    counted = zip(["", *summary.categories], summary.counts[:1] + summary.counts[FIRST_MARK:], strict=True)
    counts: dict[str, float] = {value: count for value, count in counted if count >= MIN_ROWS}
    # The profile counts only the commonest. The other rows are spread over the rest that may be shown.
    common = manifest.census.common.get(column.name, []) if manifest.census else []
    others = [value for value in common if value and value not in counts]
    if not others and not manifest.imported:
        others = [RARE_CATEGORY]
    elif not others and not counts:  # an imported graph may refuse a category that it never saw
        others = (column.categories or [""])[:1]
    counts |= dict.fromkeys(others, (total - sum(counts.values())) / max(len(others), 1))
    reached = np.cumsum(list(counts.values()))
    return np.asarray(np.array(list(counts), object)[np.searchsorted(reached, levels * reached[-1])])


def _numbers(column: Input, summary: ColumnProfile, total: int, levels: Array, unknown: float) -> Array:
    missing, filled = summary.counts[MISSING], total - summary.counts[MISSING]
    if filled < 2 * MIN_ROWS or len(summary.cuts) < 2:
        return np.full(len(levels), unknown, float)
    ranks = levels * total - missing
    values = _quantiles(column, summary, ranks.clip(MIN_ROWS, filled - MIN_ROWS))
    return np.where(ranks < 0, np.nan, values)


def _quantiles(column: Input, summary: ColumnProfile, ranks: Array) -> Array:
    """Estimates of the values that have these ranks among the column's sorted ones."""
    cuts, below = np.array(summary.cuts), np.array(summary.counts[FIRST_MARK:])
    edges, counts = cuts.clip(*(column.range or (-np.inf, np.inf))), np.diff(below)
    widths = np.diff(edges)
    # No bin holds more than its share, unless many rows have one value. That is the bin's greatest.
    is_tied = counts >= BIN_SHARE * below[-1] + MIN_ROWS
    if len(widths) > 2 and not is_tied[:2].any():
        edges[0] = edges[1] - min(widths[0], TAIL_WIDTH * widths[1])
    if len(widths) > 2 and not is_tied[-2:].any():
        edges[-1] = edges[-2] + min(widths[-1], TAIL_WIDTH * widths[-2])
    # A cut lies halfway between two values.
    whole = column.type == "boolean" or (len(cuts) > 2 and not (cuts[1:-1] % 0.5).any())
    values, bins = (
        np.interp(ranks, below, edges),
        (np.searchsorted(below, ranks) - 1).clip(0, len(counts) - 1),
    )
    for i, at in enumerate(bins.tolist()):
        low, high = float(edges[at]), float(edges[at + 1])
        is_last = at == len(counts) - 1
        if whole and math.ceil(low) <= high:
            low, high = math.ceil(low), math.floor(high)
            values[i] = min(max(round(values[i]), low), high)
        if is_tied[at]:
            values[i] = high if is_last or (whole and high - low < 10) else _roundest(low, high)
    return np.asarray(values)


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in a range: a value that many rows share is usually such a one."""
    if not 1e-300 < high - low < 1e300:
        return high
    digits = -1 - math.floor(math.log10(high - low))
    while (value := round(math.floor(high * 10.0**digits) / 10.0**digits, digits)) < low:
        digits += 1
    return value
