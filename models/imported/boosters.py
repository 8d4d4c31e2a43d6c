"""Boosted trees from LightGBM's and XGBoost's own files, in terms that are common to both."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from modelkiln.models.common.errors import Invalid, Notice, TooLarge, did_you_mean, quote
from modelkiln.models.common.settings import MIB, Limits, Settings
from modelkiln.models.common.types import Label
from modelkiln.models.data.raw.column_names import folded
from modelkiln.models.trees.forest import Forest, Tree
from modelkiln.models.trees.lightgbm_text import LightgbmModel, parse_lightgbm
from modelkiln.models.trees.xgboost_json import parse_xgboost

Link = Literal["identity", "exp", "sigmoid", "softmax", "softplus", "square", "step"]
"""What turns the trees' sums into predictions."""

LIGHTGBM_LINKS: dict[Link, tuple[str, ...]] = {
    "identity": (
        *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
        *("lambdarank", "rank_xendcg", "custom"),
    ),
    "exp": ("poisson", "gamma", "tweedie"),
    "sigmoid": ("binary", "multiclassova", "cross_entropy"),
    "softmax": ("multiclass",),
    "softplus": ("cross_entropy_lambda",),
}
XGBOOST_LINKS: dict[Link, tuple[str, ...]] = {
    "identity": (
        *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
        *(
            "reg:absoluteerror",
            "reg:quantileerror",
            "binary:logitraw",
            "rank:pairwise",
            "rank:ndcg",
            "rank:map",
        ),
    ),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "sigmoid": ("binary:logistic", "reg:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
    "step": ("binary:hinge",),
}
MEMORY_PER_BYTE = 16  # of a file, while it is parsed, written as a graph and loaded
_LIGHTGBM_START = re.compile(rb"(\xef\xbb\xbf)?\s*tree\r?\n")
_XGBOOST_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{(\s*"|L\0{7}.)(learner|version|Config|Model)', re.DOTALL)


@dataclass(frozen=True)
class Feature:
    """A column that the trees read."""

    name: str
    is_categorical: bool = False
    categories: list[Any] | None = None
    """In the order of their codes. Without them, a categorical feature takes the codes themselves."""
    is_boolean: bool | None = False
    """None where it may have been, as all its values were from 0 to 1."""
    zero_is_missing: bool = False


@dataclass(frozen=True)
class Booster:
    """A sum of trees, with what comes before and after it."""

    library: str
    objective: str
    forest: Forest
    features: list[Feature]
    named: bool
    """Whether the features' names are the user's."""
    link: Link
    classes: list[Label] | None = None
    slope: float = 1
    """It multiplies the sums before the link."""
    float32: bool = False
    """Whether values are rounded to float32 before they are compared."""
    warnings: list[Notice] = field(default_factory=list)

    def thresholds(self) -> list[list[float]]:
        """The values at which each feature is split."""
        found: list[list[float]] = [[] for _ in self.features]
        for tree in self.forest.trees:
            for feature, threshold in zip(tree.features.tolist(), tree.thresholds.tolist(), strict=True):
                if abs(threshold) < 1e38:  # a larger one only sets the missing values apart
                    found[feature].append(threshold)
        return found

    def with_categories(self, categories: dict[str, list[Any]]) -> "Booster":
        """The same model, for which these columns' codes stand for these categories."""
        features = list(self.features)
        places = {folded(feature.name): place for place, feature in enumerate(features)}
        for name, known in categories.items():
            if folded(name) not in places:
                hint = did_you_mean(name, [feature.name for feature in features])
                raise Invalid(f"`categories`: the model has no column {quote(name)}.{hint}")
            place = places[folded(name)]
            needed = max(_largest_code(self.forest, place) + 1, 1)
            if len(known) < needed:
                raise Invalid(
                    f"`categories` has {len(known)} for {quote(name)}, and the model knows {needed} or more. "
                    "List them all, in the order of their codes."
                )
            features[place] = replace(features[place], categories=known)
        return replace(self, features=features)


def _largest_code(forest: Forest, feature: int) -> int:
    codes = (tree.members[np.repeat(tree.features, tree.set_sizes) == feature] for tree in forest.trees)
    return int(np.concatenate(list(codes)).max(initial=-1))


def is_booster_file(path: Path) -> bool:
    """Whether a file starts as LightGBM's or XGBoost's does."""
    with path.open("rb") as file:
        start = file.read(1024)
    return bool(_LIGHTGBM_START.match(start) or _XGBOOST_START.match(start))


def read_booster(path: Path, settings: Settings) -> Booster:
    """Read and check a file for which `is_booster_file` holds."""
    size, most = path.stat().st_size, settings.import_memory_bytes // MEMORY_PER_BYTE
    if size > most:
        raise TooLarge(
            f"The model's file has {size / MIB:,.1f} MiB, and at most {most / MIB:,.1f} can be read within "
            "the `import_memory_bytes` setting. Raise that, or train fewer or smaller trees."
        )
    data = path.read_bytes()
    if _LIGHTGBM_START.match(data):
        return from_lightgbm(data.decode("utf-8-sig", errors="replace"), settings)
    return from_xgboost(data, settings)


def _check_width(features: int, limits: Limits) -> None:
    if features > limits.max_columns:
        raise TooLarge(
            f"The model takes {features:,} columns, and the limit is {limits.max_columns:,} (the "
            "`max_columns` setting)."
        )


def _link(links: dict[Link, tuple[str, ...]], objective: str, library: str) -> Link:
    for link, objectives in links.items():
        if objective in objectives:
            return link
    raise Invalid(
        f"The {library} model has the objective {quote(objective)}, and it is not known here how that turns "
        "the trees' sums into predictions. Convert it to ONNX yourself, and import that.",
        code="unsupported_model",
    )


def _numbered_classes(outputs: int) -> list[Label]:
    return list(range(max(outputs, 2)))


def from_lightgbm(text: str, limits: Limits) -> Booster:
    model = parse_lightgbm(text)
    names, (objective, *options) = model.feature_names, model.objective or ["custom"]
    _check_width(len(names), limits)
    model.forest.check(len(names))
    link = "square" if "sqrt" in options else _link(LIGHTGBM_LINKS, objective, "LightGBM")
    try:
        slope = float(dict(option.partition(":")[::2] for option in options).get("sigmoid", 1))
        features = _lightgbm_features(model)
    except (ValueError, TypeError):
        slope = math.nan
    classifies = objective in ("binary", "multiclass", "multiclassova")
    if not 0 < slope < math.inf or (classifies and (objective == "binary") != (model.forest.outputs == 1)):
        raise Invalid("The LightGBM model is damaged: its header cannot be read.", code="damaged_model")
    warnings = []
    if objective == "custom":
        message = "The model was trained with an objective of your own, so it predicts the raw scores."
        warnings.append(Notice(code="raw_scores", message=message))
    if objective == "multiclassova":
        message = "LightGBM's probabilities for `multiclassova` do not add up to 1. Here they are scaled to."
        warnings.append(Notice(code="scaled_probabilities", message=message))
    return Booster(
        library="lightgbm",
        objective=objective,
        forest=model.forest,
        features=features,
        named=names != [f"Column_{place}" for place in range(len(names))],
        link=link,
        classes=_numbered_classes(model.forest.outputs) if classifies else None,
        slope=slope,
        warnings=warnings,
    )


def _lightgbm_features(model: LightgbmModel) -> list[Feature]:
    declared = model.parameters.get("categorical_feature", "").split(",")
    zeros, features, spans = set(model.zero_is_missing), [], []
    for place, (name, info) in enumerate(zip(model.feature_names, model.feature_infos, strict=True)):
        values = [] if info == "none" else list(map(float, info.strip("[]").split(":")))
        categorical = str(place) in declared or (bool(values) and not info.startswith("["))
        may_be_boolean = not categorical and set(values) <= {0, 1}
        features.append(Feature(name, categorical, None, None if may_be_boolean else False, place in zeros))
        spans.append(values)
    lists = model.pandas_categorical or []
    if not all(isinstance(known, list) for known in lists):
        raise ValueError
    for place, known in zip(_category_columns(features, spans, lists), lists, strict=True):
        features[place] = replace(features[place], categories=known, is_boolean=False)
    return features


def _category_columns(features: list[Feature], spans: list[list[float]], lists: list[list[Any]]) -> list[int]:
    """Which features a data frame's category columns are. The file lists their categories, and no names.

    They are mostly the categorical features. But an ordered one is trained as a number, and a column of
    integers can be declared categorical. So they are matched in order, by the values that each feature had.
    """

    def evidence(place: int, known: Sequence[Any]) -> float:
        values = spans[place]
        if not all(value.is_integer() and -1 <= value < len(known) for value in values):
            return -math.inf
        return 2 * features[place].is_categorical + (len(known) - 1 in values)

    # For each count of placed lists: the most evidence, the places, and whether other places tie.
    best: list[tuple[float, list[int], bool]] = [(0, [], False)] + [(-math.inf, [], False)] * len(lists)
    for place in range(len(features)):
        spare = len(features) - len(lists)
        for count in reversed(range(max(place - spare, 0), min(place + 1, len(lists)))):
            total, places, tied = best[count]
            total += evidence(place, lists[count])
            if total > best[count + 1][0]:
                best[count + 1] = total, [*places, place], tied
            elif total == best[count + 1][0]:
                best[count + 1] = total, places, True
    total, places, tied = best[-1]
    if tied or total == -math.inf:
        raise Invalid(
            f"The LightGBM model lists the categories of {len(lists)} pandas columns, and does not show "
            "which those are. Delete its last line, `pandas_categorical`, and name them in `categories`.",
            code="ambiguous",
        )
    return places


def from_xgboost(data: bytes, limits: Limits, *, from_estimator: bool = False) -> Booster:
    """`from_estimator` says that the model is a scikit-learn estimator's, even if the file does not."""
    model = parse_xgboost(data)
    _check_width(model.features, limits)
    link = _link(XGBOOST_LINKS, model.objective, "XGBoost")
    forest, warnings = model.forest, []
    if model.best_rounds < model.rounds:
        if from_estimator or model.from_estimator:
            forest = model.best_forest()
            used = f"The best {model.best_rounds} are used, as by the estimator's `predict`."
        else:
            used = (
                f"All are used, as by `Booster.predict`. Save `booster[:{model.best_rounds}]` for the best."
            )
        warnings.append(Notice(code="best_round", message=f"The model has {model.rounds} rounds. {used}"))
    with np.errstate(all="ignore"):
        base = np.array(model.base_score)
        margins = {"exp": np.log(base), "sigmoid": np.log(base / (1 - base))}.get(link, base)
    constants = [Tree.constant(margin, output) for output, margin in enumerate(margins.tolist())]
    forest = forest._replace(trees=[*forest.trees, *constants])
    forest.check(model.features)
    names = model.feature_names or [f"f{place}" for place in range(model.features)]
    types = model.feature_types or ["float"] * model.features
    is_binary = model.objective in ("binary:logistic", "binary:hinge") and forest.outputs == 1
    return Booster(
        library="xgboost",
        objective=model.objective,
        forest=forest,
        features=[
            Feature(name, kind == "c", model.categories.get(place), is_boolean=kind == "i")
            for place, (name, kind) in enumerate(zip(names, types, strict=True))
        ],
        named=bool(model.feature_names),
        link=link,
        classes=_numbered_classes(forest.outputs) if is_binary or link == "softmax" else None,
        float32=True,
        warnings=warnings,
    )
