"""What a fitted estimator tells of its columns, and rows made up from that."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from modelkiln.models.common.errors import Invalid
from modelkiln.models.common.types import Array

# Fitted attributes that are points in the space of the inputs.
POINTS = ("support_vectors_", "cluster_centers_", "theta_", "means_", "data_min_", "data_max_", "statistics_")


@dataclass
class Column:
    """An input of the estimator, and the values that it is known to take."""

    name: str
    used: bool = False
    categories: list[Any] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    """Values at which the model's answer changes, or that were typical in training."""

    @property
    def is_string(self) -> bool:
        return bool(self.words) or any(isinstance(value, str) for value in self.categories)

    def made_up(self, rows: int, random: np.random.Generator) -> Array:
        if self.words:
            texts = (" ".join(random.choice(self.words, random.integers(1, 9))) for _ in range(rows))
            return np.array([text.capitalize() + "." for text in texts], object)
        if self.categories:
            return random.choice(np.array(self.categories, object if self.is_string else float), rows)
        if not self.numbers:
            return np.asarray(random.normal(size=rows) * 10 ** random.uniform(-1, 1, rows))
        spread = float(np.std(self.numbers)) or abs(self.numbers[0]) or 1
        return np.asarray(random.choice(self.numbers, rows) + random.normal(0, spread / 2, rows))


def columns_of(estimator: Any) -> list[Column]:
    """The estimator's input columns, filled in from its fitted attributes."""
    first = estimator
    while isinstance(first, Pipeline):
        first = first[0]
    if hasattr(first, "vocabulary_"):
        columns = [Column("text")]
    elif hasattr(estimator, "n_features_in_"):
        numbered = [f"x{place}" for place in range(estimator.n_features_in_)]
        columns = [Column(str(name)) for name in getattr(estimator, "feature_names_in_", numbered)]
    else:
        raise Invalid(
            f"The file holds a {type(estimator).__name__}, not a fitted scikit-learn model that knows its "
            "inputs. Pickle the estimator or the pipeline itself, after `fit`."
        )
    _visit(estimator, columns)
    return columns


def _visit(step: Any, columns: list[Column]) -> None:
    """Follow the columns to the first step that changes their meaning."""
    if isinstance(step, Pipeline):
        for _, each in step.steps:
            _visit(each, columns)
            if not isinstance(each, SimpleImputer | str) or getattr(each, "add_indicator", False):
                break
    elif isinstance(step, FeatureUnion):
        for _, each in step.transformer_list:
            _visit(each, columns)
    elif isinstance(step, ColumnTransformer):
        places = pd.Series(range(len(columns)), [column.name for column in columns])
        for _, each, chosen in step.transformers_:
            named = isinstance(chosen.start or chosen.stop if isinstance(chosen, slice) else chosen, str)
            named |= any(isinstance(name, str) for name in np.ravel(chosen))
            picked = np.atleast_1d(places.loc[chosen] if named else places.iloc[chosen])
            if each != "drop" and len(picked):
                _visit(each, [columns[place] for place in picked])
    else:
        _collect_values(step, columns)


def _collect_values(step: Any, columns: list[Column]) -> None:
    """Note the categories, words, typical numbers and thresholds that a step holds for its columns."""
    for place, column in enumerate(columns):
        column.used = True
        if hasattr(step, "categories_"):
            column.categories = [value for value in step.categories_[place].tolist() if not pd.isna(value)]
        column.words = column.words or sorted(getattr(step, "vocabulary_", ()))
    points = [getattr(step, name, None) for name in POINTS]
    middle, scale = getattr(step, "mean_", getattr(step, "center_", None)), getattr(step, "scale_", None)
    points += [middle] if middle is None or scale is None else [middle - scale, middle + scale]
    for values in points:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.shape[-1] == len(columns):
            for column, cells in zip(columns, values.reshape(-1, len(columns)).T, strict=True):
                column.numbers += cells[np.isfinite(cells)].tolist()
    members = getattr(step, "estimators_", [])
    for member in [step, *(members.ravel() if isinstance(members, np.ndarray) else members)][:20]:
        if hasattr(member, "tree_"):
            for place, threshold in zip(member.tree_.feature, member.tree_.threshold, strict=True):
                if 0 <= place < len(columns) and np.isfinite(threshold):
                    columns[place].numbers.append(threshold)


def made_up_rows(columns: list[Column], rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    return pd.DataFrame({column.name: column.made_up(rows, random) for column in columns})


def with_gaps(frame: pd.DataFrame, columns: list[Column]) -> list[pd.DataFrame]:
    """For each of some columns, a few rows that lack it."""
    chosen = np.random.default_rng(0).permutation([c.name for c in columns if c.used and not c.words])[:30]
    return [frame[:10].assign(**{name: frame[name][:10].where(np.zeros(10, bool))}) for name in chosen]
