"""What a `predict` key is shown of a version: no cell of its training data.

Each part is built from a list of what is safe, so a field that is added elsewhere stays hidden until it is
listed here.
"""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np

from modelkiln.models.artifact.census import MIN_ROWS, Census, is_sparse
from modelkiln.models.artifact.drift_profile import FIRST_MARK, MISSING, monitored_columns
from modelkiln.models.artifact.manifest import Lineage, Manifest, Metrics, Point, Scores, Tuning
from modelkiln.models.artifact.read_options import Reading
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.common.errors import Notice
from modelkiln.models.jobs.job import Promotion
from modelkiln.models.jobs.task import counted_rows

READING_FIELDS = {
    *("options", "columns", "target", "delimiter", "code_page", "decimal", "decimals", "day_first", "times"),
    *("notations", "index_base", "image_size", "pictures", "beside_inputs"),
}
REQUEST_FIELDS = {
    *("model", "algorithm", "params", "target", "task", "features", "ignore", "image_shape", "preprocess"),
    *("test_size", "group_by", "order_by", "shuffle", "refit", "tune", "metric", "costs", "promote"),
    *("seed", "device", "time_limit", "weight"),
}
SUMMARIES = {
    *("explained_variance", "explained_variance_ratio", "eigenvalues", "sizes", "weights", "covariance"),
    *(
        "bic_by_components",
        "variance_ratio_by_clusters",
        "leaderboard",
        "members",
        "skipped",
        "self_training",
        "channels",
        "hidden",
    ),
    *("producer", "outputs"),
    *("group_by", "time", "step", "seasons", "known", "mix"),
}
"""The details that are more than one number, and describe the fit as a whole."""
LINEAR_DETAILS = ("coefficients", "intercept", "margin")
NEEDS_TRAIN = "A key of the scope `train` can read"
DATE_WAVE = re.compile(r"(.*): (?:sin|cos) \d/(?:day|week|year)", re.DOTALL)
COMPONENT = re.compile(r"pc\d+")


class Disclosure:
    """The parts of one manifest, without what fewer than `MIN_ROWS` training rows have in common."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._rows: int = manifest.metrics.train.get("rows", 0)
        census = manifest.census or _census_from_profile(manifest)
        self.common = {name: frozenset(values) for name, values in census.common.items()}
        self.sparse = frozenset(census.sparse)
        # Where a few rows hold nearly all the weight, the fit describes those.
        rows = manifest.metrics.train.get("effective_rows", manifest.learned_rows)
        self.has_few_rows = not manifest.imported and rows < MIN_ROWS

    @cached_property
    def rare_classes(self) -> list[bool]:
        """For each class or cluster, whether few rows are in it."""
        manifest = self._manifest
        if per_class := manifest.metrics.train.get("per_class"):
            sizes = [scores["rows"] for scores in per_class.values()]
        elif manifest.sampler and manifest.sampler.class_shares:
            sizes = [round(share * self._rows) for share in manifest.sampler.class_shares]
        else:
            sizes = manifest.details.get("sizes", [0] * len(manifest.classes or ()))
        return [size < MIN_ROWS for size in sizes]

    def signature(self) -> Signature:
        whole = self._manifest.signature
        return Signature(
            inputs=[self._input(column) for column in whole.inputs],
            image=whole.image,
            unnamed=whole.unnamed,
            reading=Reading(**{name: getattr(whole.reading, name) for name in READING_FIELDS}),
        )

    def _input(self, column: Input) -> Input:
        categories, bounds = column.categories, column.range
        if categories is not None:
            categories = [each for each in categories if self._shows(column, each)]
        if bounds is not None:
            bounds = _coarse(*bounds) if self._shows(column) else None
        return Input(
            name=column.name, type=column.type, categories=categories, range=bounds, unused=column.unused
        )

    def _shows(self, column: Input, value: Any = None) -> bool:
        """Whether a category, or a statistic of a column of another type, may be shown."""
        if column.type == "category":
            return not value or value in self.common.get(column.name, ())
        return not self.has_few_rows and column.name not in self.sparse

    def _row(self, row: Any) -> Any:
        """A made-up or a mean row, with null for each cell that may not be shown."""
        signature = self._manifest.signature
        if signature.image:
            black = signature.image.pixel_range[0]
            return np.full(np.shape(row), black).tolist() if self.has_few_rows else row
        return {c.name: row[c.name] if self._shows(c, row[c.name]) else None for c in signature.inputs}

    def example(self) -> Any:
        """The example row. An imported graph's is shown only if it holds nothing that the graph learned."""
        if graph := self._manifest.imported:
            # A graph is tried on 0, 1 or a word of ours, except where an encoder names its categories.
            numbers = {value for t in graph.inputs if t.dtype != "object" for value in t.trial_values}
            encodes = any(column.categories for column in self._manifest.signature.inputs) or any(
                len(tensor.trial_values) > 1 for tensor in graph.inputs
            )
            return None if encodes or not numbers <= {0, 1} else self._manifest.example
        return self._row(self._manifest.example)

    def metrics(self) -> Metrics:
        whole = self._manifest.metrics
        return Metrics(
            train=_scores(whole.train),
            test=whole.test and _scores(whole.test),
            baseline=whole.baseline and _scores(whole.baseline),
            validation=whole.validation and _scores(whole.validation),
            tuning=_tuning(whole.tuning) if whole.tuning and not self.has_few_rows else None,
        )

    def details(self) -> dict[str, Any]:
        if self.has_few_rows:
            return {}
        return self._details(self._manifest.details)

    def _details(self, whole: dict[str, Any]) -> dict[str, Any]:
        algorithm = self._manifest.algorithm
        shown = {
            name: value
            for name, value in whole.items()
            if name in SUMMARIES or (isinstance(value, int | float | None) and name not in LINEAR_DETAILS)
        }
        # A perceptron's weights add up the rows that it got wrong, and a machine's its support vectors. Those
        # of a small class point at its rows, and follow from the other classes' too.
        few_vectors = whole.get("n_support_vectors", MIN_ROWS) < MIN_ROWS
        if not (algorithm == "perceptron" or few_vectors or any(self.rare_classes)):
            shown |= {name: whole[name] for name in ("intercept", "margin") if name in whole}
            if "coefficients" in whole:
                shown["coefficients"] = self._by_feature(whole["coefficients"])
        if whole.get("loadings") and algorithm != "dictionary":  # an atom can be one row
            shown["loadings"] = [self._by_feature(each) for each in whole["loadings"]]
        if "length_scales" in whole:
            shown["length_scales"] = self._by_feature(whole["length_scales"])
        if shares := whole.get("importances"):  # by column, except that a product of two has its own name
            columns = {column.name for column in self._manifest.signature.inputs}
            shown["importances"] = {
                name: share for name, share in shares.items() if name in columns or self._shows_feature(name)
            }
        if "per_target" in whole:
            shown["per_target"] = {name: self._details(each) for name, each in whole["per_target"].items()}
        if "priors" in whole:
            shown["priors"] = self._of_common_classes(whole["priors"])
        for name in "means", "centers":
            centres = whole.get(name)
            if isinstance(centres, dict):
                shown[name] = {
                    label: self._row(row) for label, row in self._of_common_classes(centres).items()
                }
            elif centres:
                pairs = zip(centres, self.rare_classes, strict=True)
                shown[name] = [None if rare else self._row(row) for row, rare in pairs]
        return shown

    def _of_common_classes(self, by_class: dict[str, Any]) -> dict[str, Any]:
        return dict(item for item, rare in zip(by_class.items(), self.rare_classes, strict=True) if not rare)

    def _by_feature(self, figures: Any) -> Any:
        """Drop the rare features from an object of features, or from one such object for each class."""
        if not isinstance(figures, dict):
            return figures
        return {
            name: self._by_feature(value)
            for name, value in figures.items()
            if isinstance(value, dict) or self._shows_feature(name)
        }

    @cached_property
    def _numbers(self) -> set[str]:
        return {column.name for column in self._manifest.signature.numbers if self._shows(column)}

    @cached_property
    def _features(self) -> set[str]:
        names = self._numbers | {f"{name} is missing" for name in self._numbers}
        for column in self._manifest.signature.strings:
            joint = ": " if column.type == "text" else "="
            for value in self.common.get(column.name, ()):
                names.add(f"{column.name}{joint}{value}" if value else f"{column.name} is missing")
        return names

    def _shows_feature(self, name: str) -> bool:
        """Whether a feature may be named. A product of categories may not: two can meet in one row."""
        wave = DATE_WAVE.fullmatch(name)
        if name in self._features or (wave and wave[1] in self._numbers):
            return True
        factors = (re.sub(r"\^\d+$", "", factor) for factor in name.split("*"))
        return all(factor in self._numbers or COMPONENT.fullmatch(factor) for factor in factors)

    def lineage(self) -> Lineage | None:
        whole = self._manifest.lineage
        if not whole:
            return None
        request = {name: value for name, value in whole.request.items() if name in REQUEST_FIELDS}
        return whole.model_copy(update={"request": request})


def bare_warning(warning: Notice) -> Notice:
    """A job's warning without its words, which may quote cells."""
    return warning.model_copy(update={"message": f"Training warned of `{warning.code}`. {NEEDS_TRAIN} more."})


def bare_promotion(promotion: Promotion) -> Promotion:
    comparison = promotion.comparison
    return Promotion(
        promoted=promotion.promoted,
        reason=f"It {'went live' if promotion.promoted else 'was held back'}. {NEEDS_TRAIN} why.",
        comparison=comparison if comparison and comparison.rows >= MIN_ROWS else None,
    )


def _census_from_profile(manifest: Manifest) -> Census:
    """What the counts for drift prove to be common, for a version whose job took no census."""
    common, sparse, profile = {}, [], manifest.profile
    if profile and not manifest.signature.kind.is_image:
        for column, own in zip(monitored_columns(manifest.signature), profile.columns, strict=True):
            counts = own.counts[FIRST_MARK:]
            if column.type == "category":
                counted = zip(["", *own.categories], [own.counts[MISSING], *counts], strict=True)
                common[column.name] = [category for category, count in counted if count >= MIN_ROWS]
            elif column.type != "text":
                values = profile.rows - own.counts[MISSING]
                if is_sparse(values, values - int(np.diff([0, *counts, values]).max())):
                    sparse.append(column.name)
    elif not profile:  # a gan, of whose columns only the ranges are known
        sparse = [c.name for c in manifest.signature.numbers if c.range and _may_be_one_value(*c.range)]
    return Census(common=common, sparse=sparse)


def _may_be_one_value(low: float, high: float) -> bool:
    """Whether a range could be that of a single value, rounded down and up to two digits."""
    size = min(abs(low), abs(high))
    return low == high or (size > 0 and math.isclose(high - low, 10.0 ** (math.floor(math.log10(size)) - 1)))


def _coarse(low: float, high: float) -> tuple[float, float] | None:
    """Bounds rounded outwards to the first digit of their distance. Stored ones are exact for ages."""
    width = high - low or abs(high)
    if not 1e-300 < width < 1e300:
        return None
    digits = -math.floor(math.log10(width))
    unit = 10.0**-digits
    return round(math.floor(low / unit) * unit, digits), round(math.ceil(high / unit) * unit, digits)


def _scores(scores: Scores) -> Scores:
    """The metrics that rest on enough rows. On one, the baseline's error gives its target away."""
    if "rows" in scores and counted_rows(scores) < MIN_ROWS:
        return {"rows": scores["rows"]}
    shown: Scores = {name: value for name, value in scores.items() if isinstance(value, int | float | None)}
    if "per_target" in scores:
        shown["per_target"] = scores["per_target"]
    if per_class := scores.get("per_class"):
        shown["per_class"] = {label: each for label, each in per_class.items() if each["rows"] >= MIN_ROWS}
    return shown


def _tuning(tuning: Tuning) -> Tuning:
    """The search without its errors' words, which may quote cells."""
    curves = {name: list(map(_point, points)) for name, points in tuning.curves.items()}
    trials = list(map(_point, tuning.trials))
    return Tuning(metric=tuning.metric, folds=tuning.folds, best=tuning.best, trials=trials, curves=curves)


def _point(point: Point) -> Point:
    error = point.error and f"{NEEDS_TRAIN} why."
    return Point(params=point.params, train=point.train, validation=point.validation, error=error)
