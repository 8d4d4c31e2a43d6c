"""How large a training set will be, and whether that fits the machine."""

import math

from modelkiln.models.catalog.base import Algorithm, Size
from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.settings import GIB
from modelkiln.models.dataset.table import ColumnSummary
from modelkiln.models.jobs.recipe import Preprocess

MAX_PRODUCTS = 50_000
WORDS_OF_A_TEXT = 100
MANY_CATEGORIES = 32  # past this, `preprocess.target_encoding` applies
MAX_ENCODED_CLASSES = 20  # the commonest
MAX_DATE_FEATURES = 15  # the elapsed time, and its waves over the day, the week and the year


def category_limit(rows: int) -> int:
    """How many of a column's categories get a feature of their own; the rarest share none."""
    return min(max(25_000_000 // rows, 32), 1000)


def word_limit(rows: int) -> int:
    """How many of a text column's words get a feature: the commonest."""
    return min(max(25_000_000 // rows, 500), 5000)


def gaps_matter(gaps: float, rows: float) -> bool:
    """Whether a number is missing often enough to learn an effect from that."""
    return max(5, 0.05 * rows) <= gaps < rows


def table_width(
    columns: list[ColumnSummary],
    rows: int,
    *,
    supervised: bool,
    effects: int = 0,
    trees: bool = False,
    embedding: int = 0,
) -> int:
    """At most how many features these columns become. `effects` is how many a target-encoded one does,
    and `embedding` how many an encoder makes of a text."""

    def width(column: ColumnSummary) -> int:
        if column.type == "category":
            encoded = min(effects, MAX_ENCODED_CLASSES) if column.distinct > MANY_CATEGORIES else 0
            if encoded or trees:
                return encoded + trees  # they also get its code
            return min(column.distinct + 1 if column.missing else column.distinct, category_limit(rows))
        if column.type == "text":
            return embedding or min(word_limit(rows), WORDS_OF_A_TEXT * column.distinct)
        if not supervised:
            return 1
        features = MAX_DATE_FEATURES if column.type == "datetime" else 1
        return features + 1 if gaps_matter(column.missing, rows) else features

    return sum(map(width, columns))


def check_size(entry: Algorithm, preprocess: Preprocess, size: Size, memory: int) -> None:
    """Refuse a fit that is too large. `size` is that before `preprocess.pca` and `preprocess.polynomial`."""
    degree, needed = preprocess.polynomial or 1, 0
    spec = entry.feature_spec
    if (spec.convolves or spec.gaps == "flagged") and preprocess.mixes_columns:
        raise Invalid(f"`{entry.name}` takes neither `preprocess.pca` nor `preprocess.polynomial`.")
    if not spec.scalable and preprocess.scale not in ("auto", "none"):
        raise Invalid(f"`{entry.name}` works in the data's own units. Leave `preprocess.scale` out.")
    for name in "target_encoding", "log_skewed":
        if getattr(preprocess, name) and (spec.sampled or not entry.supervised()):
            raise Invalid(
                f"`{entry.name}` gives rows back in their own terms, so it takes no `preprocess.{name}`."
            )
    if preprocess.log_target and (size.classes or not entry.supervised()):
        raise Invalid("`preprocess.log_target` is for a regression. Leave it out.")
    if preprocess.log_target and getattr(entry, "loss", None) == "poisson":
        raise Invalid("`params.loss` poisson fits a logarithm itself. Leave out `preprocess.log_target`.")
    if preprocess.pca:
        if entry.feature_spec.origin == "fixed":
            raise Invalid("`preprocess.pca` centres the rows, which needs `params.intercept`.")
        size.check_components(preprocess.pca, "preprocess.pca")
        needed, size = size.decomposition_bytes, size._replace(features=preprocess.pca)
    cause, cure = "", "Use fewer rows or features, or smaller `params`."
    if degree > 1:
        cause = f"`preprocess.polynomial` {degree} multiplies out {size.features:,} features. "
        cure = (
            "Lower the degree, or use fewer columns or `preprocess.pca`; or try `svm` with a `poly` kernel."
        )
        size = size._replace(features=math.comb(size.features + degree, degree) - 1)
    entry.check(size)
    needed = max(needed, entry.memory(size))
    estimate = (
        f"{cause}`{entry.name}` on {size.rows:,} rows of {_amount(size.features)} features would need about "
        f"{_amount(needed / GIB)} GiB"
    )
    if needed > memory:
        limit = f"a fit may use {_amount(memory / GIB)} GiB"
        raise Invalid(f"{estimate}, and {limit}. {cure}", code="too_much_memory")
    if degree > 1 and size.features > MAX_PRODUCTS:
        limit = f"a polynomial may have {MAX_PRODUCTS:,} terms"
        raise Invalid(f"{estimate}, and {limit}. {cure}", code="too_many_features")


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e15 else f"{number:.3g}"
